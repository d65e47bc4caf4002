//! Model providers. Only admins change them, because a provider's address may be a private one.

use auth::{Auth, User};
use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use model::{ListedModel, Models, NewProvider, Provider, ProviderChanges};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Page, Paging};
use crate::api::routing::{ApiRouter, routes};
use crate::guard::Admin;
use crate::problem::Result;

pub fn routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(list_providers, add_provider))
        .routes(routes!(update_provider, remove_provider))
        .routes(routes!(list_models))
        .routes(routes!(test_provider))
        .routes(routes!(grant_provider, withhold_provider))
}

/// List the providers that you may use.
#[utoipa::path(get, path = "/providers", params(Paging), responses((status = 200, body = Page<Provider>)))]
async fn list_providers(
    State(models): State<Models>,
    user: User,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Provider>>> {
    Ok(paging.slice(models.providers(&user.id).await?))
}

/// Add a provider, without testing it.
#[utoipa::path(post, path = "/providers", request_body = NewProvider, responses((status = 201, body = Provider)))]
async fn add_provider(
    State(models): State<Models>,
    Admin(admin): Admin,
    Json(new): Json<NewProvider>,
) -> Result<(StatusCode, Json<Provider>)> {
    Ok((StatusCode::CREATED, Json(models.add_provider(&admin.id, new).await?)))
}

/// Replace a provider's key, address or extra headers.
#[utoipa::path(patch, path = "/providers/{provider}", params(("provider" = String, Path)), request_body = ProviderChanges, responses((status = 200, body = Provider)))]
async fn update_provider(
    State(models): State<Models>,
    Admin(admin): Admin,
    Path(name): Path<String>,
    Json(changes): Json<ProviderChanges>,
) -> Result<Json<Provider>> {
    Ok(Json(models.update_provider(&admin.id, &name, changes).await?))
}

/// Remove a provider and its key.
#[utoipa::path(delete, path = "/providers/{provider}", params(("provider" = String, Path)), responses((status = 204)))]
async fn remove_provider(
    State(models): State<Models>,
    Admin(admin): Admin,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    models.remove_provider(&admin.id, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Ask a provider for the names of its models. The best for an agent come first.
#[utoipa::path(get, path = "/providers/{provider}/models", params(("provider" = String, Path), Paging), responses((status = 200, body = Page<String>)))]
async fn list_models(
    State(models): State<Models>,
    user: User,
    Path(name): Path<String>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<String>>> {
    Ok(paging.slice(names(&models.list(&user.id, &name).await?)))
}

fn names(listed: &[ListedModel]) -> Vec<String> {
    listed.iter().map(|model| model.name.clone()).collect()
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Tested {
    pub models: Vec<String>,
}

/// Test a provider's address and key. It uses no tokens.
#[utoipa::path(post, path = "/providers/{provider}/test", params(("provider" = String, Path)), responses((status = 200, body = Tested)))]
async fn test_provider(
    State(models): State<Models>,
    Admin(admin): Admin,
    Path(name): Path<String>,
) -> Result<Json<Tested>> {
    Ok(Json(Tested { models: names(&models.test_provider(&admin.id, &name).await?) }))
}

/// Let a member's agents use a provider.
#[utoipa::path(put, path = "/providers/{provider}/grants/{user}", params(("provider" = String, Path), ("user" = String, Path)), responses((status = 204)))]
async fn grant_provider(
    State(models): State<Models>,
    State(auth): State<Auth>,
    Admin(admin): Admin,
    Path((name, member)): Path<(String, String)>,
) -> Result<StatusCode> {
    models.grant(&admin.id, &name, &auth.named(&member).await?.id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Take a grant back.
#[utoipa::path(delete, path = "/providers/{provider}/grants/{user}", params(("provider" = String, Path), ("user" = String, Path)), responses((status = 204)))]
async fn withhold_provider(
    State(models): State<Models>,
    State(auth): State<Auth>,
    Admin(admin): Admin,
    Path((name, member)): Path<(String, String)>,
) -> Result<StatusCode> {
    models.withhold(&admin.id, &name, &auth.named(&member).await?.id).await?;
    Ok(StatusCode::NO_CONTENT)
}
