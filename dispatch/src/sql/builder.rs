use std::sync::Arc;

#[cfg(feature = "postgres")]
use dispatch_database::Postgres;
#[cfg(feature = "sqlite")]
use dispatch_database::Sqlite;
use dispatch_database::{Context, Driver};
use dispatch_merge::{Limits, Merger};

use super::{
    SqlStore,
    database::{Database, Purpose, merging},
    mending,
    offers::Offers,
    pending::{NodeLimit, ReadPending},
    report::Reports,
    schema,
};
use crate::{Error, ErrorKind, Scope, validate};

/// Settings for a [`SqlStore`].
///
/// Check-ins and repair each get up to three connections of their own, so that nothing else can
/// starve them. On an application's pool, those are opened with a copy of its options and hooks.
///
/// ```
/// # #[cfg(feature = "sqlite")]
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use dispatch_queries::{SqlStore, sqlx::SqlitePool};
///
/// let pool = SqlitePool::connect("sqlite::memory:").await?;
/// let store = SqlStore::builder().table_prefix("fleet_").sqlite_pool(pool).await?;
/// # Ok(()) }
/// # #[cfg(not(feature = "sqlite"))]
/// # fn main() {}
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct SqlStoreBuilder {
    table_prefix: String,
    migrate: bool,
    max_connections: u32,
    merge_limit: usize,
    node_limit: Option<NodeLimit>,
    #[cfg(feature = "postgres")]
    transaction_pooling: Option<bool>,
}

impl SqlStoreBuilder {
    pub(super) fn new() -> Self {
        Self {
            table_prefix: Context::DEFAULT_PREFIX.to_owned(),
            migrate: true,
            max_connections: 8,
            merge_limit: 1_000,
            node_limit: None,
            #[cfg(feature = "postgres")]
            transaction_pooling: None,
        }
    }

