//! Passkeys. Each is discoverable and needs the user verified, so signing in takes no name.
//!
//! A challenge is kept in memory, and is spent by the first answer to it, right or wrong.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use backup::hold;
use base::ids::{DeviceId, PasskeyId, UserId, random_text};
use base::sys::lock;
use rusqlite::{Row, params};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use store::{Json, Sql, Time, value};
use webauthn_rs::prelude::{
    self as webauthn, DiscoverableAuthentication, PasskeyAuthentication, PasskeyRegistration, PublicKeyCredential,
    RegisterPublicKeyCredential, Url, Uuid, Webauthn, WebauthnBuilder,
};

use super::devices::signed_out;
use super::{Admission, Auth, Browser, Caller, Device, Error, User, audit};

const CHALLENGE_LIFETIME: Duration = Duration::from_secs(5 * 60);
const MOST_CHALLENGES: usize = 1000;
const MOST_PASSKEYS: usize = 50;

/// The address that passkeys are made for, or why there can be none.
#[derive(Clone)]
pub struct RelyingParty(Result<(Arc<Webauthn>, String), &'static str>);

impl RelyingParty {
    pub fn at(origin: &str) -> Self {
        const NO_NAME: &str = "Passkeys need a host name, and Ingle’s address is a bare IP address. \
            Give the server a name with HTTPS, and set it as public_url.";
        const NO_HTTPS: &str = "Passkeys need HTTPS, and Ingle’s address is plain HTTP. \
            Put it behind HTTPS, and set that address as public_url.";
        let build = || {
            let url = Url::parse(origin).map_err(|_| NO_NAME)?;
            let host = url.domain().ok_or(NO_NAME)?;
            if url.scheme() != "https" && host.rsplit('.').next() != Some("localhost") {
                return Err(NO_HTTPS);
            }
            let party = WebauthnBuilder::new(host, &url).and_then(|party| party.rp_name("Ingle").build());
            Ok((party.map_err(|_| NO_NAME)?.into(), host.to_owned()))
        };
        Self(build())
    }

    pub fn obstacle(&self) -> Option<&'static str> {
        self.0.as_ref().err().copied()
    }

    /// Whether a passkey was made for this address.
    pub fn takes(&self, passkey: &Passkey) -> bool {
        self.0.as_ref().is_ok_and(|(_, host)| *host == passkey.host)
    }

    pub(super) fn get(&self) -> Result<&(Arc<Webauthn>, String), Error> {
        self.0.as_ref().map_err(|obstacle| Error::NoPasskeys(obstacle))
    }
}

#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Passkey {
    pub id: PasskeyId,
    /// Of the device that made it.
    pub name: String,
    /// It works at this host name, and no other.
    pub host: String,
    pub created_at: Time,
    pub used_at: Option<Time>,
}

#[derive(Serialize)]
pub struct Challenge {
    id: String,
    /// For the browser's `navigator.credentials`, with bytes in base64.
    options: Value,
}

#[derive(Deserialize)]
pub struct Answered {
    pub(super) id: String,
    pub(super) credential: Value,
}

pub(super) enum Ceremony {
    Enrolment(DeviceId, PasskeyRegistration),
    SignIn(DiscoverableAuthentication),
    Proof(DeviceId, PasskeyAuthentication),
}

#[derive(Default)]
pub(super) struct Ceremonies(Mutex<VecDeque<(String, Time, Ceremony)>>);

impl Ceremonies {
    pub(super) fn begin(&self, ceremony: Ceremony, options: Value) -> Challenge {
        let (id, mut all) = (random_text::<32>(), lock(&self.0));
        if all.len() >= MOST_CHALLENGES {
            all.pop_front();
        }
        all.push_back((id.clone(), Time::now().after(CHALLENGE_LIFETIME), ceremony));
        Challenge { id, options }
    }

