//! Creating, upgrading and checking a set of tables: the store's, or an application's.

use sqlx::{
    AssertSqlSafe, SqlSafeStr,
    migrate::{MigrationType, Migrator},
};

use super::{
    database::{Database, Purpose},
    statement::Sql,
};
use crate::{Error, ErrorKind};

macro_rules! migration {
    ($number:literal, $name:literal) => {
        Migration::new(
            $name,
            Sql {
                postgres: include_str!(concat!(
                    "../../migrations/postgres/",
                    $number,
                    "_",
                    $name,
                    ".sql"
                )),
                sqlite: include_str!(concat!(
                    "../../migrations/sqlite/",
                    $number,
                    "_",
                    $name,
                    ".sql"
                )),
            },
        )
    };
}

/// The store's own tables.
pub(super) const STORE: Schema = Schema {
    prefix: "dispatch_",
    migrations: &[
        migration!("0001", "schema"),
        migration!("0002", "endings"),
        migration!("0003", "overruns"),
        migration!("0004", "offers"),
        migration!("0005", "details"),
        migration!("0006", "query_records"),
        migration!("0007", "scopes"),
        migration!("0008", "contests"),
    ],
    without_statistics: &[
        "dispatch_queries",
        "dispatch_query_records",
        "dispatch_batches",
        "dispatch_links",
        "dispatch_results",
        "dispatch_unanswered",
        "dispatch_nodes",
        "dispatch_tags",
        "dispatch_last_tags",
        "dispatch_node_history",
    ],
};

/// One step that creates or upgrades tables. Once a database has had it, it must never change.
#[derive(Clone, Copy, Debug)]
pub struct Migration {
    name: &'static str,
    sql: Sql,
}

impl Migration {
    /// Any number of statements. They get the store's table prefix, and are otherwise sent as
    /// they are.
    pub const fn new(name: &'static str, sql: Sql) -> Self {
        Self { name, sql }
    }

    fn for_sqlx(&self, version: i64, db: &Database) -> sqlx::migrate::Migration {
        let text = db.context.with_prefix(self.sql.text(db.driver.dialect()));
        // A server in FIPS mode has no md5(). The checksum stays that of the released text.
        let without_md5 = text.replace(
            "md5(gen_random_uuid()::text)",
            "encode(sha256(uuid_send(gen_random_uuid())), 'hex')",
        );
        // The driver opens one transaction around them all.
        let no_transaction = true;
        let mut migration = sqlx::migrate::Migration::new(
            version,
            self.name.into(),
            MigrationType::Simple,
            AssertSqlSafe(text).into_sql_str(),
            no_transaction,
        );
        migration.sql = AssertSqlSafe(without_md5).into_sql_str();
        migration
    }
}

/// A set of tables, and the migrations that make them.
///
/// Those that a database has had are recorded in the table `<prefix>migrations`. The first must
/// create `<prefix>state`, with one row of three 64-bit integers:
///
/// | Column | Holds |
/// |---|---|
/// | `id` | 1 |
/// | `newest_migration` | The number of the latest migration, counting from 1. Each one raises it. |
/// | `oldest_program` | The migration that a program must know to use the tables. Raise it when earlier programs cannot. |
#[derive(Clone, Copy, Debug)]
pub struct Schema {
    prefix: &'static str,
    migrations: &'static [Migration],
    /// The tables whose statements SQLite must plan with no statistics.
    without_statistics: &'static [&'static str],
}

/// The row of a schema's `state` table.
struct Versions {
    oldest_program: u64,
    newest_migration: u64,
}

impl Schema {
    /// `prefix` goes into SQL as it is. `migrations` has the oldest first.
    pub const fn new(prefix: &'static str, migrations: &'static [Migration]) -> Self {
        Self { prefix, migrations, without_statistics: &[] }
    }

    pub(crate) async fn migrate(&self, db: &Database) -> Result<(), Error> {
        let numbered = self.migrations.iter().zip(1..);
        let migrations = numbered.map(|(migration, version)| migration.for_sqlx(version, db));
        let mut migrator = Migrator::with_migrations(migrations.collect());
        let record = format!("{}migrations", self.prefix);
        migrator.dangerous_set_table_name(db.context.with_prefix(&record));
        // A newer program may have migrated further. `check` decides whether that shuts us out.
        migrator.set_ignore_missing(true);
        Ok(db.driver.migrate(migrator, self.without_statistics).await?)
    }

    pub(crate) async fn check(&self, db: &Database) -> Result<(), Error> {
        let known = self.migrations.len() as u64;
        let fault = match self.versions(db).await? {
            None => "are missing or too old, and have not been migrated".to_owned(),
            Some(Versions { oldest_program, .. }) if oldest_program > known => format!(
                "need a program that knows migration {oldest_program}, and this one stops at {known}"
            ),
            Some(Versions { newest_migration, .. }) if newest_migration < known => format!(
                "are too old: they stop at migration {newest_migration}, and this program needs {known}"
            ),
            Some(_) => return Ok(()),
        };
        let prefix = db.context.with_prefix(self.prefix);
        Err(Error::new(ErrorKind::IncompatibleSchema, format!("the {prefix}* tables {fault}")))
    }

    /// `None` if the table, its row or one of its columns is missing.
    async fn versions(&self, db: &Database) -> Result<Option<Versions>, Error> {
        let prefix = self.prefix;
        let select =
            format!("SELECT oldest_program, newest_migration FROM {prefix}state WHERE id = 1");
        let mut connection = db.connection(Purpose::Read).await?;
        let rows = connection.all_of_text(&select, |row| {
            Ok(Versions {
                oldest_program: row.get("oldest_program")?,
                newest_migration: row.get("newest_migration")?,
            })
        });
        match rows.await {
            Ok(mut rows) => Ok(rows.pop()),
            Err(error) if names_something_missing(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

fn names_something_missing(error: &Error) -> bool {
    const UNDEFINED_TABLE_OR_COLUMN: [&str; 2] = ["42P01", "42703"];
    let Some(sqlx::Error::Database(refusal)) = error.cause().downcast_ref() else { return false };
    refusal.code().is_some_and(|code| UNDEFINED_TABLE_OR_COLUMN.contains(&&*code))
        || refusal.message().starts_with("no such ")
}
