//! The core of a memory, which each conversation starts with.

use std::fmt::Write;
use std::io;

use base::text::start_of;

use super::note::Parsed;
use super::path::plain_text;
use super::repo::{ObjectId, Repo};
use super::{Memory, Result};

/// The bytes that each part is sure of. It can also take what the others leave.
const PROFILE: usize = 1500;
const PREFERENCES: usize = 1800;
const ACTIVE: usize = 1500;
const TIMELINE: usize = 1200;

pub const MAIN_NOTES: usize = PROFILE + PREFERENCES + ACTIVE;

/// A shorter piece of a note would say nothing.
const LEAST: usize = 120;

/// Follows a note that does not fit, so that the model does not take its start for the whole.
const CUT: &str = " (Read the file for the rest.)";

impl Memory {
    /// Empty if there is nothing to tell.
    pub async fn core(&self) -> Result<String> {
        if !self.repo_path().exists() {
            return Ok(String::new());
        }
        self.with(|open| {
            let mut core = main_notes(&open.repo)?;
            add_timeline(&open.repo, &mut core)?;
            Ok(core)
        })
        .await
    }

    /// The core without the timeline, which changes at every turn.
    pub async fn main_notes(&self) -> Result<String> {
        if !self.repo_path().exists() {
            return Ok(String::new());
        }
        self.with(|open| Ok(main_notes(&open.repo)?)).await
    }
}

fn add_timeline(repo: &Repo, core: &mut String) -> io::Result<()> {
    let notes = repo.reader(repo.head()?.tree);
    let files = [notes.last_files_under("timeline/daily", 1)?, notes.last_files_under("timeline/raw", 3)?].concat();
    add(repo, &files, MAIN_NOTES + TIMELINE, core)
}

fn main_notes(repo: &Repo) -> io::Result<String> {
    let notes = repo.reader(repo.head()?.tree);
    let parts = [
        (notes.file("profile.md")?.map(|id| ("profile.md".to_owned(), id)).into_iter().collect(), PROFILE),
        (notes.files_under("knowledge/preferences")?, PREFERENCES),
        (notes.files_under("workstreams/active")?, ACTIVE),
    ];
    let mut core = String::new();
    for (place, (files, _)) in parts.iter().enumerate() {
        let mut limit = MAIN_NOTES;
        for (later, share) in &parts[place + 1..] {
            limit -= room_needed(repo, later, *share)?;
        }
        add(repo, files, limit, &mut core)?;
    }
    Ok(core)
}

/// What these files would take, or `most` if that is less.
fn room_needed(repo: &Repo, files: &[(String, ObjectId)], most: usize) -> io::Result<usize> {
    let mut needed = 0;
    for (path, blob) in files {
        needed += (repo.size(*blob)? as usize).max(LEAST) + path.len() + 8;
        if needed >= most {
            return Ok(most);
        }
    }
    Ok(needed)
}

fn add(repo: &Repo, files: &[(String, ObjectId)], limit: usize, core: &mut String) -> io::Result<()> {
    for (done, (path, blob)) in files.iter().enumerate() {
        let (room, left) = (limit.saturating_sub(core.len() + path.len() + 8), files.len() - done);
        if room < LEAST {
            let _ = writeln!(core, "\n({left} more like these are left out.)");
            break;
        }
        let text = plain_text(&repo.blob(*blob)?);
        let body = Parsed::of(path, &text).body.split(super::timeline::SOURCES).next().unwrap_or_default();
        let (body, share) = (body.trim(), (room / left).max(LEAST));
        if body.len() <= share {
            let _ = writeln!(core, "\n{path}:\n{body}");
        } else {
            let _ = writeln!(core, "\n{path}:\n{}{CUT}", start_of(body, share - CUT.len()));
        }
    }
    Ok(())
}
