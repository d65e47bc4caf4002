//! Machines: computers that wake when they are needed and sleep when they are idle.
//!
//! This module knows a machine by its [`MachineId`] alone, and never what it is for. It never looks inside a disk:
//! files come and go through the [`Guest`].

mod admission;
mod backoff;
pub mod backup;
mod channel;
mod checkpoint;
mod clone_sizes;
mod clones;
pub mod comparing;
pub mod desktop;
mod disk_watch;
mod disks;
mod driver;
mod error;
mod folder;
mod guest;
pub mod image;
mod instance;
mod job;
pub mod launcher;
mod lifecycle;
mod losses;
mod memory_copy;
mod outside;
mod pins;
mod quota;
mod recipe;
pub mod record;
mod recovery;
mod replacement;
mod room;
mod running;
mod settings;
pub mod shared_volume;
mod snapshot;
mod space;
mod start;
mod status;
mod stopwatch;
mod task;
pub mod terminal;
mod tie;
mod timing;
mod uptime;
mod viewer;
pub mod volume;
mod volume_contents;
mod wiping;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use base::ids::{MachineId, UserId};
use base::sys::locks::Locks;
use base::sys::{blocking, lock};
use store::Store;
use tokio::sync::{mpsc, oneshot, watch};

use self::backoff::Failures;
pub use self::checkpoint::Checkpoint;
pub use self::disks::CloneError;
pub use self::driver::{Isolation, kvm_problem};
pub use self::error::Error;
use self::folder::Folder;
pub use self::guest::{Download, Guest, GuestError};
use self::image::{Images, Recipe};
pub use self::job::{Follower, JobEvent};
use self::launcher::{Launcher, Setup};
pub use self::lifecycle::Work;
use self::lifecycle::{Disks, Rest};
pub use self::losses::{Losses, LostFolder};
pub use self::memory_copy::Changed;
pub use self::outside::{Boot, Line, NoOutside, Outside};
pub use self::quota::{Quota, QuotaSetting, QuotaUse};
pub use self::replacement::Down;
pub use self::settings::{Changes, LEAST_MEMORY_MIB, Settings};
pub use self::status::{State, Status};
pub use self::stopwatch::{Phase, Stopwatch, Timing, Transition};
pub use self::task::Supervisor;
use self::task::{Activity, NewTask, Request, Still};
pub use self::tie::Tie;
pub use self::viewer::Viewer;

#[derive(Debug, Clone)]
pub struct Options {
    /// How long a guest has to boot, and to answer.
    pub patience: Duration,
    /// The most disk, in bytes, that all snapshots together may take.
    pub snapshot_budget: u64,
    /// The most memory that running machines may have between them.
    pub memory_budget_mib: u32,
    /// The disk, in bytes, that must stay free when a machine is copied or snapshotted. A start may use it.
    pub disk_reserve: u64,
}

/// What this module has to ask of those above it.
pub struct Hooks {
    pub work_in: fn(&rusqlite::Connection, &MachineId) -> rusqlite::Result<Work>,
    pub quota_of: fn(&rusqlite::Connection, &UserId) -> rusqlite::Result<QuotaSetting>,
}

#[derive(Clone)]
pub struct Machines(Arc<Shared>);

struct Shared {
    store: Store,
    setup: Setup,
    hooks: Hooks,
    new_tasks: mpsc::UnboundedSender<NewTask>,
    pinning: tokio::sync::Mutex<()>,
    launcher: Launcher,
    images: Images,
    desktop_images: Images,
    browser_images: Images,
    isolation: Isolation,
    driver: Arc<dyn driver::Driver>,
    options: Options,
    queue: Mutex<admission::Queue>,
    queue_changes: watch::Sender<()>,
    tasks: Mutex<Tasks>,
    terminals: terminal::Terminals,
    desktop_controls: desktop::Controls,
    /// For [`Machines::exclusive`].
    callers_locks: Locks<MachineId>,
    clone_locks: Locks<MachineId>,
    viewers: Arc<tokio::sync::Semaphore>,
}

#[derive(Default)]
struct Tasks {
    handles: HashMap<MachineId, Handle>,
    failures: HashMap<MachineId, Failures>,
    closed: bool,
}

struct Handle {
    requests: mpsc::UnboundedSender<Request>,
    activity: watch::Receiver<Activity>,
}

