//! Skills: folders of instructions and scripts, in the Agent Skills format.
//!
//! A user has one library. An agent gets a copy of a skill when the user enables it, so what it has is what was reviewed,
//! whatever the library or a new Ingle has since.

mod collection;
mod manifest;
mod package;
mod proposal;

use agent::{Agent, Agents, Error};
use base::ids::{Digest, Invalid, UserId};
use base::sys::blocking;
use gateway::{Gateway, Initiative};
use machine::Machines;
use machine::volume::{self, VolumeFile};
use rusqlite::{Connection, Row, params};
use serde::{Deserialize, Serialize};
use store::{Sql, Store, value};
use unicode_normalization::UnicodeNormalization;
use upload::{NOT_UTF8, Refused, nothing_usable};
use url::Url;

pub use self::collection::{Collection, is_tool_data};
use self::collection::{LIBRARY_FULL, NOTHING_ADDED};
pub use self::package::{LARGEST_SKILL, MANIFEST, MOST_FILES, Package, TOO_LARGE};
pub use self::proposal::{ProposalLibrary, SkillPropose};

pub const LARGEST_UPLOAD: usize = 32 << 20;
pub const MOST_KEPT: usize = 200;
pub const MOST_ENABLED: u32 = 50;

#[derive(rust_embed::Embed)]
#[folder = "../../assets/skills"]
struct Shipped;

#[derive(Debug, Clone, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Skill {
    pub name: String,
    pub description: String,
    /// Of its files, as they are in the library.
    pub digest: Digest,
    /// It comes with Ingle.
    pub shipped: bool,
    /// The digest of the version that this agent has, if it has one.
    pub enabled: Option<Digest>,
}

impl Skill {
    pub fn has_changed(&self) -> bool {
        self.enabled.as_ref().is_some_and(|enabled| *enabled != self.digest)
    }
}

/// What came of adding skills.
#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = SkillsReport)]
pub struct Report {
    pub added: Vec<Skill>,
    /// Skills, and files of skills, that were left out.
    pub refused: Vec<Refused>,
    /// Files that are not valid UTF-8. Their bytes are kept, but some of their characters can't be read.
    pub not_utf8: Vec<String>,
    /// What else there is to know, in sentences.
    pub notes: Vec<String>,
}

impl Report {
    pub fn words(&self) -> String {
        format!("Added {}.", self.added.iter().map(|skill| skill.name.as_str()).collect::<Vec<_>>().join(", "))
    }

    /// How much is missing or can't be read, if anything.
    pub fn shortfall(&self) -> Option<String> {
        upload::shortfall(self.refused.len(), self.not_utf8.len())
    }

    /// For the user: everything that did not go as asked, the losses first.
    pub fn remarks(&self) -> Vec<String> {
        let not_utf8 = self.not_utf8.iter().map(|path| format!("{path} {NOT_UTF8}"));
        self.refused.iter().map(Refused::words).chain(not_utf8).chain(self.notes.iter().cloned()).collect()
    }
}

fn shipped() -> impl Iterator<Item = Package> {
    Shipped::iter().filter_map(|manifest| {
        let folder = manifest.strip_suffix(MANIFEST)?;
        let file = |name: std::borrow::Cow<str>| {
            let (path, content) = (name.strip_prefix(folder)?.to_owned(), Shipped::get(&name)?.data.into_owned());
            Some(VolumeFile { path, is_executable: false, content })
        };
        Package::new(Shipped::iter().filter_map(file).collect(), "").ok()
    })
}

pub fn is_shipped(name: &str) -> bool {
    Shipped::get(&format!("{name}/{MANIFEST}")).is_some()
}

/// The user's own comes before a shipped one of its name.
fn files_of(db: &Connection, owner: &UserId, name: &str) -> rusqlite::Result<Option<Vec<VolumeFile>>> {
    let sql = "SELECT path, is_executable, content FROM skill_files JOIN skills ON id = skill_id WHERE owner_id = ? AND name = ?";
    let mut own = db.all(sql, params![owner, name], VolumeFile::parse)?;
    if own.is_empty() {
        return Ok(shipped().find(|package| package.name == name).map(|package| package.files));
    }
    package::sort(&mut own);
    Ok(Some(own))
}

