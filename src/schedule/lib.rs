//! Schedules and webhooks: what starts a turn when the user is not there. Each has one conversation of its own.
//!
//! A run is logged in the transaction that moves its schedule on, so a crash can neither lose it nor repeat it.

mod looks;
mod planner;
mod runs;
mod timing;
pub mod tools;
mod watch;
mod webhooks;

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use agent::access::MAY_USE;
use agent::{Agent, Agents};
use approval::Approvals;
use base::ids::{AgentId, ConversationId, Invalid, Name, ScheduleId, UserId, WebhookId};
use base::sys::limiter::Limiter;
use connection::Connections;
use conversation::Conversations;
use conversation::event::{Outcome, Seq};
use jiff::tz::TimeZone;
use rusqlite::{Connection, Row, params};
use serde::{Deserialize, Serialize};
use store::{Json, Sql, Store, Time, value};
use tool::workspace::Workspaces;
use utoipa::ToSchema;

pub use self::planner::Planner;
pub use self::timing::{DAYS, Routine, Timing, When, moment};
use self::watch::Seen;
pub use self::watch::{Trigger, Watch};
pub use self::webhooks::{LARGEST_BODY, Webhook};

const MOST_FOR_AN_AGENT: u32 = 100;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no such schedule")]
    NoSuchSchedule,
    #[error("there is no such webhook")]
    NoSuchWebhook,
    #[error("its last run is still under way")]
    Running,
    #[error("{0}")]
    TooOften(&'static str),
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error(transparent)]
    Agent(#[from] agent::Error),
    #[error(transparent)]
    Store(#[from] store::Error),
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Schedule {
    pub id: ScheduleId,
    pub agent_id: AgentId,
    pub agent: Name,
    /// If it starts with `!`, it is run as a command, with no model.
    pub text: String,
    pub timing: Timing,
    pub time_zone: String,
    /// Its timing, in words.
    pub words: String,
    /// Null if it is paused, or has no more runs.
    pub next_at: Option<Time>,
    /// Why it is paused, if it is.
    pub paused: Option<String>,
    /// Null until it first runs.
    pub conversation: Option<ConversationId>,
    pub last_run: Option<Run>,
    /// The event that began its last run, until that run has ended.
    pub running: Option<Seq>,
    /// Runs in a row that have not ended well.
    pub failures: u32,
    /// Its last run has met a budget, and goes on when that has room.
    #[serde(default)]
    pub waits_for_budget: bool,
    /// For a watch, what it looks at. Its timing says when it looks, and it runs only if there is news.
    #[serde(default)]
    pub watch: Option<Watch>,
    /// Why its last look failed, if it did.
    #[serde(default)]
    pub watch_failure: Option<String>,
    /// The ids of the user who asked for it, and of the one who hears of its runs.
    pub asker: UserId,
    pub recipient: UserId,
    /// The name of that one.
    #[serde(rename = "for")]
    pub recipient_name: Name,
}

/// This is the stored format.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = ScheduleRun)]
pub struct Run {
    pub at: Time,
    pub late: bool,
    /// Null while it is under way.
    pub outcome: Option<Outcome>,
}

/// What is left out stays as it is. A new schedule needs a text and a timing.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ScheduleChanges {
    pub text: Option<String>,
    #[serde(flatten)]
    pub when: When,
    #[serde(flatten)]
    pub trigger: Trigger,
    pub paused: Option<bool>,
    /// For a shared agent, the name of the person who hears of its runs. At first that is whoever adds it.
    #[serde(rename = "for")]
    pub recipient: Option<String>,
}

/// All that a new schedule needs, checked.
struct NewSchedule {
    text: String,
    zone: TimeZone,
    timing: Timing,
    watch: Option<Watch>,
    recipient: Option<UserId>,
}

impl NewSchedule {
    fn words(&self) -> String {
        words(&self.timing, self.watch.as_ref(), &self.zone)
    }
}

fn words(timing: &Timing, watch: Option<&Watch>, zone: &TimeZone) -> String {
    watch.map_or(timing.words(zone), |watch| format!("{}, {}", timing.words(zone), watch.words()))
}

impl ScheduleChanges {
    /// Checks it as a new schedule, and says when it would run.
    pub fn words(&self, agent: &Agent) -> Result<String, Invalid> {
        Ok(self.to_new_schedule(agent, Time::now())?.words())
    }

    /// What adds a schedule with these stored parts, paused.
    pub fn paused(text: String, timing: Timing, time_zone: String, watch: Option<Watch>) -> Self {
        let mut when = When { tz: Some(time_zone), ..When::default() };
        match timing {
            Timing::Cron { expression } => when.cron = Some(expression),
            Timing::Every { seconds, .. } => when.every = Some(format!("{seconds}s")),
            Timing::Once { at } => when.at = Some(at.0.to_string()),
        }
        let mut trigger = Trigger::default();
        match watch {
            Some(Watch::Command { command }) => trigger.watch = Some(command),
            Some(Watch::Mail { filter }) => trigger.on_mail = Some(filter),
            Some(Watch::Event { seconds }) => trigger.before_event = Some(format!("{seconds}s")),
            None => {}
        }
        Self { text: Some(text), when, trigger, paused: Some(true), recipient: None }
    }

    fn to_new_schedule(&self, agent: &Agent, now: Time) -> Result<NewSchedule, Invalid> {
        let text = checked(self.text.as_deref().unwrap_or_default())?;
        let zone = self.when.zone(agent.time_zone())?;
        let watch = self.trigger.watch()?;
        let timing = match watch.as_ref().and_then(Watch::usual_interval).filter(|_| !self.when.is_given()) {
            Some(seconds) => Timing::Every { seconds, since: now },
            None => self.when.timing(&zone, now)?,
        };
        watch.iter().try_for_each(|watch| watch.check(&text, &timing))?;
        Ok(NewSchedule { text, zone, timing, watch, recipient: self.recipient_among(agent)? })
    }

    fn recipient_among(&self, agent: &Agent) -> Result<Option<UserId>, Invalid> {
        self.recipient.as_ref().map(|name| Ok(agent.person_named(name)?.id.clone())).transpose()
    }
}

impl Schedule {
    /// `agent` is its own, as it works for the person who would change it.
    pub fn require_say(&self, agent: &Agent) -> Result<(), agent::Error> {
        agent.require_owner_or(&[&self.asker, &self.recipient])
    }

    pub fn zone(&self) -> TimeZone {
        TimeZone::get(&self.time_zone).unwrap_or(TimeZone::UTC)
    }

    /// Describes the next `count` runs in words.
    pub fn upcoming(&self, count: usize) -> Vec<String> {
        let zone = self.zone();
        let now = Time::now();
        let later = self.next_at.into_iter().flat_map(|next| self.timing.runs(&zone, next.max(now)));
        self.next_at.into_iter().chain(later).take(count).map(|run| moment(run, &zone, Some(now))).collect()
    }
}

const SELECT: &str = "SELECT s.id, agent_id, agents.name, text, timing, s.time_zone, next_at, paused, conversation_id, last_run, running, failures,
    EXISTS (SELECT 1 FROM approvals a WHERE a.agent_id = s.agent_id AND answer IS NULL
        AND a.conversation_id = s.conversation_id AND question ->> 'kind' = 'budget'),
    watch, seen ->> 'failure', s.owner_id, users.id, users.name
    FROM schedules s JOIN agents ON agents.id = agent_id JOIN users ON users.id = coalesce(recipient_id, s.owner_id)";

fn parse(row: &Row) -> rusqlite::Result<Schedule> {
    let last_run: Option<Json<Run>> = row.get(9)?;
    let schedule = Schedule {
        id: row.get(0)?,
        agent_id: row.get(1)?,
        agent: row.get(2)?,
        text: row.get(3)?,
        timing: row.get::<_, Json<_>>(4)?.0,
        time_zone: row.get(5)?,
        next_at: row.get(6)?,
        paused: row.get(7)?,
        conversation: row.get(8)?,
        last_run: last_run.map(|Json(run)| run),
        running: row.get(10)?,
        failures: row.get(11)?,
        waits_for_budget: row.get(12)?,
        watch: row.get::<_, Option<Json<_>>>(13)?.map(|Json(watch)| watch),
        watch_failure: row.get(14)?,
        asker: row.get(15)?,
        recipient: row.get(16)?,
        recipient_name: row.get(17)?,
        words: String::new(),
    };
    Ok(Schedule { words: words(&schedule.timing, schedule.watch.as_ref(), &schedule.zone()), ..schedule })
}

fn get(db: &Connection, id: &ScheduleId) -> rusqlite::Result<Option<Schedule>> {
    db.first(&format!("{SELECT} WHERE s.id = ?"), [id], parse)
}

fn checked(text: &str) -> Result<String, Invalid> {
    match text.trim().replace("\r\n", "\n") {
        text if text.is_empty() || text == "!" => {
            Err(Invalid("there is nothing for it to do: give it a task".to_owned()))
        }
        text if text.len() > 16 << 10 => {
            Err(Invalid("a task can be at most 16 KiB. Put the rest in a file in the machine".to_owned()))
        }
        text => Ok(text),
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        store::Error::from(error).into()
    }
}

fn insert<E: From<Invalid> + From<rusqlite::Error>>(
    db: &Connection,
    agent: &Agent,
    new: ScheduleChanges,
) -> Result<Schedule, E> {
    let id = ScheduleId::random();
    let now = Time::now();
    let NewSchedule { text, zone, timing, watch, recipient } = new.to_new_schedule(agent, now)?;
    // One-offs that have run make room for new ones.
    let sql = "DELETE FROM schedules WHERE id IN (SELECT id FROM schedules WHERE agent_id = ? AND next_at IS NULL
        AND paused IS NULL AND running IS NULL ORDER BY created_at DESC LIMIT -1 OFFSET 20)";
    db.run(sql, [&agent.id])?;
    if db.first("SELECT count(*) FROM schedules WHERE agent_id = ?", [&agent.id], value)? >= Some(MOST_FOR_AN_AGENT) {
        return Err(Invalid(format!("an agent can have {MOST_FOR_AN_AGENT} schedules")).into());
    }
    let paused = (new.paused == Some(true)).then_some(BY_THE_USER);
    // A watch takes its first look at once, to learn how things stand.
    let next = if watch.is_some() { Some(now) } else { timing.next(&zone, now) }.filter(|_| paused.is_none());
    let values = params![
        id,
        agent.person,
        agent.id,
        text,
        Json(&timing),
        zone.iana_name(),
        next,
        paused,
        now,
        watch.map(Json),
        recipient
    ];
    db.run(
        "INSERT INTO schedules
        (id, owner_id, agent_id, text, timing, time_zone, next_at, paused, failures, created_at, watch, recipient_id)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0, ?, ?, ?)",
        values,
    )?;
    Ok(get(db, &id)?.ok_or(rusqlite::Error::QueryReturnedNoRows)?)
}

