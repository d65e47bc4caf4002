//! `ingle link`, `ingle user` and `ingle token`.

use std::io::IsTerminal;

use anyhow::Result;
use qrcode::QrCode;
use qrcode::render::unicode::Dense1x2;
use reqwest::Method;

use super::client::Client;
use super::output::{Output, word};
use crate::auth::{LINK_LIFETIME, Role, Token, User};
use crate::http::api::users::{NewUser, SignInLink, UserChanges};
use crate::ids::Name;

#[derive(clap::Subcommand)]
pub enum UserCommand {
    /// Add a user. `ingle link NAME` then lets them in
    Add {
        name: Name,
        #[arg(long)]
        admin: bool,
    },
    /// Change a user's settings
    Set {
        user: Option<String>,
        /// Where their days begin and end, such as Europe/Lisbon
        #[arg(long, value_name = "ZONE")]
        time_zone: String,
    },
    /// List users
    List,
}

#[derive(clap::Subcommand)]
pub enum TokenCommand {
    /// Make a token, and print only that
    Create { user: Option<String> },
    /// List tokens
    List { user: Option<String> },
    /// Revoke a token, by the id that `list` shows
    Revoke { id: String },
}

pub async fn link(client: Client, output: Output) -> Result<()> {
    let link: SignInLink = client.post(&["links"], &()).await?;
    output.result(&link, link_words(&link.url, &link.code))
}

pub fn link_words(url: &str, code: &str) -> String {
    let mut words = format!(
        "{url}\n\nOr type the code {code} on the sign-in page. Either works once, within {} minutes.",
        LINK_LIFETIME.as_secs() / 60
    );
    if let Some(qr) = QrCode::new(url).ok().filter(|_| std::io::stdout().is_terminal()) {
        // Inverted, for a dark terminal. Phones read it either way.
        words += &format!("\n\n{}", qr.render().dark_color(Dense1x2::Light).light_color(Dense1x2::Dark).build());
    }
    words
}

pub async fn user(client: Client, output: Output, command: UserCommand) -> Result<()> {
    match command {
        UserCommand::Add { name, admin } => {
            let user: User = client
                .post(&["users"], &NewUser { name, role: if admin { Role::Admin } else { Role::Member } })
                .await?;
            output.result(&user, format_args!("Added {}. `ingle link USER` prints their sign-in link.", user.name))
        }
        UserCommand::Set { user, time_zone } => {
            let user: User = client
                .acting_as(user)
                .call(Method::PATCH, &["me"], &UserChanges { time_zone: Some(time_zone) })
                .await?;
            output.result(
                &user,
                format_args!("{} is now in {}.", user.name, user.time_zone.as_deref().unwrap_or_default()),
            )
        }
        UserCommand::List => output.table(&client.list(&["users"]).await?, ["NAME", "ROLE"], |user: &User| {
            [user.name.to_string(), word(&user.role)]
        }),
    }
}

pub async fn token(client: Client, output: Output, command: TokenCommand) -> Result<()> {
    match command {
        TokenCommand::Create { user } => {
            let token: Token = client.acting_as(user).post(&["tokens"], &()).await?;
            output.result(&token, token.token.as_deref().unwrap_or_default())
        }
        TokenCommand::List { user } => {
            let tokens = client.acting_as(user).list(&["tokens"]).await?;
            output.table(&tokens, ["ID", "CREATED"], |token: &Token| {
                [token.id.to_string(), format!("{:.0}", token.created_at.0)]
            })
        }
        TokenCommand::Revoke { id } => {
            client.order(Method::DELETE, &["tokens", &id]).await?;
            output.result(&serde_json::json!({"revoked": id}), "Revoked.")
        }
    }
}