/// Puts a skill in the user's library, in place of any that has its name.
fn store_package(db: &Connection, owner: &UserId, package: &Package) -> rusqlite::Result<()> {
    db.run("DELETE FROM skills WHERE owner_id = ? AND name = ?", params![owner, package.name])?;
    let sql = "INSERT INTO skills (id, owner_id, name, description, digest) VALUES (NULL, ?, ?, ?, ?)";
    db.run(sql, params![owner, package.name, package.description, package.digest()])?;
    let id = db.last_insert_rowid();
    for VolumeFile { path, is_executable, content } in &package.files {
        let sql = "INSERT INTO skill_files (skill_id, path, is_executable, content) VALUES (?, ?, ?, ?)";
        db.run(sql, params![id, path, is_executable, content])?;
    }
    Ok(())
}

/// It changes nothing if it refuses.
fn enable(db: &Connection, agent: &Agent, package: &Package) -> Result<(), Error> {
    let sql = "SELECT count(*) FROM enabled_skills WHERE agent_id = ? AND name != ?";
    if db.first(sql, params![agent.id, package.name], value)? >= Some(MOST_ENABLED) {
        return Err(Error::Invalid("an agent can have 50 skills"));
    }
    db.run(
        "REPLACE INTO enabled_skills (agent_id, name, description, digest) VALUES (?, ?, ?, ?)",
        params![agent.id, package.name, package.description, package.digest()],
    )?;
    Ok(volume::set_folder(db, &agent.machine, &package.name, &package.files)?)
}

/// Gives a new agent the skills that come with Ingle, but for any whose name its owner has given to one of their own.
pub fn enable_shipped(db: &Connection, agent: &Agent) -> rusqlite::Result<()> {
    for package in shipped() {
        let sql = "INSERT INTO enabled_skills (agent_id, name, description, digest) SELECT ?1, ?2, ?3, ?4
            WHERE NOT EXISTS (SELECT 1 FROM skills WHERE owner_id = ?5 AND name = ?2)";
        if db.run(sql, params![agent.id, package.name, package.description, package.digest(), agent.owner])? > 0 {
            volume::set_folder(db, &agent.machine, &package.name, &package.files)?;
        }
    }
    Ok(())
}

/// A folder on GitHub stands for its repository's zip file, and the path of that folder in it.
fn archive_of(url: &Url) -> Option<(Url, String)> {
    let parts: Vec<_> = url.path_segments()?.filter(|part| !part.is_empty()).collect();
    let (owner, repository, branch, path) = match parts[..] {
        _ if url.host_str() != Some("github.com") => return None,
        [owner, repository] => (owner, repository.trim_end_matches(".git"), "HEAD", &[][..]),
        [owner, repository, "blob", branch, ref path @ .., file] if file.eq_ignore_ascii_case(MANIFEST) => {
            (owner, repository, branch, path)
        }
        [owner, repository, "tree", branch, ref path @ ..] => (owner, repository, branch, path),
        _ => return None,
    };
    let path = percent_encoding::percent_decode_str(&path.join("/")).decode_utf8_lossy().into_owned();
    Some((url.join(&format!("/{owner}/{repository}/archive/{branch}.zip")).ok()?, path))
}

#[derive(Clone)]
pub struct Skills {
    pub store: Store,
    pub agents: Agents,
    pub gateway: Gateway,
    pub machines: Machines,
}

impl Skills {
    /// The whole library, by name.
    pub async fn skills(&self, agent: &Agent) -> Result<Vec<Skill>, Error> {
        let owner = agent.owner.clone();
        let id = agent.id.clone();
        let read = self.store.read(move |db| {
            let parse = |row: &Row| {
                row.try_into().map(|(name, description, digest)| Skill {
                    name,
                    description,
                    digest,
                    shipped: false,
                    enabled: None,
                })
            };
            let mut all = db.all("SELECT name, description, digest FROM skills WHERE owner_id = ?", [owner], parse)?;
            for package in shipped() {
                let digest = package.digest();
                let Package { name, description, .. } = package;
                all.push(Skill { name, description, digest, shipped: true, enabled: None });
            }
            all.sort_by(|one, other| one.name.cmp(&other.name));
            all.dedup_by(|later, earlier| later.name == earlier.name);
            for skill in &mut all {
                let sql = "SELECT digest FROM enabled_skills WHERE agent_id = ? AND name = ?";
                skill.enabled = db.first(sql, params![id, skill.name], value)?;
            }
            Ok(all)
        });
        Ok(read.await?)
    }

