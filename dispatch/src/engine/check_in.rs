//! One check-in. The order of its steps is what keeps a marker from hiding work.

use std::{future::poll_fn, pin::Pin, task::Poll, time::Duration};

use futures_util::FutureExt;
use tokio::time::Instant;

use super::{
    alarm::alarm,
    shared::{Shared, too_late},
};
use crate::{CacheError, DispatchCache, Error, ErrorKind, NodeId, WorkSource};

/// When a check-in's time for cache calls runs out. `None` means that it makes no more.
type Budget = Option<Instant>;

impl<C: DispatchCache, Db: WorkSource> Shared<C, Db> {
    #[inline]
    pub(super) fn check_in(
        &self,
        node: Db::Node,
    ) -> impl Future<Output = Result<Vec<Db::Work>, Error>> {
        self.check_in_after(node, || std::future::ready(()))
    }

    /// Unless a marker answers, this awaits `turn`, and holds what it gives during the read.
    #[inline]
    pub(super) async fn check_in_after<Turn: Future>(
        &self,
        node: Db::Node,
        turn: impl FnOnce() -> Turn,
    ) -> Result<Vec<Db::Work>, Error> {
        let key = match self.store.cache_key(&node) {
            None => Box::pin(self.read_cache_key(&node)).await?,
            known => known,
        };
        let began = Instant::now();
        // Asked first: afterwards, a repair that had since finished would vouch for the marker
        // that it had just deleted.
        let overdue = self.repair_is_overdue(began);
        let Some(key) = key.filter(|_| !overdue) else {
            self.meters.bypasses.increment(1);
            let _turn = turn().await;
            return Box::pin(self.read_work(node)).await;
        };
        let mut budget = Some(began + self.settings.cache_budget);
        let marked = self.ask_cache(&mut budget, |cache| cache.has_no_pending_queries(key));
        if marked.await == Some(true) {
            self.meters.hits.increment(1);
            if let Some(oversight) = &self.oversight {
                oversight.watch.hit(key, &node, began);
            }
            return Ok(Vec::new());
        }
        self.meters.misses.increment(1);
        let (queued, _turn) = (Instant::now(), turn().await);
        budget = budget.map(|deadline| deadline + queued.elapsed());
        // Boxed so that a hit does not carry the state of a miss.
        Box::pin(self.read_and_fill(node, key, budget)).await
    }

    pub(super) async fn read_cache_key(&self, node: &Db::Node) -> Result<Option<NodeId>, Error> {
        let _permit = self.waiting.try_acquire().map_err(|_| self.shed())?;
        Ok(self.read(self.store.read_cache_keys(std::slice::from_ref(node))).await?.pop())
    }

    async fn read_work(&self, node: Db::Node) -> Result<Vec<Db::Work>, Error> {
        let _permit = self.waiting.try_acquire().map_err(|_| self.shed())?;
        self.read(self.store.read_work(node)).await
    }

    async fn read_and_fill(
        &self,
        node: Db::Node,
        key: NodeId,
        mut budget: Budget,
    ) -> Result<Vec<Db::Work>, Error> {
        // Refused at once if it would be anyway. It takes its place only when it has its lease, or
        // a slow cache would fill the queue of an idle database.
        if self.waiting.available_permits() == 0 {
            return Err(self.shed());
        }
        // The lease comes before the read, so a create that the read misses deletes the lease.
        let lease_ttl = self.settings.database_timeout + self.settings.cache_budget;
        let lease = self.ask_cache(&mut budget, |cache| cache.lease(key, lease_ttl)).await;
        let reading = Instant::now();
        let work = self.read_work(node).await?;
        budget = budget.map(|deadline| deadline + reading.elapsed());

        if let Some(oversight) = self.oversight.as_ref().filter(|_| work.is_empty()) {
            oversight.watch.clear(&[key]);
            oversight.allowance.note_empty_read();
        }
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

    fn shed(&self) -> Error {
        let limit = self.settings.max_waiting;
        let cause = format!("{limit} check-ins are already waiting for the database");
        let error = Error::new(ErrorKind::Overloaded, cause);
        self.meters.shed.increment(1);
        self.read_outage.failed(&error);
        error
    }

    fn marker_ttl(&self) -> Duration {
        match self.oversight {
            Some(_) => self.settings.marker_ttl.mul_f64(0.5 + fastrand::f64() / 2.0),
            None => self.settings.marker_ttl.min(self.settings.max_staleness),
        }
    }

    /// Makes one cache call within the budget, which a failure ends.
    #[inline]
    async fn ask_cache<'a, T, F: Future<Output = Result<T, CacheError>> + ?Sized>(
        &'a self,
        budget: &mut Budget,
        call: impl FnOnce(&'a C) -> Pin<Box<F>>,
    ) -> Option<T> {
        let deadline = budget.take()?;
        let mut call = call(&self.cache);
        let (limit, mut timer) = (self.settings.cache_budget, None);
        let result = poll_fn(|context| {
            if let Poll::Ready(result) = call.as_mut().poll(context) {
                return Poll::Ready(result);
            }
            // Only now: an in-process cache answers in less time than it takes to set a timer.
            let timer = timer.get_or_insert_with(|| alarm(deadline, limit / 100));
            timer.poll_unpin(context).map(|()| Err(too_late("cache_budget", limit)))
        })
        .await;
        let answer = self.observe_cache(result).ok()?;
        *budget = Some(deadline);
        Some(answer)
    }
}
