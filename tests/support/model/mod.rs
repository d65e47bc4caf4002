//! A model server that follows a script, in all three formats, and refuses what the real ones refuse.
//!
//! A request that breaks a format's rules fails the test. These models have quirks that Ingle has to find out:
//! `old` takes only older parameters, `blind` takes no images, and `small` has a window of [`SMALL_WINDOW`] bytes.
//! `coder` is for third parties' harnesses, which use more of each format than these rules know, and checks nothing.

pub mod dialects;
mod rules;
mod streams;

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use axum::body::Body;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

pub const KINDS: [&str; 3] = ["anthropic", "openai-chat", "openai-responses"];
pub const KEY: &str = "sk-canary-5f2b91c07d3e";
pub const SMALL_WINDOW: usize = 12_000;
const MODELS: [&str; 5] = ["scripted", "old", "blind", "small", "coder"];
/// Only OpenRouter has it, and only its list gives a price for it.
const ROUTED_MODEL: &str = "anthropic/claude-novel";

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Anthropic,
    Chat,
    Responses,
}

/// What the model does with one request.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Step {
    pub thinking: String,
    pub text: String,
    /// Each a name, and arguments that need not be JSON.
    pub calls: Vec<(String, String)>,
    /// Waits half-way through the text until it is released.
    pub hold: bool,
    /// Sends the text in pieces of 50 bytes, this many milliseconds apart, and not in two halves.
    pub pace_ms: u64,
    /// Drops the connection in the middle of the first call, or else of the text.
    pub cut: bool,
    /// Sends an overload error at that point instead.
    pub overloaded: bool,
    /// Sends that error as the first event.
    pub overloaded_at_once: bool,
    /// Sends an event that is not JSON in the middle of the text, and goes on.
    pub garbled: bool,
    /// In Anthropic's format, has two thoughts with an empty text between them.
    pub thinks_twice: bool,
    pub out_of_tokens: bool,
    /// Anthropic's `pause_turn`.
    pub paused: bool,
    pub no_usage: bool,
    /// What the Chat Completions format says that it has read, if not 100.
    pub chat_prompt_tokens: Option<u32>,
    /// With a refusal, how long it asks to be left alone, if not 10.
    pub retry_after_ms: Option<u32>,
    /// A status and a message, instead of any reply. A 400 is given to every request until a probe has had it too.
    pub refusal: Option<(u16, String)>,
}

pub fn say(text: &str) -> Step {
    Step { text: text.to_owned(), ..Step::default() }
}

pub fn call(name: &str, arguments: Value) -> Step {
    Step::default().and(name, arguments)
}

pub fn bash(command: &str) -> Step {
    call("bash", json!({"command": command}))
}

pub fn refuse(status: u16, message: &str) -> Step {
    Step { refusal: Some((status, message.to_owned())), ..Step::default() }
}

impl Step {
    pub fn and(mut self, name: &str, arguments: Value) -> Self {
        self.calls.push((name.to_owned(), arguments.to_string()));
        self
    }

    pub fn thinking(self, thinking: &str) -> Self {
        Self { thinking: thinking.to_owned(), ..self }
    }
}

type Mind = Box<dyn FnMut(&Heard) -> Step + Send>;

/// A refusal of every request whose text meets a condition.
struct Aversion {
    status: u16,
    words: String,
    applies: Box<dyn Fn(&str) -> bool + Send>,
}

/// A request, as a model would read it.
pub struct Heard {
    /// The text of its last message, and of the results in that.
    pub last: String,
    pub has_results: bool,
    pub whole: String,
    /// Without a system prompt that is beside them, which may quote other conversations.
    pub messages: String,
}

impl Heard {
    fn of(request: &Value) -> Self {
        let messages = [&request["messages"], &request["input"]].into_iter().flat_map(rules::list);
        let last =
            messages.rev().find(|message| !matches!(message["role"].as_str(), Some("system" | "developer"))).unwrap();
        let blocks = rules::list(&last["content"]);
        let inner =
            blocks.iter().flat_map(|block| [block].into_iter().chain(rules::list(&block["content"]))).chain([last]);
        let texts: Vec<_> = inner
            .filter_map(|block| ["text", "content", "output"].iter().find_map(|field| block[field].as_str()))
            .collect();
        let has_results = blocks.iter().any(|block| block["type"] == "tool_result")
            || last["role"] == "tool"
            || !last["output"].is_null();
        Self {
            last: texts.join("\n"),
            has_results,
            whole: request.to_string(),
            messages: request["messages"].to_string(),
        }
    }

