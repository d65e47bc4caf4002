//! Work that a memory needs later. It is a row until it is done, so it outlasts restarts, and a memory with none costs
//! nothing. One task for each kind sleeps until the earliest, so that a remote that hangs holds up no timeline.
//! It does one chore at a time for each user, so that one user's stalled model or remote holds up no other user.

use std::collections::HashSet;
use std::time::Duration;

use base::ids::{AgentId, UserId};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rusqlite::{Row, params};
use serde::Serialize;
use store::{Json, Sql, Time};

use super::{Memories, Memory, Result, Subject};

#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Chore {
    Timeline,
    Pack,
    Replicate,
    Embed,
}

impl Chore {
    /// A failure is tried again after as long as the chore has been waiting, within these.
    fn pauses(self, replicate_after: Duration) -> (Duration, Duration) {
        match self {
            Self::Replicate => (replicate_after, replicate_after.saturating_mul(5)),
            Self::Embed => (Duration::from_secs(10), Duration::from_secs(3600)),
            Self::Timeline | Self::Pack => (Duration::from_secs(300), Duration::from_secs(6 * 3600)),
        }
    }
}

#[derive(Default)]
pub struct Standing {
    pub since: Option<Time>,
    pub failure: Option<String>,
}

impl Memory {
    /// Sees to it that the chore starts after this call, and no later than `due` if its turn has come.
    pub(super) async fn want(&self, chore: Chore, due: Time) -> Result<()> {
        // A row that says so already is not written, which saves each turn a sync.
        let sql = "INSERT INTO memory_chores (agent_id, chore, due_at, wanted_at, since, failure)
            VALUES (?1, ?2, ?3, ?3, ?4, NULL)
            ON CONFLICT DO UPDATE SET due_at = min(due_at, ?3), wanted_at = min(coalesce(wanted_at, ?3), ?3)
            WHERE due_at > ?3 OR wanted_at > ?3 OR wanted_at IS NULL";
        let values = (self.subject.agent.clone(), Json(chore), due, Time::now());
        if self.parts().store.write(move |db| db.run(sql, values)).await? > 0 {
            self.memories.0.new_chores.send_replace(());
        }
        Ok(())
    }

    pub(super) async fn chore(&self, chore: Chore) -> Result<Standing> {
        let sql = "SELECT since, failure FROM memory_chores WHERE agent_id = ? AND chore = ?";
        let values = (self.subject.agent.clone(), Json(chore));
        let parse = |row: &Row| Ok(Standing { since: row.get(0)?, failure: row.get(1)? });
        Ok(self.parts().store.read(move |db| db.first(sql, values, parse)).await?.unwrap_or_default())
    }

    /// Does it now, and notes when it is next needed.
    pub(super) async fn do_chore(&self, chore: Chore) -> Result<()> {
        let (store, agent, began) = (&self.parts().store, self.subject.agent.clone(), Time::now());
        let (values, since) = ((agent.clone(), Json(chore)), self.chore(chore).await?.since.unwrap_or(began));
        store
            .write(move |db| {
                db.run("UPDATE memory_chores SET wanted_at = NULL WHERE agent_id = ? AND chore = ?", values)
            })
            .await?;
        let outcome = match chore {
            Chore::Timeline => self.condense().await,
            Chore::Pack => self.pack().await.map(|()| None),
            Chore::Embed => self.embed().await.map(|()| None),
            Chore::Replicate => self.replicate().await.map(|()| None),
        };
        let (next, since, failure) = match &outcome {
            Ok(next) => (*next, next.unwrap_or(began), None),
            Err(error) => {
                let (least, most) = chore.pauses(self.parts().replicate_after);
                let waited = Duration::try_from(Time::now().0.duration_since(since.0)).unwrap_or_default();
                (Some(Time::now().after(waited.clamp(least, most))), since, Some(error.to_string()))
            }
        };
        let finish = store.write(move |db| {
            let sql = "DELETE FROM memory_chores WHERE agent_id = ? AND chore = ? AND wanted_at IS NULL AND ? IS NULL";
            db.run(sql, params![agent, Json(chore), next])?;
            let sql = "UPDATE memory_chores SET since = ?4, failure = ?5,
                due_at = min(coalesce(wanted_at, ?3), coalesce(?3, wanted_at)) WHERE agent_id = ?1 AND chore = ?2";
            db.run(sql, params![agent, Json(chore), next, since, failure])
        });
        finish.await?;
        outcome.map(drop)
    }
}

impl Memories {
    /// Never returns. It can be dropped at any point.
    pub async fn do_chores<F: Future<Output = Option<Subject>>>(&self, subject_of: impl Fn(AgentId) -> F) {
        // A crash may have come between a commit and the row that asks for it to be sent.
        let sql = "INSERT OR IGNORE INTO memory_chores (agent_id, chore, due_at, wanted_at, since, failure)
            SELECT agent_id, 'replicate', ?1, NULL, ?1, NULL FROM memories WHERE remote IS NOT NULL";
        if let Err(error) = self.0.parts.store.write(|db| db.run(sql, [Time::now()])).await {
            tracing::error!("{error}");
        }
        let workers = [Chore::Timeline, Chore::Pack, Chore::Replicate, Chore::Embed]
            .map(|chore| self.work_through(chore, &subject_of));
        futures_util::future::join_all(workers).await;
    }

    async fn work_through<F: Future<Output = Option<Subject>>>(
        &self,
        chore: Chore,
        subject_of: &impl Fn(AgentId) -> F,
    ) {
        /// If the database is at fault, the same chore is still due.
        const AFTER_A_FAILURE: Duration = Duration::from_secs(1);
        let most_at_once = if matches!(chore, Chore::Pack) { 1 } else { 16 };
        let work = |agent: AgentId, owner: UserId| async move {
            let Some(subject) = subject_of(agent).await else {
                tokio::time::sleep(AFTER_A_FAILURE).await;
                return owner;
            };
            let memory = self.of(subject);
            if let Err(error) = memory.do_chore(chore).await {
                tracing::warn!(agent = %memory.subject.name, ?chore, "it will be tried again: {error}");
                tokio::time::sleep(AFTER_A_FAILURE).await;
            }
            owner
        };
        let (mut news, mut under_way, mut busy) =
            (self.0.new_chores.subscribe(), FuturesUnordered::new(), HashSet::new());
        loop {
            let next = if busy.len() < most_at_once { self.first_chore(chore, &busy).await } else { None };
            let mut wait = Duration::MAX;
            if let Some((agent, owner, due)) = next {
                let Ok(until_due) = Duration::try_from(due.0.duration_since(jiff::Timestamp::now())) else {
                    busy.insert(owner.clone());
                    under_way.push(work(agent, owner));
                    continue;
                };
                wait = until_due;
            }
            tokio::select! {
                Some(owner) = under_way.next() => {
                    busy.remove(&owner);
                }
                _ = tokio::time::timeout(wait, news.changed()) => {}
            }
        }
    }

    /// The earliest of its kind, among the users who are not `busy`.
    async fn first_chore(&self, chore: Chore, busy: &HashSet<UserId>) -> Option<(AgentId, UserId, Time)> {
        let sql = "SELECT agent_id, agents.owner_id, due_at FROM memory_chores JOIN agents ON agents.id = agent_id
            WHERE chore = ? AND agents.owner_id NOT IN (SELECT value FROM json_each(?)) ORDER BY due_at LIMIT 1";
        let values = (Json(chore), Json(busy.clone()));
        self.0.parts.store.read(move |db| db.first(sql, values, |row: &Row| row.try_into())).await.ok()?
    }
}
