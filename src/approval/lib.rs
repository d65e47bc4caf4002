//! Approvals: questions to the user, which wait in the database for as long as they must.
//!
//! ```text
//!  asked ──once, hour, always, turn──► what waits goes on. If nothing waits any more, the turn is told to try again,
//!    │                               but a schedule is simply added, and an act is simply done
//!    ├─ no ──► what waits is refused
//!    ├─ a rule, a secret or a setting decides it ──► the same, with no answer of its own
//!    └─ a tool call's turn is stopped, or gets a message ──► withdrawn
//! ```
//!
//! A model's tool call, or a turn that is paused, waits without end, because the turn is only a log. A network connection or a `tools`
//! command is a process that can't, so it is refused after a while, or at once if nobody is there, and its question stays.

mod acts;
mod asking;
mod browsing;
mod effect;
mod kinds;
mod mail_edit;
mod page_hosts;
pub mod table;
mod taking_back;
mod waiters;

use std::collections::HashSet;
use std::sync::Arc;

use agent::powers::Permission;
use agent::{Agent, Agents, Error};
use base::ids::{AgentId, ApprovalId, ConnectionId, ConversationId, UserId};
use base::sys::locks::Locks;
use base::sys::spawn;
use browser::Browsers;
use connection::{Act, Connections};
use conversation::event::{Seq, ToolCall};
use conversation::{Answer, Question};
use conversation::{Conversations, Log};
use gateway::{Effect, Gateway, Rule};
use machine::Machines;
use model::{BudgetChanges, Holder};
use rusqlite::Connection;
use secrecy::SecretString;
use store::{Store, Time};

use self::effect::Effects;
pub use self::mail_edit::MailEdit;
pub use self::table::Approval;
pub use self::waiters::Asked;
use self::waiters::Waiters;

/// Adds a schedule for a yes that comes after the command has given up. The user has tapped "Schedule it", so that must not
/// hang on the model asking again.
pub trait Planner: Send + Sync {
    /// `arguments` are the question's. Returns the schedule in words. It changes nothing if it refuses.
    fn add(&self, db: &Connection, agent: &Agent, arguments: &str) -> Result<String, Error>;
    /// To be called once a transaction that may have added one has ended.
    fn wake_scheduler(&self);
}

/// Keeps a skill that an agent has proposed, once its owner has agreed.
pub trait Library: Send + Sync {
    /// It changes nothing if it refuses.
    fn keep(&self, db: &Connection, agent: &Agent, proposal: &Question) -> Result<(), Error>;
    /// To be called once a transaction that has kept one has ended.
    fn send_to_machine(&self, machine: &base::ids::MachineId);
}

pub struct Parts {
    pub store: Store,
    pub agents: Agents,
    pub conversations: Conversations,
    pub gateway: Gateway,
    pub machines: Machines,
    pub browsers: Browsers,
    pub connections: Connections,
    pub planner: Box<dyn Planner>,
    pub library: Box<dyn Library>,
}

#[derive(Clone)]
pub struct Approvals {
    parts: Arc<Parts>,
    waiters: Arc<Waiters>,
    /// A connection does one act at a time.
    acting: Arc<Locks<ConnectionId>>,
}

/// Asks about a call that has just been logged, if its tool is one that asks.
pub fn gate(db: &Log, agent: &Agent, conversation: &ConversationId, seq: Seq, call: &ToolCall) -> rusqlite::Result<()> {
    if agent.powers.permission(&call.name, Time::now()) == Permission::Ask {
        let question = Question::Tool { tool: call.name.clone(), arguments: call.arguments.clone() };
        table::insert(db, agent, Some(conversation), Some(seq), question)?;
    }
    Ok(())
}

/// Withdraws the questions that a conversation's turn waits on.
pub fn withdraw(db: &Log, agent: &Agent, conversation: &ConversationId) -> rusqlite::Result<()> {
    for approval in table::pending_of(db, &agent.id)? {
        let blocks_a_turn = approval.call.is_some() || approval.question.pauses_a_turn();
        if blocks_a_turn && approval.conversation.as_ref() == Some(conversation) {
            table::close(db, &approval, Answer::Withdrawn)?;
        }
    }
    Ok(())
}

/// Withdraws all that a stopped turn has asked. A later yes, or a secret that is given, would start that work again.
pub fn withdraw_after_stop(db: &Log, agent: &Agent, conversation: &ConversationId) -> rusqlite::Result<()> {
    for approval in table::pending_in(db, &agent.id, conversation)? {
        table::close(db, &approval, Answer::Withdrawn)?;
    }
    Ok(())
}

