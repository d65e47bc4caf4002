//! Getting one reply from a model, whatever it takes.
//!
//! A request that is refused is changed and made again, in this order:
//!
//! 1. If the refusal names a rule or a limit, the request keeps to it.
//! 2. The history is sent without its reasoning, and then as plain text.
//! 3. Each picture is tried alone, and those that are refused are left out.
//!
//! If all that fails, the caller is told to shorten the history. But first a probe, which is a request with no history
//! at all, must show that the history is at fault. The same probe tells a server that is down from one that answers a
//! request which it can't take with a 500.

use std::time::{Duration, Instant};

use base::ids::{random_bytes, random_text};
use base::sys::lock;
use tokio_util::sync::CancellationToken;

use super::client::{self, Endpoint};
use super::dialect::{Dialect, MODEST_OUTPUT};
use super::failure::{Cause, Failure};
use super::history::{self, Audience, Detail};
use super::pictures::Verdict;
use super::prompt::{self, Call, Delta, Image, Message, Part, Prompt, Reply, Stop, Usage};
use super::reservation::{PromptSize, Wanted};
use super::wire::{self, Emit};
use super::{Account, Error, ModelRef, Models, window};

/// A reply that breaks off has still been paid for.
const MOST_PAID_TRIES: u32 = 4;

/// The lowest limit on output that is worth asking with.
const LEAST_OUTPUT: u32 = 1024;

const BEFORE_SECOND_TRY: Duration = Duration::from_secs(2);

const PROBE: &str = "This is a test of the connection. Reply with the word OK.";
const PROBE_OUTPUT: u32 = 256;

pub struct Completion<'a> {
    pub account: &'a Account,
    pub model: &'a ModelRef,
    pub prompt: Prompt<'a>,
    /// The context window that the prompt was made for, in tokens.
    pub window: u32,
    /// For a reply that is known to be short, in tokens. It then reserves less of a budget.
    pub most_output: Option<u32>,
    /// Ends the call early, with the text so far as the reply.
    pub cancel: &'a CancellationToken,
    /// How long, in all, to pause between tries while the provider is failing.
    pub patience: Duration,
}

/// What has been given up so that a model would take a conversation. The caller keeps it from one request to the next.
#[derive(Debug, Clone, Default)]
pub struct Concessions {
    /// The model that they were made to.
    origin: String,
    detail: Detail,
    /// The pictures that are left out.
    pub withheld: Vec<Image>,
    /// What the provider last said of a picture.
    pub reason: String,
}

impl Models {
    /// Gets one reply, trying again after passing faults, and in other ways after refusals.
    pub async fn complete(
        &self,
        call: &Completion<'_>,
        concessions: &mut Concessions,
        emit: Emit<'_>,
    ) -> Result<Reply, Error> {
        let redactor = self.redactor(call.account).await?;
        if redactor.is_empty() {
            return self.exchange(call, concessions, emit).await;
        }
        let mut preamble = call.prompt.preamble.clone();
        let mut messages = call.prompt.messages.clone();
        super::redaction::redact_prompt(&redactor, &mut preamble, &mut messages);
        let redacted = Completion { prompt: Prompt { preamble: &preamble, messages }, ..*call };
        self.exchange(&redacted, concessions, emit).await
    }

    async fn exchange(
        &self,
        call: &Completion<'_>,
        concessions: &mut Concessions,
        emit: Emit<'_>,
    ) -> Result<Reply, Error> {
        let endpoint = self.endpoint(&call.account.owner, call.model.provider()).await?;
        self.refresh_listing(&endpoint).await;
        let origin = format!("{} {}", endpoint.provider.kind, call.model);
        if concessions.origin != origin {
            *concessions = Concessions { origin: origin.clone(), ..Concessions::default() };
        }
        for picture in prompt::pictures_of(&call.prompt.messages) {
            if !concessions.withheld.contains(picture)
                && let Some(Verdict::Refused { reason, .. }) = self.0.pictures.get(call.model, picture)
            {
                concessions.withheld.push(picture.clone());
                concessions.reason = reason;
            }
        }
        let learnt = lock(&self.0.dialects).get(call.model).copied();
        let room = self.known_window(call.model).map_or(u32::MAX, |known| room_in(known.max(call.window), call));
        let mut exchange = Exchange {
            models: self,
            call,
            dialect: learnt.unwrap_or(endpoint.provider.dialect()),
            output_limit: room.min(call.most_output.unwrap_or(u32::MAX)),
            endpoint,
            origin,
            concessions: concessions.clone(),
            first_detail: concessions.detail,
            is_known_to_be_up: false,
            paid_tries: 0,
        };
        let outcome = exchange.run(emit).await;
        if outcome.is_ok() {
            lock(&self.0.dialects).insert(call.model.clone(), exchange.dialect);
            *concessions = exchange.concessions;
        }
        outcome
    }
}

