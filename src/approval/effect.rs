//! What an answer does, all in one transaction: what it allows from then on, which other questions that settles, and
//! which conversations it wakes.

use std::collections::HashMap;

use agent::{Agent, Error};
use base::ids::{ApprovalId, ConversationId};
use conversation::event::Body;
use conversation::{Answer, Log, Question, State, log};
use gateway::rules;
use rusqlite::{Connection, Result};
use store::Time;

use super::kinds::{HOUR, handler};
use super::waiters::Listener;
use super::{Approval, Parts, table};

pub(super) struct Effects {
    /// Why a schedule that was agreed to could not be added.
    pub unscheduled: Option<String>,
    /// Why a skill that was agreed to could not be kept.
    pub refusal: Option<String>,
    pub has_kept_a_skill: bool,
}

/// What the answers leave one conversation to do.
#[derive(Default)]
struct FollowUp {
    /// A call or the turn itself waited for an answer.
    is_awaited: bool,
    /// What has been allowed after its program had given up.
    to_retry: Vec<String>,
    /// Other things to tell the model.
    remarks: Vec<String>,
    /// What the model is told when it next works, which is no reason to start a turn.
    hints: Vec<String>,
}

/// An approval that this transaction has closed.
struct Closed {
    approval: Approval,
    answer: Answer,
    /// If the yes was for a schedule whose command had given up, this is the added schedule in words, or why it was refused.
    late_schedule: Option<Result<String, Error>>,
}

/// Gives each of `answered` the answer, and then closes whatever else of the agent's no longer needs asking.
///
/// `awaited` are the questions that a program still waits on.
pub fn apply(
    db: &Log,
    agent: &Agent,
    answered: &[Approval],
    answer: Answer,
    awaited: &HashMap<ApprovalId, Listener>,
    parts: &Parts,
) -> Result<Effects> {
    let (mut closed, mut refusal) = (Vec::new(), None);
    for approval in answered {
        closed.push(close_answered(db, agent, approval, answer, awaited, parts, &mut refusal)?);
    }

    // The answers may have changed the agent's permissions, so it is read again.
    let agent = agent::table::get(db, &agent.id)?.ok_or(rusqlite::Error::QueryReturnedNoRows)?;
    closed.extend(close_settled(db, &agent, answer, awaited)?);

    for (conversation, follow_up) in follow_ups(db, &closed, awaited)? {
        resume(db, &agent, &conversation, follow_up)?;
    }
    if answer == Answer::Turn {
        narrow_if_no_turn_runs(db, &agent, answered, &closed)?;
    }
    let has_kept_a_skill =
        closed.iter().any(|one| one.answer.is_yes() && matches!(one.approval.question, Question::Skill { .. }));
    let unscheduled = closed.into_iter().find_map(|closed| closed.late_schedule?.err()).map(|why| why.to_string());
    Ok(Effects { unscheduled, refusal, has_kept_a_skill })
}

/// Whether the approval asks for a schedule, and the command that asked no longer waits.
fn is_abandoned_schedule(approval: &Approval, awaited: &HashMap<ApprovalId, Listener>) -> bool {
    approval.question.schedule().is_some() && approval.call.is_none() && !awaited.contains_key(&approval.id)
}

fn close_answered(
    db: &Log,
    agent: &Agent,
    approval: &Approval,
    mut answer: Answer,
    awaited: &HashMap<ApprovalId, Listener>,
    parts: &Parts,
    refusal: &mut Option<String>,
) -> Result<Closed> {
    if answer.is_yes() && matches!(approval.question, Question::Site { .. }) {
        answer = Answer::Once;
    }
    let mut late_schedule = None;
    if answer.is_yes()
        && is_abandoned_schedule(approval, awaited)
        && let Some(arguments) = approval.question.schedule()
    {
        let outcome = parts.planner.add(db, &agent.clone().acting_for(Some(&approval.person)), arguments);
        if let Err(Error::Store(store::Error::Sqlite(error))) = outcome {
            return Err(error);
        }
        if outcome.is_err() {
            answer = Answer::Withdrawn;
        }
        late_schedule = Some(outcome);
    }
    if answer.is_yes() && matches!(approval.question, Question::Skill { .. }) {
        answer = match parts.library.keep(db, agent, &approval.question) {
            Ok(()) => Answer::Once,
            Err(Error::Store(store::Error::Sqlite(error))) => return Err(error),
            Err(why) => {
                *refusal = Some(format!("the skill was not kept: {why}"));
                Answer::Withdrawn
            }
        };
    }
    let handler = handler(&approval.question);
    handler.remember(db, agent, approval, answer)?;
    let summary = handler.carry_out(db, agent, approval, answer)?;
    table::close(db, &Approval { summary, ..approval.clone() }, answer)?;
    if let Some(outcome) = &late_schedule {
        after_late_yes(db, approval, outcome)?;
    }
    Ok(Closed { approval: approval.clone(), answer, late_schedule })
}

