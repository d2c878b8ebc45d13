//! A cache that can be made to die or to lie, and how long it then hides a query.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use dispatch_queries::{
    CacheError, CacheErrorKind, DispatchCache, Lease, NewQuery, NodeId, Outcome, Queries,
    QueryStore, SqlStore, async_trait, defaults,
};
use parking_lot::RwLock;
use serde::Serialize;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

use super::fleet::Plan;
use crate::settings::duration::YEAR;

/// The queries that are timed, each for a node of its own.
const PROBES: u32 = 10;
/// The simulated time between the check-ins of such a node.
const PROBE_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum CacheFault {
    /// Every call fails.
    Dies,
    /// It says of every node that nothing is pending.
    Lies,
}

impl CacheFault {
    pub(super) const ALL: [Self; 2] = [Self::Dies, Self::Lies];

    pub(super) fn title(self) -> &'static str {
        match self {
            Self::Dies => "The cache dies",
            Self::Lies => "The cache lies",
        }
    }

    fn answer<T>(self, lie: T) -> Result<T, CacheError> {
        match self {
            Self::Dies => Err(CacheError::new(CacheErrorKind::Unavailable, "a simulated outage")),
            Self::Lies => Ok(lie),
        }
    }
}

/// While it has a fault, no call reaches the real cache.
pub(super) struct FaultyCache {
    cache: Arc<dyn DispatchCache>,
    fault: RwLock<Option<CacheFault>>,
}

impl FaultyCache {
    pub(super) fn new(cache: Arc<dyn DispatchCache>) -> Self {
        Self { cache, fault: RwLock::new(None) }
    }

    pub(super) fn set_fault(&self, fault: Option<CacheFault>) {
        *self.fault.write() = fault;
    }

    fn fault(&self) -> Option<CacheFault> {
        *self.fault.read()
    }
}

#[async_trait]
impl DispatchCache for FaultyCache {
    async fn has_no_pending_queries(&self, node: NodeId) -> Result<bool, CacheError> {
        match self.fault() {
            Some(fault) => fault.answer(true),
            None => self.cache.has_no_pending_queries(node).await,
        }
    }

    async fn lease(&self, node: NodeId, ttl: Duration) -> Result<Lease, CacheError> {
        match self.fault() {
            Some(fault) => fault.answer(Lease::unique()),
            None => self.cache.lease(node, ttl).await,
        }
    }

    async fn set_no_pending_queries(
        &self,
        node: NodeId,
        lease: Lease,
        ttl: Duration,
    ) -> Result<bool, CacheError> {
        match self.fault() {
            Some(fault) => fault.answer(true),
            None => self.cache.set_no_pending_queries(node, lease, ttl).await,
        }
    }

    async fn invalidate_many(&self, nodes: &[NodeId]) -> Result<(), CacheError> {
        match self.fault() {
            Some(fault) => fault.answer(()),
            None => self.cache.invalidate_many(nodes).await,
        }
    }
}

pub(super) type Engine = Queries<FaultyCache, SqlStore>;

/// The longest simulated time for which the engine hid a query that `writer` created behind its
/// back. The creates are spread over the time between two catch-ups, to meet the worst moment.
pub(super) async fn longest_hidden(
    engine: &Engine,
    writer: &SqlStore,
    plan: Plan,
) -> Result<Duration> {
    let spread = plan.duration.min(defaults::MAX_STALENESS * 2 / 5);
    let mut probes = JoinSet::new();
    for probe in 1..=PROBES {
        // No node of the fleet has an id below 1.
        let node = NodeId::new(-i64::from(probe));
        probes.spawn(time_hidden(engine.clone(), writer.clone(), node, plan));
        sleep(plan.real(spread / PROBES)).await;
    }
    let mut longest = Duration::ZERO;
    while let Some(hidden) = probes.join_next().await {
        longest = longest.max(hidden??);
    }
    Ok(longest)
}

/// From the commit to the start of the last check-in that missed the query.
async fn time_hidden(
    engine: Engine,
    writer: SqlStore,
    node: NodeId,
    plan: Plan,
) -> Result<Duration> {
    let query = NewQuery::new("SELECT * FROM uptime").expires_in(YEAR);
    let id = writer.create(&query, &[node]).await?;
    let committed = Instant::now();
    let mut hidden = Duration::ZERO;
    while hidden < defaults::HEAL_WITHIN {
        let age = committed.elapsed() * plan.speed;
        if !engine.node_queries(node).await.context("a check-in failed")?.is_empty() {
            break;
        }
        hidden = age;
        sleep(plan.real(PROBE_INTERVAL)).await;
    }
    writer.report(node, id, Outcome::from_rows("[]")?).await?;
    // Takes the node off the busy list, where the next query would not be hidden at all.
    engine.node_queries(node).await.context("a check-in failed")?;
    Ok(hidden)
}
