//! What check-ins and background tasks share, and their common ways to the cache and the store.

use std::{
    borrow::Cow,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::{
    sync::{Notify, Semaphore},
    time::{Instant, timeout},
};

use super::{
    allowance::Allowance,
    lookout::{Channel, Lookout},
    meters::Meters,
    passes::Passes,
    settings::Settings,
    waiters::{Waiters, WokenBy},
    watch::Watch,
};
use crate::{
    CacheError, CacheErrorKind, DispatchCache, Error, ErrorKind, NodeId, WorkSource,
    task::{Outage, READ_LIMIT, within},
};

/// Pages that one create or one pass invalidates at once. That overlaps the time for which a
/// backend only waits, yet queues few enough deletes for check-ins to keep within their budget.
pub(super) const PAGES_IN_FLIGHT: usize = 4;

pub(super) struct Shared<C, Db> {
    pub(super) cache: C,
    pub(super) store: Db,
    pub(super) settings: Settings,
    /// `None` in an engine without repair.
    pub(super) oversight: Option<Oversight>,
    /// One permit for each check-in that may wait for the database.
    pub(super) waiting: Semaphore,
    pub(super) cache_outage: Outage,
    pub(super) read_outage: Outage,
    pub(super) write_outage: Outage,
    /// Signalled when the cache answers after an error, perhaps with older contents.
    pub(super) cache_returned: Notify,
    pub(super) meters: Meters,
    pub(super) waiters: Waiters,
    pub(super) lookout: Lookout,
}

/// What only an engine with background tasks has.
pub(super) struct Oversight {
    pub(super) passes: Passes,
    pub(super) watch: Watch,
    pub(super) allowance: Allowance,
    wrong_markers_until: Mutex<Instant>,
}

impl Oversight {
    pub(super) fn new(settings: &Settings, has_revisions: bool) -> Self {
        Self {
            passes: Passes::new(settings, has_revisions),
            watch: Watch::new(settings),
            allowance: Allowance::default(),
            wrong_markers_until: Mutex::new(Instant::now()),
        }
    }

    pub(super) fn show_wrong_markers_until(&self, end: Instant) {
        *self.wrong_markers_until.lock().unwrap_or_else(PoisonError::into_inner) = end;
    }

    pub(super) fn shows_wrong_markers(&self) -> bool {
        Instant::now() < *self.wrong_markers_until.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<C: DispatchCache, Db: WorkSource> Shared<C, Db> {
    pub(super) fn new(
        cache: C,
        store: Db,
        settings: Settings,
        oversight: Option<Oversight>,
        channel: Channel,
    ) -> Self {
        Self {
            cache,
            store,
            oversight,
            waiting: Semaphore::new(settings.max_waiting),
            waiters: Waiters::new(&settings),
            lookout: Lookout::new(&settings, channel),
            settings,
            cache_outage: Outage::new("the cache"),
            read_outage: Outage::new("the database"),
            write_outage: Outage::new("writing to the database"),
            cache_returned: Notify::new(),
            meters: Meters::new(),
        }
    }

    /// For background tasks.
    pub(super) fn oversight(&self) -> &Oversight {
        self.oversight.as_ref().expect("only an engine with oversight starts tasks")
    }

    pub(super) fn repair_is_overdue(&self, now: Instant) -> bool {
        self.oversight.as_ref().is_some_and(|oversight| oversight.passes.are_overdue(now))
    }

    pub(super) async fn invalidate_nodes(&self, nodes: &[Db::Node]) -> bool {
        let Ok(keys) = self.cache_keys(nodes).await else { return false };
        if let Some(Oversight { watch, allowance, .. }) = &self.oversight {
            watch.clear(&keys);
            allowance.note_invalidation();
        }
        // Before, so that a slow cache delays no waiter. And after, for any that has entered
        // meanwhile and believed a marker.
        self.waiters.wake(&keys, WokenBy::Writer);
        let invalidated = self.invalidate(&keys).await.is_ok();
        self.waiters.wake(&keys, WokenBy::Writer);
        self.lookout.tell_others(&keys);
        invalidated
    }

    async fn cache_keys<'a>(&self, nodes: &'a [Db::Node]) -> Result<Cow<'a, [NodeId]>, Error> {
        if let Some(keys) = self.store.cache_keys(nodes) {
            return Ok(keys);
        }
        let mut keys = Vec::with_capacity(nodes.len());
        for page in nodes.chunks(self.settings.page_size) {
            keys.extend(self.read(self.store.read_cache_keys(page)).await?);
        }
        Ok(keys.into())
    }

    /// Stops at the first failure: against a dead cache, each further page would cost a timeout.
    pub(super) async fn invalidate(&self, keys: &[NodeId]) -> Result<(), CacheError> {
        let pages = stream::iter(keys.chunks(self.settings.page_size)).map(Ok);
        pages.try_for_each_concurrent(PAGES_IN_FLIGHT, |page| self.invalidate_page(page)).await
    }

    async fn invalidate_page(&self, page: &[NodeId]) -> Result<(), CacheError> {
        let limit = self.settings.invalidation_timeout;
        let deleted = timeout(limit, self.cache.invalidate_many(page)).await;
        self.observe_cache(deleted.unwrap_or_else(|_| Err(too_late("invalidation_timeout", limit))))
    }

    #[inline]
    pub(super) fn observe_cache<T>(&self, result: Result<T, CacheError>) -> Result<T, CacheError> {
        match &result {
            Ok(_) if self.cache_outage.succeeded() => self.cache_returned.notify_one(),
            Ok(_) => {}
            Err(error) => {
                self.meters.cache_errors.increment(1);
                self.cache_outage.failed(error);
            }
        }
        result
    }

    pub(super) async fn read<T>(
        &self,
        read: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        self.read_outage.observe(self.within_timeout(read).await)
    }

    pub(super) async fn within_timeout<T>(
        &self,
        read: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let limit = self.settings.database_timeout;
        within(limit, READ_LIMIT.scope(limit, read)).await
    }

    /// A write that had nothing to store succeeds even on a full disk, so it shows no recovery.
    pub(super) fn observe_write<T>(
        &self,
        result: Result<T, Error>,
        stored: fn(&T) -> bool,
    ) -> Result<T, Error> {
        match &result {
            Ok(answer) if stored(answer) => _ = self.write_outage.succeeded(),
            Err(error) if is_database_fault(error) => self.write_outage.failed(error),
            Ok(_) | Err(_) => {}
        }
        result
    }
}

/// The other kinds refuse what the caller asked for.
fn is_database_fault(error: &Error) -> bool {
    use ErrorKind::{Database, IncompatibleSchema, Overloaded, Timeout};
    matches!(error.kind(), Database | IncompatibleSchema | Overloaded | Timeout)
}

/// The error for a cache call that ran out of time. It names the setting behind the limit.
pub(super) fn too_late(setting: &str, limit: Duration) -> CacheError {
    CacheError::new(CacheErrorKind::Timeout, format!("no answer within {limit:?} ({setting})"))
}
