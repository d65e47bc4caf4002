//! The way out for a user's connections, whose protocols the host speaks itself.
//!
//! It has the same address guard as a machine. It reaches a private address only if an admin has named that, for the
//! connection or in a rule of one of the user's agents.

use std::fmt::Debug;
use std::time::Duration;

use base::ids::{Invalid, MachineId, UserId};
use futures_util::TryStreamExt;
use hyper::header::{ACCEPT_ENCODING, CONTENT_LENGTH, HOST, HeaderMap, USER_AGENT};
use hyper::{Request, StatusCode};
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use store::{Sql, value};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use url::{Position, Url};

use super::guard::{self, Obstacle, Vetted};
use super::http::{self, Upstream};
use super::{Destination, Effect, Gateway, Host, Rule, inject, rules, tls};

const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(20);
const REPLY_PATIENCE: Duration = Duration::from_secs(60);

pub trait Stream: AsyncRead + AsyncWrite + Debug + Unpin + Send + Sync {}
impl<S: AsyncRead + AsyncWrite + Debug + Unpin + Send + Sync> Stream for S {}

pub type Socket = Box<dyn Stream>;

/// What can go wrong at an outside service. Each is a sentence without its capital and its full stop.
#[derive(Debug, Clone, thiserror::Error)]
pub enum ServiceError {
    /// Nothing was done, and it may work later.
    #[error("{0}")]
    Unreachable(String),
    /// The password, the key or the token was not accepted.
    #[error("{0}")]
    SignIn(String),
    /// Nothing was done, and trying again would not help.
    #[error("{0}")]
    Refused(String),
    /// The answer did not come, so what was asked for may have been done.
    #[error("{0}")]
    Unanswered(String),
}

impl From<Invalid> for ServiceError {
    fn from(Invalid(why): Invalid) -> Self {
        Self::Refused(why)
    }
}

impl ServiceError {
    pub fn words_mut(&mut self) -> &mut String {
        let (Self::Unreachable(words) | Self::SignIn(words) | Self::Refused(words) | Self::Unanswered(words)) = self;
        words
    }

    /// For a fault in a step that changes nothing, however it ends.
    pub fn before_anything_was_done(self) -> Self {
        match self {
            Self::Unanswered(words) => Self::Unreachable(words),
            other => other,
        }
    }
}

/// What a service is signed in to with.
#[derive(Clone)]
pub struct Credential {
    pub username: String,
    pub secret: SecretString,
    /// The secret is an OAuth token, and not a password.
    pub is_token: bool,
}

/// What an admin has allowed one connection. This is the stored format.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reach {
    /// The hosts that may have private addresses.
    pub lan: Vec<Host>,
    /// The certificate to trust for those, in PEM, or for all of its hosts if there are none.
    pub ca: Option<String>,
}

#[derive(Clone)]
pub struct Dialer {
    gateway: Gateway,
    reach: Reach,
    /// The LAN services of the user's agents.
    services: Vec<Rule>,
}

pub struct Dialled {
    pub socket: Socket,
    /// It leads to the LAN, and no certificate has been given for it, so a credential may go without TLS.
    pub may_be_plain: bool,
}

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Where it sends a request for `url` on to, if it is a redirect.
    pub fn redirect(&self, url: &Url) -> Option<Url> {
        let mut next = url.join(self.header("location").filter(|_| self.status.is_redirection())?).ok()?;
        // A server behind a proxy often does not know that it is reached with TLS.
        if url.scheme() == "https" && next.scheme() == "http" && next.host() == url.host() {
            next.set_scheme("https").and(next.set_port(url.port())).ok()?;
        }
        Some(next)
    }
}

impl Gateway {
    pub async fn dialer(&self, user: &UserId, reach: Reach) -> Result<Dialer, store::Error> {
        let user = user.clone();
        let read = self.0.store.read(move |db| {
            let sql = "SELECT DISTINCT machine_id FROM rules JOIN machines ON machines.id = machine_id
                WHERE owner_id = ? AND (address IS NOT NULL OR ca IS NOT NULL)";
            let mut services = Vec::new();
            for machine in db.all(sql, [user], value::<MachineId>)? {
                services.extend(rules::policy(db, &machine)?.rules);
            }
            services.retain(|rule| rule.effect == Effect::Allow && rule.names_a_lan_service());
            Ok(services)
        });
        Ok(Dialer { gateway: self.clone(), reach, services: read.await? })
    }

    /// Whether the host has a private address now.
    pub async fn is_on_the_lan(&self, host: &Host) -> bool {
        let found = guard::vet(&*self.0.network, &Destination { host: host.clone(), port: 443 }, true).await;
        found.is_ok_and(|addresses| addresses.iter().any(|address| !address.is_public))
    }
}

