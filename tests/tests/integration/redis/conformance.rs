//! The suite on each topology: open to anyone, and over TLS with only the documented permissions.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use dispatch_cache_core::conformance::{Subject, suite};
use dispatch_tests::servers::{Cluster, Redis, Sentinel, Transport::Tls, ca_pem};

use super::{documented_acl, logged_in, patient};

macro_rules! suite_on {
    ($name:ident, $kind:ty, $start:expr, $subject:expr) => {
        suite!(
            #[ignore = "needs Redis: run tests/run"]
            $name,
            async {
                static SERVERS: LazyLock<$kind> = LazyLock::new(|| $start);
                $subject(SERVERS.url()).await
            }
        );
    };
}

suite_on!(single, Redis, Redis::start(), subject);
suite_on!(sentinel, Sentinel, Sentinel::start(), subject);
suite_on!(cluster, Cluster, Cluster::start(), subject);

suite_on!(secure_single, Redis, Redis::start_on(Tls, &only("dispatch")), |url| {
    secure_subject(url, "/3")
});
suite_on!(
    secure_sentinel,
    Sentinel,
    Sentinel::start_on(Tls, &only("dispatch"), &only("finder")),
    |url| secure_subject(url, "/3?sentinel_username=finder&sentinel_password=SENTINEL_PASSWORD")
);
suite_on!(secure_cluster, Cluster, Cluster::start_on(Tls, &only("dispatch")), |url| {
    secure_subject(url, "")
});

fn only(user: &str) -> String {
    format!("user default off\n{}", documented_acl(user))
}

async fn secure_subject(url: String, ending: &str) -> Subject {
    subject(logged_in(&url, "dispatch:PASSWORD") + ending).await
}

async fn subject(url: String) -> Subject {
    static CASES: AtomicU32 = AtomicU32::new(0);
    let prefix = format!("osctrl:tls:query-dispatch:case-{}", CASES.fetch_add(1, Relaxed));
    let mut builder = patient(&url).prefix(prefix);
    if url.starts_with("rediss") {
        builder = builder.ca_pem(ca_pem());
    }
    Subject::retaining(builder.connect().await.unwrap(), Duration::from_millis(3))
}
