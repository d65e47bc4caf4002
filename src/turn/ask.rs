//! One request to the model, and making room for it.

use agent::Error;
use conversation::event::{Asker, Body, Compaction, Event, Seq, ToolCall, Trim};
use conversation::{Question, prompt};
use model::{Completion, Delta, ModelRef, Prompt, Reply, SMALLEST_WINDOW, Stop, Usage};
use store::Time;

use super::loops::{self, Intervention, LoopDetector};
use super::step::PendingWork;
use super::trim::{tighter_trim, weight};
use super::{Turn, compaction, context};

/// What is settled about a request before it is sent.
struct Request {
    model: ModelRef,
    /// Where the model was asked for a summary, if this request is part of a compaction.
    compacting: Option<Seq>,
    /// The last event that the model had read before this request.
    read: Seq,
    /// The last event that this request shows it.
    saw: Seq,
    /// Where the current turn began. Earlier turns are trimmed first.
    turn_start: Seq,
    /// The size of the prompt before any new trim.
    tokens: u32,
    /// How many of the turn's events are in the log. A trim that is being tried comes after them.
    logged: usize,
}

/// What came of sending a request, as often as it had to be trimmed.
struct Response {
    outcome: Result<Reply, model::Error>,
    /// A notice for the user, if the provider refused a longer version of the prompt.
    refusal: Option<Body>,
    /// The prompt was refused, and a compaction should be tried before any more trimming.
    needs_compaction: bool,
}

impl Turn {
    pub(super) async fn ask_model(&mut self) -> Result<(), Error> {
        let PendingWork { compacting, saw: read, .. } = PendingWork::in_log(&self.events);
        if compacting.is_none() && self.log_what_comes_first().await? {
            return Ok(());
        }
        let Some(model) = self.model() else { return Ok(()) };
        self.load_images().await;
        let open_messages = PendingWork::in_log(&self.events).messages();
        let tokens = self.tokens();
        self.window = match self.agent.settings.context_window {
            Some(window) if !self.failures.has_fallen_back => window,
            _ => self.turns.models.window(&self.agent.owner, &model, tokens).await,
        };

        let begins_a_run = self.is_unattended && open_messages.first().is_some_and(|first| *first > read);
        let room = if begins_a_run { self.window.min(compaction::ROUTINE_WINDOW) } else { self.window };
        if compacting.is_none() && compaction::is_due(&self.events, tokens, room) {
            return self.append(vec![Body::Compacting]).await;
        }

        let saw = if compacting.is_some() { read } else { self.last_seq() };
        let turn_start = open_messages.first().map_or(saw, |first| saw.min(*first));
        let request = Request { model, compacting, read, saw, turn_start, tokens, logged: self.events.len() };
        self.live.now.send_modify(|now| now.draft.saw = saw);
        self.trim_to_window(&request);
        let response = self.send(&request).await;
        self.handle_response(&request, response, open_messages).await
    }

    /// A trim is tried out before it is logged, so that one that does not help costs the conversation nothing.
    fn trim_to_window(&mut self, request: &Request) {
        while self.prompt().estimated_tokens() > self.window / 10 * 9 {
            if !self.tighten_trim(request) {
                self.events.truncate(request.logged);
                return;
            }
        }
    }

    /// Sends the request, and retries it with a tighter trim for as long as the provider refuses it.
    async fn send(&mut self, request: &Request) -> Response {
        let mut refusal = None;
        loop {
            let outcome = self.complete(&request.model, request.compacting.is_some()).await;
            match &outcome {
                Err(model::Error::Overflow(_)) => {}
                Err(model::Error::Refused(words)) => {
                    refusal = Some(Body::Notice { text: format!("{words}. Ingle goes on with a shorter history.") });
                }
                _ => return Response { outcome, refusal, needs_compaction: false },
            }
            self.failures.refused_tokens = Some(request.tokens);
            let needs_compaction = request.compacting.is_none()
                && compaction::is_due(&self.events[..request.logged], request.tokens, request.tokens.min(self.window));
            if needs_compaction || !self.tighten_trim(request) {
                return Response { outcome, refusal, needs_compaction };
            }
        }
    }

