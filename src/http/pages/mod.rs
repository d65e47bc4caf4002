//! The pages: one file for each screen, rendered here and made live by a little JavaScript. Every form works without it.

mod agent;
mod agent_settings;
mod approvals;
mod assets;
mod checkpoints;
mod conversation;
mod home;
mod markdown;
mod memory;
mod network;
mod providers;
mod search;
mod secrets;
mod sign_in;
mod tools;
mod words;

use askama::Template;
use axum::Router;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::from_fn_with_state;
use axum::response::{Html, IntoResponse, Response};
use tower_sessions::cookie::{SameSite, time};
use tower_sessions::{Expiry, SessionManagerLayer};

use super::Services;
use super::problem::{self, Problem, Result};

pub fn router(services: &Services) -> Router<Services> {
    // Lax, so that a link from another app opens signed in. Requests that change anything are guarded apart from this.
    let sessions = SessionManagerLayer::new(services.auth.sessions())
        .with_name("ingle_session")
        .with_same_site(SameSite::Lax)
        .with_secure(services.public_url.is_https())
        .with_expiry(Expiry::OnInactivity(time::Duration::days(90)));
    let screens = [
        home::routes(),
        providers::routes(),
        agent::routes(),
        agent_settings::routes(),
        checkpoints::routes(),
        conversation::routes(),
        approvals::routes(),
        memory::routes(),
        network::routes(),
        secrets::routes(),
        tools::routes(),
        search::routes(),
    ];
    let private = screens.into_iter().fold(Router::new(), Router::merge);
    private
        .route_layer(from_fn_with_state(services.auth.clone(), sign_in::require_session))
        .merge(sign_in::routes())
        .layer(sessions)
        .merge(assets::routes())
        .fallback(problem::no_such_route)
}

fn html(template: &impl Template) -> Result<String> {
    template.render().map_err(Problem::internal)
}

fn page(template: &impl Template) -> Result<Response> {
    html(template).map(|html| Html(html).into_response())
}

/// A page's script hears what comes of a form from its stream, and needs no page in return.
fn is_from_script(headers: &HeaderMap) -> bool {
    headers.contains_key("ingle-script")
}

/// A field that may be left empty.
fn filled(field: &str) -> Option<String> {
    Some(field.trim().to_owned()).filter(|text| !text.is_empty())
}

/// A form again, with what was wrong with it.
fn rejected(status: StatusCode, template: &impl Template) -> Result<Response> {
    page(template).map(|page| (status, page).into_response())
}

#[derive(Template)]
#[template(path = "error.html")]
struct ErrorPage {
    problem: Problem,
}

pub async fn dress_error(response: Response) -> Response {
    problem::dress(response, |problem| page(&ErrorPage { problem }).into_response()).await
}
