//! The launcher: the one part of Ingle that needs root. It builds images, and starts and kills machines.
//! It also reaches the few [`host_files`] that only root may use.
//!
//! This file is the server's end. The launcher is a second process of the same binary ([`serve`]), and each thing that
//! it starts is a third ([`task`]). Orders carry ids, and names of recipes and packages, never commands,
//! nor a path that root has not named.
//!
//! The launcher is PID 1 of a PID namespace, and each task is PID 1 of one inside that, with its own mounts. So when
//! either ends, however it ends, the kernel ends everything under it and drops its mounts: nothing outlives the server.

mod build;
mod cgroup;
mod collect;
mod files;
pub mod host_files;
mod jail;
mod kernel_view;
mod mounts;
mod namespace;
pub mod pool;
mod seccomp;
pub mod serve;
pub mod task;
mod volume;

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use base::ids::{Digest, MachineId};
use base::sys::{Doing, blocking, lock};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

pub use self::cgroup::{Limits, unenforceable};
pub use self::collect::recorded_pins;
pub use self::jail::paths as jail_paths;
use super::recipe::{DebianArchives, ImageId, ImageOptions, Recipe};
use super::volume_contents::Contents;

/// The variable that carries [`Setup`]. Not an argument, because a mirror's URL can hold a password.
const SETUP_VARIABLE: &str = "INGLE_LAUNCHER_SETUP";

/// All that the launcher knows of the host. Fixed when it starts.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Setup {
    /// Free of symlinks, as are the next two.
    pub machines: PathBuf,
    /// Where the pool is mounted. On a host that has none, it is the same as `machines`.
    pub disks: PathBuf,
    pub images: PathBuf,
    pub image_options: ImageOptions,
    pub debian: DebianArchives,
    /// The certificate and its key, if the settings name any.
    pub certificate_files: Vec<PathBuf>,
}

impl Setup {
    pub(crate) fn folder(&self, id: &MachineId) -> crate::folder::Folder {
        crate::folder::Folder::under(&self.machines, &self.disks, id)
    }

