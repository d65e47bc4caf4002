//! The `approvals` table. A row and its conversation's event change in one transaction.

use agent::Agent;
use agent::access::{MAY_ANSWER, MAY_USE};
use base::ids::{AgentId, ApprovalId, ConversationId, Name, UserId};
use conversation::event::{Body, Seq};
use conversation::{Answer, Log, Question};
use gateway::Host;
use rusqlite::{Connection, Result, Row, params};
use serde::{Deserialize, Serialize};
use store::{Json, Sql, Time, value};

#[derive(Debug, Clone, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Approval {
    pub id: ApprovalId,
    pub agent_id: AgentId,
    pub agent: Name,
    /// Null if no conversation was working when it was asked.
    pub conversation: Option<ConversationId>,
    /// The `seq` of the tool call that waits for it, if one does.
    pub call: Option<u32>,
    pub question: Question,
    /// The question in a few words.
    pub summary: String,
    pub created_at: Time,
    /// Null while it waits.
    pub answer: Option<Answer>,
    /// It comes from a schedule or a webhook, whose later runs only an `always` is any use to.
    #[serde(default)]
    pub routine: bool,
    /// If its conversation is a sub-task, the one that waits for that.
    pub parent: Option<ConversationId>,
    /// The one user who can answer it.
    pub person: UserId,
    /// That is the agent's owner. Nobody else can allow a tool for more than one call.
    pub for_owner: bool,
    /// For a question about a host, the start of the commands that its conversation was running.
    #[serde(default)]
    pub command: Option<String>,
}

impl Approval {
    /// The id of its conversation, or else of its agent.
    pub fn place(&self) -> &str {
        self.conversation.as_ref().map_or(self.agent_id.as_str(), ConversationId::as_str)
    }
}

const SELECT: &str = "SELECT a.id, agent_id, name, conversation_id, call, question, a.created_at, answer,
    EXISTS (SELECT 1 FROM conversations c WHERE c.id = conversation_id AND purpose IN ('schedule', 'webhook')),
    (SELECT parent_id FROM conversations c WHERE c.id = conversation_id AND is_awaited), a.owner_id, a.owner_id = agents.owner_id,
    command
    FROM approvals a JOIN agents ON agents.id = agent_id";

fn parse(row: &Row) -> Result<Approval> {
    let Json(question): Json<Question> = row.get(5)?;
    let answer: Option<Json<Answer>> = row.get(7)?;
    Ok(Approval {
        id: row.get(0)?,
        agent_id: row.get(1)?,
        agent: row.get(2)?,
        conversation: row.get(3)?,
        call: row.get(4)?,
        summary: question.words(),
        question,
        created_at: row.get(6)?,
        answer: answer.map(|Json(answer)| answer),
        routine: row.get(8)?,
        parent: row.get(9)?,
        person: row.get(10)?,
        for_owner: row.get(11)?,
        command: row.get(12)?,
    })
}

pub fn get(db: &Connection, id: &ApprovalId) -> Result<Option<Approval>> {
    db.first(&format!("{SELECT} WHERE a.id = ?"), [id], parse)
}

/// `None` unless the user is the one who can answer it.
pub fn get_for(db: &Connection, user: &UserId, id: &ApprovalId) -> Result<Option<Approval>> {
    db.first(&format!("{SELECT} WHERE {MAY_ANSWER} AND {MAY_USE} AND a.id = ?2"), params![user, id], parse)
}

/// The oldest first.
pub fn pending_for(db: &Connection, user: &UserId) -> Result<Vec<Approval>> {
    db.all(&format!("{SELECT} WHERE {MAY_ANSWER} AND {MAY_USE} AND answer IS NULL ORDER BY a.rowid"), [user], parse)
}

pub fn pending_of(db: &Connection, agent: &AgentId) -> Result<Vec<Approval>> {
    db.all(&format!("{SELECT} WHERE agent_id = ? AND answer IS NULL ORDER BY a.rowid"), [agent], parse)
}

/// The unanswered approvals of a conversation, and of its sub-tasks that have ended.
pub fn pending_in(db: &Connection, agent: &AgentId, conversation: &ConversationId) -> Result<Vec<Approval>> {
    let sql = format!(
        "{SELECT} WHERE agent_id = ?1 AND answer IS NULL AND (conversation_id = ?2
            OR EXISTS (SELECT 1 FROM conversations c WHERE c.id = conversation_id AND parent_id = ?2 AND state = 'idle'))
        ORDER BY a.rowid"
    );
    db.all(&sql, params![agent, conversation], parse)
}

/// The questions about the other hosts of `site` that the user has refused, and any others that were asked after `since`.
pub fn about_site(db: &Connection, agent: &AgentId, site: &Host, since: Time) -> Result<Vec<Approval>> {
    let sql = format!(
        "{SELECT} WHERE agent_id = ? AND question ->> 'site' = ? AND answer IS NOT 'withdrawn'
            AND (answer = 'no' OR a.created_at > ?)"
    );
    db.all(&sql, params![agent, site.to_string(), since], parse)
}

