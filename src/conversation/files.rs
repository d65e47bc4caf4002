//! Files that are shown in conversations, kept on the host by the hash of their content.

use std::io;
use std::path::PathBuf;

use agent::Error;
use base::ids::{AgentId, Digest};
use base::sys::{blocking, durable};
use base64::Engine;
use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use machine::Machines;
use model::Image;
use rusqlite::{Connection, params};
use sha2::{Digest as _, Sha256};
use store::{Sql, Store, value};
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};
use unicode_normalization::UnicodeNormalization;

use super::Conversation;
use super::event::SharedFile;

/// In base64 this is the 5 MB that Anthropic allows.
pub const LARGEST_IMAGE: usize = 3_750_000;

#[derive(Clone)]
pub struct Files {
    folder: PathBuf,
    pub store: Store,
    machines: Machines,
}

pub struct StoredFile {
    pub content: tokio::fs::File,
    pub size: u64,
    /// This is set only if the file is a [`Picture`].
    pub media_type: Option<&'static str>,
}

/// An image in a format that models and browsers all take, and that can hold no script.
pub struct Picture {
    pub media_type: &'static str,
    pub bytes: Vec<u8>,
}

impl Picture {
    pub fn media_type_of(start: &[u8]) -> Option<&'static str> {
        match start {
            [0x89, b'P', b'N', b'G', b'\r', b'\n', 0x1a, b'\n', ..] => Some("image/png"),
            [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
            [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("image/gif"),
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
            _ => None,
        }
    }

    pub fn for_model(&self) -> Image {
        Image { media_type: self.media_type, base64: base64::prelude::BASE64_STANDARD.encode(&self.bytes).into() }
    }
}

impl Files {
    /// Removes what a crash has left of files that were on their way in. Those lie beside the agents' folders.
    pub async fn at(top: PathBuf, store: Store, machines: Machines) -> io::Result<Self> {
        blocking(move || {
            let entries = std::fs::read_dir(&top).into_iter().flatten().flatten();
            for entry in entries {
                if entry.path().is_file() {
                    durable::remove(&entry.path())?;
                }
            }
            Ok(Self { folder: top, store, machines })
        })
        .await
    }

    fn path_of(&self, agent: &AgentId, digest: &Digest) -> PathBuf {
        self.folder.join(agent.as_str()).join(digest.as_str())
    }

    pub async fn image(&self, agent: &AgentId, digest: &Digest) -> io::Result<Picture> {
        let bytes = tokio::fs::read(self.path_of(agent, digest)).await?;
        Ok(Picture { media_type: Picture::media_type_of(&bytes).ok_or(io::ErrorKind::NotFound)?, bytes })
    }

    async fn open(&self, agent: &AgentId, digest: &Digest) -> io::Result<StoredFile> {
        let mut content = tokio::fs::File::open(self.path_of(agent, digest)).await?;
        let mut start = Vec::new();
        (&mut content).take(12).read_to_end(&mut start).await?;
        content.rewind().await?;
        Ok(StoredFile { size: content.metadata().await?.len(), media_type: Picture::media_type_of(&start), content })
    }

    pub async fn remove(&self, agent: &AgentId, digests: Vec<Digest>) -> io::Result<()> {
        let folder = self.folder.join(agent.as_str());
        blocking(move || digests.iter().try_for_each(|digest| durable::remove(&folder.join(digest.as_str())))).await
    }

    pub async fn copy(&self, from: &AgentId, to: &AgentId, digests: Vec<Digest>) -> io::Result<()> {
        let (from, to) = (self.folder.join(from.as_str()), self.folder.join(to.as_str()));
        blocking(move || {
            for digest in digests {
                let copy = to.join(digest.as_str());
                durable::create_private_folder(&to)?;
                std::fs::copy(from.join(digest.as_str()), &copy)?;
                std::fs::File::open(&copy)?.sync_all()?;
                durable::sync_parent(&copy)?;
            }
            Ok(())
        })
        .await
    }

    pub async fn remove_all(&self, agent: &AgentId) -> io::Result<()> {
        let folder = self.folder.join(agent.as_str());
        blocking(move || durable::remove(&folder)).await
    }

