//! The files in an agent's machine: browsing, viewing, uploading and downloading.

mod arranging;

mod editor;
pub mod pdf;
pub mod preview;

use agent::Agent;
use askama::Template;
use axum::Router;
use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{Redirect, Response};
use axum::routing::{get, post};
use base::ids::Name;
use ingle_guest::protocol::WORKSPACE;
use machine::{GuestError, Machines};
use serde::Deserialize;
use tool::workspace::Workspaces;

pub use self::preview::{Content, read};
use super::{page, rejected, words};
use crate::Services;
use crate::api::files::{Folder, LARGEST_WRITE, read_file, write_upload};
use crate::owned::Shared;
use crate::problem::{Problem, Result};

pub fn routes() -> Router<Services> {
    Router::new()
        .route("/agents/{agent}/files", get(show))
        .route("/agents/{agent}/files/content", get(read_file).post(upload))
        .route("/agents/{agent}/files/page", get(show_page))
        .route("/agents/{agent}/files/edit", get(editor::edit).post(editor::save))
        .route("/agents/{agent}/files/move", get(arranging::move_form).post(arranging::move_file))
        .route("/agents/{agent}/files/new-folder", get(arranging::folder_form).post(arranging::make_folder))
        .route("/agents/{agent}/files/remove", post(remove))
}

#[derive(Deserialize)]
pub struct At {
    #[serde(default)]
    pub path: String,
}

/// An absolute path in an agent's machine, with no `.` or `..` in it.
pub struct Place {
    pub agent: Name,
    pub path: String,
    /// Whether whoever is looking may delete it, and bring back its earlier versions.
    is_for_owner: bool,
}

impl Place {
    pub fn new(agent: &Agent, given: &str) -> Self {
        Self { agent: agent.name.clone(), path: app::undo::absolute_path(given), is_for_owner: agent.is_for_owner() }
    }

    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or("/")
    }

    /// `/workspace` and the other folders at the top are a part of the machine.
    fn can_be_moved(&self) -> bool {
        self.folder() != "/"
    }

    fn has_earlier_versions(&self) -> bool {
        app::undo::has_earlier_versions(&self.path)
    }

    pub fn inside(&self, name: &str) -> String {
        format!("{}/{name}", self.path.trim_end_matches('/'))
    }

    fn folder(&self) -> &str {
        &self.path[..self.path.rfind('/').unwrap_or(0).max(1)]
    }

    pub fn url(&self, action: &str) -> String {
        words::files_url(&self.agent, action, &self.path)
    }

    fn url_inside(&self, name: &str) -> String {
        words::files_url(&self.agent, "", &self.inside(name))
    }

    fn url_above(&self) -> String {
        words::files_url(&self.agent, "", self.folder())
    }
}

#[derive(Template)]
#[template(path = "folder.html")]
struct FolderPage {
    place: Place,
    folder: Folder,
}

#[derive(Template)]
#[template(path = "file.html")]
struct FilePage {
    place: Place,
    size: u64,
    content: Content,
}

async fn show(
    State(machines): State<Machines>,
    State(workspaces): State<Workspaces>,
    Shared(agent): Shared<Agent>,
    Query(at): Query<At>,
) -> Result<Response> {
    let (guest, place) = (machines.wake(&agent.machine).await?, Place::new(&agent, &at.path));
    let file = match guest.list_folder(&place.path).await {
        Err(GuestError::Refused { .. }) => read(&guest, &place.path).await,
        listing => return page(&FolderPage { folder: listing?.into(), place }),
    };
    match file {
        Ok((size, Content::UndrawnPdf)) => {
            let content = pdf::preview(&workspaces, &agent, &guest, &place.path, place.url("/page") + "&page=").await;
            page(&FilePage { place, size, content })
        }
        Ok((size, content)) => page(&FilePage { place, size, content }),
        Err(error @ GuestError::Refused { .. }) => {
            let Problem { status, detail } = error.into();
            rejected(status, &FilePage { place, size: 0, content: Content::Unreadable(detail) })
        }
        Err(error) => Err(error.into()),
    }
}

async fn show_page(
    State(workspaces): State<Workspaces>,
    Shared(agent): Shared<Agent>,
    Query(at): Query<At>,
    Query(wanted): Query<pdf::WantedPage>,
) -> Result<Response> {
    let guest = workspaces.machines().wake(&agent.machine).await?;
    pdf::draw(&workspaces, &agent, &guest, &Place::new(&agent, &at.path).path, wanted).await
}

#[derive(Deserialize)]
struct Destination {
    path: String,
    /// The user has agreed to replace the file that is there.
    #[serde(default)]
    replace: bool,
}

async fn upload(
    State(machines): State<Machines>,
    Shared(agent): Shared<Agent>,
    Query(to): Query<Destination>,
    content: Body,
) -> Result<StatusCode> {
    let guest = machines.wake(&agent.machine).await?;
    write_upload(&guest, &to.path, content, to.replace).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn remove(State(machines): State<Machines>, agent: Agent, Query(at): Query<At>) -> Result<Redirect> {
    let place = Place::new(&agent, &at.path);
    machines.wake(&agent.machine).await?.remove_file(&place.path).await?;
    Ok(Redirect::to(&place.url_above()))
}
