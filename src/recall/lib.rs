//! Where agents meet their memories: what a turn is credited with, and what the agent and the user are told.

mod forgetting;
mod search;
mod unasked;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use agent::{Agent, Error};
use base::ids::{AgentId, ConversationId};
use base::sys::{lock, spawn};
use conversation::event::{Body, Event, Remembered};
use conversation::wake::Woken;
use conversation::{Conversations, log};
use machine::{Guest, GuestError, Machines};
use memory::{Memories, Memory, Origin, Outcome, Record, Subject};
use rusqlite::{Row, params};
use store::{Sql, Store};

pub use self::search::Found;

/// The most paths of each kind in an event, and the most remarks from one commit.
const MOST_LISTED: usize = 10;

#[derive(Default)]
struct Remarks {
    /// What each agent has yet to be told about its memory. It goes with the next result of a tool.
    waiting: Mutex<HashMap<AgentId, Vec<String>>>,
    /// What the user was last told of each agent's unsaved notes.
    last_told: Mutex<HashMap<AgentId, String>>,
}

impl Remarks {
    fn add(&self, agent: &AgentId, remarks: impl IntoIterator<Item = String>) {
        for remark in remarks {
            let mut all = lock(&self.waiting);
            let waiting = all.entry(agent.clone()).or_default();
            if waiting.len() < 2 * MOST_LISTED && !waiting.contains(&remark) {
                waiting.push(remark);
            }
        }
    }

    fn take(&self, agent: &AgentId) -> Vec<String> {
        lock(&self.waiting).remove(agent).unwrap_or_default()
    }
}

fn subject(agent: &Agent) -> Subject {
    let Agent { id, name, owner, machine, model, .. } = agent.clone();
    Subject { agent: id, name, owner, machine, model, time_zone: agent.time_zone() }
}

#[derive(Clone)]
pub struct Recall(Arc<Shared>);

struct Shared {
    store: Store,
    conversations: Conversations,
    memories: Memories,
    machines: Machines,
    remarks: Remarks,
}

impl Recall {
    pub fn new(store: Store, conversations: Conversations, memories: Memories, machines: Machines) -> Self {
        Self(Arc::new(Shared { store, conversations, memories, machines, remarks: Remarks::default() }))
    }

    /// What the agent has yet to be told about its memory.
    pub fn take_remarks(&self, agent: &AgentId) -> Vec<String> {
        self.0.remarks.take(agent)
    }

    /// Call this after the agent's row has been deleted.
    pub async fn remove_memory(&self, agent: &Agent) -> Result<(), Error> {
        self.0.remarks.take(&agent.id);
        self.memory(agent).remove().await?;
        for person in &agent.people {
            self.erase_index_of(&person.id).await?;
        }
        Ok(())
    }

    /// Erases the index of all that was said in a user's conversations. Their next search makes it again.
    pub async fn erase_index_of(&self, user: &base::ids::UserId) -> Result<(), Error> {
        Ok(self.0.memories.conversation_index(user).await.erase().await?)
    }

    pub fn memory(&self, agent: &Agent) -> Memory {
        self.0.memories.of(subject(agent))
    }

    pub fn memories(&self) -> &Memories {
        &self.0.memories
    }

    pub async fn do_memory_chores(self) {
        let subject_of = |id: AgentId| async {
            self.0.store.read(move |db| agent::table::get(db, &id)).await.ok()?.as_ref().map(subject)
        };
        self.0.memories.do_chores(subject_of).await;
    }

