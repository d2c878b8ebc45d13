//! When entries end.
//!
//! A TTL starts at some moment during the call that sets it. So an entry is late only by the
//! clock that started after the call, and early only by the one that started before it. When a
//! stall leaves a trial in doubt, it is repeated with a longer TTL.

use std::{iter, time::Duration};

use tokio::time::{Instant, sleep, sleep_until};

use super::probe::{LONG, NODE, OTHER, Probe};

/// Allows for a server whose clock ticks in steps.
const CLOCK_SLACK: Duration = Duration::from_millis(25);

/// How long an entry is to last for certain, in one trial after another.
fn lifetimes() -> impl Iterator<Item = Duration> {
    iter::successors(Some(Duration::from_millis(200)), |lifetime| Some(*lifetime * 2))
}

fn short_ttl(cache: &Probe) -> Duration {
    Duration::from_millis(200) + cache.ttl_resolution
}

pub(super) async fn a_marker_expires(cache: &Probe) {
    let ttl = short_ttl(cache);
    cache.mark(NODE, ttl).await;
    cache.mark(OTHER, ttl).await;
    let expired = Instant::now() + ttl + CLOCK_SLACK;
    while Instant::now() < expired {
        cache.read(OTHER).await;
        sleep(ttl / 10).await;
    }
    cache.expect_miss(NODE, "after its TTL").await;
    cache.expect_miss(OTHER, "after its TTL, which reads must not extend").await;

    cache.mark(NODE, LONG).await;
    cache.expect_marked(NODE, "when stored over an expired one").await;
}

pub(super) async fn a_marker_lasts_as_long_as_declared(cache: &Probe) {
    for lifetime in lifetimes() {
        let ttl = lifetime + cache.ttl_resolution;
        let began = Instant::now();
        cache.mark(NODE, ttl).await;
        sleep_until(began + lifetime * 3 / 4).await;
        if cache.read(NODE).await == cache.retains {
            return;
        }
        let age = began.elapsed();
        assert!(cache.retains, "a cache declared a no-op reported a marker");
        assert!(
            age + CLOCK_SLACK >= lifetime,
            "a marker ended earlier than declared: within {age:?}, of a TTL of {ttl:?}"
        );
    }
}

pub(super) async fn a_marker_outlives_its_lease(cache: &Probe) {
    for lifetime in lifetimes() {
        let ttl = lifetime + cache.ttl_resolution;
        let began = Instant::now();
        let lease = cache.lease(NODE, ttl).await;
        if cache.fill(NODE, lease, LONG).await == cache.retains {
            sleep(ttl + CLOCK_SLACK).await;
            return cache.expect_marked(NODE, "after its lease's TTL").await;
        }
        let age = began.elapsed();
        assert!(
            age + CLOCK_SLACK >= lifetime,
            "a lease ended earlier than declared: within {age:?}, of a TTL of {ttl:?}"
        );
    }
}

pub(super) async fn a_lease_expires(cache: &Probe) {
    let ttl = short_ttl(cache);
    cache.mark(OTHER, LONG).await;
    let over_nothing = cache.lease(NODE, ttl).await;
    let over_a_marker = cache.lease(OTHER, ttl).await;
    sleep(ttl + CLOCK_SLACK).await;
    cache.expect_refused(NODE, over_nothing, "after its TTL").await;
    cache.expect_refused(OTHER, over_a_marker, "after its TTL, having replaced a marker").await;
}

/// Rounded down, this TTL is zero, which some servers refuse and others take for "never".
pub(super) async fn the_shortest_ttl_expires(cache: &Probe) {
    let ttl = Duration::from_micros(500);
    let lease = cache.lease(NODE, LONG).await;
    cache.fill(NODE, lease, ttl).await;
    let lease = cache.lease(OTHER, ttl).await;
    sleep(ttl + CLOCK_SLACK).await;
    cache.expect_miss(NODE, "after a TTL of 0.5 ms").await;
    cache.expect_refused(OTHER, lease, "after a TTL of 0.5 ms").await;
}

/// In milliseconds this TTL overflows 32 bits, and some servers take one so long for a date.
pub(super) async fn the_longest_ttl_is_kept(cache: &Probe) {
    let ttl = Duration::from_secs(365 * 24 * 3600);
    let lease = cache.lease(NODE, ttl).await;
    cache.expect_accepted(NODE, lease, ttl).await;
    sleep(CLOCK_SLACK).await;
    cache.expect_marked(NODE, "with a TTL of 365 days").await;
}
