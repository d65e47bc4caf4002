//! The inference proxy: a machine's programs reach its provider here, with a token that is good nowhere else.

use std::convert::Infallible;

use futures_util::StreamExt;
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body as _, Incoming};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use machine::{Boot, Line};
use model::{Relayed, Route};
use serde_json::{Map, Value, json};

use super::http::{self, Body};
use super::policy::Mode;
use super::screen::screen;
use super::{Gateway, Grant, Wish};

const MOST_BYTES: usize = 32 << 20;

/// Parsed JSON can take fifty times the room of its text.
const MOST_VALUES: usize = 500_000;

/// How the names of the headers that are passed on begin. Others can choose an account, or have a router send the key
/// elsewhere.
const PASSED_ON: [&str; 10] = [
    "anthropic-",
    "openai-beta",
    "x-stainless-",
    "x-codex-",
    "x-app",
    "x-title",
    "user-agent",
    "originator",
    "session_id",
    "idempotency-key",
];

type Problem = (StatusCode, String);

impl Gateway {
    pub async fn serve_inference(&self, boot: &Boot, line: &mut Line) {
        let service = hyper::service::service_fn(async |request| {
            Ok::<_, Infallible>(self.infer(boot, request).await.unwrap_or_else(refusal))
        });
        let _ = http::server().serve_connection(TokioIo::new(line), service).await;
    }

    async fn infer(&self, boot: &Boot, request: Request<Incoming>) -> Result<Response<Body>, Problem> {
        let (head, body) = request.into_parts();
        if !has_token(&head.headers, &boot.token) {
            return Err((
                StatusCode::UNAUTHORIZED,
                "send this boot's token, which is in $INFERENCE_API_KEY, as the key".to_owned(),
            ));
        }
        let grant = self.0.owner.grant(&boot.machine).await.filter(|grant| !grant.models.is_empty());
        let Grant { account, models, .. } =
            grant.ok_or((StatusCode::FORBIDDEN, "this agent has no model".to_owned()))?;
        if (&head.method, head.uri.path()) == (&Method::GET, "/v1/models") {
            let data: Value =
                models.iter().map(|model| json!({"id": model.model(), "object": "model", "type": "model"})).collect();
            return Ok(reply(StatusCode::OK, &json!({"object": "list", "data": data, "has_more": false})));
        }
        let route = Route::of(head.uri.path()).filter(|_| head.method == Method::POST);
        let route =
            route.ok_or((StatusCode::NOT_FOUND, "only inference and token counts go through this proxy".to_owned()))?;

        let per_machine = self.per_machine(&boot.machine);
        let turn = per_machine.inferences.clone().acquire_owned().await;
        let mut body = read(body).await?;
        let wanted = body.get("model").and_then(Value::as_str).unwrap_or_default();
        let Some(model) = models.iter().find(|model| model.model() == wanted || model.as_str() == wanted) else {
            let allowed: Vec<_> = models.iter().map(|model| model.model()).collect();
            return Err((
                StatusCode::FORBIDDEN,
                format!("this agent may use only these models: {}", allowed.join(", ")),
            ));
        };
        body.insert("model".to_owned(), model.model().into());
        if body.get("n").and_then(Value::as_f64).is_some_and(|replies| replies > 1.0) {
            return Err((
                StatusCode::BAD_REQUEST,
                "a budget allows for one reply to a request, so `n` must be 1".to_owned(),
            ));
        }
        let is_open = self.policy(&boot.machine).await.is_ok_and(|policy| policy.mode == Mode::Open);
        screen(&mut body, is_open).map_err(|why| (StatusCode::BAD_REQUEST, why.to_string()))?;

        let passed_on =
            head.headers.iter().filter(|(name, _)| PASSED_ON.iter().any(|start| name.as_str().starts_with(start)));
        let relayed = Relayed {
            route,
            is_beta: head.uri.query() == Some("beta=true"),
            headers: passed_on.map(|(name, value)| (name.clone(), value.clone())).collect(),
            // What was checked, and not what was sent, which could read otherwise to another parser.
            body,
        };
        let response = self.0.models.relay(&account, model, relayed).await;
        if let Err(model::Error::OverBudget(shortfall)) = &response {
            self.0.owner.ask(&boot.machine, Wish::Spend(shortfall.clone())).await;
        }
        let response = response.map_err(|error| match error {
            model::Error::WrongFormat(..) => (StatusCode::NOT_FOUND, error.to_string()),
            model::Error::OverBudget(_) => {
                (StatusCode::PAYMENT_REQUIRED, format!("{error}. The user has been asked for more"))
            }
            _ => (StatusCode::BAD_GATEWAY, error.to_string()),
        })?;
        Ok(response.map(|content| {
            http::streamed(
                content
                    .inspect(move |_| {
                        let _held_until_the_reply_ends = (&turn, &per_machine);
                    })
                    .boxed(),
            )
        }))
    }
}

fn has_token(headers: &HeaderMap, token: &str) -> bool {
    let bearer = headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().strip_prefix(b"Bearer "));
    [bearer, headers.get("x-api-key").map(HeaderValue::as_bytes)].contains(&Some(token.as_bytes()))
}

async fn read(body: Incoming) -> Result<Map<String, Value>, Problem> {
    let too_large = || {
        (StatusCode::PAYLOAD_TOO_LARGE, format!("request_too_large: a request can be at most {} MiB", MOST_BYTES >> 20))
    };
    if body.size_hint().lower() > MOST_BYTES as u64 {
        return Err(too_large());
    }
    let bytes = tokio::time::timeout(super::tunnel::PATIENCE, Limited::new(body, MOST_BYTES).collect()).await;
    let bytes = bytes
        .map_err(|_| (StatusCode::REQUEST_TIMEOUT, "the request stalled".to_owned()))?
        .map_err(|_| too_large())?
        .to_bytes();
    let parse =
        tokio::task::spawn_blocking(move || (!is_too_intricate(&bytes)).then(|| serde_json::from_slice(&bytes)));
    let parsed = parse.await.ok().flatten().ok_or_else(too_large)?;
    parsed.map_err(|_| (StatusCode::BAD_REQUEST, "the request is not an uncompressed JSON object".to_owned()))
}

/// Whether some JSON of a guest's has more values than it is safe to parse.
pub fn is_too_intricate(json: &[u8]) -> bool {
    let (mut count, mut in_string, mut bytes) = (0, false, json.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => in_string = !in_string,
            b',' | b'[' | b'{' if !in_string => count += 1,
            _ => {}
        }
    }
    count > MOST_VALUES
}

/// In a shape that both makers' SDKs read.
fn refusal((status, message): Problem) -> Response<Body> {
    let kind = match status.as_u16() {
        401 => "authentication_error",
        402 => "billing_error",
        403 => "permission_error",
        404 => "not_found_error",
        500.. => "api_error",
        _ => "invalid_request_error",
    };
    reply(status, &json!({"type": "error", "error": {"type": kind, "message": format!("Ingle: {message}")}}))
}

fn reply(status: StatusCode, body: &Value) -> Response<Body> {
    let mut response = Response::new(http::whole(body.to_string()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
