//! `ingle nightly`.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use backup::seal::SealKey;
use backup::{Nightly, Run, cipher};
use machine::launcher::host_files::{BACKUP_FOLDERS, allow_backup_folder};
use reqwest::Method;
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;

use super::client::Client;
use super::hidden;
use super::output::{self, Output};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Say where they go. Other settings stay as they are, unless they are named. For S3, standard input has the secret access key
    Set(Box<Set>),
    /// Show how they are set up, and how the last went
    Show,
    /// Take one now, and wait for it
    Run,
    /// End the backup that is being taken
    Cancel,
    /// Take no more. Those that have been taken are left
    Off,
}

#[derive(clap::Args)]
pub struct Set {
    /// A folder, or s3://BUCKET/PREFIX
    place: String,
    /// The age public key to lock them for [default: the present one, or else a new one, whose secret key is printed]
    #[arg(long, value_name = "KEY")]
    recipient: Option<String>,
    /// How many to keep [at first: 7]
    #[arg(long, value_name = "N")]
    keep: Option<u32>,
    /// When, in your time zone or one that it names, as in "3:00 Europe/Lisbon" [at first: 03:00]
    #[arg(long, value_name = "HH:MM")]
    at: Option<String>,
    /// Leave out machines' disks
    #[arg(long)]
    no_disks: bool,
    /// Take them in again
    #[arg(long, conflicts_with = "no_disks")]
    disks: bool,
    /// The S3 store's address [default: Amazon's]
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    #[arg(long)]
    region: Option<String>,
    #[arg(long, value_name = "ID")]
    access_key_id: Option<String>,
}

const NIGHTLY: &[&str] = &["backups", "nightly"];

fn plan_words(Nightly { place, keep, next_at, disks, .. }: &Nightly) -> String {
    format!(
        "They go to {place}, which keeps the last {keep}{}. The next is at {}.",
        if *disks { "" } else { ", without disks" },
        next_at.map(output::when).unwrap_or_default()
    )
}

fn run_words(Run { at, outcome, .. }: &Run) -> String {
    match outcome {
        None => format!("One has been running since {:.0}.", at.0),
        Some(outcome) => match &outcome.failure {
            Some(failure) => format!("The backup of {:.0} failed: {failure}", at.0),
            None => {
                format!(
                    "Saved {} ({}), and read it back whole.",
                    outcome.place.as_deref().unwrap_or_default(),
                    output::size(outcome.bytes)
                )
            }
        },
    }
}

pub async fn run(client: Client, data: &Path, output: Output, command: Command) -> Result<()> {
    let last =
        async || Ok::<_, anyhow::Error>(client.list::<Run>(&["backups"]).await?.into_iter().find(|run| run.nightly));
    match command {
        Command::Set(set) => self::set(&client, data, output, *set).await,
        Command::Show => {
            let (nightly, last) = (client.get::<Option<Nightly>>(NIGHTLY).await?, last().await?);
            let words = [
                Some(nightly.as_ref().map_or("Nightly backups are off.".to_owned(), plan_words)),
                last.as_ref().map(run_words),
            ];
            output.result(
                &json!({"nightly": nightly, "last": last}),
                words.into_iter().flatten().collect::<Vec<_>>().join("\n"),
            )
        }
        Command::Cancel => {
            client.order(Method::POST, &["backups", "cancel"]).await?;
            output.result(&json!({"cancelled": true}), "Any backup that was being taken now ends.")
        }
        Command::Run => {
            client.order(Method::POST, NIGHTLY).await?;
            loop {
                match last().await?.filter(|run| run.outcome.is_some()) {
                    Some(run) if run.outcome.iter().any(|outcome| outcome.failure.is_some()) => bail!(run_words(&run)),
                    Some(run) => return output.result(&run, run_words(&run)),
                    None => tokio::time::sleep(Duration::from_millis(250)).await,
                }
            }
        }
        Command::Off => {
            client.order(Method::DELETE, NIGHTLY).await?;
            output.result(&json!({"nightly": null}), "Nightly backups are off.")
        }
    }
}

