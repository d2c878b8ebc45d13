//! Each rule of the busy list, against a cache that says "nothing pending" of every node. All on
//! paused time, at the default settings.

use std::time::Duration;

use dispatch_cache_moka::MokaCache;
use dispatch_queries::{
    CacheError, CacheErrorKind, DispatchCache, ErrorKind, Lease, NodeId, Queries, async_trait,
    defaults::{HEAL_WITHIN, MAX_STALENESS, MAX_WAITING},
};
use futures_util::future::join_all;
use tokio::time::sleep;

use super::jobs::Jobs;

const NODE: i64 = 7;
const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);

/// Gives one answer, whatever it is told.
enum Stubborn {
    Liar,
    SlowLiar(Duration),
    Down,
}

impl Stubborn {
    async fn answer<T>(&self, answer: T) -> Result<T, CacheError> {
        match self {
            Self::Liar => {}
            Self::SlowLiar(time) => sleep(*time).await,
            Self::Down => return Err(CacheError::new(CacheErrorKind::Unavailable, "down")),
        }
        Ok(answer)
    }
}

#[async_trait]
impl DispatchCache for Stubborn {
    async fn has_no_pending_queries(&self, _: NodeId) -> Result<bool, CacheError> {
        self.answer(true).await
    }

    async fn lease(&self, _: NodeId, _: Duration) -> Result<Lease, CacheError> {
        self.answer(Lease::unique()).await
    }

    async fn set_no_pending_queries(
        &self,
        _: NodeId,
        _: Lease,
        _: Duration,
    ) -> Result<bool, CacheError> {
        self.answer(true).await
    }

    async fn invalidate_many(&self, _: &[NodeId]) -> Result<(), CacheError> {
        self.answer(()).await
    }
}

async fn has_work(engine: &Queries<impl DispatchCache, Jobs>, node: i64) -> bool {
    !engine.node_queries(NodeId::new(node)).await.unwrap().is_empty()
}

async fn create(engine: &Queries<impl DispatchCache, Jobs>, node: i64) {
    engine.store().create([node]);
    engine.invalidate(&[NodeId::new(node)]).await;
}

