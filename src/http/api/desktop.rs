//! The desktop of an agent's machine.

use agent::Agent;
use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use futures_util::StreamExt;
use machine::Machines;
use machine::desktop::{Input, Sight};
use tokio_util::sync::CancellationToken;

use super::json_lines;
use crate::api::routing::{ApiRouter, routes};
use crate::owned::Shared;
use crate::problem::{Problem, Result};

pub fn routes() -> ApiRouter {
    ApiRouter::new().routes(routes!(watch_desktop, drive_desktop))
}

/// Follow the desktop's screen, which is 1280 by 768. That starts it, and keeps the machine awake.
#[utoipa::path(get, path = "/agents/{agent}/desktop", params(("agent" = String, Path)), responses((status = 200, content_type = "application/x-ndjson", body = Sight)))]
async fn watch_desktop(
    State(machines): State<Machines>,
    State(closing): State<CancellationToken>,
    Shared(agent): Shared<Agent>,
) -> Result<Response> {
    let sights = machines.desktop(&agent.machine).await?.watch(agent.person);
    Ok(json_lines(sights.map(Ok::<_, Problem>).take_until(closing.cancelled_owned())))
}

/// Take control of the desktop, work it, and hand it back.
#[utoipa::path(post, path = "/agents/{agent}/desktop", params(("agent" = String, Path)), request_body = Vec<Input>, responses((status = 204)))]
pub async fn drive_desktop(
    State(machines): State<Machines>,
    Shared(agent): Shared<Agent>,
    Json(inputs): Json<Vec<Input>>,
) -> Result<StatusCode> {
    machines.desktop(&agent.machine).await?.drive(&agent.person, inputs).await?;
    Ok(StatusCode::NO_CONTENT)
}
