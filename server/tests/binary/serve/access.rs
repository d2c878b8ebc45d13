//! Tokens, their roles, and the audit trail.

mod floods;
mod roles;
mod subjects;
mod teams;
mod tokens;
mod trail;

use reqwest::Method;
use serde_json::Value;

use crate::harness::{Server, send};

async fn whoami(server: &Server, token: &str) -> (u16, Value) {
    send(server.api_as(token, Method::GET, "/whoami")).await
}

async fn last_entry(server: &Server) -> Value {
    server.get("/audit?limit=1").await["items"][0].take()
}

/// Checks the fields that `expected` has.
#[track_caller]
fn assert_has(value: &Value, expected: Value) {
    for (name, field) in expected.as_object().unwrap() {
        assert_eq!(value.get(name), Some(field), "{name} of {value}");
    }
}
