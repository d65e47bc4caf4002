//! What is particular to each kind of question. `effect.rs` does what they all share.

use std::collections::HashMap;
use std::time::Duration;

use agent::{Agent, Permission, powers};
use base::ids::{ConnectionId, Name};
use browser::logins;
use connection::grants;
use connection::records::{self, Actor};
use conversation::{Answer, Question};
use gateway::{Destination, Effect, Pattern, Rule, SecretName, Verdict, rules, secrets, with_body, without_query};
use model::Shortfall;
use rusqlite::{Connection, Result};
use store::Time;

use super::Approval;

pub const HOUR: Duration = Duration::from_secs(3600);

/// A no stands for this long, so that a program that tries again does not ask again.
const REFUSAL_LASTS: Duration = Duration::from_secs(600);

/// A turn's rules expire after this long, in case the turn never ends.
const LONGEST_TURN: Duration = Duration::from_secs(12 * 3600);

/// Each method runs in the transaction that stores the answer.
pub(super) trait Handler {
    /// Stores what the answer allows or refuses from now on.
    fn remember(&self, _db: &Connection, _agent: &Agent, _approval: &Approval, _answer: Answer) -> Result<()> {
        Ok(())
    }

    /// Does what the user's answer does at once. Returns the words that the conversation records for it.
    fn carry_out(&self, _db: &Connection, _agent: &Agent, approval: &Approval, _answer: Answer) -> Result<String> {
        Ok(approval.summary.clone())
    }

    /// Whether it would now be allowed or refused without being asked.
    fn standing_answer(&self, _db: &Connection, _agent: &Agent, _approval: &Approval) -> Result<Option<bool>> {
        Ok(None)
    }

    /// The words that the conversation records when a standing answer has closed it.
    fn summary_when_settled(&self, approval: &Approval) -> String {
        approval.summary.clone()
    }

    /// What the model is told, in place of being asked to try again.
    fn remark(&self, _answer: Answer) -> Option<&'static str> {
        None
    }
}

pub(super) fn handler(question: &Question) -> Box<dyn Handler + '_> {
    match question {
        Question::Connect { host, port, .. } => Box::new(Connect(Destination { host: host.clone(), port: *port })),
        Question::Write { host, port, secret, request, body } => {
            Box::new(Write { destination: Destination { host: host.clone(), port: *port }, secret, request, body })
        }
        Question::Tool { tool, .. } => Box::new(Tool(tool)),
        Question::Secret { name, .. } => Box::new(Secret(name)),
        Question::Login { name, .. } => Box::new(Login(name)),
        Question::Takeover { .. } => Box::new(Takeover),
        Question::Budget(shortfall) => Box::new(Budget(shortfall)),
        Question::Act { connection_id, act, .. } => Box::new(Act { connection: connection_id, act }),
        Question::Connection { wanted, .. } => Box::new(Wanted(*wanted)),
        Question::Mend { connection_id, .. } => Box::new(Mend(connection_id)),
        Question::Skill { .. } | Question::GoOn { .. } | Question::Permission { .. } | Question::Site { .. } => {
            Box::new(ForWhoeverWaits)
        }
    }
}

/// The turn or the command that asked reads the answer, and nothing else comes of it.
struct ForWhoeverWaits;

impl Handler for ForWhoeverWaits {}

struct Connect(Destination);

impl Handler for Connect {
    fn remember(&self, db: &Connection, agent: &Agent, approval: &Approval, answer: Answer) -> Result<()> {
        let allow = Rule::new(Effect::Allow, Pattern::around(&self.0));
        let rule = match answer {
            Answer::Once => Rule { once: true, ..allow.lasting(HOUR) },
            Answer::Hour => allow.lasting(HOUR),
            Answer::Always => allow,
            Answer::No | Answer::Withdrawn => Rule { effect: Effect::Deny, ..allow.lasting(REFUSAL_LASTS) },
            Answer::Turn => return allow_the_web_for_a_turn(db, agent, approval),
        };
        rules::insert(db, &agent.machine, &rule)
    }

    fn standing_answer(&self, db: &Connection, agent: &Agent, _: &Approval) -> Result<Option<bool>> {
        Ok(lasting_verdict(rules::policy(db, &agent.machine)?.on_connecting(&self.0, Time::now())))
    }
}

