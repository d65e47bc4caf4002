//! The `logins` table: what an agent may have typed into a site for it, and never sees.

use std::str::FromStr;

use base::ids::{Invalid, MachineId, Name, UserId, text_type};
use rusqlite::{Connection, Row, params};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use store::{Json, Sql, Time};
use totp_rs::{Builder, Secret, Totp};
use url::Url;
use vault::{as_pasted, check_password};

use super::{Browsers, Error, Result, failed};

const MOST_LOGINS: usize = 200;
const MOST_ORIGINS: usize = 10;
const LONGEST_VALUE: usize = 1024;

/// A scheme, a host and a port, as a browser spells them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(try_from = "String")]
#[schema(as = LoginOrigin)]
pub struct Origin(String);

text_type!(Origin);

impl FromStr for Origin {
    type Err = Invalid;

    /// It takes any address on the site. With no scheme, that is https.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        let url = Url::parse(&if text.contains("://") { text.to_owned() } else { format!("https://{text}") }).ok();
        let is_plain = |url: &Url| url.username().is_empty() && gateway::Destination::of_web_url(url).is_some();
        let origin = url.filter(is_plain).map(|url| Self(url.origin().ascii_serialization()));
        origin.ok_or_else(|| {
            Invalid(
                "give the address of the site's sign-in page, such as https://shop.example.com, with no wildcard"
                    .to_owned(),
            )
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = LoginField)]
pub enum Field {
    #[serde(alias = "user", alias = "email")]
    Username,
    Password,
    #[serde(alias = "code", alias = "otp")]
    Totp,
}

impl Field {
    pub fn word(&self) -> &'static str {
        match self {
            Self::Username => "username",
            Self::Password => "password",
            Self::Totp => "totp",
        }
    }
}

/// All but its values.
#[derive(Debug, Clone, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Login {
    pub name: Name,
    /// It is typed only into frames with one of these.
    pub origins: Vec<Origin>,
    pub fields: Vec<Field>,
    pub updated_at: Time,
}

impl Login {
    pub fn origin_list(&self) -> String {
        self.origins.iter().map(Origin::as_str).collect::<Vec<_>>().join(", ")
    }

    pub fn field_list(&self) -> String {
        self.fields.iter().map(Field::word).collect::<Vec<_>>().join(", ")
    }

    /// Its values open only with its own origins, so whoever can write the database alone can't send them elsewhere.
    fn place(&self, agent: &MachineId) -> String {
        format!("login {agent} {} {}", self.name, self.origin_list())
    }
}

/// Any of them may be empty.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Credentials {
    pub username: SecretString,
    pub password: SecretString,
    /// The key in base32, or the `otpauth:` address that its QR code holds.
    pub totp: SecretString,
}

impl Credentials {
    pub(super) fn get(&self, field: Field) -> String {
        match field {
            Field::Username => as_pasted(&self.username),
            Field::Password => {
                // A byte-order mark and a line end belong to the file that the password was read from.
                self.password.expose_secret().trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned()
            }
            Field::Totp => as_pasted(&self.totp),
        }
    }

    pub(super) fn totp(&self) -> Result<Totp, Invalid> {
        let key = self.get(Field::Totp);
        let totp = if key.starts_with("otpauth:") {
            Totp::from_url_unchecked(key).ok()
        } else {
            let key = key.replace(char::is_whitespace, "").replace(['-', '='], "").to_uppercase();
            Secret::try_from_base32(&key).ok().map(|secret| Builder::new().with_secret(secret).build_noncompliant())
        };
        let is_sound = |totp: &Totp| {
            totp.secret().as_bytes().len() >= 10 && (6..=9).contains(&totp.digits()) && (1..=600).contains(&totp.step())
        };
        totp.filter(is_sound).ok_or_else(|| {
            Invalid("that is not a key for one-time codes. It is the long text that a site shows beside its QR code, and not a code".to_owned())
        })
    }

    /// Those that it has.
    fn check(&self) -> Result<Vec<Field>, Invalid> {
        let fields: Vec<_> = [Field::Username, Field::Password, Field::Totp]
            .into_iter()
            .filter(|field| !self.get(*field).is_empty())
            .collect();
        if fields
            .iter()
            .any(|field| self.get(*field).len() > LONGEST_VALUE || self.get(*field).contains(char::is_control))
        {
            return Err(Invalid("each part of a login is one line, of at most 1 KiB".to_owned()));
        }
        check_password(&self.get(Field::Password))?;
        if fields.contains(&Field::Totp) {
            self.totp()?;
        }
        if fields.is_empty() {
            Err(Invalid("a login needs a user name, a password or a key for one-time codes".to_owned()))
        } else {
            Ok(fields)
        }
    }
}

const SELECT: &str = "SELECT name, origins, fields, updated_at, machine_id, sealed FROM logins";

fn parse(row: &Row) -> rusqlite::Result<(Login, MachineId, Vec<u8>)> {
    let (name, Json(origins), Json(fields), updated_at, agent, sealed) = row.try_into()?;
    Ok((Login { name, origins, fields, updated_at }, agent, sealed))
}

/// By name.
pub fn list(db: &Connection, agent: &MachineId) -> rusqlite::Result<Vec<Login>> {
    Ok(db
        .all(&format!("{SELECT} WHERE machine_id = ? AND NOT is_suspended ORDER BY name"), [agent], parse)?
        .into_iter()
        .map(|(login, ..)| login)
        .collect())
}