    async fn handle_response(
        &mut self,
        request: &Request,
        response: Response,
        open_messages: Vec<Seq>,
    ) -> Result<(), Error> {
        let Response { outcome, refusal, needs_compaction } = response;
        if needs_compaction {
            self.events.truncate(request.logged);
            return self.append(refusal.into_iter().chain([Body::Compacting]).collect()).await;
        }
        // Truncation is judged by the prompt as it was sent, so this must come before the trim is taken off.
        let truncation = match &outcome {
            Ok(reply) => self.explain_truncation(&request.model, reply),
            Err(_) => None,
        };
        let trim = self.events.split_off(request.logged).pop().map(|event| event.body);

        let saw = request.saw;
        let reply = match outcome {
            Ok(reply) => reply,
            Err(model::Error::Overflow(_) | model::Error::Refused(_)) if request.compacting.is_some() => {
                return self.compact(saw, &self.outline(saw), Usage::default()).await;
            }
            Err(error) => return self.after_failure(error, &request.model, open_messages).await,
        };
        if let Some(since) = request.compacting {
            if reply.stop == Stop::Cancelled {
                return Ok(());
            }
            let has_calls = reply.calls().next().is_some();
            if !has_calls && !reply.text().trim().is_empty() {
                return self.compact(saw, &reply.text(), reply.usage).await;
            }
            if !has_calls || self.replies_since(since) >= compaction::MOST_STEPS {
                return self.compact(saw, &self.outline(saw), reply.usage).await;
            }
            // The model is still saving to its memory, so this reply is logged like any other.
        }
        let notices = refusal.into_iter().chain(truncation).collect();
        self.log_reply(request, trim, reply, notices).await
    }

    /// Logs a reply and its calls in one transaction, after the trim that it was made under.
    async fn log_reply(
        &mut self,
        request: &Request,
        trim: Option<Body>,
        mut reply: Reply,
        notices: Vec<Body>,
    ) -> Result<(), Error> {
        let repeats = loops::remove_repeated_calls(&mut reply.parts);
        let text = reply.text();
        self.failures.failing_since = None;

        let mut bodies = Vec::from_iter(trim);
        bodies.extend(reply_events(request.saw, reply));
        bodies.extend(notices);
        bodies.extend(self.notices_of_pictures(&request.model));
        bodies.extend(self.notice_of_forgotten_words(request.read).await?);
        if let Some(count) = repeats {
            bodies.push(Body::Hint { text: loops::hint_for_repeats(count) });
        }
        self.append(bodies).await?;

        if let Some(question) = repeats.and_then(loops::pause_for_repeats) {
            self.pause(question).await?;
        }
        self.show_files(&text).await
    }

    /// Logs one thing that has to come before the next request. Returns whether there was any.
    async fn log_what_comes_first(&mut self) -> Result<bool, Error> {
        if self.tell_of_changed_notes().await? || self.recall_for_new_messages().await? || self.tell_of_guides().await?
        {
            return Ok(true);
        }
        if let Some(change) = self.changed_setting() {
            self.append(vec![change]).await?;
            return Ok(true);
        }
        let intervention = LoopDetector::in_log(&self.events).intervention(self.agent.settings.max_steps);
        match intervention {
            Some(Intervention::Hint(text)) => self.append(vec![Body::Hint { text: text.to_owned() }]).await?,
            Some(Intervention::Pause(question)) => self.pause(*question).await?,
            None => return Ok(false),
        }
        Ok(true)
    }

    /// The first of the agent's settings that differs from what the model was last told.
    fn changed_setting(&self) -> Option<Body> {
        let told = context::changes(&self.events);
        if told.instructions.unwrap_or(&self.beginning.instructions) != self.agent.instructions {
            return Some(Body::Instructions { text: self.agent.instructions.clone() });
        }
        if told.skills.unwrap_or(&self.beginning.skills) != self.agent.skills {
            return Some(Body::Skills { list: self.agent.skills.clone() });
        }
        if told.connections.unwrap_or(&self.beginning.connections) != self.agent.connections {
            return Some(Body::Connections { list: self.agent.connections.clone() });
        }
        let time_zone = self.agent.time_zone_name();
        if told.time_zone.unwrap_or(&self.beginning.time_zone) != time_zone {
            return Some(Body::TimeZone { name: time_zone });
        }
        None
    }

    pub async fn pause(&mut self, question: Question) -> Result<(), Error> {
        self.write(|db, agent, id| approval::table::insert(db, agent, Some(id), None, question).map(drop)).await
    }

    pub(super) async fn compact(&mut self, saw: Seq, summary: &str, usage: Usage) -> Result<(), Error> {
        let compaction = Compaction { usage, ..compaction::make(&self.events, saw, summary, self.usable_window()) };
        let mut beginning = self.turns.beginning(&self.agent).await?;
        // The summary may rest on notes that have changed since the model was last told.
        beginning.tree.clone_from(&self.beginning.tree);
        let beginning = std::sync::Arc::new(beginning);
        self.beginning = beginning.clone();
        self.write(move |db, _, id| {
            prompt::begin_again(db, id, &beginning, saw + 1)?;
            db.note(id, Body::Compacted(compaction))
        })
        .await?;
        self.events.retain(|event| event.seq > saw);
        self.images.clear();
        Ok(())
    }

