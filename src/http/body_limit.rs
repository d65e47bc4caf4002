//! How large each route's body may be. A request that declares a larger one is refused here, before any of it is read.
//!
//! A body with no declared length is counted as it comes: by axum if it is read whole, and by its handler if it is an upload.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::header::EXPECT;
use axum::http::{StatusCode, Uri};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base::sys::spawn;
use futures_util::StreamExt;

use super::problem::{self, Problem};

/// Of a file that is written to a machine.
pub const LARGEST_WRITE: u64 = 10_000_000_000;

/// For JSON and forms. It has room for the longest message, when that is escaped.
pub const ORDINARY: u64 = 4 << 20;

/// A chat client sends all of a conversation's pictures again with each message, in base64.
const CHAT_COMPLETION: u64 = 32 << 20;

/// How long what a refused client still sends is thrown away, before its connection is closed.
const LINGER: Duration = Duration::from_secs(1);

/// The router that a request is on. Under `/api/v1` and `/v1`, a path is seen here without that prefix.
#[derive(Clone, Copy)]
pub enum Area {
    Pages,
    Api,
    OpenAi,
    Git,
    Hooks,
}

/// Each request carries its own as an extension.
#[derive(Clone, Copy)]
pub struct BodyLimit {
    most_bytes: u64,
    /// What the body is called in a refusal.
    what: &'static str,
    /// Whether its handler reads it as a stream. Such a body must not be held in memory.
    pub is_upload: bool,
}

impl BodyLimit {
    fn of(area: Area, uri: &Uri) -> Self {
        use Area::*;
        let whole = |most_bytes| Self { most_bytes, what: "a request", is_upload: false };
        let upload = |what, most_bytes| Self { most_bytes, what, is_upload: true };
        let is_preview = uri.query().is_some_and(|query| query.split('&').any(|pair| pair == "preview=true"));
        let segments: Vec<&str> = uri.path().split('/').skip(1).collect();
        match (area, segments.as_slice()) {
            (Pages | Api, ["agents", _, "uploads"]) if is_preview => {
                upload("a preview", conversation::LARGEST_IMAGE as u64)
            }
            (Pages | Api, ["agents", _, "uploads"]) => upload("a file", conversation::LARGEST_UPLOAD),
            (Pages, ["agents", _, "files", "content"]) | (Api, ["agents", _, "file"]) => {
                upload("a file", LARGEST_WRITE)
            }
            (Pages, ["agents", _, "skill-uploads"]) | (Api, ["agents", _, "skills"]) => {
                upload("an upload", tool::skills::LARGEST_UPLOAD as u64)
            }
            (Pages | Api, ["agents", _, "memory", "import"]) | (Git, _) => upload("an upload", memory::LARGEST_UPLOAD),
            (Pages, ["import"]) | (Api, ["imports"]) => upload("an import", import::LARGEST_UPLOAD),
            (Api, ["agents", _, "jobs", _, "input"]) => upload("a job's input", u64::MAX),
            (Pages | Api, ["agents", _, "transcriptions"]) => upload("a recording", model::LARGEST_RECORDING),
            (Hooks, _) => upload("a webhook's body", schedule::LARGEST_BODY as u64),
            (OpenAi, _) => whole(CHAT_COMPLETION),
            (Pages | Api, _) => whole(ORDINARY),
        }
    }

    fn refusal(self) -> Problem {
        let units = [(1_000_000_000, "GB"), (1 << 30, "GiB"), (1_000_000, "MB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
        let (size, unit) =
            units.into_iter().find(|(size, _)| self.most_bytes.is_multiple_of(*size)).unwrap_or((1_000_000, "MB"));
        let amount = self.most_bytes as f64 / size as f64;
        Problem::new(StatusCode::PAYLOAD_TOO_LARGE, format!("{} can be at most {amount} {unit}", self.what))
    }
}

pub async fn enforce(State(area): State<Area>, mut request: Request, next: Next) -> Response {
    let limit = BodyLimit::of(area, request.uri());
    if request.body().size_hint().lower() > limit.most_bytes {
        // A client that asked first has sent nothing, and reading its body would tell it to go ahead.
        if !request.headers().contains_key(EXPECT) {
            // If the connection were closed on a client that is still sending, it might never see the refusal.
            spawn(tokio::time::timeout(LINGER, discard(request.into_body())));
        }
        return limit.refusal().into_response();
    }

    request.extensions_mut().insert(limit);
    if limit.is_upload {
        return next.run(request).await;
    }
    DefaultBodyLimit::max(limit.most_bytes as usize).apply(&mut request);
    // axum's own refusal does not name the limit.
    problem::dress(next.run(request).await, |problem| {
        let is_too_large = problem.status == StatusCode::PAYLOAD_TOO_LARGE && problem.detail.contains("length limit");
        if is_too_large { limit.refusal().into_response() } else { problem.into_response() }
    })
    .await
}

/// Reads a body to its end, and keeps none of it.
pub async fn discard(body: Body) {
    let mut pieces = body.into_data_stream();
    while let Some(Ok(_)) = pieces.next().await {}
}
