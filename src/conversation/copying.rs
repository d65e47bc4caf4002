//! A copy of a conversation, for another agent: a fork, or one that is imported.

use agent::Agent;
use base::ids::{ConversationId, Digest, one_line};
use rusqlite::{Connection, Result, params};
use serde::{Deserialize, Serialize};
use store::{Json, Sql, value};

use super::event::{Body, Event, Rewind, Seq};
use super::prompt::PromptSnapshot;
use super::{Conversation, Log};

/// What the conversation keeps in its agent's file store.
pub fn digests(db: &Connection, id: &ConversationId) -> Result<Vec<Digest>> {
    db.all("SELECT digest FROM conversation_files WHERE conversation_id = ?", [id], value)
}

/// The conversations that this one is a copy of.
pub fn originals(db: &Connection, id: &ConversationId) -> Result<Vec<ConversationId>> {
    db.all("SELECT ids.value FROM conversations, json_each(earlier_ids) ids WHERE conversations.id = ?", [id], value)
}

/// An event that searches pass over, because it has something that was forgotten.
#[derive(Serialize, Deserialize)]
pub struct ForgottenEvent {
    pub seq: Seq,
    /// The model is not shown it either.
    pub is_hidden: bool,
}

pub fn forgotten_events(db: &Connection, id: &ConversationId) -> Result<Vec<ForgottenEvent>> {
    let parse = |row: &rusqlite::Row| Ok(ForgottenEvent { seq: row.get(0)?, is_hidden: row.get(1)? });
    db.all("SELECT seq, is_hidden FROM forgotten_events WHERE conversation_id = ?", [id], parse)
}

/// A conversation from an export.
pub struct Imported {
    pub id: ConversationId,
    /// As it was listed there, with the id that it had.
    pub about: Conversation,
    /// Numbered from 1, with nothing left unfinished.
    pub events: Vec<Event>,
    pub forgotten: Vec<ForgottenEvent>,
}

impl Log<'_> {
    /// Nobody is told of its events, and no turn starts.
    pub fn import_conversation(
        &self,
        agent: &Agent,
        Imported { id, about, events, forgotten }: &Imported,
    ) -> Result<()> {
        let sql = "INSERT INTO conversations (id, owner_id, agent_id, title, preamble, state, last_seq, updated_at,
            is_archived, last_line, purpose, earlier_ids) VALUES (?, ?, ?, ?, ?, 'idle', ?, ?, ?, ?, ?, ?)";
        let earlier_ids = Vec::from_iter((about.id != *id).then_some(&about.id));
        let last = events.last().map_or(0, |event| event.seq);
        self.run(
            sql,
            params![
                id,
                agent.owner,
                agent.id,
                one_line(&about.title, 200),
                Json(PromptSnapshot::default()),
                last,
                about.updated_at,
                about.archived,
                one_line(&about.last_line, 200),
                Json(about.purpose),
                Json(earlier_ids)
            ],
        )?;
        for Event { seq, at, body } in events {
            self.store_event(id, *seq, *at, body)?;
            if let Body::Compacted(compaction) = body {
                self.run("UPDATE conversations SET first_needed = ? WHERE id = ?", params![compaction.saw + 1, id])?;
            }
        }
        for ForgottenEvent { seq, is_hidden } in forgotten {
            let sql = "INSERT OR IGNORE INTO forgotten_events (conversation_id, seq, is_hidden) VALUES (?, ?, ?)";
            self.run(sql, params![id, seq, is_hidden])?;
        }
        Ok(())
    }

    /// Gives `agent` a conversation with the events of `original` up to `through`, and then one that says so.
    pub fn copy_conversation(&self, original: &ConversationId, through: Seq, agent: &Agent) -> Result<ConversationId> {
        let id = ConversationId::random();
        let sql = "INSERT INTO conversations
            (id, owner_id, agent_id, title, preamble, state, last_seq, updated_at, earlier_ids)
            SELECT ?1, ?2, ?3, title, preamble, 'idle', ?4, updated_at, json_insert(earlier_ids, '$[#]', id)
            FROM conversations WHERE id = ?5";
        self.run(sql, params![id, agent.owner, agent.id, through, original])?;
        for (table, columns) in
            [("events", "seq, at, body"), ("rewinds", "seq, to_seq, is_live"), ("forgotten_events", "seq, is_hidden")]
        {
            let sql = format!(
                "INSERT INTO {table} (conversation_id, {columns}) SELECT ?, {columns} FROM {table} WHERE conversation_id = ? AND seq <= ?"
            );
            self.run(&sql, params![id, original, through])?;
        }
        let sql = "INSERT INTO conversation_files (conversation_id, digest) SELECT ?, digest FROM conversation_files WHERE conversation_id = ?";
        self.run(sql, params![id, original])?;
        self.note(&id, Body::Rewound { to: through, by: Rewind::Fork })?;
        Ok(id)
    }
}
