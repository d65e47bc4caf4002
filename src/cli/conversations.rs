//! `ingle conversation`.

use anyhow::Result;
use app::ConversationChanges;
use conversation::Conversation;
use conversation::event::{COMPACTED, Outcome, Rewind, SharedFile, TRIMMED};
use conversation::view::{EventBody, EventView};
use http::api::conversations::FoundConversation;
use reqwest::Method;
use serde_json::json;

use super::client::Client;
use super::output::{Output, when, word};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List an agent's conversations, the latest first
    List { agent: String },
    /// Print a conversation
    Show { id: String },
    /// Stop a conversation's turn, and kill its commands
    Stop { id: String },
    /// Have the model go on after a turn that failed or was stopped
    Retry { id: String },
    /// Search the titles and the words of every conversation
    Search { query: String },
    /// Give a conversation another title
    Rename { id: String, title: String },
    /// Take a conversation out of the app's lists, until something is said in it
    Archive { id: String },
    /// Bring one back
    Unarchive { id: String },
    /// Print a conversation as Markdown
    Export { id: String },
    /// Delete a conversation. What the agent has remembered of it stays
    Delete { id: String },
}

pub async fn run(client: Client, output: Output, command: Command) -> Result<()> {
    let change = async |id: &str, title, archived, words: &str| {
        let changes = ConversationChanges { title, archived };
        output.result(&client.call::<Conversation>(Method::PATCH, &["conversations", id], &changes).await?, words)
    };
    match command {
        Command::List { agent } => {
            let conversations = client.list(&["agents", &agent, "conversations"]).await?;
            output.table(&conversations, ["ID", "STATE", "UPDATED", "TITLE"], |one: &Conversation| {
                [one.id.to_string(), word(&one.state), when(one.updated_at), one.title.clone()]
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
        Command::Retry { id } => output
            .result(&client.post::<Conversation>(&["conversations", &id, "retry"], &()).await?, "It is under way."),
        Command::Search { query } => {
            let found =
                client.list_by(|| client.request(Method::GET, &["conversations"]).query(&[("q", &query)])).await?;
            output.table(
                &found,
                ["ID", "AGENT", "TITLE", "SAID"],
                |FoundConversation { conversation, snippet, .. }| {
                    [
                        conversation.id.to_string(),
                        conversation.agent.to_string(),
                        conversation.title.clone(),
                        snippet.clone().unwrap_or_default(),
                    ]
                },
            )
        }
        Command::Rename { id, title } => change(&id, Some(title), None, "Renamed.").await,
        Command::Archive { id } => change(&id, None, Some(true), "Archived.").await,
        Command::Unarchive { id } => change(&id, None, Some(false), "It is back.").await,
        Command::Export { id } => {
            let markdown =
                client.send(client.request(Method::GET, &["conversations", &id, "export"])).await?.text().await?;
            output.result(&json!({"markdown": markdown}), markdown.trim_end())
        }
        Command::Delete { id } => {
            client.order(Method::DELETE, &["conversations", &id]).await?;
            output.result(&json!({"deleted": id}), "Deleted.")
        }
        Command::Stop { id } => {
            client.order(Method::POST, &["conversations", &id, "stop"]).await?;
            output.result(&client.get::<Conversation>(&["conversations", &id]).await?, "Stopped.")
        }
    }
}

fn paragraph(conversation: &Conversation, event: &EventBody) -> Option<String> {
    Some(match event {
        EventBody::Message { text, files, author_name, .. } => {
            let author = author_name.as_ref().map_or("You", |name| name.as_str());
            format!("{author}: {text}\n{}", listed(files)).trim_end().to_owned()
        }
        EventBody::Shown { files } => listed(files),
        EventBody::Delivered { error: Some(error), .. } => format!("(The files did not reach the machine: {error})"),
        EventBody::Reply { text, .. } if !text.trim().is_empty() => format!("{}: {}", conversation.agent, text.trim()),
        EventBody::ToolCall { name, arguments, by_user: false } => format!("· {name} {arguments}"),
        EventBody::ToolResult { text, .. } => {
            text.lines().map(|line| format!("  │ {line}")).collect::<Vec<_>>().join("\n")
        }
        EventBody::Question { approval, summary, .. } => format!("(Approval {approval}: it wants to {summary})"),
        EventBody::Answer { answer, summary, .. } => format!("({}: {summary})", answer.words()),
        EventBody::Recalled { paths } => format!("(Recalled: {})", paths.join(", ")),
        EventBody::Remembered(remembered) => format!("({}: {})", remembered.verb(), remembered.words()),
        EventBody::Rewound { to, by: Rewind::Undo } => format!("(Undone: all after event {to}.)"),
        EventBody::Rewound { by, .. } => format!("({}.)", by.words()),
        EventBody::Trim => format!("({TRIMMED})"),
        EventBody::Compacted { .. } => format!("({COMPACTED})"),
        EventBody::Woken(woken) => {
            format!("{}: {}\n{}", woken.title(), woken.text, woken.data.as_deref().unwrap_or_default())
                .trim_end()
                .to_owned()
        }
        EventBody::TaskStarted { conversation, title } => format!("(Sub-task {conversation}: {title})"),
        EventBody::TaskEnded(report) => format!("(Sub-task {} {})", report.conversation, report.verb()),
        EventBody::Notice { text }
        | EventBody::Notified { text, .. }
        | EventBody::Undelivered { text, .. }
        | EventBody::WentWithout { text } => {
            format!("({text})")
        }
        EventBody::TurnEnd { error: Some(error), .. } => format!("(Failed: {error})"),
        EventBody::TurnEnd { outcome: Outcome::Stopped, .. } => "(Stopped.)".to_owned(),
        _ => return None,
    })
}

fn listed(files: &[SharedFile]) -> String {
    files.iter().map(|file| format!("(File: {})", file.path)).collect::<Vec<_>>().join("\n")
}
