//! Schedules.

use agent::Agent;
use auth::User;
use axum::Json;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use conversation::Conversation;
use schedule::{Schedule, ScheduleChanges, Schedules};

use super::{Page, Paging};
use crate::api::routing::{ApiRouter, routes};
use crate::owned::Shared;
use crate::problem::Result;

pub fn routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(list_all_schedules))
        .routes(routes!(list_schedules, add_schedule))
        .routes(routes!(get_schedule, change_schedule, remove_schedule))
        .routes(routes!(run_schedule))
}

/// List the schedules of all your agents, the next to run first.
#[utoipa::path(get, path = "/schedules", params(Paging), responses((status = 200, body = Page<Schedule>)))]
async fn list_all_schedules(
    State(schedules): State<Schedules>,
    user: User,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Schedule>>> {
    Ok(paging.slice(schedules.list(&user.id, None).await?))
}

/// List an agent's schedules.
#[utoipa::path(get, path = "/agents/{agent}/schedules", params(("agent" = String, Path), Paging), responses((status = 200, body = Page<Schedule>)))]
async fn list_schedules(
    State(schedules): State<Schedules>,
    Shared(agent): Shared<Agent>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Schedule>>> {
    Ok(paging.slice(schedules.list(&agent.owner, Some(&agent.id)).await?))
}

/// Add a schedule, with a `text` and one of `cron`, `every`, `at` and `in`.
#[utoipa::path(post, path = "/agents/{agent}/schedules", params(("agent" = String, Path)), request_body = ScheduleChanges, responses((status = 201, body = Schedule)))]
async fn add_schedule(
    State(schedules): State<Schedules>,
    Shared(agent): Shared<Agent>,
    Json(new): Json<ScheduleChanges>,
) -> Result<(StatusCode, Json<Schedule>)> {
    Ok((StatusCode::CREATED, Json(schedules.add(&agent, new).await?)))
}

/// Get a schedule.
#[utoipa::path(get, path = "/schedules/{schedule}", params(("schedule" = String, Path)), responses((status = 200, body = Schedule)))]
async fn get_schedule(Shared(schedule): Shared<Schedule>) -> Json<Schedule> {
    Json(schedule)
}

/// Change a schedule, pause it, or resume it.
#[utoipa::path(patch, path = "/schedules/{schedule}", params(("schedule" = String, Path)), request_body = ScheduleChanges, responses((status = 200, body = Schedule)))]
async fn change_schedule(
    State(schedules): State<Schedules>,
    user: User,
    schedule: Schedule,
    Json(changes): Json<ScheduleChanges>,
) -> Result<Json<Schedule>> {
    Ok(Json(schedules.change(&user.id, schedule, changes).await?))
}

/// Remove a schedule. Its conversation stays.
#[utoipa::path(delete, path = "/schedules/{schedule}", params(("schedule" = String, Path)), responses((status = 204)))]
async fn remove_schedule(State(schedules): State<Schedules>, schedule: Schedule) -> Result<StatusCode> {
    schedules.remove(schedule).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Run a schedule now, waiting for approvals as any turn does. The run begins at the conversation's `last_seq`.
#[utoipa::path(post, path = "/schedules/{schedule}/run", params(("schedule" = String, Path)), responses((status = 200, body = Conversation)))]
async fn run_schedule(
    State(schedules): State<Schedules>,
    user: User,
    schedule: Schedule,
) -> Result<Json<Conversation>> {
    Ok(Json(schedules.run_now(&user.id, schedule).await?))
}
