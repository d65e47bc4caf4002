//! `ingle ask` and `ingle conversation`.

use anyhow::{Result, bail, ensure};
use futures_util::TryStreamExt;
use reqwest::Method;
use serde_json::json;

use super::client::Client;
use super::output::{self, Output, word};
use crate::agent::event::{Outcome, TRIMMED};
use crate::agent::{AnswerPiece, Conversation, Ending};
use crate::http::api::agents::AgentView;
use crate::http::api::conversations::{NewMessage, Sent};
use crate::http::api::events::{EventBody, EventView};

#[derive(clap::Args)]
pub struct Ask {
    agent: String,
    /// If it starts with !, the rest is run as a command in the agent's machine
    text: String,
    /// Go on with this conversation, instead of beginning one
    #[arg(long, value_name = "ID")]
    conversation: Option<String>,
    /// Print the conversation's id once the message is stored, and leave the agent to it
    #[arg(long)]
    detach: bool,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// List an agent's conversations, the latest first
    List { agent: String },
    /// Print a conversation
    Show { id: String },
    /// Stop a conversation's turn, and kill its commands
    Stop { id: String },
}

pub async fn ask(client: Client, output: Output, Ask { agent, text, conversation, detach }: Ask) -> Result<()> {
    let sent: Sent = match conversation {
        None => client.post(&["agents", &agent, "conversations"], &NewMessage { text }).await?,
        Some(id) => {
            let named: AgentView = client.get(&["agents", &agent]).await?;
            let conversation: Conversation = client.get(&["conversations", &id]).await?;
            ensure!(conversation.agent_id == named.id, "that conversation is with {}, not {agent}", conversation.agent);
            client.post(&["conversations", &id, "messages"], &NewMessage { text }).await?
        }
    };
    let id = sent.conversation.as_str();
    if detach {
        return output.result(&sent, id);
    }

    let mut pieces = client
        .lines(client.request(Method::GET, &["conversations", id, "messages", &sent.seq.to_string(), "answer"]))
        .await?;
    let mut mid_line = false;
    let Ending { outcome, error, text, .. } = loop {
        let piece = pieces.try_next().await;
        if mid_line && !matches!(piece, Ok(Some(AnswerPiece::Text { .. }))) {
            output::text("\n")?;
        }
        match piece.map_err(|error| {
            error.context(format!("the message is stored in conversation {id}, but its reply was cut off"))
        })? {
            Some(AnswerPiece::Text { text }) => {
                if !output.json {
                    // A reply that follows a line of progress has had one of its two line breaks.
                    output::text(
                        text.strip_prefix('\n').filter(|rest| !mid_line && rest.starts_with('\n')).unwrap_or(&text),
                    )?;
                    mid_line = !text.ends_with('\n');
                }
            }
            Some(AnswerPiece::Progress { text }) => {
                output::note(format_args!("· {text}"));
                mid_line = false;
            }
            Some(AnswerPiece::End(ending)) => break ending,
            None => bail!("the reply was cut off"),
        }
    };
    if output.json {
        output.result(
            &json!({"conversation": id, "seq": sent.seq, "text": text, "outcome": outcome, "error": error}),
            "",
        )?;
    }
    match (outcome, error) {
        (None, _) => bail!(
            "the message waits for a model, in conversation {id}. Give one with `ingle agent set {agent} --model PROVIDER/MODEL`"
        ),
        (_, Some(error)) => bail!("{error} (conversation {id})"),
        (Some(Outcome::Done), None) => Ok(()),
        (Some(_), None) => bail!("the turn was stopped (conversation {id})"),
    }
}

pub async fn run(client: Client, output: Output, command: Command) -> Result<()> {
    match command {
        Command::List { agent } => {
            let conversations = client.list(&["agents", &agent, "conversations"]).await?;
            output.table(&conversations, ["ID", "STATE", "UPDATED", "TITLE"], |one: &Conversation| {
                [one.id.to_string(), word(&one.state), format!("{:.0}", one.updated_at.0), one.title.clone()]
            })
        }
        Command::Show { id } => {
            let conversation: Conversation = client.get(&["conversations", &id]).await?;
            let mut events: Vec<EventView> = client.list(&["conversations", &id, "events"]).await?;
            // So that the state is true of the events that are shown.
            events.truncate(conversation.last_seq as usize);
            let transcript: String = events
                .iter()
                .filter_map(|event| paragraph(&conversation, &event.body))
                .map(|text| text + "\n\n")
                .collect();
            let mut whole = serde_json::to_value(&conversation)?;
            whole["events"] = serde_json::to_value(events)?;
            output.result(&whole, format_args!("{transcript}({})", word(&conversation.state)))
        }
        Command::Stop { id } => {
            client.order(Method::POST, &["conversations", &id, "stop"]).await?;
            output.result(&client.get::<Conversation>(&["conversations", &id]).await?, "Stopped.")
        }
    }
}

fn paragraph(conversation: &Conversation, event: &EventBody) -> Option<String> {
    Some(match event {
        EventBody::Message { text } => format!("You: {text}"),
        EventBody::Reply { text, .. } if !text.trim().is_empty() => format!("{}: {}", conversation.agent, text.trim()),
        EventBody::ToolCall { name, arguments, by_user: false } => format!("· {name} {arguments}"),
        EventBody::ToolResult { text, .. } => {
            text.lines().map(|line| format!("  │ {line}")).collect::<Vec<_>>().join("\n")
        }
        EventBody::Question { approval, summary, .. } => format!("(Approval {approval}: it wants to {summary})"),
        EventBody::Answer { answer, summary, .. } => format!("({}: {summary})", answer.words()),
        EventBody::Remembered(remembered) => format!("({}: {})", remembered.verb(), remembered.words()),
        EventBody::Trim => format!("({TRIMMED})"),
        EventBody::Notice { text } => format!("({text})"),
        EventBody::TurnEnd { error: Some(error), .. } => format!("(Failed: {error})"),
        EventBody::TurnEnd { outcome: Outcome::Stopped, .. } => "(Stopped.)".to_owned(),
        _ => return None,
    })
}
