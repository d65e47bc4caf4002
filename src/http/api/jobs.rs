//! Jobs: commands in an agent's machine, outside any conversation.

use std::collections::BTreeMap;

use agent::Agent;
use async_stream::try_stream;
use axum::Json;
use axum::body::Body;
use axum::extract::{Extension, Path, Query, State};
use axum::http::StatusCode;
use axum::response::Response;
use base::ids::random_text;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::StreamExt;
use ingle_guest::frame::Stream;
use ingle_guest::protocol::{Cause, JobId, JobSpec};
use machine::{JobEvent, Machines, Tie};
use recall::Recall;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use utoipa::{IntoParams, ToSchema};

use super::json_lines;
use crate::api::routing::{ApiRouter, routes};
use crate::door::Deadline;
use crate::owned::Shared;
use crate::problem::{Problem, Result};

pub fn routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(start_job))
        .routes(routes!(read_output))
        .routes(routes!(send_input))
        .routes(routes!(kill_job))
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewJob {
    /// The program and its arguments. There is no shell.
    #[schema(required)]
    pub command: Vec<String>,
    pub cwd: Option<String>,
    pub env: BTreeMap<String, String>,
    /// Whether its standard input will be sent. If not, it is empty.
    pub stdin: bool,
    pub timeout_seconds: Option<u32>,
    /// A job pauses when its reader falls behind, unless it is in the background. Then only its last 2 MiB are kept.
    pub background: bool,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Job {
    #[schema(value_type = String)]
    pub id: JobId,
}

/// Start a job. It belongs to the machine, and outlives this request.
#[utoipa::path(post, path = "/agents/{agent}/jobs", params(("agent" = String, Path)), request_body = NewJob, responses((status = 201, body = Job)))]
async fn start_job(
    State(recall): State<Recall>,
    State(machines): State<Machines>,
    Shared(agent): Shared<Agent>,
    Json(new): Json<NewJob>,
) -> Result<(StatusCode, Json<Job>)> {
    let NewJob { command, cwd, env, stdin, timeout_seconds, background } = new;
    if command.is_empty() {
        return Err(Problem::invalid("the command is empty"));
    }
    let timeout_ms = timeout_seconds.map(|seconds| u64::from(seconds) * 1000);
    let id = JobId::try_from(random_text::<16>()).map_err(Problem::internal)?;
    let spec = JobSpec { argv: command, cwd, env, stdin, timeout_ms, background, ..JobSpec::default() };
    let guest = machines.wake(&agent.machine).await?;
    recall.sync_memory(&agent, &guest, None).await?;
    guest.start(&id, spec).await?;
    Ok((StatusCode::CREATED, Json(Job { id })))
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum JobOutput {
    /// `data` is in base64. `offset` is where to resume after it.
    Stdout {
        data: String,
        offset: u64,
    },
    Stderr {
        data: String,
        offset: u64,
    },
    /// The machine no longer has the output before `offset`.
    Skipped {
        offset: u64,
    },
    /// The last line. `code` is 128 plus the signal's number, if one ended it.
    Exit {
        code: u8,
        timed_out: bool,
    },
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Attach {
    /// Where in the output to start.
    offset: Option<u64>,
    /// Kill the job if this request is dropped.
    tied: Option<bool>,
}

/// Follow a job's output to its end.
#[utoipa::path(get, path = "/agents/{agent}/jobs/{job}/output", params(("agent" = String, Path), ("job" = String, Path), Attach), responses((status = 200, content_type = "application/x-ndjson", body = JobOutput)))]
async fn read_output(
    State(recall): State<Recall>,
    State(machines): State<Machines>,
    State(closing): State<CancellationToken>,
    Shared(agent): Shared<Agent>,
    Path((_, id)): Path<(String, JobId)>,
    Query(attach): Query<Attach>,
) -> Response {
    let mut follower = machines.follow(&agent.machine, &id, attach.offset.unwrap_or(0));
    let mut tie = (attach.tied == Some(true)).then(|| Tie::new(&machines, &agent.machine, &id, closing.clone()));
    let lines = try_stream! {
        loop {
            let (event, offset) = (follower.next().await?, follower.offset());
            yield match event {
                JobEvent::Output(Stream::Main, bytes) => JobOutput::Stdout { data: BASE64_STANDARD.encode(bytes), offset },
                JobEvent::Output(Stream::Stderr, bytes) => JobOutput::Stderr { data: BASE64_STANDARD.encode(bytes), offset },
                JobEvent::Skipped(_) => JobOutput::Skipped { offset },
                JobEvent::Exited(exit) => {
                    tie.iter_mut().for_each(Tie::untie);
                    recall.collect_memory(&agent, None).await;
                    yield JobOutput::Exit { code: exit.code, timed_out: exit.cause == Cause::TimedOut };
                    return;
                }
            };
        }
    };
    json_lines(lines.take_until(closing.cancelled_owned()))
}

/// Send a job its whole standard input, as a stream.
#[utoipa::path(put, path = "/agents/{agent}/jobs/{job}/input", params(("agent" = String, Path), ("job" = String, Path)), request_body(content_type = "application/octet-stream"), responses((status = 204)))]
async fn send_input(
    State(machines): State<Machines>,
    Shared(agent): Shared<Agent>,
    Path((_, id)): Path<(String, JobId)>,
    deadline: Option<Extension<Deadline>>,
    input: Body,
) -> Result<StatusCode> {
    deadline.inspect(|deadline| deadline.waive());
    machines.resume(&agent.machine).await?.feed(&id, input.into_data_stream()).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Kill a job, and every process that it started.
#[utoipa::path(delete, path = "/agents/{agent}/jobs/{job}", params(("agent" = String, Path), ("job" = String, Path)), responses((status = 204)))]
async fn kill_job(
    State(machines): State<Machines>,
    Shared(agent): Shared<Agent>,
    Path((_, id)): Path<(String, JobId)>,
) -> Result<StatusCode> {
    machines.resume(&agent.machine).await?.kill(&id).await?;
    Ok(StatusCode::NO_CONTENT)
}
