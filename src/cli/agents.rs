//! `ingle agent`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use agent::{BUILTIN, Changes, NewRepository, Permission};
use anyhow::{Context, Result, bail, ensure};
use base::ids::Name;
use conversation::view::{EventBody, EventView};
use conversation::{Conversation, State};
use http::api::agents::AgentView;
use model::UsageTotals;
use reqwest::Method;
use store::Time;
use tool::workspace::work_tree::{ChangedFile, WorkTree};

use super::client::Client;
use super::output::{self, Output, word};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create an agent. Without a model it still has a machine, and runs messages that start with !
    Create {
        name: Name,
        /// What it starts as, which gives it its first instructions [default: blank]
        #[arg(long)]
        start: Option<agent::Start>,
        /// Create it for this user, and let them use its provider
        #[arg(long, value_name = "USER")]
        owner: Option<String>,
        /// What runs its turns: builtin, or one that `ingle harness install` has installed
        #[arg(long, default_value = "builtin", value_name = "NAME")]
        harness: Name,
        /// What its machine runs [default: base]
        #[arg(long)]
        system: Option<machine::image::System>,
        /// Clone this git repository into its /workspace
        #[arg(long, value_name = "URL")]
        repo: Option<String>,
        /// Read a token for the repository from stdin, and keep it in the vault as GIT_TOKEN
        #[arg(long, requires = "repo")]
        repo_token: bool,
        /// Wipe its machine when its next conversation or scheduled run begins. Its conversations are kept
        #[arg(long)]
        disposable: bool,
        #[command(flatten)]
        options: Options,
    },
    /// Change an agent
    #[command(arg_required_else_help = true)]
    Set {
        name: String,
        /// A new name
        #[arg(long, value_name = "NAME")]
        rename: Option<Name>,
        /// Take its model away
        #[arg(long, conflicts_with = "model")]
        no_model: bool,
        /// Take its fallback model away
        #[arg(long, conflicts_with = "fallback_model")]
        no_fallback: bool,
        /// Keep a disposable agent's files from now on
        #[arg(long)]
        persistent: bool,
        #[command(flatten)]
        options: Options,
    },
    /// Make a new agent with another's files, memory and conversation. Its schedules start paused
    Fork(super::undo::Fork),
    /// Bring in an OpenClaw or Hermes assistant, or an agent that Ingle has exported
    Import(super::import::Options),
    #[command(flatten)]
    Sharing(super::sharing::Command),
    /// List agents
    List,
    /// Show the model calls and tokens that an agent has used
    Usage { name: String },
    /// Show what has changed in an agent's /workspace since the last commit there
    Changes { name: String },
    /// Save an agent in a zip file, which `ingle agent import` reads back
    Export {
        name: String,
        file: PathBuf,
        /// Leave out the files in its machine
        #[arg(long)]
        no_files: bool,
    },
    /// Delete an agent, with its conversations and every file in its machine
    Delete {
        name: String,
        /// Don't ask first
        #[arg(long)]
        yes: bool,
        /// Export it to this zip file first, and delete nothing if that fails
        #[arg(long, value_name = "FILE")]
        export: Option<PathBuf>,
    },
}

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    changes: Changes,
    /// Whether it may use a tool, as in bash=ask or web_search=deny [at first: allow, but ask for schedule_add]
    #[arg(long = "tool", value_name = "NAME=allow|ask|deny", value_parser = permission)]
    tools: Vec<(String, Permission)>,
}

impl Options {
    fn changes(self, name: Option<Name>, disposable: Option<bool>) -> Changes {
        let mut changes = Changes { name, tools: self.tools.into_iter().collect(), ..self.changes };
        changes.machine.disposable = disposable;
        changes
    }
}

pub fn permission(text: &str) -> Result<(String, Permission)> {
    let parsed = text
        .split_once('=')
        .and_then(|(tool, word)| Some((tool.to_owned(), clap::ValueEnum::from_str(word, true).ok()?)));
    parsed.context("it is a tool's name, an equals sign, and allow, ask or deny")
}

