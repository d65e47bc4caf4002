//! When a conversation is summed up, and what is kept of it word for word. Pure.
//!
//! ```text
//!  too full, or refused as too long ──► Compacting ──► it saves to memory, in up to a few steps ──► Compacted
//! ```
//!
//! The model's last reply, and all that has come since, stay as they are. The system prompt is made afresh, with the
//! agent's instructions and memory as they now are.

use std::cmp::Reverse;

use base::ids::one_line;
use conversation::event::{Body, Compaction, Event, Seq, Trim};
use conversation::wake::{Waker, Woken};

use super::context;
use super::loops::LoopDetector;
use super::step::PendingWork;
use super::trim::{current_trim, weight};

pub const REQUEST: &str = "[Your context is about to be cleared. First save to /memory whatever should outlast this \
    conversation and is not there yet. Then reply, with no tool call, with a summary that will take the place of \
    everything above: what the user wants, each lasting instruction of theirs in their own words, what has been done and \
    found, with exact names, paths and numbers, and what is left to do. Keep it under 400 words, or 1,000 if there is much \
    to tell. Do not go on with the task yet.]";

/// How many steps the model may spend on saving to its memory before the summary.
pub const MOST_STEPS: usize = 4;

/// More events than this are compacted however small they are, so that the work of a turn does not grow with the conversation.
const MOST_EVENTS: usize = 600;

/// Each run of a schedule pays for the whole context, usually with no cache, so one starts with at most this much.
pub const ROUTINE_WINDOW: u32 = 24_000;

/// Whether a prompt of `tokens` is too full, and summing up would make room.
pub fn is_due(events: &[Event], tokens: u32, window: u32) -> bool {
    let saw = PendingWork::in_log(events).saw;
    let (compaction, events) = Compaction::split(events);
    let read = &events[..events.partition_point(|event| event.seq <= saw)];
    let is_crowded = || tokens > window / 10 * 7 && weight(read, Trim::default()) / 4 > window as usize / 10;
    compaction.is_none_or(|(event, _)| event.seq <= saw) && (read.len() > MOST_EVENTS || is_crowded())
}

/// Whether there is a long run of commands that no model has seen, which is cleared without asking one for a summary.
/// That is also so with a harness, which keeps its own context.
pub fn needs_no_summary(events: &[Event], has_harness: bool) -> bool {
    let unseen = if has_harness { events } else { &events[last_reply(events).map_or(0, |place| place + 1)..] };
    unseen.len() > MOST_EVENTS
}

/// The index of the last reply in `events`.
pub fn last_reply(events: &[Event]) -> Option<usize> {
    events.iter().rposition(|event| matches!(event.body, Body::Reply { .. }))
}

/// Makes the compaction of the events up to `saw`. If `summary` is empty, the previous summary is kept.
pub fn make(events: &[Event], saw: Seq, summary: &str, window: u32) -> Compaction {
    let unsettled = PendingWork::in_log(events).messages();
    let (old, recent) = Compaction::split(events);
    let mut old = old.map(|(_, old)| old.clone()).unwrap_or_default();
    if current_trim(events).trim.hides_summary {
        old = old.without_the_past();
    }
    let read = &events[..events.partition_point(|event| event.seq <= saw)];
    let Compaction { mut open, mut open_messages, mut said, mut task, summary: old_summary, .. } = old;
    let was_open = open.extract_if(.., |(seq, _)| !unsettled.contains(seq));
    said.extend(was_open.filter(|(seq, _)| open_messages.contains(seq)).map(|(_, text)| text));
    open_messages.retain(|seq| unsettled.contains(seq));
    // An open wake-up can't be trimmed after this, so the data that came with it is shortened now.
    let shown = |event: &Event| {
        let mut event = event.clone();
        if let Body::Woken(Woken { data: Some(data), .. }) = &mut event.body {
            *data = context::shortened(data, window as usize / 4 / unsettled.len().max(1));
        }
        context::shown(&event).unwrap_or_default()
    };
    for event in recent.iter().filter(|event| event.seq <= saw) {
        let is_open = unsettled.contains(&event.seq);
        if is_open {
            open.push((event.seq, shown(event)));
        }
        let asked = match &event.body {
            Body::Message { text, .. } if !text.is_empty() && event.body.command().is_none() => {
                if is_open {
                    open_messages.push(event.seq);
                } else {
                    said.push(event.body.speaker().map_or(text.clone(), |speaker| format!("{}: {text}", speaker.name)));
                }
                text
            }
            Body::Woken(woken) if woken.by != Waker::Job && woken.command().is_none() => &woken.text,
            _ => continue,
        };
        task = Some((event.seq, context::shortened(asked, window as usize / 2)));
    }
    let detector = LoopDetector::in_log(read);
    // At four bytes to a token, these are an eighth and a tenth of the window.
    let summary_bytes = window as usize / 2;
    let said_bytes = (window as usize * 2 / 5).min(24_000);
    let summary = Some(summary.trim()).filter(|summary| !summary.is_empty()).unwrap_or(&old_summary);
    Compaction {
        saw,
        summary: context::shortened(summary, summary_bytes),
        said: worth_keeping(said, said_bytes),
        open,
        open_messages,
        task,
        tasks: PendingWork::in_log(read).tasks.into_iter().cloned().collect(),
        steps: detector.steps,
        recent_steps: detector.recent(),
        usage: Default::default(),
    }
}