fn allow_the_web_for_a_turn(db: &Connection, agent: &Agent, approval: &Approval) -> Result<()> {
    let scope = approval.conversation.as_ref().map(ToString::to_string);
    let mut refusals = rules::policy(db, &agent.machine)?.rules;
    refusals.retain(|rule| rule.is_a_no() && rule.secret.is_none() && rule.holds_at(Time::now()));
    rules::end_scope(db, &agent.machine, scope.as_deref().unwrap_or_default())?;
    // A no would run out in a long turn, and the rule for the whole web would then allow its host unasked.
    let refused: HashMap<_, _> = refusals.into_iter().map(|no| (no.host.to_string(), no.host)).collect();
    for host in refused.into_values() {
        let deny = Rule { scope: scope.clone(), ..Rule::new(Effect::Deny, host) };
        rules::insert(db, &agent.machine, &deny.lasting(LONGEST_TURN))?;
    }
    let allow = Rule { scope, ..Rule::new(Effect::Allow, Pattern::the_web()) };
    rules::insert(db, &agent.machine, &allow.lasting(LONGEST_TURN))
}

/// A rule that is good for one use answers no other question.
fn lasting_verdict(verdict: Verdict) -> Option<bool> {
    match verdict {
        Verdict::Allow(Some(Rule { once: true, .. })) | Verdict::Ask => None,
        Verdict::Allow(_) => Some(true),
        Verdict::Deny(_) => Some(false),
    }
}

/// A request that is no read, with a secret that asks first.
struct Write<'a> {
    destination: Destination,
    secret: &'a SecretName,
    request: &'a str,
    body: &'a str,
}

impl Handler for Write<'_> {
    fn remember(&self, db: &Connection, agent: &Agent, _: &Approval, answer: Answer) -> Result<()> {
        let rule_for = |effect, request: &str| Rule {
            secret: Some(self.secret.to_string()),
            request: Some(request.to_owned()),
            ..Rule::new(effect, Pattern::around(&self.destination))
        };
        let rule = match answer {
            // A write is never allowed for a turn, so that answer would count as the narrowest.
            Answer::Once | Answer::Turn => {
                Rule { once: true, ..rule_for(Effect::Allow, &with_body(self.request, self.body)).lasting(HOUR) }
            }
            Answer::Hour => rule_for(Effect::Allow, without_query(self.request)).lasting(HOUR),
            Answer::Always => rule_for(Effect::Allow, without_query(self.request)),
            Answer::No | Answer::Withdrawn => rule_for(Effect::Deny, self.request).lasting(REFUSAL_LASTS),
        };
        rules::insert(db, &agent.machine, &rule)
    }

    fn standing_answer(&self, db: &Connection, agent: &Agent, _: &Approval) -> Result<Option<bool>> {
        let Some(secret) = secrets::get(db, &agent.machine, self.secret)? else { return Ok(Some(false)) };
        if !secret.binding.ask_on_write {
            return Ok(Some(true));
        }
        let policy = rules::policy(db, &agent.machine)?;
        let name = self.secret.as_str();
        Ok(lasting_verdict(policy.on_writing(&self.destination, name, self.request, self.body, Time::now())))
    }
}

struct Tool<'a>(&'a str);

impl Handler for Tool<'_> {
    fn remember(&self, db: &Connection, agent: &Agent, _: &Approval, answer: Answer) -> Result<()> {
        powers::change(db, &agent.id, |powers| match answer {
            Answer::Always => powers.set(self.0, Permission::Allow),
            Answer::Hour => powers.allow_until(self.0, Time::now().after(HOUR)),
            _ => {}
        })?;
        Ok(())
    }

    fn standing_answer(&self, _: &Connection, agent: &Agent, _: &Approval) -> Result<Option<bool>> {
        Ok(match agent.powers.permission(self.0, Time::now()) {
            Permission::Ask => None,
            Permission::Allow => Some(true),
            Permission::Deny => Some(false),
        })
    }
}

struct Secret<'a>(&'a SecretName);

impl Handler for Secret<'_> {
    fn standing_answer(&self, db: &Connection, agent: &Agent, approval: &Approval) -> Result<Option<bool>> {
        let secret = secrets::get(db, &agent.machine, self.0)?;
        let has_been_given = secret.is_some_and(|secret| secret.updated_at >= approval.created_at);
        Ok(has_been_given.then_some(true))
    }
}

struct Login<'a>(&'a Name);

impl Handler for Login<'_> {
    fn standing_answer(&self, db: &Connection, agent: &Agent, _: &Approval) -> Result<Option<bool>> {
        let logins = logins::list(db, &agent.machine)?;
        let has_been_given = logins.iter().any(|login| login.name.as_str().eq_ignore_ascii_case(self.0.as_str()));
        Ok(has_been_given.then_some(true))
    }
}

