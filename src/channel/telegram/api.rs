//! One call of the Bot API. The token is in each address, so no error may quote one.

use std::sync::LazyLock;
use std::time::Duration;

use base::ids::one_line;
use model::BaseUrl;
use reqwest::multipart::{Form, Part};
use reqwest::{Client, RequestBuilder, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// Telegram lets a bot fetch no larger file, and send none that is larger than the second.
pub const LARGEST_DOWNLOAD: u64 = 20 << 20;
pub const LARGEST_UPLOAD: u64 = 50_000_000;
/// Of an answer that is not a file. A hundred updates, each as long as Telegram allows, are far smaller.
const LARGEST_ANSWER: usize = 32 << 20;
const PATIENCE: Duration = Duration::from_secs(30);
const FILE_PATIENCE: Duration = Duration::from_secs(300);

static CLIENT: LazyLock<reqwest::Result<Client>> = LazyLock::new(|| {
    Client::builder()
        .connect_timeout(Duration::from_secs(10))
        // On a connection that has silently died, a message that never left could not be told from one whose answer was lost.
        .pool_max_idle_per_host(0)
        .redirect(reqwest::redirect::Policy::none())
        .build()
});

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// Nothing was done.
    #[error("Telegram can't be reached: {0}")]
    Unreachable(String),
    #[error("Telegram did not answer")]
    Unanswered,
    #[error("Telegram asks for a pause of {} s", .0.as_secs())]
    TooFast(Duration),
    #[error("Telegram does not accept the bot's token. Get it from @BotFather, and add the bot again")]
    BadToken,
    #[error("another program is using this bot's token. Stop that, or give Ingle a bot of its own")]
    Conflict,
    #[error("the group has moved")]
    Moved(i64),
    #[error("Telegram refused it ({description})")]
    Refused { code: u16, description: String },
}

impl Failure {
    /// Whether the request itself is at fault, so that a plainer one may work.
    pub fn is_bad_request(&self) -> bool {
        matches!(self, Self::Refused { code: 400, .. })
    }

    fn of_transport(error: reqwest::Error) -> Self {
        if !error.is_connect() {
            return Self::Unanswered;
        }
        let error = error.without_url();
        let mut cause: &dyn std::error::Error = &error;
        while let Some(deeper) = cause.source() {
            cause = deeper;
        }
        Self::Unreachable(cause.to_string())
    }

    fn of_refusal(status: StatusCode, answer: &Value) -> Self {
        let (parameters, code) = (&answer["parameters"], status.as_u16());
        if let Some(seconds) = parameters["retry_after"].as_u64() {
            return Self::TooFast(Duration::from_secs(seconds.clamp(1, 3000)));
        }
        if let Some(chat) = parameters["migrate_to_chat_id"].as_i64() {
            return Self::Moved(chat);
        }
        match (code, answer["description"].as_str()) {
            (401 | 404, Some(_)) => Self::BadToken,
            (409, _) => Self::Conflict,
            // A proxy that has given up waiting says nothing of what became of the request.
            (200 | 504, _) => Self::Unanswered,
            (400..429, Some(description)) => Self::Refused { code, description: one_line(description, 200) },
            _ => Self::Unreachable(format!("it answered {status}")),
        }
    }
}

pub struct Bot {
    server: BaseUrl,
    token: SecretString,
}

#[derive(Deserialize)]
struct StoredFile {
    file_path: String,
}

impl Bot {
    pub fn new(server: &BaseUrl, token: &SecretString) -> Self {
        Self { server: server.clone(), token: token.clone() }
    }

    /// The bot's number as a user, which is how its token begins.
    pub fn id(&self) -> i64 {
        self.token.expose_secret().split(':').next().and_then(|id| id.parse().ok()).unwrap_or_default()
    }

    /// Fields that are null are left out, because Telegram reads those as the word.
    pub async fn call<T: DeserializeOwned>(&self, method: &str, mut fields: Value) -> Result<T, Failure> {
        let long_poll = Duration::from_secs(fields["timeout"].as_u64().unwrap_or(0));
        if let Some(fields) = fields.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        answer_to(self.post(method)?.json(&fields).timeout(PATIENCE + long_poll)).await
    }

    /// `field` is the one that takes the file.
    pub async fn upload(
        &self,
        method: &str,
        fields: Value,
        field: &str,
        name: &str,
        content: Vec<u8>,
    ) -> Result<Value, Failure> {
        let mut form = Form::new().percent_encode_noop();
        for (name, value) in fields.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            form = form.text(name.clone(), value.as_str().map_or_else(|| value.to_string(), str::to_owned));
        }
        let name = name.replace(|letter: char| letter.is_control() || "\"\\".contains(letter), "_");
        answer_to(
            self.post(method)?
                .multipart(form.part(field.to_owned(), Part::bytes(content).file_name(name)))
                .timeout(FILE_PATIENCE),
        )
        .await
    }

    pub async fn download(&self, file_id: &str) -> Result<Vec<u8>, Failure> {
        let StoredFile { file_path } = self.call("getFile", json!({"file_id": file_id})).await?;
        let request = client()?.get(format!("{}/file/bot{}/{file_path}", self.server, self.token.expose_secret()));
        let mut response = request.timeout(FILE_PATIENCE).send().await.map_err(Failure::of_transport)?;
        if !response.status().is_success() {
            return Err(Failure::Unreachable(format!("it answered {}", response.status())));
        }
        let mut content = Vec::new();
        while let Some(piece) = response.chunk().await.map_err(Failure::of_transport)? {
            content.extend_from_slice(&piece);
            if content.len() as u64 > LARGEST_DOWNLOAD {
                return Err(Failure::Refused { code: 400, description: "the file is too big".to_owned() });
            }
        }
        Ok(content)
    }

    fn post(&self, method: &str) -> Result<RequestBuilder, Failure> {
        match self.token.expose_secret() {
            "" => Err(Failure::BadToken),
            token => Ok(client()?.post(format!("{}/bot{token}/{method}", self.server))),
        }
    }
}

fn client() -> Result<&'static Client, Failure> {
    CLIENT.as_ref().map_err(|error| Failure::Unreachable(error.to_string()))
}

async fn answer_to<T: DeserializeOwned>(request: RequestBuilder) -> Result<T, Failure> {
    let mut response = request.send().await.map_err(Failure::of_transport)?;
    let status = response.status();
    let mut body = Vec::new();
    while let Some(piece) = response.chunk().await.map_err(|_| Failure::Unanswered)? {
        if body.len() + piece.len() > LARGEST_ANSWER {
            tracing::warn!("an answer from Telegram is over {} MiB, so it is not read", LARGEST_ANSWER >> 20);
            // The request may have been carried out, as with any answer that is lost.
            return Err(Failure::Unanswered);
        }
        body.extend_from_slice(&piece);
    }
    base::text::mend_surrogates(&mut body);
    let mut answer: Value = serde_json::from_slice(&body).unwrap_or_default();
    if answer["ok"] != true {
        return Err(Failure::of_refusal(status, &answer));
    }
    serde_json::from_value(answer["result"].take()).map_err(|_| Failure::Unanswered)
}
