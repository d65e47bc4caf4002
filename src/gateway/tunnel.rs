//! One TCP connection out of a machine, from its first bytes to its last.
//!
//! Many names share an address, so being let to an address is not enough: the name in a TLS hello or in a request must be
//! the one that was allowed.

use std::io::{self, Cursor};
use std::time::Duration;

use base::ids::MachineId;
use base::sys::lock;
use ingle_guest::frame::MAX_DATA;
use machine::Line;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::admit::{Attempt, Pass, Refusal};
use super::host::{Destination, Host, WEB_PORTS};
use super::sniff::{LONGEST_OPENING, Opening, classify};
use super::{Gateway, Initiative, http};

/// How long a client has to finish a hello, or the head of a request, that it has begun.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// How long a refusal waits for the client's first bytes, so that it can be sent in the client's protocol.
const MOMENT: Duration = Duration::from_secs(1);

enum Ending {
    Refused(Refusal),
    Cut,
}

impl From<io::Error> for Ending {
    fn from(_: io::Error) -> Self {
        Self::Cut
    }
}

impl From<Refusal> for Ending {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// Counts the line's bytes however the connection ends, which may be by being dropped.
struct Tunnel<'a> {
    pass: Pass,
    line: &'a mut Line,
}

impl Drop for Tunnel<'_> {
    fn drop(&mut self) {
        self.pass.traffic = self.line.traffic();
    }
}

impl Gateway {
    pub async fn carry(&self, machine: &MachineId, host: &str, port: u16, line: &mut Line) {
        let Ok(host) = host.parse::<Host>() else {
            return self
                .0
                .refusals
                .refused(machine, "A connection was refused: what it asked for is not the name of a host.");
        };
        let (destination, borrowed) = (Destination { host, port }, lock(&self.0.loans).get(machine).cloned());
        match borrowed {
            Some(borrowed) => {
                let attempt = borrowed.attempt(self, destination, Initiative::Page);
                borrowed.ended.run_until_cancelled(carry_or_refuse(&attempt, line)).await;
            }
            None => carry_or_refuse(&Attempt::new(self, machine, destination), line).await,
        }
    }
}

async fn carry_or_refuse(attempt: &Attempt, line: &mut Line) {
    let mut opening = Vec::new();
    if let Err(Ending::Refused(refusal)) = carry(attempt, line, &mut opening).await {
        let (status, words) = (http::status_of(&refusal), attempt.report(refusal));
        let _ = timeout(MOMENT, refuse(line, opening, status, &words.0)).await;
    }
}

async fn carry(attempt: &Attempt, line: &mut Line, opening: &mut Vec<u8>) -> Result<(), Ending> {
    let terms = tokio::select! {
        biased;
        terms = attempt.authorize() => terms?,
        () = gives_up(line, opening) => return Err(Refusal::unanswered().into()),
    };
    let (pass, server) = attempt.dial(terms).await?;
    let Tunnel { pass, line } = &mut Tunnel { pass, line };
    tokio::select! {
        ending = converse(pass, line, opening, server) => ending,
        () = pass.revoked() => Err(Ending::Cut),
    }
}

/// Resolves if the client has gone, so that a yes that comes later is known to be too late.
async fn gives_up(line: &mut Line, opening: &mut Vec<u8>) {
    // A client that sends its request and then closes its sending half looks the same. The pause lets the user be asked first.
    tokio::time::sleep(MOMENT).await;
    while opening.len() < LONGEST_OPENING {
        if !read_more(line, opening).await.unwrap_or(false) {
            return;
        }
    }
    std::future::pending::<()>().await;
}

async fn read_more(line: &mut Line, opening: &mut Vec<u8>) -> io::Result<bool> {
    opening.reserve(4096);
    Ok(line.read_buf(opening).await? > 0)
}

