//! Files, for the host: read and written as streams, listed and removed.

use std::io;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use ingle_guest::frame::{self, MAX_DATA, Stream};
use ingle_guest::protocol::{ListedFile, Listing, Reply, WORKSPACE};
use tokio::fs::{self, File};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::server::{Connection, Failure, next_data};

pub async fn read(path: &str, to: &mut impl Connection) -> Result<(), Failure> {
    let about_path = |error| Failure::about_file(path, error);
    // Opening a FIFO would otherwise wait for a writer.
    let mut file =
        File::options().read(true).custom_flags(libc::O_NONBLOCK).open(resolve(path)).await.map_err(about_path)?;
    let about = file.metadata().await.map_err(about_path)?;
    require_regular(&about).map_err(about_path)?;
    frame::write_message(to, &Reply::File { size: about.len() }).await?;

    let mut buffer = vec![0; MAX_DATA];
    while let length @ 1.. = file.read(&mut buffer).await.map_err(about_path)? {
        frame::write_data(to, Stream::Main, &buffer[..length]).await?;
    }
    Ok(())
}

/// Writes beside the target and renames, so that a dropped connection or a full disk leaves the old content.
pub async fn write(path: &str, from: &mut impl Connection) -> Result<(), Failure> {
    let about_path = |error| Failure::about_file(path, error);
    let mut draft = Draft::create(resolve(path)).await.map_err(about_path)?;
    while let Some(bytes) = next_data(from).await? {
        draft.file.write_all(&bytes).await.map_err(about_path)?;
    }
    draft.commit().await.map_err(about_path)
}

pub async fn list(path: String) -> Result<Listing, Failure> {
    let folder = resolve(&path);
    let listed = tokio::task::spawn_blocking(move || list_folder(&folder)).await;
    listed.map_err(io::Error::other).flatten().map_err(|error| Failure::about_file(&path, error))
}

fn list_folder(folder: &Path) -> io::Result<Listing> {
    const MOST_READ: usize = 50_000;
    let entries = std::fs::read_dir(folder)?.flatten().take(MOST_READ);
    let mut entries: Vec<_> = entries.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry)).collect();
    entries.sort_by_cached_key(|(name, entry)| {
        let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir() || kind.is_symlink() && entry.path().is_dir());
        (!is_folder, name.to_lowercase())
    });
    let (count, mut room) = (entries.len(), frame::MAX_MESSAGE - 100);
    let describe = |(name, entry): (String, std::fs::DirEntry)| {
        // JSON may spell a byte as six.
        room = room.checked_sub(name.len() * 6 + 120)?;
        let about = entry.path().metadata().or_else(|_| entry.metadata());
        let (is_folder, size, modified_unix_seconds) =
            about.map(|about| (about.is_dir(), about.len(), about.mtime())).unwrap_or_default();
        Some(ListedFile { name, is_folder, size, modified_unix_seconds })
    };
    let files: Vec<_> = entries.into_iter().take(2000).map_while(describe).collect();
    Ok(Listing { is_whole: files.len() == count, files })
}

pub async fn remove(path: &str) -> Result<(), Failure> {
    let target = resolve(path);
    let remove = async {
        match fs::remove_file(&target).await {
            Err(error) if error.kind() == io::ErrorKind::IsADirectory => fs::remove_dir(&target).await,
            outcome => outcome,
        }?;
        File::open(target.parent().unwrap_or(&target)).await?.sync_all().await
    };
    remove.await.map_err(|error| Failure::about_file(path, error))
}

struct Draft {
    file: File,
    path: PathBuf,
    target: PathBuf,
    folder: PathBuf,
}

impl Draft {
    async fn create(target: PathBuf) -> io::Result<Self> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);

        // A symlink stays one: the file that it names is replaced.
        let target = fs::canonicalize(&target).await.unwrap_or(target);
        let old = fs::metadata(&target).await.ok();
        old.as_ref().map(require_regular).transpose()?;
        let folder = target.parent().ok_or(io::ErrorKind::IsADirectory)?.to_owned();
        fs::create_dir_all(&folder).await?;

        let path = folder.join(format!(".ingle-draft-{}", SERIAL.fetch_add(1, Ordering::Relaxed)));
        let draft = Self { file: File::create(&path).await?, path, target, folder };
        if let Some(old) = old {
            fchown(&draft.file, Some(old.uid()), Some(old.gid()))?;
            draft.file.set_permissions(old.permissions()).await?;
        }
        Ok(draft)
    }

    async fn commit(mut self) -> io::Result<()> {
        self.file.flush().await?;
        self.file.sync_all().await?;
        fs::rename(&self.path, &self.target).await?;
        File::open(&self.folder).await?.sync_all().await
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

fn resolve(path: &str) -> PathBuf {
    match path.strip_prefix("~/") {
        Some(rest) => Path::new("/root").join(rest),
        None => Path::new(WORKSPACE).join(path),
    }
}

fn require_regular(about: &std::fs::Metadata) -> io::Result<()> {
    match about {
        _ if about.is_file() => Ok(()),
        _ if about.is_dir() => Err(io::Error::other("it is a folder")),
        _ => Err(io::Error::other("it is not a regular file")),
    }
}
