//! Bringing notes in, from an upload or a push, and taking them out as a bundle.
//!
//! Commits from outside go to a scratch repository first. Only what is left of them after the checks that any note gets
//! is taken from there.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};

use base::text::decode;
use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use gix::objs::Kind;
use gix::objs::tree::Entry;
use ingle_guest::protocol::LARGEST_NOTE;
use redact::Redactor;
use store::Time;
use tokio::io::AsyncWriteExt;
use upload::{Refused, extension, is_zip, nothing_usable};
use vault::Spellings;

use super::chores::Chore;
use super::commit::{FORGOTTEN_NAME, FULL, MOST_BYTES, MOST_NOTES, Outcome, Proposal, admit};
use super::erase::redact_note;
use super::import_files::NOTHING_IMPORTED;
use super::path::{NOT_A_FILE, TOO_LARGE, is_attachment};
use super::repo::{Author, BRANCH, ObjectId, Reader, Repo};
use super::rewrite::{Fate, Filter, rewrite};
use super::{Memory, Open, Result, invalid};

pub const LARGEST_UPLOAD: u64 = 1 << 30;

/// Who imports, and how.
pub struct Import {
    pub author: Author,
    /// The name of the file. A single note needs one.
    pub name: Option<String>,
    /// If not, an import that would change a note that is there is refused whole.
    pub may_replace: bool,
}

/// What must not come in.
pub(super) struct Bans {
    secrets: Spellings,
    replaced: Vec<String>,
}

/// Commits from outside, which have been checked and are not in the repository yet.
pub(super) struct Received {
    pub scratch: Repo,
    _folder: tempfile::TempDir,
    pub tip: ObjectId,
    pub refused: Vec<Refused>,
    pub redacted: Vec<String>,
    pub forgotten: Vec<String>,
}

impl Memory {
    pub(super) async fn bans(&self) -> Result<Bans> {
        Ok(Bans { secrets: self.secrets().await?, replaced: self.row().await?.replaced })
    }

    /// Keeps an upload in a file with no name. An error among the pieces is shown to the user.
    pub async fn spool(&self, pieces: impl Stream<Item = io::Result<Bytes>>) -> Result<File> {
        let mut file = tokio::fs::File::from(tempfile::tempfile_in(self.memories.scratch())?);
        let mut pieces = std::pin::pin!(pieces);
        let mut length = 0;
        while let Some(piece) = pieces.try_next().await.map_err(invalid)? {
            length += piece.len() as u64;
            if length > LARGEST_UPLOAD {
                return Err(invalid("an upload can be at most 1 GiB"));
            }
            // A fetch's request comes here too, and a full disk must not stand in the way of that.
            if length > LARGEST_NOTE {
                self.parts().machines.require_disk(0).map_err(invalid)?;
            }
            file.write_all(&piece).await?;
        }
        file.flush().await?;
        let mut file = file.into_std().await;
        file.rewind()?;
        Ok(file)
    }

    /// A git bundle, a zip file of notes, or one file. No note is removed, unless a bundle's
    /// own history removes it. It fails if none of it can be kept.
    pub async fn import(&self, upload: File, how: Import) -> Result<Outcome> {
        let bans = self.bans().await?;
        let import = self.write(move |open| {
            let name = how.name.clone();
            let mut upload = BufReader::new(upload);
            let start = upload.fill_buf()?;
            let is_bundle = start.starts_with(b"# v2 git bundle\n") || start.starts_with(b"# v3 git bundle\n");
            // A .docx or an .xlsx is a zip file too.
            let is_archive = is_zip(start) && !name.as_deref().is_some_and(is_attachment);
            let outcome = match name {
                _ if is_bundle => open.import_bundle(how.author, upload, &bans),
                _ if is_archive => open.import_zip(how, upload, &bans.secrets),
                Some(name) if matches!(extension(&name).as_str(), "zip" | "bundle") => {
                    Err(invalid(format!("{name} is neither a git bundle nor a zip file. Download or make it again")))
                }
                Some(name) => open.import_one(how, &name, upload, &bans.secrets),
                None => Err(invalid("that is neither a git bundle nor a zip file. A single note needs a name")),
            }?;
            // Indexes the new notes now, so that the next search need not wait for that.
            open.with_index(|_, _| Ok(()))?;
            Ok(outcome)
        });
        let outcome = import.await?;
        if outcome.added.iter().any(|path| path.starts_with("timeline/")) {
            self.want(Chore::Timeline, Time::now()).await?;
        }
        Ok(outcome)
    }

