//! How a driver fails.

mod lasting;

use std::{error::Error as StdError, fmt, sync::Arc};

pub use lasting::is_lasting;

/// What lies under an [`Error`].
pub type Cause = Arc<dyn StdError + Send + Sync>;

/// Why a driver failed. It holds no secret.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    cause: Cause,
}

/// What sort of failure an [`Error`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The URL is malformed.
    InvalidUrl,
    /// The database did not answer in time.
    Timeout,
    /// The database failed.
    Database,
    /// A migration differs from the one that the database had.
    IncompatibleSchema,
}

impl Error {
    /// An error of this kind. The cause is any error or message.
    pub fn new(kind: ErrorKind, cause: impl Into<Box<dyn StdError + Send + Sync>>) -> Self {
        Self { kind, cause: cause.into().into() }
    }

    /// A failure of the database.
    pub fn database(cause: impl Into<Box<dyn StdError + Send + Sync>>) -> Self {
        Self::new(ErrorKind::Database, cause)
    }

    /// What sort of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The cause that the error was made from.
    pub fn cause(&self) -> &Cause {
        &self.cause
    }

    /// Whether the same call may succeed later, with nobody changing anything.
    pub fn is_transient(&self) -> bool {
        match self.kind {
            ErrorKind::Timeout => true,
            ErrorKind::Database => !is_lasting(&*self.cause),
            ErrorKind::InvalidUrl | ErrorKind::IncompatibleSchema => false,
        }
    }

    /// The same failure, with words before its cause.
    #[cfg(feature = "postgres")]
    pub(crate) fn explained(self, context: String) -> Self {
        Self::new(self.kind, Explained { context, source: self.cause })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(f)
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.cause.source()
    }
}

/// A failure with a few words on what it means, which keeps the failure as its source.
#[derive(Debug)]
pub struct Explained {
    context: String,
    source: Cause,
}

impl Explained {
    /// Puts `context` before the failure's own message.
    pub fn new(context: impl Into<String>, source: impl StdError + Send + Sync + 'static) -> Self {
        Self { context: context.into(), source: Arc::new(source) }
    }
}

impl fmt::Display for Explained {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.context, self.source)
    }
}

impl StdError for Explained {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&*self.source)
    }
}
