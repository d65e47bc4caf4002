//! Fetching a URL for a machine, on the terms that its own connection would have. No secret is added.

use std::time::Duration;

use base::ids::MachineId;
use futures_util::TryStreamExt;
use hyper::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_TYPE, HOST, LOCATION, USER_AGENT};
use hyper::{Method, Request, StatusCode};
use url::{Position, Url};

use super::admit::{Attempt, Initiative, Refusal, Refused};
use super::credentials::Credentials;
use super::host::Destination;
use super::http::{self, Upstream};
use super::{Gateway, inject};

const MOST_REDIRECTS: usize = 10;
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Fetched {
    /// Where the redirects led.
    pub url: Url,
    pub status: StatusCode,
    pub content_type: String,
    pub content: Vec<u8>,
    pub is_cut: bool,
    pub location: Option<String>,
}

/// Each is a sentence for the agent.
#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error("Only http and https addresses can be fetched.")]
    NotHttp,
    #[error("It redirects to something that is no address.")]
    BadRedirect,
    #[error("It redirects more than {MOST_REDIRECTS} times.")]
    TooManyRedirects,
    #[error(transparent)]
    Refused(#[from] Refused),
}

impl Gateway {
    pub async fn fetch(
        &self,
        machine: &MachineId,
        mut url: Url,
        initiative: Initiative,
        most_bytes: usize,
    ) -> Result<Fetched, FetchError> {
        let destination = |url: &Url| Destination::of_web_url(url).ok_or(FetchError::NotHttp);
        let mut first = Attempt::new(self, machine, destination(&url)?);
        first.initiative = initiative;
        for _ in 0..=MOST_REDIRECTS {
            let attempt = first.redirected(destination(&url)?);
            let fetched = get(&attempt, url, most_bytes).await.map_err(|refusal| attempt.report(refusal))?;
            match fetched.location.as_ref().filter(|_| fetched.status.is_redirection()) {
                Some(location) => {
                    url = fetched.url.join(location).map_err(|_| FetchError::BadRedirect)?;
                }
                None => return Ok(fetched),
            }
        }
        Err(FetchError::TooManyRedirects)
    }
}

async fn get(attempt: &Attempt, url: Url, most_bytes: usize) -> Result<Fetched, Refusal> {
    let (mut pass, stream) = attempt.dial(attempt.authorize().await?).await?;
    pass.permits(&Method::GET, url.path()).map_err(Refusal::blocked)?;
    // The host may hold an echo of what it was sent before.
    let spellings = Credentials::of(&pass, url.scheme() == "https").await.spellings();
    let request = Request::get(&url[Position::BeforePath..Position::AfterQuery])
        .header(HOST, &url[Position::BeforeHost..Position::AfterPort])
        .header(USER_AGENT, concat!("Mozilla/5.0 (compatible; Ingle/", env!("CARGO_PKG_VERSION"), ")"))
        .header(ACCEPT, "text/markdown, text/html;q=0.9, */*;q=0.8")
        .header(ACCEPT_ENCODING, "gzip");
    let request = request.body(http::whole("")).map_err(Refusal::failed)?;

    let exchange = async {
        let mut upstream = Upstream::open(&pass, stream, url.scheme() == "https").await?;
        let (mut head, body) = upstream.requests.send_request(request).await.map_err(Refusal::failed)?.into_parts();
        inject::scrub_headers(&mut head.headers, &spellings);
        let mut content = Vec::new();
        if !hyper::body::Body::is_end_stream(&body) {
            let pieces = inject::decompress(&mut head.headers, http::content(body)).map_err(Refusal::failed)?;
            let mut pieces = inject::scrub(pieces, &spellings);
            while let Some(piece) =
                pieces.try_next().await.map_err(Refusal::failed)?.filter(|_| content.len() <= most_bytes)
            {
                content.extend(piece);
            }
        }
        let header = |name| head.headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
        let (content_type, location) = (header(CONTENT_TYPE).unwrap_or_default(), header(LOCATION));
        Ok(Fetched { url, status: head.status, content_type, is_cut: content.len() > most_bytes, content, location })
    };
    let fetched = tokio::select! {
        fetched = tokio::time::timeout(PATIENCE, exchange) => fetched.unwrap_or_else(|_| Err(Refusal::failed("it took too long"))),
        () = pass.revoked() => Err(Refusal::failed("the rule that allowed it was removed")),
    }?;
    (pass.traffic.read, pass.traffic.written) = (fetched.url.as_str().len() as u64, fetched.content.len() as u64);
    Ok(fetched)
}
