//! A folder of the server that an admin has offered. No path or link leads out of it, which `cap-std` sees to.
//!
//! What is replaced or removed is first copied to [`BIN`] in the folder itself, where it takes none of Ingle's own room.

use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use base::amounts::{count, size};
use base::ids::{ApprovalId, Digest, Invalid, random_text, text_type};
use base::sys::blocking;
use cap_std::fs::{Dir, MetadataExt, OpenOptions, OpenOptionsExt, Permissions};
use serde::{Deserialize, Serialize};
use store::Time;
use unicode_normalization::UnicodeNormalization;

use crate::records::{self, Actor, State};
use crate::{Connection, Connections, Error, Service};

/// Of a file that is fetched, written, replaced or removed.
pub const LARGEST_FILE: u64 = 50_000_000;

/// Of the listing of one folder.
const MOST_ENTRIES: usize = 100_000;

const BIN: &str = ".ingle-bin";

/// The start of the names of the bin, and of files that are being written.
const OWN_PREFIX: &str = ".ingle-";

/// A path inside a folder, with slashes. It is empty for the folder itself.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(try_from = "String")]
pub struct FolderPath(pub(crate) String);

text_type!(FolderPath);

impl FromStr for FolderPath {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parts: Vec<_> = text.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        if parts.contains(&"..") || parts.iter().any(|part| is_own(part)) {
            return Err("that path leads out of the folder".into());
        }
        if text.len() > 1000
            || text.contains(|character: char| character.is_control() || base::text::is_hidden(character))
        {
            return Err("a path has at most 1,000 characters, all of which can be seen".into());
        }
        Ok(Self(parts.join("/")))
    }
}

/// A share may not tell upper case from lower.
pub(crate) fn is_own(name: &str) -> bool {
    name.to_lowercase().starts_with(OWN_PREFIX)
}

impl FolderPath {
    pub fn file_name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    pub(crate) fn folder_in_words(&self) -> String {
        self.0.rsplit_once('/').map_or("the top folder".to_owned(), |(folder, _)| format!("{folder}/"))
    }

    pub(crate) fn join(&self, name: &str) -> Self {
        Self(if self.0.is_empty() { name.to_owned() } else { format!("{self}/{name}") })
    }

    pub(crate) fn on_disk(&self) -> &Path {
        Path::new(if self.0.is_empty() { "." } else { &self.0 })
    }

    fn parent(&self) -> Self {
        Self(self.0.rsplit_once('/').unwrap_or_default().0.to_owned())
    }
}

#[derive(Debug, Serialize)]
pub struct FolderEntry {
    pub path: FolderPath,
    pub is_folder: bool,
    pub size: u64,
    pub modified_at: Time,
}

#[derive(Clone)]
pub struct Folder(pub(crate) Arc<Dir>);

impl Folder {
    /// Runs file work off the runtime, and words its error.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        path: &FolderPath,
        work: impl FnOnce(&Dir, &FolderPath) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Invalid> {
        let (root, own) = (self.0.clone(), path.clone());
        blocking(move || work(&root, &own)).await.map_err(|error| {
            Invalid(match error.kind() {
                io::ErrorKind::NotFound => format!("there is no {path} in the folder"),
                io::ErrorKind::PermissionDenied if error.raw_os_error().is_none() => {
                    format!("{path} leads out of the folder")
                }
                io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => {
                    format!("the server does not let Ingle do that to {path}")
                }
                _ => format!("{path}: {error}"),
            })
        })
    }

    /// The path as the folder spells it, with its links followed. A question then names the file that would really change.
    pub async fn resolve(&self, path: &FolderPath) -> Result<FolderPath, Invalid> {
        let resolved = self.run(path, |root, path| {
            let mut found = FolderPath::default();
            for name in path.0.split('/').filter(|name| !name.is_empty()) {
                // A Mac stores an accent apart from its letter.
                let spellings =
                    [name.to_owned(), name.nfc().collect(), name.nfd().collect()].map(|name| found.join(&name));
                found = match spellings.iter().find(|spelling| root.symlink_metadata(spelling.on_disk()).is_ok()) {
                    Some(there) => FolderPath(root.canonicalize(there.on_disk())?.to_string_lossy().into_owned()),
                    None => found.join(name),
                };
            }
            Ok(found)
        });
        resolved.await?.0.parse()
    }

