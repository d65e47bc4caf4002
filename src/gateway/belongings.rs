//! Giving a new machine some of another's secrets and rules.

use base::ids::{Invalid, MachineId, RuleId, UserId};
use rusqlite::Connection;
use store::Time;

use super::policy::{Effect, Rule};
use super::{Error, Gateway, rules, secrets};

/// What comes along, besides the mode and the rules that deny, which always do.
#[derive(Debug, Clone, Default)]
pub struct Belongings {
    /// By name.
    pub secrets: Vec<String>,
    /// Rules that allow, by id.
    pub rules: Vec<String>,
    pub is_for_an_admin: bool,
}

/// What there is to choose from.
pub struct Choices {
    /// With those that only the host uses.
    pub secrets: Vec<secrets::Secret>,
    pub rules: Vec<Rule>,
}

impl Gateway {
    pub async fn belongings(&self, machine: &MachineId, is_for_an_admin: bool) -> Result<Choices, Error> {
        let machine = machine.clone();
        let read = self.0.store.read(move |db| Ok((secrets::own(db, &machine)?, rules::policy(db, &machine)?.rules)));
        let (secrets, mut rules) = read.await?;
        rules.retain(|rule| rule.is_lasting() && rule.effect == Effect::Allow && rule.secret.is_none());
        rules.retain(|rule| is_for_an_admin || !rule.names_a_lan_service());
        Ok(Choices { secrets: secrets.into_iter().map(|sealed| sealed.secret).collect(), rules })
    }

    /// In the transaction that adds the machine `to`.
    pub fn copy_belongings(
        &self,
        db: &Connection,
        from: &MachineId,
        to: &MachineId,
        owner: &UserId,
        chosen: &Belongings,
    ) -> Result<(), Error> {
        let policy = rules::policy(db, from).map_err(store::Error::from)?;
        let secrets = secrets::own(db, from).map_err(store::Error::from)?;
        if let Some(name) =
            chosen.secrets.iter().find(|name| secrets.iter().all(|sealed| sealed.secret.name.as_str() != *name))
        {
            return Err(Error::NoSuchSecret(name.clone()));
        }
        if chosen.rules.iter().any(|id| policy.rules.iter().all(|rule| rule.id.as_str() != id)) {
            return Err(Error::NoSuchRule);
        }
        rules::set_mode(db, to, policy.mode).map_err(store::Error::from)?;
        for rule in policy.rules.into_iter().filter(Rule::is_lasting) {
            if rule.effect == Effect::Allow && !chosen.rules.iter().any(|id| id == rule.id.as_str()) {
                continue;
            }
            if rule.names_a_lan_service() && !chosen.is_for_an_admin {
                return Err(Invalid::from("only an admin can give an agent a service on the LAN").into());
            }
            rules::insert(db, to, &Rule { id: RuleId::random(), created_at: Time::now(), ..rule })
                .map_err(store::Error::from)?;
        }
        // Each keeps its placeholder, which the machine's files may have.
        for sealed in
            secrets.iter().filter(|sealed| chosen.secrets.iter().any(|name| name == sealed.secret.name.as_str()))
        {
            let value = self.seal(to, &sealed.secret, &self.unseal(from, sealed)?);
            secrets::insert(db, owner, to, &sealed.secret, &value).map_err(store::Error::from)?;
        }
        Ok(())
    }
}
