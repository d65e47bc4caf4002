//! Reading the `conversations` and `events` tables. `writer.rs` adds to them.

use agent::Agent;
use agent::access::MAY_USE;
use base::ids::{AgentId, ConversationId, Digest, Name, UserId, one_line};
use rusqlite::{Connection, Result, Row, params};
use serde::{Deserialize, Serialize};
use store::{Json, Sql, Time, value};

use super::event::{Body, Event, Seq};
use super::prompt::PromptSnapshot;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ConversationState)]
pub enum State {
    #[default]
    Idle,
    Working,
    /// The turn waits for an approval, or a message for the agent to be given a model.
    Waiting,
}

/// What a conversation was begun for. Later versions will add kinds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ConversationPurpose)]
pub enum Purpose {
    #[default]
    User,
    Schedule,
    Webhook,
    Task,
}

#[derive(Debug, Clone, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Conversation {
    pub id: ConversationId,
    pub agent_id: AgentId,
    pub agent: Name,
    pub title: String,
    pub state: State,
    pub last_seq: u32,
    pub updated_at: Time,
    #[serde(default)]
    pub archived: bool,
    /// The agent has said something since the user last looked.
    #[serde(default)]
    pub unread: bool,
    /// The last event that the user has seen.
    #[serde(default)]
    pub read_seq: u32,
    /// The start of the last thing that was said, as plain text.
    #[serde(default)]
    pub last_line: String,
    #[serde(default)]
    pub purpose: Purpose,
    /// For a sub-task, the conversation that it came from.
    #[serde(default)]
    pub parent: Option<ConversationId>,
}

/// The conversations that the user `?1` may see, and that meet `condition`.
fn select(condition: &str) -> String {
    format!(
        "SELECT c.id, agent_id, name, title, state, last_seq, updated_at, is_archived, coalesce(is_unread, 0),
        coalesce(read_seq, 0), last_line, purpose, parent_id,
        (SELECT name FROM users WHERE users.id = coalesce(asker_id, c.owner_id) AND users.id != ?1)
        FROM conversations c JOIN agents ON agents.id = agent_id
        LEFT JOIN read_marks ON conversation_id = c.id AND user_id = ?1 WHERE {MAY_USE} AND {condition}"
    )
}

/// How a stored last line begins, if it is a message. Anyone but its author is shown the author's name there.
pub(super) const YOU: &str = "You: ";

fn parse(row: &Row) -> Result<Conversation> {
    let mut last_line: String = row.get(10)?;
    if let Some(other_asker) = row.get::<_, Option<Name>>(13)?
        && let Some(said) = last_line.strip_prefix(YOU)
    {
        last_line = format!("{other_asker}: {said}");
    }
    Ok(Conversation {
        id: row.get(0)?,
        agent_id: row.get(1)?,
        agent: row.get(2)?,
        title: row.get(3)?,
        state: row.get::<_, Json<_>>(4)?.0,
        last_seq: row.get(5)?,
        updated_at: row.get(6)?,
        archived: row.get(7)?,
        unread: row.get(8)?,
        read_seq: row.get(9)?,
        last_line,
        purpose: row.get::<_, Json<_>>(11)?.0,
        parent: row.get(12)?,
    })
}

/// The title that a conversation has until it is given another.
pub fn first_title(about: &str) -> String {
    one_line(about.trim().lines().next().unwrap_or_default(), 60)
}

pub fn title(db: &Connection, id: &ConversationId) -> Result<Option<String>> {
    db.first("SELECT title FROM conversations WHERE id = ?", [id], value)
}

/// Does nothing if the title is no longer `old`.
pub fn replace_title(db: &Connection, id: &ConversationId, old: &str, new: &str) -> Result<()> {
    db.run("UPDATE conversations SET title = ? WHERE id = ? AND title = ?", params![new, id, old])?;
    Ok(())
}

/// Creates a conversation whose title is the start of `about`. Its prompt is made when it is first needed.
pub fn create(db: &Connection, agent: &Agent, about: &str, purpose: Purpose) -> Result<ConversationId> {
    let id = ConversationId::random();
    let title = first_title(about);
    let sql =
        "INSERT INTO conversations (id, owner_id, agent_id, title, preamble, state, last_seq, updated_at, purpose)
        VALUES (?, ?, ?, ?, ?, 'idle', 0, ?, ?)";
    db.run(
        sql,
        params![id, agent.owner, agent.id, title, Json(PromptSnapshot::default()), Time::now(), Json(purpose)],
    )?;
    Ok(id)
}

