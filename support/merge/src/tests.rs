use std::time::Duration;

use tokio::{
    task::JoinHandle,
    time::{Instant, sleep},
};

use super::*;

const ROUND_TRIP: Duration = Duration::from_millis(10);
const FAILS: u32 = 13;
const PANICS: u32 = 666;

/// Replies to each request with all the requests of its round trip.
struct Echo<const INLINE: bool>;

impl<const INLINE: bool> RoundTrip for Echo<INLINE> {
    type Request = u32;
    type Reply = Vec<u32>;
    type Error = &'static str;
    const INLINE: bool = INLINE;

    async fn run(&self, requests: Vec<u32>) -> Result<Vec<Vec<u32>>, &'static str> {
        sleep(ROUND_TRIP).await;
        assert!(!requests.contains(&PANICS));
        if requests.contains(&FAILS) {
            Err("failed")
        } else {
            Ok(vec![requests.clone(); requests.len()])
        }
    }

    fn overloaded(&self) -> &'static str {
        "overloaded"
    }
}

type Call = JoinHandle<Result<Vec<u32>, &'static str>>;

/// Makes the calls in order, all during the first one's round trip.
async fn calls<const INLINE: bool, const N: usize>(requests: [u32; N]) -> [Call; N] {
    let merger = Merger::new(Echo::<INLINE>, Limits { lanes: 1, merged: 2, queued: 3 });
    let mut calls = Vec::new();
    for request in requests {
        let merger = merger.clone();
        calls.push(tokio::spawn(async move { merger.call(request).await }));
        sleep(Duration::from_millis(1)).await;
    }
    calls.try_into().unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_lone_caller_waits_for_its_round_trip_alone() {
    let start = Instant::now();
    let [inline] = calls::<true, 1>([1]).await;
    assert_eq!(inline.await.unwrap(), Ok(vec![1]));
    let [spawned] = calls::<false, 1>([1]).await;
    assert_eq!(spawned.await.unwrap(), Ok(vec![1]));
    assert_eq!(start.elapsed(), 2 * ROUND_TRIP);
}

#[tokio::test(start_paused = true)]
async fn later_callers_share_later_round_trips_within_the_limits() {
    for calls in [calls::<true, 5>([1, 2, 3, 4, 5]).await, calls::<false, 5>([1, 2, 3, 4, 5]).await]
    {
        let expected =
            [Ok(vec![1]), Ok(vec![2, 3]), Ok(vec![2, 3]), Ok(vec![4]), Err("overloaded")];
        for (call, expected) in calls.into_iter().zip(expected) {
            assert_eq!(call.await.unwrap(), expected);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_reaches_the_callers_of_its_round_trip_only() {
    let [_, failing, beside, later] = calls::<false, 4>([1, FAILS, 3, 4]).await;
    assert_eq!(failing.await.unwrap(), Err("failed"));
    assert_eq!(beside.await.unwrap(), Err("failed"));
    assert_eq!(later.await.unwrap(), Ok(vec![4]));
}

#[tokio::test(start_paused = true)]
async fn callers_that_leave_hold_nobody_up() {
    let [inline, queued, stays] = calls::<true, 3>([1, 2, 3]).await;
    queued.abort();
    inline.abort();
    assert_eq!(stays.await.unwrap(), Ok(vec![3]));
}

#[tokio::test(start_paused = true)]
async fn a_panic_does_not_strand_the_queue() {
    let [panics, later] = calls::<false, 2>([PANICS, 2]).await;
    assert_eq!(panics.await.unwrap(), Err("overloaded"));
    assert_eq!(later.await.unwrap(), Ok(vec![2]));
}
