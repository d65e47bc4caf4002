//! Turns: sending messages, and reading or following what comes of them.

use agent::Agent;
use auth::User;
use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use base::ids::ConversationId;
use conversation::event::{Body, Channel, Sender, Seq};
use conversation::{AnswerPiece, Conversation, Conversations, Draft, NewMessage, Update};
use futures_util::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};

use super::{Page, Paging, json_lines};
use crate::api::routing::{ApiRouter, routes};
use crate::owned::Shared;
use crate::problem::{Problem, Result};
use conversation::view::EventView;

pub fn routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(begin_conversation))
        .routes(routes!(mark_read))
        .routes(routes!(list_events))
        .routes(routes!(send_message))
        .routes(routes!(read_answer))
        .routes(routes!(follow_conversation))
        .routes(routes!(stop_turn))
        .routes(routes!(retry_turn))
}

/// A message that is on disk.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Sent {
    pub conversation: ConversationId,
    pub seq: u32,
}

pub fn sent(conversation: Conversation) -> (StatusCode, Json<Sent>) {
    (StatusCode::CREATED, Json(Sent { conversation: conversation.id, seq: conversation.last_seq }))
}

fn sender(user: User) -> Sender {
    Sender::new(user.id, Channel::Api)
}

/// Begin a conversation with its first message.
#[utoipa::path(post, path = "/agents/{agent}/conversations", params(("agent" = String, Path)), request_body = NewMessage, responses((status = 201, body = Sent)))]
async fn begin_conversation(
    State(conversations): State<Conversations>,
    user: User,
    Shared(agent): Shared<Agent>,
    Json(message): Json<NewMessage>,
) -> Result<(StatusCode, Json<Sent>)> {
    Ok(sent(conversations.begin(&agent, sender(user), message).await?))
}

/// List a conversation's events, in order. Here `after` is a `seq`.
#[utoipa::path(get, path = "/conversations/{conversation}/events", params(("conversation" = String, Path), Paging), responses((status = 200, body = Page<EventView>)))]
async fn list_events(
    State(conversations): State<Conversations>,
    conversation: Conversation,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<EventView>>> {
    Ok(paging
        .page(conversations.events(&conversation, paging.after(), paging.fetch()).await?.into_iter().map(Into::into)))
}

/// Send a message. If a turn is under way, the message steers it.
#[utoipa::path(post, path = "/conversations/{conversation}/messages", params(("conversation" = String, Path)), request_body = NewMessage, responses((status = 201, body = Sent)))]
async fn send_message(
    State(conversations): State<Conversations>,
    user: User,
    conversation: Conversation,
    Json(message): Json<NewMessage>,
) -> Result<(StatusCode, Json<Sent>)> {
    Ok(sent(conversations.send(sender(user), &conversation, message).await?))
}

/// Follow the answer to one message, from its start to its end.
#[utoipa::path(get, path = "/conversations/{conversation}/messages/{seq}/answer", params(("conversation" = String, Path), ("seq" = u32, Path)), responses((status = 200, content_type = "application/x-ndjson", body = AnswerPiece)))]
async fn read_answer(
    State(conversations): State<Conversations>,
    user: User,
    conversation: Conversation,
    Path((_, seq)): Path<(String, Seq)>,
) -> Result<Response> {
    match conversations.events(&conversation, seq.saturating_sub(1), 1).await?.pop() {
        Some(event) if event.seq == seq && matches!(event.body, Body::Message { .. }) => {
            Ok(json_lines(conversations.answer(&user.id, &conversation, seq).err_into()))
        }
        _ => Err(Problem::new(StatusCode::NOT_FOUND, format!("event {seq} is not a message"))),
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Resume {
    /// The last `seq` that you have. A `Last-Event-ID` header takes its place.
    after: Option<u32>,
}

impl Resume {
    pub fn position(&self, headers: &HeaderMap) -> Seq {
        headers.get("last-event-id").and_then(|id| id.to_str().ok()?.parse().ok()).or(self.after).unwrap_or(0)
    }
}

/// Follow a conversation, as server-sent events.
///
/// `event` carries an Event, with its `seq` as the id. `state` carries `{"state"}`. `draft` carries
/// `{"fresh", "text", "thinking", "activity", "retry_at"}`: text and thinking to add to the reply that is being written, or if
/// `fresh`, to replace it. `output` carries `{"call", "text"}`: the end of a running command's output.
#[utoipa::path(get, path = "/conversations/{conversation}/stream", params(("conversation" = String, Path), Resume), responses((status = 200, content_type = "text/event-stream")))]
async fn follow_conversation(
    State(conversations): State<Conversations>,
    conversation: Conversation,
    Query(resume): Query<Resume>,
    headers: HeaderMap,
) -> Response {
    let mut sent: Option<Draft> = None;
    let events = conversations.watch(&conversation, resume.position(&headers)).map(move |update| {
        let named = |name| sse::Event::default().event(name);
        match update.map_err(axum::Error::new)? {
            Update::Event(event) => named("event").id(event.seq.to_string()).json_data(EventView::from(event)),
            Update::State(state) => named("state").json_data(json!({"state": state})),
            Update::Output(call, text) => named("output").json_data(json!({"call": call, "text": text})),
            Update::Draft(draft) => {
                let before = sent.take().filter(|before| before.serial == draft.serial);
                let (text, thinking) = before.as_ref().map_or((0, 0), |before| (before.text.len(), before.thinking.len()));
                let data = json!({"fresh": before.is_none(), "text": draft.text.get(text..), "thinking": draft.thinking.get(thinking..), "activity": draft.activity, "retry_at": draft.retry_at});
                sent = Some(draft);
                named("draft").json_data(data)
            }
        }
    });
    Sse::new(events).keep_alive(KeepAlive::default()).into_response()
}

/// Stop the turn, and kill its commands. Returns when it has ended.
#[utoipa::path(post, path = "/conversations/{conversation}/stop", params(("conversation" = String, Path)), responses((status = 204)))]
async fn stop_turn(State(conversations): State<Conversations>, conversation: Conversation) -> StatusCode {
    conversations.stop(&conversation.id).await;
    StatusCode::NO_CONTENT
}

/// Have the model go on from where the last turn ended, or run the last command again. Does nothing during a turn.
#[utoipa::path(post, path = "/conversations/{conversation}/retry", params(("conversation" = String, Path)), responses((status = 200, body = Conversation)))]
async fn retry_turn(
    State(conversations): State<Conversations>,
    user: User,
    conversation: Conversation,
) -> Result<Json<Conversation>> {
    Ok(Json(conversations.retry(sender(user), &conversation).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Seen {
    /// The last `seq` that the user has seen. The default is all of them.
    through: Option<u32>,
}

/// Say that the user has seen a conversation, which clears its unread mark and withdraws its pushes.
#[utoipa::path(post, path = "/conversations/{conversation}/read", params(("conversation" = String, Path), Seen), responses((status = 204)))]
pub async fn mark_read(
    State(conversations): State<Conversations>,
    user: User,
    conversation: Conversation,
    Query(seen): Query<Seen>,
) -> Result<StatusCode> {
    conversations.mark_read(&user.id, &conversation, seen.through.unwrap_or(conversation.last_seq)).await?;
    Ok(StatusCode::NO_CONTENT)
}
