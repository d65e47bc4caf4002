//! Events for the tests of this crate.

use conversation::event::{Asker, Body, Event, Outcome, Seq, ToolCall, ToolResult};
use model::{Call, Part, Reply, Stop, Usage};
use store::Time;

pub fn log(bodies: impl IntoIterator<Item = Body>) -> Vec<Event> {
    (1..).zip(bodies).map(|(seq, body)| Event { seq, at: Time(jiff::Timestamp::UNIX_EPOCH), body }).collect()
}

pub fn message(text: &str) -> Body {
    Body::Message { text: text.to_owned(), files: Vec::new(), key: None, sender: None, quote: None, spoken: false }
}

pub fn reply(saw: Seq, text: &str, calls: &[&str]) -> Body {
    let thought = Part::Thinking { text: "hm".to_owned(), native: None };
    let calls = calls.iter().map(|id| Part::Call(Call { id: (*id).to_owned(), ..Call::default() }));
    let parts = [thought, Part::Text { text: text.to_owned(), native: None }].into_iter().chain(calls).collect();
    Body::Reply { saw, reply: Reply { origin: String::new(), parts, stop: Stop::Finished, usage: Usage::default() } }
}

pub fn call(id: &str) -> Body {
    Body::ToolCall(ToolCall {
        name: "bash".to_owned(),
        arguments: "{}".to_owned(),
        asked_by: Asker::Model(id.to_owned()),
    })
}

pub fn user_call(message: Seq) -> Body {
    Body::ToolCall(ToolCall { name: "bash".to_owned(), arguments: "{}".to_owned(), asked_by: Asker::User(message) })
}

pub fn result(call: Seq, text: &str) -> Body {
    Body::ToolResult(ToolResult {
        call,
        text: text.to_owned(),
        is_error: false,
        was_refused: false,
        image: None,
        diffs: Vec::new(),
    })
}

pub fn end(settles: &[Seq]) -> Body {
    Body::TurnEnd {
        outcome: Outcome::Done,
        settles: settles.to_vec(),
        error: None,
        tally: None,
        quiet: false,
        changed: false,
    }
}
