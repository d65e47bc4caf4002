//! What an undo would do: which point it goes to, and how far each conversation goes back. It only reads.

use agent::{Agent, Error};
use base::ids::{AgentId, ConversationId, Digest, Invalid};
use conversation::event::Seq;
use conversation::log;
use conversation::rewinds::Folds;
use conversation::turns::{self, TurnSpan};
use point::Point;
use rusqlite::{Connection, Row};
use serde::{Deserialize, Serialize};
use store::{Sql, Time};

use super::Undo;

const TOO_OLD: &str = "that turn's restore point is no longer kept, or the turn is from before an import or an upgrade. \
    Go back to one of the points that there are";

/// What the user asks to go back to.
#[derive(Debug, Clone)]
pub enum Target {
    LastTurn,
    /// Before the turn that has this event.
    Turn(ConversationId, Seq),
    /// By its id, or a checkpoint's name.
    Point(String),
    /// Before the last undo.
    Redo,
}

/// A target, pinned down so that it means the same whatever happens next.
#[derive(Clone)]
pub enum Goal {
    /// The conversation as it was at the event `to`, with whatever else must go back for that.
    Conversation {
        id: ConversationId,
        to: Seq,
        redone: Option<EarlierUndo>,
    },
    Point {
        point: Box<Point>,
        redone: Option<EarlierUndo>,
    },
}

#[derive(Clone)]
pub struct EarlierUndo {
    pub id: i64,
    pub records_commit: Option<String>,
}

impl Goal {
    /// The undo that this reverses, if it is a redo.
    pub fn redone(&self) -> Option<&EarlierUndo> {
        let (Self::Conversation { redone, .. } | Self::Point { redone, .. }) = self;
        redone.as_ref()
    }
}

pub struct Plan {
    pub point: Option<Point>,
    pub conversations: Vec<RewoundConversation>,
}

#[derive(Debug, Clone, Serialize, Deserialize, utoipa::ToSchema)]
pub struct RewoundConversation {
    pub id: ConversationId,
    pub title: String,
    /// It goes back to how it was at this event.
    pub to: Seq,
    /// The turns that are folded away.
    pub undone: Vec<TurnInWords>,
    /// The turns that had been undone, and come back.
    pub redone: Vec<TurnInWords>,
}

#[derive(Debug, Clone, Serialize, Deserialize, utoipa::ToSchema)]
pub struct TurnInWords {
    /// The `seq` of its first message.
    pub turn: Seq,
    pub asked: String,
    pub at: Time,
    pub is_under_way: bool,
    pub has_changes: bool,
}

impl Undo {
    pub(crate) async fn resolve(&self, agent: &Agent, target: Target) -> Result<Goal, Error> {
        let (store, id) = (&self.parts.store, agent.id.clone());
        match target {
            Target::Point(name) => {
                Ok(Goal::Point { point: Box::new(self.parts.points.find(agent, &name).await?), redone: None })
            }
            Target::LastTurn => {
                let (id, turn) =
                    store.read(move |db| last_turn(db, &id)).await?.ok_or(Error::Busy("it has no turn to undo"))?;
                Ok(Goal::Conversation { id, to: turn.start - 1, redone: None })
            }
            Target::Turn(id, seq) => {
                let own = id.clone();
                let (turn, folds) =
                    store.read(move |db| Ok((turns::containing(db, &own, seq)?, Folds::now(db, &own)?))).await?;
                let turn = turn.ok_or(Error::NoSuchTurn)?;
                if folds.hide(turn.start) {
                    return Err(Error::Busy("that turn has been undone already"));
                }
                Ok(Goal::Conversation { id, to: turn.start - 1, redone: None })
            }
            Target::Redo => {
                store.read(move |db| last_undo(db, &id)).await?.ok_or(Error::Busy("there is no undo to redo"))
            }
        }
    }

    pub(crate) async fn plan(&self, agent: &Agent, goal: &Goal) -> Result<Plan, Error> {
        let (id, goal) = (agent.id.clone(), goal.clone());
        let plan = self.parts.store.read(move |db| Ok(Plan::make(db, &id, &goal))).await??;
        if let Some(point) = &plan.point {
            if let Some(why) = &point.stored.failure {
                return Err(Invalid(format!("that turn has no restore point, because {why}")).into());
            }
            if !point.is_whole(&self.parts.machines.clones(&agent.machine).await?) {
                return Err(Error::Busy(TOO_OLD));
            }
        }
        Ok(plan)
    }
}

fn last_turn(db: &Connection, agent: &AgentId) -> rusqlite::Result<Option<(ConversationId, TurnSpan)>> {
    let sql = "SELECT id, updated_at FROM conversations WHERE agent_id = ? AND NOT is_awaited ORDER BY updated_at DESC";
    let mut last: Option<(ConversationId, TurnSpan)> = None;
    for (id, updated_at) in db.all(sql, [agent], |row: &Row| <(ConversationId, Time)>::try_from(row))? {
        if last.as_ref().is_some_and(|(_, turn)| turn.at >= updated_at) {
            break;
        }
        if let Some(turn) = turns::latest(db, &id)?
            && last.as_ref().is_none_or(|(_, other)| turn.at > other.at)
        {
            last = Some((id, turn));
        }
    }
    Ok(last)
}

