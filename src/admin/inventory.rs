//! Every user's machines.

use auth::User;
use base::ids::{MachineId, Name};
use base::sys::blocking;
use machine::{State, Status};
use rusqlite::Row;
use serde::{Deserialize, Serialize};
use store::{Json, Sql, Time};

use super::{Console, Error, Result};

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct MachineRow {
    pub id: MachineId,
    pub user: Name,
    /// Null for a browser's.
    pub agent: Option<Name>,
    pub state: State,
    pub failure: Option<String>,
    pub vcpus: u32,
    pub memory_mib: u32,
    /// Of its disks, its snapshot and its checkpoints.
    pub disk_used_bytes: u64,
    /// When it last booted or woke, and how long that took.
    pub started_at: Option<Time>,
    pub start_ms: Option<f64>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize, clap::ValueEnum, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum MachineAction {
    Start,
    Suspend,
    Stop,
}

impl Console {
    /// Those that are awake first, and then those that have failed.
    pub async fn machines(&self, offset: u32, limit: u32) -> Result<Vec<MachineRow>> {
        let sql = "SELECT m.id, users.name, agents.name FROM machines m
            JOIN users ON users.id = m.owner_id LEFT JOIN agents ON machine_id = m.id
            ORDER BY m.id NOT IN (SELECT value FROM json_each(?)), failure IS NULL,
                users.name, agents.name NULLS LAST, m.id
            LIMIT ? OFFSET ?";
        let values = (Json(self.parts.machines.awake()), limit, offset);
        let listed: Vec<(MachineId, Name, Option<Name>)> =
            self.parts.store.read(move |db| db.all(sql, values, |row: &Row| row.try_into())).await?;
        let machines = self.parts.machines.clone();
        let mut statuses = machines.statuses(listed.iter().map(|(id, ..)| id.clone()).collect()).await?;
        let row = move |(id, user, agent): (MachineId, Name, Option<Name>)| {
            let (Status { state, failure, settings, .. }, last_start) = statuses.remove(&id)?;
            let (started_at, start_ms) = last_start.map(|last| (last.at, last.ms)).unzip();
            Some(MachineRow {
                disk_used_bytes: machines.bytes_used(&id),
                id,
                user,
                agent,
                state,
                // After its first line comes the machine's console, which is its owner's.
                failure: failure.and_then(|failure| failure.lines().next().map(str::to_owned)),
                vcpus: settings.vcpus,
                memory_mib: settings.memory_mib,
                started_at,
                start_ms,
            })
        };
        Ok(blocking(move || Ok(listed.into_iter().filter_map(row).collect())).await?)
    }

    pub async fn act_on(&self, by: &User, id: &str, action: MachineAction) -> Result<()> {
        let (machines, id) = (&self.parts.machines, id.parse::<MachineId>().map_err(|_| Error::NoSuchMachine)?);
        machines.status(&id).await?;
        let (by, machine) = (by.id.clone(), id.clone());
        let what = format!("{action:?}_machine").to_lowercase();
        self.parts.store.write(move |db| audit::record_about_machine(db, &by, &what, &machine)).await?;
        match action {
            MachineAction::Start => drop(machines.start(&id).await?),
            MachineAction::Suspend => machines.suspend(&id).await,
            MachineAction::Stop => machines.stop(&id).await,
        }
        Ok(())
    }
}
