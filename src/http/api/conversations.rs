//! Conversations as a whole: listing, finding, renaming, archiving, exporting and deleting them.

use agent::{Agent, Agents};
use app::{AgentSummary, Archive, ConversationChanges, Overview, Standing};
use auth::User;
use axum::Json;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use base::ids::Name;
use conversation::{Conversation, Conversations};
use recall::{Found, Recall};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Page, Paging, attachment};
use crate::api::routing::{ApiRouter, routes};
use crate::owned::Shared;
use crate::problem::Result;

pub fn routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(get_overview))
        .routes(routes!(list_conversations))
        .routes(routes!(find_conversations))
        .routes(routes!(get_conversation, change_conversation, delete_conversation))
        .routes(routes!(export_conversation))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Shelf {
    /// Only those that are archived, or only those that are not. The default is both.
    archived: Option<bool>,
}

/// List an agent's conversations, the latest first.
#[utoipa::path(get, path = "/agents/{agent}/conversations", params(("agent" = String, Path), Shelf, Paging), responses((status = 200, body = Page<Conversation>)))]
async fn list_conversations(
    State(conversations): State<Conversations>,
    Shared(agent): Shared<Agent>,
    Query(shelf): Query<Shelf>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Conversation>>> {
    Ok(paging.page(conversations.list(&agent, shelf.archived, paging.after(), paging.fetch()).await?))
}

/// Get a conversation's title and state.
#[utoipa::path(get, path = "/conversations/{conversation}", params(("conversation" = String, Path)), responses((status = 200, body = Conversation)))]
async fn get_conversation(conversation: Conversation) -> Json<Conversation> {
    Json(conversation)
}

/// Rename a conversation, archive it, or bring it back.
#[utoipa::path(patch, path = "/conversations/{conversation}", params(("conversation" = String, Path)), request_body = ConversationChanges, responses((status = 200, body = Conversation)))]
async fn change_conversation(
    State(archive): State<Archive>,
    user: User,
    conversation: Conversation,
    Json(changes): Json<ConversationChanges>,
) -> Result<Json<Conversation>> {
    Ok(Json(archive.change_conversation(&user.id, &conversation, changes).await?))
}

/// Stop a conversation and delete it. What the agent has remembered of it stays.
#[utoipa::path(delete, path = "/conversations/{conversation}", params(("conversation" = String, Path)), responses((status = 204)))]
async fn delete_conversation(
    State(archive): State<Archive>,
    user: User,
    conversation: Conversation,
) -> Result<StatusCode> {
    archive.delete_conversation(&user.id, conversation).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Download a conversation as Markdown.
#[utoipa::path(get, path = "/conversations/{conversation}/export", params(("conversation" = String, Path)), responses((status = 200, content_type = "text/markdown")))]
pub async fn export_conversation(
    State(conversations): State<Conversations>,
    State(agents): State<Agents>,
    user: User,
    conversation: Conversation,
) -> Result<Response> {
    let (agent, name) =
        (agents.find(&user.id, conversation.agent.as_str()).await?, format!("{}.md", conversation.title));
    let about =
        [("content-type", "text/markdown; charset=utf-8".to_owned()), ("content-disposition", attachment(&name))];
    Ok((about, axum::body::Body::from_stream(conversations.transcript(&agent, conversation))).into_response())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Wanted {
    /// Words, or a whole question.
    q: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct FoundConversation {
    #[serde(flatten)]
    pub conversation: Conversation,
    /// Of the event that matched best. Both are null if only the title did.
    pub seq: Option<u32>,
    pub snippet: Option<String>,
}

/// Search the titles and the words of all your conversations, for the best 50.
#[utoipa::path(get, path = "/conversations", params(Wanted, Paging), responses((status = 200, body = Page<FoundConversation>)))]
async fn find_conversations(
    State(recall): State<Recall>,
    user: User,
    Query(wanted): Query<Wanted>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<FoundConversation>>> {
    let view = |Found { conversation, said }| {
        let (seq, snippet) = said.map(|(seq, hit)| (seq, hit.snippet)).unzip();
        FoundConversation { conversation, seq, snippet }
    };
    Ok(paging.slice(recall.find_conversations(&user.id, &wanted.q).await?.into_iter().map(view).collect()))
}

#[derive(Serialize, ToSchema)]
#[schema(as = AgentSummary)]
struct GlanceView {
    agent: Name,
    standing: Standing,
    unread: bool,
    /// One that waits, or else one that is unread, or else the latest.
    conversation: Option<Conversation>,
}

/// Each of your agents at a glance, the one with the latest news first.
#[utoipa::path(get, path = "/overview", params(Paging), responses((status = 200, body = Page<GlanceView>)))]
async fn get_overview(
    State(overview): State<Overview>,
    user: User,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<GlanceView>>> {
    let view = |AgentSummary { agent, standing, is_unread, conversation, .. }| GlanceView {
        agent: agent.name,
        standing,
        unread: is_unread,
        conversation,
    };
    Ok(paging.slice(overview.summaries(&user.id).await?.into_iter().map(view).collect()))
}
