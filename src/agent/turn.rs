//! The turn loop: read the log, take the next step, log what came of it.
//!
//! Failure is data. A tool that fails gives the model an error result, and a model that fails ends the turn with the
//! reason. Only a database that can't be written stops the loop, and then the turn goes on at the next message or start.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rusqlite::Connection;
use tokio_util::sync::CancellationToken;

use super::event::{Asker, Body, Event, Outcome, Seq, Tally, ToolCall};
use super::live::Live;
use super::log::{self, Beginning, State};
use super::step::{Loose, Situation, Step};
use super::tools::{self, Workbench};
use super::{Agent, Agents, Error, approval, context, roster};
use crate::gateway::rules;
use crate::ids::{ConversationId, Digest};
use crate::memory::Origin;
use crate::model::{self, Completion, Image, ModelRef, Prompt, Reply, Stop};
use crate::store::Time;

const NO_MODEL: &str = "This agent has no model yet, so your message waits for one. \
    Meanwhile, a message that starts with ! runs as a command in its machine.";

pub struct Turn {
    agents: Agents,
    id: ConversationId,
    live: Arc<Live>,
    stop: CancellationToken,
    agent: Agent,
    beginning: Beginning,
    events: Vec<Event>,
    /// As it is stored.
    state: State,
    images: HashMap<Digest, Image>,
    /// Calls up to here were logged by an earlier run, which may or may not have started them.
    inherited: Seq,
}

impl Turn {
    /// Works until the conversation needs nothing more, or until a stop has been carried out.
    pub async fn run(agents: &Agents, id: &ConversationId, stop: CancellationToken) -> Result<(), Error> {
        let Some(mut turn) = Self::load(agents, id, stop).await? else { return Ok(()) };
        // Asked for alongside the model's first request, so that the wake hides behind it. It holds the machine up.
        let mut machine = None;
        loop {
            let situation = Situation { has_model: turn.agent.model.is_some(), stopping: turn.stop.is_cancelled() };
            let step = Loose::in_log(&turn.events).next_step(situation);
            if matches!(step, Step::AskModel | Step::Command(..) | Step::Proceed) {
                machine.get_or_insert_with(|| agents.0.machines.wake(&turn.agent.machine));
            }
            match step {
                Step::Run(calls) => turn.run_calls(&calls).await?,
                Step::Command(message, command) => {
                    turn.append(vec![Body::ToolCall(tools::user_command(message, &command))]).await?;
                }
                Step::Deliver(message, files) => {
                    if let Some(outcome) = turn.bench(&turn.origin()).put_in(&files).await {
                        turn.append(vec![Body::Delivered { message, error: outcome.err() }]).await?;
                    }
                }
                Step::Withdraw => turn.write(approval::withdraw).await?,
                Step::Proceed => turn.append(vec![Body::Proceed]).await?,
                Step::AskModel => turn.ask_model().await?,
                Step::End { outcome, settles } => {
                    turn.end(outcome, settles, None).await?;
                    if situation.stopping {
                        break;
                    }
                }
                Step::WaitForModel { told: false } => {
                    turn.append(vec![Body::Notice { text: NO_MODEL.to_owned() }]).await?;
                }
                // An event that was not the turn's own came in the way of its coming to rest.
                _ if step.resting_state() != Some(turn.state) => turn.append(Vec::new()).await?,
                Step::WaitForModel { told: true } | Step::WaitForAnswers | Step::Rest => break,
            }
        }
        agents.0.machines.work_ended(&turn.agent.machine);
        Ok(())
    }

    async fn load(agents: &Agents, id: &ConversationId, stop: CancellationToken) -> Result<Option<Self>, Error> {
        let conversation = id.clone();
        let loaded = agents.0.store.read(move |db| {
            let Some((agent, beginning)) = log::beginning(db, &conversation)? else { return Ok(None) };
            let events = log::events(db, &conversation, 0, u32::MAX)?;
            let (_, state) = log::position(db, &conversation)?.unwrap_or_default();
            Ok(roster::get(db, &agent)?.map(|agent| (agent, beginning, events, state)))
        });
        Ok(loaded.await?.map(|(agent, beginning, events, state)| {
            let (live, inherited) = (agents.0.hub.join(id), events.last().map_or(0, |event| event.seq));
            live.announce(inherited);
            Self {
                agents: agents.clone(),
                id: id.clone(),
                live,
                stop,
                agent,
                beginning,
                events,
                state,
                images: HashMap::new(),
                inherited,
            }
        }))
    }

