//! A disk: a sparse ext4 file. Making one, copying one, and growing one.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::process::Command;

use super::admission::require_disk;
use crate::sys::{durable, find_program};

pub fn create(path: &Path, mib: u32) -> io::Result<()> {
    replace(path, |draft| {
        File::options().write(true).create_new(true).mode(0o600).open(draft)?.set_len(u64::from(mib) << 20)?;
        // A new sparse file reads as zeroes, so the journal need not be written out.
        let options = ["-q", "-t", "ext4", "-b", "4096", "-m", "0", "-E", "lazy_journal_init=1,root_owner=0:0"];
        run("mke2fs", &options, &[draft], 0)
    })
}

/// By reflink where the file system has them, and otherwise without filling in the holes.
pub fn copy(from: &Path, to: &Path, reserve: u64) -> io::Result<()> {
    // Whatever had it attached has let go, and so has written all that it will.
    let source = File::open(from)?;
    source.lock_shared()?;
    require_disk(from, source.metadata()?.blocks() * 512, reserve)?;
    run("cp", &["--reflink=auto", "--sparse=auto", "--"], &[from, to], 0)?;
    File::open(to)?.sync_all()
}

/// A disk that a VM has written `is_hostile`. It is only lengthened, and the guest grows the file system into it.
pub fn grow(path: &Path, mib: u32, is_hostile: bool, reserve: u64) -> io::Result<()> {
    let length = u64::from(mib) << 20;
    if fs::metadata(path)?.len() >= length {
        return Ok(());
    }
    let lengthen = |file: &Path| File::options().write(true).open(file)?.set_len(length);
    if is_hostile {
        return lengthen(path);
    }
    // On a copy, because `resize2fs` does not survive being cut off.
    replace(path, |draft| {
        const MENDED: i32 = 1;
        copy(path, draft, reserve)?;
        run("e2fsck", &["-f", "-p"], &[draft], MENDED)
            .map_err(|_| io::Error::other("its file system is damaged. Restore a checkpoint, or set the size back"))?;
        lengthen(draft).and_then(|()| run("resize2fs", &[], &[draft], 0))
    })
}

fn replace(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let draft = path.with_extension("draft");
    durable::remove(&draft)?;
    make(&draft).and_then(|()| durable::publish(&draft, path)).inspect_err(|_| drop(durable::remove(&draft)))
}

/// Exit codes up to `worst` are success.
fn run(program: &str, options: &[&str], files: &[&Path], worst: i32) -> io::Result<()> {
    let missing = || io::Error::other(format!("`{program}` is missing. `ingle doctor` says what to install"));
    let output = Command::new(find_program(program).ok_or_else(missing)?).args(options).args(files).output()?;
    if output.status.code().is_some_and(|code| code <= worst) {
        return Ok(());
    }
    Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned()))
}
