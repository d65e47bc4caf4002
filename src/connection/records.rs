//! A connection's history, which is also the queue of acts that are to be done.
//!
//! ```text
//!  queued ──► started ──► done
//!    │           ├──► sent ──► done     a mail has left, and is then filed
//!    │           └──► unknown           the answer was lost, or Ingle crashed. It is never tried again
//!    └───────────┴──► failed            nothing was done. The user can queue it again
//! ```
//!
//! `started` is on disk before the first byte that could change anything is sent.

use std::time::Duration;

use base::ids::{ApprovalId, ConnectionId, ConversationId, MachineId};
use rusqlite::{Connection as Db, Result, Row, params};
use serde::{Deserialize, Serialize};
use store::{Json, Sql, Time, value};

use crate::{Act, Connection, Connections, Error, FolderPath};

/// Of each connection. Acts are all kept.
const MOST_READS: u32 = 5000;

/// The same act within this time is taken for an accident. A timer counts it, since the clock can jump.
pub const REPEAT_WINDOW: Duration = Duration::from_secs(600);

/// If the server stops within that time, the agent may never have heard that the act was done. The same act is then
/// refused for this long after the next start, which still lets a daily one through.
const REPEAT_WINDOW_AFTER_A_STOP: Duration = Duration::from_secs(12 * 3600);

/// As `guarded_until`, while the timer runs.
const UNTIL_THE_TIMER_ENDS: i64 = i64::MAX;

/// For so long a failed act can be tried again, and one whose outcome is unknown can't be repeated.
const WEEK: Duration = Duration::from_secs(7 * 86_400);

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ConnectionRecordState)]
pub enum State {
    /// It changed nothing.
    Read,
    Queued,
    Started,
    Sent,
    Done,
    Failed,
    Unknown,
    /// The agent's grant or its user did not allow it.
    Refused,
}

impl State {
    pub fn is_over(self) -> bool {
        !matches!(self, Self::Queued | Self::Started | Self::Sent)
    }
}

#[derive(Debug, Clone)]
pub struct Record {
    /// For an act that the user was asked about, that approval's.
    pub id: ApprovalId,
    pub connection: ConnectionId,
    /// `None` for what the user did, and once the agent has been deleted.
    pub machine: Option<MachineId>,
    pub conversation: Option<ConversationId>,
    pub at: Time,
    pub state: State,
    pub summary: String,
    pub times: u32,
    pub act: Option<Act>,
    pub is_edited: bool,
    /// In sentences.
    pub outcome: Option<String>,
    /// The file whose version from before this act can be brought back.
    pub kept_path: Option<FolderPath>,
}

/// How an act has ended.
#[derive(Debug, Clone)]
pub struct Outcome {
    pub state: State,
    /// In sentences, for the user and for the model.
    pub words: String,
    /// It was done, but for a part that `words` names.
    pub is_partial: bool,
}

/// Who has done something with which connection.
#[derive(Clone)]
pub struct Actor {
    pub connection: ConnectionId,
    pub machine: Option<MachineId>,
    pub conversation: Option<ConversationId>,
}

const SELECT: &str = "SELECT id, connection_id, machine_id, conversation_id, at, state, summary, times, act, is_edited, outcome, kept_path
    FROM connection_records";

fn parse(row: &Row) -> Result<Record> {
    let (id, connection, machine, conversation, at, Json(state), summary, times, act, is_edited, outcome, kept_path) =
        row.try_into()?;
    let act = Option::map(act, |Json(act)| act);
    Ok(Record { id, connection, machine, conversation, at, state, summary, times, act, is_edited, outcome, kept_path })
}

pub fn get(db: &Db, id: &ApprovalId) -> Result<Option<Record>> {
    db.first(&format!("{SELECT} WHERE id = ?"), [id], parse)
}

/// The oldest first.
pub fn unfinished(db: &Db) -> Result<Vec<Record>> {
    db.all(
        &format!("{SELECT} WHERE act IS NOT NULL AND state IN ('queued', 'started', 'sent') ORDER BY rowid"),
        [],
        parse,
    )
}

/// Records something that is over. A read that is the same as the one before it adds to that one's count.
pub fn note(db: &Db, actor: &Actor, state: State, summary: &str) -> Result<()> {
    let sql = "UPDATE connection_records SET times = times + 1, at = ?1 WHERE state = ?2 AND summary = ?3 AND machine_id IS ?4
        AND id = (SELECT id FROM connection_records WHERE connection_id = ?5 ORDER BY at DESC, rowid DESC LIMIT 1)";
    if state != State::Done
        && db.run(sql, params![Time::now(), Json(state), summary, actor.machine, actor.connection])? > 0
    {
        return Ok(());
    }
    insert(db, &ApprovalId::random(), actor, state, summary)?;
    let sql =
        "DELETE FROM connection_records WHERE connection_id = ?1 AND state IN ('read', 'refused') AND at < (SELECT at
        FROM connection_records WHERE connection_id = ?1 ORDER BY at DESC LIMIT 1 OFFSET ?2)";
    db.run(sql, params![actor.connection, MOST_READS])?;
    Ok(())
}

/// The connection, the agent or the conversation may have been deleted meanwhile.
pub(crate) fn insert(db: &Db, id: &ApprovalId, actor: &Actor, state: State, summary: &str) -> Result<()> {
    db.run(
        "INSERT INTO connection_records (id, connection_id, machine_id, conversation_id, at, state, summary)
        SELECT ?, id, (SELECT id FROM machines WHERE id = ?), (SELECT id FROM conversations WHERE id = ?), ?, ?, ?
        FROM connections WHERE id = ?",
        params![id, actor.machine, actor.conversation, Time::now(), Json(state), summary, actor.connection],
    )?;
    Ok(())
}

