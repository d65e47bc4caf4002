//! The task that owns one machine. Everyone else sends it requests.
//!
//! ```text
//!  off ──wake──► starting ──► running ──stop, or idle──► off
//!                  │   │         └─ it dies, or is condemned ─► failed
//!                  │   └─ it can't boot ──────────────────────► failed ──wake──► starting
//!                  └─ stop ─► off
//! ```
//!
//! Every request is safe to repeat. The task exists only while the machine runs or has requests waiting, so a machine
//! that is off costs nothing.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;

use super::folder::Folder;
use super::guest::Guest;
use super::launcher::{Launch, Process};
use super::record::{self, Record};
use super::{Error, Machines, State};
use crate::ids::MachineId;
use crate::sys::blocking;

pub enum Request {
    Wake(oneshot::Sender<Result<Guest, Error>>),
    /// Like `Wake`, but a machine that is off stays off.
    IfRunning(oneshot::Sender<Option<Guest>>),
    Stop(oneshot::Sender<()>),
    SettingsChanged,
}

pub struct Task {
    pub machines: Machines,
    pub id: MachineId,
    pub folder: Folder,
    pub inbox: mpsc::UnboundedReceiver<Request>,
    pub state: watch::Sender<State>,
}

struct Instance {
    process: Process,
    guest: Guest,
    idle_after: Duration,
}

/// How a machine that was up, or on its way up, came to be down.
enum Ending {
    Stopped(Option<oneshot::Sender<()>>),
    Failed(Error),
}

impl Task {
    pub async fn run(mut self) {
        while let Some(request) = self.machines.next_request_or_retire(&self.id, &mut self.inbox) {
            match request {
                Request::Wake(waiter) => self.live(waiter).await,
                Request::IfRunning(reply) => drop(reply.send(None)),
                Request::Stop(done) => drop(done.send(())),
                Request::SettingsChanged => {}
            }
        }
    }

    /// From off to off.
    async fn live(&mut self, first: oneshot::Sender<Result<Guest, Error>>) {
        self.state.send_replace(State::Starting);
        let mut waiters = vec![first];
        let ending = match self.start(&mut waiters).await {
            Ok(instance) => self.serve(instance, std::mem::take(&mut waiters)).await,
            Err(ending) => ending,
        };
        let folder = self.folder.clone();
        if let Err(error) = blocking(move || folder.tidy()).await {
            tracing::warn!(machine = %self.id, "can't tidy its folder: {error}");
        }
        let (error, stopper) = match ending {
            Ending::Stopped(stopper) => (Error::Stopped, stopper),
            Ending::Failed(error) => {
                tracing::warn!(machine = %self.id, "{error}");
                self.record_failure(Some(error.to_string())).await;
                (error, None)
            }
        };
        self.state.send_replace(State::Off);
        for waiter in waiters {
            let _ = waiter.send(Err(error.clone()));
        }
        stopper.map(|done| done.send(()));
    }

    async fn start(&mut self, waiters: &mut Vec<oneshot::Sender<Result<Guest, Error>>>) -> Result<Instance, Ending> {
        let started = Instant::now();
        let (record, launch) = gather(&mut self.inbox, waiters, prepare(&self.machines, &self.id)).await??;
        // Not to be abandoned half-way, with a thread still at work on the files.
        let folder = self.folder.clone();
        blocking(move || folder.prepare()).await.map_err(|error| Error::CannotStart(error.to_string()))?;

        let shared = &self.machines.0;
        let mut process = shared.driver.launch(&shared.launcher, launch);
        let boot = tokio::time::timeout(shared.patience, async {
            let channel = shared
                .driver
                .boot(&mut process, &self.folder, &record.settings)
                .await
                .map_err(|error| error.to_string())?;
            let guest = Guest::new(channel, shared.patience);
            guest.greet(&record.hostname).await.map(|()| guest).map_err(|error| error.to_string())
        });
        let reason = match gather(&mut self.inbox, waiters, boot).await {
            Ok(Ok(Ok(guest))) => {
                if record.failure.is_some() {
                    self.record_failure(None).await;
                }
                tracing::info!(machine = %self.id, "started in {} ms", started.elapsed().as_millis());
                // Read again, in case it was changed during the boot.
                let idle_after = self.idle_after().await.unwrap_or(record.settings.idle_after());
                return Ok(Instance { process, guest, idle_after });
            }
            Ok(Ok(Err(reason))) => reason,
            Ok(Err(_)) => format!("it did not answer within {} s", shared.patience.as_secs()),
            Err(stopped) => {
                process.kill().await;
                return Err(stopped);
            }
        };
        Err(Error::CannotStart(with_console(reason, &process.kill().await.console)).into())
    }

