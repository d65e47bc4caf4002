//! One-time sign-in links. Each comes with a short code that does the same, for where a link can't be opened.

use std::collections::VecDeque;
use std::time::Duration;

use rusqlite::params;

use super::{Auth, Error, User, audit, get};
use crate::ids::{Digest, UserId, random_text};
use crate::store::{Sql, Time, value};
use crate::sys::lock;

pub const LINK_LIFETIME: Duration = Duration::from_secs(30 * 60);

pub struct Link {
    pub secret: String,
    pub code: String,
    pub expires_at: Time,
}

/// A code has only 40 bits, so guesses are limited: for everyone together, since behind a proxy all share an address.
#[derive(Default)]
pub(super) struct WrongCodes(VecDeque<Time>);

impl WrongCodes {
    const PER_MINUTE: usize = 10;

    /// Counts a try as wrong before it is made, so that many at once can't pass the limit.
    fn admit(&mut self, now: Time) -> bool {
        self.0.retain(|tried| tried.after(Duration::from_secs(60)) > now);
        let admitted = self.0.len() < Self::PER_MINUTE;
        self.0.extend(admitted.then_some(now));
        admitted
    }
}

impl Auth {
    pub async fn create_link(&self, user: &User, now: Time) -> Result<Link, Error> {
        let (secret, code, expires_at) = (random_text::<32>(), random_text::<8>(), now.after(LINK_LIFETIME));
        let row = (Digest::of(&secret), Digest::of(&code), user.id.clone(), expires_at);
        let insert = self.store.write(move |db| {
            db.run("DELETE FROM links WHERE expires_at <= ?", [now])?;
            db.run("INSERT INTO links VALUES (?, ?, ?, ?)", row)
        });
        insert.await?;
        Ok(Link { secret, code: format!("{}-{}", &code[..4], &code[4..]).to_uppercase(), expires_at })
    }

    pub async fn redeem_link(&self, secret: &str, now: Time) -> Result<User, Error> {
        self.redeem("digest", Digest::of(secret), now).await
    }

    /// Takes the code in either case, with or without its hyphen, and with O, I and L for the digits that they resemble.
    pub async fn redeem_code(&self, typed: &str, now: Time) -> Result<User, Error> {
        if !lock(&self.wrong_codes).admit(now) {
            return Err(Error::TooManyTries);
        }
        let code: String = typed.chars().filter(char::is_ascii_alphanumeric).collect();
        let code = code.to_lowercase().replace('o', "0").replace(['i', 'l'], "1");
        self.redeem("code_digest", Digest::of(code), now).await.inspect(|_| {
            lock(&self.wrong_codes).0.pop_back();
        })
    }

    async fn redeem(&self, column: &'static str, digest: Digest, now: Time) -> Result<User, Error> {
        let spend = self.store.write(move |db| {
            let sql = format!("DELETE FROM links WHERE {column} = ? AND expires_at > ? RETURNING owner_id");
            let Some(id) = db.first(&sql, params![digest, now], value::<UserId>)? else { return Ok(None) };
            db.run("UPDATE users SET signed_in_at = ? WHERE id = ?", params![now, id])?;
            audit(db, &id, "sign_in", "with a link")?;
            get(db, &id)
        });
        spend.await?.ok_or(Error::BadLink)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Store;

    async fn link() -> (Auth, Link, Time, tempfile::TempDir) {
        let (folder, now) = (tempfile::tempdir().unwrap(), Time::now());
        let auth = Auth::open(Store::open(&folder.path().join("db")).unwrap()).await.unwrap();
        let link = auth.create_link(&auth.first_admin().await.unwrap(), now).await.unwrap();
        (auth, link, now, folder)
    }

    #[tokio::test]
    async fn a_link_and_its_code_are_spent_together_and_expire() {
        let (auth, link, now, _folder) = link().await;
        assert!(matches!(auth.redeem_link(&link.secret, now.after(LINK_LIFETIME)).await, Err(Error::BadLink)));
        assert!(auth.redeem_code(&format!(" {} ", link.code.replace('0', "O").to_lowercase()), now).await.is_ok());
        assert!(matches!(auth.redeem_link(&link.secret, now).await, Err(Error::BadLink)));
    }

    #[tokio::test]
    async fn guessing_locks_codes_for_a_minute() {
        let (auth, link, now, _folder) = link().await;
        for _ in 0..WrongCodes::PER_MINUTE {
            assert!(matches!(auth.redeem_code("wrong", now).await, Err(Error::BadLink)));
        }
        assert!(matches!(auth.redeem_code(&link.code, now).await, Err(Error::TooManyTries)));
        assert!(auth.redeem_code(&link.code, now.after(Duration::from_secs(61))).await.is_ok());
    }
}
