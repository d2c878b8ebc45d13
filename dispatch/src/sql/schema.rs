//! Creating, checking and dropping the tables.

use sqlx::{
    AssertSqlSafe, SqlSafeStr,
    migrate::{MigrateError, Migration, MigrationType, Migrator},
};

use super::{
    database::{Database, Lane},
    statement::sql,
};
use crate::{Error, ErrorKind};

const TABLES: &str =
    "tags nodes key_state unanswered results links batches queries state migrations";

pub(super) async fn migrate(db: &Database) -> Result<(), Error> {
    let migrations =
        db.driver.syntax().migrations.iter().zip(1..).map(|((name, text), version)| {
            let text = AssertSqlSafe(db.with_prefix(text)).into_sql_str();
            Migration::new(version, (*name).into(), MigrationType::Simple, text, false)
        });
    let mut migrator = Migrator::with_migrations(migrations.collect());
    migrator.dangerous_set_table_name(db.with_prefix("dispatch_migrations"));
    // A newer program may have migrated further. `check` decides whether that shuts us out.
    migrator.set_ignore_missing(true);
    db.driver.migrate(migrator).await
}

pub(super) fn failure(error: MigrateError) -> Error {
    match error {
        MigrateError::VersionMismatch(_) => Error::new(ErrorKind::IncompatibleSchema, error),
        error => Error::database(error),
    }
}

/// Checks that this program can use the tables, and returns the deployment's id.
pub(super) async fn check(db: &Database) -> Result<String, Error> {
    let incompatible = |cause: String| Error::new(ErrorKind::IncompatibleSchema, cause);
    let mut connection = db.connection(Lane::Read).await?;
    let state = sql!("SELECT deployment_id, oldest_program FROM dispatch_state WHERE id = 1");
    let mut state = connection.one(state).await.map_err(|error| {
        if is_missing_table(&error) {
            incompatible(format!("there are no {}* tables, and migration is off", db.prefix))
        } else {
            error
        }
    })?;
    let (deployment_id, needed) = (state.get()?, state.get::<u64>()?);
    let known = db.driver.syntax().migrations.len() as u64;
    if needed > known {
        return Err(incompatible(format!(
            "the tables need a program that knows migration {needed}, and this one stops at {known}"
        )));
    }
    Ok(deployment_id)
}

fn is_missing_table(error: &Error) -> bool {
    const UNDEFINED_TABLE: &str = "42P01";
    let error = error.cause().downcast_ref().and_then(sqlx::Error::as_database_error);
    error.is_some_and(|error| {
        error.code().as_deref() == Some(UNDEFINED_TABLE)
            || error.message().starts_with("no such table")
    })
}

pub(super) async fn drop_tables(db: &Database) -> Result<(), Error> {
    let mut transaction = db.begin().await?;
    for table in TABLES.split(' ') {
        transaction.execute(sql!(format!("DROP TABLE IF EXISTS dispatch_{table}"))).await?;
    }
    transaction.commit().await
}
