//! A channel's tasks: one that fetches messages, and one that works through its inbox and its outbox.

use std::collections::HashMap;
use std::time::Duration;

use base::ids::{ChannelId, ConversationId};
use base::sys::{lock, spawn};
use conversation::Log;
use conversation::event::Body;
use futures_util::future::BoxFuture;
use rusqlite::Connection;
use store::{Sql, Time, value};
use tokio::task::JoinSet;

use crate::chats::{self, Chat};
use crate::inbox::{self, Waiting};
use crate::outbox::{self, Fate, Item, Queued};
use crate::{Channel, Channels, Error, Kind, pairing, table};

/// The tables are looked at no more often than this, however busy the database is.
const PACE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// With those pauses, this is about six hours.
const MOST_TRIES: u32 = 80;

/// One task at a time works in each.
#[derive(Clone, PartialEq)]
enum Lane {
    In(String),
    Out { chat: i64, is_for_notifications: bool },
    Progress(ConversationId),
}

/// What a channel has to do.
struct Work {
    channel: Channel,
    incoming: Vec<Waiting>,
    outgoing: Vec<Queued>,
    working: Vec<ConversationId>,
}

fn work_of(db: &Connection, id: &ChannelId) -> rusqlite::Result<Option<Work>> {
    let Some(channel) = table::get(db, id)? else { return Ok(None) };
    let working = if channel.kind == Kind::Telegram { chats::working(db, id)? } else { Vec::new() };
    Ok(Some(Work {
        channel,
        incoming: inbox::first_of_each_lane(db, id)?,
        outgoing: outbox::first_of_each_lane(db, id)?,
        working,
    }))
}

/// 1 s, 2 s, 4 s and so on.
pub fn pause_after(tries: u32) -> Duration {
    Duration::from_secs(1 << tries.min(10)).min(LONGEST_PAUSE)
}

type Job = BoxFuture<'static, Result<(), Error>>;

impl Channels {
    /// Does nothing if it is running.
    pub(crate) fn start(&self, channel: &Channel) {
        let mut running = lock(&self.running);
        if running.contains_key(&channel.id) {
            return;
        }
        let stop = self.closing.child_token();
        running.insert(channel.id.clone(), stop.clone());
        spawn(stop.clone().run_until_cancelled_owned(self.clone().work(channel.id.clone())));
        match channel.kind {
            Kind::Telegram => spawn(stop.run_until_cancelled_owned(self.clone().poll_telegram(channel.clone()))),
            Kind::Mail => spawn(stop.run_until_cancelled_owned(self.clone().poll_mailbox(channel.clone()))),
        };
    }

    pub(crate) fn stop(&self, id: &ChannelId) {
        if let Some(stop) = lock(&self.running).remove(id) {
            stop.cancel();
        }
    }

    async fn work(self, id: ChannelId) {
        let mut commits = self.parts.store.commits();
        let mut tasks = JoinSet::new();
        let mut busy: HashMap<tokio::task::Id, Lane> = HashMap::new();
        loop {
            commits.mark_unchanged();
            let own = id.clone();
            let jobs = match self.parts.store.read(move |db| work_of(db, &own)).await {
                Ok(Some(work)) => self.jobs_for(work),
                // It has gone with its agent, its connection or its owner.
                Ok(None) => return self.stop(&id),
                Err(error) => {
                    tracing::error!("a channel's messages can't be read: {error}");
                    tokio::time::sleep(Duration::from_secs(5)).await;
                    continue;
                }
            };
            let mut wait = Duration::MAX;
            for (lane, due_at, job) in jobs {
                if busy.values().any(|other| *other == lane) {
                    continue;
                }
                match Time::now().0.duration_until(due_at.0).try_into() {
                    Ok(time) if time > Duration::ZERO => wait = wait.min(time),
                    _ => drop(busy.insert(tasks.spawn(report_failure(job)).id(), lane)),
                }
            }
            let change = async {
                let _ = commits.changed().await;
                tokio::time::sleep(PACE).await;
            };
            tokio::select! {
                Some(ended) = tasks.join_next_with_id() => {
                    if ended.is_err() {
                        tokio::time::sleep(Duration::from_secs(5)).await;
                    }
                    busy.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
                }
                _ = tokio::time::timeout(wait, change) => {}
            }
        }
    }

    /// Each with its lane, and when it is due. None has begun.
    fn jobs_for(&self, Work { channel, incoming, outgoing, working }: Work) -> Vec<(Lane, Time, Job)> {
        let mut jobs: Vec<(Lane, Time, Job)> = Vec::new();
        for waiting in incoming {
            jobs.push((
                Lane::In(waiting.lane.clone()),
                believable(waiting.due_at, pause_after(waiting.tries) + Duration::from_secs(60)),
                Box::pin(self.clone().take(channel.clone(), waiting)),
            ));
        }
        for queued in outgoing {
            let lane =
                Lane::Out { chat: queued.envelope.chat, is_for_notifications: queued.envelope.notified_seq.is_some() };
            // A notification can wait for quiet hours to end, and Telegram can ask for a long pause.
            let may_wait = queued.envelope.notified_seq.is_some() || queued.tries > 0;
            let due_at = believable(queued.due_at, if may_wait { 12 * LONGEST_PAUSE } else { Duration::ZERO });
            let (channels, channel) = (self.clone(), channel.clone());
            let job = async move {
                let sending = channels.sending.spawn(Box::pin(channels.clone().send(channel, queued)));
                sending.await.map_err(|_| store::Error::Gone)?
            };
            jobs.push((lane, due_at, Box::pin(job)));
        }
        for id in working {
            jobs.push((
                Lane::Progress(id.clone()),
                Time::now(),
                Box::pin(self.clone().show_progress(channel.clone(), id)),
            ));
        }
        jobs
    }

