//! The engine on a store that an application wrote, on paused time.

mod broken;
mod databases;

use std::{io, sync::Arc, time::Duration};

use dispatch_cache_moka::MokaCache;
use dispatch_queries::{
    Error, ErrorKind, MemoryWork, MockScanWork, Queries, ScanWork, Scanned, async_trait,
    defaults::MAX_STALENESS,
};
use futures_util::future::join_all;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

type Device = (String, u32);

fn device(number: u32) -> Device {
    ("acme".to_owned(), number)
}

/// A client with one connection, whose list has a node for each job.
#[derive(Default)]
struct OneConnection {
    jobs: MemoryWork<Device, u8>,
    statements: Mutex<usize>,
}

impl OneConnection {
    async fn round_trip(&self) {
        let mut statements = self.statements.lock().await;
        *statements += 1;
        sleep(Duration::from_millis(10)).await;
    }
}

#[async_trait]
impl ScanWork for OneConnection {
    type Node = Device;
    type Item = u8;
    type Error = io::Error;

    async fn pending(&self, node: &Device) -> io::Result<Vec<u8>> {
        self.round_trip().await;
        self.jobs.pending(node).await.map_err(|_| io::ErrorKind::ConnectionReset.into())
    }

    async fn pending_nodes(&self) -> io::Result<Vec<Device>> {
        self.round_trip().await;
        let nodes = self.jobs.pending_nodes().await.map_err(io::Error::other)?;
        Ok(nodes.iter().flat_map(|node| vec![node.clone(); self.jobs.items(node).len()]).collect())
    }
}

async fn engine() -> Queries<MokaCache, Scanned<OneConnection>> {
    Queries::start(MokaCache::new(), Scanned::new("jobs", OneConnection::default())).await
}

#[tokio::test(start_paused = true)]
async fn announced_work_is_fresh_and_goes_to_its_node_alone() {
    let queries = engine().await;
    assert!(queries.node_queries(device(7)).await.unwrap().is_empty());

    queries.store().jobs.push(device(7), 1);
    queries.invalidate(&[device(7)]).await;
    assert!(queries.node_queries(("other".to_owned(), 7)).await.unwrap().is_empty());
    assert_eq!(queries.node_queries(device(7)).await.unwrap(), [1]);
}

#[tokio::test(start_paused = true)]
async fn unannounced_work_is_bounded_on_every_page_of_a_list_with_duplicates() {
    let store = Scanned::new("jobs", OneConnection::default());
    let queries = Queries::builder(MokaCache::new(), store).page_size(4).start().await.unwrap();
    for number in 0..10 {
        assert!(queries.node_queries(device(number)).await.unwrap().is_empty());
        (0..3).for_each(|job| queries.store().jobs.push(device(number), job));
    }

    sleep(MAX_STALENESS).await;
    assert!(!queries.health().repair_overdue());
    for number in 0..10 {
        assert_eq!(queries.node_queries(device(number)).await.unwrap(), [0, 1, 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_gets_unannounced_work_within_the_bound() {
    let queries = engine().await;
    let write = async {
        sleep(Duration::from_secs(60)).await;
        queries.store().jobs.push(device(7), 1);
        Instant::now()
    };
    let (work, written) = tokio::join!(queries.wait_for_work(device(7), Duration::MAX), write);
    assert_eq!(work.unwrap(), [1]);
    assert!(written.elapsed() <= MAX_STALENESS);
}

#[tokio::test(start_paused = true)]
async fn an_idle_fleet_is_cheap_beside_a_list_of_many_pages() {
    let store = Scanned::new("jobs", OneConnection::default());
    let queries = Queries::builder(MokaCache::new(), store).page_size(10).start().await.unwrap();
    let jobs = &queries.store().jobs;
    (0..30).for_each(|number| jobs.push(("busy".to_owned(), number), 1));
    let poll_all = async || {
        for number in 0..200 {
            assert!(queries.node_queries(device(number)).await.unwrap().is_empty());
        }
    };
    poll_all().await;

    *queries.store().statements.lock().await = 0;
    for _ in 0..6 {
        poll_all().await;
        sleep(Duration::from_secs(10)).await;
    }
    let statements = *queries.store().statements.lock().await;
    assert!(statements <= 50, "{statements} statements in a minute");
}

/// The connection serves 100 check-ins a second, and 1,000 wait for it at all times.
#[tokio::test(start_paused = true)]
async fn a_crowd_on_one_connection_does_not_hold_up_repair() {
    let queries = engine().await;
    queries.store().jobs.push(device(7), 1);
    let end = Instant::now() + 6 * MAX_STALENESS;
    let check_ins = join_all((0..1_000).map(|_| async {
        while Instant::now() < end {
            _ = queries.node_queries(device(7)).await;
        }
    }));
    let watch = async {
        while Instant::now() < end {
            sleep(Duration::from_millis(100)).await;
            assert!(!queries.health().repair_overdue());
        }
    };
    tokio::join!(check_ins, watch);
}

#[tokio::test(start_paused = true)]
async fn the_clients_own_error_reaches_the_caller_and_is_not_cached() {
    let queries = engine().await;
    let jobs = &queries.store().jobs;
    jobs.push(device(7), 1);
    jobs.set_failing(true);

    let error = queries.node_queries(device(7)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Database);
    let cause = error.cause().downcast_ref::<io::Error>().unwrap();
    assert_eq!(cause.kind(), io::ErrorKind::ConnectionReset);

    jobs.set_failing(false);
    assert_eq!(queries.node_queries(device(7)).await.unwrap(), [1]);
}

#[tokio::test]
async fn an_error_of_ours_keeps_its_kind() {
    let mut store = MockScanWork::<u8, ()>::new();
    store.expect_pending().returning(|_| Err(Error::new(ErrorKind::Timeout, "too slow")));
    let queries = Queries::without_repair(MokaCache::new(), Scanned::new("jobs", store));
    let error = queries.node_queries(7).await.unwrap_err();
    assert_eq!(error.to_string(), "the database timed out: too slow");
}

#[tokio::test]
async fn stores_on_one_cache_share_markers_only_under_one_name() {
    let cache = Arc::new(MokaCache::new());
    let engine = |name, jobs: &MemoryWork<u8, u8>| {
        Queries::without_repair(Arc::clone(&cache), Scanned::new(name, jobs.clone()))
    };
    let (commands, updates) = (MemoryWork::new(), MemoryWork::new());
    let reader = engine("commands", &commands);
    assert!(reader.node_queries(7).await.unwrap().is_empty());

    updates.push(7, 1);
    assert_eq!(engine("updates", &updates).node_queries(7).await.unwrap(), [1]);

    commands.push(7, 2);
    assert!(reader.node_queries(7).await.unwrap().is_empty(), "the marker answers");
    engine("commands", &commands).invalidate(&[7]).await;
    assert_eq!(reader.node_queries(7).await.unwrap(), [2]);
}
