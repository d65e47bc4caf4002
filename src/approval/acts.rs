//! Where connections meet approvals: an act is asked about, queued by the yes, done once, and reported.
//!
//! The queue is the connection's history, and a yes adds to it in its own transaction. So an act is done whether or not the
//! command that asked for it still waits, and whatever has crashed in between.

use agent::{Agent, Error};
use base::ids::{ApprovalId, ConnectionId, ConversationId, Invalid};
use base::sys::spawn;
use connection::grants::{self, Verdict};
use connection::records::{self, State};
use connection::{Act, Breakage, Connection, Grant, Outcome, Record, SshApprover, held};
use conversation::event::Body;
use conversation::{Answer, Log, Question, wake};
use futures_util::future::BoxFuture;
use store::{Json, Sql, value};
use tokio::sync::mpsc;

use super::{Approvals, Asked, effect, table};

const ONLY_READS: &str = "you may only read with this connection";

/// How an act stands once it has been handed in.
enum Start {
    Refused(String),
    Queued(Asked),
    NeedsAnswer,
}

fn question_about(grant: &Grant, act: Act) -> Question {
    let Connection { id, name, .. } = &grant.connection;
    Question::Act { connection_id: id.clone(), connection: name.clone(), act: act.into() }
}

fn refused(words: String) -> Outcome {
    Outcome { state: State::Refused, words, is_partial: false }
}

impl Approvals {
    /// Does an act if the grant or the user allows it. `None` if the user has yet to answer: it is then done when they do.
    pub async fn perform(&self, agent: &Agent, grant: &Grant, act: Act) -> Result<Option<Outcome>, Error> {
        let mut changes = self.waiters.answers.subscribe();
        let asked = match self.hand_in(agent, grant, act.clone()).await? {
            Start::Refused(words) => return Ok(Some(refused(words))),
            Start::Queued(asked) => asked,
            Start::NeedsAnswer => {
                let asked = self.ask(agent, grant.conversation.clone(), question_about(grant, act)).await?;
                asked.ok_or(Error::Invalid("too many questions are waiting for the user already"))?
            }
        };
        let deadline = tokio::time::Instant::now() + asked.patience;
        let mut asked = Some(asked);
        while let Some(waiting) = asked.take() {
            let has_waited_enough = tokio::time::Instant::now() >= deadline;
            let agent = agent.clone();
            // This is a write, so that giving up can't fall between an act's end and its report.
            let look = self.parts.store.write(move |db| Self::look_at(db, &agent, waiting, has_waited_enough));
            let is_queued = match look.await? {
                Progress::Over(outcome) => return Ok(Some(outcome)),
                Progress::GivenUp => break,
                Progress::Waiting { asked: still, is_queued } => {
                    asked = Some(still);
                    is_queued
                }
            };
            if is_queued {
                let _ = changes.changed().await;
            } else {
                let _ = tokio::time::timeout_at(deadline, changes.changed()).await;
            }
        }
        Ok(None)
    }

    async fn hand_in(&self, agent: &Agent, grant: &Grant, act: Act) -> Result<Start, Error> {
        let (approvals, agent, grant) = (self.clone(), agent.clone(), grant.clone());
        // A task of its own, so that a command that is killed can't leave an act queued with nothing to do it.
        let task = spawn(async move {
            let own = approvals.clone();
            let start =
                approvals.parts.conversations.write(move |db| own.queue_if_allowed(db, &agent, &grant, act)).await?;
            approvals.start_acts().await?;
            Ok(start)
        });
        task.await.map_err(|_| Error::Interrupted)?
    }

    fn queue_if_allowed(&self, db: &Log, agent: &Agent, grant: &Grant, act: Act) -> rusqlite::Result<Start> {
        let verdict = grants::verdict(db, &grant.connection.id, &grant.machine, &act)?;
        if verdict == Verdict::Deny {
            records::note(db, &grant.actor(), State::Refused, &act.words())?;
            return Ok(Start::Refused(format!("Nothing was done: {ONLY_READS}.")));
        }
        if let Some(earlier) = records::earlier(db, &grant.connection.id, &act)? {
            let standing = earlier.outcome.unwrap_or_else(|| "That is under way.".to_owned());
            let when = earlier.at.0.strftime("%F %R UTC");
            return Ok(Start::Refused(format!(
                "The very same was asked for before, so it is not done again. What came of that, at {when}: {standing} \
                If the user wants a second one, change its words."
            )));
        }
        if verdict == Verdict::Ask {
            return Ok(Start::NeedsAnswer);
        }
        let id = ApprovalId::random();
        records::queue(db, &id, &grant.actor(), &act)?;
        // A later yes to an open question about the same act would do it a second time.
        let question = question_about(grant, act);
        for open in table::pending_of(db, &agent.id)?.iter().filter(|open| open.question.is_same_as(&question)) {
            table::close(db, open, Answer::Withdrawn)?;
        }
        Ok(Start::Queued(self.waiters.join(id, std::time::Duration::ZERO)))
    }

