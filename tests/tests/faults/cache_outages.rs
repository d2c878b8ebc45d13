//! What a failing cache costs at the default settings, measured exactly on paused time.

use std::{convert::identity, time::Duration};

use dispatch_histories::{
    checker::{Bounds, Fault, History},
    fakes::{CacheServer, DatabaseServer, Network, Outage, Weather, pause},
    instance::Instance,
};
use dispatch_queries::{NodeId, defaults};
use futures_util::future::join_all;
use tokio::time::Instant;

use crate::workload::warm;

pub(crate) const DEFAULTS: Bounds = Bounds {
    max_staleness: defaults::MAX_STALENESS,
    heal_within: defaults::HEAL_WITHIN,
    cache_budget: defaults::CACHE_BUDGET,
    max_waiting: defaults::MAX_WAITING,
    paused_time: true,
};

/// An engine over a database that answers at once, and the way to its cache.
async fn start() -> (History, Instance, Network) {
    let (history, to_cache) = (History::new(DEFAULTS), Network::default());
    let cache = CacheServer::default().client(&to_cache);
    let store = DatabaseServer::default().client(&Network::default());
    let instance = Instance::start(&history, "cache", cache, store, identity).await;
    (history, instance, to_cache)
}

#[tokio::test(start_paused = true)]
async fn a_miss_waits_for_its_three_cache_calls_or_its_budget_whichever_is_less() {
    for latency in (0..=120).chain([10_000]) {
        let (_, instance, to_cache) = start().await;
        to_cache.set(Weather { latency, ..Weather::default() });
        let began = Instant::now();
        instance.check_in(NodeId::new(7)).await.unwrap();
        assert_eq!(began.elapsed(), Duration::from_millis(3 * latency).min(defaults::CACHE_BUDGET));
    }
}

#[tokio::test(start_paused = true)]
async fn check_ins_that_wait_for_a_slow_cache_do_not_count_as_waiting_for_the_database() {
    let (history, instance, to_cache) = start().await;
    to_cache.set(Weather { latency: 30, ..Weather::default() });
    let fleet = (0..=DEFAULTS.max_waiting as i64).map(NodeId::new);
    history.fault(Fault::Cache, join_all(fleet.map(|node| instance.check_in(node)))).await;
    assert_eq!(history.judge().unwrap().failed, 0);
}

#[tokio::test(start_paused = true)]
async fn no_outage_fails_a_call_and_new_markers_are_believed_at_its_end() {
    for outage in Outage::ALL {
        for seconds in [1, 2, 4, 5, 7, 29, 31, 59, 61, 95, 200] {
            let (history, instance, to_cache) = start().await;
            let [busy, silent, newcomer] = [1, 2, 3].map(NodeId::new);
            warm(&instance, busy).await;

            let make_outage = async {
                to_cache.set_outage(Some(outage));
                instance.create(&[silent]).await.unwrap();
                let end = Instant::now() + Duration::from_secs(seconds);
                while Instant::now() < end {
                    instance.create(&[busy]).await.unwrap();
                    pause(700).await;
                    instance.serve(busy).await.unwrap();
                    assert!(!instance.health().repair_overdue());
                }
                to_cache.set_outage(None);
            };
            history.fault(Fault::Cache, make_outage).await;

            instance.check_in(newcomer).await.unwrap();
            assert!(instance.check_in(newcomer).await.unwrap().hit, "{outage:?} for {seconds} s");
            let evidence = history.judge().unwrap();
            assert!(evidence.lost_invalidations > 0 && evidence.failed == 0, "{evidence:?}");
        }
    }
}