impl Browsers {
    pub async fn logins(&self, agent: &MachineId) -> Result<Vec<Login>> {
        let agent = agent.clone();
        Ok(self.0.store.read(move |db| list(db, &agent)).await?)
    }

    /// The values are needed each time: otherwise whoever may edit the origins could have them typed anywhere.
    pub async fn set_login(
        &self,
        owner: &UserId,
        agent: &MachineId,
        name: Name,
        origins: Vec<Origin>,
        credentials: &Credentials,
    ) -> Result<Login> {
        if !(1..=MOST_ORIGINS).contains(&origins.len()) {
            return Err(Invalid(format!("a login is for at least one address, and at most {MOST_ORIGINS}")).into());
        }
        let login = Login { name, origins, fields: credentials.check()?, updated_at: Time::now() };
        if self.logins(agent).await?.iter().filter(|other| other.name != login.name).count() >= MOST_LOGINS {
            return Err(Invalid(format!("an agent can have {MOST_LOGINS} logins")).into());
        }
        let values: serde_json::Value =
            login.fields.iter().map(|field| (field.word(), credentials.get(*field))).collect();
        let sealed = self.0.vault.seal(&values.to_string().into(), &login.place(agent));
        let Login { name, origins, fields, updated_at } = login.clone();
        let row = (owner.clone(), agent.clone(), name, Json(origins), Json(fields), sealed, updated_at);
        let detail = format!("{} for {}", login.name, login.origin_list());
        let set = self.0.store.write(move |db| {
            audit::record_for(db, &row.1, "set_login", &detail)?;
            db.run(
                "INSERT OR REPLACE INTO logins (owner_id, machine_id, name, origins, fields, sealed, updated_at)
                VALUES (?, ?, ?, ?, ?, ?, ?)",
                row,
            )
        });
        set.await?;
        Ok(login)
    }

    pub async fn remove_login(&self, agent: &MachineId, name: &str) -> Result<()> {
        let (agent, wanted) = (agent.clone(), name.to_owned());
        let remove = self.0.store.write(move |db| {
            let removed = db.run("DELETE FROM logins WHERE machine_id = ? AND name = ?", params![agent, wanted])?;
            (removed > 0).then(|| audit::record_for(db, &agent, "remove_login", &wanted)).transpose()
        });
        remove.await?.ok_or_else(|| Error::NoSuchLogin(name.to_owned()))
    }

    pub(super) async fn credentials(&self, agent: &MachineId, name: &Name) -> Result<Option<(Login, Credentials)>> {
        let (agent, name) = (agent.clone(), name.clone());
        let found = self.0.store.read(move |db| {
            db.first(
                &format!("{SELECT} WHERE machine_id = ? AND name = ? AND NOT is_suspended"),
                params![agent, name],
                parse,
            )
        });
        let Some(row) = found.await? else { return Ok(None) };
        match self.unseal(&row) {
            Some(credentials) => Ok(Some((row.0, credentials))),
            None => failed(format!("the login {} can't be decrypted, and the user must enter it again", row.0.name)),
        }
    }

    /// Whichever agent has them: a page may show one that another has had typed in the same profile.
    pub(super) async fn all_credentials(&self, owner: &UserId) -> Result<Vec<(Login, Credentials)>> {
        let owner = owner.clone();
        let rows = self.0.store.read(move |db| db.all(&format!("{SELECT} WHERE owner_id = ?"), [owner], parse)).await?;
        Ok(rows.iter().filter_map(|row| Some((row.0.clone(), self.unseal(row)?))).collect())
    }

    fn unseal(&self, (login, agent, sealed): &(Login, MachineId, Vec<u8>)) -> Option<Credentials> {
        serde_json::from_str(self.0.vault.unseal(sealed, &login.place(agent)).ok()?.expose_secret()).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_read_as_sites_show_it_and_gives_the_codes_of_rfc_6238() {
        let code = |key: &str| {
            Credentials { totp: key.into(), ..Default::default() }.totp().map(|totp| totp.generate(59).to_string())
        };
        assert_eq!(code("gezd gnbv gy3t qojq gezd gnbv gy3t qojq\n").unwrap(), "287082");
        assert_eq!(code("otpauth://totp/Shop:a?secret=GEZDGNBVGY3TQOJQGEZDGNBVGY3TQOJQ&digits=8").unwrap(), "94287082");
        for bad in [
            "287082",
            "not a key!",
            "otpauth://totp/a?secret=GEZDGNBVGY3TQOJQ&period=0",
            "otpauth://totp/a?secret=GEZDGNBVGY3TQOJQ&digits=40",
        ] {
            assert!(code(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn an_origin_is_exact() {
        let origin = |text: &str| text.parse::<Origin>().ok().map(|origin| origin.0);
        assert_eq!(origin(" Shop.Example.com/sign-in?next=1").unwrap(), "https://shop.example.com");
        assert_eq!(origin("http://hub.home:8123/").unwrap(), "http://hub.home:8123");
        assert_eq!(origin("https://bücher.example:443").unwrap(), "https://xn--bcher-kva.example");
        assert!(
            ["", "*.example.com", "file:///etc", "https://shop.example.com@evil.test"]
                .iter()
                .all(|bad| origin(bad).is_none())
        );
    }
}
