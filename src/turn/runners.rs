//! One task for each conversation that has work to do, and none for the rest.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use agent::Error;
use base::ids::ConversationId;
use base::sys::lock;
use conversation::{Signal, suspicion};
use futures_util::FutureExt;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::Turns;
use super::run::Turn;

pub type Runners = HashMap<ConversationId, Runner>;

#[derive(Default, Clone)]
pub struct Runner {
    /// Something has come since the task last read the log.
    look_again: bool,
    stop: CancellationToken,
    /// Cancelled when the run that `stop` belongs to has ended.
    over: CancellationToken,
}

impl Turns {
    /// Starts and stops turns as their conversations ask.
    pub async fn follow(self, mut signals: mpsc::UnboundedReceiver<Signal>) {
        while let Some(signal) = signals.recv().await {
            match signal {
                Signal::Work(id) => self.start(&id),
                Signal::Stop(id, reply) => {
                    let _ = reply.send(self.stop(&id));
                }
            }
        }
    }

    /// Has the conversation do whatever it has to do.
    pub fn start(&self, id: &ConversationId) {
        self.with_runner(id, |_| ());
    }

    /// Returns a token that is cancelled when the turn has ended and its commands have been killed.
    fn stop(&self, id: &ConversationId) -> CancellationToken {
        self.with_runner(id, |runner| {
            runner.stop.cancel();
            runner.over.clone()
        })
    }

    fn with_runner<T>(&self, id: &ConversationId, change: impl FnOnce(&mut Runner) -> T) -> T {
        let mut runners = lock(&self.runners);
        let runner = runners.entry(id.clone()).or_insert_with(|| {
            // When the server stops, a turn is dropped where it stands, and goes on from its log at the next start.
            self.background.spawn(
                self.clone()
                    .drive(id.clone())
                    .instrument(tracing::error_span!(parent: None, "turn", conversation = %id)),
            );
            Runner::default()
        });
        runner.look_again = true;
        change(runner)
    }

    pub(super) fn is_running(&self, id: &ConversationId) -> bool {
        lock(&self.runners).contains_key(id)
    }

    async fn drive(self, id: ConversationId) {
        let mut backoff = Duration::from_millis(100);
        while let Some(Runner { stop, over, .. }) = self.next_run(&id) {
            let is_unfinished = match AssertUnwindSafe(Turn::run(&self, &id, stop.clone())).catch_unwind().await {
                Ok(Ok(()) | Err(Error::Interrupted)) => false,
                Ok(Err(error)) => {
                    tracing::error!("the turn will be tried again: {error}");
                    true
                }
                Err(_) => {
                    tracing::error!("the turn panicked");
                    let id = id.clone();
                    let _ = self
                        .store
                        .write(move |db| suspicion::suspect(db, &id, suspicion::CRASH, suspicion::TOO_MUCH))
                        .await;
                    true
                }
            };
            if is_unfinished && !stop.is_cancelled() {
                stop.run_until_cancelled(tokio::time::sleep(backoff)).await;
                backoff = (backoff * 2).min(Duration::from_secs(60));
                self.start(&id);
                continue;
            }
            if stop.is_cancelled() {
                // Whoever asked for the stop has not heard yet, so a message that they send next is not caught by it.
                lock(&self.runners).insert(id.clone(), Runner { look_again: true, ..Runner::default() });
                over.cancel();
            }
        }
        self.tools.conversations.became_idle(&id).await;
    }

    /// Retires the task, under the lock that [`Self::with_runner`] takes, if there is nothing to look at.
    fn next_run(&self, id: &ConversationId) -> Option<Runner> {
        let mut runners = lock(&self.runners);
        let runner = runners.get_mut(id)?;
        if runner.look_again {
            runner.look_again = false;
            return Some(runner.clone());
        }
        runners.remove(id);
        None
    }
}
