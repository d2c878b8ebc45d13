/// The engine's view of its cache and its database.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Health {
    pub(super) cache_failing: bool,
    pub(super) database_failing: bool,
    pub(super) writes_failing: bool,
    pub(super) repair_overdue: bool,
    pub(super) scans_too_slow: bool,
    pub(super) markers_wrong: bool,
}

impl Health {
    /// Whether the latest cache call failed, or the backend knows that it has no connection.
    pub fn cache_failing(&self) -> bool {
        self.cache_failing
    }

    /// Whether the latest read for a check-in or for repair failed, or was refused.
    ///
    /// It clears by itself once reads work. For writes, see [`writes_failing`](Self::writes_failing).
    pub fn database_failing(&self) -> bool {
        self.database_failing
    }

    /// Whether a create, an add or a report has failed, and none has stored anything since.
    ///
    /// A refusal of the caller's input is no failure. The engine makes no write of its own, so
    /// do not turn writes away because of this: only one that succeeds can clear it.
    pub fn writes_failing(&self) -> bool {
        self.writes_failing
    }

    /// Whether repair is too far behind for markers to be believed, so that every check-in
    /// reads the database.
    pub fn repair_overdue(&self) -> bool {
        self.repair_overdue
    }

    /// Whether scans have kept taking too long to keep markers believed.
    ///
    /// They then only add load, so repair makes them seldom, until one is quick enough again.
    /// Meanwhile check-ins read the database, and so do waiters, every 0.8 of `max_staleness`.
    pub fn scans_too_slow(&self) -> bool {
        self.scans_too_slow
    }

    /// Whether the store's scan has been shown to leave out a node that has work.
    ///
    /// That is a mistake in the store or in a writer. While this is set, no marker is believed, so
    /// the work arrives. It stays set for ten times `heal_within` after the latest proof.
    pub fn markers_wrong(&self) -> bool {
        self.markers_wrong
    }
}
