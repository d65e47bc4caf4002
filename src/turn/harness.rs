//! A harness's part of a turn: one prompt, followed until it is answered or needs the user.
//!
//! ```text
//!  no process ──start, load its session──► idle ──prompt──► working ──answer──► idle
//!                └ can't be loaded: a new one,                 ├─ asks ──► waiting ──the user's answer──► working
//!                  with a summary                              ├─ stop ──► cancelled, or else killed
//!                                                              └─ a fault ──► killed, and the turn fails
//! ```
//!
//! While it waits, nothing holds the machine up. If the process is gone when the turn comes back, after a cold boot or
//! a crash, another is started, and given the task again.

use std::time::Duration;

use agent::Error;
use agent_client_protocol_schema::v1::SessionUpdate;
use base::ids::one_line;
use conversation::event::{Body, Event, Outcome, Seq};
use conversation::{Answer, Question, log};
use model::{Stop, Usage};
use serde_json::{Value, json};
use store::Time;
use tokio::time::{Instant, sleep, sleep_until};
use tool::UNKNOWN_OUTCOME;

use super::Turn;
use super::acp::progress::{Progress, Prompt};
use super::acp::wire::{Fault, Incoming, Wire};
use super::acp::{Recipe, words};
use super::step::PendingWork;

/// How long a harness has to wind up a prompt that is cancelled.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(10);

/// A call whose arguments have not changed for this long is logged.
const ARGUMENTS_SETTLE_TIME: Duration = Duration::from_millis(400);

/// A command may be silent for this many times as long as the harness itself.
const CALL_TIMEOUT_FACTOR: u32 = 6;

pub(super) enum HarnessError {
    Harness(Fault),
    /// Why the harness can't be started.
    Setup(String),
    Ingle(Error),
}

impl From<Fault> for HarnessError {
    fn from(fault: Fault) -> Self {
        Self::Harness(fault)
    }
}

impl From<Error> for HarnessError {
    fn from(error: Error) -> Self {
        match error {
            Error::Store(_) | Error::Interrupted => Self::Ingle(error),
            _ => Self::Setup(error.to_string()),
        }
    }
}

/// A turn, with its connection to the harness and how far that has got.
pub(super) struct HarnessTurn<'a> {
    pub turn: &'a mut Turn,
    pub recipe: Recipe,
    pub progress: Progress,
    /// The connection to the process that `progress` names.
    pub wire: Option<Wire>,
}

impl Turn {
    pub(super) async fn ask_harness(&mut self) -> Result<(), Error> {
        let _running =
            self.turns.tools.conversations.calls().begin(&self.agent.machine, &self.origin(), self.is_unattended, None);
        let Some(mut harness) = self.harness_turn().await? else { return Ok(()) };
        let outcome = harness.run().await;
        let Some(reason) = harness.conclude(outcome).await? else { return Ok(()) };
        let asked = PendingWork::in_log(&self.events).messages();
        if self.stop.is_cancelled() { Ok(()) } else { self.end(Outcome::Failed, asked, Some(reason)).await }
    }

    /// Cancels the prompt of a turn that ends while its harness waits for an answer.
    pub(super) async fn cancel_harness(&mut self) -> Result<(), Error> {
        let Some(mut harness) = self.harness_turn().await? else { return Ok(()) };
        let cancel = async {
            if harness.progress.prompt.is_some() && harness.reattach().await? {
                return harness.follow(true).await;
            }
            harness.finish(Stop::Cancelled, UNKNOWN_OUTCOME).await
        };
        let outcome = cancel.await;
        harness.conclude(outcome).await.map(drop)
    }

    async fn harness_turn(&mut self) -> Result<Option<HarnessTurn<'_>>, Error> {
        let Some(name) = &self.agent.harness else { return Ok(None) };
        let id = self.id.clone();
        let recipe = self.turns.harnesses.recipe(name).await?;
        let progress = self.turns.store.read(move |db| Progress::load(db, &id)).await?;
        Ok(Some(HarnessTurn { turn: self, recipe, progress, wire: None }))
    }
}

