//! The `mcp_list` tool.

use agent::Permission;
use base::ids::one_line;
use schemars::JsonSchema;
use serde::Deserialize;

use super::refresh;
use crate::caller::Caller;
use crate::mcp::{McpServers, Server, ServerTool};
use crate::output::{Failed, Output};
use crate::registry::HostTool;

const ADVICE: &str =
    "`tools mcp show SERVER TOOL` gives a tool's arguments, and `tools mcp call SERVER TOOL JSON` calls it.";

pub struct McpList {
    pub servers: McpServers,
}

/// List the connected MCP servers, or one's tools.
#[derive(Deserialize, JsonSchema)]
pub struct Arguments {
    /// List this server's tools
    #[schemars(extend("x-cli" = "operand"))]
    server: Option<String>,
    /// Only tools with these words in their names or descriptions
    #[serde(default)]
    search: String,
}

impl HostTool for McpList {
    const NAME: &str = "mcp_list";
    type Arguments = Arguments;

    async fn run(&self, caller: &Caller<'_>, Arguments { server, search }: Arguments) -> Result<Output, Failed> {
        let servers = match &server {
            Some(name) => {
                let known = self.servers.mcp_server(caller.agent, name).await?;
                vec![refresh(&self.servers, caller.agent, known).await?]
            }
            None => self.servers.mcp_servers(caller.agent).await?,
        };
        if servers.is_empty() {
            return Ok("The user has connected no MCP server.".into());
        }
        let text: String = servers.iter().map(|one| describe(one, server.is_some(), &search)).collect();
        if text.is_empty() {
            return Ok("No tool matches.".into());
        }
        Ok((text + ADVICE).into())
    }
}

/// A server that was named, or searched, gets a line for each tool. Any other gets one line for them all.
fn describe(server: &Server, is_named: bool, search: &str) -> String {
    let is_offered = |tool: &&ServerTool| tool.permission.unwrap_or(server.permission) != Permission::Deny;
    let tools = server.tools.iter().filter(is_offered).filter(|tool| has_words(tool, search));
    let mut text = String::new();
    if search.is_empty() {
        if let Some(failure) = &server.failure {
            text += &format!("{} failed when it was last tried: {}\n", server.name, one_line(failure, 300));
        }
        if !is_named {
            if server.tools.is_empty() {
                return text + &format!("{0} has listed no tools yet. `tools mcp list {0}` asks it.\n", server.name);
            }
            let names: Vec<_> = tools.map(|tool| tool.name.as_str()).collect();
            return text
                + &format!("{} has {} tools: {}\n", server.name, names.len(), one_line(&names.join(", "), 300));
        }
        for warning in &server.warnings {
            text += &format!("{warning}\n");
        }
    }
    for tool in tools {
        text += &format!("{} {}: {}\n", server.name, tool.name, one_line(&tool.description, 110));
    }
    text
}

fn has_words(tool: &ServerTool, search: &str) -> bool {
    let about = format!("{} {}", tool.name, tool.description).to_lowercase();
    search.to_lowercase().split_whitespace().all(|word| about.contains(word))
}