fn tls_error(error: &std::io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

impl Dialer {
    fn service_at(&self, destination: &Destination) -> Option<&Rule> {
        self.services.iter().find(|rule| rule.host.matches(destination))
    }

    fn ca_for(&self, destination: &Destination) -> Option<&str> {
        let Reach { lan, ca } = &self.reach;
        let own = ca.as_deref().filter(|_| lan.is_empty() || lan.contains(&destination.host));
        own.or_else(|| self.service_at(destination)?.ca.as_deref())
    }

    pub async fn connect(&self, destination: &Destination) -> Result<Dialled, ServiceError> {
        let network = &*self.gateway.0.network;
        let dial = async {
            let mut addresses = match self.service_at(destination).and_then(|rule| rule.to) {
                Some(address) => vec![Vetted::named_by_an_admin(address)],
                None => guard::vet(network, destination, self.reach.lan.contains(&destination.host)).await?,
            };
            // Over IPv6, Outlook's IMAP often answers "User is authenticated but not connected".
            if destination.port == 993 {
                addresses.sort_by_key(|one| one.address.is_ipv6());
            }
            guard::dial(network, &addresses).await
        };
        match dial.await {
            Ok((stream, address)) => {
                let may_be_plain = !address.is_public && self.ca_for(destination).is_none();
                Ok(Dialled { socket: Box::new(stream), may_be_plain })
            }
            Err(Obstacle::Private) => Err(ServiceError::Refused(format!(
                "{} is not on the public internet, and only an admin can name a service on the LAN",
                destination.host
            ))),
            Err(obstacle) => Err(ServiceError::Unreachable(format!("{destination} can't be reached: {obstacle}"))),
        }
    }

    pub async fn start_tls(&self, socket: Socket, destination: &Destination) -> Result<Socket, ServiceError> {
        let handshake = tls::connect(socket, &destination.host, self.ca_for(destination));
        match timeout(HANDSHAKE_PATIENCE, handshake).await {
            Ok(Ok(stream)) => Ok(Box::new(stream)),
            Ok(Err(error)) if matches!(tls_error(&error), Some(rustls::Error::InvalidMessage(_))) => Err(
                ServiceError::Refused(format!("{destination} does not start with TLS. Check its port, and its scheme")),
            ),
            Ok(Err(error)) if error.kind() == std::io::ErrorKind::InvalidData => {
                Err(ServiceError::Refused(format!("{destination} could not be verified: {error}")))
            }
            _ => Err(ServiceError::Unreachable(format!("{destination} did not finish its TLS handshake"))),
        }
    }

    /// One HTTP request. It follows no redirect. If `most_bytes` is 0, the reply's body is not read.
    pub async fn send(
        &self,
        method: &str,
        url: &Url,
        headers: &[(&str, &str)],
        body: &str,
        most_bytes: usize,
    ) -> Result<Reply, ServiceError> {
        let destination = Destination::of_web_url(url).ok_or(Invalid::from("an address starts with https://"))?;
        let mut request = Request::builder()
            .method(method)
            .uri(&url[Position::BeforePath..Position::AfterQuery])
            .header(HOST, &url[Position::BeforeHost..Position::AfterPort])
            .header(ACCEPT_ENCODING, "gzip");
        if !headers.iter().any(|(name, _)| *name == USER_AGENT) {
            request = request.header(USER_AGENT, concat!("Ingle/", env!("CARGO_PKG_VERSION")));
        }
        if method != "GET" {
            request = request.header(CONTENT_LENGTH, body.len());
        }
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let request = request.body(http::whole(body.to_owned())).map_err(|error| Invalid(error.to_string()))?;

        let Dialled { mut socket, may_be_plain } = self.connect(&destination).await?;
        if url.scheme() == "https" {
            socket = self.start_tls(socket, &destination).await?;
        } else if !may_be_plain {
            return Err(Invalid(format!("nothing is sent to {destination} over plain HTTP. Use https")).into());
        }
        let unanswered = |why: &str| ServiceError::Unanswered(format!("{destination} {why}"));
        let exchange = async {
            let mut upstream = Upstream::over(socket).await.map_err(|_| unanswered("did not answer"))?;
            let response = upstream.requests.send_request(request).await;
            let (head, content) = response.map_err(|_| unanswered("did not answer in HTTP"))?.into_parts();
            let mut reply = Reply { status: head.status, headers: head.headers, body: Vec::new() };
            if most_bytes == 0 || hyper::body::Body::is_end_stream(&content) {
                return Ok(reply);
            }
            let mut pieces = inject::decompress(&mut reply.headers, http::content(content))
                .map_err(|_| unanswered("compressed its answer in a way that was not asked for"))?;
            while let Some(piece) = pieces.try_next().await.map_err(|_| unanswered("cut its answer off"))? {
                reply.body.extend(piece);
                if reply.body.len() > most_bytes {
                    return Err(Invalid(format!("the answer of {destination} is over {} MiB", most_bytes >> 20)).into());
                }
            }
            Ok(reply)
        };
        timeout(REPLY_PATIENCE, exchange).await.unwrap_or_else(|_| Err(unanswered("did not answer within a minute")))
    }
}
