//! Answering at other servers' paths, so that their agents need no new flags.

use axum::{Router, extract::Request, http::Uri, response::IntoResponse, routing::post};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;

use crate::{
    http::reply::Refusal,
    wire::paths::{OtherServer, ROUTES},
};

/// Adds the paths of these servers, each of which hands its request to one of `routes`.
pub(crate) fn with_paths_of(servers: &[OtherServer], routes: Router) -> Router {
    let own = TowerToHyperService::new(routes.clone().with_state(()));
    let mut all = routes;
    for [route, osctrl, fleet] in ROUTES {
        let own = own.clone();
        let forward = post(async move |mut request: Request| {
            let query = request.uri().query().unwrap_or_default();
            let Ok(uri) = Uri::try_from(format!("/osquery/{route}?{query}")) else {
                return Refusal::bad_request("the query string is malformed").into_response();
            };
            *request.uri_mut() = uri;
            own.call(request).await.into_response()
        });
        if servers.contains(&OtherServer::Osctrl) {
            all = all.route(&format!("/{{environment}}/{osctrl}"), forward.clone());
        }
        if servers.contains(&OtherServer::Fleet) {
            all = all.route(&format!("/api/osquery/{fleet}"), forward.clone());
            all = all.route(&format!("/api/v1/osquery/{fleet}"), forward);
        }
    }
    all
}
