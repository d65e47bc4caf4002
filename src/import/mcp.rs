//! MCP servers, which OpenClaw and Hermes describe in the same way.

use serde_json::Value;
use tool::mcp::NewServer;

use super::assistant::{fields_of, quoted, text_of};
use super::keys::{Variables, is_secret, keys_in};
use super::plan::McpServer;
use super::source::Source;

/// `servers` has each by its name.
pub fn read(servers: &Value, variables: &Variables, source: &mut Source) -> Vec<McpServer> {
    let mut all = Vec::new();
    for (their_name, server) in fields_of(servers) {
        let name: String =
            their_name.chars().map(|c| if c.is_ascii_alphanumeric() || c == '_' { c } else { '-' }).take(40).collect();
        let name = name.trim_matches('-').to_lowercase();
        let settings = match text_of(&server["url"]) {
            _ if server["enabled"] == false => Err("it was turned off".to_owned()),
            Some(url) => remote(&name, url, server, variables, source),
            None => local(&name, server, variables, source),
        };
        if settings.is_ok() && !(server["toolFilter"].is_null() && server["tools"].is_null()) {
            let what = format!("The choice of tools of the MCP server {name}");
            source.remarks.leave_out(&what, "deny those that you don't want under MCP servers");
        }
        match settings {
            Ok(settings) => all.push(McpServer { name, settings, tools: Vec::new() }),
            Err(why) => source.remarks.leave_out(&format!("The MCP server {their_name}"), why),
        }
    }
    if !all.is_empty() {
        source.remarks.note("You are asked before each MCP tool is used, until you allow it under MCP servers.");
    }
    all
}

fn remote(
    name: &str,
    url: &str,
    server: &Value,
    variables: &Variables,
    source: &mut Source,
) -> Result<NewServer, String> {
    let url = variables.expand(url).ok_or("its address names a variable that is not in the folder")?;
    if source.has_a_key(&url) || has_a_credential(&url) {
        return Err("its address has a key in it. Add it under MCP servers".to_owned());
    }
    let mut settings = NewServer { url: Some(url), ..NewServer::default() };
    let mut has_token = false;
    for (header, value) in fields_of(&server["headers"]) {
        let value = text_of(value).and_then(|value| variables.expand(value));
        match value {
            Some(value) if is_secret(header) && !has_token => {
                let is_bearer = header.eq_ignore_ascii_case("authorization") && value.starts_with("Bearer ");
                settings.header = (!is_bearer).then(|| header.clone());
                settings.token = value.into();
                has_token = true;
            }
            Some(_) => source
                .remarks
                .leave_out(&format!("The header {header} of the MCP server {name}"), "Ingle sends only a token"),
            None => source
                .remarks
                .leave_out(&format!("The header {header} of the MCP server {name}"), "its value is not in the folder"),
        }
    }
    if server["auth"] == "oauth" {
        source.remarks.leave_out(&format!("The sign-in to the MCP server {name}"), "sign in again under MCP servers");
    }
    Ok(settings)
}

/// Its command runs in the agent's machine, so it can have no key in it.
fn local(name: &str, server: &Value, variables: &Variables, source: &mut Source) -> Result<NewServer, String> {
    let as_text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let program = server.get("command").ok_or("it has neither an address nor a command")?;
    let mut command = Vec::new();
    let mut follows_a_secret_flag = false;
    for word in [program].into_iter().chain(server["args"].as_array().into_iter().flatten()) {
        let word = variables.expand(&as_text(word)).ok_or("its command names a variable that is not in the folder")?;
        let (flag, value) = word.split_once('=').unwrap_or((&word, ""));
        let is_a_secret_flag = flag.starts_with('-') && is_secret(flag);
        if follows_a_secret_flag
            || is_a_secret_flag && !value.is_empty()
            || source.has_a_key(&word)
            || has_a_credential(&word)
        {
            return Err(
                "its command has a key in it. Add that under Secrets, and then the server under MCP servers".to_owned()
            );
        }
        follows_a_secret_flag = is_a_secret_flag;
        command.push(quoted(&word));
    }
    let mut assignments = Vec::new();
    for (variable, value) in fields_of(&server["env"]) {
        let is_a_plain_name = variable.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        match variables.expand(&as_text(value)) {
            Some(value)
                if is_a_plain_name
                    && !is_secret(variable)
                    && !source.has_a_key(&value)
                    && !has_a_credential(&value) =>
            {
                assignments.push(format!("{variable}={}", quoted(&value)));
            }
            _ => source.remarks.leave_out(
                &format!("{variable} of the MCP server {name}"),
                "an agent holds no keys. Add a secret of that name under Secrets, with the host that it is for",
            ),
        }
    }
    source.remarks.note(
        "An MCP server that is a command runs in the agent's machine. Ask the agent to install what it needs there.",
    );
    Ok(NewServer { command: Some([assignments, command].concat().join(" ")), ..NewServer::default() })
}

fn has_a_credential(text: &str) -> bool {
    let is_in_a_query = url::Url::parse(text).is_ok_and(|url| url.query_pairs().any(|(name, _)| is_secret(&name)));
    is_in_a_query || !keys_in(text).is_empty()
}
