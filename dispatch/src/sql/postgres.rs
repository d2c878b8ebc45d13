//! The PostgreSQL driver.

mod address;
mod connection;
mod pool;
mod primary;
mod settings;

use std::sync::Arc;

use sqlx::{
    Connection, Executor, PgPool,
    migrate::{Migrate, Migrator},
};
use tokio::sync::Semaphore;

use self::{
    address::Address,
    connection::{Held, PostgresConnection},
    pool::Pool,
    primary::{Primary, Source},
};
use super::driver::{
    Context, Driver, DriverConnection, MigrationFile, Purpose, RESERVED_CONNECTIONS, TIMEOUT,
    migration_failure, no_connection, pool_failure,
};
use crate::{Error, async_trait};

const MIGRATIONS: &[MigrationFile] = &[
    MigrationFile {
        name: "schema",
        sql: include_str!("../../migrations/postgres/0001_schema.sql"),
    },
    MigrationFile {
        name: "endings",
        sql: include_str!("../../migrations/postgres/0002_endings.sql"),
    },
];

pub(super) struct Postgres {
    primary: Arc<Primary>,
    general: General,
    check_in: Pool,
    repair: Pool,
    context: Context,
}

/// The connections for writes and listings.
enum General {
    Own(Pool),
    /// The pool frees a closed connection's place at once, so we count the places that we use.
    Application(PgPool, Arc<Semaphore>),
}

impl Postgres {
    pub(super) async fn connect(
        url: &str,
        max_connections: u32,
        pooled: Option<bool>,
        context: Context,
    ) -> Result<Self, Error> {
        let primary = Primary::find(Source::Url(Address::parse(url)?), pooled).await?;
        let general = General::Own(Pool::new(&primary, Purpose::Write, max_connections));
        Ok(Self::new(primary, general, context))
    }

    pub(super) async fn borrow(
        pool: PgPool,
        pooled: Option<bool>,
        context: Context,
    ) -> Result<Self, Error> {
        let primary = Primary::find(Source::Application(pool.clone()), pooled).await?;
        let places = Semaphore::new(pool.options().get_max_connections() as usize);
        Ok(Self::new(primary, General::Application(pool, Arc::new(places)), context))
    }

    fn new(primary: Arc<Primary>, general: General, context: Context) -> Self {
        let reserved = |purpose| Pool::new(&primary, purpose, RESERVED_CONNECTIONS);
        let (check_in, repair) = (reserved(Purpose::CheckIn), reserved(Purpose::Repair));
        Self { primary, general, check_in, repair, context }
    }

    async fn hold(&self, purpose: Purpose) -> Result<Held, Error> {
        let pool = match (purpose, &self.general) {
            (Purpose::CheckIn, _) => &self.check_in,
            (Purpose::Repair, _) => &self.repair,
            (_, General::Own(pool)) => pool,
            (_, General::Application(pool, places)) => {
                let place = Arc::clone(places).acquire_owned().await.map_err(Error::database)?;
                return Ok(Held::Application(pool.acquire().await.map_err(pool_failure)?, place));
            }
        };
        pool.get().await.map(Held::Own)
    }
}

#[async_trait]
impl Driver for Postgres {
    fn migrations(&self) -> &'static [MigrationFile] {
        MIGRATIONS
    }

    #[cfg(feature = "_extension")]
    fn text(&self, sql: super::statement::Sql) -> &'static str {
        sql.postgres
    }

    // A pooler lends a server's session for one transaction. So the lock and the prepared
    // statements, which belong to the session, all begin and end within one.
    async fn migrate(&self, mut migrator: Migrator) -> Result<(), Error> {
        // Another process's migration, which holds the lock, may rightly take long.
        const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = 0;
            SET LOCAL statement_timeout = 0; SET LOCAL client_min_messages = warning";
        const COMMIT: &str = "COMMIT; SELECT pg_advisory_unlock_all()";

        let mut connection = self.primary.connect().await?.connection;
        connection.execute(BEGIN).await.map_err(Error::database)?;
        connection.lock().await.map_err(migration_failure)?;
        migrator.set_locking(false);
        migrator.run_direct(None, &mut connection, false).await.map_err(migration_failure)?;
        connection.clear_cached_statements().await.map_err(Error::database)?;
        connection.execute(COMMIT).await.map_err(Error::database)?;
        connection.close().await.map_err(Error::database)
    }

    async fn acquire(&self, purpose: Purpose) -> Result<Box<dyn DriverConnection>, Error> {
        let held = tokio::time::timeout(TIMEOUT, self.hold(purpose)).await;
        let held = held.map_err(|_| no_connection())??;
        let (primary, context) = (Arc::clone(&self.primary), self.context.clone());
        Ok(Box::new(PostgresConnection::new(held, purpose, primary, context)))
    }

    async fn close(&self) {
        self.check_in.close().await;
        self.repair.close().await;
        if let General::Own(pool) = &self.general {
            pool.close().await;
        }
    }
}
