//! Watches a running machine's disks: keeps it to its share of the host's disk and to its owner's quota, and gives the room of
//! deleted files back to the host.

use std::fs::File;
use std::time::Duration;

use base::amounts::size;
use base::ids::{MachineId, random_text};
use base::sys::{blocking, spawn};
use ingle_guest::protocol::{ByteRange, DiskUse, JobId, JobSpec};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

use crate::disks::file;
use crate::disks::share::Share;
use crate::driver::Isolation;
use crate::folder::Folder;
use crate::guest::{Guest, GuestError};
use crate::instance::{Instance, Plan};
use crate::space::disk_space;
use crate::{Error, Machines};

const CHECK_EVERY: Duration = Duration::from_secs(1);

/// While the host has plenty of room, a microVM is asked what it has deleted at every so many checks.
const CHECKS_BETWEEN_TRIMS: u32 = 60;

/// All of its owner's disks are measured each time that a machine's have grown by this much. So one that is over the
/// quota can still be started, to delete files.
const NOTICEABLE_GROWTH: u64 = 32 << 20;

/// A trim pauses the machine's programs for a moment, so it is done only for this much.
const WORTH_TRIMMING: u64 = 64 << 20;

/// How long a machine's programs may be paused while its free room is discarded.
const LONGEST_DISCARD: Duration = Duration::from_secs(5);

/// A guest that writes this much of the host's reserve is not keeping to its share, and is stopped.
const MOST_OF_THE_RESERVE: u64 = 256 << 20;

/// What a machine's clones without names may take once the host's disk, or its owner's quota, has run out.
const CLONES_WHEN_FULL: u64 = 32 << 20;

pub struct DiskWatch {
    folder: Folder,
    checks: Interval,
    check_count: u32,
    given: Share,
    /// What its disks held when it was given that share, as the guest counts. `None` until it has been asked.
    used_when_given: Option<u64>,
    /// What its disks took of the host's when its share first came from the reserve.
    bytes_before_the_reserve: u64,
    bytes_at_quota_check: u64,
    /// What its disks take of the host's beyond what they hold, and a trim does not give back: mostly their journals.
    overhead: u64,
    is_owner_told: bool,
    /// `None` until it has been set. It lasts in the disks' files from one start to the next.
    are_writes_synchronous: Option<bool>,
}

impl Machines {
    /// If the disk can't be measured, nothing is limited, and a write that fails is still reported.
    pub(crate) fn disk_share(&self) -> Share {
        match disk_space(&self.0.setup.machines) {
            Ok(space) => Share::of(space.free, self.0.options.disk_reserve, self.running_count()),
            Err(_) => Share::Unlimited,
        }
    }
}

impl DiskWatch {
    pub fn new(plan: &Plan) -> Self {
        let folder = plan.machines.folder(&plan.id);
        let mut checks = interval_at(Instant::now() + CHECK_EVERY, CHECK_EVERY);
        checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let bytes = folder.disk_bytes();
        Self {
            folder,
            checks,
            check_count: 0,
            given: plan.disk_share,
            used_when_given: None,
            bytes_before_the_reserve: bytes,
            bytes_at_quota_check: bytes,
            overhead: 0,
            is_owner_told: false,
            are_writes_synchronous: None,
        }
    }

    pub async fn due(&mut self) {
        self.checks.tick().await;
    }

    /// An error is the reason why the machine must be stopped.
    pub async fn check(&mut self, instance: &Instance) -> Result<(), Error> {
        self.check_count += 1;
        let share = instance.plan.machines.disk_share();
        if instance.plan.machines.is_vm() {
            self.make_writes_synchronous(share.is_from_the_reserve()).await;
        }
        let is_limited = self.given != Share::Unlimited || share != Share::Unlimited;
        if is_limited {
            self.share_out(instance).await;
        } else if self.check_count.is_multiple_of(CHECKS_BETWEEN_TRIMS) {
            self.trim(instance).await;
        }

        let bytes = self.folder.disk_bytes();
        if !self.given.is_from_the_reserve() {
            self.bytes_before_the_reserve = bytes;
        } else if bytes > self.bytes_before_the_reserve + MOST_OF_THE_RESERVE && instance.plan.machines.is_vm() {
            return Err(Error::OverLimit("it was stopped, because it went on filling the server's disk".to_owned()));
        }
        self.check_quota(instance, bytes).await
    }