pub async fn run(client: Client, output: Output, command: Command) -> Result<()> {
    match command {
        Command::Create { name, start, owner, harness, system, repo, repo_token, disposable, options } => {
            let url = repo.map(|url| url.parse()).transpose()?;
            let token = repo_token.then(|| super::hidden::read("The repository's token")).transpose()?;
            let repository = url.map(|url| NewRepository { url, token });
            let new = Changes {
                harness: Some(harness).filter(|name| name.as_str() != BUILTIN),
                start,
                system,
                repository,
                ..options.changes(Some(name), Some(disposable))
            };
            let as_owner = client.acting_as(owner.clone());
            if let Some((owner, model)) = owner.as_ref().zip(new.model.iter().flatten().next()) {
                // First, so that nothing is granted if acting as the owner is refused.
                as_owner.order(Method::GET, &["me"]).await?;
                client.order(Method::PUT, &["providers", model.provider(), "grants", owner]).await?;
            }
            let agent: AgentView = as_owner.post(&["agents"], &new).await?;
            if let Some(url) = &agent.repository {
                output::note(format_args!("Cloning {url}"));
                await_clone(&as_owner, &agent).await?;
            }
            output.result(&agent, format_args!("Created {}.", agent.name))
        }
        Command::Set { name, rename, no_model, no_fallback, persistent, options } => {
            let mut changes = options.changes(rename, persistent.then_some(false));
            changes.model = changes.model.or(no_model.then_some(None));
            changes.fallback_model = changes.fallback_model.or(no_fallback.then_some(None));
            let is_empty = serde_json::to_value(&changes)? == serde_json::to_value(Changes::default())?;
            ensure!(!is_empty, "say what to change. `ingle agent set --help` lists what can be");
            let agent: AgentView = client.call(Method::PATCH, &["agents", &name], &changes).await?;
            output.result(&agent, format_args!("Changed {}.", agent.name))
        }
        Command::Fork(options) => super::undo::fork(client, output, options).await,
        Command::Import(options) => super::import::run(client, output, options).await,
        Command::Sharing(command) => super::sharing::run(client, output, command).await,
        Command::List => {
            output.table(&client.list(&["agents"]).await?, ["NAME", "MACHINE", "MODEL"], |agent: &AgentView| {
                [
                    agent.name.to_string(),
                    word(&agent.machine_state),
                    agent.model.as_ref().map_or("none".to_owned(), ToString::to_string),
                ]
            })
        }
        Command::Usage { name } => {
            let usage: UsageTotals = client.get(&["agents", &name, "usage"]).await?;
            let UsageTotals { calls, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, .. } = usage;
            let input = input_tokens + cache_write_tokens;
            output.result(
                &usage,
                format_args!(
                    "{calls} calls: {input} tokens in, {cache_read_tokens} from the cache, {output_tokens} out"
                ),
            )
        }
        Command::Changes { name } => {
            let tree: WorkTree = client.get(&["agents", &name, "changes"]).await?;
            let file = |file: &ChangedFile| {
                let from = file.renamed_from.as_ref().map(|old| format!(" from {old}")).unwrap_or_default();
                let rest = if file.is_cut { "[The rest is left out.]\n" } else { "" };
                format!("=== {} ({}{from})\n{}{rest}", file.path, word(&file.change), file.patch)
            };
            let words = match tree.files.iter().map(file).collect::<String>() {
                _ if tree.branches.is_empty() => "There is no git repository in its /workspace.".to_owned(),
                none if none.is_empty() => "Nothing has changed since the last commit.".to_owned(),
                some => some + if tree.is_cut { "There is more, which is left out." } else { "" },
            };
            let unpushed = match tree.unpushed {
                0 => String::new(),
                count => format!("\nCommits that have not been pushed: {count}."),
            };
            output.result(&tree, format_args!("{}{unpushed}", words.trim_end()))
        }
        Command::Export { name, file, no_files } => {
            export(&client, &name, &file, !no_files).await?;
            output
                .result(&serde_json::json!({"exported": name, "file": file}), format_args!("Saved {}.", file.display()))
        }
        Command::Delete { name, yes, export: mut file } => {
            let agent: AgentView = client.get(&["agents", &name]).await?;
            if !yes {
                let sure = output::ask(&format!(
                    "Delete {name}, its conversations, its restore points and every file in its machine? [y/N]"
                ))
                .map_err(|error| anyhow::anyhow!("{error}, and --export FILE to keep a copy"))?;
                ensure!(matches!(sure.as_str(), "y" | "yes"), "nothing was changed");
                let offer = format!("{}-{}.zip", agent.name, Time::now().0.strftime("%Y%m%d-%H%M%S"));
                if file.is_none()
                    && !output::ask(&format!("Save a copy of all but the restore points in {offer} first? [Y/n]"))?
                        .starts_with('n')
                {
                    file = Some(offer.into());
                }
            }
            if let Some(file) = &file {
                export(&client, &name, file, true).await.context("nothing was deleted, because the export failed")?;
                output::note(format_args!("Saved {}.", file.display()));
            }
            client.order(Method::DELETE, &["agents", &name]).await?;
            output.result(&serde_json::json!({"deleted": name}), format_args!("Deleted {name}."))
        }
    }
}

async fn await_clone(client: &Client, agent: &AgentView) -> Result<()> {
    let first = client.list::<Conversation>(&["agents", agent.name.as_str(), "conversations"]).await?.pop();
    let id = first.context("its first conversation has been deleted")?.id;
    while client.get::<Conversation>(&["conversations", id.as_str()]).await?.state != State::Idle {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    let events = client.list::<EventView>(&["conversations", id.as_str(), "events"]).await?;
    match events.into_iter().find(|event| matches!(event.body, EventBody::ToolResult { .. })).map(|event| event.body) {
        Some(EventBody::ToolResult { is_error: true, text, .. }) => bail!(
            "{} was created, but the clone failed. When that is mended, `ingle conversation retry {id}` tries again:\n{text}",
            agent.name
        ),
        _ => Ok(()),
    }
}

async fn export(client: &Client, agent: &str, file: &Path, with_files: bool) -> Result<()> {
    client
        .download(client.request(Method::GET, &["agents", agent, "export"]).query(&[("files", with_files)]), file)
        .await
}
