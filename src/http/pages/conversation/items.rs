//! Events as HTML. Each can be rendered alone, so a page is the same whether it was loaded or streamed.

use std::collections::HashMap;

use agent::Agent;
use askama::Template;
use base::ids::ConversationId;
use conversation::Answer;
use conversation::event::{Asker, Body, Event, Outcome, Rewind, Seq, SharedFile, ToolCall, ToolResult};
use conversation::wake::Waker;
use conversation::{Conversation, Conversations};
use memory::{Line, LineKind};
use model::Part;
use serde_json::Value;

use crate::pages::files::preview::has_preview;
use crate::pages::{html, markdown, words};
use crate::problem::Result;

pub const AT_ONCE: u32 = 60;

/// One page of consecutive events, under a link to the earlier ones. Events that had been undone by its end are left out.
#[derive(Template)]
#[template(path = "stretch.html")]
pub struct Stretch {
    items: Vec<String>,
    /// The last event before it, or 0 if there is none.
    earlier: Seq,
    pub last: Seq,
    /// Its last event has been undone since.
    pub is_undone: bool,
}

impl Stretch {
    pub async fn load(
        conversations: &Conversations,
        agent: &Agent,
        conversation: &Conversation,
        through: Option<Seq>,
    ) -> Result<Self> {
        /// Read past its end, for the results of the calls that are in it.
        const LOOK_AHEAD: u32 = 100;
        let last = through.unwrap_or(Seq::MAX).min(conversation.last_seq);
        let is_undone = conversations.folds_at(conversation, conversation.last_seq).await?.hide(last);
        let stretches = conversations.folds_at(conversation, last).await?.last_shown(last, AT_ONCE + 1);
        let mut events = Vec::new();
        for stretch in stretches {
            let through = if stretch.end > last { last.saturating_add(LOOK_AHEAD) } else { stretch.end - 1 };
            let mut after = stretch.start - 1;
            loop {
                let batch = conversations.batch(conversation, after, through).await?;
                let Some(end) = batch.last() else { break };
                after = end.seq;
                events.extend(batch.into_iter().map(shortened));
            }
        }
        // One more was read than is shown, which is the last of the stretch before this one.
        let has_earlier = events.iter().filter(|event| event.seq <= last).count() > AT_ONCE as usize;
        let earlier = if has_earlier { events.remove(0).seq } else { 0 };
        let mut results: HashMap<_, _> = (events.iter())
            .filter_map(|event| if let Body::ToolResult(result) = &event.body { Some(result) } else { None })
            .map(|result| (result.call, ResultItem { conversation: &conversation.id, result }))
            .collect();
        let item =
            |event| html(&Item { agent, conversation: &conversation.id, event, result: results.remove(&event.seq) });
        Ok(Self {
            items: events.iter().filter(|event| event.seq <= last).map(item).collect::<Result<_>>()?,
            earlier,
            last,
            is_undone,
        })
    }
}

#[derive(Template)]
#[template(path = "event.html")]
pub struct Item<'a> {
    pub agent: &'a Agent,
    pub conversation: &'a ConversationId,
    pub event: &'a Event,
    /// For a call, when it has one.
    pub result: Option<ResultItem<'a>>,
}

#[derive(Template)]
#[template(path = "result.html")]
pub struct ResultItem<'a> {
    pub conversation: &'a ConversationId,
    pub result: &'a ToolResult,
}

impl Item<'_> {
    /// Whether the viewer wrote the message.
    fn is_own(&self) -> bool {
        *self.event.body.sender().map_or(&self.agent.owner, |sender| &sender.author) == self.agent.person
    }

    /// Who wrote the message and where, if that does not go without saying.
    fn byline(&self) -> Option<String> {
        let channel = self.event.body.sender().and_then(|sender| sender.channel.outside_name());
        match (self.event.body.author_name(self.agent), channel) {
            (Some(author), Some(channel)) => Some(format!("{author}, by {channel}")),
            (None, Some(channel)) => Some(format!("By {channel}")),
            (author, None) => author.map(str::to_owned),
        }
    }

    fn undo_url(&self, turn: &Seq) -> String {
        format!("{}/undo?conversation={}&turn={turn}", words::agent_url(&self.agent.name), self.conversation)
    }

    fn file_url(&self, file: &SharedFile) -> String {
        format!("/conversations/{}/files/{}?name={}", self.conversation, file.digest, words::encoded(file.name()))
    }

    fn preview_url(&self, file: &SharedFile) -> Option<String> {
        has_preview(file.name()).then(|| self.file_url(file).replacen('?', "/preview?", 1))
    }

    /// The page of the settings that an error sends the user to.
    fn settings_in(&self, error: &str) -> Option<(String, &'static str)> {
        if !self.agent.is_for_owner() {
            None
        } else if error.contains("provider's settings") || error.contains("base URL") {
            Some(("/providers".to_owned(), "Open the providers"))
        } else if error.contains("agent's settings") || error.contains("Choose another") {
            Some((format!("{}/settings", words::agent_url(&self.agent.name)), "Open its settings"))
        } else {
            None
        }
    }
}

/// Whether a message would fill most of a phone's screen.
fn is_long(message: &str) -> bool {
    words::rows(message) > 20
}

/// Whether a reply only says what is about to be done, so that it can be folded away with the steps.
fn is_an_aside(reply: &str) -> bool {
    reply.len() <= 200 && !reply.trim().contains('\n') && !reply.contains("](")
}

/// Drops what a page does not show of a reply. A little more is kept, by which the page can tell that there is more.
fn shortened(mut event: Event) -> Event {
    if let Body::Reply { reply, .. } = &mut event.body {
        reply.parts.retain(|part| !matches!(part, Part::Call(_)));
        for part in &mut reply.parts {
            if let Part::Text { text, native } | Part::Thinking { text, native } = part {
                text.truncate(text.ceil_char_boundary(markdown::LONGEST_SHOWN + 1));
                text.shrink_to_fit();
                *native = None;
            }
        }
    }
    event
}

fn icon_of(waker: &Waker) -> &'static str {
    match waker {
        Waker::Schedule { .. } | Waker::RunNow => "calendar",
        Waker::Webhook | Waker::Watch => "bolt",
        Waker::Job => "terminal",
        Waker::Parent => "branch",
    }
}

/// What a call does to a file, if it writes or edits one.
fn diff(call: &ToolCall) -> Option<Vec<Line>> {
    if call.arguments.len() > markdown::LONGEST_SHOWN {
        return None;
    }
    let arguments: Value = serde_json::from_str(&call.arguments).ok()?;
    let lines = |name: &str| {
        arguments[name].as_str().map(|text| text.lines().flat_map(|line| [line, "\n"]).collect::<String>())
    };
    match call.name.as_str() {
        "edit" => Some(memory::diff(&lines("old_text")?, &lines("new_text")?)),
        "write" => Some(memory::diff("", &lines("content")?)),
        _ => None,
    }
}

/// Splits a text into its first line and the rest.
fn first_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}
