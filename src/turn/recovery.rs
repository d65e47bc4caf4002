//! Picking turns up after a restart, and setting aside one that keeps bringing the server down.
//!
//! Nothing says which turn caused a crash, so each that was under way falls under suspicion, which its progress then
//! lowers. Once one is on its last chance, the suspects go on one at a time. A turn is set aside only if it was running alone.

use std::time::Duration;

use agent::Error;
use base::ids::ConversationId;
use conversation::event::Body;
use conversation::suspicion::{CRASH, KILL, LAST_CHANCE, TOO_MUCH, is_set_aside, suspect};
use conversation::{Log, State, log};
use store::{Sql, value};

use super::Turns;

/// How long a suspect runs alone, before the next one is started. It doubles after each crash
/// that came when several were running.
const FIRST_TRIAL: Duration = Duration::from_secs(10);
const MOST_DOUBLINGS: u32 = 5;

/// How the server last ended.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum LastEnd {
    /// It was asked to stop, or the whole host went down.
    Blameless,
    /// It was killed, and nothing says why.
    Killed,
    /// It aborted, or the host ran out of memory.
    Crashed,
}

struct Resumption {
    at_once: Vec<ConversationId>,
    one_at_a_time: Vec<ConversationId>,
    trial: Duration,
}

pub const SET_ASIDE: &str = "this turn has been set aside, because Ingle kept crashing during it";

pub fn notice() -> Body {
    Body::Notice { text: "Ingle was restarted during this turn, which now goes on.".to_owned() }
}

fn plan_resumption(db: &Log, last_end: LastEnd) -> rusqlite::Result<Resumption> {
    let amount = match last_end {
        LastEnd::Blameless => 0,
        LastEnd::Killed => KILL,
        LastEnd::Crashed => CRASH,
    };
    // With `state != 'idle'`, these queries use the index of unfinished conversations, and don't read them all.
    let running = db.all(
        "SELECT suspicion FROM conversations WHERE state != 'idle' AND state = 'working' AND NOT is_held",
        [],
        value::<u32>,
    )?;
    let is_in_doubt = amount > 0 && running.len() > 1 && running.iter().any(|suspicion| *suspicion >= LAST_CHANCE);

    let unfinished = log::unfinished(db, State::Working, None)?;
    for id in &unfinished {
        if !is_set_aside(db, id)? {
            suspect(db, id, amount, if is_in_doubt { TOO_MUCH - 1 } else { TOO_MUCH })?;
        }
        if !is_set_aside(db, id)? {
            db.append_and_rest(id, &[notice()], None)?;
        }
    }
    let sql = "UPDATE conversations SET is_held = suspicion BETWEEN 1 AND ?2
            AND EXISTS (SELECT 1 FROM conversations
                WHERE state != 'idle' AND state = 'working' AND suspicion BETWEEN ?1 AND ?2)
        WHERE state != 'idle' AND state = 'working'";
    db.run(sql, [LAST_CHANCE, TOO_MUCH - 1])?;
    let mut one_at_a_time = db.all(
        "SELECT id FROM conversations WHERE state != 'idle' AND state = 'working' AND is_held ORDER BY id",
        [],
        value,
    )?;
    let at_once = unfinished.into_iter().filter(|id| !one_at_a_time.contains(id)).collect();

    let sql = "DELETE FROM facts WHERE name = 'crashes_in_doubt' RETURNING CAST(value AS INTEGER)";
    let doubts = db.first(sql, [], value::<u32>)?.unwrap_or(0) + u32::from(is_in_doubt);
    if !one_at_a_time.is_empty() {
        // After each crash in doubt, another turn gets to be the first.
        let first = doubts as usize % one_at_a_time.len();
        one_at_a_time.rotate_left(first);
        db.run("INSERT INTO facts (name, value) VALUES ('crashes_in_doubt', ?)", [doubts.to_string()])?;
    }
    Ok(Resumption { at_once, one_at_a_time, trial: FIRST_TRIAL * 2_u32.pow(doubts.min(MOST_DOUBLINGS)) })
}

impl Turns {
    pub(super) async fn recover(&self, last_end: LastEnd) -> Result<(), Error> {
        let resumption = self.tools.conversations.write(move |db| plan_resumption(db, last_end)).await?;
        for id in resumption.at_once {
            self.start(&id);
        }
        self.background.spawn(self.clone().resume_one_at_a_time(resumption.one_at_a_time, resumption.trial));
        Ok(())
    }

    async fn resume_one_at_a_time(self, held: Vec<ConversationId>, trial: Duration) {
        for id in held {
            let mut idle_changes = self.tools.conversations.idle_changes();
            let released = id.clone();
            let sql = "UPDATE conversations SET is_held = 0 WHERE id = ?";
            let _ = self.store.write(move |db| db.run(sql, [released])).await;
            self.start(&id);
            let comes_to_rest = async { idle_changes.wait_for(|()| !self.is_running(&id)).await.is_ok() };
            let _ = tokio::time::timeout(trial, comes_to_rest).await;
        }
    }
}
