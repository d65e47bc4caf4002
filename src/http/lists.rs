//! The lists that any page may keep up to date. Each is made once for a user, however many pages they have open.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_stream::stream;
use base::ids::UserId;
use base::sys::{lock, spawn};
use futures_util::Stream;
use futures_util::future::BoxFuture;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use crate::problem::Result;

/// A list is made again no more often than this, unless a new page asks for it.
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
/// A list is made again after this long even if nothing was written, because ages and machines change with no write.
const LONGEST_PAUSE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum List {
    Roster,
    Approvals,
}

/// How one user's list is made.
pub(super) struct Source {
    pub render: Box<dyn Fn() -> BoxFuture<'static, Result<String>> + Send>,
    /// Changes whenever the list may have.
    pub changes: watch::Receiver<()>,
}

#[derive(Clone, Default)]
pub struct Lists(Arc<Mutex<Feeds>>);

type Feeds = HashMap<(UserId, List), Arc<Feed>>;

#[derive(Default)]
struct Feed {
    latest: watch::Sender<Arc<Edition>>,
    /// A page that has just been made may be newer than `latest`, so it waits for a fresh one.
    newcomer: Notify,
}

/// A list's HTML, cut after each item. A hundred agents are 60 KB, and mostly one of them changes at a time.
#[derive(Default)]
struct Edition {
    number: u64,
    parts: Vec<String>,
    /// The same parts, with each that the edition before had given as its place there.
    change: Vec<Value>,
}

impl Edition {
    fn followed_by(self: Arc<Self>, html: &str) -> Arc<Self> {
        let parts: Vec<_> = html.split_inclusive("</li>").map(str::to_owned).collect();
        if parts == self.parts {
            return self;
        }
        let places: HashMap<_, _> = self.parts.iter().zip(0..).collect();
        let change = parts.iter().map(|part| places.get(part).map_or_else(|| json!(part), |place| json!(place)));
        Arc::new(Self { number: self.number + 1, change: change.collect(), parts })
    }
}

impl Lists {
    /// A message with the list as it is now, and another whenever that has changed.
    pub(super) fn follow(&self, user: &UserId, list: List, source: Source) -> impl Stream<Item = Value> + use<> {
        let (mut all, key) = (lock(&self.0), (user.clone(), list));
        let feed = all.entry(key.clone()).and_modify(|feed| feed.newcomer.notify_one()).or_insert_with(|| {
            let feed = Arc::new(Feed::default());
            spawn(self.clone().keep_up(source, key, feed.clone()));
            feed
        });
        let (mut latest, mut sent) = (feed.latest.subscribe(), None);
        stream! {
            while latest.changed().await.is_ok() {
                let edition = latest.borrow_and_update().clone();
                let (number, parts) = (edition.number, &edition.parts);
                match sent.replace(number) {
                    Some(last) if last == number => {}
                    Some(last) if last + 1 == number => yield json!({"kind": list, "parts": edition.change}),
                    _ => yield json!({"kind": list, "parts": parts}),
                }
            }
        }
    }

    async fn keep_up(self, Source { render, mut changes }: Source, key: (UserId, List), feed: Arc<Feed>) {
        loop {
            // Its first follower may be yet to subscribe, and holds the lock until it has.
            {
                let mut all = lock(&self.0);
                if feed.latest.is_closed() {
                    all.remove(&key);
                    return;
                }
            }
            changes.mark_unchanged();
            // A failure has been logged, and the pages keep what they have.
            if let Ok(html) = render().await {
                feed.latest.send_modify(|latest| *latest = latest.clone().followed_by(&html));
            }
            let due = async {
                sleep(SHORTEST_PAUSE).await;
                timeout(LONGEST_PAUSE, changes.changed()).await
            };
            tokio::select! {
                _ = due => {}
                () = feed.newcomer.notified() => {}
                () = feed.latest.closed() => {}
            }
        }
    }
}
