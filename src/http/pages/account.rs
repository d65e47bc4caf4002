//! The account page, and what each page tells the server when it opens.

use askama::Template;
use auth::{Auth, Device, User};
use axum::extract::State;
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use notify::Notifier;
use serde::Deserialize;
use serde_json::{Value, json};
use tower_sessions::Session;

use super::session::Stored;
use super::{page, words};
use crate::Services;
use crate::problem::{Problem, Result};

pub fn routes() -> Router<Services> {
    Router::new()
        .route("/account/export", get(crate::api::export::export_user))
        .route("/account", get(show))
        .route("/hello", post(hello))
}

#[derive(Template)]
#[template(path = "account.html")]
struct Account {
    user: User,
    this: Device,
}

async fn show(user: User, this: Device) -> Result<Response> {
    page(&Account { user, this })
}

#[derive(Deserialize)]
struct Hello {
    time_zone: String,
    #[serde(flatten)]
    stored: Stored,
}

async fn hello(
    State(auth): State<Auth>,
    State(notifier): State<Notifier>,
    user: User,
    device: Device,
    session: Session,
    Json(hello): Json<Hello>,
) -> Result<Json<Value>> {
    if !hello.stored.vouches_for(&session, &user).await? {
        auth.sign_out(&user, &device).await?;
        session.flush().await.map_err(Problem::internal)?;
        return Ok(Json(json!({"wasReplaced": true})));
    }
    let answer = json!({"user": user.id, "pushKey": notifier.public_key().await?});
    auth.hear_time_zone(user, &device, &hello.time_zone).await?;
    Ok(Json(answer))
}