#[tokio::test(start_paused = true)]
async fn a_pass_lists_the_work_that_nobody_announced_and_it_stays_listed() {
    for cache in [Stubborn::Liar, Stubborn::Down] {
        let engine = Queries::start(cache, Jobs::default()).await;
        engine.store().create([NODE]);
        assert!(!has_work(&engine, NODE).await);
        for _ in 0..120 {
            sleep(MAX_STALENESS).await;
            assert!(has_work(&engine, NODE).await);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_engines_own_invalidation_lists_its_nodes_at_once() {
    for cache in [Stubborn::Liar, Stubborn::Down] {
        let engine = Queries::start(cache, Jobs::default()).await;
        create(&engine, NODE).await;
        assert!(has_work(&engine, NODE).await);
    }
}

/// A read finds nothing. Before it returns, the node gets work and is listed, or listed again.
#[tokio::test(start_paused = true)]
async fn an_empty_read_removes_only_an_entry_from_before_it_began() {
    let engine = Queries::start(Stubborn::Liar, Jobs::default()).await;
    engine.invalidate(&[NodeId::new(NODE)]).await;
    engine.store().set_latency(MILLISECOND);
    let (found, ()) = tokio::join!(biased; has_work(&engine, NODE), create(&engine, NODE));
    assert!(!found && has_work(&engine, NODE).await);

    engine.store().finish(NODE);
    engine.store().take_reads();
    assert!(!has_work(&engine, NODE).await && !has_work(&engine, NODE).await);
    assert_eq!(engine.store().take_reads(), 1);
}

/// A sweep finds nothing. Before it ends, a node gets work and is listed.
#[tokio::test(start_paused = true)]
async fn a_sweep_removes_only_entries_from_before_it_began() {
    let engine = Queries::start(Stubborn::Liar, Jobs::default()).await;
    engine.invalidate(&[NodeId::new(NODE), NodeId::new(8)]).await;
    engine.store().set_latency(10 * MILLISECOND);
    sleep(HEAL_WITHIN / 2 + 5 * MILLISECOND).await;
    create(&engine, NODE).await;
    sleep(10 * MILLISECOND).await;
    assert!(has_work(&engine, NODE).await && !has_work(&engine, 8).await);
    assert_eq!(engine.store().take_reads(), 1);
}

/// The node is on the last page of a pass that outlasts the trust in the one before.
#[tokio::test(start_paused = true)]
async fn a_pass_counts_only_once_it_has_listed_its_nodes() {
    let builder = Queries::builder(Stubborn::Liar, Jobs::default()).page_size(1);
    let engine = builder.start().await.unwrap();
    engine.store().create(0..=NODE);
    engine.store().set_latency(SECOND / 2);
    sleep(MAX_STALENESS).await;
    assert!(has_work(&engine, NODE).await);
}

/// A check-in begins while repair is overdue and its node is not listed. While the cache is slow to
/// answer, a pass lists the node and finishes.
#[tokio::test(start_paused = true)]
async fn a_check_in_asks_whether_repair_is_overdue_before_it_looks_at_the_list() {
    let engine = Queries::start(Stubborn::SlowLiar(90 * MILLISECOND), Jobs::default()).await;
    engine.store().create([NODE]);
    engine.store().set_latency(3 * SECOND + 10 * MILLISECOND);
    sleep(MAX_STALENESS).await;
    engine.store().set_latency(Duration::ZERO);
    assert!(has_work(&engine, NODE).await);
}

#[tokio::test(start_paused = true)]
async fn an_idle_fleet_does_not_read_the_database_while_the_cache_is_down() {
    let engine = Queries::start(Stubborn::Down, Jobs::default()).await;
    for node in 0..10_000 {
        assert!(!has_work(&engine, node).await);
    }
    assert_eq!(engine.store().take_reads(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_miss_reads_the_database_though_the_node_is_not_listed() {
    let engine = Queries::start(None::<MokaCache>, Jobs::default()).await;
    engine.store().create([NODE]);
    assert!(has_work(&engine, NODE).await);
}

#[tokio::test(start_paused = true)]
async fn of_a_fleet_that_starts_at_once_none_is_refused_and_the_node_with_work_gets_it() {
    let busy = 5 * MAX_WAITING as i64;
    let jobs = Jobs::default();
    jobs.create([busy]);
    let engine = Queries::start(MokaCache::new(), jobs).await;
    engine.store().set_latency(MILLISECOND);
    let mut answers = join_all((0..=busy).map(|node| has_work(&engine, node))).await;
    assert!(answers.pop().unwrap() && !answers.contains(&true));
}

#[tokio::test(start_paused = true)]
async fn listed_nodes_are_refused_once_the_whole_queue_is_full() {
    let jobs = Jobs::default();
    jobs.create(0..=4);
    let engine = Queries::builder(MokaCache::new(), jobs).max_waiting(4).start().await.unwrap();
    engine.store().set_latency(MILLISECOND);
    let answers = join_all((0..=4).map(|node| engine.node_queries(NodeId::new(node)))).await;
    let errors = answers.into_iter().map(|answer| answer.err().map(|error| error.kind()));
    assert!(errors.eq([None, None, None, None, Some(ErrorKind::Overloaded)]));
}

/// Three reads are so far back in the store's queue that they time out.
#[tokio::test(start_paused = true)]
async fn a_read_that_times_out_is_no_failure_if_a_later_scan_finds_no_work_for_the_node() {
    for scans_go_on in [true, false] {
        let engine = Queries::start(MokaCache::new(), Jobs::default()).await;
        create(&engine, 1).await;
        engine.store().create([2]);
        engine.store().set_latency(HEAL_WITHIN);
        let reads = join_all([1, 2, 3].map(|node| engine.node_queries(NodeId::new(node))));
        let recover = async {
            sleep(MILLISECOND).await;
            if scans_go_on {
                engine.store().set_latency(Duration::ZERO);
            }
        };
        let (answers, ()) = tokio::join!(reads, recover);
        assert!(answers.iter().map(Result::is_ok).eq([false, false, scans_go_on]));
    }
}
