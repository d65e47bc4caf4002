//! A file in a message or a reply, and what the model is shown of it. `files.rs` keeps its content.
//!
//! These types are stored in events. A field may be added with a default; nothing may be renamed or removed.

use base::ids::Digest;
use serde::{Deserialize, Serialize};

/// A file that the user sent, or the agent showed. A copy is in the agent's file store.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct SharedFile {
    /// In the machine.
    pub path: String,
    pub size: u64,
    pub digest: Digest,
    /// What stands for it, if it is a picture: itself, or a smaller copy.
    pub picture: Option<Digest>,
}

impl SharedFile {
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// Whether it is named as the app and Telegram name what someone has just said.
    pub fn is_voice_message(&self) -> bool {
        self.name().starts_with(VOICE_MESSAGE)
    }

    pub fn is_audio(&self) -> bool {
        is_audio(self.name())
    }

    pub fn digests(&self) -> impl Iterator<Item = &Digest> {
        [&self.digest].into_iter().chain(&self.picture)
    }
}

pub fn is_audio(name: &str) -> bool {
    let ending = name.rsplit('.').next().unwrap_or_default().to_lowercase();
    let is_only_for_audio = ["flac", "m4a", "mp3", "mpga", "oga", "ogg", "opus", "wav"].contains(&ending.as_str());
    is_only_for_audio || name.starts_with(VOICE_MESSAGE) && ["webm", "mp4"].contains(&ending.as_str())
}

/// What the model is shown of a file that the user has sent.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reading {
    /// As the message's [`SharedFile`] has it.
    pub path: String,
    /// Ingle's words on what the file is, or on why it could not be read.
    pub note: String,
    /// The start of the file's text.
    pub text: String,
    /// Ingle's words on how to get the rest of the text, if there is more.
    pub rest: Option<String>,
    /// In the agent's file store.
    pub pictures: Vec<Digest>,
    /// Set if the text is the transcript of a recording.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub voice: Option<Voice>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Voice {
    /// The message's author spoke, in place of writing.
    Author,
    Unknown,
}

/// How the name of a recording begins, if the message's author spoke it.
pub const VOICE_MESSAGE: &str = "voice-message";
