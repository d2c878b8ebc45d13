//! One worker's wait for a job that only one may take.

mod turns;

use std::{error::Error as StdError, time::Duration};

use tokio::time::{Instant, sleep};
use turns::{Member, SETTLING};

use crate::{DispatchCache, Error, Queries, WorkSource};

impl<C: DispatchCache, Db: WorkSource> Queries<C, Db> {
    /// Waits for a job that only one worker may take. The node is the queue that they share.
    ///
    /// `claim` is your own attempt to take a job, such as an `UPDATE` with `SKIP LOCKED`. It
    /// returns `Some` once that has committed, and the store must then no longer show the job as
    /// pending. This returns the first `Some`, or `None` after `timeout` or at
    /// [`shutdown`](Self::shutdown). [`is_shut_down`](Self::is_shut_down) tells the two apart, so
    /// make it your loop's condition.
    ///
    /// ```
    /// # #[cfg(feature = "mock")]
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), dispatch_queries::Error> {
    /// # use std::time::Duration;
    /// # use dispatch_queries::{Error, MemoryWork, Queries};
    /// # let jobs = MemoryWork::new();
    /// # jobs.push("builds", "cargo test");
    /// # let queries = Queries::start(dispatch_cache_moka::MokaCache::new(), jobs.clone()).await;
    /// # let take_a_job = async |jobs: &MemoryWork<_, _>| Ok::<_, Error>(jobs.pop(&"builds"));
    /// while !queries.is_shut_down() {
    ///     let claimed = queries.claim_work("builds", Duration::from_secs(30), || take_a_job(&jobs));
    ///     if let Some(job) = claimed.await? {
    ///         println!("running {job}");
    /// #       queries.shutdown().await;
    ///     }
    /// }
    /// # Ok(()) }
    /// # #[cfg(not(feature = "mock"))]
    /// # fn main() {}
    /// ```
    ///
    /// A job is noticed as soon as [`wait_for_work`](Self::wait_for_work) would notice it. But in
    /// each engine only the longest waiter tries for it, and each success lets one or two more try.
    /// So a job costs a few claims however many wait, and a burst soon has them all at work.
    ///
    /// No job is left behind. While the store shows work, ever more waiters get a turn: the next
    /// after 25 ms, and in the end all of them, every 0.4 of `max_staleness`. That covers a claim
    /// that fails, hangs, panics or is dropped, and a job that only some workers can take.
    ///
    /// A claim is never cut short, by `timeout` or by a shutdown, since it may have committed. Give
    /// it a deadline of its own. If you drop this call, or your worker dies, a job may be taken and
    /// never run, so have your claims expire. A zero `timeout` is a poll, which the cache answers
    /// while the queue is empty. After a shutdown, nothing is claimed.
    ///
    /// # Errors
    ///
    /// The claim's error, as the [`cause`](Error::cause) of a
    /// [`Database`](crate::ErrorKind::Database) error. Otherwise those of `wait_for_work`.
    #[expect(clippy::manual_async_fn, reason = "`Send` must be spelled out, as for `node_queries`")]
    pub fn claim_work<Job, E, Claim>(
        &self,
        node: Db::Node,
        timeout: Duration,
        mut claim: impl FnMut() -> Claim + Send,
    ) -> impl Future<Output = Result<Option<Job>, Error>> + Send
    where
        Claim: Future<Output = Result<Option<Job>, E>> + Send,
        Job: Send,
        E: Into<Box<dyn StdError + Send + Sync>>,
    {
        async move {
            let engine = &self.inner;
            let began = Instant::now();
            let deadline = sleep(timeout).deadline();
            if self.is_shut_down() {
                return Ok(None);
            }
            let key = engine.key_of(&node).await?;
            let is_poll = timeout < SETTLING;
            let member = Member::join(engine, &self.tasks.pools, key, &node).await;
            let mut should_try = member.turn_while_settling(deadline).await
                || Box::pin(engine.may_have_work(key, &node)).await?;

            while !self.is_shut_down() {
                if should_try {
                    member.will_claim();
                    let job = claim().await.map_err(Error::of_application)?;
                    member.has_claimed(job.is_some());
                    if job.is_some() {
                        return Ok(job);
                    }
                    if is_poll {
                        // The pool may be gone before its check, and the next poll needs a marker.
                        _ = Box::pin(engine.has_work(key, node.clone())).await;
                    }
                }
                if Instant::now() >= deadline {
                    break;
                }
                self.start_tasks_for_sleepers();
                should_try = member.turn(deadline).await;
                if !should_try && !self.is_shut_down() {
                    return engine.vouch(began).map(|()| None);
                }
            }
            Ok(None)
        }
    }
}
