//! An agent's skills, and the page on which one is read before it is enabled.

use agent::Agent;
use askama::Template;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Form, Router};
use tool::skills::{Report, Skill, Skills};

use super::{Fields, page, rejected, words};
use crate::Services;
use crate::api::skills::{Source, WholeSkill, add, get_skill};
use crate::problem::{Problem, Result};

pub fn routes() -> Router<Services> {
    Router::new()
        .route("/agents/{agent}/skills", get(list).post(import))
        .route("/agents/{agent}/skill-uploads", post(upload))
        .route("/agents/{agent}/skills/{skill}", get(review).post(act))
}

#[derive(Template)]
#[template(path = "skills.html")]
struct List {
    agent: Agent,
    skills: Vec<Skill>,
    typed: String,
    /// The user has been told what an import from that address would replace.
    is_warned: bool,
    error: Option<String>,
}

async fn list(State(skills): State<Skills>, agent: Agent) -> Result<Response> {
    page(&List { skills: skills.skills(&agent).await?, agent, typed: String::new(), is_warned: false, error: None })
}

async fn import(State(skills): State<Skills>, agent: Agent, Form(fields): Form<Fields>) -> Result<Response> {
    let typed = fields.first("url").to_owned();
    let may_replace = fields.first("replace") == typed;
    match skills.import_skills(&agent, &typed, may_replace).await.map_err(Problem::from) {
        Ok(report) => show_added(&agent, report),
        Err(Problem { status, mut detail }) => {
            let is_warned = status == StatusCode::CONFLICT;
            if is_warned {
                detail += ". Replace it? To do so, tap Import again";
            }
            let skills = skills.skills(&agent).await?;
            rejected(status, &List { skills, agent, typed, is_warned, error: Some(detail) })
        }
    }
}

async fn upload(
    State(skills): State<Skills>,
    agent: Agent,
    Query(mut source): Query<Source>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response> {
    source.replace.get_or_insert(false);
    show_added(&agent, add(&skills, &agent, source, &headers, body).await?)
}

#[derive(Template)]
#[template(path = "skills_report.html")]
struct Added {
    list_url: String,
    report: Report,
}

/// A single skill about which there is nothing to say is opened for review.
fn show_added(agent: &Agent, report: Report) -> Result<Response> {
    let list_url = format!("{}/skills", words::agent_url(&agent.name));
    match &report.added[..] {
        [only] if report.remarks().is_empty() => {
            Ok(Redirect::to(&format!("{list_url}/{}", words::encoded(&only.name))).into_response())
        }
        _ => page(&Added { list_url, report }),
    }
}

#[derive(Template)]
#[template(path = "skill.html")]
struct Review {
    agent: Agent,
    whole: WholeSkill,
}

async fn review(skills: State<Skills>, agent: Agent, path: Path<(String, String)>) -> Result<Response> {
    page(&Review { whole: get_skill(skills, agent.clone(), path).await?.0, agent })
}

async fn act(
    State(skills): State<Skills>,
    agent: Agent,
    Path((_, name)): Path<(String, String)>,
    Form(fields): Form<Fields>,
) -> Result<Redirect> {
    match fields.first("action") {
        "enable" => skills.enable_skill(&agent, &name, Some(fields.first("digest").parse()?)).await?,
        "remove" => skills.remove_skill(&agent, &name).await?,
        "disable" => skills.disable_skill(&agent, &name).await?,
        _ => return Err(Problem::invalid("there is no such action")),
    }
    Ok(Redirect::to(&format!("{}/skills", words::agent_url(&agent.name))))
}
