//! Ordinary calls, which the tests expect to work.

use std::{path::Path, time::Duration};

use dispatch_queries::{
    Enrolled, Enrollment, NewQuery, NodeId, NodeRegistry, Outcome, PendingWork, QueryId,
    QueryState, QueryStore, SqlStore,
};
use dispatch_tests::ScratchDatabase;
use futures_util::future::try_join_all;

pub(crate) const HOUR: Duration = Duration::from_secs(3_600);

pub(crate) fn fleet(size: usize) -> Vec<NodeId> {
    (1..=size as i64).map(NodeId::new).collect()
}

pub(crate) fn no_rows() -> Outcome {
    Outcome::from_rows("[]").unwrap()
}

pub(crate) fn rows_of(bytes: usize) -> Outcome {
    Outcome::from_rows(format!(r#"[{{"a": "{}"}}]"#, "x".repeat(bytes))).unwrap()
}

pub(crate) async fn create(store: &SqlStore, nodes: &[NodeId]) -> QueryId {
    store.create(&NewQuery::new("SELECT 1"), nodes).await.unwrap()
}

pub(crate) async fn offered(store: &SqlStore, node: NodeId) -> Vec<QueryId> {
    store.pending(node).await.unwrap().iter().map(|query| query.id()).collect()
}

/// The query's state, then how many nodes were expected, succeeded and failed.
pub(crate) async fn progress(store: &SqlStore, id: QueryId) -> (QueryState, [u64; 3]) {
    let status = store.status(id).await.unwrap();
    (status.state(), [status.expected(), status.succeeded(), status.failed()])
}

/// A registry that reads the keys once, and then sends nothing unless it is called.
pub(crate) async fn quiet_registry(store: &SqlStore) -> NodeRegistry {
    NodeRegistry::builder(store.clone())
        .max_staleness(HOUR)
        .last_seen_every(HOUR)
        .start()
        .await
        .unwrap()
}

/// Enrols `name-0`, `name-1` and so on, all at once.
pub(crate) async fn enroll(registry: &NodeRegistry, name: &str, count: usize) -> Vec<Enrolled> {
    let enroll = |number| registry.enroll(Enrollment::new(format!("{name}-{number}")));
    try_join_all((0..count).map(enroll)).await.unwrap()
}

pub(crate) fn ids(enrolled: &[Enrolled]) -> Vec<NodeId> {
    enrolled.iter().map(Enrolled::node).collect()
}

/// A well-formed key that no node has, so that only the database can refuse it.
pub(crate) fn unknown_key() -> String {
    format!("1.{}", "0".repeat(32))
}

/// A copy of the database that 0.1.0 wrote, of the same kind as this one.
pub(crate) fn first_release(like: &ScratchDatabase) -> ScratchDatabase {
    let file = format!("fixtures/0.1.0.{}", like.backup_extension());
    ScratchDatabase::from_backup(&Path::new(env!("CARGO_MANIFEST_DIR")).join(file))
}