    /// All of its history, in a file with no name, and the commit that it ends with.
    pub async fn bundle(&self) -> Result<(File, String)> {
        self.with(|open| {
            let folder = tempfile::tempdir_in(&open.scratch)?;
            let file = folder.path().join("bundle");
            open.repo.write_bundle(&file)?;
            Ok((File::open(file)?, open.repo.head()?.commit.to_string()))
        })
        .await
    }
}

impl Open {
    fn import_bundle(&mut self, author: Author, mut upload: BufReader<File>, bans: &Bans) -> Result<Outcome> {
        let header = (&mut upload).take(1 << 20).lines().map_while(io::Result::ok).take_while(|line| !line.is_empty());
        let tips: Vec<(ObjectId, String)> = header
            .filter_map(|line| line.split_once(' ').and_then(|(id, name)| Some((id.parse().ok()?, name.to_owned()))))
            .collect();
        let named = [BRANCH, "HEAD", "refs/heads/master"]
            .iter()
            .find_map(|wanted| tips.iter().find(|(_, name)| name == wanted));
        let (tip, _) = named.or(tips.first()).ok_or_else(|| invalid("the bundle has no branch"))?;
        let received = self.receive(upload, *tip, bans)?;
        if received.scratch.commit(received.tip)?.tree == Repo::empty_tree() {
            return Err(nothing_usable(NOTHING_IMPORTED, &received.refused).into());
        }
        self.adopt(&received)?;

        let (repo, head, tip) = (&self.repo, self.repo.head()?, received.tip);
        let (base, tree) = (repo.merge_base(head.commit, tip), repo.commit(tip)?.tree);
        let first = repo.commit(head.commit)?;
        let is_untouched = first.parents.is_empty() && first.author.name == Author::ingle().name;
        let mut outcome = Outcome::default();
        if base == Some(tip) {
            // The memory has all of the bundle's commits already.
        } else if base == Some(head.commit) || is_untouched {
            repo.set_head(tip)?;
            outcome.commit = Some(tip.to_string());
            for file in repo.diff(head.tree, tree)? {
                match (file.old, file.new) {
                    (None, _) => outcome.added.push(file.path),
                    (_, None) => outcome.removed.push(file.path),
                    _ => outcome.changed.push(file.path),
                }
            }
        } else {
            let base = base.map(|base| repo.commit(base)).transpose()?.map_or(Repo::empty_tree(), |base| base.tree);
            let proposal = Proposal::new(author, repo.changes(base, tree)?);
            let proposal = Proposal {
                base: Some(base),
                subject: Some("Import a bundle".to_owned()),
                merged: Some(tip),
                ..proposal
            };
            outcome = self.commit(proposal, &bans.secrets)?.0;
        }
        outcome.refused.extend(received.refused);
        outcome.redacted.extend(received.redacted);
        outcome.forgotten.extend(received.forgotten);
        let notes = self.repo.reader(self.repo.head()?.tree);
        for path in outcome.added.iter().chain(&outcome.changed).filter(|path| !is_attachment(path)) {
            if decode(&notes.read(path)?.unwrap_or_default(), None).is_lossy {
                outcome.not_utf8.push(path.clone());
            }
        }
        Ok(outcome)
    }

