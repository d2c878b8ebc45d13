//! The `--database` flags, and the store that they name, with the server's own tables.

use std::{
    path::{Path, PathBuf},
    pin::pin,
    time::Duration,
};

use anyhow::{Chain, Context, Result};
use clap::builder::BoolishValueParser;
use dispatch_queries::{Error, ErrorKind, SqlStore, SqlStoreBuilder, sqlx, tables::Tables};
use secrecy::{ExposeSecret, SecretString};
use tokio::time::timeout;

use crate::{
    data_dir::DataDir,
    files::{self, Readers},
    limits, secret,
    tables::SCHEMA,
};

#[derive(Debug, clap::Args)]
pub(crate) struct DatabaseArgs {
    /// sqlite://FILE or postgres://USER:PASSWORD@HOST/NAME [default: SQLite in the data folder]
    #[arg(long, env = "QDISPATCH_DATABASE", hide_env_values = true, value_name = "URL")]
    database: Option<SecretString>,

    /// A file that holds the value of --database
    #[arg(long, env = "QDISPATCH_DATABASE_FILE", value_name = "FILE")]
    database_file: Option<PathBuf>,

    #[command(flatten)]
    pooling: Pooling,
}

/// The `--transaction-pooling` flag.
#[derive(Clone, Copy, Debug, clap::Args)]
pub(crate) struct Pooling {
    /// Whether a pooler may give each transaction on PostgreSQL to another session [default: true
    /// behind a pooler that can be detected, such as PgBouncer]
    #[arg(long, env = "QDISPATCH_TRANSACTION_POOLING", value_parser = BoolishValueParser::new())]
    #[arg(value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    #[arg(hide_possible_values = true)]
    transaction_pooling: Option<bool>,
}

impl Pooling {
    /// A builder that detects a pooler by itself, unless the flag was given.
    pub(crate) fn builder(self) -> SqlStoreBuilder {
        match self.transaction_pooling {
            Some(pooling) => SqlStore::builder().transaction_pooling(pooling),
            None => SqlStore::builder(),
        }
    }
}

/// What to do with tables that are missing or out of date.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OldTables {
    Migrate,
    Refuse,
}

impl DatabaseArgs {
    pub(crate) async fn open(&self, folder: &DataDir, old_tables: OldTables) -> Result<SqlStore> {
        let url = match secret::one("--database", &self.database, &self.database_file)? {
            Some(url) => url,
            None => private_sqlite(folder.path())?,
        };
        let builder = self.pooling.builder().migrate(old_tables == OldTables::Migrate);
        let builder = builder.limit_per_node(limits::RESULTS_PER_WRITE, limits::OFFER_BYTES);
        let open = async {
            let store = builder.connect(url.expose_secret()).await?;
            let tables = Tables::of(&store);
            if old_tables == OldTables::Migrate {
                tables.migrate(&SCHEMA).await?;
            }
            tables.check(&SCHEMA).await?;
            Ok(store)
        };
        with_signs_of_life(open).await.map_err(|error| {
            let advice = advice(&error, old_tables);
            anyhow::Error::new(error).context(format!("cannot use --database{advice}"))
        })
    }
}

/// An upgrade of a large fleet's tables would otherwise look like a hang.
async fn with_signs_of_life<T>(opening: impl Future<Output = T>) -> T {
    let mut opening = pin!(opening);
    let mut patience = Duration::from_secs(2);
    loop {
        if let Ok(opened) = timeout(patience, &mut opening).await {
            return opened;
        }
        tracing::info!("still opening the database: upgrading large tables can take minutes");
        patience *= 2;
    }
}

/// The way out, in our commands and flags, which the library's message cannot name.
fn advice(error: &Error, old_tables: OldTables) -> &'static str {
    match old_tables {
        OldTables::Refuse if error.kind() == ErrorKind::IncompatibleSchema => {
            " (`qdispatch migrate` creates missing tables and upgrades old ones)"
        }
        OldTables::Migrate if lacks_privilege(error) => {
            " (a role that may not change the schema can only `serve --no-migrate`)"
        }
        _ => "",
    }
}

fn lacks_privilege(error: &Error) -> bool {
    const INSUFFICIENT_PRIVILEGE: &str = "42501";
    Chain::new(error.cause())
        .filter_map(|cause| cause.downcast_ref::<sqlx::Error>()?.as_database_error()?.code())
        .any(|code| code == INSUFFICIENT_PRIVILEGE)
}

/// The URL of a SQLite file that only its owner can read, even in a folder that others can.
fn private_sqlite(folder: &Path) -> Result<SecretString> {
    let file = folder.join("qdispatch.db");
    files::private_folder(folder)?;
    files::create(&file, Readers::Owner, b"")?;
    let path = file.to_str().context("--data-dir is not UTF-8, so give --database")?;
    let escaped = url::form_urlencoded::byte_serialize(path.as_bytes()).collect::<String>();
    Ok(format!("sqlite://{}", escaped.replace('+', "%20")).into())
}
