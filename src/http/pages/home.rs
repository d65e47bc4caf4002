//! Home: what needs the user, and then every agent.

use app::Overview;
use approval::Approvals;
use askama::Template;
use auth::User;
use axum::Router;
use axum::extract::State;
use axum::response::{Redirect, Response};
use axum::routing::{get, post};
use machine::image::ImageState;
use machine::{Isolation, Machines};
use model::Models;

use super::approvals::Card;
use super::lists::Roster;
use super::next_steps::{NextSteps, Progress};
use super::page;
use super::passkeys::Offer;
use crate::Services;
use crate::guard::Admin;
use crate::problem::Result;

pub fn routes() -> Router<Services> {
    Router::new().route("/", get(show)).route("/image/build", post(build_image))
}

#[derive(Template)]
#[template(path = "home.html")]
struct Home {
    roster: Roster,
    approvals: String,
    offer: Offer,
    lacks_provider: bool,
    is_notified: bool,
    next_steps: NextSteps,
    image: ImageCard,
    shares_kernel: bool,
}

#[derive(Template)]
#[template(path = "image.html")]
pub(super) struct ImageCard {
    pub state: ImageState,
    /// A build's output names the mirror and the proxy, which are the admin's business.
    pub is_admin: bool,
}

async fn show(
    State(approvals): State<Approvals>,
    State(overview): State<Overview>,
    State(machines): State<Machines>,
    State(models): State<Models>,
    progress: Progress,
    user: User,
    offer: Offer,
) -> Result<Response> {
    let summaries = overview.summaries(&user.id).await?;
    let first_agent =
        summaries.iter().map(|one| &one.agent).min_by_key(|agent| (!agent.is_for_owner(), agent.created_at));
    page(&Home {
        next_steps: progress.next_steps(first_agent).await?,
        roster: Roster(summaries),
        approvals: Card::all_as_html(approvals.pending(&user.id).await?, true),
        offer,
        lacks_provider: user.is_admin() && models.providers(&user.id).await?.is_empty(),
        is_notified: progress.is_notified().await?,
        image: ImageCard { state: machines.images().state(), is_admin: user.is_admin() },
        shares_kernel: machines.isolation() == Isolation::Namespace,
    })
}

async fn build_image(State(machines): State<Machines>, _: Admin) -> Redirect {
    machines.images().start_build(false);
    Redirect::to("/")
}
