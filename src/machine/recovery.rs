//! Clearing up at the server's start, after a run that may have ended at any point.

use std::collections::HashSet;

use base::ids::MachineId;
use base::sys::{durable, spawn};

use crate::launcher::Setup;
use crate::{Error, Machines, disks, folder, record};

impl Machines {
    /// Finishes what the last run of the server left undone. The supervisor must have been started.
    pub async fn recover(&self) -> Result<(), Error> {
        self.shed_surplus_snapshots().await;
        // One that went down with the server was not wiped then.
        for id in self.0.store.read(|db| record::disposable(db)).await? {
            self.suspend(&id).await;
        }
        // It reads the manifest of every clone, which nobody need wait for.
        let machines = self.clone();
        spawn(async move { machines.settle_images().await });
        Ok(())
    }
}

/// Folders that belong to no machine are reported, not removed: a database that was lost or put back must not cost anyone
/// their disks.
pub(super) fn sweep(setup: &Setup, known: &HashSet<MachineId>) -> std::io::Result<()> {
    for entry in std::fs::read_dir(&setup.machines)? {
        let entry = entry?;
        let id = entry.file_name().to_string_lossy().parse().ok();
        match id.map(|id| (known.contains(&id), setup.folder(&id))) {
            Some((true, folder)) => {
                folder.tidy()?;
                durable::remove(&folder.disk(folder::DRAFT))?;
                // It is tried again whenever the disks are needed.
                if let Err(error) = disks::moving::finish(&folder) {
                    tracing::error!("{}: {error}", entry.path().display());
                }
            }
            Some((false, folder)) if folder.file(folder::VIEWER).exists() => folder.remove()?,
            _ => tracing::warn!("{} belongs to no machine, and can be removed", entry.path().display()),
        }
    }
    Ok(())
}
