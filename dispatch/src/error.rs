use std::{error::Error as StdError, fmt, sync::Arc};

#[cfg(any(feature = "sqlite", feature = "postgres", feature = "mysql"))]
pub(crate) use dispatch_database::Explained;

/// Why a call to the engine, a store or the node registry failed. The cache is never the reason.
///
/// The message names the cause, and holds no secret.
///
/// ```
/// use dispatch_queries::{ErrorKind, NewQuery};
///
/// let error = NewQuery::new("  ").validate().unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::InvalidQuery);
/// assert_eq!(error.to_string(), "invalid query: the SQL is empty");
/// assert!(!error.is_transient());
/// ```
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    cause: Arc<dyn StdError + Send + Sync>,
}

/// What sort of failure an [`Error`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The query would go to no node.
    NoTargets,
    /// The query's SQL, lifetime or creator is unusable.
    InvalidQuery,
    /// A result's rows are malformed or too large.
    InvalidResult,
    /// A builder was given a value out of range.
    InvalidSetting,
    /// The database URL is malformed, or its driver is not compiled in.
    InvalidUrl,
    /// Some other argument is unusable: an id, a cursor, a tag or an enrolment.
    InvalidInput,
    /// There is no such query or node.
    NotFound,
    /// The query has expired or was cancelled.
    QueryEnded,
    /// Too many calls are waiting for the database, so this one was refused.
    Overloaded,
    /// The database did not answer in time. A write may still have committed.
    Timeout,
    /// The database failed. A write may still have committed.
    Database,
    /// The tables are missing, or need a newer version of this crate.
    IncompatibleSchema,
    /// The change would reach nodes outside the handle's scope.
    OutOfScope,
}

impl Error {
    /// An error of this kind. The cause is any error or message.
    pub fn new(kind: ErrorKind, cause: impl Into<Box<dyn StdError + Send + Sync>>) -> Self {
        Self { kind, cause: cause.into().into() }
    }

    /// A database failure, as a store of your own or a mock returns it.
    pub fn database(cause: impl Into<Box<dyn StdError + Send + Sync>>) -> Self {
        Self::new(ErrorKind::Database, cause)
    }

    /// What the application's own code returned. An error of ours stays as it is.
    pub(crate) fn of_application(cause: impl Into<Box<dyn StdError + Send + Sync>>) -> Self {
        cause.into().downcast().map_or_else(Self::database, |ours: Box<Self>| *ours)
    }

    /// What sort of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the same call may succeed later, with nobody changing anything.
    ///
    /// A [`Database`](ErrorKind::Database) failure may, unless it comes from an sqlx error that
    /// says otherwise: a wrong password, a missing grant or a missing table, say.
    pub fn is_transient(&self) -> bool {
        match self.kind {
            ErrorKind::Overloaded | ErrorKind::Timeout => true,
            #[cfg(any(feature = "sqlite", feature = "postgres", feature = "mysql"))]
            ErrorKind::Database => !dispatch_database::is_lasting(self.cause()),
            #[cfg(not(any(feature = "sqlite", feature = "postgres", feature = "mysql")))]
            ErrorKind::Database => true,
            _ => false,
        }
    }

    /// The cause that the error was made from, for downcasting.
    pub fn cause(&self) -> &(dyn StdError + Send + Sync + 'static) {
        &*self.cause
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let summary = match self.kind {
            ErrorKind::NoTargets => "no targets",
            ErrorKind::InvalidQuery => "invalid query",
            ErrorKind::InvalidResult => "invalid result",
            ErrorKind::InvalidSetting => "invalid setting",
            ErrorKind::InvalidUrl => "invalid database URL",
            ErrorKind::InvalidInput => "invalid input",
            ErrorKind::NotFound => "not found",
            ErrorKind::OutOfScope => "out of scope",
            ErrorKind::QueryEnded => "the query has ended",
            ErrorKind::Overloaded => "overloaded",
            ErrorKind::Timeout => "the database timed out",
            ErrorKind::Database => "the database failed",
            ErrorKind::IncompatibleSchema => "incompatible schema",
        };
        write!(f, "{summary}: {}", self.cause)
    }
}

impl StdError for Error {
    // The cause's own message is already in ours, so a report continues with what lies under it.
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.cause.source()
    }
}

#[cfg(any(feature = "sqlite", feature = "postgres", feature = "mysql"))]
#[doc(hidden)]
impl From<dispatch_database::Error> for Error {
    fn from(error: dispatch_database::Error) -> Self {
        let kind = match error.kind() {
            dispatch_database::ErrorKind::InvalidUrl => ErrorKind::InvalidUrl,
            dispatch_database::ErrorKind::Timeout => ErrorKind::Timeout,
            dispatch_database::ErrorKind::Database => ErrorKind::Database,
            dispatch_database::ErrorKind::IncompatibleSchema => ErrorKind::IncompatibleSchema,
        };
        Self { kind, cause: Arc::clone(error.cause()) }
    }
}
