//! Renaming and moving a file or a folder, and making a folder.

use agent::Agent;
use askama::Template;
use axum::Form;
use axum::extract::{Query, State};
use axum::response::{IntoResponse, Redirect, Response};
use machine::Guest;
use serde::Deserialize;
use tool::workspace::Workspaces;

use super::{At, Place};
use crate::owned::Shared;
use crate::pages::{page, rejected, words};
use crate::problem::{Problem, Result};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Typed {
    name: String,
    /// One of those that are offered.
    folder: String,
    /// It wins over `folder`.
    other_folder: String,
}

impl Typed {
    fn name(&self) -> Result<&str> {
        match self.name.trim() {
            "" | "." | ".." => Err(Problem::invalid("give it a name")),
            name if name.contains('/') => Err(Problem::invalid("a name can't have a slash in it")),
            name => Ok(name),
        }
    }
}

#[derive(Template)]
#[template(path = "file_move.html")]
struct Move {
    place: Place,
    folders: Vec<String>,
    typed: Typed,
    error: Option<String>,
}

/// The folder that it is in, those above that, and those beside it.
async fn nearby_folders(guest: &Guest, place: &Place) -> Result<Vec<String>> {
    let here = place.folder();
    let mut folders: Vec<_> = here.match_indices('/').skip(1).map(|(end, _)| here[..end].to_owned()).collect();
    folders.push(here.to_owned());
    let beside =
        guest.list_folder(here).await?.files.into_iter().filter(|file| file.is_folder && !file.name.starts_with('.'));
    folders.extend(
        beside
            .map(|folder| format!("{}/{}", here.trim_end_matches('/'), folder.name))
            .filter(|folder| *folder != place.path),
    );
    Ok(folders)
}

pub async fn move_form(
    State(workspaces): State<Workspaces>,
    Shared(agent): Shared<Agent>,
    Query(at): Query<At>,
) -> Result<Response> {
    let place = Place::new(&agent, &at.path);
    let folders = nearby_folders(&workspaces.machines().wake(&agent.machine).await?, &place).await?;
    let typed = Typed { name: place.name().to_owned(), folder: place.folder().to_owned(), ..Typed::default() };
    page(&Move { place, folders, typed, error: None })
}

pub async fn move_file(
    State(workspaces): State<Workspaces>,
    Shared(agent): Shared<Agent>,
    Query(at): Query<At>,
    Form(typed): Form<Typed>,
) -> Result<Response> {
    let place = Place::new(&agent, &at.path);
    let moving = async {
        let folder = if typed.other_folder.trim().is_empty() { &typed.folder } else { typed.other_folder.trim() };
        let to = Place::new(&agent, &Place::new(&agent, folder).inside(typed.name()?));
        workspaces.move_file(&agent, &place.path, &to.path).await?;
        Ok(to)
    };
    match moving.await {
        Ok(to) => Ok(Redirect::to(&to.url_above()).into_response()),
        Err(Problem { status, detail }) => {
            let folders = nearby_folders(&workspaces.machines().wake(&agent.machine).await?, &place).await?;
            rejected(status, &Move { place, folders, typed, error: Some(detail) })
        }
    }
}

#[derive(Template)]
#[template(path = "new_folder.html")]
struct NewFolder {
    place: Place,
    typed: Typed,
    error: Option<String>,
}

pub async fn folder_form(Shared(agent): Shared<Agent>, Query(at): Query<At>) -> Result<Response> {
    page(&NewFolder { place: Place::new(&agent, &at.path), typed: Typed::default(), error: None })
}

pub async fn make_folder(
    State(workspaces): State<Workspaces>,
    Shared(agent): Shared<Agent>,
    Query(at): Query<At>,
    Form(typed): Form<Typed>,
) -> Result<Response> {
    let place = Place::new(&agent, &at.path);
    let making = async { Ok(workspaces.make_folder(&agent, &place.inside(typed.name()?)).await?) };
    match making.await {
        Ok(()) => Ok(Redirect::to(&place.url("")).into_response()),
        Err(Problem { status, detail }) => rejected(status, &NewFolder { place, typed, error: Some(detail) }),
    }
}
