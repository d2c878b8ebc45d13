//! The engine's own logic, on mocks and paused time.

mod scanning;
mod waiting;

use std::{
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicI64, Ordering::SeqCst},
    },
    time::Duration,
};

use dispatch_cache_core::MockDispatchCache;
use mockall::{Sequence, predicate::eq};
use tokio::time::sleep;

use super::*;
use crate::{
    CacheError, CacheErrorKind, ErrorKind, Lease, MockQueryStore, PendingQuery, Revision, defaults,
};

const NODE: NodeId = NodeId::new(7);

fn down() -> CacheError {
    CacheError::new(CacheErrorKind::Unavailable, "down")
}

fn mocks() -> (MockDispatchCache, MockQueryStore) {
    (MockDispatchCache::new(), MockQueryStore::new())
}

/// Mocks for a check-in that misses, takes a lease, and reads `answer`.
fn miss(answer: Result<Vec<PendingQuery>, Error>) -> (MockDispatchCache, MockQueryStore) {
    let (mut cache, mut store) = mocks();
    let mut order = Sequence::new();
    cache.expect_has_no_pending_queries().once().in_sequence(&mut order).returning(|_| Ok(false));
    cache.expect_lease().once().in_sequence(&mut order).returning(|_, _| Ok(Lease::from(42)));
    store.expect_pending().with(eq(NODE)).once().in_sequence(&mut order).return_const(answer);
    (cache, store)
}

#[tokio::test]
async fn an_empty_answer_is_stored_under_the_lease_taken_before_the_read() {
    let (mut cache, store) = miss(Ok(vec![]));
    cache
        .expect_set_no_pending_queries()
        .with(eq(NODE), eq(Lease::from(42)), eq(Duration::from_secs(5)))
        .once()
        .returning(|_, _, _| Err(down()));
    assert_eq!(Queries::without_repair(cache, store).node_queries(NODE).await.unwrap(), []);
}

#[tokio::test]
async fn without_repair_a_marker_ttl_below_max_staleness_takes_effect() {
    let ((mut cache, store), ttl) = (miss(Ok(vec![])), Duration::from_secs(1));
    let fill = cache.expect_set_no_pending_queries().withf(move |_, _, given| *given == ttl);
    fill.once().return_const(Ok(true));
    let queries = Queries::builder(cache, store).marker_ttl(ttl).without_repair().unwrap();
    queries.node_queries(NODE).await.unwrap();
}

#[tokio::test]
async fn neither_work_nor_a_database_error_is_cached() {
    let work = vec![PendingQuery::new(QueryId::unique(), "SELECT 1")];
    let (cache, store) = miss(Ok(work.clone()));
    assert_eq!(Queries::without_repair(cache, store).node_queries(NODE).await.unwrap(), work);

    let (cache, store) = miss(Err(Error::database("gone")));
    let queries = Queries::without_repair(cache, store);
    assert_eq!(queries.node_queries(NODE).await.unwrap_err().kind(), ErrorKind::Database);
    assert!(queries.health().database_failing());
}

#[tokio::test]
async fn a_check_in_makes_no_cache_call_after_one_fails() {
    let (mut cache, mut store) = mocks();
    cache.expect_has_no_pending_queries().once().returning(|_| Err(down()));
    store.expect_pending().once().returning(|_| Ok(vec![]));
    let queries = Queries::without_repair(cache, store);
    assert_eq!(queries.node_queries(NODE).await.unwrap(), []);
    assert!(queries.health().cache_failing());
}

#[tokio::test]
async fn create_commits_and_then_invalidates_distinct_nodes_until_a_page_fails() {
    let (mut cache, mut store) = mocks();
    let id = QueryId::unique();
    let mut order = Sequence::new();
    let nodes = [1, 2, 3, 4, 5].map(NodeId::new);
    let commit = store.expect_create().withf(move |_, given| given == nodes);
    commit.once().in_sequence(&mut order).return_const(Ok(id));
    for (page, result) in nodes.chunks(2).zip([Ok(()), Err(down())]) {
        let deletes = cache.expect_invalidate_many().with(eq(page.to_vec()));
        deletes.once().in_sequence(&mut order).return_const(result);
    }

    let queries = Queries::builder(cache, store).page_size(2).without_repair().unwrap();
    let targets = [5, 1, 2, 1, 4, 3].map(NodeId::new);
    let created = queries.create(NewQuery::new("SELECT 1"), &targets).await.unwrap();
    assert_eq!((created.id(), created.nodes(), created.invalidated()), (id, 5, false));
}

