//! Importing agents.

use agent::Agents;
use auth::User;
use axum::Json;
use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::HeaderMap;
use base::ids::Name;
use import::{Imports, LARGEST_UPLOAD, Report, Request};
use model::Models;
use serde::Deserialize;
use utoipa::IntoParams;

use super::memory::author;
use super::upload;
use crate::api::routing::{ApiRouter, routes};
use crate::problem::Result;
use crate::usual_model::usual_model;

pub fn routes() -> ApiRouter {
    ApiRouter::new().routes(routes!(import_agents))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Options {
    /// For the agent, or the main one of several, in place of its own.
    #[param(value_type = Option<String>)]
    name: Option<Name>,
    /// Only say what would come, and change nothing.
    #[serde(default)]
    dry_run: bool,
    /// Bring providers' keys, the Telegram bot and MCP servers' tokens too.
    #[serde(default)]
    keys: bool,
}

/// Import the home folder of OpenClaw or Hermes, or an export of Ingle's, of up to 16 GiB.
///
/// The body is a zip file, or a `multipart/form-data` form with a folder's files.
#[utoipa::path(post, path = "/imports", params(Options), request_body(content_type = "application/octet-stream"), responses((status = 200, body = Report)))]
pub async fn import_agents(
    (State(imports), State(models), State(agents)): (State<Imports>, State<Models>, State<Agents>),
    user: User,
    Query(options): Query<Options>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Report>> {
    let request = Request {
        author: author(&user),
        is_admin: user.is_admin(),
        name: options.name,
        usual_model: usual_model(&models, &agents, &user.id).await?,
        with_keys: options.keys,
        is_preview: options.dry_run,
        owner: user.id,
    };
    Ok(Json(imports.import(upload::pieces(&headers, body, LARGEST_UPLOAD), request).await?))
}