/// How many tokens of output fit in `window` beside the prompt. Some servers refuse a higher limit.
fn room_in(window: u32, call: &Completion) -> u32 {
    window.saturating_sub(call.prompt.estimated_tokens() / 4 * 5).max(LEAST_OUTPUT)
}

struct Exchange<'a> {
    models: &'a Models,
    call: &'a Completion<'a>,
    endpoint: Endpoint,
    origin: String,
    dialect: Dialect,
    /// A limit on output for this one reply, beside the dialect's.
    output_limit: u32,
    concessions: Concessions,
    first_detail: Detail,
    /// A probe has been answered since the last pause.
    is_known_to_be_up: bool,
    paid_tries: u32,
}

/// What to do after a failure.
enum Next {
    /// The request has been changed.
    TryAtOnce,
    /// The history is at fault, and nothing that can be done here helps.
    Shorten(Failure),
    /// The request is not at fault. Wait if the failure may pass, and give up if not.
    Wait(Failure),
}

impl Exchange<'_> {
    async fn run(&mut self, emit: Emit<'_>) -> Result<Reply, Error> {
        let (mut failures, mut patience) = (0, self.call.patience);
        loop {
            let messages = self.history(&self.call.prompt.messages, self.concessions.detail);
            let request = self.request(&messages, self.concessions.detail, self.output_limit);
            let outcome = self.attempt(&request, emit).await?;
            self.paid_tries += u32::from(outcome.is_paid);
            let failure = match outcome.result {
                Ok(reply) => return Ok(self.for_the_log(reply)),
                Err(failure) => failure,
            };
            let failure = match self.adapt_to(failure).await? {
                Next::TryAtOnce => {
                    emit(Delta::Retrying(Duration::ZERO, ""));
                    continue;
                }
                Next::Shorten(failure) => return Err(Error::Refused(self.endpoint.refusal(&failure))),
                Next::Wait(failure) => failure,
            };

            failures += 1;
            let error = self.endpoint.explain(&failure);
            let pause = failure.pause(failures, f32::from(random_bytes::<1>()[0]) / 255.0);
            let Some(pause) = pause.filter(|pause| *pause <= patience && self.paid_tries < MOST_PAID_TRIES) else {
                return Err(match error {
                    Error::Outage(words) if self.paid_tries > 0 => Error::Provider(words),
                    error => error,
                });
            };
            patience -= pause;
            self.is_known_to_be_up = false;
            self.concessions.detail = self.first_detail;
            tracing::info!(model = %self.call.model, "trying again in {} ms: {error}", pause.as_millis());
            emit(Delta::Retrying(pause, &error.to_string()));
            self.call.cancel.run_until_cancelled(tokio::time::sleep(pause)).await;
        }
    }

    async fn adapt_to(&mut self, failure: Failure) -> Result<Next, Error> {
        if let Some(dialect) = self.dialect.corrected_by(self.endpoint.provider.kind, &failure) {
            self.dialect = dialect;
            return Ok(Next::TryAtOnce);
        }
        if failure.is_about_pictures()
            && let Some(next) = self.withhold_pictures(&failure).await?
        {
            return Ok(next);
        }
        if failure.cause == Cause::Overflow {
            self.models.learn_from_refusal(self.call.model, &failure.detail);
        }
        if self.lower_output_limit(&failure) {
            return Ok(Next::TryAtOnce);
        }
        match failure.cause {
            Cause::Unexplained if !self.is_known_to_be_up => {
                if self.probe(None).await?.is_err() {
                    return Ok(Next::Wait(failure));
                }
                // The fault may have passed just now, so the same request gets one more try.
                self.call.cancel.run_until_cancelled(tokio::time::sleep(BEFORE_SECOND_TRY)).await;
                self.is_known_to_be_up = true;
                Ok(Next::TryAtOnce)
            }
            Cause::Unexplained | Cause::Rejected => self.adapt_to_unknown_refusal(failure).await,
            _ => Ok(Next::Wait(failure)),
        }
    }

    async fn adapt_to_unknown_refusal(&mut self, failure: Failure) -> Result<Next, Error> {
        let messages = &self.call.prompt.messages;
        let has_reasoning =
            || self.history(messages, Detail::Whole) != self.history(messages, Detail::WithoutReasoning);
        let simpler = match self.concessions.detail {
            Detail::Whole if has_reasoning() => Some(Detail::WithoutReasoning),
            Detail::Whole | Detail::WithoutReasoning => Some(Detail::Plain),
            Detail::Plain => None,
        };
        if let Some(detail) = simpler {
            self.concessions.detail = detail;
            return Ok(Next::TryAtOnce);
        }
        if let Err(failure) = self.probe(None).await? {
            return Ok(Next::Wait(failure));
        }
        if self.call.cancel.is_cancelled() {
            return Ok(Next::TryAtOnce);
        }
        Ok(self.withhold_pictures(&failure).await?.unwrap_or(Next::Shorten(failure)))
    }

    /// Some servers count the limit on output against the context window, or against the account's credit.
    fn lower_output_limit(&mut self, failure: &Failure) -> bool {
        let sent = self.output_limit.min(self.dialect.most_output);
        let lower = match failure.cause {
            Cause::NoCredit if failure.says(&["can only afford"]) => failure.largest_number_below(sent),
            Cause::Overflow => match window::stated(&failure.detail) {
                Some(window) if self.call.prompt.estimated_tokens() + LEAST_OUTPUT > window => None,
                // The prompt may have more tokens than its estimate, so the limit is at least halved.
                Some(window) => Some(room_in(window, self.call).min(sent / 2).max(LEAST_OUTPUT)),
                None => Some(MODEST_OUTPUT),
            },
            _ => None,
        };
        let Some(lower) = lower.filter(|lower| (LEAST_OUTPUT..sent).contains(lower)) else { return false };
        self.output_limit = lower;
        true
    }

    /// Leaves out the pictures that are refused even alone. If none is, there may be too many, and the older half goes.
    /// `None` if there is no picture to leave out.
    async fn withhold_pictures(&mut self, failure: &Failure) -> Result<Option<Next>, Error> {
        let mut pictures: Vec<Image> = Vec::new();
        for picture in prompt::pictures_of(&self.call.prompt.messages) {
            if !self.concessions.withheld.contains(picture) && !pictures.contains(picture) {
                pictures.push(picture.clone());
            }
        }
        let (mut refused, mut reason) = (Vec::new(), failure.clone());
        for picture in &pictures {
            let (verdicts, model) = (&self.models.0.pictures, self.call.model);
            if let Some(Verdict::Taken) = verdicts.get(model, picture) {
                continue;
            }
            match self.probe(Some(picture)).await? {
                _ if self.call.cancel.is_cancelled() => return Ok(Some(Next::TryAtOnce)),
                Ok(()) => verdicts.set(model, picture, Verdict::Taken),
                Err(failure) if failure.is_a_refusal() => {
                    verdicts.set(
                        model,
                        picture,
                        Verdict::Refused { reason: self.endpoint.detail(&failure), at: Instant::now() },
                    );
                    refused.push(picture.clone());
                    reason = failure;
                }
                Err(failure) => return Ok(Some(Next::Wait(failure))),
            }
        }
        if refused.is_empty() && failure.is_about_pictures() {
            refused = pictures[..pictures.len() / 2].to_vec();
        }
        if refused.is_empty() {
            return Ok(None);
        }
        self.concessions.withheld.extend(refused);
        self.concessions.reason = self.endpoint.detail(&reason);
        self.concessions.detail = self.first_detail;
        Ok(Some(Next::TryAtOnce))
    }

    /// Asks for one word, with no history. It is metered like any other call.
    async fn probe(&self, picture: Option<&Image>) -> Result<Result<(), Failure>, Error> {
        let messages = [Message::User(PROBE.to_owned(), picture.cloned().into_iter().collect())];
        let request = self.request(&messages, Detail::Plain, PROBE_OUTPUT);
        Ok(self.attempt(&request, &mut |_| {}).await?.result.map(drop))
    }

    fn history(&self, messages: &[Message], detail: Detail) -> Vec<Message> {
        let (kind, withheld) = (self.endpoint.provider.kind, &self.concessions.withheld);
        history::shape(messages, Audience { kind, origin: &self.origin, dialect: self.dialect, detail, withheld })
    }

    fn request<'r>(&'r self, messages: &'r [Message], detail: Detail, output_limit: u32) -> wire::Request<'r> {
        let dialect = if detail == Detail::Plain { self.dialect.plain() } else { self.dialect };
        wire::Request {
            model: self.call.model.model(),
            preamble: self.call.prompt.preamble,
            messages,
            dialect,
            output_limit: output_limit.min(dialect.most_output),
        }
    }

    /// One request, metered.
    async fn attempt(&self, request: &wire::Request<'_>, emit: Emit<'_>) -> Result<Attempt, Error> {
        let Completion { account, model, cancel, .. } = *self.call;
        let kind = self.endpoint.provider.kind;
        let reply = |parts, stop, usage| Reply { origin: self.origin.clone(), parts, stop, usage };
        let mut body = kind.encode(request).to_string();
        let wanted = Wanted {
            account: account.clone(),
            model: model.clone(),
            prompt: PromptSize::of(&body),
            output_limit: request.output_limit,
            is_relayed: false,
            fee: 0,
        };
        let Some(reservation) = self.models.reserve(wanted, cancel).await? else {
            return Ok(Attempt { result: Ok(reply(Vec::new(), Stop::Cancelled, Usage::default())), is_paid: false });
        };
        if reservation.output_limit < request.output_limit {
            body = kind.encode(&wire::Request { output_limit: reservation.output_limit, ..*request }).to_string();
        }

        let mut decoder = wire::TaggedThinking::around(kind.decoder());
        let (mut text, mut thinking_bytes, mut argument_bytes, mut has_begun) = (String::new(), 0, 0, false);
        let mut tap = |delta: Delta| {
            match delta {
                Delta::Text("") | Delta::Thinking("") | Delta::Calling("") => return,
                Delta::Text(more) => text.push_str(more),
                Delta::Thinking(more) => thinking_bytes += more.len(),
                Delta::Arguments(more) => return argument_bytes += more.len(),
                Delta::Calling(_) | Delta::Retrying(..) => {}
            }
            has_begun = true;
            emit(delta);
        };
        let streamed = match cancel.run_until_cancelled(self.endpoint.infer(body.into())).await {
            Some(Ok(response)) => cancel.run_until_cancelled(client::pump(response, &mut *decoder, &mut tap)).await,
            Some(Err(refusal)) => {
                reservation.release().await?;
                return Ok(Attempt { result: Err(refusal), is_paid: false });
            }
            None => None,
        };

        let (reported, finished) = (decoder.usage(), decoder.finish());
        // Some providers accept every request, and then refuse it in the first event. That is not billed.
        if let Some(Err(refusal)) = &streamed
            && refusal.cause != Cause::CutOff
            && !has_begun
            && reported.is_none()
        {
            reservation.release().await?;
            return Ok(Attempt { result: Err(refusal.clone()), is_paid: false });
        }
        let calls = finished.iter().flat_map(|(parts, _)| prompt::calls_of(parts));
        let received_bytes =
            thinking_bytes + text.len() + argument_bytes.max(calls.map(|call| call.arguments.len()).sum());
        let usage = reservation.settle(reported, finished.is_some(), received_bytes).await?;
        let result = match (streamed, finished) {
            (None, _) => Ok(reply(vec![Part::text(&text)], Stop::Cancelled, usage)),
            (Some(_), Some((parts, stop))) => Ok(reply(parts, stop, usage)),
            (Some(streamed), None) => {
                let ended = || Failure::new(Cause::CutOff, "the stream ended before the reply did");
                let mut failure = streamed.err().unwrap_or_else(ended);
                // A server that hangs up without a word may have choked on the request. One that has begun has taken it.
                failure.cause = match failure.cause {
                    Cause::CutOff if !has_begun => Cause::Unexplained,
                    Cause::Unexplained if has_begun => Cause::CutOff,
                    cause => cause,
                };
                Err(failure)
            }
        };
        Ok(Attempt { result, is_paid: true })
    }

    /// Gives each call an id, a name that every provider will take back, and for arguments at least a `{}`.
    fn for_the_log(&self, mut reply: Reply) -> Reply {
        for part in &mut reply.parts {
            match part {
                Part::Call(call) => {
                    if call.id.is_empty() {
                        call.id = random_text::<9>();
                    }
                    call.name = call.name.chars().map(|c| if Call::is_plain(c) { c } else { '_' }).take(64).collect();
                    if call.name.is_empty() {
                        call.name.push_str("unnamed");
                    }
                    if call.arguments.trim().is_empty() {
                        call.arguments = "{}".to_owned();
                    }
                }
                // Its signature covers a history that the next turn will not send.
                Part::Thinking { native, .. } if self.concessions.detail != Detail::Whole => *native = None,
                Part::Thinking { .. } | Part::Text { .. } => {}
            }
        }
        reply
    }
}

struct Attempt {
    result: Result<Reply, Failure>,
    /// The provider accepted the request, and so bills it.
    is_paid: bool,
}
