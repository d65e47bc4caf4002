//! The API's routes, each with a way to describe it.
//!
//! utoipa's own router builds the description along with the routes, which would be a third of the server's start.

use axum::Router;
use axum::handler::Handler;
use axum::routing::on;
use utoipa::openapi::OpenApi;
use utoipa_axum::PathItemExt;

use crate::Services;

#[derive(Default)]
pub struct ApiRouter {
    pub router: Router<Services>,
    pub descriptions: Vec<fn() -> OpenApi>,
}

impl ApiRouter {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn routes(mut self, more: Self) -> Self {
        self.descriptions.extend(more.descriptions);
        Self { router: self.router.merge(more.router), descriptions: self.descriptions }
    }

    /// `Declared` is the type that `#[utoipa::path]` makes for the handler.
    pub fn handle<Declared: utoipa::Path, T: 'static>(mut self, handler: impl Handler<T, Services>) -> Self {
        for method in Declared::methods() {
            self.router = self.router.route(&Declared::path(), on(method.to_method_filter(), handler.clone()));
        }
        self
    }
}

/// An [`ApiRouter`] with these handlers, which share a path.
macro_rules! routes {
    ($($handler:ident),+ $(,)?) => {{
        let describe = || utoipa_axum::router::OpenApiRouter::<$crate::Services>::new().routes(utoipa_axum::routes!($($handler),+)).into_openapi();
        let routes = $crate::api::routing::ApiRouter { router: axum::Router::new(), descriptions: vec![describe] };
        utoipa_axum::paste!(routes$(.handle::<[<__path_ $handler>], _>($handler))+)
    }};
}

pub(crate) use routes;
