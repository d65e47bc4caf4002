//! A memory's folders and notes: browsing, searching and editing.

mod forget;
mod history;
mod settings;

use agent::Agent;
use askama::Template;
use auth::User;
use axum::extract::{Query, State};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use axum::{Form, Router};
use memory::{Clash, Commit, Entry, Hit, Line, LineKind, Memory, MemoryPath, Note};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use recall::Recall;
use serde::Deserialize;
use upload::extension;

use super::{cut_to_page, filled, markdown, page, rejected, words};
use crate::Services;
use crate::api::memory::{At, Within, author, get_memory_file};
use crate::owned::Shared;
use crate::problem::{Problem, Result};

const AT_ONCE: u32 = 100;

pub fn routes() -> Router<Services> {
    Router::new()
        .route("/agents/{agent}/memory", get(browse))
        .route("/agents/{agent}/memory/note", get(read))
        .route("/agents/{agent}/memory/file", get(get_memory_file))
        .route("/agents/{agent}/memory/edit", get(edit).post(save))
        .merge(forget::routes())
        .merge(history::routes())
        .merge(settings::routes())
}

/// The addresses of one memory's pages.
pub struct Urls {
    home: String,
    /// Whether the pages that remove, undo and forget are open to whoever is looking.
    is_for_owner: bool,
}

impl Urls {
    fn of(agent: &Agent) -> Self {
        Self { home: format!("{}/memory", words::agent_url(&agent.name)), is_for_owner: agent.is_for_owner() }
    }

    fn to(&self, screen: &str, path: impl AsRef<str>) -> String {
        match path.as_ref() {
            "" => format!("{}{screen}", self.home),
            path => format!("{}{screen}?path={}", self.home, utf8_percent_encode(path, NON_ALPHANUMERIC)),
        }
    }
}

/// What came of an import, an undo or a forget.
#[derive(Template)]
#[template(path = "memory_report.html")]
struct Report {
    urls: Urls,
    title: &'static str,
    words: String,
    /// How much is missing, if it is not a success.
    shortfall: Option<String>,
    heading: &'static str,
    remarks: Vec<String>,
    offers_to_forget: bool,
}

#[derive(Deserialize)]
struct Looking {
    #[serde(default)]
    q: String,
    #[serde(default)]
    after: u32,
}

#[derive(Template)]
#[template(path = "memory.html")]
struct Browse {
    agent: Agent,
    urls: Urls,
    folder: Option<MemoryPath>,
    entries: Vec<Entry>,
    next: Option<u32>,
    query: String,
    hits: Option<Vec<Hit>>,
    lacks_a_model: bool,
    by_words_because: Option<String>,
    is_admin: bool,
}

impl Browse {
    fn path(&self) -> &str {
        self.folder.as_ref().map_or("", MemoryPath::as_str)
    }
}

async fn browse(
    State(recall): State<Recall>,
    user: User,
    Shared(agent): Shared<Agent>,
    Query(within): Query<Within>,
    Query(looking): Query<Looking>,
) -> Result<Response> {
    let (folder, Looking { q: query, after }) = (within.path()?, looking);
    let (searched, mut entries) = match filled(&query) {
        Some(query) => (Some(recall.search_memory(&agent, &query, 30).await?), Vec::new()),
        None => (None, recall.memory(&agent).list(folder.clone(), after, AT_ONCE + 1).await?),
    };
    let meaning = recall.memories().meaning();
    meaning.warm_up();
    let (lacks_a_model, is_admin) = (meaning.source().is_none(), user.is_admin());
    let (hits, by_words_because) = searched.map(|searched| (searched.hits, searched.by_words_because)).unzip();
    page(&Browse {
        by_words_because: by_words_because.flatten(),
        urls: Urls::of(&agent),
        agent,
        folder,
        next: cut_to_page(&mut entries, after, AT_ONCE),
        entries,
        query,
        hits,
        lacks_a_model,
        is_admin,
    })
}

#[derive(Template)]
#[template(path = "note.html")]
struct Read {
    urls: Urls,
    fields: Vec<(String, Vec<String>)>,
    body: String,
    note: Note,
}

/// The lines that only one version has, with a few around them.
fn side(clash: &Clash, place: usize) -> Vec<Line> {
    let other = &clash.versions[usize::from(place == 0)];
    let mut lines = memory::diff(&other.text, &clash.versions[place].text);
    lines.retain(|line| line.kind != LineKind::Removed);
    lines
}