    pub fn asks_for_a_summary(&self) -> bool {
        self.last.contains("Your context is about to be cleared")
    }

    fn is_a_probe(&self) -> bool {
        self.last.starts_with("This is a test of the connection")
    }
}

struct Shared {
    script: Mutex<VecDeque<Step>>,
    /// A title is asked for at no fixed moment, so titles have a script of their own.
    titles: Mutex<VecDeque<String>>,
    mind: Mutex<Option<Mind>>,
    aversion: Mutex<Option<Aversion>>,
    requests: Mutex<Vec<Value>>,
    last_headers: Mutex<HeaderMap>,
    /// For breaking a rule in `dialects.rs`.
    refusals: Mutex<Vec<String>>,
    violations: Mutex<Vec<String>>,
    serial: AtomicUsize,
    releases: Semaphore,
}

pub struct Model {
    pub url: String,
    shared: Arc<Shared>,
}

impl Model {
    pub async fn start() -> Self {
        let shared = Arc::new(Shared {
            script: Mutex::default(),
            titles: Mutex::default(),
            mind: Mutex::default(),
            aversion: Mutex::default(),
            requests: Mutex::default(),
            last_headers: Mutex::default(),
            refusals: Mutex::default(),
            violations: Mutex::default(),
            serial: 0.into(),
            releases: Semaphore::new(0),
        });
        let inference = |format| {
            post(
                move |State(shared), headers, Json(request)| async move { infer(shared, format, "", &headers, request) },
            )
        };
        let in_dialect = async |State(shared), Path(server): Path<String>, headers: HeaderMap, Json(request)| {
            infer(shared, Format::Chat, &server, &headers, request)
        };
        let routed = json!({"id": ROUTED_MODEL, "pricing": {"prompt": "0.000003", "completion": "0.000015"}});
        let push = async |State(shared): State<Arc<Shared>>, Json(steps): Json<Vec<Step>>| {
            shared.script.lock().unwrap().extend(steps);
        };
        let push_title = async |State(shared): State<Arc<Shared>>, Json(title): Json<String>| {
            shared.titles.lock().unwrap().push_back(title);
        };
        let router = Router::new()
            .route("/v1/messages", inference(Format::Anthropic))
            .route("/v1/chat/completions", inference(Format::Chat))
            .route("/v1/responses", inference(Format::Responses))
            // Open to all, as OpenRouter's and llama.cpp's are.
            .route("/v1/models", get(Json(json!({"data": MODELS.map(|id| json!({"id": id}))}))))
            .route("/as/{server}/v1/chat/completions", post(in_dialect))
            .route("/as/openrouter/v1/models", get(Json(json!({"data": [routed]}))))
            .route("/script", post(push))
            .route("/title", post(push_title))
            .route("/release", post(async |State(shared): State<Arc<Shared>>| shared.releases.add_permits(1)))
            .layer(DefaultBodyLimit::disable())
            .with_state(shared.clone());
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener.tap_io(|stream| stream.set_nodelay(true).unwrap()), router).into_future());
        Self { url, shared }
    }

    pub fn base_url(&self, kind: &str) -> String {
        if kind == "anthropic" { self.url.clone() } else { format!("{}/v1", self.url) }
    }

    pub fn script(&self, steps: impl IntoIterator<Item = Step>) {
        self.shared.script.lock().unwrap().extend(steps);
    }

    /// The reply to the next request for a title. Without one, such a request is refused, and is not among `requests`.
    pub fn title(&self, title: &str) {
        self.shared.titles.lock().unwrap().push_back(title.to_owned());
    }

    /// For when the script has run out, or the order of requests can't be known.
    pub fn improvise(&self, mind: impl FnMut(&Heard) -> Step + Send + 'static) {
        *self.shared.mind.lock().unwrap() = Some(Box::new(mind));
    }

    /// From now on, in place of any earlier such rule. The refusal says nothing of trying again.
    pub fn refuse_if(&self, status: u16, words: &str, applies: impl Fn(&str) -> bool + Send + 'static) {
        *self.shared.aversion.lock().unwrap() =
            Some(Aversion { status, words: words.to_owned(), applies: Box::new(applies) });
    }

    pub fn refusals(&self) -> Vec<String> {
        self.shared.refusals.lock().unwrap().clone()
    }

    /// Of the last request.
    pub fn header(&self, name: &str) -> String {
        self.shared.last_headers.lock().unwrap()[name].to_str().unwrap().to_owned()
    }

    /// The PNG and JPEG pictures in the last request, as base64.
    pub fn pictures(&self) -> Vec<String> {
        let request = self.last_request();
        request
            .split(['"', ','])
            .filter(|text| text.starts_with("iVBOR") || text.starts_with("/9j/"))
            .map(String::from)
            .collect()
    }

    /// Forgets the requests so far, and returns how many there were.
    pub fn take_count(&self) -> usize {
        std::mem::take(&mut *self.shared.requests.lock().unwrap()).len()
    }

    pub fn release(&self) {
        self.shared.releases.add_permits(1);
    }

    /// Every request with the right key, refused ones too.
    pub fn requests(&self) -> Vec<Value> {
        self.shared.requests.lock().unwrap().clone()
    }

    pub fn last_request(&self) -> String {
        self.requests().last().unwrap().to_string()
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        let violations = self.shared.violations.lock().unwrap();
        assert!(
            violations.is_empty() || std::thread::panicking(),
            "a real provider would have refused: {violations:#?}"
        );
    }
}

