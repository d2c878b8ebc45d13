//! Creating, upgrading and checking the tables.

use sqlx::{
    AssertSqlSafe, SqlSafeStr,
    migrate::{Migration, MigrationType, Migrator},
};

use super::{
    database::{Database, Purpose},
    driver::MigrationFile,
};
use crate::{Error, ErrorKind};

pub(super) async fn migrate(db: &Database) -> Result<(), Error> {
    apply(db, "dispatch_migrations", db.driver.migrations()).await
}

/// Applies those of `files` that the table `record` does not list yet.
pub(super) async fn apply(
    db: &Database,
    record: &str,
    files: &[MigrationFile],
) -> Result<(), Error> {
    let migrations = files.iter().zip(1..).map(|(file, version)| {
        let text = db.context.with_prefix(file.sql);
        let sql = |text| AssertSqlSafe::<String>(text).into_sql_str();
        // A server in FIPS mode has no md5(). The checksum stays that of the released text.
        let without_md5 = text.replace(
            "md5(gen_random_uuid()::text)",
            "encode(sha256(uuid_send(gen_random_uuid())), 'hex')",
        );
        // The driver opens one transaction around them all.
        let no_transaction = true;
        let kind = MigrationType::Simple;
        let released = Migration::new(version, file.name.into(), kind, sql(text), no_transaction);
        Migration { sql: sql(without_md5), ..released }
    });
    let mut migrator = Migrator::with_migrations(migrations.collect());
    migrator.dangerous_set_table_name(db.context.with_prefix(record));
    // A newer program may have migrated further. `check` decides whether that shuts us out.
    migrator.set_ignore_missing(true);
    db.driver.migrate(migrator).await
}

/// Checks that this program can use the tables, and returns the deployment's id.
pub(super) async fn check(db: &Database) -> Result<String, Error> {
    let incompatible = |cause: String| Err(Error::new(ErrorKind::IncompatibleSchema, cause));
    let (prefix, known) = (&db.context.prefix, db.driver.migrations().len() as u64);
    let mut connection = db.connection(Purpose::Read).await?;

    let Some(deployment) = unless_missing(connection.deployment().await)? else {
        return incompatible(format!("there are no {prefix}* tables, and migration is off"));
    };
    let needed = deployment.oldest_program;
    if needed > known {
        return incompatible(format!(
            "the tables need a program that knows migration {needed}, and this one stops at {known}"
        ));
    }
    let applied = unless_missing(connection.newest_migration().await)?.unwrap_or(1);
    if applied < known {
        return incompatible(format!(
            "the {prefix}* tables are too old: they stop at migration {applied}, this program \
            needs {known}, and migration is off"
        ));
    }
    Ok(deployment.id)
}

/// Turns the error for a missing table or column into `None`.
pub fn unless_missing<T>(read: Result<T, Error>) -> Result<Option<T>, Error> {
    const UNDEFINED_TABLE_OR_COLUMN: [&str; 2] = ["42P01", "42703"];
    let is_missing = |error: &Error| {
        let error = error.cause().downcast_ref().and_then(sqlx::Error::as_database_error);
        error.is_some_and(|error| {
            error.code().is_some_and(|code| UNDEFINED_TABLE_OR_COLUMN.contains(&&*code))
                || error.message().starts_with("no such ")
        })
    };
    read.map(Some).or_else(|error| if is_missing(&error) { Ok(None) } else { Err(error) })
}
