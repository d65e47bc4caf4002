//! The model that finds notes by their meaning.

use std::path::PathBuf;

use auth::User;
use axum::Json;
use axum::extract::State;
use meaning::Status;
use model::ModelRef;
use recall::Recall;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::api::routing::{ApiRouter, routes};
use crate::guard::Admin;
use crate::problem::Result;

pub fn routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(get_memory_model, install_memory_model, remove_memory_model))
        .routes(routes!(choose_embeddings))
}

/// Whether search goes by meaning too, and with which model.
#[utoipa::path(get, path = "/memory-model", responses((status = 200, body = Status)))]
async fn get_memory_model(State(recall): State<Recall>, _: User) -> Json<Status> {
    Json(recall.memories().meaning().status())
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ModelSource {
    /// A folder on the server that has the model's files. Without it, they are downloaded.
    #[schema(value_type = Option<String>)]
    pub folder: Option<PathBuf>,
}

/// Install the model on this server, and answer when it is ready. For admins.
#[utoipa::path(put, path = "/memory-model", request_body = ModelSource, responses((status = 200, body = Status)))]
pub async fn install_memory_model(
    State(recall): State<Recall>,
    _: Admin,
    Json(source): Json<ModelSource>,
) -> Result<Json<Status>> {
    // A task of its own, so that it goes on if its client hangs up.
    let task = base::sys::spawn(async move {
        let memories = recall.memories();
        memories.meaning().install(source.folder).await?;
        memories.embed_all().await?;
        Ok(Json(memories.meaning().status()))
    });
    task.await.map_err(|_| agent::Error::Interrupted)?
}

/// Remove the model from this server. For admins.
#[utoipa::path(delete, path = "/memory-model", responses((status = 200, body = Status)))]
pub async fn remove_memory_model(State(recall): State<Recall>, _: Admin) -> Result<Json<Status>> {
    let meaning = recall.memories().meaning();
    meaning.remove().await?;
    Ok(Json(meaning.status()))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Embeddings {
    /// Null for the model on this server.
    pub model: Option<ModelRef>,
}

/// Use a provider's embeddings for every user, after trying them. All notes and conversations are sent there. For admins.
#[utoipa::path(put, path = "/memory-model/provider", request_body = Embeddings, responses((status = 200, body = Status)))]
pub async fn choose_embeddings(
    State(recall): State<Recall>,
    Admin(admin): Admin,
    Json(new): Json<Embeddings>,
) -> Result<Json<Status>> {
    let memories = recall.memories();
    memories.meaning().set_provider(&admin.id, new.model).await?;
    memories.embed_all().await?;
    Ok(Json(memories.meaning().status()))
}
