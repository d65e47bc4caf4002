//! Who can reach what.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::model::say;
use crate::support::*;

/// Signs in with a new link, and returns the cookie.
async fn sign_in(server: &Server, user: &str) -> String {
    let link = server.cli(&["link", user, "--json"]).await.json();
    let path = format!("/sign-in/{}", link["url"].as_str().unwrap().rsplit('/').next().unwrap());
    let response = server.anonymous(Method::POST, &path).send().await.unwrap();
    response.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap().to_owned()
}

/// A server on which the member `alice` owns the agent `ada`, and a conversation whose id is returned.
async fn alices_server() -> (Server, String) {
    let server = Server::start().await;
    server.cli(&["user", "add", "alice"]).await.ok();
    server.cli(&["user", "add", "mallory"]).await.ok();
    server.cli(&["agent", "create", "ada", "--owner", "alice"]).await.ok();
    let id = server.cli(&["--as", "alice", "ask", "ada", "Private words", "--detach"]).await.ok();
    (server, id.trim().to_owned())
}

async fn alices_approval(server: &Server) -> String {
    let ask = ["tools", "secret", "request", "TOKEN", "--host", "example.com", "--reason", "Private words"];
    server.cli(&[&["--as", "alice", "exec", "ada", "--"][..], &ask].concat()).await.ok();
    server.cli(&["--as", "alice", "approval", "list", "--json"]).await.json()[0]["id"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn every_api_route_needs_a_token_and_shows_nothing_of_another_user() {
    let (server, conversation) = alices_server().await;
    let approval = alices_approval(&server).await;
    let token = async |user| server.cli(&["token", "create", user]).await.ok().trim().to_owned();
    let (alice, mallory) = (token("alice").await, token("mallory").await);
    let description: Value =
        server.anonymous(Method::GET, "/api/v1/openapi.json").send().await.unwrap().json().await.unwrap();
    assert!(description["paths"].as_object().unwrap().len() > 20);

    for (template, operations) in description["paths"].as_object().unwrap() {
        let path = template
            .replace("{agent}", "ada")
            .replace("{conversation}", &conversation)
            .replace("{approval}", &approval)
            .replace("{seq}", "1")
            .replace(['{', '}'], "");
        for method in operations.as_object().unwrap().keys() {
            let request = || {
                server
                    .anonymous(method.to_uppercase().parse().unwrap(), &format!("/api/v1{path}?path=x"))
                    .json(&if path.ends_with("/answer") { json!({"answer": "no"}) } else { json!({}) })
            };
            let stranger = request().bearer_auth("ingle_guess").send().await.unwrap();
            assert_eq!(
                (stranger.status().as_u16(), stranger.headers()["content-type"].to_str().unwrap()),
                (401, "application/problem+json")
            );

            let is_alices = ["{agent}", "{conversation}", "{approval}"].iter().any(|part| template.contains(part));
            let is_for_admins = ["/users", "/image", "/search-service"].iter().any(|start| path.starts_with(start))
                || (path.starts_with("/providers") && method != "get");
            for (who, token) in [("mallory", &mallory), ("admin", &server.token)] {
                if !is_alices && who == "admin" {
                    continue;
                }
                let response = request().bearer_auth(token).send().await.unwrap();
                match response.status().as_u16() {
                    status if is_alices => assert_eq!(status, 404, "{who}: {method} {path}"),
                    status if is_for_admins => assert_eq!(status, 403, "{who}: {method} {path}"),
                    _ => assert!(!response.text().await.unwrap().contains("\"ada\""), "{who}: {method} {path}"),
                }
            }
        }
    }
    let events =
        server.anonymous(Method::GET, &format!("/api/v1/conversations/{conversation}/events")).bearer_auth(alice);
    assert_has(events.send().await.unwrap().text().await.unwrap(), "Private words");
}

#[tokio::test]
async fn pages_need_a_session_and_show_nothing_of_another_user() {
    let (server, conversation) = alices_server().await;
    let (alice, mallory, admin) =
        (sign_in(&server, "alice").await, sign_in(&server, "mallory").await, sign_in(&server, "admin").await);
    let conversation = format!("/conversations/{conversation}");
    let approval = alices_approval(&server).await;
    let table = [
        (Method::GET, "/approvals".to_owned(), [303, 200, 200, 200]),
        (Method::POST, "/approvals".to_owned(), [303, 404, 404, 303]),
        (Method::GET, "/search-service".to_owned(), [303, 403, 200, 403]),
        (Method::POST, "/search-service".to_owned(), [303, 403, 303, 403]),
        (Method::GET, "/agents/ada/network".to_owned(), [303, 404, 404, 200]),
        (Method::POST, "/agents/ada/network".to_owned(), [303, 404, 404, 403]),
        (Method::GET, "/agents/ada/secrets".to_owned(), [303, 404, 404, 200]),
        (Method::POST, "/agents/ada/secrets".to_owned(), [303, 404, 404, 422]),
        (Method::GET, "/agents/ada/tools".to_owned(), [303, 404, 404, 200]),
        (Method::POST, "/agents/ada/tools".to_owned(), [303, 404, 404, 422]),
        (Method::GET, "/agents/ada/memory".to_owned(), [303, 404, 404, 200]),
        (Method::GET, "/agents/ada/memory/note?path=README.md".to_owned(), [303, 404, 404, 200]),
        (Method::GET, "/agents/ada/memory/edit".to_owned(), [303, 404, 404, 200]),
        (Method::POST, "/agents/ada/memory/edit".to_owned(), [303, 404, 404, 422]),
        (Method::GET, "/agents/ada/memory/history".to_owned(), [303, 404, 404, 200]),
        (Method::GET, "/agents/ada/memory/settings".to_owned(), [303, 404, 404, 200]),
        (Method::GET, "/agents/ada/memory/bundle".to_owned(), [303, 404, 404, 200]),
        (Method::POST, "/agents/ada/memory/import".to_owned(), [303, 404, 404, 422]),
        (Method::POST, "/agents/ada/memory/remote".to_owned(), [303, 404, 404, 403]),
        (Method::POST, "/agents/ada/memory/forget".to_owned(), [303, 404, 404, 422]),
        (Method::POST, "/agents/ada/memory/undo".to_owned(), [303, 404, 404, 422]),
        (Method::GET, "/".to_owned(), [303, 200, 200, 200]),
        (Method::GET, "/providers".to_owned(), [303, 403, 200, 403]),
        (Method::GET, "/new-provider".to_owned(), [303, 403, 200, 403]),
        (Method::GET, "/agents/ada".to_owned(), [303, 404, 404, 200]),
        (Method::GET, "/agents/ada/settings".to_owned(), [303, 404, 404, 200]),
        (Method::GET, "/agents/ada/checkpoints".to_owned(), [303, 404, 404, 200]),
        (Method::GET, conversation.clone(), [303, 404, 404, 200]),
        (Method::GET, format!("{conversation}/stream"), [303, 404, 404, 200]),
        (Method::POST, conversation.clone(), [303, 404, 404, 303]),
        (Method::POST, format!("{conversation}/stop"), [303, 404, 404, 303]),
        (Method::POST, "/agents/ada/machine/wake".to_owned(), [303, 404, 404, 202]),
        (Method::POST, "/agents/ada/machine/start".to_owned(), [303, 404, 404, 303]),
        (Method::POST, "/agents/ada/machine/size".to_owned(), [303, 404, 404, 422]),
        (Method::GET, "/agents/ada/export".to_owned(), [303, 404, 404, 200]),
        (Method::POST, "/agents/ada/machine/suspend".to_owned(), [303, 404, 404, 303]),
        (Method::POST, "/agents/ada/machine/stop".to_owned(), [303, 404, 404, 303]),
        (Method::POST, "/agents/ada/delete".to_owned(), [303, 404, 404, 303]),
        (Method::GET, "/api/v1/agents".to_owned(), [401, 401, 401, 401]),
    ];
    for (method, path, statuses) in table {
        for (cookie, status) in ["", &mallory, &admin, &alice].into_iter().zip(statuses) {
            let response = server
                .anonymous(method.clone(), &path)
                .header("cookie", cookie)
                .form(&[
                    ("text", "Hi"),
                    ("id", &approval),
                    ("answer", "no"),
                    ("host", "hub.home"),
                    ("to", "127.0.0.1:1"),
                ])
                .send()
                .await
                .unwrap();
            assert_eq!(response.status(), status, "{method} {path} with {cookie:?}");
            if cookie != alice {
                assert!(!response.text().await.unwrap().contains("Private words"), "{path}");
            }
        }
    }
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
    let cookie = sign_in(&server, "admin").await;
    for (method, headers, status) in [
        (Method::POST, &[("sec-fetch-site", "cross-site"), ("sec-fetch-dest", "document")][..], 403),
        (Method::POST, &[("sec-fetch-site", "same-site")], 403),
        (Method::POST, &[("origin", "http://evil.example")], 403),
        (Method::POST, &[("origin", "null")], 403),
        (Method::GET, &[("sec-fetch-site", "cross-site"), ("sec-fetch-dest", "image")], 403),
        (Method::GET, &[("sec-fetch-site", "cross-site"), ("sec-fetch-dest", "document")], 200),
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
    let (server, _) = alices_server().await;
    let remote = async |arguments: &[&str]| {
        run(Server::new().command(arguments).env("INGLE_TOKEN", &server.token).args(["--url", &server.url]), b"").await
    };
    assert_eq!(remote(&["user", "list", "--json"]).await.json()[1]["name"], "alice");
    assert_has(remote(&["link", "alice"]).await.failure(), "works only on the server itself");

    let database = rusqlite::Connection::open(server.data.join("ingle.db")).unwrap();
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
    let ((server, _), model) = (alices_server().await, model::Model::start().await);
    server.add_provider("test", "anthropic", &model).await;
    assert_has(
        server.cli(&["--as", "mallory", "agent", "create", "x", "--model", "test/scripted"]).await.failure(),
        "no provider called test",
    );
    server.cli(&["agent", "create", "x", "--owner", "mallory", "--model", "test/scripted"]).await.ok();
    model.script([say("Granted.")]);
    assert_eq!(server.cli(&["--as", "mallory", "ask", "x", "Hi"]).await.ok(), "Granted.\n");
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
