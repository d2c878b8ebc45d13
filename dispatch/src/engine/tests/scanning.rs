//! The engine on a store without revisions, whose nodes are text in which case does not matter.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::Duration,
};

use dispatch_cache_moka::MokaCache;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::{
    Error, NodeId, Queries, WorkSource,
    defaults::{DATABASE_TIMEOUT, HEAL_WITHIN, MAX_STALENESS},
    source::{CatchUp, Reading, Scan, ScanPage},
};

const SECOND: Duration = Duration::from_secs(1);

#[derive(Default)]
struct Names {
    /// Added to each check-in's read.
    read_time: Duration,
    has_recent: bool,
    /// Only the database knows a node's key.
    looks_up_keys: bool,
    /// Look-ups are answered one at a time, and each takes this long.
    look_up_time: Duration,
    looking_up: tokio::sync::Mutex<()>,
    /// When each node was given its work.
    waiting: Mutex<BTreeMap<String, Instant>>,
    scans: Mutex<Vec<Scan>>,
    sweep_time: Mutex<Duration>,
    is_down: AtomicBool,
}

impl Names {
    fn insert(&self, node: &str) {
        self.waiting.lock().insert(node.into(), Instant::now());
    }

    fn take_count(&self, kind: Scan) -> usize {
        self.scans.lock().extract_if(.., |scan| *scan == kind).count()
    }

    fn read<T: Send + 'static>(&self, time: Duration, answer: T) -> Reading<'_, T> {
        Box::pin(async move {
            sleep(time).await;
            if self.is_down.load(SeqCst) { Err(Error::database("down")) } else { Ok(answer) }
        })
    }
}

impl WorkSource for Names {
    type Node = String;
    type Work = ();
    type ScanCursor = ();

    fn catch_up(&self) -> CatchUp {
        if self.has_recent { CatchUp::Recent } else { CatchUp::Sweep }
    }

    fn cache_key(&self, node: &String) -> Option<NodeId> {
        (!self.looks_up_keys).then(|| key(node))
    }

    fn read_cache_keys<'a>(&'a self, nodes: &'a [String]) -> Reading<'a, Vec<NodeId>> {
        Box::pin(async move {
            let _alone = self.looking_up.lock().await;
            self.read(self.look_up_time, nodes.iter().map(|node| key(node)).collect()).await
        })
    }

    fn read_work(&self, node: String) -> Reading<'_, Vec<()>> {
        let work = self.waiting.lock().get(&node.to_lowercase()).map(drop);
        self.read(SECOND / 1000 + self.read_time, work.into_iter().collect())
    }

    fn read_scan_page(&self, scan: Scan, _: Option<()>, _: usize) -> Reading<'_, ScanPage<()>> {
        self.scans.lock().push(scan);
        let waiting = self.waiting.lock();
        let found =
            waiting.iter().filter(|(_, at)| scan == Scan::All || at.elapsed() <= MAX_STALENESS);
        let keys = found.map(|(node, _)| key(node)).collect();
        let time = if scan == Scan::All { *self.sweep_time.lock() } else { Duration::ZERO };
        self.read(time, ScanPage { keys, next: None })
    }
}

fn key(node: &str) -> NodeId {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(node.to_lowercase()).cast_signed().into()
}

type Engine = Queries<MokaCache, Names>;

async fn has_work(queries: &Engine, node: &str) -> bool {
    !queries.node_queries(node.into()).await.unwrap().is_empty()
}

async fn poll_for(seconds: u32, queries: &Engine) {
    for _ in 0..seconds {
        sleep(SECOND).await;
        _ = queries.node_queries("idle".into()).await;
    }
}

#[tokio::test(start_paused = true)]
async fn each_catch_up_is_a_sweep_and_there_is_no_other() {
    let queries = Queries::start(MokaCache::new(), Names::default()).await;
    sleep(59 * SECOND).await;
    assert_eq!(*queries.store().scans.lock(), [Scan::All; 30]);

    assert!(!has_work(&queries, "AB").await);
    queries.store().insert("ab");
    assert!(!has_work(&queries, "AB").await);
    sleep(MAX_STALENESS).await;
    assert!(has_work(&queries, "AB").await);
}

#[tokio::test(start_paused = true)]
async fn an_invalidation_that_cannot_learn_its_keys_still_shows_at_once() {
    let store = Names { looks_up_keys: true, ..Names::default() };
    let queries = Queries::start(MokaCache::new(), store).await;
    assert!(!has_work(&queries, "ab").await);
    queries.store().insert("ab");
    queries.store().is_down.store(true, SeqCst);
    assert!(!queries.invalidate(&["ab".into()]).await);
    queries.store().is_down.store(false, SeqCst);
    assert!(has_work(&queries, "ab").await);
    sleep(MAX_STALENESS).await;
    assert!(!queries.health().repair_overdue());
}

