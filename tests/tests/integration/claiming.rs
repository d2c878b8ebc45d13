//! Pools of workers, on paused time: who gets a turn, how soon, and what that costs.

mod databases;
mod histories;
mod rig;

use std::{future::pending, io, time::Duration};

use dispatch_cache_null::NullCache;
use dispatch_queries::{
    Error, ErrorKind, MemoryStore, NewQuery, NodeId, Outcome, PendingWork, Queries, QueryStore,
    Reported, defaults::MAX_STALENESS,
};
use futures_util::{FutureExt, future::join_all};
use rig::{Claimed, HOUR, Mode, QUEUE, Rig, STATEMENT};
use tokio::{
    task::JoinError,
    time::{Instant, sleep, timeout},
};

const SECOND: Duration = Duration::from_secs(1);
/// The pause before a pool's first check, and a few statements.
const ONE_CHECK: Duration = Duration::from_millis(40);

#[tokio::test(start_paused = true)]
async fn a_job_costs_a_few_statements_however_many_wait() {
    for mode in Mode::ALL {
        let rig = Rig::new(mode).await;
        let mut workers = rig.workers(1_000, HOUR).await;
        for job in 0..20 {
            let before = rig.statements();
            let began = Instant::now();
            rig.submit([job]).await;
            assert_eq!(workers.next().await, job);
            assert!(began.elapsed() <= 2 * STATEMENT, "{mode:?}: {:?}", began.elapsed());
            sleep(SECOND).await;
            let cost = rig.statements() - before;
            assert!(cost <= 9, "{mode:?}: {cost} statements");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn workers_whose_waits_keep_ending_add_nothing_to_that() {
    let rig = Rig::new(Mode::Repair).await;
    let mut workers = rig.workers(1_000, SECOND).await;
    let before = rig.statements();
    sleep(60 * SECOND).await;
    assert!(rig.statements() - before <= 10, "only the engine's spot checks while idle");

    for job in 0..20 {
        let before = rig.statements();
        rig.submit([job]).await;
        assert_eq!(workers.next().await, job);
        sleep(SECOND).await;
        let cost = rig.statements() - before;
        assert!(cost <= 9, "{cost} statements");
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_ramps_up_in_parallel() {
    let rig = Rig::new(Mode::Repair).await;
    let mut workers = rig.workers(1_000, HOUR).await;
    let before = rig.statements();
    let began = Instant::now();
    rig.submit(0..10_000).await;

    let mut jobs = Vec::new();
    while jobs.len() < 10_000 {
        jobs.push(workers.next().await);
    }
    assert!(began.elapsed() <= 24 * STATEMENT, "{:?}", began.elapsed());
    jobs.sort_unstable();
    assert!(jobs.into_iter().eq(0..10_000));
    sleep(MAX_STALENESS).await;
    assert!(rig.statements() - before <= 11_100, "each worker may come up empty once");
}

/// Each worker takes one job and is gone, as it is when jobs are long.
#[tokio::test(start_paused = true)]
async fn a_burst_doubles_the_claimers_though_none_comes_back() {
    let rig = Rig::new(Mode::Repair).await;
    let mut calls = Vec::new();
    for _ in 0..256 {
        calls.push(rig.spawn(Rig::claim).await);
    }
    let began = Instant::now();
    rig.submit(0..256).await;
    for call in calls {
        assert!(call.await.unwrap().unwrap().is_some());
    }
    assert!(began.elapsed() <= 9 * STATEMENT, "{:?}", began.elapsed());
}

/// The job comes before the new pool's task has run, and a marker says that there is none.
#[tokio::test(start_paused = true)]
async fn a_job_that_comes_as_the_first_worker_joins_is_not_missed() {
    let rig = Rig::new(Mode::Repair).await;
    assert!(rig.queries.node_queries(QUEUE).await.unwrap().is_empty());
    let wait = rig.queries.claim_work(QUEUE, ONE_CHECK, || rig.clone().claim());
    let (job, ()) = tokio::join!(wait, rig.submit([1]));
    assert_eq!(job.unwrap(), Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_backlog_is_not_read_while_claims_succeed() {
    let rig = Rig::new(Mode::Repair).await;
    let mut workers = rig.workers(2, HOUR).await;
    let before = rig.statements();
    rig.submit(0..1_000).await;
    for _ in 0..900 {
        workers.next().await;
    }
    let cost = rig.statements() - before;
    assert!(cost <= 900 + 3, "{cost} statements, with at most three under way");
}

#[tokio::test(start_paused = true)]
async fn the_longest_waiter_goes_first() {
    let rig = Rig::new(Mode::Repair).await;
    let first = rig.spawn(Rig::claim).await;
    let second = rig.spawn(Rig::claim).await;
    rig.submit([1]).await;
    assert_eq!(first.await.unwrap().unwrap(), Some(1));
    rig.submit([2]).await;
    assert_eq!(second.await.unwrap().unwrap(), Some(2));
}

/// The first waiter has this claim, and the second must get the job. Returns how the first ended.
async fn is_passed_on<F>(claim: fn() -> F) -> Option<Result<Claimed, JoinError>>
where
    F: Future<Output = Claimed> + Send + 'static,
{
    let mut outcome = None;
    for mode in Mode::ALL {
        let rig = Rig::new(mode).await;
        let first = rig.spawn(move |rig| async move {
            if rig.jobs().items(&QUEUE).is_empty() { Ok(None) } else { claim().await }
        });
        let first = first.await;
        let second = rig.spawn(Rig::claim).await;
        rig.submit([1]).await;
        let claimed = timeout(ONE_CHECK, second).await.expect("the job was left behind");
        assert_eq!(claimed.unwrap().unwrap(), Some(1));
        outcome = first.now_or_never();
    }
    outcome
}

#[tokio::test(start_paused = true)]
async fn a_claim_that_fails_passes_the_job_on() {
    let first = is_passed_on(|| async { Err(Error::database("deadlock")) }).await;
    assert_eq!(first.unwrap().unwrap().unwrap_err().to_string(), "the database failed: deadlock");
}

#[tokio::test(start_paused = true)]
async fn a_claim_that_hangs_passes_the_job_on() {
    assert!(is_passed_on(pending).await.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_claim_that_panics_passes_the_job_on() {
    assert!(is_passed_on(|| async { panic!("a bug in the claim") }).await.unwrap().is_err());
}

#[tokio::test(start_paused = true)]
async fn a_claim_that_declines_passes_the_job_on() {
    assert!(is_passed_on(|| async { Ok(None) }).await.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_dropped_in_its_claim_passes_the_job_on() {
    let rig = Rig::new(Mode::Repair).await;
    let first = rig.spawn(Rig::claim).await;
    let second = rig.spawn(Rig::claim).await;
    rig.submit([1]).await;
    sleep(STATEMENT / 2).await;
    first.abort();
    assert_eq!(timeout(ONE_CHECK, second).await.unwrap().unwrap().unwrap(), Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_no_longer_polled_passes_the_job_on() {
    let rig = Rig::new(Mode::Repair).await;
    let mut first = Box::pin(rig.queries.claim_work(QUEUE, HOUR, || rig.clone().claim()));
    timeout(SECOND, &mut first).await.unwrap_err();
    let second = rig.spawn(Rig::claim).await;
    rig.submit([1]).await;
    assert_eq!(timeout(ONE_CHECK, second).await.unwrap().unwrap().unwrap(), Some(1));
}

/// No wake comes for it: the job is older than the pool, and its row was locked at first.
#[tokio::test(start_paused = true)]
async fn a_newcomer_that_found_nothing_tries_again_while_work_remains() {
    let rig = Rig::new(Mode::Repair).await;
    rig.submit([1]).await;
    let mut tries = [None, Some(1)].into_iter();
    let claim = || std::future::ready(Ok::<_, Error>(tries.next().flatten()));
    assert_eq!(rig.queries.claim_work(QUEUE, ONE_CHECK, claim).await.unwrap(), Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_job_reaches_the_one_worker_that_can_take_it_and_costs_less_than_polling() {
    let rig = Rig::new(Mode::Repair).await;
    for _ in 0..1_000 {
        rig.spawn(Rig::decline).await;
    }
    let able = rig.spawn(Rig::claim).await;
    rig.submit([1]).await;
    assert_eq!(timeout(2 * SECOND, able).await.unwrap().unwrap().unwrap(), Some(1));

    rig.submit([2]).await;
    let before = rig.statements();
    sleep(60 * SECOND).await;
    let cost = rig.statements() - before;
    assert!(cost <= 33_000, "{cost} statements a minute for a job that nobody takes");
}

#[tokio::test(start_paused = true)]
async fn a_job_that_comes_during_the_only_workers_claim_is_not_missed() {
    let rig = Rig::new(Mode::Repair).await;
    let from_a_snapshot = || async {
        let job = rig.jobs().pop(&QUEUE);
        sleep(STATEMENT).await;
        Ok::<_, Error>(job)
    };
    let submit = sleep(STATEMENT / 2).then(|()| rig.submit([1]));
    let began = Instant::now();
    let (job, ()) = tokio::join!(rig.queries.claim_work(QUEUE, HOUR, from_a_snapshot), submit);
    assert_eq!(job.unwrap(), Some(1));
    assert_eq!(began.elapsed(), 2 * STATEMENT);
}

#[tokio::test(start_paused = true)]
async fn unannounced_jobs_are_claimed_within_the_bound() {
    for mode in Mode::ALL {
        let rig = Rig::new(mode).await;
        let mut workers = rig.workers(10, HOUR).await;
        rig.jobs().push(QUEUE, 1);
        assert_eq!(timeout(MAX_STALENESS, workers.next()).await, Ok(1), "{mode:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_lone_worker_drains_an_unannounced_backlog_without_a_pause() {
    for mode in Mode::ALL {
        let rig = Rig::new(mode).await;
        let mut workers = rig.workers(1, HOUR).await;
        (0..10).for_each(|job| rig.jobs().push(QUEUE, job));
        workers.next().await;
        for job in 1..10 {
            assert_eq!(timeout(2 * STATEMENT, workers.next()).await, Ok(job), "{mode:?}");
        }
    }
}

/// A catch-up by revisions names a node once, so only the pool's checks can offer it again.
#[tokio::test(start_paused = true)]
async fn a_store_with_revisions_offers_a_job_until_it_is_taken() {
    let node = NodeId::new(7);
    let store = MemoryStore::new();
    let repairing = Queries::start(NullCache, store.clone()).await;
    for queries in [repairing, Queries::without_repair(NullCache, store.clone())] {
        let unlocked = Instant::now() + 10 * SECOND;
        let claim = || async {
            let Some(query) = store.pending(node).await?.pop() else { return Ok(None) };
            if Instant::now() < unlocked {
                return Ok(None);
            }
            let reported = store.report(node, query.id(), Outcome::from_rows("[]")?).await?;
            Ok::<_, Error>((reported == Reported::Stored).then(|| query.id()))
        };
        let create = async {
            sleep(SECOND).await;
            store.create(&NewQuery::new("SELECT 1"), &[node]).await
        };
        let (claimed, created) =
            tokio::try_join!(queries.claim_work(node, HOUR, claim), create).unwrap();
        assert_eq!(claimed, Some(created));
        assert!(unlocked.elapsed() <= MAX_STALENESS);
    }
}

#[tokio::test(start_paused = true)]
async fn a_poll_is_fresh_and_costs_nothing_while_the_queue_is_empty() {
    for mode in [Mode::Repair, Mode::NoRepair] {
        let rig = Rig::new(mode).await;
        let poll = || rig.queries.claim_work(QUEUE, Duration::ZERO, || rig.clone().claim());
        for job in 0..3 {
            assert_eq!(poll().await.unwrap(), None);
            let before = rig.statements();
            assert!(
                join_all((0..100).map(|_| poll())).await.iter().all(|got| matches!(got, Ok(None)))
            );
            assert_eq!(rig.statements(), before);

            rig.submit([job]).await;
            assert_eq!(poll().await.unwrap(), Some(job));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_timeout_and_a_shutdown_are_told_apart_and_nothing_is_claimed_afterwards() {
    let rig = Rig::new(Mode::Repair).await;
    let wait = |limit| rig.queries.claim_work(QUEUE, limit, || rig.clone().claim());
    let began = Instant::now();
    assert_eq!(wait(SECOND).await.unwrap(), None);
    assert_eq!(began.elapsed(), SECOND);
    assert!(!rig.queries.is_shut_down());

    let shutdown = sleep(SECOND).then(|()| rig.queries.shutdown());
    let (job, ()) = tokio::join!(wait(Duration::MAX), shutdown);
    assert_eq!(job.unwrap(), None);
    assert_eq!(began.elapsed(), 2 * SECOND);
    assert!(rig.queries.is_shut_down());

    rig.submit([1]).await;
    assert_eq!(wait(HOUR).await.unwrap(), None);
    assert_eq!(rig.jobs().items(&QUEUE), [1]);
}

#[tokio::test(start_paused = true)]
async fn a_claim_outlasts_both_its_timeout_and_a_shutdown() {
    let rig = Rig::new(Mode::Repair).await;
    rig.submit([1]).await;
    let slow = || sleep(10 * SECOND).then(|()| rig.clone().claim());
    let shutdown = sleep(2 * SECOND).then(|()| rig.queries.shutdown());
    let (job, ()) = tokio::join!(rig.queries.claim_work(QUEUE, SECOND, slow), shutdown);
    assert_eq!(job.unwrap(), Some(1));
}

#[tokio::test(start_paused = true)]
async fn the_claims_own_error_can_be_had_back() {
    let rig = Rig::new(Mode::Repair).await;
    let claim = async || Err::<Option<()>, io::Error>(io::ErrorKind::BrokenPipe.into());
    let error = rig.queries.claim_work(QUEUE, HOUR, claim).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Database);
    assert!(error.cause().is::<io::Error>());
}

#[tokio::test(start_paused = true)]
async fn a_long_outage_is_an_error_and_never_an_empty_queue() {
    let rig = Rig::new(Mode::Repair).await;
    let wait = rig.queries.claim_work(QUEUE, 60 * SECOND, || rig.clone().claim());
    let fail = sleep(SECOND).map(|()| rig.jobs().set_failing(true));
    let (outcome, ()) = tokio::join!(wait, fail);
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Database);
}

#[tokio::test(start_paused = true)]
async fn a_job_is_passed_on_though_the_stores_reads_fail() {
    let rig = Rig::new(Mode::Repair).await;
    rig.spawn(Rig::decline).await;
    let second = rig.spawn(Rig::claim).await;
    rig.jobs().set_failing(true);
    rig.submit([1]).await;
    assert_eq!(timeout(ONE_CHECK, second).await.unwrap().unwrap().unwrap(), Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_pool_ends_with_its_last_member() {
    let rig = Rig::new(Mode::Repair).await;
    rig.submit([1]).await;
    let wait = || rig.queries.claim_work(QUEUE, SECOND, || rig.clone().decline());
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    wait().await.unwrap();
    sleep(SECOND).await;
    let tasks_before = tasks();

    join_all((0..10).map(|_| wait())).await;
    sleep(SECOND).await;
    let before = rig.statements();
    sleep(10 * SECOND).await;
    assert_eq!(rig.statements(), before);
    assert_eq!(tasks(), tasks_before);
}