/// Withdraws what was asked after the event at `seq`, in turns that are being undone.
pub fn withdraw_after(db: &Log, agent: &AgentId, conversation: &ConversationId, seq: Seq) -> rusqlite::Result<()> {
    let Some(since) = conversation::turns::began_at(db, conversation, seq + 1)? else { return Ok(()) };
    for approval in table::pending_in(db, agent, conversation)? {
        if approval.created_at >= since {
            table::close(db, &approval, Answer::Withdrawn)?;
        }
    }
    Ok(())
}

/// For an MCP server that is replaced or removed: a yes about its tools, whether it has been given or is still to come,
/// is not for another server of that name. `server` is as permissions name it.
pub fn withdraw_about_server(db: &Log, agent: &AgentId, server: &str) -> rusqlite::Result<()> {
    let prefix = format!("{server}/");
    for approval in table::pending_of(db, agent)? {
        if matches!(&approval.question, Question::Tool { tool, .. } if tool.starts_with(&prefix)) {
            table::close(db, &approval, Answer::Withdrawn)?;
        }
    }
    table::spend_all(db, agent, &prefix)
}

impl Approvals {
    pub fn new(parts: Parts) -> Self {
        Self { parts: Arc::new(parts), waiters: Arc::default(), acting: Arc::default() }
    }

    /// The model has been promised word of the answer.
    pub fn promise(&self, id: &ApprovalId) {
        self.waiters.promise(id);
    }

    /// The user has the list of their approvals before them.
    pub async fn mark_questions_seen(&self, owner: &UserId) -> Result<(), Error> {
        let owner = owner.clone();
        let write = self.parts.conversations.write(move |db| {
            for approval in table::pending_for(db, &owner)? {
                db.questions_seen(&owner, approval.place())?;
            }
            Ok(())
        });
        Ok(write.await?)
    }

    /// Lists the user's unanswered approvals, the oldest first.
    pub async fn pending(&self, owner: &UserId) -> Result<Vec<Approval>, Error> {
        let owner = owner.clone();
        Ok(self.parts.store.read(move |db| table::pending_for(db, &owner)).await?)
    }

    /// Lists an agent's unanswered approvals, whoever they are for.
    pub async fn pending_of(&self, agent: &AgentId) -> Result<Vec<Approval>, Error> {
        let agent = agent.clone();
        Ok(self.parts.store.read(move |db| table::pending_of(db, &agent)).await?)
    }

    pub async fn find(&self, owner: &UserId, id: &str) -> Result<Approval, Error> {
        let owner = owner.clone();
        let id = id.parse().map_err(|_| Error::NoSuchApproval)?;
        self.parts.store.read(move |db| table::get_for(db, &owner, &id)).await?.ok_or(Error::NoSuchApproval)
    }

    /// Gives one answer to questions of one agent. Any that have been answered meanwhile keep the answer that they have.
    pub async fn decide(&self, approvals: Vec<Approval>, answer: Answer) -> Result<(), Error> {
        let pending: Vec<_> = approvals.iter().filter(|approval| approval.answer.is_none()).collect();
        let Some(agent) = pending.first().map(|approval| approval.agent_id.clone()) else {
            return Err(Error::Answered);
        };
        let fits_a_turn =
            |approval: &&Approval| approval.conversation.is_some() && approval.question.is_about_the_web();
        let chosen: Vec<_> =
            pending.into_iter().filter(|approval| answer != Answer::Turn || fits_a_turn(approval)).collect();
        if answer == Answer::Withdrawn {
            return Err(Error::Invalid("an answer is once, hour, always, turn or no"));
        }
        if chosen.is_empty() {
            return Err(Error::Invalid("only a conversation's question about a web site can be allowed for a turn"));
        }
        if answer.is_yes()
            && let Some(how) = chosen.iter().find_map(|approval| approval.question.how_to_grant())
        {
            return Err(Error::Invalid(how));
        }
        let changes_a_setting = |approval: &&&Approval| {
            matches!(answer, Answer::Hour | Answer::Always) && matches!(approval.question, Question::Tool { .. })
        };
        if let Some(approval) = chosen.iter().filter(changes_a_setting).find(|approval| !approval.for_owner) {
            return Err(Error::OwnerOnly(approval.agent.clone()));
        }
        let ids = chosen.into_iter().map(|approval| approval.id.clone()).collect();
        let agent =
            self.parts.store.read(move |db| agent::table::get(db, &agent)).await?.ok_or(Error::NoSuchApproval)?;
        let owner = agent.owner.clone();
        self.apply(agent, ids, answer).await?;
        self.settle_budgets(&owner).await
    }