    /// What the name of each table starts with: `dispatch_` by default.
    ///
    /// Up to 32 lower-case ASCII letters, digits and underscores, starting with a letter.
    pub fn table_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.table_prefix = prefix.into();
        self
    }

    /// Whether to create or upgrade the tables: on by default, and safe in many processes at once.
    ///
    /// While a table is in use, as by a backup, a migration gives way, logs a warning, and tries
    /// again for as long as it takes.
    ///
    /// Turn it off for a database user who may not change the schema. Tables that are missing or
    /// too old are then refused.
    pub fn migrate(mut self, migrate: bool) -> Self {
        self.migrate = migrate;
        self
    }

    /// The connections for writes and listings: 8 by default. An application's pool keeps its own.
    pub fn max_connections(mut self, connections: u32) -> Self {
        self.max_connections = connections;
        self
    }

    /// The most check-ins that share a statement, or results a commit: 1,000 by default.
    pub fn merge_limit(mut self, calls: usize) -> Self {
        self.merge_limit = calls;
        self
    }

    /// Has a check-in load only a node's oldest queries: up to this many, with up to this much SQL,
    /// or else one. The rest come as those are answered. By default it returns them all.
    pub fn limit_per_node(mut self, queries: usize, sql_bytes: usize) -> Self {
        self.node_limit = Some(NodeLimit { queries, bytes: sql_bytes as u64 });
        self
    }

    /// Whether a pooler may give each transaction on PostgreSQL to another server session.
    ///
    /// If so, the store leaves nothing in a session, at the cost of more round trips. By default
    /// it does that behind any pooler that it can detect, such as PgBouncer. Turn it on for one
    /// that it cannot, or off to save the round trips behind a pooler in session mode.
    #[cfg(feature = "postgres")]
    pub fn transaction_pooling(mut self, pooling: bool) -> Self {
        self.transaction_pooling = Some(pooling);
        self
    }

    /// Opens `sqlite://fleet.db`, `sqlite::memory:` or `postgres://user:password@host/database`.
    ///
    /// A SQLite file is created if it is missing, and put in WAL mode.
    ///
    /// # Errors
    ///
    /// [`InvalidUrl`](ErrorKind::InvalidUrl), [`InvalidSetting`](ErrorKind::InvalidSetting),
    /// [`IncompatibleSchema`](ErrorKind::IncompatibleSchema), or the database's refusal.
    pub async fn connect(self, url: &str) -> Result<SqlStore, Error> {
        self.validate()?;
        let invalid = |cause: &str| Err(Error::new(ErrorKind::InvalidUrl, cause));
        let (scheme, rest) = url.trim().split_once(':').unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        let url = format!("{scheme}:{rest}");
        let size = self.max_connections;
        let context = Context::new(&self.table_prefix);
        match scheme.as_str() {
            #[cfg(feature = "sqlite")]
            "sqlite" => {
                let driver = Sqlite::connect(&url, size, context.clone()).await?;
                self.open(driver, context).await
            }
            #[cfg(not(feature = "sqlite"))]
            "sqlite" => invalid("SQLite needs the `sqlite` feature of dispatch-queries"),
            #[cfg(feature = "postgres")]
            "postgres" | "postgresql" if rest.starts_with("//") => {
                let pooled = self.transaction_pooling;
                let driver = Postgres::connect(&url, size, pooled, context.clone()).await?;
                self.open(driver, context).await
            }
            #[cfg(not(feature = "postgres"))]
            "postgres" | "postgresql" => {
                invalid("PostgreSQL needs the `postgres` feature of dispatch-queries")
            }
            _ => invalid("it must start with sqlite:// or postgres://"),
        }
    }

    /// Uses the application's SQLite pool. A file should be in WAL mode, or writes block reads.
    ///
    /// # Errors
    ///
    /// Those of [`connect`](Self::connect).
    #[cfg(feature = "sqlite")]
    pub async fn sqlite_pool(self, pool: sqlx::SqlitePool) -> Result<SqlStore, Error> {
        self.validate()?;
        let context = Context::new(&self.table_prefix);
        let driver = Sqlite::borrow(pool, context.clone()).await?;
        self.open(driver, context).await
    }

    /// Uses the application's PostgreSQL pool, and leaves its sessions' settings as they are.
    ///
    /// # Errors
    ///
    /// Those of [`connect`](Self::connect).
    #[cfg(feature = "postgres")]
    pub async fn postgres_pool(self, pool: sqlx::PgPool) -> Result<SqlStore, Error> {
        self.validate()?;
        let context = Context::new(&self.table_prefix);
        let driver = Postgres::borrow(pool, self.transaction_pooling, context.clone()).await?;
        self.open(driver, context).await
    }

    async fn open(
        self,
        driver: impl Driver + 'static,
        context: Context,
    ) -> Result<SqlStore, Error> {
        let db = Arc::new(Database::new(Box::new(driver), context));
        if self.migrate {
            schema::STORE.migrate(&db).await?;
        }
        schema::STORE.check(&db).await?;
        let deployment = db.connection(Purpose::Read).await?.deployment().await?;
        if deployment.needs_mending {
            mending::mend(&db).await?;
        }
        // How many check-ins may wait is the engine's setting, which a limit here would cap.
        let unbounded = Limits { queued: usize::MAX, ..merging(2, self.merge_limit) };
        let read_pending = ReadPending { db: Arc::clone(&db), node_limit: self.node_limit };
        Ok(SqlStore {
            deployment_id: deployment.id.into(),
            scope: Scope::all(),
            check_ins: Merger::new(read_pending, unbounded),
            reports: Reports::new(&db, self.merge_limit),
            offers: Offers::new(Arc::clone(&db)),
            db,
        })
    }

    fn validate(&self) -> Result<(), Error> {
        let kind = ErrorKind::InvalidSetting;
        let prefix = &self.table_prefix;
        validate::range(kind, "max_connections", self.max_connections, 1..=1_000)?;
        validate::range(kind, "merge_limit", self.merge_limit, 1..=10_000)?;
        if let Some(limit) = self.node_limit {
            validate::range(kind, "limit_per_node", limit.queries, 1..=usize::MAX)?;
        }
        // The prefix is the one piece of a statement's text that a user chooses.
        let plain = prefix.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        if plain && prefix.len() <= 32 && prefix.starts_with(char::is_alphabetic) {
            return Ok(());
        }
        let rule = "table_prefix must be 1 to 32 of a-z, 0-9 and _, and start with a letter";
        Err(Error::new(kind, rule))
    }
}
