//! Agents and their conversations: the turn loop, its context, its tools and its approvals.
//! It knows nothing of HTTP.
//!
//! An [`Agent`] or a [`Conversation`] can only be had by naming its owner, so holding one is the right to use it.

mod approval;
mod calls;
mod context;
mod conversations;
pub mod event;
mod files;
mod keeper;
mod live;
mod log;
mod messages;
mod news;
mod powers;
mod recall;
mod roster;
mod runners;
mod step;
pub mod tools;
mod transcript;
mod turn;
mod uploads;
mod watch;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::approval::{Answer, Approval, Question};
pub use self::conversations::{ConversationChanges, Found};
use self::event::Body;
use self::files::Files;
pub use self::files::{Picture, StoredFile, path_in_machine};
pub use self::live::Draft;
pub use self::log::{Conversation, State};
pub use self::messages::NewMessage;
pub use self::news::{Glance, Standing};
pub use self::powers::{Permission, Powers};
pub use self::recall::Forget;
pub use self::roster::{Agent, Changes, has_open_work};
pub use self::uploads::LARGEST_UPLOAD;
pub use self::watch::{AnswerPiece, Ending, Update};
use crate::gateway::{self, Gateway};
use crate::ids::{AgentId, Name};
use crate::machine::{self, Machines};
use crate::memory::{self, Memories};
use crate::model::{self, Models};
use crate::store::{self, Store};
use crate::sys::limiter::Limiter;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no agent called {0}")]
    NoSuchAgent(String),
    #[error("there is no such conversation")]
    NoSuchConversation,
    #[error("there is no such file")]
    NoSuchFile,
    #[error("nothing that waits to be sent is called {0}. Upload it again")]
    NoSuchUpload(String),
    #[error("a file can be at most {} MB", .0 / 1_000_000)]
    TooLarge(u64),
    #[error("{0}")]
    DiskFull(String),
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
    notifications: Limiter<AgentId>,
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
            notifications: Limiter::new(30, std::time::Duration::from_secs(3600)),
            files: Files::at(files).await?,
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
}
