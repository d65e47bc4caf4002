//! Forgetting a note, a phrase or a deleted conversation, everywhere that an agent has a copy: its memory, the prompts of
//! its conversations, the search indexes and its machine.
//!
//! Messages stay in their conversations for the user to read. `model` takes what was forgotten out of each request.

use std::collections::HashSet;

use agent::{Agent, Error, run_to_end};
use base::ids::ConversationId;
use base::sys::blocking;
use conversation::event::{Body, Event, Seq};
use conversation::log;
use conversation::prompt;
use memory::{Forget, ForgetPreview, Forgotten, PendingForget};
use redact::Redactor;
use rusqlite::params;
use store::Sql;

use super::Recall;

/// How many events are read at one time.
const EVENTS_PER_READ: u32 = 200;

const ALWAYS_OUT_OF_REACH: [&str; 3] = [
    "The conversations in which it was said. You can still read it there, but it is kept from the model",
    "Copies that the agent made outside /memory, and traces on its machine’s disk",
    "Backups, exports, forks and git clones made before now",
];

struct EventId {
    conversation: ConversationId,
    seq: Seq,
}

impl Recall {
    pub async fn preview_forget(&self, agent: &Agent, what: Forget) -> Result<ForgetPreview, Error> {
        self.collect_memory(agent, None).await;
        Ok(self.memory(agent).preview_forget(what).await?)
    }

    pub async fn forget(&self, agent: &Agent, what: Forget) -> Result<Forgotten, Error> {
        let recall = self.clone();
        let agent = agent.clone();
        run_to_end(async move { recall.forget_everywhere(&agent, what).await }).await
    }

    async fn forget_everywhere(&self, agent: &Agent, what: Forget) -> Result<Forgotten, Error> {
        let memory = self.memory(agent);
        self.collect_memory(agent, None).await;
        let id = agent.id.clone();
        let recorded = what.clone();
        let pending = self.0.store.write(move |db| PendingForget::record(db, &id, &recorded)).await?;
        let mut forgotten = memory.forget(pending.clone()).await?;
        if let Forget::Path(path) = what {
            if forgotten.notes == 0 {
                self.0.store.write(move |db| pending.cancel(db)).await?;
                return Err(memory::Error::never_was(&path).into());
            }
            let others = "Other notes, and whatever says it in other words. Forget a phrase to reach those";
            forgotten.out_of_reach.push(others.to_owned());
        }
        self.clear_copies(agent, pending, &forgotten.paths).await?;
        forgotten.out_of_reach.extend(memory.replace_remote_history().await?);
        if let Err(error) = self.update_machine(agent).await {
            forgotten.out_of_reach.push(format!("The machine’s copy, until it next runs: {error}"));
        }
        if let Err(error) = self.0.machines.erase_notes_in_clones(&agent.machine).await {
            forgotten.out_of_reach.push(format!("Checkpoints from before Ingle was upgraded: {error}"));
        }
        forgotten.out_of_reach.extend(ALWAYS_OUT_OF_REACH.map(str::to_owned));
        Ok(forgotten)
    }

    /// Does all of a recorded forget but for the machine's copy.
    pub async fn carry_out(&self, agent: &Agent, pending: PendingForget) -> Result<(), Error> {
        let forgotten = self.memory(agent).forget(pending.clone()).await?;
        self.clear_copies(agent, pending, &forgotten.paths).await
    }

    /// Carries out the forgets that a crash has cut off, or a restore has carried over.
    pub async fn finish_forgets(&self) -> Result<(), Error> {
        for pending in self.0.store.read(|db| PendingForget::all(db)).await? {
            let id = pending.agent.clone();
            let Some(agent) = self.0.store.read(move |db| agent::table::get(db, &id)).await? else { continue };
            if let Err(error) = self.carry_out(&agent, pending).await {
                tracing::error!(agent = %agent.name, "a forget is unfinished, until the next start: {error}");
            }
        }
        Ok(())
    }

    /// Wakes the machine if it has files that a forget has changed, and sends them to it.
    pub async fn update_machine(&self, agent: &Agent) -> Result<(), Error> {
        let memory = self.memory(agent);
        if !memory.has_stale_files().await? {
            return Ok(());
        }
        if self.0.machines.status(&agent.machine).await?.image.is_none() {
            return Ok(memory.clear_stale_files().await?);
        }
        let guest = self.0.machines.wake(&agent.machine).await?;
        self.sync_memory(agent, &guest, None).await.map_err(memory::Error::from)?;
        if memory.has_stale_files().await? {
            return Err(Error::Busy("its copy could not be replaced just now"));
        }
        Ok(())
    }

