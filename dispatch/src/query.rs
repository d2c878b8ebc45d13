use std::{fmt, str::FromStr, sync::Arc, time::Duration};

use uuid::Uuid;

use crate::{Error, ErrorKind, outcome::AnyObject, validate};

/// Names a query. It prints and parses as a UUID.
///
/// Part of it is random, so a late result cannot land on another query after a database restore.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueryId(Uuid);

impl QueryId {
    /// An id that no other query has.
    pub fn unique() -> Self {
        Self(Uuid::now_v7())
    }
}

impl From<u128> for QueryId {
    fn from(id: u128) -> Self {
        Self(Uuid::from_u128(id))
    }
}

impl From<QueryId> for u128 {
    fn from(id: QueryId) -> Self {
        id.0.as_u128()
    }
}

impl fmt::Display for QueryId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for QueryId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Uuid::try_parse(text.trim())
            .map(Self)
            .map_err(|_| Error::new(ErrorKind::InvalidInput, "a query id must be a UUID"))
    }
}

/// A query to create.
///
/// ```
/// use std::time::Duration;
/// use dispatch_queries::NewQuery;
///
/// let query = NewQuery::new("SELECT * FROM uptime")
///     .expires_in(Duration::from_secs(600))
///     .created_by("on-call");
/// assert!(query.validate().is_ok());
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewQuery {
    sql: String,
    lifetime: Duration,
    creator: Option<String>,
    name: Option<String>,
    target: Option<String>,
    original: Option<QueryId>,
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(crate) scope: crate::Scope,
}

impl NewQuery {
    /// The longest SQL that a query can have: 1 MiB.
    pub const MAX_SQL_BYTES: usize = 1 << 20;
    const MAX_LABEL_BYTES: usize = 256;
    const MAX_TARGET_BYTES: usize = 8 << 20;

    /// A query that expires in a day. The SQL is for the nodes: it is never parsed or run here.
    pub fn new(sql: impl Into<String>) -> Self {
        Self {
            sql: sql.into(),
            lifetime: Duration::from_secs(24 * 60 * 60),
            creator: None,
            name: None,
            target: None,
            original: None,
            #[cfg(any(feature = "sqlite", feature = "postgres"))]
            scope: crate::Scope::all(),
        }
    }

    /// How long to offer the query to nodes that have not answered: from 1 ms to 365 days.
    #[must_use]
    pub fn expires_in(mut self, lifetime: Duration) -> Self {
        self.lifetime = lifetime;
        self
    }

    /// Who asked, in at most 256 bytes.
    #[must_use]
    pub fn created_by(mut self, creator: impl Into<String>) -> Self {
        self.creator = Some(creator.into());
        self
    }

    /// What to call it, in at most 256 bytes. It need not be unique.
    #[must_use]
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// How its nodes were chosen, in your own terms: the text of a JSON object of up to 8 MiB. It is
    /// kept exactly, for whoever reads the results, and does not decide who is asked.
    #[must_use]
    pub fn targeted_as(mut self, json: impl Into<String>) -> Self {
        self.target = Some(json.into());
        self
    }

    /// The earlier query that this one repeats, so that its results are not taken for the whole.
    #[must_use]
    pub fn rerun_of(mut self, original: QueryId) -> Self {
        self.original = Some(original);
        self
    }

    /// The scope that it is made within, which keeps it whatever becomes of its nodes. A standing
    /// query goes to no node that comes to match outside it.
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    #[must_use]
    pub fn within(mut self, scope: &crate::Scope) -> Self {
        self.scope = scope.clone();
        self
    }

    /// The SQL that nodes are to run.
    pub fn sql(&self) -> &str {
        &self.sql
    }

    /// What [`expires_in`](Self::expires_in) set.
    pub fn lifetime(&self) -> Duration {
        self.lifetime
    }

    /// What [`created_by`](Self::created_by) set.
    pub fn creator(&self) -> Option<&str> {
        self.creator.as_deref()
    }

    /// What [`named`](Self::named) set.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// What [`targeted_as`](Self::targeted_as) set.
    pub fn target(&self) -> Option<&str> {
        self.target.as_deref()
    }

    /// What [`rerun_of`](Self::rerun_of) set.
    pub fn original(&self) -> Option<QueryId> {
        self.original
    }

    /// Makes the checks that creating the query would.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidQuery`] if a value is past its limit, or the SQL is blank or holds a
    /// NUL. Either of those would make osquery drop the other queries in the same reply.
    pub fn validate(&self) -> Result<(), Error> {
        let kind = ErrorKind::InvalidQuery;
        validate::text(kind, "the SQL", &self.sql, Self::MAX_SQL_BYTES)?;
        validate::duration(kind, "expires_in", self.lifetime)?;
        if let Some(creator) = self.creator() {
            validate::text(kind, "created_by", creator, Self::MAX_LABEL_BYTES)?;
        }
        if let Some(name) = self.name() {
            validate::text(kind, "the name", name, Self::MAX_LABEL_BYTES)?;
        }
        if let Some(target) = self.target() {
            validate::text(kind, "the target", target, Self::MAX_TARGET_BYTES)?;
            let malformed = |_| Error::new(kind, "the target is not a JSON object");
            serde_json::from_str::<AnyObject>(target).map_err(malformed)?;
        }
        Ok(())
    }
}

/// A query that a node has yet to answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PendingQuery {
    id: QueryId,
    sql: Arc<str>,
    has_overrun: bool,
    is_recall: bool,
    unanswered_offers: u64,
    is_hopeless: bool,
}

impl PendingQuery {
    /// What a store or a mock returns for a check-in.
    pub fn new(id: QueryId, sql: impl Into<Arc<str>>) -> Self {
        Self {
            id,
            sql: sql.into(),
            has_overrun: false,
            is_recall: false,
            unanswered_offers: 0,
            is_hopeless: false,
        }
    }

    /// The id to report the result under.
    pub fn id(&self) -> QueryId {
        self.id
    }

    /// The SQL that the node is to run.
    pub fn sql(&self) -> &str {
        &self.sql
    }

    /// Whether `Queries::record_overrun` has been told that the node ran out of time over it.
    pub fn has_overrun(&self) -> bool {
        self.has_overrun
    }

    /// Whether this only names a query whose result the node should stop sending. Its SQL is empty,
    /// and it takes no result. Only `Queries::record_overrun` makes one.
    pub fn is_recall(&self) -> bool {
        self.is_recall
    }

    /// How many of the offers that `SqlStore::note_offer` was told of have gone unanswered.
    pub fn unanswered_offers(&self) -> u64 {
        self.unanswered_offers
    }

    /// Whether the node has left it unanswered at least four times, two of them alone, over 20 s or
    /// more. Report it as failed, and do not offer it again.
    pub fn is_hopeless(&self) -> bool {
        self.is_hopeless
    }
}

#[cfg(any(feature = "sqlite", feature = "postgres"))]
impl PendingQuery {
    pub(crate) fn recall(id: QueryId) -> Self {
        Self { has_overrun: true, is_recall: true, ..Self::new(id, "") }
    }

    pub(crate) fn with_overrun(self, has_overrun: bool) -> Self {
        Self { has_overrun, ..self }
    }

    pub(crate) fn with_unanswered(self, unanswered_offers: u64, is_hopeless: bool) -> Self {
        Self { unanswered_offers, is_hopeless, ..self }
    }
}
