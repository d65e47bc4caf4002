//! Answers the host: one request on each connection.

use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};

use ingle_guest::frame::{self, Frame};
use ingle_guest::protocol::{GUEST_PORT, Greeting, JobId, READY_PORT, Refusal, Reply, Request, Setup, Size, VERSION};
use nix::time::{ClockId, clock_settime};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;
use tokio_vsock::{VMADDR_CID_ANY, VMADDR_CID_HOST, VsockAddr, VsockListener, VsockStream};

use crate::boot::Booted;
use crate::disks::{Disks, Taken};
use crate::jobs::{Job, Jobs};
use crate::memory::Memory;
use crate::output::Next;
use crate::system::{self, System};
use crate::vsock::Vsock;
use crate::{Platform, boot, files, inventory, network, process, services, setup};

pub trait Connection: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Connection for T {}

pub enum Failure {
    /// The host is told why.
    Refused(Refusal, String),
    /// There is nobody left to tell.
    Disconnected,
}

const OUT_OF_PROCESSES: &str = "the machine has run out of processes, so nothing can start. Stopping it, in its settings or with \
    `ingle machine stop`, ends them all and keeps its files. If they come back at each boot, set `--services false` first. \
    `--processes` raises the limit";

impl From<frame::Error> for Failure {
    fn from(error: frame::Error) -> Self {
        match error {
            frame::Error::Io(_) => Self::Disconnected,
            other => Self::Refused(Refusal::Other, format!("the host sent {other}")),
        }
    }
}

impl Failure {
    pub fn about_file(path: &str, error: io::Error) -> Self {
        Self::about(path, error, Refusal::NoSuchFile)
    }

    fn about(subject: &str, error: io::Error, if_missing: Refusal) -> Self {
        let reason = if error.kind() == io::ErrorKind::NotFound { if_missing } else { Refusal::Other };
        let words = error.to_string();
        Self::Refused(reason, format!("{subject}: {}", words.split(" (os error").next().unwrap_or_default()))
    }

    fn starting(program: &str, error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::WouldBlock {
            return Self::Refused(Refusal::Other, OUT_OF_PROCESSES.to_owned());
        }
        Self::about(program, error, Refusal::NoSuchProgram)
    }

    fn doing(subject: &'static str) -> impl Fn(io::Error) -> Self {
        move |error| Self::about(subject, error, Refusal::Other)
    }
}

enum Listener {
    Vsock(VsockListener),
    Unix(UnixListener),
}

impl Listener {
    async fn open(platform: Platform) -> io::Result<Self> {
        match platform {
            Platform::Vm => {
                // A relayed connection takes three.
                nix::sys::resource::setrlimit(nix::sys::resource::Resource::RLIMIT_NOFILE, 4096, 4096)?;
                let listener = VsockListener::bind(VsockAddr::new(VMADDR_CID_ANY, GUEST_PORT))?;
                VsockStream::connect(VsockAddr::new(VMADDR_CID_HOST, READY_PORT)).await?;
                Ok(Self::Vsock(listener))
            }
            Platform::Namespace => {
                let listener = std::os::unix::net::UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
                listener.set_nonblocking(true)?;
                Ok(Self::Unix(UnixListener::from_std(listener)?))
            }
        }
    }

    async fn accept(&self) -> io::Result<Box<dyn Connection>> {
        Ok(match self {
            Self::Vsock(listener) => Box::new(Vsock::new(listener.accept().await?.0)?),
            Self::Unix(listener) => Box::new(listener.accept().await?.0),
        })
    }
}

struct Server {
    platform: Platform,
    disks: Disks,
    jobs: Arc<Jobs>,
    memory: io::Result<Memory>,
    /// Held for writing while the disks' free room is taken.
    trimming: tokio::sync::RwLock<()>,
    has_systemd: bool,
    shutdown: Arc<Notify>,
    first_greeting: Once,
    /// When its services were started, if it has any.
    services_started: Mutex<Option<Instant>>,
    network_fault: Option<String>,
    /// The certificates that have been added.
    trusted: Mutex<String>,
}

/// How the disks' free room becomes holes in the host's files.
enum Trim {
    /// The host is told where the free room is, and makes the holes.
    ByHost,
    /// The kernel discards the free room, and its loop devices make the holes.
    ByDiscard,
}

/// How long jobs have to tell the host that their writes failed.
const TIME_TO_REPORT: Duration = Duration::from_millis(500);

/// After this long, services are taken to have started.
const TIME_TO_START: Duration = Duration::from_secs(30);