/// A connection's questions are for its owner, and those about what someone has just asked for are for them. The rest change
/// what the agent may do or spend, so they are for its owner.
fn person_to_ask(
    db: &Connection,
    agent: &Agent,
    conversation: Option<&ConversationId>,
    question: &Question,
) -> Result<UserId> {
    let person = match (question, conversation) {
        (Question::Act { connection_id, .. } | Question::Mend { connection_id, .. }, _) => {
            connection::table::get(db, connection_id)?.map(|connection| connection.owner)
        }
        (Question::Connection { .. } | Question::GoOn { .. }, Some(id)) => conversation::log::asker(db, id)?,
        (_, Some(id)) if question.schedule().is_some() => conversation::log::asker(db, id)?,
        _ => None,
    };
    Ok(person.filter(|person| agent.person_with(person).is_some()).unwrap_or(agent.owner.clone()))
}

/// For someone who is no longer one of the agent's people: their open questions are refused, and the record goes to its owner.
pub fn remove_person(db: &Log, agent: &Agent, user: &UserId) -> Result<()> {
    for approval in pending_of(db, &agent.id)?.iter().filter(|approval| approval.person == *user) {
        close(db, approval, Answer::No)?;
        if let Some(conversation) = &approval.conversation {
            db.append(conversation, &[])?;
        }
    }
    let sql =
        format!("UPDATE approvals AS a SET (owner_id, is_unspent) = (?2, 0) WHERE {MAY_ANSWER} AND agent_id = ?3");
    db.run(&sql, params![user, agent.owner, agent.id])?;
    Ok(())
}

pub fn insert(
    db: &Log,
    agent: &Agent,
    conversation: Option<&ConversationId>,
    call: Option<Seq>,
    question: Question,
) -> Result<ApprovalId> {
    let id = ApprovalId::random();
    let person = person_to_ask(db, agent, conversation, &question)?;
    let values = params![id, person, agent.id, conversation, call, Json(&question), Time::now()];
    db.run(
        "INSERT INTO approvals
        (id, owner_id, agent_id, conversation_id, call, question, created_at, answer, answered_at, is_unspent)
        VALUES (?, ?, ?, ?, ?, ?, ?, NULL, NULL, 0)",
        values,
    )?;
    match conversation {
        Some(conversation) => {
            db.note(conversation, Body::Question { approval: id.clone(), call, question, to: Some(person) })?;
        }
        None => db.tell_of_question(agent, person, &id, &question)?,
    }
    Ok(id)
}

pub fn set_command(db: &Connection, id: &ApprovalId, command: &str) -> Result<()> {
    const LONGEST: usize = 1000;
    db.run("UPDATE approvals SET command = ? WHERE id = ?", params![base::text::start_of(command, LONGEST), id])?;
    Ok(())
}

pub fn close(db: &Log, approval: &Approval, answer: Answer) -> Result<()> {
    let is_used_by_a_program =
        matches!(approval.question, Question::Tool { .. } | Question::Site { .. } | Question::Act { .. })
            && approval.question.act_of_the_host().is_none();
    let is_unspent = answer == Answer::Once && approval.call.is_none() && is_used_by_a_program;
    let sql = "UPDATE approvals SET answer = ?, answered_at = ?, is_unspent = ? WHERE id = ?";
    db.run(sql, params![Json(answer), Time::now(), is_unspent, approval.id])?;
    let is_like_it = |other: &Approval| other.conversation == approval.conversation && other.person == approval.person;
    if !pending_of(db, &approval.agent_id)?.iter().any(is_like_it) {
        db.questions_seen(&approval.person, approval.place())?;
    }
    let Some(conversation) = &approval.conversation else { return Ok(()) };
    db.note(conversation, Body::Answer { approval: approval.id.clone(), answer, summary: approval.summary.clone() })
}

/// Uses up a `once` that was given for just this question after `since`, if there is one.
pub fn spend(db: &Connection, agent: &AgentId, question: &Question, since: Time) -> Result<bool> {
    let sql = "UPDATE approvals SET is_unspent = 0 WHERE id = (SELECT id FROM approvals
        WHERE agent_id = ? AND answer = 'once' AND is_unspent AND question = ? AND answered_at >= ?) RETURNING id";
    Ok(db.first(sql, params![agent, Json(question), since], value::<ApprovalId>)?.is_some())
}

/// Uses up each `once` that was given for a tool whose name starts with `prefix`.
pub fn spend_all(db: &Connection, agent: &AgentId, prefix: &str) -> Result<()> {
    let sql =
        "UPDATE approvals SET is_unspent = 0 WHERE agent_id = ? AND is_unspent AND instr(question ->> 'tool', ?) = 1";
    db.run(sql, params![agent, prefix])?;
    Ok(())
}
