//! The messages between the host and a guest.
//!
//! Each connection carries one [`Request`], as its first frame, and the [`Reply`] frames that answer it. That gives
//! every stream its own back-pressure, and makes a dropped connection lose one request and nothing else.
//!
//! The guest opens connections too. Each begins with a [`Call`], and goes on as a [`crate::line::Line`].
//!
//! Both ends are always of one build: the host supplies the guest agent at each boot, and discards a snapshot that has
//! another. So a message can change freely.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

pub const VERSION: u32 = 4;

/// The vsock port on which the guest listens.
pub const GUEST_PORT: u32 = 1024;

/// The host's vsock port that the guest dials, once, when it starts to listen.
pub const READY_PORT: u32 = 1025;

/// The host's vsock port for the guest's calls.
pub const HOST_PORT: u32 = 1026;

/// The port on the machine's loopback that leads to the inference proxy.
pub const INFERENCE_PORT: u16 = 4646;

/// The port on the machine's loopback of the program that runs the desktop.
pub const DESKTOP_PORT: u16 = 4647;

pub const WORKSPACE: &str = "/workspace";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub enum Request {
    /// The first request after a boot or a wake. After a boot it starts the services. Answered by [`Reply::Hello`].
    Hello(Greeting),
    /// Replaces the [`Greeting`]'s setup, for jobs that start from now on.
    SetUp(Setup),
    /// Starts a job, unless one has this id already: the request is safe to repeat.
    Start { id: JobId, spec: JobSpec },
    /// Answered by the job's output from byte `offset` on, as data frames, and then by [`Reply::Exited`].
    Attach { id: JobId, offset: u64 },
    /// Followed by data frames for the job's standard input, and an empty one to close it.
    Feed { id: JobId },
    /// Ends the job and every process that it started.
    Kill { id: JobId },
    /// Starts a shell on a terminal, unless the last one still runs. Answered by [`Reply::Terminal`].
    Terminal { size: Size },
    /// Writes to a job's input, after giving its terminal a new size.
    Type { id: JobId, text: String, size: Option<Size> },
    /// Answered by [`Reply::Jobs`].
    Jobs,
    /// Answered by [`Reply::File`], the file's data frames, and [`Reply::Done`].
    Read { path: String },
    /// Followed by data frames and an empty one. The file is replaced whole, or not at all.
    Write { path: String },
    /// Answered by [`Reply::Listing`].
    List { path: String },
    /// Answered by [`Reply::Stamps`] for every file that is not the image's, in the order of their paths' parts, and [`Reply::Done`].
    Inventory,
    /// Removes a file, or a folder that is empty.
    Remove { path: String },
    /// Answered by [`Reply::Memory`], an [`Entry`] for each path under `/memory` that has changed, and [`Reply::Done`].
    /// A copy of another `edition` has no base, and is not read.
    MemoryChanges { edition: String },
    /// Followed by an [`Entry`] for each path that is to change, and [`Reply::Done`]. If a program has changed one of them
    /// meanwhile, none is written, and the copy's base is `seen`.
    MemoryUpdate(Update),
    /// Connects to a port on the machine's loopback. After [`Reply::Done`], it goes on as a [`crate::line::Line`].
    Dial { port: u16 },
    /// Waits for services that are starting: for the one on `port`, or else for all. It waits no longer than `within_ms` after the
    /// boot, and not at all in a machine that has no services.
    AwaitServices { port: Option<u16>, within_ms: u64 },
    /// Puts everything that has been written on disk.
    Sync,
    /// Shows the folder `source` at `target`, read-only, over whatever is there.
    MountOver { source: String, target: String },
    /// Stops every process and syncs, so that the disks can be copied. After [`Reply::Done`], the processes go on when the
    /// host hangs up.
    Pause,
    /// Lets programs write this many more bytes to each disk. With `None`, they can fill it.
    LimitDisks { room: Option<u64> },
    /// Answered by [`Reply::DiskUse`].
    DiskUse,
    /// Stops every process, and is answered by [`Reply::FreeRanges`]. Those ranges stay free until the host hangs up.
    FreeRanges,
    /// Stops every process, and has the kernel discard all of the disks' free room. After [`Reply::Done`], that room stays free
    /// until the host hangs up.
    Discard,
    /// Ends every process, syncs, and ends the machine.
    Shutdown,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Greeting {
    pub version: u32,
    pub unix_nanos: u64,
    pub hostname: String,
    /// How many processes and threads a VM's jobs may have between them.
    pub processes: u32,
    /// File systems in memory are kept to a part of this.
    pub memory_mib: u32,
    pub services: bool,
    /// As in [`Request::LimitDisks`].
    pub disk_room: Option<u64>,
    pub setup: Setup,
}

/// Of all its disks together.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct DiskUse {
    pub bytes: u64,
    /// A disk is full only because of [`Request::LimitDisks`].
    pub is_at_limit: bool,
}

/// For each disk, so that they fit in one frame.
pub const MOST_FREE_RANGES: usize = 6000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FreeRanges {
    pub system: Vec<ByteRange>,
    pub data: Vec<ByteRange>,
    pub notes: Vec<ByteRange>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct ByteRange {
    pub start: u64,
    pub length: u64,
}

/// What programs need in order to use the gateway. None of it is good anywhere else.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Setup {
    /// For every job.
    pub env: BTreeMap<String, String>,
    /// In PEM, to be added to [`CA_BUNDLE`].
    pub certificates: String,
    /// For `ssh`: the hosts that a connection's key is for, with the key that the host shows in their place.
    pub known_hosts: String,
}

pub const CA_BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";

