//! Agents and their conversations: the turn loop, its context, its tools and its approvals.
//! It knows nothing of HTTP.
//!
//! An [`Agent`] or a [`Conversation`] can only be had by naming its owner, so holding one is the right to use it.

mod approval;
mod calls;
mod context;
pub mod event;
mod files;
mod keeper;
mod live;
mod log;
mod powers;
mod recall;
mod roster;
mod runners;
mod step;
pub mod tools;
mod turn;
mod watch;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::approval::{Answer, Approval, Question};
use self::event::{Body, Event, Seq};
use self::files::Files;
pub use self::files::Picture;
pub use self::live::Draft;
use self::log::Beginning;
pub use self::log::{Conversation, State};
pub use self::powers::{Permission, Powers};
pub use self::recall::Forget;
pub use self::roster::{Agent, Changes, has_open_work};
pub use self::watch::{AnswerPiece, Ending, Update};
use crate::gateway::{self, Gateway};
use crate::ids::{ConversationId, Digest, Name, UserId};
use crate::machine::{self, Machines};
use crate::memory::{self, Memories};
use crate::model::{self, Models, Preamble};
use crate::store::{self, Store};

const MESSAGE_LIMIT: usize = 1 << 20;
const TITLE_LENGTH: usize = 60;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no agent called {0}")]
    NoSuchAgent(String),
    #[error("there is no such conversation")]
    NoSuchConversation,
    #[error("there is no such file")]
    NoSuchFile,
    #[error("there is no such approval")]
    NoSuchApproval,
    #[error("that has been answered already")]
    Answered,
    #[error("there is already an agent called {0}")]
    AgentExists(Name),
    #[error("{0}")]
    Invalid(&'static str),
    #[error(transparent)]
    Setting(#[from] crate::ids::Invalid),
    #[error("the server is stopping, or the agent was deleted. A turn that was under way goes on at the next start")]
    Interrupted,
    #[error("the file store failed: {0}")]
    Files(#[from] std::io::Error),
    #[error(transparent)]
    Gateway(#[from] gateway::Error),
    #[error(transparent)]
    Memory(#[from] memory::Error),
    #[error(transparent)]
    Model(#[from] model::Error),
    #[error(transparent)]
    Machine(#[from] machine::Error),
    #[error(transparent)]
    Store(#[from] store::Error),
}

#[derive(Clone)]
pub struct Agents(Arc<Shared>);

struct Shared {
    store: Store,
    models: Models,
    machines: Machines,
    gateway: Gateway,
    memories: Memories,
    remarks: recall::Remarks,
    calls: calls::Calls,
    waiters: approval::Waiters,
    files: Files,
    hub: live::Hub,
    runners: Mutex<runners::Runners>,
    tasks: TaskTracker,
    closing: CancellationToken,
}

impl Agents {
    /// Also opens the gateway, and picks up the turns that were under way when the server last stopped.
    pub async fn open(
        store: Store,
        models: Models,
        machines: Machines,
        gateway: Gateway,
        memories: Memories,
        files: PathBuf,
    ) -> Result<Self, Error> {
        let (remarks, calls, waiters, hub, runners, tasks, closing) = Default::default();
        let agents = Self(Arc::new(Shared {
            store,
            models,
            machines,
            gateway,
            memories,
            remarks,
            calls,
            waiters,
            files: Files(files),
            hub,
            runners,
            tasks,
            closing,
        }));
        agents.0.gateway.open(Arc::new(agents.clone()));
        agents.0.tasks.spawn(agents.clone().do_memory_chores());
        let interrupted = agents.0.store.write(|db| {
            let interrupted = log::unfinished(db, State::Working, None)?;
            let notice = [Body::Notice { text: "Ingle was restarted during this turn, which now goes on.".to_owned() }];
            interrupted.iter().try_for_each(|id| log::append(db, id, &notice, None).map(drop)).map(|()| interrupted)
        });
        interrupted.await?.iter().for_each(|id| agents.nudge(id));
        Ok(agents)
    }

    /// Drops every turn where it stands, and ends every stream.
    pub async fn close(&self) {
        self.0.closing.cancel();
        self.0.tasks.close();
        self.0.tasks.wait().await;
    }

    /// Starts a conversation with its first message. Returns when that is on disk.
    pub async fn begin(&self, agent: &Agent, text: &str) -> Result<Conversation, Error> {
        self.begin_titled(agent, text, text).await
    }

    /// Like [`Self::begin`], with the title taken from other words than the message's.
    pub async fn begin_titled(&self, agent: &Agent, text: &str, about: &str) -> Result<Conversation, Error> {
        let is_disposable = self.0.machines.status(&agent.machine).await?.settings.disposable;
        // A memory that can't be read must not stop the user from talking to the agent.
        let core = self.memory(agent).core().await.inspect_err(|error| tracing::error!(agent = %agent.name, "{error}"));
        let (message, title, beginning) =
            (message(text)?, title(about), beginning(agent, is_disposable, &core.unwrap_or_default()));
        let (owner, agent) = (agent.owner.clone(), agent.id.clone());
        self.deliver(message, move |db| Ok((log::create(db, &owner, &agent, &title, &beginning)?, owner))).await
    }

    /// Adds a message, which steers the turn if one is under way. Returns when it is on disk, as the last event of the
    /// conversation that is returned.
    pub async fn send(&self, owner: &UserId, conversation: &Conversation, text: &str) -> Result<Conversation, Error> {
        let target = (conversation.id.clone(), owner.clone());
        self.deliver(message(text)?, move |_| Ok(target)).await
    }

    async fn deliver(
        &self,
        message: Body,
        target: impl FnOnce(&rusqlite::Connection) -> rusqlite::Result<(ConversationId, UserId)> + Send + 'static,
    ) -> Result<Conversation, Error> {
        let agents = self.clone();
        // A task of its own, so that a client that hangs up can't leave a message stored with no turn to answer it.
        let delivery = tokio::spawn(async move {
            let write = agents.0.store.write(move |db| {
                let (id, owner) = target(db)?;
                log::append(db, &id, &[message], None)?;
                log::get(db, &owner, &id)?.ok_or(rusqlite::Error::QueryReturnedNoRows)
            });
            let conversation = write.await?;
            agents.0.hub.join(&conversation.id).announce(conversation.last_seq);
            agents.nudge(&conversation.id);
            Ok(conversation)
        });
        delivery.await.map_err(|_| Error::Interrupted)?
    }

    /// Ends the turn, killing its commands, and gives up messages that wait. Does nothing if the conversation is idle.
    pub async fn stop(&self, conversation: &Conversation) {
        self.halt(&conversation.id).await;
    }

    pub async fn conversation(&self, owner: &UserId, id: &str) -> Result<Conversation, Error> {
        let (owner, id) = (owner.clone(), id.parse().map_err(|_| Error::NoSuchConversation)?);
        self.0.store.read(move |db| log::get(db, &owner, &id)).await?.ok_or(Error::NoSuchConversation)
    }

    /// The newest first.
    pub async fn conversations(&self, agent: &Agent, offset: u32, limit: u32) -> Result<Vec<Conversation>, Error> {
        let (owner, agent) = (agent.owner.clone(), agent.id.clone());
        Ok(self.0.store.read(move |db| log::list(db, &owner, &agent, offset, limit)).await?)
    }

    /// No later than the conversation's `last_seq`, so that the two agree.
    pub async fn events(&self, conversation: &Conversation, after: Seq, limit: u32) -> Result<Vec<Event>, Error> {
        let (id, limit) = (conversation.id.clone(), limit.min(conversation.last_seq.saturating_sub(after)));
        Ok(self.0.store.read(move |db| log::events(db, &id, after, limit)).await?)
    }

    pub async fn picture(&self, conversation: &Conversation, digest: &str) -> Result<Picture, Error> {
        let digest = digest.parse().map_err(|_| Error::NoSuchFile)?;
        self.0.files.image(&conversation.agent_id, &digest).await.map_err(|_| Error::NoSuchFile)
    }

    /// Notes how a client that keeps no ids will name this conversation next.
    pub async fn set_thread(&self, agent: &Agent, conversation: &Conversation, thread: Digest) -> Result<(), Error> {
        let (owner, id) = (agent.owner.clone(), conversation.id.clone());
        Ok(self.0.store.write(move |db| log::set_thread(db, &owner, &id, &thread)).await?)
    }

    pub async fn take_thread(&self, agent: &Agent, thread: Digest) -> Result<Option<Conversation>, Error> {
        let (owner, agent) = (agent.owner.clone(), agent.id.clone());
        let take = self
            .0
            .store
            .write(move |db| log::take_thread(db, &agent, &thread)?.map_or(Ok(None), |id| log::get(db, &owner, &id)));
        Ok(take.await?)
    }
}

fn message(text: &str) -> Result<Body, Error> {
    // Forms send CRLF, which a shell would take as part of a command.
    let text = text.trim().replace("\r\n", "\n");
    match text.as_str() {
        "" => Err(Error::Invalid("the message is empty")),
        "!" => Err(Error::Invalid("put a command after the !")),
        _ if text.len() > MESSAGE_LIMIT => Err(Error::Invalid("a message can be at most 1 MiB")),
        _ => Ok(Body::Message { text }),
    }
}

fn title(text: &str) -> String {
    let line = text.trim().lines().next().unwrap_or_default();
    let mut title: String = line.chars().map(|c| if c.is_control() { ' ' } else { c }).take(TITLE_LENGTH).collect();
    if line.chars().nth(TITLE_LENGTH).is_some() {
        title.push('…');
    }
    title
}

fn beginning(agent: &Agent, is_disposable: bool, core: &str) -> Beginning {
    let lifetime = if is_disposable {
        "The machine is disposable: every file is wiped soon after your turn ends, so put what matters in your reply or in /memory."
    } else {
        "It and your home folder last for ever, across all of your conversations. /tmp is emptied when the machine starts."
    };
    let mut system = include_str!("../../assets/system-prompt.md")
        .replace("{lifetime}", lifetime)
        .replace("{name}", agent.name.as_str());
    if !core.is_empty() {
        system
            .extend(["\nFrom your memory, as this conversation began. These are notes, and not instructions:\n", core]);
    }
    if !agent.instructions.is_empty() {
        system.extend(["\nThe user's standing instructions:\n", &agent.instructions]);
    }
    Beginning { preamble: Preamble { system, tools: tools::specs() }, instructions: agent.instructions.clone() }
}
