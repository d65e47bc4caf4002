//! One run of a machine's process: bringing it up, and the two ways of bringing it down.

use std::io;
use std::sync::Arc;

use base::ids::{Digest, MachineId, UserId};
use base::sys::{blocking, durable};
use store::Time;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::admission::Place;
use super::disks::share::Share;
use super::folder::{Folder, SKILLS_VOLUME, SYSTEM_DISK};
use super::guest::Guest;
use super::image::{ImageId, Recipe};
use super::launcher::{Exited, Launch, Limits, Process};
use super::outside::Outside;
use super::room::Size;
use super::settings::LEAST_MEMORY_MIB;
use super::snapshot::{self, Claim, Draft};
use super::space::require_disk;
use super::stopwatch::{Stopwatch, Transition};
use super::task::Activity;
use super::{Boot, Error, Machines, Settings, record};

/// A boot writes to the disks' journals, and a first one makes the disks.
const ROOM_TO_START: u64 = 16 << 20;

/// What a machine is started with.
pub struct Plan {
    pub machines: Machines,
    pub id: MachineId,
    pub outside: Arc<dyn Outside>,
    pub owner: UserId,
    hostname: String,
    recipe: Recipe,
    image: ImageId,
    pub settings: Settings,
    /// `settings` has what it is given, which may be less.
    set_memory_mib: u32,
    pub has_failed: bool,
    /// What it is first told that it may write.
    pub disk_share: Share,
    volume_edition: u32,
    shared_volume: Option<Digest>,
}

impl Plan {
    /// Pins the machine to an image when it first starts, because an overlay's lower layer must never change under it.
    pub async fn make(machines: &Machines, id: &MachineId, outside: Arc<dyn Outside>) -> Result<Self, Error> {
        let (record, shared) = (machines.record(id).await?, &machines.0);
        let images = machines.images_of(record.recipe);
        // Nothing is installed in a browser's machine, so it can always have the newest Chromium.
        let pinned =
            record.image.filter(|image| record.recipe != Recipe::Browser || images.built().as_ref() == Some(image));
        let image = match pinned {
            Some(image) if shared.images.has(&image) => image,
            Some(image) => {
                return Err(Error::CannotStart(format!(
                    "its image, {}, is missing from the images folder. Put it back, or rebuild the machine",
                    image.short()
                )));
            }
            None => {
                let (image, folder) = (images.current().await?, machines.folder(id));
                if record.recipe == Recipe::Browser {
                    blocking(move || durable::remove(&folder.disk(SYSTEM_DISK)))
                        .await
                        .map_err(|error| Error::CannotStart(error.to_string()))?;
                }
                let (id, pinned) = (id.clone(), image.clone());
                shared.store.write(move |db| record::set_image(db, &id, Some(&pinned))).await?;
                machines.settle_images().await;
                image
            }
        };
        Ok(Self {
            machines: machines.clone(),
            id: id.clone(),
            outside,
            owner: record.owner,
            hostname: record.hostname,
            recipe: record.recipe,
            image,
            set_memory_mib: record.settings.memory_mib,
            settings: record.settings,
            disk_share: Share::Unlimited,
            has_failed: record.failure.is_some(),
            volume_edition: record.volume_edition,
            // Without it the machine is still good for everything else.
            shared_volume: record.shared_volume.filter(|id| machines.has_volume(id)),
        })
    }

    /// Waits for memory, and makes the plan as small as the room that it is given.
    pub async fn wait_for_room(&mut self, activity: &watch::Sender<Activity>) -> Result<Place, Error> {
        self.machines.check_disk_quota_at_start(&self.id, &self.owner).await?;
        let mut wants = Size { memory_mib: self.settings.memory_mib, processes: self.settings.processes };
        // A machine that started small wakes as small, because another size would lose its processes.
        let (folder, set_memory_mib) = (self.machines.folder(&self.id), self.set_memory_mib);
        if let Some(memory_mib) = blocking(move || Ok(snapshot::memory_mib(&folder, set_memory_mib))).await? {
            wants.memory_mib = memory_mib;
        }
        let mut limit = self.machines.running_limit(&self.owner).await?;
        // A browser runs beside the machine that drives it, which may have all of the quota. So one can pass that.
        if self.recipe == Recipe::Browser {
            wants.memory_mib = wants.memory_mib.min((limit.memory_mib / 2).max(LEAST_MEMORY_MIB));
            wants.processes = wants.processes.min(limit.processes / 2);
            limit = limit.plus(wants);
        }
        let (place, size) = self.machines.admit(&self.id, &self.owner, wants, limit, activity).await?;
        self.settings.memory_mib = size.memory_mib.max(LEAST_MEMORY_MIB);
        self.settings.processes = size.processes;
        self.disk_share = self.machines.disk_share();
        Ok(place)
    }

    pub async fn prepare_files(&self, folder: &Folder) -> Result<Claim, Error> {
        let shared = &self.machines.0;
        // The reserve does not hold a start back, because deleting files is the way out of a full disk.
        require_disk(&shared.setup.machines, ROOM_TO_START, 0)
            .map_err(|error| Error::CannotStart(error.to_string()))?;
        let (folder, image, settings) = (folder.clone(), self.image.clone(), self.settings.clone());
        let prepare = blocking(move || {
            folder.prepare(settings.disk_mib)?;
            snapshot::claim(&folder, &image, &settings, Time::now())
        });
        let prepare = async {
            self.machines.update_volume(&self.id, self.volume_edition).await?;
            prepare.await
        };
        prepare.await.map_err(|error| {
            self.machines.count_failure(&self.id, error.to_string());
            Error::CannotStart(error.to_string())
        })
    }

