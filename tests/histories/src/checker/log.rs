//! A history as plain data.

use std::{fmt, time::Duration};

use dispatch_queries::{ErrorKind, NodeId};

/// The numbers in the promises.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub max_staleness: Duration,
    pub heal_within: Duration,
    pub cache_budget: Duration,
    pub max_waiting: usize,
    /// Only on paused time is a check-in's delay the engine's doing, and so judged.
    pub paused_time: bool,
}

/// Names a query by its SQL, because a create that is dropped never returns an id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Label(pub(super) u32);

impl Label {
    pub fn sql(self) -> String {
        format!("SELECT {}", self.0)
    }

    pub fn of(sql: &str) -> Self {
        Self(sql.trim_start_matches("SELECT ").parse().expect("SQL that a label made"))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Moment {
    pub(super) time: Duration,
    /// Tells apart the events of one instant, of which paused time has many.
    pub(super) order: u64,
}

impl Moment {
    pub(super) const NEVER: Self = Self { time: Duration::MAX, order: u64::MAX };

    pub(super) fn since(self, earlier: Self) -> Duration {
        self.time.saturating_sub(earlier.time)
    }
}

impl fmt::Debug for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::NEVER => f.write_str("never"),
            Self { time, order } => write!(f, "{time:?}#{order}"),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Span {
    pub(super) began: Moment,
    pub(super) ended: Moment,
}

impl Span {
    pub(super) fn precedes(self, other: Self) -> bool {
        self.ended < other.began
    }

    pub(super) fn overlaps(self, other: Self) -> bool {
        !self.precedes(other) && !other.precedes(self)
    }
}

impl From<Moment> for Span {
    fn from(began: Moment) -> Self {
        Self { began, ended: Moment::NEVER }
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}..{:?}", self.began, self.ended)
    }
}

/// A fault, by what it excuses.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// A cache is down, slow, full, emptied or refusing. A check-in that meets that may miss
    /// another engine's new work.
    Cache,
    /// A cache goes back to older contents, or lies, so any check-in may miss another engine's new work.
    CacheRollback,
    /// The database is down, slow or overloaded. A call may fail if the store failed it.
    Database,
    /// The database loses all since a backup, which was taken after any earlier restore.
    Restore { backup: Span },
}

#[derive(Clone, Debug)]
pub enum Action {
    CheckIn { node: NodeId, got: Vec<Label> },
    Create { query: Label, nodes: Vec<NodeId>, invalidated: bool },
    Add { query: Label, nodes: Vec<NodeId>, invalidated: bool },
    Report { node: NodeId, query: Label, stored: bool },
}

/// What the store did for a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoreUse {
    NotAsked,
    Answered,
    /// It returned an error.
    Failed,
    /// The engine stopped waiting.
    Abandoned,
}

/// The engine that a call went to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Engine {
    pub(super) number: u32,
    /// Engines that share an honest cache give it one name.
    pub(super) cache: &'static str,
}

#[derive(Clone, Debug)]
pub(super) struct Call {
    pub(super) span: Span,
    pub(super) engine: Engine,
    pub(super) action: Action,
    pub(super) error: Option<ErrorKind>,
    pub(super) store: StoreUse,
    pub(super) store_time: Duration,
    /// Whether the cache failed to say if there was a marker, or to say it in time.
    pub(super) cache_failed: bool,
    /// The check-ins that were waiting for this engine's store when the call ended.
    pub(super) waiting: usize,
    /// A moment by which a create or add is known to have committed.
    pub(super) committed: Option<Moment>,
}

impl Call {
    pub(super) fn new(engine: Engine, began: Moment, action: Action) -> Self {
        Self {
            span: began.into(),
            engine,
            action,
            error: None,
            store: StoreUse::NotAsked,
            store_time: Duration::ZERO,
            cache_failed: false,
            waiting: 0,
            committed: None,
        }
    }

    pub(super) fn succeeded(&self) -> bool {
        self.span.ended != Moment::NEVER && self.error.is_none()
    }
}

#[derive(Debug)]
pub(super) struct Idle {
    pub(super) span: Span,
    pub(super) engines: usize,
    pub(super) repair_reads: usize,
}

pub(super) struct Log {
    pub(super) bounds: Bounds,
    /// In the order they began.
    pub(super) calls: Vec<Call>,
    pub(super) faults: Vec<(Fault, Span)>,
    pub(super) idle: Vec<Idle>,
}

impl Log {
    pub(super) fn new(bounds: Bounds) -> Self {
        Self { bounds, calls: Vec::new(), faults: Vec::new(), idle: Vec::new() }
    }
}

impl fmt::Display for Log {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:?}", self.bounds)?;
        self.faults.iter().try_for_each(|fault| writeln!(f, "{fault:?}"))?;
        self.calls.iter().try_for_each(|call| writeln!(f, "{call:?}"))
    }
}
