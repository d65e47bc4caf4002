//! `ingle admin`.

use admin::{MachineAction, MachineRow, Retention, UsageRow, Vitals};
use anyhow::{Context, Result};
use base::amounts::count;
use http::api::Page;
use http::api::admin::MetricsToken;
use reqwest::Method;
use serde_json::json;

use super::client::Client;
use super::confirm_restore;
use super::output::{Output, size, when, word};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the box at a glance
    Status,
    /// List every user's machines
    Machines,
    /// Start, suspend or stop any of them, by its id
    Machine { action: MachineAction, id: String },
    /// List what each agent has cost on each day
    Usage {
        #[arg(long, default_value = "30", value_name = "N")]
        days: u32,
    },
    /// List the latest of the audit log
    Audit {
        #[arg(long, default_value = "50", value_name = "N")]
        limit: u32,
    },
    /// Print the last lines of the server's log
    Log,
    /// Show or set how long things are kept. What is older is deleted at once
    Retention {
        /// Days since a conversation's last event, or `forever`
        #[arg(long, value_name = "DAYS", value_parser = days)]
        conversations: Option<Days>,
        /// Days for the audit log and network logs, or `forever`
        #[arg(long, value_name = "DAYS", value_parser = days)]
        logs: Option<Days>,
    },
    /// Make the token for /metrics, in place of the last, and print only that
    MetricsToken,
    /// After a restore, list the people, passkeys and tokens that the backup would let in
    ReviewRestore,
    /// Show that list, and let what is in it work again
    ConfirmRestore {
        /// A person to disable, or something to revoke, by its id in the list. It can be given more than once
        #[arg(long, value_name = "ID")]
        without: Vec<String>,
        /// Don't ask first
        #[arg(long)]
        yes: bool,
    },
}

#[derive(Clone)]
pub struct Days(Option<u32>);

fn days(text: &str) -> Result<Days> {
    Ok(Days(
        (text != "forever")
            .then(|| text.trim_end_matches('d').parse())
            .transpose()
            .ok()
            .context("it is a number of days, or `forever`")?,
    ))
}

pub async fn run(client: Client, output: Output, command: Command) -> Result<()> {
    match command {
        Command::Log => {
            let lines: Vec<String> = client.get(&["admin", "log"]).await?;
            output.result(&lines, lines.join("\n"))
        }
        Command::Status => {
            let now: Vitals = client.get(&["admin", "status"]).await?;
            let lines = [
                format!("Ingle {}, with the {} driver", now.version, now.driver),
                format!("Memory    {} of {}", size(now.memory_used_bytes), size(now.memory_bytes)),
                format!("Load      {:.1} on {} cores", now.load, now.cpus),
                format!("Disk      {} free, of {}", size(now.disk_bytes - now.disk_used_bytes), size(now.disk_bytes)),
                format!("Machines  {} awake", now.machines_running),
                format!(
                    "Browsers  {} of {} in use, and {} waiting",
                    now.browsers.leased, now.browsers.size, now.browsers.waiting
                ),
                now.backed_up_at.map_or("Backup    none".to_owned(), |at| {
                    format!("Backup    the last good one was taken at {:.0}", at.0)
                }),
            ];
            let concerns = now.concerns.iter().map(|concern| concern.detail.clone());
            output.result(&now, lines.into_iter().chain(concerns).collect::<Vec<_>>().join("\n"))
        }
        Command::Machines => output.table(
            &client.list(&["admin", "machines"]).await?,
            ["ID", "USER", "AGENT", "STATE", "DISK", "LAST START"],
            |one: &MachineRow| {
                let (agent, start) = (
                    one.agent.as_ref().map_or("(a browser)", |name| name.as_str()),
                    one.start_ms.map(|ms| format!("{ms:.0} ms")),
                );
                [
                    one.id.to_string(),
                    one.user.to_string(),
                    agent.to_owned(),
                    word(&one.state),
                    size(one.disk_used_bytes),
                    start.unwrap_or_default(),
                ]
            },
        ),
        Command::Machine { action, id } => {
            client
                .send(client.request(Method::POST, &["admin", "machines", &id]).json(&json!({"action": action})))
                .await?;
            output.result(&json!({"id": id, "action": action}), "Done.")
        }
        Command::Usage { days } => {
            let rows =
                client.list_by(|| client.request(Method::GET, &["admin", "usage"]).query(&[("days", days)])).await?;
            output.table(
                &rows,
                ["DAY", "USER", "AGENT", "USD", "TOKENS", "CACHED", "MACHINE HOURS"],
                |UsageRow { day, user, agent, amounts }| {
                    let (cost, hours) = (
                        format!("{:.4}", amounts.cost as f64 / 1e6),
                        format!("{:.2}", amounts.machine_ms as f64 / 3.6e6),
                    );
                    let agent = agent.as_ref().map_or("-", |name| name.as_str()).to_owned();
                    [
                        day.to_string(),
                        user.to_string(),
                        agent,
                        cost,
                        amounts.tokens.to_string(),
                        amounts.cached_tokens.to_string(),
                        hours,
                    ]
                },
            )
        }
        Command::Audit { limit } => {
            let page: Page<audit::Entry> =
                client.answer(client.request(Method::GET, &["admin", "audit"]).query(&[("limit", limit)])).await?;
            output.table(&page.items, ["AT", "USER", "ACTION", "DETAIL"], |entry| {
                let user = entry.user.as_ref().map_or("-", |name| name.as_str()).to_owned();
                [when(entry.at), user, entry.action.clone(), entry.detail.clone()]
            })
        }
        Command::Retention { conversations, logs } => {
            let old: Retention = client.get(&["admin", "retention"]).await?;
            let new = Retention {
                conversation_days: conversations.map_or(old.conversation_days, |days| days.0),
                log_days: logs.map_or(old.log_days, |days| days.0),
            };
            if new != old {
                client.call::<Retention>(Method::PUT, &["admin", "retention"], &new).await?;
            }
            let [conversations, logs] = [new.conversation_days, new.log_days]
                .map(|days| days.map_or("ever".to_owned(), |days| count(days as usize, "day")));
            output.result(&new, format_args!("Conversations are kept for {conversations}, and logs for {logs}."))
        }
        Command::ReviewRestore => confirm_restore::review(&client, output).await,
        Command::ConfirmRestore { without, yes } => confirm_restore::confirm(&client, output, without, yes).await,
        Command::MetricsToken => {
            let made: MetricsToken = client.post(&["admin", "metrics-token"], &()).await?;
            output.result(&made, &made.token)
        }
    }
}
