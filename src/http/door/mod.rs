//! Connections from the network: how many there may be, and how long each may do nothing.
//!
//! They speak TLS if there is a certificate to serve. A client that speaks plain HTTP all the same is let in, and its
//! [`Peer`] says so, so that it can be redirected to HTTPS or to the page that explains the certificate.

mod pace;

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use auth::Caller;
use axum::Router;
use axum::extract::{ConnectInfo, Request};
use axum::serve::Listener;
use base::sys::ration::Seats;
use futures_util::TryFutureExt;
use hyper::body::Incoming;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use nix::sys::socket::{setsockopt, sockopt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, watch};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::pace::{Deadline, holding};
use super::entrance::Entrance;

const MOST_CONNECTIONS: usize = 4096;

/// A trusted proxy may have them all.
const MOST_FROM_ONE: usize = 512;

const LONGEST_HEAD: u32 = 64 << 10;

type Connection = Either<Box<TlsStream<TcpStream>>, TcpStream>;

#[derive(Debug, Clone, Copy)]
pub struct Peer {
    pub address: SocketAddr,
    /// It speaks plain HTTP, where it should speak TLS.
    pub lacks_tls: bool,
}

#[derive(Clone)]
pub struct Door {
    pub entrance: Entrance,
    /// It finds a [`Peer`] as each request's `ConnectInfo`.
    pub router: Router,
    pub offers_http2: bool,
    pub closing: CancellationToken,
}

impl Door {
    /// Returns when the server is closing, and the last request has been answered.
    pub async fn serve(self, mut listener: TcpListener) {
        let tls = self.entrance.tls.as_ref().map(|tls| TlsAcceptor::from(tls.config(self.offers_http2)));
        let (door, visits, seats) = (Arc::new(self), TaskTracker::new(), Seats::new(MOST_FROM_ONE));
        while let Some((stream, address)) = door.closing.run_until_cancelled(Listener::accept(&mut listener)).await {
            let seat = seats.take(Caller::from(address.ip()));
            if visits.len() < MOST_CONNECTIONS && (seat.is_some() || door.entrance.trusts(address.ip())) {
                let (door, tls) = (door.clone(), tls.clone());
                visits.spawn(async move {
                    door.attend(stream, address, tls).await;
                    drop(seat);
                });
            }
        }
        drop(listener);
        visits.close();
        visits.wait().await;
    }

    async fn attend(&self, stream: TcpStream, address: SocketAddr, tls: Option<TlsAcceptor>) {
        let patience = self.entrance.patience;
        let _ = set_options(&stream, patience);
        let Ok(Some((connection, peer))) = timeout(patience, greet(stream, address, tls)).await else { return };

        // Each request that is open holds a receiver.
        let (open, began) = (watch::Sender::new(()), Notify::new());
        let router = TowerToHyperService::new(self.router.clone());
        let service = service_fn(|mut request: Request<Incoming>| {
            let held = open.subscribe();
            began.notify_one();
            request.extensions_mut().insert(ConnectInfo(peer));
            router.call(pace::paced(request, patience)).map_ok(|response| holding(response, held))
        });
        let mut server = auto::Builder::new(TokioExecutor::new());
        server.http1().max_buf_size(LONGEST_HEAD as usize);
        server.http2().max_header_list_size(LONGEST_HEAD);
        let idle = async {
            loop {
                open.closed().await;
                if timeout(patience, began.notified()).await.is_err() {
                    return;
                }
            }
        };
        let mut serving = pin!(server.serve_connection_with_upgrades(TokioIo::new(connection), service));
        tokio::select! {
            _ = &mut serving => return,
            () = idle => {}
            () = self.closing.cancelled() => {}
        }
        // The end of a last response may still be on its way. A request that is half sent is not waited for.
        serving.as_mut().graceful_shutdown();
        let _ = timeout(patience / 4, serving).await;
    }
}

/// The kernel drops a client that has vanished, or has stopped reading.
fn set_options(stream: &TcpStream, patience: Duration) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    setsockopt(stream, sockopt::TcpUserTimeout, &(patience.as_millis().min(i32::MAX as u128) as u32))?;
    setsockopt(stream, sockopt::KeepAlive, &true)?;
    Ok(setsockopt(stream, sockopt::TcpKeepIdle, &60)?)
}

async fn greet(stream: TcpStream, address: SocketAddr, tls: Option<TlsAcceptor>) -> Option<(Connection, Peer)> {
    const HANDSHAKE: u8 = 22;
    let Some(tls) = tls else { return Some((Either::Right(stream), Peer { address, lacks_tls: false })) };
    let mut first = [0];
    stream.peek(&mut first).await.ok()?;
    let lacks_tls = first != [HANDSHAKE];
    let connection =
        if lacks_tls { Either::Right(stream) } else { Either::Left(tls.accept(stream).await.ok()?.into()) };
    Some((connection, Peer { address, lacks_tls }))
}
