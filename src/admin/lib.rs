//! What an admin sees of the whole box, and does to it. Nothing here reads a conversation, a file or a memory.

mod inventory;
mod metrics;
mod people;
mod quotas;
pub mod recent_log;
mod restore;
mod retention;
mod usage;
mod vitals;

use std::path::PathBuf;
use std::sync::Arc;

use agent::Agents;
use app::{Archive, Roster};
use auth::Auth;
use backup::Backups;
use base::ids::Invalid;
use browser::Browsers;
use machine::Machines;
use schedule::Schedules;
use store::Store;
use tokio::sync::watch;

pub use self::inventory::{MachineAction, MachineRow};
pub use self::quotas::{QuotaChanges, QuotaReport, quota_of};
pub use self::restore::{Access, AccessKind, RestoreReview};
pub use self::retention::Retention;
pub use self::usage::{Amounts, UsageRow};
pub use self::vitals::{Concern, Vitals};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no such machine")]
    NoSuchMachine,
    #[error("no restore is waiting to be confirmed")]
    NothingToConfirm,
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error(transparent)]
    Auth(#[from] auth::Error),
    #[error(transparent)]
    Agent(#[from] agent::Error),
    #[error(transparent)]
    Backup(#[from] backup::Error),
    #[error(transparent)]
    Browser(#[from] browser::Error),
    #[error(transparent)]
    Schedule(#[from] schedule::Error),
    #[error(transparent)]
    Machine(#[from] machine::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Store(#[from] store::Error),
}

type Result<T, E = Error> = std::result::Result<T, E>;

pub struct Parts {
    pub data: PathBuf,
    pub store: Store,
    pub auth: Auth,
    pub agents: Agents,
    pub archive: Archive,
    pub roster: Roster,
    pub sharing: app::sharing::Sharing,
    pub backups: Backups,
    pub browsers: Browsers,
    pub machines: Machines,
    pub schedules: Schedules,
}

#[derive(Clone)]
pub struct Console {
    parts: Arc<Parts>,
    retention_changes: watch::Sender<()>,
}

impl Console {
    pub fn new(parts: Parts) -> Self {
        Self { parts: parts.into(), retention_changes: watch::Sender::default() }
    }

    /// The newest first.
    pub async fn audit(&self, offset: u32, limit: u32) -> Result<Vec<audit::Entry>> {
        Ok(self.parts.store.read(move |db| audit::list(db, offset, limit)).await?)
    }
}
