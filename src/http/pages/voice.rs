//! Choosing the model that turns speech into text.

use askama::Template;
use auth::User;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Form, Router};
use model::{Kind, ModelRef, Models, NewProvider, Provider};

use super::{Fields, filled, first_free_name, page, rejected, words};
use crate::Services;
use crate::api::voice::transcribe;
use crate::guard::Admin;
use crate::problem::{Problem, Result};

/// What the provider is called that is made for a whisper.cpp server.
const WHISPER: &str = "whisper";

pub fn routes() -> Router<Services> {
    Router::new().route("/voice", get(show).post(act)).route("/agents/{agent}/transcriptions", post(transcribe))
}

#[derive(Template)]
#[template(path = "voice.html")]
struct Show {
    model: Option<ModelRef>,
    /// The usual model of each provider that is known to transcribe.
    suggested: Vec<String>,
    typed: Fields,
    error: Option<String>,
}

impl Show {
    fn offered(&self) -> String {
        filled(self.typed.first("model")).or(self.suggested.first().cloned()).unwrap_or_default()
    }
}

async fn load(models: &Models, admin: &User) -> Result<Show> {
    let suggested = models.providers(&admin.id).await?.iter().filter_map(Provider::usual_transcriber).collect();
    Ok(Show { model: models.transcriber().await?, suggested, typed: Fields::default(), error: None })
}

async fn show(State(models): State<Models>, Admin(admin): Admin) -> Result<Response> {
    page(&load(&models, &admin).await?)
}

/// The form has a `model`, or the `address` of a whisper.cpp server. With neither, transcription is turned off.
async fn act(State(models): State<Models>, Admin(admin): Admin, Form(fields): Form<Fields>) -> Result<Response> {
    let carry_out = async {
        match filled(fields.first("address")) {
            Some(address) => use_whisper(&models, &admin, &address).await,
            None => {
                let model = filled(fields.first("model")).map(|model| model.parse()).transpose()?;
                Ok(models.set_transcriber(&admin.id, model).await?)
            }
        }
    };
    match carry_out.await {
        Ok(()) => Ok(Redirect::to("/voice").into_response()),
        Err(Problem { status, detail }) => {
            rejected(status, &Show { typed: fields, error: Some(detail), ..load(&models, &admin).await? })
        }
    }
}

/// A provider is added for the address, unless it has one, and is removed again if it does not work.
async fn use_whisper(models: &Models, admin: &User, address: &str) -> Result<()> {
    let root = address.trim_end_matches('/').trim_end_matches("/audio/transcriptions").trim_end_matches("/v1");
    let base_url = format!("{root}/v1").parse()?;
    let providers = models.providers(&admin.id).await?;
    let model_at = |provider: &Provider| format!("{}/whisper", provider.name).parse().map(Some);
    if let Some(provider) = providers.iter().find(|provider| provider.base_url == base_url) {
        return Ok(models.set_transcriber(&admin.id, model_at(provider)?).await?);
    }
    let names = [WHISPER.to_owned()].into_iter().chain((2..).map(|number| format!("{WHISPER}-{number}")));
    let name = first_free_name(names, providers.iter().map(|provider| &provider.name).collect()).parse()?;
    let (key, headers) = Default::default();
    let new = NewProvider { name, preset: None, kind: Some(Kind::OpenaiChat), base_url: Some(base_url), key, headers };
    let provider = models.add_provider(&admin.id, new).await?;
    let outcome = models.set_transcriber(&admin.id, model_at(&provider)?).await;
    if outcome.is_err() {
        models.remove_provider(&admin.id, provider.name.as_str()).await?;
    }
    Ok(outcome?)
}
