//! Making a commit: each change is checked, and merged with whatever has happened since its author last looked.

use std::collections::HashSet;
use std::io;

use base::text::decode;
use ingle_guest::protocol::LARGEST_NOTE;
use redact::Kind;
use serde::{Deserialize, Serialize};
use store::Time;
use upload::{LEGACY_NAME, NOT_UTF8, Refused};
use vault::Spellings;

use super::Open;
use super::erase::redact_note;
use super::index::Totals;
use super::path::{MemoryPath, TOO_LARGE, is_attachment, plain_bytes, text_of};
use super::repo::{Author, ObjectId, Reader, Repo};

pub const MOST_NOTES: i64 = 200_000;
pub const MOST_BYTES: i64 = 1 << 30;
pub const FULL: &str = "a memory can have 200,000 notes, and 1 GiB of them";

/// In the message of a commit that [`is_most`] holds for.
pub const FLAG: &str = "Flag: it deletes most of the memory";

pub const FORGOTTEN_NAME: &str = "its name has words that have been forgotten";
const CHANGED_SINCE: &str = "it has been changed in the same place since";

/// The same for one commit as for a turn.
pub fn is_most(deleted: u32, left: u32) -> bool {
    deleted >= 3 && deleted > left
}

pub struct Proposal {
    /// The tree that the changes were made to. With none, they replace whatever is there.
    pub base: Option<ObjectId>,
    /// Each a path, and its new content unless it is removed.
    pub changes: Vec<(String, Option<Vec<u8>>)>,
    pub author: Author,
    /// Made from the changes, if there is none.
    pub subject: Option<String>,
    pub trailers: String,
    /// A second parent.
    pub merged: Option<ObjectId>,
    /// A change that clashes with another is left out, where usually both sides are kept.
    pub skips_conflicts: bool,
    /// False for a turn's record. It is small and is retired later, so no turn waits for the index to count the notes.
    pub checks_room: bool,
}

impl Proposal {
    pub fn new(author: Author, changes: Vec<(String, Option<Vec<u8>>)>) -> Self {
        Self {
            base: None,
            changes,
            author,
            subject: None,
            trailers: String::new(),
            merged: None,
            skips_conflicts: false,
            checks_room: true,
        }
    }
}

#[derive(Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = MemoryOutcome)]
pub struct Outcome {
    /// Null if nothing changed.
    pub commit: Option<String>,
    pub added: Vec<String>,
    pub changed: Vec<String>,
    pub removed: Vec<String>,
    /// Notes that were also changed by someone else. Both sides are kept.
    pub conflicts: Vec<String>,
    /// Notes that had a secret in them, in place of which they have asterisks.
    pub redacted: Vec<String>,
    /// Notes that had words which the user has had forgotten, in place of which they have `[forgotten]`.
    #[serde(default)]
    pub forgotten: Vec<String>,
    /// What was left out.
    pub refused: Vec<Refused>,
    /// Imported notes that are not valid UTF-8. Their bytes are kept, but some of their characters can't be read.
    #[serde(default)]
    pub not_utf8: Vec<String>,
    /// Imported notes that were UTF-16, and are now UTF-8.
    #[serde(default)]
    pub converted: Vec<String>,
    /// Imported files whose names were not UTF-8, and were read in code page 437.
    #[serde(default)]
    pub legacy_names: Vec<String>,
    /// Hidden files and folders that an import did not look into, such as `.obsidian`.
    #[serde(default)]
    pub passed_over: Vec<String>,
    /// How many notes outside the timeline it removed or emptied.
    #[serde(skip)]
    pub notes_lost: u32,
    /// How many other notes there are outside the timeline.
    #[serde(skip)]
    pub notes_left: u32,
}

impl Outcome {
    pub fn words(&self) -> String {
        let counts = [("added", &self.added), ("changed", &self.changed), ("removed", &self.removed)];
        let counts: Vec<_> = counts
            .iter()
            .filter(|(_, paths)| !paths.is_empty())
            .map(|(verb, paths)| format!("{} {verb}", paths.len()))
            .collect();
        if counts.is_empty() { "No note changed.".to_owned() } else { format!("Notes: {}.", counts.join(", ")) }
    }

    /// How much is missing or can't be read, if anything.
    pub fn shortfall(&self) -> Option<String> {
        upload::shortfall(self.refused.len(), self.not_utf8.len())
    }

