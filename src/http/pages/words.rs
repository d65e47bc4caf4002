//! Small ways of putting values into words, for templates.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::agent::Question;
use crate::ids::Name;
use crate::machine;
use crate::store::Time;

pub fn agent_url(name: &Name) -> String {
    format!("/agents/{}", segment(name))
}

pub fn provider_url(name: &Name) -> String {
    format!("/providers/{}", segment(name))
}

fn segment(name: &Name) -> impl std::fmt::Display + '_ {
    utf8_percent_encode(name.as_str(), NON_ALPHANUMERIC)
}

/// Errors are worded to follow "error: ". On a page they stand alone.
pub fn sentence(text: &str) -> String {
    const OPENERS: [&str; 16] = [
        "give",
        "in",
        "a",
        "an",
        "the",
        "there",
        "that",
        "this",
        "too",
        "only",
        "put",
        "something",
        "instructions",
        "nothing",
        "it",
        "can't",
    ];
    // Any other first word may be a name, which keeps its case.
    let opens_plainly = text.split(' ').next().is_some_and(|word| OPENERS.contains(&word));
    let mut sentence = if opens_plainly { text[..1].to_uppercase() + &text[1..] } else { text.to_owned() };
    if !sentence.contains('\n') && !sentence.ends_with(['.', '?', '!']) {
        sentence.push('.');
    }
    sentence
}

pub fn initial(name: &Name) -> String {
    name.as_str().chars().take(1).flat_map(char::to_uppercase).collect()
}

/// Which of six colours goes with a name.
pub fn tint(name: &Name) -> u32 {
    name.as_str().bytes().map(u32::from).sum::<u32>() % 6
}

pub fn ago(then: &Time) -> String {
    match Time::now().0.duration_since(then.0).as_mins() {
        ..1 => "now".to_owned(),
        minutes @ ..60 => format!("{minutes} min"),
        minutes @ ..1440 => format!("{} h", minutes / 60),
        minutes @ ..10080 => format!("{} d", minutes / 1440),
        _ => then.0.strftime("%-d %b %Y").to_string(),
    }
}

pub fn machine_state(state: &machine::State) -> &'static str {
    match state {
        machine::State::Off => "Off",
        machine::State::Starting => "Starting",
        machine::State::Running => "Running",
        machine::State::Suspending => "Winding down",
        machine::State::Suspended => "Asleep",
        machine::State::Failed => "Failed",
    }
}

pub fn grouped(number: &i64) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// In the largest unit that divides it.
pub fn span(seconds: u32) -> String {
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds.is_multiple_of(*size)).unwrap_or((1, "second"));
    format!("{} {unit}{}", seconds / size, if seconds == size { "" } else { "s" })
}

pub fn size(bytes: &i64) -> String {
    match *bytes as f64 {
        ..1e3 => format!("{bytes} B"),
        size @ ..1e6 => format!("{:.0} kB", size / 1e3),
        size @ ..1e9 => format!("{:.1} MB", size / 1e6),
        size => format!("{:.1} GB", size / 1e9),
    }
}

pub fn destination(question: &Question) -> String {
    question.destination().map(|destination| destination.to_string()).unwrap_or_default()
}

/// What a call was given, by name.
pub fn arguments(json: &str) -> Vec<(String, String)> {
    let Ok(Value::Object(arguments)) = serde_json::from_str(json) else {
        return vec![("arguments".to_owned(), json.to_owned())];
    };
    let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    arguments.into_iter().map(|(name, value)| (name.replace('_', " "), text(value))).collect()
}