    async fn ask_model(&mut self) -> Result<(), Error> {
        if context::changed_instructions(&self.events).unwrap_or(&self.beginning.instructions)
            != self.agent.instructions
        {
            return self.append(vec![Body::Instructions { text: self.agent.instructions.clone() }]).await;
        }
        let Some(model) = self.agent.model.clone() else { return Ok(()) };
        let (saw, asked) = (self.last_seq(), Loose::in_log(&self.events).messages());
        self.live.now.send_modify(|now| now.draft.saw = saw);
        // A trim is tried out before it is logged, so that one that does not help costs the conversation nothing.
        let (logged, mut trim) = (self.events.len(), None);
        let outcome = loop {
            let outcome = self.complete(&model).await;
            let overflowed = matches!(outcome, Err(model::Error::Overflow(_)));
            let current = asked.first().copied().unwrap_or(saw);
            let Some(tighter) = overflowed.then(|| context::tighter_trim(&self.events, current)).flatten() else {
                break outcome;
            };
            self.events.truncate(logged);
            self.events.push(Event { seq: saw + 1, at: Time::now(), body: Body::Trim(tighter) });
            self.live.now.send_modify(|now| now.draft.clear());
            trim = Some(Body::Trim(tighter));
        };
        self.events.truncate(logged);
        match outcome {
            Ok(reply) => {
                let text = reply.text();
                self.append(trim.into_iter().chain(reply_events(saw, reply)).collect()).await?;
                self.show_files(&text).await
            }
            Err(model::Error::Store(error)) => Err(error.into()),
            Err(error) => self.end(Outcome::Failed, asked, Some(error.to_string())).await,
        }
    }

    async fn show_files(&mut self, reply: &str) -> Result<(), Error> {
        let shown = self.bench(&self.origin()).take_out(reply).await;
        if shown.is_empty() { Ok(()) } else { self.append(shown).await }
    }

    fn bench<'a>(&'a self, origin: &'a Origin) -> Workbench<'a> {
        Workbench { agents: &self.agents, agent: &self.agent, origin, live: &self.live, stop: &self.stop }
    }

    async fn complete(&mut self, model: &ModelRef) -> Result<Reply, model::Error> {
        for digest in context::images(&self.events) {
            if !self.images.contains_key(digest)
                && let Ok(image) = self.agents.0.files.image(&self.agent.id, digest).await
            {
                self.images.insert(digest.clone(), image.for_model());
            }
        }
        let prompt =
            Prompt { preamble: &self.beginning.preamble, messages: context::messages(&self.events, &self.images) };
        let completion = Completion { account: &self.agent.account(), model, prompt, cancel: &self.stop };
        let live = &self.live;
        self.agents
            .0
            .models
            .complete(&completion, &mut |delta| live.now.send_modify(|now| now.draft.apply(delta)))
            .await
    }