#[tokio::test]
async fn bad_input_names_its_cause_and_reaches_neither_mock() {
    let (cache, store) = mocks();
    let queries = Queries::without_repair(cache, store);
    let valid = || NewQuery::new("SELECT 1");
    for (query, cause) in [
        (NewQuery::new(" \r\n"), "the SQL is empty"),
        (NewQuery::new("SELECT\0"), "NUL"),
        (NewQuery::new("x".repeat(NewQuery::MAX_SQL_BYTES + 1)), "the limit is 1048576"),
        (valid().expires_in(Duration::ZERO), "expires_in"),
        (valid().expires_in(Duration::MAX), "expires_in"),
        (valid().created_by("a\0"), "created_by"),
    ] {
        let error = queries.create(query, &[NODE]).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidQuery);
        assert!(error.to_string().contains(cause), "{error}");
    }
    assert_eq!(queries.create(valid(), &[]).await.unwrap_err().kind(), ErrorKind::NoTargets);
    let add = queries.create_node_queries(QueryId::unique(), &[]);
    assert_eq!(add.await.unwrap_err().kind(), ErrorKind::NoTargets);
}

#[tokio::test]
async fn only_a_write_that_stores_something_clears_a_write_that_failed() {
    let (mut cache, mut store) = miss(Ok(vec![]));
    cache.expect_set_no_pending_queries().return_const(Ok(true));
    cache.expect_invalidate_many().return_const(Ok(()));
    let missing = || Err(Error::new(ErrorKind::NotFound, "no such query"));
    for added in [missing(), Ok(0), missing(), Ok(1)] {
        store.expect_add_nodes().once().return_const(added);
    }
    let full = || Error::database("the disk is full");
    for reported in [Err(full()), Ok(Reported::NotPending), Ok(Reported::Stored)] {
        store.expect_report().once().return_const(reported);
    }
    store.expect_create().return_const(Err(full()));
    let queries = Queries::without_repair(cache, store);
    let add = async || _ = queries.create_node_queries(QueryId::unique(), &[NODE]).await;
    let outcome = || Outcome::from_rows("[]").unwrap();
    let report = async || _ = queries.report(NODE, QueryId::unique(), outcome()).await;

    add().await;
    assert!(!queries.health().writes_failing(), "a refusal is no failure");
    report().await;
    queries.node_queries(NODE).await.unwrap();
    report().await;
    add().await;
    add().await;
    let health = queries.health();
    assert!(health.writes_failing() && !health.database_failing());
    report().await;
    assert!(!queries.health().writes_failing());

    queries.create(NewQuery::new("SELECT 1"), &[NODE]).await.unwrap_err();
    assert!(queries.health().writes_failing());
    add().await;
    assert!(!queries.health().writes_failing());
}

/// Ways in which generic code leans on the engine's signatures.
#[tokio::test(start_paused = true)]
async fn callers_that_know_only_of_pending_work_still_compile() {
    async fn generic<Db: crate::PendingWork>(queries: &Queries<impl DispatchCache, Db>) -> usize {
        queries.invalidate(&[]).await;
        let work: Vec<Db::Item> = queries.node_queries(7.into()).await.unwrap();
        work.len()
    }
    let (mut cache, mut store) = mocks();
    store.expect_newest_revision().return_const(Ok(Revision::ZERO));
    store.expect_pending_nodes().return_const(Ok(vec![]));
    cache.expect_has_no_pending_queries().with(eq(NODE)).times(2).return_const(Ok(true));
    let cache: Box<dyn DispatchCache> = Box::new(cache);
    let store: Arc<dyn QueryStore> = Arc::new(store);
    let spawned = tokio::spawn(async move {
        let queries = Queries::start(cache, store).await;
        assert_eq!(generic(&queries).await, 0);
        assert!(queries.invalidate(&[]).await);
        assert!(queries.create(NewQuery::new("SELECT 1"), &[]).await.is_err());
        queries.node_queries("7".parse().unwrap()).await.unwrap()
    });
    assert_eq!(spawned.await.unwrap(), []);
}

#[tokio::test]
async fn a_setting_out_of_range_is_named() {
    let builder = || Queries::builder(MockDispatchCache::new(), MockQueryStore::new());
    for (duration, count) in [(Duration::ZERO, 0), (Duration::MAX, usize::MAX)] {
        for (builder, name) in [
            (builder().max_staleness(duration), "max_staleness"),
            (builder().heal_within(duration), "heal_within"),
            (builder().marker_ttl(duration), "marker_ttl"),
            (builder().cache_budget(duration), "cache_budget"),
            (builder().invalidation_timeout(duration), "invalidation_timeout"),
            (builder().database_timeout(duration), "database_timeout"),
            (builder().page_size(count), "page_size"),
            (builder().max_waiting(count), "max_waiting"),
        ] {
            let error = builder.start().await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidSetting);
            assert!(error.to_string().contains(name), "{error}");
        }
    }
}

/// An engine under repair. Its mocks record their calls for the test to judge, because a mock's
/// own panic in a background task would go unseen.
struct Repairing {
    queries: Queries<MockDispatchCache, MockQueryStore>,
    script: Arc<Script>,
}

#[derive(Default)]
struct Script {
    newest: AtomicI64,
    pages_fail: AtomicBool,
    pages_repeat: AtomicBool,
    /// The revision that each scan started from.
    scans: Mutex<Vec<i64>>,
    marker_ttls: Mutex<Vec<Duration>>,
}