/// Gives a fork the schedules of its original that have runs to come, each paused.
pub fn copy_paused(db: &Connection, from: &AgentId, to: &AgentId) -> rusqlite::Result<()> {
    let sql = "SELECT id FROM schedules WHERE agent_id = ? AND (next_at IS NOT NULL OR paused IS NOT NULL)";
    for id in db.all(sql, [from], value::<ScheduleId>)? {
        let sql =
            "INSERT INTO schedules (id, owner_id, agent_id, text, timing, time_zone, paused, failures, created_at, watch)
            SELECT ?1, (SELECT owner_id FROM agents WHERE id = ?2), ?2, text, timing, time_zone, ?3, 0, created_at, watch
            FROM schedules WHERE id = ?4";
        db.run(sql, params![ScheduleId::random(), to, "It came with a fork, so that it would not run twice.", id])?;
    }
    Ok(())
}

/// For someone who is no longer one of the agent's people: what they asked for or were to hear of is paused, and is its owner's.
pub fn remove_person(db: &Connection, agent: &Agent, user: &UserId) -> rusqlite::Result<()> {
    let sql = "UPDATE schedules SET (owner_id, recipient_id, next_at) = (?1, NULL, NULL),
        paused = iif(next_at IS NULL, paused, 'It was for someone who no longer has this agent.')
        WHERE agent_id = ?2 AND ?3 IN (owner_id, recipient_id)";
    db.run(sql, params![agent.owner, agent.id, user])?;
    Ok(())
}

