//! Sharing an agent: its people, their limits, and what waits to be confirmed.

use agent::Agent;
use app::sharing::{Credential, PersonSummary, Preview, Sharing};
use auth::Auth;
use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use model::BudgetChanges;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Page, Paging};
use crate::api::routing::{ApiRouter, routes};
use crate::owned::Shared;
use crate::problem::Result;

pub fn routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(list_people))
        .routes(routes!(preview_sharing))
        .routes(routes!(share_agent, unshare_agent))
        .routes(routes!(set_person_limit))
        .routes(routes!(list_suspended, confirm_suspended))
}

/// List an agent's people, its owner first, with what each has spent.
#[utoipa::path(get, path = "/agents/{agent}/people", params(("agent" = String, Path), Paging), responses((status = 200, body = Page<PersonSummary>)))]
async fn list_people(
    State(sharing): State<Sharing>,
    Shared(agent): Shared<Agent>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<PersonSummary>>> {
    Ok(paging.slice(sharing.people(&agent).await?))
}

/// See what someone would see, and what would be suspended, if you shared an agent with them now.
#[utoipa::path(get, path = "/agents/{agent}/sharing-preview", params(("agent" = String, Path)), responses((status = 200, body = Preview)))]
async fn preview_sharing(State(sharing): State<Sharing>, agent: Agent) -> Result<Json<Preview>> {
    Ok(Json(sharing.preview(&agent).await?))
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewShare {
    /// Without it, an agent that has a history is not shared, and the answer is 409.
    pub confirmed: bool,
}

/// Share an agent with a user: all of its conversations, notes and files.
#[utoipa::path(put, path = "/agents/{agent}/people/{user}", params(("agent" = String, Path), ("user" = String, Path)), request_body = NewShare, responses((status = 204)))]
async fn share_agent(
    State(sharing): State<Sharing>,
    State(auth): State<Auth>,
    agent: Agent,
    Path((_, name)): Path<(String, String)>,
    Json(new): Json<NewShare>,
) -> Result<StatusCode> {
    let user = auth.named(name.trim()).await?;
    sharing.share(&agent, &user.id, &user.name, new.confirmed).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Stop sharing an agent with a user, or leave one that is shared with you.
#[utoipa::path(delete, path = "/agents/{agent}/people/{user}", params(("agent" = String, Path), ("user" = String, Path)), responses((status = 204)))]
async fn unshare_agent(
    State(sharing): State<Sharing>,
    State(auth): State<Auth>,
    Shared(agent): Shared<Agent>,
    Path((_, name)): Path<(String, String)>,
) -> Result<StatusCode> {
    unshare(sharing, auth, agent, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn unshare(sharing: Sharing, auth: Auth, agent: Agent, name: &str) -> Result<()> {
    let user = agent.person_named(name)?.id.clone();
    // A task of its own, so that a client that hangs up can't leave that user's streams open.
    let task = base::sys::spawn(async move {
        sharing.unshare(&agent, &user).await?;
        Ok(auth.end_streams_of(&user).await?)
    });
    task.await.map_err(|_| agent::Error::Interrupted)?
}

/// Limit what one of an agent's people may have it spend. A limit that is left out is lifted.
#[utoipa::path(put, path = "/agents/{agent}/people/{user}/limit", params(("agent" = String, Path), ("user" = String, Path)), request_body = BudgetChanges, responses((status = 204)))]
async fn set_person_limit(
    State(sharing): State<Sharing>,
    agent: Agent,
    Path((_, name)): Path<(String, String)>,
    Json(limit): Json<BudgetChanges>,
) -> Result<StatusCode> {
    sharing.set_limit(&agent, &name, limit).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List your connections, profiles, secrets and logins that sharing has suspended for an agent.
#[utoipa::path(get, path = "/agents/{agent}/suspended", params(("agent" = String, Path), Paging), responses((status = 200, body = Page<Credential>)))]
async fn list_suspended(
    State(sharing): State<Sharing>,
    Shared(agent): Shared<Agent>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Credential>>> {
    Ok(paging.slice(sharing.suspended(&agent).await?))
}

/// Confirm one of those, so that the agent can use it for all of its people.
#[utoipa::path(post, path = "/agents/{agent}/suspended", params(("agent" = String, Path)), request_body = Credential, responses((status = 204)))]
async fn confirm_suspended(
    State(sharing): State<Sharing>,
    Shared(agent): Shared<Agent>,
    Json(credential): Json<Credential>,
) -> Result<StatusCode> {
    sharing.settle(&agent, credential, true).await?;
    Ok(StatusCode::NO_CONTENT)
}