    /// Returns a skill with its files, for review.
    pub async fn skill(&self, agent: &Agent, name: &str) -> Result<(Skill, Vec<VolumeFile>), Error> {
        // macOS keeps an accent apart from its letter, in a name that comes from a folder's.
        let name: String = name.nfc().collect();
        let owner = agent.owner.clone();
        let wanted = name.clone();
        let skill = self.skills(agent).await?.into_iter().find(|skill| skill.name == name);
        let found = skill.zip(self.store.read(move |db| files_of(db, &owner, &wanted)).await?);
        let (skill, files) = found.ok_or(Error::NoSuchSkill(name))?;
        Ok((Skill { digest: package::digest_of(&files), ..skill }, files))
    }

    /// Puts the skills in a zip file or a `SKILL.md` in the library. None is enabled. It fails if none can be added,
    /// or if one differs from a skill of the same name and `may_replace` is false.
    /// For `name` and `within`, see [`Collection::read`].
    pub async fn add_skills(
        &self,
        agent: &Agent,
        upload: Vec<u8>,
        name: String,
        within: String,
        may_replace: bool,
    ) -> Result<Report, Error> {
        let found = blocking(move || Ok(Collection::read(&upload, &name, &within))).await??;
        let (with_ingle, own): (Vec<_>, Vec<_>) =
            self.skills(agent).await?.into_iter().partition(|skill| skill.shipped);
        let mut replaced = Vec::new();
        for package in &found.packages {
            if own.iter().any(|skill| skill.name == package.name && skill.digest != package.digest()) {
                replaced.push(package.name.clone());
            }
        }
        if !may_replace && !replaced.is_empty() {
            return Err(Error::WouldReplaceSkills(replaced));
        }
        let mut room = MOST_KEPT.saturating_sub(own.len());
        let mut packages = Vec::new();
        let mut refused = found.refused;
        for package in found.packages {
            if own.iter().any(|skill| skill.name == package.name) {
                packages.push(package);
            } else if room > 0 {
                room -= 1;
                packages.push(package);
            } else {
                refused.push(Refused::new(&package.name, LIBRARY_FULL));
            }
        }
        if packages.is_empty() {
            return Err(nothing_usable(NOTHING_ADDED, &refused).into());
        }
        let names: Vec<_> = packages.iter().map(|package| package.name.clone()).collect();
        let owner = agent.owner.clone();
        let write = self.store.write(move |db| {
            for package in &packages {
                store_package(db, &owner, package)?;
            }
            Ok(())
        });
        write.await?;
        let added = self.skills(agent).await?.into_iter().filter(|skill| names.contains(&skill.name)).collect();
        let mut notes = found.remarks;
        for skill in with_ingle.iter().filter(|skill| names.contains(&skill.name)) {
            notes.push(format!(
                "{} takes the place of the skill that comes with Ingle, until you remove it.",
                skill.name
            ));
        }
        Ok(Report { added, refused, not_utf8: found.not_utf8, notes })
    }

    /// Adds skills from the address of a zip file, a `SKILL.md`, or a repository or folder on GitHub. The agent's rules can forbid it.
    pub async fn import_skills(&self, agent: &Agent, url: &str, may_replace: bool) -> Result<Report, Error> {
        let url = Url::parse(url.trim()).map_err(|_| Error::Invalid("give an address that starts with https://"))?;
        let name = percent_encoding::percent_decode_str(url.path()).decode_utf8_lossy().into_owned();
        let (url, within) = archive_of(&url).unwrap_or((url, String::new()));
        let fetched = self
            .gateway
            .fetch(&agent.machine, url, Initiative::User, LARGEST_UPLOAD)
            .await
            .map_err(|error| Invalid(error.to_string()))?;
        match fetched.status {
            status if !status.is_success() => Err(Invalid(format!("that address answers {status}")).into()),
            _ if fetched.is_cut => Err(Error::TooLarge(LARGEST_UPLOAD as u64)),
            _ => self.add_skills(agent, fetched.content, name, within, may_replace).await,
        }
    }

