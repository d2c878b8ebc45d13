//! Two instances of a service share a database and Redis. A query that is created on one is
//! seen by the next check-in on the other, and wakes a check-in that is waiting there.
//!
//! `cargo run --example redis_two_instances -- <Redis URL> <database URL>`
//!
//! It adds tables to the database and a query to them, so give it a scratch one, such as
//! `sqlite://example.db`. Instances on different hosts would share PostgreSQL.

use std::time::Duration;

use anyhow::{Result, bail};
use dispatch_cache_redis::RedisCache;
use dispatch_queries::{NewQuery, NodeId, Outcome, Queries, SqlStore};

#[tokio::main]
async fn main() -> Result<()> {
    match &std::env::args().collect::<Vec<_>>()[..] {
        [_, redis_url, database_url] => run(redis_url, database_url).await,
        _ => bail!("usage: redis_two_instances <Redis URL> <database URL>"),
    }
}

/// What each process does as it starts.
async fn instance(redis_url: &str, database_url: &str) -> Result<Queries<RedisCache, SqlStore>> {
    let store = SqlStore::connect(database_url).await?;
    // A prefix belongs to one database, and this one cannot collide with another's.
    let prefix = format!("example:{}", store.deployment_id());
    let cache = RedisCache::builder(redis_url).prefix(prefix).connect().await?;
    Ok(Queries::start(cache, store).await)
}

pub(crate) async fn run(redis_url: &str, database_url: &str) -> Result<()> {
    let api = instance(redis_url, database_url).await?;
    let agents = instance(redis_url, database_url).await?;
    let node = NodeId::new(7);

    // This leaves a marker in Redis, which answers for both instances.
    println!("pending at first: {}", agents.node_queries(node).await?.len());

    let created = api.create(NewQuery::new("SELECT days FROM uptime"), &[node]).await?;
    if !created.invalidated() {
        // The query is safe in the database, and repair delivers it within this bound.
        println!("Redis did not confirm the invalidation");
        tokio::time::sleep(dispatch_queries::defaults::MAX_STALENESS).await;
    }

    let pending = agents.node_queries(node).await?;
    assert!(pending.iter().any(|query| query.id() == created.id()));
    println!("pending after a create on the other instance: {}", pending.len());

    agents.report(node, created.id(), Outcome::from_rows(r#"[{"days": "3"}]"#)?).await?;
    println!(
        "results that the first instance sees: {}",
        api.store().status(created.id()).await?.succeeded()
    );

    let nodes = [node];
    let (waited_for, _) = tokio::try_join!(
        agents.wait_for_work(node, Duration::from_secs(30)),
        api.create(NewQuery::new("SELECT * FROM users"), &nodes),
    )?;
    println!("a waiting check-in got: {}", waited_for[0].sql());
    Ok(())
}
