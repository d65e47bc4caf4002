//! Forks: a new agent with another's files, memory and conversation, as they are now or as they were at a restore point.
//!
//! Its files are made first, under ids that nothing uses yet, and one transaction then adds the agent. If that is cut off,
//! the next start removes the files.

use agent::{Agent, Error, run_to_end};
use base::ids::{AgentId, CloneId, ConversationId, Digest, Invalid, MachineId, Name, UserId};
use conversation::event::{Body, Seq};
use conversation::{Files, copying, log, turns};
use gateway::Belongings;
use machine::CloneError;
use memory::Origin;
use model::Budget;
use point::Point;
use rusqlite::{Connection, Row, params};
use store::{Sql, Time, value};
use tool::workspace;

use crate::roster;
use crate::undo::{Goal, Plan, Target, Undo, UndoParts};

pub struct NewFork {
    pub name: Name,
    /// With none, it starts from how things are now.
    pub from: Option<Target>,
    pub belongings: Belongings,
    /// The first thing that it is told, in its copy of the conversation.
    pub message: Option<Body>,
}

pub struct Forked {
    pub agent: Agent,
    pub conversation: Option<ConversationId>,
}

#[derive(Clone)]
pub struct Forks {
    pub undo: Undo,
    pub files: Files,
}

/// What a fork starts from.
struct Source {
    point: Option<Point>,
    /// With its last event that comes along.
    conversation: Option<(ConversationId, Seq)>,
    /// The turns after that, which the timeline may have all the same.
    later_turns: Vec<Origin>,
}

impl Forks {
    fn parts(&self) -> &UndoParts {
        self.undo.parts()
    }

    pub async fn fork(&self, agent: &Agent, new: NewFork) -> Result<Forked, Error> {
        let (forks, agent) = (self.clone(), agent.clone());
        run_to_end(async move { forks.make(&agent, new).await }).await
    }

    async fn make(&self, original: &Agent, new: NewFork) -> Result<Forked, Error> {
        let UndoParts { store, machines, recall, conversations, .. } = self.parts();
        let mut fork = original.clone();
        (fork.id, fork.machine) = (AgentId::random(), MachineId::random());
        fork.name = new.name;
        fork.people.truncate(1);
        fork.created_at = Time::now();
        let source = self.source(original, new.from).await?;
        machines.check_disk_quota(&fork.owner, machines.disk_bytes(&original.machine)).await?;

        let ids = (fork.id.clone(), fork.machine.clone());
        store.write(move |db| db.run("INSERT INTO unfinished_forks (agent_id, machine_id) VALUES (?, ?)", ids)).await?;
        let conversation = match self.copy(original, &fork, &source, new.belongings).await {
            Ok(conversation) => conversation,
            Err(error) => return self.remove_files(&fork).await.and(Err(roster::name_clash(error, &fork.name))),
        };

        machines.settle_images().await;
        let memory = recall.memory(&fork);
        // The fork exists from here on, so a step that fails does not stop the next, and an error says that it exists.
        let mut failures = Vec::new();
        if let Err(error) = memory.drop_records(source.later_turns).await {
            failures.push(format!("its timeline still has the later turns ({error})"));
        }
        if let Err(error) = memory.settle_fork().await {
            tracing::warn!(agent = %fork.name, "its memory keeps unused objects until it is next packed: {error}");
        }
        if let Some((id, message)) = conversation.clone().zip(new.message) {
            let append = conversations.write(move |db| db.append(&id, &[message]));
            if let Err(error) = append.await {
                failures.push(format!("its first message was not sent ({error})"));
            }
        }
        if !failures.is_empty() {
            return Err(Invalid(format!("the fork {} was made, but {}", fork.name, failures.join(", and "))).into());
        }
        Ok(Forked { agent: fork, conversation })
    }

    async fn source(&self, agent: &Agent, from: Option<Target>) -> Result<Source, Error> {
        let (goal, Plan { mut point, conversations }) = match from {
            Some(target) => {
                let goal = self.undo.resolve(agent, target).await?;
                let plan = self.undo.plan(agent, &goal).await?;
                (Some(goal), plan)
            }
            None => (None, Plan { point: None, conversations: Vec::new() }),
        };
        // A turn that changed nothing has no point. The next point, of any conversation, has things as they were then.
        if let Some(Goal::Conversation { id, to, .. }) = goal.clone() {
            let began = self.parts().store.read(move |db| turns::began_at(db, &id, to + 1)).await?;
            let next =
                self.parts().points.list(agent).await?.into_iter().rfind(|point| Some(point.created_at) >= began);
            if let Some(next) = next.filter(|next| point.as_ref().is_none_or(|own| own.id != next.id)) {
                point = Some(next);
            }
        }
        let mut later_turns = Vec::new();
        for rewound in &conversations {
            later_turns
                .extend(rewound.undone.iter().map(|turn| Origin { conversation: rewound.id.clone(), turn: turn.turn }));
        }
        let own = match goal {
            Some(Goal::Conversation { id, .. }) => Some(id),
            Some(Goal::Point { point, .. }) => point.conversation,
            None => None,
        };
        let (id, at) = (agent.id.clone(), point.as_ref().map_or_else(Time::now, |point| point.created_at));
        let read = self.parts().store.read(move |db| {
            let Some(id) = own.map_or_else(|| latest_conversation(db, &id, at), |own| Ok(Some(own)))? else {
                return Ok(None);
            };
            let through = match (conversations.iter().find(|rewound| rewound.id == id), turns::open(db, &id)?) {
                (Some(rewound), _) => rewound.to,
                (None, Some(under_way)) => under_way.start - 1,
                (None, None) => log::position(db, &id)?.map_or(0, |(last, _)| last),
            };
            Ok(Some((id, through)))
        });
        Ok(Source { conversation: read.await?, point, later_turns })
    }

