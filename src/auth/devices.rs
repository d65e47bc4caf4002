//! Devices: the browsers that are signed in, as their user knows them. Revoking one also ends its pushes.

use std::time::Duration;

use backup::hold;
use base::ids::{DeviceId, Digest, Name, PasskeyId, UserId};
use rusqlite::{Connection, Row, params};
use serde::{Deserialize, Serialize};
use store::{Sql, Time, value};

use super::{Auth, Error, Revocation, User, audit, get, invitations, links};

/// From when it was last used.
pub const DEVICE_LIFETIME: Duration = Duration::from_secs(90 * 86_400);

#[derive(Debug, Clone, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Device {
    pub id: DeviceId,
    /// Such as "Safari on iPhone", until its user gives it another.
    pub name: String,
    /// The one that it signed in with, or made.
    pub passkey: Option<PasskeyId>,
    pub created_at: Time,
    /// To within an hour.
    pub seen_at: Time,
}

impl Device {
    /// While it is, `seen_at` is not written again.
    pub fn is_recent(&self) -> bool {
        self.seen_at >= Time::now().before(Duration::from_secs(3600))
    }
}

/// A browser that is signing in.
#[derive(Clone, Default)]
pub struct Browser {
    pub user_agent: String,
    /// The digest of a random key that the sign-in page has given it, by which it is told from every other.
    pub key: Option<Digest>,
}

const SELECT: &str = "SELECT id, name, passkey_id, created_at, seen_at, owner_id FROM devices";

fn parse(row: &Row) -> rusqlite::Result<Device> {
    Ok(Device {
        id: row.get(0)?,
        name: row.get(1)?,
        passkey: row.get(2)?,
        created_at: row.get(3)?,
        seen_at: row.get(4)?,
    })
}

/// What goes with removing a device's row.
pub(super) fn signed_out(db: &Connection, owner: &UserId, how: &str, name: &str) -> rusqlite::Result<()> {
    links::end_unspent(db, owner)?;
    audit(db, owner, how, name)
}

pub(super) fn insert(
    db: &Connection,
    owner: &UserId,
    browser: &Browser,
    passkey: Option<PasskeyId>,
    now: Time,
) -> rusqlite::Result<DeviceId> {
    let id = DeviceId::random();
    db.run("DELETE FROM devices WHERE seen_at < ?", [now.before(DEVICE_LIFETIME)])?;
    let values = params![id, owner, name(&browser.user_agent), passkey, now];
    db.run(
        "INSERT INTO devices (id, owner_id, name, passkey_id, time_zone, created_at, seen_at)
        VALUES (?1, ?2, ?3, ?4, NULL, ?5, ?5)",
        values,
    )?;
    Ok(id)
}

/// What is on record about a device that makes a request.
struct Known {
    device: Device,
    user: User,
    is_held: bool,
    is_invitee: bool,
}

fn look_up(db: &Connection, id: &DeviceId) -> rusqlite::Result<Option<Known>> {
    let with_owner = |row: &Row| Ok((parse(row)?, row.get::<_, UserId>(5)?));
    let Some((device, owner)) = db.first(&format!("{SELECT} WHERE id = ?"), [id], with_owner)? else { return Ok(None) };
    let Some(user) = get(db, &owner)?.filter(|user| !user.disabled) else { return Ok(None) };
    let is_held = hold::is_held(db, id.as_str())?;
    Ok(Some(Known { device, user, is_held, is_invitee: invitations::is_invitee(db, &owner)? }))
}

impl Auth {
    /// `None` if it has been revoked.
    pub async fn device_user(&self, id: DeviceId) -> Result<Option<(User, Device, Revocation)>, Error> {
        let (revocation, now) = (self.revocations.watch(id.as_str()), Time::now());
        let Some(Known { device, user, is_held, is_invitee }) = self.store.read(move |db| look_up(db, &id)).await?
        else {
            return Ok(None);
        };
        if is_held {
            return Err(Error::Held);
        }
        // The first request with a session shows that the answer to the sign-in reached the browser.
        if is_invitee {
            let owner = user.id.clone();
            self.store.write(move |db| invitations::account_is_in_use(db, &owner)).await?;
        }
        if !device.is_recent() {
            let id = device.id.clone();
            self.store.write(move |db| db.run("UPDATE devices SET seen_at = ? WHERE id = ?", params![now, id])).await?;
        }
        Ok(Some((user, device, revocation)))
    }

