//! Signing in with OAuth, to a connection's service or to an MCP server.

use agent::{Agent, Agents};
use auth::User;
use axum::Json;
use axum::extract::{Path, State};
use connection::{Connection, Connections, SignIn};
use serde::{Deserialize, Serialize};
use tool::mcp::{McpServers, OwnClient};
use utoipa::ToSchema;

use super::connections::ConnectionBody;
use crate::api::routing::{ApiRouter, routes};
use crate::problem::Result;

pub fn routes() -> ApiRouter {
    ApiRouter::new().routes(routes!(begin_sign_in)).routes(routes!(begin_mcp_sign_in)).routes(routes!(finish_sign_in))
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewSignIn {
    /// Sign in by typing a code at the service, which needs no way back to Ingle.
    pub device: bool,
}

/// Start a sign-in. It is over when the connection's `sign_in` is null again.
#[utoipa::path(post, path = "/connections/{connection}/sign-in", params(("connection" = String, Path)), request_body = NewSignIn, responses((status = 200, body = SignIn)))]
async fn begin_sign_in(
    State(connections): State<Connections>,
    connection: Connection,
    Json(new): Json<NewSignIn>,
) -> Result<Json<SignIn>> {
    Ok(Json(connections.begin_sign_in(&connection, new.device).await?))
}

/// Find an MCP server's OAuth server, register there, and start a sign-in. This gives the connection that will hold it.
#[utoipa::path(post, path = "/agents/{agent}/mcp/{server}/sign-in", params(("agent" = String, Path), ("server" = String, Path)), request_body = OwnClient, responses((status = 200, body = ConnectionBody)))]
async fn begin_mcp_sign_in(
    State(connections): State<Connections>,
    State(mcp): State<McpServers>,
    agent: Agent,
    Path((_, name)): Path<(String, String)>,
    Json(client): Json<OwnClient>,
) -> Result<Json<ConnectionBody>> {
    let connection = mcp.prepare_sign_in(&agent, &name, client).await?;
    connections.begin_sign_in(&connection, false).await?;
    Ok(Json(ConnectionBody::of(&connections, &connection, &[agent]).await?))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = OauthCallback)]
pub struct Callback {
    /// The whole address that the service sent the browser to.
    pub address: String,
}

/// Finish a sign-in whose browser could not come back to Ingle.
#[utoipa::path(post, path = "/oauth/callback", request_body = Callback, responses((status = 200, body = ConnectionBody)))]
async fn finish_sign_in(
    State(connections): State<Connections>,
    State(agents): State<Agents>,
    State(mcp): State<McpServers>,
    user: User,
    Json(callback): Json<Callback>,
) -> Result<Json<ConnectionBody>> {
    let connection = connections.finish_sign_in(&user.id, &callback.address).await?;
    mcp.signed_in(&connection).await?;
    ConnectionBody::look_up(&connections, &agents, &connection).await
}
