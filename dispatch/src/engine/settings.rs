use std::time::Duration;

use crate::{Error, ErrorKind, defaults, validate};

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(super) max_staleness: Duration,
    pub(super) heal_within: Duration,
    pub(super) marker_ttl: Duration,
    pub(super) cache_budget: Duration,
    pub(super) invalidation_timeout: Duration,
    pub(super) database_timeout: Duration,
    pub(super) page_size: usize,
    pub(super) max_waiting: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_staleness: defaults::MAX_STALENESS,
            heal_within: defaults::HEAL_WITHIN,
            marker_ttl: defaults::MARKER_TTL,
            cache_budget: defaults::CACHE_BUDGET,
            invalidation_timeout: defaults::INVALIDATION_TIMEOUT,
            database_timeout: defaults::DATABASE_TIMEOUT,
            page_size: defaults::PAGE_SIZE,
            max_waiting: defaults::MAX_WAITING,
        }
    }
}

impl Settings {
    pub(super) fn shortest_bound(&self) -> Duration {
        self.heal_within.min(self.max_staleness)
    }

    pub(crate) fn catch_up_period(&self) -> Duration {
        self.shortest_bound() * 2 / 5
    }

    /// The longest that the promises let work stay hidden.
    pub(super) fn longest_bound(&self) -> Duration {
        self.heal_within.max(self.max_staleness)
    }

    pub(super) fn validate(&self) -> Result<(), Error> {
        let kind = ErrorKind::InvalidSetting;
        validate::duration(kind, "max_staleness", self.max_staleness)?;
        validate::duration(kind, "heal_within", self.heal_within)?;
        validate::duration(kind, "marker_ttl", self.marker_ttl)?;
        validate::duration(kind, "cache_budget", self.cache_budget)?;
        validate::duration(kind, "invalidation_timeout", self.invalidation_timeout)?;
        validate::duration(kind, "database_timeout", self.database_timeout)?;
        validate::range(kind, "page_size", self.page_size, 1..=1_000_000)?;
        validate::range(kind, "max_waiting", self.max_waiting, 1..=1_000_000)
    }
}
