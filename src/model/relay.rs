//! A request that somebody else has written, passed to a provider with its key, and metered like any other.

use std::io;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use hyper::header::{CONTENT_TYPE, HeaderMap};
use hyper::{Method, Response};
use serde_json::{Value, json};

use super::events::{Events, LONGEST_EVENT};
use super::failure::Failure;
use super::usage::Reservation;
use super::wire::Decoder;
use super::{Account, Delta, Error, Kind, ModelRef, Models, usage, window};
use crate::vault::Spellings;

/// Of a reply that is not streamed, all of which is held, to read its usage.
const MOST_HELD: usize = LONGEST_EVENT;

/// How the names of the headers that are passed back begin. Others tell of the account.
const PASSED_BACK: [&str; 7] = [
    "content-type",
    "retry-after",
    "x-should-retry",
    "request-id",
    "x-request-id",
    "anthropic-ratelimit-",
    "x-ratelimit-",
];

#[derive(Debug, Clone, Copy)]
pub struct Route {
    format: Kind,
    /// What follows the format's own path, for a count of tokens, which is free.
    count: Option<&'static str>,
}

impl Route {
    pub fn of(path: &str) -> Option<Self> {
        let (format, count) = match path {
            "/v1/messages" => (Kind::Anthropic, None),
            "/v1/messages/count_tokens" => (Kind::Anthropic, Some("/count_tokens")),
            "/v1/chat/completions" => (Kind::OpenaiChat, None),
            "/v1/responses" => (Kind::OpenaiResponses, None),
            "/v1/responses/input_tokens" => (Kind::OpenaiResponses, Some("/input_tokens")),
            _ => return None,
        };
        Some(Self { format, count })
    }
}

pub struct Relayed {
    pub route: Route,
    pub is_beta: bool,
    pub headers: HeaderMap,
    pub body: String,
}

impl Models {
    /// The provider's answer, whatever its status, as it comes. Trying again is up to the caller.
    pub async fn relay(
        &self,
        account: &Account,
        model: &ModelRef,
        request: Relayed,
    ) -> Result<Response<BoxStream<'static, io::Result<Bytes>>>, Error> {
        let Relayed { route: Route { format, count }, is_beta, headers, body } = request;
        let endpoint = self.endpoint(&account.owner, model.provider()).await?;
        if (format == Kind::Anthropic) != (endpoint.provider.kind == Kind::Anthropic) {
            return Err(Error::WrongFormat(endpoint.provider.name, endpoint.provider.kind));
        }
        self.refresh_listing(&endpoint).await;
        let path =
            [format.inference_path(), count.unwrap_or_default(), if is_beta { "?beta=true" } else { "" }].concat();
        let reservation = match count {
            None => Some(self.reserve(account, model, estimate(&body), self.take_places(account, true).await).await?),
            Some(_) => None,
        };
        // From here, because a caller who hangs up before the first byte has still spent the prompt.
        let mut meter = Meter {
            reservation,
            format,
            decoder: format.decoder(),
            is_streamed: false,
            events: Events::default(),
            held: Vec::new(),
            written: 0,
        };
        // A provider finishes, and bills, a reply that is not streamed, whoever has hung up. So that is read to its end by a
        // task of its own, which keeps its place meanwhile.
        let exchange = tokio::spawn(async move {
            let send = async {
                let request = endpoint.request(Method::POST, &path, headers, Some(body.into()))?;
                request.send().await.map_err(Failure::from_transport)
            };
            let answer = send.await;
            let is_accepted = answer.as_ref().is_ok_and(|answer| answer.status().is_success());
            if let Some(reservation) = meter.reservation.take_if(|_| !is_accepted) {
                reservation.release().await?;
            }
            let mut answer = answer.map_err(|failure| endpoint.explain(&failure))?;
            meter.is_streamed =
                answer.headers().get(CONTENT_TYPE).is_none_or(|kind| !kind.as_bytes().starts_with(b"application/json"));

            let spellings = Spellings::of(&endpoint.secrets());
            let mut head = Response::builder().status(answer.status());
            for (name, value) in answer
                .headers()
                .iter()
                .filter(|(name, _)| PASSED_BACK.iter().any(|start| name.as_str().starts_with(start)))
            {
                head = head.header(name, spellings.scrub(value.as_bytes()));
            }
            let (is_streamed, mut room) = (meter.is_streamed, Some(MOST_HELD));
            let fits = move |piece: &io::Result<Bytes>| {
                room = room.and_then(|room| room.checked_sub(piece.as_ref().map_or(0, Bytes::len)));
                std::future::ready(room.is_some())
            };
            let mut scrubber = spellings.scrubber();
            let content: BoxStream<_> = Box::pin(async_stream::try_stream! {
                while let Some(piece) = answer.chunk().await.map_err(io::Error::other)? {
                    meter.take(&piece);
                    yield scrubber.feed(&piece).into();
                }
                meter.settle(true).await;
                yield scrubber.finish().into();
            });
            let content = match is_streamed {
                true => content,
                false => stream::iter(content.take_while(fits).collect::<Vec<_>>().await).boxed(),
            };
            head.body(content).map_err(|error| Error::Provider(error.to_string()))
        });
        exchange.await.map_err(|error| Error::Provider(error.to_string()))?
    }
}