/// Closes the agent's other questions that a rule, a secret or a setting now decides. `given` is the user's answer.
fn close_settled(
    db: &Log,
    agent: &Agent,
    given: Answer,
    awaited: &HashMap<ApprovalId, Listener>,
) -> Result<Vec<Closed>> {
    let mut closed = Vec::new();
    for approval in table::pending_of(db, &agent.id)? {
        let Some(is_allowed) = handler(&approval.question).standing_answer(db, agent, &approval)? else { continue };
        // The user has passed this schedule over, and may have asked for another in its place. It needs a yes of its own.
        if is_allowed && is_abandoned_schedule(&approval, awaited) {
            continue;
        }
        let answer = if !is_allowed {
            Answer::No
        } else if matches!(given, Answer::Hour | Answer::Turn) {
            given
        } else {
            Answer::Always
        };
        let summary = handler(&approval.question).summary_when_settled(&approval);
        table::close(db, &Approval { summary, ..approval.clone() }, answer)?;
        closed.push(Closed { approval, answer, late_schedule: None });
    }
    Ok(closed)
}

fn follow_ups(
    db: &Connection,
    closed: &[Closed],
    awaited: &HashMap<ApprovalId, Listener>,
) -> Result<HashMap<ConversationId, FollowUp>> {
    let mut follow_ups: HashMap<ConversationId, FollowUp> = HashMap::new();
    for Closed { approval, answer, late_schedule } in closed {
        let Some(conversation) = &approval.conversation else { continue };
        // The model is told of a new skill with its next message, which is soon enough.
        if matches!(approval.question, Question::Skill { .. }) {
            continue;
        }
        // After a yes, the model is told how the act has ended.
        if approval.question.act_of_the_host().is_some() {
            if *answer == Answer::No && !awaited.contains_key(&approval.id) {
                let hint = format!("[You were not allowed to {}, so that was not done.]", approval.summary);
                follow_ups.entry(conversation.clone()).or_default().hints.push(hint);
            }
            continue;
        }
        let remark = match late_schedule {
            Some(Ok(added)) => Some(format!("The user has now agreed, and the schedule has been added: {added}")),
            Some(Err(why)) => Some(format!("The user has now agreed, but nothing was scheduled: {why}.")),
            None => handler(&approval.question).remark(*answer).map(str::to_owned),
        };
        let is_paused =
            approval.question.pauses_a_turn() && !matches!(log::position(db, conversation)?, Some((_, State::Idle)));
        let turn_waits = approval.call.is_some() || is_paused;
        let only_a_program_waits = awaited.get(&approval.id) == Some(&Listener::Program);

        let follow_up = follow_ups.entry(conversation.clone()).or_default();
        follow_up.is_awaited |= turn_waits;
        if let Some(remark) = remark {
            follow_up.remarks.push(remark);
        } else if answer.is_yes() && !turn_waits && !only_a_program_waits {
            follow_up.to_retry.push(approval.summary.clone());
        }
    }
    Ok(follow_ups)
}

/// Wakes the conversation, and tells its model what the answers mean for it.
fn resume(db: &Log, agent: &Agent, conversation: &ConversationId, follow_up: FollowUp) -> Result<()> {
    db.wake(conversation);
    for text in follow_up.hints {
        db.note(conversation, Body::Hint { text })?;
    }
    let mut sentences = follow_up.remarks;
    if !follow_up.to_retry.is_empty() {
        sentences.push(format!("The user has now allowed you to {}. Try again.", follow_up.to_retry.join(", and to ")));
    }
    if !sentences.is_empty() && can_be_resumed(db, agent, conversation)? {
        let text = format!("[{}]", sentences.join(" "));
        db.append(conversation, &[Body::Resume { text }])?;
    } else if follow_up.is_awaited {
        // Appending no events still sets the conversation to `working`.
        db.append(conversation, &[])?;
    }
    Ok(())
}

/// Whether an answer may start a turn. It may not if the agent has no model, or if the user is running commands by hand.
pub fn can_be_resumed(db: &Connection, agent: &Agent, conversation: &ConversationId) -> Result<bool> {
    let is_by_hand = log::last_command(db, conversation)?.is_some();
    Ok(agent.model.is_some() && !is_by_hand)
}

/// Uses up the yes and tells the user what came of it, because the command that would do both has given up.
fn after_late_yes(db: &Log, approval: &Approval, outcome: &std::result::Result<String, Error>) -> Result<()> {
    table::spend(db, &approval.agent_id, &approval.question, Time::now().before(HOUR))?;
    let text = match outcome {
        Ok(_) => "The schedule has been added.".to_owned(),
        Err(why) => format!("Nothing was scheduled: {why}."),
    };
    if let Some(conversation) = &approval.conversation {
        db.note(conversation, Body::Notice { text })?;
    }
    Ok(())
}

/// With no turn to end it, the web would stay open. So each host that was asked about is allowed once instead.
fn narrow_if_no_turn_runs(db: &Connection, agent: &Agent, answered: &[Approval], closed: &[Closed]) -> Result<()> {
    let mut has_ended = false;
    for conversation in answered.iter().filter_map(|approval| approval.conversation.as_ref()) {
        if matches!(log::position(db, conversation)?, Some((_, State::Idle))) {
            has_ended |= rules::end_scope(db, &agent.machine, conversation.as_str())?;
        }
    }
    if !has_ended {
        return Ok(());
    }
    for Closed { approval, answer, .. } in closed {
        if answer.is_yes() {
            handler(&approval.question).remember(db, agent, approval, Answer::Once)?;
        }
    }
    Ok(())
}
