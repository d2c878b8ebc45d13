//! Tests of `qdispatch serve`, `migrate` and `agent-files`.

mod access;
mod agent_config;
mod agent_logs;
mod agent_paths;
mod api;
mod carves;
mod certificates;
mod delivery;
mod fairness;
mod frozen;
mod guards;
mod held_reads;
mod herds;
mod hunts;
mod idempotency;
mod instances;
mod joining;
mod migrating;
mod nodes;
mod openapi;
mod outages;
mod own_certificates;
mod page;
mod pipes;
mod raw;
mod released_databases;
mod rented_redis;
mod results;
mod secrets;
mod slow_links;
mod starting;
mod stopping;
mod targets;
mod unanswered;

use serde_json::{Value, json};

use crate::harness::Server;

/// What a check-in or a write with a key that no longer works is told.
fn node_invalid() -> (u16, Value) {
    (200, json!({"node_invalid": true}))
}

/// A query's status, and its counts of expected, succeeded and failed.
async fn progress(server: &Server, id: &str) -> Value {
    let query = server.get(&format!("/queries/{id}")).await;
    json!([query["status"], query["expected"], query["succeeded"], query["failed"]])
}

async fn results(server: &Server, id: &str) -> Vec<Value> {
    server.list(&format!("/queries/{id}/results")).await
}

/// The rows, or else the error, of a query's one result.
async fn outcome(server: &Server, id: &str) -> Value {
    let [result] = &results(server, id).await[..] else { panic!("{id} has not one result") };
    assert_ne!(result["rows"].is_null(), result["error"].is_null(), "{result}");
    result[if result["rows"].is_null() { "error" } else { "rows" }].clone()
}

/// One field of every item.
fn column(items: &[Value], field: &str) -> Vec<Value> {
    items.iter().map(|item| item[field].clone()).collect()
}
