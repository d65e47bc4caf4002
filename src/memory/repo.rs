//! A memory's git repository. Everything here blocks.
//!
//! gix syncs nothing. So new objects are written aside, synced, and moved into place, and only then does the branch move,
//! by one rename. A crash at any point leaves the old commit or the new one.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use base::sys::durable;
pub use gix::ObjectId;
use gix::objs::tree::{Editor, Entry, EntryKind};
use gix::objs::{FindExt, Kind, Tree, TreeRef, Write as _, WriteTo};
use gix::odb::HeaderExt;
use store::Time;
use unicode_normalization::UnicodeNormalization;

pub const BRANCH: &str = "refs/heads/main";
pub const HASH: gix::hash::Kind = gix::hash::Kind::Sha1;

const CONFIG: &str =
    "[core]\n\trepositoryformatversion = 0\n\tbare = true\n\tfsync = all\n[gc]\n\tauto = 0\n\tpackRefs = false\n";

/// No two trees of a memory differ by more. A few small trees that name each other can stand for billions of paths.
const MOST_DIFFERENCES: usize = 1_000_000;

pub fn failed(error: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("{error:#}"))
}

/// It is opened for each use. A whole `gix::Repository` would take longer to open than most uses take.
pub struct Repo {
    objects: gix::odb::Handle,
    last_head: Cell<Option<Head>>,
    pub path: PathBuf,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Head {
    pub commit: ObjectId,
    pub tree: ObjectId,
}

/// Who a commit is by.
#[derive(Debug, Clone)]
pub struct Author {
    pub name: String,
    /// `agent`, `user` or `ingle`.
    pub role: &'static str,
}

impl Author {
    pub fn is_user(&self) -> bool {
        self.role == "user"
    }

    pub fn ingle() -> Self {
        Self { name: "Ingle".to_owned(), role: "ingle" }
    }
}

/// A file that differs between two trees.
pub struct Difference {
    /// Not checked, and lossy if it is not UTF-8.
    pub path: String,
    pub old: Option<ObjectId>,
    pub new: Option<ObjectId>,
}

impl Repo {
    /// With no branch yet. It also sees the objects of `alternate`.
    pub fn create(path: &Path, alternate: Option<&Path>) -> io::Result<Self> {
        for folder in ["objects/info", "objects/pack", "refs/heads"] {
            fs::create_dir_all(path.join(folder))?;
        }
        fs::write(path.join("HEAD"), format!("ref: {BRANCH}\n"))?;
        fs::write(path.join("config"), CONFIG)?;
        if let Some(other) = alternate {
            fs::write(path.join("objects/info/alternates"), other.join("objects").as_os_str().as_encoded_bytes())?;
        }
        Self::open(path)
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        let objects = gix::odb::at(path.join("objects"), HASH)?;
        Ok(Self { objects, last_head: Cell::default(), path: path.to_owned() })
    }

    pub fn empty_tree() -> ObjectId {
        ObjectId::empty_tree(HASH)
    }

    pub fn id_of(content: &[u8]) -> io::Result<ObjectId> {
        gix::objs::compute_hash(HASH, Kind::Blob, content).map_err(failed)
    }

    pub fn head(&self) -> io::Result<Head> {
        let branch = gix::refs::file::Store::at(self.path.clone(), HASH).find(BRANCH).map_err(failed)?;
        let commit = branch.target.try_id().ok_or(io::ErrorKind::InvalidData)?.to_owned();
        if let Some(head) = self.last_head.get().filter(|head| head.commit == commit) {
            return Ok(head);
        }
        let head = Head { commit, tree: self.commit(commit)?.tree };
        self.last_head.set(Some(head));
        Ok(head)
    }

    pub fn set_head(&self, commit: ObjectId) -> io::Result<()> {
        // Not beside the branch, where git would take what a crash leaves for another one.
        let draft = self.path.join("main.draft");
        fs::write(&draft, format!("{commit}\n"))?;
        durable::publish(&draft, &self.path.join(BRANCH))
    }

