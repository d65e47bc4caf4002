//! An agent's memory: its notes, and searching them.

pub mod history;
pub mod model;
pub mod transfer;

use agent::Agent;
use auth::User;
use axum::Json;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::Response;
use conversation::Picture;
use memory::{Author, Entry, Hit, Memory, MemoryPath, Note, Outcome, SettingsChanges, Status};
use recall::Recall;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Page, Paging, hostile_file};
use crate::api::routing::{ApiRouter, routes};
use crate::owned::Shared;
use crate::problem::Result;

pub fn routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(get_memory, change_memory))
        .routes(routes!(list_notes))
        .routes(routes!(get_note, save_note, remove_note))
        .routes(routes!(get_memory_file))
        .routes(routes!(search_memory))
        .routes(routes!(tidy_memory))
        .routes(history::routes())
        .routes(model::routes())
        .routes(transfer::routes())
}

pub fn author(user: &User) -> Author {
    Author { name: user.name.to_string(), role: "user" }
}

/// A memory's size, its settings and its remote.
#[utoipa::path(get, path = "/agents/{agent}/memory", params(("agent" = String, Path)), responses((status = 200, body = Status)))]
async fn get_memory(memory: Memory) -> Result<Json<Status>> {
    Ok(Json(memory.status().await?))
}

/// Change a memory's settings.
#[utoipa::path(patch, path = "/agents/{agent}/memory", params(("agent" = String, Path)), request_body = SettingsChanges, responses((status = 200, body = Status)))]
async fn change_memory(memory: Memory, Json(changes): Json<SettingsChanges>) -> Result<Json<Status>> {
    memory.change_settings(changes).await?;
    get_memory(memory).await
}

/// Pack the repository, and answer when every index is complete. Both happen by themselves when they are needed.
#[utoipa::path(post, path = "/agents/{agent}/memory/tidy", params(("agent" = String, Path)), responses((status = 200, body = Status)))]
async fn tidy_memory(State(recall): State<Recall>, agent: Agent, memory: Memory) -> Result<Json<Status>> {
    recall.tidy(&agent).await?;
    get_memory(memory).await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Within {
    /// Of a note or a folder. Without it, the whole memory.
    path: Option<String>,
}

impl Within {
    pub fn path(&self) -> Result<Option<MemoryPath>> {
        Ok(self.path.as_deref().filter(|path| !path.is_empty()).map(MemoryPath::typed).transpose()?)
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct At {
    #[param(value_type = String)]
    pub path: MemoryPath,
}

/// List a folder: its folders, and then its notes.
#[utoipa::path(get, path = "/agents/{agent}/memory/notes", params(("agent" = String, Path), Within, Paging), responses((status = 200, body = Page<Entry>)))]
async fn list_notes(
    Shared(memory): Shared<Memory>,
    Query(within): Query<Within>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Entry>>> {
    Ok(paging.page(memory.list(within.path()?, paging.after(), paging.fetch()).await?))
}

/// Read a note.
#[utoipa::path(get, path = "/agents/{agent}/memory/note", params(("agent" = String, Path), At), responses((status = 200, body = Note)))]
async fn get_note(Shared(memory): Shared<Memory>, Query(at): Query<At>) -> Result<Json<Note>> {
    Ok(Json(memory.note(at.path).await?))
}

/// Download a note or an attachment, byte for byte.
#[utoipa::path(get, path = "/agents/{agent}/memory/file", params(("agent" = String, Path), At), responses((status = 200, content_type = "application/octet-stream")))]
pub async fn get_memory_file(Shared(memory): Shared<Memory>, Query(at): Query<At>) -> Result<Response> {
    let content = memory.file(at.path.clone()).await?;
    Ok(hostile_file(at.path.name(), Picture::media_type_of(&content), content.into()))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Edit {
    pub text: String,
    /// The `base` of the note as it was read. Without it, the text replaces whatever is there.
    pub base: Option<String>,
}

/// Write a note.
#[utoipa::path(put, path = "/agents/{agent}/memory/note", params(("agent" = String, Path), At), request_body = Edit, responses((status = 200, body = Outcome)))]
async fn save_note(
    user: User,
    Shared(memory): Shared<Memory>,
    Query(at): Query<At>,
    Json(edit): Json<Edit>,
) -> Result<Json<Outcome>> {
    Ok(Json(memory.save(author(&user), at.path, Some(edit.text), edit.base).await?))
}

/// Remove a note. It stays in the history.
#[utoipa::path(delete, path = "/agents/{agent}/memory/note", params(("agent" = String, Path), At), responses((status = 204)))]
async fn remove_note(user: User, memory: Memory, Query(at): Query<At>) -> Result<StatusCode> {
    memory.save(author(&user), at.path, None, None).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Question {
    /// Words, or a whole question.
    q: String,
    /// From 1 to 100. The default is 10.
    limit: Option<u32>,
}

#[derive(serde::Serialize, Deserialize, ToSchema)]
#[schema(as = MemoryHits)]
pub struct Hits {
    #[serde(flatten)]
    pub page: Page<Hit>,
    /// Null if it went by meaning too.
    pub by_words_because: Option<String>,
}

/// Search notes and past conversations, the best first. It is one page.
#[utoipa::path(get, path = "/agents/{agent}/memory/search", params(("agent" = String, Path), Question), responses((status = 200, body = Hits)))]
async fn search_memory(
    State(recall): State<Recall>,
    Shared(agent): Shared<Agent>,
    Query(question): Query<Question>,
) -> Result<Json<Hits>> {
    let searched = recall.search_memory(&agent, &question.q, question.limit.unwrap_or(10)).await?;
    Ok(Json(Hits { page: Page { items: searched.hits, next: None }, by_words_because: searched.by_words_because }))
}
