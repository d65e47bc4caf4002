//! The files in an agent's machine. Each of these wakes it.

use agent::Agent;
use app::undo::absolute_path;
use axum::Json;
use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::Response;
use conversation::Picture;
use futures_util::{StreamExt, stream};
use ingle_guest::protocol::ListedFile;
use machine::{Guest, Machines};
use serde::{Deserialize, Serialize};
use store::Time;
use tool::workspace::Workspaces;
use utoipa::{IntoParams, ToSchema};

use super::hostile_file;
use crate::api::routing::{ApiRouter, routes};
pub use crate::body_limit::LARGEST_WRITE;
use crate::owned::Shared;
use crate::problem::{Problem, Result};

pub fn routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(read_file, write_file, remove_file))
        .routes(routes!(move_file))
        .routes(routes!(list_folder, make_folder))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct FilePath {
    /// Absolute, or relative to `/workspace`.
    pub path: String,
}

/// Read a file in a machine, as a stream. A PNG, JPEG, GIF or WebP picture has its own content type.
#[utoipa::path(get, path = "/agents/{agent}/file", params(("agent" = String, Path), FilePath), responses((status = 200, content_type = "application/octet-stream")))]
pub async fn read_file(
    State(machines): State<Machines>,
    Shared(agent): Shared<Agent>,
    Query(file): Query<FilePath>,
) -> Result<Response> {
    download(&machines.wake(&agent.machine).await?, &file.path, ()).await
}

/// `held` is kept until the download ends.
pub async fn download(guest: &Guest, path: &str, held: impl Send + 'static) -> Result<Response> {
    let mut download = guest.read_file(path).await?;
    let start = download.next().await?;
    let picture_type = start.as_deref().and_then(Picture::media_type_of);
    let content = start.map_or_else(Body::empty, |start| {
        let pieces = stream::iter([Ok(start.into())]).chain(download.into_stream());
        Body::from_stream(pieces.inspect(move |_| {
            let _ = &held;
        }))
    });
    Ok(hostile_file(path.rsplit('/').next().unwrap_or_default(), picture_type, content))
}

/// Create or replace a file of up to 10 GB in a machine. An upload that is cut off changes nothing.
#[utoipa::path(put, path = "/agents/{agent}/file", params(("agent" = String, Path), FilePath), request_body(content_type = "application/octet-stream"), responses((status = 204)))]
async fn write_file(
    State(machines): State<Machines>,
    Shared(agent): Shared<Agent>,
    Query(file): Query<FilePath>,
    content: Body,
) -> Result<StatusCode> {
    let guest = machines.wake(&agent.machine).await?;
    write_upload(&guest, &file.path, content, true).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Without `may_replace`, it is a conflict if something is at `path` when the upload ends.
pub async fn write_upload(guest: &Guest, path: &str, content: Body, may_replace: bool) -> Result<()> {
    let mut refusal: Option<Problem> = None;
    let reason = &mut refusal;
    let pieces = async_stream::stream! {
        let mut content = content.into_data_stream();
        let mut size = 0;
        while let Some(piece) = content.next().await {
            size += piece.as_ref().map_or(0, |piece| piece.len() as u64);
            if size > LARGEST_WRITE {
                *reason = Some(agent::Error::TooLarge(LARGEST_WRITE).into());
                break;
            }
            yield piece.map_err(drop);
        }
        // The guest puts the file in place when this stream ends, so this is the last moment to look.
        if reason.is_none() && !may_replace && guest.read_file(path).await.is_ok() {
            let name = path.rsplit('/').next().unwrap_or_default();
            *reason = Some(Problem::new(StatusCode::CONFLICT, format!("there is a file called {name} already")));
        }
        if reason.is_some() {
            yield Err(());
        }
    };
    let outcome = guest.write_file(path, Box::pin(pieces)).await;
    match refusal {
        Some(problem) => Err(problem),
        None => Ok(outcome?),
    }
}

/// Remove a file, or a folder that is empty.
#[utoipa::path(delete, path = "/agents/{agent}/file", params(("agent" = String, Path), FilePath), responses((status = 204)))]
async fn remove_file(
    State(machines): State<Machines>,
    agent: Agent,
    Query(file): Query<FilePath>,
) -> Result<StatusCode> {
    machines.wake(&agent.machine).await?.remove_file(&file.path).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = FileMove)]
struct Move {
    /// Each is absolute, or relative to `/workspace`.
    from: String,
    to: String,
}

/// Rename or move a file or a folder. It is refused if something is at `to` already.
#[utoipa::path(post, path = "/agents/{agent}/file/move", params(("agent" = String, Path)), request_body = Move, responses((status = 204)))]
async fn move_file(
    State(workspaces): State<Workspaces>,
    Shared(agent): Shared<Agent>,
    Json(paths): Json<Move>,
) -> Result<StatusCode> {
    workspaces.move_file(&agent, &absolute_path(&paths.from), &absolute_path(&paths.to)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Make a folder, and any above it that are missing.
#[utoipa::path(post, path = "/agents/{agent}/folder", params(("agent" = String, Path), FilePath), responses((status = 204)))]
async fn make_folder(
    State(workspaces): State<Workspaces>,
    Shared(agent): Shared<Agent>,
    Query(folder): Query<FilePath>,
) -> Result<StatusCode> {
    workspaces.make_folder(&agent, &absolute_path(&folder.path)).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Serialize, ToSchema)]
pub struct Folder {
    /// Folders first, and then by name.
    pub files: Vec<FolderEntry>,
    /// It has more than the 2,000 or so that are listed.
    pub has_more: bool,
}

#[derive(Serialize, ToSchema)]
pub struct FolderEntry {
    pub name: String,
    pub is_folder: bool,
    pub size: u64,
    pub modified_at: Time,
}

impl From<ingle_guest::protocol::Listing> for Folder {
    fn from(listing: ingle_guest::protocol::Listing) -> Self {
        let entry = |ListedFile { name, is_folder, size, modified_unix_seconds }| {
            let modified_at = Time(jiff::Timestamp::from_second(modified_unix_seconds).unwrap_or_default());
            FolderEntry { name, is_folder, size, modified_at }
        };
        Self { files: listing.files.into_iter().map(entry).collect(), has_more: !listing.is_whole }
    }
}

/// List a folder in a machine.
#[utoipa::path(get, path = "/agents/{agent}/folder", params(("agent" = String, Path), FilePath), responses((status = 200, body = Folder)))]
async fn list_folder(
    State(machines): State<Machines>,
    Shared(agent): Shared<Agent>,
    Query(folder): Query<FilePath>,
) -> Result<Json<Folder>> {
    Ok(Json(machines.wake(&agent.machine).await?.list_folder(&folder.path).await?.into()))
}
