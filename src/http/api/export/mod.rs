//! An agent, or all that is a user's, as one zip file of open formats.

pub(super) mod archive;

use std::io;

use agent::Agent;
use async_stream::try_stream;
use auth::User;
use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use base::ids::random_text;
use futures_util::{Stream as FuturesStream, TryStreamExt};
use ingle_guest::frame::Stream;
use ingle_guest::protocol::{JobId, JobSpec};
use machine::volume::VolumeFile;
use machine::{Follower, JobEvent, Machines, Tie};
use model::Holder;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::io::ReaderStream;
use utoipa::IntoParams;
use zip::CompressionMethod;

use self::archive::Zip;
use super::agents::view;
use super::browser::ProfileBody;
use crate::Services;
use crate::api::routing::{ApiRouter, routes};
use crate::problem::{Problem, Result};
use conversation::view::EventView;

pub fn routes() -> ApiRouter {
    ApiRouter::new().routes(routes!(export_agent)).routes(routes!(export_user))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Contents {
    /// Whether to include the machine's files, which wakes it. The default is true.
    files: Option<bool>,
}

/// Download an agent, in a form that can be imported again.
///
/// It has `agent.json`, `setup.json`, `skills/`, `memory.bundle`, `conversations/`, their `images/` and `attachments/`, and
/// `files.tar.gz` with `/workspace` and the home folder.
///
/// If any part fails, the download is cut off, and is no valid zip file.
#[utoipa::path(get, path = "/agents/{agent}/export", params(("agent" = String, Path), Contents), responses((status = 200, content_type = "application/zip")))]
pub async fn export_agent(
    State(services): State<Services>,
    agent: Agent,
    Query(contents): Query<Contents>,
) -> Result<Response> {
    let machines = &services.machines;
    let files = pack_files(machines, &agent, &contents).await.map_err(without_files)?;
    let (name, mut zip) = (format!("{}.zip", agent.name), Zip::new());
    Ok(download(
        &name,
        try_stream! {
            for await piece in add_agent(&mut zip, &services, &agent, files) {
                yield piece?;
            }
            yield zip.finish()?;
        },
    ))
}

/// Download all that is yours: `account.json`, and under `agents/` what each one's export has, with the rest of your skills.
///
/// Secrets, logins and cookies can never be read back, so only their names are there.
#[utoipa::path(get, path = "/me/export", params(Contents), responses((status = 200, content_type = "application/zip")))]
pub async fn export_user(State(services): State<Services>, user: User, Query(contents): Query<Contents>) -> Response {
    let (name, mut zip) = (format!("ingle-{}.zip", user.name), Zip::new());
    download(
        &name,
        try_stream! {
            let Services { auth, agents, browsers, machines, skills, .. } = &services;
            let all = agents.owned_by(&user.id).await?;
            let profiles: Vec<_> = browsers.profiles(&user.id).await?.into_iter().map(|profile| ProfileBody::of(profile, &all)).collect();
            let (devices, passkeys, tokens) = (auth.devices(&user).await?, auth.passkeys(&user).await?, auth.tokens(&user, 0, u32::MAX).await?);
            let account = json!({"user": user, "devices": devices, "passkeys": passkeys, "tokens": tokens, "browser_profiles": profiles});
            zip.begin("account.json", CompressionMethod::Deflated)?;
            yield zip.add(&json(&account)?)?;
            for agent in &all {
                zip.folder = format!("agents/{}/", agent.name);
                for skill in skills.skills(agent).await?.into_iter().filter(|skill| skill.enabled.is_none()) {
                    yield add_skill(&mut zip, &skill.name, skills.skill(agent, &skill.name).await?.1)?;
                }
                let was_awake = machines.is_awake(&agent.machine);
                let files = pack_files(machines, agent, &contents).await?;
                for await piece in add_agent(&mut zip, &services, agent, files) {
                    yield piece?;
                }
                if !was_awake {
                    machines.sleep_if_idle(&agent.machine);
                }
            }
            yield zip.finish()?;
        },
    )
}

async fn setup(services: &Services, agent: &Agent) -> Result<Value> {
    let Services { mcp, browsers, gateway, models, schedules, skills, recall, imports, .. } = services;
    let library = skills.skills(agent).await?;
    let enabled = library.iter().filter(|skill| skill.enabled.is_some());
    let own = library.iter().filter(|skill| !skill.shipped);
    Ok(json!({
        "system": agent.system,
        "budget": models.spending(&agent.owner, Holder::Agent, agent.id.as_str()).await?.budget,
        "memory": recall.memory(agent).status().await?.settings,
        "forgotten": imports.forgotten(agent).await?,
        "skills": enabled.map(|skill| &skill.name).collect::<Vec<_>>(),
        "own_skills": own.map(|skill| &skill.name).collect::<Vec<_>>(),
        "connections": agent.connections.lines().filter_map(|line| line.strip_prefix("- ")?.split(": ").next()).collect::<Vec<_>>(),
        "network": gateway.policy(&agent.machine).await?,
        "secrets": gateway.secrets(&agent.machine).await?,
        "logins": browsers.logins(&agent.machine).await?,
        "schedules": schedules.list(&agent.owner, Some(&agent.id)).await?,
        "webhooks": schedules.webhooks(agent).await?,
        "mcp_servers": mcp.mcp_servers(agent).await?,
        "usage": models.usage(&agent.account()).await?,
    }))
}

/// Returns what is ready to be sent.
fn add_skill(zip: &mut Zip, name: &str, files: Vec<VolumeFile>) -> Result<Vec<u8>> {
    let mut ready = Vec::new();
    for file in files {
        let mode = if file.is_executable { 0o700 } else { 0o600 };
        zip.begin_with_mode(&format!("skills/{name}/{}", file.path), CompressionMethod::Deflated, mode)?;
        ready.extend(zip.add(&file.content)?);
    }
    Ok(ready)
}

fn download(name: &str, pieces: impl FuturesStream<Item = Result<Vec<u8>>> + Send + 'static) -> Response {
    let pieces = pieces.map_err(|problem| {
        tracing::warn!("an export was cut off: {}", problem.detail);
        io::Error::other(problem.detail)
    });
    (
        [("content-type", "application/zip"), ("content-disposition", &super::attachment(name))],
        Body::from_stream(pieces),
    )
        .into_response()
}

fn without_files(Problem { status, detail }: Problem) -> Problem {
    Problem::new(
        status,
        format!("the machine's files can't be packed: {detail}. An export without its files would work"),
    )
}

/// The host never looks inside a disk, so the machine packs its own files.
async fn pack_files(machines: &Machines, agent: &Agent, contents: &Contents) -> Result<Option<(Follower, Tie)>> {
    if contents.files == Some(false) || machines.status(&agent.machine).await?.image.is_none() {
        return Ok(None);
    }
    let id = JobId::try_from(random_text::<16>()).map_err(Problem::internal)?;
    let argv = ["tar", "--create", "--sparse", "--use-compress-program=gzip -1", "--directory=/", "workspace", "root"];
    let spec = JobSpec { argv: argv.map(str::to_owned).into(), ..JobSpec::default() };
    machines.wake(&agent.machine).await?.start(&id, spec).await?;
    Ok(Some((machines.follow(&agent.machine, &id, 0), Tie::new(machines, &agent.machine, &id, Default::default()))))
}

fn add_agent(
    zip: &mut Zip,
    services: &Services,
    agent: &Agent,
    files: Option<(Follower, Tie)>,
) -> impl FuturesStream<Item = Result<Vec<u8>>> {
    let Services { conversations, files: stored, recall, registry, machines, skills, .. } = services;
    try_stream! {
        zip.begin("agent.json", CompressionMethod::Deflated)?;
        yield zip.add(&json(&view(machines, registry, agent.clone()).await?)?)?;

        zip.begin("setup.json", CompressionMethod::Deflated)?;
        yield zip.add(&json(&setup(services, agent).await?)?)?;
        for skill in skills.skills(agent).await?.into_iter().filter(|skill| skill.enabled.is_some()) {
            yield add_skill(zip, &skill.name, skills.enabled_files(agent, &skill.name).await?)?;
        }

        zip.begin("memory.bundle", CompressionMethod::Stored)?;
        for await piece in ReaderStream::new(tokio::fs::File::from(recall.memory(agent).bundle().await?.0)) {
            yield zip.add(&piece.map_err(Problem::internal)?)?;
        }

        let mut kept = std::collections::BTreeMap::new();
        for conversation in conversations.list(agent, None, 0, u32::MAX).await? {
            zip.begin(&format!("conversations/{}.jsonl", conversation.id), CompressionMethod::Deflated)?;
            yield zip.add(&json(&conversation)?)?;
            let mut after = 0;
            loop {
                let events = conversations.batch(&conversation, after, conversation.last_seq).await?;
                let Some(last) = events.last() else { break };
                after = last.seq;
                for event in events {
                    kept.extend(event.body.digests().into_iter().map(|digest| (digest.clone(), conversation.clone())));
                    yield zip.add(&json(&EventView::from(event))?)?;
                }
            }
        }
        for (digest, conversation) in kept {
            let file = stored.file(&conversation, digest.as_str()).await?;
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
    }
}

fn json(value: &impl serde::Serialize) -> Result<Vec<u8>> {
    serde_json::to_string(value).map(|line| (line + "\n").into_bytes()).map_err(Problem::internal)
}
