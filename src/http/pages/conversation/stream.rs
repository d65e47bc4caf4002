//! What happens in a conversation, as ready-made HTML. `web/static/conversation.js` describes the messages.

use std::time::Duration;

use agent::{Agent, Agents};
use approval::Approvals;
use async_stream::try_stream;
use auth::User;
use axum::extract::{Query, State};
use axum::http::HeaderMap;
use axum::response::Response;
use conversation::event::{Body, Event};
use conversation::{Conversation, Conversations, Draft, Update};
use serde_json::{Value, json};

use super::cards;
use super::items::{Item, ResultItem};
use crate::api::turns::Resume;
use crate::pages::live::Live;
use crate::pages::{markdown, words};
use crate::problem::Result;

/// For each byte of a draft that has to be sent again. A phone lays out one very long list or paragraph slowly.
const PAUSE_FOR_A_BYTE: Duration = Duration::from_micros(5);

pub async fn follow(
    State(conversations): State<Conversations>,
    (State(agents), State(approvals)): (State<Agents>, State<Approvals>),
    user: User,
    conversation: Conversation,
    live: Live,
    Query(resume): Query<Resume>,
    headers: HeaderMap,
) -> Result<Response> {
    let agent = agents.find(&user.id, conversation.agent.as_str()).await?;
    let (mut shown, mut shown_cards) = (ShownDraft::default(), None);
    Ok(live.with(try_stream! {
        for await update in conversations.watch(&conversation, resume.position(&headers)) {
            match update? {
                Update::Event(event) => yield logged(&agent, &conversation, &event),
                Update::Output(call, text) => yield json!({"kind": "output", "call": call, "text": text}),
                Update::Draft(draft) => {
                    yield shown.advance(&agent, &draft);
                    let unsettled = draft.text.len().saturating_sub(shown.text + 4000) as u32;
                    if unsettled > 0 {
                        tokio::time::sleep((PAUSE_FOR_A_BYTE * unsettled).min(Duration::from_secs(1))).await;
                    }
                }
                Update::State(state) => {
                    let html = cards(&approvals, &agent, &conversation).await?;
                    if shown_cards.replace(html.clone()).as_ref() != Some(&html) {
                        yield json!({"kind": "approvals", "html": html});
                    }
                    let Ok(now) = conversations.find(&user.id, conversation.id.as_str()).await else { return };
                    yield json!({"kind": "state", "state": state, "title": now.title, "unread": now.unread, "quietMs": words::milliseconds_since(&now.updated_at)});
                }
            }
        }
    }))
}

fn logged(agent: &Agent, conversation: &Conversation, event: &Event) -> Value {
    let (seq, conversation) = (event.seq, &conversation.id);
    if let Body::ToolResult(result) = &event.body {
        return json!({"kind": "result", "seq": seq, "call": result.call, "html": ResultItem { conversation, result }.to_string()});
    }
    if matches!(event.body, Body::Rewound { .. }) {
        return json!({"kind": "rewound"});
    }
    let html = Item { agent, conversation, event, result: None }.to_string();
    json!({"kind": "event", "seq": seq, "html": html, "isReply": matches!(event.body, Body::Reply { .. })})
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
    fn advance(&mut self, agent: &Agent, draft: &Draft) -> Value {
        let fresh = self.serial != Some(draft.serial);
        if fresh {
            *self = Self { serial: Some(draft.serial), ..Self::default() };
        }
        let text = markdown::shown_part(&draft.text).get(self.text..).unwrap_or_default();
        let thinking = markdown::shown_part(&draft.thinking).get(self.thinking..).unwrap_or_default();
        let (settled, rest) = text.split_at(markdown::settled_length(text));
        self.text += settled.len();
        self.thinking += thinking.len();
        let (settled, rest) = (markdown::render(settled, &agent.name), markdown::render(rest, &agent.name));
        let wait = draft.retry_at.map(|at| at.0.duration_since(jiff::Timestamp::now()).as_millis() as i64);
        json!({"kind": "draft", "fresh": fresh, "settled": settled, "rest": rest, "thinking": thinking, "activity": draft.activity, "retryInMs": wait})
    }
}
