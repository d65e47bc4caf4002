//! An agent as one zip file: its settings, its memory, its conversations, and the files in its machine.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use async_stream::try_stream;
use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use futures_util::{Stream as FuturesStream, TryStreamExt};
use ingle_guest::frame::Stream;
use ingle_guest::protocol::{JobId, JobSpec};
use serde::Deserialize;
use tokio_util::io::ReaderStream;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use zip::write::{SimpleFileOptions, StreamWriter};
use zip::{CompressionMethod, ZipWriter};

use super::agents::view;
use super::events::EventView;
use super::jobs::Tie;
use crate::agent::{Agent, Agents};
use crate::http::Services;
use crate::http::problem::{Problem, Result};
use crate::ids::random_text;
use crate::machine::{Follower, JobEvent, Machines};
use crate::sys::lock;

const EVENTS_AT_ONCE: u32 = 200;

pub fn routes() -> OpenApiRouter<Services> {
    OpenApiRouter::new().routes(routes!(export_agent))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(in crate::http) struct Contents {
    /// Whether to include the machine's files, which wakes it. The default is true.
    files: Option<bool>,
}

/// Download an agent: `agent.json`, `memory.bundle`, `conversations/`, their `images/` and `attachments/`, and `files.tar.gz` with `/workspace` and the home folder.
///
/// If any part fails, the download is cut off, and is no valid zip file.
#[utoipa::path(get, path = "/agents/{agent}/export", params(("agent" = String, Path), Contents), responses((status = 200, content_type = "application/zip")))]
pub(in crate::http) async fn export_agent(
    State(agents): State<Agents>,
    State(machines): State<Machines>,
    agent: Agent,
    Query(contents): Query<Contents>,
) -> Result<Response> {
    let has_files = contents.files != Some(false) && machines.status(&agent.machine).await?.image.is_some();
    let files = if has_files { Some(pack_files(&machines, &agent).await.map_err(without_files)?) } else { None };
    let name = super::attachment(&format!("{}.zip", agent.name));
    let pieces = archive(agents, machines, agent, files).map_err(|problem| {
        tracing::warn!("an export was cut off: {}", problem.detail);
        io::Error::other(problem.detail)
    });
    Ok(([("content-type", "application/zip"), ("content-disposition", &name)], Body::from_stream(pieces))
        .into_response())
}

fn without_files(Problem { status, detail }: Problem) -> Problem {
    Problem::new(
        status,
        format!("the machine's files can't be packed: {detail}. An export without its files would work"),
    )
}

/// The host never looks inside a disk, so the machine packs its own files.
async fn pack_files(machines: &Machines, agent: &Agent) -> Result<(Follower, Tie)> {
    let id = JobId::try_from(random_text::<16>()).map_err(Problem::internal)?;
    let argv = ["tar", "--create", "--sparse", "--use-compress-program=gzip -1", "--directory=/", "workspace", "root"];
    let spec = JobSpec { argv: argv.map(str::to_owned).into(), ..JobSpec::default() };
    machines.wake(&agent.machine).await?.start(&id, spec).await?;
    Ok((machines.follow(&agent.machine, &id, 0), Tie::new(machines, &agent.machine, &id, Default::default())))
}

fn archive(
    agents: Agents,
    machines: Machines,
    agent: Agent,
    files: Option<(Follower, Tie)>,
) -> impl FuturesStream<Item = Result<Vec<u8>>> {
    try_stream! {
        let mut zip = Zip::new();
        zip.begin("agent.json", CompressionMethod::Deflated)?;
        yield zip.add(&json(&view(&machines, agent.clone()).await?)?)?;

        zip.begin("memory.bundle", CompressionMethod::Stored)?;
        for await piece in ReaderStream::new(tokio::fs::File::from(agents.memory(&agent).bundle().await?.0)) {
            yield zip.add(&piece.map_err(Problem::internal)?)?;
        }

        let mut kept = std::collections::BTreeMap::new();
        for conversation in agents.conversations(&agent, None, 0, u32::MAX).await? {
            zip.begin(&format!("conversations/{}.jsonl", conversation.id), CompressionMethod::Deflated)?;
            yield zip.add(&json(&conversation)?)?;
            for after in (0..conversation.last_seq).step_by(EVENTS_AT_ONCE as usize) {
                for event in agents.events(&conversation, after, EVENTS_AT_ONCE).await? {
                        kept.extend(event.body.digests().into_iter().map(|digest| (digest.clone(), conversation.clone())));
                    yield zip.add(&json(&EventView::from(event))?)?;
                }
            }
        }
        for (digest, conversation) in kept {
            let file = agents.file(&conversation, digest.as_str()).await?;
            let name = file.media_type.map_or(format!("attachments/{digest}"), |kind| format!("images/{digest}.{}", kind.trim_start_matches("image/")));
            zip.begin(&name, CompressionMethod::Stored)?;
            for await piece in ReaderStream::new(file.content) {
                yield zip.add(&piece.map_err(Problem::internal)?)?;
            }
        }

        if let Some((mut tar, mut tie)) = files {
            const SOME_FILES_CHANGED: u8 = 1;
            zip.begin("files.tar.gz", CompressionMethod::Stored)?;
            let mut complaint = String::new();
            loop {
                match tar.next().await? {
                    JobEvent::Output(Stream::Main, bytes) => yield zip.add(&bytes)?,
                    JobEvent::Output(Stream::Stderr, bytes) => complaint = String::from_utf8_lossy(&bytes).chars().take(300).collect(),
                    JobEvent::Exited(exit) if exit.code <= SOME_FILES_CHANGED => break tie.untie(),
                    _ => Err(Problem::new(StatusCode::BAD_GATEWAY, format!("`tar` failed in the machine: {complaint:?}")))?,
                }
            }
        }
        yield zip.finish()?;
    }
}

fn json(value: &impl serde::Serialize) -> Result<Vec<u8>> {
    serde_json::to_string(value).map(|line| (line + "\n").into_bytes()).map_err(Problem::internal)
}

/// A zip file that is handed on as it is written.
struct Zip {
    writer: ZipWriter<StreamWriter<Written>>,
    written: Written,
}

#[derive(Clone, Default)]
struct Written(Arc<Mutex<Vec<u8>>>);

impl Write for Written {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        lock(&self.0).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Zip {
    fn new() -> Self {
        let written = Written::default();
        Self { writer: ZipWriter::new_stream(written.clone()), written }
    }

    fn begin(&mut self, name: &str, method: CompressionMethod) -> Result<()> {
        let options = SimpleFileOptions::default().compression_method(method).large_file(true).unix_permissions(0o600);
        self.writer.start_file(name, options).map_err(Problem::internal)
    }

    /// Returns what is ready to be sent.
    fn add(&mut self, bytes: &[u8]) -> Result<Vec<u8>> {
        self.writer.write_all(bytes).map_err(Problem::internal)?;
        Ok(std::mem::take(&mut lock(&self.written.0)))
    }

    fn finish(self) -> Result<Vec<u8>> {
        self.writer.finish().map_err(Problem::internal)?;
        Ok(std::mem::take(&mut lock(&self.written.0)))
    }
}
