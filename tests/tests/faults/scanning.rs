//! The checker judges scanning stores on real databases, whose nodes are spelt in any case.
//!
//! Work comes with an invalidation, or from a script with none, or meets a marker that is wrong.

use std::{cell::Cell, time::Duration};

use dispatch_cache_moka::MokaCache;
use dispatch_histories::checker::{self, Action, Fault, History, Label, StoreUse};
use dispatch_queries::{
    CacheError, DispatchCache, Lease, NodeId, Queries, ScanStore, WorkSource, async_trait,
};
use dispatch_tests::{Application, eventually, in_each_application};
use futures_util::future::{join, join_all};
use tokio::time::sleep;

use crate::workload::BOUNDS;

in_each_application!(scanning_keeps_every_promise);

tokio::task_local! {
    static HIT: Cell<bool>;
}

/// Tells the check-in that asks whether a marker answered.
struct WatchedCache(MokaCache);

#[async_trait]
impl DispatchCache for WatchedCache {
    async fn has_no_pending_queries(&self, node: NodeId) -> Result<bool, CacheError> {
        let marked = self.0.has_no_pending_queries(node).await?;
        HIT.with(|hit| hit.set(marked));
        Ok(marked)
    }

    async fn lease(&self, node: NodeId, ttl: Duration) -> Result<Lease, CacheError> {
        self.0.lease(node, ttl).await
    }

    async fn set_no_pending_queries(
        &self,
        node: NodeId,
        lease: Lease,
        ttl: Duration,
    ) -> Result<bool, CacheError> {
        self.0.set_no_pending_queries(node, lease, ttl).await
    }

    async fn invalidate_many(&self, nodes: &[NodeId]) -> Result<(), CacheError> {
        self.0.invalidate_many(nodes).await
    }
}

type Engine = Queries<WatchedCache, ScanStore<String, (String,)>>;

struct Fleet {
    history: History,
    application: Application,
    /// They share a cache.
    engines: Vec<(Engine, checker::Engine)>,
}

fn any_spelling(node: NodeId) -> String {
    format!("{}-{node}", ["host", "HOST", "Host"][fastrand::usize(..3)])
}

impl Fleet {
    fn any_engine(&self) -> &(Engine, checker::Engine) {
        &self.engines[fastrand::usize(..self.engines.len())]
    }

    /// Returns the node's queries, or `None` for a hit.
    async fn check_in(&self, node: NodeId) -> Option<Vec<Label>> {
        let (engine, name) = self.any_engine();
        let witness = self.history.begin(*name, Action::CheckIn { node, got: Vec::new() });
        let check_in = engine.node_queries(any_spelling(node));
        let (rows, hit) =
            HIT.scope(false.into(), async { (check_in.await, HIT.with(Cell::get)) }).await;
        if !hit {
            witness.used_store(StoreUse::Answered, Duration::ZERO);
        }
        let got: Vec<_> = rows.unwrap().iter().map(|(sql,)| Label::of(sql)).collect();
        witness.end(Ok(Action::CheckIn { node, got: got.clone() }));
        (!hit).then_some(got)
    }

    async fn create(&self, node: NodeId, by_script: bool) -> Label {
        let (query, id) = (self.history.new_label(), any_spelling(node));
        let action = |invalidated| Action::Create { query, nodes: vec![node], invalidated };
        let (engine, name) = self.any_engine();
        let name = if by_script { self.history.new_engine("none") } else { *name };
        let witness = self.history.begin(name, action(false));
        self.application
            .execute(&format!("INSERT INTO jobs VALUES ('{id}', '{}')", query.sql()))
            .await;
        witness.committed();
        witness.used_store(StoreUse::Answered, Duration::ZERO);
        let invalidated = by_script || engine.invalidate(&[any_spelling(node)]).await;
        witness.end(Ok(action(invalidated)));
        query
    }

    async fn report(&self, node: NodeId, query: Label) {
        let action = |stored| Action::Report { node, query, stored };
        let witness = self.history.begin(self.any_engine().1, action(false));
        let delete = format!("DELETE FROM jobs WHERE command = '{}'", query.sql());
        let stored = self.application.try_execute(&delete).await.unwrap() == 1;
        witness.used_store(StoreUse::Answered, Duration::ZERO);
        witness.end(Ok(action(stored)));
    }

    async fn put_marker_back(&self, node: NodeId) {
        let (engine, _) = self.any_engine();
        let hour = Duration::from_secs(3_600);
        let key = engine.store().read_cache_keys(&[any_spelling(node)]).await.unwrap()[0];
        let lease = engine.cache().lease(key, hour).await.unwrap();
        engine.cache().set_no_pending_queries(key, lease, hour).await.unwrap();
    }

    /// Gives the node work in each way, and polls it until every promise about that is due.
    async fn exercise(&self, node: NodeId) {
        for way in 0..3 {
            eventually("a hit", async || self.check_in(node).await.is_none()).await;
            let (query, _) = join(self.create(node, way == 1), self.check_in(node)).await;
            self.check_in(node).await;
            if way == 2 {
                self.history.fault(Fault::CacheRollback, self.put_marker_back(node)).await;
            }
            for _ in 0..11 {
                self.check_in(node).await;
                sleep(self.history.bounds().max_staleness / 10).await;
            }
            assert_eq!(self.check_in(node).await, Some(vec![query]));
            self.report(node, query).await;
        }
    }
}

async fn scanning_keeps_every_promise(application: Application) {
    let table = application.pick(
        "CREATE TABLE jobs (host TEXT COLLATE NOCASE, command TEXT)",
        "CREATE EXTENSION citext; CREATE TABLE jobs (host CITEXT, command TEXT)",
        "CREATE TABLE jobs (host VARCHAR(20), command TEXT)",
    );
    application.execute(table).await;
    let history = History::new(BOUNDS);
    let cache = MokaCache::new();
    let mut engines = Vec::new();
    for _ in 0..2 {
        let store = application.store("SELECT command, host FROM jobs", "host").await.unwrap();
        let builder = Queries::builder(WatchedCache(cache.clone()), store)
            .max_staleness(BOUNDS.max_staleness)
            .database_timeout(Duration::from_secs(60))
            .page_size(3);
        engines.push((builder.start().await.unwrap(), history.new_engine("shared")));
    }
    let fleet = Fleet { history, application, engines };

    // First alone, since a rollback of the cache excuses what any node misses meanwhile.
    fleet.exercise(NodeId::new(0)).await;
    join_all((1..8).map(|node| fleet.exercise(NodeId::new(node)))).await;
    let evidence = fleet.history.judge().unwrap();
    assert_eq!(evidence.vacuity(), None, "{evidence:?}");
    assert!(evidence.bounded > 0 && evidence.hidden > 0, "{evidence:?}");
}
