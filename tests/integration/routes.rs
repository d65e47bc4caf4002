//! Invariant 10, for every route. `routes.txt` has what each answers to each kind of visitor.
//!
//! Each route that changes something is also sent twice with one key, and must act once.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::once::Reply;
use crate::support::model::Model;
use crate::support::notes::MEMORY;
use crate::support::telegram::Telegram;
use crate::support::*;

/// In all that belongs to the agent, which its people see.
const PRIVATE: &str = "Private words";
/// In all that is the owner's own, even when the agent is shared.
const PERSONAL: &str = "Private and personal";

/// The visitors are in the order of the table's columns.
const SHARER: usize = 3;
const OWNER: usize = 4;

fn assert_may_see(route: &str, visitor: usize, text: &str) {
    let hidden = if visitor == SHARER { PERSONAL } else { "Private" };
    assert!(visitor == OWNER || !text.contains(hidden), "{route} shows visitor {visitor} {text}");
}

/// These change something for a visitor who need not be signed in, so there is no user to keep an answer for. Each is
/// safe to repeat in a way of its own.
const WITHOUT_A_USER: [&str; 6] = [
    "POST /sign-in",
    "POST /sign-in/{secret}",
    "POST /passkeys/challenge",
    "POST /passkeys/sign-in",
    "POST /sign-out",
    "POST /hooks/{secret}",
];

/// Each line's route, its statuses, and its query or body.
fn table() -> Vec<(String, Vec<u16>, String)> {
    let lines = include_str!("routes.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let parse = |line: &str| {
        let words: Vec<_> = line.split_whitespace().collect();
        (words[5..7].join(" "), words[..5].iter().map(|status| status.parse().unwrap()).collect(), words[7..].join(" "))
    };
    lines.map(parse).collect()
}

/// axum can't list a router's routes, so those that are not in the API's description are read from the source.
fn routes_in_source(folder: &Path, found: &mut BTreeSet<String>) {
    for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            routes_in_source(&path, found);
            continue;
        }
        // Its routes are the API's, which are all in the description.
        if path.ends_with("api/routing.rs") {
            continue;
        }
        let (source, prefix) =
            (std::fs::read_to_string(&path).unwrap(), if path.ends_with("openai.rs") { "/v1" } else { "" });
        assert!(
            !source.contains("route_service(") && !source.contains("nest_service("),
            "{path:?} has a route that is not seen here"
        );
        for call in source.split(".route(").skip(1) {
            let (route, rest) =
                call.trim_start().strip_prefix('"').expect("a route's path is a literal").split_once('"').unwrap();
            let mut depth = 0;
            let outermost = rest.chars().map_while(|letter| {
                depth += i32::from(letter == '(') - i32::from(letter == ')');
                (depth >= 0).then_some(if depth == 0 { letter } else { ' ' })
            });
            for method in outermost
                .collect::<String>()
                .split(|letter: char| !letter.is_alphabetic())
                .filter(|word| !word.is_empty())
            {
                found.insert(format!("{} {prefix}{route}", method.to_uppercase()));
            }
        }
    }
}