#[derive(Clone)]
pub struct Schedules(Arc<Shared>);

pub struct Parts {
    pub store: Store,
    pub agents: Agents,
    pub conversations: Conversations,
    pub approvals: Approvals,
    pub connections: Connections,
    pub workspaces: Workspaces,
    pub planner: Planner,
}

struct Shared {
    store: Store,
    agents: Agents,
    conversations: Conversations,
    approvals: Approvals,
    connections: Connections,
    workspaces: Workspaces,
    /// The watches that are looking now.
    looking: Mutex<HashSet<ScheduleId>>,
    changes: tokio::sync::watch::Sender<()>,
    /// The rate limits on calls to each webhook: one for a minute, and one for an hour.
    calls: [Limiter<WebhookId>; 2],
}

impl Schedules {
    pub fn new(Parts { store, agents, conversations, approvals, connections, workspaces, planner }: Parts) -> Self {
        let calls = [Limiter::new(10, Duration::from_secs(60)), Limiter::new(60, Duration::from_secs(3600))];
        let (looking, changes) = (Mutex::default(), planner.changes);
        Self(Arc::new(Shared {
            store,
            agents,
            conversations,
            approvals,
            connections,
            workspaces,
            looking,
            changes,
            calls,
        }))
    }

    pub async fn add(&self, agent: &Agent, new: ScheduleChanges) -> Result<Schedule, Error> {
        // One that is paused can wait for its connection.
        if new.paused != Some(true) {
            self.require_connection(agent, new.trigger.watch()?.as_ref()).await?;
        }
        let agent = agent.clone();
        let added = self.0.store.try_write(move |db| insert::<Error>(db, &agent, new)).await?;
        self.0.changes.send_replace(());
        Ok(added)
    }

