//! The `pushes` table. A push is queued in the transaction of what caused it, so a crash loses neither.

use std::time::Duration;

use base::ids::UserId;
use rusqlite::{Connection, Result, Row, params};
use serde::{Deserialize, Serialize};
use store::{Json, Sql, Time, value};

use super::{Subscription, quiet, subscriptions};

/// How long a page has to say that the user is looking.
pub const GRACE: Duration = Duration::from_secs(3);

/// With a title of 100 characters and a body of 400, it stays under the 3 KB that every push service takes.
#[derive(Debug, Serialize, Deserialize)]
pub struct Notice {
    pub title: String,
    pub body: String,
    /// The page that a tap opens.
    pub path: String,
    /// It takes the place of an earlier one with the same tag, here and on the screen.
    pub tag: String,
}

pub(super) struct Due {
    pub id: i64,
    pub subscription: Subscription,
    pub notice: Notice,
    pub tries: u32,
    pub quiet_until: Option<Time>,
}

/// `topic` and `place` are what [`withdraw`] goes by.
pub fn add(db: &Connection, owner: &UserId, topic: &str, place: u32, notice: &Notice) -> Result<()> {
    let sql = "REPLACE INTO pushes (id, subscription_id, topic, place, tag, notice, due_at, tries)
        SELECT NULL, id, ?, ?, ?, ?, ?, 0 FROM push_subscriptions WHERE owner_id = ?";
    db.run(sql, params![topic, place, notice.tag, Json(notice), Time::now().after(GRACE), owner]).map(drop)
}

pub fn reaches(db: &Connection, owner: &UserId) -> Result<bool> {
    Ok(db.first("SELECT 1 FROM push_subscriptions WHERE owner_id = ?", [owner], value::<u8>)?.is_some())
}

/// The user has seen `topic` as far as `through`. With no user, it is everyone.
pub fn withdraw(db: &Connection, user: Option<&UserId>, topic: &str, through: u32) -> Result<()> {
    let sql = "DELETE FROM pushes WHERE topic = ? AND place <= ?
        AND subscription_id IN (SELECT id FROM push_subscriptions WHERE coalesce(owner_id = ?, 1))";
    db.run(sql, params![topic, through, user]).map(drop)
}

pub fn withdraw_tag(db: &Connection, user: &UserId, tag: &str) -> Result<()> {
    let sql = "DELETE FROM pushes WHERE tag = ? AND subscription_id IN (SELECT id FROM push_subscriptions WHERE owner_id = ?)";
    db.run(sql, params![tag, user]).map(drop)
}

/// How long a push waits after so many tries, unless its user has quiet hours.
pub(super) fn pause_after(tries: u32) -> Duration {
    if tries == 0 { GRACE } else { Duration::from_secs(4u64.pow(tries)) }
}

pub(super) fn due(db: &Connection, now: Time) -> Result<Vec<Due>> {
    let sql = format!(
        "SELECT {}, pushes.id, notice, tries, owner_id, due_at FROM pushes JOIN push_subscriptions s ON s.id = subscription_id
        ORDER BY due_at, pushes.id LIMIT 200",
        subscriptions::COLUMNS
    );
    let first = db.all(&sql, [], |row: &Row| {
        let push = Due {
            subscription: subscriptions::parse(row)?,
            id: row.get(6)?,
            notice: row.get::<_, Json<_>>(7)?.0,
            tries: row.get(8)?,
            quiet_until: quiet::until(db, &row.get(9)?, now)?,
        };
        let due_at: Time = row.get(10)?;
        let has_clock_gone_back = push.quiet_until.is_none() && due_at > now.after(pause_after(push.tries) + GRACE);
        Ok((due_at <= now || has_clock_gone_back).then_some(push))
    })?;
    let mut due: Vec<_> = first.into_iter().flatten().collect();
    due.sort_by_key(|push| push.id);
    Ok(due)
}

pub(super) fn next_due(db: &Connection) -> Result<Option<Time>> {
    Ok(db.first("SELECT min(due_at) FROM pushes", [], value)?.flatten())
}

/// `again` has when to look at it next, and how often it has been tried.
pub(super) fn settle(db: &Connection, id: i64, again: Option<(Time, u32)>) -> Result<()> {
    match again {
        Some((at, tries)) => db.run("UPDATE pushes SET due_at = ?, tries = ? WHERE id = ?", params![at, tries, id]),
        None => db.run("DELETE FROM pushes WHERE id = ?", [id]),
    }
    .map(drop)
}

/// Has what waits for the user's quiet hours looked at again.
pub(super) fn hasten(db: &Connection, owner: &UserId) -> Result<()> {
    let sql = "UPDATE pushes SET due_at = min(due_at, ?)
        WHERE subscription_id IN (SELECT id FROM push_subscriptions WHERE owner_id = ?)";
    db.run(sql, params![Time::now().after(GRACE), owner]).map(drop)
}
