//! What an agent's owner chooses, and changes to it.

use std::collections::BTreeMap;

use base::ids::{AgentId, Invalid, Name};
use base::settings::{present, within};
use gateway::Mode;
use model::{BudgetChanges, Holder, ModelRef, SMALLEST_WINDOW};
use rusqlite::Connection;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::powers::{self, Permission, Powers};
use super::{Agent, Error, NewRepository, Start};

pub const LONGEST_INSTRUCTIONS: usize = 32 << 10;

/// What stands for no harness.
pub const BUILTIN: &str = "builtin";

base::settings! {
    #[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
    #[schema(as = AgentSettings)]
    pub struct Settings {
        /// The model that takes over for a turn when the usual one's provider fails
        #[arg(long, value_name = "PROVIDER/MODEL", value_parser = some::<ModelRef>)]
        #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
        fallback_model: std::option::Option<ModelRef> = None;

        /// Its model's context window, in tokens. With none, which as a flag is 0, it is found out
        #[arg(long, value_name = "TOKENS", value_parser = none_if_zero)]
        #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
        context_window: std::option::Option<u32> = None, check check_window;

        /// How many steps a turn takes before it is paused [at first: 200]
        #[arg(long, value_name = "N")]
        max_steps: u32 = 200, check |steps| within(steps, 2..=100_000, "the number of steps in a turn");

        /// Its harness's mode. `ingle harness show` lists them [at first: the first of those]
        #[arg(long, value_name = "ID", value_parser = some::<String>)]
        mode: std::option::Option<String> = None;

        /// What its harness may do unasked [at first: ask]
        #[arg(long, value_name = "LEVEL")]
        autonomy: Autonomy = Autonomy::Ask;
    }

    /// What is left out stays as it is, or for a new agent, takes its default.
    #[derive(Default, Serialize, Deserialize, ToSchema, clap::Args)]
    #[schema(as = AgentChanges)]
    pub struct Changes {
        /// A new agent must have one.
        #[arg(skip)]
        pub name: Option<Name>,
        /// The model that it thinks with
        #[arg(long, value_name = "PROVIDER/MODEL", value_parser = some::<ModelRef>)]
        #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
        pub model: Option<std::option::Option<ModelRef>>,
        /// Standing instructions, for all of its conversations
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        pub instructions: Option<String>,
        /// What happens to a host that no rule names [at first: ask]
        #[arg(long, value_name = "MODE")]
        pub egress: Option<Mode>,
        /// By the tool's name. At first each is `allow`, but `schedule_add`, which is `ask`.
        #[arg(skip)]
        #[serde(default)]
        pub tools: BTreeMap<String, Permission>,
        /// All the further models that programs in its machine may call. As a flag, they go between commas
        #[arg(long, value_name = "PROVIDER/MODEL", num_args = 0..=1, value_delimiter = ',')]
        pub allowed_models: Option<Vec<ModelRef>>,
        #[command(flatten)]
        #[serde(default)]
        pub budget: BudgetChanges,
        #[command(flatten)]
        #[serde(default)]
        pub machine: machine::Changes,
        /// Only for a new agent. Its instructions go before any that are given. At first it is `blank`.
        #[arg(skip)]
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub start: Option<Start>,
        /// Only for a new agent. At first it is `builtin`.
        #[arg(skip)]
        pub harness: Option<Name>,
        /// Only for a new agent. A rebuild changes it. At first it is `base`.
        #[arg(skip)]
        pub system: Option<machine::image::System>,
        /// Only for a new agent. It is cloned into `/workspace`, in the agent's first conversation.
        #[arg(skip)]
        pub repository: Option<NewRepository>,
    }
}

fn some<T: std::str::FromStr>(text: &str) -> Result<Option<T>, T::Err> {
    text.parse().map(Some)
}

fn none_if_zero(text: &str) -> Result<Option<u32>, std::num::ParseIntError> {
    Ok(Some(text.parse()?).filter(|number| *number > 0))
}

fn check_window(window: &Option<u32>) -> Result<(), Invalid> {
    match window {
        Some(tokens) if !(SMALLEST_WINDOW..=10_000_000).contains(tokens) => {
            Err("a context window has from 2,048 to 10,000,000 tokens".into())
        }
        _ => Ok(()),
    }
}

/// How much a harness may do unasked: which of its requests for permission Ingle grants by itself.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Autonomy {
    /// None.
    #[default]
    Ask,
    /// Those to read, search and edit files.
    Edits,
    /// All of them, but those to leave its mode.
    All,
}

impl Autonomy {
    pub fn covers(self, kind: &str) -> bool {
        match self {
            Self::Ask => false,
            Self::Edits => ["read", "search", "edit", "think"].contains(&kind),
            Self::All => kind != "switch_mode",
        }
    }
}

impl Changes {
    /// Checks what can be checked without looking anything up.
    pub fn check(&self) -> Result<(), Error> {
        if self.instructions.as_ref().is_some_and(|text| text.len() > LONGEST_INSTRUCTIONS) {
            return Err(Error::Invalid("instructions can be at most 32 KiB. Put the rest in a file in the machine"));
        }
        if self.allowed_models.as_ref().is_some_and(|models| models.len() > 20) {
            return Err(Error::Invalid("an agent can be allowed 20 further models"));
        }
        self.budget.check()?;
        Ok(())
    }

    /// The models that it names, whose providers the owner must be allowed to use.
    pub fn models(&self) -> Vec<&ModelRef> {
        let own = [&self.model, &self.fallback_model].into_iter().flatten().flatten();
        own.chain(self.allowed_models.iter().flatten()).collect()
    }

    pub fn apply(&self, agent: &mut Agent) -> Result<(), Invalid> {
        agent.settings = agent.settings.with(self)?;
        if let Some(name) = &self.name {
            agent.name = name.clone();
        }
        if let Some(instructions) = &self.instructions {
            agent.instructions = instructions.trim().replace("\r\n", "\n");
        }
        if let Some(model) = &self.model {
            agent.model.clone_from(model);
        }
        if let Some(harness) = &self.harness {
            agent.harness = Some(harness.clone()).filter(|name| name.as_str() != BUILTIN);
        }
        for (tool, permission) in &self.tools {
            agent.powers.set(tool, *permission);
        }
        Ok(())
    }

    pub fn store_powers(&self, db: &Connection, agent: &AgentId) -> rusqlite::Result<Powers> {
        self.budget.store(db, Holder::Agent, agent.as_str())?;
        powers::change(db, agent, |powers| {
            for (tool, permission) in &self.tools {
                powers.set(tool, *permission);
            }
            if let Some(models) = &self.allowed_models {
                powers.models.clone_from(models);
            }
        })
    }
}
