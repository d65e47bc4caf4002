//! How the server last ended, which says whether a turn can be to blame.
//!
//! While the server runs, a file has the host's boot id and its count of kills for lack of memory. An abort adds a word
//! to it, and an orderly stop removes it. It need not be synced: after a power cut, the boot id is another anyway.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::IntoRawFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI32, Ordering};

use base::sys::durable;
use nix::libc;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use turn::LastEnd;

const FILE: &str = "running";
const ABORTED: &str = "aborted";

static DESCRIPTOR: AtomicI32 = AtomicI32::new(-1);

pub struct ThisRun {
    file: PathBuf,
    pub last_end: LastEnd,
}

impl ThisRun {
    pub fn begin(data: &Path) -> Self {
        let file = data.join(FILE);
        let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let counters = fs::read_to_string("/proc/vmstat").unwrap_or_default();
        let memory_kills = counters.lines().find(|line| line.starts_with("oom_kill ")).unwrap_or_default();
        let now = format!("{}\n{memory_kills}\n", boot_id.trim());
        let last_end = judge(&fs::read_to_string(&file).unwrap_or_default(), &now);
        // The server must start on a full disk too.
        if let Err(error) = record(&file, &now) {
            tracing::warn!("can't write {}, so a turn that crashes the server is not noticed: {error}", file.display());
        }
        Self { file, last_end }
    }

    pub fn end(self) -> io::Result<()> {
        durable::remove(&self.file)
    }
}

fn judge(then: &str, now: &str) -> LastEnd {
    if then.lines().next() != now.lines().next() {
        LastEnd::Blameless
    } else if then == now {
        LastEnd::Killed
    } else {
        LastEnd::Crashed
    }
}

fn record(path: &Path, now: &str) -> io::Result<()> {
    durable::remove(path)?;
    let mut file = File::create_new(path)?;
    file.write_all(now.as_bytes())?;
    DESCRIPTOR.store(file.into_raw_fd(), Ordering::Relaxed);
    // Rust aborts when a stack overflows, and when memory is refused.
    let action =
        SigAction::new(SigHandler::Handler(note_abort), SaFlags::SA_RESETHAND | SaFlags::SA_ONSTACK, SigSet::empty());
    // SAFETY: the handler calls only functions that are safe in a signal handler.
    unsafe { sigaction(Signal::SIGABRT, &action) }?;
    Ok(())
}

extern "C" fn note_abort(signal: libc::c_int) {
    // SAFETY: the pointer and the length are those of a constant, and the descriptor is never closed.
    unsafe {
        libc::write(DESCRIPTOR.load(Ordering::Relaxed), ABORTED.as_ptr().cast(), ABORTED.len());
        libc::raise(signal);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_abort_or_a_lack_of_memory_in_the_same_boot_is_a_crash() {
        let ends =
            ["", "old\noom_kill 0\naborted", "new\noom_kill 1\n", "new\noom_kill 0\n", "new\noom_kill 1\naborted"];
        let judged = ends.map(|then| judge(then, "new\noom_kill 1\n"));
        assert_eq!(
            judged,
            [LastEnd::Blameless, LastEnd::Blameless, LastEnd::Killed, LastEnd::Crashed, LastEnd::Crashed]
        );
    }
}
