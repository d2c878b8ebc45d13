//! One check-in. The order of its steps is what keeps a marker from hiding work.

use std::{future::poll_fn, pin::Pin, sync::atomic::Ordering::Relaxed, task::Poll, time::Duration};

use futures_util::FutureExt;
use metrics::Counter;
use tokio::time::Instant;

use super::{
    alarm::alarm,
    inner::{Inner, too_late},
};
use crate::{CacheError, DispatchCache, Error, ErrorKind, NodeId, WorkSource};

/// When a check-in's time for cache calls began, moved on by the time that it has spent elsewhere.
/// `None` means that it makes no more.
type Budget = Option<Instant>;

/// What the busy list says of a node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Listing {
    Busy,
    Idle,
    /// The engine has no repair.
    NoList,
}

impl<C: DispatchCache, Db: WorkSource> Inner<C, Db> {
    #[inline]
    pub(super) fn check_in(
        &self,
        node: Db::Node,
    ) -> impl Future<Output = Result<Vec<Db::Work>, Error>> {
        self.check_in_after(node, || std::future::ready(()))
    }

    /// Before it reads the database, this awaits `turn`, and holds what that gives during the read.
    // Each slow path is boxed, so that a hit does not carry its state.
    #[inline]
    pub(super) async fn check_in_after<Turn: Future>(
        &self,
        node: Db::Node,
        turn: impl FnOnce() -> Turn,
    ) -> Result<Vec<Db::Work>, Error> {
        let mut began = Instant::now();
        let list = match self.repair.as_ref().map(|repair| repair.believed_list(began)) {
            Some(None) => return Box::pin(self.bypass(node, turn())).await,
            list => list.flatten(),
        };
        let key = match self.store.cache_key(&node) {
            Some(key) => key,
            None => {
                let key = Box::pin(self.read_cache_key(&node)).await?;
                began = Instant::now();
                key
            }
        };
        let listing = match list {
            Some(busy) if busy.contains(key) => Listing::Busy,
            Some(_) => Listing::Idle,
            None => Listing::NoList,
        };
        let mut budget = Some(began);
        if listing != Listing::Busy {
            match self.ask_cache(&mut budget, |cache| cache.has_no_pending_queries(key)).await {
                Some(true) => return Ok(self.nothing(key, &node, &self.meters.hits)),
                None if listing == Listing::Idle => {
                    return Ok(self.nothing(key, &node, &self.meters.fallbacks));
                }
                Some(false) | None => {}
            }
        }
        Box::pin(self.read_and_fill(node, key, listing, budget, turn())).await
    }

    pub(super) async fn read_cache_key(&self, node: &Db::Node) -> Result<NodeId, Error> {
        // The busy list answers for a node that cannot queue, but only by its key.
        let _place = match self.repair {
            Some(_) => None,
            None => Some(self.queue.try_acquire().map_err(|_| self.shed())?),
        };
        let mut keys = self.read(self.store.read_cache_keys(std::slice::from_ref(node))).await?;
        keys.pop().ok_or_else(|| Error::database("the store has no cache key for the node"))
    }

    /// Reads a node's work, and takes it off the busy list if there is none.
    pub(super) async fn read_work(
        &self,
        node: Db::Node,
        key: Option<NodeId>,
    ) -> Result<Vec<Db::Work>, Error> {
        let list = self.repair.as_ref().map(|repair| (&repair.busy, repair.busy.now()));
        let reading = Instant::now();
        let work = self.read(self.store.read_work(node)).await?;
        self.read_nanoseconds.fetch_add(reading.elapsed().as_nanos() as u64, Relaxed);
        if work.is_empty()
            && let Some((busy, began)) = list
            && let Some(key) = key
        {
            busy.unlist(key, began);
        }
        Ok(work)
    }

    /// The answer of a check-in that does not read the database.
    #[inline]
    pub(super) fn nothing(&self, key: NodeId, node: &Db::Node, outcome: &Counter) -> Vec<Db::Work> {
        outcome.increment(1);
        if let Some(repair) = &self.repair {
            repair.sample.offer(key, node);
        }
        Vec::new()
    }