pub fn get(db: &Connection, user: &UserId, id: &ConversationId) -> Result<Option<Conversation>> {
    db.first(&select("c.id = ?2"), params![user, id], parse)
}

/// Lists the newest first. If `archived` is `None`, the list has both archived and current conversations.
pub fn list(
    db: &Connection,
    user: &UserId,
    agent: &AgentId,
    archived: Option<bool>,
    offset: u32,
    limit: u32,
) -> Result<Vec<Conversation>> {
    let sql =
        select("agent_id = ?2 AND coalesce(is_archived = ?3, 1) ORDER BY updated_at DESC, c.id LIMIT ?4 OFFSET ?5");
    db.all(&sql, params![user, agent, archived, limit, offset], parse)
}

/// The newest first.
pub fn all_of(db: &Connection, user: &UserId) -> Result<Vec<Conversation>> {
    db.all(&select("true ORDER BY updated_at DESC"), [user], parse)
}

/// For each of the user's agents, the latest that is not archived, and any that are unread or unfinished.
pub fn notable(db: &Connection, user: &UserId) -> Result<Vec<Conversation>> {
    // For a plain UNION, SQLite would read every conversation in the order of its id.
    let sql = select(&format!(
        "c.id IN (
            SELECT (SELECT id FROM conversations WHERE agent_id = agents.id AND NOT is_archived AND purpose != 'task' ORDER BY updated_at DESC LIMIT 1)
                FROM agents WHERE {MAY_USE}
            UNION ALL SELECT id FROM conversations WHERE state != 'idle'
            UNION ALL SELECT conversation_id FROM read_marks WHERE user_id = ?1 AND is_unread
        ) ORDER BY updated_at DESC"
    ));
    db.all(&sql, [user], parse)
}

/// Lists the agent's conversations that are in `state`, or everyone's if `agent` is `None`.
pub fn unfinished(db: &Connection, state: State, agent: Option<&AgentId>) -> Result<Vec<ConversationId>> {
    let sql = "SELECT id FROM conversations WHERE state != 'idle' AND state = ?1 AND (?2 IS NULL OR agent_id = ?2)";
    db.all(sql, params![Json(state), agent], value)
}

/// The agent's conversations that are working, and then those that are waiting.
pub fn working_or_waiting(db: &Connection, agent: &AgentId) -> Result<Vec<ConversationId>> {
    Ok([unfinished(db, State::Working, Some(agent))?, unfinished(db, State::Waiting, Some(agent))?].concat())
}

pub fn agent_of(db: &Connection, id: &ConversationId) -> Result<Option<AgentId>> {
    db.first("SELECT agent_id FROM conversations WHERE id = ?", [id], value)
}

/// Who asked for its latest turn. `None` is the agent's owner.
pub fn asker(db: &Connection, id: &ConversationId) -> Result<Option<UserId>> {
    Ok(db.first("SELECT asker_id FROM conversations WHERE id = ?", [id], value)?.flatten())
}

/// Its agent, as it works for whoever asked for its latest turn.
pub fn working_agent(db: &Connection, id: &ConversationId) -> Result<Option<Agent>> {
    let Some(agent) = agent_of(db, id)? else { return Ok(None) };
    let asker = asker(db, id)?;
    Ok(agent::table::get(db, &agent)?.map(|agent| agent.acting_for(asker.as_ref())))
}

/// The agent's conversations in which a turn that the user has asked for is under way, or waits.
pub fn unfinished_for(db: &Connection, agent: &AgentId, user: &UserId) -> Result<Vec<ConversationId>> {
    let sql = "SELECT id FROM conversations WHERE state != 'idle' AND agent_id = ? AND asker_id = ?";
    db.all(sql, params![agent, user], value)
}

