//! Knowing an assistant's home folder or an export by its files, and which parts of one are not worth sending.

use std::path::{Path, PathBuf};

use base::ids::Invalid;
use upload::file_name;
use upload::folder::Choice;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    OpenClaw,
    Hermes,
    Ingle,
}

/// A folder that has one of these files is a home. OpenClaw has had other names.
const MARKERS: [(&str, Kind); 8] = [
    ("openclaw.json", Kind::OpenClaw),
    ("clawdbot.json", Kind::OpenClaw),
    ("moltbot.json", Kind::OpenClaw),
    ("config.yaml", Kind::Hermes),
    ("profile.yaml", Kind::Hermes),
    ("state.db", Kind::Hermes),
    ("memory.bundle", Kind::Ingle),
    ("account.json", Kind::Ingle),
];

const USUAL_NAMES: [&str; 4] = [".openclaw", ".hermes", ".clawdbot", ".moltbot"];

/// What a home has at its top that is large, and is of no use here: the program itself, caches, logs and conversations.
pub const BULK: [&str; 21] = [
    "audio_cache",
    "backups",
    "bin",
    "browser",
    "cache",
    "checkpoints",
    "extensions",
    "hermes-agent",
    "image_cache",
    "logs",
    "media",
    "node",
    "npm",
    "plugin-skills",
    "sandboxes",
    "sessions",
    "state.db",
    "state.db-shm",
    "state.db-wal",
    "tmp",
    "tools",
];

/// Wherever they are, these are installed again from what is beside them.
pub const INSTALLED: [&str; 4] = ["node_modules", ".venv", "venv", "__pycache__"];

const NOT_A_HOME: &str = "that is neither an export of Ingle's, nor the home of OpenClaw or Hermes. \
    Those are usually the hidden folders ~/.openclaw and ~/.hermes";

fn kind_by(name: &str) -> Option<Kind> {
    MARKERS.iter().find(|(marker, _)| *marker == name).map(|(_, kind)| *kind)
}

/// The home that is nearest to the top of an upload. Its path is empty, or ends with a slash.
pub(crate) fn find<'a>(paths: impl Iterator<Item = &'a String>) -> Result<(Kind, String), Invalid> {
    let paths: std::collections::BTreeSet<&str> = paths.map(String::as_str).collect();
    let mut homes = Vec::new();
    for path in &paths {
        let Some(kind) = kind_by(file_name(path)) else { continue };
        let home = &path[..path.len() - file_name(path).len()];
        let has = |start: &str| {
            let start = format!("{home}{start}");
            paths.range(start.as_str()..).next().is_some_and(|path| path.starts_with(&start))
        };
        // Many programs have a config.yaml.
        let is_sure = kind != Kind::Hermes
            || ["SOUL.md", "memories/", "skills/", "cron/"].into_iter().any(has)
            || home.ends_with(".hermes/");
        if is_sure {
            homes.push((kind, home));
        }
    }
    let depth = |home: &str| home.matches('/').count();
    let least = homes.iter().map(|(_, home)| depth(home)).min();
    homes.retain(|(_, home)| Some(depth(home)) == least);
    homes.dedup();
    match homes[..] {
        [] => Err(NOT_A_HOME.into()),
        [(kind, home)] => Ok((kind, home.to_owned())),
        [(_, one), (_, other), ..] => {
            Err(Invalid(format!("it has both {one} and {other}. Give one of them at a time")))
        }
    }
}

/// The start of a path within a home, up to the part that is not worth sending, if it has one.
pub(crate) fn bulk_in(path: &str) -> Option<&str> {
    let parts: Vec<_> = path.split('/').collect();
    let count = match parts[..] {
        [top, ..] if BULK.contains(&top) => 1,
        ["profiles", _, top, ..] if BULK.contains(&top) => 3,
        ["agents", _, "sessions", ..] => 3,
        _ => parts.iter().position(|part| INSTALLED.contains(part))? + 1,
    };
    Some(&path[..parts[..count].join("/").len()])
}

/// A home on this computer, and what of it to send.
pub struct LocalHome {
    /// The folder to pack. It is the one above the home, because a workspace can be beside that.
    pub top: PathBuf,
    /// From `top`.
    home: PathBuf,
    workspaces: Vec<PathBuf>,
}

impl LocalHome {
    /// `folder` is a home, or has one in it under its usual name.
    pub fn find(folder: &Path) -> Result<Self, Invalid> {
        let unreadable = |error| Invalid(format!("can't read {}: {error}", folder.display()));
        let folder = folder.canonicalize().map_err(unreadable)?;
        folder.read_dir().map_err(unreadable)?;
        let is_a_home = |folder: &PathBuf| MARKERS.iter().any(|(marker, _)| folder.join(marker).is_file());
        let inside: Vec<_> = USUAL_NAMES.iter().map(|name| folder.join(name)).filter(is_a_home).collect();
        let home = match &inside[..] {
            [only] => only.canonicalize().map_err(unreadable)?,
            [one, other, ..] => return Err(Invalid(format!("give either {} or {}", one.display(), other.display()))),
            [] if is_a_home(&folder) => folder.clone(),
            [] => return Err(NOT_A_HOME.into()),
        };
        let (top, name) = home.parent().zip(home.file_name()).ok_or(NOT_A_HOME)?;
        Ok(Self { workspaces: super::openclaw::workspaces_beside(&home), top: top.to_owned(), home: name.into() })
    }

    /// `path` starts from [`Self::top`].
    pub fn choose(&self, path: &str) -> Choice {
        let path = Path::new(path);
        if let Ok(inside) = path.strip_prefix(&self.home) {
            return if bulk_in(&inside.to_string_lossy()).is_some() { Choice::SendName } else { Choice::Send };
        }
        if !self.workspaces.iter().any(|workspace| path.starts_with(workspace) || workspace.starts_with(path)) {
            return Choice::PassOver;
        }
        if INSTALLED.iter().any(|name| path.ends_with(name)) { Choice::SendName } else { Choice::Send }
    }
}