    /// The user's, or one agent's: the next to run first.
    pub async fn list(&self, owner: &UserId, agent: Option<&AgentId>) -> Result<Vec<Schedule>, Error> {
        let sql = format!(
            "{SELECT} WHERE {MAY_USE} AND coalesce(agent_id = ?2, 1) ORDER BY next_at NULLS LAST, paused IS NULL, s.created_at DESC"
        );
        let values = (owner.clone(), agent.cloned());
        Ok(self.0.store.read(move |db| db.all(&sql, values, parse)).await?)
    }

    /// Whether any schedule that is for the user, and is not paused, speaks of a briefing.
    pub async fn has_a_briefing(&self, user: &UserId) -> Result<bool, Error> {
        let sql = "SELECT 1 FROM schedules WHERE coalesce(recipient_id, owner_id) = ? AND paused IS NULL
            AND text LIKE '%brief%'";
        let user = user.clone();
        Ok(self.0.store.read(move |db| db.first(sql, [user], value::<u8>)).await?.is_some())
    }

    pub async fn find(&self, owner: &UserId, id: &str) -> Result<Schedule, Error> {
        let sql = format!("{SELECT} WHERE {MAY_USE} AND s.id = ?2");
        let values = (owner.clone(), id.to_owned());
        self.0.store.read(move |db| db.first(&sql, values, parse)).await?.ok_or(Error::NoSuchSchedule)
    }