    /// Firecracker writes through the host's cache. A cached write that fails on a full disk is reported only to the next
    /// flush, where ext4 may ignore it. A synchronous one is slower, but fails by itself.
    async fn make_writes_synchronous(&mut self, wanted: bool) {
        if self.are_writes_synchronous.replace(wanted) == Some(wanted) {
            return;
        }
        let disks = self.folder.all_disks();
        let set = blocking(move || disks.iter().try_for_each(|disk| file::set_synchronous(disk, wanted)));
        if let Err(error) = set.await {
            tracing::warn!("can't choose how its disks are written: {error}");
        }
    }

    /// It is about to go down.
    pub async fn finish(&mut self, instance: &Instance) {
        if self.given != Share::Unlimited
            && let Ok(usage) = instance.guest.disk_use().await
        {
            self.tell_owner_if_held(instance, usage).await;
        }
        self.free_room(instance).await;
    }

    /// Gives the host the room of deleted files. Clones keep those. So if the host is out of room, the oldest clones go from a
    /// machine that has been held, or whose files are being deleted. One machine's growth costs no other its clones.
    async fn free_room(&mut self, instance: &Instance) {
        self.trim(instance).await;
        let Plan { machines, id, .. } = &instance.plan;
        if machines.disk_share().is_from_the_reserve() {
            machines.give_room_back().await;
            let has_shrunk = self.folder.disk_bytes() + NOTICEABLE_GROWTH < self.bytes_before_the_reserve;
            if self.is_owner_told || has_shrunk && self.given.is_from_the_reserve() {
                machines.shed_clones_when_full(id).await;
            }
        }
    }

    async fn share_out(&mut self, instance: &Instance) {
        self.free_room(instance).await;
        let Ok(usage) = instance.guest.disk_use().await else { return };
        let written = usage.bytes.saturating_sub(*self.used_when_given.get_or_insert(usage.bytes));
        let share = instance.plan.machines.disk_share();
        // A guest that has reached its limit has written all of it, even if that was before it was first asked.
        let written = if usage.is_at_limit { self.given.room().unwrap_or(0).max(written) } else { written };
        self.tell_owner_if_held(instance, usage).await;
        if share.replaces(self.given, written) && instance.guest.limit_disks(share.room()).await.is_ok() {
            self.given = share;
            self.used_when_given = Some(usage.bytes);
        }
        if self.given == Share::Unlimited {
            self.is_owner_told = false;
        }
    }

    async fn tell_owner_if_held(&mut self, instance: &Instance, usage: DiskUse) {
        if !usage.is_at_limit || self.is_owner_told {
            return;
        }
        self.is_owner_told = true;
        tracing::warn!("it can't write more, because the server's disk is nearly full");
        let largest = largest_files(&instance.guest).await.unwrap_or_default();
        let (outside, id) = (instance.plan.outside.clone(), instance.plan.id.clone());
        spawn(async move { outside.out_of_room(&id, &largest).await });
    }

    async fn check_quota(&mut self, instance: &Instance, bytes: u64) -> Result<(), Error> {
        self.bytes_at_quota_check = self.bytes_at_quota_check.min(bytes);
        if bytes < self.bytes_at_quota_check + NOTICEABLE_GROWTH {
            return Ok(());
        }
        self.bytes_at_quota_check = bytes;
        let Plan { machines, id, owner, .. } = &instance.plan;
        if machines.check_disk_quota(owner, 0).await.is_ok() {
            return Ok(());
        }
        // Some of what it takes may have been deleted since.
        self.trim(instance).await;
        machines.shed_clones_when_full(id).await;
        match machines.check_disk_quota(owner, 0).await {
            Err(error @ Error::OverLimit(_)) => Err(error),
            _ => Ok(()),
        }
    }

