//! Keeping a conversation: its title, the archive, a copy, and deleting it.

use agent::Agents;
use app::{Archive, ConversationChanges};
use askama::Template;
use auth::User;
use axum::extract::State;
use axum::response::{Redirect, Response};
use axum::routing::{get, post};
use axum::{Form, Router};
use conversation::Conversation;

use crate::Services;
use crate::api::conversations::export_conversation;
use crate::pages::{page, words};
use crate::problem::Result;

pub fn routes() -> Router<Services> {
    Router::new()
        .route("/conversations/{conversation}/details", get(show).post(change))
        .route("/conversations/{conversation}/export", get(export_conversation))
        .route("/conversations/{conversation}/delete", post(delete))
}

#[derive(Template)]
#[template(path = "conversation_details.html")]
struct Show {
    conversation: Conversation,
    is_owner: bool,
}

async fn show(State(agents): State<Agents>, user: User, conversation: Conversation) -> Result<Response> {
    page(&Show { is_owner: agents.get_for(&user.id, &conversation.agent_id).await?.is_for_owner(), conversation })
}

async fn change(
    State(archive): State<Archive>,
    user: User,
    conversation: Conversation,
    Form(changes): Form<ConversationChanges>,
) -> Result<Redirect> {
    let is_put_away = changes.archived == Some(true);
    let Conversation { id, agent, .. } = archive.change_conversation(&user.id, &conversation, changes).await?;
    Ok(Redirect::to(&if is_put_away { words::agent_url(&agent) } else { words::conversation_url(&id) }))
}

async fn delete(State(archive): State<Archive>, user: User, conversation: Conversation) -> Result<Redirect> {
    let list = words::agent_url(&conversation.agent);
    archive.delete_conversation(&user.id, conversation).await?;
    Ok(Redirect::to(&list))
}