async fn converse(pass: &Pass, line: &mut Line, opening: &mut Vec<u8>, mut server: TcpStream) -> Result<(), Ending> {
    let Destination { host, port } = &pass.attempt.destination;
    let is_web = WEB_PORTS.contains(port) || pass.only_downloads().is_some();
    let (kind, forwarded) = read_opening(line, opening, &mut server, is_web).await?;
    let refusal = |why: &str| Err(Refusal::blocked(why).into());
    match kind {
        Opening::Tls(Some(name)) if name.parse().ok().as_ref() != Some(host) => {
            refusal("its TLS hello names another host")
        }
        // The client has gone without a word.
        Opening::Unfinished if is_web => Ok(line.shutdown().await?),
        Opening::BrokenTls => refusal("its TLS hello can't be read"),
        Opening::Http if forwarded > 0 => refusal("its HTTP request came in pieces that could not be checked"),
        Opening::Tls(_) if pass.terms.secrets.is_empty() => splice(line, opening, server).await,
        Opening::Tls(_) | Opening::Http => {
            let (reader, writer) = tokio::io::split(line);
            let client = tokio::io::join(Cursor::new(std::mem::take(opening)).chain(reader), writer);
            if kind == Opening::Http {
                return Ok(http::relay(pass, client, server, false).await?);
            }
            let authority = pass.attempt.gateway.authority().await.map_err(Refusal::failed)?;
            let client = timeout(PATIENCE, authority.posing_as(host)?.accept(client)).await.map_err(io::Error::from)?;
            let client = client.map_err(|_| {
                Refusal::failed(
                    "the program does not trust the certificates in $SSL_CERT_FILE, or does not speak HTTP/1.1",
                )
            })?;
            Ok(http::relay(pass, client, server, true).await?)
        }
        _ if pass.only_downloads().is_some() => refusal("the package mirror is only for downloads"),
        Opening::Other | Opening::OtherSoFar if is_web => {
            refusal("only TLS, HTTP and SSH are let through on the web's ports")
        }
        _ => splice(line, &opening[forwarded..], server).await,
    }
}

/// Reads until the client's protocol is known, and returns that with how much of `opening` the server has had.
///
/// In many protocols the server speaks first, so what it says meanwhile is passed on.
async fn read_opening(
    line: &mut Line,
    opening: &mut Vec<u8>,
    server: &mut TcpStream,
    is_web: bool,
) -> Result<(Opening, usize), Ending> {
    let (mut forwarded, mut greeting, mut deadline) = (0, [0; 1024], None);
    loop {
        match classify(opening) {
            Opening::Unfinished | Opening::OtherSoFar if opening.len() >= LONGEST_OPENING => {
                return if forwarded > 0 {
                    Ok((Opening::Other, forwarded))
                } else {
                    Err(Refusal::blocked("its first line is too long").into())
                };
            }
            Opening::OtherSoFar if !is_web => {
                server.write_all(&opening[std::mem::replace(&mut forwarded, opening.len())..]).await?;
                deadline = None;
            }
            Opening::Unfinished | Opening::OtherSoFar if !opening.is_empty() => {
                deadline.get_or_insert_with(|| tokio::time::Instant::now() + PATIENCE);
            }
            Opening::Unfinished | Opening::OtherSoFar => {}
            known => return Ok((known, forwarded)),
        }
        tokio::select! {
            more = read_more(line, opening) => if !more? {
                return Ok((if opening.is_empty() { Opening::Unfinished } else { Opening::Other }, forwarded));
            },
            length = server.read(&mut greeting) => match length? {
                0 => return line.shutdown().await.map_err(Ending::from).and(Err(Ending::Cut)),
                length => line.write_all(&greeting[..length]).await.and(line.flush().await)?,
            },
            () = tokio::time::sleep_until(deadline.unwrap_or_else(tokio::time::Instant::now)), if deadline.is_some() => {
                return Err(Refusal::blocked("it stalled in its first message").into());
            }
        }
    }
}

async fn splice(line: &mut Line, unsent: &[u8], mut server: TcpStream) -> Result<(), Ending> {
    server.write_all(unsent).await?;
    Ok(tokio::io::copy_bidirectional_with_sizes(line, &mut server, MAX_DATA, MAX_DATA).await.map(drop)?)
}

/// Says no in the client's own protocol, where that has a way to. Any other client gets a reset.
async fn refuse(line: &mut Line, mut opening: Vec<u8>, status: hyper::StatusCode, words: &str) -> io::Result<()> {
    const ACCESS_DENIED: &[u8] = &[21, 3, 3, 0, 2, 2, 49];
    if line.traffic().written > 0 {
        return Ok(());
    }
    while classify(&opening) == Opening::Unfinished
        && opening.len() < LONGEST_OPENING
        && read_more(line, &mut opening).await?
    {}
    let answer = match classify(&opening) {
        Opening::Tls(_) if status == hyper::StatusCode::FORBIDDEN => ACCESS_DENIED.to_vec(),
        Opening::Http => {
            let head = format!(
                "HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {}\r\nConnection: close",
                words.len() + 1
            );
            format!("{head}\r\n\r\n{words}\n").into_bytes()
        }
        _ => return Ok(()),
    };
    line.write_all(&answer).await.and(line.shutdown().await)
}
