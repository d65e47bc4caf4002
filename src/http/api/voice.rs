//! Speech to text, and the model that does it.

use agent::Agent;
use auth::User;
use axum::Json;
use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use model::{LARGEST_RECORDING, ModelRef, Models};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::api::routing::{ApiRouter, routes};
use crate::guard::Admin;
use crate::owned::Shared;
use crate::problem::{Problem, Result};

pub fn routes() -> ApiRouter {
    ApiRouter::new().routes(routes!(get_voice, set_voice)).routes(routes!(transcribe))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct VoiceSettings {
    /// The model that transcribes, for every user. Null if there is none.
    pub model: Option<ModelRef>,
}

/// The model that transcribes speech.
#[utoipa::path(get, path = "/voice", responses((status = 200, body = VoiceSettings)))]
async fn get_voice(State(models): State<Models>, _: User) -> Result<Json<VoiceSettings>> {
    Ok(Json(VoiceSettings { model: models.transcriber().await? }))
}

/// Choose that model, after trying its provider. For admins.
#[utoipa::path(put, path = "/voice", request_body = VoiceSettings, responses((status = 200, body = VoiceSettings)))]
async fn set_voice(
    State(models): State<Models>,
    Admin(admin): Admin,
    Json(new): Json<VoiceSettings>,
) -> Result<Json<VoiceSettings>> {
    models.set_transcriber(&admin.id, new.model.clone()).await?;
    Ok(Json(new))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Recording {
    /// Its ending tells the format, as in `note.ogg`.
    name: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Transcript {
    /// Empty if no words were heard.
    pub text: String,
}

/// Turn a recording of up to 25 MB into text. It counts against the agent's budget, and nothing is stored.
#[utoipa::path(post, path = "/agents/{agent}/transcriptions", params(("agent" = String, Path), Recording), request_body(content_type = "application/octet-stream"), responses((status = 200, body = Transcript)))]
pub async fn transcribe(
    State(models): State<Models>,
    Shared(agent): Shared<Agent>,
    Query(Recording { name }): Query<Recording>,
    audio: Body,
) -> Result<Json<Transcript>> {
    let audio = axum::body::to_bytes(audio, LARGEST_RECORDING as usize).await;
    let audio = audio
        .map_err(|_| Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "the recording was cut off, or is over 25 MB"))?;
    Ok(Json(Transcript { text: models.transcribe(&agent.account(), &name, audio.into()).await? }))
}
