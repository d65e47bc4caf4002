//! The `egress` and `rules` tables, and the user's changes to them.

use std::time::Duration;

use base::ids::{Invalid, MachineId, RuleId};
use rusqlite::types::FromSqlError;
use rusqlite::{Connection, Result, Row, params};
use store::{Json, Sql, Time, value};

use super::host::{Destination, Host, Hosts};
use super::policy::{Effect, Mode, Policy, Rule};
use super::{Error, Gateway, guard, tls};

const MOST_RULES: usize = 1000;

/// An expired rule still covers the connections that began under it, until it is removed after this long.
const AFTERLIFE: Duration = Duration::from_secs(86_400);

/// An error if the machine has no policy, or any part of it can't be read.
pub fn policy(db: &Connection, machine: &MachineId) -> Result<Policy> {
    let mode = db.first("SELECT mode FROM egress WHERE machine_id = ?", [machine], value)?;
    let Json(mode) = mode.ok_or(rusqlite::Error::QueryReturnedNoRows)?;
    let sql = "SELECT id, effect, target, address, ca, secret, request, once, scope, expires_at, created_at
        FROM rules WHERE machine_id = ? ORDER BY rowid";
    Ok(Policy { mode, rules: db.all(sql, [machine], parse)? })
}

fn parse(row: &Row) -> Result<Rule> {
    let (id, Json(effect), target, to, ca, secret, request, once, scope, expires_at, created_at) = row.try_into()?;
    let (host, to): (String, Option<String>) = (target, to);
    let host = host.parse().map_err(FromSqlError::other)?;
    let to = to.map(|to| to.parse()).transpose().map_err(FromSqlError::other)?;
    Ok(Rule { id, effect, host, to, ca, secret, request, once, scope, expires_at, created_at })
}

pub fn set_mode(db: &Connection, machine: &MachineId, mode: Mode) -> Result<()> {
    db.run("INSERT OR REPLACE INTO egress (machine_id, mode) VALUES (?, ?)", params![machine, Json(mode)]).map(drop)
}

/// Open connections hear of it from [`Gateway::announce`].
pub fn insert(db: &Connection, machine: &MachineId, rule: &Rule) -> Result<()> {
    let Rule { id, effect, host, to, ca, secret, request, once, scope, expires_at, created_at } = rule;
    let (host, to) = (host.to_string(), to.map(|to| to.to_string()));
    db.run(
        "DELETE FROM rules WHERE machine_id = ? AND expires_at < ?",
        params![machine, created_at.before(AFTERLIFE)],
    )?;
    let values = params![id, machine, Json(effect), host, to, ca, secret, request, once, scope, expires_at, created_at];
    if expires_at.is_none() {
        let place = to.as_ref().map(|to| format!(" at {to}")).unwrap_or_default();
        audit::record_for(db, machine, "add_rule", &(rule.words() + &place))?;
    }
    db.run(
        "INSERT INTO rules
        (id, machine_id, effect, target, address, ca, secret, request, once, scope, expires_at, created_at)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        values,
    )
    .map(drop)
}

/// Removes what an answer of "no" has left about a destination: about connecting to it, or else about writing with `secret`.
pub fn lift_no(db: &Connection, machine: &MachineId, destination: &Destination, secret: Option<&str>) -> Result<()> {
    for rule in policy(db, machine)?.rules {
        if rule.is_a_no() && rule.host.matches(destination) && rule.secret.as_deref() == secret {
            db.run("DELETE FROM rules WHERE id = ?", [&rule.id])?;
        }
    }
    Ok(())
}

/// Returns whether it had any rules.
pub fn end_scope(db: &Connection, machine: &MachineId, scope: &str) -> Result<bool> {
    Ok(db.run("DELETE FROM rules WHERE machine_id = ? AND scope = ?", params![machine, scope])? > 0)
}

/// Ends a rule that was good once. Says whether it was still good for something that began at `began`.
pub(super) fn spend(db: &Connection, rule: &RuleId, began: Time) -> Result<bool> {
    let sql = "UPDATE rules SET expires_at = min(expires_at, ?) WHERE id = ? AND expires_at >= ?";
    Ok(db.run(sql, params![Time::now(), rule, began])? > 0)
}

