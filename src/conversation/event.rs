//! Events: the only truth of a conversation. Pages, model requests and recovery all derive from them.
//!
//! This is the stored format. A field may be added with a default; nothing may be renamed or removed.

use agent::Agent;
use base::ids::{ApprovalId, ConversationId, Digest, UserId};
use model::{Reply, Usage};
use serde::{Deserialize, Serialize};
use store::Time;

pub use super::sender::{Channel, Sender, Speaker};
pub use super::shared_file::{Reading, SharedFile, VOICE_MESSAGE, Voice, is_audio};
use super::wake::Woken;
use super::{Answer, Question};

/// An event's place in its conversation, from 1.
pub type Seq = u32;

#[derive(Debug, Clone, PartialEq)]
pub struct Event {
    pub seq: Seq,
    pub at: Time,
    pub body: Body,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Body {
    /// From the user.
    Message {
        text: String,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        files: Vec<SharedFile>,
        /// The sender's idempotency key.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        key: Option<String>,
        /// A message from before senders were recorded has none, and is from the agent's owner.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        sender: Option<Sender>,
        /// What it answers or passes on. These are not its author's words.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        quote: Option<String>,
        /// Its text has the transcript of the recording among its files.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        spoken: bool,
    },
    /// A message's files have been put in the machine, or could not be.
    Delivered {
        message: Seq,
        error: Option<String>,
        /// For a file that has none, the model is shown its `picture`, if it has that.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        readings: Vec<Reading>,
    },
    /// The files that the reply before it links to, as they were then.
    Shown {
        files: Vec<SharedFile>,
    },
    /// From `tools notify`.
    Notified {
        text: String,
        /// With none, it is for whoever hears of the turn.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        to: Option<UserId>,
    },
    /// Something that was for this person did not reach them through a channel, or may not have.
    Undelivered {
        text: String,
        to: UserId,
    },
    Reply {
        /// The last event that the model had been shown. Messages that came while it wrote are after this.
        saw: Seq,
        #[serde(flatten)]
        reply: Reply,
    },
    /// Logged before the tool starts.
    ToolCall(ToolCall),
    ToolResult(ToolResult),
    /// The agent's instructions were changed after the conversation began.
    Instructions {
        text: String,
    },
    /// The agent's skills were changed after the conversation began.
    Skills {
        list: String,
    },
    /// The agent's grants of connections were changed after the conversation began.
    Connections {
        list: String,
    },
    /// The user's time zone was changed after the conversation began.
    TimeZone {
        name: String,
    },
    /// The notes that the system prompt quotes were changed after the conversation began.
    Notes {
        text: String,
    },
    /// Other notes have been changed since the model may have read them.
    Corrections {
        text: String,
    },
    /// Something was forgotten, so the system prompt was made again.
    PromptRenewed,
    Trim(Trim),
    /// The model is asked to save to memory and to sum up. Until that is done, it is shown nothing that is new.
    Compacting,
    Compacted(Compaction),
    /// Something other than a message starts a turn, or joins the one that is under way.
    Woken(Woken),
    /// Ingle's word to the model, which starts no turn.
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
    /// A harness's list of things to do, whenever that changes.
    Plan {
        entries: Vec<PlanEntry>,
    },
    /// The turn changed the agent's memory. The model is not shown it.
    Remembered(Remembered),
    /// Passages of notes that bear on the message before it. A forget empties `text`.
    Recalled {
        text: String,
        paths: Vec<String>,
    },
    Question {
        approval: ApprovalId,
        /// The call that waits for it. With it wait the other calls of that reply.
        call: Option<Seq>,
        question: Question,
        /// Who can answer it. With none, it is the agent's owner.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        to: Option<UserId>,
    },
    Answer {
        approval: ApprovalId,
        answer: Answer,
        summary: String,
    },
    /// Logged before calls that waited for answers start, as a call itself is before any other.
    Proceed,
    /// Ingle's word to the model that something has been allowed, or is to be tried again. It starts a turn.
    Resume {
        text: String,
    },
    /// Something that Ingle has to say to the user. The model is not shown it.
    Notice {
        text: String,
    },
    TurnEnd {
        outcome: Outcome,
        /// The messages that this turn dealt with, well or badly.
        settles: Vec<Seq>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        error: Option<String>,
        #[serde(default)]
        tally: Option<Tally>,
        /// Nobody asked for it, and it had nothing to report.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        quiet: bool,
        /// It changed files or notes, or may have. Undoing it takes a restore point.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        changed: bool,
    },
    /// The conversation is again as it was at the event `to`.
    Rewound {
        to: Seq,
        by: Rewind,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Rewind {
    Undo,
    Redo,
    /// The events before it are a copy of another agent's.
    Fork,
}

impl Rewind {
    pub fn words(self) -> &'static str {
        match self {
            Self::Undo => "Undone",
            Self::Redo => "Redone",
            Self::Fork => "Forked from here",
        }
    }
}

/// All that a turn needs of the events up to `saw`, which are not read again.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Compaction {
    pub saw: Seq,
    pub summary: String,
    /// Some of the user's earlier messages, word for word.
    pub said: Vec<String>,
    /// What the turn has yet to settle, as the model was shown it.
    pub open: Vec<(Seq, String)>,
    /// Those of them that are the user's messages.
    pub open_messages: Vec<Seq>,
    /// The last thing that it was asked to do, settled or not. A retry or a job's end goes on with that.
    pub task: Option<(Seq, String)>,
    /// The sub-tasks that had not ended.
    pub tasks: Vec<ConversationId>,
    /// How many steps have been taken since the user last had a say.
    pub steps: u32,
    /// Hashes of the last of those steps' calls, and of their results.
    pub recent_steps: Vec<(u32, u32)>,
    /// The usage of the call that wrote the summary.
    pub usage: Usage,
}

impl Compaction {
    /// Returns the latest compaction with its event, and the events that its summary does not cover.
    pub fn split(events: &[Event]) -> (Option<(&Event, &Self)>, &[Event]) {
        let latest = events.iter().rev().find_map(|event| match &event.body {
            Body::Compacted(compaction) => Some((event, compaction)),
            _ => None,
        });
        let saw = latest.map_or(0, |(_, compaction)| compaction.saw);
        (latest, &events[events.partition_point(|event| event.seq <= saw)..])
    }