impl HarnessTurn<'_> {
    async fn run(&mut self) -> Result<(), HarnessError> {
        let is_alive = self.reattach().await?;
        if self.progress.prompt.is_some() {
            if is_alive {
                return self.follow(false).await;
            }
            self.log_lost_prompt().await?;
        }
        let stop = self.turn.stop.clone();
        let make_ready = async {
            match self.make_ready().await {
                // The process broke down while it was idle, so a new one is tried.
                Err(HarnessError::Harness(_)) if is_alive => {
                    self.kill().await;
                    self.make_ready().await
                }
                outcome => outcome,
            }
        };
        if stop.run_until_cancelled(make_ready).await.transpose()?.is_none() {
            // The turn was stopped, and the process may be half-way through starting.
            self.kill().await;
            return Ok(self.commit().await?);
        }
        self.prompt().await?;
        self.follow(false).await
    }

    /// Closes a prompt whose process has gone. The user's last answer is kept, so that they are not asked twice.
    async fn log_lost_prompt(&mut self) -> Result<(), Error> {
        let mut decided = self.progress.decided.take();
        let mut outcome = UNKNOWN_OUTCOME;
        if let Some(asking) = &self.progress.asking {
            outcome = "Its machine stopped while it waited.";
            let answer = self.users_answer();
            if answer != Answer::Withdrawn {
                decided = Some((asking.question.clone(), answer));
            }
        }
        self.progress.finish(Stop::Paused, self.usage().await?, outcome);
        self.progress.was_interrupted = true;
        self.progress.decided = decided;
        let text = format!("Its machine had stopped, so {} is started again, and goes on.", self.recipe.title);
        self.progress.log(Body::Notice { text });
        self.commit().await
    }

    /// Returns why the turn has failed, if it has.
    async fn conclude(&mut self, outcome: Result<(), HarnessError>) -> Result<Option<String>, Error> {
        let reason = match outcome {
            Ok(()) => return Ok(None),
            Err(HarnessError::Ingle(error)) => return Err(error),
            Err(HarnessError::Setup(reason)) => reason,
            Err(HarnessError::Harness(fault)) => {
                let stderr = self.kill().await;
                format!("{} {}", self.recipe.title, fault.explained(&stderr))
            }
        };
        self.progress.finish(Stop::Paused, self.usage().await?, UNKNOWN_OUTCOME);
        self.commit().await.map(|()| Some(reason))
    }

    async fn prompt(&mut self) -> Result<(), HarnessError> {
        let pending = PendingWork::in_log(&self.turn.events);
        let open = pending.messages();
        let read = pending.saw;
        let saw = self.turn.last_seq();
        let offered = self.turn.turns.harnesses.offers(&self.turn.agent).await?.unwrap_or_default().commands;
        let command = words::command(&self.turn.events, &open, &offered)
            .filter(|_| !self.progress.was_interrupted)
            .map(str::to_owned);
        let text = command.clone().unwrap_or_else(|| {
            words::prompt(&self.turn.events, read, &open, &self.progress, &self.turn.agent.time_zone_name())
        });
        let mut blocks = vec![json!({"type": "text", "text": text})];
        if !self.progress.has_begun && command.is_none() {
            if let Some(summary) = words::summary(&self.earlier(read).await?) {
                blocks.insert(0, json!({"type": "text", "text": summary}));
                let is_after_undo =
                    self.turn.events.iter().any(|event| event.seq > read && matches!(event.body, Body::Rewound { .. }));
                let why = if is_after_undo { "can't take its session back" } else { "could not load its session" };
                let text = format!("{} {why}, so a new one starts from a summary.", self.recipe.title);
                self.progress.log(Body::Notice { text });
            }
            self.progress.has_begun = true;
        }
        // A harness that has a key of its own does not call its model through Ingle.
        let redactor = self.turn.turns.tools.recall.redactor(&self.turn.agent).await?;
        for block in &mut blocks {
            redactor.redact_json(&mut block["text"]);
        }
        let request = self.next_request();
        let model = self.turn.agent.model.as_ref().map(ToString::to_string);
        self.progress.prompt =
            Some(Prompt { request, saw, at: Time::now(), model: model.unwrap_or_default(), events: 0, bytes: 0 });
        self.commit().await?;
        let params = json!({"sessionId": self.progress.session, "prompt": blocks});
        Ok(self.wire()?.request(request, "session/prompt", params).await?)
    }

    /// The last events that the harness had dealt with.
    async fn earlier(&self, read: Seq) -> Result<Vec<Event>, Error> {
        const MOST: u32 = 400;
        let id = self.turn.id.clone();
        let load = self.turn.turns.store.read(move |db| {
            let mut events = log::live_events(db, &id, read.saturating_sub(MOST), read + MOST)?;
            super::context::hide(&mut events, &log::hidden(db, &id)?);
            Ok(events)
        });
        let mut events = load.await?;
        events.retain(|event| event.seq <= read || matches!(event.body, Body::Reply { .. } | Body::ToolCall(_)));
        Ok(events)
    }

    /// Returns when the prompt has been answered, or the user has been asked something.
    async fn follow(&mut self, mut must_cancel: bool) -> Result<(), HarnessError> {
        if let Some(asking) = self.progress.asking.clone() {
            let answer = self.users_answer();
            must_cancel |= answer == Answer::Withdrawn;
            self.wire()?.choose(&asking.request, asking.option_for(answer).filter(|_| !must_cancel)).await?;
            self.progress.asking = None;
            self.commit().await?;
        }
        let stop = self.turn.stop.clone();
        let patience = self.turn.turns.patience.harness;
        let request = self.progress.prompt.as_ref().map(|prompt| prompt.request);
        let mut cancelled_at = None;
        loop {
            self.publish_draft();
            let is_settling = self.progress.has_calls_to_log();
            let patience = patience * if self.progress.has_open_calls() { CALL_TIMEOUT_FACTOR } else { 1 };
            let wire = self.wire()?;
            let incoming = tokio::select! {
                biased;
                () = async { if !must_cancel { stop.cancelled().await } }, if cancelled_at.is_none() => {
                    let params = json!({"sessionId": self.progress.session});
                    self.wire()?.notify("session/cancel", params).await?;
                    cancelled_at = Some(Instant::now());
                    continue;
                }
                () = sleep_until(cancelled_at.unwrap_or_else(Instant::now) + CANCEL_TIMEOUT), if cancelled_at.is_some() => {
                    self.kill().await;
                    return self.finish(Stop::Cancelled, &format!("The user stopped it. {UNKNOWN_OUTCOME}")).await;
                }
                incoming = wire.next() => incoming?,
                () = sleep(ARGUMENTS_SETTLE_TIME), if is_settling => {
                    self.progress.log_calls(None);
                    Incoming::Other
                }
                () = sleep(patience) => return Err(Fault::Silent(patience).into()),
            };
            match incoming {
                Incoming::Response(id, outcome) if id == request => {
                    return self.finish_answered_prompt(outcome, cancelled_at.is_some()).await;
                }
                Incoming::Permission(id, _) if cancelled_at.is_some() => self.wire()?.choose(&id, None).await?,
                Incoming::Permission(id, asked) => {
                    let asking = self.progress.permission_request(id, *asked);
                    let answer = self.answer_without_asking(&asking.question);
                    let Some(option) = answer.and_then(|answer| asking.option_for(answer)) else {
                        self.progress.ask(asking);
                        return Ok(self.commit().await?);
                    };
                    self.commit().await?;
                    self.wire()?.choose(&asking.request, Some(option)).await?;
                }
                incoming => {
                    if let Some(update) = self.handle_incoming(incoming).await? {
                        self.progress.apply(update);
                    }
                }
            }
            if self.progress.is_flooded() {
                return Err(Fault::Flood.into());
            }
            if self.progress.has_unlogged_result() {
                self.commit_with_disks().await?;
            }
            if self.progress.has_unlogged_events() {
                self.commit().await?;
            }
        }
    }

    /// The answer that the agent's settings give, or that the user gave before a restart. `None` means asking the user.
    fn answer_without_asking(&mut self, question: &Question) -> Option<Answer> {
        let decided = self.progress.decided.take_if(|(earlier, _)| earlier.is_same_as(question));
        let earlier_answer = decided.map(|(_, answer)| answer);
        let Question::Permission { tool, .. } = question else { return earlier_answer };
        let agent = &self.turn.agent;
        if tool == "fetch" && agent.powers.setting("web_fetch") == agent::Permission::Deny {
            return Some(Answer::No);
        }
        if earlier_answer.is_none() && agent.settings.autonomy.covers(tool) {
            return Some(Answer::Once);
        }
        earlier_answer
    }

    /// Handles the messages that can come at any time. Returns an update that is about the prompt.
    pub async fn handle_incoming(&mut self, incoming: Incoming) -> Result<Option<SessionUpdate>, HarnessError> {
        match incoming {
            Incoming::Update(news) => match news.update {
                SessionUpdate::AvailableCommandsUpdate(update) => {
                    self.turn.turns.harnesses.store_commands(&self.turn.agent, update.available_commands).await?;
                }
                SessionUpdate::CurrentModeUpdate(update) if self.progress.prompt.is_some() => {
                    let title = &self.recipe.title;
                    let mode = one_line(&update.current_mode_id.0, 60);
                    if self.recipe.mode_of(&self.turn.agent).is_some_and(|chosen| chosen != mode) {
                        self.progress.log(Body::Notice {
                            text: format!("{title} is in the mode {mode}, until your next message."),
                        });
                    }
                }
                update => return Ok(Some(update)),
            },
            Incoming::Permission(id, _) => self.wire()?.choose(&id, None).await?,
            Incoming::Unknown(id) => self.wire()?.decline(&id).await?,
            Incoming::Response(..) | Incoming::Other => {}
        }
        Ok(None)
    }

    async fn finish_answered_prompt(
        &mut self,
        outcome: Result<Value, Fault>,
        is_cancelled: bool,
    ) -> Result<(), HarnessError> {
        self.turn.catch_up().await?;
        let saw = self.progress.prompt.as_ref().map_or(0, |prompt| prompt.saw);
        let is_at_a_budget = |event: &Event| {
            event.seq > saw && matches!(event.body, Body::Question { question: Question::Budget(_), .. })
        };
        let (stop, notice) = match outcome.map(|result| result["stopReason"].clone()) {
            _ if is_cancelled => (Stop::Cancelled, None),
            // Whatever it has made of the proxy's refusal, the turn waits for the user's answer, and then goes on.
            _ if self.turn.events.iter().any(is_at_a_budget) => (Stop::Paused, None),
            Ok(reason) if reason == "max_tokens" || reason == "max_turn_requests" => {
                (Stop::Length, Some("reached a limit before it had finished"))
            }
            Ok(reason) if reason == "refusal" => (Stop::Refused, Some("declined to go on with this")),
            Ok(_) if self.progress.has_no_output() => (Stop::Finished, Some("ended its turn without a word")),
            Ok(_) => (Stop::Finished, None),
            Err(fault) => return Err(fault.into()),
        };
        let text = self.progress.text.clone();
        self.finish(stop, if is_cancelled { "The user stopped it." } else { "It had not ended when the turn did." })
            .await?;
        if let Some(notice) = notice {
            self.turn.append(vec![Body::Notice { text: format!("{} {notice}.", self.recipe.title) }]).await?;
        }
        Ok(self.turn.show_files(&text).await?)
    }

    async fn finish(&mut self, stop: Stop, outcome: &str) -> Result<(), HarnessError> {
        self.progress.finish(stop, self.usage().await?, outcome);
        Ok(self.commit_with_disks().await?)
    }

    /// First puts what the harness has written on disk, its own session too. Then commits what it has remembered.
    async fn commit_with_disks(&mut self) -> Result<(), Error> {
        let Some(guest) = self.wire.as_ref().map(|wire| wire.guest.clone()) else { return self.commit().await };
        let _ = guest.sync().await;
        self.commit().await?;
        let _ = self.turn.turns.tools.recall.sync_memory(&self.turn.agent, &guest, Some(self.turn.origin())).await;
        Ok(())
    }

    /// The user's answer to the question that the harness waits on.
    fn users_answer(&self) -> Answer {
        let awaited = self.progress.asking.as_ref().and_then(|asking| asking.approval.as_ref());
        let answer = self.turn.events.iter().rev().find_map(|event| match &event.body {
            Body::Answer { approval, answer, .. } if Some(approval) == awaited => Some(*answer),
            _ => None,
        });
        answer.unwrap_or(Answer::Withdrawn)
    }

    /// The proxy knows the machine and not the conversation, so this has all of the agent's calls since the prompt.
    fn usage(&self) -> impl Future<Output = Result<Usage, Error>> + use<> {
        let models = self.turn.turns.models.clone();
        let account = self.turn.agent.account();
        let since = self.progress.prompt.as_ref().map_or_else(Time::now, |prompt| prompt.at);
        async move { Ok(models.used_since(&account, since).await?) }
    }

    fn publish_draft(&self) {
        self.turn.live.now.send_if_modified(|now| {
            let draft = &mut now.draft;
            let Progress { text, thinking, prompt, .. } = &self.progress;
            let mut is_new = (draft.text.len(), draft.thinking.len()) != (text.len(), thinking.len());
            draft.saw = prompt.as_ref().map_or(0, |prompt| prompt.saw);
            draft.text.push_str(text.get(draft.text.len()..).unwrap_or_default());
            draft.thinking.push_str(thinking.get(draft.thinking.len()..).unwrap_or_default());
            for (call, output) in self.progress.outputs() {
                is_new |= now.outputs.insert(call, output.clone()) != Some(output);
            }
            is_new
        });
    }

    pub async fn commit(&mut self) -> Result<(), Error> {
        let mut progress = std::mem::take(&mut self.progress);
        if let Some(process) = &mut progress.process
            && let Some(wire) = &self.wire
        {
            process.offset = wire.offset;
        }
        self.progress = self.turn.write(move |db, agent, id| progress.store(db, agent, id).map(|()| progress)).await?;
        Ok(())
    }

    pub fn wire(&mut self) -> Result<&mut Wire, Fault> {
        self.wire.as_mut().ok_or(Fault::Lost)
    }

    pub fn next_request(&mut self) -> u64 {
        let Some(process) = &mut self.progress.process else { return 0 };
        process.requests += 1;
        process.requests
    }

    /// Kills the process, and returns the last lines of its standard error.
    async fn kill(&mut self) -> String {
        self.progress.process = None;
        match self.wire.take() {
            Some(wire) => wire.kill().await,
            None => String::new(),
        }
    }
}
