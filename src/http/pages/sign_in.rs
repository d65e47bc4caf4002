//! Signing in and out, and the guard on every other page.

use askama::Template;
use axum::extract::{Path, Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Form, Router};
use serde::Deserialize;
use tower_sessions::Session;

use super::{page, rejected, words};
use crate::auth::{self, Auth, SESSION_USER, User};
use crate::http::Services;
use crate::http::problem::{Problem, Result};
use crate::store::Time;

pub fn routes() -> Router<Services> {
    Router::new()
        .route("/sign-in", get(ask_for_code).post(with_code))
        .route("/sign-in/{secret}", get(offer).post(with_link))
        .route("/sign-out", post(sign_out))
}

pub async fn require_session(
    State(auth): State<Auth>,
    session: Session,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    let user = match session.get(SESSION_USER).await.map_err(Problem::internal)? {
        Some(id) => auth.user(id).await?,
        None => None,
    };
    let Some(user) = user else { return Ok(Redirect::to("/sign-in").into_response()) };
    // A session's life is renewed when it changes, which this makes it do once on each day that it is used.
    session.insert("day", Time::now().0.as_second() / 86_400).await.map_err(Problem::internal)?;
    request.extensions_mut().insert(user);
    Ok(next.run(request).await)
}

#[derive(Template, Default)]
#[template(path = "sign_in.html")]
struct SignIn {
    has_link: bool,
    error: Option<String>,
}

async fn ask_for_code() -> Result<Response> {
    page(&SignIn::default())
}

/// Chat apps fetch a link to preview it, so opening one spends nothing. The button on this page does.
async fn offer() -> Result<Response> {
    page(&SignIn { has_link: true, error: None })
}

#[derive(Deserialize)]
struct Code {
    code: String,
}

async fn with_code(State(auth): State<Auth>, session: Session, Form(typed): Form<Code>) -> Result<Response> {
    admit(&session, auth.redeem_code(&typed.code, Time::now()).await).await
}

async fn with_link(State(auth): State<Auth>, session: Session, Path(secret): Path<String>) -> Result<Response> {
    admit(&session, auth.redeem_link(&secret, Time::now()).await).await
}

async fn admit(session: &Session, user: Result<User, auth::Error>) -> Result<Response> {
    match user.map_err(Problem::from) {
        Ok(user) => {
            session.cycle_id().await.map_err(Problem::internal)?;
            session.insert(SESSION_USER, user.id).await.map_err(Problem::internal)?;
            Ok(Redirect::to("/").into_response())
        }
        Err(problem) => rejected(problem.status, &SignIn { has_link: false, error: Some(problem.detail) }),
    }
}

async fn sign_out(session: Session) -> Result<Redirect> {
    session.flush().await.map_err(Problem::internal)?;
    Ok(Redirect::to("/sign-in"))
}