#[tokio::test]
async fn every_route_is_in_the_table() {
    let (server, mut routes) = (Server::start().await, BTreeSet::new());
    routes_in_source(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src/http"), &mut routes);
    for (path, operations) in server.get("/openapi.json").await["paths"].as_object().unwrap() {
        routes.extend(
            operations.as_object().unwrap().keys().map(|method| format!("{} /api/v1{path}", method.to_uppercase())),
        );
    }
    let listed: BTreeSet<_> = table().into_iter().map(|(route, ..)| route).collect();
    assert_eq!(
        routes.symmetric_difference(&listed).collect::<Vec<_>>(),
        [""; 0],
        "these are only in the table, or only routes"
    );
}

/// Gives the member `alice` one of everything, shares her agent with `bob`, and returns what stands for each `{name}` in the table.
async fn furnish(server: &mut Server, telegram: &Telegram) -> HashMap<&'static str, String> {
    let alice = server.cli(&["token", "create", "alice"]).await.ok().trim().to_owned();
    let admin = std::mem::replace(&mut server.token, alice);
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    server.post("/agents", json!({"name": "ada", "instructions": PRIVATE})).await;
    server.expect(Method::PUT, "/agents/ada/people/bob", json!({"confirmed": true})).await;
    let upload = server.api(Method::POST, "/agents/ada/uploads?name=private.txt").body(PRIVATE).send().await.unwrap();
    let digest = text(&upload.json::<Value>().await.unwrap()["digest"]);
    let command = format!("!tools secret request TOKEN --host example.com --reason '{PRIVATE}'");
    let conversation = text(
        &server.post("/agents/ada/conversations", json!({"text": command, "files": ["private.txt"]})).await["conversation"],
    );
    server.settled(&format!("/conversations/{conversation}")).await;
    server.write_note("private.md", PRIVATE).await;
    server.cli(&["--as", "alice", "checkpoint", "create", "ada", "kept"]).await.ok();
    server.sign_in("alice").await;
    let keys = json!({"p256dh": PUSH_KEY, "auth": "A".repeat(22)});
    let subscription =
        server.post("/push/subscriptions", json!({"endpoint": "http://127.0.0.1:1/private", "keys": keys})).await;
    let schedule = server.post("/agents/ada/schedules", json!({"text": format!("!: {PRIVATE}"), "every": "1d"})).await;
    let webhook = server.post("/agents/ada/webhooks", json!({"text": PRIVATE})).await;
    let skill =
        server.api(Method::POST, "/agents/ada/skills").body(format!("---\nname: own\ndescription: {PRIVATE}\n---"));
    skill.send().await.unwrap().error_for_status().unwrap();
    server.expect(Method::PUT, "/agents/ada/mcp/own", json!({"command": format!(": {PERSONAL}")})).await;
    server
        .expect(Method::PUT, "/agents/ada/logins/own", json!({"origins": ["example.com"], "password": PERSONAL}))
        .await;
    server.call(Method::DELETE, "/channels/own_bot", Value::Null).await;
    server.post("/channels", json!({"kind": "telegram", "token": telegram.new_bot("own_bot").await.token})).await;
    let values = [
        ("channel", "own_bot".to_owned()),
        ("connection", "own".to_owned()),
        ("place", "0".to_owned()),
        ("schedule", text(&schedule["id"])),
        ("webhook", text(&webhook["id"])),
        ("profile", "main".to_owned()),
        ("site", "example.com".to_owned()),
        ("login", "own".to_owned()),
        ("machine", server.machine_folder().await.file_name().unwrap().display().to_string()),
        ("harness", "codex".to_owned()),
        ("port", "3000".to_owned()),
        ("skill", "own".to_owned()),
        ("server", "own".to_owned()),
        ("agent", "ada".to_owned()),
        ("conversation", conversation),
        ("digest", digest.clone()),
        ("image", digest),
        ("approval", text(&server.approvals(1).await[0]["id"])),
        ("commit", text(&server.get(&format!("{MEMORY}/commits")).await["items"][0]["id"])),
        ("checkpoint", "kept".to_owned()),
        ("point", "kept".to_owned()),
        ("job", server.job(&format!("echo {PRIVATE}"), json!({})).await.rsplit('/').next().unwrap().to_owned()),
        ("device", text(&server.get("/devices").await["items"][0]["id"])),
        ("token", text(&server.post("/tokens?name=Private+and+personal", Value::Null).await["id"])),
        ("subscription", text(&subscription["id"])),
        (
            "rule",
            text(
                &server.post("/agents/ada/egress/rules", json!({"effect": "deny", "host": "example.org"})).await["id"],
            ),
        ),
        ("service", "git-upload-pack".to_owned()),
        ("seq", "1".to_owned()),
        ("provider", "test".to_owned()),
        ("user", "mallory".to_owned()),
    ];
    server.token = admin;
    let folder = server.scratch().join(PERSONAL);
    std::fs::create_dir_all(&folder).unwrap();
    server
        .call(Method::POST, "/connections", json!({"name": "own", "kind": "folder", "path": folder, "owner": "alice"}))
        .await;
    values.into()
}

/// Returns the first answer. Every visitor uses the same key for a route, and none may get another's answer.
async fn send_twice(route: &str, request: RequestBuilder) -> (u16, String) {
    let request = request.header("idempotency-key", route);
    let first = Reply::to(request.try_clone().unwrap()).await;
    assert_eq!(first.is_replayed, Some(false), "{route} is not made to act once: {first:?}");
    if !(400..500).contains(&first.status) {
        let second = Reply::to(request).await;
        if route == "POST /git/{agent}/{service}" {
            // Its answer is a stream, which is not kept.
            assert_eq!((second.status, second.is_replayed), (409, Some(true)));
        } else {
            assert_eq!(second, first.replayed(), "{route}");
        }
    }
    (first.status, first.text)
}

