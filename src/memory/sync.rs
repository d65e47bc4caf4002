//! Keeping a machine's `/memory` and the repository the same: its changes become a commit, and it is sent everyone else's.

use std::collections::BTreeMap;
use std::io;

use gix::objs::Kind;
use ingle_guest::protocol::{Entry, EntryState, Update};
use tokio::sync::mpsc;

use super::commit::{Outcome, Proposal};
use super::path::{MemoryPath, NOT_A_FILE, TOO_LARGE};
use super::repo::{Author, ObjectId, Repo};
use super::{Memory, Open, Result, git};
use crate::ids::ConversationId;
use crate::machine::{Changed, Guest};
use crate::sys::blocking;
use crate::upload::Refused;
use crate::vault::Spellings;

/// git keeps no empty folder.
const LAYOUT: [&str; 11] = [
    "entities/people",
    "entities/projects",
    "workstreams/active",
    "workstreams/completed",
    "workstreams/someday",
    "knowledge/facts",
    "knowledge/procedures",
    "knowledge/preferences",
    "knowledge/decisions",
    "comms",
    "timeline",
];

/// Enough for the largest memory to cross in one go.
const MOST_BATCHES: usize = 40;

/// Past this an agent can add nothing, so that it can't fill the host's disk with history.
const LARGEST_HISTORY: u64 = 4 << 30;

const FLOODED: &str = "there are over 10,000 new files, so no file is added or removed until there are fewer";

/// The turn that a change was made in.
#[derive(Debug, Clone)]
pub struct Origin {
    pub conversation: ConversationId,
    /// The `seq` of the message that began it.
    pub turn: u32,
}

impl Origin {
    pub(super) fn trailers(&self) -> String {
        format!("Conversation: {}\nTurn: {}\n", self.conversation, self.turn)
    }
}

/// What a machine is to be sent.
struct Delivery {
    seen: Option<ObjectId>,
    tree: ObjectId,
    files: BTreeMap<String, Option<ObjectId>>,
}

impl Memory {
    /// `report` hears of each commit as soon as it is on disk, and of whatever was refused.
    pub async fn sync(&self, guest: &Guest, origin: Option<&Origin>, mut report: impl FnMut(Outcome)) -> Result<()> {
        let _copy = self.locks.copy.lock().await;
        let row = self.row().await?;
        let edition = format!("{}-{}", row.edition, self.parts().machines.generation(&self.subject.machine));
        for _ in 0..MOST_BATCHES {
            let changed = guest.memory_changes(&edition).await?;
            let (has_news, is_full) = (!changed.entries.is_empty(), changed.is_full);
            let secrets = if has_news { self.secrets().await? } else { Spellings::of([]) };
            let author = Author { name: self.subject.name.to_string(), role: "agent" };
            let proposal = Proposal {
                trailers: origin.map(Origin::trailers).unwrap_or_default(),
                ..Proposal::new(author, Vec::new())
            };
            let (outcome, delivery) =
                self.write(move |open| Ok(open.take_in(changed, proposal, row.settings.read_only, &secrets)?)).await?;
            report(outcome);
            if has_news || delivery.seen != Some(delivery.tree) {
                self.deliver(guest, &edition, delivery).await?;
            }
            if !is_full {
                break;
            }
        }
        Ok(())
    }

    async fn deliver(&self, guest: &Guest, edition: &str, Delivery { seen, tree, files }: Delivery) -> Result<()> {
        let (seen, folders) = (seen.map(|tree| tree.to_string()), LAYOUT.map(str::to_owned).into());
        let update = Update { edition: edition.to_owned(), seen, base: tree.to_string(), folders };
        let (path, (sender, receiver)) = (self.repo_path(), mpsc::channel(64));
        let read = blocking(move || {
            let repo = Repo::open(&path)?;
            for (path, blob) in files {
                if sender.blocking_send(Some((path, blob.map(|blob| repo.blob(blob)).transpose()?))).is_err() {
                    break;
                }
            }
            let _ = sender.blocking_send(None);
            Ok(())
        });
        let (read, sent) = tokio::join!(read, guest.update_memory(update, receiver));
        read?;
        Ok(sent?)
    }
}

impl Open {
    fn take_in(
        &mut self,
        changed: Changed,
        mut proposal: Proposal,
        is_read_only: bool,
        secrets: &Spellings,
    ) -> io::Result<(Outcome, Delivery)> {
        let (mut outcome, mut seen) =
            (Outcome::default(), changed.base.and_then(|base| self.repo.find(&base, Kind::Tree)));
        let (mut refused, mut to_restore) = (Vec::new(), Vec::new());
        refused.extend(changed.is_flooded.then(|| Refused::new("", FLOODED)));
        let ban = match () {
            () if is_read_only => Some("the user has made your memory read-only, so it was put back as it was"),
            () if changed.entries.is_empty()
                || git::disk_used(&self.repo.path.join("objects/pack")) < LARGEST_HISTORY =>
            {
                None
            }
            () => Some("your memory's history has reached 4 GiB, so it was put back as it was. Tell the user"),
        };
        for (Entry { path, state }, content) in changed.entries.into_iter().filter(|_| seen.is_some()) {
            match (state, ban) {
                (_, Some(ban)) => {
                    refused.push(Refused::new(&path, ban));
                    to_restore.push(path);
                }
                (EntryState::Odd, _) => refused.push(Refused::new(&path, NOT_A_FILE)),
                (EntryState::TooLarge, _) => refused.push(Refused::new(&path, TOO_LARGE)),
                (EntryState::Gone, _) => proposal.changes.push((path, None)),
                (EntryState::File, _) => proposal.changes.push((path, Some(content))),
            }
        }
        if !proposal.changes.is_empty() {
            let (committed, tree) = self.commit(Proposal { base: seen, ..proposal }, secrets)?;
            (outcome, seen) = (committed, Some(tree));
        }
        outcome.refused.extend(refused);

        let tree = self.repo.head()?.tree;
        let differences = self.repo.diff(seen.unwrap_or(Repo::empty_tree()), tree)?;
        let (mut files, reader) = (
            differences.into_iter().map(|file| (file.path, file.new)).collect::<BTreeMap<_, _>>(),
            self.repo.reader(tree),
        );
        for path in to_restore.iter().chain(&outcome.redacted).filter(|path| path.parse::<MemoryPath>().is_ok()) {
            files.insert(path.clone(), reader.file(path)?);
        }
        Ok((outcome, Delivery { seen, tree, files }))
    }
}
