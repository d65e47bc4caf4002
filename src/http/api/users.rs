//! Users, and their invitations, sign-in links and tokens.

use admin::Console;
use agent::Agents;
use app::Roster;
use auth::{Auth, Invitation, Link, Role, Standing, Token, User};
use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use base::ids::Name;
use model::Models;
use serde::{Deserialize, Serialize};
use store::Time;
use utoipa::{IntoParams, ToSchema};

use super::{Page, Paging};
use crate::api::routing::{ApiRouter, routes};
use crate::entrance::Entrance;
use crate::guard::Admin;
use crate::problem::Result;

pub fn routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(get_me, change_me))
        .routes(routes!(list_users, add_user))
        .routes(routes!(change_user, delete_user))
        .routes(routes!(invite))
        .routes(routes!(cancel_invitation))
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

/// Change a user's role or their limit, or disable them. For admins.
#[utoipa::path(patch, path = "/users/{user}", params(("user" = String, Path)), request_body = Standing, responses((status = 200, body = User)))]
async fn change_user(
    State(console): State<Console>,
    Admin(admin): Admin,
    Path(name): Path<String>,
    Json(standing): Json<Standing>,
) -> Result<Json<User>> {
    Ok(Json(console.set_standing(&admin, &name, standing).await?))
}

/// Delete a user, with their agents and all else of theirs. For admins.
#[utoipa::path(delete, path = "/users/{user}", params(("user" = String, Path)), responses((status = 204)))]
async fn delete_user(
    State(console): State<Console>,
    Admin(admin): Admin,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    console.delete_user(&admin, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SignInLink {
    /// Whose account it signs in to.
    pub user: Name,
    pub url: String,
    /// Can be typed on the sign-in page instead.
    pub code: String,
    pub expires_at: Time,
    /// If Ingle has a certificate authority of its own: the page that a new phone must see first.
    pub trust_url: Option<String>,
}

impl SignInLink {
    pub fn new(entrance: &Entrance, link: Link) -> Self {
        Self {
            trust_url: entrance.trust_url(),
            url: entrance.public_url.sign_in_link(&link.secret),
            user: link.user,
            code: link.code,
            expires_at: link.expires_at,
        }
    }
}

/// Add a member with a first agent, and make the link that lets them in within a week. For admins.
#[utoipa::path(post, path = "/invitations", request_body = Invitation, responses((status = 201, body = SignInLink)))]
async fn invite(
    State(auth): State<Auth>,
    State(models): State<Models>,
    State(roster): State<Roster>,
    State(agents): State<Agents>,
    State(entrance): State<Entrance>,
    Admin(admin): Admin,
    Json(invitation): Json<Invitation>,
) -> Result<(StatusCode, Json<SignInLink>)> {
    let link = auth.invite(&admin, invitation, &models, &agents, &roster).await?;
    Ok((StatusCode::CREATED, Json(SignInLink::new(&entrance, link))))
}

/// End the link of someone who has yet to come in. For admins.
#[utoipa::path(delete, path = "/invitations/{user}", params(("user" = String, Path)), responses((status = 204)))]
async fn cancel_invitation(
    State(auth): State<Auth>,
    Admin(admin): Admin,
    Path(name): Path<String>,
) -> Result<StatusCode> {
    auth.cancel_invitation(&admin, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Make a link that signs one browser in as you.
#[utoipa::path(post, path = "/links", responses((status = 201, body = SignInLink)))]
async fn create_link(
    State(auth): State<Auth>,
    State(entrance): State<Entrance>,
    user: User,
) -> Result<(StatusCode, Json<SignInLink>)> {
    let link = auth.create_link(&user, Time::now()).await?;
    Ok((StatusCode::CREATED, Json(SignInLink::new(&entrance, link))))
}

/// List your tokens.
#[utoipa::path(get, path = "/tokens", params(Paging), responses((status = 200, body = Page<Token>)))]
async fn list_tokens(State(auth): State<Auth>, user: User, Query(paging): Query<Paging>) -> Result<Json<Page<Token>>> {
    Ok(paging.page(auth.tokens(&user, paging.after(), paging.fetch()).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Purpose {
    /// What it is for.
    name: Option<String>,
}

/// Make a token.
#[utoipa::path(post, path = "/tokens", params(Purpose), responses((status = 201, body = Token)))]
async fn create_token(
    State(auth): State<Auth>,
    user: User,
    Query(purpose): Query<Purpose>,
) -> Result<(StatusCode, Json<Token>)> {
    Ok((StatusCode::CREATED, Json(auth.create_token(&user, &purpose.name.unwrap_or_default()).await?)))
}

/// Revoke a token, by its id, and end its streams.
#[utoipa::path(delete, path = "/tokens/{token}", params(("token" = String, Path)), responses((status = 204)))]
async fn revoke_token(State(auth): State<Auth>, user: User, Path(id): Path<String>) -> Result<StatusCode> {
    auth.revoke_token(&user, &id).await?;
    Ok(StatusCode::NO_CONTENT)
}