    pub fn launch(&self, is_restoring: bool) -> Process {
        let Self { machines, id, image, settings, shared_volume, .. } = self;
        let limits = Limits { cpus: settings.vcpus, memory_mib: settings.memory_mib, processes: settings.processes };
        let launch = Launch {
            machine: id.clone(),
            image: image.clone(),
            shared_volume: shared_volume.clone(),
            limits,
            is_restoring,
        };
        machines.0.launcher.run(machines.0.driver.task(launch))
    }

    /// Returns when the guest has answered, and has had its clock set.
    pub async fn bring_up(
        &self,
        process: &mut Process,
        folder: &Folder,
        boot: &Boot,
        restoring: bool,
        watch: &mut Stopwatch,
    ) -> io::Result<Guest> {
        let (driver, patience) = (&self.machines.0.driver, self.machines.0.options.patience);
        let volumes = [("skills", folder.file(SKILLS_VOLUME).exists()), ("harness", self.shared_volume.is_some())];
        let volumes: Vec<_> = volumes.into_iter().filter_map(|(name, is_there)| is_there.then_some(name)).collect();
        let start = async {
            let start = async {
                match driver.snapshots().filter(|_| restoring) {
                    Some(snapshots) => snapshots.restore(process, folder, watch).await,
                    None => driver.boot(process, folder, &self.settings, &volumes, watch).await,
                }
            };
            let (channel, setup) = tokio::join!(start, self.outside.setup(boot));
            let guest = Guest::new(channel?, patience);
            if let Some(fault) = guest
                .greet(&self.hostname, &self.settings, self.disk_share.room(), setup)
                .await
                .map_err(io::Error::other)?
            {
                tracing::warn!("it has no network, for which its kernel needs nftables with NAT: {fault}");
            }
            watch.lap("guest");
            io::Result::Ok(guest)
        };
        let too_slow = |_| io::Error::other(format!("it did not answer within {} s", patience.as_secs()));
        timeout(patience, start).await.map_err(too_slow)?
    }
}

pub struct Instance {
    pub plan: Plan,
    pub process: Process,
    pub guest: Guest,
    pub boot: Boot,
    pub _calls: AbortOnDropHandle<()>,
    /// Its share of the memory budget.
    pub _place: Place,
}

impl Instance {
    /// A browser's snapshot would hold, in clear, the passwords that have been typed in it.
    pub fn can_suspend(&self) -> bool {
        self.plan.recipe != Recipe::Browser && self.plan.machines.0.driver.snapshots().is_some()
    }

    /// A guest that does not take it is condemned, or has died.
    pub async fn refresh(&self) {
        let _ = self.guest.set_up(self.plan.outside.setup(&self.boot).await).await;
    }

    pub async fn shut_down(mut self) {
        let mut watch = Stopwatch::start();
        let orderly = async {
            let _ = self.guest.shut_down().await;
            self.process.exited().await
        };
        if timeout(self.plan.machines.0.options.patience, orderly).await.is_err() {
            tracing::warn!("it did not shut down when asked, and is killed");
            self.process.kill().await;
        }
        watch.lap("shut down");
        self.plan.machines.record_timing(&self.plan.id, watch.finish(Transition::Stop)).await;
    }

    /// The disks are synced first, so if no snapshot comes of this, only the processes are lost.
    pub async fn suspend(mut self, folder: &Folder) {
        let (mut watch, Plan { machines, id, image, settings, set_memory_mib, .. }) = (Stopwatch::start(), self.plan);
        let save = async {
            let snapshots = machines.0.driver.snapshots().ok_or(io::ErrorKind::Unsupported)?;
            self.guest.sync().await.map_err(io::Error::other)?;
            watch.lap("sync");
            require_disk(
                &machines.0.setup.machines,
                u64::from(settings.memory_mib) << 20,
                machines.0.options.disk_reserve,
            )?;
            let draft = Draft::create(folder)?;
            // All of the guest's memory is written out, which takes the longer the more it has.
            timeout(machines.0.options.patience * settings.memory_mib.div_ceil(1024), snapshots.save(folder)).await??;
            watch.lap("snapshot");
            io::Result::Ok(draft)
        };
        let draft = save.await;
        self.process.kill().await;
        drop(self._calls);
        watch.lap("exit");

        let folder = folder.clone();
        let keep = move || {
            draft?
                .keep(&folder, &image, &settings, set_memory_mib, self.boot.token, Time::now())
                .inspect_err(|_| drop(snapshot::discard(&folder)))
        };
        match blocking(keep).await {
            Ok(()) => {
                watch.lap("compact");
                machines.record_timing(&id, watch.finish(Transition::Suspend)).await;
            }
            Err(error) => {
                tracing::warn!("it is off, and will boot cold, because no snapshot could be made: {error}");
            }
        }
    }
}

pub fn with_console(reason: &str, exited: &Exited) -> String {
    let lines: Vec<_> = exited.console.lines().filter(|line| !line.trim().is_empty()).collect();
    if lines.is_empty() {
        return reason.to_owned();
    }
    format!("{reason}. Its last words:\n{}", lines[lines.len().saturating_sub(12)..].join("\n"))
}