    /// Returns a copy with nothing of the turns that had ended.
    pub fn without_the_past(&self) -> Self {
        Self { summary: String::new(), said: Vec::new(), task: None, ..self.clone() }
    }

    /// The events that have come since the latest compaction.
    pub fn since(events: &[Event]) -> &[Event] {
        let seq = Self::split(events).0.map_or(0, |(event, _)| event.seq);
        &events[events.partition_point(|event| event.seq <= seq)..]
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct TaskReport {
    pub conversation: ConversationId,
    pub title: String,
    pub outcome: Outcome,
    /// Its final reply, or why it failed.
    pub text: String,
}

impl TaskReport {
    pub fn verb(&self) -> &'static str {
        match self.outcome {
            Outcome::Done => "is done",
            Outcome::Stopped => "was stopped",
            Outcome::Failed => "has failed",
        }
    }
}

/// What a turn took.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Tally {
    pub milliseconds: u64,
    pub tokens: u64,
    /// In millionths of a US dollar. Null if it called a model that has no price.
    pub cost: Option<u64>,
}

impl Tally {
    /// `events` are a turn's, from its first message on.
    pub fn of(events: &[Event], now: Time) -> Option<Self> {
        let usage = || {
            let replies = events.iter().filter_map(|event| match &event.body {
                Body::Reply { reply, .. } => Some(reply.usage),
                Body::Compacted(compaction) => Some(compaction.usage),
                _ => None,
            });
            replies.filter(|usage| usage.tokens() > 0)
        };
        Some(Self {
            milliseconds: now.0.duration_since(events.first()?.at.0).as_millis().try_into().unwrap_or(0),
            tokens: usage().map(|usage| usage.tokens()).sum(),
            cost: usage().map(|usage| usage.cost.map(u64::from)).sum(),
        })
    }
}

impl Body {
    /// A message with nothing but its text.
    pub fn message(text: String, sender: Option<Sender>) -> Self {
        Self::Message { text, files: Vec::new(), key: None, sender, quote: None, spoken: false }
    }

    pub fn sender(&self) -> Option<&Sender> {
        let Self::Message { sender, .. } = self else { return None };
        sender.as_ref()
    }

    pub fn speaker(&self) -> Option<&Speaker> {
        self.sender()?.speaker.as_ref()
    }

    /// The name to show with a message. `None` if the agent is one person's, and was at the time.
    pub fn author_name<'a>(&'a self, agent: &'a Agent) -> Option<&'a str> {
        match self.speaker() {
            Some(speaker) => Some(speaker.name.as_str()),
            None => agent.is_shared().then(|| agent.name_of(&agent.owner)),
        }
    }

    /// The command that a message or a wake-up is. A message from outside Ingle is never one.
    pub fn command(&self) -> Option<&str> {
        match self {
            Self::Message { sender: Some(sender), .. } if sender.channel.outside_name().is_some() => None,
            Self::Message { text, .. } => command(text),
            Self::Woken(woken) => woken.command(),
            _ => None,
        }
    }

