//! The host's client of a guest agent.
//!
//! The guest is hostile: every frame is bounded, every reply is checked against what was asked, and every answer that
//! should be prompt has a deadline. A guest that breaks the protocol or stops answering is condemned, and its machine's
//! task ends it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::{Stream as FuturesStream, StreamExt};
use ingle_guest::frame::{self, Frame, Stream};
use ingle_guest::protocol::{
    DiskUse, FreeRanges, Greeting, JobId, JobSpec, Listing, Refusal, Reply, Request, Setup, Size, VERSION,
};
use tokio::sync::watch;

use super::channel::{Channel, Connection};
use super::{Line, Settings};

#[derive(Debug, Clone, thiserror::Error)]
pub enum GuestError {
    #[error("the connection to the machine was lost")]
    Disconnected,
    #[error("the machine stopped answering, so it was shut off. It starts again when it is next needed")]
    Silent,
    #[error("the machine sent {0}, so it was shut off. It starts again when it is next needed")]
    Garbage(String),
    #[error("the command is too long: the limit is 1 MiB")]
    TooLong,
    #[error("the upload was cut off")]
    UploadCutOff,
    #[error("{message}")]
    Refused { reason: Refusal, message: String },
}

type Result<T> = std::result::Result<T, GuestError>;

/// A running machine's guest agent.
#[derive(Clone)]
pub struct Guest {
    link: Arc<Link>,
    /// While any of these exist, the machine is in use.
    _hold: Option<watch::Receiver<()>>,
}

struct Link {
    channel: Channel,
    patience: Duration,
    verdict: watch::Sender<Option<GuestError>>,
}

impl Guest {
    pub(super) fn new(channel: Channel, patience: Duration) -> Self {
        Self { link: Arc::new(Link { channel, patience, verdict: watch::Sender::new(None) }), _hold: None }
    }

    pub(super) fn held(&self, hold: watch::Receiver<()>) -> Self {
        Self { link: self.link.clone(), _hold: Some(hold) }
    }

    /// Resolves when the guest has shown that it can't be worked with.
    pub(super) async fn condemned(&self) -> GuestError {
        let mut verdict = self.link.verdict.subscribe();
        verdict.wait_for(Option::is_some).await.ok().and_then(|error| error.clone()).unwrap_or(GuestError::Disconnected)
    }

    /// Returns why the machine has no network, if it has none.
    pub(super) async fn greet(
        &self,
        hostname: &str,
        settings: &Settings,
        disk_room: Option<u64>,
        setup: Setup,
    ) -> Result<Option<String>> {
        let hello = Request::Hello(Greeting {
            version: VERSION,
            unix_nanos: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64,
            hostname: hostname.to_owned(),
            processes: settings.processes,
            memory_mib: settings.memory_mib,
            services: settings.services,
            disk_room,
            setup,
        });
        match self.ask(&hello).await? {
            Reply::Hello { version: VERSION, network_fault } => Ok(network_fault.as_deref().map(tamed)),
            Reply::Hello { version, .. } => {
                Err(self.garbage(format!("protocol version {version} instead of {VERSION}")))
            }
            _ => Err(self.out_of_turn()),
        }
    }

    pub(super) async fn set_up(&self, setup: Setup) -> Result<()> {
        self.order(&Request::SetUp(setup)).await
    }

    pub(super) async fn running_jobs(&self) -> Result<u32> {
        match self.ask(&Request::Jobs).await? {
            Reply::Jobs { running, .. } => Ok(running),
            _ => Err(self.out_of_turn()),
        }
    }

    pub(super) async fn youngest_orphan(&self) -> Result<Option<Duration>> {
        match self.ask(&Request::Jobs).await? {
            Reply::Jobs { youngest_orphan_ms, .. } => Ok(youngest_orphan_ms.map(Duration::from_millis)),
            _ => Err(self.out_of_turn()),
        }
    }

    pub(super) async fn shut_down(&self) -> Result<()> {
        self.order(&Request::Shutdown).await
    }

    /// The machine's processes stand still, with its disks synced, until the result is dropped.
    pub(super) async fn pause(&self) -> Result<Connection> {
        match self.ask_and_keep_open(&Request::Pause).await? {
            (Reply::Done, connection) => Ok(connection),
            _ => Err(self.out_of_turn()),
        }
    }

    pub(super) async fn limit_disks(&self, room: Option<u64>) -> Result<()> {
        self.order(&Request::LimitDisks { room }).await
    }

    pub(super) async fn disk_use(&self) -> Result<DiskUse> {
        match self.ask(&Request::DiskUse).await? {
            Reply::DiskUse(usage) => Ok(usage),
            _ => Err(self.out_of_turn()),
        }
    }

    /// They stay free, and the machine's processes stand still, until the connection is dropped.
    pub(super) async fn free_ranges(&self) -> Result<(FreeRanges, Connection)> {
        match self.ask_and_keep_open(&Request::FreeRanges).await? {
            (Reply::FreeRanges(ranges), connection) => Ok((ranges, connection)),
            _ => Err(self.out_of_turn()),
        }
    }