    /// Makes a stand-in for the summary of the events up to `saw`, for when no model has written one.
    pub(super) fn outline(&self, saw: Seq) -> String {
        let (old, events) = Compaction::split(&self.events);
        let room = self.usable_window() as usize / 4;
        let old = old.map(|(_, old)| context::shortened(&old.summary, room)).unwrap_or_default();
        format!("{old}\n{}", compaction::outline(&events[..events.partition_point(|event| event.seq <= saw)], room))
    }

    /// A refusal can show that the window is smaller than it was taken for, without saying what it is.
    fn usable_window(&self) -> u32 {
        self.failures.refused_tokens.map_or(self.window, |refused| self.window.min(refused.max(SMALLEST_WINDOW)))
    }

    fn prompt(&self) -> Prompt<'_> {
        let messages = context::messages(&self.events, &self.images, &self.beginning.time_zone);
        Prompt { preamble: &self.beginning.preamble, messages }
    }

    /// The size of the next prompt. The provider's last count knows of dense text and of thinking, which bytes don't.
    fn tokens(&self) -> u32 {
        let estimate = self.prompt().estimated_tokens();
        let recent = Compaction::since(&self.events);
        let counted = recent.iter().enumerate().rev().find_map(|(place, event)| match &event.body {
            Body::Reply { reply, .. } => {
                Some(reply.usage.tokens() + weight(&recent[place + 1..], Trim::default()) as u64 / 4)
            }
            _ => None,
        });
        estimate.max(counted.unwrap_or(0).min(u64::from(estimate) * 3) as u32)
    }

    pub(super) fn replies_since(&self, seq: Seq) -> usize {
        self.events.iter().filter(|event| event.seq > seq && matches!(event.body, Body::Reply { .. })).count()
    }

    /// Replaces the trim that is being tried with a tighter one. Returns whether there was one.
    fn tighten_trim(&mut self, request: &Request) -> bool {
        let Some(tighter) = tighter_trim(&self.events, request.turn_start) else { return false };
        self.events.truncate(request.logged);
        self.events.push(Event { seq: self.last_seq() + 1, at: Time::now(), body: Body::Trim(tighter) });
        self.live.now.send_modify(|now| now.draft.clear());
        true
    }

    /// Returns a notice, only the first time, if the provider has silently dropped part of the prompt.
    fn explain_truncation(&mut self, model: &ModelRef, reply: &Reply) -> Option<Body> {
        let window = self.turns.models.learn_from_reply(model, &self.prompt(), reply.usage)?;
        let advice = match self.agent.settings.context_window.filter(|set| *set > window) {
            Some(set) => format!(
                "This agent's context window is set to {set}. Lower that to {window}, or raise the server's setting (for \
                Ollama, OLLAMA_CONTEXT_LENGTH)."
            ),
            None => format!(
                "Ingle now takes its context window to be {window}. To give it more, raise the server's setting (for Ollama, \
                OLLAMA_CONTEXT_LENGTH), and then the context window in this agent's settings."
            ),
        };
        if self.has_told_of_truncation {
            return None;
        }
        self.has_told_of_truncation = true;
        let text = format!(
            "{} read only {} of about {} tokens, and dropped the rest without saying so. {advice}",
            model.provider(),
            reply.usage.prompt_tokens(),
            self.prompt().estimated_tokens(),
        );
        Some(Body::Notice { text })
    }

    async fn load_images(&mut self) {
        for digest in context::images(&self.events) {
            if !self.images.contains_key(digest)
                && let Ok(image) = self.turns.tools.files.image(&self.agent.id, digest).await
            {
                self.images.insert(digest.clone(), image.for_model());
            }
        }
    }

    async fn complete(&mut self, model: &ModelRef, is_summing_up: bool) -> Result<Reply, model::Error> {
        let mut concessions = self.failures.concessions.clone();
        let call = Completion {
            account: &self.agent.account(),
            model,
            prompt: self.prompt(),
            window: self.window,
            most_output: None,
            cancel: &self.stop,
            patience: self.patience(),
        };
        let now = &self.live.now;
        if is_summing_up {
            now.send_modify(|now| now.draft.activity = "Saving to memory, and summing up".to_owned());
        }
        let mut show = |delta: Delta| {
            if !is_summing_up || matches!(delta, Delta::Retrying(..)) {
                now.send_modify(|now| now.draft.apply(delta));
            }
        };
        let reply = self.turns.models.complete(&call, &mut concessions, &mut show).await;
        self.failures.concessions = concessions;
        reply
    }

    pub(super) async fn show_files(&mut self, reply: &str) -> Result<(), Error> {
        let shown = self.workbench(&self.origin()).copy_linked_files(reply).await;
        if shown.is_empty() { Ok(()) } else { self.append(shown).await }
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
    let mut bodies = vec![Body::Reply { saw, reply }];
    bodies.extend(calls);
    if let Some(text) = notice {
        bodies.push(Body::Notice { text: text.to_owned() });
    }
    bodies
}