    fn inherited() -> io::Result<Self> {
        Ok(serde_json::from_str(&std::env::var(SETUP_VARIABLE).map_err(io::Error::other)?)?)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Task {
    BuildImage {
        recipe: Recipe,
        even_if_built: bool,
    },
    BuildVolume(Contents),
    /// Records that these are all the images that this data folder needs, and removes those that nobody does.
    PinImages(BTreeSet<ImageId>),
    Namespace(Launch),
    Firecracker(Launch),
    HostFile {
        job: host_files::FileJob,
        socket: Digest,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Launch {
    pub machine: MachineId,
    pub image: ImageId,
    pub shared_volume: Option<Digest>,
    pub limits: Limits,
    /// It is restored from a snapshot, and so needs no kernel.
    pub is_restoring: bool,
}

impl Task {
    fn launch(&self) -> Option<&Launch> {
        match self {
            Self::Namespace(launch) | Self::Firecracker(launch) => Some(launch),
            Self::BuildImage { .. } | Self::BuildVolume(_) | Self::PinImages(_) | Self::HostFile { .. } => None,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
enum Order {
    Start(u64, Task),
    Kill(u64),
}

#[derive(Debug, Serialize, Deserialize)]
enum Report {
    /// A line that the task wrote to standard output. A guest can't write there.
    Line(String),
    Exited(Exited),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Exited {
    pub success: bool,
    /// The end of its standard error, which for a machine is the console. Not to be trusted.
    pub console: String,
}

#[derive(Debug, Clone)]
pub struct Launcher(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    orders: mpsc::UnboundedSender<Order>,
    listeners: Mutex<HashMap<u64, mpsc::UnboundedSender<Report>>>,
    serial: AtomicU64,
    gone: CancellationToken,
}

/// A launcher that has been started, which takes root but no runtime.
pub struct SpawnedLauncher {
    socket: std::os::unix::net::UnixStream,
    child: Child,
}

impl SpawnedLauncher {
    pub fn spawn(setup: &Setup) -> io::Result<Self> {
        let (socket, theirs) = std::os::unix::net::UnixStream::pair()?;
        let mut command = this_program("launcher");
        command.env(SETUP_VARIABLE, serde_json::to_string(setup)?).stdin(OwnedFd::from(theirs)).stdout(Stdio::null());
        let child =
            spawn_as_pid_1(move || command.spawn()).doing("start the launcher (a container has to be privileged)")?;
        Ok(Self { socket, child })
    }

    pub fn connect(self) -> io::Result<Launcher> {
        self.socket.set_nonblocking(true)?;
        let (orders, outbox) = mpsc::unbounded_channel();
        let shared = Shared { orders, listeners: Mutex::default(), serial: 0.into(), gone: CancellationToken::new() };
        let launcher = Launcher(Arc::new(shared));
        base::sys::spawn(launcher.clone().relay(UnixStream::from_std(self.socket)?, outbox, self.child));
        Ok(launcher)
    }
}

impl Launcher {
    pub fn run(&self, task: Task) -> Process {
        let id = self.0.serial.fetch_add(1, Ordering::Relaxed);
        let (listener, reports) = mpsc::unbounded_channel();
        let mut listeners = lock(&self.0.listeners);
        if self.0.orders.send(Order::Start(id, task)).is_ok() {
            listeners.insert(id, listener);
        }
        Process { id, orders: self.0.orders.clone(), reports, exited: None }
    }

    /// Resolves if the launcher dies, which takes every machine with it.
    pub async fn gone(&self) {
        self.0.gone.cancelled().await;
    }

    async fn relay(self, socket: UnixStream, mut outbox: mpsc::UnboundedReceiver<Order>, mut child: Child) {
        let (reports, mut orders) = socket.into_split();
        let mut lines = BufReader::new(reports).lines();
        let send = async {
            while let Some(order) = outbox.recv().await {
                orders.write_all(&json_line(&order)?).await?;
            }
            io::Result::Ok(())
        };
        let receive = async {
            while let Some(line) = lines.next_line().await? {
                let (id, report): (u64, Report) = serde_json::from_str(&line)?;
                let mut listeners = lock(&self.0.listeners);
                let listener = match report {
                    Report::Line(_) => listeners.get(&id).cloned(),
                    Report::Exited(_) => listeners.remove(&id),
                };
                listener.map(|listener| listener.send(report));
            }
            io::Result::Ok(())
        };
        let _ = tokio::select! { outcome = send => outcome, outcome = receive => outcome };
        drop(outbox);
        // The launcher ends when its socket is closed. A server that is not root could not kill it.
        drop((lines, orders));
        let _ = blocking(move || child.wait()).await;
        lock(&self.0.listeners).clear();
        self.0.gone.cancel();
    }
}

/// A running task. Dropping it kills the task.
pub struct Process {
    id: u64,
    orders: mpsc::UnboundedSender<Order>,
    reports: mpsc::UnboundedReceiver<Report>,
    exited: Option<Exited>,
}

impl Process {
    /// The task's next line of output, or how it ended.
    pub async fn line(&mut self) -> Result<String, Exited> {
        if let Some(exited) = &self.exited {
            return Err(exited.clone());
        }
        let exited = match self.reports.recv().await {
            Some(Report::Line(line)) => return Ok(line),
            Some(Report::Exited(exited)) => exited,
            None => Exited { success: false, console: "the launcher has stopped".to_owned() },
        };
        Err(self.exited.insert(exited).clone())
    }

    pub async fn exited(&mut self) -> Exited {
        loop {
            if let Err(exited) = self.line().await {
                return exited;
            }
        }
    }

    /// Returns when the task and everything that it started are gone.
    pub async fn kill(&mut self) -> Exited {
        let _ = self.orders.send(Order::Kill(self.id));
        self.exited().await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.exited.is_none() {
            let _ = self.orders.send(Order::Kill(self.id));
        }
    }
}

fn json_line(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

/// This very binary, even if an upgrade has since replaced the file.
fn this_program(subcommand: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("ingle").arg(subcommand);
    command
}

fn spawn_as_pid_1<T: Send + 'static>(spawn: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    let runtime = tokio::runtime::Handle::try_current().ok();
    // `unshare` changes where all of a thread's later children go, so it gets a thread to itself.
    let spawner = std::thread::spawn(move || {
        let _runtime = runtime.as_ref().map(|runtime| runtime.enter());
        nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWPID)?;
        spawn()
    });
    spawner.join().map_err(|_| io::Error::other("the thread that spawns panicked"))?
}
