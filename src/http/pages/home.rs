//! The list of agents, and the image's build while there is one.

use askama::Template;
use async_stream::try_stream;
use axum::Router;
use axum::extract::State;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use futures_util::StreamExt;
use tokio_util::sync::CancellationToken;

use super::{page, words};
use crate::agent::{self, Agent, Agents, Conversation};
use crate::auth::User;
use crate::http::Services;
use crate::http::guard::Admin;
use crate::http::problem::Result;
use crate::machine::image::ImageState;
use crate::machine::{Isolation, Machines};
use crate::model::Models;

pub fn routes() -> Router<Services> {
    Router::new()
        .route("/", get(show))
        .route("/image/progress", get(follow_image))
        .route("/image/build", post(build_image))
}

#[derive(Template)]
#[template(path = "home.html")]
struct Home {
    user: User,
    agents: Vec<(Agent, Option<Conversation>)>,
    questions: usize,
    has_provider: bool,
    image: ImageCard,
    shares_kernel: bool,
}

#[derive(Template)]
#[template(path = "image.html")]
struct ImageCard {
    state: ImageState,
    /// A build's output names the mirror and the proxy, which are the admin's business.
    is_admin: bool,
}

async fn show(
    State(agents): State<Agents>,
    State(machines): State<Machines>,
    State(models): State<Models>,
    user: User,
) -> Result<Response> {
    let mut rows = Vec::new();
    for agent in agents.list(&user.id, 0, u32::MAX).await? {
        let latest = agents.conversations(&agent, 0, 1).await?.pop();
        rows.push((agent, latest));
    }
    rows.sort_by_key(|(agent, latest)| {
        std::cmp::Reverse(latest.as_ref().map_or(agent.created_at, |latest| latest.updated_at))
    });
    page(&Home {
        agents: rows,
        questions: agents.approvals(&user.id).await?.len(),
        has_provider: !models.providers(&user.id).await?.is_empty(),
        image: ImageCard { state: machines.images().state(), is_admin: user.is_admin() },
        shares_kernel: machines.isolation() == Isolation::Namespace,
        user,
    })
}

async fn follow_image(
    State(machines): State<Machines>,
    State(closing): State<CancellationToken>,
    user: User,
) -> Response {
    let mut states = machines.images().watch();
    let cards = try_stream! {
        loop {
            let card = ImageCard { state: states.borrow_and_update().clone(), is_admin: user.is_admin() };
            let is_last = !matches!(card.state, ImageState::Building { .. });
            yield Event::default().json_data(serde_json::json!({"html": card.to_string(), "last": is_last}))?;
            tokio::time::sleep(std::time::Duration::from_millis(250)).await;
            if is_last || states.changed().await.is_err() {
                return;
            }
        }
    };
    let cards = cards.map(|card: Result<_, axum::Error>| card).take_until(closing.cancelled_owned());
    Sse::new(cards).keep_alive(KeepAlive::default()).into_response()
}

async fn build_image(State(machines): State<Machines>, _: Admin) -> Redirect {
    machines.images().start_build(false);
    Redirect::to("/")
}
