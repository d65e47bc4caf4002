//! An agent's machine, and the image that machines boot.

use agent::Agent;
use axum::Json;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use base::ids::{Digest, MachineId};
use machine::image::{ImageState, Recipe, System};
use machine::{Isolation, Machines, Timing};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Page, Paging};
use crate::api::routing::{ApiRouter, routes};
use crate::guard::Admin;
use crate::owned::Shared;
use crate::problem::Result;

pub fn routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(get_machine))
        .routes(routes!(start_machine))
        .routes(routes!(suspend_machine))
        .routes(routes!(stop_machine))
        .routes(routes!(list_timings))
        .routes(routes!(get_image))
        .routes(routes!(build_image))
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Machine)]
pub struct MachineView {
    pub id: MachineId,
    pub state: machine::State,
    /// It is starting, and waits for memory that other machines have.
    pub queued: bool,
    /// Null unless it runs with less memory than its size, because of a quota or because memory is short.
    pub memory_given_mib: Option<u32>,
    pub driver: Isolation,
    pub system: System,
    /// While the image of an agent's machine is being built, the step that it is at.
    pub building: Option<String>,
    pub disposable: bool,
    /// Why, if its state is `failed`.
    pub failure: Option<String>,
    /// Null until it has first started.
    pub image: Option<Digest>,
    /// Its latest boot or wake.
    pub last_start: Option<Timing>,
}

/// The state of an agent's machine. Asking does not wake it.
#[utoipa::path(get, path = "/agents/{agent}/machine", params(("agent" = String, Path)), responses((status = 200, body = MachineView)))]
async fn get_machine(State(machines): State<Machines>, Shared(agent): Shared<Agent>) -> Result<Json<MachineView>> {
    let machine::Status { state, queued, memory_given_mib, failure, image, settings } =
        machines.status(&agent.machine).await?;
    let last_start = machines.last_start(&agent.machine).await?;
    let building = [agent.system, System::Desktop].into_iter().find_map(|system| {
        match machines.images_of(system.into()).state() {
            ImageState::Building { step, .. } => Some(step),
            _ => None,
        }
    });
    Ok(Json(MachineView {
        system: agent.system,
        building,
        id: agent.machine,
        state,
        queued,
        memory_given_mib: memory_given_mib.filter(|given| *given < settings.memory_mib),
        driver: machines.isolation(),
        disposable: settings.disposable,
        failure,
        image,
        last_start,
    }))
}

/// How long a machine's latest boots, wakes, suspends and stops took, the newest first.
#[utoipa::path(get, path = "/agents/{agent}/machine/timings", params(("agent" = String, Path), Paging), responses((status = 200, body = Page<Timing>)))]
async fn list_timings(
    State(machines): State<Machines>,
    agent: Agent,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Timing>>> {
    Ok(paging.slice(machines.timings(&agent.machine).await?))
}

/// Start a machine, and wait until it runs. Whatever needs a machine also starts it.
#[utoipa::path(post, path = "/agents/{agent}/machine/start", params(("agent" = String, Path)), responses((status = 200, body = MachineView)))]
async fn start_machine(State(machines): State<Machines>, agent: Agent) -> Result<Json<MachineView>> {
    let _guest = machines.start(&agent.machine).await?;
    get_machine(State(machines), Shared(agent)).await
}

/// Put a machine to sleep. A microVM keeps its processes, and any other machine stops.
#[utoipa::path(post, path = "/agents/{agent}/machine/suspend", params(("agent" = String, Path)), responses((status = 200, body = MachineView)))]
async fn suspend_machine(State(machines): State<Machines>, agent: Agent) -> Result<Json<MachineView>> {
    machines.suspend(&agent.machine).await;
    get_machine(State(machines), Shared(agent)).await
}

/// Stop a machine. Its processes end, and its disks are kept.
#[utoipa::path(post, path = "/agents/{agent}/machine/stop", params(("agent" = String, Path)), responses((status = 200, body = MachineView)))]
async fn stop_machine(State(machines): State<Machines>, agent: Agent) -> Result<Json<MachineView>> {
    machines.stop(&agent.machine).await;
    get_machine(State(machines), Shared(agent)).await
}

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
pub struct WhichImage {
    /// The default is `base`.
    #[param(inline)]
    recipe: Option<Recipe>,
    /// For a build: to make it again with today's packages.
    force: Option<bool>,
}

/// An image, or how far its build has got. For admins.
#[utoipa::path(get, path = "/image", params(WhichImage), responses((status = 200, body = ImageState)))]
async fn get_image(State(machines): State<Machines>, _: Admin, Query(which): Query<WhichImage>) -> Json<ImageState> {
    Json(machines.images_of(which.recipe.unwrap_or(Recipe::Base)).state())
}

/// Start to build an image, if it is not there. For admins.
#[utoipa::path(post, path = "/image/build", params(WhichImage), responses((status = 202, body = ImageState)))]
pub async fn build_image(
    State(machines): State<Machines>,
    _: Admin,
    Query(which): Query<WhichImage>,
) -> (StatusCode, Json<ImageState>) {
    let images = machines.images_of(which.recipe.unwrap_or(Recipe::Base));
    images.start_build(which.force == Some(true));
    (StatusCode::ACCEPTED, Json(images.state()))
}