#[tokio::test]
async fn every_route_answers_each_visitor_as_the_table_says_and_shows_only_the_owner_what_is_hers() {
    let (mut server, model) = (Server::new(), Model::start().await);
    server.variables.push(("INGLE_PUSH_HOSTS", "127.0.0.1:1".to_owned()));
    let telegram = Telegram::start().await;
    server.variables.push(("INGLE_TELEGRAM_API", telegram.url.clone()));
    server.serve().await;
    server.add_provider("test", "anthropic", &model).await;
    let (mut cookies, mut tokens) = (vec![String::new()], vec!["ingle_guess".to_owned()]);
    for user in ["mallory", "bob", "alice"] {
        server.cli(&["user", "add", user]).await.ok();
    }
    for user in ["mallory", "admin", "bob", "alice"] {
        cookies.push(server.sign_in(user).await);
        tokens.push(server.cli(&["token", "create", user]).await.ok().trim().to_owned());
    }

    let (mut values, mut wrong) = (furnish(&mut server, &telegram).await, Vec::new());
    for (route, expected, extra) in table() {
        if extra.ends_with('!') {
            server.cli(&["--as", "alice", "agent", "delete", "ada", "--yes"]).await;
            values = furnish(&mut server, &telegram).await;
        }
        if route == "GET /browser" {
            let alice = server.anonymous(Method::POST, "/browser").header("cookie", &cookies[OWNER]);
            assert_eq!(alice.form(&[("name", "main")]).send().await.unwrap().status(), 303);
            let open = server.anonymous(Method::POST, "/api/v1/browser/profiles/main/open").bearer_auth(&tokens[OWNER]);
            let lease: Value = open.send().await.unwrap().json().await.unwrap();
            values.insert("lease", lease["id"].as_str().unwrap().to_owned());
        }
        if route.contains("/agents/{agent}/people/{user}") {
            values.insert("user", "lee".to_owned());
        }
        if route == "POST /people/{user}/delete" {
            values.insert("user", "nobody".to_owned());
        }
        if route.contains("{passkey}") {
            // Only a browser can make a real one.
            let sql =
                "INSERT INTO passkeys SELECT 'passkey', id, '', '{}', '', '', 0, NULL FROM users WHERE name = 'alice'";
            server.database().execute(sql, []).unwrap();
        }
        let fill = |text: &str| {
            values.iter().fold(text.to_owned(), |text, (name, value)| text.replace(&format!("{{{name}}}"), value))
        };
        let ((method, path), extra) = (route.split_once(' ').unwrap(), fill(extra.trim_end_matches(['!', ' '])));
        let (path, is_for_programs) = (
            fill(path).replace(['{', '}'], ""),
            ["/api/", "/v1/", "/git/", "/metrics"].iter().any(|start| path.starts_with(start)),
        );
        let mut statuses = Vec::new();
        for visitor in 0..=OWNER {
            let (query, body) = if extra.starts_with('?') { (&extra[..], "") } else { ("", &extra[..]) };
            let kind =
                if body.starts_with(['{', '[']) { "application/json" } else { "application/x-www-form-urlencoded" };
            let request = server
                .anonymous(method.parse().unwrap(), &format!("{path}{query}"))
                .header("content-type", kind)
                .body(body.to_owned());
            // A stranger has the owner's credential of the other kind, which must count for nothing.
            let (cookie, token) = if is_for_programs { (OWNER, visitor) } else { (visitor, OWNER) };
            let request = request.header("cookie", &cookies[cookie]).bearer_auth(&tokens[token]);
            if method != "GET" && visitor > 0 && !WITHOUT_A_USER.contains(&route.as_str()) {
                let (status, text) = send_twice(&route, request).await;
                assert_may_see(&route, visitor, &text);
                statuses.push(status);
                continue;
            }
            let mut response = request.send().await.unwrap();
            statuses.push(response.status().as_u16());
            let mut pieces_left = match path.as_str() {
                "/stream" => 2,
                "/healthz/stream" => 1,
                _ => usize::MAX,
            };
            let is_a_stream = response.content_length().is_none() && response.status().is_success();
            if visitor == SHARER && is_a_stream {
                pieces_left = 1;
            }
            while visitor != OWNER
                && pieces_left > 0
                && let Some(piece) = response.chunk().await.unwrap()
            {
                assert_may_see(&route, visitor, &String::from_utf8_lossy(&piece));
                pieces_left -= 1;
            }
        }
        wrong.extend((statuses != expected).then(|| format!("{route} answers {statuses:?}")));
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}