    pub(super) fn take(&self, id: &str) -> Option<Ceremony> {
        let mut all = lock(&self.0);
        all.retain(|(_, expiry, _)| *expiry > Time::now());
        let place = all.iter().position(|(known, ..)| known == id)?;
        all.remove(place).map(|(.., ceremony)| ceremony)
    }
}

pub(super) fn refused(why: impl ToString) -> Error {
    Error::BadPasskey(why.to_string())
}

pub(super) const STALE: &str = "it took too long. Try again";

/// What an authenticator knows the user by. An id is 16 characters.
fn handle(user: &UserId) -> Uuid {
    Uuid::from_slice(user.as_str().as_bytes()).unwrap_or_default()
}

impl Auth {
    pub async fn begin_enrolment(
        &self,
        party: &RelyingParty,
        user: &User,
        device: &Device,
    ) -> Result<Challenge, Error> {
        let (sql, owner) = ("SELECT credential FROM passkeys WHERE owner_id = ?", user.id.clone());
        let known = self.store.read(move |db| db.all(sql, [owner], value::<Json<webauthn::Passkey>>)).await?;
        if known.len() >= MOST_PASSKEYS {
            return Err(Error::NoPasskeys("You have 50 passkeys. Remove one first."));
        }
        let (known, name) = (known.iter().map(|Json(key)| key.cred_id().clone()).collect(), user.name.as_str());
        let (options, state) =
            party.get()?.0.start_passkey_registration(handle(&user.id), name, name, Some(known)).map_err(refused)?;
        let mut options = json!(options.public_key);
        options["authenticatorSelection"] =
            json!({"residentKey": "required", "requireResidentKey": true, "userVerification": "required"});
        Ok(self.ceremonies.begin(Ceremony::Enrolment(device.id.clone(), state), options))
    }

    pub async fn enrol(
        &self,
        party: &RelyingParty,
        user: &User,
        device: Device,
        answer: Answered,
    ) -> Result<(), Error> {
        let ((party, host), ceremony) = (party.get()?.clone(), self.ceremonies.take(&answer.id));
        let state = match ceremony {
            Some(Ceremony::Enrolment(asker, state)) if asker == device.id => state,
            _ => return Err(refused(STALE)),
        };
        let credential: RegisterPublicKeyCredential = serde_json::from_value(answer.credential).map_err(refused)?;
        let (key, owner) = (party.finish_passkey_registration(&credential, &state).map_err(refused)?, user.id.clone());
        let insert = self.store.write(move |db| {
            let id = PasskeyId::random();
            let values = params![id, owner, hex::encode(key.cred_id()), Json(&key), device.name, host, Time::now()];
            db.run(
                "INSERT INTO passkeys (id, owner_id, credential_id, credential, name, host, created_at, used_at)
                VALUES (?, ?, ?, ?, ?, ?, ?, NULL)",
                values,
            )?;
            db.run("UPDATE devices SET passkey_id = ? WHERE id = ?", params![id, device.id])?;
            audit(db, &owner, "add_passkey", &device.name)
        });
        insert.await.map_err(|error| if error.is_duplicate() { refused("it is here already") } else { error.into() })
    }

    /// A challenge counts as a try, so that nobody can crowd out the others'.
    pub fn begin_sign_in(&self, party: &RelyingParty, caller: Caller) -> Result<Challenge, Error> {
        self.count_try(caller)?;
        let (options, state) = party.get()?.0.start_discoverable_authentication().map_err(refused)?;
        Ok(self.ceremonies.begin(Ceremony::SignIn(state), json!(options.public_key)))
    }

