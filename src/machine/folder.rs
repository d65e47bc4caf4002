//! A machine's folder on the host: its two disks, its snapshot and checkpoints, and the sockets of its channel.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::ids::MachineId;
use crate::sys::{Doing, durable, find_program};

pub(super) const SYSTEM_DISK: &str = "system.ext4";
pub(super) const DATA_DISK: &str = "data.ext4";
pub(super) const CHANNEL: &str = "channel";
pub(super) const GUEST_SOCKET: &str = "guest";
pub(super) const API_SOCKET: &str = "api";

/// Present once a VM has had the disks. They are then hostile input, which the host's kernel must never parse.
pub(super) const WRITTEN_BY_VM: &str = "written-by-vm";

/// The files are sparse, so this is a limit and not a cost.
const DISK_SIZE: u64 = 8 << 30;

#[derive(Debug, Clone)]
pub struct Folder(PathBuf);

impl Folder {
    pub fn new(machines: &Path, id: &MachineId) -> Self {
        Self(machines.join(id.as_str()))
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// The channel folder is all that a VMM can write, apart from the disks.
    pub fn in_channel(&self, name: &str) -> PathBuf {
        self.0.join(CHANNEL).join(name)
    }

    /// Makes whichever disks are missing, and an empty channel folder.
    pub fn prepare(&self) -> io::Result<()> {
        durable::create_private_folder(&self.0)?;
        for disk in [SYSTEM_DISK, DATA_DISK].map(|name| self.0.join(name)) {
            if !disk.try_exists()? {
                create_disk(&disk).doing("make the machine's disk")?;
            }
        }
        self.tidy()?;
        fs::create_dir(self.0.join(CHANNEL))
    }

    /// Removes what only a running machine needs.
    pub fn tidy(&self) -> io::Result<()> {
        durable::remove(&self.0.join(CHANNEL))
    }

    pub fn remove(&self) -> io::Result<()> {
        durable::remove(&self.0)
    }
}

pub(super) fn create_disk(path: &Path) -> io::Result<()> {
    let mke2fs =
        find_program("mke2fs").ok_or_else(|| io::Error::other("`mke2fs` is missing: apt-get install e2fsprogs"))?;
    let draft = path.with_extension("draft");
    File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?.set_len(DISK_SIZE)?;
    // A new sparse file reads as zeroes, so the journal need not be written out.
    let options = ["-q", "-t", "ext4", "-b", "4096", "-m", "0", "-E", "lazy_journal_init=1,root_owner=0:0"];
    let output = Command::new(mke2fs).args(options).arg(&draft).output()?;
    if !output.status.success() {
        fs::remove_file(&draft)?;
        return Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned()));
    }
    durable::publish(&draft, path)
}
