//! How far a conversation has got with its harness, and how the harness's updates become events.
//!
//! It is stored in the transaction that logs those events, with the offset of the last line that it has taken in. So
//! whoever goes on from there logs nothing twice, and misses nothing.

use std::collections::BTreeMap;

use agent::Agent;
use agent_client_protocol_schema::v1::{
    ContentChunk, PermissionOptionKind, RequestPermissionRequest, SessionUpdate, ToolCallStatus, ToolCallUpdate,
};
use base::ids::{ApprovalId, ConversationId, Digest, one_line};
use conversation::event::{Asker, Body, PlanEntry, Seq, ToolCall, ToolResult};
use conversation::{Answer, Log, Question};
use ingle_guest::protocol::JobId;
use model::{Part, Reply, Stop, Usage};
use rusqlite::{Connection, Result, params};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use store::{Json, Sql, Time, value};

use super::call::{Call, text_of};

/// Text that goes on for longer than this becomes several replies.
const LONGEST_REPLY: usize = 256 << 10;
const MOST_OPEN_CALLS: usize = 64;
/// These two bound what one prompt may log, because its turn holds all of that in memory.
const MOST_EVENTS: u32 = 20_000;
const MOST_BYTES: usize = 64 << 20;

/// This is the stored format.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// What the harness knows the conversation by.
    pub session: Option<String>,
    /// The session has been given a prompt, and so needs no summary.
    pub has_begun: bool,
    /// How many forgets the agent had had when the session began.
    pub forgets: u32,
    pub process: Option<Process>,
    /// The prompt that has not been answered yet.
    pub prompt: Option<Prompt>,
    /// The last prompt was lost with its process.
    pub was_interrupted: bool,
    /// What the user had answered by then, and need not be asked again.
    pub decided: Option<(Question, Answer)>,
    pub asking: Option<PermissionRequest>,
    /// The text of the reply that has not been logged yet.
    pub text: String,
    pub thinking: String,
    message: Option<String>,
    /// The calls with no result yet, in order, by the harness's ids.
    calls: Vec<(String, Call)>,
    /// The ids of the last calls that got a result.
    ended: Vec<String>,
    plan: Vec<PlanEntry>,
    #[serde(skip)]
    due: Vec<Unlogged>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Process {
    pub job: JobId,
    pub offset: u64,
    pub requests: u64,
    /// A digest of all that the process was started with. When that changes, the process is replaced.
    pub fingerprint: Digest,
    /// The setting that is its mode, if it has no modes as such.
    pub mode_setting: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Prompt {
    pub request: u64,
    /// The last event that it tells of.
    pub saw: Seq,
    pub at: Time,
    pub model: String,
    pub events: u32,
    /// The size of the events that the prompt has logged.
    #[serde(default)]
    pub bytes: usize,
}

/// A request for permission.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PermissionRequest {
    pub request: Value,
    pub question: Question,
    /// Set when the question is logged.
    pub approval: Option<ApprovalId>,
    options: Vec<(PermissionOptionKind, String)>,
}

impl PermissionRequest {
    /// An option is chosen by its kind. A yes never reaches further than the user's did.
    pub fn option_for(&self, answer: Answer) -> Option<&str> {
        use PermissionOptionKind::*;
        let kinds: &[_] = match answer {
            Answer::Always => &[AllowAlways, AllowOnce],
            Answer::Once | Answer::Hour | Answer::Turn => &[AllowOnce],
            Answer::No => &[RejectOnce, RejectAlways],
            Answer::Withdrawn => &[],
        };
        kinds.iter().find_map(|wanted| self.options.iter().find(|(kind, _)| kind == wanted)).map(|(_, id)| id.as_str())
    }
}

/// What is to be logged. A call's place is not known until then.
#[derive(Debug)]
enum Unlogged {
    Event(Body),
    Call(String, ToolCall),
    Result(String, ToolResult),
    Question,
}

impl Progress {
    pub fn load(db: &Connection, id: &ConversationId) -> Result<Self> {
        let stored = db.first("SELECT progress FROM harness_progress WHERE conversation_id = ?", [id], value)?;
        Ok(stored.map(|Json(progress)| progress).unwrap_or_default())
    }

