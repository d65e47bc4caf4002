//! Making, changing and deleting agents, with all that belongs to each.

use std::sync::Arc;

use agent::{Agent, Changes, Error, NewRepository, RepositoryUrl, run_to_end};
use approval::Approvals;
use base::amounts::count;
use base::ids::{ConversationId, Invalid, Name, UserId};
use browser::Browsers;
use connection::{Connections, Service, SshHost};
use conversation::event::{Channel, Sender};
use conversation::{Conversations, Files, State, log};
use gateway::{Binding, Destination, Effect, Gateway, Level, Pattern, Rule, rules};
use machine::{Machines, shared_volume};
use model::{Budget, Models};
use recall::Recall;
use rusqlite::Connection;
use store::{Sql, Store, value};
use tool::Registry;
use tool::mcp::McpServers;
use turn::acp::Harnesses;

/// The memory that a machine with a harness or a desktop has at first.
const LARGER_MIB: u32 = 2048;

/// The secret that a repository's token becomes.
const TOKEN_SECRET: &str = "GIT_TOKEN";

#[derive(Clone)]
pub struct Roster {
    parts: Arc<RosterParts>,
    /// Held while an agent is edited.
    edits: Arc<tokio::sync::Mutex<()>>,
}

pub struct RosterParts {
    pub store: Store,
    pub conversations: Conversations,
    pub approvals: Approvals,
    pub recall: Recall,
    pub files: Files,
    pub registry: Registry,
    pub mcp: McpServers,
    pub harnesses: Harnesses,
    pub browsers: Browsers,
    pub connections: Connections,
    pub gateway: Gateway,
    pub machines: Machines,
    pub models: Models,
}

impl Roster {
    pub fn new(parts: RosterParts) -> Self {
        Self { parts: Arc::new(parts), edits: Arc::default() }
    }

    pub async fn create(&self, owner: &UserId, name: Name, changes: Changes) -> Result<Agent, Error> {
        self.create_with(owner, name, changes, |_, _| Ok(())).await
    }

    /// `also` runs in the transaction that adds the agent.
    pub async fn create_with(
        &self,
        owner: &UserId,
        name: Name,
        mut changes: Changes,
        also: fn(&Connection, &Agent) -> rusqlite::Result<()>,
    ) -> Result<Agent, Error> {
        if let Some(start) = changes.start {
            changes.instructions =
                Some(format!("{}\n{}", start.instructions(), changes.instructions.unwrap_or_default()));
        }
        self.check(owner, &changes).await?;
        let mut agent = Agent::new(owner.clone(), name);
        changes.apply(&mut agent)?;
        self.parts.harnesses.check_harness(&agent, None).await?;
        let repository = changes.repository.take();
        agent.repository = repository.as_ref().map(|repository| repository.url.clone());
        let mut settings = machine::Settings::default();
        agent.system = changes.system.unwrap_or_default();
        if agent.harness.is_some() || agent.system.is_desktop() {
            settings.memory_mib = LARGER_MIB.min(self.parts.machines.memory_budget_mib()).max(settings.memory_mib);
        }
        let usual = settings;
        let settings = usual.with(&changes.machine)?;
        self.parts.machines.check_size(&agent.owner, &usual, &settings).await?;

        let new = agent.clone();
        let write = self.parts.store.try_write(move |db| {
            insert(db, &new, &settings)?;
            also(db, &new)?;
            tool::skills::enable_shipped(db, &new)?;
            rules::set_mode(db, &new.machine, changes.egress.unwrap_or_default())?;
            Ok(changes.store_powers(db, &new.id)?)
        });
        agent.powers = write.await.map_err(|error| name_clash(error, &agent.name))?;
        let agent = self.parts.store.read(move |db| Ok(agent::table::get(db, &agent.id)?.unwrap_or(agent))).await?;
        if let Some(repository) = repository
            && let Err(error) = self.clone_repository(&agent, repository).await
        {
            self.delete(agent).await?;
            return Err(error);
        }
        Ok(agent)
    }

