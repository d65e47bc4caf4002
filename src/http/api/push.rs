//! Web Push: where a user's notifications go, and when they don't.

use auth::User;
use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use channel::{Channels, Destination};
use notify::{NewSubscription, Notifier, QuietHours, Subscription};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::api::routing::{ApiRouter, routes};
use crate::problem::Result;

pub fn routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(get_push))
        .routes(routes!(subscribe))
        .routes(routes!(unsubscribe))
        .routes(routes!(set_quiet_hours, clear_quiet_hours))
        .routes(routes!(set_destination))
        .routes(routes!(test_push))
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Push {
    /// The `applicationServerKey` to subscribe with, in URL-safe base64.
    pub public_key: String,
    pub quiet_hours: Option<QuietHours>,
    #[serde(default)]
    pub destination: Destination,
    /// At most 20.
    pub subscriptions: Vec<Subscription>,
}

/// Your subscriptions and quiet hours, and the server's key.
#[utoipa::path(get, path = "/push", responses((status = 200, body = Push)))]
async fn get_push(
    State(notifier): State<Notifier>,
    State(channels): State<Channels>,
    user: User,
) -> Result<Json<Push>> {
    let (quiet_hours, subscriptions) = (notifier.quiet_hours(&user.id).await?, notifier.subscriptions(&user.id).await?);
    let destination = channels.destination(&user.id).await?;
    Ok(Json(Push { public_key: notifier.public_key().await?, quiet_hours, destination, subscriptions }))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewDestination {
    pub destination: Destination,
}

/// Choose whether your notifications go to the app, to Telegram, or to both.
#[utoipa::path(put, path = "/push/destination", request_body = NewDestination, responses((status = 200, body = NewDestination)))]
async fn set_destination(
    State(channels): State<Channels>,
    user: User,
    Json(new): Json<NewDestination>,
) -> Result<Json<NewDestination>> {
    channels.set_destination(&user.id, new.destination).await?;
    Ok(Json(new))
}

/// Have your notifications pushed to an address. It is safe to repeat.
#[utoipa::path(post, path = "/push/subscriptions", request_body = NewSubscription, responses((status = 201, body = Subscription)))]
async fn subscribe(
    State(notifier): State<Notifier>,
    user: User,
    Json(new): Json<NewSubscription>,
) -> Result<(StatusCode, Json<Subscription>)> {
    Ok((StatusCode::CREATED, Json(notifier.subscribe(&user.id, None, new).await?)))
}

/// Remove a subscription.
#[utoipa::path(delete, path = "/push/subscriptions/{subscription}", params(("subscription" = String, Path)), responses((status = 204)))]
async fn unsubscribe(State(notifier): State<Notifier>, user: User, Path(id): Path<String>) -> Result<StatusCode> {
    notifier.unsubscribe(&user.id, &id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Hold notifications back between two times of day, in your time zone.
#[utoipa::path(put, path = "/push/quiet-hours", request_body = QuietHours, responses((status = 200, body = QuietHours)))]
async fn set_quiet_hours(
    State(notifier): State<Notifier>,
    user: User,
    Json(hours): Json<QuietHours>,
) -> Result<Json<QuietHours>> {
    notifier.set_quiet_hours(&user.id, Some(hours)).await?;
    Ok(Json(hours))
}

/// Have no quiet hours.
#[utoipa::path(delete, path = "/push/quiet-hours", responses((status = 204)))]
async fn clear_quiet_hours(State(notifier): State<Notifier>, user: User) -> Result<StatusCode> {
    notifier.set_quiet_hours(&user.id, None).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Tried {
    /// Each has a `failure` if its push service did not take it.
    pub subscriptions: Vec<Subscription>,
}

/// Push a notification to each of your subscriptions now.
#[utoipa::path(post, path = "/push/test", responses((status = 200, body = Tried)))]
async fn test_push(State(notifier): State<Notifier>, user: User) -> Result<Json<Tried>> {
    Ok(Json(Tried { subscriptions: notifier.test(&user.id).await? }))
}
