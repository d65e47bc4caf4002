//! `ingle webhook`.

use anyhow::Result;
use base::ids::one_line;
use http::api::webhooks::{NewWebhook, WebhookWithUrl};
use reqwest::Method;
use schedule::Webhook;

use super::client::Client;
use super::output::{Output, when};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add a webhook, and print its secret address, which is not shown again
    Add {
        agent: String,
        /// What the agent is to do with each call
        text: String,
    },
    /// List an agent's webhooks
    List { agent: String },
    /// Change what the agent does with its calls
    Set { id: String, text: String },
    /// Print a new address for one. The old one no longer works
    Renew { id: String },
    /// Remove one. Its conversation stays
    Remove { id: String },
}

pub async fn run(client: Client, output: Output, command: Command) -> Result<()> {
    let show = |made: WebhookWithUrl| output.result(&made, &made.url);
    match command {
        Command::Add { agent, text } => show(client.post(&["agents", &agent, "webhooks"], &NewWebhook { text }).await?),
        Command::Set { id, text } => {
            let changed: Webhook = client.call(Method::PATCH, &["webhooks", &id], &NewWebhook { text }).await?;
            output.result(&changed, "Changed.")
        }
        Command::Renew { id } => show(client.post(&["webhooks", &id, "renew"], &()).await?),
        Command::List { agent } => output.table(
            &client.list(&["agents", &agent, "webhooks"]).await?,
            ["ID", "CALLED", "TASK"],
            |one: &Webhook| {
                [one.id.to_string(), one.called_at.map_or("never".to_owned(), when), one_line(&one.text, 60)]
            },
        ),
        Command::Remove { id } => {
            client.order(Method::DELETE, &["webhooks", &id]).await?;
            output.result(&serde_json::json!({"removed": id}), "Removed.")
        }
    }
}
