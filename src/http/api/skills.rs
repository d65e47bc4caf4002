//! Your library of skills, as one agent sees it.

use agent::Agent;
use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use base::ids::Digest;
use base::text::decode;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::TryStreamExt;
use machine::volume::VolumeFile;
use serde::{Deserialize, Serialize};
use tool::skills::{LARGEST_UPLOAD, Report, Skill, Skills};
use utoipa::{IntoParams, ToSchema};

use super::{Page, Paging, upload};
use crate::api::routing::{ApiRouter, routes};
use crate::problem::{Problem, Result};

pub fn routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(list_skills, add_skills))
        .routes(routes!(get_skill, remove_skill))
        .routes(routes!(enable_skill, disable_skill))
}

/// List your skills, and say which of them this agent has.
#[utoipa::path(get, path = "/agents/{agent}/skills", params(("agent" = String, Path), Paging), responses((status = 200, body = Page<Skill>)))]
async fn list_skills(
    State(skills): State<Skills>,
    agent: Agent,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Skill>>> {
    Ok(paging.slice(skills.skills(&agent).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Source {
    /// Of a zip file, a SKILL.md, or a repository or folder on GitHub, in place of a body.
    url: Option<String>,
    /// The name of the file or folder in the body. A skill that states no name is named after it.
    name: Option<String>,
    /// Answer with a report, which names what was left out, and not with a list of skills.
    #[serde(default)]
    report: bool,
    /// With `false`, nothing is added if that would change a skill of the same name, and the answer is a 409.
    pub replace: Option<bool>,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum AddedSkills {
    List(Vec<Skill>),
    Report(Report),
}

/// Add skills to your library. None is enabled.
///
/// The body is a zip file, a SKILL.md, or a `multipart/form-data` form with a folder's files. The good skills are added
/// even if others are left out. Without `report`, the answer is then a 422 that names both.
#[utoipa::path(post, path = "/agents/{agent}/skills", params(("agent" = String, Path), Source), request_body(content_type = "application/octet-stream"), responses((status = 200, body = AddedSkills)))]
async fn add_skills(
    State(skills): State<Skills>,
    agent: Agent,
    Query(source): Query<Source>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<AddedSkills>> {
    let wants_report = source.report;
    let report = add(&skills, &agent, source, &headers, body).await?;
    if wants_report {
        return Ok(Json(AddedSkills::Report(report)));
    }
    if report.shortfall().is_some() {
        let remarks = report.remarks().join("\n");
        return Err(Problem::invalid(format!("only a part was taken in. {}\n{remarks}", report.words())));
    }
    Ok(Json(AddedSkills::List(report.added)))
}

pub async fn add(skills: &Skills, agent: &Agent, source: Source, headers: &HeaderMap, body: Body) -> Result<Report> {
    let may_replace = source.replace.unwrap_or(true);
    if let Some(url) = source.url {
        return Ok(skills.import_skills(agent, &url, may_replace).await?);
    }
    let mut pieces = upload::pieces(headers, body, LARGEST_UPLOAD as u64);
    let mut content = Vec::new();
    while let Some(piece) = pieces.try_next().await.map_err(Problem::invalid)? {
        if content.len() + piece.len() > LARGEST_UPLOAD {
            return Err(agent::Error::TooLarge(LARGEST_UPLOAD as u64).into());
        }
        content.extend_from_slice(&piece);
    }
    Ok(skills.add_skills(agent, content, source.name.unwrap_or_default(), String::new(), may_replace).await?)
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct WholeSkill {
    #[serde(flatten)]
    pub skill: Skill,
    pub files: Vec<SkillFile>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SkillFile {
    pub path: String,
    pub size: u64,
    pub executable: bool,
    /// Null if it is not text.
    pub text: Option<String>,
    /// Its bytes, unless `text` has exactly those.
    pub base64: Option<String>,
}

/// Get a skill with its files, to review it.
#[utoipa::path(get, path = "/agents/{agent}/skills/{skill}", params(("agent" = String, Path), ("skill" = String, Path)), responses((status = 200, body = WholeSkill)))]
pub async fn get_skill(
    State(skills): State<Skills>,
    agent: Agent,
    Path((_, name)): Path<(String, String)>,
) -> Result<Json<WholeSkill>> {
    let (skill, files) = skills.skill(&agent, &name).await?;
    let file = |VolumeFile { path, is_executable, content }| {
        // A file with a stray byte is shown all the same, so that it can be reviewed.
        let text = (!content.contains(&0)).then(|| decode(&content, None).text.into_owned());
        let is_exact = text.as_ref().is_some_and(|text| text.as_bytes() == content);
        let base64 = (!is_exact).then(|| BASE64_STANDARD.encode(&content));
        SkillFile { path, size: content.len() as u64, executable: is_executable, text, base64 }
    };
    Ok(Json(WholeSkill { skill, files: files.into_iter().map(file).collect() }))
}

/// Remove a skill from your library, and from all of your agents.
#[utoipa::path(delete, path = "/agents/{agent}/skills/{skill}", params(("agent" = String, Path), ("skill" = String, Path)), responses((status = 204)))]
async fn remove_skill(
    State(skills): State<Skills>,
    agent: Agent,
    Path((_, name)): Path<(String, String)>,
) -> Result<StatusCode> {
    skills.remove_skill(&agent, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Reviewed {
    /// Refuse if the library has any other version.
    digest: Option<Digest>,
}

/// Give the agent a skill as it now is.
#[utoipa::path(put, path = "/agents/{agent}/skills/{skill}/enabled", params(("agent" = String, Path), ("skill" = String, Path), Reviewed), responses((status = 204)))]
async fn enable_skill(
    State(skills): State<Skills>,
    agent: Agent,
    Path((_, name)): Path<(String, String)>,
    Query(reviewed): Query<Reviewed>,
) -> Result<StatusCode> {
    skills.enable_skill(&agent, &name, reviewed.digest).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Take a skill from the agent.
#[utoipa::path(delete, path = "/agents/{agent}/skills/{skill}/enabled", params(("agent" = String, Path), ("skill" = String, Path)), responses((status = 204)))]
async fn disable_skill(
    State(skills): State<Skills>,
    agent: Agent,
    Path((_, name)): Path<(String, String)>,
) -> Result<StatusCode> {
    skills.disable_skill(&agent, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}
