//! One wait for work: a check-in, and then a read of the database after each wake.
//!
//! A waiter enters the [table](super::waiters) before each look, so no wake can fall between the
//! two. A woken waiter reads the database and not its marker, which may have outlived a failed
//! invalidation.

use std::{pin::pin, time::Duration};

use futures_util::future::{Either, select};
use tokio::time::{Instant, sleep, timeout_at};

use super::{Queries, lookout, waiters::Place};
use crate::{DispatchCache, Error, NodeId, WorkSource};

impl<C: DispatchCache, Db: WorkSource> Queries<C, Db> {
    /// A check-in that waits: it returns the node's work as soon as there is any, and an empty
    /// list after `timeout` or at [`shutdown`](Self::shutdown).
    /// [`is_shut_down`](Self::is_shut_down) tells the two apart, so make it your loop's condition.
    ///
    /// Work that this engine creates or [invalidates](Self::invalidate) ends the wait at once. So
    /// does that of an engine which shares its Redis, or another
    /// [wake channel](crate::QueriesBuilder::wake_through). Any other work takes up to
    /// `max_staleness`, whatever the cache does.
    ///
    /// A sleeping waiter costs the database nothing. However many are woken together, they take
    /// turns to read it, and none is refused. The first check-in is never cut short, so a zero
    /// `timeout` makes this [`node_queries`](Self::node_queries). `Duration::MAX` is no limit.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), dispatch_queries::Error> {
    /// # use std::time::Duration;
    /// # use dispatch_queries::{NewQuery, NodeId, Queries, SqlStore};
    /// # let store = SqlStore::connect("sqlite::memory:").await?;
    /// # let queries = Queries::start(dispatch_cache_moka::MokaCache::new(), store).await;
    /// let nodes = [NodeId::new(7)];
    /// let (work, created) = tokio::try_join!(
    ///     queries.wait_for_work(nodes[0], Duration::from_secs(30)),
    ///     queries.create(NewQuery::new("SELECT * FROM uptime"), &nodes),
    /// )?;
    /// assert_eq!(work[0].id(), created.id());
    /// # Ok(()) }
    /// # #[cfg(not(feature = "sqlite"))]
    /// # fn main() {}
    /// ```
    ///
    /// # Errors
    ///
    /// Those of [`node_queries`](Self::node_queries). A waiter sleeps through an outage of the
    /// database, and fails at its timeout only if that has then lasted for `max_staleness`.
    #[expect(clippy::manual_async_fn, reason = "`Send` must be spelled out, as for `node_queries`")]
    pub fn wait_for_work(
        &self,
        node: Db::Node,
        timeout: Duration,
    ) -> impl Future<Output = Result<Vec<Db::Work>, Error>> + Send {
        async move {
            let began = Instant::now();
            let timer = pin!(sleep(timeout));
            // Each look is boxed, so that a sleeper does not carry its state.
            let key = match self.inner.store.cache_key(&node) {
                Some(key) => key,
                None => Box::pin(self.read_key(&node, timer.deadline())).await?,
            };
            let place = self.inner.waiters.enter(key);
            let work = Box::pin(self.first_look(node.clone(), timer.deadline())).await?;
            if !work.is_empty() || Instant::now() >= timer.deadline() {
                return Ok(work);
            }
            self.start_lookout();
            match select(pin!(self.work_after_a_wake(&node, place)), timer).await {
                Either::Left((work, _)) => work,
                Either::Right(_) => self.vouch(began).map(|()| Vec::new()),
            }
        }
    }

    pub(super) async fn read_key(
        &self,
        node: &Db::Node,
        deadline: Instant,
    ) -> Result<NodeId, Error> {
        let _turn = timeout_at(deadline, self.inner.waiters.turn()).await;
        self.inner.read_cache_key(node).await
    }

    /// A check-in that queues for the database. At the deadline it goes ahead as any other does.
    async fn first_look(&self, node: Db::Node, deadline: Instant) -> Result<Vec<Db::Work>, Error> {
        let Some(miss) = self.inner.look(&node).await? else {
            self.inner.waiters.note_believed_marker();
            return Ok(Vec::new());
        };
        let _turn = timeout_at(deadline, self.inner.waiters.turn()).await;
        self.inner.read_and_fill(node, miss).await
    }

    async fn work_after_a_wake(
        &self,
        node: &Db::Node,
        mut place: Place<'_>,
    ) -> Result<Vec<Db::Work>, Error> {
        let engine = &*self.inner;
        // Wakes that come while it queues for its turn are all served by the one read.
        while place.woken().await.is_some()
            && let Some(_turn) = engine.waiters.turn().await
        {
            place = engine.waiters.enter(place.key());
            let read = engine.read_work(node.clone(), Some(place.key()));
            let Some(work) = Box::pin(engine.waiters.unless_released(read)).await else { break };
            let work = work?;
            if !work.is_empty() {
                return Ok(work);
            }
        }
        Ok(Vec::new())
    }

    /// Fails if the database has kept the engine from learning that a waiter still has no work.
    pub(super) fn vouch(&self, waiting_since: Instant) -> Result<(), Error> {
        let bound = self.inner.settings.max_staleness;
        let has_looked =
            waiting_since.elapsed() < bound || self.inner.waiters.looked.holds(Instant::now());
        if has_looked || !self.inner.read_outage.is_failing() {
            return Ok(());
        }
        Err(Error::database(format!("no scan for new work has succeeded in the last {bound:?}")))
    }

    /// Only the first sleeper starts it, so an engine on which nobody waits makes no call for it.
    pub(super) fn start_lookout(&self) {
        self.tasks.lookout.call_once(|| {
            // Whoever holds the lock is shutting the engine down.
            if let Ok(mut running) = self.tasks.running.try_lock()
                && !self.is_shut_down()
            {
                running.extend(lookout::start(&self.inner));
            }
        });
    }
}
