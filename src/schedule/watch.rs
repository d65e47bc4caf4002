//! A watch: a schedule that looks at something, with no model, and starts a run only if there is news. Pure.

use std::collections::{BTreeSet, HashMap};

use base::amounts::{count, largest_unit};
use base::ids::{ConnectionId, Invalid};
use base::text::is_hidden;
use connection::Kind;
use conversation::event::command;
use mail::{InboxPosition, Query};
use serde::{Deserialize, Serialize};

use super::Timing;

/// This is the stored format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[schema(as = ScheduleWatch)]
pub enum Watch {
    /// There is news when it prints something else than the last time.
    Command { command: String },
    /// There is news when mail that matches this search has come to the inbox.
    Mail { filter: String },
    /// There is news when an event starts within this many seconds.
    Event { seconds: u32 },
}

/// A watch as people type it: at most one of these.
#[derive(Debug, Clone, Default, Serialize, Deserialize, clap::Args, utoipa::ToSchema)]
#[serde(default)]
pub struct Trigger {
    /// Run only if this command prints something else than the last time. An empty one makes a watch a plain schedule
    #[arg(long, value_name = "COMMAND")]
    pub watch: Option<String>,
    /// Run only if new mail matches this search, such as "from:school.example". An empty one matches all
    #[arg(long, value_name = "SEARCH")]
    pub on_mail: Option<String>,
    /// Run this long before each event in the agent's calendars, such as 30m
    #[arg(long, value_name = "DURATION")]
    pub before_event: Option<String>,
}

impl Trigger {
    pub fn is_given(&self) -> bool {
        self.watch.is_some() || self.on_mail.is_some() || self.before_event.is_some()
    }

    pub(crate) fn watch(&self) -> Result<Option<Watch>, Invalid> {
        Ok(Some(match (self.watch.as_deref().map(str::trim), &self.on_mail, &self.before_event) {
            (None | Some(""), None, None) => return Ok(None),
            (Some(command), None, None) if command.len() > 4096 || command.contains(is_hidden) => {
                return Err("a watch's command has at most 4 KiB, all of which can be seen".into());
            }
            (Some(command), None, None) => Watch::Command { command: command.replace("\r\n", "\n") },
            (None, Some(filter), None) => {
                if filter.parse::<Query>()?.names_a_folder() {
                    return Err("a watch looks at the inbox alone, so its search takes no in:".into());
                }
                Watch::Mail { filter: filter.trim().to_owned() }
            }
            (None, None, Some(before)) => match base::units::seconds(before)? {
                seconds @ 60..=2_592_000 => Watch::Event { seconds },
                _ => return Err("a run can come from a minute to 30 days before an event".into()),
            },
            _ => return Err("a watch looks at one thing: a command, new mail, or coming events".into()),
        }))
    }
}

impl Watch {
    /// The seconds between its looks if no timing is given.
    pub(crate) fn usual_interval(&self) -> Option<u32> {
        self.needs().map(|_| 300)
    }

    pub(crate) fn needs(&self) -> Option<Kind> {
        match self {
            Self::Command { .. } => None,
            Self::Mail { .. } => Some(Kind::Mail),
            Self::Event { .. } => Some(Kind::Calendar),
        }
    }

    pub(crate) fn check(&self, text: &str, timing: &Timing) -> Result<(), Invalid> {
        if matches!(timing, Timing::Once { .. }) {
            return Err("a watch looks again and again. Give it an interval or a cron expression".into());
        }
        if command(text).is_some() {
            return Err("a watch's task is for the model, so it can't start with !".into());
        }
        Ok(())
    }

    /// To follow the words for its timing.
    pub fn words(&self) -> String {
        match self {
            Self::Command { command } => format!("if `{command}` prints something new"),
            Self::Mail { filter } if filter.is_empty() => "if there is new mail".to_owned(),
            Self::Mail { filter } => format!("if new mail matches {filter}"),
            Self::Event { seconds } => {
                let (number, unit) = largest_unit(*seconds);
                format!("if an event starts within {}", count(number as usize, unit))
            }
        }
    }
}

/// What a watch has seen so far. This is the stored format.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Seen {
    pub output: Option<String>,
    pub inboxes: HashMap<ConnectionId, InboxPosition>,
    /// The coming events that have had their run, each by its id and its start.
    pub events: HashMap<ConnectionId, BTreeSet<String>>,
    /// Looks in a row that have failed, and why the last one did.
    pub failures: u32,
    pub failure: Option<String>,
}
