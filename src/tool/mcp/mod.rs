//! The MCP servers that an agent has been given.
//!
//! A remote one is called from the host, through the gateway, with a credential that the machine can't use. A local one
//! is a job in the agent's machine. Neither's tools are in the prompt: the agent finds them with `tools mcp`.

mod connect;
mod failure;
mod http;
mod listing;
mod local;
mod result;
mod session;
mod sign_in;
mod sse;
mod streamable;

use std::collections::BTreeMap;
use std::sync::Arc;

use agent::{Agent, Error, Permission, Powers, powers};
use approval::Approvals;
use base::ids::{AgentId, Invalid, Name};
use base::sys::background::Background;
use connection::Connections;
use conversation::Conversations;
use gateway::{Binding, Destination, Gateway, Hosts, Initiative, Pattern, SecretName, secrets};
use machine::Machines;
use rusqlite::{Connection, Row, params};
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use store::{Json, Sql, Store, value};
use url::Url;
use utoipa::ToSchema;
use vault::as_pasted;

pub use self::failure::{Failure, Setting};
use self::listing::Listing;
pub use self::result::data_beyond_content;
pub(super) use self::session::Sessions;
pub use self::sign_in::OwnClient;

const MOST_SERVERS: u32 = 50;
const LONGEST_MESSAGE: usize = 8 << 20;

/// This is the stored format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = McpPlace)]
pub enum Place {
    /// It speaks Streamable HTTP, or the older HTTP+SSE.
    #[schema(value_type = String)]
    Url(Url),
    /// A line for bash in the machine, which speaks on its standard input and output.
    Command(String),
}

