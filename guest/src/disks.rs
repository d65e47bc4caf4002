//! The three writable disks, held open so that they can be synced and measured after they have gone out of sight.

use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ingle_guest::protocol::{ByteRange, DiskUse, FreeRanges, MOST_FREE_RANGES};
use nix::sys::statvfs::fstatvfs;
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use crate::balloon::Balloon;

/// A disk with less room than this is full.
const LEAST_ROOM: u64 = 1 << 20;

#[derive(Clone)]
pub struct Disks {
    /// The system disk, the data disk and the notes disk.
    all: [Arc<Disk>; 3],
    /// Whether a write has failed to reach a disk. The kernel says so only once, and to one caller.
    has_failed: watch::Sender<bool>,
}

struct Disk {
    top: File,
    /// Made when it is first needed.
    balloon: Mutex<Option<Balloon>>,
}

impl Disks {
    pub fn open([system, data, notes]: [&str; 3]) -> io::Result<Self> {
        let open = |path| {
            let top = File::open(path)?;
            io::Result::Ok(Arc::new(Disk { balloon: Mutex::new(Balloon::reopen(&top)), top }))
        };
        Ok(Self { all: [open(system)?, open(data)?, open(notes)?], has_failed: watch::Sender::new(false) })
    }

    pub fn system(&self) -> PathBuf {
        self.all[0].path()
    }

    pub fn data(&self) -> PathBuf {
        self.all[1].path()
    }

    pub fn notes(&self) -> PathBuf {
        self.all[2].path()
    }

    pub async fn sync_notes(&self) -> io::Result<()> {
        let disk = self.all[2].clone();
        self.record(spawn_blocking(move || disk.sync()).await?)
    }

    /// Once it has failed, it always does. Not `sync(2)`: in namespaces that would wait for every disk of the host.
    pub async fn sync(&self) -> io::Result<()> {
        self.record(self.on_each(Disk::sync).await.map(drop))
    }

    fn record(&self, synced: io::Result<()>) -> io::Result<()> {
        if synced.is_err() {
            self.has_failed.send_replace(true);
        } else if *self.has_failed.borrow() {
            return Err(io::Error::other("an earlier write did not reach the disk"));
        }
        synced
    }

    /// Resolves when a write has failed to reach a disk.
    pub async fn failed(&self) {
        let _ = self.has_failed.subscribe().wait_for(|has_failed| *has_failed).await;
    }

    /// Lets programs write `room` more bytes to each disk. With `None`, they can fill it.
    pub async fn limit(&self, room: Option<u64>) -> io::Result<()> {
        self.on_each(move |disk| disk.limit(room)).await.map(drop)
    }

    pub async fn usage(&self) -> io::Result<DiskUse> {
        let each = self.on_each(Disk::usage).await?;
        Ok(DiskUse {
            bytes: each.iter().map(|usage| usage.bytes).sum(),
            is_at_limit: each.iter().any(|usage| usage.is_at_limit),
        })
    }

    /// Takes all of the free room, so that none of it is written until the balloons have their earlier sizes again.
    pub async fn take_free_room(&self) -> io::Result<Taken> {
        let [system, data, notes] = self.on_each(Disk::take_free_room).await?;
        let sizes_before = [system.size_before, data.size_before, notes.size_before];
        Ok(Taken { ranges: FreeRanges { system: system.ranges, data: data.ranges, notes: notes.ranges }, sizes_before })
    }

    /// `sizes` are in bytes, for the system disk, the data disk and the notes disk.
    pub async fn resize_balloons(&self, sizes: [u64; 3]) -> io::Result<()> {
        let disks = self.all.clone();
        let resize = move || {
            let mut outcome = Ok(());
            for (disk, size) in disks.iter().zip(sizes) {
                if let Some(balloon) = &*disk.balloon() {
                    outcome = outcome.and(balloon.resize(size));
                }
            }
            outcome
        };
        spawn_blocking(resize).await?
    }

