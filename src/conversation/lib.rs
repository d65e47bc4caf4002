//! Conversations: each one's log of events, the one way to add to it, and following it as it grows.
//!
//! It knows nothing of what a turn does. It says on a channel when a conversation has work, and `turn` does that work.
//! A request can get a [`Conversation`] only by naming one of its agent's people, so holding one is the right to use it.

mod answer;
pub mod batches;
pub mod calls;
pub mod copying;
pub mod event;
pub mod files;
pub mod jobs;
pub mod live;
pub mod log;
mod messages;
pub mod news;
pub mod prompt;
mod question;
pub mod reading;
pub mod rewinds;
mod sender;
mod shared_file;
pub mod steps;
pub mod suspicion;
pub mod tasks;
mod threads;
pub mod transcript;
pub mod turns;
pub mod uploads;
pub mod view;
pub mod wake;
mod watch;
mod words;
mod writer;

use std::sync::Arc;

use agent::{Agent, Error};
use base::ids::{ConversationId, UserId};
use base::sys::background::Background;
use store::Store;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

pub use self::answer::{AnswerPiece, Ending};
use self::calls::Calls;
use self::event::{Event, Seq};
pub use self::files::{Files, LARGEST_IMAGE, Picture, StoredFile, path_in_machine};
pub use self::live::Draft;
use self::live::{Hub, Live};
pub use self::log::{Conversation, Purpose, State};
pub use self::messages::{MOST_FILES, NewMessage};
pub use self::news::{Listener, News, NewsKind};
pub use self::question::{Answer, Question};
pub use self::threads::{ChatFile, ChatMessage, History, Threads};
pub use self::uploads::LARGEST_UPLOAD;
pub use self::watch::Update;
pub use self::words::{NO_OUTPUT, SCHEDULE_IN_WORDS, gist, subject};
pub use self::writer::Log;

/// What whoever runs the turns is asked to do.
pub enum Signal {
    /// The conversation may have something to do.
    Work(ConversationId),
    /// The conversation's turn must end. The reply is a token that is cancelled once the turn has ended.
    Stop(ConversationId, oneshot::Sender<CancellationToken>),
}

#[derive(Clone)]
pub struct Conversations(Arc<Shared>);

struct Shared {
    store: Store,
    hub: Hub,
    calls: Arc<Calls>,
    listener: Box<dyn Listener>,
    signals: mpsc::UnboundedSender<Signal>,
    idle_changes: tokio::sync::watch::Sender<()>,
    background: Background,
}

impl Conversations {
    pub fn new(
        store: Store,
        listener: Box<dyn Listener>,
        calls: Arc<Calls>,
        background: Background,
    ) -> (Self, mpsc::UnboundedReceiver<Signal>) {
        let (signals, receiver) = mpsc::unbounded_channel();
        let idle_changes = tokio::sync::watch::Sender::default();
        let shared = Shared { store, hub: Hub::default(), calls, listener, signals, idle_changes, background };
        (Self(Arc::new(shared)), receiver)
    }

    /// Ends the turn, killing its commands, and gives up messages that wait. Does nothing if the conversation is idle.
    pub async fn stop(&self, id: &ConversationId) {
        let (reply, over) = oneshot::channel();
        let _ = self.0.signals.send(Signal::Stop(id.clone(), reply));
        let wait = async {
            if let Ok(over) = over.await {
                over.cancelled().await;
            }
        };
        self.0.background.closing().run_until_cancelled(wait).await;
    }

    pub async fn find(&self, user: &UserId, id: &str) -> Result<Conversation, Error> {
        let user = user.clone();
        let id = id.parse().map_err(|_| Error::NoSuchConversation)?;
        self.0.store.read(move |db| log::get(db, &user, &id)).await?.ok_or(Error::NoSuchConversation)
    }

    /// Lists the newest first. If `archived` is `None`, the list has both archived and current conversations.
    pub async fn list(
        &self,
        agent: &Agent,
        archived: Option<bool>,
        offset: u32,
        limit: u32,
    ) -> Result<Vec<Conversation>, Error> {
        let person = agent.person.clone();
        let agent = agent.id.clone();
        Ok(self.0.store.read(move |db| log::list(db, &person, &agent, archived, offset, limit)).await?)
    }

    /// The agent as it works for whoever asked for the turn in `conversation`. With none, it is any turn that is under way.
    pub async fn acting_in(&self, agent: Agent, conversation: Option<ConversationId>) -> Result<Agent, Error> {
        if !agent.is_shared() {
            return Ok(agent);
        }
        let running = conversation.or_else(|| self.calls().likeliest_asker(&agent.machine));
        let read = self.0.store.read(move |db| {
            let Some(id) = running.or(log::unfinished(db, State::Working, Some(&agent.id))?.pop()) else {
                return Ok(agent);
            };
            Ok(agent.acting_for(log::asker(db, &id)?.as_ref()))
        });
        Ok(read.await?)
    }

    /// Reads no further than the conversation's `last_seq`, so that the events agree with the state that the caller has.
    pub async fn events(&self, conversation: &Conversation, after: Seq, limit: u32) -> Result<Vec<Event>, Error> {
        let id = conversation.id.clone();
        let limit = limit.min(conversation.last_seq.saturating_sub(after));
        Ok(self.0.store.read(move |db| log::events(db, &id, after, limit)).await?)
    }

    /// The events that were folded away when the one at `last` was the latest.
    pub async fn folds_at(&self, conversation: &Conversation, last: Seq) -> Result<rewinds::Folds, Error> {
        let id = conversation.id.clone();
        Ok(self.0.store.read(move |db| rewinds::Folds::at(db, &id, last)).await?)
    }

    pub async fn recallable(&self, id: &ConversationId, after: Seq, count: u32) -> Result<Vec<Event>, Error> {
        let id = id.clone();
        Ok(self.0.store.read(move |db| log::recallable(db, &id, after, count)).await?)
    }

    /// What is happening in the conversation that is not an event.
    pub fn live(&self, id: &ConversationId) -> Arc<Live> {
        self.0.hub.join(id)
    }

    /// The tool calls that are running, in all conversations.
    pub fn calls(&self) -> &Calls {
        &self.0.calls
    }

    /// Changes whenever a conversation has come to rest.
    pub fn idle_changes(&self) -> tokio::sync::watch::Receiver<()> {
        self.0.idle_changes.subscribe()
    }

    /// To be called when a conversation has nothing more to do for now.
    pub async fn became_idle(&self, id: &ConversationId) {
        self.0.idle_changes.send_replace(());
        let id = id.clone();
        if let Ok(Some((parent, _))) = self.0.store.read(move |db| tasks::awaiting(db, &id)).await {
            self.live(&parent).announce_change();
        }
    }
}