/// Returns when the machine has been shut down.
pub async fn serve(platform: Platform, Booted { disks, has_systemd }: Booted) -> io::Result<()> {
    let mut child_died = signal(SignalKind::child())?;
    complain("install `services` and `tools`", setup::install_commands());
    let network_fault = network::start(platform).await.err().map(|error| error.to_string());
    let listener = Listener::open(platform).await?;
    let server = Arc::new(Server {
        platform,
        jobs: Jobs::new(disks.clone()),
        memory: Memory::start(platform, disks.clone()),
        disks,
        trimming: Default::default(),
        has_systemd,
        shutdown: Arc::default(),
        services_started: Mutex::default(),
        first_greeting: Once::new(),
        network_fault,
        trusted: Mutex::default(),
    });
    // What the kernel has cached no longer matches the disk, so the machine ends, and its next boot starts from what is there.
    let mut disk_failed = std::pin::pin!(async {
        server.disks.failed().await;
        eprintln!("ingle-guest: a write did not reach the disk. The server's own disk may be full");
        tokio::time::sleep(TIME_TO_REPORT).await;
    });
    loop {
        tokio::select! {
            () = &mut disk_failed => break,
            _ = child_died.recv() => server.jobs.reap(),
            () = server.shutdown.notified() => break,
            accepted = listener.accept() => match accepted {
                Ok(connection) => drop(tokio::spawn(server.clone().converse(connection))),
                // Out of descriptors or memory, which passes.
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            },
        }
    }
    // After a `reboot`, the units have ended already.
    if (services::exist() || has_systemd) && server.jobs.system().is_none_or(|system| system.is_alive()) {
        let may_be_starting = server.services_started().is_none_or(|started| started.elapsed() < TIME_TO_START);
        complain("note which ports are in use", services::remember_ports(&server.disks, may_be_starting));
    }
    if let Some(system) = server.jobs.system().filter(|system| system.is_alive()) {
        let stop = async {
            process::end_all_but_units(system.init).await;
            system.stop().await;
        };
        // systemd waits for its namespace to be empty, and the jobs' supervisors are there until they are reaped.
        let reap = async {
            while child_died.recv().await.is_some() {
                server.jobs.reap();
            }
        };
        tokio::select! { () = stop => {}, () = reap => {} }
    }
    process::end_all().await;
    server.disks.sync().await
}

impl Server {
    async fn converse(self: Arc<Self>, mut connection: Box<dyn Connection>) {
        let reply = match self.answer(&mut connection).await {
            Ok(reply) => reply,
            Err(Failure::Refused(reason, message)) => Reply::Refused { reason, message },
            Err(Failure::Disconnected) => return,
        };
        // The host hangs up first. Closing on an upload that it is still sending could lose the reply.
        if frame::write_message(&mut connection, &reply).await.is_ok() {
            let _ = tokio::io::copy(&mut connection, &mut tokio::io::sink()).await;
        }
    }

