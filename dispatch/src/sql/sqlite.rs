//! The SQLite dialect, and how its connections are opened.

use std::{str::FromStr, time::Duration};

use serde::{Serialize, Serializer};
use sqlx::{
    ConnectOptions, Connection, Sqlite, SqliteConnection, SqlitePool,
    error::BoxDynError,
    migrate::Migrator,
    sqlite::{SqliteArguments, SqliteConnectOptions, SqlitePoolOptions, SqliteQueryResult},
};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::{
    database::TIMEOUT,
    driver::{Dialect, Pools, RESERVED_CONNECTIONS, Syntax, placeholder},
    schema,
    statement::{Column, Table},
};
use crate::{Error, ErrorKind, async_trait};

/// Takes the write lock at once. A transaction that read first could fail to get it later.
const BEGIN: &str = "BEGIN IMMEDIATE";

#[async_trait]
impl Dialect for Sqlite {
    const SYNTAX: &'static Syntax = &Syntax {
        now: "CAST(round(unixepoch('subsec') * 1000) AS INTEGER)",
        // There is one writer at a time.
        lock: "",
        lock_free: "",
        linked_nodes: "SELECT node_id FROM dispatch_links INDEXED BY dispatch_links_by_batch
            WHERE batch_id IN (SELECT id FROM dispatch_batches batch WHERE {batches})
            AND node_id >= $2 ORDER BY node_id LIMIT $3",
        migrations: &[("schema", include_str!("../../migrations/sqlite/0001_schema.sql"))],
    };

    // SQLite has no arrays, so many values travel as one JSON text, under no limit on parameters.
    fn bind_list(list: Column, arguments: &mut SqliteArguments) -> Result<String, BoxDynError> {
        let json = match &list {
            Column::Ints(ints) => serde_json::to_string(ints)?,
            Column::Texts(texts) => serde_json::to_string(texts)?,
        };
        Ok(format!("IN (SELECT value FROM json_each({}))", placeholder::<Self>(json, arguments)?))
    }

    fn bind_table(table: Table, arguments: &mut SqliteArguments) -> Result<String, BoxDynError> {
        let length = match table.0.first() {
            Some((_, Column::Ints(ints))) => ints.len(),
            Some((_, Column::Texts(texts))) => texts.len(),
            None => 0,
        };
        let rows: Vec<_> = (0..length).map(|index| TableRow(&table, index)).collect();
        let rows = placeholder::<Self>(serde_json::to_string(&rows)?, arguments)?;
        let names = table.0.iter().enumerate();
        let cells: Vec<_> =
            names.map(|(at, (name, _))| format!("value ->> {at} AS {name}")).collect();
        Ok(format!("(SELECT {} FROM json_each({rows})) AS given", cells.join(", ")))
    }

    fn rows_affected(result: &SqliteQueryResult) -> u64 {
        result.rows_affected()
    }

    async fn migrate(mut connection: SqliteConnection, migrator: Migrator) -> Result<(), Error> {
        // sqlx's own lock does nothing on SQLite.
        let mut transaction = connection.begin_with(BEGIN).await.map_err(Error::database)?;
        migrator.run_direct(None, &mut *transaction, false).await.map_err(schema::failure)?;
        transaction.commit().await.map_err(Error::database)?;
        connection.close().await.map_err(Error::database)
    }
}

struct TableRow<'a>(&'a Table, usize);

impl Serialize for TableRow<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        #[serde(untagged)]
        enum Cell<'a> {
            Int(i64),
            Text(&'a str),
        }
        let Self(Table(columns), index) = *self;
        serializer.collect_seq(columns.iter().map(|(_, column)| match column {
            Column::Ints(ints) => Cell::Int(ints[index]),
            Column::Texts(texts) => Cell::Text(&texts[index]),
        }))
    }
}

pub(super) async fn connect(url: &str, max_connections: u32) -> Result<Pools<Sqlite>, Error> {
    let mut options = SqliteConnectOptions::from_str(url)
        .map_err(|error| Error::new(ErrorKind::InvalidUrl, error))?;
    if options.get_filename().as_os_str().is_empty() {
        return Err(Error::new(
            ErrorKind::InvalidUrl,
            "it names no file, as sqlite://fleet.db does",
        ));
    }
    let in_memory = url.contains(":memory:") || url.contains("mode=memory");
    if in_memory {
        // sqlx would use a shared cache, whose table locks ignore the busy timeout.
        options = SqliteConnectOptions::new().filename(format!("/{}", Uuid::new_v4())).vfs("memdb");
    }
    let options = options.create_if_missing(true).disable_statement_logging();
    let path = options.get_filename().display();
    let unopened = |error| Error::database(format!("cannot open {path}: {error}"));
    let mut first = options.connect().await.map_err(unopened)?;
    enable_wal(&mut first).await.map_err(unopened)?;
    let anchor = if in_memory {
        Some(first)
    } else {
        first.close().await.map_err(Error::database)?;
        None
    };

    let template = SqlitePoolOptions::new().acquire_timeout(TIMEOUT).test_before_acquire(false);
    let pool = |size| template.clone().max_connections(size).connect_lazy_with(options.clone());
    Ok(Pools {
        // Writers wait their turn here, in order, instead of polling SQLite's lock.
        write: pool(1),
        read: pool(max_connections),
        check_in: pool(RESERVED_CONNECTIONS),
        repair: pool(RESERVED_CONNECTIONS),
        borrowed: false,
        begin: vec![BEGIN.to_owned()],
        anchor: anchor.into(),
    })
}

pub(super) async fn borrow(pool: SqlitePool) -> Result<Pools<Sqlite>, Error> {
    let anchor = pool.connect_options().connect().await.map_err(Error::database)?;
    let reserved = || {
        let template = pool.options().clone().min_connections(0);
        let options = (*pool.connect_options()).clone();
        template.max_connections(RESERVED_CONNECTIONS).connect_lazy_with(options)
    };
    Ok(Pools {
        check_in: reserved(),
        repair: reserved(),
        write: pool.clone(),
        read: pool,
        borrowed: true,
        begin: vec![BEGIN.to_owned()],
        anchor: Some(anchor).into(),
    })
}

/// Lets readers run beside the writer. The switch ignores the busy timeout, so it is retried.
async fn enable_wal(connection: &mut SqliteConnection) -> Result<(), sqlx::Error> {
    const SQLITE_BUSY: i32 = 5;
    let deadline = Instant::now() + TIMEOUT;
    loop {
        let result = sqlx::query("PRAGMA journal_mode = WAL").execute(&mut *connection).await;
        let code = result.as_ref().err().and_then(|error| error.as_database_error()?.code());
        let busy = code.and_then(|code| code.parse::<i32>().ok()).map(|code| code & 0xff);
        if busy != Some(SQLITE_BUSY) || Instant::now() >= deadline {
            return result.map(drop);
        }
        sleep(Duration::from_millis(10)).await;
    }
}