    async fn bypass(&self, node: Db::Node, turn: impl Future) -> Result<Vec<Db::Work>, Error> {
        self.meters.bypasses.increment(1);
        let _turn = turn.await;
        let _place = self.queue.try_acquire().map_err(|_| self.shed())?;
        let key = self.store.cache_key(&node);
        self.read_work(node, key).await
    }

    pub(super) async fn read_and_fill(
        &self,
        node: Db::Node,
        key: NodeId,
        listing: Listing,
        mut budget: Budget,
        turn: impl Future,
    ) -> Result<Vec<Db::Work>, Error> {
        let _turn = outside(&mut budget, turn).await;
        // Turned away at once if it would be anyway. It takes its place only when it has its lease,
        // or a slow cache would fill the queue of an idle database.
        if self.queue.available_permits() == 0 {
            return self.turn_away(key, &node, listing);
        }
        // The lease comes before the read, so a create that the read misses deletes the lease.
        let lease_ttl = self.settings.database_timeout + self.settings.cache_budget;
        let lease = self.ask_cache(&mut budget, |cache| cache.lease(key, lease_ttl)).await;
        let Ok(place) = self.queue.try_acquire() else {
            return self.turn_away(key, &node, listing);
        };
        self.meters.misses.increment(1);
        let work = outside(&mut budget, self.read_work(node, Some(key))).await?;
        drop(place);

        if let Some(lease) = lease.filter(|_| work.is_empty()) {
            let ttl = self.marker_ttl();
            let fill =
                self.ask_cache(&mut budget, |cache| cache.set_no_pending_queries(key, lease, ttl));
            if fill.await == Some(false) {
                self.meters.refused_fills.increment(1);
            }
        }
        Ok(work)
    }

    /// The answer of a check-in that finds the database's queue full.
    fn turn_away(
        &self,
        key: NodeId,
        node: &Db::Node,
        listing: Listing,
    ) -> Result<Vec<Db::Work>, Error> {
        if listing == Listing::Idle {
            return Ok(self.nothing(key, node, &self.meters.fallbacks));
        }
        self.meters.misses.increment(1);
        Err(self.shed())
    }

    fn shed(&self) -> Error {
        let limit = self.settings.max_waiting;
        let cause = format!("{limit} check-ins are already waiting for the database");
        let error = Error::new(ErrorKind::Overloaded, cause);
        self.meters.shed.increment(1);
        self.read_outage.failed(&error);
        error
    }

    fn marker_ttl(&self) -> Duration {
        match self.repair {
            Some(_) => self.settings.marker_ttl.mul_f64(0.5 + fastrand::f64() / 2.0),
            None => self.settings.marker_ttl.min(self.settings.max_staleness),
        }
    }

    /// Makes one cache call within the budget, which a failure ends.
    #[inline]
    pub(super) async fn ask_cache<'a, T, F: Future<Output = Result<T, CacheError>> + ?Sized>(
        &'a self,
        budget: &mut Budget,
        call: impl FnOnce(&'a C) -> Pin<Box<F>>,
    ) -> Option<T> {
        let began = budget.take()?;
        let mut call = call(&self.cache);
        let limit = self.settings.cache_budget;
        let mut timer = None;
        let result = poll_fn(|context| {
            if let Poll::Ready(result) = call.as_mut().poll(context) {
                return Poll::Ready(result);
            }
            // Only now: an in-process cache answers in less time than it takes to set a timer.
            let timer = timer.get_or_insert_with(|| alarm(began + limit, limit / 100));
            timer.poll_unpin(context).map(|()| Err(too_late("cache_budget", limit)))
        })
        .await;
        let answer = self.observe_cache(result).ok()?;
        *budget = Some(began);
        Some(answer)
    }
}

/// Awaits something whose time does not count against the cache's budget.
async fn outside<T>(budget: &mut Budget, work: impl Future<Output = T>) -> T {
    let paused = Instant::now();
    let output = work.await;
    *budget = budget.map(|began| began + paused.elapsed());
    output
}
