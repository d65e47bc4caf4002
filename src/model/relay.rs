//! A request that somebody else has written, passed to a provider with its key, and metered like any other.

use std::io;

use base::sys::{lock, spawn};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use hyper::header::{CONTENT_TYPE, HeaderMap};
use hyper::{Method, Response};
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;
use vault::Spellings;

use super::dialect::OutputField;
use super::events::{Events, LONGEST_EVENT};
use super::failure::Failure;
use super::reservation::{PromptSize, Reservation, Wanted};
use super::wire::Decoder;
use super::{Account, Delta, Error, Kind, ModelRef, Models, SMALLEST_WINDOW};

/// Of a reply that is not streamed, all of which is held, to read its usage.
const MOST_HELD: usize = LONGEST_EVENT;

/// What the formats call the limit on output.
const LIMIT_FIELDS: [&str; 3] = ["max_tokens", "max_completion_tokens", "max_output_tokens"];

/// For a request that has no limit. Hardly a model refuses this much.
const USUAL_LIMIT: u32 = 16_384;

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
    pub body: Map<String, Value>,
}

impl Models {
    /// The provider's answer, whatever its status, as it comes. Trying again is up to the caller.
    pub async fn relay(
        &self,
        account: &Account,
        model: &ModelRef,
        request: Relayed,
    ) -> Result<Response<BoxStream<'static, io::Result<Bytes>>>, Error> {
        let Relayed { route: Route { format, count }, is_beta, headers, mut body } = request;
        let endpoint = self.endpoint(&account.owner, model.provider()).await?;
        if (format == Kind::Anthropic) != (endpoint.provider.kind == Kind::Anthropic) {
            return Err(Error::WrongFormat(endpoint.provider.name, endpoint.provider.kind));
        }
        self.refresh_listing(&endpoint).await;
        let redactor = self.redactor(account).await?;
        if !redactor.is_empty() {
            super::redaction::redact_request(&redactor, &mut body);
        }
        let path =
            [format.inference_path(), count.unwrap_or_default(), if is_beta { "?beta=true" } else { "" }].concat();
        let dialect = lock(&self.0.dialects).get(model).copied().unwrap_or(endpoint.provider.dialect());
        let output_limit = match limit_in(&body) {
            Some(limit) => limit,
            None => {
                USUAL_LIMIT.min(dialect.most_output).min(self.window(&account.owner, model, SMALLEST_WINDOW).await / 4)
            }
        };
        let prompt = PromptSize::of(&serde_json::to_string(&body).unwrap_or_default());
        let wanted =
            Wanted { account: account.clone(), model: model.clone(), prompt, output_limit, is_relayed: true, fee: 0 };
        let (models, hung_up) = (self.clone(), CancellationToken::new());
        let _cancel_on_drop = hung_up.clone().drop_guard();
        // A provider finishes, and bills, a reply that is not streamed, whoever has hung up. So that is read to its end by a
        // task of its own, which keeps its place meanwhile.
        let exchange = spawn(async move {
            let mut meter = Meter {
                reservation: None,
                format,
                decoder: format.decoder(),
                is_streamed: false,
                events: Events::default(),
                held: Vec::new(),
                written: 0,
            };
            if count.is_none() {
                let reservation = models.reserve(wanted, &hung_up).await?;
                let reservation = reservation.ok_or_else(|| Error::Provider("the caller has hung up".to_owned()))?;
                set_limit(&mut body, format, dialect.output_field, reservation.output_limit);
                meter.reservation = Some(reservation);
            }
            let body = Value::Object(body).to_string();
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
            let is_streamed = meter.is_streamed;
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
                false => stream::iter(read_whole(content).await?).boxed(),
            };
            head.body(content).map_err(|error| Error::Provider(error.to_string()))
        });
        exchange.await.map_err(|error| Error::Provider(error.to_string()))?
    }
}

/// Reads a reply that is not streamed. One that is too long is refused, since a part of it would pass for the whole.
async fn read_whole(mut content: BoxStream<'static, io::Result<Bytes>>) -> Result<Vec<io::Result<Bytes>>, Error> {
    let mut pieces = Vec::new();
    let mut length = 0;
    while let Some(piece) = content.next().await {
        length += piece.as_ref().map_or(0, Bytes::len);
        if length > MOST_HELD {
            let most = MOST_HELD >> 20;
            return Err(Error::Provider(format!("the provider's reply is over {most} MiB. Ask for it as a stream")));
        }
        pieces.push(piece);
    }
    Ok(pieces)
}

fn limit_in(body: &Map<String, Value>) -> Option<u32> {
    let limits = LIMIT_FIELDS.iter().filter_map(|field| body.get(*field)?.as_u64()?.try_into().ok());
    limits.filter(|limit| *limit > 0).min()
}

/// Under each name that the caller has used, and under the one that this server goes by.
fn set_limit(body: &mut Map<String, Value>, format: Kind, chat_field: OutputField, limit: u32) {
    let own_field = match format {
        Kind::Anthropic => "max_tokens",
        Kind::OpenaiResponses => "max_output_tokens",
        // Every server that takes the caller's `max_tokens` keeps to it.
        Kind::OpenaiChat if body.contains_key("max_tokens") => "max_tokens",
        Kind::OpenaiChat => chat_field.name(),
    };
    for field in LIMIT_FIELDS {
        if field == own_field || body.contains_key(field) {
            body.insert(field.to_owned(), limit.into());
        }
    }
    // Anthropic refuses a budget for thinking that is not below the limit.
    let budget = body.get_mut("thinking").and_then(|thinking| thinking.get_mut("budget_tokens"));
    if let Some(budget) = budget.filter(|budget| budget.as_u64() >= Some(limit.into())) {
        *budget = (limit / 2).into();
    }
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
        self.decode(serde_json::from_str(data).unwrap_or_default());
    }

    fn read_the_rest(&mut self) {
        if self.is_streamed {
            return self.events.finish().iter().for_each(|data| self.read_event(data));
        }
        let held = std::mem::take(&mut self.held);
        let reply: Value = serde_json::from_slice(&held).unwrap_or_default();
        self.written += held.len();
        self.decode(self.format.as_event(reply));
    }

    fn decode(&mut self, event: Value) {
        let _ = self.decoder.event(event, &mut |delta| {
            if let Delta::Text(words) | Delta::Thinking(words) | Delta::Arguments(words) = delta {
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
            spawn(self.settle(false));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_reply_that_is_too_long_to_hold_is_refused() {
        let reply =
            |lengths: [usize; 2]| stream::iter(lengths.map(|length| io::Result::Ok(Bytes::from(vec![b' '; length]))));
        assert_eq!(read_whole(reply([MOST_HELD - 1, 1]).boxed()).await.unwrap().len(), 2);
        assert!(read_whole(reply([MOST_HELD, 1]).boxed()).await.is_err());
    }
}