    /// Clears what conversations and their index hold of it, and marks the forget as done.
    async fn clear_copies(&self, agent: &Agent, pending: PendingForget, paths: &[String]) -> Result<(), Error> {
        let is_of_notes = pending.conversations().is_none();
        let found = if is_of_notes { self.events_with_forgotten_text(agent).await? } else { Vec::new() };
        let hidden = self.calls_about(agent, paths).await?;
        // Each person's index is erased first and stays locked until the write, so that no crash or search leaves anything in it.
        // They are locked in the order of their ids, so that two forgets can't wait for each other.
        let mut people: Vec<_> = agent.people.iter().map(|person| &person.id).collect();
        people.sort_by_key(|id| id.as_str());
        let mut indexes = Vec::new();
        for person in people {
            let mut index = self.0.memories.conversation_index(person).await;
            index.erase().await?;
            indexes.push(index);
        }
        let write = self.0.store.write(move |db| {
            for EventId { conversation: id, seq } in &found {
                log::keep_out_of_searches(db, id, *seq)?;
            }
            for EventId { conversation: id, seq } in &hidden {
                db.run(
                    "REPLACE INTO forgotten_events (conversation_id, seq, is_hidden) VALUES (?, ?, 1)",
                    params![id, seq],
                )?;
            }
            if is_of_notes {
                prompt::clear_quoted_notes(db, &pending.agent)?;
            } else {
                prompt::clear_quoted_timeline(db, &pending.agent)?;
            }
            pending.mark_done(db)
        });
        write.await?;
        drop(indexes);
        if is_of_notes {
            self.0.remarks.take(&agent.id);
        }
        Ok(self.0.store.erase_deleted().await?)
    }

    pub async fn redactor(&self, agent: &Agent) -> Result<Redactor, Error> {
        let id = agent.id.clone();
        Ok(self.0.store.read(move |db| redact::table::load(db, &id)).await?)
    }

    /// The calls that have ended, and that name one of the notes or printed its name, each with its result. Any part of the
    /// note may be in those, however short.
    async fn calls_about(&self, agent: &Agent, paths: &[String]) -> Result<Vec<EventId>, Error> {
        let names: HashSet<&str> = paths.iter().filter_map(|path| path.rsplit('/').next()).collect();
        let mut found = Vec::new();
        if names.is_empty() {
            return Ok(found);
        }
        let names_a_note = |text: &str| {
            names
                .iter()
                .any(|name| text.match_indices(name).any(|(at, _)| !text[..at].ends_with(char::is_alphanumeric)))
        };
        for conversation in self.0.conversations.list(agent, None, 0, u32::MAX).await? {
            let mut calls = HashSet::new();
            let mut after = 0;
            while after < conversation.last_seq {
                let events = self.0.conversations.batch(&conversation, after, conversation.last_seq).await?;
                after = events.last().map_or(conversation.last_seq, |event| event.seq);
                for Event { seq, body, .. } in events {
                    match body {
                        Body::ToolCall(call) if names_a_note(&call.arguments) => {
                            calls.insert(seq);
                        }
                        Body::ToolResult(result) if calls.contains(&result.call) || names_a_note(&result.text) => {
                            found.push(EventId { conversation: conversation.id.clone(), seq: result.call });
                            found.push(EventId { conversation: conversation.id.clone(), seq });
                        }
                        _ => {}
                    }
                }
            }
        }
        Ok(found)
    }

    async fn events_with_forgotten_text(&self, agent: &Agent) -> Result<Vec<EventId>, Error> {
        let redactor = std::sync::Arc::new(self.redactor(agent).await?);
        let mut found = Vec::new();
        if redactor.is_empty() {
            return Ok(found);
        }
        for conversation in self.0.conversations.list(agent, None, 0, u32::MAX).await? {
            for after in (0..conversation.last_seq).step_by(EVENTS_PER_READ as usize) {
                // With those that are undone, which a redo may bring back.
                let events = self.0.conversations.events(&conversation, after, EVENTS_PER_READ).await?;
                let redactor = redactor.clone();
                let has_it = move |event: &Event| event.body.words().is_some_and(|(_, text)| redactor.finds(&text));
                let matching = blocking(move || Ok(events.into_iter().filter(has_it).collect::<Vec<_>>())).await?;
                found.extend(
                    matching.into_iter().map(|event| EventId { conversation: conversation.id.clone(), seq: event.seq }),
                );
            }
        }
        Ok(found)
    }
}
