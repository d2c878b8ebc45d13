//! The SQLite driver.

mod connection;
mod disk;

use std::{fmt, str::FromStr, sync::Arc, time::Duration};

use async_trait::async_trait;
use parking_lot::Mutex;
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection as _, SqliteConnection, SqlitePool,
    migrate::Migrator,
    sqlite::{SqliteConnectOptions, SqlitePoolOptions},
};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use self::{
    connection::{BEGIN, PooledSqlite},
    disk::Disk,
};
use crate::{
    Connection, Context, Dialect, Driver, Error, ErrorKind, Explained, Purpose, TIMEOUT,
    pools::{RESERVED_CONNECTIONS, migration_failure, pool_failure},
};

/// A SQLite database, in a file or in memory.
pub struct Sqlite {
    write: SqlitePool,
    read: SqlitePool,
    check_in: SqlitePool,
    repair: SqlitePool,
    /// Whether `write` and `read` are the application's, and so not ours to close.
    is_borrowed: bool,
    /// Keeps an in-memory database alive while the pools recycle their connections.
    anchor: Mutex<Option<SqliteConnection>>,
    /// `None` in memory.
    disk: Option<Arc<Disk>>,
    context: Context,
}

impl Sqlite {
    /// Opens a database. A file is created if it is missing, and put in WAL mode.
    pub async fn connect(url: &str, max_connections: u32, context: Context) -> Result<Self, Error> {
        // SQLite has no credentials, but a URL that was written for another database may.
        let before_at = url.rsplit_once('@').map_or("", |(before, _)| before);
        let is_secret = before_at.matches(':').count() > 1;
        let mut options = SqliteConnectOptions::from_str(url).map_err(|error| match is_secret {
            true => Error::new(ErrorKind::InvalidUrl, "SQLite takes no user name or password"),
            false => Error::new(ErrorKind::InvalidUrl, error),
        })?;
        if options.get_filename().as_os_str().is_empty() {
            return Err(Error::new(
                ErrorKind::InvalidUrl,
                "it names no file, as sqlite://fleet.db does",
            ));
        }
        let in_memory = url.contains(":memory:") || url.contains("mode=memory");
        if in_memory {
            // sqlx would use a shared cache, whose table locks ignore the busy timeout.
            let name = format!("/{}", Uuid::new_v4());
            options = SqliteConnectOptions::new().filename(name).vfs("memdb");
        } else {
            Disk::make_room_to_open(options.get_filename());
        }
        // A row that moves between pages then leaves no copy behind, which takes no more writes.
        let options = options.pragma("secure_delete", "FAST");
        let options = options.create_if_missing(true).disable_statement_logging();
        let path = match is_secret {
            true => "the file, whose name is not shown as it may hold a password".into(),
            false => options.get_filename().to_string_lossy(),
        };
        let unopened =
            |error| Error::database(Explained::new(format!("cannot open {path}"), error));
        let mut first = options.connect().await.map_err(unopened)?;
        enable_wal(&mut first).await.map_err(unopened)?;
        let (anchor, disk) = if in_memory {
            (Some(first), None)
        } else {
            let disk = Disk::of(&mut first, true).await.map_err(unopened)?;
            first.close().await.map_err(Error::database)?;
            (None, disk)
        };

        let template = SqlitePoolOptions::new().acquire_timeout(TIMEOUT).test_before_acquire(false);
        let pool = |size| template.clone().max_connections(size).connect_lazy_with(options.clone());
        Ok(Self {
            // Writers wait their turn here, in order, instead of polling SQLite's lock.
            write: pool(1),
            read: pool(max_connections),
            check_in: pool(RESERVED_CONNECTIONS),
            repair: pool(RESERVED_CONNECTIONS),
            is_borrowed: false,
            anchor: anchor.into(),
            disk: disk.map(Arc::new),
            context,
        })
    }

    /// Writes and lists through an application's pool.
    pub async fn borrow(pool: SqlitePool, context: Context) -> Result<Self, Error> {
        let mut anchor = pool.connect_options().connect().await.map_err(Error::database)?;
        let disk = Disk::of(&mut anchor, false).await.map_err(Error::database)?;
        let reserved = || {
            let template = pool.options().clone().min_connections(0);
            let options = (*pool.connect_options()).clone();
            template.max_connections(RESERVED_CONNECTIONS).connect_lazy_with(options)
        };
        Ok(Self {
            check_in: reserved(),
            repair: reserved(),
            write: pool.clone(),
            read: pool,
            is_borrowed: true,
            anchor: Some(anchor).into(),
            disk: disk.map(Arc::new),
            context,
        })
    }
}

