//! What both drivers do with sqlx's pools and migrations.

use sqlx::migrate::MigrateError;

use crate::{Error, ErrorKind, Explained};

/// Connections that check-ins may open, and as many again for repair.
pub(crate) const RESERVED_CONNECTIONS: u32 = 3;

pub(crate) fn no_connection() -> Error {
    Error::new(ErrorKind::Timeout, "it is unreachable, or every connection is busy")
}

pub(crate) fn pool_failure(error: sqlx::Error) -> Error {
    match error {
        sqlx::Error::PoolTimedOut => no_connection(),
        error => Error::database(error),
    }
}

pub(crate) fn migration_failure(error: MigrateError) -> Error {
    match error {
        MigrateError::VersionMismatch(_) => Error::new(ErrorKind::IncompatibleSchema, error),
        error => Error::database(Explained::new("cannot migrate the tables", error)),
    }
}
