//! An agent's secrets. A value can be typed here, and is never shown again.

use askama::Template;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use axum::{Form, Router};
use secrecy::SecretString;
use serde::Deserialize;

use super::{filled, page, rejected, words};
use crate::agent::Agent;
use crate::gateway::{Binding, Gateway, Secret};
use crate::http::Services;
use crate::http::problem::{Problem, Result};

pub fn routes() -> Router<Services> {
    Router::new().route("/agents/{agent}/secrets", get(show).post(act))
}

#[derive(Template)]
#[template(path = "secrets.html")]
struct Show {
    agent: Agent,
    secrets: Vec<Secret>,
    /// As it was just sent, if it was wrong.
    typed: Fields,
    error: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    remove: Option<String>,
    name: String,
    value: SecretString,
    /// Between spaces.
    hosts: String,
    header: String,
    query: String,
    ask_on_write: bool,
}

async fn show(State(gateway): State<Gateway>, agent: Agent) -> Result<Response> {
    page(&Show { secrets: gateway.secrets(&agent.machine).await?, agent, typed: Fields::default(), error: None })
}

async fn act(State(gateway): State<Gateway>, agent: Agent, Form(fields): Form<Fields>) -> Result<Response> {
    let act = async {
        let Fields { remove, name, value, hosts, header, query, ask_on_write } = &fields;
        if let Some(name) = remove {
            return Ok(gateway.remove_secret(&agent.machine, name).await?);
        }
        let hosts =
            hosts.split_whitespace().map(|host| host.trim_end_matches(',').parse()).collect::<Result<_, _>>()?;
        let binding = Binding { hosts, header: filled(header), query: filled(query), ask_on_write: *ask_on_write };
        gateway.set_secret(&agent.owner, &agent.machine, name.parse()?, value, binding).await?;
        Ok::<_, Problem>(())
    };
    match act.await {
        Ok(()) => Ok(Redirect::to(&format!("{}/secrets", words::agent_url(&agent.name))).into_response()),
        Err(Problem { status, detail }) => rejected(
            status,
            &Show { secrets: gateway.secrets(&agent.machine).await?, agent, typed: fields, error: Some(detail) },
        ),
    }
}