/// Ends a rule that was good once. Says whether this caller is the one that has used it up.
pub(super) fn spend_alone(db: &Connection, rule: &RuleId) -> Result<bool> {
    let sql = "UPDATE rules SET expires_at = ?1 WHERE id = ?2 AND expires_at > ?1";
    Ok(db.run(sql, params![Time::now(), rule])? > 0)
}

impl Gateway {
    /// With the rules that hold now.
    pub async fn policy(&self, machine: &MachineId) -> Result<Policy, Error> {
        let machine = machine.clone();
        let mut policy = self.0.store.read(move |db| policy(db, &machine)).await?;
        policy.rules.retain(|rule| rule.holds_at(Time::now()));
        Ok(policy)
    }

    pub async fn set_mode(&self, machine: &MachineId, mode: Mode) -> Result<(), Error> {
        self.change(machine, move |db, machine| {
            audit::record_for(db, machine, "set_egress_mode", &format!("{mode:?}").to_lowercase())?;
            set_mode(db, machine, mode)
        })
        .await
    }

    /// It takes the place of one with the same effect and host. An allow also lifts a "no" to the host that it names.
    /// A wildcard lifts none.
    ///
    /// The caller must see to it that only an admin gives `to` or `ca`.
    pub async fn add_rule(&self, machine: &MachineId, mut rule: Rule) -> Result<Rule, Error> {
        check(&rule)?;
        rule.ca = rule.ca.as_deref().map(tls::certificates_alone).transpose()?;
        if self.policy(machine).await?.rules.len() >= MOST_RULES {
            return Err(Invalid(format!("an agent can have {MOST_RULES} rules. Use a wildcard, or remove some")).into());
        }
        let new = rule.clone();
        let add = move |db: &Connection, machine: &MachineId| {
            for old in policy(db, machine)?.rules.iter().filter(|old| old.secret.is_none()) {
                let shares_ports = new.host.covers(&old.host) || old.host.covers(&new.host);
                let lifts_a_no =
                    new.effect == Effect::Allow && old.is_a_no() && old.host.hosts == new.host.hosts && shares_ports;
                // Allowing a LAN service's name again must not lose its address or its certificate, which only an admin can give back.
                let replaces = (old.effect, &old.host) == (new.effect, &new.host)
                    && (!old.names_a_lan_service() || new.names_a_lan_service());
                if lifts_a_no || replaces {
                    db.run("DELETE FROM rules WHERE id = ?", [&old.id])?;
                }
            }
            insert(db, machine, &new)
        };
        self.change(machine, add).await?;
        Ok(rule)
    }

    pub async fn remove_rule(&self, machine: &MachineId, id: &str) -> Result<(), Error> {
        let id = id.to_owned();
        let remove = move |db: &Connection, machine: &MachineId| {
            if let Some(rule) =
                policy(db, machine).ok().and_then(|policy| policy.rules.into_iter().find(|rule| rule.id.as_str() == id))
            {
                audit::record_for(db, machine, "remove_rule", &rule.words())?;
            }
            db.run("DELETE FROM rules WHERE machine_id = ? AND id = ?", params![machine, id])
        };
        if self.change(machine, remove).await? == 0 { Err(Error::NoSuchRule) } else { Ok(()) }
    }
}

fn check(rule: &Rule) -> Result<(), Invalid> {
    rule.host.check()?;
    let fault = match (&rule.host.hosts, rule.effect) {
        (_, Effect::Deny) if rule.names_a_lan_service() => "only an allow rule can name a LAN service",
        (Hosts::Under(_) | Hosts::All, _) if rule.names_a_lan_service() => {
            "a LAN service needs a name with no wildcard"
        }
        (Hosts::One(host), Effect::Allow)
            if host.is_a_machines_own() && (rule.to.is_some() || matches!(host, Host::Name(_))) =>
        {
            "in a machine, that name is the machine itself. Make one up, such as hub.home"
        }
        (Hosts::One(Host::Address(address)), Effect::Allow) if rule.to.is_none() && !guard::is_public(*address) => {
            "that address is not on the public internet. An admin can allow it as a LAN service, by giving its address and port too"
        }
        _ if rule.to.is_some_and(|to| to.port() == 0) => "a port is a number from 1 to 65535",
        _ => return Ok(()),
    };
    Err(Invalid(fault.to_owned()))
}
