//! An agent's secrets. A value can be typed here, and is never shown again.

use agent::Agent;
use askama::Template;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use axum::{Form, Router};
use gateway::{Binding, Gateway, Secret, SecretName};
use secrecy::SecretString;
use serde::Deserialize;

use super::{filled, page, rejected, replacing, words};
use crate::Services;
use crate::problem::{Problem, Result};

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
    /// The name of the secret that the user has agreed to replace.
    replace: String,
    value: SecretString,
    /// Between spaces or commas.
    hosts: String,
    header: String,
    query: String,
    path: String,
    field: String,
    message: String,
    ask_on_write: bool,
}

impl Fields {
    fn has_a_place(&self) -> bool {
        [&self.header, &self.query, &self.path, &self.field, &self.message].iter().any(|typed| !typed.is_empty())
    }
}

fn question(old: &Secret) -> String {
    format!("Replace the secret {}, for {}? Its old value can’t be read back.", old.name, old.binding.host_list())
}

async fn show(State(gateway): State<Gateway>, agent: Agent) -> Result<Response> {
    page(&Show { secrets: gateway.secrets(&agent.machine).await?, agent, typed: Fields::default(), error: None })
}

async fn act(State(gateway): State<Gateway>, agent: Agent, Form(mut fields): Form<Fields>) -> Result<Response> {
    let act = async {
        let Fields { remove, name, replace, value, hosts, header, query, path, field, message, ask_on_write } = &fields;
        if let Some(name) = remove {
            return Ok(gateway.remove_secret(&agent.machine, name).await?);
        }
        let hosts = super::listed_hosts(hosts)?;
        let [header, query, path, field, message] = [header, query, path, field, message].map(|typed| filled(typed));
        let binding = Binding { hosts, header, query, path, field, message, ask_on_write: *ask_on_write };
        let name: SecretName = name.parse()?;
        if let Some(old) = gateway.secrets(&agent.machine).await?.iter().find(|old| old.name == name) {
            replacing::require_yes(replace, name.as_str(), &question(old))?;
        }
        gateway.set_secret(&agent.owner, &agent.machine, name, value, binding).await?;
        Ok::<_, Problem>(())
    };
    let outcome = act.await;
    match outcome {
        Ok(()) => Ok(Redirect::to(&format!("{}/secrets", words::agent_url(&agent.name))).into_response()),
        Err(Problem { status, detail }) => {
            if status == StatusCode::CONFLICT {
                fields.replace = fields.name.trim().to_owned();
            }
            let secrets = gateway.secrets(&agent.machine).await?;
            rejected(status, &Show { secrets, agent, typed: fields, error: Some(detail) })
        }
    }
}