    async fn answer(&self, connection: &mut impl Connection) -> Result<Reply, Failure> {
        let Frame::Message(request) = frame::read(connection).await? else {
            return Err(frame::Error::Malformed.into());
        };
        // No trim begins during one of these, and they wait for a trim to end.
        let writes = matches!(
            request,
            Request::Write { .. }
                | Request::MemoryUpdate(_)
                | Request::Start { .. }
                | Request::Terminal { .. }
                | Request::LimitDisks { .. }
                | Request::DiskUse
                | Request::Pause
                | Request::Sync
        );
        let _writing = if writes { Some(self.trimming.read().await) } else { None };
        match request {
            Request::Hello(greeting) => {
                complain("limit the disks", self.disks.limit(greeting.disk_room).await);
                self.greet(greeting).map_err(Failure::doing("setting the clock and host name"))?;
                return Ok(Reply::Hello { version: VERSION, network_fault: self.network_fault.clone() });
            }
            Request::SetUp(setup) => self.set_up(setup),
            Request::Start { id, spec } => {
                let program = spec.argv.first().cloned().unwrap_or_default();
                self.jobs.start(id, spec).map_err(|error| Failure::starting(&program, error))?;
            }
            Request::Attach { id, offset } => return attach(&*self.job(&id)?, offset, connection).await,
            Request::Feed { id } => feed(&*self.job(&id)?, connection).await?,
            Request::Kill { id } => self.job(&id)?.kill.notify_one(),
            Request::Terminal { size } => {
                let id = self.jobs.open_terminal(size).map_err(|error| Failure::starting("bash", error))?;
                return Ok(Reply::Terminal { id });
            }
            Request::Type { id, text, size } => type_on(&*self.job(&id)?, &text, size).await?,
            Request::Jobs => {
                return Ok(Reply::Jobs {
                    running: self.jobs.running(),
                    youngest_orphan_ms: process::youngest_orphan_ms(self.jobs.system().map(|system| system.init)),
                });
            }
            Request::Read { path } => files::read(&path, connection).await?,
            Request::Write { path } => files::write(&path, connection).await?,
            Request::List { path } => return Ok(Reply::Listing(files::list(path).await?)),
            Request::Inventory => inventory::send(&self.disks, connection).await?,
            Request::Remove { path } => files::remove(&path).await?,
            Request::MemoryChanges { edition } => self.memory()?.send_changes(&edition, connection).await?,
            Request::MemoryUpdate(update) => self.memory()?.update(update, connection).await?,
            Request::Dial { port } => return Err(network::dial(port, connection).await),
            Request::AwaitServices { port, within_ms } => {
                let started = *self.services_started();
                if let Some(started) = started {
                    services::wait_for(port, started + Duration::from_millis(within_ms), &self.disks).await;
                }
            }
            Request::Sync => self.disks.sync().await.map_err(Failure::doing("syncing the disks"))?,
            Request::MountOver { source, target } => {
                boot::mount_over(&source, &target).map_err(Failure::doing("mounting a folder"))?;
            }
            Request::Pause => {
                let _paused = process::pause_all().await;
                self.disks.sync().await.map_err(Failure::doing("syncing the disks"))?;
                frame::write_message(connection, &Reply::Done).await?;
                let _ = connection.read_u8().await;
                return Err(Failure::Disconnected);
            }
            Request::LimitDisks { room } => {
                self.disks.limit(room).await.map_err(Failure::doing("limiting the disks"))?;
            }
            Request::DiskUse => {
                return Ok(Reply::DiskUse(self.disks.usage().await.map_err(Failure::doing("measuring the disks"))?));
            }
            Request::FreeRanges => return Err(self.trim(Trim::ByHost, connection).await),
            Request::Discard => return Err(self.trim(Trim::ByDiscard, connection).await),
            Request::Shutdown => self.shutdown.notify_one(),
        }
        Ok(Reply::Done)
    }

    /// The disks look full meanwhile, or have no limit. So programs are paused, and new requests wait.
    async fn trim(&self, how: Trim, connection: &mut impl Connection) -> Failure {
        let Ok(_alone) = self.trimming.try_write() else {
            return Failure::Refused(Refusal::Other, "a file is being written".to_owned());
        };
        let _paused = process::pause_all().await;
        let Taken { ranges, sizes_before } = match self.disks.take_free_room().await {
            Ok(taken) => taken,
            Err(error) => return Failure::doing("finding the free room")(error),
        };
        let reply = match how {
            Trim::ByHost => Reply::FreeRanges(ranges),
            Trim::ByDiscard => {
                // ext4 discards only what has just been freed, which is why the free room has been taken first.
                complain("free the room", self.disks.resize_balloons([0; 3]).await);
                Reply::Done
            }
        };
        if frame::write_message(connection, &reply).await.is_ok() {
            let _ = connection.read_u8().await;
        }
        complain("give the free room back", self.disks.resize_balloons(sizes_before).await);
        Failure::Disconnected
    }

    fn greet(&self, greeting: Greeting) -> io::Result<()> {
        // In namespaces, the clock and the limit are the host's.
        if self.platform == Platform::Vm {
            clock_settime(ClockId::CLOCK_REALTIME, Duration::from_nanos(greeting.unix_nanos).into())?;
            complain("limit processes", process::limit(greeting.processes));
        }
        nix::unistd::sethostname(greeting.hostname)?;
        let time_zone = greeting.setup.env.get("TZ").cloned();
        self.set_up(greeting.setup);
        self.first_greeting.call_once(|| {
            complain("limit /run and /dev/shm", boot::limit_memory_file_systems(greeting.memory_mib));
            if self.has_systemd {
                self.start_system(greeting.services, time_zone);
            }
            if greeting.services && services::exist() {
                complain("start the services", services::start(&self.jobs));
            }
            if greeting.services && (self.has_systemd || services::exist()) {
                *self.services_started() = Some(Instant::now());
            }
        });
        Ok(())
    }

