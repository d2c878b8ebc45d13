use std::time::Duration;

use crate::{Error, ErrorKind, NodeRegistry, SqlStore, defaults, validate};

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub(super) max_staleness: Duration,
    pub(super) last_seen_every: Duration,
    pub(super) details_every: Duration,
    pub(super) preload_names: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_staleness: defaults::MAX_STALENESS,
            last_seen_every: defaults::LAST_SEEN_EVERY,
            details_every: defaults::DETAILS_EVERY,
            preload_names: false,
        }
    }
}

/// Settings for a [`NodeRegistry`]. Each duration must be from 1 ms to 365 days.
#[derive(Clone, Debug)]
#[must_use]
pub struct NodeRegistryBuilder {
    store: SqlStore,
    settings: Settings,
}

impl NodeRegistryBuilder {
    pub(super) fn new(store: SqlStore) -> Self {
        Self { store, settings: Settings::default() }
    }

    /// How long a key that another registry ended can still work here: 5 s by default.
    ///
    /// The registry reads the changes every 0.4 of this, in one statement.
    pub fn max_staleness(mut self, bound: Duration) -> Self {
        self.settings.max_staleness = bound;
        self
    }

    /// How often to write when nodes were last seen: every 5 minutes by default.
    ///
    /// A node that is back after a longer absence is written within a tenth of this. Give every
    /// registry the same period, since [`Target::seen_within`](crate::Target::seen_within) counts
    /// on it.
    pub fn last_seen_every(mut self, period: Duration) -> Self {
        self.settings.last_seen_every = period;
        self
    }

    /// How often you [read each node's details again](NodeRegistry::refresh_details): every hour by
    /// default. It sets how soon a change is written, and how long a contest lasts.
    pub fn details_every(mut self, period: Duration) -> Self {
        self.settings.details_every = period;
        self
    }

    /// Whether to load every node's names and platform with the keys: off by default.
    ///
    /// [`search`](NodeRegistry::search) and [`platform_counts`](NodeRegistry::platform_counts) need
    /// them in memory. Without this, the first such call loads them.
    pub fn preload_names(mut self, preload: bool) -> Self {
        self.settings.preload_names = preload;
        self
    }

    /// Starts the registry, as [`NodeRegistry::start`] does.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidSetting`], naming the setting that is out of range.
    pub async fn start(self) -> Result<NodeRegistry, Error> {
        let kind = ErrorKind::InvalidSetting;
        validate::duration(kind, "max_staleness", self.settings.max_staleness)?;
        validate::duration(kind, "last_seen_every", self.settings.last_seen_every)?;
        validate::duration(kind, "details_every", self.settings.details_every)?;
        Ok(NodeRegistry::with_settings(self.store, self.settings).await)
    }
}
