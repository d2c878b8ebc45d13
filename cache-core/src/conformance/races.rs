//! Calls that overlap on real threads must end as if one had come first.

use std::{
    hint::spin_loop,
    panic::resume_unwind,
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering},
    },
    time::{Duration, Instant},
};

use tokio::{
    runtime::Handle,
    task::{JoinSet, spawn_blocking, yield_now},
};

use super::probe::{LONG, NODE, Probe};

/// A fixed number of rounds, and then as many as a quick backend has time for.
pub(super) fn rounds() -> impl Iterator<Item = u32> {
    let began = Instant::now();
    (0..).take_while(move |&round| round < 200 || began.elapsed() < Duration::from_millis(250))
}

/// Starts two calls together, each on a thread of its own. The head start varies by round.
pub(super) async fn race<A: Send + 'static, B: Send + 'static>(
    cache: &Probe,
    round: u32,
    first: impl AsyncFnOnce(Probe) -> A + Send + 'static,
    second: impl AsyncFnOnce(Probe) -> B + Send + 'static,
) -> (A, B) {
    let ready = Arc::new(AtomicU8::new(0));
    let first = when_both_are_ready(cache, &ready, round % 61, first);
    let second = when_both_are_ready(cache, &ready, round % 59, second);
    (first.await, second.await)
}

/// Starts the thread at once, not when the future is awaited.
fn when_both_are_ready<T: Send + 'static>(
    cache: &Probe,
    ready: &Arc<AtomicU8>,
    delay: u32,
    call: impl AsyncFnOnce(Probe) -> T + Send + 'static,
) -> impl Future<Output = T> {
    // Waking a thread takes longer than an in-process call, so this spins. On a busy machine the
    // other thread may have no core, so it does not spin for long.
    const LONGEST_SPIN: Duration = Duration::from_micros(200);

    let cache = cache.clone();
    let ready = Arc::clone(ready);
    let thread = spawn_blocking(move || {
        Handle::current().block_on(async {
            let began = Instant::now();
            ready.fetch_add(1, Ordering::SeqCst);
            while ready.load(Ordering::SeqCst) < 2 && began.elapsed() < LONGEST_SPIN {
                spin_loop();
            }
            (0..delay).for_each(|_| spin_loop());
            call(cache).await
        })
    });
    async { thread.await.unwrap_or_else(|failure| resume_unwind(failure.into_panic())) }
}

/// The race that leases exist for. Either the fill is refused, or its marker is deleted.
pub(super) async fn an_invalidation_that_races_a_fill_leaves_no_marker(cache: &Probe) {
    for round in rounds() {
        let lease = cache.lease(NODE, LONG).await;
        let fill = async move |cache: Probe| cache.fill(NODE, lease, LONG).await;
        let invalidate = async |cache: Probe| cache.invalidate_many(&[NODE]).await;
        race(cache, round, fill, invalidate).await;
        cache.expect_miss(NODE, "after an invalidation raced its fill").await;
    }
}

pub(super) async fn a_lease_that_races_a_fill_replaces_it(cache: &Probe) {
    for round in rounds() {
        let old = cache.lease(NODE, LONG).await;
        let fill = async move |cache: Probe| cache.fill(NODE, old, LONG).await;
        let lease = async |cache: Probe| cache.lease(NODE, LONG).await;
        let (_, new) = race(cache, round, fill, lease).await;
        cache.expect_miss(NODE, "after a new lease raced its fill").await;
        cache.expect_accepted(NODE, new, LONG).await;
    }
}

pub(super) async fn one_of_two_racing_fills_wins(cache: &Probe) {
    for round in rounds() {
        let lease = cache.lease(NODE, LONG).await;
        let fill = async move |cache: Probe| cache.fill(NODE, lease, LONG).await;
        let (first, second) = race(cache, round, fill, fill).await;
        assert!(!(first && second), "two racing fills both used one lease");
        assert_eq!(first || second, cache.retains, "two racing fills were both refused");
    }
}

pub(super) async fn one_of_two_racing_leases_wins(cache: &Probe) {
    for round in rounds() {
        let lease = async |cache: Probe| cache.lease(NODE, LONG).await;
        let (first, second) = race(cache, round, lease, lease).await;
        assert_ne!(first, second, "two racing leases had one token");
        let first = cache.fill(NODE, first, LONG).await;
        let second = cache.fill(NODE, second, LONG).await;
        assert!(!(first && second), "two racing leases were both accepted");
        assert_eq!(first || second, cache.retains, "two racing leases were both refused");
    }
}

/// Other reads of the node are always under way. A read that joins one gets an older answer.
pub(super) async fn a_read_sees_every_earlier_invalidation(cache: &Probe) {
    let mut readers = JoinSet::<()>::new();
    for cache in [cache.clone(), cache.clone()] {
        readers.spawn(async move {
            loop {
                cache.read(NODE).await;
                yield_now().await;
            }
        });
    }
    for _ in rounds() {
        cache.mark(NODE, LONG).await;
        // Lets a reader see the marker.
        cache.read(NODE).await;
        let invalidate_and_read = async {
            cache.invalidate_many(&[NODE]).await;
            cache.expect_miss(NODE, "by a read that began after its invalidation").await;
        };
        // This one is under way however the readers are scheduled.
        tokio::join!(biased; cache.read(NODE), invalidate_and_read);
    }
    assert!(readers.try_join_next().is_none(), "a concurrent read failed");
    readers.shutdown().await;
}
