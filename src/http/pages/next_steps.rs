//! The short list that leads a new user on, once they have an agent.

use agent::Agent;
use askama::Template;
use auth::User;
use axum::Router;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::response::Redirect;
use axum::routing::post;
use connection::Kind;
use tower_sessions::Session;

use super::words;
use crate::Services;
use crate::problem::{Problem, Result};

const HIDDEN: &str = "next_steps_hidden";

pub fn routes() -> Router<Services> {
    Router::new().route("/next-steps/hide", post(hide))
}

struct Step {
    icon: &'static str,
    name: &'static str,
    url: String,
    is_done: bool,
}

/// It is empty once each step is done, or the user has hidden it on this device.
#[derive(Template, Default)]
#[template(path = "next_steps.html")]
pub(super) struct NextSteps {
    steps: Vec<Step>,
}

impl NextSteps {
    pub fn is_shown(&self) -> bool {
        self.steps.iter().any(|step| !step.is_done)
    }
}

/// Finds out how far the user has got, for a page that asks.
pub(super) struct Progress {
    services: Services,
    user: User,
    is_hidden: bool,
}

impl FromRequestParts<Services> for Progress {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, services: &Services) -> Result<Self> {
        let session = Session::from_request_parts(parts, services).await.map_err(|(_, why)| Problem::internal(why))?;
        let is_hidden = session.get_value(HIDDEN).await.map_err(Problem::internal)?.is_some();
        Ok(Self { services: services.clone(), user: User::from_request_parts(parts, services).await?, is_hidden })
    }
}

impl Progress {
    pub async fn is_notified(&self) -> Result<bool> {
        let Services { notifier, channels, .. } = &self.services;
        Ok(!notifier.subscriptions(&self.user.id).await?.is_empty() || channels.reaches(&self.user.id).await?)
    }

    /// The steps lead to the pages of `agent`. There are none without an agent of the user's own, because all of a
    /// shared agent's people would see the mail and the briefing.
    pub async fn next_steps(&self, agent: Option<&Agent>) -> Result<NextSteps> {
        let Some(agent) = agent.filter(|agent| agent.is_for_owner() && !self.is_hidden) else {
            return Ok(NextSteps::default());
        };
        let Services { connections, schedules, backups, .. } = &self.services;
        let own = connections.list(&self.user.id).await?;
        let has = |kind| own.iter().any(|connection| connection.kind() == kind);
        let url = words::agent_url(&agent.name);
        let mut steps = vec![
            Step {
                icon: "bell",
                name: "Turn on notifications",
                url: "/account/notifications".to_owned(),
                is_done: self.is_notified().await?,
            },
            Step {
                icon: "mail",
                name: if has(Kind::Mail) && !has(Kind::Calendar) {
                    "Connect your calendar too"
                } else {
                    "Connect mail and calendar"
                },
                url: format!("{url}/connections?kind={}", if has(Kind::Mail) { "calendar" } else { "mail" }),
                is_done: has(Kind::Mail) && has(Kind::Calendar),
            },
            Step {
                icon: "calendar",
                name: "Get a morning briefing",
                url: format!("{url}/schedules/new?start=briefing"),
                is_done: schedules.has_a_briefing(&self.user.id).await?,
            },
        ];
        if self.user.is_admin() {
            let is_done = backups.nightly().await?.is_some();
            steps.push(Step { icon: "archive", name: "Set up backups", url: "/admin/backups".to_owned(), is_done });
        }
        Ok(NextSteps { steps })
    }
}

async fn hide(session: Session) -> Result<Redirect> {
    session.insert(HIDDEN, true).await.map_err(Problem::internal)?;
    Ok(Redirect::to("/"))
}