    pub async fn redeem_passkey(
        &self,
        party: &RelyingParty,
        answer: Answered,
        browser: Browser,
    ) -> Result<Admission, Error> {
        const UNKNOWN: &str = "it has been removed, or is for another server. A new sign-in link lets you in";
        let party = &party.get()?.0;
        let Some(Ceremony::SignIn(state)) = self.ceremonies.take(&answer.id) else { return Err(refused(STALE)) };
        let credential: PublicKeyCredential = serde_json::from_value(answer.credential).map_err(refused)?;
        let (claimed, id) = party.identify_discoverable_authentication(&credential).map_err(refused)?;
        let (sql, id) = ("SELECT id, owner_id, credential FROM passkeys WHERE credential_id = ?", hex::encode(id));
        let parse = |row: &Row| <(PasskeyId, UserId, Json<webauthn::Passkey>)>::try_from(row);
        let found = self.store.read(move |db| db.first(sql, [id], parse)).await?;
        let (id, owner, Json(mut key)) =
            found.filter(|(_, owner, _)| handle(owner) == claimed).ok_or(refused(UNKNOWN))?;
        let proof = party.finish_discoverable_authentication_v2(&credential, state, &key).map_err(refused)?;
        key.update_credential(&proof);
        self.require_not_held(&id).await?;
        let admit = self.store.try_write(move |db| {
            let now = Time::now();
            if db.run("UPDATE passkeys SET credential = ?, used_at = ? WHERE id = ?", params![Json(key), now, id])? == 0
            {
                return Err(refused(UNKNOWN));
            }
            let admission = Admission::record(db, &owner, &browser, Some(id), now)?;
            admission.ok_or(refused("your account has been disabled. An admin can enable it again"))
        });
        admit.await
    }

    pub(super) async fn require_not_held(&self, passkey: &PasskeyId) -> Result<(), Error> {
        let id = passkey.clone();
        if self.store.read(move |db| hold::is_held(db, id.as_str())).await? {
            return Err(Error::Held);
        }
        Ok(())
    }

    pub async fn passkeys(&self, user: &User) -> Result<Vec<Passkey>, Error> {
        let sql = "SELECT id, name, host, created_at, used_at FROM passkeys WHERE owner_id = ? ORDER BY rowid DESC";
        let parse = |row: &Row| {
            let (id, name, host, created_at, used_at) = row.try_into()?;
            Ok(Passkey { id, name, host, created_at, used_at })
        };
        let owner = user.id.clone();
        Ok(self.store.read(move |db| db.all(sql, [owner], parse)).await?)
    }

    /// Also signs out the devices that it let in, apart from the one that is asking.
    pub async fn remove_passkey(&self, user: &User, id: &str, asker: Option<DeviceId>) -> Result<(), Error> {
        let (owner, id) = (user.id.clone(), id.to_owned());
        let delete = self.store.write(move |db| {
            let sql = "DELETE FROM devices WHERE owner_id = ? AND passkey_id = ? AND id IS NOT ? RETURNING id, name";
            let devices: Vec<(DeviceId, String)> = db.all(sql, params![owner, id, asker], |row| row.try_into())?;
            devices.iter().try_for_each(|(_, name)| signed_out(db, &owner, "revoke_device", name))?;
            let name = db.first(
                "DELETE FROM passkeys WHERE owner_id = ? AND id = ? RETURNING name",
                params![owner, id],
                value::<String>,
            )?;
            name.map(|name| audit(db, &owner, "remove_passkey", &name).map(|()| devices)).transpose()
        });
        let devices = delete.await?.ok_or(Error::NoSuch("passkey"))?;
        devices.iter().for_each(|(device, _)| self.revocations.announce(device.as_str()));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn passkeys_need_a_name_and_https_or_localhost() {
        for (origin, lacks) in [
            ("https://ingle.example.org:8443", None),
            ("http://localhost:4645", None),
            ("http://box.lan", Some("need HTTPS")),
            ("https://192.0.2.7", Some("need a host name")),
            ("http://[::1]:4645", Some("need a host name")),
        ] {
            let obstacle = super::RelyingParty::at(origin).obstacle();
            assert_eq!(
                obstacle.map(|words| words.contains(lacks.unwrap_or("nothing"))),
                lacks.map(|_| true),
                "{origin}"
            );
        }
    }
}
