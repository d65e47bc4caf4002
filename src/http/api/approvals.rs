//! Approvals.

use approval::{Approval, Approvals, MailEdit};
use auth::User;
use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::Response;
use connection::Connections;
use conversation::{Answer, Question};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Page, Paging, hostile_file};
use crate::api::routing::{ApiRouter, routes};
use crate::problem::Result;

pub fn routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(list_approvals))
        .routes(routes!(get_approval))
        .routes(routes!(answer_approval))
        .routes(routes!(take_back_answer))
        .routes(routes!(get_held_file))
}

/// List the questions that wait for you, the oldest first.
#[utoipa::path(get, path = "/approvals", params(Paging), responses((status = 200, body = Page<Approval>)))]
async fn list_approvals(
    State(approvals): State<Approvals>,
    user: User,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Approval>>> {
    Ok(paging.slice(approvals.pending(&user.id).await?))
}

/// Get an approval, answered or not.
#[utoipa::path(get, path = "/approvals/{approval}", params(("approval" = String, Path)), responses((status = 200, body = Approval)))]
async fn get_approval(
    State(approvals): State<Approvals>,
    user: User,
    Path(id): Path<String>,
) -> Result<Json<Approval>> {
    Ok(Json(approvals.find(&user.id, &id).await?))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewAnswer {
    pub answer: Answer,
    /// For a mail: changes to make to it before it is sent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edit: Option<MailEdit>,
}

/// Answer an approval. Others that the answer covers are answered with it.
#[utoipa::path(post, path = "/approvals/{approval}/answer", params(("approval" = String, Path)), request_body = NewAnswer, responses((status = 200, body = Approval)))]
async fn answer_approval(
    State(approvals): State<Approvals>,
    user: User,
    Path(id): Path<String>,
    Json(new): Json<NewAnswer>,
) -> Result<Json<Approval>> {
    let approval = approvals.find(&user.id, &id).await?;
    match new.edit {
        Some(edit) => approvals.allow_edited(approval, edit, new.answer).await?,
        None => approvals.decide(vec![approval], new.answer).await?,
    }
    get_approval(State(approvals), user, Path(id)).await
}

/// Take a No back. The agent is told to try again, and you are then asked again.
#[utoipa::path(post, path = "/approvals/{approval}/take-back", params(("approval" = String, Path)), responses((status = 204)))]
pub async fn take_back_answer(
    State(approvals): State<Approvals>,
    user: User,
    Path(id): Path<String>,
) -> Result<StatusCode> {
    approvals.take_back(approvals.find(&user.id, &id).await?).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Download a file that an act would send, by its place among that act's files, from 0.
#[utoipa::path(get, path = "/approvals/{approval}/files/{place}", params(("approval" = String, Path), ("place" = usize, Path)), responses((status = 200, content_type = "application/octet-stream")))]
pub async fn get_held_file(
    State(approvals): State<Approvals>,
    State(connections): State<Connections>,
    user: User,
    Path((id, place)): Path<(String, usize)>,
) -> Result<Response> {
    let Question::Act { connection_id, act, .. } = approvals.find(&user.id, &id).await?.question else {
        return Err(agent::Error::NoSuchFile.into());
    };
    let (name, digest) = *act.files().get(place).ok_or(agent::Error::NoSuchFile)?;
    let content = connections.held_file(&connection_id, digest).await?;
    Ok(hostile_file(name, conversation::Picture::media_type_of(&content), content.into()))
}
