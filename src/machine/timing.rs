//! The `timings` table, which keeps the latest of each machine's.

use base::ids::MachineId;
use rusqlite::{Connection, params};
use store::{Json, Sql, value};

use super::stopwatch::Timing;
use super::{Error, Machines};

const KEPT: u32 = 100;

pub(super) fn last_start(db: &Connection, id: &MachineId) -> rusqlite::Result<Option<Timing>> {
    let sql =
        "SELECT timing FROM timings WHERE machine_id = ? AND timing ->> 'kind' IN ('boot', 'wake') ORDER BY id DESC";
    Ok(db.first(sql, [id], value)?.map(|Json(timing)| timing))
}

impl Machines {
    /// The newest first.
    pub async fn timings(&self, id: &MachineId) -> Result<Vec<Timing>, Error> {
        let (sql, id) = ("SELECT timing FROM timings WHERE machine_id = ? ORDER BY id DESC", id.clone());
        let timings = self.0.store.read(move |db| db.all(sql, [id], value)).await?;
        Ok(timings.into_iter().map(|Json(timing)| timing).collect())
    }

    pub async fn last_start(&self, id: &MachineId) -> Result<Option<Timing>, Error> {
        let id = id.clone();
        Ok(self.0.store.read(move |db| last_start(db, &id)).await?)
    }

    pub(super) async fn record_timing(&self, id: &MachineId, timing: Timing) {
        tracing::info!("{} took {:.0} ms", format!("{:?}", timing.kind).to_lowercase(), timing.ms);
        let machine = id.clone();
        let write = self.0.store.write(move |db| {
            db.run(
                "INSERT INTO timings (id, machine_id, timing) SELECT NULL, id, ? FROM machines WHERE id = ?",
                params![Json(timing), machine],
            )?;
            let sql = "DELETE FROM timings WHERE id IN
                (SELECT id FROM timings WHERE machine_id = ? ORDER BY id DESC LIMIT -1 OFFSET ?)";
            db.run(sql, params![machine, KEPT])
        });
        if let Err(error) = write.await {
            tracing::warn!("can't record its time: {error}");
        }
    }
}
