//! A memory's commits, what each changed, and undoing it.

use agent::Agent;
use askama::Template;
use auth::User;
use axum::extract::{Path, Query};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Form, Router};
use base::amounts::count;
use memory::{Change, Commit, LineKind, Memory};
use serde::Deserialize;

use super::{AT_ONCE, Looking, Report, Urls};
use crate::Services;
use crate::api::memory::{Within, author};
use crate::owned::Shared;
use crate::pages::{cut_to_page, page, words};
use crate::problem::Result;

pub fn routes() -> Router<Services> {
    Router::new()
        .route("/agents/{agent}/memory/history", get(list))
        .route("/agents/{agent}/memory/commits/{commit}", get(show))
        .route("/agents/{agent}/memory/undo", post(undo))
}

#[derive(Template)]
#[template(path = "memory_history.html")]
struct List {
    urls: Urls,
    path: String,
    commits: Vec<Commit>,
    next: Option<u32>,
}

async fn list(
    Shared(agent): Shared<Agent>,
    Shared(memory): Shared<Memory>,
    Query(within): Query<Within>,
    Query(Looking { after, .. }): Query<Looking>,
) -> Result<Response> {
    let path = within.path()?;
    let mut commits = memory.history(path.clone(), after, AT_ONCE + 1).await?;
    page(&List {
        urls: Urls::of(&agent),
        path: path.map(|path| path.to_string()).unwrap_or_default(),
        next: cut_to_page(&mut commits, after, AT_ONCE),
        commits,
    })
}

#[derive(Template)]
#[template(path = "memory_commit.html")]
struct Show {
    urls: Urls,
    change: Change,
}

async fn show(
    Shared(agent): Shared<Agent>,
    Shared(memory): Shared<Memory>,
    Path((_, commit)): Path<(String, String)>,
) -> Result<Response> {
    page(&Show { urls: Urls::of(&agent), change: memory.change(commit).await? })
}

#[derive(Deserialize)]
struct Undo {
    /// Their ids, separated by spaces.
    commits: String,
}

async fn undo(user: User, agent: Agent, memory: Memory, Form(undo): Form<Undo>) -> Result<Response> {
    let urls = Urls::of(&agent);
    let outcomes = memory.revert(author(&user), undo.commits.split_whitespace().map(str::to_owned).collect()).await?;
    let has_changed = outcomes.iter().any(|outcome| outcome.commit.is_some());
    let left: Vec<_> = outcomes.iter().flat_map(|outcome| &outcome.refused).collect();
    let (title, words) = match (has_changed, left.is_empty()) {
        (true, true) => return Ok(Redirect::to(&urls.to("/history", "")).into_response()),
        (true, false) => ("Undone in part", "Some notes were left as they are, and the rest is undone."),
        (false, false) => ("Not undone", "Nothing was changed. You can edit these notes yourself."),
        (false, true) => ("Already undone", "The notes are already as they were before that change."),
    };
    let remarks: Vec<_> = left.iter().map(|note| format!("{}: {}.", note.path, note.reason)).collect();
    let shortfall = (!left.is_empty()).then(|| format!("{} could not be undone", count(left.len(), "note")));
    let words = words.to_owned();
    page(&Report { urls, title, words, shortfall, heading: "Left as it is", remarks, offers_to_forget: false })
}