impl Repairing {
    async fn start() -> Self {
        let script = Arc::new(Script { newest: 10.into(), ..Script::default() });
        let (mut cache, mut store) = mocks();
        cache.expect_has_no_pending_queries().return_const(Ok(false));
        cache.expect_lease().returning(|_, _| Ok(Lease::unique()));
        let s = Arc::clone(&script);
        cache.expect_set_no_pending_queries().returning(move |_, _, ttl| {
            s.marker_ttls.lock().unwrap().push(ttl);
            Ok(true)
        });
        store.expect_pending().returning(|_| Ok(vec![]));
        let s = Arc::clone(&script);
        store.expect_newest_revision().returning(move || Ok(Revision::new(s.newest.load(SeqCst))));
        let s = Arc::clone(&script);
        store.expect_pending_nodes().returning(move |since, after, _| {
            if after.is_none() {
                s.scans.lock().unwrap().push(since.get());
            }
            if s.pages_fail.load(SeqCst) {
                return Err(Error::database("down"));
            }
            Ok(if after.is_none() || s.pages_repeat.load(SeqCst) { vec![NODE] } else { vec![] })
        });
        let this = Self { queries: Queries::start(cache, store).await, script };
        assert_eq!(this.scans_in(0.1).await, [0, 0], "a first catch-up and a first sweep");
        this
    }

    async fn scans_in(&self, seconds: f64) -> Vec<i64> {
        sleep(Duration::from_secs_f64(seconds)).await;
        std::mem::take(&mut self.script.scans.lock().unwrap())
    }
}

#[tokio::test(start_paused = true)]
async fn a_catch_up_scans_only_what_is_new_and_starts_over_after_a_restore() {
    let engine = Repairing::start().await;
    assert!(engine.scans_in(10.0).await.is_empty());
    engine.script.newest.store(12, SeqCst);
    assert_eq!(engine.scans_in(4.0).await, [10]);
    engine.script.newest.store(3, SeqCst);
    assert_eq!(engine.scans_in(4.0).await, [0]);
    assert_eq!(engine.scans_in(12.0).await, [0], "the sweep at 30 s");
}

#[tokio::test(start_paused = true)]
async fn a_failing_catch_up_stays_put_and_turns_the_cache_off() {
    let engine = Repairing::start().await;
    engine.script.pages_fail.store(true, SeqCst);
    engine.script.newest.store(11, SeqCst);
    assert_eq!(engine.scans_in(4.8).await, [10, 10]);
    assert!(!engine.queries.health().repair_overdue());

    engine.script.pages_fail.store(false, SeqCst);
    sleep(Duration::from_millis(100)).await;
    assert!(engine.queries.health().repair_overdue());
    engine.queries.node_queries(NODE).await.unwrap();
    assert!(engine.script.marker_ttls.lock().unwrap().is_empty());

    assert_eq!(engine.scans_in(1.1).await, [10]);
    assert!(!engine.queries.health().repair_overdue());
}

#[tokio::test(start_paused = true)]
async fn a_page_that_does_not_advance_fails_the_pass() {
    let engine = Repairing::start().await;
    engine.script.pages_repeat.store(true, SeqCst);
    sleep(defaults::HEAL_WITHIN).await;
    assert!(engine.queries.health().repair_overdue());
}

#[tokio::test(start_paused = true)]
async fn markers_spread_over_twelve_to_twenty_four_hours() {
    fastrand::seed(1);
    let engine = Repairing::start().await;
    for _ in 0..200 {
        engine.queries.node_queries(NODE).await.unwrap();
    }
    let ttls = engine.script.marker_ttls.lock().unwrap();
    let hours: std::collections::BTreeSet<_> = ttls.iter().map(|t| t.as_secs() / 3600).collect();
    assert!(hours.into_iter().eq(12..24));
}

#[tokio::test(start_paused = true)]
async fn shutdown_stops_repair_for_every_clone_and_markers_are_no_longer_believed() {
    let engine = Repairing::start().await;
    assert!(!engine.queries.is_shut_down());
    engine.queries.clone().shutdown().await;
    assert!(engine.queries.is_shut_down());
    assert!(engine.queries.health().repair_overdue());
    assert_eq!(Arc::strong_count(&engine.queries.inner), 1, "every task has ended");

    assert_eq!(engine.queries.node_queries(NODE).await.unwrap(), []);
    assert!(engine.script.marker_ttls.lock().unwrap().is_empty());
    assert!(engine.scans_in(600.0).await.is_empty());
    engine.queries.shutdown().await;
}

#[tokio::test(start_paused = true)]
async fn repair_stops_with_the_last_clone() {
    let Repairing { queries, script } = Repairing::start().await;
    let engine = Repairing { queries: queries.clone(), script };
    drop(queries);
    assert_eq!(engine.scans_in(30.0).await, [0]);

    drop(engine.queries);
    sleep(Duration::from_secs(1)).await;
    assert_eq!(Arc::strong_count(&engine.script), 1, "the mocks are dropped");
}
