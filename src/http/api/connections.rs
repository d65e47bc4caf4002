//! A user's connections, and their grants. No route gives a password, a key or a token back.

use agent::{Agent, Agents};
use auth::{Auth, User};
use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use base::ids::Name;
use connection::grants::Allowance;
use connection::{Asker, Connection, Connections, Kind, NewConnection, Service, SignIn};
use gateway::Level;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use store::Time;
use utoipa::ToSchema;

use super::{Page, Paging};
use crate::api::routing::{ApiRouter, routes};
use crate::owned::Shared;
use crate::problem::{Problem, Result};

pub fn routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(list_connections, add_connection))
        .routes(routes!(get_connection, remove_connection))
        .routes(routes!(check_connection))
        .routes(routes!(mend_connection))
        .routes(routes!(trust_host_keys))
        .routes(routes!(grant_connection, ungrant_connection))
        .routes(routes!(remove_allowance))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Connection)]
pub struct ConnectionBody {
    pub name: Name,
    pub kind: Kind,
    /// Which account, host or folder it is, in words.
    pub account: String,
    pub settings: Service,
    pub uses_oauth: bool,
    /// Why it can't be used until you have mended it.
    pub failure: Option<String>,
    /// The sign-in that is under way, if one is.
    pub sign_in: Option<SignIn>,
    pub grants: Vec<GrantBody>,
    pub created_at: Time,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = ConnectionGrant)]
pub struct GrantBody {
    pub agent: Name,
    pub level: Level,
    /// What it may do unasked at `ask`.
    pub allowances: Vec<Allowance>,
}

impl ConnectionBody {
    /// `agents` are its owner's.
    pub async fn of(connections: &Connections, connection: &Connection, agents: &[Agent]) -> Result<Self> {
        let mut grants = Vec::new();
        for agent in agents {
            let Some(level) = connection.level_of(&agent.machine) else { continue };
            let allowances = connections.allowances(connection, &agent.machine).await?;
            grants.push(GrantBody { agent: agent.name.clone(), level, allowances });
        }
        Ok(Self {
            name: connection.name.clone(),
            kind: connection.kind(),
            account: connection.settings.service.words(),
            settings: connection.settings.service.clone(),
            uses_oauth: connection.settings.oauth.is_some(),
            failure: connection.failure.clone(),
            sign_in: connections.sign_in_of(connection),
            grants,
            created_at: connection.created_at,
        })
    }

    pub async fn all(connections: &Connections, agents: &Agents, user: &User) -> Result<Vec<Self>> {
        let agents = agents.list(&user.id, 0, u32::MAX).await?;
        let mut all = Vec::new();
        for connection in connections.list(&user.id).await? {
            all.push(Self::of(connections, &connection, &agents).await?);
        }
        Ok(all)
    }

    /// As it is stored now.
    pub async fn look_up(connections: &Connections, agents: &Agents, connection: &Connection) -> Result<Json<Self>> {
        let agents = agents.list(&connection.owner, 0, u32::MAX).await?;
        Ok(Json(Self::of(connections, &connections.reload(connection).await?, &agents).await?))
    }
}

/// Adds it for the asker, or for the user whom an admin offers a folder to.
pub async fn add(connections: &Connections, auth: &Auth, user: &User, new: NewConnection) -> Result<Connection> {
    let name = new.name.clone().ok_or_else(|| Problem::invalid("give the connection a name"))?;
    let owner = match &new.owner {
        Some(owner) if user.is_admin() => auth.named(owner).await?.id,
        _ => user.id.clone(),
    };
    Ok(connections.add(&owner, name, new, if user.is_admin() { Asker::Admin } else { Asker::Member }).await?)
}

