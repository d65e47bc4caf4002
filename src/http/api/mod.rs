//! `/api/v1`: the JSON API. Its description is made from the same declarations as its routes.
//!
//! The types here are a promise to scripts: fields may be added, and nothing may be renamed or removed.

pub mod admin;
pub mod agents;
pub mod approvals;
pub mod attachments;
pub mod backups;
pub mod browser;
pub mod budgets;
pub mod channels;
pub mod checkpoints;
pub mod connection_history;
pub mod connections;
pub mod conversations;
pub mod desktop;
pub mod devices;
pub mod egress;
pub mod export;
pub mod files;
pub mod harnesses;
pub mod imports;
pub mod jobs;
pub mod logins;
pub mod machines;
pub mod mcp;
pub mod memory;
pub mod oauth;
pub mod prices;
pub mod providers;
pub mod push;
mod quotas;
mod routing;
pub mod schedules;
pub mod search;
pub mod secrets;
pub mod sharing;
pub mod skills;
pub mod terminal;
pub mod turns;
pub mod undo;
mod upload;
pub mod users;
pub mod voice;
pub mod webhooks;

use std::convert::Infallible;
use std::sync::LazyLock;

use axum::Router;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use utoipa::openapi::path::{ParameterBuilder, ParameterIn};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder};
use utoipa::{IntoParams, OpenApi, PartialSchema, ToSchema};

use self::routing::ApiRouter;
use super::Services;
pub use super::problem::ProblemBody;
use super::problem::Result;

#[derive(OpenApi)]
#[openapi(info(title = "Ingle"), servers((url = "/api/v1")), security(("token" = [])), components(schemas(ProblemBody)))]
struct Description;

pub fn router() -> Router<Services> {
    described_routes().router
}

/// Few servers are ever asked for it, so it is made at the first request.
pub async fn description() -> impl IntoResponse {
    static JSON: LazyLock<String> = LazyLock::new(describe);
    ([("content-type", "application/json")], JSON.as_str())
}

fn described_routes() -> ApiRouter {
    let parts = [
        users::routes(),
        devices::routes(),
        push::routes(),
        providers::routes(),
        prices::routes(),
        agents::routes(),
        sharing::routes(),
        channels::routes(),
        voice::routes(),
        export::routes(),
        imports::routes(),
        machines::routes(),
        checkpoints::routes(),
        undo::routes(),
        jobs::routes(),
        files::routes(),
        terminal::routes(),
        desktop::routes(),
        conversations::routes(),
        turns::routes(),
        attachments::routes(),
        memory::routes(),
        approvals::routes(),
        egress::routes(),
        secrets::routes(),
        connections::routes(),
        connection_history::routes(),
        oauth::routes(),
        search::routes(),
        budgets::routes(),
        quotas::routes(),
        schedules::routes(),
        webhooks::routes(),
        skills::routes(),
        mcp::routes(),
        harnesses::routes(),
        browser::routes(),
        logins::routes(),
        admin::routes(),
        backups::routes(),
    ];
    parts.into_iter().fold(ApiRouter::new(), ApiRouter::routes)
}

fn describe() -> String {
    let mut description = Description::openapi();
    for describe in described_routes().descriptions {
        description.merge(describe());
    }
    description
        .components
        .get_or_insert_default()
        .add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    let problem = Content::new(Some(Ref::from_schema_name("Problem")));
    let problem =
        ResponseBuilder::new().description("What went wrong").content("application/problem+json", problem).build();
    let key = ParameterBuilder::new()
        .name("Idempotency-Key")
        .parameter_in(ParameterIn::Header)
        .description(Some("Up to 255 characters of your own. A repeat with the same key gets the first one's answer."))
        .schema(Some(String::schema()))
        .build();
    for path in description.paths.paths.values_mut() {
        for operation in [&mut path.put, &mut path.post, &mut path.patch, &mut path.delete].into_iter().flatten() {
            operation.parameters.get_or_insert_default().push(key.clone().into());
        }
        for operation in
            [&mut path.get, &mut path.put, &mut path.post, &mut path.patch, &mut path.delete].into_iter().flatten()
        {
            operation.responses.responses.insert("default".to_owned(), problem.clone().into());
        }
    }
    description.to_json().unwrap_or_default()
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The `after` that gets the next page, if there is one.
    pub next: Option<u32>,
}

#[derive(Debug, Clone, Copy, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// The `next` of the page before.
    after: Option<u32>,
    /// From 1 to 500. The default is 100.
    limit: Option<u32>,
}

impl Paging {
    fn after(self) -> u32 {
        self.after.unwrap_or(0)
    }

    /// One more than a page holds, which shows whether there is another.
    fn fetch(self) -> u32 {
        self.limit.unwrap_or(100).clamp(1, 500) + 1
    }

    fn page<T>(self, fetched: impl IntoIterator<Item = T>) -> axum::Json<Page<T>> {
        let mut items: Vec<_> = fetched.into_iter().take(self.fetch() as usize).collect();
        let has_more = items.len() == self.fetch() as usize;
        items.truncate(self.fetch() as usize - 1);
        axum::Json(Page { next: has_more.then(|| self.after() + items.len() as u32), items })
    }

    /// Pages a list that is already whole.
    fn slice<T>(self, all: Vec<T>) -> axum::Json<Page<T>> {
        self.page(all.into_iter().skip(self.after() as usize))
    }
}

/// A `Content-Disposition`.
fn attachment(name: &str) -> String {
    const UNSAFE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.');
    format!("attachment; filename*=UTF-8''{}", utf8_percent_encode(name, UNSAFE))
}

/// A file that a machine has had its hands on. Only a picture, known by its first bytes, is for the browser to show.
/// Anything else is a download, and if it were opened all the same, it could run nothing and would have no origin.
fn hostile_file(name: &str, picture_type: Option<&'static str>, content: Body) -> Response {
    let disposition = attachment(name).replacen("attachment", picture_type.map_or("attachment", |_| "inline"), 1);
    let about = [
        ("content-type", picture_type.unwrap_or("application/octet-stream")),
        ("content-disposition", &disposition),
        ("content-security-policy", "sandbox; default-src 'none'; style-src 'unsafe-inline'"),
    ];
    (about, content).into_response()
}

/// One JSON value on each line. An error is the last, as `{"kind": "error", "detail": ...}`.
fn json_lines<T: Serialize>(items: impl Stream<Item = Result<T>> + Send + 'static) -> Response {
    let lines = items.map(|item| {
        let line = match item {
            Ok(item) => serde_json::to_string(&item).unwrap_or_default(),
            Err(problem) => serde_json::json!({"kind": "error", "detail": problem.detail}).to_string(),
        };
        Ok::<_, Infallible>(line + "\n")
    });
    ([("content-type", "application/x-ndjson")], Body::from_stream(lines)).into_response()
}
