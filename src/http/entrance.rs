//! How requests reach Ingle: in TLS or not, through a proxy or not.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use auth::Caller;
use axum::body::Body;
use axum::extract::{ConnectInfo, Request, State};
use axum::http::header::HOST;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use ipnet::IpNet;
use store::Time;

use super::door::Peer;
use super::tls::Tls;
use super::{PublicUrl, Rations};

/// The last words of the stream that [`probe`] sends.
pub const PROBE_END: &str = "data: end";

#[derive(Clone)]
pub struct Entrance {
    pub public_url: PublicUrl,
    pub tls: Option<Arc<Tls>>,
    pub trusted_proxies: Arc<[IpNet]>,
    /// How long a client may keep the server waiting.
    pub patience: Duration,
    pub rations: Arc<Rations>,
}

impl Entrance {
    /// The page that walks a phone through trusting Ingle's own authority, if it has one. It must work before that is done.
    pub fn trust_url(&self) -> Option<String> {
        self.tls.as_ref()?.authority().map(|_| format!("{}/trust", self.public_url.in_the_clear()))
    }

    pub fn certificate_warning(&self) -> Option<String> {
        self.tls.as_ref()?.validity()?.warning(Time::now())
    }

    pub(super) fn trusts(&self, address: IpAddr) -> bool {
        self.trusted_proxies.iter().any(|proxies| proxies.contains(&address.to_canonical()))
    }

    /// Each proxy adds the address that it saw, and only a trusted one is believed. So they are read from the last.
    fn client(&self, peer: IpAddr, headers: &HeaderMap) -> IpAddr {
        let hops =
            headers.get_all("x-forwarded-for").iter().flat_map(|line| line.to_str().unwrap_or_default().split(','));
        let parse = |hop: &str| {
            hop.trim()
                .parse()
                .or_else(|_| hop.trim().parse().map(|with_port: std::net::SocketAddr| with_port.ip()))
                .ok()
        };
        let mut client = peer.to_canonical();
        for hop in hops.rev().map_while(parse) {
            if !self.trusts(client) {
                break;
            }
            client = hop.to_canonical();
        }
        client
    }
}

pub(super) async fn admit(
    State(entrance): State<Entrance>,
    ConnectInfo(peer): ConnectInfo<Peer>,
    mut request: Request,
    next: Next,
) -> Response {
    let path = request.uri().path();
    let is_for_trusting =
        ["/trust", "/static/", "/icons/"].iter().any(|start| path.starts_with(start)) && entrance.trust_url().is_some();
    if peer.lacks_tls && !is_for_trusting && path != "/healthz" {
        let onward =
            format!("{}{}", entrance.public_url, request.uri().path_and_query().map_or("/", |rest| rest.as_str()));
        return match request.method().is_safe() {
            true => {
                Redirect::temporary(&entrance.trust_url().filter(|_| path == "/").unwrap_or(onward)).into_response()
            }
            false => (StatusCode::BAD_REQUEST, format!("This port speaks HTTPS. Use {}\n", entrance.public_url))
                .into_response(),
        };
    }
    // HTTP/2 has it in the address instead.
    if let Some(host) = request.uri().authority().and_then(|host| host.as_str().parse().ok()) {
        request.headers_mut().insert(HOST, host);
    }
    let caller = Caller::from(entrance.client(peer.address.ip(), request.headers()));
    request.extensions_mut().insert(caller);
    request.extensions_mut().insert(entrance.rations);
    next.run(request).await
}

/// A stream of two events, some seconds apart. If they arrive together, a proxy is holding streams back.
pub(super) async fn probe(State(public_url): State<PublicUrl>) -> impl IntoResponse {
    let events = async_stream::stream! {
        yield Ok::<_, Infallible>(format!("data: {public_url}\n\n"));
        tokio::time::sleep(Duration::from_secs(4)).await;
        yield Ok(format!("{PROBE_END}\n\n"));
    };
    ([("content-type", "text/event-stream")], Body::from_stream(events))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_trusted_proxy_is_believed_and_only_about_what_it_saw() {
        let entrance = Entrance {
            public_url: "http://localhost".parse().unwrap(),
            tls: None,
            trusted_proxies: ["10.0.0.0/8".parse().unwrap()].into(),
            patience: Duration::ZERO,
            rations: Rations::new(std::num::NonZeroU32::MIN).into(),
        };
        let client = |peer: &str, hops: &str| {
            let headers = [("x-forwarded-for".parse().unwrap(), hops.parse().unwrap())].into_iter().collect();
            entrance.client(peer.parse().unwrap(), &headers).to_string()
        };
        assert_eq!(client("192.0.2.1", "192.0.2.9"), "192.0.2.1");
        assert_eq!(client("::ffff:10.0.0.1", "192.0.2.9, 192.0.2.2:4711, 10.0.0.2"), "192.0.2.2");
        assert_eq!(client("10.0.0.1", "192.0.2.9, unknown"), "10.0.0.1");
    }
}
