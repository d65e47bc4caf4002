//! Who is who: users, sign-in links, API tokens and sessions. It decides nothing about what a user may do.
//!
//! Every credential is random, and only its digest is stored.

mod links;
mod sessions;
mod tokens;

use std::sync::{Arc, Mutex};

use rusqlite::{Connection, Row, params};
use serde::{Deserialize, Serialize};

pub use self::links::{LINK_LIFETIME, Link};
pub use self::sessions::{SESSION_USER, SessionTable};
pub use self::tokens::Token;
use crate::ids::{Name, UserId};
use crate::store::{self, Json, Sql, Store, Time};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no time zone called {0}. One is named like Europe/Lisbon")]
    NoSuchTimeZone(String),
    #[error("there is no user called {0}")]
    NoSuchUser(String),
    #[error("there is already a user called {0}")]
    UserExists(Name),
    #[error("there is no such token")]
    NoSuchToken,
    #[error(
        "that link or code has been used, has expired, or is mistyped. `ingle link` on the server prints a new one"
    )]
    BadLink,
    #[error("too many wrong codes have been tried. Wait a minute, or open the link instead")]
    TooManyTries,
    #[error(transparent)]
    Store(#[from] store::Error),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Admin,
    Member,
}

#[derive(Debug, Clone, Serialize, Deserialize, utoipa::ToSchema)]
pub struct User {
    pub id: UserId,
    pub name: Name,
    pub role: Role,
    /// When they last signed in to a browser.
    pub signed_in_at: Option<Time>,
    /// An IANA name. Null for the server's own.
    pub time_zone: Option<String>,
}

impl User {
    pub fn is_admin(&self) -> bool {
        self.role == Role::Admin
    }
}

const SELECT: &str = "SELECT users.id, name, role, signed_in_at, time_zone FROM users";

fn parse(row: &Row) -> rusqlite::Result<User> {
    let (id, name, Json(role), signed_in_at, time_zone) = row.try_into()?;
    Ok(User { id, name, role, signed_in_at, time_zone })
}

fn get(db: &Connection, id: &UserId) -> rusqlite::Result<Option<User>> {
    db.first(&format!("{SELECT} WHERE id = ?"), [id], parse)
}

fn audit(db: &Connection, user: &UserId, action: &str, detail: &str) -> rusqlite::Result<()> {
    db.run("INSERT INTO audit VALUES (NULL, ?, ?, ?, ?)", params![Time::now(), user, action, detail]).map(drop)
}

#[derive(Clone)]
pub struct Auth {
    store: Store,
    wrong_codes: Arc<Mutex<links::WrongCodes>>,
}

impl Auth {
    /// Makes the first admin if there is none, so that nobody becomes it by arriving first.
    pub async fn open(store: Store) -> Result<Self, Error> {
        let sql = "INSERT INTO users SELECT ?, 'admin', 'admin', ?, NULL, NULL WHERE NOT EXISTS (SELECT 1 FROM users)";
        store.write(move |db| db.run(sql, params![UserId::random(), Time::now()])).await?;
        Ok(Self { store, wrong_codes: Arc::default() })
    }

    pub fn sessions(&self) -> SessionTable {
        SessionTable(self.store.clone())
    }

    pub async fn add_user(&self, by: &User, name: Name, role: Role) -> Result<User, Error> {
        let user = User { id: UserId::random(), name, role, signed_in_at: None, time_zone: None };
        let (row, by) = (user.clone(), by.id.clone());
        let insert = self.store.write(move |db| {
            db.run(
                "INSERT INTO users VALUES (?, ?, ?, ?, NULL, NULL)",
                params![row.id, row.name, Json(role), Time::now()],
            )?;
            audit(db, &by, "add_user", row.name.as_str())
        });
        match insert.await {
            Err(error) if error.is_duplicate() => Err(Error::UserExists(user.name)),
            outcome => Ok(outcome.map(|()| user)?),
        }
    }

    pub async fn set_time_zone(&self, user: User, name: &str) -> Result<User, Error> {
        let zone = jiff::tz::TimeZone::get(name.trim()).ok().and_then(|zone| zone.iana_name().map(str::to_owned));
        let time_zone = Some(zone.ok_or_else(|| Error::NoSuchTimeZone(name.to_owned()))?);
        let values = (time_zone.clone(), user.id.clone());
        self.store.write(move |db| db.run("UPDATE users SET time_zone = ? WHERE id = ?", values)).await?;
        Ok(User { time_zone, ..user })
    }

    /// Whom the local socket acts as.
    pub async fn first_admin(&self) -> Result<User, Error> {
        let first = self.store.read(|db| db.first(&format!("{SELECT} WHERE role = 'admin' ORDER BY rowid"), [], parse));
        first.await?.ok_or_else(|| Error::NoSuchUser("admin".to_owned()))
    }

    pub async fn user(&self, id: UserId) -> Result<Option<User>, Error> {
        Ok(self.store.read(move |db| get(db, &id)).await?)
    }

    pub async fn users(&self, offset: u32, limit: u32) -> Result<Vec<User>, Error> {
        Ok(self
            .store
            .read(move |db| db.all(&format!("{SELECT} ORDER BY name LIMIT ? OFFSET ?"), [limit, offset], parse))
            .await?)
    }

    pub async fn named(&self, name: &str) -> Result<User, Error> {
        let wanted = name.to_owned();
        let found = self.store.read(move |db| db.first(&format!("{SELECT} WHERE name = ?"), [wanted], parse));
        found.await?.ok_or_else(|| Error::NoSuchUser(name.to_owned()))
    }

    /// The user called `name`, for `admin` to act as. It is put on record, with what was done.
    pub async fn impersonate(&self, admin: &User, name: &str, doing: &str) -> Result<User, Error> {
        let user = self.named(name).await?;
        if user.id != admin.id {
            let (admin, detail) = (admin.id.clone(), format!("{}: {doing}", user.name));
            self.store.write(move |db| audit(db, &admin, "act_as", &detail)).await?;
        }
        Ok(user)
    }
}
