//! Renaming and moving files, and making folders.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

#[tokio::test]
async fn files_move_by_any_name_and_never_over_another() {
    let server = Server::with_agent().await;
    server.sh("echo one > ./-rf; echo two > two").await.ok();
    let make =
        async |path: &str| server.call(Method::POST, &format!("/agents/ada/folder?path={path}"), Value::Null).await.0;
    let shift = async |from: &str, to: &str| {
        server.call(Method::POST, "/agents/ada/file/move", json!({"from": from, "to": to})).await.0.as_u16()
    };
    assert_eq!(make("a/b").await, 204);
    assert_eq!(make("two").await, 422);
    assert_eq!(shift("-rf", "a/b/$(it's) mine").await, 204);
    assert_eq!(shift("a", "c").await, 204);

    assert_eq!(shift("two", "c/b/$(it's) mine").await, 422);
    assert_eq!(shift("two", "c").await, 422);
    for (from, to) in [("c", "c/b/c"), ("missing", "other"), ("/workspace", "/tmp/workspace")] {
        assert!((400..500).contains(&shift(from, to).await), "{from} to {to}");
    }
    let (_, problem) = server.call(Method::POST, "/agents/ada/file/move", json!({"from": "a", "to": "d"})).await;
    assert_has(problem.to_string(), "has been moved or deleted");
    assert_eq!(server.sh("grep -r . | sort").await.ok(), "c/b/$(it's) mine:one\ntwo:two\n");
}
