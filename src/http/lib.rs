//! Routers, guards, pages and the API's types. It has no rules of its own: it asks the modules below.
//!
//! Guards sit on routers, so a new route is private unless it is put on a public one.

pub mod api;
mod body_limit;
mod door;
pub mod entrance;
mod git;
mod guard;
mod hooks;
mod lists;
mod once;
mod openai;
mod owned;
pub mod pages;
mod preview;
mod previews;
mod problem;
mod public_url;
mod services;
pub mod tls;
mod usual_model;

use axum::extract::Request;
use axum::middleware::{Next, from_fn, from_fn_with_state, map_response};
use axum::response::Response;
use axum::routing::get;
use axum::{Extension, Router};
use tracing::Instrument;

use self::body_limit::Area;
pub use self::door::Door;
pub use self::guard::{ACT_AS, Rations};
pub use self::lists::Lists;
pub use self::once::Answers;
pub use self::previews::Previews;
pub use self::public_url::PublicUrl;
pub use self::services::Services;

/// The API's routes, which are slow to make, and need no service yet.
pub struct Routes(Router<Services>);

pub struct Routers {
    /// Everything, for the network. It is served by a [`Door`].
    pub public: Router,
    /// The API, for the socket in the data folder. Whoever can reach that is the first admin.
    pub local: Router,
}

impl Routes {
    pub fn make() -> Self {
        Self(api::router())
    }

    pub fn serving(self, services: &Services) -> Routers {
        let api = as_one_route(self.0.fallback(problem::no_such_route), services);
        let local = for_programs(api.clone(), services, |router| router)
            .layer(Extension(guard::Local))
            .layer(from_fn(in_a_span))
            .layer(Extension(services.answers.clone()))
            .with_state(services.clone());
        Routers { public: public_router(api, services), local }
    }
}

/// axum copies a layer for each route under it. With this in between, hundreds of routes share one copy.
fn as_one_route(router: Router<Services>, services: &Services) -> Router<Services> {
    Router::new().fallback_service(router.with_state::<()>(services.clone()))
}

fn public_router(api: Router<Services>, services: &Services) -> Router {
    let refuse_cross_site = from_fn_with_state(services.public_url.clone(), guard::refuse_cross_site);
    let limit = |area: Area| from_fn_with_state(area, body_limit::enforce);
    let pages = pages::router(services)
        .layer(limit(Area::Pages))
        .layer(refuse_cross_site.clone())
        .layer(map_response(pages::dress_error));
    for_programs(api, services, |router| router.layer(refuse_cross_site.clone()))
        .merge(git::router(services).layer(limit(Area::Git)).layer(refuse_cross_site.clone()))
        .merge(hooks::router().layer(limit(Area::Hooks)).layer(map_response(problem::dress_for_api)))
        .merge(pages)
        .route("/healthz/stream", get(entrance::probe))
        .route("/metrics", get(api::admin::metrics))
        .layer(from_fn_with_state(services.entrance.clone(), entrance::admit))
        .layer(from_fn(guard::harden))
        .layer(from_fn(in_a_span))
        .layer(Extension(services.answers.clone()))
        .with_state(services.clone())
}

/// What is logged during a request names the start of its path. The rest is left out, because some paths hold a secret.
async fn in_a_span(request: Request, next: Next) -> Response {
    let path = request.uri().path();
    let under = path.strip_prefix("/api/v1").unwrap_or(path).split('/').nth(1).unwrap_or_default();
    let span = tracing::error_span!("request", method = %request.method(), under);
    next.run(request).instrument(span).await
}

fn for_programs(
    api: Router<Services>,
    services: &Services,
    guarded: impl Fn(Router<Services>) -> Router<Services>,
) -> Router<Services> {
    let private = |router: Router<Services>, area: Area| {
        let router = router
            .layer(from_fn_with_state(services.auth.clone(), guard::require_token))
            .layer(from_fn_with_state(area, body_limit::enforce));
        guarded(router)
    };
    let openai = openai::router().fallback(problem::no_such_route);
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/api/v1/openapi.json", get(api::description))
        .nest("/api/v1", private(api, Area::Api).layer(map_response(problem::dress_for_api)))
        .nest("/v1", private(openai, Area::OpenAi).layer(map_response(openai::dress_error)))
}