    pub async fn update(&self, agent: Agent, changes: Changes) -> Result<Agent, Error> {
        // Each edit starts from what the one before it has left, or one of two that came together would be lost.
        let _editing = self.edits.lock().await;
        let id = agent.id.clone();
        let mut agent = self.parts.store.read(move |db| agent::table::get(db, &id)).await?.unwrap_or(agent);
        self.check(&agent.owner, &changes).await?;
        let before = self.parts.machines.status(&agent.machine).await?.settings;
        let settings = before.with(&changes.machine)?;
        self.parts.machines.check_size(&agent.owner, &before, &settings).await?;
        if let Some(size_mib) = self.parts.machines.disk_mib(&agent.machine) {
            settings.spares_disks_of(&before, size_mib)?;
        }
        if changes.start.is_some() {
            return Err(Error::Invalid("a start is chosen when an agent is created. Change its instructions instead"));
        }
        if changes.repository.is_some() {
            return Err(Error::Invalid(
                "a repository is given when an agent is created. Ask the agent to clone another",
            ));
        }
        if changes.system.is_some_and(|system| system != agent.system) {
            return Err(Error::Invalid(
                "a machine gets another system by being rebuilt: `ingle machine rebuild --system`",
            ));
        }
        let old_agent = agent.clone();
        changes.apply(&mut agent)?;
        self.parts.harnesses.check_harness(&agent, Some(&old_agent)).await?;

        let changed = agent.clone();
        let egress = changes.egress;
        let update = self.parts.conversations.try_write(move |db| {
            agent::table::update(db, &changed)?;
            agent::access::require_distinct_name(db, &changed)?;
            let id = changed.id;
            if changed.model.is_some() {
                for conversation in log::unfinished(db, State::Waiting, Some(&id))? {
                    db.append(&conversation, &[])?;
                }
            }
            for conversation in log::unfinished(db, State::Working, Some(&id))? {
                db.wake(&conversation);
            }
            Ok(changes.store_powers(db, &id)?)
        });
        agent.powers = update.await.map_err(|error| name_clash(error, &agent.name))?;
        if settings == before {
            self.parts.machines.refresh(&agent.machine);
        } else {
            self.parts.machines.configure(&agent.machine, settings).await?;
        }
        match egress {
            Some(mode) => self.parts.gateway.set_mode(&agent.machine, mode).await?,
            None => self.parts.approvals.settle_approvals(agent.clone()).await?,
        }
        Ok(agent)
    }

    /// Removes the agent with its conversations, its memory, its files and its machine. Its usage stays on record.
    pub async fn delete(&self, agent: Agent) -> Result<(), Error> {
        let roster = self.clone();
        run_to_end(async move { roster.remove(agent).await }).await
    }

    async fn remove(&self, agent: Agent) -> Result<(), Error> {
        let id = agent.id.clone();
        let working = self.parts.store.read(move |db| log::unfinished(db, State::Working, Some(&id))).await?;
        self.stop_turns(&working).await;

        let id = agent.id.clone();
        let machine = agent.machine.clone();
        let owner = agent.owner.clone();
        let name = agent.name.clone();
        let delete = self.parts.conversations.write(move |db| {
            db.withdraw_news_of(None, &id)?;
            Budget::remove(db, id.as_str())?;
            audit::forget_agent(db, &owner, &name, &machine)?;
            connection::table::remove_mcp_sign_ins(db, &machine)?;
            db.run("DELETE FROM agents WHERE id = ?", [id])?;
            machine::record::delete(db, &machine)
        });
        delete.await?;
        self.parts.browsers.revoke_all(&agent.machine).await;
        self.parts.mcp.sessions().end(&agent.id, None);
        self.parts.machines.discard(&agent.machine).await;
        self.parts.recall.remove_memory(&agent).await?;
        self.parts.files.remove_all(&agent.id).await?;
        Ok(self.parts.store.erase_deleted().await?)
    }

    /// Ends all of its turns, as its user's Stop would.
    pub async fn stop_all(&self, agent: &Agent) -> Result<(), Error> {
        let id = agent.id.clone();
        let unfinished = self.parts.store.read(move |db| log::working_or_waiting(db, &id)).await?;
        self.stop_turns(&unfinished).await;
        Ok(())
    }

    async fn stop_turns(&self, conversations: &[ConversationId]) {
        futures_util::future::join_all(conversations.iter().map(|id| self.parts.conversations.stop(id))).await;
    }

