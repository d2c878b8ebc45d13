//! An application's own pool, on any database that a scanning store reads.

use std::sync::LazyLock;

use dispatch_queries::{Error, NodeIdType, ScanStore};
use sqlx::{
    AssertSqlSafe, Executor, FromRow, MySqlPool, PgPool, SqlitePool, mysql::MySqlRow,
    postgres::PgRow, sqlite::SqliteRow,
};

use crate::{ScratchDatabase, servers::MySql};

static MARIADB: LazyLock<MySql> = LazyLock::new(MySql::start_mariadb);
static MYSQL: LazyLock<MySql> = LazyLock::new(MySql::start);

/// Makes each `async fn name(application: Application)` a test on each kind of database.
#[macro_export]
macro_rules! in_each_application {
    ($($test:ident),* $(,)?) => {
        $crate::in_each_application!(@on sqlite [] $($test)*);
        $crate::in_each_application!(@on postgres [ignore = "needs PostgreSQL: run tests/run"] $($test)*);
        $crate::in_each_application!(@on mariadb [ignore = "needs MariaDB: run tests/run"] $($test)*);
        $crate::in_each_application!(@on mysql [ignore = "needs MySQL: run tests/run"] $($test)*);
    };
    (@on $database:ident $ignore:tt $($test:ident)*) => {
        mod $database {$(
            $crate::in_each_application!(@test $database $ignore $test);
        )*}
    };
    (@test $database:ident [$($ignore:meta)?] $test:ident) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        $(#[$ignore])?
        async fn $test() {
            super::$test($crate::Application::$database().await).await;
        }
    };
}

/// A pool with sqlx's defaults, on a database that nothing else uses.
#[derive(Debug)]
pub struct Application {
    pool: AnyPool,
    url: String,
    _database: Option<ScratchDatabase>,
}

#[derive(Debug)]
enum AnyPool {
    MySql(MySqlPool),
    Postgres(PgPool),
    Sqlite(SqlitePool),
}

macro_rules! with_pool {
    ($application:expr, $pool:ident => $work:expr) => {
        match &$application.pool {
            AnyPool::MySql($pool) => $work,
            AnyPool::Postgres($pool) => $work,
            AnyPool::Sqlite($pool) => $work,
        }
    };
}

impl Application {
    /// On a new SQLite file.
    pub async fn sqlite() -> Self {
        let database = ScratchDatabase::sqlite();
        let application = Self::at(&format!("{}?mode=rwc", database.url()));
        application.execute("PRAGMA journal_mode = WAL").await;
        Self { _database: Some(database), ..application }
    }

    /// On a new database of the PostgreSQL server that this process's tests share.
    pub async fn postgres() -> Self {
        Self::at(ScratchDatabase::postgres().url())
    }

    /// On a new database of the MariaDB server that this process's tests share.
    pub async fn mariadb() -> Self {
        Self::at(&MARIADB.new_database())
    }

    /// On a new database of the MySQL server that this process's tests share.
    pub async fn mysql() -> Self {
        Self::at(&MYSQL.new_database())
    }

    /// On the database at this URL.
    pub fn at(url: &str) -> Self {
        let pool = match url.split(':').next() {
            Some("mysql") => AnyPool::MySql(MySqlPool::connect_lazy(url).unwrap()),
            Some("postgres") => AnyPool::Postgres(PgPool::connect_lazy(url).unwrap()),
            _ => AnyPool::Sqlite(SqlitePool::connect_lazy(url).unwrap()),
        };
        Self { pool, url: url.to_owned(), _database: None }
    }

    /// The database's URL.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Whichever of these is for its kind of database. The last is for MariaDB too.
    pub fn pick<T>(&self, sqlite: T, postgres: T, mysql: T) -> T {
        match self.pool {
            AnyPool::Sqlite(_) => sqlite,
            AnyPool::Postgres(_) => postgres,
            AnyPool::MySql(_) => mysql,
        }
    }

    /// Whether its server is MariaDB.
    pub async fn is_mariadb(&self) -> bool {
        let version = self.pick("SELECT ''", "SELECT ''", "SELECT version()");
        self.try_fetch::<(String,)>(version).await.unwrap()[0].0.contains("MariaDB")
    }

    /// Runs a query as the application itself would.
    pub async fn try_fetch<Row>(&self, select: &str) -> sqlx::Result<Vec<Row>>
    where
        Row: for<'r> FromRow<'r, MySqlRow> + for<'r> FromRow<'r, PgRow>,
        Row: for<'r> FromRow<'r, SqliteRow> + Send + Unpin,
    {
        // MariaDB gets some subqueries wrong on a prepared statement's second run.
        with_pool!(self, pool => {
            sqlx::query_as(AssertSqlSafe(select)).persistent(false).fetch_all(pool).await
        })
    }

    /// Runs statements, and returns how many rows they changed.
    pub async fn try_execute(&self, sql: &str) -> sqlx::Result<u64> {
        with_pool!(self, pool => Ok(pool.execute(AssertSqlSafe(sql)).await?.rows_affected()))
    }

    /// Runs statements that must succeed.
    pub async fn execute(&self, sql: &str) {
        self.try_execute(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
    }

    /// A scanning store on the pool.
    pub async fn store<Node: NodeIdType, Row>(
        &self,
        select: &str,
        node_column: &str,
    ) -> Result<ScanStore<Node, Row>, Error>
    where
        Row: for<'r> FromRow<'r, MySqlRow> + for<'r> FromRow<'r, PgRow>,
        Row: for<'r> FromRow<'r, SqliteRow> + Send + 'static,
    {
        with_pool!(self, pool => ScanStore::new(pool, select, node_column).await)
    }

    /// Takes every connection that the pool may open, until the result is dropped.
    pub async fn exhaust_pool(&self) -> Vec<Box<dyn Send>> {
        let mut held: Vec<Box<dyn Send>> = Vec::new();
        with_pool!(self, pool => for _ in 0..pool.options().get_max_connections() {
            held.push(Box::new(pool.acquire().await.unwrap()));
        });
        held
    }

    /// Closes the pool.
    pub async fn close(&self) {
        with_pool!(self, pool => pool.close().await);
    }
}
