//! What check-ins and background tasks share, and their common ways to the cache and the store.

use std::{
    borrow::Cow,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::{sync::Semaphore, task::yield_now, time::timeout};

use super::{
    busy::BusyList, meters::Meters, passes::Passes, sample::Sample, settings::Settings,
    waiters::Waiters,
};
use crate::{
    CacheError, CacheErrorKind, DispatchCache, Error, ErrorKind, NodeId, WakeChannel, WorkSource,
    task::{Outage, READ_LIMIT, within},
};

/// Pages that one create invalidates at once. That overlaps the time for which a backend only
/// waits, yet queues few enough deletes for check-ins to keep within their budget.
const PAGES_IN_FLIGHT: usize = 4;
/// Listing a million takes too long to keep a runtime's thread.
const NODES_PER_YIELD: usize = 10_000;

/// A wake channel that the application gave, in place of the cache's own.
pub(super) type Channel = Option<Arc<dyn WakeChannel>>;

pub(crate) struct Inner<C, Db> {
    pub(super) cache: C,
    pub(super) store: Db,
    pub(crate) settings: Settings,
    /// Without repair, passes are made only while somebody waits, and only waiters heed the list.
    pub(super) repairs: bool,
    pub(super) busy: BusyList,
    pub(super) passes: Passes,
    pub(super) sample: Sample,
    /// One permit for each check-in that may wait for the database.
    pub(super) queue: Semaphore,
    /// Adds up the time that the database has taken to answer check-ins.
    pub(super) read_nanoseconds: AtomicU64,
    pub(super) cache_outage: Outage,
    pub(super) read_outage: Outage,
    pub(super) write_outage: Outage,
    pub(super) meters: Meters,
    pub(crate) waiters: Waiters,
    channel: Channel,
    was_disconnected: AtomicBool,
}

impl<C: DispatchCache, Db: WorkSource> Inner<C, Db> {
    pub(super) fn new(
        cache: C,
        store: Db,
        settings: Settings,
        repairs: bool,
        channel: Channel,
    ) -> Self {
        let catch_up = store.catch_up();
        Self {
            cache,
            store,
            repairs,
            busy: BusyList::new(),
            passes: Passes::new(&settings, catch_up),
            sample: Sample::new(),
            queue: Semaphore::new(settings.max_waiting),
            read_nanoseconds: AtomicU64::new(0),
            waiters: Waiters::new(&settings),
            settings,
            cache_outage: Outage::new("the cache"),
            read_outage: Outage::new("the database"),
            write_outage: Outage::new("writing to the database"),
            meters: Meters::new(),
            channel,
            was_disconnected: AtomicBool::new(false),
        }
    }

    /// Whether passes are being made. If not, nothing would take a node off the busy list.
    pub(super) fn keeps_list(&self) -> bool {
        self.repairs || !self.waiters.is_empty()
    }

    pub(super) fn channel(&self) -> Option<&dyn WakeChannel> {
        self.channel.as_deref().or_else(|| self.cache.wake_channel())
    }

    /// Lists nodes that may have work, and wakes their waiters.
    pub(super) fn announce(&self, keys: &[NodeId]) {
        // First, so that a waiter who enters too late for the wake finds the node listed.
        self.busy.list(keys);
        self.waiters.wake(keys);
    }

    pub(super) async fn announce_in_pages(&self, keys: &[NodeId]) {
        for (index, page) in keys.chunks(NODES_PER_YIELD).enumerate() {
            if index > 0 {
                yield_now().await;
            }
            self.announce(page);
        }
    }

    pub(super) async fn invalidate_nodes(&self, nodes: &[Db::Node]) -> bool {
        let Ok(keys) = self.cache_keys(nodes).await else {
            self.passes.await_catch_up();
            return false;
        };
        if self.keeps_list() {
            self.announce_in_pages(&keys).await;
        }
        let invalidated = self.delete_markers(&keys).await.is_ok();
        if !self.repairs {
            // A first waiter that has entered meanwhile may have believed a marker.
            self.waiters.wake(&keys);
        }
        // After the delete, for the same reason.
        if let Some(channel) = self.channel().filter(|_| !keys.is_empty()) {
            channel.send(&keys);
        }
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
    async fn delete_markers(&self, keys: &[NodeId]) -> Result<(), CacheError> {
        let pages = stream::iter(keys.chunks(self.settings.page_size)).map(Ok);
        pages.try_for_each_concurrent(PAGES_IN_FLIGHT, |page| self.delete_page(page)).await
    }

    async fn delete_page(&self, page: &[NodeId]) -> Result<(), CacheError> {
        let limit = self.settings.invalidation_timeout;
        let deleted = timeout(limit, self.cache.invalidate_many(page)).await;
        self.observe_cache(deleted.unwrap_or_else(|_| Err(too_late("invalidation_timeout", limit))))
    }

    #[inline]
    pub(super) fn observe_cache<T>(&self, result: Result<T, CacheError>) -> Result<T, CacheError> {
        match &result {
            Ok(_) => self.cache_outage.succeeded(),
            Err(error) => {
                self.meters.cache_errors.increment(1);
                self.cache_outage.failed(error);
            }
        }
        result
    }

    /// Takes note of an outage of the cache, or of its end, that no call has met.
    pub(super) fn observe_connection(&self) {
        let error = self.cache.connection_error();
        let was_disconnected = self.was_disconnected.swap(error.is_some(), Relaxed);
        match error {
            Some(error) => self.cache_outage.failed(&error),
            // A connection alone does not show that calls work: the cache may be full.
            None if self.cache_outage.is_failing() && !was_disconnected => {}
            None => self.cache_outage.succeeded(),
        }
    }

    pub(super) async fn read<T>(
        &self,
        read: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        self.read_within(self.settings.database_timeout, read).await
    }

    pub(super) async fn read_within<T>(
        &self,
        limit: Duration,
        read: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        self.read_outage.observe(within(limit, READ_LIMIT.scope(limit, read)).await)
    }

    /// A write that had nothing to store succeeds even on a full disk, so it shows no recovery.
    pub(super) fn observe_write<T>(
        &self,
        result: Result<T, Error>,
        stored: fn(&T) -> bool,
    ) -> Result<T, Error> {
        match &result {
            Ok(answer) if stored(answer) => self.write_outage.succeeded(),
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
