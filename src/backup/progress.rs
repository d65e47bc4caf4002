//! What the backup that is being taken is doing, and the way to cancel it.

use std::io::{self, Write};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use base::sys::lock;

use super::{Error, Result};

#[derive(Default)]
pub struct Progress {
    doing: Mutex<String>,
    is_cancelled: AtomicBool,
}

impl Progress {
    pub fn begin(&self) {
        self.is_cancelled.store(false, Ordering::Relaxed);
        *lock(&self.doing) = "Starting".to_owned();
    }

    /// Fails if the backup has been cancelled.
    pub fn step(&self, doing: impl Into<String>) -> Result<()> {
        *lock(&self.doing) = doing.into();
        if self.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) }
    }

    pub fn doing(&self) -> String {
        lock(&self.doing).clone()
    }

    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Ordering::Relaxed)
    }
}

/// An output that fails once the backup has been cancelled, so that a large disk need not be copied to its end.
pub struct Cancellable<'a, W> {
    pub output: W,
    pub progress: &'a Progress,
}

impl<W: Write> Write for Cancellable<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.progress.is_cancelled() {
            return Err(io::Error::other(Error::Cancelled));
        }
        self.output.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}