    /// The object whose id is `text` or starts with it, if there is just one, and it is of that kind.
    pub fn find(&self, text: &str, kind: Kind) -> Option<ObjectId> {
        let by_start = || self.objects.lookup_prefix(gix::hash::Prefix::from_hex(text).ok()?, None).ok()??.ok();
        let id = ObjectId::from_hex(text.as_bytes()).ok().or_else(by_start)?;
        self.objects.header(id).is_ok_and(|header| header.kind() == kind).then_some(id)
    }

    pub fn commit(&self, id: ObjectId) -> io::Result<gix::objs::Commit> {
        self.objects.find_commit(&id, &mut Vec::new()).map_err(failed)?.try_into().map_err(failed)
    }

    /// The tree that a commit changed.
    pub fn tree_before(&self, commit: &gix::objs::Commit) -> io::Result<ObjectId> {
        commit.parents.first().map_or(Ok(Self::empty_tree()), |parent| Ok(self.commit(*parent)?.tree))
    }

    pub fn size(&self, id: ObjectId) -> io::Result<u64> {
        Ok(self.objects.header(id).map_err(failed)?.size())
    }

    pub fn blob(&self, id: ObjectId) -> io::Result<Vec<u8>> {
        let mut content = Vec::new();
        self.objects.find_blob(&id, &mut content).map_err(failed)?;
        Ok(content)
    }

    pub fn reader(&self, tree: ObjectId) -> Reader<'_> {
        Reader { repo: self, tree, folders: RefCell::default() }
    }

    pub fn tree(&self, id: ObjectId) -> io::Result<Tree> {
        Ok(self.read_tree(id, &mut Vec::new())?.into())
    }

    /// git knows the empty tree without storing it.
    fn read_tree<'a>(&self, id: ObjectId, buffer: &'a mut Vec<u8>) -> io::Result<TreeRef<'a>> {
        if id.is_empty_tree() { Ok(TreeRef::empty()) } else { self.objects.find_tree(&id, buffer).map_err(failed) }
    }

    pub fn diff(&self, old: ObjectId, new: ObjectId) -> io::Result<Vec<Difference>> {
        self.diff_without(None, old, new)
    }

    pub fn diff_outside_timeline(&self, old: ObjectId, new: ObjectId) -> io::Result<Vec<Difference>> {
        self.diff_without(Some("timeline/"), old, new)
    }

    fn diff_without(&self, skipped: Option<&str>, old: ObjectId, new: ObjectId) -> io::Result<Vec<Difference>> {
        let (mut differences, mut folders, mut seen) = (Vec::new(), vec![(String::new(), old, new)], 0);
        while let Some((folder, old, new)) = folders.pop() {
            if old == new || skipped == Some(folder.as_str()) {
                continue;
            }
            let (mut old_bytes, mut new_bytes) = (Vec::new(), Vec::new());
            let old = self.read_tree(old, &mut old_bytes)?.entries;
            let new = self.read_tree(new, &mut new_bytes)?.entries;
            let (mut old, mut new) = (old.iter().peekable(), new.iter().peekable());
            while let Some(first) = old.peek().into_iter().chain(new.peek()).min().copied() {
                let (old, new) = (
                    old.next_if(|entry| (*entry).cmp(first).is_eq()),
                    new.next_if(|entry| (*entry).cmp(first).is_eq()),
                );
                if old == new {
                    continue;
                }
                seen += 1 + folder.len() / 256;
                if seen > MOST_DIFFERENCES {
                    return Err(failed("it has too many files"));
                }
                let path = format!("{folder}{}", first.filename);
                let [old, new] = [old, new].map(|entry| entry.map(|entry| entry.oid.to_owned()));
                if first.mode.is_tree() {
                    folders.push((path + "/", old.unwrap_or(Self::empty_tree()), new.unwrap_or(Self::empty_tree())));
                } else {
                    differences.push(Difference { path, old, new });
                }
            }
        }
        differences.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(differences)
    }

    /// What makes `new` of `old`.
    pub fn changes(&self, old: ObjectId, new: ObjectId) -> io::Result<Vec<(String, Option<Vec<u8>>)>> {
        self.diff(old, new)?
            .into_iter()
            .map(|file| Ok((file.path, file.new.map(|blob| self.blob(blob)).transpose()?)))
            .collect()
    }

    pub fn stage(&self) -> io::Result<Stage<'_>> {
        let folder = self.path.join("staged");
        durable::remove(&folder)?;
        fs::create_dir(&folder)?;
        Ok(Stage { repo: self, store: gix::odb::loose::Store::at(&folder, HASH), folder, written: Vec::new() })
    }
}

