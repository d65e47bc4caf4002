//! Each agent's memory: Markdown in a git repository on the host, with its search index, timeline and remote.
//!
//! It knows of an agent only what a [`Subject`] says, and of conversations only what it is handed.

mod chores;
mod clash;
mod commit;
mod conversation_index;
mod corrections;
mod dialects;
mod digest;
mod embedding;
mod erase;
mod fold;
mod forget;
mod git;
mod going_back;
mod history;
mod import;
mod import_files;
mod index;
mod language;
mod lineage;
pub mod note;
mod notes;
mod origins;
mod pack_writer;
mod passages;
mod path;
mod period;
mod question;
mod remote;
mod repo;
mod rewrite;
mod rewritten;
mod s3;
mod saved_vectors;
mod search;
mod serve;
mod settings;
mod sync;
mod timeline;
mod vectors;
pub mod words;

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use base::ids::{AgentId, Invalid, MachineId, Name, UserId};
use base::sys::{blocking, durable, lock, spawn};
use gateway::Gateway;
use machine::{GuestError, Machines};
use meaning::Meaning;
use model::{ModelRef, Models};
use redact::{Kind, Redactor};
use store::{Store, Time};
use tokio::sync::watch;
pub use upload::Refused;
use vault::{Spellings, Vault};

use self::chores::Chore;
pub use self::clash::Clash;
pub use self::commit::{Outcome, is_most};
pub use self::conversation_index::ConversationIndex;
pub use self::corrections::{ChangedNote, Corrections};
pub use self::digest::MAIN_NOTES;
pub use self::fold::fold;
pub use self::forget::{
    Forget, ForgetPreview, Forgotten, PendingForget, TouchedNote, carry_over_forgets, count_forgets,
    deleted_conversations,
};
pub use self::going_back::copy_rows;
pub use self::history::{Change, Commit, FileChange, Line, LineKind, MOST_LINES, diff};
pub use self::import::{Import, LARGEST_UPLOAD};
pub use self::import_files::choose_for_import;
use self::index::Index;
pub use self::index::{Reading, Said};
pub use self::notes::{Entry, Note};
pub use self::path::{MemoryPath, is_attachment, text_of};
pub use self::remote::{NewRemote, Remote, RemoteStatus};
pub use self::repo::Author;
use self::repo::{ObjectId, Repo, failed};
pub use self::s3::{S3, Upload};
pub use self::search::{Candidate, Hit, Scope};
pub use self::serve::Service;
pub use self::settings::{Settings, SettingsChanges, Status};
pub use self::sync::Origin;
pub use self::timeline::Record;
pub use self::vectors::Relevance;

