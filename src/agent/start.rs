//! What a new agent starts as.

use serde::{Deserialize, Serialize};

/// It gives an agent its first instructions, which its owner can then change like any others.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = AgentStart)]
pub enum Start {
    /// A personal assistant.
    Personal,
    /// A household's assistant.
    Household,
    /// A programmer.
    Coder,
    /// No instructions.
    #[default]
    Blank,
}

impl Start {
    pub fn instructions(self) -> &'static str {
        match self {
            Self::Personal => include_str!("../../assets/starts/personal.md"),
            Self::Household => include_str!("../../assets/starts/household.md"),
            Self::Coder => include_str!("../../assets/starts/coder.md"),
            Self::Blank => "",
        }
    }

    /// The one that these instructions begin with.
    pub fn of(instructions: &str) -> Self {
        let begins_them = |start: &Self| instructions.starts_with(start.instructions().trim());
        [Self::Personal, Self::Household, Self::Coder].into_iter().find(begins_them).unwrap_or_default()
    }
}
