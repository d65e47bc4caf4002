//! Editing a text file, or making one.

use std::collections::{HashMap, VecDeque};

use agent::Agent;
use askama::Template;
use axum::Form;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use base::ids::Digest;
use ingle_guest::protocol::Refusal;
use machine::{Guest, GuestError, Machines};
use serde::Deserialize;

use super::{At, Content, Place, read};
use crate::owned::Shared;
use crate::pages::{page, rejected, words};
use crate::problem::{Problem, Result};

#[derive(Template)]
#[template(path = "file_edit.html")]
struct Edit {
    place: Place,
    form: Edited,
    error: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Edited {
    /// For a new file, in the folder that the path names.
    name: Option<String>,
    text: String,
    /// The digest of what the editor began with. Empty for a new file.
    base: String,
}

/// `None` if there is no such file.
async fn editable(guest: &Guest, path: &str) -> Result<Option<String>> {
    match read(guest, path).await {
        Ok((_, Content::Text { text, is_whole: true, .. })) => Ok(Some(text)),
        Ok(_) => Err(Problem::invalid("only UTF-8 text of up to 512 KiB can be edited here")),
        Err(GuestError::Refused { reason: Refusal::NoSuchFile, .. }) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

fn digest(text: Option<&String>) -> String {
    text.map(|text| Digest::of(text).to_string()).unwrap_or_default()
}

pub async fn edit(
    State(machines): State<Machines>,
    Shared(agent): Shared<Agent>,
    Query(at): Query<At>,
) -> Result<Response> {
    let (guest, place) = (machines.wake(&agent.machine).await?, Place::new(&agent, &at.path));
    let form = if guest.list_folder(&place.path).await.is_ok() {
        Edited { name: Some(String::new()), ..Edited::default() }
    } else {
        let text = editable(&guest, &place.path).await?;
        Edited { name: None, base: digest(text.as_ref()), text: text.unwrap_or_default() }
    };
    page(&Edit { place, form, error: None })
}

pub async fn save(
    State(machines): State<Machines>,
    Shared(agent): Shared<Agent>,
    Query(at): Query<At>,
    Form(mut form): Form<Edited>,
) -> Result<Response> {
    let place = Place::new(&agent, &at.path);
    let file = Place::new(&agent, &format!("{}/{}", place.path, form.name.as_deref().unwrap_or_default().trim()));
    let write = async {
        let guest = machines.wake(&agent.machine).await?;
        let old = editable(&guest, &file.path).await?;
        let present = digest(old.as_ref());
        let has_changed = present != form.base;
        // A refused form comes back with the present digest, so saving it again replaces the file.
        form.base = present;
        let is_a_free_name = form.name.is_some() && old.is_none();
        if has_changed && !is_a_free_name {
            let news = if form.name.is_some() {
                "there is a file of that name"
            } else if old.is_none() {
                "the file has been moved or deleted since you opened it"
            } else {
                "the file has changed since you opened it"
            };
            return Err(Problem::new(StatusCode::CONFLICT, format!("{news}. Save again to replace it with your text")));
        }
        let text = with_line_ends_of(&old.unwrap_or_default(), &form.text);
        Ok(guest.write_whole(&file.path, text.into()).await?)
    };
    match write.await {
        Ok(()) => Ok(Redirect::to(&file.url("")).into_response()),
        Err(Problem { status, detail }) => rejected(status, &Edit { place, form, error: Some(detail) }),
    }
}

/// Each line with its end, which is `\n`, `\r\n`, `\r`, or nothing for a last line that has none.
fn lines_with_ends(mut text: &str) -> Vec<(&str, &str)> {
    let mut lines = Vec::new();
    while !text.is_empty() {
        let (line, rest) = text.split_at(text.find(['\r', '\n']).unwrap_or(text.len()));
        let (end, rest) = rest.split_at(if rest.starts_with("\r\n") { 2 } else { rest.len().min(1) });
        lines.push((line, end));
        text = rest;
    }
    lines
}

/// A browser sends line ends of its own. A line that was in the file keeps the end that it had, and a new line gets the
/// file's most common one.
fn with_line_ends_of(old: &str, edited: &str) -> String {
    let mut ends: HashMap<&str, VecDeque<&str>> = HashMap::new();
    for (line, end) in lines_with_ends(old).into_iter().filter(|(_, end)| !end.is_empty()) {
        ends.entry(line).or_default().push_back(end);
    }
    let usual = if old.matches("\r\n").count() * 2 > old.matches('\n').count() { "\r\n" } else { "\n" };
    let mut text = String::new();
    for (line, end) in lines_with_ends(edited) {
        text += line;
        if !end.is_empty() {
            text += ends.get_mut(line).and_then(VecDeque::pop_front).unwrap_or(usual);
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::with_line_ends_of;

    #[test]
    fn lines_that_were_not_edited_keep_their_ends() {
        let old = "a\r\nb\n\r\nc\r\nd\re";
        assert_eq!(with_line_ends_of(old, "a\r\nb\r\n\r\nc\r\nd\r\ne"), old);
        assert_eq!(with_line_ends_of(old, "a\r\nnew\r\nb\r\n"), "a\r\nnew\r\nb\n");
        assert_eq!(with_line_ends_of("", "a\r\nb"), "a\nb");
    }
}
