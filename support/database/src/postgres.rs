//! The PostgreSQL driver.

mod address;
mod connection;
mod inline;
mod migration;
mod pool;
mod primary;
mod settings;
mod stalls;

use std::{fmt, sync::Arc, time::Duration};

use async_trait::async_trait;
use sqlx::{PgPool, migrate::Migrator};
use tokio::{sync::Semaphore, time::timeout};

use self::{
    address::Address,
    connection::{Held, PostgresConnection},
    pool::Pool,
    primary::{Primary, Source},
    stalls::Stalls,
};
use crate::{
    Connection, Context, Dialect, Driver, Error, ErrorKind, Purpose, TIMEOUT,
    pools::{RESERVED_CONNECTIONS, no_connection, pool_failure},
};

/// A PostgreSQL primary, which may be behind a pooler.
pub struct Postgres {
    primary: Arc<Primary>,
    general: General,
    check_in: Pool,
    repair: Pool,
    stalls: Arc<Stalls>,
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
        let stalls = Arc::new(Stalls::new(repair.clone()));
        Self { primary, general, check_in, repair, stalls, context }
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

    async fn migrate(&self, migrator: Migrator, _tables: &[&str]) -> Result<(), Error> {
        migration::run(&self.primary, migrator).await
    }

    async fn acquire(
        &self,
        purpose: Purpose,
        patience: Duration,
    ) -> Result<Box<dyn Connection>, Error> {
        let held = timeout(TIMEOUT, self.hold(purpose)).await.map_err(|_| no_connection())??;
        let primary = Arc::clone(&self.primary);
        let stalls = Arc::clone(&self.stalls);
        let context = self.context.clone();
        Ok(Box::new(PostgresConnection::new(held, purpose, patience, primary, stalls, context)))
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
