//! What crosses modules: making, forking, sharing and deleting agents, undo, and putting those modules together.

mod conversations;
mod fork;
mod gateway_requests;
mod machine_calls;
mod news;
mod overview;
mod roster;
pub mod sharing;
pub mod undo;

use std::path::PathBuf;
use std::sync::Arc;

use agent::{Agents, Error};
use approval::Approvals;
use base::sys::background::Background;
use base::sys::spawn;
use browser::Browsers;
use connection::{Breakage, Connections};
use conversation::calls::Calls;
use conversation::{Conversations, Files, Threads};
use gateway::{Gateway, OwnerRequests};
use machine::{Machines, Supervisor};
use memory::Memories;
use model::Models;
use point::Points;
use recall::Recall;
use schedule::{Planner, Schedules};
use store::Store;
use tool::mcp::McpServers;
use tool::skills::Skills;
use tool::workspace::{self, Workspaces};
use tool::{Registry, Tools};
use turn::acp::Harnesses;
use turn::{Timeouts, Turns};

pub use self::conversations::{Archive, ConversationChanges};
pub use self::fork::{Forked, Forks, NewFork};
use self::machine_calls::MachineCalls;
pub use self::overview::{AgentSummary, Overview, Standing};
pub use self::roster::Roster;
use self::roster::RosterParts;
use self::sharing::Sharing;
use self::undo::{Undo, UndoParts};

/// The modules below agents, and the settings that those above them need.
pub struct Parts {
    pub store: Store,
    pub models: Models,
    pub machines: Machines,
    pub supervisor: Supervisor,
    pub gateway: Gateway,
    pub gateway_requests: OwnerRequests,
    /// The gateway tells these of its refusals.
    pub calls: Arc<Calls>,
    pub memories: Memories,
    pub browsers: Browsers,
    pub connections: Connections,
    pub breakages: tokio::sync::mpsc::UnboundedReceiver<Breakage>,
    /// The folder of the file store.
    pub files: PathBuf,
    pub public_url: String,
    pub patience: Timeouts,
    pub last_end: turn::LastEnd,
}

/// The assembled services. Each caller takes only those that it needs, and nothing keeps the whole `App`.
pub struct App {
    pub agents: Agents,
    pub approvals: Approvals,
    pub archive: Archive,
    pub conversations: Conversations,
    pub files: Files,
    pub forks: Forks,
    pub harnesses: Harnesses,
    pub mcp: McpServers,
    pub overview: Overview,
    pub points: Points,
    pub recall: Recall,
    pub registry: Registry,
    pub roster: Roster,
    pub schedules: Schedules,
    pub sharing: Sharing,
    pub skills: Skills,
    pub threads: Threads,
    pub turns: Turns,
    pub undo: Undo,
    pub workspaces: Workspaces,
}

