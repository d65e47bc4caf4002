//! A conversation: its recent events, and a stream that brings the rest as ready-made HTML.

use std::collections::HashMap;

use askama::Template;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Form, Router};
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{markdown, page, words};
use crate::agent::event::{Asker, Body, Event, Outcome, Seq, ToolCall, ToolResult, command};
use crate::agent::{self, Agent, Agents, Conversation, Draft, Update, tools};
use crate::auth::User;
use crate::http::Services;
use crate::http::api::conversations::{Resume, get_picture};
use crate::http::problem::Result;
use crate::ids::ConversationId;

const EVENTS_ON_A_PAGE: u32 = 300;

pub fn routes() -> Router<Services> {
    Router::new()
        .route("/conversations/{conversation}", get(show).post(send))
        .route("/conversations/{conversation}/stop", post(stop))
        .route("/conversations/{conversation}/stream", get(stream))
        .route("/conversations/{conversation}/images/{image}", get(get_picture))
}

#[derive(Template)]
#[template(path = "conversation.html")]
struct Show<'a> {
    conversation: &'a Conversation,
    agent: Agent,
    items: Vec<Item<'a>>,
    /// The last event before this page.
    earlier: Seq,
    is_latest: bool,
    unsent: &'a str,
    error: &'a str,
}

#[derive(Template)]
#[template(path = "event.html")]
struct Item<'a> {
    event: &'a Event,
    /// For a call, when it has one.
    result: Option<ResultItem<'a>>,
}

impl Item<'_> {
    /// What a call was given, by name, for its card to show.
    fn arguments(call: &ToolCall) -> Vec<(String, String)> {
        let Ok(Value::Object(arguments)) = serde_json::from_str(&call.arguments) else {
            return vec![("arguments".to_owned(), call.arguments.clone())];
        };
        let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        arguments.into_iter().map(|(name, value)| (name.replace('_', " "), text(value))).collect()
    }
}

#[derive(Template)]
#[template(path = "result.html")]
struct ResultItem<'a> {
    conversation: &'a ConversationId,
    result: &'a ToolResult,
}

#[derive(Deserialize)]
struct Place {
    through: Option<Seq>,
}

async fn show(
    State(agents): State<Agents>,
    user: User,
    conversation: Conversation,
    Query(place): Query<Place>,
) -> Result<Response> {
    /// Read past the page's end, for the results of the calls that are on it.
    const LOOK_AHEAD: u32 = 100;
    let last = place.through.unwrap_or(Seq::MAX).min(conversation.last_seq);
    let earlier = last.saturating_sub(EVENTS_ON_A_PAGE);
    let events = agents.events(&conversation, earlier, EVENTS_ON_A_PAGE + LOOK_AHEAD).await?;
    let mut results: HashMap<_, _> = (events.iter())
        .filter_map(|event| if let Body::ToolResult(result) = &event.body { Some(result) } else { None })
        .map(|result| (result.call, ResultItem { conversation: &conversation.id, result }))
        .collect();
    page(&Show {
        conversation: &conversation,
        agent: agents.find(&user.id, conversation.agent.as_str()).await?,
        items: events
            .iter()
            .filter(|event| event.seq <= last)
            .map(|event| Item { event, result: results.remove(&event.seq) })
            .collect(),
        earlier,
        is_latest: last == conversation.last_seq,
        unsent: "",
        error: "",
    })
}

#[derive(Deserialize)]
pub(super) struct Composed {
    pub text: String,
}

async fn send(
    State(agents): State<Agents>,
    user: User,
    conversation: Conversation,
    headers: HeaderMap,
    Form(message): Form<Composed>,
) -> Result<Response> {
    agents.send(&user.id, &conversation, &message.text).await?;
    Ok(done(&conversation, &headers))
}

async fn stop(State(agents): State<Agents>, conversation: Conversation, headers: HeaderMap) -> Response {
    agents.stop(&conversation).await;
    done(&conversation, &headers)
}

/// The page's script hears the rest from its stream. A plain form needs the page again.
fn done(conversation: &Conversation, headers: &HeaderMap) -> Response {
    if headers.contains_key("ingle-script") {
        return StatusCode::NO_CONTENT.into_response();
    }
    Redirect::to(&format!("/conversations/{}", conversation.id)).into_response()
}

/// `web/static/conversation.js` describes these messages.
async fn stream(
    State(agents): State<Agents>,
    conversation: Conversation,
    Query(resume): Query<Resume>,
    headers: HeaderMap,
) -> Response {
    let mut shown = ShownDraft::default();
    let messages = agents.watch(&conversation, resume.position(&headers)).map(move |update| {
        let data = match update.map_err(axum::Error::new)? {
            Update::Event(Event { seq, body: Body::ToolResult(result), .. }) => {
                let html = ResultItem { conversation: &conversation.id, result: &result }.to_string();
                json!({"kind": "result", "seq": seq, "call": result.call, "html": html})
            }
            Update::Event(event) => {
                let (html, is_reply) =
                    (Item { event: &event, result: None }.to_string(), matches!(event.body, Body::Reply { .. }));
                json!({"kind": "event", "seq": event.seq, "html": html, "replacesDraft": is_reply})
            }
            Update::Draft(draft) => shown.advance(&draft),
            Update::Output(call, text) => json!({"kind": "output", "call": call, "text": text}),
            Update::State(state) => json!({"kind": "state", "state": state}),
        };
        let event =
            data["seq"].as_u64().map_or_else(sse::Event::default, |seq| sse::Event::default().id(seq.to_string()));
        event.json_data(data)
    });
    // A message and not a comment, so that the page can tell a quiet stream from a dead one.
    let heartbeat = KeepAlive::new().event(sse::Event::default().data(r#"{"kind":"heartbeat"}"#));
    Sse::new(messages).keep_alive(heartbeat).into_response()
}

/// How much of a draft a page has for good. Only what follows is rendered and sent again, so a long reply costs no
/// more for each word than a short one.
#[derive(Default)]
struct ShownDraft {
    serial: Option<u64>,
    text: usize,
    thinking: usize,
}

impl ShownDraft {
    fn advance(&mut self, draft: &Draft) -> Value {
        let fresh = self.serial != Some(draft.serial);
        if fresh {
            *self = Self { serial: Some(draft.serial), ..Self::default() };
        }
        let (text, thinking) =
            (draft.text.get(self.text..).unwrap_or_default(), draft.thinking.get(self.thinking..).unwrap_or_default());
        let (settled, rest) = text.split_at(markdown::settled_length(text));
        self.text += settled.len();
        self.thinking += thinking.len();
        let (settled, rest) = (markdown::render(settled), markdown::render(rest));
        json!({"kind": "draft", "fresh": fresh, "settled": settled, "rest": rest, "thinking": thinking, "activity": draft.activity})
    }
}