#[tokio::test(start_paused = true)]
async fn a_cold_fleet_whose_keys_must_be_looked_up_is_slowed_and_not_failed() {
    let store = Names { looks_up_keys: true, look_up_time: SECOND / 1000, ..Names::default() };
    store.insert("19999");
    let queries = Queries::start(MokaCache::new(), store).await;
    let answers = join_all((0..20_000).map(|node| {
        let queries = queries.clone();
        tokio::spawn(async move { has_work(&queries, &node.to_string()).await })
    }));
    let busy = answers.await.into_iter().map(Result::unwrap).filter(|&has_work| has_work);
    assert_eq!(busy.count(), 1);
}

#[tokio::test(start_paused = true)]
async fn look_ups_do_not_queue_up_behind_a_frozen_database() {
    let frozen = 3600 * SECOND;
    let store = Names { looks_up_keys: true, look_up_time: frozen, ..Names::default() };
    let queries = Queries::builder(MokaCache::new(), store).max_waiting(2).start().await.unwrap();
    *queries.store().sweep_time.lock() = frozen;
    let began = Instant::now();
    let answers = join_all((0..100).map(|node| queries.node_queries(node.to_string()))).await;
    assert!(answers.iter().all(Result::is_err));
    assert!(began.elapsed() <= 2 * DATABASE_TIMEOUT, "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn with_recent_a_sweep_may_take_far_longer_than_a_catch_up_may() {
    let store = Names { has_recent: true, sweep_time: (20 * SECOND).into(), ..Names::default() };
    let queries = Queries::start(MokaCache::new(), store).await;
    poll_for(16, &queries).await;
    for node in ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"] {
        assert!(!has_work(&queries, node).await);
        queries.store().insert(node);
        sleep(MAX_STALENESS).await;
        assert!(has_work(&queries, node).await && !queries.health().repair_overdue());
    }
    assert_eq!(queries.store().take_count(Scan::All), 3);
}

/// The work comes during an outage, and by its end is too old for the recent scan to find.
#[tokio::test(start_paused = true)]
async fn with_recent_only_a_sweep_restores_trust_after_a_gap() {
    let store = Names { has_recent: true, sweep_time: SECOND.into(), ..Names::default() };
    let queries = Queries::start(MokaCache::new(), store).await;
    assert!(!has_work(&queries, "ab").await);
    queries.store().is_down.store(true, SeqCst);
    queries.store().insert("ab");
    sleep(2 * MAX_STALENESS).await;
    queries.store().is_down.store(false, SeqCst);
    for _ in 0..40 {
        assert!(has_work(&queries, "ab").await);
        sleep(SECOND / 10).await;
    }
    assert!(!queries.health().repair_overdue(), "the sweep comes early");
}

#[tokio::test(start_paused = true)]
async fn scans_that_are_too_slow_back_off_until_one_is_quick() {
    // One finishes too late to be of use, and the other never does.
    for seconds in [3, 60] {
        let store = Names { sweep_time: (seconds * SECOND).into(), ..Names::default() };
        let queries = Queries::start(MokaCache::new(), store).await;
        poll_for(30, &queries).await;
        assert!(queries.health().scans_too_slow());
        poll_for(60, &queries).await;
        queries.store().take_count(Scan::All);
        poll_for(600, &queries).await;
        let scanning = queries.store().take_count(Scan::All) as u32 * seconds.min(5);
        assert!((25..=35).contains(&scanning), "{scanning} s of 600");

        let insert = async {
            sleep(SECOND).await;
            queries.store().insert("ab");
            Instant::now()
        };
        let (work, inserted) =
            tokio::join!(queries.wait_for_work("ab".into(), HEAL_WITHIN), insert);
        assert!(work.unwrap() == [()] && inserted.elapsed() < MAX_STALENESS);

        *queries.store().sweep_time.lock() = Duration::ZERO;
        poll_for(101, &queries).await;
        assert!(!queries.health().scans_too_slow() && !queries.health().repair_overdue());
    }
}

#[tokio::test(start_paused = true)]
async fn slow_scans_hardly_rest_beside_a_fleet_that_keeps_the_database_busy() {
    let store = Names { sweep_time: (3 * SECOND).into(), read_time: SECOND, ..Names::default() };
    store.insert("ab");
    let queries = Queries::start(MokaCache::new(), store).await;
    let end = Instant::now() + 30 * SECOND;
    while Instant::now() < end {
        join_all([(); 8].map(|()| has_work(&queries, "ab"))).await;
    }
    assert!(queries.store().take_count(Scan::All) >= 6);
}

#[tokio::test(start_paused = true)]
async fn a_frozen_database_is_not_taken_for_slow_scans() {
    let queries = Queries::start(MokaCache::new(), Names::default()).await;
    poll_for(5, &queries).await;
    *queries.store().sweep_time.lock() = HEAL_WITHIN;
    queries.store().is_down.store(true, SeqCst);
    poll_for(120, &queries).await;
    assert!(!queries.health().scans_too_slow());
}
