//! The `agents` table.

use base::ids::{AgentId, MachineId, UserId};
use rusqlite::{Connection, Result, Row, params};
use store::{Json, Sql};

use super::access::{MAY_USE, OWNS};
use super::{Agent, RepositoryUrl};

const SELECT: &str =
    "SELECT id, owner_id, name, instructions, model, machine_id, created_at, powers, settings, harness, repository,
    (SELECT recipe FROM machines WHERE machines.id = agents.machine_id) AS system,
    (SELECT coalesce(group_concat('- ' || name || ': ' || description, char(10) ORDER BY name), '') FROM enabled_skills
        WHERE agent_id = agents.id) AS skills,
    (SELECT coalesce(group_concat('- ' || label || ' (' || level || '): ' || advice, char(10) ORDER BY label), '')
        FROM live_connection_grants JOIN connections ON id = connection_id
        WHERE machine_id = agents.machine_id AND advice != '') AS connections,
    (SELECT json_group_array(json_object('id', u.id, 'name', u.name, 'time_zone', u.time_zone)
            ORDER BY u.id != agents.owner_id, u.name)
        FROM users u WHERE u.id = agents.owner_id OR u.id IN (SELECT user_id FROM shares WHERE agent_id = agents.id)) AS people
    FROM agents";

fn parse(row: &Row) -> Result<Agent> {
    Ok(Agent {
        id: row.get("id")?,
        owner: row.get("owner_id")?,
        name: row.get("name")?,
        instructions: row.get("instructions")?,
        model: row.get("model")?,
        machine: row.get("machine_id")?,
        system: row.get::<_, Json<_>>("system")?.0,
        created_at: row.get("created_at")?,
        powers: row.get::<_, Json<_>>("powers")?.0,
        settings: row.get::<_, Json<_>>("settings")?.0,
        harness: row.get("harness")?,
        repository: row.get("repository")?,
        skills: row.get("skills")?,
        connections: row.get("connections")?,
        people: row.get::<_, Json<_>>("people")?.0,
        person: row.get("owner_id")?,
    })
}

pub fn get(db: &Connection, id: &AgentId) -> Result<Option<Agent>> {
    db.first(&format!("{SELECT} WHERE id = ?"), [id], parse)
}

pub fn with_machine(db: &Connection, machine: &MachineId) -> Result<Option<Agent>> {
    db.first(&format!("{SELECT} WHERE machine_id = ?"), [machine], parse)
}

pub fn find(db: &Connection, user: &UserId, name: &str) -> Result<Option<Agent>> {
    let found = db.first(&format!("{SELECT} WHERE {MAY_USE} AND name = ?2"), params![user, name], parse)?;
    Ok(found.map(|agent| agent.acting_for(Some(user))))
}

/// `None` if the user may not use it.
pub fn get_for(db: &Connection, user: &UserId, id: &AgentId) -> Result<Option<Agent>> {
    let found = db.first(&format!("{SELECT} WHERE {MAY_USE} AND id = ?2"), params![user, id], parse)?;
    Ok(found.map(|agent| agent.acting_for(Some(user))))
}

/// By name.
pub fn list(db: &Connection, user: &UserId, offset: u32, limit: u32) -> Result<Vec<Agent>> {
    let sql = format!("{SELECT} WHERE {MAY_USE} ORDER BY name LIMIT ?2 OFFSET ?3");
    let agents = db.all(&sql, params![user, limit, offset], parse)?;
    Ok(agents.into_iter().map(|agent| agent.acting_for(Some(user))).collect())
}

/// By name.
pub fn owned_by(db: &Connection, owner: &UserId) -> Result<Vec<Agent>> {
    db.all(&format!("{SELECT} WHERE {OWNS} ORDER BY name"), [owner], parse)
}

pub fn shared_with(db: &Connection, user: &UserId) -> Result<Vec<Agent>> {
    let agents =
        db.all(&format!("{SELECT} WHERE id IN (SELECT agent_id FROM shares WHERE user_id = ?)"), [user], parse)?;
    Ok(agents.into_iter().map(|agent| agent.acting_for(Some(user))).collect())
}

/// Its powers are stored by [`super::powers::change`].
pub fn insert(db: &Connection, agent: &Agent) -> Result<()> {
    let Agent { id, owner, name, instructions, model, machine, created_at, settings, harness, repository, .. } = agent;
    db.run(
        "INSERT INTO agents (id, owner_id, name, instructions, model, machine_id, created_at, settings, harness, repository)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        params![id, owner, name, instructions, model, machine, created_at, Json(settings), harness, repository],
    )?;
    Ok(())
}

pub fn set_repository(db: &Connection, id: &AgentId, repository: Option<&RepositoryUrl>) -> Result<()> {
    db.run("UPDATE agents SET repository = ? WHERE id = ?", params![repository, id])?;
    Ok(())
}

pub fn update(db: &Connection, Agent { id, name, instructions, model, settings, .. }: &Agent) -> Result<()> {
    let sql = "UPDATE agents SET name = ?, instructions = ?, model = ?, settings = ? WHERE id = ?";
    db.run(sql, params![name, instructions, model, Json(settings), id])?;
    Ok(())
}