impl Machines {
    /// Also clears away what a crash left behind, and moves disks into the pool. No request is served until the supervisor is started.
    pub async fn open(
        store: Store,
        setup: &Setup,
        launcher: Launcher,
        isolation: Isolation,
        options: Options,
        hooks: Hooks,
    ) -> Result<(Self, Supervisor), Error> {
        let (known, own_setup) = (store.read(|db| record::ids(db)).await?, setup.clone());
        if let Err(error) = blocking(move || recovery::sweep(&own_setup, &known.into_iter().collect())).await {
            tracing::warn!("can't clear up after the last run: {error}");
        }
        let (new_tasks, tasks_to_start) = mpsc::unbounded_channel();
        let machines = Self(Arc::new(Shared {
            store,
            setup: setup.clone(),
            hooks,
            new_tasks,
            pinning: Default::default(),
            images: Images::new(setup, launcher.clone(), Recipe::Base),
            desktop_images: Images::new(setup, launcher.clone(), Recipe::Desktop),
            browser_images: Images::new(setup, launcher.clone(), Recipe::Browser),
            launcher,
            isolation,
            driver: isolation.driver(),
            queue: Mutex::default(),
            queue_changes: watch::Sender::default(),
            options,
            tasks: Mutex::default(),
            terminals: Default::default(),
            desktop_controls: Default::default(),
            callers_locks: Locks::default(),
            clone_locks: Locks::default(),
            viewers: Arc::new(tokio::sync::Semaphore::new(viewer::MOST_VIEWERS)),
        }));
        Ok((machines, Supervisor(tasks_to_start)))
    }

    pub fn isolation(&self) -> Isolation {
        self.0.isolation
    }

    pub fn memory_budget_mib(&self) -> u32 {
        self.0.options.memory_budget_mib
    }

    pub fn images(&self) -> &Images {
        &self.0.images
    }

    pub fn images_of(&self, recipe: Recipe) -> &Images {
        match recipe {
            Recipe::Base => &self.0.images,
            Recipe::Desktop => &self.0.desktop_images,
            Recipe::Browser => &self.0.browser_images,
        }
    }

    /// Starts the machine if need be. It stays up for as long as the [`Guest`] is held.
    ///
    /// The start begins with this call, whether or not the result is awaited.
    pub fn wake(&self, id: &MachineId) -> impl Future<Output = Result<Guest, Error>> + use<> {
        let (reply, guest) = oneshot::channel();
        self.send(id, Request::Wake(reply));
        async { guest.await.unwrap_or(Err(Error::Stopped)) }
    }

    /// Like [`Self::wake`], for a user who asks for just this: a machine that keeps failing is tried at once.
    pub async fn start(&self, id: &MachineId) -> Result<Guest, Error> {
        self.forgive(id);
        self.wake(id).await
    }

    /// The machine with the processes that it has, woken if it is suspended. One that is off is not started.
    pub async fn resume(&self, id: &MachineId) -> Result<Guest, Error> {
        let (reply, guest) = oneshot::channel();
        self.send(id, Request::Resume(reply));
        guest.await.unwrap_or(Err(Error::Stopped))
    }

    /// The machine, if it is up. This neither wakes it nor keeps it awake.
    pub async fn if_running(&self, id: &MachineId) -> Option<Guest> {
        let (reply, guest) = oneshot::channel();
        self.send(id, Request::Borrow(reply));
        guest.await.ok()?.ok()
    }

    /// Ends a machine whose guest has not done what it must, and returns the reason that is given.
    pub async fn condemn(&self, id: &MachineId) -> Error {
        self.resume(id).await.map_or_else(|error| error, |guest| guest.condemn(GuestError::Silent).into())
    }

    /// Returns when the machine is off and its disks are synced. A suspended one loses its snapshot.
    pub async fn stop(&self, id: &MachineId) {
        self.rest(id, Rest::Stop, Disks::WipeUnlessOpen).await;
    }

    /// Returns when the machine's process has gone. A driver that has no snapshots stops it instead.
    pub async fn suspend(&self, id: &MachineId) {
        self.rest(id, Rest::Suspend, Disks::WipeIfDone).await;
    }

    async fn rest(&self, id: &MachineId, how: Rest, disks: Disks) -> Option<Still> {
        self.forgive(id);
        let (reply, down) = oneshot::channel();
        self.send(id, Request::Rest(how, disks, reply));
        down.await.ok()
    }

    async fn hold_still(&self, id: &MachineId) -> Option<Still> {
        let (reply, still) = oneshot::channel();
        self.send(id, Request::HoldStill(reply));
        still.await.ok()
    }

    fn folder(&self, id: &MachineId) -> Folder {
        self.0.setup.folder(id)
    }

    pub fn sleep_if_idle(&self, id: &MachineId) {
        self.send(id, Request::Yield);
    }

    /// Refuses if `bytes` more would eat into the disk's reserve.
    pub fn require_disk(&self, bytes: u64) -> std::io::Result<()> {
        space::require_disk(&self.0.setup.machines, bytes, self.0.options.disk_reserve)
    }

