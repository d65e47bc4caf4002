//! Agents.

use std::collections::BTreeMap;

use agent::{Agent, Agents, BUILTIN, Changes, Permission, RepositoryUrl, Settings};
use app::Roster;
use auth::User;
use axum::Json;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use base::ids::{AgentId, Name};
use machine::Machines;
use model::{ModelRef, Models, UsageTotals};
use serde::{Deserialize, Serialize};
use store::Time;
use tool::Registry;
use tool::workspace::Workspaces;
use tool::workspace::work_tree::WorkTree;
use utoipa::ToSchema;

use super::{Page, Paging};
use crate::api::routing::{ApiRouter, routes};
use crate::owned::Shared;
use crate::problem::{Problem, Result};

pub fn routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(list_agents, create_agent))
        .routes(routes!(get_agent, update_agent, delete_agent))
        .routes(routes!(get_usage))
        .routes(routes!(get_changes))
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Agent)]
pub struct AgentView {
    pub id: AgentId,
    pub name: Name,
    /// Its owner, and then those whom it is shared with.
    #[serde(default)]
    pub people: Vec<Name>,
    pub model: Option<ModelRef>,
    pub instructions: String,
    pub machine: machine::Settings,
    pub machine_state: machine::State,
    pub tools: BTreeMap<String, Permission>,
    /// That programs in its machine may call, besides its own.
    pub allowed_models: Vec<ModelRef>,
    #[serde(flatten)]
    pub settings: Settings,
    /// `builtin`, or an installed harness's name.
    pub harness: String,
    pub repository: Option<RepositoryUrl>,
    pub created_at: Time,
}

pub(super) async fn view(machines: &Machines, registry: &Registry, agent: Agent) -> Result<AgentView> {
    let status = machines.status(&agent.machine).await?;
    let Agent { id, name, model, instructions, created_at, powers, settings, harness, repository, people, .. } = agent;
    Ok(AgentView {
        id,
        name,
        people: people.into_iter().map(|person| person.name).collect(),
        model,
        instructions,
        machine: status.settings,
        machine_state: status.state,
        tools: registry.permissions(&powers),
        allowed_models: powers.models,
        settings,
        harness: harness.map_or(BUILTIN.to_owned(), |name| name.to_string()),
        repository,
        created_at,
    })
}

/// List your agents, and those that are shared with you, by name.
#[utoipa::path(get, path = "/agents", params(Paging), responses((status = 200, body = Page<AgentView>)))]
async fn list_agents(
    State(agents): State<Agents>,
    State(machines): State<Machines>,
    State(registry): State<Registry>,
    user: User,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<AgentView>>> {
    let views = agents
        .list(&user.id, paging.after(), paging.fetch())
        .await?
        .into_iter()
        .map(|agent| view(&machines, &registry, agent));
    Ok(paging.page(futures_util::future::try_join_all(views).await?))
}

/// Create an agent.
#[utoipa::path(post, path = "/agents", request_body = Changes, responses((status = 201, body = AgentView)))]
async fn create_agent(
    State(roster): State<Roster>,
    State(machines): State<Machines>,
    State(registry): State<Registry>,
    user: User,
    Json(mut new): Json<Changes>,
) -> Result<(StatusCode, Json<AgentView>)> {
    let name = new.name.take().ok_or_else(|| Problem::invalid("an agent needs a name"))?;
    Ok((StatusCode::CREATED, Json(view(&machines, &registry, roster.create(&user.id, name, new).await?).await?)))
}

/// Get an agent.
#[utoipa::path(get, path = "/agents/{agent}", params(("agent" = String, Path)), responses((status = 200, body = AgentView)))]
async fn get_agent(
    State(machines): State<Machines>,
    State(registry): State<Registry>,
    Shared(agent): Shared<Agent>,
) -> Result<Json<AgentView>> {
    view(&machines, &registry, agent).await.map(Json)
}

/// Change an agent. Giving it a model starts the messages that waited for one.
#[utoipa::path(patch, path = "/agents/{agent}", params(("agent" = String, Path)), request_body = Changes, responses((status = 200, body = AgentView)))]
async fn update_agent(
    State(roster): State<Roster>,
    State(machines): State<Machines>,
    State(registry): State<Registry>,
    agent: Agent,
    Json(changes): Json<Changes>,
) -> Result<Json<AgentView>> {
    view(&machines, &registry, roster.update(agent, changes).await?).await.map(Json)
}

/// Delete an agent, with its conversations and its disks.
#[utoipa::path(delete, path = "/agents/{agent}", params(("agent" = String, Path)), responses((status = 204)))]
async fn delete_agent(State(roster): State<Roster>, agent: Agent) -> Result<StatusCode> {
    roster.delete(agent).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The model calls and tokens that an agent has used.
#[utoipa::path(get, path = "/agents/{agent}/usage", params(("agent" = String, Path)), responses((status = 200, body = UsageTotals)))]
async fn get_usage(State(models): State<Models>, agent: Agent) -> Result<Json<UsageTotals>> {
    Ok(Json(models.usage(&agent.account()).await?))
}

/// What has changed in `/workspace` since the last commit there. It wakes the machine.
#[utoipa::path(get, path = "/agents/{agent}/changes", params(("agent" = String, Path)), responses((status = 200, body = WorkTree)))]
async fn get_changes(State(workspaces): State<Workspaces>, Shared(agent): Shared<Agent>) -> Result<Json<WorkTree>> {
    Ok(Json(workspaces.work_tree(&agent).await?))
}
