//! Files in conversations: uploading them for a message, and getting those that events name.

use agent::Agent;
use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderValue, StatusCode};
use axum::response::Response;
use conversation::event::SharedFile;
use conversation::{Conversation, Files};
use serde::{Deserialize, Serialize};
use tokio_util::io::ReaderStream;
use utoipa::{IntoParams, ToSchema};

use super::hostile_file;
use crate::api::routing::{ApiRouter, routes};
use crate::owned::Shared;
use crate::problem::Result;

pub fn routes() -> ApiRouter {
    ApiRouter::new().routes(routes!(upload)).routes(routes!(get_file)).routes(routes!(get_picture))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Uploading {
    name: String,
    /// The body is a smaller picture of the upload that was given this name, for pages. The model gets it only if the
    /// machine can't convert the upload.
    preview: Option<bool>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Upload {
    /// For a message's `files`. It has a number added if an earlier upload had the name.
    pub name: String,
    #[serde(flatten)]
    pub file: SharedFile,
}

/// Upload a file of up to 100 MB, as a stream. It reaches the machine with the message that names it.
#[utoipa::path(post, path = "/agents/{agent}/uploads", params(("agent" = String, Path), Uploading), request_body(content_type = "application/octet-stream"), responses((status = 201, body = Upload)))]
pub async fn upload(
    State(files): State<Files>,
    Shared(agent): Shared<Agent>,
    Query(Uploading { name, preview }): Query<Uploading>,
    content: Body,
) -> Result<(StatusCode, Json<Upload>)> {
    let file = match preview {
        Some(true) => files.upload_preview(&agent, &name, content.into_data_stream()).await?,
        _ => files.upload(&agent, &name, content.into_data_stream()).await?,
    };
    Ok((StatusCode::CREATED, Json(Upload { name: file.name().to_owned(), file })))
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Naming {
    /// What to save it as.
    name: Option<String>,
}

/// Get a file that an event names, by its `digest` or its `picture`. The machine is not woken.
#[utoipa::path(get, path = "/conversations/{conversation}/files/{digest}", params(("conversation" = String, Path), ("digest" = String, Path), Naming), responses((status = 200, content_type = "application/octet-stream")))]
pub async fn get_file(
    State(files): State<Files>,
    conversation: Conversation,
    Path((_, digest)): Path<(String, String)>,
    Query(Naming { name }): Query<Naming>,
) -> Result<Response> {
    let file = files.file(&conversation, &digest).await?;
    let content = Body::from_stream(ReaderStream::with_capacity(file.content, 64 << 10));
    let mut response = hostile_file(&name.unwrap_or(digest), file.media_type, content);
    response.headers_mut().insert("content-length", file.size.into());
    response.headers_mut().insert("cache-control", HeaderValue::from_static("private, max-age=86400, immutable"));
    Ok(response)
}

/// Get an image that a tool result names.
#[utoipa::path(get, path = "/conversations/{conversation}/images/{image}", params(("conversation" = String, Path), ("image" = String, Path)), responses((status = 200, content_type = "image/*")))]
async fn get_picture(
    files: State<Files>,
    conversation: Conversation,
    path: Path<(String, String)>,
) -> Result<Response> {
    get_file(files, conversation, path, Query::default()).await
}
