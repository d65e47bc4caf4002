//! The audit log: who signed in, and who changed users, rules and secrets. No entry has a secret's value.

use base::ids::{MachineId, Name, UserId};
use percent_encoding::percent_decode_str;
use rusqlite::{Connection, Result, Row, params};
use serde::{Deserialize, Serialize};
use store::{Sql, Time};

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = AuditEntry)]
pub struct Entry {
    pub at: Time,
    /// Null if they have been deleted.
    pub user: Option<Name>,
    /// Such as `sign_in` or `set_secret`.
    pub action: String,
    pub detail: String,
}

/// In the transaction of what it records.
pub fn record(db: &Connection, user: &UserId, action: &str, detail: &str) -> Result<()> {
    db.run(
        "INSERT INTO audit (id, at, user_id, action, detail, machine_id)
        VALUES (NULL, ?, ?, ?, ?, NULL)",
        params![Time::now(), user, action, detail],
    )
    .map(drop)
}

/// For a change to another user.
pub fn record_about(db: &Connection, by: &UserId, action: &str, user: &UserId, detail: &str) -> Result<()> {
    let sql = "INSERT INTO audit (id, at, user_id, action, detail, machine_id)
        SELECT NULL, ?, ?, ?, name || ': ' || ?, NULL FROM users WHERE id = ?";
    db.run(sql, params![Time::now(), by, action, detail, user]).map(drop)
}

/// For a change that only a machine's owner can make.
pub fn record_for(db: &Connection, machine: &MachineId, action: &str, detail: &str) -> Result<()> {
    let sql = "INSERT INTO audit (id, at, user_id, action, detail, machine_id)
        SELECT NULL, ?, owner_id, ?, hostname || ': ' || ?, id FROM machines WHERE id = ?";
    db.run(sql, params![Time::now(), action, detail, machine]).map(drop)
}

/// For what an admin does to anyone's machine.
pub fn record_about_machine(db: &Connection, by: &UserId, action: &str, machine: &MachineId) -> Result<()> {
    let sql = "INSERT INTO audit (id, at, user_id, action, detail, machine_id)
        SELECT NULL, ?, ?, ?, users.name || ': ' || coalesce(agents.name, 'a browser'), m.id
        FROM machines m JOIN users ON users.id = m.owner_id LEFT JOIN agents ON agents.machine_id = m.id WHERE m.id = ?";
    db.run(sql, params![Time::now(), by, action, machine]).map(drop)
}

/// For what is done on the server itself while Ingle is not running. As on the local socket, that is the first admin.
pub fn record_local(db: &Connection, action: &str, detail: &str) -> Result<()> {
    let sql = "INSERT INTO audit (id, at, user_id, action, detail, machine_id)
        SELECT NULL, ?, id, ?, ?, NULL FROM users WHERE role = 'admin' ORDER BY rowid LIMIT 1";
    db.run(sql, params![Time::now(), action, detail]).map(drop)
}

/// Takes an agent's name and settings out of the log. When each thing was done, and by whom, stays.
pub fn forget_agent(db: &Connection, owner: &UserId, agent: &Name, machine: &MachineId) -> Result<()> {
    db.run("UPDATE audit SET detail = 'a deleted agent', machine_id = NULL WHERE machine_id = ?", [machine])?;

    // Acting as its owner is recorded with the request's path.
    let sql = "SELECT audit.id, detail FROM audit, users
        WHERE users.id = ? AND action = 'act_as' AND instr(detail, users.name || ': ') = 1";
    let entries: Vec<(i64, String)> = db.all(sql, [owner], |row: &Row| row.try_into())?;
    for (id, detail) in entries {
        let Some((start, rest)) = detail.split_once("/agents/") else { continue };
        let named = percent_decode_str(rest.split('/').next().unwrap_or_default()).decode_utf8_lossy();
        if named.eq_ignore_ascii_case(agent.as_str()) {
            let without_name = format!("{start}/agents/(a deleted agent)");
            db.run("UPDATE audit SET detail = ? WHERE id = ?", params![without_name, id])?;
        }
    }
    Ok(())
}

/// Takes a user's name out of the log, with the details of their own account. What they did as an admin stays.
///
/// Their machines have gone by now. An entry about a machine that is still here is about another user's agent of that name.
pub fn forget_user(db: &Connection, user: &UserId, name: &Name) -> Result<()> {
    let sql = "UPDATE audit SET detail = 'a deleted user'
        WHERE (detail = ?1 OR instr(detail, ?1 || ': ') = 1)
        AND NOT EXISTS (SELECT 1 FROM machines WHERE machines.id = audit.machine_id)";
    db.run(sql, [name])?;
    let sql = "UPDATE audit SET detail = '', machine_id = NULL WHERE user_id = ? AND action IN
        ('sign_out', 'revoke_device', 'add_passkey', 'remove_passkey', 'create_token', 'revoke_token', 'set_secret',
        'remove_secret', 'set_login', 'remove_login', 'add_rule', 'remove_rule', 'set_egress_mode')";
    db.run(sql, [user]).map(drop)
}

pub fn delete_before(db: &Connection, oldest: Time) -> Result<()> {
    db.run("DELETE FROM audit WHERE at < ?", [oldest]).map(drop)
}

/// The newest first.
pub fn list(db: &Connection, offset: u32, limit: u32) -> Result<Vec<Entry>> {
    let sql = "SELECT at, name, action, detail FROM audit LEFT JOIN users ON users.id = user_id ORDER BY audit.id DESC LIMIT ? OFFSET ?";
    db.all(sql, [limit, offset], |row: &Row| {
        let (at, user, action, detail) = row.try_into()?;
        Ok(Entry { at, user, action, detail })
    })
}