/// In place of a summary that no model has written: the latest of what was said and called, in `room` bytes.
pub fn outline(events: &[Event], mut room: usize) -> String {
    let mut lines = Vec::new();
    for event in events.iter().rev().filter(|event| !matches!(event.body, Body::ToolResult(_))) {
        let Some((who, words)) = event.body.words().filter(|(_, words)| !words.trim().is_empty()) else { continue };
        let line = format!(
            "From {who}: {}",
            one_line(&words, if matches!(event.body, Body::ToolCall(_)) { 200 } else { room.min(8000) / 4 + 40 })
        );
        let Some(left) = room.checked_sub(line.len()) else { break };
        room = left;
        lines.push(line);
    }
    lines.reverse();
    lines.join("\n")
}

/// As many as fit in `room` bytes, in their order: the first of all, then those that sound like rules, then the latest.
fn worth_keeping(said: Vec<String>, mut room: usize) -> Vec<String> {
    const RULES: [&str; 11] = [
        "always",
        "never",
        "from now on",
        "every time",
        "whenever",
        "must",
        "don't",
        "don’t",
        "do not",
        "remember",
        "rule",
    ];
    let mut said: Vec<_> = said.iter().map(|text| context::shortened(text, room / 2)).enumerate().collect();
    said.sort_by_cached_key(|(place, text)| {
        let lower = text.to_lowercase();
        let is_brief = text.len() < 500;
        let is_rule = RULES.iter().any(|word| lower.contains(word));
        (*place > 0, !is_rule, !is_brief, Reverse(*place))
    });
    let mut seen = std::collections::HashSet::new();
    let mut kept = Vec::new();
    for (place, text) in said {
        let size = text.len() + 30;
        if seen.insert(text.clone()) && size <= room {
            room -= size;
            kept.push((place, text));
        }
    }
    kept.sort();
    kept.into_iter().map(|(_, text)| text).collect()
}

/// What the model is shown in place of what came before.
pub fn words(Compaction { summary, said, open, task, .. }: &Compaction) -> String {
    let mut text =
        "[This conversation was long, and has been cleared. `tools history search WORDS` finds anything that was in it.]"
            .to_owned();
    if !said.is_empty() {
        text += "\n\n[Some of what the user said earlier, word for word. Lasting instructions in it still hold.]";
        for message in said {
            text.extend(["\n<user>", message, "</user>"]);
        }
    }
    if !summary.is_empty() {
        text.extend(["\n\n[Your own summary of it.]\n", summary]);
    }
    if let Some((_, task)) =
        task.as_ref().filter(|(seq, task)| !said.contains(task) && open.iter().all(|(other, _)| other != seq))
    {
        text.extend(["\n\n[Your last task, word for word. It may be done.]\n", task]);
    }
    let open: Vec<_> = open.iter().map(|(_, text)| text.as_str()).filter(|text| !text.is_empty()).collect();
    if !open.is_empty() {
        text.extend(["\n\n[What you were last asked, word for word.]\n", &open.join("\n\n")]);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_message_and_rules_outlast_any_amount_of_chatter() {
        let mut said = vec!["Plan my trip".to_owned(), "Thanks".to_owned(), "Never book night flights".to_owned()];
        for round in 0..50 {
            said.extend((0..40).map(|count| format!("Chatter {round} {count}")));
            said = worth_keeping(said, 400);
        }
        assert_eq!(said[..2], ["Plan my trip", "Never book night flights"]);
        assert_eq!((said.len(), said.last().unwrap().as_str()), (9, "Chatter 49 39"));
    }
}
