//! The store's own connections. sqlx's pool cannot choose among hosts, and it waits without limit
//! for a connection whose packets are being dropped.

use std::{sync::Arc, time::Duration};

use deadpool::managed::{self, Metrics, PoolError, QueueMode, RecycleError, RecycleResult};
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};
use tokio::{
    runtime::Handle,
    time::{sleep, timeout},
};

use super::{
    primary::{Connected, GREETING_TIME, Primary},
    settings::{self, Route, Scope},
    within,
};
use crate::{Error, Purpose};

/// A connection that takes longer than this over a ping is taken for dead.
const PING_TIME: Duration = Duration::from_secs(2);
const LIFETIME: Duration = Duration::from_secs(30 * 60);
/// Time for the server to notice that a statement's client has gone, and end its process.
const TIME_TO_NOTICE: Duration = Duration::from_millis(300);

#[derive(Clone)]
pub(super) struct Pool(managed::Pool<Manager>);

impl Pool {
    pub(super) fn new(primary: &Arc<Primary>, purpose: Purpose, size: u32) -> Self {
        let builder = managed::Pool::builder(Manager { primary: Arc::clone(primary), purpose });
        let builder = builder.max_size(size as usize).queue_mode(QueueMode::Lifo);
        Self(builder.build().expect("a pool without timeouts needs no runtime"))
    }

    pub(super) async fn get(&self) -> Result<Place, Error> {
        self.0.get().await.map(Place).map_err(|error| match error {
            PoolError::Backend(error) => error,
            // There is no timeout and no hook, so this is all that is left.
            _ => Error::database(sqlx::Error::PoolClosed),
        })
    }

    /// Waits for the connections that are in use.
    pub(super) async fn close(&self) {
        let idle = self.0.retain(|_, _| false).removed;
        self.0.close();
        for connected in idle.into_iter().flatten() {
            _ = connected.connection.close().await;
        }
        while self.0.status().size > 0 {
            sleep(Duration::from_millis(10)).await;
        }
    }
}

/// One of a pool's places, with a connection in it.
pub(super) struct Place(managed::Object<Manager>);

impl Place {
    const FILLED: &str = "a place is emptied only when it is given up";

    pub(super) fn connection(&mut self) -> &mut PgConnection {
        &mut Option::as_mut(&mut self.0).expect(Self::FILLED).connection
    }

    pub(super) fn route(&self) -> Route {
        Option::as_ref(&self.0).expect(Self::FILLED).route
    }

    pub(super) fn discard(mut self) {
        *self.0 = None;
    }

    /// Closes a connection on which a statement is running. Its place stays taken while the server
    /// may still have a process for it, or callers that give up and retry would pile them up.
    pub(super) fn abandon(mut self) {
        *self.0 = None;
        keep_until_noticed(self);
    }
}

/// Frees the place of an abandoned statement once the server has had time to end it.
pub(super) fn keep_until_noticed(place: impl Send + 'static) {
    if let Ok(runtime) = Handle::try_current() {
        runtime.spawn(async move {
            sleep(TIME_TO_NOTICE).await;
            drop(place);
        });
    }
}

struct Manager {
    primary: Arc<Primary>,
    purpose: Purpose,
}

impl managed::Manager for Manager {
    type Type = Option<Connected>;
    type Error = Error;

    async fn create(&self) -> Result<Option<Connected>, Error> {
        // Large and seldom run, so it is kept out of every call's future.
        let mut connected = Box::pin(self.primary.connect()).await?;
        if !connected.route.is_pooled {
            let settings = settings::apply(connected.route, self.purpose, Scope::Session);
            let applied = connected.connection.execute(AssertSqlSafe(settings));
            within(GREETING_TIME, async { applied.await.map_err(Error::database) }).await?;
        }
        Ok(Some(connected))
    }

    async fn recycle(&self, place: &mut Option<Connected>, age: &Metrics) -> RecycleResult<Error> {
        let is_current = |connected: &&mut Connected| {
            // A session that began read-only can stay so after the database takes writes again.
            let cannot_write = connected.is_read_only && self.purpose == Purpose::Write;
            connected.generation == self.primary.generation()
                && age.age() < LIFETIME
                && !cannot_write
        };
        let connected =
            place.as_mut().filter(is_current).ok_or(RecycleError::message("retired"))?;
        let ping = timeout(PING_TIME, connected.connection.ping()).await.map_err(|_| {
            self.primary.retire_connections();
            RecycleError::message("silent")
        })?;
        ping.map_err(|error| Error::database(error).into())
    }
}
