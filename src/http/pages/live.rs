//! A page's one event stream. Over HTTP/1.1 a browser has few connections, so what every page may want, the list of
//! agents and the approvals, travels with whatever is the page's own. `web/static/stream.js` is the other end.

use std::time::Duration;

use askama::Template;
use async_stream::try_stream;
use axum::Router;
use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures_util::{Stream, StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};

use super::approvals::Card;
use super::home::ImageCard;
use super::{assets, html, words};
use crate::agent::{Glance, Standing};
use crate::auth::User;
use crate::http::Services;
use crate::http::problem::{Problem, Result};

/// A list is made again no more often than the first, and no less often than the second: ages and machines change with no
/// write.
const PACE: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(20)];

pub fn routes() -> Router<Services> {
    Router::new().route("/stream", get(async |live: Live| live.with(stream::pending())))
}

#[derive(Template)]
#[template(path = "roster.html")]
pub(super) struct Roster(pub Vec<Glance>);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wanted {
    roster: bool,
    approvals: bool,
    image: bool,
}

pub(super) struct Live {
    services: Services,
    user: User,
    wanted: Wanted,
}

impl FromRequestParts<Services> for Live {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, services: &Services) -> Result<Self> {
        let Query(wanted) = Query::try_from_uri(&parts.uri).map_err(Problem::invalid)?;
        Ok(Self { services: services.clone(), user: User::from_request_parts(parts, services).await?, wanted })
    }
}

impl Live {
    /// It ends when `own` does. An error is the last message.
    pub fn with(self, own: impl Stream<Item = Result<Value>> + Send + 'static) -> Response {
        let closing = self.services.closing.clone().cancelled_owned();
        let both = stream::select(own.map(Some).chain(stream::iter([None])), self.lists().map(Some));
        let messages = both.take_while(|next| std::future::ready(next.is_some())).filter_map(std::future::ready);
        let messages = messages.map(|next| {
            next.unwrap_or_else(|problem| json!({"kind": "error", "detail": words::sentence(&problem.detail)}))
        });
        let all =
            stream::iter([json!({"kind": "hello", "version": *assets::VERSION})]).chain(messages).take_until(closing);
        // A message and not a comment, so that the page can tell a quiet stream from a dead one.
        let heartbeat = KeepAlive::new().event(Event::default().data(r#"{"kind":"heartbeat"}"#));
        Sse::new(all.map(|data| Event::default().json_data(data))).keep_alive(heartbeat).into_response()
    }

    fn lists(self) -> impl Stream<Item = Result<Value>> {
        let Self { services: Services { agents, machines, .. }, user, wanted } = self;
        try_stream! {
            let (mut changes, mut image, mut sent) = (agents.changes(), machines.images().watch(), Vec::new());
            loop {
                changes.mark_unchanged();
                let mut lists = Vec::new();
                if wanted.roster {
                    lists.push(("roster", html(&Roster(agents.overview(&user.id).await?))?));
                }
                if wanted.approvals {
                    lists.push(("approvals", Card::all_as_html(agents.approvals(&user.id).await?, true)));
                }
                if wanted.image {
                    let state = image.borrow_and_update().clone();
                    lists.push(("image", html(&ImageCard { state, is_admin: user.is_admin() })?));
                }
                for (kind, html) in lists.iter().filter(|list| !sent.contains(*list)) {
                    yield json!({"kind": kind, "html": html});
                }
                if lists.is_empty() {
                    return;
                }
                sent = lists;
                tokio::time::sleep(PACE[0]).await;
                tokio::select! {
                    _ = tokio::time::timeout(PACE[1], changes.changed()) => {}
                    _ = image.changed(), if wanted.image => {}
                }
            }
        }
    }
}