fn last_undo(db: &Connection, agent: &AgentId) -> rusqlite::Result<Option<Goal>> {
    let sql =
        "SELECT id, records_commit, point_id, conversation_id, last_seq FROM undos WHERE agent_id = ? ORDER BY id DESC";
    let goal = db.first(sql, [agent], |row: &Row| {
        let redone = Some(EarlierUndo { id: row.get("id")?, records_commit: row.get("records_commit")? });
        Ok(match row.get::<_, Option<String>>("point_id")? {
            Some(id) => point::table::get(db, &id)?.map(|point| Goal::Point { point: Box::new(point), redone }),
            None => Some(Goal::Conversation { id: row.get("conversation_id")?, to: row.get("last_seq")?, redone }),
        })
    });
    Ok(goal?.flatten())
}

impl Plan {
    pub fn make(db: &Connection, agent: &AgentId, goal: &Goal) -> Result<Self, Error> {
        let (point, own) = match goal {
            Goal::Conversation { id, to, .. } => {
                let own = rewinding(db, id, *to)?;
                (first_point(db, &own)?, Some(own))
            }
            // A turn's point is taken a little after its message, which goes back with it.
            Goal::Point { point, .. } => match turn_of(db, point)? {
                Some((id, start)) => (Some(*point.clone()), Some(rewinding(db, &id, start - 1)?)),
                None => (Some(*point.clone()), None),
            },
        };
        let mut conversations = Vec::from_iter(own);
        if let Some(number) = point.as_ref().and_then(|point| point.stored.number) {
            for (id, place) in point::table::places(db, agent, number)? {
                if conversations.first().is_none_or(|own| own.id != id) {
                    conversations.push(rewinding(db, &id, end_of_turn_at(db, &id, place)?)?);
                }
            }
        }
        conversations.retain(|conversation| !conversation.undone.is_empty() || !conversation.redone.is_empty());
        Ok(Self { point, conversations })
    }

    /// The same for two plans that fold and unfold the same turns.
    pub fn fingerprint(&self) -> String {
        let mut turns = Vec::new();
        for RewoundConversation { id, undone, redone, .. } in &self.conversations {
            turns.extend(undone.iter().chain(redone).map(|turn| format!("{id} {}", turn.turn)));
        }
        turns.sort();
        Digest::of(turns.join(" ")).short().to_string()
    }
}

fn turn_of(db: &Connection, point: &Point) -> rusqlite::Result<Option<(ConversationId, Seq)>> {
    let Some(id) = &point.conversation else { return Ok(None) };
    // The turn may have ended since the point was read.
    let start = match point::table::get(db, &point.id)?.and_then(|point| point.turn) {
        Some(start) => Some(start),
        None => turns::open(db, id)?.or(turns::latest(db, id)?).map(|turn| turn.start),
    };
    Ok(start.map(|start| (id.clone(), start)))
}

/// A turn that was under way at `place` is not cut in two. It stays, and its conversation is told that files have gone back.
pub(crate) fn end_of_turn_at(db: &Connection, id: &ConversationId, place: Seq) -> rusqlite::Result<Seq> {
    Ok(match turns::containing(db, id, place)? {
        Some(turn) => turn.end.unwrap_or(Seq::MAX - 1),
        None => place,
    })
}

fn rewinding(db: &Connection, id: &ConversationId, to: Seq) -> rusqlite::Result<RewoundConversation> {
    let (now, then) = (Folds::now(db, id)?, Folds::at(db, id, to)?);
    let differing =
        now.0.iter().filter(|fold| !then.0.contains(fold)).chain(then.0.iter().filter(|fold| !now.0.contains(fold)));
    let first = differing.map(|fold| fold.start - 1).min().unwrap_or(to).min(to);

    let title = log::title(db, id)?.unwrap_or_default();
    let mut rewound = RewoundConversation { id: id.clone(), title, to, undone: Vec::new(), redone: Vec::new() };
    for TurnSpan { start, end, at, has_changes, .. } in turns::after(db, id, first)? {
        let (is_shown, was_shown) = (!now.hide(start), start <= to && !then.hide(start));
        if is_shown == was_shown {
            continue;
        }
        let turn = TurnInWords {
            turn: start,
            asked: turns::asked(db, id, start)?,
            at,
            is_under_way: end.is_none(),
            has_changes,
        };
        if is_shown { rewound.undone.push(turn) } else { rewound.redone.push(turn) }
    }
    Ok(rewound)
}

/// The point of the first of the undone turns that changed anything.
fn first_point(db: &Connection, rewound: &RewoundConversation) -> Result<Option<Point>, Error> {
    for turn in &rewound.undone {
        if turn.has_changes {
            return Ok(Some(point::table::of_turn(db, &rewound.id, turn.turn)?.ok_or(Error::Busy(TOO_OLD))?));
        }
        if turn.is_under_way {
            return Ok(point::table::open_in(db, &rewound.id)?);
        }
    }
    Ok(None)
}
