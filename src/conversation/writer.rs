//! The one way to add to a conversation's log.
//!
//! Events are added in a transaction, through a [`Log`]. Once that is on disk, the pages that follow those conversations are
//! told, and so is whoever runs their turns. That happens even if the caller has stopped waiting.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Deref;

use base::ids::{AgentId, ConversationId, UserId};
use redact::Kind;
use rusqlite::{Connection, params};
use store::{Json, Sql, Time, value};

use super::event::{Body, Seq};
use super::log::{self, State};
use super::wake::{Waker, Woken};
use super::{Conversations, Listener, Signal, news, rewinds, suspicion, tasks};

/// A transaction in which events can be added. It can be used as the connection too.
pub struct Log<'a> {
    db: &'a Connection,
    pub listener: &'a dyn Listener,
    changes: RefCell<HashMap<ConversationId, Change>>,
}

/// What a transaction has done to one conversation.
#[derive(Default)]
struct Change {
    /// The last event that the transaction added, if it added any.
    last_seq: Option<Seq>,
    has_work: bool,
}

impl Deref for Log<'_> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.db
    }
}

impl Log<'_> {
    /// Adds events that give the conversation something to do, and returns the place of the last.
    pub fn append(&self, id: &ConversationId, bodies: &[Body]) -> rusqlite::Result<Seq> {
        self.wake(id);
        self.append_and_rest(id, bodies, None)
    }

    /// Adds an event that leaves the conversation in the state that it is in.
    pub fn note(&self, id: &ConversationId, body: Body) -> rusqlite::Result<()> {
        let unchanged = log::position(self, id)?.map(|(last, state)| (state, last));
        self.append_and_rest(id, &[body], unchanged).map(drop)
    }

    /// For the conversation's own turn. `rest` has the state that it comes to rest in, and the last event that the turn
    /// knew of. Without that, or if another event has come since, the conversation is `working`.
    pub fn append_and_rest(
        &self,
        id: &ConversationId,
        bodies: &[Body],
        rest: Option<(State, Seq)>,
    ) -> rusqlite::Result<Seq> {
        let (mut last, _) = log::position(self, id)?.ok_or(rusqlite::Error::QueryReturnedNoRows)?;
        let state = match rest {
            Some((state, known)) if known == last => state,
            _ => State::Working,
        };
        let now = Time::now();
        for body in bodies {
            last += 1;
            self.insert(id, last, now, body)?;
            self.changes.borrow_mut().entry(id.clone()).or_default().last_seq = Some(last);
        }
        let sql = "UPDATE conversations SET last_seq = ?, state = ?, updated_at = ? WHERE id = ?";
        self.run(sql, params![last, Json(state), now, id])?;
        self.touch(id);
        Ok(last)
    }

    /// Has the conversation's turn look at the log again.
    pub fn wake(&self, id: &ConversationId) {
        self.changes.borrow_mut().entry(id.clone()).or_default().has_work = true;
    }

    /// Has the conversation's pages look at it again, after a change that is no event.
    pub fn touch(&self, id: &ConversationId) {
        self.changes.borrow_mut().entry(id.clone()).or_default();
    }

    /// Adds the event, with the files that it names and the turns that it undoes.
    pub(super) fn store_event(&self, id: &ConversationId, seq: Seq, at: Time, body: &Body) -> rusqlite::Result<()> {
        let sql = "INSERT INTO events (conversation_id, seq, at, body) VALUES (?, ?, ?, ?)";
        self.run(sql, params![id, seq, at, Json(body)])?;
        for digest in body.digests() {
            self.run(
                "INSERT OR IGNORE INTO conversation_files (conversation_id, digest) VALUES (?, ?)",
                params![id, digest],
            )?;
        }
        if let Body::Rewound { to, .. } = body {
            rewinds::record(self, id, seq, *to)?;
        }
        Ok(())
    }

    /// Adds the event, and updates all that is derived from it.
    fn insert(&self, id: &ConversationId, seq: Seq, at: Time, body: &Body) -> rusqlite::Result<()> {
        self.store_event(id, seq, at, body)?;
        if let Some(is_unattended) = unattended_after(body) {
            self.run("UPDATE conversations SET is_unattended = ? WHERE id = ?", params![is_unattended, id])?;
        }
        // A sub-task's questions show in the conversation that waits for it.
        if matches!(body, Body::Question { .. } | Body::Answer { .. })
            && let Some((parent, _)) = tasks::awaiting(self, id)?
        {
            self.touch(&parent);
        }
        if let Some([asker, recipient]) = people_after(body) {
            self.run(
                "UPDATE conversations SET asker_id = ?, recipient_id = ? WHERE id = ?",
                params![asker, recipient, id],
            )?;
        }
        for news in news::record(self, id, seq, body)? {
            self.listener.hear(self, &news)?;
        }
        self.listener.logged(self, id, seq, body)?;
        suspicion::record(self, id, body)?;
        look_for_forgotten_words(self, id, seq, body)
    }
}

