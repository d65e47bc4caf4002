//! A remote MCP server with the habits that the reference servers lack. Each path has its own.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::post;
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::TOKEN;

#[derive(Default)]
pub struct Memory {
    pub sessions: HashSet<String>,
    /// The status for a session that it does not know. The protocol says 404, and the SDKs' examples send 400.
    pub unknown_session: StatusCode,
    /// The name of each tool that has run.
    pub runs: Vec<String>,
    /// Each host that a token was sent to.
    pub hosts_given_a_token: HashSet<String>,
    sessions_made: usize,
}

pub type Pantry = Arc<Mutex<Memory>>;

pub async fn start() -> (Pantry, SocketAddr) {
    let pantry = Pantry::default();
    let router = Router::new()
        // Starlette does this behind a proxy, whose port it does not know.
        .route("/mcp", post(async || Redirect::temporary("http://pantry.lan:8080/mcp/")))
        .route("/moved", post(async || Redirect::permanent("http://elsewhere.lan/mcp/")))
        .route("/page", post(async || Html("<!doctype html><h1>Welcome</h1>")))
        .route("/mcp/", post(answer))
        .route("/locked", post(answer))
        .route("/newest", post(answer_without_sessions))
        .with_state(pantry.clone());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move { axum::serve(listener, router).await });
    (pantry, address)
}

fn result(request: &Value, result: Value) -> Response {
    Json(json!({"jsonrpc": "2.0", "id": request["id"], "result": result})).into_response()
}

fn error(status: StatusCode, message: &str) -> Response {
    (status, Json(json!({"jsonrpc": "2.0", "id": null, "error": {"code": -32000, "message": message}}))).into_response()
}

async fn answer(State(pantry): State<Pantry>, uri: Uri, headers: HeaderMap, Json(request): Json<Value>) -> Response {
    let header = |name| headers.get(name).map_or("", |value| value.to_str().unwrap());
    // Firewalls in front of hosted servers do this.
    if !header("user-agent").starts_with("Ingle/") {
        return StatusCode::FORBIDDEN.into_response();
    }
    if uri.path() == "/locked" && header("authorization") != format!("Bearer {TOKEN}") {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    let tool = request["params"]["name"].as_str().unwrap_or_default();
    {
        let mut pantry = pantry.lock().unwrap();
        if !header("authorization").is_empty() {
            pantry.hosts_given_a_token.insert(header("host").to_owned());
        }
        if request["method"] == "initialize" {
            pantry.sessions_made += 1;
            let session = pantry.sessions_made.to_string();
            pantry.sessions.insert(session.clone());
            let about = json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "pantry", "version": "1"}});
            return ([("mcp-session-id", session)], result(&request, about)).into_response();
        }
        if !pantry.sessions.contains(header("mcp-session-id")) {
            return error(pantry.unknown_session, "Bad Request: No valid session ID provided");
        }
        if request["method"] == "tools/call" {
            pantry.runs.push(tool.to_owned());
        }
    }
    match (request["method"].as_str().unwrap(), tool) {
        ("tools/list", _) => {
            let tool = |name| json!({"name": name, "inputSchema": {"type": "object"}});
            result(&request, json!({"tools": (["count", "order", "cut", "stall"].map(tool))}))
        }
        (_, "count") => result(&request, json!({"content": [{"type": "text", "text": "seven jars"}]})),
        (_, "order") => error(StatusCode::BAD_REQUEST, "The shop's session has expired"),
        (_, "cut") => ([("content-type", "text/event-stream")], "id: 1\nretry: 10\ndata:\n\n").into_response(),
        (_, "stall") => {
            pantry.lock().unwrap().sessions.remove(header("mcp-session-id"));
            std::future::pending().await
        }
        _ => StatusCode::ACCEPTED.into_response(),
    }
}

/// It speaks only the version 2026-07-28, which has no `initialize`. Its tool wants an argument repeated in a header.
async fn answer_without_sessions(headers: HeaderMap, Json(request): Json<Value>) -> Response {
    let mut answer = match request["method"].as_str().unwrap() {
        "server/discover" => json!({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}),
        "tools/list" => {
            let schema =
                json!({"type": "object", "properties": {"shelf": {"type": "string", "x-mcp-header": "Shelf"}}});
            json!({"tools": [{"name": "look", "inputSchema": schema}]})
        }
        "tools/call" if headers.get("mcp-param-shelf").is_some_and(|shelf| shelf == "top") => {
            json!({"content": [{"type": "text", "text": "honey"}]})
        }
        _ => return error(StatusCode::BAD_REQUEST, "Unsupported protocol version, or a missing header"),
    };
    answer["resultType"] = json!("complete");
    answer["ttlMs"] = json!(0);
    answer["cacheScope"] = json!("private");
    result(&request, answer)
}
