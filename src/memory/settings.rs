//! The `memories` table: what is known of a memory that is not in it.

use base::ids::AgentId;
use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};
use store::{Json, Sql, Time};

use super::chores::Chore;
use super::remote::{Remote, RemoteStatus};
use super::{Memory, Result, git, invalid};

#[derive(Debug, Clone, Copy, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default)]
#[schema(as = MemorySettings)]
pub struct Settings {
    /// The agent's changes are undone, and no timeline is kept. The user can still edit.
    pub read_only: bool,
    /// How long each level of the timeline stays in the tree, once the level above has it.
    pub raw_days: u16,
    pub hourly_days: u16,
    pub daily_days: u16,
}

impl Default for Settings {
    fn default() -> Self {
        Self { read_only: false, raw_days: 7, hourly_days: 30, daily_days: 365 }
    }
}

#[derive(Debug, Default, Serialize, Deserialize, clap::Args, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = MemorySettingsChanges)]
pub struct SettingsChanges {
    /// Undo whatever the agent changes, and keep no timeline
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    pub read_only: Option<bool>,
    /// How long the record of each turn stays
    #[arg(long, value_name = "DAYS")]
    pub raw_days: Option<u16>,
    /// How long the summary of each hour stays
    #[arg(long, value_name = "DAYS")]
    pub hourly_days: Option<u16>,
    /// How long the summary of each day stays
    #[arg(long, value_name = "DAYS")]
    pub daily_days: Option<u16>,
}

#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = MemoryStatus)]
pub struct Status {
    pub head: String,
    /// Outside the timeline.
    pub notes: i64,
    /// What the repository takes on disk, with its history.
    pub disk_bytes: i64,
    #[serde(flatten)]
    pub settings: Settings,
    /// Why the timeline could not be condensed, when that was last tried.
    pub timeline_failure: Option<String>,
    pub remote: Option<RemoteStatus>,
    /// How many notes and messages can't be found by their meaning yet. Null while search goes by words alone.
    #[serde(default)]
    pub unindexed: Option<u32>,
    /// Why they could not be indexed, when that was last tried.
    #[serde(default)]
    pub index_failure: Option<String>,
}

#[derive(Default)]
pub(super) struct Row {
    pub settings: Settings,
    /// A machine's copy of another edition is replaced without being read.
    pub edition: u32,
    pub remote: Option<Remote>,
    /// Commits that a forget has replaced. A push or a bundle that has one of them is refused.
    pub replaced: Vec<String>,
    /// How many times a forget has rewritten the history.
    pub rewrites: u32,
    /// The `StaleFiles` of `rewritten.rs`, as JSON that the vault has encrypted.
    pub stale_files: Option<Vec<u8>>,
}

fn get(db: &Connection, agent: &AgentId) -> rusqlite::Result<Row> {
    let row = db.first(
        "SELECT settings, edition, remote, replaced, rewrites, stale_files FROM memories WHERE agent_id = ?",
        [agent],
        |row: &rusqlite::Row| {
            let (Json(settings), edition, remote, Json(replaced), rewrites, stale_files) = row.try_into()?;
            let remote = Option::map(remote, |Json(remote)| remote);
            Ok(Row { settings, edition, remote, replaced, rewrites, stale_files })
        },
    );
    Ok(row?.unwrap_or_default())
}

pub(super) fn change(db: &Connection, agent: &AgentId, change: impl FnOnce(&mut Row)) -> rusqlite::Result<()> {
    let mut row = get(db, agent)?;
    change(&mut row);
    let Row { settings, edition, remote, replaced, rewrites, stale_files } = row;
    let sql = "REPLACE INTO memories (agent_id, settings, edition, remote, replaced, rewrites, stale_files)
        VALUES (?, ?, ?, ?, ?, ?, ?)";
    db.run(sql, params![agent, Json(settings), edition, remote.map(Json), Json(replaced), rewrites, stale_files])?;
    Ok(())
}

impl Memory {
    pub(super) async fn row(&self) -> Result<Row> {
        let agent = self.subject.agent.clone();
        Ok(self.parts().store.read(move |db| get(db, &agent)).await?)
    }

    pub(super) async fn change_row(&self, edit: impl FnOnce(&mut Row) + Send + 'static) -> Result<()> {
        let agent = self.subject.agent.clone();
        Ok(self.parts().store.write(move |db| change(db, &agent, edit)).await?)
    }

    pub async fn status(&self) -> Result<Status> {
        let measure = self.with(|open| {
            let notes = open.with_index(|index, _| index.totals())?.notes;
            Ok((open.repo.head()?.commit.to_string(), notes, git::disk_used(&open.repo.path) as i64))
        });
        let ((head, notes, disk_bytes), Row { settings, remote, .. }) = (measure.await?, self.row().await?);
        let (timeline_failure, replication) =
            (self.chore(Chore::Timeline).await?.failure, self.chore(Chore::Replicate).await?);
        Ok(Status {
            head,
            notes,
            disk_bytes,
            settings,
            timeline_failure,
            unindexed: self.count_unembedded().await?,
            index_failure: self.chore(Chore::Embed).await?.failure,
            remote: remote.map(|remote| remote.status(replication)),
        })
    }

    pub async fn change_settings(&self, changes: SettingsChanges) -> Result<()> {
        let SettingsChanges { read_only, raw_days, hourly_days, daily_days } = changes;
        if [raw_days, hourly_days, daily_days].into_iter().flatten().any(|days| days > 36_500) {
            return Err(invalid("a level of the timeline can be kept for 0 to 36,500 days"));
        }
        let change = self.change_row(move |Row { settings, .. }| {
            *settings = Settings {
                read_only: read_only.unwrap_or(settings.read_only),
                raw_days: raw_days.unwrap_or(settings.raw_days),
                hourly_days: hourly_days.unwrap_or(settings.hourly_days),
                daily_days: daily_days.unwrap_or(settings.daily_days),
            };
        });
        change.await?;
        self.want(Chore::Timeline, Time::now()).await
    }
}
