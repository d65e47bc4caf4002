//! A conversation: its latest events, the earlier ones as the reader goes up, and what can be done in it.

mod attachment;
mod details;
mod items;
mod stream;

use agent::{Agent, Agents};
use approval::{Approval, Approvals};
use askama::Template;
use auth::User;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Form, Router};
use base::ids::UserId;
use conversation::event::Seq;
use conversation::event::{Channel, Sender};
use conversation::{Conversation, Conversations, NewMessage};
use serde::Deserialize;
use turn::acp::Offers;

use self::items::Stretch;
use super::approvals::Card;
use super::composer::Composer;
use super::{Fields, filled, is_from_script, page, words};
use crate::Services;
use crate::api::attachments::get_file;
use crate::api::turns::{mark_read, sent};
use crate::problem::Result;

pub fn routes() -> Router<Services> {
    Router::new()
        .route("/conversations/{conversation}", get(show).post(send))
        .route("/conversations/{conversation}/earlier", get(earlier))
        .route("/conversations/{conversation}/stop", post(stop))
        .route("/conversations/{conversation}/retry", post(retry))
        .route("/conversations/{conversation}/read", post(mark_read))
        .route("/conversations/{conversation}/stream", get(stream::follow))
        .route("/conversations/{conversation}/files/{digest}", get(get_file))
        .merge(attachment::routes())
        .merge(details::routes())
}

#[derive(Template)]
#[template(path = "conversation.html")]
struct Show<'a> {
    conversation: &'a Conversation,
    agent: &'a Agent,
    stretch: Stretch,
    cards: String,
    offers: Option<Offers>,
    voice_advice: &'static str,
    unsent: &'a str,
    error: &'a str,
}

#[derive(Deserialize)]
struct Place {
    through: Option<Seq>,
}

async fn show(
    composer: Composer,
    State(agents): State<Agents>,
    State(conversations): State<Conversations>,
    State(approvals): State<Approvals>,
    user: User,
    conversation: Conversation,
    Query(place): Query<Place>,
) -> Result<Response> {
    let agent = agents.find(&user.id, conversation.agent.as_str()).await?;
    let stretch = Stretch::load(&conversations, &agent, &conversation, place.through).await?;
    let cards = cards(&approvals, &agent, &conversation).await?;
    page(&Show {
        conversation: &conversation,
        agent: &agent,
        stretch,
        cards,
        offers: composer.offers(&agent).await?,
        voice_advice: composer.voice_advice,
        unsent: "",
        error: "",
    })
}

async fn earlier(
    State(agents): State<Agents>,
    State(conversations): State<Conversations>,
    user: User,
    conversation: Conversation,
    Query(place): Query<Place>,
) -> Result<Response> {
    let agent = agents.find(&user.id, conversation.agent.as_str()).await?;
    page(&Stretch::load(&conversations, &agent, &conversation, place.through).await?)
}

/// Says whose answer a conversation waits for, to the agent's other people.
#[derive(Template)]
#[template(
    source = r#"<p class="notice waiting">Waiting for <bdi>{{ person }}</bdi>. It wants to <bdi>{{ summary }}</bdi></p>"#,
    ext = "html"
)]
struct Waiting<'a> {
    person: &'a str,
    summary: &'a str,
}

async fn cards(approvals: &Approvals, agent: &Agent, conversation: &Conversation) -> Result<String> {
    let mut pending = approvals.pending_of(&agent.id).await?;
    pending.retain(|one| [one.conversation.as_ref(), one.parent.as_ref()].contains(&Some(&conversation.id)));
    let (own, others): (Vec<Approval>, _) = pending.into_iter().partition(|one| one.person == agent.person);
    let waiting = |one: &Approval| {
        let person = Some(agent.name_of(&one.person)).filter(|name| !name.is_empty()).unwrap_or("someone else");
        Waiting { person, summary: &one.summary }.to_string()
    };
    Ok(others.iter().map(waiting).collect::<String>() + &Card::all_as_html(own, false))
}

pub(super) fn sender(user: UserId) -> Sender {
    Sender::new(user, Channel::App)
}

pub(super) fn composed(fields: &Fields) -> NewMessage {
    NewMessage {
        text: fields.first("text").to_owned(),
        files: fields.all("file").map(str::to_owned).collect(),
        key: filled(fields.first("key")),
        spoken: fields.first("spoken") == "true",
        ..NewMessage::default()
    }
}

pub(super) fn delivered(conversation: Conversation, headers: &HeaderMap) -> Response {
    if is_from_script(headers) { sent(conversation).into_response() } else { back_to(&conversation, headers) }
}

async fn send(
    State(conversations): State<Conversations>,
    user: User,
    conversation: Conversation,
    headers: HeaderMap,
    Form(fields): Form<Fields>,
) -> Result<Response> {
    Ok(delivered(conversations.send(sender(user.id), &conversation, composed(&fields)).await?, &headers))
}

async fn stop(State(conversations): State<Conversations>, conversation: Conversation, headers: HeaderMap) -> Response {
    conversations.stop(&conversation.id).await;
    back_to(&conversation, &headers)
}

async fn retry(
    State(conversations): State<Conversations>,
    user: User,
    conversation: Conversation,
    headers: HeaderMap,
) -> Result<Response> {
    Ok(back_to(&conversations.retry(sender(user.id), &conversation).await?, &headers))
}

fn back_to(conversation: &Conversation, headers: &HeaderMap) -> Response {
    if is_from_script(headers) {
        return StatusCode::NO_CONTENT.into_response();
    }
    Redirect::to(&words::conversation_url(&conversation.id)).into_response()
}
