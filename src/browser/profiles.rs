//! The `profiles` and `profile_grants` tables.

use std::str::FromStr;

use base::ids::{Invalid, MachineId, Name, UserId, text_type};
use base::sys::spawn;
use gateway::{Host, Level, Mode, rules};
use machine::image::Recipe;
use machine::{Settings, record};
use rusqlite::{Connection, Row, params};
use serde::{Deserialize, Serialize};
use store::{Json, Sql, Time, value};

use super::jar::{self, Contents, Site};
use super::{Browsers, Ending, Error, Holder, Result};

const MOST_PROFILES: usize = 20;
const MOST_SITES: usize = 100;
const MEMORY_MIB: u32 = 1536;

/// A host, with all those under it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(try_from = "String")]
pub struct SiteName(String);

text_type!(SiteName);

impl FromStr for SiteName {
    type Err = Invalid;

    /// It also takes an address, as it is pasted.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        let url = url::Url::parse(text).ok().filter(|_| text.contains("://"));
        let host = url
            .as_ref()
            .and_then(url::Url::host_str)
            .unwrap_or(text.trim_start_matches(['*', '.']).trim_end_matches('/'));
        let host = host
            .parse::<Host>()
            .map_err(|_| Invalid(format!("{text} is not the name of a site, such as example.com")))?
            .to_string();
        Ok(Self(host))
    }
}

impl SiteName {
    pub fn covers(&self, host: &str) -> bool {
        host.strip_suffix(&self.0).is_some_and(|before| before.is_empty() || before.ends_with('.'))
    }
}

#[derive(Clone)]
pub struct Profile {
    pub name: Name,
    pub(super) owner: UserId,
    pub(super) machine: MachineId,
    /// If there are any, agents may open pages only on these.
    pub only_sites: Vec<SiteName>,
    /// The machines of the agents that it is granted to.
    pub grantees: Vec<(MachineId, Level)>,
    /// Those that have something stored in it.
    pub sites: Vec<Site>,
    pub created_at: Time,
}

/// What is `None` stays as it is.
#[derive(Default)]
pub struct ProfileChanges {
    pub only_sites: Option<Vec<SiteName>>,
    /// The caller sees to it that these are the owner's. With no level, a grant keeps the one that it has, or is `ask`.
    pub grantees: Option<Vec<(MachineId, Option<Level>)>>,
}

impl ProfileChanges {
    fn check(&self) -> Result<(), Invalid> {
        let fits = self.only_sites.as_ref().is_none_or(|sites| sites.len() <= MOST_SITES);
        if fits { Ok(()) } else { Err(Invalid(format!("a profile can be limited to at most {MOST_SITES} sites"))) }
    }
}

fn all(db: &Connection, owner: &UserId) -> rusqlite::Result<Vec<Profile>> {
    let sql = "SELECT name, owner_id, machine_id, only_sites, contents, created_at FROM profiles
        WHERE owner_id = ? AND name IS NOT NULL ORDER BY name";
    db.all(sql, [owner], |row: &Row| {
        let (name, owner, machine, Json(only_sites), Json(Contents { sites, .. }), created_at) = row.try_into()?;
        Ok(Profile { name, owner, grantees: grantees(db, &machine)?, machine, only_sites, sites, created_at })
    })
}

fn grantees(db: &Connection, profile: &MachineId) -> rusqlite::Result<Vec<(MachineId, Level)>> {
    let sql = "SELECT machine_id, level FROM profile_grants WHERE profile = ? AND NOT is_suspended ORDER BY rowid";
    db.all(sql, [profile], |row: &Row| row.try_into().map(|(machine, Json(level))| (machine, level)))
}

fn level_among(grantees: &[(MachineId, Level)], agent: &MachineId) -> Option<Level> {
    grantees.iter().find(|(machine, _)| machine == agent).map(|(_, level)| *level)
}

impl Profile {
    pub fn level_of(&self, agent: &MachineId) -> Option<Level> {
        level_among(&self.grantees, agent)
    }
}

