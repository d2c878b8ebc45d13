//! Reading queries, their results and who has yet to answer.

use super::{
    SqlStore,
    database::{Connection, Purpose},
    page::first_after,
    status::no_such_query,
};
use crate::{
    Error, NodeId, Outcome, Page, PageRequest, QueryFilter, QueryId, QueryResult, QueryStatus,
    QueryTarget,
};

/// A page of queries or results takes no more once it holds this much.
const PAGE_BYTES: u64 = 8 << 20;

/// How many items of these sizes go in a page of at most `limit`.
pub(super) fn fitting(sizes: impl IntoIterator<Item = u64>, limit: usize) -> usize {
    let mut bytes = 0;
    let has_room = |size: &u64| {
        bytes += size;
        bytes - size < PAGE_BYTES
    };
    sizes.into_iter().take(limit).take_while(has_room).count()
}

impl SqlStore {
    /// A query and its progress.
    ///
    /// # Errors
    ///
    /// [`NotFound`](crate::ErrorKind::NotFound), or a database failure.
    pub async fn status(&self, id: QueryId) -> Result<QueryStatus, Error> {
        let mut connection = self.db.connection(Purpose::Read).await?;
        let items = connection.query_status(id).await?.into_iter().collect();
        let mut page = connection.narrow(&self.scope, Page { items, next: None }).await?;
        page.items.pop().ok_or_else(|| no_such_query(id))
    }

    /// A page of queries, newest first. It ends early after 8 MiB.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a limit out of range, or a database failure.
    pub async fn queries(&self, request: PageRequest) -> Result<Page<QueryStatus>, Error> {
        self.find_queries(&QueryFilter::new(), request).await
    }

    /// A page of a query's results, in the order they were stored. It ends early after 8 MiB.
    ///
    /// # Errors
    ///
    /// [`NotFound`](crate::ErrorKind::NotFound), or those of [`queries`](Self::queries).
    pub async fn results(
        &self,
        id: QueryId,
        request: PageRequest,
    ) -> Result<Page<QueryResult>, Error> {
        if !self.scope.is_all() {
            return Ok(self.picked_results(id, None, request).await?.page);
        }
        let after = request.start().unwrap_or(0);
        let limit = request.items_to_fetch()?;
        let mut connection = self.db.connection(Purpose::Read).await?;
        let query = connection.query_seq(id).await?.ok_or_else(|| no_such_query(id))?;
        let sizes = connection.result_sizes(query, after, limit).await?;
        let fitting = fitting(sizes.iter().copied(), limit - 1);
        let items = connection.results(query, after, fitting).await?;
        let next = items.last().filter(|_| fitting < sizes.len()).map(QueryResult::cursor);
        Ok(Page { items, next })
    }

    /// Every target of a query and how it stands, by id, as of one moment.
    ///
    /// # Errors
    ///
    /// [`NotFound`](crate::ErrorKind::NotFound), or a database failure.
    pub async fn targets(&self, id: QueryId) -> Result<Vec<QueryTarget>, Error> {
        let mut connection = self.db.connection(Purpose::Read).await?;
        connection.check_visible(&self.scope, id).await?;
        let mut targets = connection.query_targets(id).await?;
        // Only a standing query can have none.
        if targets.is_empty() && connection.query_seq(id).await?.is_none() {
            return Err(no_such_query(id));
        }
        let nodes = targets.iter().map(QueryTarget::node);
        let members = connection.members_among(&self.scope, nodes).await?;
        targets.retain(|target| members.has(target.node));
        targets.sort_unstable_by_key(QueryTarget::node);
        Ok(targets)
    }

    /// Those of these ids that no query has, as after a [`purge`](Self::purge). Use it to clear
    /// away what you keep about queries.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn missing_queries(&self, ids: &[QueryId]) -> Result<Vec<QueryId>, Error> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        self.db.connection(Purpose::Read).await?.missing_queries(ids).await
    }

    /// A page of the targets that have not answered a query, even if it has ended, by id.
    ///
    /// # Errors
    ///
    /// Those of [`results`](Self::results).
    pub async fn unanswered(
        &self,
        id: QueryId,
        request: PageRequest,
    ) -> Result<Page<NodeId>, Error> {
        let after = request.start().map(NodeId::new);
        let limit = request.items_to_fetch()?;
        let mut connection = self.db.connection(Purpose::Read).await?;
        let query = connection.query_seq(id).await?.ok_or_else(|| no_such_query(id))?;
        connection.check_visible(&self.scope, id).await?;
        let mut nodes = match (first_after(after), self.scope.tag_list()) {
            (None, _) => Vec::new(),
            (Some(from), Some(tags)) => {
                connection.unanswered_in_scope(tags, query, from, limit).await?
            }
            // Links first: one that is being settled meanwhile is then seen twice, rather than never.
            (Some(from), None) => {
                let linked = connection.nodes_linked_to(query, from, limit).await?;
                [linked, connection.unanswered_nodes(query, from, limit).await?].concat()
            }
        };
        nodes.sort_unstable();
        nodes.dedup();
        Ok(request.page(nodes, |node| node.get()))
    }
}

impl Connection<'_> {
    /// What one node answered to a query, if it has. In a transaction, it is read within that.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn outcome(
        &mut self,
        query: QueryId,
        node: NodeId,
    ) -> Result<Option<Outcome>, Error> {
        let result = self.result_of(query, node).await?;
        Ok(result.map(|result| result.outcome))
    }
}