    /// A schedule that is resumed does not make up for runs that it missed while paused, unless it is a one-off. Whoever
    /// changes what it does or when, other than the agent's owner, has asked for its runs from then on.
    pub async fn change(&self, by: &UserId, schedule: Schedule, changes: ScheduleChanges) -> Result<Schedule, Error> {
        let agent = self.0.agents.get(&schedule.agent_id).await?;
        let recipient = changes.recipient_among(&agent)?.unwrap_or(schedule.recipient.clone());
        let is_another_task = changes.text.is_some() || changes.when.is_given() || changes.trigger.is_given();
        let asker = if is_another_task && *by != agent.owner { by.clone() } else { schedule.asker.clone() };
        let ScheduleChanges { text, when, trigger, paused, .. } = changes;
        let text = text.as_deref().map(checked).transpose()?;
        let zone = when.zone(schedule.zone())?;
        let now = Time::now();
        let timing = if when.is_given() { Some(when.timing(&zone, now)?) } else { None };
        let watch = if trigger.is_given() { trigger.watch()? } else { schedule.watch.clone() };
        if let Some(watch) = &watch {
            watch.check(text.as_ref().unwrap_or(&schedule.text), timing.as_ref().unwrap_or(&schedule.timing))?;
        }
        let is_resumed = paused == Some(false) && schedule.paused.is_some();
        if watch != schedule.watch || is_resumed {
            self.require_connection(&agent, watch.as_ref()).await?;
        }
        let write = self.0.store.write(move |db| {
            let Some(old) = get(db, &schedule.id)? else { return Ok(None) };
            let timing = match (timing, &old.timing) {
                (Some(Timing::Every { seconds, .. }), Timing::Every { seconds: before, .. }) if seconds == *before => {
                    old.timing.clone()
                }
                (timing, old) => timing.unwrap_or(old.clone()),
            };
            let paused = match paused {
                Some(true) => Some(BY_THE_USER.to_owned()),
                Some(false) => None,
                None => old.paused.clone(),
            };
            let starts_afresh = watch != old.watch || old.paused.is_some();
            if starts_afresh {
                let values = params![watch.as_ref().map(Json), Json(Seen::default()), old.id];
                db.run("UPDATE schedules SET watch = ?, seen = ? WHERE id = ?", values)?;
            }
            let next = if paused.is_some() {
                None
            } else if starts_afresh && watch.is_some() {
                Some(now)
            } else if old.paused.is_none() && timing == old.timing && zone == old.zone() {
                old.next_at
            } else if let Timing::Once { at } = timing
                && old.last_run.is_none_or(|run| run.at < at)
            {
                Some(at)
            } else {
                timing.next(&zone, now)
            };
            let sql = "UPDATE schedules SET text = coalesce(?, text), timing = ?, time_zone = ?, next_at = ?,
                failures = iif(paused IS NULL, failures, 0), paused = ?, (owner_id, recipient_id) = (?, ?) WHERE id = ?";
            db.run(sql, params![text, Json(timing), zone.iana_name(), next, paused, asker, recipient, old.id])?;
            get(db, &old.id)
        });
        let changed = write.await?.ok_or(Error::NoSuchSchedule)?;
        self.0.changes.send_replace(());
        Ok(changed)
    }

    /// Removes the schedule, and keeps its conversation.
    pub async fn remove(&self, schedule: Schedule) -> Result<(), Error> {
        self.0.store.write(move |db| db.run("DELETE FROM schedules WHERE id = ?", [schedule.id])).await?;
        self.0.changes.send_replace(());
        Ok(())
    }
}

const BY_THE_USER: &str = "You paused it.";
