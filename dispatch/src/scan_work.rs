//! The store that an application writes on a client of its own.

use std::{error::Error as StdError, fmt, ops::Deref, sync::Arc, vec};

use tokio::{sync::Semaphore, task::yield_now};

use crate::{
    Error, NodeId, NodeIdType, WorkSource, async_trait,
    id::{Fingerprint, hash},
    source::{CatchUp, Reading, Scan, ScanPage},
};

/// A store on any client: Diesel, SeaORM, tokio-postgres, or one that is not SQL.
///
/// Write its two reads, and give the engine a [`Scanned`] of it. Repair asks for the nodes that
/// have work every 2 s, so whatever makes work pending is delivered within `max_staleness`. Call
/// [`invalidate`](crate::Queries::invalidate) after a commit to have it delivered at once.
///
/// ```
/// # struct Client;
/// # impl Client {
/// #     async fn query<T>(&self, _: &str, _: &[&i64]) -> std::io::Result<Vec<T>> { Ok(vec![]) }
/// # }
/// use dispatch_cache_moka::MokaCache;
/// use dispatch_queries::{Queries, ScanWork, Scanned, async_trait};
///
/// struct Jobs(Client);
///
/// #[async_trait]
/// impl ScanWork for Jobs {
///     type Node = i64;
///     type Item = String;
///     type Error = std::io::Error;
///
///     async fn pending(&self, device: &i64) -> Result<Vec<String>, Self::Error> {
///         self.0.query("SELECT command FROM jobs WHERE NOT done AND device = $1", &[device]).await
///     }
///
///     async fn pending_nodes(&self) -> Result<Vec<i64>, Self::Error> {
///         self.0.query("SELECT DISTINCT device FROM jobs WHERE NOT done", &[]).await
///     }
/// }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), dispatch_queries::Error> {
/// let queries = Queries::start(MokaCache::new(), Scanned::new("jobs", Jobs(Client))).await;
/// assert!(queries.node_queries(7).await?.is_empty());
/// # Ok(()) }
/// ```
///
/// # Contract
///
/// `conformance::scan_suite!` tests a store against this.
///
/// - Every call sees all that was committed before it began. Never read from a replica.
/// - A failure is an error, never an empty list.
/// - The two reads agree: `pending_nodes` lists every node that `pending` has items for.
/// - They agree on spelling too. If the database takes `AB` for `ab`, then either compare exactly
///   in both reads, or give the two ids the same [`parts`](NodeIdType::parts).
/// - Neither changes anything, and either may be dropped at any `await`.
#[async_trait]
pub trait ScanWork: Send + Sync + 'static {
    /// What names a node.
    type Node: NodeIdType;

    /// One piece of work for one node.
    type Item: Send + 'static;

    /// Your client's error, `anyhow::Error`, or any other. A caller gets it as the
    /// [`cause`](Error::cause) of a [`Database`](crate::ErrorKind::Database) error.
    type Error: Into<Box<dyn StdError + Send + Sync>>;

    /// What the node has yet to do: all of it, or the first few items.
    async fn pending(&self, node: &Self::Node) -> Result<Vec<Self::Item>, Self::Error>;

    /// Every node that has anything to do, in any order. A node may be listed twice, and listing
    /// one that has nothing costs only a call to `pending`.
    async fn pending_nodes(&self) -> Result<Vec<Self::Node>, Self::Error>;
}

#[async_trait]
impl<S: ScanWork + ?Sized> ScanWork for Arc<S> {
    type Node = S::Node;
    type Item = S::Item;
    type Error = S::Error;

    async fn pending(&self, node: &S::Node) -> Result<Vec<S::Item>, S::Error> {
        (**self).pending(node).await
    }

    async fn pending_nodes(&self) -> Result<Vec<S::Node>, S::Error> {
        (**self).pending_nodes().await
    }
}

/// A [`ScanWork`], as an engine takes it. It dereferences to your store.
pub struct Scanned<S> {
    store: S,
    scope: i64,
    /// One permit for each call to `pending`. A scan needs none, so it never waits for long.
    reads: Semaphore,
}

impl<S: ScanWork> Scanned<S> {
    /// Under the ten connections that most pools open.
    const MAX_READS: usize = 8;

    /// Wraps a store. `name` keeps its nodes apart from those of other stores on the same cache:
    /// give the same one in every process that reads or invalidates this work.
    pub fn new(name: &str, store: S) -> Self {
        Self { store, scope: hash(b'w', name.as_bytes()), reads: Semaphore::new(Self::MAX_READS) }
    }

    /// The calls to [`pending`](ScanWork::pending) that run at once: 8 by default, 1 at least.
    ///
    /// Other check-ins queue here, and not in your client. So a crowd of them cannot hold up
    /// repair or your own statements, even on a single connection.
    #[must_use]
    pub fn max_reads(mut self, reads: usize) -> Self {
        self.reads = Semaphore::new(reads.clamp(1, Semaphore::MAX_PERMITS));
        self
    }
}

impl<S: ScanWork> WorkSource for Scanned<S> {
    type Node = S::Node;
    type Work = S::Item;
    type ScanCursor = vec::IntoIter<S::Node>;

    fn describe(&self, node: &S::Node) -> String {
        format!("{:?}", crate::id::parts(node))
    }

    fn catch_up(&self) -> CatchUp {
        CatchUp::Sweep
    }

    fn cache_key(&self, node: &S::Node) -> Option<NodeId> {
        Some(key(self.scope, node))
    }

    fn read_work(&self, node: S::Node) -> Reading<'_, Vec<S::Item>> {
        Box::pin(async move {
            let _permit = self.reads.acquire().await;
            self.store.pending(&node).await.map_err(Error::of_application)
        })
    }

    fn read_scan_page(
        &self,
        _: Scan,
        after: Option<Self::ScanCursor>,
        limit: usize,
    ) -> Reading<'_, ScanPage<Self::ScanCursor>> {
        Box::pin(scan_page(&self.store, self.scope, after, limit))
    }
}

pub(crate) fn key(scope: i64, node: &impl NodeIdType) -> NodeId {
    NodeId::new(scope ^ Fingerprint::of_node(node).get())
}

/// The first page reads every node, and the later ones take from what is `left`.
pub(crate) async fn scan_page<S: ScanWork>(
    store: &S,
    scope: i64,
    left: Option<vec::IntoIter<S::Node>>,
    limit: usize,
) -> Result<ScanPage<vec::IntoIter<S::Node>>, Error> {
    let mut nodes = match left {
        None => store.pending_nodes().await.map_err(Error::of_application)?.into_iter(),
        Some(nodes) => {
            // Hashing a million ids in one go would stall the thread's other tasks.
            yield_now().await;
            nodes
        }
    };
    let mut keys: Vec<_> = nodes.by_ref().take(limit).map(|node| key(scope, &node)).collect();
    keys.sort_unstable();
    keys.dedup();
    Ok(ScanPage { keys, next: (nodes.len() > 0).then_some(nodes) })
}

impl<S> Deref for Scanned<S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.store
    }
}

impl<S> fmt::Debug for Scanned<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scanned").finish_non_exhaustive()
    }
}