    /// For the user: everything that did not go as asked, the losses first.
    pub fn remarks(&self) -> Vec<String> {
        let mut remarks: Vec<_> = self.refused.iter().map(Refused::words).collect();
        let readme: Vec<_> = self.changed.iter().filter(|path| *path == "README.md").cloned().collect();
        for (paths, words) in [
            (&self.not_utf8, NOT_UTF8),
            (&readme, "teaches the agent the layout, and was changed. The old one is in the history."),
            (&self.conflicts, "had other changes, and both sides are kept."),
            (&self.redacted, "had a secret in it, which is now asterisks."),
            (&self.forgotten, "had words that you had this agent forget, which are now [forgotten]."),
            (&self.legacy_names, LEGACY_NAME),
            (&self.converted, "was UTF-16, and is now UTF-8."),
        ] {
            remarks.extend(paths.iter().map(|path| format!("{path} {words}")));
        }
        if !self.passed_over.is_empty() {
            remarks.push(format!("Hidden files and folders were passed over: {}", self.passed_over.join(", ")));
        }
        remarks
    }
}

/// A note's content as it may be kept, and whether a secret had to be taken out of it.
pub fn admit(path: &str, content: Vec<u8>, secrets: &Spellings) -> Result<(Vec<u8>, bool), Refused> {
    let masked_path = secrets.scrub(path.as_bytes());
    if masked_path != path.as_bytes() {
        return Err(Refused::new(&String::from_utf8_lossy(&masked_path), "its name has a secret in it"));
    }
    path.parse::<MemoryPath>().map_err(|why| Refused::new(path, why))?;
    if is_attachment(path) {
        if content.len() as u64 > LARGEST_NOTE {
            return Err(Refused::new(path, TOO_LARGE));
        }
        if secrets.scrub(&content) != content {
            return Err(Refused::new(path, "it has a secret in it"));
        }
        return Ok((content, false));
    }
    let text = text_of(&content).map_err(|why| Refused::new(path, why))?;
    // Unless it is UTF-16, its own bytes are searched, so that those that are not valid survive.
    let searched = if decode(&content, None).encoding == encoding_rs::UTF_8 { &content } else { text.as_bytes() };
    let masked = secrets.scrub(searched);
    Ok(if masked == searched { (content, false) } else { (masked, true) })
}

impl Open {
    /// Also returns the base with the changes that were admitted: what their author now has.
    pub fn commit(&mut self, proposal: Proposal, secrets: &Spellings) -> io::Result<(Outcome, ObjectId)> {
        let mut totals =
            if proposal.checks_room { self.with_index(|index, _| index.totals())? } else { Totals::default() };
        let everything = self.redactor()?;
        let phrases = everything.only(Kind::Phrase);
        let redactor = if proposal.author.is_user() { &phrases } else { &everything };
        let (repo, mut outcome) = (&self.repo, Outcome::default());
        let head = repo.head()?;
        let base_tree = proposal.base.unwrap_or(head.tree);
        let now = repo.reader(head.tree);
        let earlier = (base_tree != head.tree).then(|| repo.reader(base_tree));
        let base = earlier.as_ref().unwrap_or(&now);
        let (mut stage, mut theirs, mut edits) = (repo.stage()?, Vec::new(), Vec::new());
        let (mut changes, mut gone, mut made) = (proposal.changes, HashSet::new(), HashSet::new());
        // Removals first, which make way for a folder where a file was. A file comes before what would be inside it.
        changes.sort_by(|one, other| (one.1.is_some(), &one.0).cmp(&(other.1.is_some(), &other.0)));
        changes.dedup_by(|one, other| one.0 == other.0);

        for (path, mut content) in changes {
            if content.is_some() && !path.starts_with("timeline/") && path.split('/').any(|name| phrases.finds(name)) {
                outcome.refused.push(Refused::new(&phrases.redact(&path), FORGOTTEN_NAME));
                continue;
            }
            let note = content.as_ref().filter(|_| !is_attachment(&path));
            if let Some(redacted) = note.and_then(|note| redact_note(note, redactor)) {
                outcome.forgotten.push(path.clone());
                content = Some(redacted);
            }
            let content = match content.map(|content| admit(&path, content, secrets)).transpose() {
                Ok(admitted) => admitted.map(|(content, had_secret)| {
                    outcome.redacted.extend(had_secret.then(|| path.clone()));
                    content
                }),
                Err(refused) => {
                    outcome.refused.push(refused);
                    continue;
                }
            };
            if content.is_none() && path.parse::<MemoryPath>().is_err() {
                continue;
            }
            let (was, is, wanted) =
                (base.file(&path)?, now.file(&path)?, content.as_deref().map(Repo::id_of).transpose()?);
            if wanted == was {
                continue;
            }
            let growth = content.as_ref().map_or(0, Vec::len) as i64 - is.map_or(Ok(0), |id| repo.size(id))? as i64;
            let is_new = is.is_none() && wanted.is_some();
            if is_new && is_in_the_way(&now, &path, &gone, &made)? {
                outcome.refused.push(Refused::new(&path, "a file and a folder can't have the same name"));
                continue;
            }
            if growth > 0 && totals.bytes + growth > MOST_BYTES || is_new && totals.files >= MOST_NOTES {
                outcome.refused.push(Refused::new(&path, FULL));
                continue;
            }
            theirs.push((path.clone(), content.as_deref().map(|content| stage.blob(content)).transpose()?));
            let result = match (is, &content) {
                _ if is == was => wanted,
                _ if is == wanted => continue,
                // It has no lines to merge. The other side is in the history.
                (Some(_), Some(_)) if is_attachment(&path) => {
                    outcome.conflicts.push(path.clone());
                    wanted
                }
                (Some(is), Some(content)) => {
                    let was = was.map(|id| repo.blob(id)).transpose()?.unwrap_or_default();
                    let merged = merge(&was, &repo.blob(is)?, content, &proposal.author.name);
                    outcome.conflicts.extend(merged.is_err().then(|| path.clone()));
                    let (Ok(merged) | Err(merged)) = merged;
                    // Too long to be a note. The other side is in the history.
                    if text_of(&merged).is_ok() { Some(stage.blob(&merged)?) } else { wanted }
                }
                // One side removed it, and the other's change is kept.
                _ => {
                    outcome.conflicts.push(path.clone());
                    is.or(wanted)
                }
            };
            if proposal.skips_conflicts && outcome.conflicts.pop().is_some() {
                outcome.refused.push(Refused::new(&path, CHANGED_SINCE));
                continue;
            }
            if result == is {
                continue;
            }
            let is_lost = is.is_some() && content.is_none_or(|content| content.trim_ascii().is_empty());
            if !path.starts_with("timeline/") {
                outcome.notes_lost += u32::from(is_lost);
                totals.notes += i64::from(is_new);
            }
            totals.bytes += growth;
            if result.is_none() {
                totals.files -= 1;
                gone.insert(path.clone());
                outcome.removed.push(path.clone());
            } else if is_new {
                totals.files += 1;
                made.insert(path.clone());
                outcome.added.push(path.clone());
            } else {
                made.insert(path.clone());
                outcome.changed.push(path.clone());
            }
            edits.push((path, result));
        }

        outcome.notes_left = (totals.notes as u32).saturating_sub(outcome.notes_lost);
        let tree = stage.tree(head.tree, &edits)?;
        let seen = if base_tree == head.tree { tree } else { stage.tree(base_tree, &theirs)? };
        let parents: Vec<_> = [head.commit].into_iter().chain(proposal.merged).collect();
        let message = message(proposal.subject, &outcome, &proposal.trailers);
        let commit = (tree != head.tree || parents.len() > 1)
            .then(|| stage.commit(tree, &parents, &proposal.author, &message, Time::now()));
        let commit = commit.transpose()?;
        stage.publish()?;
        commit.map(|commit| repo.set_head(commit)).transpose()?;
        Ok((Outcome { commit: commit.map(|id| id.to_string()), ..outcome }, seen))
    }
}

