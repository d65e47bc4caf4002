//! Events as the API and an export show them: without providers' own blocks, and free to outlive the stored format.

use super::event::{
    Asker, Body, Channel, Compaction, Diff, Event, Outcome, PlanEntry, Reading, Remembered, Rewind, SharedFile, Tally,
    TaskReport,
};
use super::wake::Woken;
use super::{Answer, Question};
use base::ids::{ApprovalId, ConversationId, Digest, Name, UserId};
use model::{Stop, Usage};
use serde::{Deserialize, Serialize};
use store::Time;
use utoipa::ToSchema;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Event)]
pub struct EventView {
    pub seq: u32,
    pub at: Time,
    #[serde(flatten)]
    pub body: EventBody,
}

/// Later versions will add kinds. Pass over any that you don't know.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum EventBody {
    /// From the user.
    Message {
        text: String,
        #[serde(default)]
        files: Vec<SharedFile>,
        key: Option<String>,
        /// The id of the user who wrote it. This and `channel` are null in a message from an earlier version of Ingle.
        author: Option<UserId>,
        channel: Option<Channel>,
        /// That user's name, if the agent was shared at the time.
        author_name: Option<Name>,
        /// What it answers or forwards.
        quote: Option<String>,
    },
    /// The files of the message at `message` have been put in the machine, unless there is an `error`.
    Delivered {
        message: u32,
        error: Option<String>,
        /// What the model was shown of them.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schema(value_type = Vec<Object>)]
        readings: Vec<Reading>,
    },
    /// The files that the reply before it links to.
    Shown {
        files: Vec<SharedFile>,
    },
    /// From `tools notify`.
    Notified {
        text: String,
        /// The id of the user that it is for.
        to: Option<UserId>,
    },
    /// Something that was for the user `to` did not reach them through a channel, or may not have.
    Undelivered {
        text: String,
        to: UserId,
    },
    Reply {
        text: String,
        thinking: String,
        model: String,
        stop: Stop,
        usage: Usage,
    },
    /// `arguments` is as the model wrote it, which may not be JSON. `by_user` is for a `!` command.
    ToolCall {
        name: String,
        arguments: String,
        by_user: bool,
    },
    /// `call` is the `seq` of its call.
    ToolResult {
        call: u32,
        text: String,
        is_error: bool,
        /// A connection that it made was refused, whether or not it failed for that.
        #[serde(default)]
        was_refused: bool,
        image: Option<Digest>,
        /// What a harness's call did to files.
        #[serde(default)]
        diffs: Vec<Diff>,
    },
    /// A harness's list of things to do, whenever that changes.
    Plan {
        entries: Vec<PlanEntry>,
    },
    /// The agent's instructions changed.
    Instructions {
        text: String,
    },
    /// The model's window was full, and it is now shown less.
    Trim,
    /// The agent's skills changed.
    Skills {
        list: String,
    },
    /// The model is asked to save to memory and to sum up.
    Compacting,
    /// From here on, the model is shown this in place of the events up to `through`.
    Compacted {
        through: u32,
        summary: String,
        usage: Usage,
    },
    /// Like a message, it starts a turn, which settles it.
    Woken(Woken),
    /// Ingle's word to the model.
    Hint {
        text: String,
    },
    /// With nobody there to ask, the turn went on without something.
    WentWithout {
        text: String,
    },
    TaskStarted {
        conversation: ConversationId,
        title: String,
    },
    TaskEnded(TaskReport),
    /// The turn made a commit in the agent's memory.
    Remembered(Remembered),
    /// The model was shown passages of these notes, because they bear on the message before.
    Recalled {
        paths: Vec<String>,
    },
    /// `call` is the `seq` of the tool call that waits for it, if one does.
    Question {
        approval: ApprovalId,
        call: Option<u32>,
        question: Question,
        summary: String,
        /// The id of the user who can answer it. If null, that is the agent's owner.
        to: Option<UserId>,
    },
    Answer {
        approval: ApprovalId,
        answer: Answer,
        summary: String,
    },
    /// The calls that waited for answers now go on.
    Proceed,
    /// The model is told of a late yes, or a retry. Like a message, it starts a turn, which settles it.
    Resume {
        text: String,
    },
    Notice {
        text: String,
    },
    /// `settles` has the `seq` of each message that the turn dealt with.
    TurnEnd {
        outcome: Outcome,
        settles: Vec<u32>,
        error: Option<String>,
        tally: Option<Tally>,
        /// Nobody asked for it, and it had nothing to report.
        #[serde(default)]
        quiet: bool,
        /// It changed files or notes, or may have. Undoing it takes a restore point.
        #[serde(default)]
        changed: bool,
    },
    /// The conversation is again as it was at the event `to`. Those between the two are undone, until a later one of these
    /// goes back to any of them.
    Rewound {
        to: u32,
        by: Rewind,
    },
}

