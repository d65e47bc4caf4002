//! Keeping webhooks. They are called in `http/hooks.rs`.

use agent::Agent;
use axum::Json;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use schedule::{Schedules, Webhook};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Page, Paging};
use crate::PublicUrl;
use crate::api::routing::{ApiRouter, routes};
use crate::problem::Result;

pub fn routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(list_webhooks, add_webhook))
        .routes(routes!(renew_webhook))
        .routes(routes!(change_webhook, remove_webhook))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewWebhook {
    /// What the agent is to do with each call.
    pub text: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct WebhookWithUrl {
    #[serde(flatten)]
    pub webhook: Webhook,
    /// POST to this. It holds the secret, and is not shown again.
    pub url: String,
}

impl WebhookWithUrl {
    pub fn new(public_url: &PublicUrl, (webhook, secret): (Webhook, String)) -> Self {
        Self { webhook, url: format!("{public_url}/hooks/{secret}") }
    }
}

/// List an agent's webhooks.
#[utoipa::path(get, path = "/agents/{agent}/webhooks", params(("agent" = String, Path), Paging), responses((status = 200, body = Page<Webhook>)))]
async fn list_webhooks(
    State(schedules): State<Schedules>,
    agent: Agent,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Webhook>>> {
    Ok(paging.slice(schedules.webhooks(&agent).await?))
}

/// Add a webhook.
#[utoipa::path(post, path = "/agents/{agent}/webhooks", params(("agent" = String, Path)), request_body = NewWebhook, responses((status = 201, body = WebhookWithUrl)))]
async fn add_webhook(
    State(schedules): State<Schedules>,
    State(public_url): State<PublicUrl>,
    agent: Agent,
    Json(new): Json<NewWebhook>,
) -> Result<(StatusCode, Json<WebhookWithUrl>)> {
    Ok((StatusCode::CREATED, Json(WebhookWithUrl::new(&public_url, schedules.add_webhook(&agent, &new.text).await?))))
}

/// Give a webhook a new address. The old one no longer works.
#[utoipa::path(post, path = "/webhooks/{webhook}/renew", params(("webhook" = String, Path)), responses((status = 200, body = WebhookWithUrl)))]
async fn renew_webhook(
    State(schedules): State<Schedules>,
    State(public_url): State<PublicUrl>,
    webhook: Webhook,
) -> Result<Json<WebhookWithUrl>> {
    Ok(Json(WebhookWithUrl::new(&public_url, schedules.renew_webhook(webhook).await?)))
}

/// Change what the agent does with a webhook's calls. Its address stays.
#[utoipa::path(patch, path = "/webhooks/{webhook}", params(("webhook" = String, Path)), request_body = NewWebhook, responses((status = 200, body = Webhook)))]
async fn change_webhook(
    State(schedules): State<Schedules>,
    webhook: Webhook,
    Json(new): Json<NewWebhook>,
) -> Result<Json<Webhook>> {
    Ok(Json(schedules.change_webhook(webhook, &new.text).await?))
}

/// Remove a webhook. Its conversation stays.
#[utoipa::path(delete, path = "/webhooks/{webhook}", params(("webhook" = String, Path)), responses((status = 204)))]
async fn remove_webhook(State(schedules): State<Schedules>, webhook: Webhook) -> Result<StatusCode> {
    schedules.remove_webhook(webhook).await?;
    Ok(StatusCode::NO_CONTENT)
}
