//! Where nightly backups are kept: a folder, or S3. All of it blocks.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use base::sys::{Doing, durable, root_cause};
use futures_util::TryStreamExt;
use memory::{Remote, Upload};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio_util::io::{StreamReader, SyncIoBridge};
use vault::Vault;

use super::Result;
use super::root_folder::RootFolder;

/// The size of a part of an upload. S3 allows 10,000 parts, so this is enough for 320 GB.
const PART: usize = 32 << 20;
const DRAFT: &str = "ingle-backup.part";

/// This is the stored format.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Shelf {
    Folder(PathBuf),
    S3(Box<Remote>),
    /// What [`Self::reachable`] makes of a folder that is not the server's own.
    #[serde(skip)]
    RootFolder(RootFolder),
}

fn wait<T>(future: impl Future<Output = T>) -> T {
    Handle::current().block_on(future)
}

impl Shelf {
    /// The same place, by way of the launcher if that is needed.
    pub fn reachable(&self, parts: &super::Parts) -> Self {
        match self {
            Self::Folder(folder) => RootFolder::new(parts, folder).map_or_else(|| self.clone(), Self::RootFolder),
            _ => self.clone(),
        }
    }

    pub fn place(&self) -> String {
        match self {
            Self::Folder(folder) => folder.display().to_string(),
            Self::RootFolder(folder) => folder.path.display().to_string(),
            Self::S3(remote) => remote.url(),
        }
    }

    pub fn names(&self, vault: &Vault) -> Result<Vec<String>> {
        Ok(match self {
            Self::Folder(folder) => {
                let entries = fs::read_dir(folder).doing(format!("read {}", folder.display()))?;
                entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect()
            }
            Self::RootFolder(folder) => folder.names()?,
            Self::S3(remote) => {
                let (s3, prefix) = (remote.connect(vault)?, format!("{}/", remote.prefix()));
                wait(s3.list(&prefix))?.iter().filter_map(|key| key.strip_prefix(&prefix).map(str::to_owned)).collect()
            }
        })
    }

    /// It is there whole, or not at all.
    pub fn put<T>(&self, vault: &Vault, name: &str, write: impl FnOnce(&mut dyn Write) -> Result<T>) -> Result<T> {
        match self {
            Self::Folder(folder) => {
                let draft = folder.join(DRAFT);
                durable::remove(&draft)?;
                let mut file = File::options()
                    .write(true)
                    .create_new(true)
                    .mode(0o600)
                    .open(&draft)
                    .doing(format!("write in {}", folder.display()))?;
                let written = write(&mut file)
                    .and_then(|outcome| Ok(durable::publish(&draft, &folder.join(name)).map(|()| outcome)?));
                written.inspect_err(|_| drop(fs::remove_file(&draft)))
            }
            Self::RootFolder(folder) => folder.put(DRAFT, name, write),
            Self::S3(remote) => {
                let s3 = remote.connect(vault)?;
                let mut parts = PartWriter {
                    upload: wait(s3.begin_upload(format!("{}/{name}", remote.prefix())))?,
                    part: Vec::new(),
                };
                let written = write(&mut parts).and_then(|outcome| Ok(parts.finish().map(|()| outcome)?));
                written.inspect_err(|_| drop(wait(parts.upload.abandon())))
            }
        }
    }

    pub fn get(&self, vault: &Vault, name: &str, bytes: u64) -> Result<Box<dyn Read>> {
        Ok(match self {
            Self::Folder(folder) => Box::new(File::open(folder.join(name))?),
            Self::RootFolder(folder) => Box::new(folder.get(name)?),
            Self::S3(remote) => {
                let response = wait(remote.connect(vault)?.get(&format!("{}/{name}", remote.prefix()), bytes))?;
                Box::new(SyncIoBridge::new(StreamReader::new(response.bytes_stream().map_err(|error| {
                    io::Error::other(format!("the store's answer broke off: {}", root_cause(&error.without_url())))
                }))))
            }
        })
    }

    pub fn remove(&self, vault: &Vault, name: &str) -> Result<()> {
        match self {
            Self::Folder(folder) => Ok(fs::remove_file(folder.join(name))?),
            Self::RootFolder(folder) => Ok(folder.remove(name)?),
            Self::S3(remote) => {
                Ok(wait(remote.connect(vault)?.delete_with_versions(&format!("{}/{name}", remote.prefix())))?)
            }
        }
    }
}

/// Sends what is written to S3, a part at a time.
struct PartWriter<'a> {
    upload: Upload<'a>,
    part: Vec<u8>,
}

impl PartWriter<'_> {
    fn finish(&mut self) -> Result<(), memory::Error> {
        wait(self.upload.add(std::mem::take(&mut self.part))).and_then(|()| wait(self.upload.finish()))
    }
}

impl Write for PartWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.part.len() == PART {
            wait(self.upload.add(std::mem::take(&mut self.part))).map_err(io::Error::other)?;
        }
        self.part.write(&bytes[..bytes.len().min(PART - self.part.len())])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
