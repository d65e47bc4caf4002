//! The tools that a model can call, and what runs them.

mod bash;
mod excerpt;
mod files;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::Agent;
use super::event::{Asker, Seq, ToolCall, ToolResult};
use super::files::Files;
use super::live::Live;
use crate::ids::{ConversationId, Digest};
use crate::machine::image::ImageState;
use crate::machine::{self, Guest, GuestError, Machines};
use crate::model::ToolSpec;

const UNKNOWN_OUTCOME: &str =
    "The outcome is unknown: it may have run in full, in part or not at all. Check before you repeat it.";

#[derive(Clone, Copy, PartialEq)]
enum Tool {
    Bash,
    Read,
    Write,
    Edit,
}

impl Tool {
    const ALL: [Self; 4] = [Self::Bash, Self::Read, Self::Write, Self::Edit];

    fn name(self) -> &'static str {
        match self {
            Self::Bash => "bash",
            Self::Read => "read",
            Self::Write => "write",
            Self::Edit => "edit",
        }
    }

    fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|tool| tool.name() == name)
    }

    fn spec(self) -> ToolSpec {
        let field = |kind: &str, description: &str| json!({"type": kind, "description": description});
        let path = field("string", "Absolute, or relative to /workspace");
        let (description, properties, required) = match self {
            Self::Bash => (
                "Run a command in a new bash shell in /workspace. Returns its output and errors. Calls in one reply run at the same time.",
                json!({
                    "command": {"type": "string"},
                    "timeout": field("integer", "Seconds until it is killed. Default 120, at most 3600"),
                    "background": field("boolean", "Return at once and leave it running, with its output going to a file"),
                }),
                json!(["command"]),
            ),
            Self::Read => (
                "Read a text file, or look at an image (PNG, JPEG, GIF or WebP).",
                json!({"path": path, "offset": field("integer", "The first line, from 1"), "limit": field("integer", "How many lines")}),
                json!(["path"]),
            ),
            Self::Write => (
                "Create or replace a file, and the folders above it.",
                json!({"path": path, "content": {"type": "string"}}),
                json!(["path", "content"]),
            ),
            Self::Edit => (
                "Replace exact text in a file. old_text must occur once, unless replace_all is set.",
                json!({"path": path, "old_text": {"type": "string"}, "new_text": {"type": "string"}, "replace_all": {"type": "boolean"}}),
                json!(["path", "old_text", "new_text"]),
            ),
        };
        let parameters = json!({"type": "object", "properties": properties, "required": required});
        ToolSpec { name: self.name().to_owned(), description: description.to_owned(), parameters }
    }
}

pub(super) fn specs() -> Vec<ToolSpec> {
    Tool::ALL.map(Tool::spec).into()
}

/// The call that a message starting with `!` stands for.
pub(super) fn user_command(message: Seq, command: &str) -> ToolCall {
    let arguments = json!({"command": command, "timeout": 600}).to_string();
    ToolCall { name: Tool::Bash.name().to_owned(), arguments, asked_by: Asker::User(message) }
}

/// The calls that can run together now. One that changes a file runs alone, so that a script is written before it is
/// run, and two edits of one file both count.
pub(super) fn first_batch(calls: &[(Seq, ToolCall)]) -> &[(Seq, ToolCall)] {
    const MOST_AT_ONCE: usize = 16;
    let shares = |(_, call): &&(Seq, ToolCall)| !matches!(Tool::named(&call.name), Some(Tool::Write | Tool::Edit));
    &calls[..calls.iter().take_while(shares).count().clamp(1, MOST_AT_ONCE).min(calls.len())]
}

/// A call in one line: its command, or its path.
pub fn gist(call: &ToolCall) -> String {
    let arguments: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
    let subject = arguments["command"].as_str().or(arguments["path"].as_str()).unwrap_or(&call.arguments);
    subject.trim().chars().map(|c| if c.is_control() { ' ' } else { c }).take(160).collect()
}

/// What a tool has to say, when it worked.
struct Output {
    text: String,
    image: Option<Digest>,
}

impl From<String> for Output {
    fn from(text: String) -> Self {
        Self { text, image: None }
    }
}

/// What the model is told when it did not.
struct Failed(String);

impl From<machine::Error> for Failed {
    fn from(error: machine::Error) -> Self {
        Self(format!("Error: {error}"))
    }
}

