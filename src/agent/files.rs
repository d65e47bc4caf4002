//! Files that are shown in conversations, kept on the host by the hash of their content.

use std::io;
use std::path::PathBuf;

use base64::Engine;

use crate::ids::{AgentId, Digest};
use crate::model::Image;
use crate::sys::{blocking, durable};

pub struct Files(pub PathBuf);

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
    pub async fn put(&self, agent: &AgentId, content: Vec<u8>) -> io::Result<Digest> {
        let folder = self.0.join(agent.as_str());
        blocking(move || {
            let digest = Digest::of(&content);
            durable::create_private_folder(&folder)?;
            durable::write(&folder.join(digest.as_str()), &content, 0o600).map(|()| digest)
        })
        .await
    }

    pub async fn image(&self, agent: &AgentId, digest: &Digest) -> io::Result<Picture> {
        let bytes = tokio::fs::read(self.0.join(agent.as_str()).join(digest.as_str())).await?;
        Ok(Picture { media_type: Picture::media_type_of(&bytes).ok_or(io::ErrorKind::NotFound)?, bytes })
    }

    pub async fn remove_all(&self, agent: &AgentId) -> io::Result<()> {
        let folder = self.0.join(agent.as_str());
        blocking(move || durable::remove(&folder)).await
    }
}