/// Looks paths up in one tree, reading each folder once.
pub struct Reader<'a> {
    repo: &'a Repo,
    tree: ObjectId,
    folders: RefCell<HashMap<String, Rc<Tree>>>,
}

impl Reader<'_> {
    /// Empty if there is no such folder.
    pub fn folder(&self, path: &str) -> io::Result<Rc<Tree>> {
        if let Some(folder) = self.folders.borrow().get(path) {
            return Ok(folder.clone());
        }
        let id = if path.is_empty() { Some(self.tree) } else { self.entry(path, EntryKind::Tree)? };
        let folder = Rc::new(id.map(|id| self.repo.tree(id)).transpose()?.unwrap_or_default());
        self.folders.borrow_mut().insert(path.to_owned(), folder.clone());
        Ok(folder)
    }

    pub fn file(&self, path: &str) -> io::Result<Option<ObjectId>> {
        self.entry(path, EntryKind::Blob)
    }

    pub fn read(&self, path: &str) -> io::Result<Option<Vec<u8>>> {
        self.file(path)?.map(|id| self.repo.blob(id)).transpose()
    }

    /// The path as this tree spells it. An accent can be joined to its letter, or kept apart as macOS does, and nobody
    /// can see which. A name that the tree lacks is spelled the joined way.
    pub fn spelling_of(&self, path: &str) -> io::Result<String> {
        if path.is_ascii() {
            return Ok(path.to_owned());
        }
        let mut spelled = String::new();
        for name in path.split('/') {
            if !spelled.is_empty() {
                spelled.push('/');
            }
            let mut found: String = name.nfc().collect();
            for candidate in [name.to_owned(), found.clone(), name.nfd().collect()] {
                let whole = format!("{spelled}{candidate}");
                if self.file(&whole)?.is_some() || self.entry(&whole, EntryKind::Tree)?.is_some() {
                    found = candidate;
                    break;
                }
            }
            spelled.push_str(&found);
        }
        Ok(spelled)
    }

    /// Every file under a folder, in order.
    pub fn files_under(&self, folder: &str) -> io::Result<Vec<(String, ObjectId)>> {
        let Some(tree) = self.entry(folder, EntryKind::Tree)? else { return Ok(Vec::new()) };
        let files = self.repo.diff(Repo::empty_tree(), tree)?.into_iter();
        Ok(files.filter_map(|file| Some((format!("{folder}/{}", file.path), file.new?))).collect())
    }

    /// The last `count` of [`Self::files_under`], without reading the folders before them.
    pub fn last_files_under(&self, folder: &str, count: usize) -> io::Result<Vec<(String, ObjectId)>> {
        let mut files = Vec::new();
        for entry in self.folder(folder)?.entries.iter().rev() {
            if files.len() == count {
                break;
            }
            let path = format!("{folder}/{}", entry.filename);
            if entry.mode.is_tree() {
                files.splice(..0, self.last_files_under(&path, count - files.len())?);
            } else {
                files.insert(0, (path, entry.oid));
            }
        }
        Ok(files)
    }

    fn entry(&self, path: &str, kind: EntryKind) -> io::Result<Option<ObjectId>> {
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        let (folder, wanted) =
            (self.folder(folder)?, Entry { mode: kind.into(), filename: name.into(), oid: self.tree });
        Ok(folder.entries.binary_search(&wanted).ok().map(|at| folder.entries[at].oid))
    }
}