    /// Logs the queued events, and stores the progress in the same transaction.
    pub fn store(&mut self, db: &Log, agent: &Agent, id: &ConversationId) -> Result<()> {
        let mut places = BTreeMap::new();
        for due in std::mem::take(&mut self.due) {
            if let Some(prompt) = &mut self.prompt {
                prompt.events += 1;
            }
            match (due, &mut self.asking) {
                (Unlogged::Event(body), _) => db.append(id, &[body]).map(drop)?,
                (Unlogged::Call(name, call), _) => {
                    places.insert(name, db.append(id, &[Body::ToolCall(call)])?);
                }
                (Unlogged::Result(name, result), _) => {
                    let call = places.get(&name).copied().unwrap_or(result.call);
                    db.append(id, &[Body::ToolResult(ToolResult { call, ..result })])?;
                }
                (Unlogged::Question, Some(asking)) => {
                    asking.approval =
                        Some(approval::table::insert(db, agent, Some(id), None, asking.question.clone())?);
                }
                (Unlogged::Question, None) => {}
            }
        }
        for (name, call) in &mut self.calls {
            if let Some(seq) = places.get(name) {
                call.seq = *seq;
            }
        }
        let sql = "INSERT INTO harness_progress (conversation_id, agent_id, progress)
            VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET progress = ?3";
        db.run(sql, params![id, agent.id, Json(&*self)]).map(drop)
    }

    /// The conversation's next prompt begins a new session. Its process is ended as that of a deleted conversation is.
    pub fn abandon(db: &Connection, id: &ConversationId) -> Result<()> {
        db.run("UPDATE harness_progress SET conversation_id = NULL WHERE conversation_id = ?", [id]).map(drop)
    }

    /// Takes their processes from the agent's conversations that are idle or gone, and returns those, to be ended.
    pub fn take_idle_processes(db: &Connection, agent: &Agent) -> Result<Vec<JobId>> {
        let idle = "agent_id = ? AND progress ->> 'process' IS NOT NULL
            AND NOT EXISTS (SELECT 1 FROM conversations WHERE id = conversation_id AND state != 'idle')";
        let jobs = db.all(
            &format!("SELECT progress ->> '$.process.job' FROM harness_progress WHERE {idle}"),
            [&agent.id],
            value::<String>,
        )?;
        db.run(
            &format!("UPDATE harness_progress SET progress = json_remove(progress, '$.process') WHERE {idle}"),
            [&agent.id],
        )?;
        db.run("DELETE FROM harness_progress WHERE agent_id = ? AND conversation_id IS NULL", [&agent.id])?;
        Ok(jobs.into_iter().filter_map(|job| job.try_into().ok()).collect())
    }

    pub fn has_unlogged_events(&self) -> bool {
        !self.due.is_empty()
    }

    /// Whether nothing has come of the prompt so far.
    pub fn has_no_output(&self) -> bool {
        self.text.trim().is_empty() && self.prompt.as_ref().is_some_and(|prompt| prompt.events == 0)
    }

    pub fn is_flooded(&self) -> bool {
        self.calls.len() > MOST_OPEN_CALLS
            || self.prompt.as_ref().is_some_and(|prompt| prompt.events > MOST_EVENTS || prompt.bytes > MOST_BYTES)
    }

    /// Whether a call's result is due, so that files may have changed.
    pub fn has_unlogged_result(&self) -> bool {
        self.due.iter().any(|due| matches!(due, Unlogged::Result(..)))
    }

    pub fn has_open_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    /// A call is announced while the model is still writing its arguments, and is not logged until it has those.
    pub fn has_calls_to_log(&self) -> bool {
        self.calls.iter().any(|(_, call)| !call.is_logged && !call.input.is_empty())
    }

    /// What the calls that are running have printed.
    pub fn outputs(&self) -> impl Iterator<Item = (Seq, String)> {
        let running = self.calls.iter().map(|(_, call)| call).filter(|call| call.seq > 0 && !call.output.is_empty());
        running.map(|call| (call.seq, call.output.clone()))
    }

