//! One test for each rule, on paused time, with a server whose every push the test decides on.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

use futures_util::{FutureExt, future::join_all};
use tokio::{
    join,
    time::{sleep, timeout},
};

use tokio::time::Instant;

use super::*;
use crate::error::unavailable;

const NODE: NodeId = NodeId::new(7);
const HOUR: Duration = Duration::from_secs(3600);

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Has a marker for every node, or for none. It pushes nothing by itself.
struct Scripted {
    /// The connection that answers.
    feed: Mutex<Arc<Feed>>,
    marked_until: Mutex<Instant>,
    /// How long a delete takes to arrive, and any other command's reply.
    delay: Duration,
    is_down: AtomicBool,
    commands: AtomicUsize,
}

impl Scripted {
    fn feed(&self) -> Arc<Feed> {
        Arc::clone(&self.feed.lock().unwrap())
    }

    fn unmark(&self) {
        *self.marked_until.lock().unwrap() = Instant::now();
    }

    fn time_left(&self) -> Duration {
        *self.marked_until.lock().unwrap() - Instant::now()
    }

    async fn reply<T>(&self, reply: T) -> Result<T, CacheError> {
        self.commands.fetch_add(1, SeqCst);
        sleep(self.delay).await;
        if self.is_down.load(SeqCst) { Err(unavailable("down")) } else { Ok(reply) }
    }
}

impl Server for Scripted {
    async fn read(&self, _: NodeId) -> Result<Reading, CacheError> {
        let reading = match self.time_left() {
            Duration::ZERO => Reading::Miss,
            time_left => Reading::Tracked { time_left, validity: self.feed().validity() },
        };
        self.reply(reading).await
    }

    async fn ping(&self, _: NodeId) -> Option<Arc<Validity>> {
        self.reply(self.feed().validity()).await.ok()
    }

    async fn lease(&self, _: NodeId, _: Duration) -> Result<(Lease, bool), CacheError> {
        let was_marked = !self.time_left().is_zero();
        self.unmark();
        self.reply((Lease::unique(), was_marked)).await
    }

    async fn delete(&self, _: &[NodeId]) -> Result<(), CacheError> {
        self.reply(()).await.map(|()| self.unmark())
    }
}

type Cache = NearCache<Scripted>;

fn empty(delay: Duration, ttl: Duration) -> Cache {
    let markers = Arc::default();
    let server = Scripted {
        feed: Mutex::new(Feed::new(&markers).into()),
        marked_until: Mutex::new(Instant::now() + ttl),
        delay,
        is_down: false.into(),
        commands: 0.into(),
    };
    NearCache::new(server.into(), markers)
}

async fn with_a_copy(delay: Duration) -> Cache {
    let cache = empty(delay, HOUR);
    assert!(read(&cache).await);
    cache
}

async fn read(cache: &Cache) -> bool {
    cache.has_marker(NODE).await.unwrap()
}

fn is_believed(cache: &Cache) -> bool {
    cache.has_marker(NODE).now_or_never().is_some_and(Result::unwrap)
}

fn has_copy(cache: &Cache) -> bool {
    !matches!(cache.markers.find(NODE, cache.markers.now()), Found::Nothing)
}

async fn time_of<T>(call: impl Future<Output = Result<T, CacheError>>) -> Duration {
    let began = Instant::now();
    call.await.unwrap();
    began.elapsed()
}

#[tokio::test(start_paused = true)]
async fn validity_lasts_ten_milliseconds_from_the_sending_of_a_read() {
    for (wait, expected) in [(ms(5), true), (ms(6), false)] {
        let cache = with_a_copy(ms(4)).await;
        sleep(wait).await;
        assert_eq!(is_believed(&cache), expected, "{wait:?} after the reply");
    }
}

#[tokio::test(start_paused = true)]
async fn validity_lasts_ten_milliseconds_from_the_sending_of_a_renewal() {
    for (wait, expected) in [(ms(5), true), (ms(6), false)] {
        let cache = with_a_copy(ms(4)).await;
        sleep(ms(100)).await;
        assert!(read(&cache).await);
        sleep(wait).await;
        assert_eq!(is_believed(&cache), expected, "{wait:?} after the reply");
    }
}

