//! Loop detection. A turn that repeats itself, or takes too many steps, first gets a hint and is then paused. Pure.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use conversation::Question;
use conversation::event::{Body, Compaction, Event, Seq};
use conversation::steps::without_description;
use conversation::wake::{Waker, Woken};
use model::Part;

const HINT_AT: usize = 4;
const PAUSE_AT: usize = 8;

/// How many steps back a repeat is looked for.
const RECENT: usize = 32;

const REPEATING: &str = "[You keep making the same call. Do something else, or tell the user what is in the way. To wait \
    for something, run a command in the background and end your turn. If this goes on, you will be paused.]";
const LONG: &str = "[This has taken many steps, and will soon be paused until the user lets it go on. Finish, or say \
    where you have got to.]";

#[derive(Debug, PartialEq)]
pub enum Intervention {
    Hint(&'static str),
    Pause(Box<Question>),
}

/// The model's steps since the last message, wake-up or approval to go on. The end of a background job does not reset
/// them, because an agent could then wake itself for ever.
#[derive(Default)]
pub struct LoopDetector<'a> {
    pub steps: u32,
    /// The steps before the last compaction, as [`Self::recent`] returned them and the compaction stores them.
    earlier: Vec<(u32, u32)>,
    /// The steps since the last compaction.
    later: Vec<Step<'a>>,
    hints: Vec<&'a str>,
}

struct Step<'a> {
    /// Each call's name and arguments.
    calls: Vec<(&'a str, String)>,
    /// The text of each result, in the order of `calls`.
    results: Vec<&'a str>,
}

/// A model can also loop inside one reply, until it runs out of tokens. A call that it has made that often is kept only
/// once. Returns how often the most repeated was made, if any was removed.
pub fn remove_repeated_calls(parts: &mut Vec<Part>) -> Option<usize> {
    let key = |part: &Part| match part {
        Part::Call(call) => Some((call.name.clone(), without_description(&call.arguments))),
        _ => None,
    };
    let mut counts = HashMap::<_, usize>::new();
    for call in parts.iter().filter_map(key) {
        *counts.entry(call).or_default() += 1;
    }
    let mut kept = HashSet::new();
    parts.retain(|part| key(part).is_none_or(|call| counts[&call] < HINT_AT || kept.insert(call)));
    counts.into_values().max().filter(|most| *most >= HINT_AT)
}

pub fn hint_for_repeats(count: usize) -> String {
    format!("[You made the same call {count} times in one reply. It was run only once.]")
}

pub fn pause_for_repeats(count: usize) -> Option<Question> {
    (count >= PAUSE_AT).then(|| Question::GoOn { reason: format!("making the same call {count} times") })
}

/// Returns 0 only for an empty list. The hash need not be the same in the next version of Ingle.
fn hash(items: &[impl Hash]) -> u32 {
    if items.is_empty() { 0 } else { BuildHasherDefault::<DefaultHasher>::default().hash_one(items) as u32 | 1 }
}

impl<'a> LoopDetector<'a> {
    pub fn in_log(events: &'a [Event]) -> Self {
        let (compaction, events) = Compaction::split(events);
        let (steps, earlier) = compaction.map(|(_, old)| (old.steps, old.recent_steps.clone())).unwrap_or_default();
        let mut detector = Self { steps, earlier, ..Self::default() };
        let mut asked_to_go_on = None;
        // The index of each call among those of the last reply, by its place in the log.
        let mut call_indexes = HashMap::<Seq, usize>::new();
        let mut is_summing_up = false;
        for Event { seq, body, .. } in events {
            match body {
                Body::Woken(Woken { by: Waker::Job, .. }) => {}
                Body::Message { .. } | Body::Resume { .. } | Body::Woken(_) => detector = Self::default(),
                Body::Question { approval, question: Question::GoOn { .. }, .. } => asked_to_go_on = Some(approval),
                Body::Answer { approval, answer, .. } if asked_to_go_on == Some(approval) && answer.is_yes() => {
                    detector = Self::default();
                }
                Body::Hint { text } => detector.hints.push(text),
                Body::Compacting => is_summing_up = true,
                Body::Compacted(_) | Body::TurnEnd { .. } => is_summing_up = false,
                Body::Reply { .. } if is_summing_up => detector.steps += 1,
                _ if is_summing_up => {}
                Body::Reply { reply, .. } => {
                    detector.steps += 1;
                    call_indexes.clear();
                    let calls: Vec<_> =
                        reply.calls().map(|call| (call.name.as_str(), without_description(&call.arguments))).collect();
                    let results = vec![""; calls.len()];
                    detector.later.push(Step { calls, results });
                }
                Body::ToolCall(_) => {
                    call_indexes.insert(*seq, call_indexes.len());
                }
                Body::ToolResult(result) => {
                    if let Some(step) = detector.later.last_mut()
                        && let Some(index) = call_indexes.get(&result.call)
                        && let Some(text) = step.results.get_mut(*index)
                    {
                        *text = &result.text;
                    }
                }
                _ => {}
            }
        }
        detector
    }

