//! Ending a turn: its outcome, its entry in the memory, and a sub-task's report to its parent.

use agent::Error;
use conversation::event::{Body, Event, Outcome, Seq, Tally};
use conversation::wake::{self, Waker, Woken};
use conversation::{jobs, log, tasks};
use memory::Origin;
use store::Time;

use super::Turn;
use super::model_failures::ModelFailures;
use super::step::PendingWork;

impl Turn {
    /// `settles` are the messages and wake-ups that this turn has dealt with.
    pub async fn end(
        &mut self,
        mut outcome: Outcome,
        settles: Vec<Seq>,
        mut error: Option<String>,
    ) -> Result<(), Error> {
        if outcome != Outcome::Done {
            self.stop_sub_tasks().await?;
        }
        let start = settles.iter().min().copied().unwrap_or(Seq::MAX);
        let events = self.events_from(start).await?;
        if outcome == Outcome::Done
            && let Some(why) = unattended_failure(&events)
        {
            outcome = Outcome::Failed;
            error = Some(why.to_owned());
        }
        let was_woken_by_a_job =
            matches!(events.first(), Some(Event { body: Body::Woken(Woken { by: Waker::Job, .. }), .. }));
        let quiet = outcome == Outcome::Done && wake::is_quiet(&events);
        let report = tasks::report(&events, &error);
        if !quiet {
            // The turn is recorded before its end is logged, so that a crash can't lose it. Recording twice is harmless.
            self.turns.tools.recall.record_turn(&self.agent, Origin { turn: start, ..self.origin() }, &events).await;
        }

        let closing = self.turns.tools.points.judge_turn(&self.agent, &self.id).await?;
        let verdict = closing.as_ref().map(|closing| closing.verdict.clone());
        let changed = verdict.as_ref().is_some_and(|verdict| verdict.has_changes);
        let end =
            vec![Body::TurnEnd { outcome, settles, error, tally: Tally::of(&events, Time::now()), quiet, changed }];
        let settled = self.state_after(&end).map(|state| (state, self.last_seq()));
        let write = self.write(move |db, _, id| {
            db.append_and_rest(id, &end, settled)?;
            if let Some(verdict) = verdict {
                verdict.store(db, start)?;
            }
            if outcome == Outcome::Stopped {
                jobs::forget_all(db, id)?;
            }
            let has_reported = tasks::hand_back(db, id, outcome, report.clone())?.is_some();
            if !has_reported && was_woken_by_a_job && !quiet && outcome != Outcome::Stopped {
                tasks::follow_up(db, id, report)?;
            }
            Ok(())
        });
        write.await?;
        if let Some(closing) = closing {
            self.turns.tools.points.after_turn(&self.agent, closing);
        }
        if outcome == Outcome::Done {
            self.ask_for_title();
        }
        self.failures = ModelFailures::default();
        self.was_interrupted = false;
        Ok(())
    }

    async fn stop_sub_tasks(&mut self) -> Result<(), Error> {
        let tasks: Vec<_> = PendingWork::in_log(&self.events).tasks.into_iter().cloned().collect();
        if tasks.is_empty() {
            return Ok(());
        }
        futures_util::future::join_all(tasks.iter().map(|task| self.turns.tools.conversations.stop(task))).await;
        self.catch_up().await
    }

    /// Reads the events from the database if a compaction has dropped the first of them from memory.
    async fn events_from(&self, start: Seq) -> Result<Vec<Event>, Error> {
        if self.events.first().is_some_and(|first| first.seq <= start) {
            return Ok(self.events[self.events.partition_point(|event| event.seq < start)..].to_vec());
        }
        let id = self.id.clone();
        Ok(self.turns.store.read(move |db| log::live_events(db, &id, start - 1, Seq::MAX)).await?)
    }
}

/// Says why a turn that began with a wake-up counts as failed, though it ran to its end.
fn unattended_failure(events: &[Event]) -> Option<&'static str> {
    let Body::Woken(woken) = &events.first()?.body else { return None };
    if woken.command().is_some() {
        let result = events.iter().find_map(|event| match &event.body {
            Body::ToolResult(result) => Some(result),
            _ => None,
        })?;
        return result.is_error.then_some("the command failed");
    }
    let has_done_something = events.iter().any(|event| match &event.body {
        Body::Reply { reply, .. } => !reply.text().trim().is_empty(),
        Body::ToolCall(_) | Body::Compacted(_) => true,
        _ => false,
    });
    if woken.by == Waker::Job || has_done_something {
        return None;
    }
    Some("the model answered with nothing")
}
