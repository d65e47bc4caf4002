//! What an upload has for Ingle, whichever program wrote it.

use std::path::PathBuf;

use agent::{Changes, RepositoryUrl};
use base::ids::Name;
use gateway::Rule;
use model::NewProvider;
use schedule::ScheduleChanges;
use secrecy::SecretString;
use tool::mcp::{NewServer, ServerTool};
use tool::skills::Package;

use super::export::Forgotten;
use super::report::Remarks;

/// Of one upload.
pub const MOST_AGENTS: usize = 100;

#[derive(Default)]
pub struct Plan {
    /// The name of the program that wrote it.
    pub origin: &'static str,
    /// The main one first.
    pub agents: Vec<AgentPlan>,
    pub providers: Vec<NewProvider>,
    /// The tokens of Telegram bots.
    pub bots: Vec<SecretString>,
    pub remarks: Remarks,
}

pub struct AgentPlan {
    pub name: Name,
    pub is_name_taken: bool,
    pub settings: Changes,
    pub repository: Option<RepositoryUrl>,
    pub notes: Option<Notes>,
    pub memory_settings: memory::SettingsChanges,
    pub forgotten: Forgotten,
    pub skills: Vec<Skill>,
    /// Whether it is to have no skill but these, not even one that comes with Ingle.
    pub has_only_its_skills: bool,
    pub schedules: Vec<ScheduleChanges>,
    /// The task of each.
    pub webhooks: Vec<String>,
    pub mcp_servers: Vec<McpServer>,
    pub rules: Vec<Rule>,
    pub files: Option<MachineFiles>,
    /// Each is a file of JSON lines, as an export has it.
    pub conversations: Vec<PathBuf>,
    pub attachments: Vec<PathBuf>,
}

impl AgentPlan {
    pub fn new(name: Name) -> Self {
        Self {
            name,
            is_name_taken: false,
            settings: Changes::default(),
            repository: None,
            notes: None,
            memory_settings: memory::SettingsChanges::default(),
            forgotten: Forgotten::default(),
            skills: Vec::new(),
            has_only_its_skills: false,
            schedules: Vec::new(),
            webhooks: Vec::new(),
            mcp_servers: Vec::new(),
            rules: Vec::new(),
            files: None,
            conversations: Vec::new(),
            attachments: Vec::new(),
        }
    }
}

pub struct Notes {
    /// A zip file or a git bundle.
    pub file: PathBuf,
    /// What is in it, for the report.
    pub words: String,
}

pub struct Skill {
    pub package: Package,
    pub is_enabled: bool,
    /// False for an exported agent's copy of a skill that comes with Ingle.
    pub is_own: bool,
}

pub struct McpServer {
    pub name: String,
    pub settings: NewServer,
    pub tools: Vec<ServerTool>,
}

pub struct MachineFiles {
    /// Its paths start from the machine's `/`.
    pub tar: PathBuf,
    pub is_gzipped: bool,
    /// What is in it, for the report.
    pub words: String,
}
