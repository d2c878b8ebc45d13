use std::{error::Error, fmt, sync::Arc};

/// A backend could not do what it was asked.
///
/// The engine never passes one on: it reads the database instead. The message includes the
/// cause's, and [`cause`](Self::cause) gives the cause itself.
///
/// ```
/// use dispatch_cache_core::{CacheError, CacheErrorKind};
///
/// let error = CacheError::new(CacheErrorKind::Unavailable, "connection refused");
/// assert_eq!(error.to_string(), "the cache is unavailable: connection refused");
/// ```
#[derive(Clone, Debug)]
pub struct CacheError {
    kind: CacheErrorKind,
    cause: Arc<dyn Error + Send + Sync>,
}

/// What sort of fault a [`CacheError`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CacheErrorKind {
    /// The cache cannot be reached, or has more calls waiting than it allows.
    Unavailable,
    /// The cache did not answer in time. The command may still take effect.
    Timeout,
    /// The cache answered with a refusal: it is full or read-only, say.
    Refused,
    /// The address, credentials or settings are wrong, so trying again will not help.
    Config,
    /// Any other fault.
    Other,
}

impl CacheError {
    /// An error of this kind. The cause is any error or message, and must hold no secret.
    pub fn new(kind: CacheErrorKind, cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self { kind, cause: cause.into().into() }
    }

    /// What sort of fault this is.
    pub fn kind(&self) -> CacheErrorKind {
        self.kind
    }

    /// The cause that the error was made from, for downcasting.
    pub fn cause(&self) -> &(dyn Error + Send + Sync + 'static) {
        &*self.cause
    }
}

impl fmt::Display for CacheError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let summary = match self.kind {
            CacheErrorKind::Unavailable => "the cache is unavailable",
            CacheErrorKind::Timeout => "the cache timed out",
            CacheErrorKind::Refused => "the cache refused a command",
            CacheErrorKind::Config => "the cache is misconfigured",
            CacheErrorKind::Other => "the cache failed",
        };
        write!(f, "{summary}: {}", self.cause)
    }
}

impl Error for CacheError {
    // The cause's own message is already in ours, so a report continues with what lies under it.
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.cause.source()
    }
}