    pub fn apply(&mut self, update: SessionUpdate) {
        match update {
            SessionUpdate::AgentMessageChunk(chunk) => self.write(chunk, false),
            SessionUpdate::AgentThoughtChunk(chunk) => self.write(chunk, true),
            SessionUpdate::ToolCall(call) => {
                // A careless server gives calls the same ids again.
                self.ended.retain(|other| **other != *call.tool_call_id.0);
                self.update_call(call.into());
            }
            SessionUpdate::ToolCallUpdate(update) => self.update_call(update),
            SessionUpdate::Plan(plan) => self.update_plan(&serde_json::json!(plan.entries)),
            _ => {}
        }
    }

    fn write(&mut self, chunk: ContentChunk, is_thought: bool) {
        let message = chunk.message_id.map(|id| one_line(&id.to_string(), 200));
        if self.has_calls_to_log() {
            self.log_calls(None);
        }
        let is_another = message != self.message && !self.text.is_empty();
        self.message = message;
        if is_another || self.text.len() + self.thinking.len() > LONGEST_REPLY {
            self.log_reply();
        }
        let words = text_of(chunk.content);
        let so_far = if is_thought { &mut self.thinking } else { &mut self.text };
        so_far.push_str(&words[..words.floor_char_boundary(4 * LONGEST_REPLY)]);
    }

    fn update_plan(&mut self, items: &Value) {
        let text = |value: &Value| one_line(value.as_str().unwrap_or_default(), 300);
        let entry = |item: &Value| PlanEntry { text: text(&item["content"]), status: text(&item["status"]) };
        let entries: Vec<_> = items.as_array().into_iter().flatten().take(100).map(entry).collect();
        let has_changed = entries != self.plan;
        self.plan.clone_from(&entries);
        if has_changed && !entries.is_empty() {
            self.log(Body::Plan { entries });
        }
    }

    fn update_call(&mut self, update: ToolCallUpdate) {
        let id = one_line(&update.tool_call_id.0, 200);
        let place = match self.calls.iter().position(|(other, _)| *other == id) {
            Some(place) => place,
            None if self.ended.contains(&id) => return,
            None => {
                self.calls.push((id.clone(), Call { kind: "other".to_owned(), ..Call::default() }));
                self.calls.len() - 1
            }
        };
        let status = update.fields.status;
        let is_over = matches!(status, Some(ToolCallStatus::Completed | ToolCallStatus::Failed));
        self.calls[place].1.update(update);
        // opencode has its plan as the argument of a call.
        let call = &self.calls[place].1;
        if let Some(todos) = call.input.get("todos").filter(|todos| todos.is_array() && !call.is_logged).cloned() {
            self.close(place);
            return self.update_plan(&todos);
        }
        if is_over || status == Some(ToolCallStatus::InProgress) {
            self.log_calls(Some(&id));
        }
        if is_over {
            let (id, call) = self.close(place);
            self.log_result(id, call, status == Some(ToolCallStatus::Failed));
        }
    }

    fn close(&mut self, place: usize) -> (String, Call) {
        self.ended.drain(..self.ended.len().saturating_sub(MOST_OPEN_CALLS));
        self.ended.push(self.calls[place].0.clone());
        self.calls.remove(place)
    }

    /// Logs the calls that have their arguments, and the call with the id `also` in any case.
    pub fn log_calls(&mut self, also: Option<&str>) {
        for place in 0..self.calls.len() {
            let (id, call) = &mut self.calls[place];
            if !call.is_logged && (!call.input.is_empty() || also == Some(id)) {
                call.is_logged = true;
                let logged =
                    ToolCall { name: call.kind.clone(), arguments: call.arguments(), asked_by: Asker::Harness };
                let due = Unlogged::Call(id.clone(), logged);
                self.log_reply();
                self.queue(due);
            }
        }
    }