impl App {
    /// Makes each module from those before it, lets machines start, and picks up what was under way when the server last stopped.
    pub async fn open(parts: Parts) -> Result<Self, Error> {
        let Parts {
            store,
            models,
            machines,
            supervisor,
            gateway,
            gateway_requests,
            calls,
            memories,
            browsers,
            connections,
            breakages,
            files,
            public_url,
            patience,
            last_end,
        } = parts;
        let background = Background::default();
        let agents = Agents::new(store.clone());
        let (conversations, signals) =
            Conversations::new(store.clone(), Box::new(news::Delivery), calls, background.clone());
        let files = Files::at(files, store.clone(), machines.clone()).await?;
        let recall = Recall::new(store.clone(), conversations.clone(), memories, machines.clone());
        let points = Points::new(store.clone(), machines.clone(), recall.clone(), background.clone());
        let undo = Undo::new(UndoParts {
            store: store.clone(),
            conversations: conversations.clone(),
            points: points.clone(),
            recall: recall.clone(),
            machines: machines.clone(),
            gateway: gateway.clone(),
        });
        let forks = Forks { undo: undo.clone(), files: files.clone() };
        let planner = Planner::default();
        let approvals = Approvals::new(approval::Parts {
            store: store.clone(),
            agents: agents.clone(),
            conversations: conversations.clone(),
            gateway: gateway.clone(),
            machines: machines.clone(),
            browsers: browsers.clone(),
            connections: connections.clone(),
            planner: Box::new(planner.clone()),
            library: Box::new(tool::skills::ProposalLibrary { machines: machines.clone() }),
        });
        let workspaces = Workspaces::new(workspace::Parts {
            store: store.clone(),
            machines: machines.clone(),
            conversations: conversations.clone(),
            files: files.clone(),
            background: background.clone(),
        });
        let schedules = Schedules::new(schedule::Parts {
            store: store.clone(),
            agents: agents.clone(),
            conversations: conversations.clone(),
            approvals: approvals.clone(),
            connections: connections.clone(),
            workspaces: workspaces.clone(),
            planner,
        });
        let mcp = McpServers::new(
            store.clone(),
            conversations.clone(),
            approvals.clone(),
            connections.clone(),
            gateway.clone(),
            machines.clone(),
            background.clone(),
        );
        let services = tool::Services {
            store: &store,
            conversations: &conversations,
            recall: &recall,
            workspaces: &workspaces,
            files: &files,
            mcp: &mcp,
            gateway: &gateway,
            browsers: &browsers,
            connections: &connections,
            models: &models,
            public_url: &public_url,
        };
        let mut registry = tool::registry(&services);
        schedule::tools::register(&mut registry, &schedules);
        let tools = Tools {
            registry: registry.clone(),
            agents: agents.clone(),
            conversations: conversations.clone(),
            approvals: approvals.clone(),
            connections: connections.clone(),
            recall: recall.clone(),
            points: points.clone(),
            workspaces: workspaces.clone(),
            files: files.clone(),
            models: models.clone(),
        };
        let harnesses = Harnesses::new(store.clone(), machines.clone(), models.clone());

        spawn(gateway_requests::serve(gateway_requests, tools.clone()));
        supervisor.start(Arc::new(MachineCalls { gateway: gateway.clone(), tools: tools.clone(), mcp: mcp.clone() }));
        undo.recover().await?;
        forks.recover().await?;
        machines.recover().await?;
        browsers.discard_throwaways().await?;
        background.spawn(recall.clone().do_memory_chores());
        background.spawn(approvals.clone().follow_handbacks(browsers.handbacks()));
        background.spawn(approvals.clone().follow_breakages(breakages));
        recall.finish_forgets().await?;
        let parts = turn::Parts {
            store: store.clone(),
            tools,
            harnesses: harnesses.clone(),
            models: models.clone(),
            machines: machines.clone(),
            gateway: gateway.clone(),
            patience,
            background,
        };
        let turns = Turns::open(parts, signals, last_end).await?;
        approvals.withdraw_takeovers().await?;
        store.write(|db| connection::records::extend_guards(db)).await?;
        approvals.start_acts().await?;
        workspaces.watch_jobs_again(None).await?;
        for machine in store.read(|db| machine::record::kept_awake(db)).await? {
            drop(machines.wake(&machine));
        }

        Ok(Self {
            archive: Archive {
                store: store.clone(),
                conversations: conversations.clone(),
                recall: recall.clone(),
                files: files.clone(),
                gateway: gateway.clone(),
                machines: machines.clone(),
            },
            overview: Overview {
                store: store.clone(),
                agents: agents.clone(),
                approvals: approvals.clone(),
                machines: machines.clone(),
            },
            sharing: Sharing {
                store: store.clone(),
                conversations: conversations.clone(),
                approvals: approvals.clone(),
                recall: recall.clone(),
                browsers: browsers.clone(),
                gateway: gateway.clone(),
                machines: machines.clone(),
                models: models.clone(),
            },
            skills: Skills {
                store: store.clone(),
                agents: agents.clone(),
                gateway: gateway.clone(),
                machines: machines.clone(),
            },
            threads: Threads { conversations: conversations.clone(), files: files.clone() },
            roster: Roster::new(RosterParts {
                store,
                conversations: conversations.clone(),
                approvals: approvals.clone(),
                recall: recall.clone(),
                files: files.clone(),
                registry: registry.clone(),
                mcp: mcp.clone(),
                harnesses: harnesses.clone(),
                browsers,
                connections,
                gateway,
                machines,
                models,
            }),
            agents,
            approvals,
            conversations,
            files,
            forks,
            harnesses,
            mcp,
            points,
            recall,
            registry,
            schedules,
            turns,
            undo,
            workspaces,
        })
    }
}
