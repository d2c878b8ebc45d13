//! The server's own tables, which have their own migrations beside the library's.

use dispatch_queries::{
    Error, ErrorKind, SqlStore,
    extension::{Sql, Tables, unless_missing},
};

/// SQL that differs between the databases only in how it reads their clock.
macro_rules! with_clock {
    ($first:literal $(NOW $rest:literal)+) => {
        dispatch_queries::extension::Sql {
            postgres: concat!($first $(, "dispatch_now()", $rest)+),
            sqlite: concat!($first $(, "(SELECT now FROM dispatch_clock)", $rest)+),
        }
    };
}
pub(crate) use with_clock;

macro_rules! migration {
    ($name:literal) => {
        (
            $name,
            Sql {
                postgres: include_str!(concat!("../migrations/postgres/", $name, ".sql")),
                sqlite: include_str!(concat!("../migrations/sqlite/", $name, ".sql")),
            },
        )
    };
}

/// Oldest first. A released one never changes, and each raises `newest_migration`.
const MIGRATIONS: &[(&str, Sql)] = &[
    migration!("0001_carves"),
    migration!("0002_access"),
    migration!("0003_idempotency_keys"),
    migration!("0004_nodes"),
];

const NO_TABLES: &str = "there can be no carves, named tokens, audit trail or removal of unseen \
    nodes until `qdispatch migrate` has made their tables";

/// Explains the failure of a statement that found no tables.
pub(crate) fn required<T>(read: Result<T, Error>) -> Result<T, Error> {
    unless_missing(read)?.ok_or_else(|| Error::new(ErrorKind::IncompatibleSchema, NO_TABLES))
}

pub(super) async fn migrate(store: &SqlStore) -> Result<(), Error> {
    Tables::of(store).migrate("dispatch_server_migrations", MIGRATIONS).await
}

/// Checks that this program can use the tables. All else works with none of them.
pub(super) async fn check(store: &SqlStore) -> Result<(), Error> {
    let sql = Sql::same(
        "SELECT oldest_program, newest_migration FROM dispatch_server_state WHERE id = 1",
    );
    let tables = Tables::of(store);
    let mut connection = tables.read().await?;
    let state =
        connection.one(sql, |row| Ok((row.get("oldest_program")?, row.get("newest_migration")?)));
    let known = MIGRATIONS.len() as u64;
    let fault = match unless_missing::<(u64, u64)>(state.await)? {
        None => {
            tracing::warn!("{NO_TABLES}");
            return Ok(());
        }
        Some((needed, _)) if needed > known => {
            format!("need a program that knows migration {needed}, and this one stops at {known}")
        }
        Some((_, applied)) if applied < known => {
            format!("stop at migration {applied}, this program needs {known}, and migration is off")
        }
        Some(_) => return Ok(()),
    };
    Err(Error::new(ErrorKind::IncompatibleSchema, format!("the server's own tables {fault}")))
}
