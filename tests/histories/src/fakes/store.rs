use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};

use dispatch_queries::{
    Error, ErrorKind, NewQuery, NodeId, Outcome, PendingQuery, PendingWork, QueryId, QueryStore,
    Reported, Revision, async_trait,
};

use super::network::{Lost, Network};
use crate::{checker::Witness, instance::WITNESS};

/// All that a database holds: a backup, when cloned.
#[derive(Clone, Default)]
pub struct Tables {
    newest: i64,
    queries: BTreeMap<QueryId, PendingQuery>,
    /// The revision of each link that is open.
    links: BTreeMap<(NodeId, QueryId), i64>,
    answered: BTreeSet<(NodeId, QueryId)>,
}

#[derive(Default)]
struct Database {
    tables: Tables,
    /// Revisions follow it, as `SqlStore`'s follow the clock, so a restore does not reuse them.
    clock: i64,
}

impl Database {
    fn tick(&mut self) -> i64 {
        self.clock += 1;
        self.clock
    }

    fn link(&mut self, query: QueryId, nodes: &[NodeId]) -> usize {
        let revision = self.tick();
        let Tables { newest, links, answered, .. } = &mut self.tables;
        let before = links.len();
        for link in nodes.iter().map(|node| (*node, query)).filter(|l| !answered.contains(l)) {
            links.entry(link).or_insert(revision);
        }
        *newest = revision.max(*newest);
        links.len() - before
    }
}

#[derive(Clone, Default)]
pub struct DatabaseServer(Arc<Mutex<Database>>);

impl DatabaseServer {
    pub fn client(&self, network: &Network) -> FakeStore {
        FakeStore { server: self.clone(), network: network.clone() }
    }

    pub fn back_up(&self) -> Tables {
        self.0.lock().unwrap().tables.clone()
    }

    pub fn restore(&self, backup: Tables) {
        self.0.lock().unwrap().tables = backup;
    }
}

pub struct FakeStore {
    server: DatabaseServer,
    network: Network,
}

impl FakeStore {
    async fn read<T: Send + 'static>(
        &self,
        select: impl FnOnce(&Tables) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let database = Arc::clone(&self.server.0);
        Ok(self.network.read(move || select(&database.lock().unwrap().tables)).await?)
    }

    /// Tells any history the very moment of the commit, even if the writer never learns of it.
    async fn commit<T: Send + 'static>(
        &self,
        transaction: impl FnOnce(&mut Database) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (database, witness) = (Arc::clone(&self.server.0), WITNESS.try_with(Clone::clone).ok());
        let commit = move || {
            transaction(&mut database.lock().unwrap())
                .inspect(|_| witness.iter().for_each(Witness::committed))
        };
        self.network.write(commit).await?
    }
}

impl From<Lost> for Error {
    fn from(Lost: Lost) -> Self {
        Self::database("lost in the network")
    }
}

#[async_trait]
impl PendingWork for FakeStore {
    type Item = PendingQuery;

    async fn pending(&self, node: NodeId) -> Result<Vec<PendingQuery>, Error> {
        self.read(move |tables| {
            let links = tables.links.keys().filter(|(linked, _)| *linked == node);
            links.map(|(_, query)| tables.queries[query].clone()).collect()
        })
        .await
    }

    async fn newest_revision(&self) -> Result<Revision, Error> {
        self.read(|tables| Revision::new(tables.newest)).await
    }

    async fn pending_nodes(
        &self,
        since: Revision,
        after_node: Option<NodeId>,
        limit: usize,
    ) -> Result<Vec<NodeId>, Error> {
        self.read(move |tables| {
            let links = tables.links.iter().filter(|(_, revision)| **revision > since.get());
            let nodes: BTreeSet<_> = links.map(|((node, _), _)| *node).collect();
            nodes.into_iter().filter(|node| Some(*node) > after_node).take(limit).collect()
        })
        .await
    }
}

#[async_trait]
impl QueryStore for FakeStore {
    async fn create(&self, query: &NewQuery, nodes: &[NodeId]) -> Result<QueryId, Error> {
        let id = QueryId::from(fastrand::u128(..));
        let (query, nodes) = (PendingQuery::new(id, query.sql()), nodes.to_vec());
        self.commit(move |database| {
            database.tables.queries.insert(id, query);
            database.link(id, &nodes);
            Ok(id)
        })
        .await
    }

    async fn add_nodes(&self, query: QueryId, nodes: &[NodeId]) -> Result<usize, Error> {
        let nodes = nodes.to_vec();
        self.commit(move |database| match database.tables.queries.contains_key(&query) {
            true => Ok(database.link(query, &nodes)),
            false => Err(Error::new(ErrorKind::NotFound, "a restore lost the query")),
        })
        .await
    }

    async fn report(&self, node: NodeId, query: QueryId, _: Outcome) -> Result<Reported, Error> {
        self.commit(move |Database { tables, .. }| {
            if tables.links.remove(&(node, query)).is_none() {
                return Ok(Reported::NotPending);
            }
            tables.answered.insert((node, query));
            Ok(Reported::Stored)
        })
        .await
    }
}
