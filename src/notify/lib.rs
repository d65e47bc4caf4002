//! Web Push. It knows whom to tell and what to say, and nothing of agents or conversations.
//!
//! ```text
//!  queued, with what caused it ──a moment's grace──► quiet hours? ──► sent ──404, 410──► the subscription is dropped
//!    └─ the user has seen it ──► withdrawn           then it waits      └─ no answer, 429, 5xx ──► tried again
//! ```
//!
//! A page says when the user has seen something. An open stream proves nothing: on a locked phone one still looks open.

mod message;
pub mod queue;
pub mod quiet;
mod subscriptions;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use base::ids::{Invalid, UserId};
use futures_util::StreamExt;
use hyper::{Request, StatusCode};
use store::{Store, Time};
use tokio::sync::OnceCell;
use url::Url;
use vault::Vault;

use self::message::Sender;
use self::queue::Due;
pub use self::queue::Notice;
pub use self::quiet::QuietHours;
pub use self::subscriptions::{NewSubscription, Subscription};

/// The queue is looked at no more often than this, however busy the database is.
const PACE: Duration = Duration::from_millis(500);
const AT_ONCE: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no such subscription")]
    NoSuchSubscription,
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error(transparent)]
    Store(#[from] store::Error),
}

/// The way to push services. Their addresses come from users, so it vets them as it would a machine's.
#[async_trait]
pub trait Courier: Send + Sync {
    /// What is wrong with an address, as far as can be told without looking it up.
    fn objection(&self, endpoint: &Url) -> Option<&'static str>;

    async fn post(&self, endpoint: &Url, request: Request<Vec<u8>>) -> std::io::Result<StatusCode>;
}

#[derive(Clone)]
pub struct Notifier(Arc<Shared>);

struct Shared {
    store: Store,
    vault: Vault,
    courier: Arc<dyn Courier>,
    /// Where users reach Ingle.
    origin: String,
    sender: OnceCell<Sender>,
}

/// What came of one push.
enum Fate {
    Taken,
    /// The browser has dropped the subscription.
    Gone,
    Refused(String),
    Delayed(String),
}

impl Notifier {
    pub fn new(store: Store, vault: Vault, courier: Arc<dyn Courier>, origin: String) -> Self {
        Self(Arc::new(Shared { store, vault, courier, origin, sender: OnceCell::new() }))
    }

    /// Sends what is due, for ever. With nothing queued it holds no timer.
    pub async fn run(self) {
        let mut commits = self.0.store.commits();
        loop {
            commits.mark_unchanged();
            let next = self.send_due().await.unwrap_or_else(|error| {
                tracing::error!("can't send notifications: {error}");
                Some(Time::now().after(Duration::from_secs(60)))
            });
            let wait = next.map(|at| Time::now().0.duration_until(at.0).try_into().unwrap_or_default());
            let change = async {
                let _ = commits.changed().await;
                tokio::time::sleep(PACE).await;
            };
            match wait {
                Some(wait) => drop(tokio::time::timeout(wait, change).await),
                None => change.await,
            }
        }
    }

    /// Returns when the next is due.
    async fn send_due(&self) -> Result<Option<Time>, Error> {
        let due = self.0.store.read(|db| queue::due(db, Time::now())).await?;
        let mut sending = futures_util::stream::iter(due).map(|one| self.send_or_hold(one)).buffer_unordered(AT_ONCE);
        while sending.next().await.transpose()?.is_some() {}
        Ok(self.0.store.read(|db| queue::next_due(db)).await?)
    }

    async fn send_or_hold(&self, Due { id, subscription, notice, tries, quiet_until }: Due) -> Result<(), Error> {
        const TRIES: u32 = 6;
        let again = match quiet_until {
            Some(end) => Some((end, tries)),
            None => match self.send(&subscription, &notice).await? {
                Fate::Delayed(_) if tries + 1 < TRIES => {
                    Some((Time::now().after(queue::pause_after(tries + 1)), tries + 1))
                }
                _ => None,
            },
        };
        Ok(self.0.store.write(move |db| queue::settle(db, id, again)).await?)
    }

    /// Sends one to each of the user's subscriptions now, quiet hours or not. Returns them, each with its failure.
    pub async fn test(&self, owner: &UserId) -> Result<Vec<Subscription>, Error> {
        let (title, body) = ("Ingle".to_owned(), "Notifications work on this device.".to_owned());
        let notice = Notice { title, body, path: "/account/notifications".to_owned(), tag: "test".to_owned() };
        let try_one = async |subscription: Subscription| {
            let failure = self.send(&subscription, &notice).await?.failure();
            Ok(Subscription { failure, ..subscription })
        };
        futures_util::future::try_join_all(self.subscriptions(owner).await?.into_iter().map(try_one)).await
    }

    async fn send(&self, to: &Subscription, notice: &Notice) -> Result<Fate, Error> {
        let fate = match self.sender().await?.request(to, notice, Time::now()) {
            Err(error) => Fate::Refused(error.to_string()),
            Ok(request) => match self.0.courier.post(&to.endpoint, request).await {
                Ok(status) if status.is_success() => Fate::Taken,
                Ok(StatusCode::NOT_FOUND | StatusCode::GONE) => Fate::Gone,
                Ok(status) if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => {
                    Fate::Delayed(format!("the push service answered {status}"))
                }
                Ok(status) => Fate::Refused(format!("the push service answered {status}")),
                Err(why) => Fate::Delayed(format!("the push service was not reached: {why}")),
            },
        };
        let (id, is_gone, failure) = (to.id.clone(), matches!(fate, Fate::Gone), fate.failure());
        self.0.store.write(move |db| subscriptions::note(db, &id, is_gone, failure)).await?;
        Ok(fate)
    }

    /// What a browser needs in order to subscribe, in URL-safe base64.
    pub async fn public_key(&self) -> Result<String, Error> {
        Ok(self.sender().await?.public_key())
    }

    async fn sender(&self) -> Result<&Sender, Error> {
        self.0.sender.get_or_try_init(|| Sender::load(&self.0.store, &self.0.vault, &self.0.origin)).await
    }
}

impl Fate {
    fn failure(&self) -> Option<String> {
        match self {
            Self::Taken => None,
            Self::Gone => {
                Some("the browser has dropped its subscription. Turn notifications on again there".to_owned())
            }
            Self::Refused(why) | Self::Delayed(why) => Some(why.clone()),
        }
    }
}
