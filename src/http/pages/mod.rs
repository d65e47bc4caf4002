//! The pages: one file for each screen, rendered here and made live by a little JavaScript. Talking to an agent, and
//! every setting, works without it.

mod account;
mod admin;
mod agent;
mod agent_connections;
mod agent_settings;
mod approvals;
mod assets;
mod budget;
mod changes;
mod channels;
mod checkpoints;
mod composer;
mod connection;
mod connections;
mod conversation;
mod desktop;
mod devices;
mod earlier;
mod files;
mod find;
mod fork;
mod harnesses;
mod home;
mod icons;
mod import;
mod lists;
mod live;
mod logins;
pub mod markdown;
mod mcp;
mod memory;
mod model_choice;
mod network;
mod new_connection;
mod next_steps;
mod notifications;
mod oauth;
mod passkeys;
mod people;
mod preview;
mod profiles;
mod proof;
mod providers;
mod quota;
mod rebuild;
mod replacing;
mod schedules;
mod search;
mod secrets;
mod session;
mod share;
mod sharing;
mod sign_in;
mod skills;
mod takeover;
mod terminal;
mod tools;
mod trust;
mod undo;
mod voice;
mod webhooks;
mod words;

use askama::Template;
use axum::Router;
use axum::http::{Extensions, HeaderMap, StatusCode, Version};
use axum::middleware::from_fn_with_state;
use axum::response::{Html, IntoResponse, Response};
use base::ids::Name;
use tower_http::compression::CompressionLayer;
use tower_sessions::cookie::{SameSite, time};
use tower_sessions::{Expiry, SessionManagerLayer};

use self::assets::url as asset;
pub use self::preview::error as preview_error;
use super::problem::{self, Problem, Result};
use super::{Services, once};

pub fn router(services: &Services) -> Router<Services> {
    // Lax, so that a link from another app opens signed in. Requests that change anything are guarded apart from this.
    let sessions = SessionManagerLayer::new(services.auth.sessions())
        .with_name(session::COOKIE)
        .with_same_site(SameSite::Lax)
        .with_secure(services.public_url.is_https())
        .with_expiry(Expiry::OnInactivity(time::Duration::seconds(auth::DEVICE_LIFETIME.as_secs() as i64)));
    let screens = [
        home::routes(),
        live::routes(),
        find::routes(),
        share::routes(),
        account::routes(),
        devices::routes(),
        passkeys::routes(),
        proof::routes(),
        notifications::routes(),
        people::routes(),
        files::routes(),
        terminal::routes(),
        desktop::routes(),
        rebuild::routes(),
        providers::routes(),
        agent::routes(),
        agent_settings::routes(),
        import::routes(),
        next_steps::routes(),
        sharing::routes(),
        channels::routes(),
        voice::routes(),
        checkpoints::routes(),
        undo::routes(),
        fork::routes(),
        earlier::routes(),
        conversation::routes(),
        approvals::routes(),
        memory::routes(),
        network::routes(),
        secrets::routes(),
        connections::routes(),
        new_connection::routes(),
        connection::routes(),
        agent_connections::routes(),
        oauth::routes(),
        tools::routes(),
        search::routes(),
        budget::routes(),
        quota::routes(),
        schedules::routes(),
        webhooks::routes(),
        skills::routes(),
        mcp::routes(),
        harnesses::routes(),
        changes::routes(),
        preview::routes(),
        profiles::routes(),
        logins::routes(),
        takeover::routes(),
        admin::routes(),
    ];
    let private = screens.into_iter().fold(Router::new(), Router::merge);
    let all = private
        .route_layer(from_fn_with_state(services.clone(), proof::require_proof))
        .route_layer(from_fn_with_state(services.auth.clone(), session::require_session))
        .merge(sign_in::routes())
        .layer(sessions)
        .layer(from_fn_with_state(services.auth.clone(), session::drop_forged_cookies))
        .merge(assets::routes())
        .merge(trust::routes())
        .fallback(problem::no_such_route);
    crate::as_one_route(all, services).layer(CompressionLayer::new().compress_when(is_worth_compressing))
}

