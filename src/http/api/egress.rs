//! An agent's way out: its mode and rules, and the log of where it went.

use std::net::SocketAddr;

use agent::Agent;
use auth::User;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::{Extension, Json};
use gateway::{Effect, Entry, Gateway, Mode, Pattern, Policy, Rule};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Page, Paging};
use crate::api::routing::{ApiRouter, routes};
use crate::guard::Local;
use crate::problem::{Problem, Result};

pub fn routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(get_egress, set_mode))
        .routes(routes!(add_rule))
        .routes(routes!(remove_rule))
        .routes(routes!(read_log))
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Egress {
    #[serde(flatten)]
    pub policy: Policy,
    /// The image's package mirror, which is allowed unless a rule denies it.
    pub mirrors: Vec<Pattern>,
}

/// An agent's egress mode, and the rules that hold now.
#[utoipa::path(get, path = "/agents/{agent}/egress", params(("agent" = String, Path)), responses((status = 200, body = Egress)))]
async fn get_egress(State(gateway): State<Gateway>, agent: Agent) -> Result<Json<Egress>> {
    Ok(Json(Egress { policy: gateway.policy(&agent.machine).await?, mirrors: gateway.mirrors() }))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewMode {
    pub mode: Mode,
}

/// Set the mode. Open connections that it no longer allows are ended.
#[utoipa::path(patch, path = "/agents/{agent}/egress", params(("agent" = String, Path)), request_body = NewMode, responses((status = 200, body = Egress)))]
async fn set_mode(State(gateway): State<Gateway>, agent: Agent, Json(new): Json<NewMode>) -> Result<Json<Egress>> {
    gateway.set_mode(&agent.machine, new.mode).await?;
    get_egress(State(gateway), agent).await
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRule {
    pub effect: Effect,
    /// `example.com`, `*.example.com` or `*`, perhaps with ports, as in `example.com:80,443`.
    pub host: Pattern,
    /// The `IP:PORT` of a service on the LAN. For admins.
    #[schema(value_type = Option<String>)]
    pub to: Option<SocketAddr>,
    /// The certificate to trust for it, in PEM. For admins.
    pub ca: Option<String>,
}

impl NewRule {
    pub fn checked(self, may_name_the_lan: bool) -> Result<Rule> {
        if !may_name_the_lan && (self.to.is_some() || self.ca.is_some()) {
            return Err(Problem::new(StatusCode::FORBIDDEN, "only an admin can name a service on the LAN"));
        }
        Ok(Rule { to: self.to, ca: self.ca, ..Rule::new(self.effect, self.host) })
    }
}

/// Add a rule. A deny wins over any allow, and ends the open connections that it matches.
#[utoipa::path(post, path = "/agents/{agent}/egress/rules", params(("agent" = String, Path)), request_body = NewRule, responses((status = 201, body = Rule)))]
async fn add_rule(
    State(gateway): State<Gateway>,
    user: User,
    agent: Agent,
    local: Option<Extension<Local>>,
    Json(new): Json<NewRule>,
) -> Result<(StatusCode, Json<Rule>)> {
    // On the local socket it is an admin who acts as the member.
    let rule = new.checked(user.is_admin() || local.is_some())?;
    Ok((StatusCode::CREATED, Json(gateway.add_rule(&agent.machine, rule).await?)))
}

/// Remove a rule, and end the open connections that needed it.
#[utoipa::path(delete, path = "/agents/{agent}/egress/rules/{rule}", params(("agent" = String, Path), ("rule" = String, Path)), responses((status = 204)))]
async fn remove_rule(
    State(gateway): State<Gateway>,
    agent: Agent,
    Path((_, rule)): Path<(String, String)>,
) -> Result<StatusCode> {
    gateway.remove_rule(&agent.machine, &rule).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Read the network log, the newest first.
#[utoipa::path(get, path = "/agents/{agent}/egress/log", params(("agent" = String, Path), Paging), responses((status = 200, body = Page<Entry>)))]
async fn read_log(
    State(gateway): State<Gateway>,
    agent: Agent,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Entry>>> {
    Ok(paging.page(gateway.log(&agent.machine, paging.after(), paging.fetch()).await?))
}