fn ordinal(place: usize) -> &'static str {
    ["the first", "the second", "the third", "the fourth"].get(place).unwrap_or(&"this one")
}

impl Read {
    fn origins(&self) -> Vec<(&'static str, &Commit)> {
        let Note { added, changed, .. } = &self.note;
        let changed = changed.iter().filter(|last| added.as_ref().is_some_and(|first| first.id != last.id));
        added.iter().map(|commit| ("Added", commit)).chain(changed.map(|commit| ("Last changed", commit))).collect()
    }

    /// Whether it is a picture of a kind that every browser shows.
    fn is_picture(&self) -> bool {
        matches!(extension(self.note.path.as_str()).as_str(), "gif" | "jpeg" | "jpg" | "png" | "webp")
    }
}

async fn read(Shared(agent): Shared<Agent>, Shared(memory): Shared<Memory>, Query(at): Query<At>) -> Result<Response> {
    let (urls, note) = (Urls::of(&agent), memory.note(at.path).await?);
    let (fields, body) = note.parts();
    let body = markdown::render_note(&body, |target| note.links.get(target).map(|path| urls.to("/note", path)));
    page(&Read { urls, fields, body, note })
}

#[derive(Template)]
#[template(path = "note_edit.html")]
struct Edit {
    urls: Urls,
    draft: Draft,
    error: Option<String>,
}

#[derive(Deserialize)]
struct Draft {
    path: String,
    text: String,
    base: String,
    #[serde(default)]
    is_new: bool,
    #[serde(default)]
    remove: bool,
}

/// A path that is no note is the folder for a new one.
async fn edit(
    Shared(agent): Shared<Agent>,
    Shared(memory): Shared<Memory>,
    Query(within): Query<Within>,
) -> Result<Response> {
    let path = within.path()?;
    let found = match path.clone() {
        Some(path) => memory.note(path).await.map(Some),
        None => Ok(None),
    };
    let draft = match found {
        Ok(Some(note)) if note.is_attachment => return Err(Problem::invalid("an attachment can't be edited here")),
        Ok(Some(note)) if note.clash().is_some() => {
            return Ok(Redirect::to(&Urls::of(&agent).to("/note", note.path.as_str())).into_response());
        }
        Ok(Some(Note { path, text, base, .. })) => {
            Draft { path: path.to_string(), text, base, is_new: false, remove: false }
        }
        Ok(None) | Err(memory::Error::NoSuchNote(_)) => {
            let path = path.map(|folder| format!("{folder}/")).unwrap_or_default();
            Draft { path, text: String::new(), base: memory.status().await?.head, is_new: true, remove: false }
        }
        Err(error) => return Err(error.into()),
    };
    page(&Edit { urls: Urls::of(&agent), draft, error: None })
}

async fn save(
    user: User,
    Shared(agent): Shared<Agent>,
    Shared(memory): Shared<Memory>,
    Form(mut draft): Form<Draft>,
) -> Result<Response> {
    if draft.remove {
        agent.require_owner()?;
    }
    let urls = Urls::of(&agent);
    let save = async {
        let mut path = draft.path.trim().parse::<MemoryPath>().map_err(|why| match draft.path.trim() {
            path if path.is_empty() || path.ends_with('/') => Problem::invalid("give the note a name"),
            _ => why.into(),
        })?;
        if draft.is_new && !path.name().contains('.') {
            path = format!("{path}.md").parse()?;
        }
        if draft.is_new && memory.note(path.clone()).await.is_ok() {
            return Err(Problem::invalid(format!("there is already a note {path}")));
        }
        let text = Some(draft.text.clone()).filter(|_| !draft.remove);
        if let Some(text) = &text
            && memory.has_forgotten_phrase(text).await?
        {
            return Err(Problem::invalid(
                "this has words that you had the agent forget. Take them out, or allow them again in the memory’s settings",
            ));
        }
        memory.save(author(&user), path.clone(), text, filled(&draft.base)).await?;
        Ok(if draft.remove { urls.to("", path.folder()) } else { urls.to("/note", path.as_str()) })
    };
    match save.await {
        Ok(url) => Ok(Redirect::to(&url).into_response()),
        Err(Problem { status, detail }) => {
            // Its base is gone, so a second try must do without.
            draft.base.retain(|_| status != axum::http::StatusCode::NOT_FOUND);
            rejected(status, &Edit { urls, draft, error: Some(detail) })
        }
    }
}