    fn log_result(&mut self, id: String, call: Call, is_error: bool) {
        self.log_reply();
        let silence = if is_error { "[It failed, or was refused.]" } else { conversation::NO_OUTPUT };
        let text = if call.output.is_empty() { silence.to_owned() } else { call.output };
        let diffs = if is_error { Vec::new() } else { call.diffs };
        self.queue(Unlogged::Result(
            id,
            ToolResult { call: call.seq, text, is_error, was_refused: false, image: None, diffs },
        ));
    }

    /// Logs the call that a request is about, and returns what the user would be asked.
    pub fn permission_request(&mut self, request: Value, asked: RequestPermissionRequest) -> PermissionRequest {
        let mut update = asked.tool_call;
        let id = one_line(&update.tool_call_id.0, 200);
        update.fields.status = Some(ToolCallStatus::InProgress);
        self.ended.retain(|other| *other != id);
        self.update_call(update);
        let call = self.calls.iter().find(|(other, _)| *other == id).map(|(_, call)| call.clone()).unwrap_or_default();
        let options: Vec<_> =
            asked.options.into_iter().filter(|option| option.option_id.0.len() <= 200).take(16).collect();
        let always = options.iter().find(|option| option.kind == PermissionOptionKind::AllowAlways);
        let always = always.map(|option| one_line(&option.name, 100));
        PermissionRequest {
            request,
            question: Question::Permission { arguments: call.arguments(), tool: call.kind, diffs: call.diffs, always },
            approval: None,
            options: options.into_iter().map(|option| (option.kind, option.option_id.to_string())).collect(),
        }
    }

    pub fn ask(&mut self, asking: PermissionRequest) {
        self.log_reply();
        self.asking = Some(asking);
        self.queue(Unlogged::Question);
    }

    pub fn log(&mut self, body: Body) {
        self.log_reply();
        self.queue(Unlogged::Event(body));
    }

    fn queue(&mut self, due: Unlogged) {
        let stored = match &due {
            Unlogged::Event(body) => serde_json::to_vec(body),
            Unlogged::Call(_, call) => serde_json::to_vec(call),
            Unlogged::Result(_, result) => serde_json::to_vec(result),
            Unlogged::Question => Ok(Vec::new()),
        };
        if let Some(prompt) = &mut self.prompt {
            prompt.bytes += stored.as_ref().map_or(0, Vec::len);
        }
        self.due.push(due);
    }

    fn log_reply(&mut self) {
        if !self.text.is_empty() || !self.thinking.is_empty() {
            self.reply(Stop::Paused, Usage::default());
        }
    }

    fn reply(&mut self, stop: Stop, usage: Usage) {
        let text = std::mem::take(&mut self.text);
        let thinking = std::mem::take(&mut self.thinking);
        let Some(Prompt { saw, model, .. }) = &self.prompt else { return };
        let parts = vec![Part::Thinking { text: thinking, native: None }, Part::Text { text, native: None }];
        let reply = Reply { origin: format!("acp {model}"), parts, stop, usage };
        self.queue(Unlogged::Event(Body::Reply { saw: *saw, reply }));
    }

    /// Ends the prompt, and gives each call that is still open `outcome` as its result.
    pub fn finish(&mut self, stop: Stop, usage: Usage, outcome: &str) {
        for (id, call) in std::mem::take(&mut self.calls).into_iter().filter(|(_, call)| call.is_logged) {
            self.log_result(id, Call { output: outcome.to_owned(), ..call }, true);
        }
        self.reply(stop, usage);
        self.prompt = None;
        self.asking = None;
        self.decided = None;
        self.was_interrupted = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_huge_replies_are_a_flood_too() {
        let prompt = serde_json::json!({"request": 1, "saw": 1, "at": Time::now(), "model": "", "events": 0});
        let mut progress = Progress { prompt: serde_json::from_value(prompt).unwrap(), ..Progress::default() };
        let mut say = |bytes: usize| {
            progress.text = "a".repeat(bytes);
            progress.log_reply();
            progress.is_flooded()
        };
        assert_eq!([say(MOST_BYTES / 2), say(MOST_BYTES / 2)], [false, true]);
    }
}
