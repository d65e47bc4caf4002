//! Links, sessions, tokens and grants. `routes.txt` has who can reach each route.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::model::say;
use crate::support::*;

/// A server on which the member `alice` owns the agent `ada`, and a conversation.
async fn alices_server() -> Server {
    let server = Server::start().await;
    server.cli(&["user", "add", "alice"]).await.ok();
    server.cli(&["user", "add", "mallory"]).await.ok();
    server.cli(&["agent", "create", "ada", "--owner", "alice"]).await.ok();
    server.cli(&["--as", "alice", "ask", "ada", "Private words", "--detach"]).await.ok();
    server
}

#[tokio::test]
async fn a_link_is_spent_by_its_button_and_not_by_a_look_and_the_session_lasts() {
    let mut server = Server::start().await;
    let printed = server.cli(&["link"]).await.ok();
    let path = format!("/sign-in/{}", printed.lines().next().unwrap().rsplit('/').next().unwrap());
    let look = server.anonymous(Method::GET, &path).send().await.unwrap();
    assert!(look.status() == 200 && !look.headers().contains_key("set-cookie"));

    let response = server.anonymous(Method::POST, &path).send().await.unwrap();
    let cookie = response.headers()["set-cookie"].to_str().unwrap().to_owned();
    assert!(cookie.contains("HttpOnly") && cookie.contains("SameSite=Lax"), "{cookie}");
    assert_eq!(server.anonymous(Method::POST, &path).send().await.unwrap().status(), 403);

    server.restart(nix::sys::signal::Signal::SIGKILL).await;
    let with_cookie = async |method, path| {
        server.anonymous(method, path).header("cookie", cookie.split(';').next().unwrap()).send().await.unwrap()
    };
    assert_eq!(with_cookie(Method::GET, "/").await.status(), 200);
    with_cookie(Method::POST, "/sign-out").await;
    assert_eq!(with_cookie(Method::GET, "/").await.status(), 303);
}

#[tokio::test]
async fn another_site_can_link_to_ingle_and_do_nothing_else() {
    let server = Server::with_agent().await;
    let cookie = server.sign_in("admin").await;
    let from_another_port = |mode, destination| {
        [("sec-fetch-site", "same-site"), ("sec-fetch-mode", mode), ("sec-fetch-dest", destination)]
    };
    for (method, headers, status) in [
        (Method::POST, &[("sec-fetch-site", "cross-site"), ("sec-fetch-dest", "document")][..], 403),
        (Method::POST, &[("sec-fetch-site", "same-site")], 403),
        (Method::POST, &[("origin", "http://evil.example")], 403),
        (Method::POST, &[("origin", "null")], 403),
        (Method::GET, &[("sec-fetch-site", "cross-site"), ("sec-fetch-dest", "image")], 403),
        (Method::GET, &[("sec-fetch-site", "cross-site"), ("sec-fetch-dest", "document")], 200),
        (Method::GET, &from_another_port("navigate", "empty"), 200),
        (Method::POST, &from_another_port("navigate", "empty"), 403),
        (Method::GET, &from_another_port("no-cors", "empty"), 403),
        (Method::GET, &from_another_port("navigate", "iframe"), 403),
        (Method::POST, &[("sec-fetch-site", "same-origin")], 303),
        (Method::POST, &[("origin", &server.url)], 303),
    ] {
        let request = server.anonymous(method, "/agents/ada").header("cookie", &cookie).form(&[("text", "Hi")]);
        let response =
            headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)).send().await.unwrap();
        assert_eq!(response.status(), status, "{headers:?}");
        assert_has(response.headers()["content-security-policy"].to_str().unwrap(), "default-src 'none'");
    }
    assert_eq!(server.get("/agents/ada/conversations").await["items"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn a_token_works_from_elsewhere_but_not_as_another_user_and_not_once_revoked() {
    let server = alices_server().await;
    let remote = async |arguments: &[&str]| {
        run(Server::new().command(arguments).env("INGLE_TOKEN", &server.token).args(["--url", &server.url]), b"").await
    };
    assert_eq!(remote(&["user", "list", "--json"]).await.json()[1]["name"], "alice");
    assert_has(remote(&["link", "alice"]).await.failure(), "works only on the server itself");

    let database = server.database();
    let audited: String = database
        .query_row("SELECT group_concat(detail, ', ') FROM audit WHERE action = 'act_as'", [], |row| row.get(0))
        .unwrap();
    assert_eq!(audited, "alice: POST /agents, alice: POST /agents/ada/conversations");

    let tokens = server.cli(&["token", "list", "--json"]).await.json();
    server.cli(&["token", "revoke", tokens[0]["id"].as_str().unwrap()]).await.ok();
    assert_has(remote(&["agent", "list"]).await.failure(), "needs a valid token");
}

#[tokio::test]
async fn a_member_uses_a_provider_only_once_it_is_granted() {
    let (server, model) = (alices_server().await, model::Model::start().await);
    server.add_provider("test", "anthropic", &model).await;
    assert_has(
        server.cli(&["--as", "mallory", "agent", "create", "x", "--model", "test/scripted"]).await.failure(),
        "no provider called test",
    );
    server.cli(&["agent", "create", "x", "--owner", "mallory", "--model", "test/scripted"]).await.ok();
    model.script([say("Granted.")]);
    assert_eq!(server.cli(&["--as", "mallory", "ask", "x", "Hi"]).await.ok(), "Granted.\n");
    server.cli(&["provider", "withhold", "test", "mallory"]).await.ok();
    assert_has(server.cli(&["--as", "mallory", "ask", "x", "Hi"]).await.failure(), "no provider called test");
}

#[tokio::test]
async fn lists_are_paged_and_bad_requests_are_problems() {
    let server = Server::start().await;
    for name in ["c", "a", "b"] {
        server.post("/agents", json!({"name": name})).await;
    }
    let (first, last) = (server.get("/agents?limit=2").await, server.get("/agents?limit=2&after=2").await);
    assert_eq!(
        (&first["items"][1]["name"], &first["next"], &last["items"][0]["name"], &last["next"]),
        (&json!("b"), &json!(2), &json!("c"), &Value::Null)
    );

    for (method, path, body, status, complaint) in [
        (Method::GET, "/nowhere", Value::Null, 404, "nothing at this address"),
        (Method::GET, "/agents?limit=many", Value::Null, 400, "limit"),
        (Method::PUT, "/agents", Value::Null, 405, "Method Not Allowed"),
        (Method::POST, "/agents", json!({"nmae": "x"}), 422, "unknown field `nmae`"),
        (Method::POST, "/agents/a/conversations", json!({"text": "x".repeat(2 << 20)}), 422, "at most 1 MiB"),
    ] {
        let (answered, problem) = server.call(method, path, body).await;
        assert_eq!((answered.as_u16(), &problem["status"]), (status, &json!(status)), "{path}");
        assert_has(problem["detail"].as_str().unwrap(), complaint);
    }
}
