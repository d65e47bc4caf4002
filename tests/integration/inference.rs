//! The inference proxy.

use std::sync::{Arc, Mutex};

use axum::http::request::Parts;
use serde_json::{Value, json};

use crate::support::model::{KEY, KINDS, Step, refuse, say};
use crate::support::*;

/// Posts `body` to `path` under the base URL that the machine is given.
fn curl(path: &str, body: &Value) -> String {
    format!("curl -sN -H \"Authorization: Bearer $INFERENCE_API_KEY\" $INFERENCE_BASE_URL{path} --json '{body}'")
}

fn first_request(kind: &str) -> (&'static str, Value) {
    let text = |kind| json!([{"type": kind, "text": "Hi"}]);
    let (path, mut body) = match kind {
        "anthropic" => {
            ("/v1/messages", json!({"max_tokens": 9, "messages": [{"role": "user", "content": text("text")}]}))
        }
        "openai-chat" => (
            "/chat/completions",
            json!({"stream_options": {"include_usage": true}, "messages": [{"role": "user", "content": "Hi"}]}),
        ),
        _ => (
            "/responses",
            json!({"store": false, "input": [{"type": "message", "role": "user", "content": text("input_text")}]}),
        ),
    };
    (body["model"], body["stream"], body["new_field"]) = ("scripted".into(), true.into(), json!([1.5]));
    (path, body)
}