    /// For an admin to call. The user's turns that were paused at the old budget go on.
    pub async fn set_user_budget(&self, by: &UserId, user: &UserId, changes: BudgetChanges) -> Result<(), Error> {
        changes.check()?;
        let by = by.clone();
        let id = user.clone();
        let write = self.parts.store.write(move |db| {
            if changes != BudgetChanges::default() {
                audit::record_about(db, &by, "set_budget", &id, &changes.words())?;
            }
            changes.store(db, Holder::User, id.as_str())
        });
        write.await?;
        self.settle_budgets(user).await
    }

    /// Lets the user's paused turns go on, where their budgets now have room.
    pub async fn settle_budgets(&self, owner: &UserId) -> Result<(), Error> {
        for approval in self.pending(owner).await? {
            if matches!(approval.question, Question::Budget(_)) {
                self.settle_approvals(self.parts.agents.get(&approval.agent_id).await?).await?;
            }
        }
        Ok(())
    }

    /// Grants a request for a secret, and lets the agent reach the hosts that the request named.
    pub async fn give_secret(&self, owner: &UserId, approval: Approval, value: &SecretString) -> Result<(), Error> {
        let (Question::Secret { name, binding, .. }, None) = (approval.question, approval.answer) else {
            return Err(Error::Answered);
        };
        let agent = self.parts.agents.get(&approval.agent_id).await?;
        let gateway = &self.parts.gateway;
        gateway::secrets::clean(value)?;
        for hosts in &binding.hosts {
            // An address on the LAN is not the owner's to allow, and may have been allowed by an admin.
            let _ = gateway.add_rule(&agent.machine, Rule::new(Effect::Allow, hosts.clone())).await;
        }
        gateway.set_secret(owner, &agent.machine, name, value, binding).await?;
        Ok(())
    }

    /// Closes the questions that a change of the agent's rules, secrets or settings has decided.
    pub async fn settle_approvals(&self, agent: Agent) -> Result<(), Error> {
        self.apply(agent, HashSet::new(), Answer::Always).await
    }

    pub async fn apply(&self, agent: Agent, ids: HashSet<ApprovalId>, answer: Answer) -> Result<(), Error> {
        self.apply_with_edit(agent, ids, answer, None).await
    }

    /// `edited` takes the place of the act that was asked about.
    async fn apply_with_edit(
        &self,
        agent: Agent,
        ids: HashSet<ApprovalId>,
        answer: Answer,
        edited: Option<Act>,
    ) -> Result<(), Error> {
        let approvals = self.clone();
        let machine = agent.machine.clone();
        // A task of its own, so that a client that hangs up can't leave an answer stored with nothing woken by it.
        let task = spawn(async move {
            let own = approvals.clone();
            let write = approvals.parts.conversations.try_write(move |db| {
                let mut answered = table::pending_of(db, &agent.id)?;
                answered.retain(|approval| ids.contains(&approval.id));
                let asked = edited.map(|act| mail_edit::replace_act(db, answered.first_mut(), act)).transpose()?;
                let effects = effect::apply(db, &agent, &answered, answer, &own.waiters.awaited(), &own.parts)?;
                if let Some((id, asked)) = asked {
                    connection::records::note_edit(db, &id, &asked)?;
                }
                acts::release_files(db)?;
                Ok::<_, Error>(effects)
            });
            let Effects { unscheduled, refusal, has_kept_a_skill } = write.await?;
            if has_kept_a_skill {
                approvals.parts.library.send_to_machine(&machine);
            }
            approvals.start_acts().await?;
            approvals.parts.planner.wake_scheduler();
            approvals.parts.gateway.announce(&machine);
            approvals.waiters.answers.send_replace(());
            if let Some(why) = refusal {
                return Err(base::ids::Invalid(why).into());
            }
            approvals.parts.machines.work_ended(&machine);
            match unscheduled {
                Some(why) => Err(Error::Unscheduled(why)),
                None => Ok(()),
            }
        });
        task.await.map_err(|_| Error::Interrupted)?
    }
}
