//! A disk: a sparse ext4 file. Making one, copying one, and growing one. All of it blocks.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::Command;

use base::sys::{durable, find_program};
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, copy_file_range, fallocate};
use nix::unistd::{Whence, lseek};

pub fn create(path: &Path, mib: u32) -> io::Result<()> {
    replace(path, |draft| {
        create_empty(draft)?.set_len(u64::from(mib) << 20)?;
        // A new sparse file reads as zeroes, so the journal need not be written out.
        let options = ["-q", "-t", "ext4", "-b", "4096", "-m", "0", "-E", "lazy_journal_init=1,root_owner=0:0"];
        run("mke2fs", &options, &[draft], 0)
    })
}

pub fn create_empty(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create_new(true).mode(0o600).open(path)
}

/// For a disk that nothing is writing. The copy is not synced.
pub fn copy(from: &Path, to: &Path) -> io::Result<File> {
    let copy = create_empty(to)?;
    copy_content(&File::open(from)?, &copy)?;
    Ok(copy)
}

/// In place of what `to` had, and without filling in the holes.
pub fn copy_content(from: &File, to: &File) -> io::Result<()> {
    let length = from.metadata()?.len();
    to.set_len(0)?;
    to.set_len(length)?;
    data_ranges(from, 0..length)?.into_iter().try_for_each(|range| copy_range(from, to, range))
}

/// In the pool, the two files then share those blocks.
pub fn copy_range(from: &File, to: &File, range: Range<u64>) -> io::Result<()> {
    let (mut read_at, mut write_at) = (range.start as i64, range.start as i64);
    while (read_at as u64) < range.end {
        let length = (range.end - read_at as u64) as usize;
        if copy_file_range(from, Some(&mut read_at), to, Some(&mut write_at), length)? == 0 {
            break;
        }
    }
    Ok(())
}

nix::ioctl_read!(get_flags, b'f', 1, libc::c_long);
nix::ioctl_write_ptr!(set_flags, b'f', 2, libc::c_long);

/// As `chattr +S` and `-S` do. It also holds for processes that have the file open.
pub fn set_synchronous(path: &Path, is_synchronous: bool) -> io::Result<()> {
    const SYNCHRONOUS: libc::c_long = 0x8;
    let disk = File::open(path)?;
    let mut flags = 0;
    // SAFETY: this ioctl writes only to `flags`, which outlives it.
    unsafe { get_flags(disk.as_raw_fd(), &mut flags) }?;
    if (flags & SYNCHRONOUS != 0) != is_synchronous {
        // SAFETY: this ioctl only reads its argument.
        unsafe { set_flags(disk.as_raw_fd(), &(flags ^ SYNCHRONOUS)) }?;
        disk.sync_all()?;
    }
    Ok(())
}

pub fn punch_hole(file: &File, range: Range<u64>) -> io::Result<()> {
    let hole = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
    let (Ok(start), Ok(length @ 1..)) = (range.start.try_into(), range.end.saturating_sub(range.start).try_into())
    else {
        return Ok(());
    };
    Ok(fallocate(file, hole, start, length)?)
}

/// The parts of `within` that are not holes.
pub fn data_ranges(file: &File, within: Range<u64>) -> io::Result<Vec<Range<u64>>> {
    let mut ranges = Vec::new();
    let mut at = within.start;
    while at < within.end {
        let start = match lseek(file, at as i64, Whence::SeekData) {
            Err(Errno::ENXIO) => break,
            start => start?,
        };
        at = lseek(file, start, Whence::SeekHole)? as u64;
        if (start as u64) < within.end {
            ranges.push(start as u64..at.min(within.end));
        }
    }
    Ok(ranges)
}

/// A disk that a VM has written `is_hostile`. It is only lengthened, and the guest grows the file system into it.
pub fn grow(path: &Path, mib: u32, is_hostile: bool) -> io::Result<()> {
    let length = u64::from(mib) << 20;
    if fs::metadata(path)?.len() >= length {
        return Ok(());
    }
    let lengthen = |file: &Path| File::options().write(true).open(file)?.set_len(length);
    if is_hostile {
        return lengthen(path);
    }
    // The machine that last had it has let go once this lock is given, and so has written all that it will.
    let old = File::open(path)?;
    old.lock_shared()?;
    // On a copy, because `resize2fs` does not survive being cut off.
    replace(path, |draft| {
        const MENDED: i32 = 1;
        copy(path, draft)?;
        run("e2fsck", &["-f", "-p"], &[draft], MENDED)
            .map_err(|_| io::Error::other("its file system is damaged. Restore a checkpoint, or set the size back"))?;
        lengthen(draft).and_then(|()| run("resize2fs", &[], &[draft], 0))
    })
}

/// Puts the file that `make` writes at `path` whole, or not at all.
pub fn replace(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let draft = path.with_extension("draft");
    durable::remove(&draft)?;
    make(&draft).and_then(|()| durable::publish(&draft, path)).inspect_err(|_| drop(durable::remove(&draft)))
}

/// Exit codes up to `worst` are success.
pub fn run(program: &str, options: &[&str], files: &[&Path], worst: i32) -> io::Result<()> {
    let missing = || io::Error::other(format!("`{program}` is missing. `ingle doctor` says what to install"));
    let program = find_program(program).ok_or_else(missing)?;
    let output = Command::new(program).env_clear().args(options).args(files).output()?;
    if output.status.code().is_some_and(|code| code <= worst) {
        return Ok(());
    }
    Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned()))
}
