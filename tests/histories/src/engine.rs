//! An engine on a `QueryStore`, which follows its revisions or takes it for a `ScanWork`.

use std::time::Duration;

use dispatch_queries::{
    DispatchCache, Error, Health, NewQuery, NodeId, Outcome, PendingQuery, Queries, QueryId,
    QueryStore, Reported, Revision, ScanWork, Scanned, async_trait,
};

/// A store with its revisions hidden.
pub struct WithoutRevisions<S>(S);

#[async_trait]
impl<S: QueryStore> ScanWork for WithoutRevisions<S> {
    type Node = NodeId;
    type Item = PendingQuery;
    type Error = Error;

    async fn pending(&self, node: &NodeId) -> Result<Vec<PendingQuery>, Error> {
        self.0.pending(*node).await
    }

    async fn pending_nodes(&self) -> Result<Vec<NodeId>, Error> {
        self.0.pending_nodes(Revision::ZERO, None, usize::MAX).await
    }
}

pub type Scanning<S> = Scanned<WithoutRevisions<S>>;

/// No check-in queues before the store, which so sees all that are waiting.
pub fn scanning<S: QueryStore>(store: S) -> Scanning<S> {
    Scanned::new("faults", WithoutRevisions(store)).max_reads(usize::MAX)
}

pub enum AnyEngine<C, S> {
    ByRevisions(Queries<C, S>),
    ByScanning(Queries<C, Scanning<S>>),
}

macro_rules! either {
    ($engine:expr, $queries:ident => $call:expr) => {
        match $engine {
            AnyEngine::ByRevisions($queries) => $call,
            AnyEngine::ByScanning($queries) => $call,
        }
    };
}

pub struct Linked {
    pub id: QueryId,
    pub invalidated: bool,
}

/// Beside a scanning store, the application makes its own writes and then invalidates.
impl<C: DispatchCache, S: QueryStore> AnyEngine<C, S> {
    pub fn store(&self) -> &S {
        match self {
            Self::ByRevisions(queries) => queries.store(),
            Self::ByScanning(queries) => &queries.store().0,
        }
    }

    pub fn health(&self) -> Health {
        either!(self, queries => queries.health())
    }

    pub async fn node_queries(&self, node: NodeId) -> Result<Vec<PendingQuery>, Error> {
        either!(self, queries => queries.node_queries(node).await)
    }

    pub async fn wait_for_work(
        &self,
        node: NodeId,
        limit: Duration,
    ) -> Result<Vec<PendingQuery>, Error> {
        either!(self, queries => queries.wait_for_work(node, limit).await)
    }

    pub async fn create(&self, query: NewQuery, nodes: &[NodeId]) -> Result<Linked, Error> {
        match self {
            Self::ByRevisions(queries) => {
                let created = queries.create(query, nodes).await?;
                Ok(Linked { id: created.id(), invalidated: created.invalidated() })
            }
            Self::ByScanning(queries) => {
                let id = self.store().create(&query, nodes).await?;
                Ok(Linked { id, invalidated: queries.invalidate(nodes).await })
            }
        }
    }

    /// Returns whether the nodes' markers were deleted.
    pub async fn add(&self, query: QueryId, nodes: &[NodeId]) -> Result<bool, Error> {
        match self {
            Self::ByRevisions(queries) => {
                Ok(queries.create_node_queries(query, nodes).await?.invalidated())
            }
            Self::ByScanning(queries) => {
                self.store().add_nodes(query, nodes).await?;
                Ok(queries.invalidate(nodes).await)
            }
        }
    }

    pub async fn report(
        &self,
        node: NodeId,
        query: QueryId,
        outcome: Outcome,
    ) -> Result<Reported, Error> {
        match self {
            Self::ByRevisions(queries) => queries.report(node, query, outcome).await,
            Self::ByScanning(_) => self.store().report(node, query, outcome).await,
        }
    }
}

impl<C, S> Clone for AnyEngine<C, S> {
    fn clone(&self) -> Self {
        match self {
            Self::ByRevisions(queries) => Self::ByRevisions(queries.clone()),
            Self::ByScanning(queries) => Self::ByScanning(queries.clone()),
        }
    }
}
