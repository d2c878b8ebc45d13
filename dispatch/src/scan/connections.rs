//! The store's own connections, opened as the application's pool opens its.
//!
//! They are in no sqlx pool, which would add two round trips to each read, take back a connection
//! whose statement still runs, and wait without limit for one that is dead.

use std::{sync::Arc, time::Duration};

use deadpool::managed::{self, Metrics, Object, PoolError, QueueMode, RecycleResult};
use parking_lot::Mutex;
use sqlx::{ConnectOptions, Connection, Pool, Row};
use tokio::time::{Instant, timeout};
use uuid::Uuid;

use super::{
    dialect::{Dialect, Reader, standby_refused},
    statements::Statement,
    tokens::Syntax,
};
use crate::{
    Error, defaults,
    task::{READ_LIMIT, within},
};

/// How long a connection to a server is used. The address may have moved to another primary
/// meanwhile, and if the old one still takes writes, nothing else would tell. Opening one takes
/// four statements, and Cheap leaves no room to do so more often.
const LIFETIME: Duration = Duration::from_secs(180);

/// How long the engine will wait for the read that this task is making.
pub(super) fn read_limit() -> Duration {
    READ_LIMIT.try_with(|limit| *limit).unwrap_or(defaults::DATABASE_TIMEOUT)
}

pub(super) struct Connections<DB: Dialect>(managed::Pool<Opener<DB>>);

struct Opener<DB: Dialect> {
    application: Pool<DB>,
    survey: Arc<DB::Survey>,
    /// The tags of readers that were dropped in the middle of a statement.
    abandoned: Mutex<Vec<Uuid>>,
}

struct Pooled<DB: Dialect> {
    reader: Reader<DB>,
    opened: Instant,
}

impl<DB: Dialect> Connections<DB> {
    pub(super) fn new(application: &Pool<DB>, survey: &Arc<DB::Survey>, most: usize) -> Self {
        let opener = Opener {
            application: application.clone(),
            survey: Arc::clone(survey),
            abandoned: Mutex::default(),
        };
        let builder = managed::Pool::builder(opener).max_size(most).queue_mode(QueueMode::Lifo);
        Self(builder.build().expect("a pool without timeouts needs no runtime"))
    }

    pub(super) fn application(&self) -> &Pool<DB> {
        &self.0.manager().application
    }

    pub(super) async fn fetch(
        &self,
        statement: &Statement,
        limit: Duration,
    ) -> Result<Vec<DB::Row>, Error> {
        within(limit, async {
            let pooled = self.take().await?;
            let is_reused = Object::metrics(&pooled).recycle_count > 0;
            match self.run(pooled, statement, limit).await {
                // An old connection may have been closed, or may lead to a server that was demoted.
                Err(_) if is_reused => {
                    self.close_idle();
                    self.run(self.take().await?, statement, limit).await
                }
                rows => rows,
            }
        })
        .await
    }

    pub(super) fn close_idle(&self) {
        self.0.retain(|_, _| false);
    }

    async fn take(&self) -> Result<Object<Opener<DB>>, Error> {
        let is_current = |pooled: &Pooled<DB>, _| self.is_current(pooled);
        for retired in self.0.retain(is_current).removed {
            // A server logs each connection that ends without a word.
            tokio::spawn(timeout(defaults::DATABASE_TIMEOUT, retired.reader.connection.close()));
        }
        self.0.get().await.map_err(|error| match error {
            PoolError::Backend(error) => error,
            // There is no timeout and no hook, so this is all that is left.
            _ => Error::database(sqlx::Error::PoolClosed),
        })
    }

    fn is_current(&self, pooled: &Pooled<DB>) -> bool {
        let application = self.application();
        let own = (DB::SYNTAX != Syntax::Sqlite).then_some(LIFETIME);
        let mut lifetimes = [own, application.options().get_max_lifetime()].into_iter().flatten();
        !application.is_closed() && lifetimes.all(|lifetime| pooled.opened.elapsed() < lifetime)
    }

    /// Keeps the connection only if all went well, so that none is ever reused in an unknown state.
    async fn run(
        &self,
        pooled: Object<Opener<DB>>,
        statement: &Statement,
        limit: Duration,
    ) -> Result<Vec<DB::Row>, Error> {
        let mut running = Running { connections: self, pooled: None };
        let pooled = running.pooled.insert(pooled);
        let rows = fetch(&mut pooled.reader, statement, limit).await;
        if let Some(failed) = running.pooled.take().filter(|_| rows.is_err()) {
            drop(Object::take(failed));
        }
        rows
    }
}

