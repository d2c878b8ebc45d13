//! `/demo/sign-in`: a code from the printed link, in exchange for the token. A link stays in the
//! browser's history, so its code works once.

use std::sync::Arc;

use axum::{
    Json, Router,
    body::{Body, to_bytes},
    extract::State,
    http::StatusCode,
    middleware::map_response,
    routing::post,
};
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{sync::Notify, time::timeout};
use uuid::Uuid;

use crate::{
    http::{browser, reply::Refusal},
    limits,
    secret::accepted::{self, Digest},
};

pub(super) struct SignIn {
    token: SecretString,
    code: Mutex<Option<Digest>>,
    used: Notify,
}

impl SignIn {
    pub(super) fn new(token: SecretString) -> Arc<Self> {
        Arc::new(Self { token, code: Mutex::default(), used: Notify::new() })
    }

    pub(super) fn routes(self: &Arc<Self>) -> Router {
        let route = post(sign_in).route_layer(map_response(browser::as_data));
        Router::new().route("/demo/sign-in", route).with_state(Arc::clone(self))
    }

    /// It takes the place of any other.
    pub(super) fn new_code(&self) -> String {
        let code = Uuid::new_v4().simple().to_string();
        *self.code.lock() = Some(accepted::digest(&code));
        code
    }

    /// Returns once a code has been used, even if that was before the call.
    pub(super) async fn used(&self) {
        self.used.notified().await;
    }
}

async fn sign_in(State(state): State<Arc<SignIn>>, body: Body) -> Result<Json<Value>, Refusal> {
    #[derive(Deserialize)]
    struct Offer {
        code: String,
    }
    let body = timeout(limits::BODY_TIME, to_bytes(body, limits::UNMETERED_BYTES)).await;
    let offer = body.ok().and_then(|body| serde_json::from_slice::<Offer>(&body.ok()?).ok());
    let offer = offer.ok_or(Refusal::bad_request(r#"the body must be {"code": "…"}"#))?;
    let offered = accepted::digest(offer.code.trim());
    if state.code.lock().take_if(|code| *code == offered).is_none() {
        let cause = "this link is wrong or has been used: open the last one that the demo printed";
        return Err(Refusal::new(StatusCode::UNAUTHORIZED, cause));
    }
    state.used.notify_one();
    Ok(Json(json!({"token": state.token.expose_secret()})))
}