    /// Folders first, and then by name.
    pub async fn list(&self, path: &FolderPath) -> Result<Vec<FolderEntry>, Invalid> {
        self.run(&self.resolve(path).await?, |root, path| {
            let mut all = Vec::new();
            for entry in root.read_dir(path.on_disk())? {
                let name = entry?.file_name().to_string_lossy().into_owned();
                // This fails for a link that leads out of the folder, or nowhere.
                let Some(about) = root.metadata(path.join(&name).on_disk()).ok().filter(|_| !is_own(&name)) else {
                    continue;
                };
                if all.len() == MOST_ENTRIES {
                    return Err(io::Error::other(format!(
                        "it has over {MOST_ENTRIES} items, which is too many to list"
                    )));
                }
                let modified_at = Time(jiff::Timestamp::from_second(about.mtime()).unwrap_or_default());
                all.push(FolderEntry {
                    path: path.join(&name),
                    is_folder: about.is_dir(),
                    size: about.len(),
                    modified_at,
                });
            }
            all.sort_by_cached_key(|entry| (!entry.is_folder, entry.path.0.to_lowercase()));
            Ok(all)
        })
        .await
    }

    /// `None` if nothing is at that path.
    pub async fn read(&self, path: &FolderPath) -> Result<Option<Vec<u8>>, Invalid> {
        self.run(&self.resolve(path).await?, |root, path| match read_file(root, path, LARGEST_FILE) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            outcome => outcome.map(Some),
        })
        .await
    }

    /// The file keeps its owner and its permissions, and a new one gets its folder's permissions.
    pub(crate) async fn write(&self, path: &FolderPath, content: Vec<u8>) -> Result<(), Invalid> {
        self.run(path, move |root, path| {
            let folder_mode = make_folders(root, &path.parent())?;
            let old = root.metadata(path.on_disk()).ok();
            let mode = old.as_ref().map_or(folder_mode & 0o666, |old| old.mode() & 0o777);
            let draft = path.parent().join(&format!("{OWN_PREFIX}draft-{}", random_text::<8>()));
            let write = || {
                let mut file = root.open_with(draft.on_disk(), OpenOptions::new().write(true).create_new(true))?;
                file.write_all(&content)?;
                // A share may have no permissions to set.
                let _ = file.set_permissions(permissions(mode));
                file.sync_all()?;
                let new = file.metadata()?;
                // A hard link may be to a file outside the folder, so that is never written in place.
                if old.as_ref().is_none_or(|old| (old.uid(), old.gid()) == (new.uid(), new.gid()) || old.nlink() > 1) {
                    return root.rename(draft.on_disk(), root, path.on_disk());
                }
                // Ingle can't give a file away, so somebody else's is written in place. The draft has shown that there is room.
                root.remove_file(draft.on_disk())?;
                let mut file = root.open_with(path.on_disk(), OpenOptions::new().write(true).truncate(true))?;
                file.write_all(&content)?;
                file.sync_all()
            };
            write().inspect_err(|_| drop(root.remove_file(draft.on_disk())))?;
            sync_folder(root, &path.parent());
            Ok(())
        })
        .await
    }

    pub(crate) async fn remove(&self, path: &FolderPath) -> Result<(), Invalid> {
        self.run(path, |root, path| root.remove_file(path.on_disk()).map(|()| sync_folder(root, &path.parent()))).await
    }

    pub(crate) async fn describe(&self) -> Result<String, Invalid> {
        // A folder that is too large to list can still be connected, and its files read by name.
        let top = FolderPath::default();
        let counting = self.run(&top, |root, top| {
            let mut entries: usize = 0;
            for entry in root.read_dir(top.on_disk())? {
                let name = entry?.file_name().to_string_lossy().into_owned();
                if !is_own(&name) && root.metadata(&name).is_ok() {
                    entries += 1;
                }
            }
            Ok(entries)
        });
        let entries = counting.await?;
        let trial = FolderPath(format!("{OWN_PREFIX}trial"));
        let can_write = self.write(&trial, Vec::new()).await.is_ok() && self.remove(&trial).await.is_ok();
        Ok(format!(
            "It has {}, and Ingle can {}.",
            count(entries, "item"),
            if can_write { "write there" } else { "only read it" }
        ))
    }
}

fn permissions(mode: u32) -> Permissions {
    Permissions::from_std(std::fs::Permissions::from_mode(mode))
}

/// Some shares can't sync a folder, and have written the change through already.
fn sync_folder(root: &Dir, folder: &FolderPath) {
    let _ = root.open(folder.on_disk()).and_then(|folder| folder.sync_all());
}

/// Each new folder gets the permissions of the one above it. Returns the last one's.
fn make_folders(root: &Dir, folder: &FolderPath) -> io::Result<u32> {
    match root.metadata(folder.on_disk()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && !folder.0.is_empty() => {
            let mode = make_folders(root, &folder.parent())?;
            root.create_dir(folder.on_disk())?;
            let _ = root.set_permissions(folder.on_disk(), permissions(mode));
            Ok(mode)
        }
        about => Ok(about?.mode() & 0o3777),
    }
}

