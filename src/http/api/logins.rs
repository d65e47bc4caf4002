//! An agent's logins. No route gives a value back.

use agent::Agent;
use approval::Approvals;
use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use browser::{Browsers, Credentials, Login, Origin};
use secrecy::SecretString;
use serde::Deserialize;
use utoipa::ToSchema;

use super::{Page, Paging};
use crate::api::routing::{ApiRouter, routes};
use crate::problem::Result;

pub fn routes() -> ApiRouter {
    ApiRouter::new().routes(routes!(list_logins)).routes(routes!(set_login, remove_login))
}

/// List an agent's logins, by name.
#[utoipa::path(get, path = "/agents/{agent}/logins", params(("agent" = String, Path), Paging), responses((status = 200, body = Page<Login>)))]
async fn list_logins(
    State(browsers): State<Browsers>,
    agent: Agent,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Login>>> {
    Ok(paging.slice(browsers.logins(&agent.machine).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewLogin {
    /// It is typed only into frames with one of these.
    origins: Vec<Origin>,
    #[serde(default)]
    #[schema(value_type = String)]
    username: SecretString,
    #[serde(default)]
    #[schema(value_type = String)]
    password: SecretString,
    /// The key for one-time codes, in base32 or as an `otpauth:` address.
    #[serde(default)]
    #[schema(value_type = String)]
    totp: SecretString,
}

/// Create or replace a login. This also grants the agent's request for one of that name.
#[utoipa::path(put, path = "/agents/{agent}/logins/{login}", params(("agent" = String, Path), ("login" = String, Path)), request_body = NewLogin, responses((status = 200, body = Login)))]
async fn set_login(
    State(approvals): State<Approvals>,
    agent: Agent,
    Path((_, name)): Path<(String, String)>,
    Json(NewLogin { origins, username, password, totp }): Json<NewLogin>,
) -> Result<Json<Login>> {
    Ok(Json(approvals.set_login(&agent, name.parse()?, origins, &Credentials { username, password, totp }).await?))
}

/// Remove a login. A profile that was signed in with it stays so.
#[utoipa::path(delete, path = "/agents/{agent}/logins/{login}", params(("agent" = String, Path), ("login" = String, Path)), responses((status = 204)))]
async fn remove_login(
    State(browsers): State<Browsers>,
    agent: Agent,
    Path((_, name)): Path<(String, String)>,
) -> Result<StatusCode> {
    browsers.remove_login(&agent.machine, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}