    /// Runs the first batch of `calls` at once, logging each result as it comes.
    async fn run_calls<'c>(&mut self, calls: &'c [(Seq, ToolCall)]) -> Result<(), Error> {
        let (agents, agent, origin, live, stop) =
            (self.agents.clone(), self.agent.clone(), self.origin(), self.live.clone(), self.stop.clone());
        let bench = Workbench { agents: &agents, agent: &agent, origin: &origin, live: &live, stop: &stop };
        let loose = Loose::in_log(&self.events);
        let run = |(seq, call): &'c (Seq, ToolCall)| {
            bench.run(*seq, call, loose.answer_about(*seq), loose.start_of(*seq) <= self.inherited)
        };
        let mut running: FuturesUnordered<_> = tools::first_batch(calls).iter().map(run).collect();
        while let Some(result) = running.next().await {
            self.append(vec![Body::ToolResult(result)]).await?;
        }
        Ok(())
    }

    async fn end(&mut self, outcome: Outcome, settles: Vec<Seq>, error: Option<String>) -> Result<(), Error> {
        let mut tally = None;
        if let Some(turn) = settles.iter().min().copied() {
            // Before the turn's end is logged, so that a crash can't lose it. Doing it twice changes nothing.
            self.agents.record_turn(&self.agent, Origin { turn, ..self.origin() }, &self.events).await;
            tally = Tally::of(&self.events[self.events.partition_point(|event| event.seq < turn)..], Time::now());
        }
        self.append(vec![Body::TurnEnd { outcome, settles, error, tally }]).await
    }

    fn origin(&self) -> Origin {
        let turn = Loose::in_log(&self.events).messages().first().copied().unwrap_or_default();
        Origin { conversation: self.id.clone(), turn }
    }

    async fn append(&mut self, bodies: Vec<Body>) -> Result<(), Error> {
        let settled = self.state_after(&bodies).map(|state| (state, self.last_seq()));
        self.write(move |db, agent, id| {
            let last = log::append(db, id, &bodies, settled)?;
            (last + 1 - bodies.len() as Seq..).zip(&bodies).try_for_each(|(seq, body)| match body {
                Body::ToolCall(call @ ToolCall { asked_by: Asker::Model(_), .. }) => {
                    approval::gate(db, agent, id, seq, call)
                }
                _ => Ok(()),
            })
        })
        .await
    }

    /// Changes the log, and learns of events and changes to the agent that have come meanwhile.
    async fn write(
        &mut self,
        change: impl FnOnce(&Connection, &Agent, &ConversationId) -> rusqlite::Result<()> + Send + 'static,
    ) -> Result<(), Error> {
        let (id, agent, known) = (self.id.clone(), self.agent.id.clone(), self.last_seq());
        let write = self.agents.0.store.write(move |db| {
            let Some(agent) = roster::get(db, &agent)? else { return Ok(None) };
            change(db, &agent, &id)?;
            let (_, state) = log::position(db, &id)?.unwrap_or_default();
            let lost_rules = state == State::Idle && rules::end_scope(db, &agent.machine, id.as_str())?;
            Ok(Some((log::events(db, &id, known, u32::MAX)?, agent, state, lost_rules)))
        });
        let (events, agent, state, lost_rules) = write.await?.ok_or(Error::Interrupted)?;
        if lost_rules {
            self.agents.0.gateway.announce(&agent.machine);
        }
        self.live.now.send_modify(|now| {
            now.draft.clear();
            now.silent_changes += u32::from(events.is_empty());
            for event in &events {
                now.last_seq = now.last_seq.max(event.seq);
                if let Body::ToolResult(result) = &event.body {
                    now.outputs.remove(&result.call);
                }
            }
        });
        self.events.extend(events);
        (self.agent, self.state) = (agent, state);
        Ok(())
    }

    /// The state that the conversation comes to rest in if `bodies` are logged, or `None` if there is more to do.
    fn state_after(&mut self, bodies: &[Body]) -> Option<State> {
        let (length, at) = (self.events.len(), Time::now());
        let numbered: Vec<_> =
            (self.last_seq() + 1..).zip(bodies).map(|(seq, body)| Event { seq, at, body: body.clone() }).collect();
        self.events.extend(numbered);
        let step =
            Loose::in_log(&self.events).next_step(Situation { has_model: self.agent.model.is_some(), stopping: false });
        self.events.truncate(length);
        step.resting_state()
    }

    fn last_seq(&self) -> Seq {
        self.events.last().map_or(0, |event| event.seq)
    }
}

/// A reply, its calls, and a word to the user if it did not end as it should.
fn reply_events(saw: Seq, reply: Reply) -> Vec<Body> {
    let calls: Vec<_> = reply
        .calls()
        .map(|call| {
            Body::ToolCall(ToolCall {
                name: call.name.clone(),
                arguments: call.arguments.clone(),
                asked_by: Asker::Model(call.id.clone()),
            })
        })
        .collect();
    let notice = match reply.stop {
        Stop::Length => Some("The model reached its limit of output before it had finished."),
        Stop::Refused => Some("The model declined to go on with this."),
        Stop::Finished if calls.is_empty() && reply.text().trim().is_empty() => {
            Some("The model ended its turn without a word.")
        }
        _ => None,
    };
    [Body::Reply { saw, reply }]
        .into_iter()
        .chain(calls)
        .chain(notice.map(|text| Body::Notice { text: text.to_owned() }))
        .collect()
}
