//! Adding, changing and trying a webhook. Its address is shown once.

use agent::Agent;
use askama::Template;
use auth::User;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::post;
use axum::{Form, Router};
use schedule::{Schedules, Webhook};

use super::schedules::list_url;
use super::{Fields, page, words};
use crate::api::webhooks::WebhookWithUrl;
use crate::problem::{Problem, Result};
use crate::{PublicUrl, Services};

pub fn routes() -> Router<Services> {
    Router::new().route("/agents/{agent}/webhooks", post(add)).route("/webhooks/{webhook}", post(act))
}

#[derive(Template)]
#[template(path = "webhook.html")]
struct Show(WebhookWithUrl);

async fn add(
    State(schedules): State<Schedules>,
    State(public_url): State<PublicUrl>,
    agent: Agent,
    Form(fields): Form<Fields>,
) -> Result<Response> {
    page(&Show(WebhookWithUrl::new(&public_url, schedules.add_webhook(&agent, fields.first("text")).await?)))
}

async fn act(
    State(schedules): State<Schedules>,
    State(public_url): State<PublicUrl>,
    user: User,
    webhook: Webhook,
    Form(fields): Form<Fields>,
) -> Result<Response> {
    let mut next = list_url(&webhook.agent);
    match fields.first("action") {
        "remove" => schedules.remove_webhook(webhook).await?,
        "save" => drop(schedules.change_webhook(webhook, fields.first("text")).await?),
        "test" => {
            let webhook = schedules.change_webhook(webhook, fields.first("text")).await?;
            let id = webhook.id.clone();
            schedules.call(webhook, None, fields.first("body").to_owned()).await?;
            let called = schedules.webhook(&user.id, id.as_str()).await?;
            next = called.conversation.as_ref().map_or(next, words::conversation_url);
        }
        "renew" => return page(&Show(WebhookWithUrl::new(&public_url, schedules.renew_webhook(webhook).await?))),
        _ => return Err(Problem::invalid("there is no such action")),
    }
    Ok(Redirect::to(&next).into_response())
}
