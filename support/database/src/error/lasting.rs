//! Which of sqlx's errors a retry cannot get past.

use std::{error::Error as StdError, io, iter::successors};

use sqlx::error::DatabaseError;

/// Judges the first sqlx error among a failure and its sources. Without one, it may pass.
pub fn is_lasting(failure: &(dyn StdError + 'static)) -> bool {
    let mut chain = successors(Some(failure), |&error| error.source());
    chain.find_map(|error| error.downcast_ref()).is_some_and(|error| match error {
        sqlx::Error::Database(refusal) => is_lasting_refusal(&**refusal),
        // This is how rustls reports a certificate that it does not accept.
        sqlx::Error::Io(error) => error.kind() == io::ErrorKind::InvalidData,
        sqlx::Error::Configuration(_)
        | sqlx::Error::InvalidArgument(_)
        | sqlx::Error::Tls(_)
        | sqlx::Error::RowNotFound
        | sqlx::Error::TypeNotFound { .. }
        | sqlx::Error::ColumnIndexOutOfBounds { .. }
        | sqlx::Error::ColumnNotFound(_)
        | sqlx::Error::ColumnDecode { .. }
        | sqlx::Error::Encode(_)
        | sqlx::Error::Decode(_)
        | sqlx::Error::PoolClosed => true,
        _ => false,
    })
}

fn is_lasting_refusal(refusal: &dyn DatabaseError) -> bool {
    /// Bad data, a constraint, a wrong password, no such database or schema, a missing grant or
    /// table, and a limit of the program.
    const SQLSTATE_CLASSES: [&str; 7] = ["22", "23", "28", "3D", "3F", "42", "54"];
    /// ERROR (such as a missing table), PERM, READONLY, CORRUPT, CANTOPEN, TOOBIG, CONSTRAINT,
    /// MISMATCH, AUTH and NOTADB.
    const SQLITE_CODES: [u32; 10] = [1, 3, 8, 11, 14, 18, 19, 20, 23, 26];
    /// PgBouncer gives all its errors this code, and MySQL gives its limits on connections 42000.
    const POOLER: &str = "08P01";

    let code = refusal.code().unwrap_or_default();
    let message = refusal.message();
    if code == POOLER {
        message.contains("authentication failed") || message.starts_with("no such ")
    } else if code.len() == POOLER.len() {
        SQLSTATE_CLASSES.iter().any(|class| code.starts_with(class))
            && !message.contains("max_user_connections")
    } else {
        code.parse::<u32>().is_ok_and(|code| SQLITE_CODES.contains(&(code & 0xff)))
    }
}
