//! The core of a memory, which each conversation starts with.

use std::fmt::Write;
use std::io;

use super::note::Parsed;
use super::path::plain_text;
use super::repo::{ObjectId, Repo};
use super::{Memory, Result};

/// The bytes that each part may take. What one leaves goes to the next.
const PROFILE: usize = 1500;
const PREFERENCES: usize = 1800;
const ACTIVE: usize = 1500;
const TIMELINE: usize = 1200;

/// A shorter piece of a note would say nothing.
const LEAST: usize = 120;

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
    let latest = |level: &str, count: usize| {
        notes.files_under(level).map(|mut all| all.split_off(all.len().saturating_sub(count)))
    };
    let files = [latest("timeline/daily", 1)?, latest("timeline/raw", 3)?].concat();
    add(repo, &files, PROFILE + PREFERENCES + ACTIVE + TIMELINE, core)
}

fn main_notes(repo: &Repo) -> io::Result<String> {
    let notes = repo.reader(repo.head()?.tree);
    let parts = [
        (notes.file("profile.md")?.map(|id| ("profile.md".to_owned(), id)).into_iter().collect(), PROFILE),
        (notes.files_under("knowledge/preferences")?, PREFERENCES),
        (notes.files_under("workstreams/active")?, ACTIVE),
    ];
    let (mut core, mut limit) = (String::new(), 0);
    for (files, share) in parts {
        limit += share;
        add(repo, &files, limit, &mut core)?;
    }
    Ok(core)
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
        let _ = writeln!(core, "\n{path}:\n{}", start_of(body.trim(), (room / left).max(LEAST)));
    }
    Ok(())
}

pub fn start_of(text: &str, bytes: usize) -> String {
    if text.len() <= bytes { text.to_owned() } else { format!("{}…", &text[..text.floor_char_boundary(bytes)]) }
}
