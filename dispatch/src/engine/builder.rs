use std::{fmt, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use super::{Queries, inner::Channel, settings::Settings};
use crate::{DispatchCache, Error, WakeChannel, WorkSource};

/// Settings for a [`Queries`] engine. Each duration must be from 1 ms to 365 days.
///
/// ```
/// # #[cfg(feature = "sqlite")]
/// # #[tokio::main]
/// # async fn main() -> Result<(), dispatch_queries::Error> {
/// # use std::time::Duration;
/// # use dispatch_queries::{Queries, SqlStore};
/// # let cache = dispatch_cache_moka::MokaCache::new();
/// # let store = SqlStore::connect("sqlite::memory:").await?;
/// let queries = Queries::builder(cache, store)
///     .max_staleness(Duration::from_secs(2))
///     .cache_budget(Duration::from_millis(50))
///     .start()
///     .await?;
/// # Ok(()) }
/// # #[cfg(not(feature = "sqlite"))]
/// # fn main() {}
/// ```
#[must_use]
pub struct QueriesBuilder<C, Db> {
    cache: C,
    store: Db,
    settings: Settings,
    /// Wrapped so that the builder stays unwind-safe, as it was released. It never calls this.
    channel: AssertUnwindSafe<Channel>,
}

impl<C: DispatchCache, Db: WorkSource> Queries<C, Db> {
    /// Prepares an engine with other settings.
    pub fn builder(cache: C, store: Db) -> QueriesBuilder<C, Db> {
        QueriesBuilder {
            cache,
            store,
            settings: Settings::default(),
            channel: AssertUnwindSafe(None),
        }
    }
}

impl<C: DispatchCache, Db: WorkSource> QueriesBuilder<C, Db> {
    /// How long the cache can hide new work, whatever it does: 5 s by default.
    ///
    /// A catch-up runs every 0.4 of this. When nothing has changed it is a read of one row.
    pub fn max_staleness(mut self, bound: Duration) -> Self {
        self.settings.max_staleness = bound;
        self
    }

    /// How long work can stay hidden if the catch-up misses it, as after a restore of the database:
    /// 60 s by default.
    ///
    /// A sweep of all nodes with pending work runs every half of this, and must take less.
    pub fn heal_within(mut self, bound: Duration) -> Self {
        self.settings.heal_within = bound;
        self
    }

    /// The longest that a marker lives: 24 h by default.
    ///
    /// Each gets from half to all of it, so that a fleet warmed at once does not expire at once.
    pub fn marker_ttl(mut self, longest: Duration) -> Self {
        self.settings.marker_ttl = longest;
        self
    }

    /// The time that one check-in may spend on all its cache calls together: 100 ms by default.
    ///
    /// A backend may give up on one call sooner. Above 2 s, raise `RedisCacheBuilder::timeout` too.
    pub fn cache_budget(mut self, budget: Duration) -> Self {
        self.settings.cache_budget = budget;
        self
    }

    /// The time that invalidating one page of nodes may take: 2 s by default.
    ///
    /// A page can be many commands, and Redis must answer each within `RedisCacheBuilder::timeout`.
    pub fn invalidation_timeout(mut self, limit: Duration) -> Self {
        self.settings.invalidation_timeout = limit;
        self
    }

    /// The time that one database read, by a check-in or by repair, may take: 5 s by default.
    pub fn database_timeout(mut self, limit: Duration) -> Self {
        self.settings.database_timeout = limit;
        self
    }

    /// The nodes that are read, or invalidated, at a time: 5,000 by default, a million at most.
    pub fn page_size(mut self, nodes: usize) -> Self {
        self.settings.page_size = nodes;
        self
    }

    /// The check-ins that may wait for the database: 4,096 by default, a million at most.
    ///
    /// More are refused, so that a stall leaves no backlog. But a node that is not on the busy list
    /// is told that it has no work, once half as many are waiting.
    pub fn max_waiting(mut self, check_ins: usize) -> Self {
        self.settings.max_waiting = check_ins;
        self
    }

    /// Has this engine and those of other instances wake each other's waiters through `channel`.
    ///
    /// Engines that share a `RedisCache` do that without this. Use it with a cache that has
    /// [no channel](DispatchCache::wake_channel), on every instance that creates work or
    /// [waits for it](Queries::wait_for_work).
    pub fn wake_through(mut self, channel: impl WakeChannel) -> Self {
        self.channel.0 = Some(Arc::new(channel));
        self
    }

    /// Starts the engine, as [`Queries::start`] does.
    ///
    /// # Errors
    ///
    /// [`InvalidSetting`](crate::ErrorKind::InvalidSetting), naming the setting that is out of range.
    pub async fn start(self) -> Result<Queries<C, Db>, Error> {
        self.settings.validate()?;
        Ok(Queries::repairing(self.cache, self.store, self.settings, self.channel.0).await)
    }

    /// Builds an engine as [`Queries::without_repair`] does. Its markers live for `max_staleness`,
    /// or for `marker_ttl` if that is shorter.
    ///
    /// # Errors
    ///
    /// [`InvalidSetting`](crate::ErrorKind::InvalidSetting), naming the setting that is out of range.
    pub fn without_repair(self) -> Result<Queries<C, Db>, Error> {
        self.settings.validate()?;
        Ok(Queries::unrepaired(self.cache, self.store, self.settings, self.channel.0))
    }
}

impl<C, Db> fmt::Debug for QueriesBuilder<C, Db> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueriesBuilder").field("settings", &self.settings).finish_non_exhaustive()
    }
}
