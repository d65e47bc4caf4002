//! A conversation: its recent events, and a stream that brings the rest as ready-made HTML.

use std::collections::HashMap;

use askama::Template;
use async_stream::try_stream;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Form, Router};
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::{Value, json};

use super::approvals::Card;
use super::{is_from_script, markdown, page, words};
use crate::agent::event::{Asker, Body, Event, Outcome, Seq, ToolResult, command};
use crate::agent::{self, Agent, Agents, Conversation, Draft, Update, tools};
use crate::auth::User;
use crate::http::Services;
use crate::http::api::conversations::{Resume, get_picture};
use crate::http::problem::Result;
use crate::ids::ConversationId;
use crate::ids::Name;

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
    cards: Vec<Card>,
    /// The last event before this page.
    earlier: Seq,
    is_latest: bool,
    unsent: &'a str,
    error: &'a str,
}

#[derive(Template)]
#[template(path = "event.html")]
struct Item<'a> {
    agent: &'a Name,
    event: &'a Event,
    /// For a call, when it has one.
    result: Option<ResultItem<'a>>,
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
            .map(|event| Item { agent: &conversation.agent, event, result: results.remove(&event.seq) })
            .collect(),
        cards: cards(&agents, &user, &conversation).await?,
        earlier,
        is_latest: last == conversation.last_seq,
        unsent: "",
        error: "",
    })
}

async fn cards(agents: &Agents, user: &User, conversation: &Conversation) -> Result<Vec<Card>, agent::Error> {
    let approvals = agents.approvals(&user.id).await?.into_iter();
    Ok(Card::deal(approvals.filter(|approval| approval.conversation.as_ref() == Some(&conversation.id)), false))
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

fn done(conversation: &Conversation, headers: &HeaderMap) -> Response {
    if is_from_script(headers) {
        return StatusCode::NO_CONTENT.into_response();
    }
    Redirect::to(&format!("/conversations/{}", conversation.id)).into_response()
}

/// `web/static/conversation.js` describes these messages.
async fn stream(
    State(agents): State<Agents>,
    user: User,
    conversation: Conversation,
    Query(resume): Query<Resume>,
    headers: HeaderMap,
) -> Response {
    let (mut shown, mut cards_are_stale) = (ShownDraft::default(), true);
    let messages = try_stream! {
        for await update in agents.watch(&conversation, resume.position(&headers)) {
            let update = update?;
            cards_are_stale |= matches!(update, Update::Event(Event { body: Body::Question { .. } | Body::Answer { .. }, .. }));
            if matches!(update, Update::State(_)) && std::mem::take(&mut cards_are_stale) {
                let html: String = cards(&agents, &user, &conversation).await?.iter().map(Card::to_string).collect();
                yield json!({"kind": "approvals", "html": html});
            }
            yield message(&conversation, update, &mut shown);
        }
    };
    let messages = messages.map(|data: Result<Value, agent::Error>| {
        let data = data.map_err(axum::Error::new)?;
        let event =
            data["seq"].as_u64().map_or_else(sse::Event::default, |seq| sse::Event::default().id(seq.to_string()));
        event.json_data(data)
    });
    // A message and not a comment, so that the page can tell a quiet stream from a dead one.
    let heartbeat = KeepAlive::new().event(sse::Event::default().data(r#"{"kind":"heartbeat"}"#));
    Sse::new(messages).keep_alive(heartbeat).into_response()
}

fn message(conversation: &Conversation, update: Update, shown: &mut ShownDraft) -> Value {
    match update {
        Update::Event(Event { seq, body: Body::ToolResult(result), .. }) => {
            let html = ResultItem { conversation: &conversation.id, result: &result }.to_string();
            json!({"kind": "result", "seq": seq, "call": result.call, "html": html})
        }
        Update::Event(event) => {
            let (html, is_reply) = (
                Item { agent: &conversation.agent, event: &event, result: None }.to_string(),
                matches!(event.body, Body::Reply { .. }),
            );
            json!({"kind": "event", "seq": event.seq, "html": html, "replacesDraft": is_reply})
        }
        Update::Draft(draft) => shown.advance(&draft),
        Update::Output(call, text) => json!({"kind": "output", "call": call, "text": text}),
        Update::State(state) => json!({"kind": "state", "state": state}),
    }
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
