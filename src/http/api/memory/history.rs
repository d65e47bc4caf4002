//! A memory's commits: reading them, undoing them, and forgetting.

use agent::Agent;
use auth::User;
use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use memory::{Change, Commit, Forget, ForgetPreview, Forgotten, Memory, MemoryPath, Outcome};
use recall::Recall;
use redact::Fingerprint;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Within, author};
use crate::api::routing::{ApiRouter, routes};
use crate::api::{Page, Paging};
use crate::owned::Shared;
use crate::problem::{Problem, Result};

pub fn routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(list_commits))
        .routes(routes!(get_commit))
        .routes(routes!(revert_commit))
        .routes(routes!(preview_forget))
        .routes(routes!(allow_phrase))
        .routes(routes!(forget))
}

/// List commits, the newest first. The timeline's are left out, unless `path` is in it.
#[utoipa::path(get, path = "/agents/{agent}/memory/commits", params(("agent" = String, Path), Within, Paging), responses((status = 200, body = Page<Commit>)))]
async fn list_commits(
    Shared(memory): Shared<Memory>,
    Query(within): Query<Within>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Commit>>> {
    Ok(paging.page(memory.history(within.path()?, paging.after(), paging.fetch()).await?))
}

/// What a commit changed.
#[utoipa::path(get, path = "/agents/{agent}/memory/commits/{commit}", params(("agent" = String, Path), ("commit" = String, Path)), responses((status = 200, body = Change)))]
async fn get_commit(Shared(memory): Shared<Memory>, Path((_, commit)): Path<(String, String)>) -> Result<Json<Change>> {
    Ok(Json(memory.change(commit).await?))
}

/// Undo a commit, with a new one. What has changed since is kept: a note in which the two clash is in `refused`.
#[utoipa::path(post, path = "/agents/{agent}/memory/commits/{commit}/revert", params(("agent" = String, Path), ("commit" = String, Path)), responses((status = 200, body = Outcome)))]
async fn revert_commit(user: User, memory: Memory, Path((_, commit)): Path<(String, String)>) -> Result<Json<Outcome>> {
    Ok(Json(memory.revert(author(&user), vec![commit]).await?.pop().unwrap_or_default()))
}

/// One of the two.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ToForget {
    /// Of a note or a folder.
    pub path: Option<String>,
    pub phrase: Option<String>,
}

impl ToForget {
    pub fn checked(self) -> Result<Forget> {
        match (self.path, self.phrase) {
            (Some(path), None) => Ok(Forget::Path(MemoryPath::typed(&path)?)),
            (None, Some(phrase)) => Ok(Forget::Phrase(Fingerprint::of_phrase(&phrase)?)),
            _ => Err(Problem::invalid("give either a path or a phrase")),
        }
    }
}

/// See what a forget would change. Nothing is changed.
#[utoipa::path(post, path = "/agents/{agent}/memory/forget/preview", params(("agent" = String, Path)), request_body = ToForget, responses((status = 200, body = ForgetPreview)))]
async fn preview_forget(
    State(recall): State<Recall>,
    agent: Agent,
    Json(what): Json<ToForget>,
) -> Result<Json<ForgetPreview>> {
    Ok(Json(recall.preview_forget(&agent, what.checked()?).await?))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ToAllow {
    pub phrase: String,
}

/// Let a forgotten phrase be said and remembered again. Nothing that was erased comes back.
#[utoipa::path(post, path = "/agents/{agent}/memory/allow", params(("agent" = String, Path)), request_body = ToAllow, responses((status = 204)))]
async fn allow_phrase(memory: Memory, Json(allowed): Json<ToAllow>) -> Result<StatusCode> {
    memory.allow_again(Fingerprint::of_phrase(&allowed.phrase)?).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Remove a note or a phrase from all history, the index, the machine and the remote. It can't be undone.
#[utoipa::path(post, path = "/agents/{agent}/memory/forget", params(("agent" = String, Path)), request_body = ToForget, responses((status = 200, body = Forgotten)))]
async fn forget(State(recall): State<Recall>, agent: Agent, Json(what): Json<ToForget>) -> Result<Json<Forgotten>> {
    Ok(Json(recall.forget(&agent, what.checked()?).await?))
}