    /// Commits what has changed in the machine, and sends it what has changed elsewhere. Only a machine that has stopped
    /// answering is an error: an agent whose disk is full, say, needs its tools all the more.
    pub async fn sync_memory(&self, agent: &Agent, guest: &Guest, origin: Option<Origin>) -> Result<(), GuestError> {
        let origin = origin.or_else(|| self.0.conversations.calls().latest_origin(&agent.machine));
        let recall = self.clone();
        let agent = agent.clone();
        let guest = guest.clone();
        // A task of its own, so that no commit goes unreported.
        let task = spawn(async move {
            let mut outcomes = Vec::new();
            let synced = recall.memory(&agent).sync(&guest, origin.as_ref(), |outcome| outcomes.push(outcome)).await;
            let conversation = origin.as_ref().map(|origin| &origin.conversation);
            for outcome in outcomes {
                recall.report_outcome(&agent, origin.as_ref(), outcome).await;
            }
            match synced {
                Err(memory::Error::Guest(error)) if !matches!(error, GuestError::Refused { .. }) => return Err(error),
                Err(error) => {
                    tracing::warn!(agent = %agent.name, "its memory is out of step: {error}");
                    recall.0.remarks.add(&agent.id, [format!("/memory may be out of date, or not saved yet: {error}")]);
                    recall.tell_user(&agent, conversation, format!("Its notes could not be saved: {error}.")).await;
                }
                Ok(()) => {}
            }
            Ok(())
        });
        task.await.unwrap_or(Ok(()))
    }

    /// Syncs a machine that happens to be running. What it misses is still there at the next sync.
    pub async fn collect_memory(&self, agent: &Agent, origin: Option<Origin>) {
        if let Some(guest) = self.0.machines.if_running(&agent.machine).await {
            let _ = self.sync_memory(agent, &guest, origin).await;
        }
    }

    /// Tells the agent and the user what a sync could not save as written, and logs its commit in the turn that made it.
    async fn report_outcome(&self, agent: &Agent, origin: Option<&Origin>, outcome: Outcome) {
        self.0.remarks.add(&agent.id, remarks(&outcome));
        if let Some(losses) = losses(&outcome) {
            self.tell_user(agent, origin.map(|origin| &origin.conversation), losses).await;
        } else if outcome.commit.is_some() {
            lock(&self.0.remarks.last_told).remove(&agent.id);
        }
        if let Some(origin) = origin
            && outcome.commit.is_some()
            && let Err(error) = self.log_commit(origin.clone(), outcome).await
        {
            tracing::error!("{error}");
        }
    }

    async fn log_commit(&self, Origin { conversation: id, turn }: Origin, outcome: Outcome) -> Result<(), Error> {
        let write = self.0.conversations.write(move |db| {
            let sql = "SELECT body ->> 'commit', body ->> 'lost' FROM events
                WHERE conversation_id = ? AND seq > ? AND body ->> 'kind' = 'remembered' ORDER BY seq DESC";
            let earlier =
                db.all(sql, params![id, turn], |row: &Row| Ok(EarlierCommit { id: row.get(0)?, lost: row.get(1)? }))?;
            db.note(&id, Body::Remembered(remembered(outcome, earlier)))
        });
        Ok(write.await?)
    }

    /// Adds a turn that is about to end to the timeline. `events` are its own.
    pub async fn record_turn(&self, agent: &Agent, origin: Origin, events: &[Event]) {
        let Some(at) = events.iter().rfind(|event| !matches!(event.body, Body::Notice { .. })).map(|event| event.at)
        else {
            return;
        };
        let conversation = origin.conversation.clone();
        let mut record =
            Record { origin, at, asked: String::new(), did: Vec::new(), answered: "(No reply.)".to_owned() };
        for event in events {
            match &event.body {
                Body::Message { text, .. } | Body::Resume { text } | Body::Woken(Woken { text, .. }) => {
                    if let Some(speaker) = event.body.speaker() {
                        record.asked.extend([speaker.name.as_str(), ": "]);
                    }
                    record.asked.extend([text, "\n"]);
                }
                Body::ToolCall(call) => {
                    record.did.push(format!("{}: {}", call.name, conversation::subject(&call.arguments)));
                }
                Body::Reply { reply, .. } if !reply.text().trim().is_empty() => record.answered = reply.text(),
                _ => {}
            }
        }
        if let Err(error) = self.memory(agent).record(record).await {
            tracing::warn!(agent = %agent.name, "a turn is missing from its timeline: {error}");
            let words = format!("This turn could not be saved in the timeline: {error}.");
            self.tell_user(agent, Some(&conversation), words).await;
        }
    }

