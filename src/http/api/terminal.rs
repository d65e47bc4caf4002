//! The terminal of an agent's machine.

use agent::Agent;
use axum::Json;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::Response;
use futures_util::{Stream, StreamExt, TryStreamExt};
use machine::Machines;
use machine::terminal::{Size, Update};
use recall::Recall;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;
use utoipa::{IntoParams, ToSchema};

use super::json_lines;
use crate::api::routing::{ApiRouter, routes};
use crate::owned::Shared;
use crate::problem::{Problem, Result};

pub fn routes() -> ApiRouter {
    ApiRouter::new().routes(routes!(watch_terminal, type_on_terminal, end_terminal))
}

#[derive(Clone, Copy, Deserialize, IntoParams, ToSchema)]
#[into_params(parameter_in = Query)]
pub struct Window {
    /// From 2 to 150.
    rows: Option<u16>,
    /// From 10 to 400.
    columns: Option<u16>,
}

impl From<Window> for Size {
    fn from(window: Window) -> Self {
        Self { rows: window.rows.unwrap_or(24), columns: window.columns.unwrap_or(80) }
    }
}

pub fn updates(recall: Recall, machines: Machines, agent: Agent, window: Window) -> impl Stream<Item = Result<Update>> {
    let opening = async move {
        let guest = machines.wake(&agent.machine).await?;
        recall.sync_memory(&agent, &guest, None).await?;
        Ok::<_, Problem>(machines.watch_terminal(&agent.machine, window.into()).err_into())
    };
    futures_util::stream::once(opening).try_flatten()
}

/// Follow the terminal's screen, starting a shell if there is none. The shell outlives this request.
#[utoipa::path(get, path = "/agents/{agent}/terminal", params(("agent" = String, Path), Window), responses((status = 200, content_type = "application/x-ndjson", body = Update)))]
async fn watch_terminal(
    State(recall): State<Recall>,
    State(machines): State<Machines>,
    State(closing): State<CancellationToken>,
    Shared(agent): Shared<Agent>,
    Query(window): Query<Window>,
) -> Response {
    json_lines(updates(recall, machines, agent, window).take_until(closing.cancelled_owned()))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Typed {
    /// Up to 64 KiB, with keys as an xterm spells them.
    #[serde(default)]
    text: String,
    /// A new size.
    window: Option<Window>,
}

/// Type on the terminal, or resize it.
#[utoipa::path(post, path = "/agents/{agent}/terminal", params(("agent" = String, Path)), request_body = Typed, responses((status = 204)))]
pub async fn type_on_terminal(
    State(machines): State<Machines>,
    Shared(agent): Shared<Agent>,
    Json(typed): Json<Typed>,
) -> Result<StatusCode> {
    if typed.text.len() > 64 << 10 {
        return Err(Problem::invalid("only 64 KiB can be typed at once. Upload it as a file"));
    }
    machines.type_on_terminal(&agent.machine, typed.text, typed.window.map(Into::into)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// End the terminal's shell, and all that it has started.
#[utoipa::path(delete, path = "/agents/{agent}/terminal", params(("agent" = String, Path)), responses((status = 204)))]
pub async fn end_terminal(State(machines): State<Machines>, Shared(agent): Shared<Agent>) -> Result<StatusCode> {
    machines.end_terminal(&agent.machine).await?;
    Ok(StatusCode::NO_CONTENT)
}