/// For someone who is no longer one of the agent's people. What they asked for is now its owner's.
pub fn remove_person(db: &Connection, agent: &AgentId, user: &UserId) -> Result<()> {
    let sql = "UPDATE conversations SET last_line = iif(instr(last_line, ?3) = 1, substr(last_line, length(?3) + 1), last_line),
        asker_id = NULL WHERE agent_id = ?1 AND asker_id = ?2";
    db.run(sql, params![agent, user, YOU])?;
    db.run(
        "UPDATE conversations SET recipient_id = NULL WHERE agent_id = ? AND recipient_id = ?",
        params![agent, user],
    )?;
    Ok(())
}

pub fn is_unattended(db: &Connection, id: &ConversationId) -> Result<bool> {
    Ok(db.first("SELECT is_unattended FROM conversations WHERE id = ?", [id], value)?.unwrap_or_default())
}

pub fn position(db: &Connection, id: &ConversationId) -> Result<Option<(Seq, State)>> {
    db.first("SELECT last_seq, state FROM conversations WHERE id = ?", [id], |row: &Row| {
        Ok((row.get(0)?, row.get::<_, Json<_>>(1)?.0))
    })
}

fn parse_event(row: &Row) -> Result<Event> {
    Ok(Event { seq: row.get(0)?, at: row.get(1)?, body: row.get::<_, Json<_>>(2)?.0 })
}

pub fn events(db: &Connection, id: &ConversationId, after: Seq, limit: u32) -> Result<Vec<Event>> {
    let sql = "SELECT seq, at, body FROM events WHERE conversation_id = ? AND seq > ? ORDER BY seq LIMIT ?";
    db.all(sql, params![id, after, limit], parse_event)
}

/// Of the events after `after` and up to `through`, those that no undo has folded away.
pub fn live_events(db: &Connection, id: &ConversationId, after: Seq, through: Seq) -> Result<Vec<Event>> {
    let sql = "SELECT seq, at, body FROM live_events WHERE conversation_id = ? AND seq > ? AND seq <= ? ORDER BY seq";
    db.all(sql, params![id, after, through], parse_event)
}

/// The calls and results that the model is no longer shown, because they are about a forgotten note.
pub fn hidden(db: &Connection, id: &ConversationId) -> Result<Vec<Seq>> {
    db.all("SELECT seq FROM forgotten_events WHERE conversation_id = ? AND is_hidden", [id], value)
}

/// Of the `count` events after `after`, those that the user has neither undone nor had forgotten.
pub fn recallable(db: &Connection, id: &ConversationId, after: Seq, count: u32) -> Result<Vec<Event>> {
    let sql = "SELECT seq FROM forgotten_events WHERE conversation_id = ?1 AND seq BETWEEN ?2 + 1 AND ?2 + ?3";
    let hidden = db.all(sql, params![id, after, count], value::<Seq>)?;
    Ok(live_events(db, id, after, after.saturating_add(count))?
        .into_iter()
        .filter(|event| !hidden.contains(&event.seq))
        .collect())
}

/// The last message or wake-up, if that is a command.
pub fn last_command(db: &Connection, id: &ConversationId) -> Result<Option<String>> {
    let sql = "SELECT body FROM live_events WHERE conversation_id = ? AND body ->> 'kind' IN ('message', 'woken')
        ORDER BY seq DESC";
    let last = db.first(sql, [id], value::<Json<Body>>)?;
    Ok(last.and_then(|Json(body)| body.command().map(str::to_owned)))
}

pub fn set_thread(db: &Connection, id: &ConversationId, thread: &Digest) -> Result<()> {
    db.run("UPDATE conversations SET thread = ? WHERE id = ?", params![thread, id])?;
    Ok(())
}

/// Finds the conversation that has this thread, and clears the thread so that it is found only once.
pub fn take_thread(db: &Connection, agent: &AgentId, thread: &Digest) -> Result<Option<ConversationId>> {
    let sql = "UPDATE conversations SET thread = NULL WHERE id =
        (SELECT id FROM conversations WHERE agent_id = ? AND thread = ? ORDER BY updated_at DESC LIMIT 1) RETURNING id";
    db.first(sql, params![agent, thread], value)
}

pub fn keep_out_of_searches(db: &Connection, id: &ConversationId, seq: Seq) -> rusqlite::Result<()> {
    db.run("INSERT OR IGNORE INTO forgotten_events (conversation_id, seq) VALUES (?, ?)", params![id, seq])?;
    Ok(())
}
