//! `ingle secret`.

use anyhow::Result;
use gateway::{Effect, Mode, Pattern, Secret, SecretName};
use http::api::egress::Egress;
use reqwest::Method;
use serde_json::json;

use super::client::Client;
use super::hidden;
use super::output::{self, Output};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Set a secret, whose value is read from standard input. In the machine, $NAME is a placeholder for it
    Set {
        name: SecretName,
        /// An agent that may use it. It can be given more than once
        #[arg(long = "agent", required = true, value_name = "AGENT")]
        agents: Vec<String>,
        /// A host that it may be sent to. It can be given more than once
        #[arg(long = "host", required = true, value_name = "HOST", value_delimiter = ',')]
        hosts: Vec<Pattern>,
        /// The header in which the placeholder is swapped [default: Authorization]
        #[arg(long, value_name = "NAME")]
        header: Option<String>,
        /// The query parameter in which it is swapped instead
        #[arg(long, value_name = "NAME", conflicts_with = "header")]
        query: Option<String>,
        /// What the path has before it, such as /bot, if it is swapped there instead
        #[arg(long, value_name = "START")]
        path: Option<String>,
        /// The field of a JSON or form body in which it is swapped instead
        #[arg(long, value_name = "NAME")]
        field: Option<String>,
        /// The field of a WebSocket's JSON messages in which it is swapped too
        #[arg(long, value_name = "FIELD")]
        message: Option<String>,
        /// Ask before it is sent with any method but GET and HEAD. A secret that is replaced keeps this
        #[arg(long)]
        ask_on_write: bool,
        /// Stop asking
        #[arg(long, conflicts_with = "ask_on_write")]
        allow_writes: bool,
    },
    /// List an agent's secrets. Their values can't be shown
    List {
        #[arg(long)]
        agent: String,
    },
    /// Take a secret from an agent, and end its connections to that secret's hosts
    Remove {
        name: String,
        #[arg(long)]
        agent: String,
    },
}

pub async fn run(client: Client, output: Output, command: Command) -> Result<()> {
    match command {
        Command::Set { name, agents, hosts, header, query, path, field, message, ask_on_write, allow_writes } => {
            // First, so that a mistyped agent is found before the value is asked for.
            for agent in &agents {
                let Egress { policy, .. } = client.get(&["agents", agent, "egress"]).await?;
                let is_allowed = |host: &&Pattern| {
                    policy.rules.iter().any(|rule| rule.effect == Effect::Allow && rule.host.hosts == host.hosts)
                };
                for host in hosts.iter().filter(|host| policy.mode == Mode::Listed && !is_allowed(host)) {
                    output::note(format_args!(
                        "A secret allows no host by itself. {agent} may also need: ingle egress allow {agent} '{host}'"
                    ));
                }
            }
            let value = hidden::read(&format!("The value of {name}"))?;
            for agent in &agents {
                let others: Vec<Secret> = client.list(&["agents", agent, "secrets"]).await?;
                let has_asked = others.iter().any(|old| old.name == name && old.binding.ask_on_write);
                let asks = ask_on_write || has_asked && !allow_writes;
                let new = json!({
                    "value": value, "hosts": hosts, "header": header, "query": query, "path": path, "field": field,
                    "message": message, "ask_on_write": asks,
                });
                client.call::<Secret>(Method::PUT, &["agents", agent, "secrets", name.as_str()], &new).await?;
            }
            output.result(
                &json!({"name": name, "agents": agents, "hosts": hosts}),
                format_args!("Set {name} for {}.", agents.join(", ")),
            )
        }
        Command::List { agent } => output.table(
            &client.list(&["agents", &agent, "secrets"]).await?,
            ["NAME", "HOSTS", "IN", "WRITING"],
            |Secret { name, binding, .. }| {
                [
                    name.to_string(),
                    binding.host_list(),
                    binding.place(),
                    if binding.ask_on_write { "asks" } else { "allowed" }.to_owned(),
                ]
            },
        ),
        Command::Remove { name, agent } => {
            client.order(Method::DELETE, &["agents", &agent, "secrets", &name]).await?;
            output.result(&json!({"removed": name}), format_args!("Removed {name}."))
        }
    }
}