fn is_in_the_way(tree: &Reader, path: &str, gone: &HashSet<String>, made: &HashSet<String>) -> io::Result<bool> {
    for above in path.match_indices('/').map(|(at, _)| &path[..at]) {
        if made.contains(above) || tree.file(above)?.is_some() && !gone.contains(above) {
            return Ok(true);
        }
    }
    Ok(tree.files_under(path)?.iter().any(|(inner, _)| !gone.contains(inner)))
}

/// An error has both sides, between marks.
fn merge(base: &[u8], saved: &[u8], new: &[u8], author: &str) -> Result<Vec<u8>, Vec<u8>> {
    let [base, saved, new] = [base, saved, new].map(|content| {
        let mut text = plain_bytes(content);
        if !text.is_empty() && !text.ends_with(b"\n") {
            text.push(b'\n');
        }
        text
    });
    let mut merge = similar::TextMerge::from_lines(&base[..], &saved[..], &new[..]);
    merge.conflict_style(similar::ConflictStyle::Merge);
    merge.conflict_marker_size(super::clash::mark_length(&[&saved, &new]));
    merge.labels("", super::clash::EARLIER_LABEL, &format!("as {author} wrote it"));
    let mut merged = Vec::new();
    merge.to_writer(&mut merged).expect("a Vec takes any write");
    if merge.is_conflicted() { Err(merged) } else { Ok(merged) }
}

fn message(subject: Option<String>, outcome: &Outcome, trailers: &str) -> String {
    let kinds = [("Add", &outcome.added), ("Update", &outcome.changed), ("Remove", &outcome.removed)];
    let mut all = kinds.iter().flat_map(|(verb, paths)| paths.iter().map(move |path| format!("{verb} {path}")));
    let subject = subject.unwrap_or_else(|| match (all.next().unwrap_or_default(), all.count()) {
        (only, 0) => only,
        (first, others) => format!("{first}, and change {others} more"),
    });
    let conflicts: String = outcome.conflicts.iter().take(20).map(|path| format!("Conflict: {path}\n")).collect();
    let flag = if is_most(outcome.notes_lost, outcome.notes_left) { FLAG } else { "" };
    format!("{subject}\n\n{trailers}{conflicts}{flag}").trim_end().to_owned() + "\n"
}
