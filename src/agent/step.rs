//! What a conversation needs next. A pure function of its events, so a turn picks up after a crash like any other.

use std::collections::{BTreeMap, BTreeSet};

use super::event::{Asker, Body, Event, Outcome, Seq, ToolCall, command};
use crate::model::Stop;

#[derive(Debug, PartialEq)]
pub enum Step {
    /// These calls have no result yet.
    Run(Vec<(Seq, ToolCall)>),
    /// This message is a command, which has not been called yet.
    Command(Seq, String),
    AskModel,
    End {
        outcome: Outcome,
        settles: Vec<Seq>,
    },
    /// Messages wait for the agent to be given a model. `told` is whether the user has heard so since the last of them.
    WaitForModel {
        told: bool,
    },
    Rest,
}

#[derive(Debug, Clone, Copy)]
pub struct Situation {
    pub has_model: bool,
    pub stopping: bool,
}

/// What is unfinished in a conversation.
#[derive(Default)]
pub struct Loose<'a> {
    /// Messages that no turn has settled.
    messages: BTreeMap<Seq, &'a str>,
    /// The commands among them that have been called.
    called: BTreeSet<Seq>,
    calls: BTreeMap<Seq, &'a ToolCall>,
    /// How far the model has read.
    saw: Seq,
    model_wants_more: bool,
    last_notice: Seq,
}

impl<'a> Loose<'a> {
    pub fn in_log(events: &'a [Event]) -> Self {
        let mut loose = Self::default();
        for Event { seq, body, .. } in events {
            match body {
                Body::Message { text } => drop(loose.messages.insert(*seq, text)),
                Body::Reply { saw, reply } => {
                    loose.saw = *saw;
                    loose.model_wants_more = reply.stop == Stop::Paused || reply.calls().next().is_some();
                }
                Body::ToolCall(call) => {
                    loose.calls.insert(*seq, call);
                    if let Asker::User(message) = call.asked_by {
                        loose.called.insert(message);
                    }
                }
                Body::ToolResult(result) => drop(loose.calls.remove(&result.call)),
                Body::TurnEnd { settles, .. } => {
                    loose.messages.retain(|seq, _| !settles.contains(seq));
                    loose.model_wants_more = false;
                }
                Body::Notice { .. } => loose.last_notice = *seq,
                Body::Instructions { .. } | Body::Trim(_) => {}
            }
        }
        loose
    }

    pub fn messages(&self) -> Vec<Seq> {
        self.messages.keys().copied().collect()
    }

    pub fn next_step(&self, Situation { has_model, stopping }: Situation) -> Step {
        // Even when stopping: a call without a result would make the provider refuse every later request.
        if !self.calls.is_empty() {
            return Step::Run(self.calls.iter().map(|(seq, call)| (*seq, (*call).clone())).collect());
        }
        if stopping && !self.messages.is_empty() {
            return Step::End { outcome: Outcome::Stopped, settles: self.messages() };
        }
        let (mut handled, mut unread) = (Vec::new(), None);
        for (&seq, text) in &self.messages {
            match command(text) {
                Some(command) if !self.called.contains(&seq) => return Step::Command(seq, command.to_owned()),
                None if seq > self.saw => unread = Some(seq),
                _ => handled.push(seq),
            }
        }
        match unread {
            _ if has_model && (unread.is_some() || self.model_wants_more) => Step::AskModel,
            _ if !handled.is_empty() => Step::End {
                outcome: if self.model_wants_more { Outcome::Stopped } else { Outcome::Done },
                settles: handled,
            },
            Some(last) => Step::WaitForModel { told: self.last_notice > last },
            None => Step::Rest,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::event::examples::*;

    fn next(bodies: impl IntoIterator<Item = Body>, has_model: bool) -> Step {
        Loose::in_log(&log(bodies)).next_step(Situation { has_model, stopping: false })
    }

    #[test]
    fn a_turn_goes_on_until_a_reply_has_no_calls() {
        let mut bodies = vec![message("go"), reply(1, "", &["a"]), call("a")];
        assert!(matches!(next(bodies.clone(), true), Step::Run(calls) if calls[0].0 == 3));
        bodies.push(result(3, "ok"));
        assert_eq!(next(bodies.clone(), true), Step::AskModel);
        bodies.push(reply(4, "done", &[]));
        assert_eq!(next(bodies.clone(), true), Step::End { outcome: Outcome::Done, settles: vec![1] });
        bodies.push(end(&[1]));
        assert_eq!(next(bodies, true), Step::Rest);
    }

    #[test]
    fn a_message_that_came_while_the_model_wrote_is_answered_too() {
        assert_eq!(next([message("one"), message("two"), reply(1, "first", &[])], true), Step::AskModel);
    }

    #[test]
    fn a_command_runs_past_a_message_that_waits_for_a_model() {
        assert_eq!(next([message("hello")], false), Step::WaitForModel { told: false });
        let mut bodies = vec![message("hello"), Body::Notice { text: String::new() }, message("! ls")];
        assert_eq!(next(bodies.clone(), false), Step::Command(3, "ls".to_owned()));
        bodies.extend([user_call(3), result(4, "")]);
        assert_eq!(next(bodies.clone(), false), Step::End { outcome: Outcome::Done, settles: vec![3] });
        bodies.push(end(&[3]));
        assert_eq!(next(bodies.clone(), false), Step::WaitForModel { told: true });
        assert_eq!(next(bodies, true), Step::AskModel);
    }
}