impl Place {
    pub fn words(&self) -> &str {
        match self {
            Self::Url(url) => url.as_str(),
            Self::Command(command) => command,
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = McpServer)]
pub struct Server {
    pub name: String,
    #[serde(flatten)]
    pub place: Place,
    /// For each tool that has none of its own.
    pub permission: Permission,
    /// As it last listed them.
    pub tools: Vec<ServerTool>,
    /// Whether it has listed them since it was added or imported.
    #[serde(default)]
    pub is_checked: bool,
    /// A sentence for each tool that it listed and that was left out.
    #[serde(default)]
    pub warnings: Vec<String>,
    /// Why it failed when it was last checked or called.
    pub failure: Option<String>,
    /// The setting that may mend that failure.
    pub failure_setting: Option<Setting>,
    #[serde(default)]
    pub has_token: bool,
    /// The header that its token is sent in, unless that is a bearer token.
    pub header: Option<String>,
    /// The connection that holds its sign-in, if it uses OAuth.
    #[serde(default)]
    pub connection: Option<Name>,
}

#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = McpTool)]
pub struct ServerTool {
    pub name: String,
    pub description: String,
    /// Of its arguments.
    #[schema(value_type = Object)]
    pub schema: Value,
    #[serde(default)]
    pub permission: Option<Permission>,
}

#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = NewMcpServer)]
pub struct NewServer {
    /// Give either this or `command`.
    pub url: Option<String>,
    pub command: Option<String>,
    /// For a `url`. It is kept in the vault, and sent as `Authorization: Bearer TOKEN`.
    #[serde(default)]
    #[schema(value_type = String)]
    pub token: SecretString,
    /// Another header to send the token in, as it is.
    pub header: Option<String>,
    /// At first it is `ask`.
    pub permission: Option<Permission>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[schema(as = McpPermissions)]
pub struct Permissions {
    pub permission: Option<Permission>,
    /// By name. With null, a tool goes by the server's.
    #[schema(value_type = Object)]
    pub tools: BTreeMap<String, Option<Permission>>,
}

impl Server {
    pub fn permission_name(&self, tool: Option<&str>) -> String {
        permission_name(&self.name, tool)
    }
}

fn permission_name(server: &str, tool: Option<&str>) -> String {
    tool.map_or_else(|| format!("mcp:{server}"), |tool| format!("mcp:{server}/{tool}"))
}

fn secret_name(server: &str) -> SecretName {
    SecretName::on_the_host("mcp", server)
}

/// The column `tools`. Saving a server stores a bare list, and checking it stores a [`Listing`].
#[derive(Deserialize)]
#[serde(untagged)]
enum StoredTools {
    Bare(Vec<ServerTool>),
    Listing(Listing),
}

fn servers(db: &Connection, agent: &AgentId, name: Option<&str>) -> rusqlite::Result<Vec<Server>> {
    let Some(agent) = agent::table::get(db, agent)? else { return Ok(Vec::new()) };
    let sql = "SELECT name, place, tools, failure FROM mcp_servers WHERE agent_id = ? AND coalesce(name = ?, 1) ORDER BY name";
    db.all(sql, params![agent.id, name], |row: &Row| {
        let (name, Json(place), Json(tools), failure): (String, _, _, Option<String>) = row.try_into()?;
        let is_checked = matches!(tools, StoredTools::Listing(_));
        let Listing { mut tools, warnings } = match tools {
            StoredTools::Bare(tools) => Listing { tools, warnings: Vec::new() },
            StoredTools::Listing(listing) => listing,
        };
        for tool in &mut tools {
            tool.permission = agent.powers.own_setting(&permission_name(&name, Some(&tool.name)));
        }
        // A failure that is not JSON is taken as a message with no setting.
        let failure =
            failure.map(|text| serde_json::from_str(&text).unwrap_or(Failure { message: text, setting: None }));
        let token = secrets::get(db, &agent.machine, &secret_name(&name))?;
        Ok(Server {
            permission: agent.powers.setting(&permission_name(&name, None)),
            name,
            place,
            tools,
            is_checked,
            warnings,
            failure_setting: failure.as_ref().and_then(|failure| failure.setting),
            failure: failure.map(|failure| failure.message),
            has_token: token.is_some(),
            connection: token.as_ref().and_then(|token| token.connection.clone()),
            header: token.and_then(|token| token.binding.header),
        })
    })
}

/// Drops what was allowed for a server, when it is denied or another takes its name. What was denied stays denied.
fn withdraw_permissions(powers: &mut Powers, server: &str) {
    let own = permission_name(server, None);
    let before = powers.clone();
    powers.unset(|tool| tool.split('/').next() == Some(&own) && before.own_setting(tool) != Some(Permission::Deny));
}

impl NewServer {
    /// Returns its place, or says which setting is wrong.
    pub fn check(&self, name: &str) -> Result<Place, Failure> {
        let wrong = |setting, message: &str| Failure { message: message.to_owned(), setting: Some(setting) };
        let name = name.trim();
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        if !is_plain || name.len() > 40 || !name.starts_with(|c: char| c.is_ascii_alphanumeric()) {
            let rule = "an MCP server is named with up to 40 letters, digits, hyphens and underscores";
            return Err(wrong(Setting::Name, rule));
        }
        let place = self.place().map_err(|why| wrong(Setting::Place, why))?;
        match (&place, self.token()) {
            (Place::Command(_), Some(_)) => Err(wrong(
                Setting::Token,
                "a command takes no token. Add a secret, and name its variable in the command",
            )),
            (Place::Url(url), Some(token)) => {
                let checked = secrets::clean(&token).and_then(|_| self.binding(url)?.check());
                checked.map(|()| place).map_err(|Invalid(why)| wrong(Setting::Token, &why))
            }
            (_, None) => Ok(place),
        }
    }

    fn place(&self) -> Result<Place, &'static str> {
        match (self.url.as_deref().map(|url| Url::parse(url.trim())), self.command.as_deref().map(str::trim)) {
            (Some(Ok(url)), None) if url.authority().contains('@') => {
                Err("an address can't hold a password. Give it as the token")
            }
            (Some(Ok(url)), None) if matches!(url.scheme(), "http" | "https") => Ok(Place::Url(url)),
            (Some(_), None) => Err("an MCP server's address starts with https:// or http://"),
            (None, Some(command)) if (1..=8192).contains(&command.len()) && !command.contains('\0') => {
                Ok(Place::Command(command.to_owned()))
            }
            _ => Err("give either an address or a command"),
        }
    }

    /// Services show a token as `Bearer TOKEN`, and people copy all of that.
    fn token(&self) -> Option<SecretString> {
        let token = as_pasted(&self.token);
        let bare = token.strip_prefix("Bearer ").filter(|_| self.header.is_none()).unwrap_or(&token);
        if bare.is_empty() { None } else { Some(bare.into()) }
    }