#[tokio::test(start_paused = true)]
async fn a_renewal_that_fails_vouches_for_nothing() {
    let cache = with_a_copy(ms(1)).await;
    cache.server.is_down.store(true, SeqCst);
    sleep(VALID_FOR).await;
    for _ in 0..10 {
        assert!(cache.has_marker(NODE).await.is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn a_quiet_cache_sends_nothing_and_a_busy_one_never_waits() {
    let cache = with_a_copy(ms(1)).await;
    sleep(HOUR / 2).await;
    assert_eq!(cache.server.commands.swap(0, SeqCst), 1);
    assert!(read(&cache).await);
    for _ in 0..1_000 {
        assert!((0..10).all(|_| is_believed(&cache)));
        sleep(ms(1)).await;
    }
    assert_eq!(cache.server.commands.load(SeqCst), 201);
}

#[tokio::test(start_paused = true)]
async fn callers_share_renewals_from_a_server_too_distant_to_be_valid() {
    let cache = with_a_copy(ms(30)).await;
    let caller = async |index: u64| {
        sleep(ms(index / 10)).await;
        assert!(time_of(cache.has_marker(NODE)).await <= ms(30));
    };
    join_all((0..1_000).map(caller)).await;
    assert_eq!(cache.server.commands.load(SeqCst), 1 + 20);
}

#[tokio::test(start_paused = true)]
async fn a_renewal_outlives_the_caller_that_began_it() {
    let cache = with_a_copy(ms(4)).await;
    sleep(VALID_FOR).await;
    assert!(timeout(ms(1), read(&cache)).await.is_err());
    assert_eq!(time_of(cache.has_marker(NODE)).await, ms(3));
}

#[tokio::test(start_paused = true)]
async fn a_push_that_comes_ahead_of_a_renewal_is_heeded() {
    let cache = with_a_copy(ms(4)).await;
    sleep(VALID_FOR).await;
    cache.server.unmark();
    let push = sleep(ms(2)).map(|()| cache.server.feed().changed(NODE));
    assert!(!join!(read(&cache), push).0);
}

/// The server reads the marker and then loses it. The push is applied before the reader's task
/// gets to the reply.
#[tokio::test(start_paused = true)]
async fn a_reply_that_a_push_has_overtaken_is_not_kept() {
    let pushes: [fn(&Feed); 2] = [|feed| feed.changed(NODE), Feed::flushed];
    for push in pushes {
        let cache = empty(ms(2), HOUR);
        let overtake = sleep(ms(1)).map(|()| push(&cache.server.feed()));
        assert!(join!(read(&cache), overtake).0);
        assert!(!has_copy(&cache));
    }
}

#[tokio::test(start_paused = true)]
async fn a_flush_or_the_end_of_its_connection_takes_a_copy_and_spares_another_primarys() {
    let ends: [fn(Arc<Feed>); 2] = [|feed| (feed.flushed(), std::mem::forget(feed)).0, drop];
    for end in ends {
        let cache = with_a_copy(ms(1)).await;
        end(Feed::new(&cache.markers).into());
        assert!(has_copy(&cache));
        let own = cache.server.feed();
        *cache.server.feed.lock().unwrap() = Feed::new(&cache.markers).into();
        end(own);
        assert!(!has_copy(&cache));
    }
}

/// The old primary has frozen or been demoted, so it pushes nothing, and its connection stays open.
#[tokio::test(start_paused = true)]
async fn one_primary_does_not_vouch_for_anothers_marker() {
    let cache = with_a_copy(ms(1)).await;
    let _old = cache.server.feed();
    *cache.server.feed.lock().unwrap() = Feed::new(&cache.markers).into();
    cache.server.unmark();
    sleep(VALID_FOR).await;
    assert!(!read(&cache).await);
    assert!(!has_copy(&cache));
}

#[tokio::test(start_paused = true)]
async fn a_copy_ends_with_its_marker_though_no_push_says_so() {
    let cache = empty(ms(2), ms(8));
    assert!(read(&cache).await);
    sleep(ms(5)).await;
    assert!(is_believed(&cache));
    sleep(ms(1)).await;
    assert!(!read(&cache).await);
}

#[tokio::test(start_paused = true)]
async fn a_writer_outlasts_the_validity_once_however_many_nodes_it_has() {
    let cache = empty(ms(4), HOUR);
    let nodes: Vec<_> = (0..10_000).map(NodeId::new).collect();
    assert_eq!(time_of(cache.lease(NODE, HOUR)).await, ms(4 + 11), "over a marker");
    assert_eq!(time_of(cache.lease(NODE, HOUR)).await, ms(4), "over a lease");
    assert_eq!(time_of(cache.invalidate(&nodes)).await, ms(4 + 11));
    assert_eq!(time_of(cache.invalidate(&[])).await, ms(0));
}

/// The marker is only ever there while its validity has lapsed, so no look may believe it.
#[test]
fn a_renewal_never_vouches_for_a_marker_that_the_push_ahead_of_it_took() {
    let markers = Markers::default();
    let now = Tick::default();
    let has_ended = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..100_000 {
                let validity = Arc::<Validity>::default();
                let marker = Marker { expires: now.after(HOUR), validity: Arc::clone(&validity) };
                markers.record(NODE, Some(marker), markers.stamp(NODE));
                markers.forget(NODE);
                validity.answered(now);
            }
            has_ended.store(true, SeqCst);
        });
        while !has_ended.load(SeqCst) {
            assert!(matches!(markers.find(NODE, now), Found::Doubted(_) | Found::Nothing));
        }
    });
}
