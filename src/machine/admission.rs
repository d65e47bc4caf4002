//! Whether the box has room for a machine: in its memory budget, and on its disk.

use std::io;
use std::path::Path;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, watch};

use super::lifecycle::{Activity, Request};
use super::{Error, Machines, State};
use crate::sys::lock;

/// A machine that was used more recently than this is not idle: its user may be between two requests.
const LEAST_IDLE: Duration = Duration::from_secs(1);

/// How often a machine in the queue looks for one that could make way.
const LOOK_EVERY: Duration = Duration::from_millis(250);

impl Machines {
    /// Takes a share of the memory budget, first come first served, which is given back when it is dropped.
    ///
    /// A machine that is larger than the whole budget takes all of it, and runs alone.
    pub(super) async fn admit(
        &self,
        memory_mib: u32,
        activity: &watch::Sender<Activity>,
    ) -> Result<OwnedSemaphorePermit, Error> {
        let share = memory_mib.min(self.0.options.memory_budget_mib);
        let mut turn = std::pin::pin!(self.0.memory.clone().acquire_many_owned(share));
        let mut patience = Duration::ZERO;
        loop {
            if let Ok(permit) = tokio::time::timeout(patience, &mut turn).await {
                activity.send_modify(|activity| activity.queued = false);
                return permit.map_err(|_| Error::Stopped);
            }
            activity.send_modify(|activity| activity.queued = true);
            self.ask_longest_idle_to_yield();
            patience = LOOK_EVERY;
        }
    }

    fn ask_longest_idle_to_yield(&self) {
        let tasks = lock(&self.0.tasks);
        let all: Vec<_> = tasks.handles.values().map(|handle| (*handle.activity.borrow(), &handle.requests)).collect();
        // One at a time, so that no more are put to sleep than need be.
        if all.iter().any(|(activity, _)| activity.state == State::Suspending) {
            return;
        }
        let idle = all.iter().filter_map(|(activity, requests)| {
            Some((activity.idle_since.filter(|since| since.elapsed() >= LEAST_IDLE)?, requests))
        });
        if let Some((_, requests)) = idle.min_by_key(|(since, _)| *since) {
            let _ = requests.send(Request::Yield);
        }
    }
}

/// Refuses work that would write `bytes` at `path`, if that could leave less than `reserve` free. A full disk would fail
/// the database's commits, and the writes of every machine that runs.
pub fn require_disk(path: &Path, bytes: u64, reserve: u64) -> io::Result<()> {
    let space = nix::sys::statvfs::statvfs(path)?;
    let free = space.blocks_available() * space.fragment_size();
    if free >= bytes + reserve {
        return Ok(());
    }
    let (free, needed) = (free >> 20, (bytes + reserve) >> 20);
    Err(io::Error::other(format!(
        "the server's disk has {free} MiB free, and this needs {needed} with `disk_reserve`. Free some, and try again"
    )))
}
