//! A viewer: a small machine that lives for a moment, to show what is in a clone. So the host never looks inside one.
//!
//! It boots from a copy of the clone, with no services and no way out. Nothing that it does reaches the clone.

use std::fs;
use std::io;
use std::sync::Arc;

use base::ids::{CloneId, MachineId};
use base::sys::{blocking, durable, spawn};
use ingle_guest::protocol::Setup;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::disks::{CloneError, clones};
use crate::folder::{DATA_DISK, Folder, NOTES_APART, VIEWER, WRITTEN_BY_VM};
use crate::guest::Guest;
use crate::instance::with_console;
use crate::launcher::{Launch, Limits, Process};
use crate::outside::{Boot, NoOutside, listen};
use crate::settings::{LEAST_DISK_MIB, LEAST_MEMORY_MIB};
use crate::stopwatch::Stopwatch;
use crate::{Error, Machines, Settings};

/// On the whole box. They are outside the memory budget, and further ones wait.
pub const MOST_VIEWERS: usize = 4;

pub struct Viewer {
    pub guest: Guest,
    files: Files,
    _calls: AbortOnDropHandle<()>,
}

/// What has to be cleared away, in this order.
struct Files {
    process: Option<Process>,
    folder: Folder,
    room: Arc<OwnedSemaphorePermit>,
}

impl Drop for Files {
    fn drop(&mut self) {
        let (process, folder, room) = (self.process.take(), self.folder.clone(), self.room.clone());
        spawn(async move {
            if let Some(mut process) = process {
                process.kill().await;
            }
            if let Err(error) = blocking(move || folder.remove()).await {
                tracing::warn!("can't remove a viewer's files: {error}");
            }
            drop(room);
        });
    }
}

impl Machines {
    pub async fn view(&self, id: &MachineId, clone: &CloneId) -> Result<Viewer, Error> {
        self.start_viewer(id, clone, self.room_for_viewers(1).await?).await
    }

    pub async fn view_both(&self, id: &MachineId, clones: [&CloneId; 2]) -> Result<[Viewer; 2], Error> {
        // Together, so that two callers can't each wait for the other's.
        let room = self.room_for_viewers(2).await?;
        let [one, other] = clones.map(|clone| self.start_viewer(id, clone, room.clone()));
        Ok(tokio::try_join!(one, other)?.into())
    }

    async fn room_for_viewers(&self, count: u32) -> Result<Arc<OwnedSemaphorePermit>, Error> {
        Ok(Arc::new(self.0.viewers.clone().acquire_many_owned(count).await.map_err(|_| Error::Stopped)?))
    }

    async fn start_viewer(
        &self,
        id: &MachineId,
        clone: &CloneId,
        room: Arc<OwnedSemaphorePermit>,
    ) -> Result<Viewer, Error> {
        let clone = self.bootable_clone(id, clone).await?;
        let (image, own_id) = (clone.image().clone(), MachineId::random());
        let files = Files { process: None, folder: self.folder(&own_id), room };
        let mut files = self
            .with_disks(id, move |original, _| {
                let folder = &files.folder;
                durable::create_private_folder(&folder.file(""))?;
                fs::write(folder.file(VIEWER), "")?;
                if original.file(WRITTEN_BY_VM).try_exists()? {
                    fs::write(folder.file(WRITTEN_BY_VM), "")?;
                }
                clones::copy_disks(&clone.path, folder.disks()).map_err(CloneError::copying)?;
                folder.prepare(LEAST_DISK_MIB)?;
                Ok(files)
            })
            .await?;

        let settings = Settings { vcpus: 1, memory_mib: LEAST_MEMORY_MIB, services: false, ..Settings::default() };
        let (driver, patience) = (&self.0.driver, self.0.options.patience);
        let boot = Boot { machine: own_id.clone(), token: String::new() };
        let _calls = listen(Arc::new(NoOutside), boot, &files.folder, patience)?;
        let limits = Limits { cpus: settings.vcpus, memory_mib: settings.memory_mib, processes: settings.processes };
        let launch = Launch { machine: own_id, image, shared_volume: None, limits, is_restoring: false };
        let process = files.process.insert(self.0.launcher.run(driver.task(launch)));
        let start = async {
            let channel = driver.boot(process, &files.folder, &settings, &[], &mut Stopwatch::start()).await?;
            let guest = Guest::new(channel, patience);
            guest.greet("viewer", &settings, None, Setup::default()).await.map_err(io::Error::other)?;
            io::Result::Ok(guest)
        };
        match timeout(patience, start).await.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(guest) => Ok(Viewer { guest, files, _calls }),
            Err(error) => Err(Error::CannotStart(with_console(&error.to_string(), &process.kill().await))),
        }
    }

    /// Takes the copy of the memory out of the clones that have one, which are those of disks from the first release.
    pub async fn erase_notes_in_clones(&self, id: &MachineId) -> Result<(), Error> {
        let list = self.with_disks(id, |folder, _| Ok(clones::list(folder.disks())?));
        for clone in list.await?.into_iter().filter(|clone| !clone.path.join(NOTES_APART).exists()) {
            // A guest does that whenever it boots.
            let Viewer { guest, mut files, _calls } = self.view(id, &clone.id).await?;
            guest.sync().await?;
            if let Some(process) = &mut files.process {
                let _ = guest.shut_down().await;
                let _ = timeout(self.0.options.patience, process.exited()).await;
                process.kill().await;
            }
            let swap = self.with_disks(id, move |folder, _| {
                if let Ok(clone) = clones::find(&folder, &clone.id) {
                    // The kernel has finished with the disk once this lock is given.
                    fs::File::open(files.folder.disk(DATA_DISK))?.lock_shared()?;
                    durable::publish(&files.folder.disk(DATA_DISK), &clone.path.join(DATA_DISK))?;
                    durable::write(&clone.path.join(NOTES_APART), b"", 0o600)?;
                }
                drop(files);
                Ok(())
            });
            swap.await?;
        }
        Ok(())
    }
}