/// Of a request's tokens. A picture's are far fewer than its base64 would make them.
fn estimate(body: &str) -> u32 {
    let tokens = |text: &str| usage::tokens_in(text.len() + 1);
    let is_picture = |text: &str| {
        ["data:image/", "iVBOR", "/9j/", "R0lGO", "UklGR"].iter().any(|start| text.starts_with(start))
            && !text.contains(' ')
    };
    let (pictures, rest): (Vec<_>, Vec<_>) = body.split('"').partition(|text| is_picture(text));
    let pictures = pictures.iter().map(|picture| tokens(picture).min(2 * window::IMAGE_TOKENS));
    usage::tokens_in(rest.iter().map(|text| text.len() + 1).sum()).saturating_add(pictures.sum())
}

struct Meter {
    /// `None` once there is nothing left to record.
    reservation: Option<Reservation>,
    format: Kind,
    decoder: Box<dyn Decoder>,
    is_streamed: bool,
    events: Events,
    /// A reply that is not streamed.
    held: Vec<u8>,
    /// Bytes of the model's own words.
    written: usize,
}

impl Meter {
    fn take(&mut self, piece: &[u8]) {
        if self.is_streamed {
            self.events.feed(piece).iter().for_each(|data| self.read_event(data));
        } else if self.held.len() < MOST_HELD {
            self.held.extend(piece);
        }
    }

    fn read_event(&mut self, data: &str) {
        let event: Value = serde_json::from_str(data).unwrap_or_default();
        // The arguments of calls are not among the decoder's deltas, and are most of what a coding agent writes.
        let arguments =
            [&event["delta"]["partial_json"], &event["choices"][0]["delta"]["tool_calls"][0]["function"]["arguments"]];
        self.written += arguments.iter().filter_map(|part| part.as_str()).map(str::len).sum::<usize>();
        self.decode(event);
    }

    fn read_the_rest(&mut self) {
        if self.is_streamed {
            return self.events.finish().iter().for_each(|data| self.read_event(data));
        }
        let held = std::mem::take(&mut self.held);
        let reply: Value = serde_json::from_slice(&held).unwrap_or_default();
        self.written += held.len();
        self.decode(match self.format {
            Kind::Anthropic => json!({"type": "message_start", "message": reply}),
            Kind::OpenaiChat => reply,
            Kind::OpenaiResponses => json!({"response": reply}),
        });
    }

    fn decode(&mut self, event: Value) {
        let _ = self.decoder.event(event, &mut |delta| {
            if let Delta::Text(words) | Delta::Thinking(words) = delta {
                self.written += words.len();
            }
        });
    }

    fn settle(&mut self, is_whole: bool) -> impl Future<Output = ()> + use<> {
        self.read_the_rest();
        let (reservation, reported, written) = (self.reservation.take(), self.decoder.usage(), self.written);
        async move {
            let Some(reservation) = reservation else { return };
            if let Err(error) = reservation.settle(reported, is_whole, written).await {
                tracing::error!("a call through the inference proxy could not be recorded: {error}");
            }
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        if self.reservation.is_some() {
            tokio::spawn(self.settle(false));
        }
    }
}
