//! The admin console.

mod charts;
mod restore;
mod search;
mod usage;

use admin::{Console, MachineRow, Retention, Vitals};
use askama::Template;
use axum::extract::{Path, Query, State};
use axum::response::{Redirect, Response};
use axum::routing::{get, post};
use axum::{Form, Json, Router};
use backup::{Backups, Nightly, Run};
use machine::image::{ImageState, Recipe};
use machine::{Isolation, Machines};

use super::{Fields, page, words};
use crate::Services;
use crate::api::admin::{MachineOrder, get_status, list_audit, list_machines};
use crate::api::machines::{WhichImage, build_image};
use crate::api::{Page, Paging};
use crate::entrance::Entrance;
use crate::guard::Admin;
use crate::problem::Result;

pub fn routes() -> Router<Services> {
    Router::new()
        .route("/admin", get(glance))
        .route("/admin/machines", get(machines))
        .route("/admin/machines/{machine}", post(act_on_machine))
        .route("/admin/usage", get(usage::show))
        .route("/admin/images", get(images).post(build))
        .route("/admin/search", get(search::show).post(search::act))
        .route("/admin/backups", get(backups).post(back_up))
        .route("/admin/backups/cancel", post(cancel_backup))
        .route("/admin/log", get(server_log))
        .route("/admin/restore", get(restore::show).post(restore::confirm))
        .route("/admin/audit", get(audit_log))
        .route("/admin/data", get(data).post(set_retention))
        .route("/admin/metrics-token", post(new_metrics_token))
}

#[derive(Template)]
#[template(path = "admin/glance.html")]
struct Glance(Vitals);

async fn glance(console: State<Console>, entrance: State<Entrance>, admin: Admin) -> Result<Response> {
    page(&Glance(get_status(console, entrance, admin).await?.0))
}

#[derive(Template)]
#[template(path = "admin/machines.html")]
struct MachineList(Page<MachineRow>);

async fn machines(console: State<Console>, admin: Admin, paging: Query<Paging>) -> Result<Response> {
    page(&MachineList(list_machines(console, admin, paging).await?.0))
}

async fn act_on_machine(
    State(console): State<Console>,
    Admin(admin): Admin,
    Path(id): Path<String>,
    Form(order): Form<MachineOrder>,
) -> Result<Redirect> {
    console.act_on(&admin, &id, order.action).await?;
    Ok(Redirect::to("/admin/machines"))
}

#[derive(Template)]
#[template(path = "admin/images.html")]
struct Images([(&'static str, &'static str, ImageState); 3]);

async fn images(State(machines): State<Machines>, _: Admin) -> Result<Response> {
    let state = |recipe| machines.images_of(recipe).state();
    page(&Images([
        ("base", "For agents", state(Recipe::Base)),
        ("desktop", "For agents with a desktop", state(Recipe::Desktop)),
        ("browser", "For browsers", state(Recipe::Browser)),
    ]))
}

async fn build(machines: State<Machines>, admin: Admin, Form(which): Form<WhichImage>) -> Redirect {
    let _ = build_image(machines, admin, Query(which)).await;
    Redirect::to("/admin/images")
}

#[derive(Template)]
#[template(path = "admin/backups.html")]
struct BackupList {
    nightly: Option<Nightly>,
    runs: Vec<Run>,
    zone: jiff::tz::TimeZone,
}

impl BackupList {
    fn is_running(&self) -> bool {
        self.runs.iter().any(|run| run.outcome.is_none())
    }
}

async fn backups(State(backups): State<Backups>, Admin(admin): Admin) -> Result<Response> {
    page(&BackupList { nightly: backups.nightly().await?, runs: backups.runs().await?, zone: admin.zone() })
}

async fn back_up(State(backups): State<Backups>, _: Admin) -> Result<Redirect> {
    backups.start_nightly(true).await?;
    Ok(Redirect::to("/admin/backups"))
}

async fn cancel_backup(State(backups): State<Backups>, _: Admin) -> Redirect {
    backups.cancel();
    Redirect::to("/admin/backups")
}

#[derive(Template)]
#[template(path = "admin/log.html")]
struct ServerLog(Vec<String>);

async fn server_log(_: Admin) -> Result<Response> {
    page(&ServerLog(admin::recent_log::lines()))
}

#[derive(Template)]
#[template(path = "admin/audit.html")]
struct AuditLog {
    entries: Page<audit::Entry>,
    zone: jiff::tz::TimeZone,
}

async fn audit_log(console: State<Console>, admin: Admin, paging: Query<Paging>) -> Result<Response> {
    let (zone, Json(entries)) = (admin.0.zone(), list_audit(console, admin, paging).await?);
    page(&AuditLog { entries, zone })
}

#[derive(Template)]
#[template(path = "admin/data.html")]
struct Data {
    retention: Retention,
    /// One that has just been made.
    token: Option<String>,
}

async fn data(State(console): State<Console>, _: Admin) -> Result<Response> {
    page(&Data { retention: console.retention().await?, token: None })
}

async fn set_retention(
    State(console): State<Console>,
    Admin(admin): Admin,
    Form(fields): Form<Fields>,
) -> Result<Redirect> {
    console
        .set_retention(
            &admin,
            Retention { conversation_days: fields.number("conversation_days")?, log_days: fields.number("log_days")? },
        )
        .await?;
    Ok(Redirect::to("/admin"))
}

async fn new_metrics_token(State(console): State<Console>, Admin(admin): Admin) -> Result<Response> {
    page(&Data { retention: console.retention().await?, token: Some(console.new_metrics_token(&admin).await?) })
}
