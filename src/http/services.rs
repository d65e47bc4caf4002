//! What handlers can ask for.

use admin::Console;
use agent::Agents;
use app::sharing::Sharing;
use app::undo::Undo;
use app::{Archive, Forks, Overview, Roster};
use approval::Approvals;
use auth::{Auth, RelyingParty};
use axum::extract::FromRef;
use backup::Backups;
use browser::Browsers;
use channel::Channels;
use connection::Connections;
use conversation::{Conversations, Files, Threads};
use gateway::Gateway;
use import::Imports;
use machine::Machines;
use model::Models;
use notify::Notifier;
use point::Points;
use recall::Recall;
use schedule::Schedules;
use tokio_util::sync::CancellationToken;
use tool::Registry;
use tool::mcp::McpServers;
use tool::skills::Skills;
use tool::workspace::Workspaces;
use turn::acp::Harnesses;

use crate::entrance::Entrance;
use crate::lists::Lists;
use crate::once::Answers;
use crate::previews::Previews;
use crate::public_url::PublicUrl;

/// Each handler takes only the parts that it needs.
#[derive(Clone, FromRef)]
pub struct Services {
    pub auth: Auth,
    pub agents: Agents,
    pub approvals: Approvals,
    pub archive: Archive,
    pub conversations: Conversations,
    pub files: Files,
    pub forks: Forks,
    pub points: Points,
    pub undo: Undo,
    pub harnesses: Harnesses,
    pub mcp: McpServers,
    pub overview: Overview,
    pub recall: Recall,
    pub registry: Registry,
    pub roster: Roster,
    pub sharing: Sharing,
    pub skills: Skills,
    pub threads: Threads,
    pub workspaces: Workspaces,
    pub answers: Answers,
    pub browsers: Browsers,
    pub backups: Backups,
    pub channels: Channels,
    pub connections: Connections,
    pub console: Console,
    pub entrance: Entrance,
    pub gateway: Gateway,
    pub imports: Imports,
    pub lists: Lists,
    pub machines: Machines,
    pub models: Models,
    pub notifier: Notifier,
    pub schedules: Schedules,
    pub previews: Previews,
    pub public_url: PublicUrl,
    pub relying_party: RelyingParty,
    /// Cancelled when the server begins to stop.
    pub closing: CancellationToken,
}
