//! The library's parts, as one server uses them.

use std::{path::Path, sync::Arc};

use anyhow::{Context, Result};
use dispatch_queries::{DispatchCache, NodeRegistry, Queries, SqlStore};
use secrecy::{ExposeSecret, SecretString};
use tokio::time::timeout;

use super::{Args, limits};
use crate::{
    backend::Backend,
    files::{self, Readers},
    secret,
};

#[derive(Clone, Debug)]
pub(super) struct Fleet {
    pub(super) queries: Queries<Arc<dyn DispatchCache>, SqlStore>,
    pub(super) nodes: NodeRegistry,
}

impl Fleet {
    pub(super) async fn open(args: &Args, backend: &Backend) -> Result<Self> {
        let url = match secret::one("--database", &args.database, &args.database_file)? {
            Some(url) => url,
            None => private_sqlite(&args.data_dir.path().join("qdispatch.db"))?,
        };
        let store =
            SqlStore::connect(url.expose_secret()).await.context("cannot use --database")?;

        // Under the backend's default prefix, so that one Redis ACL pattern fits both.
        let own_prefix = format!("osctrl:tls:query-dispatch:{}", store.deployment_id());
        let cache = backend.open(args.cache_prefix.as_ref().unwrap_or(&own_prefix).trim()).await?;
        let engine = Queries::builder(cache, store.clone())
            .max_staleness(args.max_staleness)
            .heal_within(args.heal_within);
        let queries = match backend {
            Backend::None => engine.without_repair()?,
            Backend::Moka | Backend::Redis { .. } => engine.start().await?,
        };
        let nodes = NodeRegistry::builder(store).max_staleness(args.max_staleness).start().await?;
        Ok(Self { queries, nodes })
    }

    /// Saves when nodes were last seen, and closes the database. Only those times can be lost.
    pub(super) async fn close(self) {
        let close = async {
            if let Err(error) = self.nodes.flush().await {
                tracing::warn!(%error, "cannot save when nodes were last seen");
            }
            let store = self.queries.store().clone();
            // Ends the background work, which would take a closed database for an outage.
            drop(self);
            store.close().await;
        };
        if timeout(limits::CLOSE_TIME, close).await.is_err() {
            tracing::warn!("gave up waiting for the database");
        }
    }
}

/// The URL of a SQLite file that only its owner can read, even in a folder that others can.
fn private_sqlite(file: &Path) -> Result<SecretString> {
    files::create(file, Readers::Owner, b"")?;
    let path = file.to_str().context("--data-dir is not UTF-8, so give --database")?;
    let escaped = url::form_urlencoded::byte_serialize(path.as_bytes()).collect::<String>();
    Ok(format!("sqlite://{}", escaped.replace('+', "%20")).into())
}