    fn start_system(&self, runs_systemd: bool, time_zone: Option<String>) {
        let exited = match System::start(self.platform, runs_systemd, time_zone) {
            Ok(system) => self.jobs.set_system(system),
            Err(error) => return system::say_why_not(&format!("its namespaces could not be made: {error}")),
        };
        let shutdown = self.shutdown.clone();
        tokio::spawn(async move {
            let Ok(code) = exited.await else { return };
            if system::was_shut_down(code) {
                eprintln!("{}", ingle_guest::SHUT_DOWN_FROM_WITHIN);
                shutdown.notify_one();
            } else {
                system::say_why_not(&format!("it ended with code {code}. It starts again at the machine's next boot"));
            }
        });
    }

    fn services_started(&self) -> MutexGuard<'_, Option<Instant>> {
        self.services_started.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn set_up(&self, Setup { mut env, certificates, known_hosts }: Setup) {
        if self.has_systemd {
            complain("give units their variables", system::set_environment(&env));
            env.insert("DISPLAY".to_owned(), ":0".to_owned());
        }
        self.jobs.set_environment(env);
        complain("add SSH hosts", setup::know_hosts(&known_hosts));
        let mut trusted = self.trusted.lock().unwrap_or_else(PoisonError::into_inner);
        if *trusted != certificates {
            complain("add certificates", setup::trust(&certificates).map(|()| *trusted = certificates));
        }
    }

    fn memory(&self) -> Result<&Memory, Failure> {
        self.memory
            .as_ref()
            .map_err(|error| Failure::Refused(Refusal::Other, format!("/memory can't be watched: {error}")))
    }

    fn job(&self, id: &JobId) -> Result<Arc<Job>, Failure> {
        self.jobs.get(id).ok_or_else(|| Failure::Refused(Refusal::NoSuchJob, format!("there is no job {id}")))
    }
}

/// For what the machine can run without, so that it can still be mended.
fn complain(doing: &str, outcome: io::Result<()>) {
    if let Err(error) = outcome {
        eprintln!("ingle-guest: can't {doing}: {error}");
    }
}

async fn attach(job: &Job, mut offset: u64, connection: &mut impl Connection) -> Result<Reply, Failure> {
    let mut progress = job.progress.subscribe();
    loop {
        let (next, exit) = {
            let progress = progress.borrow_and_update();
            (progress.output.next(offset), progress.exit)
        };
        match (next, exit) {
            (Some(Next::Data(stream, bytes)), _) => {
                frame::write_data(connection, stream, &bytes).await?;
                offset += bytes.len() as u64;
                job.progress.send_modify(|progress| progress.output.mark_sent(offset));
            }
            (Some(Next::SkipTo(to)), _) => {
                frame::write_message(connection, &Reply::Skipped { to }).await?;
                offset = to;
            }
            (None, Some(exit)) => return Ok(Reply::Exited(exit)),
            (None, None) => tokio::select! {
                _ = progress.changed() => {}
                _ = connection.read_u8() => return Err(Failure::Disconnected),
            },
        }
    }
}

async fn feed(job: &Job, connection: &mut impl Connection) -> Result<(), Failure> {
    let mut progress = job.progress.subscribe();
    let copy = async {
        while let Some(bytes) = next_data(connection).await? {
            let mut stdin = job.stdin.lock().await;
            let Some(pipe) = stdin.as_mut() else { break };
            // A command that has stopped reading has had all that it wants.
            if pipe.write_all(&bytes).await.is_err() {
                break;
            }
        }
        job.stdin.lock().await.take();
        Ok(())
    };
    tokio::select! {
        outcome = copy => outcome,
        _ = progress.wait_for(|progress| progress.exit.is_some()) => Ok(()),
    }
}

async fn type_on(job: &Job, text: &str, size: Option<Size>) -> Result<(), Failure> {
    if let Some((terminal, size)) = job.terminal().as_ref().zip(size) {
        terminal.resize(size);
    }
    let write = async { job.stdin.lock().await.as_mut()?.write_all(text.as_bytes()).await.ok() };
    // The host takes a guest that keeps it waiting for a broken one.
    let written = tokio::time::timeout(Duration::from_secs(2), write).await.ok().flatten();
    written.ok_or_else(|| Failure::Refused(Refusal::Other, "the terminal is not taking input".to_owned()))
}

/// The next piece of an upload, or `None` at its proper end.
pub async fn next_data(from: &mut impl Connection) -> Result<Option<Vec<u8>>, Failure> {
    match frame::read::<Request>(from).await? {
        Frame::Data(_, bytes) => Ok(Some(bytes).filter(|bytes| !bytes.is_empty())),
        Frame::Message(_) => Err(frame::Error::Malformed.into()),
    }
}
