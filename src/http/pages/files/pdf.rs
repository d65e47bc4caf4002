//! A PDF as pictures of its pages. The agent's machine draws them, so neither the host nor the browser parses the file.

use agent::Agent;
use axum::response::Response;
use machine::Guest;
use serde::Deserialize;
use tool::workspace::Workspaces;

use super::Content;
use crate::api::files::download;
use crate::problem::{Problem, Result};

const MOST_PAGES: u32 = 50;

#[derive(Deserialize)]
pub struct WantedPage {
    page: u32,
}

/// The address of a page is `page_url` and its number.
pub async fn preview(workspaces: &Workspaces, agent: &Agent, guest: &Guest, path: &str, page_url: String) -> Content {
    let converted = match workspaces.convert(agent, guest, path, Some(1), 1).await {
        Ok(converted) => converted,
        Err(error) => return Content::Unreadable(error.to_string()),
    };
    let Some(first) = converted.pictures.first() else {
        return Content::Unreadable("its first page can't be drawn".to_owned());
    };
    Content::Pdf {
        pages: (1..=converted.page_count.min(MOST_PAGES)).map(|page| format!("{page_url}{page}")).collect(),
        page_count: converted.page_count,
        width: first.width,
        height: first.height,
    }
}

pub async fn draw(
    workspaces: &Workspaces,
    agent: &Agent,
    guest: &Guest,
    path: &str,
    wanted: WantedPage,
) -> Result<Response> {
    let converted = workspaces.convert(agent, guest, path, Some(wanted.page), 1).await.map_err(Problem::invalid)?;
    let picture = converted.pictures.first().ok_or_else(|| Problem::invalid("that page can't be drawn"))?;
    download(guest, &picture.file, ()).await
}
