//! What background work needs: an owner, a deadline, a way past a panic, and quiet logs when it
//! keeps failing.

mod alarm;

use std::{
    fmt::Display,
    panic::AssertUnwindSafe,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

pub(crate) use alarm::alarm;
use futures_util::FutureExt;
use metrics::{Counter, counter, describe_counter};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::{Error, ErrorKind};

/// A task that stops when this is dropped.
pub(crate) type Background = AbortOnDropHandle<()>;

pub(crate) fn background(work: impl Future<Output = ()> + Send + 'static) -> Background {
    AbortOnDropHandle::new(tokio::spawn(work))
}

/// Keeps a background task alive when a store or a backend panics in it, and counts that.
pub(crate) struct Restarts {
    task: &'static str,
    count: Counter,
}

impl Restarts {
    pub(crate) fn of(task: &'static str) -> Self {
        const NAME: &str = "dispatch_task_restarts_total";
        describe_counter!(NAME, "Panics in a background task, after which it started again");
        Self { task, count: counter!(NAME, "task" => task) }
    }

    /// Runs one turn of the task's loop, and returns `None` if that panics.
    ///
    /// A panic leaves the task's state as cancelling the turn would, which it has to bear anyway.
    pub(crate) async fn despite_panic<T>(&self, turn: impl Future<Output = T>) -> Option<T> {
        let outcome = AssertUnwindSafe(turn).catch_unwind().await.ok();
        if outcome.is_none() {
            self.count.increment(1);
            tracing::error!(task = self.task, "a background task panicked, and will start again");
        }
        outcome
    }
}

tokio::task_local! {
    /// How long the engine will wait for the store's read that this task is making. A store of
    /// ours takes it in place of its own limit, which would otherwise cap `database_timeout`.
    pub(crate) static READ_LIMIT: Duration;
}

/// Gives a database call a deadline.
pub(crate) async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let late = |_| Error::new(ErrorKind::Timeout, format!("no answer within {limit:?}"));
    timeout(limit, call).await.map_err(late)?
}

/// Follows the successes and failures of one dependency, and logs each outage once.
#[derive(Debug)]
pub(crate) struct Outage {
    subject: &'static str,
    /// Set from the warning until the all-clear. Nothing else is read on a healthy call.
    announced: AtomicBool,
    failing: AtomicBool,
    last_failure: Mutex<Instant>,
}

impl Outage {
    /// A full Redis fails some calls and serves others. That is one outage, not one per call.
    const OVER_AFTER: Duration = Duration::from_secs(10);

    pub(crate) fn new(subject: &'static str) -> Self {
        Self {
            subject,
            announced: AtomicBool::new(false),
            failing: AtomicBool::new(false),
            last_failure: Mutex::new(Instant::now()),
        }
    }

    pub(crate) fn failed(&self, error: &dyn Display) {
        let mut last_failure = self.last_failure.lock();
        *last_failure = Instant::now();
        self.failing.store(true, Relaxed);
        if !self.announced.swap(true, Relaxed) {
            tracing::warn!(%error, "{} is failing", self.subject);
        }
    }

    #[inline]
    pub(crate) fn succeeded(&self) {
        if self.announced.load(Relaxed) {
            self.succeeded_during_outage();
        }
    }

    fn succeeded_during_outage(&self) {
        let last_failure = self.last_failure.lock();
        if last_failure.elapsed() >= Self::OVER_AFTER && self.announced.swap(false, Relaxed) {
            tracing::info!("{} has recovered", self.subject);
        }
        self.failing.store(false, Relaxed);
    }

    pub(crate) fn observe<T>(&self, result: Result<T, Error>) -> Result<T, Error> {
        match &result {
            Ok(_) => self.succeeded(),
            Err(error) => self.failed(error),
        }
        result
    }

    pub(crate) fn is_failing(&self) -> bool {
        self.failing.load(Relaxed)
    }
}
