//! The pool: one sparse file in the data folder with XFS in it, whose files can share blocks whatever the host's own file
//! system is. Root mounts it before the launcher starts, where only Ingle's processes see it, and it goes when they do.
//!
//! It takes only the room that is in use, and gives back what is freed. A full host fails the writes of data, which guests
//! report, but not those of the pool's log, whose room is taken when the pool is made.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base::sys::socket::fd_path;
use base::sys::{Doing, durable};
use nix::fcntl::OFlag;
use nix::mount::MsFlags;
use nix::sched::{CloneFlags, unshare};

use super::files::{self, Folder};
use super::mounts::{self, Loop};
use crate::disks::file;
use crate::space::disk_space;

/// In the data folder. The kernel trusts what is in it, so only root may write it.
pub const POOL_FILE: &str = "disks.img";

/// Where it is mounted.
pub const POOL_FOLDER: &str = "disks";

/// It only takes up room, which is given up if the pool's log can't be replayed for the lack of it.
const SPARE_FILE: &str = "disks.spare";
const SPARE_BYTES: i64 = 8 << 20;

const BLOCK: u64 = 4096;
const SMALLEST: u64 = 16 << 30;

/// ext4 has no larger files.
const LARGEST: u64 = 15 << 40;

#[derive(Debug, thiserror::Error)]
pub enum PoolError {
    /// The host has never had one, and can do without.
    #[error("{0}")]
    CannotMake(io::Error),
    #[error("can't open {POOL_FILE}, which has the machines' disks: {0}")]
    CannotOpen(io::Error),
}

/// Makes the pool if there is none, and returns where it is mounted. The process must be root, have one thread, and hold
/// the data folder's lock.
pub fn mount(data: &Path) -> Result<PathBuf, PoolError> {
    let outcome = if data.join(POOL_FILE).symlink_metadata().is_ok() {
        open(data).map_err(PoolError::CannotOpen)
    } else {
        make(data).map_err(PoolError::CannotMake)
    };
    outcome?;
    if let Ok(spare) = File::create_new(data.join(SPARE_FILE))
        && nix::fcntl::posix_fallocate(spare, 0, SPARE_BYTES).is_err()
    {
        let _ = fs::remove_file(data.join(SPARE_FILE));
    }
    Ok(data.join(POOL_FOLDER))
}

/// As large as the host's file system, so that it is never the first to fill.
fn wanted_size(data: &Path) -> io::Result<u64> {
    Ok(disk_space(data)?.total.next_multiple_of(SMALLEST).clamp(SMALLEST, LARGEST))
}

fn make(data: &Path) -> io::Result<()> {
    file::replace(&data.join(POOL_FILE), |draft| {
        let pool = file::create_empty(draft)?;
        pool.lock()?;
        pool.set_len(wanted_size(data)?)?;
        // A map from blocks back to files would slow every clone.
        let options = ["-q", "-K", "-m", "reflink=1,rmapbt=0", "-s", "size=4096", "-l", "size=64m"];
        file::run("mkfs.xfs", &options, &[draft], 0)?;
        attach(data, &pool)
    })
}

fn open(data: &Path) -> io::Result<()> {
    let pool = Folder::open(data)?.file(POOL_FILE, OFlag::O_RDWR)?;
    let about = pool.metadata()?;
    if about.uid() != 0 || about.mode() & 0o022 != 0 {
        return Err(io::Error::other("it must belong to root, and be writable by root alone"));
    }
    // The last server's pool is unmounted a moment after that has gone.
    let pool = files::lock(pool, "it", Duration::from_secs(120))?;
    let size = wanted_size(data)?.max(about.len());
    if size > about.len() {
        pool.set_len(size)?;
    }
    match attach(data, &pool) {
        Err(error) if error.kind() == io::ErrorKind::StorageFull => {
            durable::remove(&data.join(SPARE_FILE))?;
            attach(data, &pool)?;
        }
        outcome => outcome?,
    }
    if let Err(error) = grow(&data.join(POOL_FOLDER), size) {
        tracing::warn!("can't grow {POOL_FILE} with the disk that it is on: {error}");
    }
    Ok(())
}

fn attach(data: &Path, pool: &File) -> io::Result<()> {
    let target = data.join(POOL_FOLDER);
    if !target.symlink_metadata().is_ok_and(|about| about.is_dir()) {
        durable::remove(&target)?;
        durable::create_private_folder(&target)?;
    }
    unshare(CloneFlags::CLONE_NEWNS).doing("make a mount namespace")?;
    // Disks that the host mounts later still appear here, and nothing that is mounted here appears on the host.
    mounts::mount("none", "/", "none", MsFlags::MS_REC | MsFlags::MS_SLAVE, "")?;

    // The data folder's own file system may not allow the device's node.
    mounts::mount("tmpfs", &target, "tmpfs", MsFlags::MS_NOSUID, "mode=700,size=64k")?;
    let device = mounts::attach_loop(pool, Loop::Writable, &target).doing("attach a loop device")?;
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC | MsFlags::MS_NOATIME;
    // A copy of a data folder has the same id as the original, which may be mounted too.
    mounts::mount(fd_path(&device), &target, "xfs", flags, "discard,nouuid")?;
    fs::set_permissions(&target, std::os::unix::fs::PermissionsExt::from_mode(0o700))
}

/// `struct xfs_growfs_data`.
#[repr(C)]
struct Growth {
    blocks: u64,
    percent_for_inodes: u32,
}

nix::ioctl_write_ptr!(grow_xfs, b'X', 110, Growth);

/// It does nothing if the file system fills its file already.
fn grow(mounted_at: &Path, size: u64) -> io::Result<()> {
    let top = File::open(mounted_at)?;
    // SAFETY: this ioctl only reads the struct, which outlives it.
    unsafe { grow_xfs(top.as_raw_fd(), &Growth { blocks: size / BLOCK, percent_for_inodes: 25 }) }?;
    Ok(())
}