    /// Returns the fork's conversation.
    async fn copy(
        &self,
        original: &Agent,
        fork: &Agent,
        source: &Source,
        belongings: Belongings,
    ) -> Result<Option<ConversationId>, Error> {
        let UndoParts { store, machines, recall, conversations, gateway, points } = self.parts();
        let settings = machines.status(&original.machine).await?.settings;
        recall.collect_memory(original, None).await;

        let alone = points.hold(&original.id).await;
        let image = match &source.point {
            Some(point) => self.fork_disks(original, point.stored.before.disks.as_ref(), fork).await?,
            None => self.fork_disks_as_they_are(original, fork).await?,
        };
        drop(alone);
        let commit = source.point.as_ref().and_then(|point| point.stored.before.memory_commit.clone());
        recall.memory(original).fork(commit, &recall.memory(fork)).await?;
        if let Some((id, _)) = source.conversation.clone() {
            let digests = store.read(move |db| copying::digests(db, &id)).await?;
            self.files.copy(&original.id, &fork.id, digests).await?;
        }

        let generation = machines.generation(&fork.machine);
        let system = image.as_ref().map_or(original.system, |image| machines.images().system_of(image));
        let (original, fork, gateway, conversation) =
            (original.clone(), Agent { system, ..fork.clone() }, gateway.clone(), source.conversation.clone());
        conversations
            .try_write(move |db| {
                roster::insert(db, &fork, &settings)?;
                machine::record::set_image(db, &fork.machine, image.as_ref())?;
                copy_setup(db, &original, &fork)?;
                gateway.copy_belongings(db, &original.machine, &fork.machine, &fork.owner, &belongings)?;
                db.run("DELETE FROM unfinished_forks WHERE agent_id = ?", [&fork.id])?;
                let copy = conversation.map(|(id, through)| db.copy_conversation(&id, through, &fork)).transpose()?;
                if let Some(copy) = copy.as_ref().filter(|_| settings.disposable && image.is_some()) {
                    workspace::give_files_to(db, &fork.machine, copy, generation)?;
                }
                Ok(copy)
            })
            .await
    }

    async fn fork_disks(
        &self,
        original: &Agent,
        clone: Option<&CloneId>,
        fork: &Agent,
    ) -> Result<Option<Digest>, Error> {
        let Some(clone) = clone else { return Ok(None) };
        Ok(Some(self.parts().machines.fork_disks(&original.machine, clone, &fork.machine).await?))
    }

    async fn fork_disks_as_they_are(&self, original: &Agent, fork: &Agent) -> Result<Option<Digest>, Error> {
        let machines = &self.parts().machines;
        let now = match machines.clone_disks_for_now(&original.machine).await {
            Err(machine::Error::Clone(CloneError::NothingToKeep)) => return Ok(None),
            now => now?,
        };
        let image = self.fork_disks(original, Some(&now), fork).await;
        machines.remove_clones(&original.machine, vec![now]).await?;
        image
    }

    async fn remove_files(&self, fork: &Agent) -> Result<(), Error> {
        let UndoParts { store, machines, recall, .. } = self.parts();
        machines.discard(&fork.machine).await;
        recall.memory(fork).remove().await?;
        self.files.remove_all(&fork.id).await?;
        let id = fork.id.clone();
        store.write(move |db| db.run("DELETE FROM unfinished_forks WHERE agent_id = ?", [id])).await?;
        Ok(())
    }

    /// Removes the files of forks that a crash has cut off.
    pub async fn recover(&self) -> Result<(), Error> {
        let sql = "SELECT agent_id, machine_id FROM unfinished_forks";
        for (id, machine) in self.parts().store.read(move |db| db.all(sql, [], |row: &Row| row.try_into())).await? {
            let mut fork = Agent::new(UserId::random(), "unfinished".parse()?);
            (fork.id, fork.machine) = (id, machine);
            self.remove_files(&fork).await?;
        }
        Ok(())
    }
}

/// Of those that the user began, the one that had the last word by then.
fn latest_conversation(db: &Connection, agent: &AgentId, at: Time) -> rusqlite::Result<Option<ConversationId>> {
    let sql = "SELECT id FROM (SELECT id, (SELECT at FROM events WHERE conversation_id = id AND at <= ?2 ORDER BY seq DESC) AS last
        FROM conversations WHERE agent_id = ?1 AND purpose = 'user') WHERE last IS NOT NULL ORDER BY last DESC";
    db.first(sql, params![agent, at], value)
}

fn copy_setup(db: &Connection, original: &Agent, fork: &Agent) -> rusqlite::Result<()> {
    db.run(
        "UPDATE agents SET powers = (SELECT powers FROM agents WHERE id = ?) WHERE id = ?",
        [&original.id, &fork.id],
    )?;
    for (table, columns) in [
        ("enabled_skills", "name, description, digest"),
        ("mcp_servers", "name, place, tools, failure"),
        ("harness_offers", "modes, commands"),
    ] {
        let sql =
            format!("INSERT INTO {table} (agent_id, {columns}) SELECT ?, {columns} FROM {table} WHERE agent_id = ?");
        db.run(&sql, [&fork.id, &original.id])?;
    }
    // The names that its uploads have in the machine stay taken.
    let sql = "INSERT INTO uploads (agent_id, name, file, created_at) SELECT ?, name, NULL, created_at FROM uploads WHERE agent_id = ?";
    db.run(sql, [&fork.id, &original.id])?;
    machine::volume::copy(db, &original.machine, &fork.machine)?;
    memory::copy_rows(db, &original.id, &fork.id)?;
    schedule::copy_paused(db, &original.id, &fork.id)?;
    Budget::copy(db, original.id.as_str(), fork.id.as_str())
}