    /// Who it is from, as the agent is told, and its words.
    pub fn words(&self) -> Option<(&str, String)> {
        Some(match self {
            Self::Message { text, quote, .. } => {
                let author = self.speaker().map_or("the user", |speaker| speaker.name.as_str());
                (
                    author,
                    quote.as_ref().map_or(text.clone(), |quote| format!("{text}\n{}", base::text::untrusted(quote))),
                )
            }
            Self::Reply { reply, .. } => ("you", reply.text()),
            Self::ToolCall(call) => ("a call", format!("{} {}", call.name, call.arguments)),
            Self::ToolResult(result) => ("a result", result.text.clone()),
            Self::Woken(woken) => ("a wake-up", woken.words(woken.data.clone())),
            Self::TaskEnded(report) => ("a sub-task", report.text.clone()),
            _ => return None,
        })
    }

    /// What it keeps in the agent's file store.
    pub fn digests(&self) -> Vec<&Digest> {
        match self {
            Self::Message { files, .. } | Self::Shown { files } => files.iter().flat_map(SharedFile::digests).collect(),
            Self::Delivered { readings, .. } => readings.iter().flat_map(|reading| &reading.pictures).collect(),
            Self::ToolResult(result) => result.image.iter().collect(),
            _ => Vec::new(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub name: String,
    pub arguments: String,
    pub asked_by: Asker,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Asker {
    /// With the id that the model gave the call.
    Model(String),
    /// In the message at this place, which starts with `!`.
    User(Seq),
    /// A harness asked for the call, and also runs it.
    Harness,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolResult {
    pub call: Seq,
    pub text: String,
    pub is_error: bool,
    /// The gateway refused it something. A command can end well all the same.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_refused: bool,
    /// In the agent's file store.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<Digest>,
    /// What a harness's call did to files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub diffs: Vec<Diff>,
}

/// A part of a file, before and after.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = FileDiff)]
pub struct Diff {
    pub path: String,
    pub old: String,
    pub new: String,
    /// It is too long to be kept whole.
    pub is_cut: bool,
}

impl Diff {
    /// Without most of the lines that the two begin and end with alike, and in at most `room` bytes.
    pub fn within(room: usize, path: String, old: &str, new: &str) -> Self {
        const CONTEXT: usize = 2;
        let [old, new] = [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
        let head = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
        let tail = old[head..].iter().rev().zip(new[head..].iter().rev()).take_while(|(old, new)| old == new).count();
        let head = head.saturating_sub(CONTEXT);
        let tail = tail.saturating_sub(CONTEXT);
        let [mut old, mut new] = [old, new].map(|lines| lines[head..lines.len() - tail].concat());
        let is_cut = old.len().max(new.len()) > room / 2;
        old.truncate(old.floor_char_boundary(room / 2));
        new.truncate(new.floor_char_boundary(room / 2));
        Self { path, old, new, is_cut }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct PlanEntry {
    pub text: String,
    /// `pending`, `in_progress` or `completed`.
    pub status: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Remembered {
    pub commit: String,
    /// The first ten of each.
    pub added: Vec<String>,
    pub changed: Vec<String>,
    pub removed: Vec<String>,
    /// Of all three kinds.
    pub count: usize,
    /// How many notes it removed or emptied.
    pub lost: u32,
    /// If the turn has now deleted most of the memory, the commits to revert, the newest first.
    pub undo: Vec<String>,
}

impl Remembered {
    pub fn verb(&self) -> &'static str {
        if self.added.is_empty() && self.changed.is_empty() { "Removed from memory" } else { "Remembered" }
    }

    pub fn words(&self) -> String {
        let paths = self.added.iter().chain(&self.changed).chain(&self.removed).take(3);
        let names: Vec<_> =
            paths.map(|path| path.rsplit('/').next().unwrap_or_default().trim_end_matches(".md")).collect();
        match self.count.saturating_sub(names.len()) {
            0 => names.join(", "),
            more => format!("{} and {more} more", names.join(", ")),
        }
    }
}

/// The conversation outgrew the model's window, and from here on the model is shown less of it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Trim {
    /// Events before this one are left out.
    pub from: Seq,
    /// Tool results before this one are shortened.
    pub whole_from: Seq,
    /// Long messages before this one are shortened.
    pub whole_messages_from: Seq,
    /// What the last compaction kept of earlier turns is left out too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub hides_summary: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Done,
    Stopped,
    Failed,
}

/// What the user is told of a [`Trim`].
pub const TRIMMED: &str = "The model's context was full, so it is now shown less of what came before.";

/// What the user is told of a [`Compaction`].
pub const COMPACTED: &str = "What came before has been summed up for the agent, which can still search all of it.";

/// The command in a text that is one. For a stored message, ask [`Body::command`].
pub fn command(message: &str) -> Option<&str> {
    message.strip_prefix('!').map(str::trim)
}
