//! The PostgreSQL driver.

mod address;
mod connection;
mod inline;
mod pool;
mod primary;
mod settings;

use std::{fmt, sync::Arc, time::Duration};

use async_trait::async_trait;
use sqlx::{
    Connection as _, Executor, PgPool,
    migrate::{Migrate, Migrator},
};
use tokio::{sync::Semaphore, time::timeout};

use self::{
    address::Address,
    connection::{Held, PostgresConnection},
    pool::Pool,
    primary::{Primary, Source},
};
use crate::{
    Connection, Context, Dialect, Driver, Error, ErrorKind, Purpose, TIMEOUT,
    pools::{RESERVED_CONNECTIONS, migration_failure, no_connection, pool_failure},
};

/// A PostgreSQL primary, which may be behind a pooler.
pub struct Postgres {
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
    /// Connects as libpq would. `pooled` says whether there is a pooler, if that is known.
    pub async fn connect(
        url: &str,
        max_connections: u32,
        pooled: Option<bool>,
        context: Context,
    ) -> Result<Self, Error> {
        let primary = Primary::find(Source::Url(Address::parse(url)?), pooled).await?;
        let general = General::Own(Pool::new(&primary, Purpose::Write, max_connections));
        Ok(Self::new(primary, general, context))
    }

    /// Writes and lists through an application's pool.
    pub async fn borrow(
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
        let check_in = reserved(Purpose::CheckIn);
        let repair = reserved(Purpose::Repair);
        Self { primary, general, check_in, repair, context }
    }

    async fn hold(&self, purpose: Purpose) -> Result<Held, Error> {
        let pool = match (purpose, &self.general) {
            (Purpose::CheckIn, _) => &self.check_in,
            (Purpose::Repair, _) => &self.repair,
            (_, General::Own(pool)) => pool,
            (_, General::Application(pool, places)) => {
                let place = Arc::clone(places).acquire_owned().await.map_err(Error::database)?;
                let connection = pool.acquire().await.map_err(pool_failure)?;
                return Ok(Held::Application(connection, place));
            }
        };
        pool.get().await.map(Held::Own)
    }
}

#[async_trait]
impl Driver for Postgres {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    // A pooler lends a server's session for one transaction. So the lock and the prepared
    // statements, which belong to the session, all begin and end within one.
    async fn migrate(&self, mut migrator: Migrator, _tables: &[&str]) -> Result<(), Error> {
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

    async fn acquire(
        &self,
        purpose: Purpose,
        patience: Duration,
    ) -> Result<Box<dyn Connection>, Error> {
        let held = timeout(TIMEOUT, self.hold(purpose)).await.map_err(|_| no_connection())??;
        let primary = Arc::clone(&self.primary);
        let context = self.context.clone();
        Ok(Box::new(PostgresConnection::new(held, purpose, patience, primary, context)))
    }

    async fn close(&self) {
        self.check_in.close().await;
        self.repair.close().await;
        if let General::Own(pool) = &self.general {
            pool.close().await;
        }
    }
}

impl fmt::Debug for Postgres {
    // A pool's own output would include its password.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Postgres").finish_non_exhaustive()
    }
}

/// Gives a call a deadline.
async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let late = |_| Error::new(ErrorKind::Timeout, format!("no answer within {limit:?}"));
    timeout(limit, call).await.map_err(late)?
}
