//! Speech to text, with a provider's `/audio/transcriptions`. The audio is passed on as it is, and never decoded here.
//!
//! Most providers charge by the second. Here a second counts as ten tokens of input, so that prices and budgets work as they
//! do for any model.

use std::time::Duration;

use base::ids::{Invalid, UserId};
use base::sys::spawn;
use reqwest::Method;
use reqwest::header::HeaderMap;
use reqwest::multipart::{Form, Part};
use serde_json::Value;
use store::{Sql, fact, set_fact, value};
use tokio_util::sync::CancellationToken;

use super::client::{Endpoint, read_body, send};
use super::failure::{Cause, Failure};
use super::reservation::{PromptSize, Wanted};
use super::{Account, Error, Kind, ModelRef, Models, Provider, Usage};

/// OpenAI and Groq take no more.
pub const LARGEST_RECORDING: u64 = 25_000_000;
const FACT: &str = "transcriber";
const TOKENS_A_SECOND: f64 = 10.0;
/// In bytes for a second of speech: the fewest that Opus uses, and what a phone usually does.
const DENSEST: f64 = 750.0;
const USUAL_DENSITY: f64 = 4000.0;
/// The models that charge for their output write no more than this.
const MOST_OUTPUT: u32 = 2000;
/// A small computer takes about as long as the recording lasts.
const PATIENCE: Duration = Duration::from_secs(290);

fn tokens_for(seconds: f64) -> u32 {
    (seconds.max(1.0) * TOKENS_A_SECOND).ceil() as u32
}

/// Providers tell a format by the file's name, and know Ogg by only one of its endings.
fn name_for_provider(name: &str) -> String {
    match name.rsplit('.').next().unwrap_or_default().to_lowercase().as_str() {
        "oga" | "opus" => "audio.ogg".to_owned(),
        ending => format!("audio.{}", ending.replace(|letter: char| !letter.is_ascii_alphanumeric(), "")),
    }
}

fn usage_in(reply: &Value, bytes: usize) -> Usage {
    let count = |name: &str| reply["usage"][name].as_u64().and_then(|count| u32::try_from(count).ok());
    if let Some(input_tokens) = count("input_tokens") {
        return Usage { input_tokens, output_tokens: count("output_tokens").unwrap_or(0), ..Usage::default() };
    }
    let seconds = reply["usage"]["seconds"].as_f64().or(reply["duration"].as_f64());
    let input_tokens = tokens_for(seconds.unwrap_or(bytes as f64 / USUAL_DENSITY));
    Usage { input_tokens, estimated: seconds.is_none(), ..Usage::default() }
}

/// whisper.cpp breaks its lines anywhere, even within a word, and writes silence as a remark such as `[BLANK_AUDIO]`.
fn tidy(text: &str) -> String {
    let text = text.replace("\n\n", " ").replace('\n', "").replace("[BLANK_AUDIO]", "").trim().to_owned();
    let is_only_a_remark = text.starts_with(['[', '(']) && text.find([']', ')']) == Some(text.len() - 1);
    if is_only_a_remark { String::new() } else { text }
}

/// Whisper makes words up for silence, such as "Thank you for watching!". Groq says how likely it is that there were none.
fn is_silence(reply: &Value) -> bool {
    let segments = reply["segments"].as_array().map_or(&[][..], Vec::as_slice);
    !segments.is_empty() && segments.iter().all(|segment| segment["no_speech_prob"].as_f64() > Some(0.8))
}

async fn post(endpoint: &Endpoint, model: &ModelRef, form: Form) -> Result<Value, Failure> {
    // Only in its longer form does Groq tell the duration. OpenAI's models refuse that form.
    let is_groq = endpoint.provider.known_as().is_some_and(|preset| preset.name == "groq");
    let form = form
        .text("model", model.model().to_owned())
        .text("response_format", if is_groq { "verbose_json" } else { "json" });
    let request = endpoint.request(Method::POST, "/audio/transcriptions", HeaderMap::new(), None)?;
    let body = read_body(send(request.multipart(form).timeout(PATIENCE)).await?).await?;
    let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
    match (&reply["text"], &reply["error"]) {
        (Value::String(_), _) => Ok(reply),
        // whisper.cpp sends its errors with the status 200.
        (_, Value::String(error)) => Err(Failure::new(Cause::Rejected, error)),
        _ => Err(Failure::new(Cause::NotFound, "the answer was not a transcript")),
    }
}

fn explain(endpoint: &Endpoint, failure: &Failure) -> Error {
    if matches!(failure.cause, Cause::Rejected | Cause::Overflow) {
        return Invalid(format!("{} refused the recording: {}", endpoint.provider.name, endpoint.detail(failure)))
            .into();
    }
    if failure.cause != Cause::NotFound {
        return endpoint.explain(failure);
    }
    let (name, url, detail) = (&endpoint.provider.name, &endpoint.provider.base_url, endpoint.detail(failure));
    Error::Provider(format!("{name} does not transcribe with that model at {url}/audio/transcriptions: {detail}"))
}

impl Provider {
    /// As `PROVIDER/MODEL`, if it is a service that is known to transcribe.
    pub fn usual_transcriber(&self) -> Option<String> {
        let model = match self.known_as()?.name {
            "openai" => "gpt-transcribe",
            "groq" => "whisper-large-v3-turbo",
            _ => return None,
        };
        Some(format!("{}/{model}", self.name))
    }
}

