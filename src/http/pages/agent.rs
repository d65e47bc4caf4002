//! An agent's own page: its conversations, and the place to begin another.

use askama::Template;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use axum::{Form, Router};
use serde::Deserialize;

use super::conversation::Composed;
use super::{page, rejected, words};
use crate::agent::{self, Agent, Agents, Conversation};
use crate::http::Services;
use crate::http::problem::{Problem, Result};

const PAGE: u32 = 50;

pub fn routes() -> Router<Services> {
    Router::new().route("/agents/{agent}", get(show).post(begin))
}

#[derive(Template)]
#[template(path = "agent.html")]
struct Show {
    agent: Agent,
    conversations: Vec<Conversation>,
    older: Option<u32>,
    unsent: String,
    error: String,
}

#[derive(Deserialize)]
struct Place {
    #[serde(default)]
    after: u32,
}

async fn load(agents: &Agents, agent: Agent, after: u32) -> Result<Show> {
    let mut conversations = agents.conversations(&agent, after, PAGE + 1).await?;
    let older = (conversations.len() > PAGE as usize).then(|| after + PAGE);
    conversations.truncate(PAGE as usize);
    Ok(Show { agent, conversations, older, unsent: String::new(), error: String::new() })
}

async fn show(State(agents): State<Agents>, agent: Agent, Query(place): Query<Place>) -> Result<Response> {
    page(&load(&agents, agent, place.after).await?)
}

async fn begin(
    State(agents): State<Agents>,
    agent: Agent,
    Form(Composed { text }): Form<Composed>,
) -> Result<Response> {
    match agents.begin(&agent, &text).await.map_err(Problem::from) {
        Ok(conversation) => Ok(Redirect::to(&format!("/conversations/{}", conversation.id)).into_response()),
        Err(problem) => {
            let again =
                Show { unsent: text, error: words::sentence(&problem.detail), ..load(&agents, agent, 0).await? };
            rejected(StatusCode::UNPROCESSABLE_ENTITY, &again)
        }
    }
}
