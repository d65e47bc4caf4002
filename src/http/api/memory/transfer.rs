//! Taking a memory elsewhere and bringing one in: bundles, imports and the remote.

use agent::Agent;
use auth::User;
use axum::body::Body;
use axum::extract::Query;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use memory::{Import, LARGEST_UPLOAD, Memory, NewRemote, Outcome, Status};
use serde::Deserialize;
use tokio_util::io::ReaderStream;
use utoipa::IntoParams;

use super::{author, get_memory};
use crate::api::routing::{ApiRouter, routes};
use crate::api::{attachment, upload};
use crate::guard::Local;
use crate::owned::Shared;
use crate::problem::Result;

pub fn routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(export_memory))
        .routes(routes!(import_memory))
        .routes(routes!(set_remote, remove_remote))
        .routes(routes!(replicate_memory))
        .routes(routes!(restore_memory))
}

/// Download a memory with all of its history, as a git bundle.
#[utoipa::path(get, path = "/agents/{agent}/memory/bundle", params(("agent" = String, Path)), responses((status = 200, content_type = "application/x-git-bundle")))]
pub async fn export_memory(Shared(agent): Shared<Agent>, Shared(memory): Shared<Memory>) -> Result<Response> {
    let bundle = ReaderStream::with_capacity(tokio::fs::File::from(memory.bundle().await?.0), 64 << 10);
    let name = attachment(&format!("{}.bundle", agent.name));
    Ok(([("content-type", "application/x-git-bundle"), ("content-disposition", &name)], Body::from_stream(bundle))
        .into_response())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Upload {
    /// The name of the file in the body. A single note needs one.
    name: Option<String>,
    /// With `false`, an import that would replace a note is refused whole, with a 409 that names the notes.
    pub replace: Option<bool>,
}

/// Import notes, of up to 1 GiB.
///
/// The body is a git bundle, a zip file, a single note, or a `multipart/form-data` form with a folder's files. What was
/// left out is in `refused`. If nothing can be kept, the answer is a 422.
#[utoipa::path(post, path = "/agents/{agent}/memory/import", params(("agent" = String, Path), Upload), request_body(content_type = "application/octet-stream"), responses((status = 200, body = Outcome)))]
pub async fn import_memory(
    user: User,
    memory: Memory,
    Query(about): Query<Upload>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Outcome>> {
    let file = memory.spool(upload::pieces(&headers, body, LARGEST_UPLOAD)).await?;
    let how = Import { author: author(&user), name: about.name, may_replace: about.replace.unwrap_or(true) };
    Ok(Json(memory.import(file, how).await?))
}

/// Keep a copy in an S3-compatible store. For admins, because the server dials its address.
#[utoipa::path(put, path = "/agents/{agent}/memory/remote", params(("agent" = String, Path)), request_body = NewRemote, responses((status = 200, body = Status)))]
async fn set_remote(
    user: User,
    memory: Memory,
    local: Option<Extension<Local>>,
    Json(new): Json<NewRemote>,
) -> Result<Json<Status>> {
    // On the local socket it is an admin who acts as the member.
    memory.set_remote(new, user.is_admin() || local.is_some()).await?;
    get_memory(memory).await
}

/// Stop replicating. What is in the bucket stays there.
#[utoipa::path(delete, path = "/agents/{agent}/memory/remote", params(("agent" = String, Path)), responses((status = 204)))]
async fn remove_remote(memory: Memory) -> Result<StatusCode> {
    memory.remove_remote().await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Bring the remote up to date now.
#[utoipa::path(post, path = "/agents/{agent}/memory/remote/push", params(("agent" = String, Path)), responses((status = 200, body = Status)))]
async fn replicate_memory(memory: Memory) -> Result<Json<Status>> {
    memory.replicate_now().await?;
    get_memory(memory).await
}

/// Import what the remote has.
#[utoipa::path(post, path = "/agents/{agent}/memory/remote/restore", params(("agent" = String, Path)), responses((status = 200, body = Outcome)))]
async fn restore_memory(user: User, memory: Memory) -> Result<Json<Outcome>> {
    Ok(Json(memory.restore(author(&user)).await?))
}