    fn look_at(
        db: &rusqlite::Connection,
        agent: &Agent,
        asked: Asked,
        may_give_up: bool,
    ) -> rusqlite::Result<Progress> {
        if let Some(record) = records::get(db, &asked.id)? {
            return Ok(match asked.outcome() {
                Some(outcome) => Progress::Over(outcome),
                None if record.state.is_over() => Progress::Over(Outcome {
                    state: record.state,
                    words: record.outcome.unwrap_or_default(),
                    is_partial: false,
                }),
                None => Progress::Waiting { asked, is_queued: true },
            });
        }
        let approval = table::get(db, &asked.id)?;
        if let Some(Question::Act { connection_id, act, .. }) = approval.as_ref().map(|approval| &approval.question)
            && grants::verdict(db, connection_id, &agent.machine, act)? == Verdict::Deny
        {
            return Ok(Progress::Over(refused(
                "Nothing was done: you may no longer act with this connection.".to_owned(),
            )));
        }
        Ok(match approval.map(|approval| approval.answer) {
            Some(None) if may_give_up => Progress::GivenUp,
            Some(None) => Progress::Waiting { asked, is_queued: false },
            Some(Some(Answer::No | Answer::Withdrawn)) => {
                Progress::Over(refused("Nothing was done: the user did not allow it.".to_owned()))
            }
            _ => Progress::Over(refused("The connection has been removed meanwhile.".to_owned())),
        })
    }

    /// Sees to every act that is queued, or that a crash has cut off.
    pub async fn start_acts(&self) -> Result<(), Error> {
        for record in self.parts.store.read(|db| records::unfinished(db)).await? {
            let approvals = self.clone();
            self.parts.connections.see_through(async move {
                if let Err(error) = approvals.do_act(&record.connection, record.id).await {
                    tracing::error!("an act's end could not be recorded: {error}");
                }
            });
        }
        Ok(())
    }

    /// Queues a failed act again, for its user.
    pub async fn retry_act(&self, connection: &Connection, record: &str) -> Result<(), Error> {
        let (id, record) = (connection.id.clone(), record.to_owned());
        let retry = self.parts.store.try_write(move |db| {
            if records::has_been_repeated(db, &id, &record)? {
                return Err(Error::Invalid("the very same has been asked for again since, so it is not done twice"));
            }
            if !records::retry(db, &id, &record)? {
                return Err(Error::Invalid("only an act that has failed in the last week can be tried again"));
            }
            Ok(())
        });
        retry.await?;
        self.start_acts().await
    }

    async fn do_act(&self, connection: &ConnectionId, id: ApprovalId) -> Result<(), Error> {
        let _alone = self.acting.lock(connection).await;
        // Another task may have done it while this one waited.
        let record = self.parts.store.read(move |db| records::get(db, &id)).await?;
        let record = record.filter(|record| !record.state.is_over() && !self.parts.connections.is_closing());
        if let Some(record) = record
            && let Some(act) = record.act.clone()
        {
            let outcome = self.parts.connections.perform(&record, &act).await;
            let approvals = self.clone();
            let guarded = act.fingerprint().map(|_| record.id.clone());
            self.parts.conversations.write(move |db| approvals.report(db, &record, &act, outcome)).await?;
            if let Some(id) = guarded {
                self.allow_a_repeat_later(id);
            }
        }
        self.waiters.answers.send_replace(());
        Ok(())
    }

    fn allow_a_repeat_later(&self, id: ApprovalId) {
        let store = self.parts.store.clone();
        spawn(async move {
            loop {
                tokio::time::sleep(records::REPEAT_WINDOW).await;
                let id = id.clone();
                match store.write(move |db| records::end_guard(db, &id)).await {
                    Ok(()) => break,
                    Err(error) => tracing::warn!("an act can't be repeated yet: {error}"),
                }
            }
        });
    }

