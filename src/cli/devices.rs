//! `ingle device`, `ingle passkey` and `ingle push`.

use anyhow::{Result, bail, ensure};
use auth::{Device, Passkey};
use base::sys::clock;
use http::api::push::{NewDestination, Push, Tried};
use jiff::civil;
use notify::{QuietHours, Subscription};
use reqwest::Method;
use serde_json::json;

use super::client::Client;
use super::output::{Output, when};

#[derive(clap::Subcommand)]
pub enum DeviceCommand {
    /// List the browsers that are signed in
    List,
    /// Give one a name that you know it by
    Rename { id: String, name: base::ids::Name },
    /// Sign one out, and end its notifications. Its passkey still works
    Revoke { id: String },
}

#[derive(clap::Subcommand)]
pub enum PasskeyCommand {
    /// List passkeys
    List,
    /// Remove one, and sign out the browsers that it let in
    Remove { id: String },
}

#[derive(clap::Subcommand)]
pub enum PushCommand {
    /// List where notifications go
    List,
    /// Send a notification to each of those places now
    Test,
    /// Choose whether they go to the app, to Telegram, or to both
    To { destination: channel::Destination },
    /// Stop sending to one
    Remove { id: String },
    /// Hold notifications back between two times of day, such as 22:00 07:00. With neither, show the hours
    Quiet {
        #[arg(requires = "until", value_parser = clock::time_of_day)]
        from: Option<civil::Time>,
        #[arg(value_parser = clock::time_of_day)]
        until: Option<civil::Time>,
        /// Have no quiet hours
        #[arg(long, conflicts_with = "from")]
        off: bool,
    },
}

pub async fn device(client: Client, output: Output, command: DeviceCommand) -> Result<()> {
    match command {
        DeviceCommand::List => {
            output.table(&client.list(&["devices"]).await?, ["ID", "NAME", "SEEN"], |one: &Device| {
                [one.id.to_string(), one.name.clone(), when(one.seen_at)]
            })
        }
        DeviceCommand::Rename { id, name } => {
            let changes = json!({"name": name});
            client.send(client.request(Method::PATCH, &["devices", &id]).json(&changes)).await?;
            output.result(&changes, "Renamed.")
        }
        DeviceCommand::Revoke { id } => {
            client.order(Method::DELETE, &["devices", &id]).await?;
            output
                .result(&json!({"revoked": id}), "Signed out. If it was lost, `ingle passkey remove` its passkey too.")
        }
    }
}

pub async fn passkey(client: Client, output: Output, command: PasskeyCommand) -> Result<()> {
    match command {
        PasskeyCommand::List => {
            output.table(&client.list(&["passkeys"]).await?, ["ID", "NAME", "HOST", "USED"], |one: &Passkey| {
                [one.id.to_string(), one.name.clone(), one.host.clone(), one.used_at.map_or("never".to_owned(), when)]
            })
        }
        PasskeyCommand::Remove { id } => {
            client.order(Method::DELETE, &["passkeys", &id]).await?;
            output.result(&json!({"removed": id}), "Removed.")
        }
    }
}

pub async fn push(client: Client, output: Output, command: PushCommand) -> Result<()> {
    let list = |subscriptions: &[Subscription]| {
        output.table(subscriptions, ["ID", "SERVICE", "STATE"], |one: &Subscription| {
            let service = one.endpoint.host_str().unwrap_or_default().to_owned();
            [one.id.to_string(), service, one.failure.clone().unwrap_or("ok".to_owned())]
        })
    };
    match command {
        PushCommand::List => list(&client.get::<Push>(&["push"]).await?.subscriptions),
        PushCommand::To { destination } => {
            let chosen: NewDestination =
                client.call(Method::PUT, &["push", "destination"], &NewDestination { destination }).await?;
            output.result(&chosen, format_args!("Your notifications go to: {}.", super::output::word(&destination)))
        }
        PushCommand::Test => {
            let Tried { subscriptions } = client.post(&["push", "test"], &()).await?;
            ensure!(!subscriptions.is_empty(), "no device has notifications on. Turn them on there, under Account");
            list(&subscriptions)?;
            if subscriptions.iter().any(|one| one.failure.is_some()) {
                bail!("not every push got through")
            } else {
                Ok(())
            }
        }
        PushCommand::Remove { id } => {
            client.order(Method::DELETE, &["push", "subscriptions", &id]).await?;
            output.result(&json!({"removed": id}), "Removed.")
        }
        PushCommand::Quiet { from, until, off } => {
            if let Some((from, until)) = from.zip(until) {
                client.call::<QuietHours>(Method::PUT, &["push", "quiet-hours"], &QuietHours { from, until }).await?;
            } else if off {
                client.order(Method::DELETE, &["push", "quiet-hours"]).await?;
            }
            let hours = client.get::<Push>(&["push"]).await?.quiet_hours;
            let words = hours
                .map(|hours| format!("Quiet from {} until {}.", hours.from.strftime("%R"), hours.until.strftime("%R")));
            output.result(&hours, words.as_deref().unwrap_or("There are no quiet hours."))
        }
    }
}