    /// The token may go to this address's host and port, and nowhere else.
    fn binding(&self, url: &Url) -> Result<Binding, Invalid> {
        let Destination { host, port } =
            Destination::of_url(url).ok_or_else(|| Invalid("that address has no host".to_owned()))?;
        let hosts = vec![Pattern { hosts: Hosts::One(host), ports: vec![port] }];
        Ok(Binding { header: self.header.clone(), ..Binding::for_hosts(hosts) })
    }
}

#[derive(Clone)]
pub struct McpServers(Arc<Shared>);

struct Shared {
    store: Store,
    conversations: Conversations,
    approvals: Approvals,
    connections: Connections,
    gateway: Gateway,
    machines: Machines,
    sessions: Sessions,
    background: Background,
}

impl McpServers {
    pub fn new(
        store: Store,
        conversations: Conversations,
        approvals: Approvals,
        connections: Connections,
        gateway: Gateway,
        machines: Machines,
        background: Background,
    ) -> Self {
        let sessions = Sessions::default();
        Self(Arc::new(Shared { store, conversations, approvals, connections, gateway, machines, sessions, background }))
    }

    pub fn machines(&self) -> &Machines {
        &self.0.machines
    }

    pub fn sessions(&self) -> &Sessions {
        &self.0.sessions
    }

    pub async fn mcp_servers(&self, agent: &Agent) -> Result<Vec<Server>, Error> {
        let id = agent.id.clone();
        Ok(self.0.store.read(move |db| servers(db, &id, None)).await?)
    }

    pub async fn mcp_server(&self, agent: &Agent, name: &str) -> Result<Server, Error> {
        let id = agent.id.clone();
        let wanted = name.trim().to_lowercase();
        let found = self.0.store.read(move |db| servers(db, &id, Some(&wanted))).await?.pop();
        found.ok_or_else(|| Error::NoSuchServer(name.to_owned()))
    }

    /// Adds or replaces one, and asks it for its tools. It is kept even if that fails.
    pub async fn set_mcp_server(&self, agent: &Agent, name: &str, new: NewServer) -> Result<Server, Error> {
        self.save_mcp_server(agent, name, new, Vec::new()).await?;
        self.check_mcp_server(agent, name, Initiative::User).await
    }

    /// Adds or replaces one without contacting it. `tools` are those that it is known to have, with their permissions.
    pub async fn save_mcp_server(
        &self,
        agent: &Agent,
        name: &str,
        new: NewServer,
        tools: Vec<ServerTool>,
    ) -> Result<(), Error> {
        let place = new.check(name).map_err(|failure| Invalid(failure.message))?;
        let name = name.trim().to_lowercase();
        let id = agent.id.clone();
        let own = name.clone();
        let sql = "SELECT count(*) FROM mcp_servers WHERE agent_id = ? AND name != ?";
        if self.0.store.read(move |db| db.first(sql, params![id, own], value)).await? >= Some(MOST_SERVERS) {
            return Err(Error::Invalid("an agent can have 50 MCP servers"));
        }
        let keeps_its_sign_in =
            new.token().is_none() && self.mcp_server(agent, &name).await.is_ok_and(|old| old.place == place);
        if !keeps_its_sign_in {
            self.remove_mcp_sign_in(agent, &name).await?;
        }
        match (&place, new.token()) {
            (Place::Url(url), Some(token)) => {
                let binding = new.binding(url)?;
                self.0.gateway.set_secret(&agent.owner, &agent.machine, secret_name(&name), &token, binding).await?;
            }
            _ => self.remove_mcp_token(agent, &name).await?,
        }
        let id = agent.id.clone();
        let own = name.clone();
        let write = self.0.conversations.write(move |db| {
            let is_another_server = servers(db, &id, Some(&own))?.iter().any(|old| old.place != place);
            db.run(
                "REPLACE INTO mcp_servers (agent_id, name, place, tools, failure)
                VALUES (?, ?, ?, ?, NULL)",
                params![id, own, Json(place), Json(&tools)],
            )?;
            if is_another_server {
                approval::withdraw_about_server(db, &id, &permission_name(&own, None))?;
            }
            powers::change(db, &id, |powers| {
                if is_another_server || new.permission == Some(Permission::Deny) {
                    withdraw_permissions(powers, &own);
                }
                if let Some(permission) = new.permission {
                    powers.set(&permission_name(&own, None), permission);
                }
                for tool in &tools {
                    if let Some(permission) = tool.permission {
                        powers.set(&permission_name(&own, Some(&tool.name)), permission);
                    }
                }
            })
        });
        write.await?;
        self.0.sessions.end(&agent.id, Some(&name));
        self.0.approvals.settle_approvals(agent.clone()).await
    }