/// So that a burst of commits is packed once.
const PACK_AFTER: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no note {0}")]
    NoSuchNote(String),
    #[error("there is no such commit")]
    NoSuchCommit,
    #[error("that change has been forgotten")]
    ForgottenCommit,
    #[error("this would replace {}. What they say now would stay in the history", first_few(.0))]
    WouldReplace(Vec<String>),
    #[error("this memory has no remote. `ingle memory remote set` gives it one")]
    NoRemote,
    #[error("only an admin can name a remote")]
    RemoteNeedsAdmin,
    #[error("{0}")]
    Remote(String),
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error(transparent)]
    Guest(#[from] GuestError),
    #[error(transparent)]
    Model(#[from] model::Error),
    #[error(transparent)]
    Meaning(#[from] meaning::Error),
    #[error("the memory can't be read or written: {0}")]
    Io(#[from] io::Error),
    #[error(transparent)]
    Store(#[from] store::Error),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn never_was(path: &MemoryPath) -> Self {
        Self::NoSuchNote(format!("{path}, and never was"))
    }
}

fn first_few(paths: &[String]) -> String {
    const MOST: usize = 20;
    let listed = paths[..paths.len().min(MOST)].join(", ");
    match paths.len().saturating_sub(MOST) {
        0 => listed,
        more => format!("{listed} and {more} more"),
    }
}

fn invalid(why: impl ToString) -> Error {
    Invalid(why.to_string()).into()
}

/// Whose memory it is.
#[derive(Debug, Clone)]
pub struct Subject {
    pub agent: AgentId,
    pub name: Name,
    pub owner: UserId,
    pub machine: MachineId,
    pub model: Option<ModelRef>,
    pub time_zone: jiff::tz::TimeZone,
}

pub struct Parts {
    pub folder: PathBuf,
    pub store: Store,
    pub vault: Vault,
    pub models: Models,
    pub meaning: Meaning,
    pub machines: Machines,
    pub gateway: Gateway,
    /// How long a change waits before it is sent to a remote.
    pub replicate_after: Duration,
}

#[derive(Clone)]
pub struct Memories(Arc<Shared>);

struct Shared {
    parts: Parts,
    locks: Mutex<HashMap<AgentId, Weak<Locks>>>,
    conversation_turns: Mutex<HashMap<UserId, Arc<tokio::sync::Mutex<()>>>>,
    new_chores: watch::Sender<()>,
}

/// Taken in this order.
#[derive(Default)]
struct Locks {
    remote: tokio::sync::Mutex<()>,
    /// For an exchange with the machine, which may be slow, and so must not hold up readers.
    copy: tokio::sync::Mutex<()>,
    /// So that no text is paid for twice.
    embedding: tokio::sync::Mutex<()>,
    repo: Arc<tokio::sync::Mutex<()>>,
}

impl Memories {
    pub fn open(parts: Parts) -> io::Result<Self> {
        durable::create_private_folder(&parts.folder)?;
        let (locks, conversation_turns, new_chores) = Default::default();
        let memories = Self(Arc::new(Shared { parts, locks, conversation_turns, new_chores }));
        durable::remove(&memories.scratch())?;
        durable::create_private_folder(&memories.scratch())?;
        Ok(memories)
    }

    pub fn of(&self, subject: Subject) -> Memory {
        let mut all = lock(&self.0.locks);
        all.retain(|_, locks| locks.strong_count() > 0);
        let locks = all.get(&subject.agent).and_then(Weak::upgrade).unwrap_or_default();
        all.insert(subject.agent.clone(), Arc::downgrade(&locks));
        Memory { memories: self.clone(), subject, locks }
    }

    pub fn meaning(&self) -> &Meaning {
        &self.0.parts.meaning
    }

    pub fn scratch(&self) -> PathBuf {
        self.0.parts.folder.join("scratch")
    }
}

/// One agent's. It holds no file open between uses.
#[derive(Clone)]
pub struct Memory {
    memories: Memories,
    subject: Subject,
    locks: Arc<Locks>,
}

impl Memory {
    fn parts(&self) -> &Parts {
        &self.memories.0.parts
    }

    fn folder(&self) -> PathBuf {
        self.parts().folder.join(self.subject.agent.as_str())
    }

    fn repo_path(&self) -> PathBuf {
        self.folder().join("repo.git")
    }

    async fn secrets(&self) -> Result<Spellings> {
        Ok(self.parts().gateway.known_secrets(&self.subject.owner).await?)
    }

    /// Runs `work` on a thread of its own, alone with the repository, which is made if it is not there yet.
    async fn with<T: Send + 'static>(&self, work: impl FnOnce(&mut Open) -> Result<T> + Send + 'static) -> Result<T> {
        let (memory, guard) = (self.clone(), self.locks.repo.clone().lock_owned().await);
        let is_new = !self.repo_path().exists();
        if is_new {
            // It fails if the agent has been deleted.
            self.change_row(|_| ()).await?;
        }
        let (index, outcome, guard) = blocking(move || {
            let path = memory.repo_path();
            if is_new {
                create(&path)?;
            }
            let (index_file, scratch) = (memory.folder().join("index.db"), memory.memories.scratch());
            let mut open = Open { repo: Repo::open(&path)?, index: None, index_file, scratch, memory };
            let outcome = work(&mut open);
            Ok((open.index, outcome, guard))
        })
        .await?;
        if index.is_some() {
            // Closing it syncs, which the caller need not wait for.
            tokio::task::spawn_blocking(|| drop((index, guard)));
        }
        outcome
    }

    /// Like [`Self::with`], for work that may move the branch. It sees to what must follow that.
    async fn write<T: Send + 'static>(&self, work: impl FnOnce(&mut Open) -> Result<T> + Send + 'static) -> Result<T> {
        let memory = self.clone();
        // A task of its own, so that a client that hangs up can't leave a commit that is never replicated.
        let task = spawn(async move {
            let write = memory.with(|open| {
                let before = open.repo.head()?;
                let outcome = work(open);
                let after = open.repo.head()?;
                open.allow_rewritten_sentences(before.tree, after.tree)?;
                Ok((outcome, after != before, open.repo.is_untidy()))
            });
            let (outcome, has_moved, is_untidy) = write.await?;
            if has_moved && memory.row().await?.remote.is_some() {
                memory.want(Chore::Replicate, Time::now().after(memory.parts().replicate_after)).await?;
            }
            if has_moved {
                memory.embed_soon().await?;
            }
            if has_moved && is_untidy {
                memory.want(Chore::Pack, Time::now().after(PACK_AFTER)).await?;
            }
            outcome
        });
        task.await.map_err(failed)?
    }

    /// Packs the repository, and removes from it whatever its history does not need.
    pub async fn pack(&self) -> Result<()> {
        let _copy = self.locks.copy.lock().await;
        self.with(|open| Ok(open.repo.pack()?)).await
    }

    /// Copies the repository, if it has one yet, to where it would be if `top` were the folder of all memories.
    pub async fn copy_out(&self, top: &Path) -> io::Result<()> {
        let (from, to, _repo) =
            (self.repo_path(), top.join(self.subject.agent.as_str()).join("repo.git"), self.locks.repo.lock().await);
        blocking(move || {
            if from.exists() {
                durable::copy_tree(&from, &to, &|from, to| std::fs::copy(from, to).map(drop))
            } else {
                Ok(())
            }
        })
        .await
    }

    /// Brings the index up to date, and builds it again if it is damaged.
    pub async fn check_index(&self) -> Result<()> {
        self.with(|open| Ok(open.with_index(|index, _| index.check())?)).await
    }

    /// For after the agent's row has gone. Its remote is left as it is.
    pub async fn remove(&self) -> io::Result<()> {
        let (folder, _repo) = (self.folder(), self.locks.repo.lock().await);
        blocking(move || durable::remove(&folder)).await
    }
}

fn create(path: &Path) -> io::Result<()> {
    let draft = path.with_extension("draft");
    durable::create_private_folder(path.parent().unwrap_or(path))?;
    durable::remove(&draft)?;
    let repo = Repo::create(&draft, None)?;
    let mut stage = repo.stage()?;
    let readme = stage.blob(include_bytes!("../../assets/memory/README.md"))?;
    let tree = stage.tree(Repo::empty_tree(), &[("README.md".to_owned(), Some(readme))])?;
    let commit = stage.commit(tree, &[], &Author::ingle(), "Begin the memory\n", Time::now())?;
    stage.publish()?;
    repo.set_head(commit)?;
    for part in ["HEAD", "config", "refs"] {
        std::fs::File::open(draft.join(part))?.sync_all()?;
    }
    durable::publish(&draft, path)
}

/// A memory that nothing else is using. Everything here blocks.
struct Open {
    repo: Repo,
    index: Option<Index>,
    index_file: PathBuf,
    scratch: PathBuf,
    memory: Memory,
}

impl Open {
    fn wait_for<T>(&self, future: impl Future<Output = T>) -> T {
        tokio::runtime::Handle::current().block_on(future)
    }

    /// It is read while the memory is held, so that no write can slip past a forget.
    fn redactor(&self) -> io::Result<Redactor> {
        let agent = self.memory.subject.agent.clone();
        self.wait_for(self.memory.parts().store.read(move |db| redact::table::load(db, &agent))).map_err(failed)
    }

    /// Only the user can put a forgotten note's sentence back into a note. When they have, it is no longer forgotten.
    fn allow_rewritten_sentences(&self, before: ObjectId, after: ObjectId) -> Result<()> {
        let changed = self.repo.diff_outside_timeline(before, after)?;
        if changed.is_empty() {
            return Ok(());
        }
        let sentences = self.redactor()?.only(Kind::Sentence);
        if sentences.is_empty() {
            return Ok(());
        }
        let mut digests = Vec::new();
        for blob in changed.iter().filter(|file| !is_attachment(&file.path)).filter_map(|file| file.new) {
            let text = path::plain_text(&self.repo.blob(blob)?);
            digests.extend(sentences.matches(&text).into_iter().map(|(_, sentence)| sentence.digest.clone()));
        }
        let agent = self.memory.subject.agent.clone();
        Ok(self.wait_for(self.memory.parts().store.write(move |db| {
            digests.iter().try_for_each(|digest| redact::table::remove(db, &agent, digest).map(drop))
        }))?)
    }

    /// An index that fails in any way is built again, once.
    fn with_index<T>(&mut self, work: impl Fn(&mut Index, &Repo) -> io::Result<T>) -> io::Result<T> {
        let attempt = |open: &mut Self| {
            let index = open.index.take().map_or_else(|| Index::open(&open.index_file).map_err(failed), Ok)?;
            let index = open.index.insert(index);
            index.catch_up(&open.repo).and_then(|()| work(index, &open.repo))
        };
        attempt(self).or_else(|error| {
            tracing::warn!("{} is being built again: {error}", self.index_file.display());
            self.drop_index().and_then(|()| attempt(self))
        })
    }

    fn drop_index(&mut self) -> io::Result<()> {
        self.index = None;
        Index::remove(&self.index_file)
    }
}
