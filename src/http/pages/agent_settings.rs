//! Creating an agent, and its settings and machine afterwards.

use std::time::Duration;

use agent::{Agent, Agents, Autonomy, Changes, NewRepository, Start};
use app::Roster;
use askama::Template;
use auth::User;
use axum::extract::{FromRef, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Form, Router};
use conversation::Conversations;
use gateway::Mode;
use machine::{Isolation, Machines};
use model::{Models, UsageTotals};
use serde::Deserialize;
use turn::acp::{Harness, Harnesses, Offers};

use super::model_choice::ModelChoice;
use super::{filled, first_free_name, page, rejected, words};
use crate::Services;
use crate::api::export::export_agent;
use crate::owned::Shared;
use crate::problem::{Problem, Result};
use crate::usual_model::usual_model;

/// A machine that is slow must not hold the page up.
const PAGE_PATIENCE: Duration = Duration::from_secs(3);

pub fn routes() -> Router<Services> {
    Router::new()
        .route("/new-agent", get(new_form).post(create))
        .route("/agents/{agent}/settings", get(settings).post(update))
        .route("/agents/{agent}/machine/wake", post(wake_machine))
        .route("/agents/{agent}/machine/suspend", post(suspend_machine))
        .route("/agents/{agent}/machine/stop", post(stop_machine))
        .route("/agents/{agent}/machine/size", post(resize_machine))
        .route("/agents/{agent}/machine/start", post(start_machine))
        .route("/agents/{agent}/export", get(export_agent))
        .route("/agents/{agent}/delete", post(delete))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    start: Option<Start>,
    name: String,
    model: String,
    /// Typed in, for a model that its provider does not list. It wins over `model`.
    other_model: String,
    instructions: String,
    /// 0 for a machine that is kept awake.
    idle_after_seconds: Option<u32>,
    disposable: Option<bool>,
    system: Option<machine::image::System>,
    egress: Option<Mode>,
    harness: String,
    mode: String,
    autonomy: Option<Autonomy>,
    repository: String,
    repository_token: String,
}

impl Fields {
    fn changes(&self) -> Result<Changes> {
        let model = [&self.other_model, &self.model].into_iter().find(|model| !model.trim().is_empty());
        let url = filled(&self.repository).map(|url| url.parse()).transpose()?;
        Ok(Changes {
            name: Some(self.name.parse()?),
            model: Some(model.map(|model| model.parse()).transpose()?),
            instructions: Some(self.instructions.clone()),
            machine: machine::Changes {
                idle_after_seconds: self.idle_after_seconds.filter(|seconds| *seconds > 0),
                keep_awake: self.idle_after_seconds.map(|seconds| seconds == 0),
                disposable: self.disposable,
                ..machine::Changes::default()
            },
            start: self.start,
            system: self.system,
            egress: self.egress,
            harness: filled(&self.harness).map(|name| name.parse()).transpose()?,
            mode: filled(&self.mode).map(Some),
            autonomy: self.autonomy,
            repository: url.map(|url| NewRepository { url, token: filled(&self.repository_token) }),
            ..Changes::default()
        })
    }
}

/// The form that both screens share.
struct AgentForm {
    fields: Fields,
    choice: ModelChoice,
    error: Option<String>,
}

impl AgentForm {
    async fn new(models: &Models, user: &User, fields: Fields, error: Option<String>) -> Result<Self> {
        Ok(Self { choice: ModelChoice::new(models, user, &fields.model, &fields.other_model).await?, fields, error })
    }
}

#[derive(Template)]
#[template(path = "new_agent.html")]
struct New {
    form: AgentForm,
    harnesses: Vec<Harness>,
    is_admin: bool,
}

const STARTS: [(Start, &str, &str, &str); 4] = [
    (Start::Personal, "personal", "A personal assistant", "Mail, appointments, reminders and research"),
    (
        Start::Household,
        "household",
        "A household’s assistant",
        "School dates, shopping, meals and bills, for all of you",
    ),
    (Start::Coder, "coder", "A coder", "Works in your repositories, and runs the tests"),
    (Start::Blank, "blank", "Blank", "You write its instructions"),
];

impl New {
    /// Whether the fields that most people leave alone are in use.
    fn has_more_options(&self) -> bool {
        self.form.error.is_some() || !self.form.fields.harness.is_empty()
    }

    async fn with(harnesses: &Harnesses, user: &User, form: AgentForm) -> Result<Self> {
        let harnesses = harnesses.list().await?.into_iter().filter(Harness::is_usable).collect();
        Ok(Self { form, harnesses, is_admin: user.is_admin() })
    }
}

