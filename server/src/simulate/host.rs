//! What a simulated agent runs on.

use serde_json::Value;

pub(crate) trait Host: Sync {
    fn name(&self) -> String;

    /// The body of its request to enrol.
    fn enrollment(&self, secret: &str) -> Value;

    /// A query's rows, or an error in osquery's words.
    fn answer(&self, sql: &str) -> impl Future<Output = Result<Vec<Value>, String>> + Send;
}