/// Notices a statement that is dropped before it ends.
struct Running<'a, DB: Dialect> {
    connections: &'a Connections<DB>,
    pooled: Option<Object<Opener<DB>>>,
}

impl<DB: Dialect> Drop for Running<'_, DB> {
    fn drop(&mut self) {
        if let Some(pooled) = self.pooled.take() {
            self.connections.0.manager().abandoned.lock().push(pooled.reader.tag);
            drop(Object::take(pooled));
            // They may be as dead as this one, and each would cost a timeout to find out.
            self.connections.close_idle();
        }
    }
}

impl<DB: Dialect> managed::Manager for Opener<DB> {
    type Type = Pooled<DB>;
    type Error = Error;

    async fn create(&self) -> Result<Pooled<DB>, Error> {
        let opened = Instant::now();
        let mut reader = open(&self.application).await?;
        DB::check(&mut reader, &self.survey).await?;
        let abandoned = self.abandoned.lock().clone();
        if !abandoned.is_empty() {
            DB::cancel(&mut reader, &abandoned).await.map_err(Error::database)?;
            self.abandoned.lock().retain(|tag| !abandoned.contains(tag));
        }
        Ok(Pooled { reader, opened })
    }

    /// A ping would cost every read a round trip, so a read that fails is made again instead.
    async fn recycle(&self, _: &mut Pooled<DB>, _: &Metrics) -> RecycleResult<Error> {
        Ok(())
    }
}

/// Runs a statement, and refuses what a standby answered.
pub(super) async fn fetch<DB: Dialect>(
    reader: &mut Reader<DB>,
    statement: &Statement,
    limit: Duration,
) -> Result<Vec<DB::Row>, Error> {
    let rows = DB::fetch(reader, statement, limit).await.map_err(Error::database)?;
    if let Some(row) = rows.first().filter(|_| statement.has_ending) {
        let standby = DB::value(row, row.len() - 1).map_err(Error::database)?;
        if standby.is_some() {
            return Err(standby_refused());
        }
    }
    Ok(rows)
}

pub(super) async fn open<DB: Dialect>(application: &Pool<DB>) -> Result<Reader<DB>, Error> {
    // Unboxed, it would be part of every read's future, and a debug build could run out of stack.
    let connection = Box::pin(connect(application)).await.map_err(Error::database)?;
    let mut reader = Reader { connection, tag: Uuid::new_v4(), keeps_statements: false };
    DB::settle(&mut reader).await.map_err(Error::database)?;
    Ok(reader)
}

/// A connection as the application borrows it: its `before_acquire` has run too.
pub(super) async fn borrow<DB: Dialect>(application: &Pool<DB>) -> sqlx::Result<DB::Connection> {
    let pool = pool_of_one(application, application.options().get_acquire_timeout());
    // The hook does not run on a connection that is new.
    drop(pool.acquire().await?);
    Ok(pool.acquire().await?.detach())
}

async fn connect<DB: Dialect>(application: &Pool<DB>) -> sqlx::Result<DB::Connection> {
    const FIRST_TRY: Duration = Duration::from_secs(1);
    if application.is_closed() {
        return Err(sqlx::Error::PoolClosed);
    }
    match pool_of_one(application, FIRST_TRY).acquire().await {
        // A pool retries a refused connection until it times out, and then does not say why.
        Err(sqlx::Error::PoolTimedOut) => {
            let connection = application.connect_options().connect().await?;
            connection.close().await?;
        }
        connection => return Ok(connection?.detach()),
    }
    let patient = pool_of_one(application, application.options().get_acquire_timeout());
    Ok(patient.acquire().await?.detach())
}

/// Only a pool can run the application's hooks, which may set a schema or a role.
fn pool_of_one<DB: Dialect>(application: &Pool<DB>, patience: Duration) -> Pool<DB> {
    // Read each time, because the application may have changed a password or an address.
    let address = Arc::unwrap_or_clone(application.connect_options());
    let options = application.options().clone().min_connections(0).max_connections(1);
    options.acquire_timeout(patience).connect_lazy_with(address)
}
