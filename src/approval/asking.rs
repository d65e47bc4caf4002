//! Requesting approval for a program in an agent's machine, which can wait for the answer only for a while.

use std::time::Duration;

use agent::{Agent, Error};
use base::ids::ConversationId;
use base::sys::spawn;
use conversation::{Answer, Question, State, log};
use store::Time;

use super::{Approval, Approvals, Asked, kinds, table};

/// The most open questions for one agent, not counting those that its model's calls wait on.
const MOST_PENDING: usize = 50;

impl Approvals {
    /// Asks for a program in the agent's machine, in the conversation that it is `from`, or else is most likely to be.
    /// `None` if the agent has too many questions open.
    pub async fn ask(
        &self,
        agent: &Agent,
        from: Option<ConversationId>,
        question: Question,
    ) -> Result<Option<Asked>, Error> {
        Ok(self.ask_together(agent, from, vec![question]).await?.pop())
    }

    /// Asks in one transaction, so that the questions reach the user's screen together. Any beyond [`MOST_PENDING`] are
    /// left out.
    pub(super) async fn ask_together(
        &self,
        agent: &Agent,
        from: Option<ConversationId>,
        questions: Vec<Question>,
    ) -> Result<Vec<Asked>, Error> {
        let approvals = self.clone();
        let agent = agent.clone();
        let task = spawn(async move {
            let machine = agent.machine.clone();
            let running = from.or_else(|| approvals.parts.conversations.calls().likeliest_asker(&machine));
            let calls = approvals.parts.conversations.calls();
            let command = running.as_ref().and_then(|conversation| calls.commands_in(&machine, conversation));
            let own = approvals.clone();
            let write = approvals.parts.conversations.write(move |db| {
                let conversation = running.or(log::unfinished(db, State::Working, Some(&agent.id))?.pop());
                let is_unattended = match &conversation {
                    Some(id) => log::is_unattended(db, id)?,
                    None => false,
                };
                let patience = if is_unattended { Duration::ZERO } else { own.parts.gateway.approval_wait() };
                let mut pending = table::pending_of(db, &agent.id)?;
                pending.retain(|other| other.call.is_none());
                let mut asked = Vec::new();
                let mut added = 0;
                for question in questions {
                    for outdated in pending.extract_if(.., |other| is_revised_by(&other.question, &question)) {
                        table::close(db, &outdated, Answer::Withdrawn)?;
                    }
                    let is_same = |other: &&Approval| {
                        (conversation.is_none() || other.conversation == conversation)
                            && other.question.is_same_as(&question)
                    };
                    let id = match pending.iter().find(is_same) {
                        Some(same) => same.id.clone(),
                        None if pending.len() + added >= MOST_PENDING => continue,
                        None => {
                            added += 1;
                            let is_about_a_host = question.destination().is_some();
                            let id = table::insert(db, &agent, conversation.as_ref(), None, question)?;
                            if let Some(command) = command.as_ref().filter(|_| is_about_a_host) {
                                table::set_command(db, &id, command)?;
                            }
                            id
                        }
                    };
                    asked.push(own.waiters.join(id, patience));
                }
                Ok(asked)
            });
            let asked = write.await?;
            for one in &asked {
                approvals.parts.conversations.calls().tell_of_question(&machine, &one.id);
            }
            Ok(asked)
        });
        task.await.map_err(|_| Error::Interrupted)?
    }

    /// Whether a `tools` command may go on. `None` if the user has not answered in time. It is an error if the agent
    /// has too many questions open to ask another.
    pub async fn request_approval(
        &self,
        agent: &Agent,
        from: Option<ConversationId>,
        question: Question,
    ) -> Result<Option<bool>, Error> {
        let spend = async || {
            let agent = agent.id.clone();
            let question = question.clone();
            self.parts.store.write(move |db| table::spend(db, &agent, &question, Time::now().before(kinds::HOUR))).await
        };
        if spend().await? {
            return Ok(Some(true));
        }
        let mut answers = self.waiters.answers.subscribe();
        let asked = self.ask(agent, from, question.clone()).await?;
        let asked = asked.ok_or(Error::Invalid("too many questions are waiting for the user already"))?;
        let deadline = tokio::time::Instant::now() + asked.patience;
        let mut answer = None;
        while answer.is_none() && tokio::time::timeout_at(deadline, answers.changed()).await.is_ok() {
            let id = asked.id.clone();
            answer = self.parts.store.read(move |db| table::get(db, &id)).await?.ok_or(Error::NoSuchApproval)?.answer;
        }
        if answer.is_none() {
            answer = self.parts.store.write(move |db| asked.give_up(db)).await?;
        }
        Ok(match answer {
            Some(Answer::Once) => Some(spend().await?),
            answer => answer.map(Answer::is_yes),
        })
    }
}

/// Otherwise a yes to the old text of a proposed skill would shut the new one out.
fn is_revised_by(old: &Question, new: &Question) -> bool {
    match (old, new) {
        (Question::Skill { name, .. }, Question::Skill { name: new_name, .. }) => {
            name == new_name && !old.is_same_as(new)
        }
        _ => false,
    }
}
