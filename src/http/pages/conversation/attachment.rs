//! The preview of a file that was sent or shown in a conversation.

use agent::{Agent, Agents};
use askama::Template;
use auth::User;
use axum::Router;
use axum::extract::{Path, Query, State};
use axum::response::Response;
use axum::routing::get;
use conversation::{Conversation, Files};
use machine::Guest;
use tokio::io::AsyncReadExt;
use tokio_util::io::ReaderStream;
use tool::workspace::Workspaces;

use crate::Services;
use crate::pages::files::pdf::{self, WantedPage};
use crate::pages::files::preview::{Content, LONGEST_TEXT};
use crate::pages::{Fields, page, words};
use crate::problem::{Problem, Result};

pub fn routes() -> Router<Services> {
    Router::new()
        .route("/conversations/{conversation}/files/{digest}/preview", get(show))
        .route("/conversations/{conversation}/files/{digest}/page", get(show_page))
}

#[derive(Template)]
#[template(path = "attachment.html")]
struct Show<'a> {
    conversation: &'a Conversation,
    file_name: &'a str,
    content_url: String,
    size: u64,
    content: Content,
}

async fn show(
    (State(agents), State(files), State(workspaces)): (State<Agents>, State<Files>, State<Workspaces>),
    user: User,
    conversation: Conversation,
    Path((_, digest)): Path<(String, String)>,
    Query(query): Query<Fields>,
) -> Result<Response> {
    let file = files.file(&conversation, &digest).await?;
    let mut start = Vec::new();
    file.content.take(LONGEST_TEXT as u64 + 1).read_to_end(&mut start).await.map_err(Problem::internal)?;
    let file_name = query.first("name");
    let url = format!("{}/files/{digest}", words::conversation_url(&conversation.id));
    let mut content = Content::of(file_name, &start);
    if let Content::UndrawnPdf = content {
        let agent = agents.get_for(&user.id, &conversation.agent_id).await?;
        content = match put_in_machine(&files, &workspaces, &agent, &conversation, &digest).await {
            Ok((guest, path)) => pdf::preview(&workspaces, &agent, &guest, &path, format!("{url}/page?page=")).await,
            Err(problem) => Content::Unreadable(problem.detail),
        };
    }
    let content_url = format!("{url}?name={}", words::encoded(file_name));
    page(&Show { conversation: &conversation, file_name, content_url, size: file.size, content })
}

async fn show_page(
    (State(agents), State(files), State(workspaces)): (State<Agents>, State<Files>, State<Workspaces>),
    user: User,
    conversation: Conversation,
    Path((_, digest)): Path<(String, String)>,
    Query(wanted): Query<WantedPage>,
) -> Result<Response> {
    let agent = agents.get_for(&user.id, &conversation.agent_id).await?;
    let (guest, path) = put_in_machine(&files, &workspaces, &agent, &conversation, &digest).await?;
    pdf::draw(&workspaces, &agent, &guest, &path, wanted).await
}

/// The machine's own copy may have been changed or deleted since. Returns where the conversation's copy is.
async fn put_in_machine(
    files: &Files,
    workspaces: &Workspaces,
    agent: &Agent,
    conversation: &Conversation,
    digest: &str,
) -> Result<(Guest, String)> {
    let file = files.file(conversation, digest).await?;
    let guest = workspaces.machines().wake(&agent.machine).await?;
    let path = format!("/tmp/previews/{digest}.pdf");
    if guest.read_file(&path).await.is_err() {
        guest.write_file(&path, ReaderStream::with_capacity(file.content, 64 << 10)).await?;
    }
    Ok((guest, path))
}
