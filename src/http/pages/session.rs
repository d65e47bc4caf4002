//! The guard on every page but signing in.
//!
//! Browsers keep cookies by host and not by port. So a preview's script can crowd the session's cookie out, and set one for
//! a session of its own. It can't touch what a browser stores for Ingle's origin, and pages say from that whose they are.

use auth::{Auth, Device, Revocation, SESSION_BROWSER, SESSION_DEVICE, User};
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use base::ids::Digest;
use serde::Deserialize;
use store::Time;
use tower_sessions::{Session, SessionStore};

use super::{Fields, words};
use crate::guard::run_as;
use crate::preview;
use crate::problem::{Problem, Result};

pub const COOKIE: &str = "ingle_session";

/// A preview's script can add a cookie of the same name for another path. So of several, only one that is a session
/// counts, and if two are, neither does.
pub async fn drop_forged_cookies(State(auth): State<Auth>, mut request: Request, next: Next) -> Response {
    let named = preview::cookies(request.headers()).filter(|(name, _)| *name == COOKIE);
    let claims: Vec<String> = named.map(|(_, value)| value.to_owned()).collect();
    let mut sessions = Vec::new();
    if let [only] = &claims[..] {
        sessions.push(only);
    } else {
        for claim in claims.iter().take(200) {
            if let Ok(id) = claim.parse()
                && matches!(auth.sessions().load(&id).await, Ok(Some(_)))
            {
                sessions.push(claim);
            }
        }
    }
    // The others go too, since one that is not ASCII would hide them all.
    request.headers_mut().remove(header::COOKIE);
    if let [only] = sessions[..] {
        request.headers_mut().extend(format!("{COOKIE}={only}").parse().map(|cookie| (header::COOKIE, cookie)));
    }
    next.run(request).await
}

/// `None` if the session is not signed in, or came from a backup that has yet to be confirmed.
pub async fn signed_in(auth: &Auth, session: &Session) -> Result<Option<(User, Device, Revocation)>> {
    let Some(id) = session.get(SESSION_DEVICE).await.map_err(Problem::internal)? else { return Ok(None) };
    match auth.device_user(id).await {
        Err(auth::Error::Held) => Ok(None),
        known => Ok(known?),
    }
}

pub async fn require_session(
    State(auth): State<Auth>,
    session: Session,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    let Some((user, device, revocation)) = signed_in(&auth, &session).await? else {
        let wanted = request.uri().to_string();
        let is_worth_keeping = request.method() == Method::GET && wanted != "/";
        let onward = if is_worth_keeping { format!("?next={}", words::encoded(&wanted)) } else { String::new() };
        return Ok(Redirect::to(&format!("/sign-in{onward}")).into_response());
    };
    if is_meant_for_another(&request, &user) {
        let detail = "this browser is no longer signed in to your account, so nothing was done. Reload the page";
        return Err(Problem::new(StatusCode::CONFLICT, detail));
    }
    // A session's life is renewed when it changes, which this makes it do once on each day that it is used.
    session.insert("day", Time::now().0.as_second() / 86_400).await.map_err(Problem::internal)?;
    request.extensions_mut().insert(device);
    Ok(run_as(user, revocation, request, next).await)
}

/// A page names its user in what it posts: a script in a header, and a form in its address. `/hello` is exempt, since
/// that is how a page learns who has signed in.
fn is_meant_for_another(request: &Request, user: &User) -> bool {
    if request.method().is_safe() || request.uri().path() == "/hello" {
        return false;
    }
    let query = Fields::parse(request.uri().query().unwrap_or_default().as_bytes());
    let in_header = request.headers().get("ingle-user").and_then(|value| value.to_str().ok());
    in_header.into_iter().chain(query.all("signed_in_as")).any(|named| named != user.id.as_str())
}

/// What a browser has stored for Ingle's origin.
#[derive(Deserialize)]
pub struct Stored {
    /// The id of the user that it was last signed in as.
    user: Option<String>,
    /// The key that it sends when it signs in.
    browser: Option<String>,
}

impl Stored {
    /// A browser changes accounts only through the sign-in page. A session that came in any other way was planted.
    pub async fn vouches_for(&self, session: &Session, user: &User) -> Result<bool> {
        let is_empty = self.user.is_none() && self.browser.is_none();
        if is_empty || self.user.as_deref() == Some(user.id.as_str()) {
            return Ok(true);
        }
        let signed_in_with: Option<Digest> = session.get(SESSION_BROWSER).await.map_err(Problem::internal)?;
        Ok(signed_in_with.is_some() && signed_in_with == self.browser.as_ref().map(Digest::of))
    }
}
