//! Each of a user's agents at a glance, for Home.

use std::collections::HashMap;

use agent::{Agent, Agents, Error};
use approval::{Approval, Approvals};
use base::ids::UserId;
use conversation::{Conversation, State, log};
use machine::Machines;
use serde::Serialize;
use store::Store;

/// An agent at a glance.
pub struct AgentSummary {
    pub agent: Agent,
    pub standing: Standing,
    pub is_unread: bool,
    /// The conversation to show: one that waits, or else one that is unread, or else the latest.
    pub conversation: Option<Conversation>,
    /// The oldest of its questions that wait for the user.
    pub approval: Option<Approval>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    NeedsYou,
    /// For another of its people.
    Waiting,
    Working,
    Awake,
    Asleep,
}

#[derive(Clone)]
pub struct Overview {
    pub store: Store,
    pub agents: Agents,
    pub approvals: Approvals,
    pub machines: Machines,
}

impl Overview {
    /// Each of the user's agents, the one with the latest news first.
    pub async fn summaries(&self, owner: &UserId) -> Result<Vec<AgentSummary>, Error> {
        let agents = self.agents.list(owner, 0, u32::MAX).await?;
        let approvals = self.approvals.pending(owner).await?;
        let id = owner.clone();
        let mut notable: HashMap<_, Vec<_>> = HashMap::new();
        for conversation in self.store.read(move |db| log::notable(db, &id)).await? {
            notable.entry(conversation.agent_id.clone()).or_default().push(conversation);
        }
        let glance = |agent: Agent| {
            let all = notable.remove(&agent.id).unwrap_or_default();
            let any_is = |state| all.iter().any(|one| one.state == state);
            let approval = approvals.iter().find(|one| one.agent_id == agent.id).cloned();
            let standing = if approval.is_some() {
                Standing::NeedsYou
            } else if any_is(State::Waiting) {
                if agent.is_shared() { Standing::Waiting } else { Standing::NeedsYou }
            } else if any_is(State::Working) {
                Standing::Working
            } else if self.machines.is_awake(&agent.machine) {
                Standing::Awake
            } else {
                Standing::Asleep
            };
            let is_unread = all.iter().any(|one| one.unread);
            let conversation = all.into_iter().min_by_key(|one| (one.state != State::Waiting, !one.unread));
            AgentSummary { agent, standing, is_unread, conversation, approval }
        };
        let mut summaries: Vec<_> = agents.into_iter().map(glance).collect();
        summaries.sort_by_key(|one| {
            std::cmp::Reverse(one.conversation.as_ref().map_or(one.agent.created_at, |it| it.updated_at))
        });
        Ok(summaries)
    }

    /// Changes whenever an overview may have, and often when it has not.
    pub fn changes(&self) -> tokio::sync::watch::Receiver<()> {
        self.store.commits()
    }
}
