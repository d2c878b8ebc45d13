//! The workers that wait on one node, and whose turn it is to claim.
//!
//! A pool is one waiter, with a task that lasts while it has members. Three
//! things give turns: a wake, a claim that succeeds, and a check that finds work still there. The
//! first two make it quick. The last alone makes it right, so nothing needs to know what became of
//! a turn.

use std::{
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::{FutureExt, future::select};
use tokio::time::{Instant, sleep, timeout_at};

use crate::{
    DispatchCache, NodeId, WorkSource,
    engine::Inner,
    pools::{Claim, Pool, Pools},
    task::{Restarts, background},
};

/// Long enough for a claim to commit, here or on another instance, so that one check is the rule.
const FIRST_PAUSE: Duration = Duration::from_millis(25);
/// How many times more turns each check gives than the last. Pauses only double, so a job that is
/// slow to commit costs few claims, and yet 1,000 workers have all had a turn within 2 s.
const WIDENING: usize = 4;
/// From a claim that found nothing until the check after it should have stored a marker.
pub(super) const SETTLING: Duration = FIRST_PAUSE.saturating_mul(2);

/// One call to `claim_work`. Dropping it leaves the pool.
pub(super) struct Member<'a, C, Db> {
    engine: &'a Inner<C, Db>,
    pools: &'a Pools,
    key: NodeId,
    pool: Arc<Pool>,
}

impl<'a, C: DispatchCache, Db: WorkSource> Member<'a, C, Db> {
    /// Once this returns, every wake of the node gives a turn.
    pub(super) async fn join(
        engine: &'a Arc<Inner<C, Db>>,
        pools: &'a Pools,
        key: NodeId,
        node: &Db::Node,
    ) -> Self {
        let member = {
            let mut by_key = pools.0.lock();
            let (pool, _) = by_key.entry(key).or_insert_with(|| {
                let pool = Arc::new(Pool::default());
                let task = Arc::clone(&pool).run(Arc::clone(engine), key, node.clone());
                (pool, background(task))
            });
            pool.members.fetch_add(1, Relaxed);
            Self { engine, pools, key, pool: Arc::clone(pool) }
        };
        member.pool.listening.cancelled().await;
        member
    }

    /// Sleeps until this member's turn. Returns `false` at the deadline, or at a shutdown.
    pub(super) async fn turn(&self, deadline: Instant) -> bool {
        let turn = timeout_at(deadline, self.pool.turns.notified());
        matches!(self.engine.waiters.unless_released(turn).await, Some(Ok(())))
    }

    /// Holds a newcomer back just after a claim has found nothing. The node is still listed then,
    /// so each would make a claim of its own.
    pub(super) async fn turn_while_settling(&self, deadline: Instant) -> bool {
        let Some(Claim::FoundNothing(at)) = *self.pool.last_claim.lock() else { return false };
        let until = deadline.min(at + SETTLING);
        Instant::now() < until && self.turn(until).await
    }

    /// Said beforehand, since the claim may never end.
    pub(super) fn will_claim(&self) {
        self.pool.check_wanted.notify_one();
    }

    pub(super) fn has_claimed(&self, succeeded: bool) {
        let now = Instant::now();
        let claim = if succeeded { Claim::Succeeded(now) } else { Claim::FoundNothing(now) };
        let previous = self.pool.last_claim.lock().replace(claim);
        if succeeded {
            // One job is no sign of a burst. From the second on, the claimers double.
            let is_burst = matches!(previous, Some(Claim::Succeeded(_)));
            self.pool.give_turns(if is_burst { 2 } else { 1 });
        }
    }
}

impl<C, Db> Drop for Member<'_, C, Db> {
    fn drop(&mut self) {
        let mut pools = self.pools.0.lock();
        if self.pool.members.fetch_sub(1, Relaxed) == 1 {
            pools.remove(&self.key);
        }
    }
}

impl Pool {
    /// Whether claims are showing that there is work, so that a read would only load the backlog.
    fn is_draining(&self) -> bool {
        matches!(*self.last_claim.lock(), Some(Claim::Succeeded(at)) if at.elapsed() < FIRST_PAUSE)
    }

    async fn run<C: DispatchCache, Db: WorkSource>(
        self: Arc<Self>,
        engine: Arc<Inner<C, Db>>,
        key: NodeId,
        node: Db::Node,
    ) {
        select(pin!(self.listen(&engine, key)), pin!(self.check(&engine, key, node))).await;
    }

    /// Returns at a shutdown.
    async fn listen<C, Db>(&self, engine: &Inner<C, Db>, key: NodeId) {
        let mut place = engine.waiters.enter(key);
        self.listening.cancel();
        while place.woken().await.is_some() {
            // Before the turn, so that no wake falls between its claim and the next entry.
            place = engine.waiters.enter(key);
            self.give_turns(1);
            self.check_wanted.notify_one();
        }
    }

    /// After each wake or claim, gives ever more turns until the store shows no work.
    async fn check<C: DispatchCache, Db: WorkSource>(
        &self,
        engine: &Inner<C, Db>,
        key: NodeId,
        node: Db::Node,
    ) {
        let longest_pause = engine.settings.catch_up_period();
        loop {
            self.check_wanted.notified().await;
            let restarts = Restarts::of("pool");
            let mut pause = FIRST_PAUSE.min(longest_pause);
            let mut turns = 1;
            loop {
                sleep(pause).await;
                // This read serves all who have asked so far.
                self.check_wanted.notified().now_or_never();
                let has_work = if self.is_draining() {
                    Some(Ok(true))
                } else {
                    restarts.despite_panic(engine.has_work(key, node.clone())).await
                };
                match has_work {
                    Some(Ok(false)) => break,
                    Some(Ok(true)) => {
                        self.give_turns(turns);
                        turns = turns.saturating_mul(WIDENING);
                    }
                    // A claim may work where the read does not, but an outage needs no crowd.
                    Some(Err(_)) | None => self.give_turns(1),
                }
                pause = longest_pause.min(pause * 2);
            }
        }
    }
}