    /// The last steps, each as the hashes of its calls and of their results.
    pub fn recent(&self) -> Vec<(u32, u32)> {
        let later = self.later.iter().rev().map(|step| (hash(&step.calls), hash(&step.results)));
        let mut recent: Vec<_> = later.chain(self.earlier.iter().rev().copied()).take(RECENT + 1).collect();
        recent.reverse();
        recent
    }

    /// How often the last step has been taken: in a row with any results, or recently with the same results.
    fn repeats(&self) -> usize {
        let recent = self.recent();
        let Some((last, _)) = recent.last().filter(|(calls, _)| *calls != 0) else { return 0 };
        let in_a_row = recent.iter().rev().take_while(|(calls, _)| calls == last).count();
        // A check that passes after each of many edits is no loop, so the step before must be the same too.
        let pairs = || recent.windows(2).rev();
        in_a_row.max(pairs().filter(|pair| Some(*pair) == pairs().next()).count())
    }

    pub fn intervention(&self, most_steps: u32) -> Option<Intervention> {
        let repeats = self.repeats();
        if let Some(question) = pause_for_repeats(repeats) {
            return Some(Intervention::Pause(question.into()));
        }
        if self.steps >= most_steps {
            return Some(Intervention::Pause(Question::GoOn { reason: format!("{} steps", self.steps) }.into()));
        }
        if repeats >= HINT_AT && !self.hints.contains(&REPEATING) {
            return Some(Intervention::Hint(REPEATING));
        }
        let warning_margin = (most_steps / 5).clamp(1, 10);
        if self.steps >= most_steps - warning_margin && !self.hints.contains(&LONG) {
            return Some(Intervention::Hint(LONG));
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::examples::*;

    /// The step after which each intervention comes, up to the first pause.
    fn interventions(most_steps: u32, step: impl Fn(u32) -> (String, String)) -> Vec<(u32, bool)> {
        let (mut bodies, mut found) = (vec![message("go")], Vec::new());
        for count in 1..=60 {
            let ((arguments, output), mut asking) = (step(count), reply(0, "", &["a"]));
            let Body::Reply { reply, .. } = &mut asking else { unreachable!() };
            let Some(Part::Call(asked)) = reply.parts.last_mut() else { unreachable!() };
            asked.arguments = arguments;
            bodies.extend([asking, call("a"), result(bodies.len() as Seq + 2, &output)]);
            match LoopDetector::in_log(&log(bodies.clone())).intervention(most_steps) {
                Some(Intervention::Hint(text)) => bodies.push(Body::Hint { text: text.to_owned() }),
                Some(Intervention::Pause(_)) => return [found, vec![(count, true)]].concat(),
                None => continue,
            }
            found.push((count, false));
        }
        found
    }

    #[test]
    fn a_loop_is_pointed_out_and_then_paused_and_progress_is_left_alone() {
        assert_eq!(interventions(200, |count| ("date".into(), count.to_string())), [(4, false), (8, true)]);
        assert_eq!(interventions(200, |count| ((count % 2).to_string(), "no".into())), [(8, false), (16, true)]);
        assert_eq!(interventions(200, |count| ((count % 2 * count).to_string(), "ok".into())), []);
        assert_eq!(interventions(20, |count| (count.to_string(), "ok".into())), [(16, false), (20, true)]);
    }
}