    pub(super) fn receive(
        &self,
        pack: impl Read + Send,
        tip: ObjectId,
        Bans { secrets, replaced }: &Bans,
    ) -> Result<Received> {
        let unusable = |error| invalid(format!("its commits can't be taken in: {error}"));
        let (folder, head) = (tempfile::tempdir_in(&self.scratch)?, self.repo.head()?);
        let scratch = Repo::create(folder.path(), Some(&self.repo.path))?;
        scratch.git_fed(&["index-pack", "--stdin", "--strict", "--fix-thin", "--threads=1"], pack).map_err(unusable)?;
        scratch.find(&tip.to_string(), Kind::Commit).ok_or_else(|| invalid("it lacks the commit that it names"))?;

        if scratch
            .commits(tip, Some(head.commit))
            .map_err(unusable)?
            .iter()
            .any(|commit| replaced.contains(&commit.to_string()))
        {
            return Err(invalid(
                "this history has something that has since been forgotten. Clone the memory again, or import the notes as a folder",
            ));
        }
        let mut inspector = Inspector {
            repo: &scratch,
            known: self.repo.reader(head.tree),
            secrets,
            phrases: self.redactor()?.only(redact::Kind::Phrase),
            refused: BTreeMap::new(),
            redacted: BTreeSet::new(),
            forgotten: BTreeSet::new(),
        };
        let tip = rewrite(&scratch, tip, Some(head.commit), &mut inspector).map_err(unusable)?.tip;
        let (refused, redacted) = (inspector.refused.into_values().collect(), inspector.redacted.into_iter().collect());
        let forgotten = inspector.forgotten.into_iter().collect();
        let files = scratch.diff(Repo::empty_tree(), scratch.commit(tip)?.tree).map_err(unusable)?;
        let bytes = files.iter().filter_map(|file| file.new).map(|blob| scratch.size(blob)).sum::<io::Result<u64>>()?;
        if files.len() as i64 > MOST_NOTES || bytes > MOST_BYTES as u64 {
            return Err(invalid(FULL));
        }
        Ok(Received { scratch, _folder: folder, tip, refused, redacted, forgotten })
    }

    pub(super) fn adopt(&self, received: &Received) -> io::Result<()> {
        self.repo.adopt(&received.scratch, received.tip)
    }
}

/// Gives each file in commits from outside the checks that any note gets, and lists what it has dropped or changed.
struct Inspector<'a> {
    repo: &'a Repo,
    known: Reader<'a>,
    secrets: &'a Spellings,
    refused: BTreeMap<String, Refused>,
    redacted: BTreeSet<String>,
    phrases: Redactor,
    forgotten: BTreeSet<String>,
}

impl Filter for Inspector<'_> {
    fn file(&mut self, path: &str, entry: &Entry) -> io::Result<Fate> {
        let admitted = match () {
            () if !entry.mode.is_blob() => Err(Refused::new(path, NOT_A_FILE)),
            () if self.known.file(path)? == Some(entry.oid) => return Ok(Fate::Keep),
            () if path.split('/').any(|name| self.phrases.finds(name)) => {
                Err(Refused::new(&self.phrases.redact(path), FORGOTTEN_NAME))
            }
            () if self.repo.size(entry.oid)? > LARGEST_NOTE => Err(Refused::new(path, TOO_LARGE)),
            () => admit(path, self.repo.blob(entry.oid)?, self.secrets),
        };
        let (content, had_secret) = match admitted {
            Ok(admitted) => admitted,
            Err(refused) => {
                self.refused.insert(path.to_owned(), refused);
                return Ok(Fate::Drop);
            }
        };
        if had_secret {
            self.redacted.insert(path.to_owned());
        }
        if !is_attachment(path)
            && let Some(redacted) = redact_note(&content, &self.phrases)
        {
            self.forgotten.insert(path.to_owned());
            return Ok(Fate::Replace(redacted));
        }
        Ok(if had_secret { Fate::Replace(content) } else { Fate::Keep })
    }

    fn text(&self, text: &str) -> String {
        self.phrases.redact(&String::from_utf8_lossy(&self.secrets.scrub(text.as_bytes()))).into_owned()
    }
}
