//! A user's devices and passkeys. Only a browser can add either.

use auth::{Auth, Device, Passkey, User};
use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use base::ids::Name;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Page, Paging};
use crate::api::routing::{ApiRouter, routes};
use crate::problem::Result;

pub fn routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(list_devices))
        .routes(routes!(rename_device, revoke_device))
        .routes(routes!(list_passkeys))
        .routes(routes!(remove_passkey))
}

/// List the browsers that are signed in as you.
#[utoipa::path(get, path = "/devices", params(Paging), responses((status = 200, body = Page<Device>)))]
async fn list_devices(
    State(auth): State<Auth>,
    user: User,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Device>>> {
    Ok(paging.slice(auth.devices(&user).await?))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DeviceChanges {
    pub name: Name,
}

/// Give a browser a name that you know it by.
#[utoipa::path(patch, path = "/devices/{device}", params(("device" = String, Path)), request_body = DeviceChanges, responses((status = 204)))]
async fn rename_device(
    State(auth): State<Auth>,
    user: User,
    Path(id): Path<String>,
    Json(changes): Json<DeviceChanges>,
) -> Result<StatusCode> {
    auth.rename_device(&user, &id, changes.name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Sign a browser out, and end its streams and its pushes. Its passkey still works.
#[utoipa::path(delete, path = "/devices/{device}", params(("device" = String, Path)), responses((status = 204)))]
async fn revoke_device(State(auth): State<Auth>, user: User, Path(id): Path<String>) -> Result<StatusCode> {
    auth.revoke_device(&user, &id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List your passkeys.
#[utoipa::path(get, path = "/passkeys", params(Paging), responses((status = 200, body = Page<Passkey>)))]
async fn list_passkeys(
    State(auth): State<Auth>,
    user: User,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Passkey>>> {
    Ok(paging.slice(auth.passkeys(&user).await?))
}

/// Remove a passkey, and sign out the browsers that it let in.
#[utoipa::path(delete, path = "/passkeys/{passkey}", params(("passkey" = String, Path)), responses((status = 204)))]
async fn remove_passkey(State(auth): State<Auth>, user: User, Path(id): Path<String>) -> Result<StatusCode> {
    auth.remove_passkey(&user, &id, None).await?;
    Ok(StatusCode::NO_CONTENT)
}
