//! How likely it is that a conversation's turn is what brings the server down. `turn/recovery.rs` acts on it.

use base::ids::ConversationId;
use rusqlite::{Connection, Result, params};
use store::{Sql, value};

use super::event::Body;

/// What a crash adds, if a turn can have caused it: an abort, a panic, or running out of memory.
pub const CRASH: u32 = 4;
/// What a kill adds when nothing says why it came. That is seldom a turn's doing, but it may be.
pub const KILL: u32 = 1;
/// What a reply takes off.
const REPLY: u32 = 2;

pub const LAST_CHANCE: u32 = 4 * CRASH;
pub const TOO_MUCH: u32 = 5 * CRASH;

/// To be called for each event, in the transaction that logs it.
pub fn record(db: &Connection, id: &ConversationId, body: &Body) -> Result<()> {
    match body {
        Body::Reply { .. } => {
            let sql = "UPDATE conversations SET suspicion = max(suspicion - ?, 0) WHERE id = ? AND suspicion > 0";
            db.run(sql, params![REPLY, id]).map(drop)
        }
        Body::Message { .. } | Body::TurnEnd { .. } | Body::Proceed => reset(db, id),
        _ => Ok(()),
    }
}

pub fn reset(db: &Connection, id: &ConversationId) -> Result<()> {
    db.run("UPDATE conversations SET suspicion = 0, is_held = 0 WHERE id = ? AND suspicion > 0", [id])?;
    Ok(())
}

/// Adds `amount`, up to `most`. Nothing is added for a turn that was being held back, because it was not running.
pub fn suspect(db: &Connection, id: &ConversationId, amount: u32, most: u32) -> Result<()> {
    let sql = "UPDATE conversations SET suspicion = min(suspicion + ?, ?) WHERE id = ? AND NOT is_held";
    db.run(sql, params![amount, most, id])?;
    Ok(())
}

pub fn is_set_aside(db: &Connection, id: &ConversationId) -> Result<bool> {
    Ok(db.first("SELECT suspicion FROM conversations WHERE id = ?", [id], value)? >= Some(TOO_MUCH))
}
