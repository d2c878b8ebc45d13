//! Reading nodes.

use super::{
    hosts,
    node::{CONTESTED_AFTER, RAPID},
};
use crate::{
    Cursor, Error, Node, NodeId, NodeRegistry, Page, PageRequest, QueryId,
    names::fold,
    sql::{
        database::{Connection, Purpose},
        operations::{contests::ResultRange, nodes::StoredNode},
    },
};

impl NodeRegistry {
    /// A page of the enrolled nodes, by id.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a limit out of range, or a database
    /// failure.
    pub async fn nodes(&self, request: PageRequest) -> Result<Page<Node>, Error> {
        let after = request.start().unwrap_or(0);
        let limit = request.items_to_fetch()?;
        let mut connection = self.0.store.db.connection(Purpose::Read).await?;
        let ids = self.enrolled(&mut connection, after, limit).await?;
        self.read_page(&mut connection, request.page(ids, |id| id.get())).await
    }

    /// A page of the enrolled nodes that this stands for in [`Target::hosts`](crate::Target::hosts).
    ///
    /// # Errors
    ///
    /// Those of [`nodes`](Self::nodes).
    pub async fn nodes_named(&self, host: &str, request: PageRequest) -> Result<Page<Node>, Error> {
        // Checked first, so that a bad limit costs no statement.
        request.items_to_fetch()?;
        let after = request.start().unwrap_or(0);
        let mut connection = self.0.store.db.connection(Purpose::Read).await?;
        let named = hosts::find(&mut connection, vec![fold(host)]).await?;
        let mut ids: Vec<_> =
            named.iter().map(|named| named.node).filter(|id| id.get() > after).collect();
        let members = connection.members_among(self.scope(), ids.clone()).await?;
        ids.retain(|&node| members.has(node));
        ids.sort_unstable();
        ids.dedup();
        self.read_page(&mut connection, request.page(ids, |id| id.get())).await
    }

    /// The nodes with these ids, by id. Removed ones are included, and unknown ids left out.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn find(&self, nodes: &[NodeId]) -> Result<Vec<Node>, Error> {
        let mut connection = self.0.store.db.connection(Purpose::Read).await?;
        let members = connection.members_among(self.scope(), nodes.iter().copied()).await?;
        let mut nodes = read(&mut connection, nodes).await?;
        nodes.retain(|node| members.has(node.id));
        self.0.last_seen.add_readings(&mut nodes);
        Ok(nodes)
    }

    /// The nodes that are or [were](Self::find_as_of) contested, of those whose results to a query lie
    /// after one cursor and up to another. Another machine may have given such a node's answer,
    /// which matters most when a [filter](crate::SqlStore::filtered_results) has hidden it.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn contested_among_results(
        &self,
        query: QueryId,
        after: Option<Cursor>,
        up_to: Cursor,
    ) -> Result<Vec<NodeId>, Error> {
        let after = after.map_or(0, |cursor| cursor.0);
        let range = ResultRange { query, after, up_to: up_to.0 };
        let most_results = up_to.0.saturating_sub(after).max(0).unsigned_abs();
        let mut connection = self.0.store.db.connection(Purpose::Read).await?;

        // Start from the shorter list. Contests are usually far fewer than results, but after a
        // bad image each page must not pay for all of them.
        let mut suspects = connection.possibly_contested(query, RAPID, most_results).await?;
        if suspects.is_empty() {
            return Ok(Vec::new());
        }
        if suspects.len() as u64 == most_results {
            suspects = connection.answerers(range).await?;
        }
        suspects.sort_unstable();
        suspects.dedup();

        let mut nodes =
            connection.contested_answerers(&suspects, range, CONTESTED_AFTER, RAPID).await?;
        let members = connection.members_among(self.scope(), nodes.clone()).await?;
        nodes.retain(|&node| members.has(node));
        nodes.sort_unstable();
        Ok(nodes)
    }

    /// A page of the enrolled nodes, in order.
    pub(super) async fn enrolled(
        &self,
        connection: &mut Connection<'_>,
        after: i64,
        limit: usize,
    ) -> Result<Vec<NodeId>, Error> {
        match self.scope().tag_list() {
            Some(tags) => connection.enrolled_in_scope(tags, after, limit).await,
            None => connection.enrolled_nodes(after, limit).await,
        }
    }

    pub(super) async fn read_page(
        &self,
        connection: &mut Connection<'_>,
        ids: Page<NodeId>,
    ) -> Result<Page<Node>, Error> {
        let mut items = read(connection, ids.items()).await?;
        // One may have been removed since its id was read.
        items.retain(|node| !node.removed);
        self.0.last_seen.add_readings(&mut items);
        Ok(Page { items, next: ids.next() })
    }
}

pub(super) async fn read(
    connection: &mut Connection<'_>,
    ids: &[NodeId],
) -> Result<Vec<Node>, Error> {
    let mut nodes: Vec<_> = connection.nodes(ids).await?.into_iter().map(untagged).collect();
    for tag in connection.tags_of(ids).await? {
        if let Ok(index) = nodes.binary_search_by_key(&tag.node, Node::id) {
            nodes[index].tags.push(tag.value);
        }
    }
    // Here, because each database has its own idea of alphabetical order.
    nodes.iter_mut().for_each(|node| node.tags.sort_unstable());
    Ok(nodes)
}

fn untagged(stored: StoredNode) -> Node {
    let contested = stored.is_contested();
    Node {
        id: stored.id,
        host_identifier: stored.host_identifier,
        hostname: stored.hostname,
        platform: stored.platform,
        details: stored.details,
        details_read_at: stored.details_read_at.max(stored.enrolled_at),
        tags: Vec::new(),
        last_seen: stored.last_seen,
        enrolled_at: stored.enrolled_at,
        enrollments: stored.enrollments,
        contested,
        removed: stored.removed,
    }
}
