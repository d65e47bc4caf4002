//! Whether a conversation has a command running in the background. `tool/workspace/jobs.rs` follows those commands.

use std::time::Duration;

use base::ids::ConversationId;
use rusqlite::{Connection, params};
use store::{Sql, Time, value};

use super::event::Seq;

/// A command that has run for this long is not expected to end by itself, and its machine is allowed to sleep.
const LONGEST_RUN: Duration = Duration::from_secs(6 * 3600);

/// Whether the conversation has a background command that may still end by itself.
pub fn runs_in(db: &Connection, conversation: &ConversationId) -> rusqlite::Result<bool> {
    let sql = "SELECT call FROM watched_jobs WHERE conversation_id = ? AND started_at > ?";
    Ok(db.first(sql, params![conversation, Time::now().before(LONGEST_RUN)], value::<Seq>)?.is_some())
}

/// Stops following the commands that were started after the event at `seq`.
pub fn forget_after(db: &Connection, conversation: &ConversationId, seq: Seq) -> rusqlite::Result<()> {
    db.run("DELETE FROM watched_jobs WHERE conversation_id = ? AND call > ?", params![conversation, seq])?;
    Ok(())
}

/// Stops following all of the conversation's commands.
pub fn forget_all(db: &Connection, conversation: &ConversationId) -> rusqlite::Result<()> {
    db.run("DELETE FROM watched_jobs WHERE conversation_id = ?", [conversation])?;
    Ok(())
}
