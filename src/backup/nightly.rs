//! A backup each night, to a public key, so that the box can write them and can't read them.

use std::path::PathBuf;
use std::time::Duration;

use base::ids::{Invalid, UserId, one_line};
use base::sys::{alarm, blocking, clock, spawn, zone_or_host};
use jiff::civil;
use memory::{NewRemote, Remote};
use notify::{Notice, queue};
use rusqlite::Connection;
use schedule::Timing;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use store::{Sql, Time, fact, set_fact, value};
use vault::Vault;

use super::seal::SealKey;
use super::shelf::Shelf;
use super::{Backups, Counted, Error, Outcome, Result, Scope, archive, cipher};

const FACT: &str = "nightly";
const PATIENCE: Duration = Duration::from_secs(1800);
const NAME: &str = "ingle-%Y%m%d-%H%M%S%.3f.tar.gz.age";

/// What is left out stays as it is.
#[derive(Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewNightly {
    /// An absolute path. Give this or `s3`.
    pub folder: Option<String>,
    pub s3: Option<NewRemote>,
    /// An age public key.
    pub recipient: String,
    /// What each backup is sealed with: `INGLE-SEAL-KEY-` and 64 random hexadecimal digits. The key file needs it too.
    /// A new `recipient` needs it to be given again.
    pub seal_key: Option<String>,
    /// How many are kept. At first it is 7.
    pub keep: Option<u32>,
    /// In your time zone, unless it names one, as in `3:00 Europe/Lisbon`. At first it is 03:00.
    pub at: Option<String>,
    /// At first it is true.
    pub disks: Option<bool>,
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub struct Nightly {
    pub place: String,
    pub recipient: String,
    /// Whether they are sealed, so that a restore can tell them from forgeries.
    pub sealed: bool,
    pub keep: u32,
    pub disks: bool,
    pub next_at: Option<Time>,
}

/// This is the stored format.
#[derive(Clone, Serialize, Deserialize)]
struct Plan {
    shelf: Shelf,
    recipient: String,
    /// Encrypted by the vault, in hexadecimal.
    seal_key: Option<String>,
    keep: u32,
    has_disks: bool,
    timing: Timing,
    time_zone: Option<String>,
    set_at: Time,
}

impl Plan {
    /// `None` if it has none, or the vault's key has changed.
    fn open_seal_key(&self, vault: &Vault) -> Option<SealKey> {
        let encrypted = hex::decode(self.seal_key.as_ref()?).ok()?;
        SealKey::parse(vault.unseal(&encrypted, FACT).ok()?.expose_secret()).ok()
    }
}

fn daily(at: civil::Time) -> Timing {
    Timing::Cron { expression: format!("{} {} * * *", at.minute(), at.hour()) }
}

/// The stored plan, and when a backup is next due, which is in the past if the box was off then.
fn plan(db: &Connection) -> rusqlite::Result<Option<(Plan, Option<Time>)>> {
    let last = db.first("SELECT at FROM backups WHERE is_nightly ORDER BY id DESC", [], value::<Time>)?;
    Ok(fact::<Plan>(db, FACT)?.map(|plan| {
        let zone = zone_or_host(plan.time_zone.as_deref());
        let due = plan.timing.next(&zone, plan.set_at.max(last.unwrap_or(plan.set_at)));
        (plan, due)
    }))
}

pub(super) fn tell_admins(db: &Connection, outcome: &Outcome) -> rusqlite::Result<()> {
    let Some(failure) = &outcome.failure else { return Ok(()) };
    let notice = Notice {
        title: "The nightly backup failed".to_owned(),
        body: one_line(failure, 400),
        path: "/admin/backups".to_owned(),
        tag: FACT.to_owned(),
    };
    let admins = db.all("SELECT id FROM users WHERE role = 'admin' AND NOT is_disabled", [], value::<UserId>)?;
    admins.iter().try_for_each(|admin| queue::add(db, admin, FACT, 0, &notice))
}

impl Backups {
    pub async fn nightly(&self) -> Result<Option<Nightly>> {
        let Some((plan, next_at)) = self.0.parts.store.read(|db| plan(db)).await? else { return Ok(None) };
        Ok(Some(Nightly {
            place: plan.shelf.place(),
            sealed: plan.open_seal_key(&self.0.parts.vault).is_some(),
            recipient: plan.recipient,
            keep: plan.keep,
            disks: plan.has_disks,
            next_at,
        }))
    }