impl From<GuestError> for Failed {
    fn from(error: GuestError) -> Self {
        match error {
            GuestError::Refused { .. } | GuestError::TooLong => Self(format!("Error: {error}")),
            _ => Self(format!("Error: {error}. {UNKNOWN_OUTCOME}")),
        }
    }
}

/// All that a tool can reach.
pub(super) struct Workbench<'a> {
    pub machines: &'a Machines,
    pub files: &'a Files,
    pub agent: &'a Agent,
    pub conversation: &'a ConversationId,
    pub live: &'a Live,
    pub stop: &'a CancellationToken,
}

impl Workbench<'_> {
    /// `inherited` is for a call that was logged before the server restarted. It is never started a second time.
    pub async fn run(&self, seq: Seq, call: &ToolCall, inherited: bool) -> ToolResult {
        match self.dispatch(seq, call, inherited).await {
            Ok(Output { text, image }) => ToolResult { call: seq, text, is_error: false, image },
            Err(Failed(text)) => ToolResult { call: seq, text, is_error: true, image: None },
        }
    }

    async fn dispatch(&self, seq: Seq, call: &ToolCall, inherited: bool) -> Result<Output, Failed> {
        let Some(tool) = Tool::named(&call.name) else {
            return Err(Failed(format!(
                "Error: there is no tool {}. The tools are {}.",
                call.name,
                Tool::ALL.map(Tool::name).join(", ")
            )));
        };
        let on_files = async {
            match tool {
                Tool::Write => files::write(self, parse(call)?).await,
                Tool::Edit => files::edit(self, parse(call)?).await,
                _ => files::read(self, parse(call)?).await,
            }
        };
        match tool {
            Tool::Bash => bash::run(self, seq, parse(call)?, inherited).await,
            Tool::Write | Tool::Edit if inherited => {
                Err(Failed(format!("Ingle was restarted during this call. {UNKNOWN_OUTCOME}")))
            }
            _ if self.stop.is_cancelled() => Err(not_started()),
            _ => self
                .stop
                .run_until_cancelled(on_files)
                .await
                .unwrap_or_else(|| Err(Failed(format!("The user stopped it. {UNKNOWN_OUTCOME}")))),
        }
    }

    async fn guest(&self) -> Result<Guest, Failed> {
        const NOTICEABLE: std::time::Duration = std::time::Duration::from_millis(400);
        let mut wake = std::pin::pin!(self.stop.run_until_cancelled(self.machines.wake(&self.agent.machine)));
        let guest = loop {
            if let Ok(guest) = tokio::time::timeout(NOTICEABLE, &mut wake).await {
                break guest;
            }
            match (self.machines.status(&self.agent.machine).await?, self.machines.images().state()) {
                (status, _) if status.queued => {
                    self.show("Waiting for another machine to finish, because the server's memory is taken", true);
                }
                (status, ImageState::Building { .. }) if status.image.is_none() => {
                    self.show("Building the machine image, which takes a few minutes, once", true);
                }
                _ => self.show("Starting the machine", false),
            }
        };
        self.show("", false);
        Ok(guest.ok_or_else(not_started)??)
    }

    fn show(&self, activity: &str, is_delay: bool) {
        self.live.now.send_if_modified(|now| {
            now.draft.is_delay = is_delay;
            std::mem::replace(&mut now.draft.activity, activity.to_owned()) != activity
        });
    }
}

fn not_started() -> Failed {
    Failed("The user stopped the turn before this call started.".to_owned())
}

fn parse<T: DeserializeOwned>(call: &ToolCall) -> Result<T, Failed> {
    let mut arguments = serde_json::from_str::<serde_json::Map<_, _>>(&call.arguments).map_err(|error| {
        let advice = if error.is_eof() { "They were cut off: send less at a time" } else { "Send the call again" };
        Failed(format!("Error: nothing was run, because the arguments are not a JSON object ({error}). {advice}."))
    })?;
    // Small models put numbers and booleans in quotes.
    let schema = Tool::named(&call.name).map(|tool| tool.spec().parameters).unwrap_or_default();
    for (_, value) in arguments.iter_mut().filter(|(name, _)| schema["properties"][name]["type"] != "string") {
        if let Some(unquoted) = value.as_str().and_then(|text| serde_json::from_str(text).ok()) {
            *value = unquoted;
        }
    }
    serde_json::from_value(arguments.into())
        .map_err(|error| Failed(format!("Error: nothing was run, because the arguments do not fit: {error}.")))
}