impl Models {
    /// The model that transcribes for every user.
    pub async fn transcriber(&self) -> Result<Option<ModelRef>, Error> {
        Ok(self.transcriber_with_owner().await?.map(|(model, _)| model))
    }

    async fn transcriber_with_owner(&self) -> Result<Option<(ModelRef, UserId)>, Error> {
        let read = self.0.store.read(|db| {
            let Some(model) = fact::<ModelRef>(db, FACT)? else { return Ok(None) };
            let owner = db.first("SELECT owner_id FROM providers WHERE name = ?", [model.provider()], value)?;
            Ok(owner.map(|owner| (model, owner)))
        });
        Ok(read.await?)
    }

    /// It first sends a request with no audio, which tries the address and the key, and costs nothing.
    pub async fn set_transcriber(&self, admin: &UserId, model: Option<ModelRef>) -> Result<(), Error> {
        if let Some(model) = &model {
            let endpoint = self.endpoint(admin, model.provider()).await?;
            if endpoint.provider.kind == Kind::Anthropic {
                return Err(Invalid::from("Anthropic's API can't transcribe. Use OpenAI, Groq or whisper.cpp").into());
            }
            if let Err(failure) = post(&endpoint, model, Form::new()).await
                && matches!(failure.cause, Cause::BadKey | Cause::Unreachable | Cause::NotFound | Cause::NoCredit)
            {
                return Err(explain(&endpoint, &failure));
            }
        }
        Ok(self.0.store.write(move |db| set_fact(db, FACT, model)).await?)
    }

    /// Returns the words, or nothing if none were heard. Only the ending of `name` is sent.
    pub async fn transcribe(&self, account: &Account, name: &str, audio: Vec<u8>) -> Result<String, Error> {
        let (model, owner) = self.transcriber_with_owner().await?.ok_or(Error::NoTranscriber)?;
        let bytes = audio.len();
        if !(1..=LARGEST_RECORDING).contains(&(bytes as u64)) {
            return Err(Invalid::from("a recording can be transcribed if it is not empty, and at most 25 MB").into());
        }
        let endpoint = self.endpoint(&owner, model.provider()).await?;
        let wanted = Wanted {
            account: account.clone(),
            model: model.clone(),
            prompt: PromptSize {
                usual: tokens_for(bytes as f64 / USUAL_DENSITY),
                most: tokens_for(bytes as f64 / DENSEST),
            },
            output_limit: MOST_OUTPUT,
            is_relayed: true,
            fee: 0,
        };
        let reservation = self.reserve(wanted, &CancellationToken::new()).await?.ok_or(store::Error::Gone)?;
        let form = Form::new().part("file", Part::bytes(audio).file_name(name_for_provider(name)));
        // A task of its own, because the provider bills the call whoever has stopped waiting.
        let exchange = spawn(async move {
            match post(&endpoint, &model, form).await {
                Ok(reply) => {
                    reservation.settle(Some(usage_in(&reply, bytes)), true, 0).await?;
                    Ok(tidy(reply["text"].as_str().filter(|_| !is_silence(&reply)).unwrap_or_default()))
                }
                // The provider had accepted the recording, so it bills the call.
                Err(failure) if failure.cause == Cause::CutOff => {
                    let estimate = usage_in(&Value::Null, bytes);
                    reservation.settle(Some(estimate), false, 0).await.and(Err(explain(&endpoint, &failure)))
                }
                Err(failure) => reservation.release().await.and(Err(explain(&endpoint, &failure))),
            }
        });
        exchange.await.map_err(|error| Error::Provider(error.to_string()))?
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_providers_way_of_reporting_is_counted() {
        let counted = |reply| {
            let usage = usage_in(&reply, 40_000);
            (usage.input_tokens, usage.output_tokens, usage.estimated)
        };
        assert_eq!(counted(json!({"usage": {"type": "duration", "seconds": 27}})), (270, 0, false));
        assert_eq!(
            counted(json!({"usage": {"type": "tokens", "input_tokens": 14, "output_tokens": 45}})),
            (14, 45, false)
        );
        assert_eq!(counted(json!({"duration": 3.25})), (33, 0, false));
        assert_eq!(counted(json!({})), (100, 0, true));
    }

    #[test]
    fn silence_is_no_words_and_a_broken_line_is_joined() {
        assert_eq!([" [BLANK_AUDIO]\n", " [Music]\n", " (wind)", ""].map(tidy), [""; 4]);
        assert_eq!(tidy(" Turn off the ligh\nts.\n Thanks.\n"), "Turn off the lights. Thanks.");
        assert_eq!(tidy("(Laughs) Fine (really)"), "(Laughs) Fine (really)");
        assert!(is_silence(&json!({"segments": [{"no_speech_prob": 0.9}]})));
        assert!(!is_silence(&json!({"segments": [{"no_speech_prob": 0.9}, {"no_speech_prob": 0.1}]})));
    }

    #[test]
    fn a_provider_is_told_only_a_format_that_it_knows() {
        assert_eq!(
            ["file_7.oga", "a.OPUS", "Dr. Ito.M4A"].map(name_for_provider),
            ["audio.ogg", "audio.ogg", "audio.m4a"]
        );
    }
}