async fn new_form(
    State(agents): State<Agents>,
    State(harnesses): State<Harnesses>,
    State(models): State<Models>,
    user: User,
    Query(fields): Query<Fields>,
) -> Result<Response> {
    // Only the model and the harness can be suggested by a link: instructions from one would be somebody else's.
    let model = match filled(&fields.model) {
        Some(suggested) => suggested,
        None => usual_model(&models, &agents, &user.id).await?.map(|model| model.to_string()).unwrap_or_default(),
    };
    let choice = ModelChoice::new(&models, &user, &model, "").await?;
    let taken = agents.list(&user.id, 0, u32::MAX).await?;
    let numbered = (2..).map(|count| format!("Assistant {count}"));
    let names = ["Assistant", "Scout", "Tinker", "Quill"].map(str::to_owned).into_iter().chain(numbered);
    let name = first_free_name(names, taken.iter().map(|agent| &agent.name).collect());
    let start = Some(if fields.harness.is_empty() { Start::Personal } else { Start::Coder });
    let fields = Fields { start, name, harness: fields.harness, ..Fields::default() };
    page(&New::with(&harnesses, &user, AgentForm { fields, choice, error: None }).await?)
}

async fn create(
    State(conversations): State<Conversations>,
    State(roster): State<Roster>,
    State(harnesses): State<Harnesses>,
    State(models): State<Models>,
    user: User,
    Form(fields): Form<Fields>,
) -> Result<Response> {
    let create = async { Ok::<_, Problem>(roster.create(&user.id, fields.name.parse()?, fields.changes()?).await?) };
    match create.await {
        Ok(agent) => {
            let clone = conversations.list(&agent, None, 0, 1).await?.pop();
            let next = clone.map_or_else(|| words::agent_url(&agent.name), |clone| words::conversation_url(&clone.id));
            Ok(Redirect::to(&next).into_response())
        }
        Err(problem) => {
            let form = AgentForm::new(&models, &user, fields, Some(problem.detail)).await?;
            rejected(problem.status, &New::with(&harnesses, &user, form).await?)
        }
    }
}

#[derive(Template)]
#[template(path = "agent_settings.html")]
struct Settings {
    agent: Agent,
    form: AgentForm,
    machine: machine::Status,
    last_start: Option<machine::Timing>,
    size_error: Option<String>,
    isolation: Isolation,
    usage: UsageTotals,
    offers: Option<Offers>,
}