    /// It tries the place first. Whoever names the key can read everything, so the caller must see that this is local.
    pub async fn set_nightly(&self, by: &UserId, time_zone: Option<String>, new: NewNightly) -> Result<()> {
        let parts = &self.0.parts;
        let invalid = |why: &str| Invalid(why.to_owned());
        let shelf = match (new.folder.map(PathBuf::from), new.s3) {
            (Some(folder), None) if folder.canonicalize().unwrap_or(folder.clone()).starts_with(&parts.data) => {
                return Err(invalid("a backup in the data folder would be lost with it").into());
            }
            (Some(folder), None) if folder.is_absolute() => Shelf::Folder(folder),
            (None, Some(remote)) => Shelf::S3(Remote::new(remote, &parts.vault)?.into()),
            _ => return Err(invalid("give a folder's absolute path, or S3").into()),
        };
        let old = parts.store.read(|db| fact::<Plan>(db, FACT)).await?;
        let recipient = cipher::recipient(&new.recipient)?.to_string();
        let seal_key = match &new.seal_key {
            Some(text) => Some(hex::encode(parts.vault.seal(&SealKey::parse(text)?.to_text(), FACT))),
            None => old.as_ref().filter(|old| old.recipient == recipient).and_then(|old| old.seal_key.clone()),
        };
        let (keep, has_disks, timing, old_zone) = match old {
            Some(old) => (old.keep, old.has_disks, old.timing, old.time_zone),
            None => (7, true, daily(civil::time(3, 0, 0, 0)), None),
        };
        let (timing, time_zone) = match new.at {
            Some(at) => {
                let (time, named_zone) = clock::time_of_day_and_zone(&at)?;
                (daily(time), named_zone.and_then(|zone| zone.iana_name().map(str::to_owned)).or(time_zone))
            }
            None => (timing, old_zone.or(time_zone)),
        };
        let plan = Plan {
            shelf,
            recipient,
            seal_key,
            keep: Some(new.keep.unwrap_or(keep))
                .filter(|keep| (1..=365).contains(keep))
                .ok_or_else(|| invalid("from 1 to 365 can be kept"))?,
            has_disks: new.disks.unwrap_or(has_disks),
            timing,
            time_zone,
            set_at: Time::now(),
        };
        let (shelf, vault) = (plan.shelf.reachable(parts), parts.vault.clone());
        let tried = blocking(move || {
            const PROBE: &str = "ingle-probe";
            Ok(shelf
                .names(&vault)
                .and_then(|_| shelf.put(&vault, PROBE, |probe| Ok(probe.write_all(b"\n")?)))
                .and_then(|()| shelf.remove(&vault, PROBE)))
        });
        tried.await?.map_err(|error| Invalid(format!("backups can't be kept there: {error}")))?;
        self.store_plan(by, Some(plan)).await
    }

    /// Turns nightly backups off. Those that have been taken are kept.
    pub async fn end_nightly(&self, by: &UserId) -> Result<()> {
        self.store_plan(by, None).await
    }

    async fn store_plan(&self, by: &UserId, plan: Option<Plan>) -> Result<()> {
        let detail =
            plan.as_ref().map_or("off".to_owned(), |plan| format!("to {}, for {}", plan.shelf.place(), plan.recipient));
        let by = by.clone();
        self.0
            .parts
            .store
            .write(move |db| {
                audit::record(db, &by, "set_nightly_backup", &detail).and_then(|()| set_fact(db, FACT, plan))
            })
            .await?;
        self.0.changes.send_replace(());
        Ok(())
    }

    /// Returns when it has begun.
    pub async fn start_nightly(&self, is_by_hand: bool) -> Result<()> {
        let (plan, _) = self.0.parts.store.read(|db| plan(db)).await?.ok_or(Error::NotSetUp)?;
        spawn(self.begin(None, is_by_hand).await?.finish(move |backups| backups.shelve(&plan)));
        Ok(())
    }

    /// Takes each when it is due. It never returns.
    pub async fn run(self) {
        const AFTER_TROUBLE: Duration = Duration::from_secs(60);
        let mut changes = self.0.changes.subscribe();
        loop {
            let attend = async {
                let Some((_, Some(due))) = self.0.parts.store.read(|db| plan(db)).await? else {
                    return std::future::pending().await;
                };
                if due > Time::now() { Ok(alarm::until(due.0).await?) } else { self.start_nightly(false).await }
            };
            let outcome = tokio::select! {
                outcome = attend => outcome,
                _ = changes.changed() => Ok(()),
            };
            if let Err(error) = outcome {
                tracing::warn!("the nightly backup will be tried again: {error}");
                tokio::time::sleep(AFTER_TROUBLE).await;
            }
        }
    }

    /// Takes a nightly backup. Older ones are removed only once it has been read back whole.
    fn shelve(&self, plan: &Plan) -> Result<Outcome> {
        let Plan { shelf, recipient, keep, has_disks, .. } = plan;
        let shelf = shelf.reachable(&self.0.parts);
        let vault = &self.0.parts.vault;
        let name = Time::now().0.strftime(NAME).to_string();
        let (bytes, key) = shelf.put(vault, &name, |output| {
            let (mut locked, key) =
                cipher::lock_for(recipient, plan.open_seal_key(vault).as_ref(), Counted::new(output))?;
            self.gather(&mut locked, Scope { has_disks: *has_disks, patience: PATIENCE })?;
            Ok((locked.finish()?.bytes, key))
        })?;
        self.0.progress.step("Reading it back").inspect_err(|_| drop(shelf.remove(vault, &name)))?;
        let read_back =
            || archive::verify(cipher::unlock(shelf.get(vault, &name, bytes)?, |_| Ok::<_, Error>(key.clone()))?.0);
        // A download that is dropped says nothing of the backup.
        let again = |error| {
            tracing::warn!("the nightly backup will be read back again: {error}");
            std::thread::sleep(Duration::from_secs(5));
            read_back()
        };
        read_back().or_else(again).or_else(again).inspect_err(|_| drop(shelf.remove(vault, &name)))?;

        let mut older = shelf.names(vault)?;
        older.retain(|other| *other != name && civil::DateTime::strptime(NAME, other).is_ok());
        older.sort();
        older.iter().rev().skip(*keep as usize - 1).try_for_each(|old| shelf.remove(vault, old))?;
        Ok(Outcome { place: Some(format!("{}/{name}", shelf.place())), bytes, ..Outcome::default() })
    }
}
