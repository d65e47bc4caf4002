//! The service that agents search the web with. For admins, because its address may be a private one.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use gateway::{Engine, Error, Gateway, SearchService};
use model::BaseUrl;
use secrecy::SecretString;
use serde::Deserialize;
use utoipa::ToSchema;

use crate::api::routing::{ApiRouter, routes};
use crate::guard::Admin;
use crate::problem::Result;

pub fn routes() -> ApiRouter {
    ApiRouter::new().routes(routes!(get_search_service, set_search_service, remove_search_service))
}

/// The web search service, if there is one.
#[utoipa::path(get, path = "/search-service", responses((status = 200, body = SearchService)))]
async fn get_search_service(State(gateway): State<Gateway>, _: Admin) -> Result<Json<SearchService>> {
    Ok(Json(gateway.search_service().await?.ok_or(Error::NoSearchService)?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewSearchService {
    engine: Engine,
    /// Brave needs none.
    base_url: Option<BaseUrl>,
    #[serde(default)]
    #[schema(value_type = String)]
    key: SecretString,
}

/// Set the web search service. It is tried with one search first.
#[utoipa::path(put, path = "/search-service", request_body = NewSearchService, responses((status = 200, body = SearchService)))]
async fn set_search_service(
    State(gateway): State<Gateway>,
    _: Admin,
    Json(new): Json<NewSearchService>,
) -> Result<Json<SearchService>> {
    Ok(Json(gateway.set_search_service(new.engine, new.base_url, &new.key).await?))
}

/// Remove the web search service and its key.
#[utoipa::path(delete, path = "/search-service", responses((status = 204)))]
async fn remove_search_service(State(gateway): State<Gateway>, _: Admin) -> Result<StatusCode> {
    gateway.remove_search_service().await?;
    Ok(StatusCode::NO_CONTENT)
}