    pub async fn devices(&self, user: &User) -> Result<Vec<Device>, Error> {
        let sql = format!("{SELECT} WHERE owner_id = ? AND seen_at >= ? ORDER BY rowid DESC");
        let values = (user.id.clone(), Time::now().before(DEVICE_LIFETIME));
        Ok(self.store.read(move |db| db.all(&sql, values, parse)).await?)
    }

    pub async fn rename_device(&self, user: &User, id: &str, name: Name) -> Result<(), Error> {
        let values = (name, user.id.clone(), id.to_owned());
        let sql = "UPDATE devices SET name = ? WHERE owner_id = ? AND id = ?";
        if self.store.write(move |db| db.run(sql, values)).await? == 0 {
            return Err(Error::NoSuch("device"));
        }
        Ok(())
    }

    pub async fn sign_out(&self, user: &User, device: &Device) -> Result<(), Error> {
        match self.remove_device(user, device.id.as_str(), "sign_out").await {
            // Another request of the same browser's came first.
            Err(Error::NoSuch(_)) => Ok(()),
            outcome => outcome,
        }
    }

    pub async fn revoke_device(&self, user: &User, id: &str) -> Result<(), Error> {
        self.remove_device(user, id, "revoke_device").await
    }

    async fn remove_device(&self, user: &User, id: &str, how: &'static str) -> Result<(), Error> {
        let (owner, wanted) = (user.id.clone(), id.to_owned());
        let delete = self.store.write(move |db| {
            let sql = "DELETE FROM devices WHERE owner_id = ? AND id = ? RETURNING name";
            let name = db.first(sql, params![owner, wanted], value::<String>)?;
            name.map(|name| signed_out(db, &owner, how, &name)).transpose()
        });
        delete.await?.ok_or(Error::NoSuch("device"))?;
        self.revocations.announce(id);
        Ok(())
    }

    /// The user's zone follows a device when that one's changes, so two devices in different zones don't fight.
    pub async fn hear_time_zone(&self, user: User, device: &Device, zone: &str) -> Result<(), Error> {
        let values = (zone.chars().take(64).collect::<String>(), device.id.clone());
        let sql = "UPDATE devices SET time_zone = ?1 WHERE id = ?2 AND time_zone IS NOT ?1";
        if self.store.write(move |db| db.run(sql, values)).await? == 0 {
            return Ok(());
        }
        match self.set_time_zone(user, present_name(zone)).await {
            Ok(_) | Err(Error::NoSuchTimeZone(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

/// Browsers still give some zones the names that Debian has moved to a package of their own.
fn present_name(zone: &str) -> &str {
    match zone {
        "Africa/Asmera" => "Africa/Asmara",
        "America/Buenos_Aires" => "America/Argentina/Buenos_Aires",
        "America/Cordoba" => "America/Argentina/Cordoba",
        "America/Godthab" => "America/Nuuk",
        "America/Indianapolis" => "America/Indiana/Indianapolis",
        "America/Louisville" => "America/Kentucky/Louisville",
        "America/Mendoza" => "America/Argentina/Mendoza",
        "Asia/Calcutta" => "Asia/Kolkata",
        "Asia/Katmandu" => "Asia/Kathmandu",
        "Asia/Rangoon" => "Asia/Yangon",
        "Asia/Saigon" => "Asia/Ho_Chi_Minh",
        "Atlantic/Faeroe" => "Atlantic/Faroe",
        "Europe/Kiev" => "Europe/Kyiv",
        zone => zone,
    }
}

/// Each browser also claims to be those after it.
fn name(user_agent: &str) -> String {
    let first = |known: &[(&str, &'static str)]| {
        known.iter().find(|(mark, _)| user_agent.contains(mark)).map(|(_, name)| *name)
    };
    let browser = first(&[
        ("Edg", "Edge"),
        ("SamsungBrowser", "Samsung Internet"),
        ("Firefox", "Firefox"),
        ("FxiOS", "Firefox"),
        ("CriOS", "Chrome"),
        ("Chrome", "Chrome"),
        ("AppleWebKit", "Safari"),
    ]);
    let system = first(&[
        ("iPhone", "iPhone"),
        ("iPad", "iPad"),
        ("Android", "Android"),
        ("Macintosh", "Mac"),
        ("Windows", "Windows"),
        ("CrOS", "Chromebook"),
        ("Linux", "Linux"),
    ]);
    [browser.or(Some("A browser")), system].into_iter().flatten().collect::<Vec<_>>().join(" on ")
}
