//! The headers that tell a browser what it may do with a reply.

use axum::{
    http::{
        HeaderName,
        header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS},
    },
    response::{IntoResponse, Response},
};

const ALWAYS: [(HeaderName, &str); 3] = [
    (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (REFERRER_POLICY, "no-referrer"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

/// For the page's files. It may run its own script and call this server, and nothing else.
pub(crate) async fn as_page(reply: Response) -> impl IntoResponse {
    const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
        img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
        frame-ancestors 'none'";
    (ALWAYS, [(CONTENT_SECURITY_POLICY, POLICY)], reply)
}

/// For a reply that may hold a secret, or whatever a hostile machine sent: never stored or run.
pub(crate) async fn as_data(reply: Response) -> impl IntoResponse {
    const POLICY: &str = "default-src 'none'; frame-ancestors 'none'; sandbox";
    (ALWAYS, [(CONTENT_SECURITY_POLICY, POLICY), (CACHE_CONTROL, "no-store")], reply)
}
