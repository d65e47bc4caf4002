//! Importing agents: from OpenClaw, from Hermes, and from Ingle's own exports.
//!
//! ```text
//!  a zip file ──read──► a plan ──fit to this box──► a report, which is all that a preview does ──► carried out
//! ```
//!
//! An agent comes whole or not at all. Until it is whole it has a row in `unfinished_imports`, and a start deletes any
//! agent that has one.

mod assistant;
mod carrying_out;
mod export;
mod files;
mod fitting;
mod hermes;
pub mod homes;
mod keys;
mod mcp;
mod openclaw;
mod plan;
mod report;
mod source;

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;
use std::sync::Arc;

use agent::{Agent, Agents, Error};
use app::Roster;
use base::ids::{AgentId, Invalid, Name, UserId};
use base::sys::{blocking, spawn};
use bytes::Bytes;
use channel::Channels;
use conversation::{Conversations, Files, copying, log};
use futures_util::{Stream, TryStreamExt};
use gateway::Gateway;
use machine::Machines;
use memory::Author;
use model::{ModelRef, Models};
use recall::Recall;
use schedule::Schedules;
use store::{Sql, Store, value};
use tokio::io::AsyncWriteExt;
use tool::Registry;
use tool::mcp::McpServers;
use tool::skills::Skills;
use tool::workspace::Workspaces;
use turn::acp::Harnesses;

pub use self::export::Forgotten;
use self::homes::Kind;
use self::plan::Plan;
pub use self::report::{AgentReport, Report};
use self::source::Source;

/// Of the zip file, and also of what it unpacks to.
pub const LARGEST_UPLOAD: u64 = 16 << 30;

pub struct Parts {
    pub store: Store,
    pub agents: Agents,
    pub roster: Roster,
    pub conversations: Conversations,
    pub files: Files,
    pub recall: Recall,
    pub skills: Skills,
    pub mcp: McpServers,
    pub schedules: Schedules,
    pub workspaces: Workspaces,
    pub registry: Registry,
    pub harnesses: Harnesses,
    pub channels: Channels,
    pub gateway: Gateway,
    pub machines: Machines,
    pub models: Models,
}

#[derive(Clone)]
pub struct Imports(Arc<Parts>);

/// Who imports, and how.
pub struct Request {
    pub owner: UserId,
    pub author: Author,
    /// Only an admin adds providers, and rules for the LAN.
    pub is_admin: bool,
    /// For the first agent, in place of its own.
    pub name: Option<Name>,
    /// For an agent whose own model can't be used here.
    pub usual_model: Option<ModelRef>,
    /// The user has said yes to bringing keys and tokens.
    pub with_keys: bool,
    pub is_preview: bool,
}

impl Imports {
    /// Deletes the agents whose import a crash has cut off.
    pub async fn open(parts: Parts) -> Result<Self, Error> {
        for id in parts.store.read(|db| db.all("SELECT agent_id FROM unfinished_imports", [], value::<AgentId>)).await?
        {
            parts.roster.delete(parts.agents.get(&id).await?).await?;
        }
        Ok(Self(Arc::new(parts)))
    }

    /// `upload` is a zip file. An error among its pieces is shown to the user.
    pub async fn import(
        &self,
        upload: impl Stream<Item = io::Result<Bytes>>,
        request: Request,
    ) -> Result<Report, Error> {
        let scratch = tempfile::tempdir_in(self.0.recall.memories().scratch())?;
        let file = self.spool(upload, scratch.path()).await?;
        let (imports, folder) = (self.clone(), scratch.path().to_owned());
        // A task of its own, so that a client that hangs up can't leave half of an agent.
        let task = spawn(async move {
            let machines = imports.0.machines.clone();
            let mut plan = blocking(move || Ok(read(file, &folder, &|bytes| machines.require_disk(bytes)))).await??;
            imports.fit(&mut plan, &request).await?;
            let mut report = Report::of(&mut plan, &request);
            if !request.is_preview {
                imports.carry_out(plan, &request, &mut report).await?;
            }
            blocking(move || scratch.close()).await?;
            Ok(report)
        });
        task.await.map_err(|_| Error::Interrupted)?
    }

    async fn spool(&self, pieces: impl Stream<Item = io::Result<Bytes>>, folder: &Path) -> Result<File, Error> {
        let mut file = tokio::fs::File::from(tempfile::tempfile_in(folder)?);
        let mut pieces = std::pin::pin!(pieces);
        let mut length = 0;
        while let Some(piece) = pieces.try_next().await.map_err(|error| Invalid(error.to_string()))? {
            length += piece.len() as u64;
            if length > LARGEST_UPLOAD {
                return Err(Error::TooLarge(LARGEST_UPLOAD));
            }
            self.0.machines.require_disk(0).map_err(|error| Error::DiskFull(error.to_string()))?;
            file.write_all(&piece).await?;
        }
        file.flush().await?;
        Ok(file.into_std().await)
    }

    /// What an export needs, so that what was forgotten stays forgotten where it is imported.
    pub async fn forgotten(&self, agent: &Agent) -> Result<Forgotten, Error> {
        let (owner, agent) = (agent.owner.clone(), agent.id.clone());
        let read = self.0.store.read(move |db| {
            let mut forgotten = Forgotten { text: redact::table::list(db, &agent)?, ..Forgotten::default() };
            for conversation in log::list(db, &owner, &agent, None, 0, u32::MAX)? {
                let events = copying::forgotten_events(db, &conversation.id)?;
                if !events.is_empty() {
                    forgotten.events.insert(conversation.id, events);
                }
            }
            Ok(forgotten)
        });
        Ok(read.await?)
    }
}

/// It blocks. What the plan needs of the upload is unpacked into `scratch`, if `require_disk` finds room for that.
pub fn read(mut upload: File, scratch: &Path, require_disk: &dyn Fn(u64) -> io::Result<()>) -> Result<Plan, Error> {
    let mut start = Vec::new();
    upload.rewind()?;
    (&upload).take(4).read_to_end(&mut start)?;
    if !upload::is_zip(&start) {
        return Err(Error::Invalid(
            "that is not a zip file. Give the assistant's folder, or a zip file of it. Unpack a .tar.gz first",
        ));
    }
    let mut source = Source::open(upload, scratch)?;
    require_disk(source.unpacked_size()).map_err(|error| Error::DiskFull(error.to_string()))?;
    let (kind, home) = homes::find(source.paths())?;
    let mut plan = match kind {
        Kind::OpenClaw => openclaw::read(&mut source, &home)?,
        Kind::Hermes => hermes::read(&mut source, &home)?,
        Kind::Ingle => export::read(&mut source, &home)?,
    };
    plan.remarks = source.finish(&home)?;
    Ok(plan)
}