pub(crate) fn read_file(root: &Dir, path: &FolderPath, largest: u64) -> io::Result<Vec<u8>> {
    // Opening a pipe would otherwise wait for a writer.
    let file = root.open_with(path.on_disk(), OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK))?;
    let about = file.metadata()?;
    if !about.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    let mut content = Vec::new();
    if about.len() > largest || file.take(largest + 1).read_to_end(&mut content)? as u64 > largest {
        return Err(io::Error::other(format!("it is over {}", size(largest))));
    }
    Ok(content)
}

fn in_the_bin(record: &ApprovalId, path: &FolderPath) -> FolderPath {
    FolderPath(format!("{BIN}/{record}/{}", path.file_name()))
}

impl Connections {
    pub(crate) async fn folder(&self, connection: &Connection) -> Result<Folder, Error> {
        let Service::Folder { path } = connection.settings.service.clone() else {
            return Err(Invalid::from("that connection is no folder").into());
        };
        if !path.is_absolute() {
            return Err(Invalid::from("give the folder's whole path on the server, starting with a slash").into());
        }
        let (shown, own_folders) = (path.display().to_string(), self.0.own_folders.clone());
        let open = blocking(move || {
            let path = path.canonicalize()?;
            let own = own_folders.iter().filter_map(|folder| folder.canonicalize().ok());
            let mut closed = own.chain(["/proc", "/sys", "/dev", "/run"].map(PathBuf::from));
            if !path.starts_with("/run/media")
                && closed.any(|closed| closed.starts_with(&path) || path.starts_with(&closed))
            {
                return Err(io::Error::other("it overlaps Ingle's own data, or the system's"));
            }
            Dir::open_ambient_dir(path, cap_std::ambient_authority())
        });
        Ok(Folder(open.await.map_err(|error| Invalid(format!("the folder {shown} can't be opened: {error}")))?.into()))
    }

    /// Copies the file to the bin, if one is there. It fails unless that is the version with the digest `expected`.
    pub(crate) async fn keep_old_version(
        &self,
        folder: &Folder,
        record: &ApprovalId,
        path: &FolderPath,
        expected: Option<&Digest>,
    ) -> Result<(), Error> {
        let old = folder.read(path).await?;
        if folder.resolve(path).await? != *path || old.as_ref().map(Digest::of).as_ref() != expected {
            return Err(Invalid(format!("{path} has been changed meanwhile, so it was left as it is")).into());
        }
        let Some(old) = old else { return Ok(()) };
        let (kept, original) = (in_the_bin(record, path), path.clone());
        folder.write(&kept, old).await?;
        // The copy must be no easier to read than the file was.
        let _ = folder
            .run(&kept, move |root, kept| {
                root.set_permissions(kept.on_disk(), root.metadata(original.on_disk())?.permissions())
            })
            .await;
        let (record, path) = (record.clone(), path.clone());
        Ok(self.0.store.write(move |db| records::set_kept_path(db, &record, &path)).await?)
    }

    /// Puts a file back as it was before an act. What is there now goes to the bin, and can be brought back in turn.
    pub async fn bring_back(&self, connection: &Connection, record: &str) -> Result<FolderPath, Error> {
        let _changing = self.0.changing.lock(&connection.id).await;
        let id: ApprovalId = record.parse().map_err(|_| Error::NoSuchRecord)?;
        let record = self
            .0
            .store
            .read(move |db| records::get(db, &id))
            .await?
            .filter(|record| record.connection == connection.id);
        let (id, path) = record.and_then(|record| Some((record.id, record.kept_path?))).ok_or(Error::NoSuchRecord)?;
        let folder = self.folder(connection).await?;
        let kept = folder.run(&in_the_bin(&id, &path), |root, kept| read_file(root, kept, LARGEST_FILE)).await?;
        let present = folder.read(&path).await?;
        if present.as_ref() == Some(&kept) {
            return Ok(path);
        }
        let (new, summary) = (ApprovalId::random(), format!("bring back {path}"));
        let actor = Actor { connection: connection.id.clone(), machine: None, conversation: None };
        let own = new.clone();
        self.0.store.write(move |db| records::insert(db, &own, &actor, State::Unknown, &summary)).await?;
        self.keep_old_version(&folder, &new, &path, present.map(Digest::of).as_ref()).await?;
        folder.write(&path, kept).await?;
        self.0.store.write(move |db| records::set_state(db, &new, State::Done)).await?;
        Ok(path)
    }
}
