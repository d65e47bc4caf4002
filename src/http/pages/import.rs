//! Importing an assistant. `web/static/agent-import.js` sends the upload once for the preview, and again to import it.

use agent::Agents;
use askama::Template;
use auth::User;
use axum::Router;
use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::HeaderMap;
use axum::response::Response;
use axum::routing::get;
use import::{Imports, Report};
use model::Models;

use super::{page, words};
use crate::Services;
use crate::api::imports::{Options, import_agents};
use crate::problem::Result;

pub fn routes() -> Router<Services> {
    Router::new().route("/import", get(show).post(upload))
}

#[derive(Template)]
#[template(path = "import.html")]
struct Show;

async fn show() -> Result<Response> {
    page(&Show)
}

#[derive(Template)]
#[template(path = "import_report.html")]
struct Outcome {
    report: Report,
}

async fn upload(
    services: (State<Imports>, State<Models>, State<Agents>),
    user: User,
    options: Query<Options>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response> {
    page(&Outcome { report: import_agents(services, user, options, headers, body).await?.0 })
}