#[async_trait]
impl Driver for Sqlite {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    async fn migrate(&self, migrator: Migrator, tables: &[&str]) -> Result<(), Error> {
        let mut connection = self.write.acquire().await.map_err(pool_failure)?.detach();
        // sqlx's own lock does nothing on SQLite.
        let mut transaction = loop {
            match connection.begin_with(BEGIN).await {
                Err(error) if is_busy(&error) => {}
                outcome => break outcome.map_err(Error::database)?,
            }
            tracing::warn!(
                "the migration cannot lock a file that another process is writing to, so it will try again"
            );
            sleep(Duration::from_secs(1)).await;
        };
        migrator.run_direct(None, &mut *transaction, false).await.map_err(migration_failure)?;
        transaction.commit().await.map_err(Error::database)?;
        forget_statistics(&mut connection, &self.context, tables).await;
        connection.close().await.map_err(Error::database)
    }

    async fn acquire(
        &self,
        purpose: Purpose,
        _patience: Duration,
    ) -> Result<Box<dyn Connection>, Error> {
        let pool = match purpose {
            Purpose::Write | Purpose::Clear | Purpose::Erase => &self.write,
            Purpose::Read => &self.read,
            Purpose::CheckIn => &self.check_in,
            Purpose::Repair => &self.repair,
        };
        let connection = pool.acquire().await.map_err(pool_failure)?;
        Ok(Box::new(PooledSqlite::new(
            connection,
            purpose,
            self.disk.clone(),
            self.context.clone(),
        )))
    }

    fn is_short_of_room(&self) -> bool {
        self.disk.as_ref().is_some_and(|disk| disk.is_short_of_room())
    }

    fn has_long_log(&self) -> bool {
        self.disk.as_ref().is_some_and(|disk| disk.has_long_log())
    }

    async fn empty_log(&self) -> Result<bool, Error> {
        let mut connection = self.write.acquire().await.map_err(pool_failure)?;
        let checkpoint = sqlx::query_scalar("PRAGMA wal_checkpoint(TRUNCATE)");
        let is_busy: bool =
            checkpoint.fetch_one(&mut *connection).await.map_err(Error::database)?;
        Ok(!is_busy)
    }

    fn spend_reserve(&self) {
        if let Some(disk) = &self.disk {
            disk.spend_reserve();
        }
    }

    fn spend_step_of_reserve(&self) -> bool {
        self.disk.as_ref().is_some_and(|disk| disk.spend_step_of_reserve())
    }

    async fn close(&self) {
        drop(self.anchor.lock().take());
        self.check_in.close().await;
        self.repair.close().await;
        if !self.is_borrowed {
            self.read.close().await;
            self.write.close().await;
        }
    }
}

impl fmt::Debug for Sqlite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sqlite").finish_non_exhaustive()
    }
}

/// SQLite reads the whole of a table that an `ANALYZE` once found nearly empty, however large it
/// has grown and however the statement is written. With no statistics it takes the indexes.
async fn forget_statistics(connection: &mut SqliteConnection, context: &Context, tables: &[&str]) {
    let tables = context.with_prefix(&tables.join("', '"));
    for statistics in ["sqlite_stat1", "sqlite_stat4"] {
        let delete = format!("DELETE FROM {statistics} WHERE tbl IN ('{tables}')");
        // It fails if no statistics were ever taken.
        _ = sqlx::raw_sql(AssertSqlSafe(delete)).execute(&mut *connection).await;
    }
}

/// Lets readers run beside the writer. The switch ignores the busy timeout, so it is retried.
async fn enable_wal(connection: &mut SqliteConnection) -> Result<(), sqlx::Error> {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        let result = sqlx::query("PRAGMA journal_mode = WAL").execute(&mut *connection).await;
        if !result.as_ref().is_err_and(is_busy) || Instant::now() >= deadline {
            return result.map(drop);
        }
        sleep(Duration::from_millis(10)).await;
    }
}

fn is_busy(error: &sqlx::Error) -> bool {
    const SQLITE_BUSY: i32 = 5;
    let code = error.as_database_error().and_then(|refusal| refusal.code()?.parse::<i32>().ok());
    code.is_some_and(|code| code & 0xff == SQLITE_BUSY)
}
