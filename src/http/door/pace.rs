//! A minimum speed for the bodies of requests, and a way to keep a value alive until a response has been sent.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::Request;
use axum::response::Response;
use http_body_util::BodyExt;
use hyper::body::{Frame, Incoming, SizeHint};
use tokio::time::{Instant, Sleep, sleep};
use tokio_util::sync::CancellationToken;

/// Each byte that arrives extends the deadline by this much, so a body must come at 1 KB a second.
/// Otherwise a client could hold a connection for ever by sending a byte now and then.
const TIME_FOR_A_BYTE: Duration = Duration::from_millis(1);

/// For a route whose body is someone's typing, and may rightly pause.
#[derive(Clone, Default)]
pub struct Deadline(CancellationToken);

impl Deadline {
    pub fn waive(&self) {
        self.0.cancel();
    }
}

struct Paced {
    body: Incoming,
    deadline: Deadline,
    patience: Duration,
    /// How much longer it may keep its reader waiting.
    credit: Duration,
    waiting: Option<Pin<Box<Sleep>>>,
}

/// Its body fails once it has fallen behind by `patience`.
pub fn paced(mut request: Request<Incoming>, patience: Duration) -> Request {
    let deadline = Deadline::default();
    request.extensions_mut().insert(deadline.clone());
    request.map(|body| Body::new(Paced { body, deadline, patience, credit: patience, waiting: None }))
}

impl HttpBody for Paced {
    type Data = Bytes;
    type Error = axum::BoxError;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let Self { body, deadline, patience, credit, waiting } = self.get_mut();
        let Poll::Ready(next) = Pin::new(body).poll_frame(context)? else {
            if deadline.0.is_cancelled() {
                return Poll::Pending;
            }
            ready!(waiting.get_or_insert_with(|| Box::pin(sleep(*credit))).as_mut().poll(context));
            return Poll::Ready(Some(Err("it came too slowly".into())));
        };
        let left = waiting.take().map_or(*credit, |waiting| waiting.deadline() - Instant::now());
        let length = next.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len);
        *credit = (left + TIME_FOR_A_BYTE * length as u32).min(*patience);
        Poll::Ready(next.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// Keeps `held` until the response has been sent, or given up.
pub fn holding(response: Response, held: impl Send + 'static) -> Response {
    response.map(|body| {
        Body::new(body.map_err(move |error| {
            let _held = &held;
            error
        }))
    })
}
