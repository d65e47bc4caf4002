//! An exported conversation, as a log that can be gone on with.
//!
//! An export has events as the API shows them. Whatever they say, they name no user and no conversation of this box but
//! the importer's own.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use agent::Agent;
use base::ids::{ApprovalId, ConversationId};
use conversation::event::{
    Asker, Body, Channel, Compaction, Event, Outcome, Sender, Seq, Speaker, TRIMMED, TaskReport, ToolCall, ToolResult,
};
use conversation::view::{EventBody, EventView};
use conversation::wake::Woken;
use conversation::{Answer, Conversation};
use model::{Call, Part, Reply};

/// A conversation is held in memory while it is imported.
const LARGEST: u64 = 256 << 20;

/// The first line of the file, which describes the conversation.
pub fn heading_of(file: &Path) -> io::Result<Conversation> {
    let file = File::open(file)?;
    if file.metadata()?.len() > LARGEST {
        return Err(io::Error::other("a conversation can be at most 256 MiB"));
    }
    let mut line = String::new();
    BufReader::new(file.take(1 << 20)).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

/// `ids` has the new id of each of the export's conversations.
pub fn read(file: &Path, agent: &Agent, ids: &HashMap<ConversationId, ConversationId>) -> io::Result<Vec<Event>> {
    let mut log = Log {
        agent,
        ids,
        events: Vec::new(),
        last_reply: None,
        calls_in_last_reply: 0,
        turn_has_calls: false,
        open: Open::default(),
    };
    for line in BufReader::new(File::open(file)?).lines().skip(1) {
        let EventView { seq, at, body } = serde_json::from_str(&line?)?;
        let goes_back_to = match body {
            EventBody::Rewound { to, .. } | EventBody::Compacted { through: to, .. } => to,
            _ => 0,
        };
        if seq != log.next_seq() || goes_back_to >= seq {
            return Err(io::Error::other(format!("its events are out of order at {seq}")));
        }
        let body = log.stored(body);
        log.open.follow(seq, &body);
        log.events.push(Event { seq, at, body });
    }
    let Some(at) = log.events.last().map(|event| event.at) else { return Ok(Vec::new()) };
    for body in std::mem::take(&mut log.open).endings() {
        log.events.push(Event { seq: log.next_seq(), at, body });
    }
    Ok(log.events)
}

struct Log<'a> {
    agent: &'a Agent,
    ids: &'a HashMap<ConversationId, ConversationId>,
    events: Vec<Event>,
    /// Its place in `events`.
    last_reply: Option<usize>,
    calls_in_last_reply: usize,
    /// Whether the turn that is being read has called a tool.
    turn_has_calls: bool,
    open: Open,
}

