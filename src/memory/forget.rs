//! Forgetting: the only thing that rewrites a memory's history.
//!
//! What must follow the rewrite is put in the database before it, so a crash leaves either the old history, or the new one
//! with its clearing up still due.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::io;

use gix::objs::tree::Entry;
use serde::{Deserialize, Serialize};

use super::chores::Chore;
use super::lineage::Lineage;
use super::path::{MemoryPath, is_attachment, plain_bytes, plain_text};
use super::phrase::Phrase;
use super::repo::Repo;
use super::rewrite::{Fate, Filter, Rewritten, rewrite};
use super::{Error, Memory, Result};
use crate::store::Time;

const MARK: &str = "[forgotten]";

#[derive(Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Forgotten {
    /// How many notes had it, at any time.
    pub notes: usize,
    /// How many versions of them.
    pub versions: usize,
    /// Where it may still be.
    pub out_of_reach: Vec<String>,
}

impl Forgotten {
    pub fn words(&self) -> String {
        match self.notes {
            0 => "No note has ever had it.".to_owned(),
            1 => "It is gone from the one note that had it, and from all history.".to_owned(),
            notes => format!("It is gone from the {notes} notes that had it, and from all history."),
        }
    }
}

enum Target {
    Path(Lineage),
    /// With the names that have been changed for having it.
    Phrase(Phrase, HashMap<String, String>),
}

struct Eraser<'a> {
    repo: &'a Repo,
    target: Target,
    paths: BTreeSet<String>,
    versions: usize,
    /// A phrase is not looked for inside one.
    has_met_attachment: bool,
}

impl Memory {
    /// A note or a folder. The caller must then sync the machine.
    pub async fn forget_path(&self, path: MemoryPath) -> Result<Forgotten> {
        let missing = Error::NoSuchNote(format!("{path}, and never was"));
        let forgotten = self.forget(move |repo| Ok(Target::Path(Lineage::of(repo, path)?))).await?;
        if forgotten.notes == 0 { Err(missing) } else { Ok(forgotten) }
    }

    /// The caller must then sync the machine.
    pub async fn forget_phrase(&self, phrase: Phrase) -> Result<Forgotten> {
        self.forget(move |_| Ok(Target::Phrase(phrase, HashMap::new()))).await
    }

    async fn forget(&self, target: impl FnOnce(&Repo) -> io::Result<Target> + Send + 'static) -> Result<Forgotten> {
        let (memory, runtime, copy) = (self.clone(), tokio::runtime::Handle::current(), self.locks.copy.lock().await);
        let erase = self.with(move |open| {
            open.drop_index()?;
            let (repo, head) = (&open.repo, open.repo.head()?.commit);
            let mut eraser =
                Eraser { repo, target: target(repo)?, paths: BTreeSet::new(), versions: 0, has_met_attachment: false };
            let Rewritten { tip, first_replaced } = rewrite(repo, head, None, &mut eraser)?;
            if tip != head {
                runtime.block_on(async {
                    let change = memory.change_row(move |row| {
                        row.edition += 1;
                        row.replaced.extend(first_replaced.iter().map(ToString::to_string));
                    });
                    change.await?;
                    memory.want(Chore::Pack, Time::now()).await?;
                    memory.want(Chore::Replicate, Time::now()).await
                })?;
                repo.set_head(tip)?;
            }
            repo.pack()?;
            let mut out_of_reach = Vec::new();
            if eraser.has_met_attachment {
                out_of_reach.push("Pictures and documents in the memory. Forget those by their paths".to_owned());
            }
            if let Target::Path(lineage) = &eraser.target {
                let suspects = lineage.suspects.difference(&eraser.paths).take(10);
                out_of_reach.extend(
                    suspects
                        .map(|path| format!("{path}, if that is the same note under another name. Forget that too")),
                );
            }
            Ok(Forgotten { notes: eraser.paths.len(), versions: eraser.versions, out_of_reach })
        });
        let mut forgotten = erase.await?;
        drop(copy);
        if self.row().await?.remote.is_some() {
            let remote = self.do_chore(Chore::Replicate).await.map_or_else(
                |error| format!("The remote, until Ingle can reach it: {error}"),
                |()| "Old versions in the remote's bucket, if it does not let Ingle delete them".to_owned(),
            );
            forgotten.out_of_reach.push(remote);
        }
        Ok(forgotten)
    }
}

/// `None` if the note does not have the phrase.
fn without_phrase(content: &[u8], phrase: &Phrase) -> Option<Vec<u8>> {
    let text = plain_text(content);
    let Cow::Owned(replaced) = phrase.replace(&text, MARK) else { return None };
    // Bytes that are not UTF-8 are kept, unless one of them is in the middle of the phrase.
    let mut kept = Vec::new();
    for chunk in plain_bytes(content).utf8_chunks() {
        kept.extend(phrase.replace(chunk.valid(), MARK).as_bytes());
        kept.extend(chunk.invalid());
    }
    Some(if plain_text(&kept) == replaced { kept } else { replaced.into_bytes() })
}

impl Filter for Eraser<'_> {
    fn file(&mut self, path: &str, entry: &Entry) -> io::Result<Fate> {
        let fate = match &self.target {
            Target::Path(lineage) if lineage.has(path, entry.oid) => Fate::Drop,
            Target::Path(_) => return Ok(Fate::Keep),
            Target::Phrase(phrase, _) => {
                self.has_met_attachment |= is_attachment(path);
                match without_phrase(&self.repo.blob(entry.oid)?, phrase) {
                    Some(content) => Fate::Replace(content),
                    None if path.split('/').any(|name| phrase.is_in(name)) => Fate::Keep,
                    None => return Ok(Fate::Keep),
                }
            }
        };
        self.paths.insert(path.to_owned());
        self.versions += 1;
        Ok(fate)
    }

    fn text(&self, text: &str) -> String {
        match &self.target {
            Target::Phrase(phrase, _) => phrase.replace(text, MARK).into_owned(),
            // Messages name a path after a space, and before a comma or the end of a line.
            Target::Path(..) => {
                self.paths.iter().filter(|path| text.contains(*path)).fold(text.to_owned(), |text, path| {
                    [',', '\n']
                        .iter()
                        .fold(text, |text, end| text.replace(&format!(" {path}{end}"), &format!(" {MARK}{end}")))
                })
            }
        }
    }

    fn name(&mut self, name: &str) -> Option<String> {
        let Target::Phrase(phrase, renamed) = &mut self.target else { return None };
        let fresh = || {
            let ending = if name.ends_with(".md") { ".md" } else { "" };
            format!("forgotten-{}{ending}", crate::ids::random_text::<6>())
        };
        phrase.is_in(name).then(|| renamed.entry(name.to_owned()).or_insert_with(fresh).clone())
    }
}
