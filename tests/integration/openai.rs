//! The OpenAI-compatible endpoint, as a chat client uses it.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::model::{Step, bash, refuse, say};
use crate::support::*;

async fn chat(server: &Server, request: Value) -> reqwest::Response {
    server
        .anonymous(Method::POST, "/v1/chat/completions")
        .bearer_auth(&server.token)
        .json(&request)
        .send()
        .await
        .unwrap()
}

fn history(turns: &[&str]) -> Value {
    turns
        .iter()
        .zip(["user", "assistant"].iter().cycle())
        .map(|(content, role)| json!({"role": role, "content": content}))
        .collect()
}

#[tokio::test]
async fn a_history_that_ingle_answered_goes_on_in_its_conversation_and_another_begins_one() {
    let (server, model) = Server::with_model("anthropic").await;
    let models: Value = server
        .anonymous(Method::GET, "/v1/models")
        .bearer_auth(&server.token)
        .send()
        .await
        .unwrap()
        .json()
        .await
        .unwrap();
    assert_eq!(models["data"][0]["id"], "ada");

    model.script([bash("echo tool-output"), say("One."), say("Two."), say("Other.")]);
    let first: Value = chat(&server, json!({"model": "ada", "messages": history(&["Count"]), "temperature": 1}))
        .await
        .json()
        .await
        .unwrap();
    assert_eq!(first["choices"][0]["message"]["content"], "One.");
    assert_eq!(first["usage"], json!({"prompt_tokens": 200, "completion_tokens": 20, "total_tokens": 220}));

    let request = json!({"model": "ada", "messages": history(&["Count", "One.", "More"]), "stream": true, "stream_options": {"include_usage": true}});
    let stream = chat(&server, request).await.text().await.unwrap();
    let chunks: Vec<Value> = stream
        .strip_suffix("data: [DONE]\n\n")
        .unwrap()
        .split("data: ")
        .skip(1)
        .map(|data| serde_json::from_str(data).unwrap())
        .collect();
    assert_eq!(
        chunks.iter().filter_map(|chunk| chunk["choices"][0]["delta"]["content"].as_str()).collect::<String>(),
        "Two."
    );
    assert_eq!(chunks[chunks.len() - 2]["choices"][0]["finish_reason"], "stop");
    assert_eq!(chunks[chunks.len() - 1]["usage"]["total_tokens"], 110);
    assert_has(model.last_request(), "tool-output");

    chat(&server, json!({"model": "ada", "messages": history(&["Count", "An edited reply", "More"])}))
        .await
        .error_for_status()
        .unwrap();
    assert_has(model.last_request(), "assistant: An edited reply");
    assert_eq!(server.get("/agents/ada/conversations").await["items"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn errors_come_in_openais_shape() {
    let (server, model) = Server::with_model("openai-chat").await;
    model.script([refuse(400, "No.")]);
    for (request, status, complaint) in [
        (json!({"model": "bob", "messages": history(&["Hi"])}), 404, "no agent called bob"),
        (json!({"model": "ada", "messages": []}), 422, "the last message must be the user's"),
        (json!({"model": "ada"}), 422, "missing field `messages`"),
        (json!({"model": "ada", "messages": history(&["Hi"])}), 502, "test refused the request: No."),
    ] {
        let response = chat(&server, request).await;
        assert_eq!(response.status(), status);
        assert_has(response.json::<Value>().await.unwrap()["error"]["message"].as_str().unwrap(), complaint);
    }
    assert_eq!(server.anonymous(Method::GET, "/v1/models").send().await.unwrap().status(), 401);
}

#[tokio::test]
async fn an_answer_holds_no_cut_off_words_says_when_it_is_short_and_can_be_asked_for_again() {
    let (server, model) = Server::with_model("openai-chat").await;
    model.script([
        Step { cut: true, ..say("Lost words") },
        Step { out_of_tokens: true, ..say("Short") },
        refuse(400, "No."),
        say("Yes."),
    ]);
    let answer: Value =
        chat(&server, json!({"model": "ada", "messages": history(&["Go"])})).await.json().await.unwrap();
    assert_eq!(
        (&answer["choices"][0]["message"]["content"], &answer["choices"][0]["finish_reason"]),
        (&json!("Short"), &json!("length"))
    );

    for status in [502, 200] {
        assert_eq!(
            chat(&server, json!({"model": "ada", "messages": history(&["Go", "Short", "More"])})).await.status(),
            status
        );
    }
    assert_eq!(server.get("/agents/ada/conversations").await["items"].as_array().unwrap().len(), 1);
}
