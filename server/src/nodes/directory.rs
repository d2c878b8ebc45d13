//! Every node's names and platform, in memory.
//!
//! No index of both databases finds part of a name, and a node's row is mostly its details, so to
//! read them all takes too long. These change only with a node's key, so the copy follows the keys'
//! revision. Each use first catches up, and so is never stale.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use dispatch_queries::{
    Error, NodeId, NodeRegistry,
    extension::{List, Row, Sql, Tables, registry},
};
use tokio::{
    sync::{Mutex, MutexGuard},
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{limits, telemetry::throttled_warning, wire::PlatformCount};

const PAGE: usize = 10_000;

pub(crate) struct Directory {
    tables: Tables,
    entries: Arc<Mutex<Entries>>,
    _follower: Option<AbortOnDropHandle<()>>,
}

/// An enrolled node. Each text is in folded form.
pub(super) struct Entry {
    pub(super) hostname: Box<str>,
    pub(super) identifier: Box<str>,
    pub(super) platform: Box<str>,
    digest: i64,
}

#[derive(Default)]
pub(super) struct Entries {
    pub(super) nodes: BTreeMap<NodeId, Entry>,
    /// Every change up to this revision is here.
    revision: i64,
    /// Of these nodes' keys.
    digest: i64,
    /// How that differed from the database's after the last full load: 0, unless rows were edited
    /// by hand. Any other difference means a restore, or a removal that was purged unread.
    drift: Option<i64>,
}

struct Change {
    node: NodeId,
    revision: i64,
    /// `None` for a removal.
    entry: Option<Entry>,
}

impl Directory {
    /// One that reads nothing until it is used.
    pub(crate) fn new(tables: Tables) -> Self {
        Self { tables, entries: Arc::default(), _follower: None }
    }

    /// Waits up to `period` for the first load. After that it reads only once the registry has
    /// seen a change, so that an idle fleet costs nothing and a search has little to catch up on.
    pub(crate) async fn following(tables: Tables, nodes: NodeRegistry, period: Duration) -> Self {
        let entries = Arc::<Mutex<Entries>>::default();
        let mut follower = Follower {
            tables: tables.clone(),
            entries: Arc::clone(&entries),
            nodes,
            followed: None,
        };
        _ = timeout(period, follower.follow()).await;
        let follower = tokio::spawn(async move {
            loop {
                sleep(period).await;
                _ = timeout(limits::API_READ_TIME, follower.follow()).await;
            }
        });
        Self { tables, entries, _follower: Some(AbortOnDropHandle::new(follower)) }
    }

    /// How many nodes are on each platform, in alphabetical order.
    pub(crate) async fn platforms(&self) -> Result<Vec<PlatformCount>, Error> {
        let entries = self.current().await?;
        let mut counts = BTreeMap::<&str, u64>::new();
        for entry in entries.nodes.values() {
            *counts.entry(&*entry.platform).or_default() += 1;
        }
        let counts = counts.into_iter();
        Ok(counts.map(|(name, nodes)| PlatformCount { platform: name.to_owned(), nodes }).collect())
    }

    /// The nodes as they are in the database now.
    pub(super) async fn current(&self) -> Result<MutexGuard<'_, Entries>, Error> {
        let mut entries = self.entries.lock().await;
        entries.catch_up(&self.tables).await?;
        Ok(entries)
    }
}

struct Follower {
    tables: Tables,
    entries: Arc<Mutex<Entries>>,
    nodes: NodeRegistry,
    /// What the registry had seen before the last catch-up.
    followed: Option<u64>,
}

impl Follower {
    async fn follow(&mut self) {
        let seen = Some(registry::changes_seen(&self.nodes));
        if seen != self.followed {
            match self.entries.lock().await.catch_up(&self.tables).await {
                Ok(()) => self.followed = seen,
                Err(error) => throttled_warning!(%error, "cannot read the nodes' names"),
            }
        }
    }
}

impl Entries {
    /// If it is dropped, the next call carries on from its last page.
    async fn catch_up(&mut self, tables: &Tables) -> Result<(), Error> {
        loop {
            let (digest, changes) = changes_since(tables, self.revision).await?;
            let is_last = changes.len() < PAGE;
            changes.into_iter().for_each(|change| self.apply(change));
            if is_last {
                let drift = self.digest ^ digest;
                if *self.drift.get_or_insert(drift) == drift {
                    return Ok(());
                }
                *self = Self::default();
            }
        }
    }

    fn apply(&mut self, Change { node, revision, entry }: Change) {
        self.revision = revision;
        self.digest ^= self.nodes.remove(&node).map_or(0, |old| old.digest);
        if let Some(entry) = entry {
            self.digest ^= entry.digest;
            self.nodes.insert(node, entry);
        }
    }
}

/// The digest of all keys, and a page of changes in order. One statement, so both are of one moment.
async fn changes_since(tables: &Tables, revision: i64) -> Result<(i64, Vec<Change>), Error> {
    macro_rules! changes {
        ($is_placeholder:literal) => {
            concat!(
                "SELECT digest, node.* FROM dispatch_key_state state
                LEFT JOIN (SELECT id, key_revision, key_hash, folded_hostname, folded_identifier,
                        platform, CASE WHEN folded_hostname LIKE 'localhost%' OR folded_hostname ",
                $is_placeholder,
                " THEN details END AS details
                    FROM dispatch_nodes WHERE key_revision > $1 ORDER BY key_revision LIMIT $2
                ) node ON true WHERE state.id = 1 ORDER BY key_revision"
            )
        };
    }
    let sql = Sql {
        postgres: changes!("= ANY($3)"),
        sqlite: changes!("IN (SELECT value FROM json_each($3))"),
    };
    let placeholders = List::texts(registry::PLACEHOLDERS, |&name| name.to_owned());
    let sql = sql.bind(revision).bind(PAGE).bind(placeholders);
    let rows = tables.read().await?.all(sql, |row| Ok((row.get("digest")?, change(row)?))).await?;
    let digest = rows.first().map_or(0, |&(digest, _)| digest);
    Ok((digest, rows.into_iter().filter_map(|(_, change)| change).collect()))
}

fn change(row: &dyn Row) -> Result<Option<Change>, Error> {
    let Some(node) = row.optional("id")? else { return Ok(None) };
    let entry = row.optional("key_hash")?.map(|hash| entry(row, hash)).transpose()?;
    Ok(Some(Change { node, revision: row.get("key_revision")?, entry }))
}

fn entry(row: &dyn Row, key_hash: [u8; 32]) -> Result<Entry, Error> {
    let stored: String = row.get("folded_hostname")?;
    let details = row.optional::<String>("details")?;
    let better = details.and_then(|details| registry::better_name(&stored, &details));
    Ok(Entry {
        hostname: better.map_or(stored, |name| registry::fold(&name)).into(),
        identifier: row.get::<String>("folded_identifier")?.into(),
        platform: row.get::<String>("platform")?.into(),
        digest: registry::digest(key_hash),
    })
}

impl fmt::Debug for Directory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Directory").finish_non_exhaustive()
    }
}
