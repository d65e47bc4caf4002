//! What campaigns of kills and power cuts share. `INGLE_KILLS` and `INGLE_SEED` set their size and their course.

use std::time::Duration;

use futures_util::future::maybe_done;
use jiff::{SignedDuration, Timestamp};
use nix::sys::signal::{Signal, kill};
use tokio::time::timeout;

use super::Server;
use super::disk::Disk;
use super::internet::on_host;

fn number(name: &str, usual: u64) -> u64 {
    std::env::var(name).map_or(usual, |text| text.parse().unwrap())
}

pub fn kill_count() -> u64 {
    number("INGLE_KILLS", 12)
}

/// Each call gives a number below the one that it is given.
pub fn dice() -> impl FnMut(u64) -> u64 + use<> {
    let mut seed = number("INGLE_SEED", 1);
    move |below| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (seed >> 33) % below
    }
}

/// By a kill, or by a power cut if there is a disk to cut off.
pub fn end(server: &Server, disk: Option<&Disk>) {
    if let Some(disk) = disk {
        kill(server.pid(), Signal::SIGSTOP).unwrap();
        disk.cut_power();
    }
    kill(server.pid(), Signal::SIGKILL).unwrap();
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Fault {
    Kill,
    PowerCut,
    /// Another program takes all the room. The server is killed once it has had time to fail.
    FullDisk,
    /// By an hour, forwards or backwards. The server is killed a moment later.
    ClockJump,
}

const FAULTS: [Fault; 4] = [Fault::Kill, Fault::PowerCut, Fault::FullDisk, Fault::ClockJump];

/// Cuts one kind of work off again and again, with each fault in turn.
pub struct Campaign {
    disk: Disk,
    random: Box<dyn FnMut(u64) -> u64>,
    /// A fault comes within this time. It is adjusted so that most of the work is cut off, and some is not.
    window: Duration,
    hours_ahead: i64,
    cuts: usize,
    acknowledged: usize,
    last_acknowledged: usize,
}

impl Campaign {
    /// Moves a running server to a disk whose power can be cut, and gives it a clock of its own.
    pub async fn begin(server: &mut Server) -> Self {
        server.signal(Signal::SIGTERM).await;
        let data = server.data.display().to_string();
        on_host(&format!("flock {data}/disks.img mv {data} {data}.old"));
        let disk = Disk::with_a_plug(&server.data);
        on_host(&format!("cp -a --sparse=always {data}.old/. {data}; sync -f {data}"));
        server.use_own_clock(&Timestamp::now().to_string());
        server.serve().await;
        Self {
            disk,
            random: Box::new(dice()),
            window: Duration::from_millis(600),
            hours_ahead: 0,
            cuts: 0,
            acknowledged: 0,
            last_acknowledged: 0,
        }
    }

    pub fn rounds() -> std::ops::Range<u64> {
        0..number("INGLE_KILLS", FAULTS.len() as u64)
    }

    pub fn move_clock(&mut self, server: &Server, hours: i64) {
        self.hours_ahead += hours;
        server.set_clock(&(Timestamp::now() + SignedDuration::from_hours(self.hours_ahead)).to_string());
    }

    /// Starts `work`, has the next fault strike at a random moment, and starts the server again. Returns whether the
    /// work said that it had succeeded.
    pub async fn cut_off(&mut self, server: &mut Server, work: impl Future<Output = bool>) -> bool {
        let fault = FAULTS[self.cuts % FAULTS.len()];
        let mut work = std::pin::pin!(maybe_done(work));
        let delay = Duration::from_micros((self.random)(self.window.as_micros() as u64));
        let has_finished = timeout(delay, &mut work).await.is_ok();
        self.window = self.window.mul_f64(if has_finished { 0.75 } else { 1.1 }).min(Duration::from_secs(5));
        let filler = server.data.join("filler");
        match fault {
            Fault::Kill | Fault::PowerCut => {}
            Fault::FullDisk => {
                let _ = nix::fcntl::posix_fallocate(std::fs::File::create(&filler).unwrap(), 0, 1 << 40);
            }
            Fault::ClockJump => self.move_clock(server, if self.cuts % 8 < 4 { 1 } else { -1 }),
        }
        if matches!(fault, Fault::FullDisk | Fault::ClockJump) {
            let _ = timeout(self.window, &mut work).await;
        }
        end(server, (fault == Fault::PowerCut).then_some(&self.disk));
        server.wait().await;
        let _ = timeout(Duration::from_millis(300), &mut work).await;
        match fault {
            Fault::PowerCut => self.disk.restore_power(),
            Fault::FullDisk => drop(on_host(&format!("rm {}; sync -f {}", filler.display(), server.data.display()))),
            Fault::Kill | Fault::ClockJump => {}
        }
        server.serve().await;
        let is_acknowledged = work.take_output() == Some(true);
        self.cuts += 1;
        self.acknowledged += usize::from(is_acknowledged);
        if is_acknowledged {
            self.last_acknowledged = self.cuts;
        }
        assert!(self.cuts - self.last_acknowledged < 50, "the work no longer succeeds, even when it is given time");
        println!("{}: {fault:?}, acknowledged: {is_acknowledged}, {} so far", self.cuts, self.acknowledged);
        is_acknowledged
    }
}

/// A command of the CLI, as work for [`Campaign::cut_off`].
pub fn command(server: &Server, arguments: &[&str]) -> impl Future<Output = bool> + use<> {
    let mut command = server.command(arguments);
    async move { super::run(&mut command, b"").await.code == 0 }
}