    /// The size that its disks have now, if it has any. A change of the setting reaches them at the next start.
    pub fn disk_mib(&self, id: &MachineId) -> Option<u32> {
        self.folder(id).disk_mib()
    }

    /// Has a running machine given its [`Outside::setup`] again, before it is next handed out.
    pub fn refresh(&self, id: &MachineId) {
        self.send(id, Request::SettingsChanged);
    }

    /// To be called when [`Work`] has ended: a disposable machine that is down and has no more of it is wiped now.
    pub fn work_ended(&self, id: &MachineId) {
        self.send(id, Request::WorkEnded);
    }

    /// When to sleep applies at once, and the rest at the next cold boot.
    pub async fn configure(&self, id: &MachineId, settings: Settings) -> Result<(), Error> {
        let machine = id.clone();
        self.0.store.write(move |db| record::set_settings(db, &machine, &settings)).await?;
        self.forgive(id);
        self.send(id, Request::SettingsChanged);
        Ok(())
    }

    /// Stops a machine whose record has been deleted, and removes its files.
    pub async fn discard(&self, id: &MachineId) {
        self.stop(id).await;
        let (folder, alone) = (self.folder(id), self.0.clone_locks.lock(id).await);
        if let Err(error) = blocking(move || folder.remove()).await {
            tracing::warn!(machine = %id, "can't remove its files: {error}");
        }
        drop(alone);
        self.give_room_back().await;
        self.settle_images().await;
    }

    /// Suspends every machine, and lets none start again.
    pub async fn close(&self) {
        let running: Vec<_> = {
            let mut tasks = lock(&self.0.tasks);
            tasks.closed = true;
            tasks.handles.keys().cloned().collect()
        };
        futures_util::future::join_all(running.iter().map(|id| self.suspend(id))).await;
    }

    /// Done at the start and after each suspend, and not by a timer, which a sleeping box would pay for.
    async fn shed_surplus_snapshots(&self) {
        let (setup, budget) = (self.0.setup.clone(), self.0.options.snapshot_budget);
        let survey = blocking(move || {
            let ids = std::fs::read_dir(&setup.machines)?
                .flatten()
                .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
            let snapshots = ids.filter_map(|id| snapshot::age_and_size(&setup.folder(&id)).map(|about| (id, about)));
            Ok(snapshot::surplus(snapshots.collect(), budget, store::Time::now()))
        });
        for id in survey.await.unwrap_or_default() {
            tracing::info!(machine = %id, "its snapshot has expired or is over the budget, so it will boot cold");
            self.send(&id, Request::ShedSnapshot);
        }
    }

    fn allow_start(&self, id: &MachineId) -> Result<(), Error> {
        lock(&self.0.tasks).failures.get(id).map_or(Ok(()), |failures| failures.allow_start(Instant::now()))
    }

    fn count_failure(&self, id: &MachineId, reason: String) {
        let failures = &mut lock(&self.0.tasks).failures;
        let run = Failures::after(failures.remove(id), reason, Instant::now());
        failures.insert(id.clone(), run);
    }

    fn forgive(&self, id: &MachineId) {
        lock(&self.0.tasks).failures.remove(id);
    }

    async fn record(&self, id: &MachineId) -> Result<record::Record, Error> {
        let id = id.clone();
        self.0.store.read(move |db| record::get(db, &id)).await?.ok_or(Error::Deleted)
    }

    fn send(&self, id: &MachineId, request: Request) {
        let mut tasks = lock(&self.0.tasks);
        if tasks.closed && matches!(request, Request::Wake(_) | Request::Resume(_)) {
            return;
        }
        // A task that panicked has left a closed channel behind, and is replaced.
        if tasks.handles.get(id).is_none_or(|handle| handle.requests.is_closed()) {
            let (requests, inbox) = mpsc::unbounded_channel();
            let (activity, watcher) = watch::channel(Activity::default());
            let _ = self.0.new_tasks.send(NewTask { machines: self.clone(), id: id.clone(), inbox, activity });
            tasks.handles.insert(id.clone(), Handle { requests, activity: watcher });
        }
        let _ = tasks.handles[id].requests.send(request);
    }

    /// Under the same lock as [`Self::send`], so that no request is left with a task that is ending.
    fn next_request_or_retire(&self, id: &MachineId, inbox: &mut mpsc::UnboundedReceiver<Request>) -> Option<Request> {
        let mut tasks = lock(&self.0.tasks);
        let request = inbox.try_recv().ok();
        if request.is_none() {
            tasks.handles.remove(id);
        }
        request
    }
}