/// List your connections, by name.
#[utoipa::path(get, path = "/connections", params(Paging), responses((status = 200, body = Page<ConnectionBody>)))]
async fn list_connections(
    State(connections): State<Connections>,
    State(agents): State<Agents>,
    user: User,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<ConnectionBody>>> {
    Ok(paging.slice(ConnectionBody::all(&connections, &agents, &user).await?))
}

/// Add a connection. It is stored only if it works, or if its `failure` names your next step: to sign in, or to install its key.
#[utoipa::path(post, path = "/connections", request_body = NewConnection, responses((status = 201, body = ConnectionBody)))]
async fn add_connection(
    State(connections): State<Connections>,
    State(auth): State<Auth>,
    user: User,
    Json(new): Json<NewConnection>,
) -> Result<(StatusCode, Json<ConnectionBody>)> {
    let connection = add(&connections, &auth, &user, new).await?;
    Ok((StatusCode::CREATED, Json(ConnectionBody::of(&connections, &connection, &[]).await?)))
}

/// Get a connection.
#[utoipa::path(get, path = "/connections/{connection}", params(("connection" = String, Path)), responses((status = 200, body = ConnectionBody)))]
async fn get_connection(
    State(connections): State<Connections>,
    State(agents): State<Agents>,
    connection: Connection,
) -> Result<Json<ConnectionBody>> {
    ConnectionBody::look_up(&connections, &agents, &connection).await
}

/// Remove a connection, with its secrets, its grants and its history. Nothing changes at its service.
#[utoipa::path(delete, path = "/connections/{connection}", params(("connection" = String, Path)), responses((status = 204)))]
async fn remove_connection(State(connections): State<Connections>, connection: Connection) -> Result<StatusCode> {
    connections.remove(&connection).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = ConnectionCheck)]
pub struct Checked {
    /// What was found, in a sentence.
    pub found: String,
}

/// Try a connection. One that had stopped working can be used again if it works now.
#[utoipa::path(post, path = "/connections/{connection}/check", params(("connection" = String, Path)), responses((status = 200, body = Checked)))]
async fn check_connection(State(connections): State<Connections>, connection: Connection) -> Result<Json<Checked>> {
    Ok(Json(Checked { found: connections.check(&connection).await? }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = NewConnectionSecret)]
struct NewSecret {
    #[schema(value_type = String)]
    secret: SecretString,
}

/// Replace its password, its ICS address or its OAuth client's secret. The old one stays if the new one does not work.
#[utoipa::path(put, path = "/connections/{connection}/secret", params(("connection" = String, Path)), request_body = NewSecret, responses((status = 200, body = Checked)))]
async fn mend_connection(
    State(connections): State<Connections>,
    connection: Connection,
    Json(new): Json<NewSecret>,
) -> Result<Json<Checked>> {
    Ok(Json(Checked { found: connections.mend(&connection, &new.secret).await? }))
}

/// For an SSH host that has been set up anew: take the keys that its hosts show now as theirs.
#[utoipa::path(post, path = "/connections/{connection}/host-keys", params(("connection" = String, Path)), responses((status = 200, body = Checked)))]
async fn trust_host_keys(State(connections): State<Connections>, connection: Connection) -> Result<Json<Checked>> {
    Ok(Json(Checked { found: connections.trust_new_host_keys(&connection).await? }))
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[schema(as = NewConnectionGrant)]
pub struct NewGrant {
    pub level: Level,
}

/// Grant a connection to an agent, at `ask` unless you say otherwise. A new level drops what was allowed for good.
#[utoipa::path(put, path = "/connections/{connection}/grants/{agent}", params(("connection" = String, Path), ("agent" = String, Path)), request_body = NewGrant, responses((status = 200, body = ConnectionBody)))]
async fn grant_connection(
    State(connections): State<Connections>,
    State(agents): State<Agents>,
    connection: Connection,
    Shared(agent): Shared<Agent>,
    Json(new): Json<NewGrant>,
) -> Result<Json<ConnectionBody>> {
    connections.grant(&connection, &agent.machine, new.level).await?;
    ConnectionBody::look_up(&connections, &agents, &connection).await
}

/// Take a connection from an agent. Its open questions are refused, and its SSH sessions end.
#[utoipa::path(delete, path = "/connections/{connection}/grants/{agent}", params(("connection" = String, Path), ("agent" = String, Path)), responses((status = 204)))]
async fn ungrant_connection(
    State(connections): State<Connections>,
    connection: Connection,
    Shared(agent): Shared<Agent>,
) -> Result<StatusCode> {
    connections.ungrant(&connection, &agent.machine).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Have an agent ask again before something that you have allowed for good.
#[utoipa::path(delete, path = "/connections/{connection}/allowances/{allowance}", params(("connection" = String, Path), ("allowance" = String, Path)), responses((status = 204)))]
async fn remove_allowance(
    State(connections): State<Connections>,
    connection: Connection,
    Path((_, id)): Path<(String, String)>,
) -> Result<StatusCode> {
    connections.remove_allowance(&connection, &id).await?;
    Ok(StatusCode::NO_CONTENT)
}