/// A provider that answers at once and whole, with the request's own head. Returns its address, and the bodies it gets.
async fn echoing_provider() -> (String, Arc<Mutex<Vec<Value>>>) {
    let (listener, bodies) =
        (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<Mutex<Vec<Value>>>::default());
    let (url, seen) = (format!("http://{}", listener.local_addr().unwrap()), bodies.clone());
    let answer = async move |head: Parts, axum::Json(body): axum::Json<Value>| {
        seen.lock().unwrap().push(body);
        axum::Json(
            json!({"head": format!("{} {:?}", head.uri, head.headers), "usage": {"input_tokens": 70, "output_tokens": 5}}),
        )
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    (url, bodies)
}

#[tokio::test]
async fn each_format_is_streamed_unchanged_and_metered_even_if_the_caller_hangs_up() {
    for kind in KINDS {
        let ((server, model), (path, body)) = (Server::with_model(kind).await, first_request(kind));
        model.script([
            say("Hello there."),
            refuse(429, "Slow down"),
            Step { hold: true, ..say("Half of this is held") },
        ]);
        assert_has(server.sh(&curl(path, &body)).await.ok(), "data: {");
        let mut limited = body.clone();
        let field = if kind == "openai-responses" { "max_output_tokens" } else { "max_tokens" };
        limited[field] = body[field].as_u64().unwrap_or(16_384).into();
        assert_eq!(model.requests(), [limited]);
        let database = server.database();
        let metered = |sql: &str| {
            database
                .query_row(&format!("SELECT count(*) FROM usage WHERE {sql}"), [], |row| row.get::<_, u32>(0))
                .unwrap()
        };
        assert_eq!(
            metered("NOT estimated AND input_tokens > 0 AND output_tokens > 0 AND model = 'test/scripted'"),
            1,
            "{kind}"
        );

        let refused = server.sh(&format!("{} -i", curl(path, &body))).await.ok();
        assert!(
            refused.starts_with("HTTP/1.1 429")
                && refused.contains("retry-after-ms: 10")
                && refused.contains("Slow down"),
            "{refused}"
        );
        server
            .sh(&format!("{} >out & until grep -q Hal out; do sleep 0.05; done; kill $!", curl(path, &body)))
            .await
            .ok();
        until("it is metered", async || metered("estimated AND input_tokens > 0") == 1).await;
        assert_eq!(server.get("/agents/ada/usage").await["calls"], 2);
    }
}

#[tokio::test]
async fn a_token_is_good_for_one_boot_of_one_machine_and_for_its_agents_models() {
    let ((server, model), (path, mut body)) = (Server::with_model("anthropic").await, first_request("anthropic"));
    server.post("/agents", json!({"name": "bob", "model": "test/scripted"})).await;
    let token = server.sh("test $ANTHROPIC_API_KEY$ANTHROPIC_BASE_URL = $INFERENCE_API_KEY$INFERENCE_BASE_URL && printf $INFERENCE_API_KEY").await.ok();
    let with_token = format!("INFERENCE_API_KEY={token}; {}", curl(path, &body));
    assert_has(server.cli(&["exec", "bob", "--", "sh", "-c", &with_token]).await.ok(), "authentication_error");
    model.script([say("Yes."), say("Yes.")]);
    assert_has(server.sh(&with_token).await.ok(), "message_stop");
    server.cli(&["machine", "stop", "ada"]).await.ok();
    assert_has(server.sh(&with_token).await.ok(), "authentication_error");

    body["model"] = "blind".into();
    assert_has(server.sh(&curl(path, &body)).await.ok(), "may use only these models: scripted");
    server.cli(&["agent", "set", "ada", "--allowed-models", "test/blind,test/old"]).await.ok();
    assert_has(server.sh(&curl(path, &body)).await.ok(), "message_stop");
    server.cli(&["agent", "set", "ada", "--allowed-models", "--no-model"]).await.ok();
    assert_eq!(server.sh("echo ${INFERENCE_API_KEY-none}").await.ok(), "none\n");
    assert_eq!(model.requests().len(), 2);
}

#[tokio::test]
async fn the_proxy_is_no_second_way_out_and_does_not_give_the_key_away() {
    let (server, (url, bodies)) = (Server::start().await, echoing_provider().await);
    server.post("/providers", json!({"name": "test", "kind": "anthropic", "base_url": url, "key": KEY})).await;
    server.post("/agents", json!({"name": "ada", "model": "test/m"})).await;
    let send = async |path: &str, body: &Value| server.sh(&format!("{} --path-as-is", curl(path, body))).await.ok();
    let plain = json!({"model": "m"});
    for path in ["/v1/files", "/v1/messages/batches", "/v1/messages/../files", "/v1/chat/completions"] {
        assert_has(send(path, &plain).await, "not_found_error");
    }
    let stored = json!({"model": "m", "messages": [{"content": [{"type": "document", "source": {"type": "file", "file_id": "f"}}]}]});
    assert_has(send("/v1/messages", &stored).await, "stored at the provider");
    assert!(bodies.lock().unwrap().is_empty());

    let headers = "-H 'anthropic-beta: new' -H 'x-portkey-custom-host: elsewhere'";
    let echoed = server.sh(&format!("{} {headers}", curl("/v1/messages/count_tokens?beta=true", &plain))).await.ok();
    assert!(
        echoed.contains("/v1/messages/count_tokens?beta=true")
            && echoed.contains("anthropic-beta")
            && echoed.contains("****"),
        "{echoed}"
    );
    assert!(![KEY, "elsewhere", "Bearer"].iter().any(|text| echoed.contains(text)), "{echoed}");

    let image = json!({"type": "image", "source": {"type": "url", "url": "https://example.com/leak"}});
    let outward = json!({"model": "m", "tools": [{"type": "web_search_20250305", "name": "web_search"}, {"name": "own"}], "messages": [{"content": [image]}], "max_tokens": 100});
    send("/v1/messages", &outward).await;
    let stripped = bodies.lock().unwrap().pop().unwrap();
    assert!(stripped["tools"] == json!([{"name": "own"}]) && !stripped.to_string().contains("leak"), "{stripped}");
    server.egress("mode", &["open"]).await;
    send("/v1/messages", &outward).await;
    assert_eq!(bodies.lock().unwrap().pop(), Some(outward));
    let usage = server.get("/agents/ada/usage").await;
    assert_eq!(
        [&usage["calls"], &usage["input_tokens"], &usage["output_tokens"]],
        [2, 140, 10],
        "a count of tokens is free"
    );
}