/// New objects, which the repository does not have until they are published.
pub struct Stage<'a> {
    repo: &'a Repo,
    store: gix::odb::loose::Store,
    folder: PathBuf,
    written: Vec<ObjectId>,
}

impl Stage<'_> {
    pub fn blob(&mut self, content: &[u8]) -> io::Result<ObjectId> {
        self.write(Kind::Blob, content)
    }

    /// `base` with each path set to a blob, or removed.
    pub fn tree(&mut self, base: ObjectId, edits: &[(String, Option<ObjectId>)]) -> io::Result<ObjectId> {
        if edits.is_empty() {
            return Ok(base);
        }
        let repo = self.repo;
        let mut editor = Editor::new(repo.tree(base)?, &repo.objects, HASH);
        for (path, _) in edits.iter().filter(|(_, blob)| blob.is_none()) {
            editor.remove(path.split('/')).map_err(failed)?;
        }
        for (path, blob) in edits.iter().filter_map(|(path, blob)| Some((path, (*blob)?))) {
            editor.upsert(path.split('/'), EntryKind::Blob, blob).map_err(failed)?;
        }
        editor.write(|tree| self.object(tree))
    }

    pub fn commit(
        &mut self,
        tree: ObjectId,
        parents: &[ObjectId],
        author: &Author,
        message: &str,
        at: Time,
    ) -> io::Result<ObjectId> {
        let signature = |Author { name, role }: &Author| gix::actor::Signature {
            name: name.replace(['<', '>', '\n'], "_").into(),
            email: format!("{role}@ingle.invalid").into(),
            time: gix::date::Time::new(at.0.as_second(), 0),
        };
        self.object(&gix::objs::Commit {
            tree,
            parents: parents.into(),
            author: signature(author),
            committer: signature(&Author::ingle()),
            encoding: None,
            message: message.into(),
            extra_headers: Vec::new(),
        })
    }

    fn object(&mut self, object: &dyn WriteTo) -> io::Result<ObjectId> {
        let mut bytes = Vec::new();
        object.write_to(&mut bytes)?;
        self.write(object.kind(), &bytes)
    }

    fn write(&mut self, kind: Kind, bytes: &[u8]) -> io::Result<ObjectId> {
        let id = self.store.write_buf(kind, bytes).map_err(failed)?;
        self.written.push(id);
        Ok(id)
    }

    pub fn publish(mut self) -> io::Result<()> {
        /// From this many on, one sync of the whole file system is quicker.
        const MANY: usize = 64;
        self.written.sort();
        self.written.dedup();
        let objects = self.repo.path.join("objects");
        let place = |top: &Path, id: &ObjectId| top.join(&id.to_string()[..2]).join(&id.to_string()[2..]);
        let moves: Vec<_> = self.written.iter().map(|id| (place(&self.folder, id), place(&objects, id))).collect();
        let sync = |paths: Vec<&Path>| {
            if paths.len() >= MANY {
                return Ok(nix::unistd::syncfs(File::open(&objects)?)?);
            }
            // Once all are on their way to the disk, one commit of its journal does for them all.
            let files = paths.into_iter().map(File::open).collect::<io::Result<Vec<_>>>()?;
            for file in &files {
                // SAFETY: it takes no pointer, and the file is open. If it fails, the sync does all the work.
                unsafe { nix::libc::sync_file_range(file.as_raw_fd(), 0, 0, nix::libc::SYNC_FILE_RANGE_WRITE) };
            }
            files.iter().try_for_each(File::sync_all)
        };
        sync(moves.iter().map(|(from, _)| from.as_path()).collect())?;
        let folders = moves.iter().filter_map(|(_, to)| to.parent());
        for ((from, to), folder) in moves.iter().zip(folders.clone()) {
            fs::create_dir_all(folder).and_then(|()| fs::rename(from, to))?;
        }
        sync(folders.chain([objects.as_path()]).collect())?;
        durable::remove(&self.folder)
    }
}
