//! The carves as one token has them: those that ask a node of its scope, and only on such nodes.

use dispatch_queries::{
    Error, ErrorKind, NewQuery, NodeId, NodeRegistry, QueryId, QueryStatus, QueryTarget, Scope,
    SqlStore, tables::Transaction,
};

use super::{
    Archive, Carve, Carves, Finished, Target, Wanted, no_such_carve,
    statements::{carves, targets},
};
use crate::{access::Signature, wire::carves::CarveState};

/// Carves that are read at a time, to find a team's among them.
const CARVES_AT_A_TIME: usize = 200;

/// A carve is a query, so the library's view of that query says what a scope has of the carve.
#[derive(Clone)]
pub(crate) struct ScopedCarves {
    all: Carves,
    scope: Scope,
    store: SqlStore,
    nodes: NodeRegistry,
}

impl Carves {
    pub(crate) fn within(&self, scope: &Scope) -> ScopedCarves {
        ScopedCarves {
            all: self.clone(),
            scope: scope.clone(),
            store: self.services.queries.store().within(scope),
            nodes: self.services.nodes.within(scope),
        }
    }
}

impl ScopedCarves {
    pub(crate) fn sql(&self, wanted: &Wanted) -> String {
        self.all.sql(wanted)
    }

    pub(crate) async fn create(
        &self,
        transaction: Transaction<'_>,
        id: QueryId,
        wanted: &Wanted,
        query: NewQuery,
        nodes: &[NodeId],
        signature: &Signature,
    ) -> Result<Carve, Error> {
        self.all.create(transaction, id, wanted, &query.within(&self.scope), nodes, signature).await
    }

    pub(crate) async fn get(&self, id: QueryId) -> Result<Carve, Error> {
        let query = self.query_of(id).await?;
        self.narrowed(self.all.get(id).await?, query).await
    }

    /// Newest first.
    pub(crate) async fn list(
        &self,
        before: Option<i64>,
        limit: usize,
    ) -> Result<Vec<Carve>, Error> {
        if self.scope.is_all() {
            return self.all.list(before, limit).await;
        }
        let mut before = before.unwrap_or(i64::MAX);
        let mut found = Vec::new();
        loop {
            let stored =
                carves::before(&mut self.all.tables.read().await?, before, CARVES_AT_A_TIME)
                    .await?;
            let Some(last) = stored.last() else { return Ok(found) };
            before = last.seq;
            for carve in stored {
                let query = match self.query_of(carve.id).await {
                    Err(error) if error.kind() == ErrorKind::NotFound => continue,
                    query => query?,
                };
                found.push(self.narrowed(self.all.up_to_date(carve).await?, query).await?);
                if found.len() == limit {
                    return Ok(found);
                }
            }
        }
    }

    /// In order of node.
    pub(crate) async fn targets(
        &self,
        id: QueryId,
        after: Option<i64>,
        limit: usize,
    ) -> Result<Vec<Target>, Error> {
        if self.query_of(id).await?.is_none() {
            return self.all.targets(id, targets::Which::After(after, limit)).await;
        }
        let mut nodes = self.nodes_of(id).await?;
        nodes.retain(|node| after.is_none_or(|after| node.get() > after));
        nodes.truncate(limit);
        self.all.targets(id, targets::Which::Among(&nodes)).await
    }

    pub(crate) async fn archive(&self, id: QueryId, node: NodeId) -> Result<Archive, Error> {
        self.query_of(id).await?;
        self.check_node(node).await?;
        self.all.archive(id, node).await
    }

    pub(crate) async fn cancel(&self, id: QueryId) -> Result<Carve, Error> {
        let query = self.to_end(id).await?;
        self.narrowed(self.all.cancel(id).await?, query).await
    }

    /// The same, for a query that may belong to no carve.
    pub(crate) async fn cancel_if_any(&self, id: QueryId) -> Result<(), Error> {
        self.to_end(id).await?;
        self.all.cancel_if_any(id).await
    }

    pub(crate) async fn delete(&self, id: QueryId) -> Result<(), Error> {
        self.to_end(id).await?;
        self.all.delete(id).await
    }

    pub(crate) async fn stop_waiting_for(&self, node: NodeId) -> Result<(), Error> {
        self.check_node(node).await?;
        self.all.stop_waiting_for(node).await
    }

    /// Fails unless the scope has the carve. `None` if it has everything.
    async fn query_of(&self, id: QueryId) -> Result<Option<QueryStatus>, Error> {
        if self.scope.is_all() {
            return Ok(None);
        }
        match self.store.status(id).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Err(no_such_carve(id)),
            query => query.map(Some),
        }
    }

    /// The same, and it also fails if others' nodes would be affected.
    async fn to_end(&self, id: QueryId) -> Result<Option<QueryStatus>, Error> {
        let query = self.query_of(id).await?;
        if query.as_ref().is_some_and(QueryStatus::reaches_outside) {
            let cause = format!("{id} is someone else's, and is for other nodes too");
            return Err(Error::new(ErrorKind::OutOfScope, cause));
        }
        Ok(query)
    }

    async fn check_node(&self, node: NodeId) -> Result<(), Error> {
        if self.scope.is_all() || !self.nodes.find(&[node]).await?.is_empty() {
            return Ok(());
        }
        Err(Error::new(ErrorKind::NotFound, format!("there is no node {node}")))
    }

    async fn nodes_of(&self, id: QueryId) -> Result<Vec<NodeId>, Error> {
        Ok(self.store.targets(id).await?.iter().map(QueryTarget::node).collect())
    }

    /// With the counts of the scope's nodes alone.
    async fn narrowed(&self, whole: Carve, query: Option<QueryStatus>) -> Result<Carve, Error> {
        let Some(query) = query else { return Ok(whole) };
        let whole = Carve { target: query.target().map(str::to_owned), ..whole };
        if query.expected() == whole.expected {
            return Ok(whole);
        }
        let nodes = self.nodes_of(whole.id).await?;
        let mut db = self.all.tables.read().await?;
        let own = targets::read(&mut db, whole.seq, &targets::Which::Among(&nodes)).await?;
        let count = |state| own.iter().filter(|target| target.state == state).count() as u64;
        let is_incomplete = |it: &&Target| it.state == CarveState::Done && it.omissions.count > 0;
        let uploading = count(CarveState::Uploading);
        Ok(Carve {
            has_ended: whole.has_ended || uploading + count(CarveState::Waiting) == 0,
            expected: own.len() as u64,
            uploading,
            finished: Finished {
                done: count(CarveState::Done),
                no_such_file: count(CarveState::NoSuchFile),
                failed: count(CarveState::Failed),
                incomplete: own.iter().filter(is_incomplete).count() as u64,
                ..whole.finished
            },
            ..whole
        })
    }
}
