//! The suite on each topology: open to anyone, and over TLS with only the documented permissions.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use dispatch_cache_core::conformance::{Subject, suite};
use dispatch_cache_redis::RedisCacheBuilder;
use dispatch_tests::servers::{
    Redis, Sentinel,
    Transport::{Plain, Tls},
    ca_pem,
};

use super::{
    documented_acl, logged_in, patient,
    topology::{Servers, Topology},
};

macro_rules! suite_on {
    ($name:ident, $shared:ident, $start:expr, $builder:expr) => {
        static $shared: LazyLock<Servers> = LazyLock::new(|| $start);

        suite!(
            #[ignore = "needs Redis: run tests/run"]
            $name,
            subject($builder($shared.url())),
            two_handles: two_handles($builder($shared.url())),
            outages: async {
                let own = $start;
                let subject = subject($builder(own.url())).await;
                subject.outage(async move { own.primaries().into_iter().for_each(Redis::kill) })
            },
        );
    };
}

suite_on!(single, SINGLE, Topology::Single.start(Plain, ""), open);
suite_on!(sentinel, SENTINEL, Topology::Sentinel.start(Plain, ""), open);
suite_on!(cluster, CLUSTER, Topology::Cluster.start(Plain, ""), open);

suite_on!(secure_single, SECURE_SINGLE, Topology::Single.start(Tls, &only("dispatch")), |url| {
    secure(url, "/3")
});
suite_on!(
    secure_sentinel,
    SECURE_SENTINEL,
    Servers::Sentinel(Sentinel::start_on(Tls, &only("dispatch"), &only("finder")).into()),
    |url| secure(url, "/3?sentinel_username=finder&sentinel_password=SENTINEL_PASSWORD")
);
suite_on!(secure_cluster, SECURE_CLUSTER, Topology::Cluster.start(Tls, &only("dispatch")), |url| {
    secure(url, "")
});

/// The suite with the near cache. Its races are mostly the writer's wait, so each case runs on the
/// three topologies at once.
mod near {
    use std::thread;

    use dispatch_cache_core::{__cache_cases, conformance::run};
    use tokio::time::sleep;

    use super::*;

    macro_rules! cases {
        ($subject:ident $($group:ident::$case:ident)+) => {$(
            #[test]
            #[ignore = "needs Redis: run tests/run"]
            fn $case() {
                thread::scope(|scope| {
                    for (name, topology, shared) in [
                        ("single", Topology::Single, &SINGLE),
                        ("sentinel", Topology::Sentinel, &SENTINEL),
                        ("cluster", Topology::Cluster, &CLUSTER),
                    ] {
                        let case = move || run(stringify!($case), $subject(topology, shared));
                        thread::Builder::new().name(name.into()).spawn_scoped(scope, case).unwrap();
                    }
                });
            }
        )+};
    }

    __cache_cases!(required, cases { on_shared_servers });
    __cache_cases!(two_handles, cases { on_shared_servers });
    __cache_cases!(outages, cases { on_own_servers });

    async fn on_shared_servers(_: Topology, shared: &LazyLock<Servers>) -> Subject {
        two_handles(open(shared.url()).near_cache(true)).await
    }

    async fn on_own_servers(topology: Topology, _: &LazyLock<Servers>) -> Subject {
        let own = topology.start(Plain, "");
        subject(open(own.url()).near_cache(true)).await.outage(async move {
            own.primaries().into_iter().for_each(Redis::kill);
            // The copy answers until the trust is over.
            sleep(Duration::from_millis(10)).await;
        })
    }
}

fn only(user: &str) -> String {
    format!("user default off\n{}", documented_acl(user))
}

/// A builder with a prefix that no other case has.
fn open(url: String) -> RedisCacheBuilder {
    static CASES: AtomicU32 = AtomicU32::new(0);
    patient(&url).prefix(format!("osctrl:tls:query-dispatch:case-{}", CASES.fetch_add(1, Relaxed)))
}

fn secure(url: String, ending: &str) -> RedisCacheBuilder {
    open(logged_in(&url, "dispatch:PASSWORD") + ending).ca_pem(ca_pem())
}

async fn subject(builder: RedisCacheBuilder) -> Subject {
    Subject::retaining(builder.connect().await.unwrap(), Duration::from_millis(3))
}

async fn two_handles(builder: RedisCacheBuilder) -> Subject {
    subject(builder.clone()).await.second_handle(builder.connect().await.unwrap())
}
