//! An agent's MCP servers. No route gives a token back.

use agent::Agent;
use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use gateway::Initiative;
use tool::mcp::{McpServers, NewServer, Permissions, Server};

use super::{Page, Paging};
use crate::api::routing::{ApiRouter, routes};
use crate::problem::Result;

pub fn routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(list_mcp_servers))
        .routes(routes!(set_mcp_server, permit_mcp_tools, remove_mcp_server))
        .routes(routes!(check_mcp_server))
}

/// List an agent's MCP servers, with their tools.
#[utoipa::path(get, path = "/agents/{agent}/mcp", params(("agent" = String, Path), Paging), responses((status = 200, body = Page<Server>)))]
async fn list_mcp_servers(
    State(mcp): State<McpServers>,
    agent: Agent,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Server>>> {
    Ok(paging.slice(mcp.mcp_servers(&agent).await?))
}

/// Add or replace an MCP server, and ask it for its tools. It is kept even if that fails.
#[utoipa::path(put, path = "/agents/{agent}/mcp/{server}", params(("agent" = String, Path), ("server" = String, Path)), request_body = NewServer, responses((status = 200, body = Server)))]
async fn set_mcp_server(
    State(mcp): State<McpServers>,
    agent: Agent,
    Path((_, name)): Path<(String, String)>,
    Json(new): Json<NewServer>,
) -> Result<Json<Server>> {
    Ok(Json(mcp.set_mcp_server(&agent, &name, new).await?))
}

/// Say which of its tools the agent may use.
#[utoipa::path(patch, path = "/agents/{agent}/mcp/{server}", params(("agent" = String, Path), ("server" = String, Path)), request_body = Permissions, responses((status = 200, body = Server)))]
async fn permit_mcp_tools(
    State(mcp): State<McpServers>,
    agent: Agent,
    Path((_, name)): Path<(String, String)>,
    Json(changes): Json<Permissions>,
) -> Result<Json<Server>> {
    Ok(Json(mcp.permit_mcp_tools(&agent, &name, changes).await?))
}

/// Ask it for its tools again. If it can't list them, `failure` says why.
#[utoipa::path(post, path = "/agents/{agent}/mcp/{server}/check", params(("agent" = String, Path), ("server" = String, Path)), responses((status = 200, body = Server)))]
async fn check_mcp_server(
    State(mcp): State<McpServers>,
    agent: Agent,
    Path((_, name)): Path<(String, String)>,
) -> Result<Json<Server>> {
    Ok(Json(mcp.check_mcp_server(&agent, &name, Initiative::User).await?))
}

/// Remove an MCP server, with its token and its permissions.
#[utoipa::path(delete, path = "/agents/{agent}/mcp/{server}", params(("agent" = String, Path), ("server" = String, Path)), responses((status = 204)))]
async fn remove_mcp_server(
    State(mcp): State<McpServers>,
    agent: Agent,
    Path((_, name)): Path<(String, String)>,
) -> Result<StatusCode> {
    mcp.remove_mcp_server(&agent, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}