    async fn serve(&mut self, mut instance: Instance, waiters: Vec<oneshot::Sender<Result<Guest, Error>>>) -> Ending {
        self.state.send_replace(State::Running);
        let holds = watch::Sender::new(());
        for waiter in waiters {
            let _ = waiter.send(Ok(instance.guest.held(holds.subscribe())));
        }
        let stopper = loop {
            let guest = &instance.guest;
            tokio::select! {
                // A dead machine must not be handed out.
                biased;
                exited = instance.process.exited() => {
                    return Error::Died(with_console("it ended by itself".to_owned(), &exited.console)).into();
                }
                error = guest.condemned() => {
                    instance.process.kill().await;
                    return Error::from(error).into();
                }
                request = self.inbox.recv() => match request {
                    Some(Request::Wake(reply)) => drop(reply.send(Ok(guest.held(holds.subscribe())))),
                    Some(Request::IfRunning(reply)) => drop(reply.send(Some(guest.held(holds.subscribe())))),
                    Some(Request::SettingsChanged) => instance.idle_after = self.idle_after().await.unwrap_or(instance.idle_after),
                    Some(Request::Stop(done)) => break Some(done),
                    None => break None,
                },
                () = idle(guest, &holds, instance.idle_after) => break None,
            }
        };
        let orderly = async {
            let _ = instance.guest.shut_down().await;
            instance.process.exited().await
        };
        if tokio::time::timeout(self.machines.0.patience, orderly).await.is_err() {
            tracing::warn!(machine = %self.id, "it did not shut down when asked, and is killed");
            instance.process.kill().await;
        }
        tracing::info!(machine = %self.id, "stopped");
        Ending::Stopped(stopper)
    }

    async fn idle_after(&self) -> Option<Duration> {
        self.machines.record(&self.id).await.ok().map(|record| record.settings.idle_after())
    }

    async fn record_failure(&self, failure: Option<String>) {
        let id = self.id.clone();
        if let Err(error) =
            self.machines.0.store.write(move |db| record::set_failure(db, &id, failure.as_deref())).await
        {
            tracing::error!(machine = %self.id, "{error}");
        }
    }
}

impl From<Error> for Ending {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Waits for a step of the start, collecting those who also want the machine. A stop ends the wait.
async fn gather<T>(
    inbox: &mut mpsc::UnboundedReceiver<Request>,
    waiters: &mut Vec<oneshot::Sender<Result<Guest, Error>>>,
    step: impl Future<Output = T>,
) -> Result<T, Ending> {
    let mut step = std::pin::pin!(step);
    loop {
        tokio::select! {
            outcome = &mut step => return Ok(outcome),
            request = inbox.recv() => match request {
                Some(Request::Wake(waiter)) => waiters.push(waiter),
                Some(Request::IfRunning(reply)) => drop(reply.send(None)),
                Some(Request::SettingsChanged) => {}
                Some(Request::Stop(done)) => return Err(Ending::Stopped(Some(done))),
                None => return Err(Ending::Stopped(None)),
            },
        }
    }
}

/// Pins the machine to an image when it first starts, because an overlay's lower layer must never change under it.
async fn prepare(machines: &Machines, id: &MachineId) -> Result<(Record, Launch), Error> {
    let (record, shared) = (machines.record(id).await?, &machines.0);
    let image = match record.image.clone() {
        Some(image) if shared.images.has(&image) => image,
        Some(image) => {
            return Err(Error::CannotStart(format!("its image, {}, is missing from the images folder", image.short())));
        }
        None => {
            let image = shared.images.current().await?;
            let (id, pinned) = (id.clone(), image.clone());
            shared.store.write(move |db| record::set_image(db, &id, &pinned)).await?;
            image
        }
    };
    Ok((record, Launch { machine: id.clone(), image }))
}

/// Resolves when nobody has held the machine for `idle_after`, and it runs no job.
async fn idle(guest: &Guest, holds: &watch::Sender<()>, idle_after: Duration) {
    holds.closed().await;
    tokio::time::sleep(idle_after).await;
    while guest.running_jobs().await.is_ok_and(|running| running > 0) {
        tokio::time::sleep(idle_after.max(Duration::from_secs(1))).await;
    }
}

fn with_console(reason: String, console: &str) -> String {
    let lines: Vec<_> = console.lines().filter(|line| !line.trim().is_empty()).collect();
    if lines.is_empty() {
        return reason;
    }
    format!("{reason}. Its last words:\n{}", lines[lines.len().saturating_sub(12)..].join("\n"))
}