    /// Asks it for its tools, and keeps the answer. A failure is in what is returned.
    pub async fn check_mcp_server(&self, agent: &Agent, name: &str, initiative: Initiative) -> Result<Server, Error> {
        let server = self.mcp_server(agent, name).await?;
        let (listing, failure) = match self.list_mcp_tools(agent, &server, initiative).await {
            Ok(listing) => (Some(Json(listing)), None),
            Err(failure) => (None, Some(Json(failure))),
        };
        let values = (listing, failure, agent.id.clone(), server.name, Json(server.place));
        let sql = "UPDATE mcp_servers SET tools = coalesce(?, tools), failure = ? WHERE agent_id = ? AND name = ? AND place = ?";
        self.0.store.write(move |db| db.run(sql, values)).await?;
        self.mcp_server(agent, name).await
    }

    /// With `None`, it records that the server works. A server that has been replaced meanwhile is left alone.
    async fn record_mcp_failure(&self, agent: &Agent, server: &Server, failure: Option<&Failure>) -> Result<(), Error> {
        if failure.is_none() && server.failure.is_none() {
            return Ok(());
        }
        let values = (failure.cloned().map(Json), agent.id.clone(), server.name.clone(), Json(server.place.clone()));
        let sql = "UPDATE mcp_servers SET failure = ? WHERE agent_id = ? AND name = ? AND place = ?";
        self.0.store.write(move |db| db.run(sql, values)).await?;
        Ok(())
    }

    pub async fn permit_mcp_tools(&self, agent: &Agent, name: &str, changes: Permissions) -> Result<Server, Error> {
        let server = self.mcp_server(agent, name).await?;
        let id = agent.id.clone();
        if let Some(unknown) = changes.tools.keys().find(|name| !server.tools.iter().any(|tool| tool.name == **name)) {
            return Err(Invalid(format!("there is no tool {unknown} on {name}")).into());
        }
        let change = move |powers: &mut Powers| {
            if changes.permission == Some(Permission::Deny) && server.permission != Permission::Deny {
                withdraw_permissions(powers, &server.name);
            }
            if let Some(permission) = changes.permission {
                powers.set(&server.permission_name(None), permission);
            }
            for (tool, permission) in changes.tools {
                match (server.permission_name(Some(&tool)), permission) {
                    (name, Some(permission)) => powers.set(&name, permission),
                    (name, None) => powers.unset(|other| other == name),
                }
            }
        };
        self.0.store.write(move |db| powers::change(db, &id, change)).await?;
        self.0.approvals.settle_approvals(agent.clone()).await?;
        self.mcp_server(agent, name).await
    }

    pub async fn remove_mcp_server(&self, agent: &Agent, name: &str) -> Result<(), Error> {
        let name = self.mcp_server(agent, name).await?.name;
        let id = agent.id.clone();
        self.remove_mcp_token(agent, &name).await?;
        self.remove_mcp_sign_in(agent, &name).await?;
        self.0.sessions.end(&id, Some(&name));
        let write = self.0.conversations.write(move |db| {
            db.run("DELETE FROM mcp_servers WHERE agent_id = ? AND name = ?", params![id, name])?;
            let own = permission_name(&name, None);
            approval::withdraw_about_server(db, &id, &own)?;
            powers::change(db, &id, |powers| powers.unset(|tool| tool.split('/').next() == Some(&own)))
        });
        Ok(write.await.map(drop)?)
    }

    async fn remove_mcp_token(&self, agent: &Agent, name: &str) -> Result<(), Error> {
        match self.0.gateway.remove_secret(&agent.machine, secret_name(name).as_str()).await {
            Err(gateway::Error::NoSuchSecret(_)) => Ok(()),
            outcome => Ok(outcome?),
        }
    }
}
