//! A memory's settings, its remote, and importing and exporting.

use agent::Agent;
use askama::Template;
use auth::User;
use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Form, Router};
use memory::{Memory, NewRemote, Outcome, SettingsChanges, Status};
use serde::Deserialize;

use super::{Report, Urls};
use crate::api::memory::{author, transfer};
use crate::pages::{filled, page, rejected, words};
use crate::problem::{Problem, Result};
use crate::{PublicUrl, Services};

pub fn routes() -> Router<Services> {
    Router::new()
        .route("/agents/{agent}/memory/settings", get(show).post(change))
        .route("/agents/{agent}/memory/remote", post(remote))
        .route("/agents/{agent}/memory/bundle", get(transfer::export_memory))
        .route("/agents/{agent}/memory/import", post(import))
}

#[derive(Template)]
#[template(path = "memory_settings.html")]
struct Show {
    urls: Urls,
    status: Status,
    clone_url: String,
    time_zone: String,
    is_admin: bool,
    typed: RemoteForm,
    error: Option<String>,
}

impl Show {
    async fn of(user: &User, agent: &Agent, memory: &Memory, public_url: &PublicUrl) -> Result<Self> {
        let status = memory.status().await?;
        let typed = status.remote.as_ref().map_or_else(RemoteForm::default, |remote| RemoteForm {
            url: remote.url.clone(),
            endpoint: remote.endpoint.clone(),
            region: remote.region.clone(),
            ..RemoteForm::default()
        });
        Ok(Self {
            urls: Urls::of(agent),
            status,
            clone_url: format!("{public_url}{}", words::agent_url(&agent.name).replacen("agents", "git", 1)),
            time_zone: agent.time_zone().iana_name().unwrap_or("the server’s").to_owned(),
            is_admin: user.is_admin(),
            typed,
            error: None,
        })
    }
}

async fn show(State(public_url): State<PublicUrl>, user: User, agent: Agent, memory: Memory) -> Result<Response> {
    page(&Show::of(&user, &agent, &memory, &public_url).await?)
}

async fn change(agent: Agent, memory: Memory, Form(changes): Form<SettingsChanges>) -> Result<Redirect> {
    memory.change_settings(changes).await?;
    Ok(Redirect::to(&Urls::of(&agent).to("/settings", "")))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RemoteForm {
    action: String,
    url: String,
    endpoint: String,
    region: String,
    access_key_id: String,
    secret_access_key: String,
    session_token: String,
}

async fn remote(
    State(public_url): State<PublicUrl>,
    user: User,
    agent: Agent,
    memory: Memory,
    Form(typed): Form<RemoteForm>,
) -> Result<Response> {
    let act = async {
        match typed.action.as_str() {
            "push" => memory.replicate_now().await?,
            "restore" => return Ok(Some(memory.restore(author(&user)).await?)),
            "remove" => memory.remove_remote().await?,
            _ => {
                let new = NewRemote {
                    url: typed.url.clone(),
                    endpoint: filled(&typed.endpoint),
                    region: filled(&typed.region),
                    access_key_id: typed.access_key_id.clone(),
                    secret_access_key: typed.secret_access_key.as_str().into(),
                    session_token: filled(&typed.session_token).map(Into::into),
                };
                memory.set_remote(new, user.is_admin()).await?;
            }
        }
        Ok::<_, Problem>(None)
    };
    match act.await {
        Ok(Some(outcome)) => imported(&agent, &outcome),
        Ok(None) => Ok(Redirect::to(&Urls::of(&agent).to("/settings#remote", "")).into_response()),
        Err(Problem { status: StatusCode::INTERNAL_SERVER_ERROR, detail }) => {
            Err(Problem::new(StatusCode::INTERNAL_SERVER_ERROR, detail))
        }
        Err(Problem { status, detail }) => {
            let show = Show::of(&user, &agent, &memory, &public_url).await?;
            let typed = if typed.action.is_empty() { typed } else { show.typed };
            rejected(status, &Show { typed, error: Some(detail), ..show })
        }
    }
}

fn imported(agent: &Agent, outcome: &Outcome) -> Result<Response> {
    page(&Report {
        urls: Urls::of(agent),
        title: if outcome.shortfall().is_some() { "Imported in part" } else { "Imported" },
        words: outcome.words(),
        shortfall: outcome.shortfall(),
        heading: "To know",
        remarks: outcome.remarks(),
        offers_to_forget: false,
    })
}

/// The question before an import replaces notes. The page's script still has the files, and sends them again.
#[derive(Template)]
#[template(path = "memory_replace.html")]
struct Replace {
    urls: Urls,
    detail: String,
}

async fn import(
    user: User,
    agent: Agent,
    memory: Memory,
    mut about: Query<transfer::Upload>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response> {
    about.replace.get_or_insert(false);
    match transfer::import_memory(user, memory, about, headers, body).await {
        Ok(outcome) => imported(&agent, &outcome),
        Err(Problem { status: StatusCode::CONFLICT, detail }) => page(&Replace { urls: Urls::of(&agent), detail }),
        Err(problem) => Err(problem),
    }
}