impl Log<'_> {
    fn next_seq(&self) -> Seq {
        self.events.len() as Seq + 1
    }

    fn stored(&mut self, body: EventBody) -> Body {
        let owner = self.agent.owner.clone();
        match body {
            EventBody::Message { text, files, channel, author_name, quote, .. } => {
                let speaker = author_name.map(|name| Speaker { name, time_zone: self.agent.time_zone_name() });
                let sender = Sender { author: owner, channel: channel.unwrap_or(Channel::App), speaker };
                Body::Message { text, files, key: None, sender: Some(sender), quote, spoken: false }
            }
            EventBody::Reply { text, thinking, model, stop, usage } => {
                let mut parts =
                    vec![Part::Thinking { text: thinking, native: None }, Part::Text { text, native: None }];
                parts.retain(
                    |part| !matches!(part, Part::Thinking { text, .. } | Part::Text { text, .. } if text.is_empty()),
                );
                self.last_reply = Some(self.events.len());
                self.calls_in_last_reply = 0;
                Body::Reply {
                    saw: self.next_seq() - 1,
                    reply: Reply { origin: format!("imported {model}"), parts, stop, usage },
                }
            }
            EventBody::ToolCall { name, arguments, by_user } => {
                self.turn_has_calls = true;
                let asked_by = if by_user {
                    Asker::User(self.open.commands.pop_first().unwrap_or(0))
                } else {
                    self.add_to_reply(&name, &arguments)
                };
                Body::ToolCall(ToolCall { name, arguments, asked_by })
            }
            EventBody::ToolResult { call, text, is_error, was_refused, image, diffs } => {
                Body::ToolResult(ToolResult { call, text, is_error, was_refused, image, diffs })
            }
            EventBody::Compacted { through, summary, usage } => {
                Body::Compacted(Compaction { saw: through, summary, usage, ..Compaction::default() })
            }
            EventBody::TaskStarted { conversation, title } => match self.ids.get(&conversation) {
                Some(id) => Body::TaskStarted { conversation: id.clone(), title },
                None => Body::Notice { text: format!("Sub-task: {title}") },
            },
            EventBody::TaskEnded(report) => {
                let conversation = self.ids.get(&report.conversation).cloned().unwrap_or_else(ConversationId::random);
                Body::TaskEnded(TaskReport { conversation, ..report })
            }
            // It has no restore point here, so an undo is refused if it may have changed anything. The first release's
            // exports do not say whether it did.
            EventBody::TurnEnd { outcome, settles, error, tally, quiet, changed } => {
                let had_calls = std::mem::take(&mut self.turn_has_calls);
                Body::TurnEnd { outcome, settles, error, tally, quiet, changed: changed || had_calls }
            }
            EventBody::Woken(woken) => Body::Woken(Woken { people: None, ..woken }),
            EventBody::Question { approval, call, question, .. } => {
                Body::Question { approval, call, question, to: None }
            }
            EventBody::Answer { approval, answer, summary } => Body::Answer { approval, answer, summary },
            EventBody::Delivered { message, error, readings } => Body::Delivered { message, error, readings },
            EventBody::Shown { files } => Body::Shown { files },
            EventBody::Notified { text, .. } => Body::Notified { text, to: None },
            EventBody::Undelivered { text, .. } => Body::Undelivered { text, to: owner },
            EventBody::Plan { entries } => Body::Plan { entries },
            EventBody::Instructions { text } => Body::Instructions { text },
            EventBody::Skills { list } => Body::Skills { list },
            EventBody::Trim => Body::Notice { text: TRIMMED.to_owned() },
            EventBody::Compacting => Body::Compacting,
            EventBody::Hint { text } => Body::Hint { text },
            EventBody::WentWithout { text } => Body::WentWithout { text },
            EventBody::Remembered(remembered) => Body::Remembered(remembered),
            EventBody::Recalled { paths } => Body::Recalled { text: String::new(), paths },
            EventBody::Proceed => Body::Proceed,
            EventBody::Resume { text } => Body::Resume { text },
            EventBody::Notice { text } => Body::Notice { text },
            EventBody::Rewound { to, by } => Body::Rewound { to, by },
        }
    }

    /// A model's calls come straight after its reply, which has to name them too. Any other call is a harness's.
    fn add_to_reply(&mut self, name: &str, arguments: &str) -> Asker {
        let id = format!("call_{}", self.next_seq());
        let length = self.events.len();
        let Some(place) = self.last_reply.filter(|_| self.agent.harness.is_none()) else { return Asker::Harness };
        match &mut self.events[place].body {
            Body::Reply { reply, .. } if place + self.calls_in_last_reply + 1 == length => {
                self.calls_in_last_reply += 1;
                reply.parts.push(Part::Call(Call {
                    id: id.clone(),
                    name: name.to_owned(),
                    arguments: arguments.to_owned(),
                    native: None,
                }));
                Asker::Model(id)
            }
            _ => Asker::Harness,
        }
    }
}

/// What was under way when the export was made. None of it may go on by itself here.
#[derive(Default)]
struct Open {
    messages: BTreeSet<Seq>,
    /// The messages that are commands, and have not been run.
    commands: BTreeSet<Seq>,
    calls: BTreeSet<Seq>,
    questions: HashMap<ApprovalId, String>,
}

impl Open {
    fn follow(&mut self, seq: Seq, body: &Body) {
        if body.command().is_some() {
            self.commands.insert(seq);
        }
        match body {
            Body::Message { .. } | Body::Woken(_) | Body::Resume { .. } => drop(self.messages.insert(seq)),
            Body::ToolCall(_) => drop(self.calls.insert(seq)),
            Body::ToolResult(result) => drop(self.calls.remove(&result.call)),
            Body::Question { approval, question, .. } => {
                self.questions.insert(approval.clone(), question.words());
            }
            Body::Answer { approval, .. } => drop(self.questions.remove(approval)),
            Body::TurnEnd { settles, .. } => {
                for message in settles {
                    self.messages.remove(message);
                    self.commands.remove(message);
                }
            }
            Body::Rewound { .. } => *self = Self::default(),
            _ => {}
        }
    }

    fn endings(self) -> Vec<Body> {
        let withdrawn = |(approval, summary)| Body::Answer { approval, answer: Answer::Withdrawn, summary };
        let mut bodies: Vec<_> = self.questions.into_iter().map(withdrawn).collect();
        for call in self.calls {
            let text = "The agent was exported during this call, so what came of it is not known.".to_owned();
            bodies.push(Body::ToolResult(ToolResult {
                call,
                text,
                is_error: true,
                was_refused: false,
                image: None,
                diffs: Vec::new(),
            }));
        }
        if !self.messages.is_empty() {
            let settles = self.messages.into_iter().collect();
            bodies.push(Body::TurnEnd {
                outcome: Outcome::Stopped,
                settles,
                error: None,
                tally: None,
                quiet: false,
                changed: false,
            });
        }
        bodies
    }
}
