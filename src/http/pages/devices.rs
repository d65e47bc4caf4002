//! Everything that can act as the user: passkeys, browsers and tokens. And the link that adds a phone.

use askama::Template;
use auth::{Auth, Device, Passkey, RelyingParty, Token, User};
use axum::extract::{Path, State};
use axum::response::{Redirect, Response};
use axum::routing::{get, post};
use axum::{Form, Router};
use base::ids::Name;
use store::Time;

use super::passkeys::Offer;
use super::{Fields, page, words};
use crate::Services;
use crate::api::users::SignInLink;
use crate::entrance::Entrance;
use crate::problem::Result;

const HERE: &str = "/account/devices";

pub fn routes() -> Router<Services> {
    Router::new()
        .route("/account/devices", get(show))
        .route("/account/devices/name", post(name_this_device))
        .route("/account/devices/{device}/revoke", post(revoke_device))
        .route("/account/passkeys/{passkey}/remove", post(remove_passkey))
        .route("/account/link", post(add_phone))
        .route("/account/tokens", post(create_token))
        .route("/account/tokens/{token}/revoke", post(revoke_token))
}

#[derive(Template)]
#[template(path = "devices.html")]
struct Show {
    this: Device,
    zone: jiff::tz::TimeZone,
    devices: Vec<Device>,
    passkeys: Vec<Passkey>,
    tokens: Vec<Token>,
    party: RelyingParty,
    offer: Offer,
}

async fn show(
    State(auth): State<Auth>,
    State(party): State<RelyingParty>,
    user: User,
    this: Device,
    offer: Offer,
) -> Result<Response> {
    let (devices, passkeys, tokens) =
        (auth.devices(&user).await?, auth.passkeys(&user).await?, auth.tokens(&user, 0, 500).await?);
    page(&Show { this, zone: user.zone(), devices, passkeys, tokens, party, offer })
}

async fn name_this_device(
    State(auth): State<Auth>,
    user: User,
    this: Device,
    Form(fields): Form<Fields>,
) -> Result<Redirect> {
    auth.rename_device(&user, this.id.as_str(), fields.first("name").parse()?).await?;
    Ok(Redirect::to(HERE))
}

async fn revoke_device(State(auth): State<Auth>, user: User, Path(id): Path<String>) -> Result<Redirect> {
    auth.revoke_device(&user, &id).await?;
    Ok(Redirect::to(HERE))
}

async fn remove_passkey(
    State(auth): State<Auth>,
    user: User,
    this: Device,
    Path(id): Path<String>,
) -> Result<Redirect> {
    auth.remove_passkey(&user, &id, Some(this.id)).await?;
    Ok(Redirect::to(HERE))
}

async fn revoke_token(State(auth): State<Auth>, user: User, Path(id): Path<String>) -> Result<Redirect> {
    auth.revoke_token(&user, &id).await?;
    Ok(Redirect::to(HERE))
}

#[derive(Template)]
#[template(path = "token.html")]
struct NewToken {
    secret: String,
}

async fn create_token(State(auth): State<Auth>, user: User, Form(fields): Form<Fields>) -> Result<Response> {
    page(&NewToken { secret: auth.create_token(&user, fields.first("name")).await?.token.unwrap_or_default() })
}

/// A sign-in link as a QR code, a short code and text.
#[derive(Template)]
#[template(path = "link.html")]
pub(super) struct LinkPage {
    pub link: SignInLink,
    /// Whom it invites, if it is not the user's own.
    pub invitee: Option<Name>,
}

impl LinkPage {
    fn is_only_for_this_computer(&self) -> bool {
        url::Url::parse(&self.link.url)
            .is_ok_and(|url| matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")))
    }
}

async fn add_phone(State(auth): State<Auth>, State(entrance): State<Entrance>, user: User) -> Result<Response> {
    page(&LinkPage { link: SignInLink::new(&entrance, auth.create_link(&user, Time::now()).await?), invitee: None })
}
