//! One wait for work: a check-in, and then a read of the database after each wake.
//!
//! A waiter enters the [table](super::waiters) before each look, so no wake can fall between the
//! two. A woken waiter reads the database and not its marker, which may have outlived a failed
//! invalidation.

use std::{pin::pin, sync::Arc, time::Duration};

use futures_util::future::{Either, select};
use tokio::time::{Instant, sleep, timeout_at};

use super::{Inner, Queries, check_in::Miss, repair, waiters::Place};
use crate::{
    DispatchCache, Error, NodeId, Wake, WorkSource,
    task::{Restarts, background},
};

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
            let engine = &*self.inner;
            let began = Instant::now();
            let timer = pin!(sleep(timeout));
            // Each look is boxed, so that a sleeper does not carry its state.
            let key = engine.key_of(&node).await?;
            let place = engine.waiters.enter(key);
            let work = Box::pin(engine.first_look(key, node.clone(), timer.deadline())).await?;
            if !work.is_empty() || Instant::now() >= timer.deadline() {
                return Ok(work);
            }
            self.start_tasks_for_sleepers();
            match select(pin!(engine.work_after_a_wake(&node, place)), timer).await {
                Either::Left((work, _)) => work,
                Either::Right(_) => engine.vouch(began).map(|()| Vec::new()),
            }
        }
    }

    /// Only the first sleeper starts them, so an engine on which nobody waits makes no call for them.
    pub(crate) fn start_tasks_for_sleepers(&self) {
        self.tasks.first_sleeper.call_once(|| {
            // Whoever holds the lock is shutting the engine down.
            if let Ok(mut running) = self.tasks.running.try_lock()
                && !self.is_shut_down()
            {
                running.push(background(Arc::clone(&self.inner).listen()));
                if !self.inner.repairs {
                    let due = Instant::now() + self.inner.settings.catch_up_period();
                    running.extend(repair::start_passes(&self.inner, due, None));
                }
            }
        });
    }
}

impl<C: DispatchCache, Db: WorkSource> Inner<C, Db> {
    pub(crate) async fn key_of(&self, node: &Db::Node) -> Result<NodeId, Error> {
        match self.store.cache_key(node) {
            Some(key) => Ok(key),
            None => Box::pin(self.read_cache_key(node)).await,
        }
    }

    /// A check-in's look, which heeds the busy list even without repair. No pass may list the node again.
    async fn waiters_look(&self, key: NodeId, node: &Db::Node) -> Result<Option<Miss>, Error> {
        let miss = self.look(node).await?;
        Ok(miss.or_else(|| self.busy.contains(key).then(|| self.listed(key))))
    }

    /// Asks only the cache and the busy list.
    pub(crate) async fn may_have_work(&self, key: NodeId, node: &Db::Node) -> Result<bool, Error> {
        Ok(self.waiters_look(key, node).await?.is_some())
    }

    /// Reads the database whatever the cache says, and stores a marker if there is no work.
    pub(crate) async fn has_work(&self, key: NodeId, node: Db::Node) -> Result<bool, Error> {
        let _turn = self.waiters.turn().await;
        Ok(!self.read_and_fill(node, self.listed(key)).await?.is_empty())
    }

    /// A check-in that queues for the database. At the deadline it goes ahead as any other does.
    async fn first_look(
        &self,
        key: NodeId,
        node: Db::Node,
        deadline: Instant,
    ) -> Result<Vec<Db::Work>, Error> {
        let Some(miss) = self.waiters_look(key, &node).await? else { return Ok(Vec::new()) };
        let _turn = timeout_at(deadline, self.waiters.turn()).await;
        self.read_and_fill(node, miss).await
    }

    async fn work_after_a_wake(
        &self,
        node: &Db::Node,
        mut place: Place<'_>,
    ) -> Result<Vec<Db::Work>, Error> {
        // Wakes that come while it queues for its turn are all served by the one read.
        while place.woken().await.is_some()
            && let Some(_turn) = self.waiters.turn().await
        {
            place = self.waiters.enter(place.key());
            let read = self.read_work(node.clone(), Some(place.key()));
            let Some(work) = Box::pin(self.waiters.unless_released(read)).await else { break };
            let work = work?;
            if !work.is_empty() {
                return Ok(work);
            }
        }
        Ok(Vec::new())
    }

    /// Fails if the database has kept the engine from learning that a waiter still has no work.
    pub(crate) fn vouch(&self, waiting_since: Instant) -> Result<(), Error> {
        let bound = self.settings.max_staleness;
        let has_looked = waiting_since.elapsed() < bound
            || self.passes.have_caught_up_since(Instant::now() - bound);
        if has_looked || !self.read_outage.is_failing() {
            return Ok(());
        }
        Err(Error::database(format!("no scan for new work has succeeded in the last {bound:?}")))
    }

    /// Passes on other engines' wakes.
    async fn listen(self: Arc<Self>) {
        let Some(channel) = self.channel() else { return };
        let hear = |wake| match wake {
            Wake::Nodes(keys) if self.keeps_list() => self.announce(&keys),
            _ if self.waiters.is_empty() => {}
            _ => self.passes.catch_up_now.notify_one(),
        };
        let restarts = Restarts::of("wake_channel");
        while restarts.despite_panic(channel.listen(&hear)).await.is_none() {
            sleep(self.settings.max_staleness).await;
        }
    }
}
