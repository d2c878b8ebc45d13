//! One check-in. The order of its steps is what keeps a marker from hiding work.

use std::{future::poll_fn, pin::Pin, sync::atomic::Ordering::Relaxed, time::Duration};

use futures_util::FutureExt;
use tokio::time::Instant;

use super::inner::{Inner, too_late};
use crate::{CacheError, DispatchCache, Error, ErrorKind, NodeId, WorkSource, task::alarm};

/// A check-in that must read the database.
pub(super) struct Miss {
    /// `None` while markers are not believed.
    key: Option<NodeId>,
    /// The time left for cache calls. `None` means that it makes no more.
    budget: Option<Duration>,
    /// Whether the busy list says that it has no work.
    is_unlisted: bool,
}

impl<C: DispatchCache, Db: WorkSource> Inner<C, Db> {
    #[inline]
    pub(super) async fn check_in(&self, node: Db::Node) -> Result<Vec<Db::Work>, Error> {
        let Some(miss) = self.look(&node).await? else { return Ok(Vec::new()) };
        // Boxed, here and below, so that a hit does not carry the state of a read.
        Box::pin(self.read_and_fill(node, miss)).await
    }

    /// The part of a check-in that needs no database. `None` means that the node has no work.
    #[inline]
    pub(super) async fn look(&self, node: &Db::Node) -> Result<Option<Miss>, Error> {
        let mut began = Instant::now();
        // Before the list: a pass that finished in between would vouch for a look from before it.
        if self.repairs && !self.passes.are_believed(began) {
            return Ok(Some(Miss { key: None, budget: None, is_unlisted: false }));
        }
        let key = match self.store.cache_key(node) {
            Some(key) => key,
            None => {
                let key = Box::pin(self.read_cache_key(node)).await?;
                began = Instant::now();
                key
            }
        };
        if self.repairs && self.busy.contains(key) {
            return Ok(Some(self.listed(key)));
        }
        let budget = self.settings.cache_budget;
        let marked = self.ask_cache(began, budget, self.cache.has_no_pending_queries(key)).await;
        // If the cache fails, the list's word is enough.
        if marked.unwrap_or(self.repairs) {
            self.spare_the_database(key, node, marked.is_some());
            return Ok(None);
        }
        let budget = marked.map(|_| budget.saturating_sub(began.elapsed()));
        Ok(Some(Miss { key: Some(key), budget, is_unlisted: self.repairs }))
    }

    pub(super) fn listed(&self, key: NodeId) -> Miss {
        Miss { key: Some(key), budget: Some(self.settings.cache_budget), is_unlisted: false }
    }

    /// The busy list cannot answer for a node without its key, so a crowd of these take turns.
    pub(super) async fn read_cache_key(&self, node: &Db::Node) -> Result<NodeId, Error> {
        let began = Instant::now();
        let _turn = self.waiters.turn().await;
        // Or each turn would wait out a frozen database, with the queue growing behind it.
        let is_down = self.read_outage.is_failing() && self.passes.are_overdue();
        if is_down && began.elapsed() > self.settings.database_timeout / 2 {
            return Err(Error::new(ErrorKind::Timeout, "the look-ups ahead of this one failed"));
        }
        let mut keys = self.read(self.store.read_cache_keys(std::slice::from_ref(node))).await?;
        keys.pop().ok_or_else(|| Error::database("the store has no cache key for the node"))
    }

