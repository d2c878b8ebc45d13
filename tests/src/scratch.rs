//! An empty database of either kind, for one test.

use std::{fs, path::Path, sync::LazyLock};

use dispatch_queries::SqlStore;
use sqlx::{AssertSqlSafe, Connection, PgConnection, SqliteConnection};
use tempfile::TempDir;

use crate::servers::{Dump, PgBouncer, PoolMode, Postgres};

static SERVER: LazyLock<Postgres> = LazyLock::new(Postgres::start);

/// Makes each `async fn name(database: ScratchDatabase)` a test on SQLite and on PostgreSQL.
#[macro_export]
macro_rules! on_both_databases {
    ($($test:ident),* $(,)?) => {
        mod sqlite {$(
            #[tokio::test]
            async fn $test() {
                super::$test($crate::ScratchDatabase::sqlite()).await;
            }
        )*}

        mod postgres {$(
            #[tokio::test]
            #[ignore = "needs PostgreSQL: run tests/run"]
            async fn $test() {
                super::$test($crate::ScratchDatabase::postgres()).await;
            }
        )*}
    };
}

/// Does as [`on_both_databases`] does, and also runs each test through PgBouncer in both modes.
#[macro_export]
macro_rules! on_both_databases_and_pgbouncer {
    ($($test:ident),* $(,)?) => {
        $crate::on_both_databases!($($test),*);
        $crate::on_both_databases_and_pgbouncer!(@mode pgbouncer_session Session $($test)*);
        $crate::on_both_databases_and_pgbouncer!(@mode pgbouncer_transaction Transaction $($test)*);
    };
    (@mode $module:ident $mode:ident $($test:ident)*) => {
        mod $module {$(
            #[tokio::test]
            #[ignore = "needs PostgreSQL and PgBouncer: run tests/run"]
            async fn $test() {
                let mode = $crate::servers::PoolMode::$mode;
                super::$test($crate::ScratchDatabase::behind_pgbouncer(mode)).await;
            }
        )*}
    };
}

/// A database that nothing else uses.
#[derive(Debug)]
pub struct ScratchDatabase {
    url: String,
    /// Holds the file, on SQLite.
    folder: Option<TempDir>,
    /// The pooler that stores connect to, and its URL for the database.
    pooler: Option<(PgBouncer, String)>,
}

impl ScratchDatabase {
    /// A SQLite file that does not exist yet.
    pub fn sqlite() -> Self {
        let folder = TempDir::with_prefix("dispatch-sqlite-").expect("a temporary folder");
        let url = format!("sqlite://{}", folder.path().join("test.db").display());
        Self { url, folder: Some(folder), pooler: None }
    }

    /// A new database on a PostgreSQL server that this process's tests share.
    pub fn postgres() -> Self {
        Self::on(&SERVER)
    }

    /// A new database on a server of the test's own.
    pub fn on(server: &Postgres) -> Self {
        Self { url: server.new_database(), folder: None, pooler: None }
    }

    /// A new database on the shared server, behind a PgBouncer with the default settings.
    pub fn behind_pgbouncer(mode: PoolMode) -> Self {
        let database = Self::postgres();
        let pooler = PgBouncer::start(SERVER.port(), mode);
        let url = pooler.url(&database.url);
        Self { pooler: Some((pooler, url)), ..database }
    }

    /// Where the shared PostgreSQL server listens, for a [`Proxy`](crate::servers::Proxy).
    pub fn postgres_port() -> u16 {
        SERVER.port()
    }

    /// A copy of the database in a file that [`Self::back_up`] wrote.
    pub fn from_backup(file: &Path) -> Self {
        if file.extension().is_some_and(|extension| extension == "db") {
            let database = Self::sqlite();
            fs::copy(file, database.url.strip_prefix("sqlite://").unwrap()).unwrap();
            database
        } else {
            let database = Self::postgres();
            SERVER.restore(&database.url, &Dump(fs::read(file).unwrap()));
            database
        }
    }

    /// Whether its stores connect through PgBouncer.
    pub fn has_pooler(&self) -> bool {
        self.pooler.is_some()
    }

    /// How the name of a backup must end.
    pub fn backup_extension(&self) -> &'static str {
        if self.folder.is_some() { "db" } else { "sql" }
    }

    /// Writes all that the database holds to a file.
    pub async fn back_up(&self, file: &str) {
        if self.folder.is_some() {
            self.execute(&format!("VACUUM INTO '{}'", file.replace('\'', "''"))).await;
        } else {
            let dump = String::from_utf8(SERVER.dump(&self.url).0).unwrap();
            // An older psql does not know these commands, and must be able to restore the file.
            let is_new =
                |line: &str| line.starts_with("\\restrict") || line.starts_with("\\unrestrict");
            let lines = dump.split_inclusive('\n').filter(|line| !is_new(line));
            fs::write(file, lines.collect::<String>()).unwrap();
        }
    }

    /// The database's URL.
    pub fn url(&self) -> &str {
        self.pooler.as_ref().map_or(&self.url, |(_, url)| url)
    }

    /// A store with connections of its own, as another instance would have.
    pub async fn store(&self) -> SqlStore {
        SqlStore::connect(self.url()).await.expect("a scratch database opens")
    }

    /// Runs statements behind the stores' backs.
    pub async fn execute(&self, statements: &str) {
        let statements = sqlx::raw_sql(AssertSqlSafe(statements));
        if self.folder.is_some() {
            let mut connection = SqliteConnection::connect(&self.url).await.unwrap();
            statements.execute(&mut connection).await.unwrap();
        } else {
            statements.execute(&mut PgConnection::connect(&self.url).await.unwrap()).await.unwrap();
        }
    }

    /// The number that a statement selects.
    pub async fn number(&self, select: &str) -> i64 {
        if self.folder.is_some() {
            let mut connection = SqliteConnection::connect(&self.url).await.unwrap();
            sqlx::query_scalar(AssertSqlSafe(select)).fetch_one(&mut connection).await.unwrap()
        } else {
            let mut connection = PgConnection::connect(&self.url).await.unwrap();
            sqlx::query_scalar(AssertSqlSafe(select)).fetch_one(&mut connection).await.unwrap()
        }
    }
}