    /// Gives the host the blocks that the disks take and do not use.
    async fn trim(&mut self, Instance { plan, guest, .. }: &Instance) {
        // In namespaces the kernel does this by itself, and what it has missed matters only once room has run out.
        if !plan.machines.is_vm() && !self.given.is_from_the_reserve() {
            return;
        }
        let Ok(usage) = guest.disk_use().await else { return };
        let expected = usage.bytes + self.overhead;
        if self.folder.disk_bytes() < expected + WORTH_TRIMMING {
            return;
        }
        let is_finished = if plan.machines.is_vm() {
            self.punch_free_ranges(guest).await.is_ok()
        } else {
            // A slow disk may not have finished in time, so it goes on at the next check for as long as it gains room.
            let has_gained = self.discard_again(guest, expected + NOTICEABLE_GROWTH).await;
            matches!(has_gained, Ok(false))
        };
        if is_finished {
            self.overhead = self.folder.disk_bytes().saturating_sub(usage.bytes);
        }
    }

    /// Firecracker has no discard, so the guest says which ranges are free, and the host makes holes of them. A guest that
    /// lies can harm only its own disks.
    async fn punch_free_ranges(&self, guest: &Guest) -> Result<(), GuestError> {
        let (ranges, connection) = guest.free_ranges().await?;
        let folder = self.folder.clone();
        let punch = blocking(move || {
            // The guest may use those ranges again once this is closed.
            let _connection = connection;
            for (disk, ranges) in folder.all_disks().iter().zip([ranges.system, ranges.data, ranges.notes]) {
                let disk = File::options().write(true).open(disk)?;
                for ByteRange { start, length } in ranges {
                    file::punch_hole(&disk, start..start.saturating_add(length))?;
                }
            }
            Ok(())
        });
        if let Err(error) = punch.await {
            tracing::warn!("can't give its deleted files' room back: {error}");
        }
        Ok(())
    }

    /// ext4 discards a deleted file's blocks a moment later, and not at all if the guest's limit has taken them by then. So
    /// the guest frees them again. Nothing says when they have been discarded, other than the disks' size.
    ///
    /// Returns whether the disks have shrunk.
    async fn discard_again(&self, guest: &Guest, wanted_bytes: u64) -> Result<bool, GuestError> {
        let before = self.folder.disk_bytes();
        let _connection = guest.discard().await?;
        let deadline = Instant::now() + LONGEST_DISCARD;
        while self.folder.disk_bytes() > wanted_bytes && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(self.folder.disk_bytes() < before)
    }
}

/// Such as `/workspace/big.log (120.5 MB)`, as the guest claims.
async fn largest_files(guest: &Guest) -> Option<Vec<String>> {
    const SCRIPT: &str = "find /workspace /root /tmp /var /opt /srv /home /usr/local -xdev -type f -size +8M -printf '%s %p\\n' \
        2>/dev/null | sort -rn | head -3 | tr '\\n' '|'";
    let id = JobId::try_from(format!("largest-{}", random_text::<8>())).ok()?;
    let spec =
        JobSpec { argv: ["sh", "-c", SCRIPT].map(String::from).into(), timeout_ms: Some(5000), ..JobSpec::default() };
    let list = async {
        guest.start(&id, spec).await.ok()?;
        guest.outcome(&id).await.ok()
    };
    let (_, output) = tokio::time::timeout(Duration::from_secs(10), list).await.ok()??;
    let describe = |entry: &str| {
        let (bytes, path) = entry.split_once(' ')?;
        Some(format!("{path} ({})", size(bytes.parse().ok()?)))
    };
    Some(output.split('|').filter_map(describe).take(3).collect())
}

impl Machines {
    pub(crate) async fn shed_clones_when_full(&self, id: &MachineId) {
        match self.shed_clones(id, CLONES_WHEN_FULL, &[]).await {
            Ok(true) => tracing::warn!("its oldest restore points are removed, to make room"),
            Ok(false) => {}
            Err(error) => tracing::warn!("can't remove its oldest restore points: {error}"),
        }
    }

    fn is_vm(&self) -> bool {
        self.isolation() == Isolation::Firecracker
    }
}
