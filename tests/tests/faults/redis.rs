//! Two engines that share a real Redis, with check-ins and creates running while it breaks.
//!
//! Each test runs with and without near caches.

mod defaults;
mod migration;
mod outages;
mod rollbacks;

use std::{convert::identity, thread, time::Duration};

use dispatch_cache_redis::{RedisCache, RedisCacheBuilder};
use dispatch_histories::{
    checker::{Evidence, Fault, History},
    instance::{Instance, Query},
};
use dispatch_queries::{NodeId, SqlStore};
use dispatch_tests::servers::Redis;
use tempfile::TempDir;
use tokio::{runtime::Runtime, time::timeout};

use crate::workload::{BOUNDS, Workload};

/// The hash tag keeps a Cluster's keys in one slot, so that a test knows which primary to harm.
const PREFIX: &str = "{faults}";

/// Only a call that hangs takes this long.
const PATIENCE: Duration = Duration::from_secs(60);

fn key(node: NodeId) -> String {
    format!("{PREFIX}:{node}")
}

fn has_marker(redis: &Redis, node: NodeId) -> bool {
    redis.run::<Option<String>>(&format!("GET {}", key(node))).as_deref() == Some("1")
}

/// The one among a Cluster's primaries that has the keys.
fn owner(primaries: &[Redis]) -> &Redis {
    let answers = |primary: &&Redis| primary.try_run::<()>(&format!("GET {PREFIX}")).is_ok();
    primaries.iter().find(answers).unwrap()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mode {
    Plain,
    Near,
}

impl Mode {
    fn cache_at(self, url: &str) -> RedisCacheBuilder {
        RedisCache::builder(url).prefix(PREFIX).near_cache(self == Self::Near)
    }
}

/// Makes a test of each async function. It mostly waits, so it runs in both modes at once.
macro_rules! in_both_modes {
    ($($test:ident),+ $(,)?) => {
        mod in_both_modes {$(
            #[test]
            #[ignore = "needs Redis: run tests/run"]
            fn $test() {
                crate::redis::run_in_both_modes(super::$test);
            }
        )+}
    };
}
use in_both_modes;

fn run_in_both_modes(test: impl AsyncFn(Mode) + Sync) {
    thread::scope(|scope| {
        for mode in [Mode::Plain, Mode::Near] {
            let test = &test;
            let run = move || Runtime::new().unwrap().block_on(test(mode));
            thread::Builder::new().name(format!("{mode:?}")).spawn_scoped(scope, run).unwrap();
        }
    });
}

struct Scene {
    workload: Workload,
    instances: Vec<Instance>,
    history: History,
    _database: TempDir,
}

impl Scene {
    async fn start(mode: Mode, url: &str) -> Self {
        Self::start_with([mode.cache_at(url), mode.cache_at(url)]).await
    }

    async fn start_with(caches: [RedisCacheBuilder; 2]) -> Self {
        let (history, database) = (History::new(BOUNDS), tempfile::tempdir().unwrap());
        let url = format!("sqlite://{}/db", database.path().display());
        let mut instances = Vec::new();
        for cache in caches {
            let cache = cache.connect().await.unwrap();
            let store = SqlStore::connect(&url).await.unwrap();
            instances.push(Instance::start(&history, "redis", cache, store, identity).await);
        }
        let workload = Workload::start(&history, &instances).await;
        Self { workload, instances, history, _database: database }
    }

    /// Makes a fault that ends with Redis back, after which the engines have a deadline.
    async fn fault<T>(&self, fault: Fault, making: impl Future<Output = T>) -> T {
        let output = self.workload.fault(fault, making).await;
        // A sweep of this fleet takes milliseconds, so it adds nothing to the 10 s.
        let recovery = timeout(Duration::from_secs(10), self.workload.recovery()).await;
        recovery.expect("markers to be stored and believed again");
        output
    }

    /// Checks in through each engine, without answering, and expects the query.
    async fn expect_delivery(&self, node: NodeId, query: Query) {
        for instance in &self.instances {
            let answer = timeout(PATIENCE, instance.check_in(node)).await;
            assert_eq!(answer.expect("a check-in to end").unwrap().queries, [query]);
        }
    }

    async fn finish(self) -> Evidence {
        self.workload.finish().await
    }
}
