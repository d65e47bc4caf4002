//! `ingle agent`.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Result, ensure};
use reqwest::Method;

use super::client::Client;
use super::output::{Output, word};
use super::settings::{duration, mebibytes};
use crate::http::api::agents::{AgentChanges, AgentView};
use crate::ids::Name;
use crate::machine;
use crate::model::{ModelRef, UsageTotals};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create an agent. Without a model it still has a machine, and runs messages that start with !
    Create {
        name: Name,
        /// Create it for this user, and let them use its provider
        #[arg(long, value_name = "USER")]
        owner: Option<String>,
        /// What runs its turns
        #[arg(long, default_value = "builtin", value_parser = ["builtin"], value_name = "NAME")]
        harness: String,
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
        #[command(flatten)]
        options: Options,
    },
    /// List agents
    List,
    /// Show the model calls and tokens that an agent has used
    Usage { name: String },
    /// Delete an agent, with its conversations and every file in its machine
    Delete {
        name: String,
        /// Don't ask first
        #[arg(long)]
        yes: bool,
    },
}

#[derive(clap::Args)]
pub struct Options {
    /// The model that it thinks with
    #[arg(long, value_name = "PROVIDER/MODEL")]
    model: Option<ModelRef>,
    /// Standing instructions, for all of its conversations
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    instructions: Option<String>,
    /// How long its machine stays up with nothing to do [at first: 5m]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    idle_after: Option<Duration>,
    /// Whether its machine stays up however long it is idle
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    keep_awake: Option<bool>,
    /// How many CPUs its machine has [at first: 2]
    #[arg(long, value_name = "N")]
    vcpus: Option<u32>,
    /// How much memory its machine has, such as 512M or 2G [at first: 1G]
    #[arg(long, value_name = "SIZE", value_parser = mebibytes)]
    memory: Option<u32>,
    /// How many processes and threads a namespace machine may have [at first: 1024]
    #[arg(long, value_name = "N")]
    processes: Option<u32>,
}

impl Options {
    fn changes(self, name: Option<Name>) -> AgentChanges {
        let machine = machine::Changes {
            idle_after_seconds: self.idle_after.map(|idle| idle.as_secs().try_into().unwrap_or(u32::MAX)),
            keep_awake: self.keep_awake,
            vcpus: self.vcpus,
            memory_mib: self.memory,
            processes: self.processes,
        };
        AgentChanges { name, model: self.model.map(Some), instructions: self.instructions, machine }
    }
}

pub async fn run(client: Client, output: Output, command: Command) -> Result<()> {
    match command {
        Command::Create { name, owner, harness: _, options } => {
            let as_owner = client.acting_as(owner.clone());
            if let Some((owner, model)) = owner.as_ref().zip(options.model.as_ref()) {
                // First, so that nothing is granted if acting as the owner is refused.
                as_owner.order(Method::GET, &["me"]).await?;
                client.order(Method::PUT, &["providers", model.provider(), "grants", owner]).await?;
            }
            let agent: AgentView = as_owner.post(&["agents"], &options.changes(Some(name))).await?;
            output.result(&agent, format_args!("Created {}.", agent.name))
        }
        Command::Set { name, rename, no_model, options } => {
            let mut changes = options.changes(rename);
            changes.model = changes.model.or(no_model.then_some(None));
            let is_empty = serde_json::to_value(&changes)? == serde_json::to_value(AgentChanges::default())?;
            ensure!(!is_empty, "say what to change. `ingle agent set --help` lists what can be");
            let agent: AgentView = client.call(Method::PATCH, &["agents", &name], &changes).await?;
            output.result(&agent, format_args!("Changed {}.", agent.name))
        }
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
            let UsageTotals { calls, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens } = usage;
            let input = input_tokens + cache_write_tokens;
            output.result(
                &usage,
                format_args!(
                    "{calls} calls: {input} tokens in, {cache_read_tokens} from the cache, {output_tokens} out"
                ),
            )
        }
        Command::Delete { name, yes } => {
            client.order(Method::GET, &["agents", &name]).await?;
            if !yes {
                confirm(&format!("Delete {name}, its conversations and every file in its machine?"))?;
            }
            client.order(Method::DELETE, &["agents", &name]).await?;
            output.result(&serde_json::json!({"deleted": name}), format_args!("Deleted {name}."))
        }
    }
}

fn confirm(question: &str) -> Result<()> {
    ensure!(
        std::io::stdin().is_terminal(),
        "this can't be undone, and there is no terminal to ask on. Add --yes to go ahead"
    );
    eprint!("{question} [y/N] ");
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was changed");
    Ok(())
}