    /// Stores the outcome, and tells the user and the agent of it.
    fn report(&self, db: &Log, record: &Record, act: &Act, mut outcome: Outcome) -> rusqlite::Result<()> {
        records::finish(db, &record.id, &outcome)?;
        release_files(db)?;
        let Some(machine) = &record.machine else { return Ok(()) };
        let Some(agent) = agent::table::with_machine(db, machine)? else { return Ok(()) };
        if outcome.state != State::Done || outcome.is_partial {
            let advice = if outcome.state == State::Failed { " You can try again under Connections." } else { "" };
            let text = format!("It was to {}. {}{advice}", record.summary, outcome.words);
            let owner = connection::table::get(db, &record.connection)?.map(|connection| connection.owner);
            db.notify(&agent, record.conversation.clone(), owner, text)?;
        } else if let Some(conversation) = &record.conversation {
            db.note(conversation, Body::Notice { text: outcome.words.clone() })?;
        }

        if let Some(mail) = act.mail().filter(|_| record.is_edited) {
            outcome.words += &format!("\nThe user edited it first, to read:\n{mail}");
        }
        let text = format!("[You asked to {}. {}]", record.summary, outcome.words);
        match &record.conversation {
            _ if self.waiters.give_outcome(&record.id, outcome) => Ok(()),
            Some(conversation) => tell_the_model(db, &agent, conversation, text),
            None => Ok(()),
        }
    }

    /// Asks the user to mend each connection that stops working.
    pub async fn follow_breakages(self, mut breakages: mpsc::UnboundedReceiver<Breakage>) {
        while let Some(Breakage { connection_id, connection, machine, why }) = breakages.recv().await {
            let Some(agent) = self.parts.agents.with_machine(&machine).await else { continue };
            if let Err(error) = self.ask(&agent, None, Question::Mend { connection_id, connection, why }).await {
                tracing::error!("{error}");
            }
        }
    }

    async fn approve_ssh(&self, grant: &Grant, act: Act) -> Result<(), Error> {
        let agent = self.parts.agents.with_machine(&grant.machine).await.ok_or(Error::Interrupted)?;
        let (id, machine, own) = (grant.connection.id.clone(), grant.machine.clone(), act.clone());
        let summary = act.words();
        let why = match self.parts.store.read(move |db| grants::verdict(db, &id, &machine, &own)).await? {
            Verdict::Allow => return Ok(()),
            Verdict::Deny => ONLY_READS,
            Verdict::Ask => match self.request_approval(&agent, None, question_about(grant, act)).await? {
                Some(true) => return Ok(()),
                Some(false) => return Err(Error::Invalid("the user did not allow this")),
                None => {
                    return Err(Error::Invalid("nothing was run: the user has been asked, and has not answered yet"));
                }
            },
        };
        grant.note(State::Refused, summary).await?;
        Err(Error::Invalid(why))
    }
}

/// How an act stands while its command waits for it.
enum Progress {
    Waiting { asked: Asked, is_queued: bool },
    GivenUp,
    Over(Outcome),
}

impl SshApprover for Approvals {
    fn approve<'a>(&'a self, grant: &'a Grant, act: Act) -> BoxFuture<'a, Result<(), Invalid>> {
        Box::pin(async move { self.approve_ssh(grant, act).await.map_err(|error| Invalid(error.to_string())) })
    }
}

/// This starts a turn, unless the user has stopped the last one.
fn tell_the_model(db: &Log, agent: &Agent, conversation: &ConversationId, text: String) -> rusqlite::Result<()> {
    if effect::can_be_resumed(db, agent, conversation)? && !wake::is_stopped(db, conversation)? {
        db.append(conversation, &[Body::Resume { text }]).map(drop)
    } else {
        db.note(conversation, Body::Hint { text })
    }
}

/// Drops the held files that neither an open question nor a queued act needs.
pub(super) fn release_files(db: &rusqlite::Connection) -> rusqlite::Result<()> {
    let sql = "SELECT question FROM approvals WHERE EXISTS (SELECT 1 FROM held_files) AND answer IS NULL AND question ->> 'kind' = 'act'";
    let questions = db.all(sql, [], value::<Json<Question>>)?;
    let acts = questions.iter().filter_map(|Json(question)| question.act_of_the_host());
    held::release(db, &acts.flat_map(Act::files).map(|(_, digest)| digest.clone()).collect::<Vec<_>>())
}
