//! Starting a machine: waiting for room, and then a boot or the restore of its snapshot.

use std::sync::Arc;

use base::ids::{MachineId, random_text};
use base::sys::{blocking, durable};
use tokio::sync::watch;

use crate::admission::Place;
use crate::folder::{Folder, NOT_BOOTED_YET, NOTES_APART};
use crate::instance::{Instance, Plan, with_console};
use crate::lifecycle::Rest;
use crate::outside::{Boot, Outside, listen};
use crate::snapshot::Claim;
use crate::stopwatch::{Stopwatch, Timing, Transition};
use crate::task::Activity;
use crate::{Error, Machines};

/// A machine that has been given room.
pub struct Admitted {
    plan: Plan,
    place: Place,
    stopwatch: Stopwatch,
}

/// It can be dropped at any point.
pub async fn queue(
    machines: Machines,
    id: MachineId,
    outside: Arc<dyn Outside>,
    activity: watch::Sender<Activity>,
) -> Result<Admitted, Error> {
    let mut stopwatch = Stopwatch::start();
    let mut plan = Plan::make(&machines, &id, outside).await?;
    stopwatch.lap("plan");
    let place = plan.wait_for_room(&activity).await?;
    stopwatch.lap("queue");
    Ok(Admitted { plan, place, stopwatch })
}

impl Admitted {
    /// It must be awaited to its end. To cut it short, send on `cancel`: it then fails with [`Error::Stopped`].
    pub async fn boot(
        self,
        folder: Folder,
        mut cancel: watch::Receiver<Option<Rest>>,
    ) -> Result<(Instance, Timing), Error> {
        let Self { plan, place, mut stopwatch } = self;
        loop {
            let (is_restoring, token) = match plan.prepare_files(&folder).await? {
                Claim::Ready { boot_token } => (true, boot_token),
                Claim::Unusable(reason) => {
                    tracing::warn!("it boots cold, without its snapshot: {reason}");
                    (false, random_text::<32>())
                }
                Claim::None => (false, random_text::<32>()),
            };
            let boot = Boot { machine: plan.id.clone(), token };
            let calls = listen(plan.outside.clone(), boot.clone(), &folder, plan.machines.0.options.patience)
                .map_err(|error| Error::CannotStart(error.to_string()))?;
            stopwatch.lap("files");

            let mut process = plan.launch(is_restoring);
            let is_cancelled = |rest: &Option<Rest>| *rest == Some(Rest::Stop) || (rest.is_some() && !is_restoring);
            let outcome = tokio::select! {
                outcome = plan.bring_up(&mut process, &folder, &boot, is_restoring, &mut stopwatch) => Some(outcome),
                _ = cancel.wait_for(is_cancelled) => None,
            };
            let reason = match outcome {
                Some(Ok(guest)) => {
                    let timing = stopwatch.finish(if is_restoring { Transition::Wake } else { Transition::Boot });
                    record_success(&plan, folder).await;
                    return Ok((Instance { plan, process, guest, boot, _calls: calls, _place: place }, timing));
                }
                Some(Err(error)) => with_console(&error.to_string(), &process.kill().await),
                None => {
                    process.kill().await;
                    return Err(Error::Stopped);
                }
            };
            if !is_restoring {
                plan.machines.count_failure(&plan.id, reason.clone());
                return Err(Error::CannotStart(reason));
            }
            // The snapshot is used up, so the second time round is the last.
            tracing::warn!("it boots cold, because its snapshot did not wake: {reason}");
        }
    }
}

async fn record_success(plan: &Plan, folder: Folder) {
    plan.machines.forgive(&plan.id);
    let mark = move || {
        durable::remove(&folder.file(NOT_BOOTED_YET))?;
        if folder.disk(NOTES_APART).exists() { Ok(()) } else { std::fs::write(folder.disk(NOTES_APART), "") }
    };
    if let Err(error) = blocking(mark).await {
        tracing::warn!("can't clear up its folder: {error}");
    }
    if plan.has_failed {
        plan.machines.record_failure(&plan.id, None).await;
    }
}
