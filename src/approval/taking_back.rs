//! Taking a No back. Nothing is allowed by that: the agent tries again, and the user is asked again.

use agent::Error;
use conversation::event::Body;
use conversation::{Answer, Question};
use gateway::rules;

use super::effect::can_be_resumed;
use super::{Approval, Approvals, table};

impl Approvals {
    /// Safe to repeat.
    pub async fn take_back(&self, approval: Approval) -> Result<(), Error> {
        let agent = self.parts.agents.get(&approval.agent_id).await?;
        let machine = agent.machine.clone();
        let write = self.parts.conversations.try_write(move |db| {
            let approval = table::get(db, &approval.id)?.ok_or(Error::NoSuchApproval)?;
            match approval.answer {
                Some(Answer::No) => {}
                Some(Answer::Withdrawn) => return Ok(()),
                _ => return Err(Error::Invalid("only a No can be taken back")),
            }
            if let Some(destination) = approval.question.destination() {
                let secret = match &approval.question {
                    Question::Write { secret, .. } => Some(secret.as_str()),
                    _ => None,
                };
                rules::lift_no(db, &agent.machine, &destination, secret)?;
            }
            table::close(db, &approval, Answer::Withdrawn)?;
            if let Some(conversation) = &approval.conversation
                && can_be_resumed(db, &agent, conversation)?
            {
                let text = format!(
                    "[The user has taken back their no, when you wanted to {}. Try again, and they will be asked again.]",
                    approval.summary
                );
                db.append(conversation, &[Body::Resume { text }])?;
            }
            Ok(())
        });
        write.await?;
        self.parts.gateway.announce(&machine);
        Ok(())
    }
}
