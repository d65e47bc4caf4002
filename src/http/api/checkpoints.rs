//! Checkpoints of an agent's disks, and rebuilding its machine.

use agent::Agent;
use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use base::ids::Name;
use machine::image::System;
use machine::{Checkpoint, Losses, Machines};
use point::Points;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Page, Paging};
use crate::api::routing::{ApiRouter, routes};
use crate::problem::Result;

pub fn routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(list_checkpoints, create_checkpoint))
        .routes(routes!(delete_checkpoint))
        .routes(routes!(restore_checkpoint))
        .routes(routes!(preview_rebuild, rebuild_machine))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewCheckpoint {
    /// Without one, it is named after the time.
    pub name: Option<Name>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Replaced {
    /// The checkpoint of the disks as they were. Null if the machine had never run.
    pub undo: Option<Checkpoint>,
}

/// List a machine's checkpoints, the newest first.
#[utoipa::path(get, path = "/agents/{agent}/checkpoints", params(("agent" = String, Path), Paging), responses((status = 200, body = Page<Checkpoint>)))]
async fn list_checkpoints(
    State(machines): State<Machines>,
    agent: Agent,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Checkpoint>>> {
    Ok(paging.slice(machines.checkpoints(&agent.machine).await?))
}

/// Take a restore point that has a name, and stays until it is deleted.
#[utoipa::path(post, path = "/agents/{agent}/checkpoints", params(("agent" = String, Path)), request_body = NewCheckpoint, responses((status = 201, body = Checkpoint)))]
async fn create_checkpoint(
    State(points): State<Points>,
    agent: Agent,
    Json(new): Json<NewCheckpoint>,
) -> Result<(StatusCode, Json<Checkpoint>)> {
    Ok((StatusCode::CREATED, Json(points.create_checkpoint(&agent, new.name).await?)))
}

/// Delete a checkpoint.
#[utoipa::path(delete, path = "/agents/{agent}/checkpoints/{checkpoint}", params(("agent" = String, Path), ("checkpoint" = String, Path)), responses((status = 204)))]
async fn delete_checkpoint(
    State(machines): State<Machines>,
    agent: Agent,
    Path((_, name)): Path<(String, String)>,
) -> Result<StatusCode> {
    machines.delete_checkpoint(&agent.machine, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Stop a machine, and put a checkpoint's disks back.
#[utoipa::path(post, path = "/agents/{agent}/checkpoints/{checkpoint}/restore", params(("agent" = String, Path), ("checkpoint" = String, Path)), responses((status = 200, body = Replaced)))]
async fn restore_checkpoint(
    State(machines): State<Machines>,
    agent: Agent,
    Path((_, name)): Path<(String, String)>,
) -> Result<Json<Replaced>> {
    Ok(Json(Replaced { undo: machines.restore_checkpoint(&agent.machine, &name).await? }))
}

#[derive(Serialize, Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Rebuild {
    /// Without it, the machine keeps the one that it has.
    #[param(inline)]
    pub system: Option<System>,
}

/// What a rebuild would wipe. It wakes the machine.
#[utoipa::path(get, path = "/agents/{agent}/machine/rebuild", params(("agent" = String, Path)), responses((status = 200, body = Losses)))]
async fn preview_rebuild(State(machines): State<Machines>, agent: Agent) -> Result<Json<Losses>> {
    Ok(Json(machines.losses_in_a_rebuild(&agent.machine).await?))
}

/// Stop a machine, and give it a new system disk on the current image. `/workspace` and the home folder are kept.
#[utoipa::path(post, path = "/agents/{agent}/machine/rebuild", params(("agent" = String, Path), Rebuild), responses((status = 200, body = Replaced)))]
async fn rebuild_machine(
    State(machines): State<Machines>,
    agent: Agent,
    Query(chosen): Query<Rebuild>,
) -> Result<Json<Replaced>> {
    Ok(Json(Replaced { undo: machines.rebuild(&agent.machine, chosen.system.unwrap_or(agent.system)).await? }))
}
