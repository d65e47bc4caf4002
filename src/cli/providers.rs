//! `ingle provider`.

use anyhow::Result;
use reqwest::Method;
use serde_json::json;

use super::client::Client;
use super::hidden;
use super::output::{self, Output};
use crate::http::api::providers::Tested;
use crate::ids::Name;
use crate::model::{BaseUrl, Kind, Provider};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a provider. Its key is read from standard input, and may be empty
    Add {
        name: Name,
        #[arg(long)]
        kind: Kind,
        /// As for that maker's SDK: with /v1 for OpenAI's formats, without for Anthropic's
        #[arg(long, value_name = "URL")]
        base_url: BaseUrl,
    },
    /// Replace a provider's key with the one on standard input. If that is empty, the key is kept
    Set {
        name: String,
        /// And its address
        #[arg(long, value_name = "URL")]
        base_url: Option<BaseUrl>,
    },
    /// Test a provider's address and key, and list its models
    Test { name: String },
    /// Let a member's agents use a provider
    Grant { name: String, user: String },
    /// Take a grant back
    Withhold { name: String, user: String },
    /// List providers
    List,
    /// Remove a provider and its key
    Remove { name: String },
}

pub async fn run(client: Client, output: Output, command: Command) -> Result<()> {
    match command {
        Command::Add { name, kind, base_url } => {
            let provider: Provider = client
                .post(&["providers"], &json!({"name": name, "kind": kind, "base_url": base_url, "key": read_key()?}))
                .await?;
            output.result(
                &provider,
                format_args!("Added {name}. `ingle provider test {name}` tries the key, and lists its models."),
            )
        }
        Command::Set { name, base_url } => {
            let provider: Provider = client
                .call(Method::PATCH, &["providers", &name], &json!({"base_url": base_url, "key": read_key()?}))
                .await?;
            output.result(&provider, format_args!("Changed {name}."))
        }
        Command::Test { name } => {
            let tested: Tested = client.post(&["providers", &name, "test"], &()).await?;
            output::note(format_args!("{name} answers, and takes the key."));
            output.result(
                &tested,
                tested.models.iter().map(|model| format!("{name}/{model}")).collect::<Vec<_>>().join("\n"),
            )
        }
        Command::Grant { name, user } => {
            client.order(Method::PUT, &["providers", &name, "grants", &user]).await?;
            output.result(&json!({"provider": name, "user": user}), format_args!("{user} may use {name}."))
        }
        Command::Withhold { name, user } => {
            client.order(Method::DELETE, &["providers", &name, "grants", &user]).await?;
            output.result(&json!({"provider": name, "user": user}), format_args!("{user} can no longer use {name}."))
        }
        Command::List => {
            output.table(&client.list(&["providers"]).await?, ["NAME", "KIND", "BASE URL"], |provider: &Provider| {
                [provider.name.to_string(), provider.kind.to_string(), provider.base_url.to_string()]
            })
        }
        Command::Remove { name } => {
            client.order(Method::DELETE, &["providers", &name]).await?;
            output.result(&json!({"removed": name}), format_args!("Removed {name}."))
        }
    }
}

fn read_key() -> Result<String> {
    hidden::read("API key (Enter for none)")
}
