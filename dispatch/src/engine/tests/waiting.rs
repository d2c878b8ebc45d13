//! Waiting, on paused time: who wakes a waiter, how soon, and what that costs the store.

mod fakes;

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use dispatch_cache_core::MockDispatchCache;
use fakes::{Cache, Channel, Deletes, HOUR, READ, Source, Store};
use futures_util::{FutureExt, future::join_all};
use tokio::{
    sync::broadcast,
    task::JoinHandle,
    time::{Instant, sleep},
};

use crate::{
    DispatchCache, ErrorKind, MockQueryStore, NodeId, Queries, QueriesBuilder, QueryStore,
    Revision,
    defaults::{HEAL_WITHIN, MAX_STALENESS, MAX_WAITING},
    source::CatchUp,
};

const NODE: NodeId = NodeId::new(7);
const SECOND: Duration = Duration::from_secs(1);

type Engine = Queries<Option<Arc<Cache>>, Source>;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Repair {
    Revisions,
    Scanning,
    None,
}

#[derive(Clone, Copy, Debug)]
struct Kind {
    repair: Repair,
    has_cache: bool,
}

impl Kind {
    fn all() -> impl Iterator<Item = Self> {
        let with = |repair| [true, false].map(|has_cache| Self { repair, has_cache });
        [Repair::Revisions, Repair::Scanning, Repair::None].into_iter().flat_map(with)
    }

    fn builder(self) -> QueriesBuilder<Option<Arc<Cache>>, Source> {
        Queries::builder(self.has_cache.then(Arc::default), self.source(Arc::default()))
    }

    fn source(self, store: Arc<Store>) -> Source {
        let catch_up = match self.repair {
            Repair::Scanning => CatchUp::Sweep,
            Repair::Revisions | Repair::None => CatchUp::Revisions,
        };
        Source { store, catch_up }
    }

    async fn start(self, builder: QueriesBuilder<Option<Arc<Cache>>, Source>) -> Engine {
        match self.repair {
            Repair::None => builder.without_repair().unwrap(),
            _ => builder.start().await.unwrap(),
        }
    }

    async fn engine(self) -> Engine {
        self.start(self.builder()).await
    }
}

fn set_deletes(engine: &Engine, deletes: Deletes) {
    engine.cache().iter().for_each(|cache| *cache.deletes.lock().unwrap() = deletes);
}

fn nodes(count: i64) -> Vec<NodeId> {
    (0..count).map(NodeId::new).collect()
}

/// How much work the wait returned, and when.
type Waiter = JoinHandle<(Result<usize, ErrorKind>, Instant)>;

fn wait(engine: &Engine, node: NodeId, timeout: Duration) -> Waiter {
    let engine = engine.clone();
    tokio::spawn(async move {
        let work = engine.wait_for_work(node, timeout).await;
        (work.map(|work| work.len()).map_err(|error| error.kind()), Instant::now())
    })
}

/// How long after `since` the waiter got its work.
async fn delay(waiter: Waiter, since: Instant) -> Duration {
    let (work, at) = waiter.await.unwrap();
    assert_eq!(work, Ok(1));
    at - since
}

