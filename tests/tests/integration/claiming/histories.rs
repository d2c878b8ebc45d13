//! Seeded histories: two instances, workers that misbehave in every way, and one that does not.

use std::{future::pending, sync::Arc, time::Duration};

use dispatch_cache_moka::MokaCache;
use dispatch_queries::{Error, defaults::MAX_STALENESS};
use fastrand::Rng;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use super::rig::{Claimed, HOUR, Mode, QUEUE, Rig, Store};

const SEEDS: u64 = 200;
const STEPS: usize = 20;

/// Mostly short, so that events meet within one statement, and now and then seconds.
fn some_time(rng: &mut Rng) -> Duration {
    let longest = [3, 30, 300, 3_000][rng.usize(..4)];
    Duration::from_millis(rng.u64(..longest))
}

async fn bad_claim(rig: Rig, mut rng: Rng) -> Claimed {
    match rng.u8(..5) {
        0 => Err(Error::database("deadlock")),
        1 => pending().await,
        2 => rig.claim().await,
        _ => {
            sleep(some_time(&mut rng)).await;
            Ok(None)
        }
    }
}

async fn bad_worker(rig: Rig, mut rng: Rng) {
    loop {
        let wait = some_time(&mut rng) * rng.u32(..20);
        let patience = some_time(&mut rng) * rng.u32(..20);
        let call = rig.queries.claim_work(QUEUE, wait, || bad_claim(rig.clone(), rng.fork()));
        _ = timeout(patience, call).await;
        sleep(Duration::from_millis(1) + some_time(&mut rng)).await;
    }
}

async fn good_worker(rig: Rig, wait: Duration) {
    loop {
        rig.queries.claim_work(QUEUE, wait, || rig.clone().claim()).await.unwrap();
    }
}

async fn history(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let mode = Mode::ALL[rng.usize(..Mode::ALL.len())];
    let cache = Arc::new(MokaCache::new());
    let store = Arc::new(Store::default());
    let rigs = [
        Rig::on(mode, cache.clone(), Arc::clone(&store)).await,
        Rig::on(mode, cache, Arc::clone(&store)).await,
    ];
    let mut workers = JoinSet::new();
    for _ in 0..rng.usize(..12) {
        workers.spawn(bad_worker(rigs[rng.usize(..2)].clone(), rng.fork()));
    }
    let wait = [Duration::from_millis(700), HOUR][rng.usize(..2)];
    workers.spawn(good_worker(rigs[0].clone(), wait));

    // A job's number is its place here.
    let mut submitted = Vec::new();
    let expect_none_left = |submitted: &[Instant]| {
        for job in store.jobs.items(&QUEUE) {
            let age = submitted[job as usize].elapsed();
            assert!(age < MAX_STALENESS, "seed {seed}, {mode:?}: job {job} was left for {age:?}");
        }
    };
    for _ in 0..STEPS {
        for _ in 0..rng.usize(..4) {
            store.jobs.push(QUEUE, submitted.len() as u32);
            submitted.push(Instant::now());
        }
        if let Some(rig) = rigs.get(rng.usize(..3)) {
            rig.queries.invalidate(&[QUEUE]).await;
        }
        sleep(some_time(&mut rng)).await;
        expect_none_left(&submitted);
    }
    sleep(MAX_STALENESS).await;
    expect_none_left(&submitted);
    assert!(workers.try_join_next().is_none(), "seed {seed}: a worker panicked");
}

#[tokio::test(start_paused = true)]
async fn no_job_is_left_for_longer_than_the_bound_while_one_worker_is_sound() {
    for seed in 0..SEEDS {
        history(seed).await;
    }
}
