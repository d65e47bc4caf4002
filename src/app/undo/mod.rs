//! Undo and redo: putting an agent's files, notes and conversations back as they were at a restore point.
//!
//! ```text
//!  stop its turns ──► stage the disks, take a point ──one transaction──► conversations rewound ──► disks, notes ──► done
//!         └─ cut off: nothing has changed                                       └─ cut off: the next start finishes it
//! ```
//!
//! A turn that changed nothing has no point. Undoing it rewinds its own conversation, and leaves all else alone.

mod changes;
mod files;
mod finishing;
mod plan;
mod preview;

use std::sync::Arc;
use std::time::Duration;

use agent::{Agent, Error, run_to_end};
use base::ids::{AgentId, CloneId, ConversationId};
use base::sys::locks::{Alone, Locks};
use conversation::event::{Body, Rewind, Seq};
use conversation::{Conversations, Log, State, jobs, log};
use gateway::Gateway;
use machine::{Down, Machines};
use memory::Origin;
use point::{Cause, Point, Points};
use recall::Recall;
use rusqlite::{Connection, params};
use serde::{Deserialize, Serialize};
use store::{Sql, Store};
use turn::acp::progress::Progress;

pub use self::changes::{Change, ChangedFile, Changes};
pub use self::files::{absolute_path, has_earlier_versions};
use self::finishing::Work;
pub(crate) use self::plan::{Goal, Plan};
pub use self::plan::{RewoundConversation, Target, TurnInWords};
pub use self::preview::Preview;

/// So many undos in a row can be redone.
const MOST_UNDOS: u32 = 50;

#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Undone {
    /// The point that was gone back to. Null if the turn had changed nothing, so that only its conversation went back.
    pub point: Option<String>,
    /// The point that has everything as it was just before this.
    pub before: Option<String>,
    pub conversations: Vec<RewoundConversation>,
}

/// What goes with an undo.
#[derive(Default)]
pub struct Terms {
    /// The preview that the user agreed to. If other turns would go back by now, the undo is refused.
    pub seen: Option<String>,
    /// A message to send afterwards.
    pub then: Option<(ConversationId, Body)>,
}

#[derive(Clone)]
pub struct Undo {
    parts: Arc<UndoParts>,
    one_at_a_time: Arc<Locks<AgentId>>,
}

pub struct UndoParts {
    pub store: Store,
    pub conversations: Conversations,
    pub points: Points,
    pub recall: Recall,
    pub machines: Machines,
    pub gateway: Gateway,
}

impl Undo {
    pub fn new(parts: UndoParts) -> Self {
        Self { parts: Arc::new(parts), one_at_a_time: Arc::default() }
    }

    pub(crate) fn parts(&self) -> &UndoParts {
        &self.parts
    }

    pub async fn can_redo(&self, agent: &Agent) -> bool {
        self.resolve(agent, Target::Redo).await.is_ok()
    }

    pub async fn go_back(&self, agent: &Agent, target: Target, terms: Terms) -> Result<Undone, Error> {
        let (undo, agent) = (self.clone(), agent.clone());
        run_to_end(async move {
            let _alone = undo.one_at_a_time.lock(&agent.id).await;
            undo.finish_any(&agent).await?;
            undo.carry_out(&agent, target, terms).await
        })
        .await
    }

    async fn carry_out(&self, agent: &Agent, target: Target, Terms { seen, then }: Terms) -> Result<Undone, Error> {
        let goal = self.resolve(agent, target).await?;
        let mut plan = self.plan(agent, &goal).await?;
        if seen.is_some_and(|seen| seen != plan.fingerprint()) {
            return Err(Error::Busy("more has happened since you looked. Look again at what would go back"));
        }
        // A turn that is under way may yet take a point, or drop the one that it has.
        if let Goal::Conversation { id, .. } = &goal {
            self.parts.conversations.stop(id).await;
            plan = self.plan(agent, &goal).await?;
        }
        match plan.point {
            Some(point) => self.go_to_point(agent, goal, &point, then).await,
            None => {
                let work = Work { then, ..Work::default() };
                let undone = self.rewind(agent, goal, work, None).await?;
                self.finish(agent, None).await?;
                Ok(undone)
            }
        }
    }

    async fn go_to_point(
        &self,
        agent: &Agent,
        goal: Goal,
        point: &Point,
        then: Option<(ConversationId, Body)>,
    ) -> Result<Undone, Error> {
        let UndoParts { points, recall, machines, store, .. } = &*self.parts;
        if let Some(commit) = point.stored.before.memory_commit.clone() {
            recall.memory(agent).has_commit(commit).await?;
        }
        let _no_turns = self.stop_turns(agent).await?;
        let _points_stay = points.hold(&agent.id).await;
        let (down, disks_now) = self.stage_disks(agent, point).await?;
        let work = Work { point: Some(point.id.clone()), has_disks: down.is_some(), then, ..Work::default() };
        let commit = async {
            let before = points.add(agent, Cause::Undo, disks_now).await?;
            let rewound = self.rewind(agent, goal, work, Some(before.clone())).await;
            if rewound.is_err() {
                store.write(move |db| point::table::delete(db, &before)).await?;
            }
            rewound
        };
        let undone = match (commit.await, &down) {
            (Err(error), Some(down)) => return down.unstage().await.map_err(Error::from).and(Err(error)),
            (outcome, _) => outcome?,
        };
        self.finish(agent, down).await?;
        if machines.status(&agent.machine).await?.settings.keep_awake {
            drop(machines.wake(&agent.machine));
        }
        Ok(undone)
    }

