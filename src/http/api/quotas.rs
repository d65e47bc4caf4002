//! Quotas: the most that a user's machines may have between them.

use admin::{Console, QuotaChanges, QuotaReport};
use auth::{Auth, User};
use axum::Json;
use axum::extract::{Path, State};

use crate::api::routing::{ApiRouter, routes};
use crate::guard::Admin;
use crate::problem::Result;

pub fn routes() -> ApiRouter {
    ApiRouter::new().routes(routes!(get_my_quota)).routes(routes!(get_user_quota, set_user_quota))
}

/// The memory, disk and processes that your machines may have between them, and what they have now.
#[utoipa::path(get, path = "/me/quota", responses((status = 200, body = QuotaReport)))]
async fn get_my_quota(State(console): State<Console>, user: User) -> Result<Json<QuotaReport>> {
    Ok(Json(console.quota(&user).await?))
}

/// A user's quota. For admins.
#[utoipa::path(get, path = "/users/{user}/quota", params(("user" = String, Path)), responses((status = 200, body = QuotaReport)))]
async fn get_user_quota(
    State(auth): State<Auth>,
    State(console): State<Console>,
    _: Admin,
    Path(name): Path<String>,
) -> Result<Json<QuotaReport>> {
    Ok(Json(console.quota(&auth.named(&name).await?).await?))
}

/// Change a user's quota. Their running machines that no longer fit are put to sleep. For admins.
#[utoipa::path(patch, path = "/users/{user}/quota", params(("user" = String, Path)), request_body = QuotaChanges, responses((status = 200, body = QuotaReport)))]
async fn set_user_quota(
    State(auth): State<Auth>,
    State(console): State<Console>,
    Admin(admin): Admin,
    Path(name): Path<String>,
    Json(changes): Json<QuotaChanges>,
) -> Result<Json<QuotaReport>> {
    Ok(Json(console.set_quota(&admin, &auth.named(&name).await?, changes).await?))
}
