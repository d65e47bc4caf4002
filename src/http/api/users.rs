//! Users, and their sign-in links and tokens.

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Page, Paging};
use crate::auth::{Auth, Role, Token, User};
use crate::http::guard::Admin;
use crate::http::problem::Result;
use crate::http::{PublicUrl, Services};
use crate::ids::Name;
use crate::store::Time;

pub fn routes() -> OpenApiRouter<Services> {
    OpenApiRouter::new()
        .routes(routes!(get_me, change_me))
        .routes(routes!(list_users, add_user))
        .routes(routes!(create_link))
        .routes(routes!(list_tokens, create_token))
        .routes(routes!(revoke_token))
}

/// The user that the token belongs to.
#[utoipa::path(get, path = "/me", responses((status = 200, body = User)))]
async fn get_me(user: User) -> Json<User> {
    Json(user)
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct UserChanges {
    /// An IANA name, such as Europe/Lisbon.
    pub time_zone: Option<String>,
}

/// Change the settings of the user that the token belongs to.
#[utoipa::path(patch, path = "/me", request_body = UserChanges, responses((status = 200, body = User)))]
async fn change_me(State(auth): State<Auth>, user: User, Json(changes): Json<UserChanges>) -> Result<Json<User>> {
    let Some(name) = changes.time_zone else { return Ok(Json(user)) };
    Ok(Json(auth.set_time_zone(user, &name).await?))
}

/// List users. For admins.
#[utoipa::path(get, path = "/users", params(Paging), responses((status = 200, body = Page<User>)))]
async fn list_users(State(auth): State<Auth>, _: Admin, Query(paging): Query<Paging>) -> Result<Json<Page<User>>> {
    Ok(paging.page(auth.users(paging.after(), paging.fetch()).await?))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewUser {
    pub name: Name,
    pub role: Role,
}

/// Add a user. For admins.
#[utoipa::path(post, path = "/users", request_body = NewUser, responses((status = 201, body = User)))]
async fn add_user(
    State(auth): State<Auth>,
    Admin(admin): Admin,
    Json(new): Json<NewUser>,
) -> Result<(StatusCode, Json<User>)> {
    Ok((StatusCode::CREATED, Json(auth.add_user(&admin, new.name, new.role).await?)))
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SignInLink {
    pub url: String,
    /// Can be typed on the sign-in page instead.
    pub code: String,
    pub expires_at: Time,
}

/// Make a link that signs one browser in as you.
#[utoipa::path(post, path = "/links", responses((status = 201, body = SignInLink)))]
async fn create_link(
    State(auth): State<Auth>,
    State(public_url): State<PublicUrl>,
    user: User,
) -> Result<(StatusCode, Json<SignInLink>)> {
    let link = auth.create_link(&user, Time::now()).await?;
    Ok((
        StatusCode::CREATED,
        Json(SignInLink { url: public_url.sign_in_link(&link.secret), code: link.code, expires_at: link.expires_at }),
    ))
}

/// List your tokens.
#[utoipa::path(get, path = "/tokens", params(Paging), responses((status = 200, body = Page<Token>)))]
async fn list_tokens(State(auth): State<Auth>, user: User, Query(paging): Query<Paging>) -> Result<Json<Page<Token>>> {
    Ok(paging.page(auth.tokens(&user, paging.after(), paging.fetch()).await?))
}

/// Make a token.
#[utoipa::path(post, path = "/tokens", responses((status = 201, body = Token)))]
async fn create_token(State(auth): State<Auth>, user: User) -> Result<(StatusCode, Json<Token>)> {
    Ok((StatusCode::CREATED, Json(auth.create_token(&user).await?)))
}

/// Revoke a token, by its id.
#[utoipa::path(delete, path = "/tokens/{token}", params(("token" = String, Path)), responses((status = 204)))]
async fn revoke_token(State(auth): State<Auth>, user: User, Path(id): Path<String>) -> Result<StatusCode> {
    auth.revoke_token(&user, &id).await?;
    Ok(StatusCode::NO_CONTENT)
}
