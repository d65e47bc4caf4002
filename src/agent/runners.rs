//! One task for each conversation that has work to do, and none for the rest.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use super::Agents;
use super::turn::Turn;
use crate::ids::ConversationId;
use crate::sys::lock;

pub type Runners = HashMap<ConversationId, Runner>;

#[derive(Default)]
pub struct Runner {
    /// Something has come since the task last read the log.
    look_again: bool,
    stop: CancellationToken,
    /// Cancelled when the run that `stop` belongs to has ended.
    over: CancellationToken,
}

impl Agents {
    /// Has the conversation do whatever it has to do.
    pub(super) fn nudge(&self, id: &ConversationId) {
        self.with_runner(id, |_| ());
    }

    /// Returns when the turn has ended and its commands have been killed.
    pub(super) async fn halt(&self, id: &ConversationId) {
        let over = self.with_runner(id, |runner| {
            runner.stop.cancel();
            runner.over.clone()
        });
        self.0.closing.run_until_cancelled(over.cancelled()).await;
    }

    fn with_runner<T>(&self, id: &ConversationId, change: impl FnOnce(&mut Runner) -> T) -> T {
        let mut runners = lock(&self.0.runners);
        let runner = runners.entry(id.clone()).or_insert_with(|| {
            // When the server stops, a turn is dropped where it stands, and goes on from its log at the next start.
            self.0.tasks.spawn(self.0.closing.clone().run_until_cancelled_owned(self.clone().drive(id.clone())));
            Runner::default()
        });
        runner.look_again = true;
        change(runner)
    }

    async fn drive(self, id: ConversationId) {
        while let Some((stop, over)) = self.next_run(&id) {
            match AssertUnwindSafe(Turn::run(&self, &id, stop.clone())).catch_unwind().await {
                Ok(Ok(())) => {}
                Ok(Err(error)) => tracing::error!(conversation = %id, "the turn can't go on: {error}"),
                Err(_) => tracing::error!(conversation = %id, "the turn panicked"),
            }
            if stop.is_cancelled() {
                // Whoever asked for the stop has not heard yet, so a message that they send next is not caught by it.
                lock(&self.0.runners).insert(id.clone(), Runner { look_again: true, ..Runner::default() });
                over.cancel();
            }
        }
    }

    /// Retires the task, under the lock that [`Self::with_runner`] takes, if there is nothing to look at.
    fn next_run(&self, id: &ConversationId) -> Option<(CancellationToken, CancellationToken)> {
        let mut runners = lock(&self.0.runners);
        let runner = runners.get_mut(id)?;
        if std::mem::take(&mut runner.look_again) {
            return Some((runner.stop.clone(), runner.over.clone()));
        }
        runners.remove(id);
        None
    }
}