    /// Tells the user in the conversation that was working. If that is unattended, or there is none, the user also gets a
    /// push. Syncs are frequent, so the same words are not said twice in a row.
    async fn tell_user(&self, agent: &Agent, conversation: Option<&ConversationId>, text: String) {
        let previous = lock(&self.0.remarks.last_told).insert(agent.id.clone(), text.clone());
        if previous.as_ref() == Some(&text) {
            return;
        }
        let tell = async {
            if let Some(id) = conversation.cloned() {
                let own = id.clone();
                if !self.0.store.read(move |db| log::is_unattended(db, &own)).await? {
                    return Ok(self.0.conversations.note(&id, Body::Notice { text }).await?);
                }
            }
            self.0.conversations.notify(agent, conversation.cloned(), Some(agent.owner.clone()), text).await.map(drop)
        };
        if let Err(error) = tell.await {
            tracing::error!(agent = %agent.name, "the user could not be told of unsaved notes: {error}");
        }
    }
}

/// A commit that the same turn has made before.
struct EarlierCommit {
    id: String,
    /// How many notes the commit removed or emptied.
    lost: u32,
}

/// `earlier` has the turn's other commits, the newest first.
fn remembered(outcome: Outcome, earlier: Vec<EarlierCommit>) -> Remembered {
    let Outcome { commit, added, changed, removed, notes_lost: lost, notes_left: left, .. } = outcome;
    let commit = commit.unwrap_or_default();
    let count = added.len() + changed.len() + removed.len();
    let lost_earlier: u32 = earlier.iter().map(|commit| commit.lost).sum();
    let mut undo = Vec::new();
    if lost > 0 && memory::is_most(lost + lost_earlier, left) {
        undo.push(commit.clone());
        undo.extend(earlier.into_iter().filter(|commit| commit.lost > 0).map(|commit| commit.id));
    }
    let [added, changed, removed] =
        [added, changed, removed].map(|paths| paths.into_iter().take(MOST_LISTED).collect());
    Remembered { commit, added, changed, removed, count, lost, undo }
}

/// For the user: what was not saved as the agent wrote it.
fn losses(outcome: &Outcome) -> Option<String> {
    const MOST_NAMED: usize = 3;
    let mut sentences: Vec<_> = outcome.refused.iter().map(not_saved).collect();
    sentences.extend(outcome.forgotten.iter().map(|path| saved_without_forgotten_words(path)));
    if sentences.len() > MOST_NAMED {
        let others = sentences.split_off(MOST_NAMED).len();
        sentences.push(format!("The same goes for {others} more."));
    }
    (!sentences.is_empty()).then(|| sentences.join(" "))
}

fn not_saved(refused: &memory::Refused) -> String {
    format!("/memory/{} was not saved: {}.", refused.path, refused.reason)
}

fn saved_without_forgotten_words(path: &str) -> String {
    format!("/memory/{path} was saved without some words that have been forgotten.")
}

fn remarks(outcome: &Outcome) -> Vec<String> {
    let refused = outcome.refused.iter().map(not_saved);
    let conflicts = outcome.conflicts.iter().map(|path| {
        format!("/memory/{path} was also changed by someone else. Both sides are kept: read it, and settle any <<<<<<< marks.")
    });
    let redacted =
        outcome.redacted.iter().map(|path| format!("/memory/{path} had a secret in it, which is now asterisks."));
    let forgotten = outcome.forgotten.iter().map(|path| saved_without_forgotten_words(path));
    let mut all: Vec<_> = conflicts.chain(redacted).chain(forgotten).chain(refused).collect();
    if all.len() > MOST_LISTED {
        let others = all.split_off(MOST_LISTED).len();
        all.push(format!("The same goes for {others} more files in /memory."));
    }
    all
}
