//! Budgets. An agent's is changed with the agent.

use agent::Agent;
use approval::Approvals;
use auth::{Auth, User};
use axum::Json;
use axum::extract::{Path, State};
use model::{BudgetChanges, Holder, Models, Spending};

use crate::api::routing::{ApiRouter, routes};
use crate::guard::Admin;
use crate::problem::Result;

pub fn routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(get_agent_budget))
        .routes(routes!(get_my_budget))
        .routes(routes!(get_user_budget, set_user_budget))
}

/// An agent's budget, and how much of it has gone.
#[utoipa::path(get, path = "/agents/{agent}/budget", params(("agent" = String, Path)), responses((status = 200, body = Spending)))]
async fn get_agent_budget(State(models): State<Models>, agent: Agent) -> Result<Json<Spending>> {
    Ok(Json(models.spending(&agent.owner, Holder::Agent, agent.id.as_str()).await?))
}

/// The budget that all of your agents share.
#[utoipa::path(get, path = "/me/budget", responses((status = 200, body = Spending)))]
async fn get_my_budget(State(models): State<Models>, user: User) -> Result<Json<Spending>> {
    Ok(Json(models.spending(&user.id, Holder::User, user.id.as_str()).await?))
}

/// A user's budget. For admins.
#[utoipa::path(get, path = "/users/{user}/budget", params(("user" = String, Path)), responses((status = 200, body = Spending)))]
async fn get_user_budget(
    State(auth): State<Auth>,
    models: State<Models>,
    _: Admin,
    Path(name): Path<String>,
) -> Result<Json<Spending>> {
    get_my_budget(models, auth.named(&name).await?).await
}

/// Change a user's budget. For admins.
#[utoipa::path(patch, path = "/users/{user}/budget", params(("user" = String, Path)), request_body = BudgetChanges, responses((status = 200, body = Spending)))]
async fn set_user_budget(
    State(auth): State<Auth>,
    State(approvals): State<Approvals>,
    models: State<Models>,
    Admin(admin): Admin,
    Path(name): Path<String>,
    Json(changes): Json<BudgetChanges>,
) -> Result<Json<Spending>> {
    let user = auth.named(&name).await?;
    approvals.set_user_budget(&admin.id, &user.id, changes).await?;
    get_my_budget(models, user).await
}