/// Whether the conversation is unattended after this event. Returns `None` if the event says
/// nothing of whether the user is there.
fn unattended_after(body: &Body) -> Option<bool> {
    match body {
        Body::Woken(Woken { by: Waker::Schedule { .. } | Waker::Webhook | Waker::Watch, .. }) => Some(true),
        Body::Message { .. } | Body::Resume { .. } | Body::Woken(Woken { by: Waker::RunNow, .. }) => Some(false),
        _ => None,
    }
}

/// Who has asked for the turn after this event, and who hears of it. `None` if the event changes neither.
fn people_after(body: &Body) -> Option<[Option<&UserId>; 2]> {
    match body {
        Body::Message { sender, .. } => Some([sender.as_ref().map(|sender| &sender.author); 2]),
        Body::Woken(Woken { by: Waker::Job | Waker::Parent, .. }) => None,
        Body::Woken(Woken { people: Some(people), .. }) => Some([Some(&people.asker), Some(&people.recipient)]),
        Body::Woken(_) => Some([None; 2]),
        _ => None,
    }
}

/// Keeps an event out of searches if it has words that have been forgotten.
fn look_for_forgotten_words(db: &Connection, id: &ConversationId, seq: Seq, body: &Body) -> rusqlite::Result<()> {
    let sql = "SELECT agent_id FROM conversations c
        WHERE id = ? AND EXISTS (SELECT 1 FROM forgotten_text WHERE agent_id = c.agent_id)";
    let Some(agent) = db.first(sql, [id], value::<AgentId>)? else { return Ok(()) };
    let Some((_, text)) = body.words() else { return Ok(()) };
    for (_, found) in redact::table::load(db, &agent)?.matches(&text) {
        if found.kind == Kind::Sentence && matches!(body, Body::Message { .. }) {
            // The user has said it again, so it no longer counts as forgotten.
            redact::table::remove(db, &agent, &found.digest)?;
        } else {
            log::keep_out_of_searches(db, id, seq)?;
        }
    }
    Ok(())
}

type Write<T, E> = Box<dyn FnOnce(&Log) -> Result<T, E> + Send>;

impl Conversations {
    pub async fn write<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Log) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, store::Error> {
        self.try_write(|log| Ok(change(log)?)).await
    }

    /// Like [`Self::write`], for a change that can be refused. Any error rolls it back.
    pub async fn try_write<T: Send + 'static, E: From<store::Error> + Send + 'static>(
        &self,
        change: impl FnOnce(&Log) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E> {
        self.transact(None, Box::new(change)).await
    }

    /// For the turn of the conversation `own`. It need not be woken, and it tells its pages of the events itself, in one
    /// step with clearing its draft.
    pub async fn write_as_turn<T: Send + 'static>(
        &self,
        own: ConversationId,
        change: impl FnOnce(&Log) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, store::Error> {
        self.transact(Some(own), Box::new(|log| Ok(change(log)?))).await
    }

    /// Logs one event that gives the conversation nothing to do.
    pub async fn note(&self, id: &ConversationId, body: Body) -> Result<(), store::Error> {
        let id = id.clone();
        self.write(move |log| log.note(&id, body)).await
    }

    async fn transact<T: Send + 'static, E: From<store::Error> + Send + 'static>(
        &self,
        own: Option<ConversationId>,
        change: Write<T, E>,
    ) -> Result<T, E> {
        let before = self.clone();
        let after = self.clone();
        let write = self.0.store.write_and_then(
            Box::new(move |db| {
                let log = Log { db, listener: &*before.0.listener, changes: RefCell::default() };
                let value = change(&log)?;
                Ok::<_, E>((value, log.changes.into_inner()))
            }),
            Some(Box::new(move |(_, changes)| after.announce_changes(changes, own.as_ref()))),
        );
        Ok(write.await?.0)
    }

    fn announce_changes(&self, changes: &HashMap<ConversationId, Change>, own: Option<&ConversationId>) {
        for (id, change) in changes.iter().filter(|(id, _)| Some(*id) != own) {
            match change.last_seq {
                Some(seq) => self.live(id).announce(seq),
                None => self.live(id).announce_change(),
            }
            if change.has_work {
                let _ = self.0.signals.send(Signal::Work(id.clone()));
            }
        }
    }
}
