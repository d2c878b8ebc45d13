//! A single-node install: SQLite and an in-process cache, with no server to run.
//!
//! `cargo run --example moka_one_node`

use dispatch_cache_moka::MokaCache;
use dispatch_queries::{Error, NewQuery, NodeId, Outcome, PageRequest, Queries, SqlStore};

#[tokio::main]
pub(crate) async fn main() -> Result<(), Error> {
    // Use "sqlite://fleet.db" to keep the data.
    let store = SqlStore::connect("sqlite::memory:").await?;
    let queries = Queries::start(MokaCache::new(), store.clone()).await;
    let node = NodeId::new(7);

    // The first check-in reads the database and leaves a marker, which answers the rest.
    let before = store.statements();
    for _ in 0..1000 {
        assert!(queries.node_queries(node).await?.is_empty());
    }
    println!("1000 idle check-ins; SQL statements: {}", store.statements() - before);

    // A create deletes the marker, so the very next check-in gets the query.
    let created = queries.create(NewQuery::new("SELECT days FROM uptime"), &[node]).await?;
    for query in queries.node_queries(node).await? {
        println!("node {node} runs: {}", query.sql());
        queries.report(node, query.id(), Outcome::from_rows(r#"[{"days": "3"}]"#)?).await?;
    }

    let results = store.results(created.id(), PageRequest::new()).await?;
    let rows = results.items()[0].outcome().rows();
    println!("node {node} answered: {}", rows.unwrap_or("an error"));
    Ok(())
}