/// Never a stream, whose pieces a compressor would hold back.
fn is_worth_compressing(status: StatusCode, _: Version, headers: &HeaderMap, _: &Extensions) -> bool {
    let kind = headers.get("content-type").and_then(|kind| kind.to_str().ok()).unwrap_or_default();
    status == StatusCode::OK && ["text/html", "text/css", "text/javascript"].iter().any(|text| kind.starts_with(text))
}

fn html(template: &impl Template) -> Result<String> {
    template.render().map_err(Problem::internal)
}

fn page(template: &impl Template) -> Result<Response> {
    html(template).map(|html| Html(once::with_keys(&html)).into_response())
}

/// The key that leads to one of an agent's pages, if it has one. `web/static/shortcuts.js` reads it.
fn shortcut_to(page: &str) -> &'static str {
    match page.trim_start_matches('/') {
        "files" => "f",
        "terminal" => "t",
        "memory" => "m",
        "schedules" => "s",
        _ => "",
    }
}

/// A page's script hears what comes of a form from its stream, and needs no page in return.
fn is_from_script(headers: &HeaderMap) -> bool {
    headers.contains_key("ingle-script")
}

/// A form whose fields may come more than once.
#[derive(Default, serde::Deserialize)]
#[serde(transparent)]
struct Fields(Vec<(String, String)>);

impl Fields {
    fn parse(form: &[u8]) -> Self {
        Self(url::form_urlencoded::parse(form).into_owned().collect())
    }

    fn all(&self, name: &'static str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(field, _)| field == name).map(|(_, value)| value.as_str())
    }

    fn first(&self, name: &'static str) -> &str {
        self.all(name).next().unwrap_or_default()
    }

    /// `None` if it is empty.
    fn number<T: std::str::FromStr>(&self, name: &'static str) -> Result<Option<T>> {
        let parse =
            |text: String| text.parse().map_err(|_| Problem::invalid(format!("{text} is not a number that fits here")));
        filled(self.first(name)).map(parse).transpose()
    }

    /// What `parts::level` has chosen under each name. `None` is no grant.
    fn levels(&self) -> Result<Vec<(&str, Option<gateway::Level>)>> {
        let chosen = self.0.iter().filter_map(|(field, word)| Some((field.strip_prefix("level:")?, word)));
        chosen.map(|(name, word)| Ok((name, Self::choice(word)?))).collect()
    }

    /// One of an enum's words. `None` if it is empty.
    fn choice<T: serde::de::DeserializeOwned>(word: &str) -> Result<Option<T>> {
        filled(word).map(|word| serde_json::from_value(word.into()).map_err(Problem::invalid)).transpose()
    }
}

/// A field that may be left empty.
fn filled(field: &str) -> Option<String> {
    Some(field.trim().to_owned()).filter(|text| !text.is_empty())
}

/// Hosts that were typed with spaces or commas between them. A number after a comma is one more port of the host before it.
fn listed_hosts(field: &str) -> Result<Vec<gateway::Pattern>> {
    let mut hosts: Vec<String> = Vec::new();
    for item in field.split(|c: char| c == ',' || c.is_whitespace()).filter(|item| !item.is_empty()) {
        match hosts.last_mut() {
            Some(host) if item.bytes().all(|byte| byte.is_ascii_digit()) => host.extend([",", item]),
            _ => hosts.push(item.to_owned()),
        }
    }
    Ok(hosts.iter().map(|host| host.parse()).collect::<Result<_, _>>()?)
}

/// Cuts `items` down to one page. Returns where the next page starts, if there is one.
///
/// `items` were fetched from `after` on, and one more than `page_size` was asked for.
fn cut_to_page<T>(items: &mut Vec<T>, after: u32, page_size: u32) -> Option<u32> {
    let has_more = items.len() > page_size as usize;
    items.truncate(page_size as usize);
    has_more.then(|| after.saturating_add(page_size))
}

/// The first of `candidates` that is not among `taken`, whatever its case.
fn first_free_name(mut candidates: impl Iterator<Item = String>, taken: Vec<&Name>) -> String {
    candidates.find(|name| !taken.iter().any(|other| other.as_str().eq_ignore_ascii_case(name))).unwrap_or_default()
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
