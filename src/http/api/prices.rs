//! Models' prices.

use std::collections::BTreeMap;

use auth::User;
use axum::Json;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use model::{ModelRef, Models, Price, Priced, SHIPPED_PRICES};
use serde::Deserialize;
use utoipa::IntoParams;

use super::{Page, Paging};
use crate::api::routing::{ApiRouter, routes};
use crate::guard::Admin;
use crate::problem::Result;

pub fn routes() -> ApiRouter {
    ApiRouter::new().routes(routes!(list_prices, set_price, remove_price)).routes(routes!(get_shipped_prices))
}

/// The prices that come with Ingle, by the name of the model. One that has been set comes before these.
#[utoipa::path(get, path = "/prices/shipped", responses((status = 200, body = BTreeMap<String, Price>)))]
async fn get_shipped_prices() -> Json<&'static BTreeMap<String, Price>> {
    Json(&SHIPPED_PRICES)
}

/// List the prices that have been set, for the models that you may use.
#[utoipa::path(get, path = "/prices", params(Paging), responses((status = 200, body = Page<Priced>)))]
async fn list_prices(
    State(models): State<Models>,
    user: User,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Priced>>> {
    Ok(paging.slice(models.prices(&user.id).await?))
}

/// Set a model's price, for calls from now on. For admins.
#[utoipa::path(put, path = "/prices", request_body = Priced, responses((status = 200, body = Priced)))]
async fn set_price(
    State(models): State<Models>,
    Admin(admin): Admin,
    Json(priced): Json<Priced>,
) -> Result<Json<Priced>> {
    models.set_price(&admin.id, priced.model.clone(), Some(priced.price)).await?;
    Ok(Json(priced))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Which {
    model: ModelRef,
}

/// Remove the price that has been set for a model. For admins.
#[utoipa::path(delete, path = "/prices", params(Which), responses((status = 204)))]
async fn remove_price(
    State(models): State<Models>,
    Admin(admin): Admin,
    Query(which): Query<Which>,
) -> Result<StatusCode> {
    models.set_price(&admin.id, which.model, None).await?;
    Ok(StatusCode::NO_CONTENT)
}
