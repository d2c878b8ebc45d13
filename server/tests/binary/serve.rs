//! Tests of `qdispatch serve` and `qdispatch agent-files`.

mod results;

use serde_json::{Value, json};

use crate::harness::Server;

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
