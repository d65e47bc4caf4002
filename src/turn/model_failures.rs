//! What a turn does when its model fails: waiting, moving to the fallback, and telling the user what was given up.

use std::time::{Duration, Instant};

use agent::Error;
use base::ids::Digest;
use conversation::Question;
use conversation::event::{Body, Event, Outcome, Seq};
use model::{Concessions, Delta, ModelRef};

use super::{Turn, context};

/// How long a failing provider is retried at a stretch, and how long the turn then waits before the next round.
const RETRY_ROUND: Duration = Duration::from_secs(32);

/// How long a failing provider is retried if there is a fallback to move to.
const BEFORE_FALLBACK: Duration = Duration::from_secs(8);

/// What has gone wrong with the model in this turn. The next turn starts afresh.
#[derive(Default)]
pub struct ModelFailures {
    /// When the present run of failures began.
    pub failing_since: Option<Instant>,
    pub has_fallen_back: bool,
    has_told_of_fallback: bool,
    pub concessions: Concessions,
    /// The size of the last prompt that was refused as too long, or for a reason that was not understood.
    pub refused_tokens: Option<u32>,
}

impl Turn {
    pub fn model(&self) -> Option<ModelRef> {
        match &self.agent.settings.fallback_model {
            Some(fallback) if self.failures.has_fallen_back => Some(fallback.clone()),
            _ => self.agent.model.clone(),
        }
    }

    /// The agent's fallback model, unless the turn is using it already.
    fn fallback(&self) -> Option<ModelRef> {
        self.agent.settings.fallback_model.clone().filter(|fallback| Some(fallback) != self.model().as_ref())
    }

    /// How long one request may wait for a provider that is failing.
    pub fn patience(&self) -> Duration {
        self.turns.patience.outage.min(if self.fallback().is_some() { BEFORE_FALLBACK } else { RETRY_ROUND })
    }

    pub(super) async fn after_failure(
        &mut self,
        error: model::Error,
        model: &ModelRef,
        asked: Vec<Seq>,
    ) -> Result<(), Error> {
        use model::Error::*;
        let since = *self.failures.failing_since.get_or_insert_with(Instant::now);
        let has_time_to_retry = since.elapsed() + RETRY_ROUND < self.turns.patience.outage;
        // Someone who has only just written is told at once, and can try again.
        let is_unwatched = self.is_unattended
            || self.was_interrupted
            || asked.first().is_some_and(|first| self.replies_since(*first) > 0 || self.is_a_wake_up(*first));
        match (error, self.fallback()) {
            (Store(error), _) => Err(error.into()),
            (OverBudget(shortfall), _) => self.pause(Question::Budget(shortfall)).await,
            (error @ (Outage(_) | Provider(_) | Refused(_) | NoSuchProvider(_)), Some(fallback)) => {
                self.failures.has_fallen_back = true;
                if self.failures.has_told_of_fallback {
                    return Ok(());
                }
                self.failures.has_told_of_fallback = true;
                let text = format!("{fallback} takes over from {model} for this turn, because {error}.");
                self.append(vec![Body::Notice { text }]).await
            }
            (error @ Outage(_), _) if is_unwatched && has_time_to_retry => {
                self.live.now.send_modify(|now| now.draft.apply(Delta::Retrying(RETRY_ROUND, &error.to_string())));
                self.stop.run_until_cancelled(tokio::time::sleep(RETRY_ROUND)).await;
                self.failures.has_fallen_back = false;
                // The user may have chosen another model meanwhile.
                self.catch_up().await
            }
            (error, _) => self.end(Outcome::Failed, asked, Some(self.with_partial_reply(&error))).await,
        }
    }

    /// A reply that broke off is no event, so the error keeps what the user has seen of it.
    fn with_partial_reply(&self, error: &model::Error) -> String {
        const LONGEST: usize = 8000;
        match self.live.now.borrow().draft.text.trim() {
            "" => error.to_string(),
            written => format!("{error}\nIt had written this much:\n\n{}", base::text::start_of(written, LONGEST)),
        }
    }

    fn is_a_wake_up(&self, seq: Seq) -> bool {
        self.events.iter().any(|event| event.seq == seq && matches!(event.body, Body::Woken(_)))
    }

    /// Names the pictures that the model was not shown, unless the user has been told of them before.
    pub(super) fn notices_of_pictures(&self, model: &ModelRef) -> Vec<Body> {
        let Concessions { withheld, reason, .. } = &self.failures.concessions;
        let mut names = Vec::new();
        for digest in context::images(&self.events) {
            if self.images.get(digest).is_some_and(|image| withheld.contains(image)) {
                names.push(name_of_picture(&self.events, digest));
            }
        }
        names.dedup();
        let mut notices = Vec::new();
        for name in names {
            let start = format!("{model} was not shown {name}, because the provider refused it");
            let is_told = |body: &Body| matches!(body, Body::Notice { text } if text.starts_with(&start));
            if !self.events.iter().any(|event| is_told(&event.body)) {
                notices.push(Body::Notice { text: format!("{start}: {reason}") });
            }
        }
        notices
    }
}

/// The name of the file that a picture came from, where that is known.
fn name_of_picture(events: &[Event], picture: &Digest) -> String {
    let path_in_call = |seq: Seq| {
        let Body::ToolCall(call) = &events.iter().find(|event| event.seq == seq)?.body else { return None };
        Some(serde_json::from_str::<serde_json::Value>(&call.arguments).ok()?["path"].as_str()?.to_owned())
    };
    let path = events.iter().find_map(|event| match &event.body {
        Body::Message { files, .. } => {
            files.iter().find(|file| file.picture.as_ref() == Some(picture)).map(|file| file.path.clone())
        }
        Body::Delivered { readings, .. } => {
            let reading = readings.iter().find(|reading| reading.pictures.contains(picture))?;
            Some(reading.path.clone())
        }
        Body::ToolResult(result) if result.image.as_ref() == Some(picture) => path_in_call(result.call),
        _ => None,
    });
    path.as_deref().and_then(|path| path.rsplit('/').next()).unwrap_or("a picture").to_owned()
}
