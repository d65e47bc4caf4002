//! Backups: one encrypted archive of all that lasts, taken while agents work, and put back on an empty box.
//!
//! An archive is a gzipped tar file in age's encryption, so it can be opened without Ingle.

pub mod archive;
mod carry_over;
pub mod cipher;
mod gather;
pub mod hold;
mod nightly;
mod progress;
pub mod restore;
mod root_folder;
pub mod seal;
mod shelf;

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use agent::Agents;
use base::ids::{Digest, Invalid, UserId};
use machine::Machines;
use recall::Recall;
use rusqlite::{Row, params};
use serde::{Deserialize, Serialize};
use store::{Json, Sql, Store, Time, value};
use tokio::sync::{Mutex, OwnedMutexGuard, watch};
use tokio_util::sync::CancellationToken;
use vault::Vault;

pub use self::gather::STAGE;
pub use self::nightly::{NewNightly, Nightly};
use self::progress::Progress;
pub use self::root_folder::nightly_folder;

const KEPT_RUNS: u32 = 100;

/// Begins the name of the folder to which a restore moves the data that was there.
pub const REPLACED: &str = "ingle.replaced-";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("a backup is being taken already")]
    Running,
    #[error("nightly backups are not set up. `ingle nightly set` does that, on the server itself")]
    NotSetUp,
    #[error("the server is stopping")]
    Stopping,
    #[error("it was cancelled")]
    Cancelled,
    #[error("the backup can't be opened: {0}")]
    Locked(&'static str),
    #[error("the backup is cut off or damaged ({0})")]
    Damaged(String),
    #[error("the backup has something in it that Ingle would never write: {0}")]
    Foreign(String),
    #[error("the backup is from a newer Ingle ({0}). Upgrade Ingle")]
    Newer(String),
    #[error("{}", hold::EXPLANATION)]
    Held,
    #[error("the disk is full")]
    Full,
    #[error("nothing was saved, because the disks of {machine} could not be backed up: {why}")]
    Incomplete { machine: String, why: String },
    #[error(transparent)]
    Io(io::Error),
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error(transparent)]
    Agent(#[from] agent::Error),
    #[error(transparent)]
    Machine(#[from] machine::Error),
    #[error(transparent)]
    Remote(#[from] memory::Error),
    #[error(transparent)]
    Store(#[from] store::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::Full,
            _ => Self::Io(error),
        }
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, Copy)]
pub struct Scope {
    pub has_disks: bool,
    /// For machines that are busy.
    pub patience: Duration,
}

/// One backup that has been tried.
#[derive(Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = BackupRun)]
pub struct Run {
    pub at: Time,
    /// It goes where the nightly ones are kept.
    pub nightly: bool,
    /// Somebody asked for it.
    #[serde(default)]
    pub by_hand: bool,
    /// What it is doing, while it is being taken.
    #[serde(default)]
    pub doing: Option<String>,
    /// Null while it is being taken.
    pub outcome: Option<Outcome>,
}

/// This is the stored format.
#[derive(Default, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default)]
#[schema(as = BackupOutcome)]
pub struct Outcome {
    pub failure: Option<String>,
    /// Of a nightly one.
    pub place: Option<String>,
    pub bytes: u64,
    /// The machines whose disks are not in it, each with why.
    /// Only a backup by an earlier version of Ingle left any out.
    pub left_out: Vec<String>,
}

pub struct Parts {
    pub data: PathBuf,
    pub store: Store,
    pub vault: Vault,
    pub agents: Agents,
    pub recall: Recall,
    pub machines: Machines,
    pub closing: CancellationToken,
}

#[derive(Clone)]
pub struct Backups(Arc<Shared>);

struct Shared {
    parts: Parts,
    one_at_a_time: Arc<Mutex<()>>,
    changes: watch::Sender<()>,
    progress: Progress,
}

/// The right to take a backup. Only one exists at a time, and its backup already has a row in `backups`.
pub struct Permit {
    backups: Backups,
    row: i64,
    _alone: OwnedMutexGuard<()>,
}

impl Backups {
    pub async fn open(parts: Parts) -> Result<Self> {
        base::sys::durable::remove(&parts.data.join(gather::STAGE))?;
        let cut_off =
            Outcome { failure: Some("the server stopped in the middle of it".to_owned()), ..Outcome::default() };
        let close = parts.store.write(move |db| {
            let were_nightly = db.all(
                "UPDATE backups SET outcome = ? WHERE outcome IS NULL RETURNING is_nightly",
                [Json(&cut_off)],
                value,
            )?;
            if were_nightly.contains(&true) { nightly::tell_admins(db, &cut_off) } else { Ok(()) }
        });
        close.await?;
        if parts.store.read(|db| hold::unconfirmed(db)).await?.is_some() {
            tracing::warn!("{}", hold::EXPLANATION);
        }
        Ok(Self(Arc::new(Shared {
            parts,
            one_at_a_time: Arc::default(),
            changes: watch::Sender::default(),
            progress: Progress::default(),
        })))
    }

    pub async fn unconfirmed_restore(&self) -> Result<Option<hold::UnconfirmedRestore>> {
        Ok(self.0.parts.store.read(|db| hold::unconfirmed(db)).await?)
    }

    /// Refuses a secret that came from a backup which has yet to be confirmed.
    pub async fn require_not_held(&self, secret: &str) -> Result<()> {
        let digest = Digest::of(secret);
        if self.0.parts.store.read(move |db| hold::is_held(db, digest.as_str())).await? {
            return Err(Error::Held);
        }
        Ok(())
    }

    /// The latest first.
    pub async fn runs(&self) -> Result<Vec<Run>> {
        let doing = self.0.progress.doing();
        let parse = move |row: &Row| {
            let outcome = row.get::<_, Option<Json<Outcome>>>(3)?.map(|Json(outcome)| outcome);
            let doing = outcome.is_none().then(|| doing.clone());
            Ok(Run { at: row.get(0)?, nightly: row.get(1)?, by_hand: row.get(2)?, doing, outcome })
        };
        let sql = "SELECT at, is_nightly, is_by_hand OR NOT is_nightly, outcome FROM backups ORDER BY id DESC";
        Ok(self.0.parts.store.read(move |db| db.all(sql, [], parse)).await?)
    }

    /// Ends the backup that is being taken, if there is one. Nothing of it is kept.
    pub fn cancel(&self) {
        self.0.progress.cancel();
    }

    /// `taker` is who is taking it away, unless it is a nightly one.
    pub async fn begin(&self, taker: Option<UserId>, is_by_hand: bool) -> Result<Permit> {
        let _alone = self.0.one_at_a_time.clone().try_lock_owned().map_err(|_| Error::Running)?;
        self.0.progress.begin();
        let insert = self.0.parts.store.write(move |db| {
            taker.iter().try_for_each(|taker| audit::record(db, taker, "take_backup", "through the local socket"))?;
            db.run("DELETE FROM backups WHERE id <= (SELECT max(id) FROM backups) - ?", [KEPT_RUNS])?;
            db.run(
                "INSERT INTO backups (id, at, is_nightly, is_by_hand, outcome)
                VALUES (NULL, ?, ?, ?, NULL)",
                params![Time::now(), taker.is_none(), is_by_hand],
            )?;
            Ok(db.last_insert_rowid())
        });
        Ok(Permit { backups: self.clone(), row: insert.await?, _alone })
    }
}

impl Permit {
    /// Writes the archive, unencrypted. Says whether that went well: if not, [`Backups::runs`] says why.
    pub async fn write_to(self, output: impl Write + Send + 'static, scope: Scope) -> bool {
        let write = move |backups: &Backups| {
            let mut output = Counted::new(output);
            backups.gather(&mut output, scope)?;
            Ok(Outcome { bytes: output.bytes, ..Outcome::default() })
        };
        self.finish(write).await
    }

    /// Runs `work` on a thread of its own, and records what comes of it.
    async fn finish(self, work: impl FnOnce(&Backups) -> Result<Outcome> + Send + 'static) -> bool {
        let (backups, row) = (self.backups.clone(), self.row);
        let outcome = tokio::task::spawn_blocking(move || work(&backups))
            .await
            .unwrap_or_else(|error| Err(io::Error::from(error).into()));
        let was_cancelled = self.backups.0.progress.is_cancelled();
        let outcome = outcome.unwrap_or_else(|error| {
            let error = if was_cancelled { Error::Cancelled } else { error };
            tracing::error!("a backup failed: {error}");
            Outcome { failure: Some(error.to_string()), ..Outcome::default() }
        });
        let went_well = outcome.failure.is_none();
        let record = self.backups.0.parts.store.write(move |db| {
            let is_nightly = db.first(
                "UPDATE backups SET outcome = ? WHERE id = ? RETURNING is_nightly",
                params![Json(&outcome), row],
                value,
            )?;
            if is_nightly == Some(true) && !was_cancelled { nightly::tell_admins(db, &outcome) } else { Ok(()) }
        });
        let _ = record.await.inspect_err(|error| tracing::error!("a backup could not be put on record: {error}"));
        went_well
    }
}

struct Counted<W> {
    inner: W,
    bytes: u64,
}

impl<W> Counted<W> {
    fn new(inner: W) -> Self {
        Self { inner, bytes: 0 }
    }
}

impl<W: Write> Write for Counted<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.inner.write(bytes).inspect(|length| self.bytes += *length as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
