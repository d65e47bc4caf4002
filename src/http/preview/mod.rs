//! Previews: a web server in a machine, shown to the people of its agent on an origin of its own.
//!
//! ```text
//!  Ingle's page ──a tap──► a ticket, good once ──► the previews' port: a cookie for one visit ──► the machine
//! ```
//!
//! A dev server takes the whole of an origin, so a browser is on one visit at a time, and its cookie says which. The
//! pages there are the agent's, and hostile: `headers.rs` keeps them from Ingle's cookies.

mod headers;
mod proxy;

use agent::Agent;
use auth::{Device, Visit};
use axum::Router;
use axum::extract::{ConnectInfo, Path, Request, State};
use axum::http::header::SET_COOKIE;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{Next, from_fn, from_fn_with_state, map_response};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use base::sys::spawn;
use store::Time;
use tokio::net::TcpListener;

pub(super) use self::headers::cookies;
use super::door::{Door, Peer};
use super::previews::{Previews, Shared};
use super::problem::{self, Problem, Result};
use super::{PublicUrl, Services, guard};

const COOKIE: &str = "ingle_preview";

impl Previews {
    /// Where previews are reached. The first call starts to serve them.
    pub(super) async fn url(&self, services: &Services) -> Result<PublicUrl> {
        let Shared { address, is_address_chosen, opened, chosen_url, url, .. } = &*self.0;
        let serve = || async {
            let listener = match opened {
                Some(listener) => listener.try_clone().and_then(TcpListener::from_std),
                None => TcpListener::bind(address).await,
            };
            let listener = match listener {
                Err(_) if !is_address_chosen && chosen_url.is_none() => TcpListener::bind((address.ip(), 0)).await,
                listener => listener,
            };
            let failed = |why: &dyn std::fmt::Display| {
                let detail = format!("previews can't be served on {address}: {why}. An admin can set preview_listen");
                Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail)
            };
            let listener = listener.map_err(|error| failed(&error))?;
            let port = listener.local_addr().map_err(|error| failed(&error))?.port();
            let url = chosen_url.clone().unwrap_or_else(|| services.public_url.on_port(port));
            if url == services.public_url {
                return Err(failed(&"that is the public URL's port"));
            }
            // Without HTTP/2, in which a WebSocket is no upgrade.
            let (entrance, closing) = (services.entrance.clone(), services.closing.clone());
            spawn(Door { entrance, router: router(services, &url), offers_http2: false, closing }.serve(listener));
            Ok(url)
        };
        url.get_or_try_init(serve).await.cloned()
    }

    /// The path, on their origin, that begins a visit.
    pub(super) fn ticket(&self, device: &Device, agent: &Agent, port: u16) -> String {
        let visit = Visit { device: device.id.clone(), agent: agent.id.clone(), port };
        format!("/.ingle/enter/{}", self.0.visits.ticket(visit, Time::now()))
    }

    fn visit(&self, headers: &HeaderMap) -> Option<Visit> {
        cookies(headers).filter(|(name, _)| *name == COOKIE).find_map(|(_, key)| self.0.visits.get(key, Time::now()))
    }
}

fn router(services: &Services, url: &PublicUrl) -> Router {
    Router::new()
        .route("/.ingle/enter/{ticket}", get(enter))
        .fallback(proxy::pass_on)
        .layer(from_fn_with_state(url.clone(), guard::refuse_cross_site))
        .layer(from_fn(require_tls))
        .layer(map_response(dress_error))
        .with_state(services.clone())
}

async fn require_tls(ConnectInfo(peer): ConnectInfo<Peer>, request: Request, next: Next) -> Result<Response> {
    if peer.lacks_tls {
        Err(Problem::new(StatusCode::BAD_REQUEST, "this port speaks HTTPS"))
    } else {
        Ok(next.run(request).await)
    }
}

async fn enter(State(previews): State<Previews>, Path(ticket): Path<String>) -> Result<Response> {
    let key = previews.0.visits.begin(&ticket, Time::now()).ok_or_else(not_signed_in)?;
    let secure = if previews.0.url.get().is_some_and(PublicUrl::is_https) { "; Secure" } else { "" };
    let cookie = format!("{COOKIE}={key}; Path=/; HttpOnly; SameSite=Lax{secure}");
    // The last visit may have been to another agent.
    let fresh = [("clear-site-data", "\"storage\""), ("cache-control", "no-store")];
    Ok(([(SET_COOKIE, cookie)], fresh, Redirect::to("/")).into_response())
}

fn not_signed_in() -> Problem {
    Problem::new(StatusCode::UNAUTHORIZED, "this preview is not open in this browser. Follow its link in Ingle")
}

/// Ingle's styles are on another origin, so it is plain.
async fn dress_error(response: Response) -> Response {
    if response.extensions().get::<proxy::FromTheMachine>().is_some() {
        return response;
    }
    problem::dress(response, |problem| super::pages::preview_error(&problem)).await
}
