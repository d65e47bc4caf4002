//! Backups. Taking one away, and saying where the nightly ones go, work only on the local socket.

use std::io;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use backup::{Backups, NewNightly, Nightly, Run, Scope};
use base::sys::spawn;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use tokio_util::io::{ReaderStream, SyncIoBridge};
use utoipa::IntoParams;

use super::{Page, Paging};
use crate::api::routing::{ApiRouter, routes};
use crate::guard::{Admin, LocalAdmin};
use crate::problem::Result;

pub fn routes() -> ApiRouter {
    ApiRouter::new().routes(routes!(list_backups, take_backup)).routes(routes!(cancel_backup)).routes(routes!(
        get_nightly,
        set_nightly,
        run_nightly,
        end_nightly
    ))
}

/// List the latest backups that have been tried. For admins.
#[utoipa::path(get, path = "/backups", params(Paging), responses((status = 200, body = Page<Run>)))]
async fn list_backups(
    State(backups): State<Backups>,
    _: Admin,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Run>>> {
    Ok(paging.slice(backups.runs().await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Extent {
    /// Whether to include machines' disks. The default is true.
    disks: Option<bool>,
    /// How long to wait for a machine that is starting, before the backup fails. The default is 600.
    wait_seconds: Option<u32>,
}

/// Take a backup, which is not encrypted yet. Only on the local socket. If it fails it is cut off, and the list says why.
#[utoipa::path(post, path = "/backups", params(Extent), responses((status = 200, content_type = "application/gzip")))]
async fn take_backup(
    State(backups): State<Backups>,
    LocalAdmin(admin): LocalAdmin,
    Query(extent): Query<Extent>,
) -> Result<Response> {
    const PIECE: usize = 256 << 10;
    let scope = Scope {
        has_disks: extent.disks != Some(false),
        patience: Duration::from_secs(extent.wait_seconds.unwrap_or(600).into()),
    };
    let (turn, (writer, reader)) = (backups.begin(Some(admin.id), true).await?, tokio::io::duplex(PIECE));
    let went_well = spawn(turn.write_to(SyncIoBridge::new(writer), scope));
    let ending = stream::once(went_well)
        .filter_map(async |went_well| (!went_well.unwrap_or(false)).then(|| Err(io::Error::other("it failed"))));
    Ok((
        [("content-type", "application/gzip")],
        Body::from_stream(ReaderStream::with_capacity(reader, PIECE).chain(ending)),
    )
        .into_response())
}

/// End the backup that is being taken, if there is one. For admins.
#[utoipa::path(post, path = "/backups/cancel", responses((status = 202)))]
async fn cancel_backup(State(backups): State<Backups>, _: Admin) -> StatusCode {
    backups.cancel();
    StatusCode::ACCEPTED
}

/// How nightly backups are set up, or null. For admins.
#[utoipa::path(get, path = "/backups/nightly", responses((status = 200, body = Option<Nightly>)))]
async fn get_nightly(State(backups): State<Backups>, _: Admin) -> Result<Json<Option<Nightly>>> {
    Ok(Json(backups.nightly().await?))
}

/// Set up nightly backups. Only on the local socket.
#[utoipa::path(put, path = "/backups/nightly", request_body = NewNightly, responses((status = 200, body = Option<Nightly>)))]
async fn set_nightly(
    State(backups): State<Backups>,
    LocalAdmin(admin): LocalAdmin,
    Json(new): Json<NewNightly>,
) -> Result<Json<Option<Nightly>>> {
    backups.set_nightly(&admin.id, admin.time_zone, new).await?;
    Ok(Json(backups.nightly().await?))
}

/// Begin the nightly backup now. For admins.
#[utoipa::path(post, path = "/backups/nightly", responses((status = 202)))]
async fn run_nightly(State(backups): State<Backups>, _: Admin) -> Result<StatusCode> {
    backups.start_nightly(true).await?;
    Ok(StatusCode::ACCEPTED)
}

/// Take no more nightly backups. Only on the local socket.
#[utoipa::path(delete, path = "/backups/nightly", responses((status = 204)))]
async fn end_nightly(State(backups): State<Backups>, LocalAdmin(admin): LocalAdmin) -> Result<StatusCode> {
    backups.end_nightly(&admin.id).await?;
    Ok(StatusCode::NO_CONTENT)
}