pub(super) fn only_sites(db: &Connection, profile: &MachineId) -> rusqlite::Result<Vec<SiteName>> {
    let sites = db.first("SELECT only_sites FROM profiles WHERE machine_id = ?", [profile], value)?;
    sites.map(|Json(sites)| sites).ok_or(rusqlite::Error::QueryReturnedNoRows)
}

impl Browsers {
    /// By name.
    pub async fn profiles(&self, owner: &UserId) -> Result<Vec<Profile>> {
        let owner = owner.clone();
        Ok(self.0.store.read(move |db| all(db, &owner)).await?)
    }

    pub async fn profile(&self, owner: &UserId, name: &str) -> Result<Profile> {
        let found =
            self.profiles(owner).await?.into_iter().find(|profile| profile.name.as_str().eq_ignore_ascii_case(name));
        found.ok_or_else(|| Error::NoSuchProfile(name.to_owned()))
    }

    pub async fn granted_to(&self, owner: &UserId, agent: &MachineId) -> Result<Vec<Profile>> {
        Ok(self.profiles(owner).await?.into_iter().filter(|profile| profile.level_of(agent).is_some()).collect())
    }

    pub async fn create_profile(&self, owner: &UserId, name: Name, changes: ProfileChanges) -> Result<Profile> {
        changes.check()?;
        self.insert_profile(owner, &MachineId::random(), Some(name.clone())).await?;
        self.change_profile(&self.profile(owner, name.as_str()).await?, changes).await
    }

    pub(super) async fn insert_profile(&self, owner: &UserId, machine: &MachineId, name: Option<Name>) -> Result<()> {
        // The pool puts it to sleep.
        let idle_after_seconds = u32::try_from(self.0.options.idle.as_secs()).unwrap_or(u32::MAX).saturating_add(3600);
        let memory_mib = MEMORY_MIB.min(self.0.machines.memory_budget_mib() / 2);
        let settings =
            Settings { idle_after_seconds, memory_mib, disk_mib: 4096, services: false, ..Settings::default() };
        let (owner, machine, hostname) = (owner.clone(), machine.clone(), "browser".parse()?);
        let insert = self.0.store.try_write(move |db| {
            let others = all(db, &owner)?;
            match &name {
                Some(name) if others.iter().any(|other| other.name.as_str().eq_ignore_ascii_case(name.as_str())) => {
                    return Err(Error::ProfileExists(name.clone()));
                }
                Some(_) if others.len() >= MOST_PROFILES => {
                    return Err(Invalid(format!("a user can have {MOST_PROFILES} browser profiles")).into());
                }
                _ => {}
            }
            record::insert(db, &machine, &owner, &hostname, Recipe::Browser, &settings)?;
            rules::set_mode(db, &machine, Mode::Listed)?;
            let sql = "INSERT INTO profiles (machine_id, owner_id, name, created_at) VALUES (?, ?, ?, ?)";
            db.run(sql, params![machine, owner, name, Time::now()])?;
            Ok(())
        });
        insert.await
    }

    /// An agent that loses its grant loses its lease.
    pub async fn change_profile(&self, profile: &Profile, changes: ProfileChanges) -> Result<Profile> {
        changes.check()?;
        let machine = profile.machine.clone();
        let change = self.0.store.write(move |db| {
            if let Some(mut sites) = changes.only_sites {
                sites.sort();
                sites.dedup();
                db.run("UPDATE profiles SET only_sites = ? WHERE machine_id = ?", params![Json(sites), machine])?;
            }
            let Some(wanted) = changes.grantees else { return Ok(()) };
            let before = grantees(db, &machine)?;
            db.run("DELETE FROM profile_grants WHERE profile = ? AND NOT is_suspended", [&machine])?;
            for (agent, level) in wanted {
                let level = level.or(level_among(&before, &agent)).unwrap_or_default();
                db.run(
                    "REPLACE INTO profile_grants (profile, machine_id, level) VALUES (?, ?, ?)",
                    params![machine, agent, Json(level)],
                )?;
            }
            Ok(())
        });
        change.await?;
        for lease in self.live(|lease| lease.0.machine == profile.machine) {
            if !self.may_use(&profile.machine, lease.0.holder.as_ref()).await {
                lease.end(Ending::Revoked).await;
            }
        }
        self.profile(&profile.owner, profile.name.as_str()).await
    }

