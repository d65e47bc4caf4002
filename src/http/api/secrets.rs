//! An agent's secrets. No route gives a value back.

use agent::Agent;
use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use gateway::{Binding, Gateway, Pattern, Secret};
use secrecy::SecretString;
use serde::Deserialize;
use utoipa::ToSchema;

use super::{Page, Paging};
use crate::api::routing::{ApiRouter, routes};
use crate::problem::Result;

pub fn routes() -> ApiRouter {
    ApiRouter::new().routes(routes!(list_secrets)).routes(routes!(set_secret, remove_secret))
}

/// List an agent's secrets, by name.
#[utoipa::path(get, path = "/agents/{agent}/secrets", params(("agent" = String, Path), Paging), responses((status = 200, body = Page<Secret>)))]
async fn list_secrets(
    State(gateway): State<Gateway>,
    agent: Agent,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Secret>>> {
    Ok(paging.slice(gateway.secrets(&agent.machine).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewSecret {
    #[schema(value_type = String)]
    value: SecretString,
    hosts: Vec<Pattern>,
    /// The header in which its placeholder is swapped. The default is `Authorization`.
    header: Option<String>,
    /// The query parameter in which it is swapped instead.
    query: Option<String>,
    /// What the path has before it, such as `/bot`, if it is swapped there instead.
    path: Option<String>,
    /// The field of a JSON or form body in which it is swapped instead. A dot leads into an object.
    field: Option<String>,
    /// The field of a WebSocket's JSON messages in which it is swapped too.
    message: Option<String>,
    /// Ask before it is sent with any method but GET and HEAD.
    #[serde(default)]
    ask_on_write: bool,
}

/// Create or replace a secret. This also grants the agent's request for one of that name. It allows no host by itself.
#[utoipa::path(put, path = "/agents/{agent}/secrets/{secret}", params(("agent" = String, Path), ("secret" = String, Path)), request_body = NewSecret, responses((status = 200, body = Secret)))]
async fn set_secret(
    State(gateway): State<Gateway>,
    agent: Agent,
    Path((_, name)): Path<(String, String)>,
    Json(NewSecret { value, hosts, header, query, path, field, message, ask_on_write }): Json<NewSecret>,
) -> Result<Json<Secret>> {
    let binding = Binding { hosts, header, query, path, field, message, ask_on_write };
    Ok(Json(gateway.set_secret(&agent.owner, &agent.machine, name.parse()?, &value, binding).await?))
}

/// Remove a secret, and end the open connections to its hosts.
#[utoipa::path(delete, path = "/agents/{agent}/secrets/{secret}", params(("agent" = String, Path), ("secret" = String, Path)), responses((status = 204)))]
async fn remove_secret(
    State(gateway): State<Gateway>,
    agent: Agent,
    Path((_, name)): Path<(String, String)>,
) -> Result<StatusCode> {
    gateway.remove_secret(&agent.machine, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}
