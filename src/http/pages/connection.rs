//! One connection: whether it works, who has it, and all that was done with it.

use agent::{Agent, Agents};
use approval::Approvals;
use askama::Template;
use axum::extract::{Query, State};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use axum::{Form, Router};
use connection::records::State as Ending;
use connection::{Connection, Connections, Kind, Service};
use gateway::Level;

use super::{Fields, agent_connections, cut_to_page, oauth, page, rejected, words};
use crate::Services;
use crate::api::connection_history::RecordBody;
use crate::api::connections::{ConnectionBody, GrantBody};
use crate::problem::{Problem, Result};

const RECORDS_ON_A_PAGE: u32 = 50;

pub fn routes() -> Router<Services> {
    Router::new().route("/connections/{connection}", get(show).post(act))
}

#[derive(Template)]
#[template(path = "connection.html")]
struct Show {
    connection: Connection,
    grants: Vec<GrantBody>,
    agents: Vec<Agent>,
    history: Vec<RecordBody>,
    /// Where the next page of the history starts, if there is one.
    next: Option<u32>,
    success: Option<String>,
    error: Option<String>,
}

impl Show {
    async fn load(connections: &Connections, agents: &Agents, connection: &Connection, after: u32) -> Result<Self> {
        let connection = connections.reload(connection).await?;
        let agents = agents.list(&connection.owner, 0, u32::MAX).await?;
        let mut records = connections.history(&connection, after, RECORDS_ON_A_PAGE + 1).await?;
        let next = cut_to_page(&mut records, after, RECORDS_ON_A_PAGE);
        Ok(Self {
            grants: ConnectionBody::of(connections, &connection, &agents).await?.grants,
            history: records.into_iter().map(|record| RecordBody::of(record, &agents)).collect(),
            connection,
            agents,
            next,
            success: None,
            error: None,
        })
    }

    fn level_of(&self, agent: &Agent) -> &'static str {
        self.connection.level_of(&agent.machine).map_or("", Level::word)
    }

    fn has_device_flow(&self) -> bool {
        self.connection
            .settings
            .oauth
            .as_ref()
            .is_some_and(|client| client.device_url.is_some() && client.authorization_url.is_some())
    }

    /// The grant of the agent to offer a morning briefing from, while the connection is new and works.
    fn briefing_grant(&self) -> Option<&GrantBody> {
        let is_fit = matches!(self.connection.kind(), Kind::Mail | Kind::Calendar) && self.connection.failure.is_none();
        self.grants.first().filter(|_| is_fit && self.history.is_empty())
    }
}

/// The class and the word of a record's badge. A read has none.
fn badge(state: &Ending) -> Option<(&'static str, &'static str)> {
    match state {
        Ending::Read => None,
        Ending::Queued | Ending::Started | Ending::Sent => Some(("working", "Under way")),
        Ending::Done => Some(("good", "Done")),
        Ending::Failed => Some(("bad", "Failed")),
        Ending::Unknown => Some(("bad", "Not known")),
        Ending::Refused => Some(("", "Refused")),
    }
}

async fn show(
    State(connections): State<Connections>,
    State(agents): State<Agents>,
    connection: Connection,
    Query(query): Query<Fields>,
) -> Result<Response> {
    page(&Show::load(&connections, &agents, &connection, query.number("after")?.unwrap_or(0)).await?)
}

/// What comes of a form.
enum Outcome {
    Words(String),
    Onward(Redirect),
}

async fn act(
    State(connections): State<Connections>,
    State(agents): State<Agents>,
    State(approvals): State<Approvals>,
    connection: Connection,
    Form(fields): Form<Fields>,
) -> Result<Response> {
    let outcome = carry_out(&connections, &agents, &approvals, &connection, &fields).await;
    let show = Show::load(&connections, &agents, &connection, 0);
    match outcome {
        Ok(Outcome::Onward(redirect)) => Ok(redirect.into_response()),
        Ok(Outcome::Words(words)) => page(&Show { success: Some(words), ..show.await? }),
        Err(Problem { status, detail }) => rejected(status, &Show { error: Some(detail), ..show.await? }),
    }
}

async fn carry_out(
    connections: &Connections,
    agents: &Agents,
    approvals: &Approvals,
    connection: &Connection,
    fields: &Fields,
) -> Result<Outcome> {
    let id = fields.first("id");
    match fields.first("action") {
        "check" => return Ok(Outcome::Words(connections.check(connection).await?)),
        "mend" => return Ok(Outcome::Words(connections.mend(connection, &fields.first("secret").into()).await?)),
        "trust" => return Ok(Outcome::Words(connections.trust_new_host_keys(connection).await?)),
        "bring-back" => {
            return Ok(Outcome::Words(format!("{} is back.", connections.bring_back(connection, id).await?)));
        }
        action @ ("sign-in" | "code") => {
            return Ok(Outcome::Onward(oauth::begin(connections, connection, action == "code").await?));
        }
        "remove" => {
            connections.remove(connection).await?;
            return Ok(Outcome::Onward(Redirect::to("/connections")));
        }
        "retry" => approvals.retry_act(connection, id).await?,
        "ask-again" => connections.remove_allowance(connection, id).await?,
        _ => {
            for (name, level) in fields.levels()? {
                agent_connections::set_level(
                    connections,
                    connection,
                    &agents.find(&connection.owner, name).await?,
                    level,
                )
                .await?;
            }
        }
    }
    Ok(Outcome::Onward(Redirect::to(&words::connection_url(&connection.name))))
}
