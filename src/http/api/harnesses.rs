//! Harnesses, and what an agent's offers.

use agent::Agent;
use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use base::ids::Name;
use serde::{Deserialize, Serialize};
use turn::acp::{Harness, Harnesses, Offers};
use utoipa::ToSchema;

use super::{Page, Paging};
use crate::api::routing::{ApiRouter, routes};
use crate::guard::Admin;
use crate::owned::Shared;
use crate::problem::Result;

pub fn routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(list_harnesses))
        .routes(routes!(install_harness, remove_harness))
        .routes(routes!(get_offers))
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct HarnessInstall {
    /// In TOML. With none, it is Ingle's own, or else the last one.
    pub recipe: Option<String>,
}

/// List the harnesses that are installed, or can be.
#[utoipa::path(get, path = "/harnesses", params(Paging), responses((status = 200, body = Page<Harness>)))]
async fn list_harnesses(
    State(harnesses): State<Harnesses>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Harness>>> {
    Ok(paging.slice(harnesses.list().await?))
}

/// Install or update a harness (admins only). It answers when that is done, and goes on if you hang up.
#[utoipa::path(put, path = "/harnesses/{harness}", params(("harness" = String, Path)), request_body = HarnessInstall, responses((status = 200, body = Harness)))]
async fn install_harness(
    State(harnesses): State<Harnesses>,
    _: Admin,
    Path(name): Path<Name>,
    Json(install): Json<HarnessInstall>,
) -> Result<Json<Harness>> {
    harnesses.install_harness(name.clone(), install.recipe).await?.await?;
    let installed = harnesses.list().await?.into_iter().find(|harness| harness.name == name);
    Ok(Json(installed.ok_or_else(|| agent::Error::NoSuchHarness(name.to_string()))?))
}

/// Remove a harness that no agent has (admins only).
#[utoipa::path(delete, path = "/harnesses/{harness}", params(("harness" = String, Path)), responses((status = 204)))]
async fn remove_harness(State(harnesses): State<Harnesses>, _: Admin, Path(name): Path<Name>) -> Result<StatusCode> {
    harnesses.remove_harness(name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The modes and slash commands of an agent's harness. The built-in one has none.
#[utoipa::path(get, path = "/agents/{agent}/harness", params(("agent" = String, Path)), responses((status = 200, body = Offers)))]
async fn get_offers(State(harnesses): State<Harnesses>, Shared(agent): Shared<Agent>) -> Result<Json<Offers>> {
    Ok(Json(
        harnesses.offers(&agent).await?.unwrap_or_else(|| Offers { title: "Ingle".to_owned(), ..Offers::default() }),
    ))
}