#[tokio::test(start_paused = true)]
async fn an_invalidation_wakes_each_waiter_of_its_node_at_once_whatever_the_cache_does() {
    for kind in Kind::all() {
        for deletes in [Deletes::Work, Deletes::Fail, Deletes::Take(HOUR)] {
            let engine = kind.engine().await;
            let waiters = [NODE, NODE].map(|node| wait(&engine, node, Duration::MAX));
            let other = wait(&engine, NodeId::new(8), HOUR);
            sleep(SECOND).await;

            set_deletes(&engine, deletes);
            engine.store().commit(&[NODE]);
            let committed = Instant::now();
            engine.invalidate(&[NODE]).await;
            for waiter in waiters {
                assert_eq!(delay(waiter, committed).await, READ, "{kind:?}, {deletes:?}");
            }
            assert!(!other.is_finished());
            other.abort();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn work_that_commits_during_a_read_is_not_missed() {
    for kind in Kind::all() {
        for after_a_wake in [false, true] {
            let engine = kind.engine().await;
            let waiter = wait(&engine, NODE, HOUR);
            if after_a_wake {
                sleep(SECOND).await;
                engine.invalidate(&[NODE]).await;
            }
            while engine.store().node_reads.load(SeqCst) <= after_a_wake.into() {
                tokio::task::yield_now().await;
            }
            engine.store().commit(&[NODE]);
            let committed = Instant::now();
            engine.invalidate(&[NODE]).await;
            assert_eq!(delay(waiter, committed).await, 2 * READ, "{kind:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_believes_a_marker_during_its_delete_is_woken_after_it() {
    let engine = Kind { repair: Repair::None, has_cache: true }.engine().await;
    engine.node_queries(NODE).await.unwrap();
    set_deletes(&engine, Deletes::Take(10 * READ));
    engine.store().commit(&[NODE]);
    let waiter = wait(&engine, NODE, HOUR);
    let committed = Instant::now();
    engine.invalidate(&[NODE]).await;
    assert_eq!(delay(waiter, committed).await, 11 * READ);
}

#[tokio::test(start_paused = true)]
async fn work_that_nobody_announces_arrives_within_max_staleness() {
    let nodes = nodes(5);
    for kind in Kind::all() {
        for deletes in [Deletes::Work, Deletes::Fail, Deletes::Take(HOUR)] {
            // At every point in the cycle of passes, and on the last of several pages.
            for phase in 0..9 {
                let builder = kind.builder().page_size(1).invalidation_timeout(HOUR);
                let engine = kind.start(builder).await;
                let waiter = wait(&engine, nodes[4], HOUR);
                sleep(10 * SECOND + phase * SECOND / 4).await;
                set_deletes(&engine, deletes);
                engine.store().commit(&nodes);
                let delay = delay(waiter, Instant::now()).await;
                assert!(delay < MAX_STALENESS, "{delay:?}: {kind:?}, {deletes:?}, {phase}");
            }
        }
    }
}

/// The scan lists the node and moves on. Only then does its waiter come, and the marker is there.
#[tokio::test(start_paused = true)]
async fn a_waiter_that_believes_a_stale_marker_is_woken_by_a_later_scan() {
    for repair in [Repair::Revisions, Repair::Scanning, Repair::None] {
        for late in 0..20 {
            let engine = Kind { repair, has_cache: true }.engine().await;
            let other = wait(&engine, NodeId::new(8), HOUR);
            sleep(9 * SECOND).await;
            engine.node_queries(NODE).await.unwrap();
            set_deletes(&engine, Deletes::Fail);
            engine.store().commit(&[NODE]);
            sleep(late * SECOND / 4).await;
            let delay = delay(wait(&engine, NODE, HOUR), Instant::now()).await;
            assert!(delay < MAX_STALENESS, "{delay:?}: {repair:?}, {late}");
            other.abort();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn work_under_an_old_revision_arrives_within_heal_within() {
    for kind in Kind::all() {
        for deletes in [Deletes::Work, Deletes::Fail] {
            let engine = kind.engine().await;
            engine.store().commit(&[NodeId::new(1)]);
            let waiter = wait(&engine, NODE, HOUR);
            sleep(10 * SECOND).await;
            set_deletes(&engine, deletes);
            engine.store().work.lock().unwrap().insert(NODE, Revision::new(1));
            let delay = delay(waiter, Instant::now()).await;
            assert!(delay < HEAL_WITHIN, "{delay:?}: {kind:?}, {deletes:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn sleepers_add_no_read_to_repair_and_cost_an_engine_without_it_no_more() {
    for kind in Kind::all() {
        let mut reads = Vec::new();
        for count in [0, 1, 500] {
            let engine = kind.engine().await;
            let waiters: Vec<_> = nodes(count).iter().map(|&n| wait(&engine, n, HOUR)).collect();
            sleep(SECOND).await;
            assert_eq!(engine.store().node_reads.swap(0, SeqCst), count as usize);
            engine.store().scan_reads.store(0, SeqCst);
            sleep(60 * SECOND).await;
            assert_eq!(engine.store().node_reads.load(SeqCst), 0, "{kind:?}");
            reads.push(engine.store().scan_reads.load(SeqCst));
            waiters.iter().for_each(Waiter::abort);
        }
        let most = if kind.repair == Repair::None { 33 } else { reads[0] };
        assert!(reads.iter().all(|&reads| reads <= most), "{reads:?}: {kind:?}");
        assert!(kind.repair != Repair::None || reads[0] == 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_whole_fleet_takes_turns_to_start_to_wake_in_vain_and_to_get_its_work() {
    let nodes = nodes(20_000);
    for repair in [Repair::Revisions, Repair::None] {
        let engine = Kind { repair, has_cache: repair != Repair::None }.engine().await;
        let waiters: Vec<_> = nodes.iter().map(|&node| wait(&engine, node, HOUR)).collect();
        sleep(SECOND / 2).await;

        for _ in 0..3 {
            engine.invalidate(&nodes).await;
        }
        // A check-in that does not wait is served meanwhile.
        engine.node_queries(NodeId::new(-1)).await.unwrap();
        sleep(SECOND / 2).await;
        assert!(!waiters.iter().any(Waiter::is_finished));
        // Those who had a turn by the second wake read again, and the rest only once.
        assert!(engine.store().node_reads.load(SeqCst) <= 2 * nodes.len() + MAX_WAITING);

        engine.store().commit(&nodes);
        engine.invalidate(&nodes).await;
        assert!(join_all(waiters).await.into_iter().all(|waiter| waiter.unwrap().0 == Ok(1)));
        assert!(engine.store().most_reading.load(SeqCst) <= MAX_WAITING / 2);
        assert!(!engine.health().database_failing() && !engine.health().cache_failing());
    }
}

#[tokio::test(start_paused = true)]
async fn a_hit_needs_no_turn_and_a_miss_that_gets_none_in_time_is_a_plain_check_in() {
    let kind = Kind { repair: Repair::Revisions, has_cache: true };
    let engine = kind.start(kind.builder().max_waiting(1)).await;
    engine.node_queries(NODE).await.unwrap();
    engine.store().frozen.store(true, SeqCst);
    engine.invalidate(&[NodeId::new(2)]).await;
    let waiters = [1, 7, 2, 3].map(|node| wait(&engine, NodeId::new(node), SECOND));
    let ends = join_all(waiters).await.into_iter().map(|waiter| waiter.unwrap().0);
    assert!(ends.eq([Err(ErrorKind::Timeout), Ok(0), Err(ErrorKind::Overloaded), Ok(0)]));
}

#[tokio::test(start_paused = true)]
async fn a_wait_is_empty_at_its_timeout_and_a_zero_timeout_is_a_check_in() {
    for kind in Kind::all() {
        let engine = kind.engine().await;
        let began = Instant::now();
        assert_eq!(wait(&engine, NODE, 90 * SECOND).await.unwrap(), (Ok(0), began + 90 * SECOND));
        assert_eq!(wait(&engine, 1.into(), Duration::ZERO).await.unwrap().0, Ok(0));
        engine.store().commit(&[2.into()]);
        assert_eq!(wait(&engine, 2.into(), Duration::ZERO).await.unwrap().0, Ok(1));
        assert_eq!(began.elapsed(), 90 * SECOND + 2 * READ);
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_sleeps_through_an_outage_and_fails_only_if_it_lasts() {
    for kind in Kind::all() {
        let engine = kind.engine().await;
        let [short, long] = [20, 60].map(|seconds| wait(&engine, NODE, seconds * SECOND));
        sleep(SECOND).await;
        engine.store().down.store(true, SeqCst);
        assert_eq!(short.await.unwrap().0, Err(ErrorKind::Database), "{kind:?}");
        engine.store().down.store(false, SeqCst);
        assert_eq!(long.await.unwrap().0, Ok(0), "{kind:?}");

        let woken = wait(&engine, NODE, HOUR);
        sleep(SECOND).await;
        engine.store().down.store(true, SeqCst);
        engine.invalidate(&[NODE]).await;
        assert_eq!(woken.await.unwrap().0, Err(ErrorKind::Database), "{kind:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn shutdown_releases_waiters_that_sleep_queue_or_read_and_later_ones_do_not_wait() {
    for kind in Kind::all() {
        let engine = kind.start(kind.builder().max_waiting(2)).await;
        let nodes = nodes(3);
        let waiters: Vec<_> =
            nodes.iter().map(|&node| wait(&engine, node, Duration::MAX)).collect();
        sleep(SECOND).await;
        engine.store().frozen.store(true, SeqCst);
        engine.invalidate(&nodes[..2]).await;
        sleep(SECOND / 2).await;

        let stopped = Instant::now();
        engine.shutdown().await;
        for waiter in waiters {
            assert_eq!(waiter.await.unwrap(), (Ok(0), stopped), "{kind:?}");
        }
        engine.store().frozen.store(false, SeqCst);
        assert_eq!(wait(&engine, NODE, HOUR).await.unwrap(), (Ok(0), stopped + READ));
        assert_eq!(Arc::strong_count(&engine.inner), 1, "a task is left");
    }
}

#[tokio::test(start_paused = true)]
async fn a_dropped_waiter_leaves_no_entry_and_a_dropped_engine_no_task() {
    for kind in Kind::all() {
        let engine = kind.engine().await;
        assert!(engine.wait_for_work(NODE, HOUR).now_or_never().is_none());
        assert!(engine.inner.waiters.is_empty());
        tokio::time::timeout(SECOND, engine.wait_for_work(NODE, HOUR)).await.unwrap_err();
        assert!(engine.inner.waiters.is_empty());

        let store = Arc::clone(&engine.store().store);
        drop(engine);
        sleep(READ).await;
        assert_eq!(Arc::strong_count(&store), 1, "{kind:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_channel_wakes_another_engine_only_once_the_markers_are_gone() {
    for kind in Kind::all().filter(|kind| kind.has_cache) {
        // One node is named, and for two the listener has to scan.
        for targets in [&[NODE][..], &[NODE, NodeId::new(8)]] {
            let cache = Some(Arc::<Cache>::default());
            let store = Arc::<Store>::default();
            let channel = Arc::new(Channel(broadcast::Sender::new(4)));
            let builder = || {
                Queries::builder(cache.clone(), kind.source(Arc::clone(&store)))
                    .wake_through(Arc::clone(&channel))
            };
            let writer = kind.start(builder()).await;
            let reader = kind.start(builder()).await;
            let early = wait(&reader, NODE, HOUR);
            sleep(SECOND / 2).await;

            set_deletes(&writer, Deletes::Take(10 * READ));
            store.commit(targets);
            let late = wait(&reader, NODE, HOUR);
            let committed = Instant::now();
            writer.invalidate(targets).await;
            for waiter in [early, late] {
                let delay = delay(waiter, committed).await;
                assert!(delay < 30 * READ, "{delay:?}: {kind:?}, {targets:?}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_short_wait_on_mocks_is_one_check_in_and_is_send_on_trait_objects() {
    let mut cache = MockDispatchCache::new();
    cache.expect_has_no_pending_queries().once().return_const(Ok(true));
    let cache: Box<dyn DispatchCache> = Box::new(cache);
    let store: Arc<dyn QueryStore> = Arc::new(MockQueryStore::new());
    let waiter = tokio::spawn(async move {
        let queries = Queries::without_repair(cache, store);
        let waiting = queries.wait_for_work(NODE, SECOND);
        assert!(size_of_val(&waiting) <= 512, "{} bytes", size_of_val(&waiting));
        waiting.await
    });
    assert_eq!(waiter.await.unwrap().unwrap(), []);
}
