//! The box as a whole. All of it is for admins.

use admin::{Concern, Console, MachineAction, MachineRow, RestoreReview, Retention, UsageRow, Vitals};
use axum::Json;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{Page, Paging};
use crate::api::routing::{ApiRouter, routes};
use crate::entrance::Entrance;
use crate::guard::{Admin, bearer};
use crate::problem::Result;

pub fn routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(get_status))
        .routes(routes!(list_machines))
        .routes(routes!(act_on_machine))
        .routes(routes!(list_usage))
        .routes(routes!(list_audit))
        .routes(routes!(get_log))
        .routes(routes!(get_retention, set_retention))
        .routes(routes!(new_metrics_token))
        .routes(routes!(review_restore, confirm_restore))
}

/// The last 300 lines of the server's log, the oldest first.
#[utoipa::path(get, path = "/admin/log", responses((status = 200, body = Vec<String>)))]
async fn get_log(_: Admin) -> Json<Vec<String>> {
    Json(admin::recent_log::lines())
}

/// The box at a glance.
#[utoipa::path(get, path = "/admin/status", responses((status = 200, body = Vitals)))]
pub async fn get_status(
    State(console): State<Console>,
    State(entrance): State<Entrance>,
    _: Admin,
) -> Result<Json<Vitals>> {
    let mut vitals = console.vitals().await?;
    let failure =
        entrance.tls.as_ref().and_then(|tls| tls.failure()).map(|why| format!("There is no new certificate: {why}."));
    vitals
        .concerns
        .extend(entrance.certificate_warning().into_iter().chain(failure).map(|detail| Concern::new(detail, None)));
    Ok(Json(vitals))
}

/// List every user's machines: those that are awake first, and then those that have failed.
#[utoipa::path(get, path = "/admin/machines", params(Paging), responses((status = 200, body = Page<MachineRow>)))]
pub async fn list_machines(
    State(console): State<Console>,
    _: Admin,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<MachineRow>>> {
    Ok(paging.page(console.machines(paging.after(), paging.fetch()).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct MachineOrder {
    pub action: MachineAction,
}

/// Start, suspend or stop any user's machine.
#[utoipa::path(post, path = "/admin/machines/{machine}", params(("machine" = String, Path)), request_body = MachineOrder, responses((status = 204)))]
async fn act_on_machine(
    State(console): State<Console>,
    Admin(admin): Admin,
    Path(id): Path<String>,
    Json(order): Json<MachineOrder>,
) -> Result<StatusCode> {
    console.act_on(&admin, &id, order.action).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Span {
    /// Up to today, in your time zone. The default is 30.
    days: Option<u32>,
}

/// List spend, tokens and machines' time, by day, user and agent.
#[utoipa::path(get, path = "/admin/usage", params(Span, Paging), responses((status = 200, body = Page<UsageRow>)))]
async fn list_usage(
    State(console): State<Console>,
    Admin(admin): Admin,
    Query(span): Query<Span>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<UsageRow>>> {
    Ok(paging.slice(console.usage(span.days.unwrap_or(30), admin.zone()).await?.1))
}

/// List the audit log, the newest first.
#[utoipa::path(get, path = "/admin/audit", params(Paging), responses((status = 200, body = Page<audit::Entry>)))]
pub async fn list_audit(
    State(console): State<Console>,
    _: Admin,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<audit::Entry>>> {
    Ok(paging.page(console.audit(paging.after(), paging.fetch()).await?))
}

/// How long conversations and logs are kept.
#[utoipa::path(get, path = "/admin/retention", responses((status = 200, body = Retention)))]
async fn get_retention(State(console): State<Console>, _: Admin) -> Result<Json<Retention>> {
    Ok(Json(console.retention().await?))
}

/// Say how long conversations and logs are kept. What is older is deleted at once, for every user.
#[utoipa::path(put, path = "/admin/retention", request_body = Retention, responses((status = 200, body = Retention)))]
async fn set_retention(
    State(console): State<Console>,
    Admin(admin): Admin,
    Json(retention): Json<Retention>,
) -> Result<Json<Retention>> {
    console.set_retention(&admin, retention).await?;
    Ok(Json(retention))
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct MetricsToken {
    pub token: String,
}

/// Make the token that is good only for `/metrics`. It takes the place of the last.
#[utoipa::path(post, path = "/admin/metrics-token", responses((status = 201, body = MetricsToken)))]
async fn new_metrics_token(
    State(console): State<Console>,
    Admin(admin): Admin,
) -> Result<(StatusCode, Json<MetricsToken>)> {
    Ok((StatusCode::CREATED, Json(MetricsToken { token: console.new_metrics_token(&admin).await? })))
}

/// List who and what a restored backup would let in. It is null unless a restore waits to be confirmed.
#[utoipa::path(get, path = "/admin/restore", responses((status = 200, body = Option<RestoreReview>)))]
async fn review_restore(State(console): State<Console>, _: Admin) -> Result<Json<Option<RestoreReview>>> {
    Ok(Json(console.review_restore().await?))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RestoreConfirmation {
    /// The ids of the people to disable, and of the passkeys, devices, tokens and webhooks to revoke.
    #[serde(default)]
    pub without: Vec<String>,
}

/// Confirm a restore, so that what is in its list works again.
#[utoipa::path(post, path = "/admin/restore", request_body = RestoreConfirmation, responses((status = 204)))]
async fn confirm_restore(
    State(console): State<Console>,
    Admin(admin): Admin,
    Json(confirmation): Json<RestoreConfirmation>,
) -> Result<StatusCode> {
    console.confirm_restore(&admin, &confirmation.without).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn metrics(
    State(console): State<Console>,
    State(entrance): State<Entrance>,
    headers: HeaderMap,
) -> Result<Response> {
    if !console.may_scrape(bearer(&headers)).await? {
        let words = "this needs the token that `ingle admin metrics-token` makes, as `Authorization: Bearer TOKEN`\n";
        return Ok((StatusCode::UNAUTHORIZED, [("www-authenticate", "Bearer")], words).into_response());
    }
    let text = console.metrics(entrance.tls.and_then(|tls| tls.validity()).map(|validity| validity.until)).await?;
    Ok(([("content-type", "text/plain; version=0.0.4; charset=utf-8")], text).into_response())
}
