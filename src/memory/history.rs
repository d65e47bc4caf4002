//! Commits, what they changed, and undoing them.

use std::io;
use std::time::Duration;

use base::ids::ConversationId;
use serde::{Deserialize, Serialize};
use similar::{ChangeTag, TextDiff};
use store::Time;

use super::commit::{FLAG, Outcome, Proposal};
use super::path::{MemoryPath, plain_text};
use super::repo::{Author, BRANCH, Difference, ObjectId, Repo, failed};
use super::{Memory, Result, invalid, timeline};

const MOST_FILES: usize = 40;
pub const MOST_LINES: usize = 300;

#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = MemoryCommit)]
pub struct Commit {
    pub id: String,
    pub author: String,
    pub at: Time,
    pub subject: String,
    pub conversation: Option<ConversationId>,
    /// The `seq` of the message that began its turn.
    pub turn: Option<u32>,
    /// It deleted most of the memory.
    pub is_flagged: bool,
    pub has_conflict: bool,
}

#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = MemoryChange)]
pub struct Change {
    #[serde(flatten)]
    pub commit: Commit,
    /// The first 40.
    pub files: Vec<FileChange>,
    pub more_files: usize,
}

#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct FileChange {
    pub path: String,
    pub is_new: bool,
    pub is_removed: bool,
    /// The first 300.
    pub lines: Vec<Line>,
}

#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = DiffLine)]
pub struct Line {
    pub kind: LineKind,
    /// Its text in pieces, of which the second, fourth and so on are what changed within it.
    pub pieces: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum LineKind {
    Same,
    Added,
    Removed,
    /// Lines that are left out.
    Gap,
}

impl Memory {
    /// The newest first. The timeline's own are left out, unless a path is given.
    pub async fn history(&self, path: Option<MemoryPath>, offset: u32, limit: u32) -> Result<Vec<Commit>> {
        self.with(move |open| {
            let options = [
                format!("--skip={}", offset.min(1 << 30)),
                format!("--max-count={limit}"),
                format!("--grep=^{}", timeline::SUBJECT),
            ];
            let notes = open.repo.reader(open.repo.head()?.tree);
            let path = path.map(|path| notes.spelling_of(path.as_str())).transpose()?;
            let filter = path.as_ref().map_or(["--invert-grep", &options[2]], |path| ["--", path.as_str()]);
            let ids = open.repo.git(&[&["rev-list", &options[0], &options[1], BRANCH], &filter[..]].concat())?;
            Ok(ids.lines().map(|id| describe(&open.repo, id.parse().map_err(failed)?)).collect::<io::Result<_>>()?)
        })
        .await
    }

    pub async fn change(&self, id: String) -> Result<Change> {
        self.with(move |open| {
            let (repo, id) = (&open.repo, open.find_commit(&id)?);
            let commit = repo.commit(id)?;
            let (files, more_files) = describe_files(repo, repo.diff(repo.tree_before(&commit)?, commit.tree)?)?;
            Ok(Change { commit: describe(repo, id)?, files, more_files })
        })
        .await
    }

    /// Undoes each in the order given, with a new commit. A note that has changed in the same place since is left as it is.
    pub async fn revert(&self, author: Author, ids: Vec<String>) -> Result<Vec<Outcome>> {
        let secrets = self.secrets().await?;
        self.write(move |open| {
            let ids = ids.iter().map(|id| open.find_commit(id)).collect::<Result<Vec<_>>>()?;
            let mut outcomes = Vec::new();
            for id in ids {
                let (repo, commit) = (&open.repo, open.repo.commit(id)?);
                if commit.parents.is_empty() {
                    return Err(invalid("the first commit can't be undone"));
                }
                let changes = repo.changes(commit.tree, repo.tree_before(&commit)?)?;
                let (subject, trailers) =
                    (Some(format!("Undo: {}", describe(repo, id)?.subject)), format!("Undoes: {id}\n"));
                let proposal = Proposal {
                    base: Some(commit.tree),
                    subject,
                    trailers,
                    skips_conflicts: true,
                    ..Proposal::new(author.clone(), changes)
                };
                outcomes.push(open.commit(proposal, &secrets)?.0);
            }
            Ok(outcomes)
        })
        .await
    }
}

/// The first of them with their lines, and how many more there are.
pub(super) fn describe_files(repo: &Repo, differences: Vec<Difference>) -> io::Result<(Vec<FileChange>, usize)> {
    let text = |blob: Option<ObjectId>| {
        blob.map_or(Ok(String::new()), |blob| repo.blob(blob).map(|content| plain_text(&content)))
    };
    let more_files = differences.len().saturating_sub(MOST_FILES);
    let mut files = Vec::new();
    for Difference { path, old, new } in differences.into_iter().take(MOST_FILES) {
        files.push(FileChange {
            path,
            is_new: old.is_none(),
            is_removed: new.is_none(),
            lines: diff(&text(old)?, &text(new)?),
        });
    }
    Ok((files, more_files))
}

pub(super) fn describe(repo: &Repo, id: ObjectId) -> io::Result<Commit> {
    let commit = repo.commit(id)?;
    let message = commit.message.to_string();
    let trailer = |name: &str| message.lines().skip(1).find_map(|line| line.strip_prefix(name));
    Ok(Commit {
        id: id.to_string(),
        author: commit.author.name.to_string(),
        at: Time(jiff::Timestamp::from_second(commit.author.time.seconds).unwrap_or_default()),
        subject: message.lines().next().unwrap_or_default().chars().filter(|c| !c.is_control()).take(200).collect(),
        conversation: trailer("Conversation: ").and_then(|id| id.parse().ok()),
        turn: trailer("Turn: ").and_then(|seq| seq.parse().ok()),
        is_flagged: trailer(FLAG).is_some(),
        has_conflict: trailer("Conflict: ").is_some(),
    })
}

pub fn diff(old: &str, new: &str) -> Vec<Line> {
    let diff = TextDiff::configure().timeout(Duration::from_millis(200)).diff_lines(old, new);
    let gap = || Line { kind: LineKind::Gap, pieces: Vec::new() };
    let mut lines = Vec::new();
    for group in diff.grouped_ops(2) {
        if !lines.is_empty() {
            lines.push(gap());
        }
        for change in group.iter().flat_map(|step| diff.iter_inline_changes(step)) {
            if lines.len() >= MOST_LINES {
                lines.push(gap());
                return lines;
            }
            let mut pieces = vec![String::new()];
            for (is_changed, text) in change.iter_strings_lossy() {
                let last_is_changed = pieces.len() % 2 == 0;
                if is_changed != last_is_changed {
                    pieces.push(String::new());
                }
                if let Some(piece) = pieces.last_mut() {
                    piece.push_str(text.trim_end_matches('\n'));
                }
            }
            let kind = match change.tag() {
                ChangeTag::Equal => LineKind::Same,
                ChangeTag::Insert => LineKind::Added,
                ChangeTag::Delete => LineKind::Removed,
            };
            lines.push(Line { kind, pieces });
        }
    }
    lines
}