fn error(status: u16, message: &str) -> Response {
    let body = json!({"type": "error", "error": {"type": "invalid_request_error", "message": message}});
    (StatusCode::from_u16(status).unwrap(), Json(body)).into_response()
}

fn next_step(shared: &Shared, request: &Value) -> Option<Step> {
    let (mut script, heard) = (shared.script.lock().unwrap(), Heard::of(request));
    let refuses_all = script.front().is_some_and(|step| matches!(step.refusal, Some((400, _))));
    match (refuses_all, heard.is_a_probe()) {
        (true, false) => script.front().cloned(),
        (false, true) => Some(say("OK")),
        _ => script.pop_front().or_else(|| Some(shared.mind.lock().unwrap().as_mut()?(&heard))),
    }
}

fn infer(shared: Arc<Shared>, format: Format, server: &str, headers: &HeaderMap, request: Value) -> Response {
    let header = |name| headers.get(name).map_or("", |value| value.to_str().unwrap());
    let key = if format == Format::Anthropic {
        header("x-api-key")
    } else {
        header("authorization").trim_start_matches("Bearer ")
    };
    if key != KEY {
        return error(401, &format!("Incorrect API key provided: {key}"));
    }
    let Some(model) = request["model"].as_str() else { return error(400, "model: field required") };
    let mut title = None;
    if request.to_string().contains("The message to write a title for:") {
        let Some(next) = shared.titles.lock().unwrap().pop_front() else { return error(503, "Service unavailable") };
        title = Some(say(&next));
    }
    shared.requests.lock().unwrap().push(request.clone());
    *shared.last_headers.lock().unwrap() = headers.clone();
    let serial = shared.serial.fetch_add(1, Ordering::Relaxed) + 1;
    if !MODELS.contains(&model) && model != ROUTED_MODEL {
        return error(404, &format!("The model `{model}` does not exist"));
    }
    if let Some((status, message)) = rules::quirk(format, model, &request) {
        return error(status, message);
    }
    if let Some((status, message)) = dialects::refusal(server, &request) {
        shared.refusals.lock().unwrap().push(message.clone());
        return error(status, &message);
    }
    if let Some(aversion) = shared.aversion.lock().unwrap().as_ref().filter(|one| (one.applies)(&request.to_string())) {
        return error(aversion.status, &aversion.words);
    }
    let checked = if model == "coder" { Ok(()) } else { rules::check(format, headers, &request) };
    let step = checked
        .and_then(|()| title.or_else(|| next_step(&shared, &request)).ok_or("the script has run out".to_owned()));
    let step = match step {
        Ok(Step { refusal: Some((status, message)), retry_after_ms, .. }) => {
            return ([("retry-after-ms", retry_after_ms.unwrap_or(10).to_string())], error(status, &message))
                .into_response();
        }
        Ok(step) => step,
        Err(violation) => {
            shared.violations.lock().unwrap().push(violation.clone());
            return error(400, &violation);
        }
    };
    let frames = streams::frames(format, server, &step, &request, serial);
    let body = async_stream::stream! {
        for frame in frames {
            match frame {
                streams::Frame::Text(text) => yield Ok(text),
                streams::Frame::Hold => shared.releases.acquire().await.unwrap().forget(),
                streams::Frame::Pause => tokio::time::sleep(std::time::Duration::from_millis(step.pace_ms)).await,
                streams::Frame::Cut => {
                    // Lets what came before be sent.
                    tokio::task::yield_now().await;
                    yield Err(std::io::Error::other("cut on purpose"));
                }
            }
        }
    };
    ([("content-type", "text/event-stream")], Body::from_stream(body)).into_response()
}
