//! Errors that hold no part of a URL's credentials.
//!
//! The server repeats what it was sent, as in `database "x" does not exist`. Anyone may print an
//! error's sources, so it is the `sqlx::Error` itself that is replaced, by one of the same kind.

use std::{borrow::Cow, error::Error as StdError, fmt};

use sqlx::error::{BoxDynError, DatabaseError};

use crate::{Error, ErrorKind, Explained};

const STRAY_AT: &str = "the URL is not shown, since it has an `@` after its host (in a user name, \
    password or value, write `@` as %40, `/` as %2F and `?` as %3F)";

/// A URL that we cannot take. `problem` must quote no value from it.
pub(super) fn invalid(problem: &str, has_stray_at: bool) -> Error {
    match has_stray_at {
        true => Error::new(ErrorKind::InvalidUrl, format!("{problem}; {STRAY_AT}")),
        false => Error::new(ErrorKind::InvalidUrl, problem),
    }
}

/// What to keep out of the errors of a connection.
pub(super) struct Redaction {
    pub(super) user: String,
    /// Any part of the URL may be a piece of the password.
    pub(super) has_stray_at: bool,
}

impl Redaction {
    pub(super) fn one(&self, error: sqlx::Error) -> Error {
        let error = self.redact(error);
        match self.has_stray_at {
            true => Error::database(Explained::new(STRAY_AT, error)),
            false => Error::database(error),
        }
    }

    /// The failures of the two attempts that `allow` and `prefer` make.
    pub(super) fn both(&self, first: sqlx::Error, second: sqlx::Error) -> Error {
        if first.to_string() == second.to_string() {
            return self.one(second);
        }
        let hint = if self.has_stray_at { format!("{STRAY_AT}: ") } else { String::new() };
        let context = format!("{hint}{}; and on a second attempt", self.redact(first));
        Error::database(Explained::new(context, self.redact(second)))
    }

    fn redact(&self, error: sqlx::Error) -> sqlx::Error {
        match error {
            sqlx::Error::Database(error) => {
                let code = error.code().unwrap_or_default().into_owned();
                let message = match self.has_stray_at {
                    true => format!("{} (SQLSTATE {code})", meaning(&code, error.message())),
                    false => error.message().replace(&format!("\"{}\"", self.user), "\"…\""),
                };
                let is_safe = message == error.message();
                sqlx::Error::Database(if is_safe {
                    error
                } else {
                    Box::new(Refusal { code, message })
                })
            }
            // The system's errors and our own TLS errors name no host.
            error => error,
        }
    }
}

fn meaning(code: &str, message: &str) -> &'static str {
    match code {
        "28P01" => "password authentication failed",
        "28000" => "the role does not exist, or pg_hba.conf does not admit it",
        "3D000" => "the database does not exist",
        // PgBouncer has one code for everything, so `is_transient` goes by these words.
        _ if message.contains("authentication failed") => "authentication failed",
        _ if message.starts_with("no such ") => "no such user or database",
        _ => "the server refused the connection",
    }
}

/// The server's error, with its code and a message that is safe to print.
#[derive(Debug)]
struct Refusal {
    code: String,
    message: String,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl StdError for Refusal {}

impl DatabaseError for Refusal {
    fn message(&self) -> &str {
        &self.message
    }

    fn code(&self) -> Option<Cow<'_, str>> {
        Some(Cow::Borrowed(&self.code))
    }

    fn kind(&self) -> sqlx::error::ErrorKind {
        sqlx::error::ErrorKind::Other
    }

    fn as_error(&self) -> &(dyn StdError + Send + Sync + 'static) {
        self
    }

    fn as_error_mut(&mut self) -> &mut (dyn StdError + Send + Sync + 'static) {
        self
    }

    fn into_error(self: Box<Self>) -> BoxDynError {
        self
    }
}
