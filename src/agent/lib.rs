//! The agents themselves: what each one is, its settings, and whose it is. It knows nothing of conversations.
//!
//! A request can get an [`Agent`] only through [`access`], so holding one is the right to use it.

pub mod access;
mod error;
pub mod powers;
mod repository;
mod settings;
mod start;
pub mod table;

use base::ids::{AgentId, MachineId, Name, UserId};
use base::sys::{spawn, zone_or_host};
use jiff::tz::TimeZone;
use machine::image::System;
use model::{Account, ModelRef};
use store::{Store, Time};

pub use self::access::Person;
pub use self::error::Error;
pub use self::powers::{Permission, Powers};
pub use self::repository::{NewRepository, RepositoryUrl};
pub use self::settings::{Autonomy, BUILTIN, Changes, LONGEST_INSTRUCTIONS, Settings};
pub use self::start::Start;

#[derive(Debug, Clone)]
pub struct Agent {
    pub id: AgentId,
    pub owner: UserId,
    pub name: Name,
    pub instructions: String,
    pub model: Option<ModelRef>,
    pub machine: MachineId,
    pub system: System,
    pub created_at: Time,
    pub powers: Powers,
    pub settings: Settings,
    /// With none, it has the built-in one.
    pub harness: Option<Name>,
    /// What its workspace was started from.
    pub repository: Option<RepositoryUrl>,
    /// A line for each that is enabled, with its name and its description.
    pub skills: String,
    /// A line for each that it is granted, with its level and how to use it.
    pub connections: String,
    /// Its owner, and then those whom it is shared with.
    pub people: Vec<Person>,
    /// Whom it is working for: the user who looked it up, or who asked for its turn. Otherwise its owner.
    pub person: UserId,
}

impl Agent {
    /// With the default for every setting. It is not stored yet.
    pub fn new(owner: UserId, name: Name) -> Self {
        Self {
            id: AgentId::random(),
            person: owner.clone(),
            owner,
            name,
            instructions: String::new(),
            model: None,
            machine: MachineId::random(),
            system: System::default(),
            created_at: Time::now(),
            powers: Powers::default(),
            settings: Settings::default(),
            harness: None,
            repository: None,
            skills: String::new(),
            connections: String::new(),
            people: Vec::new(),
        }
    }

    /// That of the person whom it is working for.
    pub fn time_zone(&self) -> TimeZone {
        zone_or_host(self.person_with(&self.person).and_then(|person| person.time_zone.as_deref()))
    }

    pub fn time_zone_name(&self) -> String {
        self.time_zone().iana_name().unwrap_or("UTC").to_owned()
    }

    pub fn account(&self) -> Account {
        let person = self.is_shared().then(|| self.person.clone());
        Account { owner: self.owner.clone(), agent: self.id.clone(), person }
    }
}

/// Runs `work` in a task of its own, so that a client that hangs up can't leave it half done.
pub fn run_to_end<T: Send + 'static>(
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> impl Future<Output = Result<T, Error>> {
    let task = spawn(work);
    async move { task.await.unwrap_or(Err(Error::Interrupted)) }
}

/// Looks agents up. `app::Roster` makes, changes and deletes them.
#[derive(Clone)]
pub struct Agents {
    store: Store,
}

impl Agents {
    pub fn new(store: Store) -> Self {
        Self { store }
    }

    pub async fn find(&self, user: &UserId, name: &str) -> Result<Agent, Error> {
        let (user, wanted) = (user.clone(), name.to_owned());
        let found = self.store.read(move |db| table::find(db, &user, &wanted)).await?;
        found.ok_or_else(|| Error::NoSuchAgent(name.to_owned()))
    }

    pub async fn get_for(&self, user: &UserId, id: &AgentId) -> Result<Agent, Error> {
        let (user, wanted) = (user.clone(), id.clone());
        self.store
            .read(move |db| table::get_for(db, &user, &wanted))
            .await?
            .ok_or_else(|| Error::NoSuchAgent(id.to_string()))
    }

    /// The user's own, and those that are shared with them, by name.
    pub async fn list(&self, user: &UserId, offset: u32, limit: u32) -> Result<Vec<Agent>, Error> {
        let user = user.clone();
        Ok(self.store.read(move |db| table::list(db, &user, offset, limit)).await?)
    }

    /// By name.
    pub async fn owned_by(&self, owner: &UserId) -> Result<Vec<Agent>, Error> {
        let owner = owner.clone();
        Ok(self.store.read(move |db| table::owned_by(db, &owner)).await?)
    }

    /// With those whose owners are disabled.
    pub async fn shared_with(&self, user: &UserId) -> Result<Vec<Agent>, Error> {
        let user = user.clone();
        Ok(self.store.read(move |db| table::shared_with(db, &user)).await?)
    }

    /// For what the agent's owner has set up to act for them.
    pub async fn get(&self, id: &AgentId) -> Result<Agent, Error> {
        let wanted = id.clone();
        self.store.read(move |db| table::get(db, &wanted)).await?.ok_or_else(|| Error::NoSuchAgent(id.to_string()))
    }

    /// `None` for a browser's machine, and if the database fails.
    pub async fn with_machine(&self, machine: &MachineId) -> Option<Agent> {
        let machine = machine.clone();
        let read = self.store.read(move |db| table::with_machine(db, &machine));
        read.await.inspect_err(|error| tracing::error!("{error}")).ok()?
    }
}