    /// Lets a new agent reach the repository, and clones that in a conversation, where a failure can be seen and mended.
    async fn clone_repository(&self, agent: &Agent, NewRepository { url, token }: NewRepository) -> Result<(), Error> {
        match url.ssh_host() {
            Some(_) if token.is_some() => {
                return Err(Error::Invalid("a repository over SSH takes a key, and no token"));
            }
            Some(host) => self.grant_ssh_key(agent, &host).await?,
            None => self.allow_web_repository(agent, &url, token).await?,
        }
        let name =
            url.as_str().trim_end_matches('/').trim_end_matches(".git").rsplit(['/', ':']).next().unwrap_or_default();
        let sender = Sender::new(agent.owner.clone(), Channel::Ingle);
        let message = format!("!{}", url.command()).as_str().into();
        self.parts.conversations.begin_titled(agent, sender, message, &format!("Clone {name}")).await?;
        Ok(())
    }

    async fn allow_web_repository(
        &self,
        agent: &Agent,
        url: &RepositoryUrl,
        token: Option<String>,
    ) -> Result<(), Error> {
        let destination = url::Url::parse(url.as_str()).ok().and_then(|url| Destination::of_url(&url));
        let hosts = Pattern::around(&destination.ok_or(Error::Invalid("the repository has no host"))?);
        // An address on the LAN is for an admin to allow, as the clone will say.
        let _ = self.parts.gateway.add_rule(&agent.machine, Rule::new(Effect::Allow, hosts.clone())).await;
        if let Some(token) = token {
            let binding = Binding::for_hosts(vec![hosts]);
            self.parts
                .gateway
                .set_secret(&agent.owner, &agent.machine, TOKEN_SECRET.parse()?, &token.into(), binding)
                .await?;
        }
        Ok(())
    }

    /// Grants the first of the owner's connections that has a key for the host.
    async fn grant_ssh_key(&self, agent: &Agent, wanted: &SshHost) -> Result<(), Error> {
        let is_wanted = |host: &SshHost| host.user == wanted.user && host.destination() == wanted.destination();
        for connection in self.parts.connections.list(&agent.owner).await? {
            if matches!(&connection.settings.service, Service::Ssh { hosts, .. } if hosts.iter().any(is_wanted)) {
                return Ok(self.parts.connections.grant(&connection, &agent.machine, Level::Ask).await?);
            }
        }
        let advice =
            format!("Add one under Connections, or with `ingle connection add NAME --kind ssh --host {wanted}`");
        Err(Invalid(format!("you have no SSH key for {wanted}. {advice}")).into())
    }

    async fn check(&self, owner: &UserId, changes: &Changes) -> Result<(), Error> {
        changes.check()?;
        for model in changes.models() {
            self.parts.models.provider(owner, model.provider()).await?;
        }
        for name in changes.tools.keys() {
            self.parts.registry.named(name)?;
        }
        Ok(())
    }
}

/// Adds an agent and its machine, unless its owner has as many as they may.
pub(crate) fn insert(db: &Connection, agent: &Agent, settings: &machine::Settings) -> Result<(), Error> {
    let Agent { owner, name, machine, harness, .. } = agent;
    if let Some(most) = limit_reached(db, owner)? {
        let why =
            format!("you may have at most {}. Delete one, or ask an admin for more", count(most as usize, "agent"));
        return Err(Invalid(why).into());
    }
    machine::record::insert(db, machine, owner, name, agent.system.into(), settings)?;
    if let Some(harness) = harness {
        shared_volume::give(db, machine, harness)?;
    }
    agent::table::insert(db, agent)?;
    agent::access::require_distinct_name(db, agent)
}

/// Returns the user's limit on agents, if they have reached it.
fn limit_reached(db: &Connection, owner: &UserId) -> rusqlite::Result<Option<u32>> {
    let sql = "SELECT most_agents FROM users
        WHERE id = ?1 AND most_agents <= (SELECT count(*) FROM agents WHERE owner_id = ?1)";
    db.first(sql, [owner], value)
}

pub(crate) fn name_clash(error: Error, name: &Name) -> Error {
    match error {
        Error::Store(error) if error.is_duplicate() => Error::AgentExists(name.clone()),
        error => error,
    }
}
