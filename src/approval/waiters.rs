//! Which questions a running program still waits on.
//!
//! A `tools` command starts and stops waiting inside the store's writes, and an answer is stored in one too. Those come
//! one at a time, so either the command receives the answer, or the code that stores the answer knows that it did not.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use base::ids::ApprovalId;
use base::sys::lock;
use connection::Outcome;
use conversation::Answer;
use rusqlite::Connection;
use tokio::sync::watch;

use super::table;

#[derive(Default)]
pub(super) struct Waiters {
    by_question: Mutex<HashMap<ApprovalId, Waiter>>,
    /// Changes whenever answers have been stored, or an act has ended.
    pub answers: watch::Sender<()>,
}

struct Waiter {
    /// This is alive for as long as some program holds an [`Asked`] for the question.
    waiting: Weak<Mutex<Option<Outcome>>>,
    listener: Listener,
}

/// Who is to hear the answer to a question that a program waits on.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Listener {
    Program,
    ProgramAndModel,
}

/// While this is kept, a program waits for the answer.
pub struct Asked {
    pub(super) id: ApprovalId,
    pub patience: Duration,
    /// For an act, how it has ended.
    outcome: Arc<Mutex<Option<Outcome>>>,
}

impl Asked {
    pub(super) fn outcome(&self) -> Option<Outcome> {
        lock(&self.outcome).clone()
    }

    /// Stops waiting. Returns the answer, if one has come at the last moment.
    pub(super) fn give_up(self, db: &Connection) -> rusqlite::Result<Option<Answer>> {
        Ok(table::get(db, &self.id)?.and_then(|approval| approval.answer))
    }
}

impl Waiters {
    pub fn join(&self, id: ApprovalId, patience: Duration) -> Asked {
        let mut all = lock(&self.by_question);
        all.retain(|_, waiter| waiter.waiting.strong_count() > 0);
        let waiting = all.get(&id).and_then(|waiter| waiter.waiting.upgrade()).unwrap_or_default();
        all.insert(id.clone(), Waiter { waiting: Arc::downgrade(&waiting), listener: Listener::Program });
        Asked { id, patience, outcome: waiting }
    }

    /// Records that the model must be told the answer, even if a program still waits for it.
    pub fn promise(&self, id: &ApprovalId) {
        if let Some(waiter) = lock(&self.by_question).get_mut(id) {
            waiter.listener = Listener::ProgramAndModel;
        }
    }

    /// Hands an act's outcome to the program that waits for it. Returns whether one still does.
    pub fn give_outcome(&self, id: &ApprovalId, outcome: Outcome) -> bool {
        let waiting = lock(&self.by_question).get(id).and_then(|waiter| waiter.waiting.upgrade());
        let Some(slot) = waiting else { return false };
        *lock(&slot) = Some(outcome);
        true
    }

    pub fn awaited(&self) -> HashMap<ApprovalId, Listener> {
        lock(&self.by_question)
            .iter()
            .filter(|(_, waiter)| waiter.waiting.strong_count() > 0)
            .map(|(id, waiter)| (id.clone(), waiter.listener))
            .collect()
    }
}