    async fn take(self, channel: Channel, waiting: Waiting) -> Result<(), Error> {
        let outcome = match channel.kind {
            Kind::Telegram => self.take_from_telegram(&channel, &waiting).await,
            Kind::Mail => self.take_mail(&channel, &waiting).await,
        };
        let Err(error) = outcome else { return Ok(()) };
        tracing::warn!("a message from a channel could not be taken in yet: {error}");
        let is_given_up = waiting.tries >= MOST_TRIES;
        let write = self.parts.store.write(move |db| match waiting.tries {
            ..MOST_TRIES => inbox::postpone(db, &waiting, pause_after(waiting.tries)),
            _ => inbox::finish(db, &[waiting.id]),
        });
        write.await?;
        if is_given_up {
            self.set_failure(&channel, Some(format!("a message to it was given up after six hours: {error}")), true)
                .await?;
        }
        Ok(())
    }

    async fn send(self, channel: Channel, queued: Queued) -> Result<(), Error> {
        let own = queued.clone();
        let Some(chat) = self.parts.store.write(move |db| chat_to_send_to(db, &own)).await? else { return Ok(()) };
        let fate = match channel.kind {
            _ if queued.is_sending => Fate::Unknown("Ingle was stopped in the middle of it".to_owned()),
            Kind::Telegram => self.send_to_telegram(&channel, &chat, &queued).await?,
            Kind::Mail => self.send_mail(&channel, &queued).await?,
        };
        Ok(self.parts.conversations.write(move |db| settle(db, channel.kind, &chat, queued, fate)).await?)
    }

    /// To be called just before an item leaves. Returns whether it is still to be sent.
    pub(crate) async fn begin_sending(&self, queued: &Queued) -> Result<bool, Error> {
        let id = queued.id;
        Ok(self.parts.store.write(move |db| outbox::begin_sending(db, id)).await?)
    }
}

/// What is due later than it can have been put off was queued before the clock went back, and is due now.
fn believable(due_at: Time, longest_wait: Duration) -> Time {
    let now = Time::now();
    if due_at > now.after(longest_wait) { now } else { due_at }
}

async fn report_failure(job: Job) {
    if let Err(error) = job.await {
        tracing::error!("a channel will try again: {error}");
        tokio::time::sleep(Duration::from_secs(5)).await;
    }
}

/// `None` if the item has been dropped, since its person has lost their access, or put off for their quiet hours.
fn chat_to_send_to(db: &Connection, Queued { id, envelope, tries, .. }: &Queued) -> rusqlite::Result<Option<Chat>> {
    let is_enabled = db.first("SELECT NOT is_disabled FROM users WHERE id = ?", [&envelope.user], value)? == Some(true);
    let may_use = envelope.agent.as_ref().map(|agent| agent::access::may_use(db, &envelope.user, agent)).transpose()?;
    if !is_enabled || may_use == Some(false) {
        return outbox::remove(db, *id).map(|()| None);
    }
    let now = Time::now();
    match notify::quiet::until(db, &envelope.user, now)?.filter(|_| envelope.notified_seq.is_some()) {
        // They may change their quiet hours meanwhile.
        Some(end) => outbox::postpone(db, *id, end.min(now.after(LONGEST_PAUSE)), *tries).map(|()| None),
        None => chats::get(db, envelope.chat),
    }
}

fn settle(db: &Log, kind: Kind, chat: &Chat, queued: Queued, fate: Fate) -> rusqlite::Result<()> {
    let Queued { id, envelope, item, tries, .. } = queued;
    let way = if kind == Kind::Telegram { "on Telegram" } else { "by mail" };
    let what = match &item {
        Item::File { file } => file.name(),
        Item::Question { .. } => "A question",
        _ if envelope.notified_seq.is_some() => "A notification",
        _ => "An answer",
    };
    let failure = match fate {
        Fate::Sent(message) => {
            let approval = if let Item::Question { approval } = &item { Some(approval) } else { None };
            if let Some(message) = message {
                chats::remember(db, chat, &message, envelope.conversation.as_ref(), approval)?;
            }
            None
        }
        Fate::Delayed(_, pause) if tries < MOST_TRIES => {
            return outbox::postpone(db, id, Time::now().after(pause.unwrap_or(pause_after(tries))), tries + 1);
        }
        Fate::Delayed(why, _) | Fate::Refused(why) => Some(format!("{what} was not delivered {way}: {why}.")),
        Fate::Unknown(why) => Some(format!("{what} may not have arrived {way}, and is not sent again: {why}.")),
    };
    outbox::remove(db, id)?;
    if let Some(pairing) = &chat.pairing {
        pairing::set_remark(db, pairing, failure.as_deref())?;
    }
    let Some((text, conversation)) = failure.zip(envelope.conversation) else { return Ok(()) };
    let Some((last, _)) = conversation::log::position(db, &conversation)? else { return Ok(()) };
    // The parts of a long answer fail alike.
    let notice = Body::Undelivered { text, to: envelope.user };
    if conversation::log::events(db, &conversation, last - 1, 1)?.iter().all(|event| event.body != notice) {
        db.note(&conversation, notice)?;
    }
    Ok(())
}