impl From<Event> for EventView {
    fn from(Event { seq, at, body }: Event) -> Self {
        let body = match body {
            Body::Message { text, files, key, sender, quote, .. } => {
                let author_name = sender.as_ref().and_then(|sender| Some(sender.speaker.as_ref()?.name.clone()));
                let (author, channel) = sender.map(|sender| (sender.author, sender.channel)).unzip();
                EventBody::Message { text, files, key, author, channel, author_name, quote }
            }
            Body::Delivered { message, error, readings } => EventBody::Delivered { message, error, readings },
            Body::Shown { files } => EventBody::Shown { files },
            Body::Notified { text, to } => EventBody::Notified { text, to },
            Body::Undelivered { text, to } => EventBody::Undelivered { text, to },
            Body::Reply { reply, .. } => EventBody::Reply {
                text: reply.text(),
                thinking: reply.thinking(),
                model: reply.model().to_owned(),
                stop: reply.stop,
                usage: reply.usage,
            },
            Body::ToolCall(call) => EventBody::ToolCall {
                name: call.name,
                arguments: call.arguments,
                by_user: matches!(call.asked_by, Asker::User(_)),
            },
            Body::ToolResult(result) => EventBody::ToolResult {
                call: result.call,
                text: result.text,
                is_error: result.is_error,
                was_refused: result.was_refused,
                image: result.image,
                diffs: result.diffs,
            },
            Body::Plan { entries } => EventBody::Plan { entries },
            Body::Instructions { text } => EventBody::Instructions { text },
            Body::Question { approval, call, question, to } => {
                EventBody::Question { approval, call, summary: question.words(), question, to }
            }
            Body::Answer { approval, answer, summary } => EventBody::Answer { approval, answer, summary },
            Body::Proceed => EventBody::Proceed,
            Body::Resume { text } => EventBody::Resume { text },
            Body::Remembered(remembered) => EventBody::Remembered(remembered),
            Body::Recalled { paths, .. } => EventBody::Recalled { paths },
            Body::Trim(_) => EventBody::Trim,
            Body::Notice { text } => EventBody::Notice { text },
            Body::TurnEnd { outcome, settles, error, tally, quiet, changed } => {
                EventBody::TurnEnd { outcome, settles, error, tally, quiet, changed }
            }
            Body::Rewound { to, by } => EventBody::Rewound { to, by },
            Body::Skills { list } => EventBody::Skills { list },
            Body::Connections { .. } => EventBody::Hint { text: "[Your connections have changed.]".to_owned() },
            Body::TimeZone { name } => EventBody::Hint { text: format!("[The user's time zone is now {name}.]") },
            Body::Notes { .. } | Body::Corrections { .. } | Body::PromptRenewed => {
                EventBody::Hint { text: "[Your notes have changed.]".to_owned() }
            }
            Body::Compacting => EventBody::Compacting,
            Body::Compacted(Compaction { saw, summary, usage, .. }) => {
                EventBody::Compacted { through: saw, summary, usage }
            }
            Body::Woken(woken) => EventBody::Woken(woken),
            Body::Hint { text } => EventBody::Hint { text },
            Body::WentWithout { text } => EventBody::WentWithout { text },
            Body::TaskStarted { conversation, title } => EventBody::TaskStarted { conversation, title },
            Body::TaskEnded(report) => EventBody::TaskEnded(report),
        };
        Self { seq, at, body }
    }
}