/// What the guest wants of the host.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "call", rename_all = "snake_case")]
pub enum Call {
    /// A TCP connection. `host` is the name that a program looked up, or else the address that it dialled.
    Connect { host: String, port: u16 },
    /// An HTTP connection to the inference proxy.
    Inference,
    /// A line of JSON with a [`ToolsCommand`], which is answered by a [`ToolsOutcome`].
    Tools,
    /// Something under `/memory` has changed. Nothing follows.
    MemoryChanged,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ToolsCommand {
    pub arguments: Vec<String>,
    /// From [`CONVERSATION`].
    pub conversation: Option<String>,
    /// The working directory.
    pub directory: Option<String>,
    /// Standard input, which is read only once the host has asked for it.
    pub input: Option<String>,
}

/// Of a [`ToolsCommand`]'s standard input.
pub const LONGEST_INPUT: u64 = 256 << 10;

/// The variable that tells a command which conversation it was run in.
pub const CONVERSATION: &str = "INGLE_CONVERSATION";

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ToolsOutcome {
    pub code: u8,
    pub stdout: String,
    pub stderr: String,
    /// Nothing was done. The command is to be sent again, with its standard input.
    pub wants_input: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "reply", rename_all = "snake_case")]
pub enum Reply {
    Hello {
        version: u32,
        /// Why the machine has no network, if it has none.
        network_fault: Option<String>,
    },
    Done,
    /// The output before byte `to` is no longer held.
    Skipped {
        to: u64,
    },
    Exited(Exit),
    DiskUse(DiskUse),
    FreeRanges(FreeRanges),
    Jobs {
        running: u32,
        /// The age of the youngest process that a finished job has left behind.
        youngest_orphan_ms: Option<u64>,
    },
    File {
        size: u64,
    },
    Terminal {
        id: JobId,
    },
    Listing(Listing),
    Stamps {
        files: Vec<FileStamp>,
    },
    Memory {
        /// The git tree that the copy was last the same as.
        base: Option<String>,
        /// There are over [`MOST_NEW_NOTES`] new files, and neither they nor any removal is sent.
        is_flooded: bool,
    },
    Entry(Entry),
    Refused {
        reason: Refusal,
        message: String,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    pub rows: u16,
    pub columns: u16,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    /// Folders first, and then by name.
    pub files: Vec<ListedFile>,
    pub is_whole: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ListedFile {
    pub name: String,
    pub is_folder: bool,
    pub size: u64,
    pub modified_unix_seconds: i64,
}

/// Two stamps of one path are equal if the file has not been touched in between.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FileStamp {
    pub path: String,
    pub size: u64,
    pub inode: u64,
    pub changed_unix_nanos: i64,
    /// The image has this path, and the machine has deleted it.
    pub is_deleted: bool,
}

pub const LARGEST_NOTE: u64 = 1 << 20;
pub const MOST_NEW_NOTES: usize = 10_000;

/// Of content in one answer to [`Request::MemoryChanges`]. What is beyond it waits for the next.
pub const LARGEST_BATCH: u64 = 32 << 20;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub path: String,
    pub state: EntryState,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EntryState {
    /// Followed by data frames and an empty one.
    File,
    Gone,
    TooLarge,
    /// A link, a device, or a hidden folder.
    Odd,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Update {
    pub edition: String,
    /// The base, with the changes that were just sent. With none, the copy is emptied first.
    pub seen: Option<String>,
    pub base: String,
    /// To be there even when they are empty.
    pub folders: Vec<String>,
    /// The files that are replaced are overwritten with zeros, as those that are removed always are.
    pub erase: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Refusal {
    NoSuchJob,
    NoSuchFile,
    NoSuchProgram,
    #[serde(other)]
    Other,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobSpec {
    pub argv: Vec<String>,
    /// Relative to [`WORKSPACE`].
    pub cwd: Option<String>,
    pub env: BTreeMap<String, String>,
    /// Whether standard input waits for [`Request::Feed`]. If not, it is empty.
    pub stdin: bool,
    /// Sends standard error down the same pipe as standard output, which keeps the two in order.
    pub merge_output: bool,
    pub timeout_ms: Option<u64>,
    /// A foreground job waits for its reader, so that no output is lost. A background job does not.
    pub background: bool,
    /// It mostly waits for the host, so it is no reason for the machine to stay awake.
    pub resident: bool,
    /// Keeps the whole output in [`JobId::log_path`] if there is at least this much of it.
    pub log_from: Option<u64>,
}

/// The most that a job's log holds. There a foreground job is ended, and a background job's log starts again.
pub const LOG_LIMIT: u64 = 128 << 20;

pub const LOG_DIR: &str = "/var/log/ingle";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    /// As a shell gives it: 128 plus the number of the signal, if one ended the job.
    pub code: u8,
    pub cause: Cause,
    /// Whether [`JobId::log_path`] holds the whole output.
    pub logged: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Finished,
    Killed,
    TimedOut,
    TooMuchOutput,
}

/// A job's name, chosen by the host. Safe as a file name.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct JobId(String);

#[derive(Debug, thiserror::Error)]
#[error("a job's id is 1 to 64 letters, digits and hyphens")]
pub struct BadJobId;

impl TryFrom<String> for JobId {
    type Error = BadJobId;

    fn try_from(id: String) -> Result<Self, BadJobId> {
        let plain = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        if plain && (1..=64).contains(&id.len()) { Ok(Self(id)) } else { Err(BadJobId) }
    }
}

impl JobId {
    pub fn log_path(&self) -> String {
        format!("{LOG_DIR}/{self}.log")
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