async fn set(
    client: &Client,
    data: &Path,
    output: Output,
    Set { place, recipient, keep, at, no_disks, disks, endpoint, region, access_key_id }: Set,
) -> Result<()> {
    let old = client.get::<Option<Nightly>>(NIGHTLY).await?;
    let keys = Keys::choose(recipient, old);
    let mut new = json!({
        "recipient": keys.recipient,
        "seal_key": keys.seal_key.as_ref().map(ExposeSecret::expose_secret),
        "keep": keep,
        "at": at,
        "disks": (disks || no_disks).then_some(disks),
    });
    let mut made = None;
    if place.starts_with("s3://") {
        let (id, secret) = (access_key_id.context("S3 needs --access-key-id")?, hidden::read("The secret access key")?);
        new["s3"] = json!({"url": place, "endpoint": endpoint, "region": region, "access_key_id": id, "secret_access_key": secret});
    } else {
        let folder = std::path::absolute(&place)?;
        new["folder"] = json!(folder);
        if nix::unistd::geteuid().is_root() && data.join(BACKUP_FOLDERS).exists() {
            allow_backup_folder(data, &folder).with_context(|| format!("can't let the server use {place}"))?;
        }
        if !folder.exists() {
            make_folder(&folder, data).with_context(|| format!("can't make {place}"))?;
            made = Some(folder);
        }
    }
    let nightly: Nightly =
        client.call(Method::PUT, NIGHTLY, &new).await.inspect_err(|_| drop(made.map(std::fs::remove_dir)))?;
    let secret_key = keys.secret_key.as_ref().map(ExposeSecret::expose_secret);
    let mut result = json!({"nightly": nightly, "secret_key": secret_key});
    let mut words = plan_words(&nightly);
    if let Some(key) = secret_key {
        words += &format!(
            "\n\nThis new key opens those that are taken from now on, and no earlier one. \
            The server does not keep it, so put it somewhere else, now:\n\n{key}"
        );
    } else if let Some(seal_key) = &keys.seal_key {
        let line = format!("# {}", seal_key.expose_secret());
        words += &format!(
            "\n\nFrom now on they are sealed, so that a restore can tell them from forgeries. \
            Add this line to the file that has your secret key, now. It is not shown again:\n\n{line}"
        );
        result["seal_line"] = json!(line);
    }
    output.result(&result, words)
}

/// What nightly backups are to be locked and sealed with.
struct Keys {
    recipient: String,
    /// If the pair of keys is new.
    secret_key: Option<SecretString>,
    /// Unless the server keeps the one that it has.
    seal_key: Option<SecretString>,
}

impl Keys {
    fn choose(named: Option<String>, old: Option<Nightly>) -> Self {
        let Some(recipient) = named.or(old.as_ref().map(|old| old.recipient.clone())) else {
            let new = cipher::new_key();
            return Self {
                recipient: new.public_key,
                secret_key: Some(new.secret_key),
                seal_key: Some(new.seal_key.to_text()),
            };
        };
        let has_seal_key = old.is_some_and(|old| old.sealed && old.recipient.eq_ignore_ascii_case(recipient.trim()));
        Self { recipient, secret_key: None, seal_key: (!has_seal_key).then(|| SealKey::random().to_text()) }
    }
}

/// For the user that the server runs as. Only the last part is made, since the rest may be a disk that is not mounted.
fn make_folder(folder: &Path, data: &Path) -> std::io::Result<()> {
    use std::os::unix::fs::{DirBuilderExt, MetadataExt, chown};
    let Some(server) = data.join(super::host::SOCKET).metadata().ok() else {
        return Ok(());
    };
    std::fs::DirBuilder::new()
        .mode(0o700)
        .create(folder)
        .and_then(|()| chown(folder, Some(server.uid()), Some(server.gid())))
}