    pub(super) async fn read_and_fill(
        &self,
        node: Db::Node,
        miss: Miss,
    ) -> Result<Vec<Db::Work>, Error> {
        let began = Instant::now();
        // The list can answer for an unlisted node, so half of the queue is kept for the others.
        let kept = if miss.is_unlisted { self.settings.max_waiting / 2 } else { 0 };
        let has_room = || self.queue.available_permits() > kept;
        // The lease comes before the read, so a create that the read misses deletes the lease.
        let mut fill = None;
        if let Some((key, budget)) = miss.key.zip(miss.budget).filter(|_| has_room()) {
            let lease_ttl = self.settings.database_timeout + self.settings.cache_budget;
            let lease = self.ask_cache(began, budget, self.cache.lease(key, lease_ttl)).await;
            fill = lease.map(|lease| (key, lease, budget.saturating_sub(began.elapsed())));
        }
        // Only now, or a slow cache would fill the queue of an idle database.
        let place = has_room().then(|| self.queue.try_acquire().ok()).flatten();
        match miss.key {
            Some(key) if place.is_none() && miss.is_unlisted => {
                self.spare_the_database(key, &node, false);
                return Ok(Vec::new());
            }
            Some(_) => self.meters.misses.increment(1),
            None => self.meters.bypasses.increment(1),
        }
        let place = place.ok_or_else(|| self.shed())?;
        let work = match self.read_work(node, miss.key).await {
            // It was only far back in the queue, and the database has answered for it in a scan.
            Err(error)
                if error.kind() == ErrorKind::Timeout && self.is_idle_since(&miss, began) =>
            {
                return Ok(Vec::new());
            }
            work => work?,
        };
        drop(place);

        if let Some((key, lease, budget)) = fill.filter(|_| work.is_empty()) {
            let fill = self.cache.set_no_pending_queries(key, lease, self.marker_ttl());
            if self.ask_cache(Instant::now(), budget, fill).await == Some(false) {
                self.meters.refused_fills.increment(1);
            }
        }
        Ok(work)
    }

    /// Reads a node's work, and takes it off the busy list if there is none.
    pub(super) async fn read_work(
        &self,
        node: Db::Node,
        key: Option<NodeId>,
    ) -> Result<Vec<Db::Work>, Error> {
        let began = self.busy.now();
        let reading = Instant::now();
        let work = self.read(self.store.read_work(node)).await?;
        self.read_nanoseconds.fetch_add(reading.elapsed().as_nanos() as u64, Relaxed);
        if let Some(key) = key.filter(|_| work.is_empty()) {
            self.busy.unlist(key, began);
        }
        Ok(work)
    }

    /// Whether a catch-up that began later has finished, and the node is still not listed.
    fn is_idle_since(&self, miss: &Miss, moment: Instant) -> bool {
        let is_unlisted = |key| miss.is_unlisted && !self.busy.contains(key);
        self.passes.have_caught_up_since(moment) && miss.key.is_some_and(is_unlisted)
    }

    /// Takes note of a check-in that a marker answers, or else the busy list alone.
    #[inline]
    fn spare_the_database(&self, key: NodeId, node: &Db::Node, is_hit: bool) {
        let outcome = if is_hit { &self.meters.hits } else { &self.meters.fallbacks };
        outcome.increment(1);
        self.sample.offer(key, node);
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
        if self.repairs {
            self.settings.marker_ttl.mul_f64(0.5 + fastrand::f64() / 2.0)
        } else {
            self.settings.marker_ttl.min(self.settings.max_staleness)
        }
    }

    /// Awaits a cache call until `budget` after `began`. `None` if it fails or is late.
    #[inline]
    fn ask_cache<T>(
        &self,
        began: Instant,
        budget: Duration,
        mut call: Pin<Box<dyn Future<Output = Result<T, CacheError>> + Send + '_>>,
    ) -> impl Future<Output = Option<T>> {
        let mut timer = None;
        poll_fn(move |context| {
            let mut result = call.as_mut().poll(context);
            // Only now: an in-process cache answers in less time than it takes to set a timer.
            if result.is_pending() {
                let limit = self.settings.cache_budget;
                let timer = timer.get_or_insert_with(|| alarm(began + budget, limit / 100));
                result = timer.poll_unpin(context).map(|()| Err(too_late("cache_budget", limit)));
            }
            result.map(|result| self.observe_cache(result).ok())
        })
    }
}
