//! Small ways of putting values into words, for templates.

use base::amounts;
use base::ids::{ConversationId, Name};
use base::text::is_hidden;
use conversation::Question;
use conversation::event::Tally;
use jiff::tz::TimeZone;
use memory::LineKind;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use qrcode::QrCode;
use qrcode::render::svg;
use serde_json::Value;
use store::Time;

pub fn agent_url(name: &Name) -> String {
    format!("/agents/{}", encoded(name.as_str()))
}

pub fn conversation_url(id: &ConversationId) -> String {
    format!("/conversations/{id}")
}

pub fn profile_url(name: &Name) -> String {
    format!("/browser/profiles/{}", encoded(name.as_str()))
}

pub fn connection_url(name: &Name) -> String {
    format!("/connections/{}", encoded(name.as_str()))
}

pub fn channel_url(name: &str) -> String {
    format!("/channels/{}", encoded(name))
}

pub fn provider_url(name: &Name) -> String {
    format!("/providers/{}", encoded(name.as_str()))
}

pub fn files_url(agent: &Name, action: &str, path: &str) -> String {
    format!("{}/files{action}?path={}", agent_url(agent), encoded(path))
}

/// A path in a machine, without `/workspace` if it is in there.
pub fn short_path(path: &str) -> String {
    match (path.strip_prefix("/workspace/"), path.strip_prefix("/root/")) {
        (Some(inside), _) => inside.to_owned(),
        (_, Some(at_home)) => format!("~/{at_home}"),
        _ => path.to_owned(),
    }
}

/// As one part of an address.
pub fn encoded(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// As one word of a command that is to be copied.
pub fn shell_word(text: &str) -> String {
    if text.chars().all(char::is_alphanumeric) { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// Errors are worded to follow "error: ". On a page they stand alone.
pub fn sentence(text: &str) -> String {
    const OPENERS: [&str; 24] = [
        "another",
        "speech",
        "someone",
        "more",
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
        "you",
        "its",
        "no",
        "name",
    ];
    // Any other first word may be a name, which keeps its case.
    let opens_plainly = text.split(' ').next().is_some_and(|word| OPENERS.contains(&word));
    let mut sentence = if opens_plainly { text[..1].to_uppercase() + &text[1..] } else { text.to_owned() };
    if !sentence.contains('\n') && !sentence.ends_with(['.', '?', '!']) {
        sentence.push('.');
    }
    with_quotes_for_backticks(&sentence)
}

/// Errors put a command between backticks, as is usual in a terminal.
fn with_quotes_for_backticks(text: &str) -> String {
    let mut text = text.to_owned();
    // An error has few commands. More backticks than this are in somebody's output.
    if matches!(text.matches('`').count(), 2 | 4 | 6 | 8) {
        while text.contains('`') {
            text = text.replacen('`', "“", 1).replacen('`', "”", 1);
        }
    }
    text
}

/// With its first letter in upper case, for a phrase that starts with a verb.
pub fn capital(phrase: &str) -> String {
    let mut letters = phrase.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

/// How many rows of a phone's text field show all of a text.
pub fn rows(text: &str) -> usize {
    text.split('\n').map(|line| line.chars().count() / 28 + 1).sum()
}

/// A snippet is cut from Markdown, so it can't be rendered. Its loudest marks are left out.
pub fn unmarked(text: &str) -> String {
    ["**", "`", "|", "---", "##"].iter().fold(text.to_owned(), |text, mark| text.replace(mark, ""))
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

/// Like [`ago`], to follow a verb.
pub fn when(then: &Time) -> String {
    match ago(then) {
        now if now == "now" => "just now".to_owned(),
        date if date.matches(' ').count() > 1 => format!("on {date}"),
        span => format!("{span} ago"),
    }
}

/// The time of day, and the date if it is not today's.
pub fn clock(at: &Time, zone: TimeZone) -> String {
    let (at, now) = (at.0.to_zoned_datetime(zone.clone()), Time::now().0.to_zoned_datetime(zone));
    at.strftime(if at.date() == now.date() { "%H:%M" } else { "%-d %b, %H:%M" }).to_string()
}

pub fn date_and_time(at: &Time, zone: TimeZone) -> String {
    at.0.to_zoned_datetime(zone).strftime("%-d %b %Y, %H:%M").to_string()
}

pub fn milliseconds_since(then: &Time) -> i64 {
    Time::now().0.duration_since(then.0).as_millis().try_into().unwrap_or(0)
}

/// How long a turn took, and what it cost: in tokens, if the model has no price.
pub fn tally(tally: &Tally) -> String {
    let took = match tally.milliseconds / 1000 {
        ..10 => format!("{:.1} s", tally.milliseconds as f64 / 1000.0),
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds => format!("{:.1} h", seconds as f64 / 3600.0),
    };
    match tally.cost {
        _ if tally.tokens == 0 => took,
        Some(cost) => format!("{took} · {}", dollars(&(cost as i64))),
        None => format!("{took} · {} tokens", grouped(&(tally.tokens as i64))),
    }
}

/// A price in US dollars, such as $3, $1.10 or $0.075.
pub fn rate(usd: &f64) -> String {
    let digits = usd.to_string();
    let has_one_decimal = digits.split_once('.').is_some_and(|(_, decimals)| decimals.len() == 1);
    format!("${digits}{}", if has_one_decimal { "0" } else { "" })
}

pub fn dollars(millionths: &i64) -> String {
    match *millionths {
        0 => "$0".to_owned(),
        ..100 => "under $0.0001".to_owned(),
        small @ ..100_000 => format!("${:.4}", small as f64 / 1e6),
        large => format!("${:.2}", large as f64 / 1e6),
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
    let (number, unit) = amounts::largest_unit(seconds);
    amounts::count(number as usize, unit)
}

pub fn size(bytes: &i64) -> String {
    amounts::size(bytes.unsigned_abs())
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

pub fn file_size(bytes: &u64) -> String {
    size(&i64::try_from(*bytes).unwrap_or(i64::MAX))
}

/// For a line of a diff.
pub fn element(kind: &LineKind) -> &'static str {
    match kind {
        LineKind::Added => "ins",
        LineKind::Removed => "del",
        LineKind::Same | LineKind::Gap => "p",
    }
}

/// Characters that a model reads and a person can't see, or that reorder a line, are spelt out.
pub fn with_nothing_hidden(text: &str) -> String {
    text.chars().map(|c| if is_hidden(c) { c.escape_unicode().to_string() } else { c.to_string() }).collect()
}

/// As an SVG element.
pub fn qr(url: &str) -> String {
    let picture = QrCode::new(url).map(|code| code.render::<svg::Color>().build()).unwrap_or_default();
    picture[picture.find("<svg").unwrap_or(0)..].to_owned()
}
