//! A database and a cache that belong to one run, and are removed after it.

use std::{env, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use dispatch_queries::{DispatchCache, NodeId, SqlStore, sqlx::sqlite::SqliteConnectOptions};
use secrecy::{ExposeSecret, SecretString};
use tempfile::TempDir;
use tokio::time::timeout;

use crate::{
    output, secret,
    settings::{backend::Backend, database::Pooling},
};

/// How long each step of the clean-up may wait for a server.
const PATIENCE: Duration = Duration::from_secs(30);

/// Where the scratch tables go.
pub(super) struct Database {
    /// `None` is SQLite in the temporary folder.
    pub(super) url: Option<SecretString>,
    pub(super) pooling: Pooling,
}

pub(super) struct Scratch {
    /// The engines' store. It merges nothing, so each check-in that reaches it is one statement.
    pub(super) store: SqlStore,
    /// The same tables, for storing results many to a commit. Its statements are not reported.
    pub(super) results: SqlStore,
    pub(super) cache: Arc<dyn DispatchCache>,
    pub(super) nodes: Vec<NodeId>,
    /// What the names of the tables and the keys start with.
    name: String,
    /// Holds the file, on SQLite.
    folder: Option<TempDir>,
}

impl Scratch {
    /// Do not cancel this: tables could be left behind.
    pub(super) async fn create(
        backend: &Backend,
        database: Database,
        nodes: Vec<NodeId>,
    ) -> Result<Self> {
        let name = format!("simulate_{:016x}", fastrand::u64(..));
        let cache = backend.open(&name).await?;
        // The engine would hide a cache that is down, and every column would measure the same.
        cache.invalidate_many(&nodes[..1]).await.context("cannot use --cache")?;

        let (url, folder) = match database.url {
            None => sqlite_in(&env::temp_dir())?,
            Some(url) => match url.expose_secret().split_once(':') {
                Some((scheme, rest)) if scheme.eq_ignore_ascii_case("sqlite") => {
                    sqlite_beside(rest).map_err(|error| {
                        match secret::may_hold_credentials(rest) {
                            true => anyhow!(
                                "--database must name a file in a folder that you can write to. \
                             It is not shown, as it may hold a password"
                            ),
                            false => error,
                        }
                    })?
                }
                _ => (url, None),
            },
        };
        let builder = database.pooling.builder().table_prefix(format!("{name}_"));
        let results = builder.clone().connect(url.expose_secret()).await;
        let results = results.context("cannot use --database")?;
        match builder.migrate(false).merge_limit(1).connect(url.expose_secret()).await {
            Ok(store) => Ok(Self { store, results, cache, nodes, name, folder }),
            Err(error) => {
                drop_tables(&results, &name).await.unwrap_or_else(warn);
                Err(error).context("cannot use --database")
            }
        }
    }

    pub(super) fn database(&self) -> &'static str {
        if self.folder.is_some() { "sqlite" } else { "postgres" }
    }

    pub(super) async fn empty_cache(&self) -> Result<()> {
        for page in self.nodes.chunks(dispatch_queries::defaults::PAGE_SIZE) {
            patiently(self.cache.invalidate_many(page)).await?;
        }
        Ok(())
    }

    /// Removes all that it can, and names what it cannot. Returns whether everything is gone.
    pub(super) async fn remove(mut self) -> bool {
        let name = &self.name;
        let keys = self.empty_cache().await;
        let keys = keys.with_context(|| format!("the keys {name}:* are left to expire"));
        _ = timeout(PATIENCE, self.store.close()).await;
        let tables = match self.folder.take() {
            None => drop_tables(&self.results, name).await,
            Some(folder) => {
                _ = timeout(PATIENCE, self.results.close()).await;
                folder.close().context("the scratch folder is left behind")
            }
        };
        [keys, tables].into_iter().filter_map(Result::err).map(warn).count() == 0
    }
}

async fn drop_tables(store: &SqlStore, name: &str) -> Result<()> {
    let dropped = patiently(store.drop_tables()).await;
    _ = timeout(PATIENCE, store.close()).await;
    dropped.with_context(|| format!("the tables {name}_* are left behind"))
}

async fn patiently<E: Into<anyhow::Error>>(
    call: impl Future<Output = Result<(), E>>,
) -> Result<()> {
    let late = |_| anyhow!("no answer within {PATIENCE:?}");
    timeout(PATIENCE, call).await.map_err(late)?.map_err(Into::into)
}

fn warn(error: anyhow::Error) {
    output::note(format_args!("warning: {error:#}"));
}

/// The user's own file is never opened: even that would create it, or change its journal mode.
fn sqlite_beside(after_scheme: &str) -> Result<(SecretString, Option<TempDir>)> {
    ensure!(
        !after_scheme.contains(":memory:") && !after_scheme.contains("mode=memory"),
        "simulate needs SQLite in a file: leave --database out, and it makes one"
    );
    let options: SqliteConnectOptions =
        format!("sqlite:{after_scheme}").parse().context("cannot use --database")?;
    let folder = options.get_filename().parent();
    sqlite_in(folder.context("--database names no file, as sqlite://fleet.db does")?)
}

fn sqlite_in(parent: &Path) -> Result<(SecretString, Option<TempDir>)> {
    let folder = TempDir::with_prefix_in("qdispatch-simulate-", parent);
    let folder = folder.context("cannot make a scratch folder")?;
    let path = folder.path().to_str().context("the scratch folder's path is not UTF-8")?;
    let path = path.replace('%', "%25").replace('?', "%3F");
    Ok((format!("sqlite://{path}/scratch.db").into(), Some(folder)))
}