struct Act<'a> {
    connection: &'a ConnectionId,
    act: &'a connection::Act,
}

impl Handler for Act<'_> {
    fn remember(&self, db: &Connection, agent: &Agent, _: &Approval, answer: Answer) -> Result<()> {
        match answer {
            Answer::Always => grants::allow(db, self.connection, &agent.machine, self.act, None),
            Answer::Hour => grants::allow(db, self.connection, &agent.machine, self.act, Some(Time::now().after(HOUR))),
            _ => Ok(()),
        }
    }

    fn carry_out(&self, db: &Connection, agent: &Agent, approval: &Approval, answer: Answer) -> Result<String> {
        let actor = Actor {
            connection: self.connection.clone(),
            machine: Some(agent.machine.clone()),
            conversation: approval.conversation.clone(),
        };
        if answer == Answer::No {
            records::note(db, &actor, records::State::Refused, &approval.summary)?;
        } else if answer.is_yes() && self.act.is_done_by_the_host() {
            records::queue(db, &approval.id, &actor, self.act)?;
        }
        Ok(approval.summary.clone())
    }

    /// An act that the host would do needs a yes of its own. The user may have passed it over on purpose.
    fn standing_answer(&self, db: &Connection, agent: &Agent, _: &Approval) -> Result<Option<bool>> {
        Ok(match grants::verdict(db, self.connection, &agent.machine, self.act)? {
            grants::Verdict::Deny => Some(false),
            grants::Verdict::Allow if !self.act.is_done_by_the_host() => Some(true),
            _ => None,
        })
    }
}

/// A request for a connection.
struct Wanted(connection::Kind);

impl Handler for Wanted {
    fn standing_answer(&self, db: &Connection, agent: &Agent, approval: &Approval) -> Result<Option<bool>> {
        Ok(grants::has_been_granted(db, &agent.machine, self.0, approval.created_at)?.then_some(true))
    }

    fn remark(&self, answer: Answer) -> Option<&'static str> {
        answer.is_yes().then_some("The user has granted you the connection that you asked for. Carry on.")
    }
}

struct Mend<'a>(&'a ConnectionId);

impl Handler for Mend<'_> {
    fn standing_answer(&self, db: &Connection, agent: &Agent, _: &Approval) -> Result<Option<bool>> {
        let granted = connection::table::get(db, self.0)?.filter(|own| own.level_of(&agent.machine).is_some());
        Ok(granted.map_or(Some(false), |connection| connection.failure.is_none().then_some(true)))
    }

    fn summary_when_settled(&self, approval: &Approval) -> String {
        match &approval.question {
            Question::Mend { connection, .. } => format!("use {connection} again"),
            _ => approval.summary.clone(),
        }
    }

    fn remark(&self, answer: Answer) -> Option<&'static str> {
        answer.is_yes().then_some("The connection that had stopped working works again. Carry on with what it held up.")
    }
}

struct Takeover;

impl Handler for Takeover {
    fn remark(&self, answer: Answer) -> Option<&'static str> {
        Some(match answer {
            Answer::No => "The user will not take over the browser. Do without, or release it.",
            Answer::Withdrawn => "Your browser's lease ended before the user handed it back.",
            _ => "The user has handed the browser back. Read the page, and carry on.",
        })
    }
}

/// With the person whose turn has met the budget.
fn account_of(db: &Connection, agent: &Agent, approval: &Approval) -> Result<model::Account> {
    let asker = approval.conversation.as_ref().map(|id| conversation::log::asker(db, id)).transpose()?;
    Ok(agent.clone().acting_for(asker.flatten().as_ref()).account())
}

struct Budget<'a>(&'a Shortfall);

impl Handler for Budget<'_> {
    fn carry_out(&self, db: &Connection, agent: &Agent, approval: &Approval, answer: Answer) -> Result<String> {
        // A member's yes can't raise the limit that an admin has set, and the record must not say that it did.
        if answer.is_yes() && !self.0.grant(db, &account_of(db, agent, approval)?)? {
            return Ok(self.summary_when_settled(approval));
        }
        Ok(approval.summary.clone())
    }

    fn standing_answer(&self, db: &Connection, agent: &Agent, approval: &Approval) -> Result<Option<bool>> {
        Ok(self.0.fits_now(db, &account_of(db, agent, approval)?)?.then_some(true))
    }

    fn summary_when_settled(&self, _: &Approval) -> String {
        "try again, within its budget".to_owned()
    }
}
