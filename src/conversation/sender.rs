//! Who sent a message, and how it came in.
//!
//! These types are stored in events. A field may be added with a default; nothing may be renamed or removed.

use agent::Agent;
use base::ids::{Name, UserId};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sender {
    pub author: UserId,
    pub channel: Channel,
    /// Set if the agent was shared at the time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub speaker: Option<Speaker>,
}

/// What the model is told of a message's author.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Speaker {
    pub name: Name,
    pub time_zone: String,
}

impl Sender {
    pub fn new(author: UserId, channel: Channel) -> Self {
        Self { author, channel, speaker: None }
    }

    /// With its speaker, if the agent is shared.
    pub fn to(self, agent: &Agent) -> Self {
        let person = agent.person_with(&self.author).filter(|_| agent.is_shared());
        let speaker = person.map(|person| Speaker {
            name: person.name.clone(),
            time_zone: agent.clone().acting_for(Some(&person.id)).time_zone_name(),
        });
        Self { speaker, ..self }
    }
}

/// How a message came in.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Channel {
    App,
    /// `/api/v1`, which the command line uses too.
    Api,
    /// `/v1/chat/completions`.
    ChatClient,
    /// Ingle wrote it for its author, to carry out something that they chose.
    Ingle,
    Telegram,
    Mail,
    /// `/api/v1`, for a program that passes messages on from another messenger.
    Bridge,
}

impl Channel {
    /// Where a message came from, for one that came from outside Ingle.
    pub fn outside_name(self) -> Option<&'static str> {
        match self {
            Self::Telegram => Some("Telegram"),
            Self::Mail => Some("mail"),
            Self::Bridge => Some("another messenger"),
            Self::App | Self::Api | Self::ChatClient | Self::Ingle => None,
        }
    }
}