    async fn on_each<T: Send + 'static>(
        &self,
        work: impl Fn(&Disk) -> io::Result<T> + Copy + Send + 'static,
    ) -> io::Result<[T; 3]> {
        let [system, data, notes] = self.all.clone().map(|disk| spawn_blocking(move || work(&disk)));
        let (system, data, notes) = (system.await?, data.await?, notes.await?);
        Ok([system?, data?, notes?])
    }
}

pub struct Taken {
    pub ranges: FreeRanges,
    /// Of the balloons.
    pub sizes_before: [u64; 3],
}

struct TakenFromOne {
    ranges: Vec<ByteRange>,
    size_before: u64,
}

impl Disk {
    /// The way to its top, which nothing else in the machine can name.
    fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.top.as_raw_fd()).into()
    }

    fn sync(&self) -> io::Result<()> {
        Ok(nix::unistd::syncfs(&self.top)?)
    }

    fn balloon(&self) -> MutexGuard<'_, Option<Balloon>> {
        self.balloon.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn with_balloon<T>(&self, work: impl FnOnce(&Balloon) -> io::Result<T>) -> io::Result<T> {
        let mut slot = self.balloon();
        let balloon = match slot.take() {
            Some(balloon) => balloon,
            None => Balloon::new(&self.top)?,
        };
        work(slot.insert(balloon))
    }

    fn limit(&self, room: Option<u64>) -> io::Result<()> {
        match room {
            Some(room) => self.with_balloon(|balloon| balloon.leave(room)),
            None => self.balloon().as_ref().map_or(Ok(()), |balloon| balloon.resize(0)),
        }
    }

    fn usage(&self) -> io::Result<DiskUse> {
        let balloon = self.balloon();
        let held = balloon.as_ref().map_or(Ok(0), Balloon::size)?;
        let space = fstatvfs(&self.top)?;
        let used = (space.blocks() - space.blocks_free()) * space.fragment_size();
        let is_full = space.blocks_available() * space.fragment_size() < LEAST_ROOM;
        Ok(DiskUse { bytes: used.saturating_sub(held), is_at_limit: is_full && held > 0 })
    }

    /// It does not fail, so that another disk's room is never left taken. It then has no ranges to tell.
    fn take_free_room(&self) -> io::Result<TakenFromOne> {
        let mut size_before = 0;
        let ranges = self.with_balloon(|balloon| {
            size_before = balloon.size()?;
            balloon.leave(0)?;
            // What was deleted must be so on disk, or a crash could bring back a file whose blocks the host has dropped.
            self.sync()?;
            balloon.ranges()
        });
        let mut ranges = ranges.unwrap_or_default();
        ranges.sort_by_key(|range| std::cmp::Reverse(range.length));
        ranges.truncate(MOST_FREE_RANGES);
        Ok(TakenFromOne { ranges, size_before })
    }
}

/// Makes a VM's mounted file system fill its device. The host only lengthens the file: it never parses what a VM wrote.
pub fn grow(device: &str, mounted_at: &str) -> io::Result<()> {
    const BLOCK: u64 = 4096;
    const BLOCK_COUNT_AT: u64 = 1024 + 4;
    const EXT4_IOC_RESIZE_FS: libc::Ioctl = 0x4008_6610;

    let (mut device, mut count) = (File::open(device)?, [0; 4]);
    device.read_exact_at(&mut count, BLOCK_COUNT_AT)?;
    let room = device.seek(io::SeekFrom::End(0))? / BLOCK;
    if room > u32::from_le_bytes(count).into() {
        let root = File::open(mounted_at)?;
        // SAFETY: this ioctl reads one `u64`, which outlives it.
        nix::errno::Errno::result(unsafe { libc::ioctl(root.as_raw_fd(), EXT4_IOC_RESIZE_FS, &room) })?;
    }
    Ok(())
}