    /// Gives the agent a copy of a skill. With `reviewed`, it fails unless the library still has that version.
    pub async fn enable_skill(&self, agent: &Agent, name: &str, reviewed: Option<Digest>) -> Result<(), Error> {
        let (skill, files) = self.skill(agent, name).await?;
        let own = agent.clone();
        if reviewed.is_some_and(|digest| digest != skill.digest) {
            return Err(Error::Invalid("the skill has changed since you looked at it. Review it again"));
        }
        if skill.enabled.as_ref() == Some(&skill.digest) {
            return Ok(());
        }
        let package =
            Package { name: skill.name, description: skill.description, files, is_description_borrowed: false };
        let write = self.store.try_write(move |db| enable(db, &own, &package));
        write.await?;
        self.machines.volume_changed(&agent.machine);
        Ok(())
    }

    /// The agent's own copy of a skill, which the library may have a later version of.
    pub async fn enabled_files(&self, agent: &Agent, name: &str) -> Result<Vec<VolumeFile>, Error> {
        let (machine, name) = (agent.machine.clone(), name.to_owned());
        Ok(self.store.read(move |db| volume::folder(db, &machine, &name)).await?)
    }

    /// The name and the digest of each skill that a user has added.
    pub async fn own_skills(&self, owner: &UserId) -> Result<Vec<(String, Digest)>, Error> {
        let owner = owner.clone();
        let sql = "SELECT name, digest FROM skills WHERE owner_id = ?";
        Ok(self.store.read(move |db| db.all(sql, [owner], |row| row.try_into())).await?)
    }

    /// For a skill that comes with an imported agent. If the library has one of that name, that stays as it is.
    pub async fn adopt(&self, agent: &Agent, package: Package, is_enabled: bool) -> Result<(), Error> {
        let own = agent.clone();
        let write = self.store.try_write(move |db| {
            if files_of(db, &own.owner, &package.name)?.is_none() {
                let kept = db.first("SELECT count(*) FROM skills WHERE owner_id = ?", [&own.owner], value::<u32>)?;
                if kept >= Some(MOST_KEPT as u32) {
                    return Err(Error::Invalid(LIBRARY_FULL));
                }
                store_package(db, &own.owner, &package)?;
            }
            if is_enabled { enable(db, &own, &package) } else { Ok(()) }
        });
        write.await?;
        self.machines.volume_changed(&agent.machine);
        Ok(())
    }

    pub async fn disable_skill(&self, agent: &Agent, name: &str) -> Result<(), Error> {
        let (Skill { name, .. }, _) = self.skill(agent, name).await?;
        let own = agent.clone();
        let write = self.store.write(move |db| {
            let had_it =
                db.run("DELETE FROM enabled_skills WHERE agent_id = ? AND name = ?", params![own.id, name])? > 0;
            if had_it {
                volume::set_folder(db, &own.machine, &name, &[])?;
            }
            Ok(had_it)
        });
        if write.await? {
            self.machines.volume_changed(&agent.machine);
        }
        Ok(())
    }

    /// Removes a skill from the library, and so from every agent of the user's.
    pub async fn remove_skill(&self, agent: &Agent, name: &str) -> Result<(), Error> {
        let (skill, _) = self.skill(agent, name).await?;
        if skill.shipped {
            return Err(Error::Invalid("that skill comes with Ingle. It can be disabled, but not removed"));
        }
        for other in self.agents.owned_by(&agent.owner).await?.iter().filter(|other| !other.skills.is_empty()) {
            self.disable_skill(other, name).await?;
        }
        let values = (agent.owner.clone(), skill.name);
        Ok(self
            .store
            .write(move |db| db.run("DELETE FROM skills WHERE owner_id = ? AND name = ?", values))
            .await
            .map(drop)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_shipped_skill_is_valid() {
        assert_eq!(
            shipped().map(|package| package.name).collect::<Vec<_>>(),
            ["charts", "inbox-triage", "morning-briefing", "research", "watch-for-changes"]
        );
    }

    #[test]
    fn a_page_on_github_stands_for_its_archive() {
        let archive =
            |url: &str| archive_of(&url.parse().unwrap()).map(|(url, within)| format!("{} {within}", url.path()));
        assert_eq!(archive("https://github.com/o/r.git").unwrap(), "/o/r/archive/HEAD.zip ");
        assert_eq!(archive("https://github.com/o/r/tree/main/skills/a/").unwrap(), "/o/r/archive/main.zip skills/a");
        assert_eq!(archive("https://github.com/o/r/blob/v1/a/SKILL.md").unwrap(), "/o/r/archive/v1.zip a");
        assert_eq!(archive("https://example.com/o/r"), None);
    }
}
