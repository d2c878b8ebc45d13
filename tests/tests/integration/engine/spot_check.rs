//! The engine notices a store whose scan leaves out work, and no other. All on paused time, at the
//! default settings.

use std::{collections::BTreeSet, time::Duration};

use dispatch_cache_moka::MokaCache;
use dispatch_queries::{DispatchCache, NodeId, Queries, defaults};
use metrics_util::debugging::DebuggingRecorder;
use tokio::time::{Instant, sleep};

use super::{
    jobs::{Job, Jobs},
    telemetry::take_metrics,
};
use crate::log::Log;

const WRONG_MARKERS: &str = "dispatch_wrong_markers_total";
const WARNING: &str = "WARN the store's scan leaves out a node that has work";
const FLEET: i64 = 10_000;
const SECOND: Duration = Duration::from_secs(1);

type Engine = Queries<MokaCache, Jobs>;

/// Checks in, and finishes any job that this brings. Returns whether there was one.
async fn serve(engine: &Engine, node: i64) -> bool {
    let got_work = !engine.node_queries(NodeId::new(node)).await.unwrap().is_empty();
    if got_work {
        engine.store().finish(node);
    }
    got_work
}

/// Each node checks in once a minute, as osquery does.
async fn poll_for(minutes: u32, fleet: i64, engine: &Engine) {
    for second in (0..minutes).flat_map(|_| 0..60) {
        sleep(SECOND).await;
        for node in (second..fleet).step_by(60) {
            serve(engine, node).await;
        }
    }
}

/// Gives one node in twenty such a job, and expects all signs of that within ten minutes.
async fn expect_noticed_and_delivered(job: impl FnOnce(&Jobs) -> Job) {
    fastrand::seed(1);
    let log = Log::capture();
    let recorder = DebuggingRecorder::new();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let engine = Queries::start(MokaCache::new(), Jobs::default()).await;
    poll_for(1, FLEET, &engine).await;

    engine.store().insert((0..FLEET).step_by(20), job(engine.store()));
    for _ in 0..10 {
        if !engine.health().markers_wrong() {
            assert_eq!(engine.store().waiting(), 500, "the slip hides the work");
            poll_for(1, FLEET, &engine).await;
        }
    }
    assert!(engine.health().markers_wrong());
    assert!(take_metrics(&recorder)[WRONG_MARKERS] > 0);

    poll_for(1, FLEET, &engine).await;
    assert_eq!(engine.store().waiting(), 0);
    log.expect(&[WARNING]);
    let text = log.text();
    let (_, node) = text.split_once("node=").unwrap();
    assert_eq!(node.trim().parse::<i64>().unwrap() % 20, 0);
    sleep(11 * defaults::HEAL_WITHIN).await;
    assert!(!engine.health().markers_wrong());
}

#[tokio::test(start_paused = true)]
async fn a_writer_that_does_not_raise_the_counter_is_noticed_and_its_work_arrives() {
    expect_noticed_and_delivered(|_| Job { revision: 0, unlisted: false }).await;
}

#[tokio::test(start_paused = true)]
async fn a_scan_whose_condition_differs_is_noticed_and_the_work_arrives() {
    expect_noticed_and_delivered(|jobs| Job { revision: jobs.next_revision(), unlisted: true })
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_waiter_gets_work_that_no_scan_lists_and_the_alarm_stands_while_that_remains() {
    let engine = Queries::start(MokaCache::new(), Jobs::default()).await;
    serve(&engine, 7).await;
    engine.store().insert([7], Job { revision: 0, unlisted: true });
    let inserted = Instant::now();
    assert_eq!(engine.wait_for_work(NodeId::new(7), 3600 * SECOND).await.unwrap(), [()]);
    assert!(inserted.elapsed() < 2 * defaults::HEAL_WITHIN);
    sleep(30 * defaults::HEAL_WITHIN).await;
    assert!(engine.health().markers_wrong());
}

#[tokio::test(start_paused = true)]
async fn work_under_a_revision_that_was_already_seen_is_healed_and_so_is_no_alarm() {
    let engine = Queries::start(MokaCache::new(), Jobs::default()).await;
    let revision = engine.store().next_revision();
    poll_for(1, 100, &engine).await;
    for _ in 0..10 {
        engine.store().insert([7], Job { revision, unlisted: false });
        sleep(defaults::HEAL_WITHIN / 2 + SECOND).await;
        assert!(serve(&engine, 7).await);
        poll_for(1, 100, &engine).await;
        assert!(!engine.health().markers_wrong());
    }
}

/// Markers hide work all the time here, and never for longer than the promises allow.
#[tokio::test(start_paused = true)]
async fn busy_nodes_lost_invalidations_and_rollbacks_raise_no_alarm() {
    const BUSY: i64 = 4;
    /// It polls, and never finishes its job.
    const STUCK: NodeId = NodeId::new(BUSY);
    for seed in 0..8 {
        fastrand::seed(seed);
        let (jobs, cache) = (Jobs::default(), MokaCache::new());
        let other_cache = if seed % 2 == 0 { cache.clone() } else { MokaCache::new() };
        let engines = [
            Queries::start(cache.clone(), jobs.clone()).await,
            Queries::start(other_cache, jobs.clone()).await,
        ];
        jobs.create([STUCK.get()]);
        let mut hidden = BTreeSet::new();
        for second in 0..1_200 {
            sleep(SECOND).await;
            if second % 400 == 100 {
                let lease = cache.lease(STUCK, SECOND).await.unwrap();
                cache.set_no_pending_queries(STUCK, lease, defaults::MARKER_TTL).await.unwrap();
            }
            let stuck = engines[0].node_queries(STUCK).await.unwrap();
            assert!(second < 5 || stuck == [()]);
            for node in 0..BUSY {
                // The second engine does the work and stores the marker, so the first sees only
                // hits, and work whenever it looks.
                if serve(&engines[1], node).await || second == 0 {
                    serve(&engines[1], node).await;
                    engines[0].node_queries(NodeId::new(node)).await.unwrap();
                    jobs.create([node]);
                } else {
                    hidden.insert(node);
                }
            }
            assert!(engines.iter().all(|engine| !engine.health().markers_wrong()), "seed {seed}");
        }
        assert_eq!(hidden.len() as i64, BUSY);
    }
}

/// Nobody announces it, and it is there half of the time: often for a read, and not for a scan.
#[tokio::test(start_paused = true)]
async fn work_that_comes_and_goes_raises_no_alarm() {
    fastrand::seed(1);
    let engine = Queries::start(MokaCache::new(), Jobs::default()).await;
    for _ in 0..20_000 {
        engine.node_queries(NodeId::new(7)).await.unwrap();
        engine.store().create([7]);
        sleep(SECOND.mul_f64(fastrand::f64())).await;
        engine.store().finish(7);
        sleep(SECOND.mul_f64(fastrand::f64())).await;
        assert!(!engine.health().markers_wrong());
    }
}