pub fn queue(db: &Db, id: &ApprovalId, actor: &Actor, act: &Act) -> Result<()> {
    insert(db, id, actor, State::Queued, &act.words())?;
    db.run(
        "UPDATE connection_records SET act = ?, fingerprint = ? WHERE id = ?",
        params![Json(act), act.fingerprint(), id],
    )?;
    Ok(())
}

/// `asked` is the act from before the user's edit, which is what an agent that repeats itself would ask for.
pub fn note_edit(db: &Db, id: &ApprovalId, asked: &Act) -> Result<()> {
    db.run(
        "UPDATE connection_records SET is_edited = 1, fingerprint = ? WHERE id = ?",
        params![asked.fingerprint(), id],
    )?;
    Ok(())
}

/// The same act, if it is under way, has just been done, or may have been done.
pub fn earlier(db: &Db, connection: &ConnectionId, act: &Act) -> Result<Option<Record>> {
    let Some(fingerprint) = act.fingerprint() else { return Ok(None) };
    let sql = format!(
        "{SELECT} WHERE connection_id = ? AND at > ? AND fingerprint = ? AND state != 'failed' AND (state != 'done' OR guarded_until > ?)"
    );
    db.first(&sql, params![connection, Time::now().before(WEEK), fingerprint, Time::now()], parse)
}

/// To be called when [`REPEAT_WINDOW`] has passed since an act was done.
pub fn end_guard(db: &Db, id: &ApprovalId) -> Result<()> {
    db.run("UPDATE connection_records SET guarded_until = NULL WHERE id = ? AND state = 'done'", [id]).map(drop)
}

/// To be called at each start, for the acts whose timers ended with the last server.
pub fn extend_guards(db: &Db) -> Result<()> {
    let sql = "UPDATE connection_records SET guarded_until = ? WHERE guarded_until = ?";
    db.run(sql, params![Time::now().after(REPEAT_WINDOW_AFTER_A_STOP), UNTIL_THE_TIMER_ENDS]).map(drop)
}

pub(crate) fn set_state(db: &Db, id: &ApprovalId, state: State) -> Result<bool> {
    Ok(db.run("UPDATE connection_records SET state = ?, at = ? WHERE id = ?", params![Json(state), Time::now(), id])?
        > 0)
}

pub(crate) fn set_kept_path(db: &Db, id: &ApprovalId, path: &FolderPath) -> Result<()> {
    db.run("UPDATE connection_records SET kept_path = ? WHERE id = ?", params![path, id])?;
    Ok(())
}

pub fn finish(db: &Db, id: &ApprovalId, outcome: &Outcome) -> Result<()> {
    let sql = "UPDATE connection_records SET state = ?1, outcome = ?2, at = ?3, act = iif(?1 = 'failed', act, NULL) WHERE id = ?4";
    db.run(sql, params![Json(outcome.state), outcome.words, Time::now(), id])?;
    let sql = "UPDATE connection_records SET guarded_until = ?
        WHERE id = ? AND state = 'done' AND fingerprint IS NOT NULL AND guarded_until IS NULL";
    db.run(sql, params![UNTIL_THE_TIMER_ENDS, id])?;
    db.run(
        "UPDATE connection_records SET act = NULL WHERE act IS NOT NULL AND state = 'failed' AND at < ?",
        [Time::now().before(WEEK)],
    )?;
    Ok(())
}

/// Whether a failed act has been asked for again since, and that has not failed too.
pub fn has_been_repeated(db: &Db, connection: &ConnectionId, id: &str) -> Result<bool> {
    let sql = "SELECT 1 FROM connection_records failed JOIN connection_records other USING (connection_id, fingerprint)
        WHERE connection_id = ? AND failed.id = ? AND failed.state = 'failed' AND other.state != 'failed'
        AND (other.rowid > failed.rowid OR other.at >= failed.at)";
    Ok(db.first(sql, params![connection, id], value::<u8>)?.is_some())
}

/// Queues a failed act again. Returns whether there was one.
pub fn retry(db: &Db, connection: &ConnectionId, id: &str) -> Result<bool> {
    let sql = "UPDATE connection_records SET state = 'queued', outcome = NULL, at = ?
        WHERE connection_id = ? AND id = ? AND state = 'failed' AND act IS NOT NULL";
    Ok(db.run(sql, params![Time::now(), connection, id])? > 0)
}

/// For a database that comes from a backup. What it has as waiting may have been done since the backup was made.
pub fn distrust_unfinished(db: &Db) -> Result<()> {
    let words = "Ingle was restored from a backup that was made before this had ended, so it may have been done. It is not tried again.";
    db.run("UPDATE connection_records SET state = 'unknown', outcome = ?, act = NULL WHERE act IS NOT NULL", [words])?;
    Ok(())
}

/// What an agent has done since then that its machine can't take back, the oldest first.
pub fn acts_since(db: &Db, machine: &MachineId, since: Time) -> Result<Vec<String>> {
    let sql = "SELECT summary FROM connection_records
        WHERE machine_id = ? AND at >= ? AND state NOT IN ('read', 'refused', 'failed') ORDER BY at";
    db.all(sql, params![machine, since], value)
}

impl Connections {
    /// The newest first.
    pub async fn history(
        &self,
        connection: &Connection,
        offset: u32,
        limit: u32,
    ) -> std::result::Result<Vec<Record>, Error> {
        let sql = format!("{SELECT} WHERE connection_id = ? ORDER BY at DESC, rowid DESC LIMIT ? OFFSET ?");
        let values = (connection.id.clone(), limit, offset);
        Ok(self.0.store.read(move |db| db.all(&sql, values, parse)).await?)
    }
}