    /// Keeps what `content` brings, as it comes, as a copy of the file at `path`.
    pub async fn keep_file<E>(
        &self,
        agent: &AgentId,
        path: String,
        content: impl Stream<Item = Result<Bytes, E>>,
        limit: u64,
    ) -> Result<SharedFile, Error> {
        let folder = self.folder.join(agent.as_str());
        let mut content = std::pin::pin!(content);
        self.machines.require_disk(limit).map_err(|error| Error::DiskFull(error.to_string()))?;
        let place = folder.clone();
        let top = self.folder.clone();
        let create = move || durable::create_private_folder(&place).and_then(|()| tempfile::NamedTempFile::new_in(top));
        let (file, draft) = blocking(create).await?.into_parts();
        let mut file = tokio::fs::File::from_std(file);
        let mut hasher = Sha256::new();
        let mut size = 0;
        while let Some(piece) = content.next().await {
            let piece = piece.map_err(|_| Error::Invalid("the file was cut off on its way"))?;
            size += piece.len() as u64;
            if size > limit {
                return Err(Error::TooLarge(limit));
            }
            hasher.update(&piece);
            file.write_all(&piece).await?;
        }
        file.flush().await?;
        let digest = Digest::from(hasher);
        let name = folder.join(digest.as_str());
        blocking(move || durable::publish(&draft, &name)).await?;
        let picture = self.open(agent, &digest).await?.media_type.map(|_| digest.clone());
        Ok(SharedFile { path, size, digest, picture })
    }

    /// Opens a file, but only if an event of this conversation names it.
    pub async fn file(&self, conversation: &Conversation, digest: &str) -> Result<StoredFile, Error> {
        let sql = "SELECT digest FROM conversation_files WHERE conversation_id = ? AND digest = ?";
        let values = (conversation.id.clone(), digest.to_owned());
        let digest = self.store.read(move |db| db.first(sql, values, value)).await?.ok_or(Error::NoSuchFile)?;
        self.open(&conversation.agent_id, &digest).await.map_err(|_| Error::NoSuchFile)
    }

    pub async fn read_file(&self, agent: &AgentId, file: &SharedFile) -> io::Result<Vec<u8>> {
        tokio::fs::read(self.path_of(agent, &file.digest)).await
    }

    pub async fn open_file(&self, agent: &AgentId, file: &SharedFile) -> io::Result<StoredFile> {
        self.open(agent, &file.digest).await
    }
}

/// Those of `digests` that no conversation or upload of the agent's names.
pub fn unused(db: &Connection, agent: &AgentId, digests: Vec<Digest>) -> rusqlite::Result<Vec<Digest>> {
    let sql = "SELECT 1 FROM conversation_files JOIN conversations ON id = conversation_id WHERE agent_id = ?1 AND digest = ?2
        UNION SELECT 1 FROM uploads WHERE agent_id = ?1 AND ?2 IN (file ->> 'digest', file ->> 'picture')";
    let mut unused = Vec::new();
    for digest in digests {
        if db.first(sql, params![agent, digest], value::<u8>)?.is_none() {
            unused.push(digest);
        }
    }
    Ok(unused)
}

/// A file's name as someone who reads it would type it. A Mac stores "é" as "e" and an accent, and puts a narrow
/// no-break space in the name of each screenshot.
pub fn as_typed(name: &str) -> String {
    name.nfc().map(|c| if matches!(c, '\u{a0}' | '\u{202f}') { ' ' } else { c }).collect()
}

/// The path that a link in a reply names, if it is to a file in the machine.
pub fn path_in_machine(link: &str) -> Option<String> {
    let path = ["sandbox:", "file://"].iter().find_map(|scheme| link.strip_prefix(scheme)).unwrap_or(link);
    let path = path.split('#').next().unwrap_or_default();
    let is_elsewhere = path.starts_with("//") || path.starts_with("www.") || path.contains([':', '?']);
    let is_address = path.contains('@') && !path.contains('/');
    let path = percent_encoding::percent_decode_str(path).decode_utf8().ok()?;
    (!is_elsewhere && !is_address && (1..=1000).contains(&path.len())).then(|| path.into_owned())
}