    /// The kernel discards the disks' free room, and the machine's processes stand still, until the connection is dropped.
    pub(super) async fn discard(&self) -> Result<Connection> {
        match self.ask_and_keep_open(&Request::Discard).await? {
            (Reply::Done, connection) => Ok(connection),
            _ => Err(self.out_of_turn()),
        }
    }

    pub(super) async fn mount_over(&self, source: &str, target: &str) -> Result<()> {
        self.order(&Request::MountOver { source: source.to_owned(), target: target.to_owned() }).await
    }

    /// Waits for a job to end. Returns its exit code, and the start of its output.
    pub(super) async fn outcome(&self, id: &JobId) -> Result<(u8, String)> {
        let mut connection = self.open(&Request::Attach { id: id.clone(), offset: 0 }).await?;
        let mut output = String::new();
        loop {
            match self.receive(&mut connection).await? {
                Frame::Data(_, bytes) => output = tamed(&(output + &String::from_utf8_lossy(&bytes))),
                Frame::Message(Reply::Exited(exit)) => return Ok((exit.code, output)),
                Frame::Message(_) => return Err(self.out_of_turn()),
            }
        }
    }

    pub async fn sync(&self) -> Result<()> {
        self.order(&Request::Sync).await
    }

    /// Does nothing if the job has been started before.
    pub async fn start(&self, id: &JobId, spec: JobSpec) -> Result<()> {
        self.order(&Request::Start { id: id.clone(), spec }).await
    }

    pub async fn kill(&self, id: &JobId) -> Result<()> {
        self.order(&Request::Kill { id: id.clone() }).await
    }

    /// Sends `input` to a job's standard input, and closes it. Takes as long as the job takes to read.
    pub async fn feed<E>(&self, id: &JobId, input: impl Upload<E>) -> Result<()> {
        self.upload(&Request::Feed { id: id.clone() }, input).await
    }

    pub async fn write_file<E>(&self, path: &str, content: impl Upload<E>) -> Result<()> {
        self.upload(&Request::Write { path: path.to_owned() }, content).await
    }

    pub async fn write_whole(&self, path: &str, content: Bytes) -> Result<()> {
        self.write_file(path, futures_util::stream::iter([Ok::<_, Infallible>(content)])).await
    }

    pub async fn read_file(&self, path: &str) -> Result<Download> {
        match self.ask_and_keep_open(&Request::Read { path: path.to_owned() }).await? {
            (Reply::File { size }, connection) => Ok(Download { guest: self.clone(), connection, size }),
            _ => Err(self.out_of_turn()),
        }
    }

    pub async fn list_folder(&self, path: &str) -> Result<Listing> {
        match self.ask(&Request::List { path: path.to_owned() }).await? {
            Reply::Listing(listing) => Ok(listing),
            _ => Err(self.out_of_turn()),
        }
    }

    pub async fn remove_file(&self, path: &str) -> Result<()> {
        self.order(&Request::Remove { path: path.to_owned() }).await
    }

    /// Just after a boot, waits for the service on `port`, or else for all services. It gives up without an error.
    pub async fn await_services(&self, port: Option<u16>) {
        let within_ms = (self.link.patience / 2).as_millis() as u64;
        let _ = self.order(&Request::AwaitServices { port, within_ms }).await;
    }

    /// A connection to a server on the machine's loopback.
    pub async fn dial(&self, port: u16) -> Result<Line> {
        match self.ask_and_keep_open(&Request::Dial { port }).await? {
            (Reply::Done, connection) => Ok(Line::new(connection)),
            _ => Err(self.out_of_turn()),
        }
    }

    pub(super) async fn open_terminal(&self, size: Size) -> Result<JobId> {
        match self.ask(&Request::Terminal { size }).await? {
            Reply::Terminal { id } => Ok(id),
            _ => Err(self.out_of_turn()),
        }
    }

    /// Writes to a job's input, and leaves it open. It is refused if the job is gone, or does not read for two seconds.
    pub async fn type_on(&self, id: &JobId, text: String, size: Option<Size>) -> Result<()> {
        self.order(&Request::Type { id: id.clone(), text, size }).await
    }

    async fn upload<E>(&self, request: &Request, mut content: impl Upload<E>) -> Result<()> {
        let (mut replies, mut frames) = tokio::io::split(self.open(request).await?);
        let send = async {
            while let Some(piece) = content.next().await {
                let piece = piece.map_err(|_| GuestError::UploadCutOff)?;
                for part in piece.chunks(frame::MAX_DATA) {
                    self.hand_over(request, frame::write_data(&mut frames, Stream::Main, part)).await?;
                }
            }
            self.hand_over(request, frame::write_end(&mut frames)).await
        };
        // The guest may answer before it has had everything: its disk is full, or the job has ended.
        let mut reply = std::pin::pin!(self.receive(&mut replies));
        let reply = tokio::select! {
            reply = &mut reply => reply,
            sent = send => match (sent, request) {
                (Err(error), _) => Err(error),
                (Ok(()), Request::Feed { .. }) => reply.await,
                (Ok(()), _) => self.promptly(reply).await,
            },
        };
        if reply? == Frame::Message(Reply::Done) { Ok(()) } else { Err(self.out_of_turn()) }
    }

