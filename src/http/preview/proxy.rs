//! One request of a visit, on a connection of its own over the machine's transport.

use agent::Agents;
use auth::Auth;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::Response;
use base::ids::Digest;
use base::sys::spawn;
use hyper_util::rt::TokioIo;
use machine::Machines;

use super::headers::Border;
use super::{Previews, not_signed_in};
use crate::problem::{Problem, Result};

/// Marks a response that is the server's own, even if it is an error.
#[derive(Clone)]
pub struct FromTheMachine;

pub async fn pass_on(
    State(previews): State<Previews>,
    State(auth): State<Auth>,
    State(agents): State<Agents>,
    State(machines): State<Machines>,
    mut request: Request,
) -> Result<Response> {
    let visit = previews.visit(request.headers()).ok_or_else(not_signed_in)?;
    let (user, _, revocation) = auth.device_user(visit.device).await?.ok_or_else(not_signed_in)?;
    if request.headers().contains_key("service-worker") {
        return Err(Problem::new(
            StatusCode::FORBIDDEN,
            "a service worker would outlast this preview, and see the next",
        ));
    }
    let agent = agents.get_for(&user.id, &visit.agent).await?;
    let border = Border {
        outside: previews.0.url.get().ok_or_else(not_signed_in)?.to_string(),
        port: visit.port,
        cookie_prefix: format!("preview-{}-", Digest::of(agent.id.as_str()).short()),
    };
    border.inward(request.headers_mut());
    *request.version_mut() = axum::http::Version::HTTP_11;
    *request.uri_mut() = request.uri().path_and_query().cloned().map(Into::into).unwrap_or_default();
    let browser = hyper::upgrade::on(&mut request);

    let failed = |why: String| Problem::new(StatusCode::BAD_GATEWAY, why);
    let guest = machines.wake(&agent.machine).await?;
    guest.await_services(Some(visit.port)).await;
    let line = guest.dial(visit.port).await.map_err(|error| failed(error.to_string()))?;
    let not_http = |_| failed(format!("what listens on port {} did not answer in HTTP", visit.port));
    let (mut server, connection) = hyper::client::conn::http1::handshake(TokioIo::new(line)).await.map_err(not_http)?;
    // The machine stays up for as long as either task runs.
    let (held, revoked) = (guest.clone(), revocation.clone());
    spawn(async move {
        tokio::select! { _ = connection.with_upgrades() => drop(held), () = revoked.comes() => {} }
    });
    let mut response = server.send_request(request).await.map_err(not_http)?;
    border.outward(response.headers_mut());
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let machine = hyper::upgrade::on(&mut response);
        spawn(async move {
            let Ok((browser, machine)) = tokio::try_join!(browser, machine) else { return };
            let (mut browser, mut machine) = (TokioIo::new(browser), TokioIo::new(machine));
            tokio::select! {
                _ = tokio::io::copy_bidirectional(&mut browser, &mut machine) => drop(guest),
                () = revocation.comes() => {}
            }
        });
    }
    response.extensions_mut().insert(FromTheMachine);
    Ok(response.map(Body::new))
}
