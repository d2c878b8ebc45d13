//! Finding the primary. A standby is never used: it may lack a query that has been committed.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use sqlx::{Executor, PgConnection, PgPool, Row};
use tokio::time::timeout;

use super::{
    address::{Address, Host},
    settings::Route,
    within,
};
use crate::{Error, pools::pool_failure};

/// How long a server that has let us in may take to answer a trivial statement.
pub(super) const GREETING_TIME: Duration = Duration::from_secs(5);

/// A pooler does not pass our start-up parameters on as such, which gives it away.
const GREETING: &str = "SELECT pg_is_in_recovery() AS standby,
    current_setting('transaction_read_only')::boolean AS read_only,
    extract(epoch FROM pg_postmaster_start_time())::text AS started,
    (SELECT count(*) < 2 FROM pg_settings
        WHERE name IN ('TimeZone', 'DateStyle') AND source = 'client') AS pooled,
    current_setting('client_connection_check_interval', true) IS NOT NULL
        AND version() !~* 'windows|mingw|msvc|visual' AS watches_clients";

pub(super) enum Source {
    Url(Address),
    /// Connections are opened with a copy of this pool's options and hooks.
    Application(PgPool),
}

pub(super) struct Primary {
    source: Source,
    /// Whether there is a pooler, if the application has said.
    pooled: Option<bool>,
    /// The host to try first, which is the one that last worked.
    first_host: AtomicUsize,
    latest: Mutex<Server>,
    /// Rises whenever the open connections may lead to a dead or former primary.
    generation: AtomicU64,
}

/// What a new connection found.
#[derive(Clone)]
struct Server {
    route: Route,
    /// When it started, which tells one server from another.
    started: String,
    is_read_only: bool,
}

pub(super) struct Connected {
    pub(super) connection: PgConnection,
    pub(super) route: Route,
    pub(super) generation: u64,
    pub(super) is_read_only: bool,
}

impl Primary {
    /// Connects once, so that a wrong address or password is reported at once.
    pub(super) async fn find(source: Source, pooled: Option<bool>) -> Result<Arc<Self>, Error> {
        let route = Route { is_pooled: true, watches_clients: false };
        let unknown = Server { route, started: String::new(), is_read_only: false };
        let primary = Self {
            source,
            pooled,
            first_host: AtomicUsize::new(0),
            latest: Mutex::new(unknown),
            generation: AtomicU64::new(0),
        };
        _ = sqlx::Connection::close(primary.connect().await?.connection).await;
        Ok(Arc::new(primary))
    }

    pub(super) async fn connect(&self) -> Result<Connected, Error> {
        let (connection, server) = match &self.source {
            Source::Url(address) => self.connect_to_any(address.hosts()).await?,
            Source::Application(pool) => self.greet(connect_like(pool).await?).await?,
        };
        let Server { route, is_read_only, .. } = server;
        let mut latest = self.latest.lock();
        if latest.started != server.started {
            self.retire_connections();
        }
        *latest = server;
        Ok(Connected { connection, route, generation: self.generation(), is_read_only })
    }

    /// The route that the newest connection took.
    pub(super) fn route(&self) -> Route {
        self.latest.lock().route
    }

    pub(super) fn generation(&self) -> u64 {
        self.generation.load(Relaxed)
    }

    /// Sees that no open connection is taken from a pool again. After a failover they are all
    /// bad, and finding that out one at a time would cost a timeout each.
    pub(super) fn retire_connections(&self) {
        self.generation.fetch_add(1, Relaxed);
    }

    /// Takes a primary that is read-only only if no other answers.
    async fn connect_to_any(&self, hosts: &[Host]) -> Result<(PgConnection, Server), Error> {
        let first = self.first_host.load(Relaxed);
        let mut read_only = None;
        let mut failures = Vec::new();
        for index in (first..first + hosts.len()).map(|index| index % hosts.len()) {
            let turn = Turn { first_host: &self.first_host, next: (index + 1) % hosts.len() };
            let host = &hosts[index];
            match async { self.greet(host.connect().await?).await }.await {
                Ok(found) if found.1.is_read_only => _ = read_only.get_or_insert((index, found)),
                Ok(found) => {
                    turn.stay_at(index);
                    return Ok(found);
                }
                Err(error) => failures.push((host, error)),
            }
        }
        let Some((index, found)) = read_only else { return Err(none_answered(failures)) };
        self.first_host.store(index, Relaxed);
        Ok(found)
    }

    async fn greet(&self, mut connection: PgConnection) -> Result<(PgConnection, Server), Error> {
        let greeting = async {
            let row = connection.fetch_one(GREETING).await?;
            let route = Route {
                is_pooled: self.pooled.unwrap_or(row.try_get("pooled")?),
                watches_clients: row.try_get("watches_clients")?,
            };
            let server = Server {
                route,
                started: row.try_get("started")?,
                is_read_only: row.try_get("read_only")?,
            };
            Ok::<_, sqlx::Error>((row.try_get("standby")?, server))
        };
        match within(GREETING_TIME, async { greeting.await.map_err(Error::database) }).await? {
            (true, server) => {
                // A pooler would lend this session again, long after the primary is back. It
                // closes one that a client leaves in a transaction.
                if server.route.is_pooled {
                    _ = timeout(GREETING_TIME, connection.execute("BEGIN")).await;
                }
                Err(standby())
            }
            (false, server) => Ok((connection, server)),
        }
    }
}

/// One host's turn. Even if the caller gives up during it, the next attempt starts further on, so
/// a host that hangs cannot use up every caller's time.
struct Turn<'a> {
    first_host: &'a AtomicUsize,
    next: usize,
}

impl Turn<'_> {
    fn stay_at(mut self, host: usize) {
        self.next = host;
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.first_host.store(self.next, Relaxed);
    }
}

async fn connect_like(pool: &PgPool) -> Result<PgConnection, Error> {
    let options = pool.options().clone().min_connections(0).max_connections(1);
    let options = options.idle_timeout(None).max_lifetime(None).acquire_timeout(GREETING_TIME);
    let copy = options.connect_lazy_with((*pool.connect_options()).clone());
    Ok(copy.acquire().await.map_err(pool_failure)?.detach())
}

pub(super) fn standby() -> Error {
    Error::database("the server is a standby, which may lack the newest queries")
}

/// Names every host's failure. Its source is one that a retry may get past, if there is one.
fn none_answered(mut failures: Vec<(&Host, Error)>) -> Error {
    failures.sort_by_key(|(_, error)| error.is_transient());
    let (last_host, last) = failures.pop().expect("an address has a host");
    if failures.is_empty() {
        return last;
    }
    let others = failures.iter().map(|(host, error)| format!("{host}: {}; ", error.cause()));
    let context = format!("no host is a usable primary: {}{last_host}", others.collect::<String>());
    last.explained(context)
}