/// The path, the name and the summary of a page.
type Row = (&'static str, &'static str, &'static str);

/// The other pages of settings, by what a person has come to do.
const SECTIONS: [(&str, &[Row]); 3] = [
    (
        "Give it access",
        &[
            ("connections", "Connections", "Your mail, calendar, keys and folders"),
            ("browser", "Browser", "Sites that it uses as you"),
            ("secrets", "Secrets", "Keys that it uses and never sees"),
            ("mcp", "MCP servers", "The tools of other services"),
            ("people", "People", "Share it with your household"),
        ],
    ),
    (
        "Teach it",
        &[
            ("memory", "Memory", "What it knows, and how that has changed"),
            ("skills", "Skills", "How it does kinds of task"),
            ("schedules", "Schedules", "What it does without being asked"),
        ],
    ),
    (
        "Set its limits",
        &[
            ("budget", "Budget and limits", "What it may spend, and its fallback model"),
            ("network", "Network", "Where it may connect, and where it has"),
            ("tools", "Tools", "What it must ask you about first"),
        ],
    ),
];

/// What the page of settings is made from.
struct Sources {
    roster: Roster,
    conversations: Conversations,
    harnesses: Harnesses,
    machines: Machines,
    models: Models,
}

impl FromRef<Services> for Sources {
    fn from_ref(all: &Services) -> Self {
        Self {
            roster: all.roster.clone(),
            conversations: all.conversations.clone(),
            harnesses: all.harnesses.clone(),
            machines: all.machines.clone(),
            models: all.models.clone(),
        }
    }
}

impl Settings {
    async fn new(Sources { harnesses, machines, models, .. }: &Sources, agent: Agent, form: AgentForm) -> Result<Self> {
        let offers = harnesses.offers(&agent).await?;
        let (machine, usage) = (machines.status(&agent.machine).await?, models.usage(&agent.account()).await?);
        let last_start = machines.last_start(&agent.machine).await?;
        Ok(Self { agent, form, machine, last_start, size_error: None, isolation: machines.isolation(), usage, offers })
    }

    async fn as_stored(sources: &Sources, user: &User, agent: Agent) -> Result<Self> {
        let model = agent.model.as_ref().map(ToString::to_string).unwrap_or_default();
        let fields = Fields {
            name: agent.name.to_string(),
            model,
            instructions: agent.instructions.clone(),
            ..Fields::default()
        };
        Self::new(sources, agent, AgentForm::new(&sources.models, user, fields, None).await?).await
    }

    fn disk_gib(&self) -> f64 {
        f64::from(self.machine.settings.disk_mib) / 1024.0
    }

    /// Each in seconds and in words, and whether it is the present one.
    fn idle_choices(&self) -> Vec<(u32, String, bool)> {
        let settings = &self.machine.settings;
        let present = self.form.fields.idle_after_seconds.unwrap_or(if settings.keep_awake {
            0
        } else {
            settings.idle_after_seconds
        });
        let spans = std::collections::BTreeSet::from([60, 300, 1800, 7200, 86_400, settings.idle_after_seconds]);
        let choices = spans
            .into_iter()
            .map(|seconds| (seconds, format!("After {} idle", words::span(seconds))))
            .chain([(0, "Never".to_owned())]);
        choices.map(|(seconds, label)| (seconds, label, seconds == present)).collect()
    }
}

async fn settings(State(sources): State<Sources>, user: User, agent: Agent) -> Result<Response> {
    page(&Settings::as_stored(&sources, &user, agent).await?)
}

#[derive(Deserialize)]
struct Size {
    vcpus: u32,
    memory_mib: u32,
    disk_gib: f64,
    processes: u32,
    services: Option<bool>,
}

async fn resize_machine(
    State(sources): State<Sources>,
    user: User,
    agent: Agent,
    Form(size): Form<Size>,
) -> Result<Response> {
    let machine = machine::Changes {
        vcpus: Some(size.vcpus),
        memory_mib: Some(size.memory_mib),
        disk_mib: Some((size.disk_gib * 1024.0).round() as u32),
        processes: Some(size.processes),
        services: size.services,
        ..machine::Changes::default()
    };
    match sources.roster.update(agent.clone(), Changes { machine, ..Changes::default() }).await.map_err(Problem::from) {
        Ok(agent) => Ok(back_to_machine(&agent).into_response()),
        Err(Problem { status, detail }) => {
            let stored = Settings::as_stored(&sources, &user, agent).await?;
            rejected(status, &Settings { size_error: Some(detail), ..stored })
        }
    }
}

async fn update(
    State(sources): State<Sources>,
    user: User,
    agent: Agent,
    Form(fields): Form<Fields>,
) -> Result<Response> {
    let latest = sources.conversations.list(&agent, Some(false), 0, 1).await?.pop();
    let wants_a_model = latest.filter(|latest| agent.model.is_none() && latest.state == conversation::State::Waiting);
    let update = async { Ok::<_, Problem>(sources.roster.update(agent.clone(), fields.changes()?).await?) };
    match update.await {
        Ok(agent) => {
            let next =
                wants_a_model.map_or_else(|| words::agent_url(&agent.name), |it| words::conversation_url(&it.id));
            Ok(Redirect::to(&next).into_response())
        }
        Err(problem) => {
            let form = AgentForm::new(&sources.models, &user, fields, Some(problem.detail)).await?;
            rejected(problem.status, &Settings::new(&sources, agent, form).await?)
        }
    }
}

/// The composer asks for this when the user starts to type, so that the machine is up before the message is sent.
async fn wake_machine(
    State(machines): State<Machines>,
    State(recall): State<recall::Recall>,
    Shared(agent): Shared<Agent>,
) -> StatusCode {
    recall.memories().meaning().warm_up();
    drop(machines.wake(&agent.machine));
    StatusCode::ACCEPTED
}

/// If it fails, the page says why.
async fn start_machine(State(machines): State<Machines>, agent: Agent) -> Redirect {
    let _ = tokio::time::timeout(PAGE_PATIENCE, machines.start(&agent.machine)).await;
    back_to_machine(&agent)
}

async fn suspend_machine(State(machines): State<Machines>, agent: Agent) -> Redirect {
    machines.suspend(&agent.machine).await;
    back_to_machine(&agent)
}

async fn stop_machine(State(machines): State<Machines>, agent: Agent) -> Redirect {
    machines.stop(&agent.machine).await;
    back_to_machine(&agent)
}

fn back_to_machine(agent: &Agent) -> Redirect {
    Redirect::to(&format!("{}/settings#machine", words::agent_url(&agent.name)))
}

async fn delete(State(roster): State<Roster>, agent: Agent) -> Result<Redirect> {
    roster.delete(agent).await?;
    Ok(Redirect::to("/"))
}