    /// Stops the machine and stages the point's disks, unless it has just those. Also returns a clone of the disks that it has.
    async fn stage_disks(&self, agent: &Agent, point: &Point) -> Result<(Option<Down>, Option<CloneId>), Error> {
        let UndoParts { recall, machines, .. } = &*self.parts;
        recall.collect_memory(agent, None).await;
        machines.sync_disks(&agent.machine).await;
        let Some(wanted) = &point.stored.before.disks else {
            return Ok((None, machines.clone_disks(&agent.machine).await.ok()));
        };
        if !machines.has_changed_since(&agent.machine, wanted).await?
            && !machines.has_running_jobs(&agent.machine).await
        {
            return Ok((None, Some(wanted.clone())));
        }
        let down = machines.hold_down(&agent.machine).await?;
        let now = down.clone_disks().await?;
        down.stage(wanted).await?;
        Ok((Some(down), now))
    }

    /// Stops every turn of the agent. None can start until the result is dropped.
    async fn stop_turns(&self, agent: &Agent) -> Result<Alone, Error> {
        const MOST_TRIES: u32 = 20;
        // Stopping a turn that waits takes a run of its own, which can't begin while this wants the gate.
        const PATIENCE: Duration = Duration::from_millis(500);
        for _ in 0..MOST_TRIES {
            let unfinished = self.unfinished(agent).await?;
            futures_util::future::join_all(unfinished.iter().map(|id| self.parts.conversations.stop(id))).await;
            if let Ok(gate) = tokio::time::timeout(PATIENCE, self.parts.points.keep_turns_out(&agent.id)).await
                && self.unfinished(agent).await?.is_empty()
            {
                return Ok(gate);
            }
        }
        Err(Error::Busy("new turns keep starting. Pause its schedules and webhooks, and try again"))
    }

    async fn unfinished(&self, agent: &Agent) -> Result<Vec<ConversationId>, Error> {
        let id = agent.id.clone();
        Ok(self.parts.store.read(move |db| log::working_or_waiting(db, &id)).await?)
    }

    /// The one transaction: from here on the undo has happened. `before` is the point that a redo would go to.
    async fn rewind(&self, agent: &Agent, goal: Goal, mut work: Work, before: Option<String>) -> Result<Undone, Error> {
        let agent = agent.id.clone();
        self.parts
            .conversations
            .try_write(move |db| {
                let plan = Plan::make(db, &agent, &goal)?;
                let point = plan.point.as_ref().map(|point| point.id.clone());
                if point != work.point || !are_idle(db, &plan)? {
                    return Err(Error::Busy("a message has come meanwhile. Try again"));
                }
                work.undo = record(db, &agent, &goal, before.as_deref())?;
                work.records_to_restore = goal.redone().and_then(|undo| undo.records_commit.clone());
                let by = if goal.redone().is_some() { Rewind::Redo } else { Rewind::Undo };
                for RewoundConversation { id, to, undone, .. } in &plan.conversations {
                    approval::withdraw_after(db, &agent, id, *to)?;
                    rewind_conversation(db, id, *to, by)?;
                    // A machine that is stopped loses the jobs of earlier turns too.
                    jobs::forget_after(db, id, if work.has_disks { 0 } else { *to })?;

                    work.conversations.push(id.clone());
                    work.records_to_drop
                        .extend(undone.iter().map(|turn| Origin { conversation: id.clone(), turn: turn.turn }));
                }
                finishing::store(db, &agent, &work)?;
                Ok(Undone { point, before, conversations: plan.conversations })
            })
            .await
    }
}

fn are_idle(db: &Connection, plan: &Plan) -> rusqlite::Result<bool> {
    for conversation in &plan.conversations {
        if log::position(db, &conversation.id)?.is_some_and(|(_, state)| state != State::Idle) {
            return Ok(false);
        }
    }
    Ok(true)
}

fn rewind_conversation(db: &Log, id: &ConversationId, to: Seq, by: Rewind) -> rusqlite::Result<()> {
    db.note(id, Body::Rewound { to, by })?;
    db.withdraw_news(None, id.as_str())?;
    // A harness's own session has the undone turns.
    Progress::abandon(db, id)
}

/// Adds an undo to those that can be redone, and returns its id. A redo takes its undo off instead.
fn record(db: &Connection, agent: &AgentId, goal: &Goal, before: Option<&str>) -> rusqlite::Result<Option<i64>> {
    if let Some(undo) = goal.redone() {
        db.run("DELETE FROM undos WHERE id = ?", [undo.id])?;
        return Ok(None);
    }
    let sql =
        "DELETE FROM undos WHERE id IN (SELECT id FROM undos WHERE agent_id = ? ORDER BY id DESC LIMIT -1 OFFSET ?)";
    db.run(sql, params![agent, MOST_UNDOS - 1])?;
    match (before, goal) {
        (None, Goal::Conversation { id, .. }) => {
            let sql = "INSERT INTO undos (agent_id, conversation_id, last_seq) SELECT agent_id, id, last_seq FROM conversations WHERE id = ?";
            db.run(sql, [id])?;
        }
        _ => {
            db.run("INSERT INTO undos (agent_id, point_id) VALUES (?, ?)", params![agent, before])?;
        }
    }
    Ok(Some(db.last_insert_rowid()))
}