    /// A job reads its input when it likes. A file is to be taken as it comes.
    async fn hand_over(
        &self,
        request: &Request,
        write: impl Future<Output = std::result::Result<(), frame::Error>>,
    ) -> Result<()> {
        let write = async { write.await.map_err(|_| GuestError::Disconnected) };
        if matches!(request, Request::Feed { .. }) { write.await } else { self.promptly(write).await }
    }

    async fn order(&self, request: &Request) -> Result<()> {
        if self.ask(request).await? == Reply::Done { Ok(()) } else { Err(self.out_of_turn()) }
    }

    async fn ask(&self, request: &Request) -> Result<Reply> {
        Ok(self.ask_and_keep_open(request).await?.0)
    }

    async fn ask_and_keep_open(&self, request: &Request) -> Result<(Reply, Connection)> {
        let mut connection = self.open(request).await?;
        match self.promptly(self.receive(&mut connection)).await? {
            Frame::Message(reply) => Ok((reply, connection)),
            Frame::Data(..) => Err(self.out_of_turn()),
        }
    }

    pub(super) async fn open(&self, request: &Request) -> Result<Connection> {
        self.promptly(async {
            let mut connection = self.link.channel.connect().await.map_err(|_| GuestError::Disconnected)?;
            match frame::write_message(&mut connection, request).await {
                Ok(()) => Ok(connection),
                Err(frame::Error::TooLong(_)) => Err(GuestError::TooLong),
                Err(_) => Err(GuestError::Disconnected),
            }
        })
        .await
    }

    pub(super) async fn receive(&self, from: &mut (impl tokio::io::AsyncRead + Unpin)) -> Result<Frame<Reply>> {
        match frame::read(from).await {
            Ok(Frame::Message(Reply::Refused { reason, message })) => {
                Err(GuestError::Refused { reason, message: tamed(&message) })
            }
            Ok(frame) => Ok(frame),
            Err(frame::Error::Io(_)) => Err(GuestError::Disconnected),
            Err(error) => Err(self.garbage(error.to_string())),
        }
    }

    pub(super) async fn promptly<T>(&self, answer: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::time::timeout(self.link.patience, answer).await.unwrap_or_else(|_| Err(self.condemn(GuestError::Silent)))
    }

    pub(super) fn patience(&self) -> Duration {
        self.link.patience
    }

    pub(super) fn out_of_turn(&self) -> GuestError {
        self.garbage("a reply that does not answer the request".to_owned())
    }

    fn garbage(&self, what: String) -> GuestError {
        self.condemn(GuestError::Garbage(what))
    }

    pub(super) fn condemn(&self, error: GuestError) -> GuestError {
        self.link.verdict.send_replace(Some(error.clone()));
        error
    }
}

fn tamed(words: &str) -> String {
    words.chars().filter(|c| !c.is_control()).take(500).collect()
}

pub trait Upload<E>: FuturesStream<Item = std::result::Result<Bytes, E>> + Unpin {}
impl<E, S: FuturesStream<Item = std::result::Result<Bytes, E>> + Unpin> Upload<E> for S {}

/// A file on its way out of a machine.
pub struct Download {
    guest: Guest,
    connection: Connection,
    /// As the guest claims. Files in `/proc` claim 0.
    pub size: u64,
}

impl Download {
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        match self.guest.promptly(self.guest.receive(&mut self.connection)).await? {
            Frame::Data(_, bytes) if !bytes.is_empty() => Ok(Some(bytes)),
            Frame::Message(Reply::Done) => Ok(None),
            _ => Err(self.guest.out_of_turn()),
        }
    }

    pub fn into_stream(mut self) -> impl FuturesStream<Item = Result<Bytes>> {
        async_stream::try_stream! {
            while let Some(bytes) = self.next().await? {
                yield bytes.into();
            }
        }
    }

    /// The whole file, or `None` if it is longer than `limit`.
    pub async fn collect(mut self, limit: usize) -> Result<Option<Vec<u8>>> {
        let mut content = Vec::new();
        while let Some(bytes) = self.next().await? {
            content.extend(bytes);
            if content.len() > limit {
                return Ok(None);
            }
        }
        Ok(Some(content))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_guest_that_stops_taking_a_file_is_condemned() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("guest");
        let _deaf = base::sys::socket::bind(&path).unwrap();
        let guest = Guest::new(Channel::Unix(path), Duration::from_millis(200));
        let content = futures_util::stream::iter([Ok::<_, ()>(vec![0; 16 << 20].into())]);
        assert!(matches!(guest.write_file("file", content).await, Err(GuestError::Silent)));
    }
}
