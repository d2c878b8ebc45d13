//! The node registry: who the nodes are, how they prove it, and which ones a query goes to.

mod builder;
mod clones;
mod directory;
mod enrollment;
mod follower;
mod history;
mod hosts;
mod key;
mod keyring;
mod last_seen;
mod listing;
mod membership;
mod nearest;
mod node;
mod platform;
mod reading;
mod refresh;
mod scoped;
mod search;
mod secret_tags;
mod selection;
mod standing;
mod tag_holders;
mod tags;
mod target;
mod trust;
mod unseen;

use std::{fmt, sync::Arc};

pub use builder::NodeRegistryBuilder;
use builder::Settings;
use dispatch_merge::Merger;
pub use enrollment::{Enrolled, Enrollment};
use follower::Follower;
use keyring::{Keyring, LookUpKeys};
use last_seen::LastSeen;
use membership::Enroll;
pub use node::Node;
use refresh::Refresher;
pub use search::{FilteredNodes, NodeFilter};
pub use secret_tags::SecretChange;
pub use selection::{Selection, SharedName, Unmatched, normalize_name};
pub use standing::StandingQueries;
pub use tag_holders::TagHolders;
pub use tags::{Retagged, normalize_tag};
pub use target::Target;
use tokio::{sync::Mutex, time::Instant};

use crate::{
    Error, NodeId, Scope, SqlStore,
    sql::database::merging,
    task::{Background, Restarts, background},
};

/// Enrols nodes, checks their keys, and turns hosts, tags and platforms into node ids.
///
/// It keeps its tables in a [`SqlStore`], and never reuses an id. Keys are stored hashed. Each
/// registry holds every hash in memory and follows the database's changes, so checking a good key
/// costs no statement, and a key that is ended anywhere stops working everywhere within
/// `max_staleness`. Clones share one registry, whose background work ends with the last of them.
///
/// ```
/// # #[cfg(feature = "sqlite")]
/// # #[tokio::main]
/// # async fn main() -> Result<(), dispatch_queries::Error> {
/// use dispatch_queries::{Enrollment, NodeRegistry, SqlStore, Target};
///
/// let registry = NodeRegistry::start(SqlStore::connect("sqlite::memory:").await?).await;
/// let enrolled = registry.enroll(Enrollment::new("4f0c").hostname("web-1")).await?;
/// assert_eq!(registry.authenticate(enrolled.key()).await?, Some(enrolled.node()));
///
/// registry.tag(enrolled.node(), "web").await?;
/// assert_eq!(registry.resolve(&Target::matching().tags(["web"])).await?, [enrolled.node()]);
/// # Ok(()) }
/// # #[cfg(not(feature = "sqlite"))]
/// # fn main() {}
/// ```
#[derive(Clone)]
pub struct NodeRegistry(Arc<Parts>, Scope);

struct Parts {
    store: SqlStore,
    keyring: Arc<Keyring>,
    follower: Arc<Mutex<Follower>>,
    last_seen: Arc<LastSeen>,
    refresher: Arc<Refresher>,
    look_ups: Merger<LookUpKeys>,
    enrollments: Merger<Enroll>,
    _tasks: [Background; 3],
}

impl NodeRegistry {
    /// Starts a registry with the [default settings](crate::defaults).
    ///
    /// This waits for the keys to load, for at most `max_staleness`. Until they have, each key is
    /// checked in the database.
    pub async fn start(store: SqlStore) -> Self {
        Self::with_settings(store, Settings::default()).await
    }

    /// Prepares a registry with other settings.
    pub fn builder(store: SqlStore) -> NodeRegistryBuilder {
        NodeRegistryBuilder::new(store)
    }

    async fn with_settings(store: SqlStore, settings: Settings) -> Self {
        let db = || Arc::clone(&store.db);
        let keyring = Arc::new(Keyring::new(settings.max_staleness));
        let last_seen = Arc::new(LastSeen::new(db(), settings.last_seen_every));
        let follower = Follower::new(db(), Arc::clone(&keyring), settings.preload_names);
        let follower = Arc::new(Mutex::new(follower));
        let refresher = Arc::new(Refresher::new(
            db(),
            Arc::clone(&keyring),
            Arc::clone(&last_seen),
            settings.details_every,
        ));
        let _tasks = [
            follower::start(Arc::clone(&follower), settings.max_staleness).await,
            background(Arc::clone(&last_seen).keep_writing(Restarts::of("last_seen"))),
            background(Arc::clone(&refresher).keep_writing(Restarts::of("node_details"))),
        ];
        let parts = Arc::new(Parts {
            // One lane, so that a flood of unknown keys holds one connection.
            look_ups: Merger::new(LookUpKeys::new(db()), merging(1, 1_000)),
            enrollments: Merger::new(Enroll(db(), Arc::clone(&keyring)), merging(1, 64)),
            store,
            keyring,
            follower,
            last_seen,
            refresher,
            _tasks,
        });
        Self(parts, Scope::all())
    }

    /// The node that holds this key, or `None` if it is unknown or has been ended.
    ///
    /// The node counts as seen. Memory answers for a good key, and the database for any other.
    ///
    /// # Errors
    ///
    /// If the database is needed and fails. That says nothing about the key.
    pub async fn authenticate(&self, key: &str) -> Result<Option<NodeId>, Error> {
        let Some((node, hash)) = key::parse(key) else { return Ok(None) };
        let now = Instant::now();
        let valid = self.0.keyring.vouches_for(node, &hash, now)
            || self.0.look_ups.call(node).await?.is_some_and(|stored| stored.matches(&hash));
        if valid {
            self.0.last_seen.record(node, now);
        }
        Ok(valid.then_some(node))
    }

    /// Writes when each node was last seen, and any [new details](Self::refresh_details), without
    /// waiting for the next batch. Call it at exit.
    ///
    /// # Errors
    ///
    /// If the database fails. What was not written is kept for the next attempt.
    pub async fn flush(&self) -> Result<(), Error> {
        let details = self.0.refresher.write_all().await;
        self.0.last_seen.write_all().await.and(details)
    }
}

impl fmt::Debug for NodeRegistry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NodeRegistry").field("store", &self.0.store).finish_non_exhaustive()
    }
}