    /// Removes a site's cookies and storage. This starts the browser, if it is asleep.
    pub async fn clear_site(&self, profile: &Profile, site: &SiteName) -> Result<()> {
        let was_leased = !self.live(|lease| lease.0.machine == profile.machine).is_empty();
        let lease = self.open_alone(profile).await?;
        let cleared = jar::clear(&self.0.store, &profile.machine, &lease.0.chromium, site).await;
        if !was_leased && lease.0.holder.is_none() {
            lease.end(Ending::Released).await;
        }
        cleared
    }

    /// With all that it holds.
    pub async fn delete_profile(&self, profile: Profile) -> Result<()> {
        let browsers = self.clone();
        // A task of its own, so that a client that hangs up can't leave its cookies on a disk that nobody can delete.
        let task = spawn(async move {
            for lease in browsers.live(|lease| lease.0.machine == profile.machine) {
                lease.end(Ending::Revoked).await;
            }
            browsers.discard(&profile.machine).await
        });
        task.await.map_err(|_| Error::Ended(Ending::Closing))?
    }

    pub(super) async fn grantees(&self, profile: &MachineId) -> Result<Vec<MachineId>> {
        let profile = profile.clone();
        Ok(self.0.store.read(move |db| grantees(db, &profile)).await?.into_iter().map(|(agent, _)| agent).collect())
    }

    pub(super) async fn level(&self, profile: &MachineId, agent: &MachineId) -> Result<Option<Level>> {
        let profile = profile.clone();
        Ok(level_among(&self.0.store.read(move |db| grantees(db, &profile)).await?, agent))
    }

    /// Whether `holder`, or the user if there is none, may use the profile. It is false if the database can't be read.
    pub(super) async fn may_use(&self, profile: &MachineId, holder: Option<&Holder>) -> bool {
        let sql = "SELECT ?2 IS NULL OR name IS NULL OR ?2 IN
            (SELECT machine_id FROM profile_grants WHERE profile = ?1 AND NOT is_suspended)
            FROM profiles WHERE machine_id = ?1";
        let values = (profile.clone(), holder.map(|holder| holder.machine.clone()));
        self.0.store.read(move |db| db.first(sql, values, value)).await.is_ok_and(|may| may == Some(true))
    }

    pub(super) async fn discard(&self, machine: &MachineId) -> Result<()> {
        self.0.machines.stop(machine).await;
        let id = machine.clone();
        self.0.store.write(move |db| record::delete(db, &id)).await?;
        self.0.machines.discard(machine).await;
        Ok(())
    }

    pub async fn discard_throwaways(&self) -> Result<()> {
        for machine in
            self.0.store.read(|db| db.all("SELECT machine_id FROM profiles WHERE name IS NULL", [], value)).await?
        {
            self.discard(&machine).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_site_is_read_as_it_is_pasted_and_covers_only_the_names_under_it() {
        for spelling in ["example.com", " Example.COM/", "*.example.com", "https://example.com:8443/a?b"] {
            let site: SiteName = spelling.parse().unwrap();
            assert!(site.covers("example.com") && site.covers("a.b.example.com"), "{spelling}");
            assert!(!site.covers("badexample.com") && !site.covers("example.com.evil.test"), "{spelling}");
        }
        assert!(!"www.example.com".parse::<SiteName>().unwrap().covers("mail.example.com"));
        assert!(["", "*", "a b", "example.com/path"].iter().all(|bad| bad.parse::<SiteName>().is_err()));
    }
}
