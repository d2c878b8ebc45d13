//! Reading nodes.

use std::time::SystemTime;

use super::{
    fold,
    node::{CONTESTED_AFTER, RAPID},
};
use crate::{
    Error, Node, NodeId, NodeRegistry, Page, PageRequest,
    sql::{
        database::Lane,
        statement::{Row, Statement, sql},
    },
};

const SELECT: &str = "SELECT enrolled_at, {now}, rapid_enrollments, id, host_identifier, hostname,
    platform, details, last_seen, enrollments, removed_at FROM dispatch_nodes";
const PAGE: &str = "removed_at IS NULL AND id > $1 ORDER BY id LIMIT $2";

impl NodeRegistry {
    /// A page of the enrolled nodes, by id.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a limit out of range, or a database
    /// failure.
    pub async fn nodes(&self, request: PageRequest) -> Result<Page<Node>, Error> {
        self.page(sql!(format!("{SELECT} WHERE {PAGE}")), &request).await
    }

    /// A page of the enrolled nodes that have this identifier or host name, in any letter case.
    ///
    /// # Errors
    ///
    /// Those of [`nodes`](Self::nodes).
    pub async fn nodes_named(&self, host: &str, request: PageRequest) -> Result<Page<Node>, Error> {
        let named = "id IN (SELECT id FROM dispatch_nodes WHERE folded_identifier = $3
            UNION SELECT id FROM dispatch_nodes WHERE folded_hostname = $3 AND $3 <> '')";
        let select = sql!(format!("{SELECT} WHERE {named} AND {PAGE}"), fold(host).as_str());
        self.page(select, &request).await
    }

    /// The nodes with these ids, by id. Removed ones are included, and unknown ids left out.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn find(&self, nodes: &[NodeId]) -> Result<Vec<Node>, Error> {
        self.read(sql!(format!("{SELECT} WHERE id IN $1 ORDER BY id"), nodes)).await
    }

    /// Runs a statement that ends in [`PAGE`], whose two parameters go before its own.
    async fn page(
        &self,
        mut select: Statement,
        request: &PageRequest,
    ) -> Result<Page<Node>, Error> {
        let bounds = [request.start().unwrap_or(0).into(), request.items_to_fetch()?.into()];
        select.parameters.splice(..0, bounds);
        Ok(request.page(self.read(select).await?, |node| node.id.get()))
    }

    async fn read(&self, select: Statement) -> Result<Vec<Node>, Error> {
        let mut connection = self.0.store.db.connection(Lane::Read).await?;
        let nodes = connection.fetch(select).await?.into_iter().map(node);
        let mut nodes = nodes.collect::<Result<Vec<_>, _>>()?;
        let ids: Vec<_> = nodes.iter().map(Node::id).collect();
        let tags = sql!("SELECT node_id, tag FROM dispatch_tags WHERE node_id IN $1", &ids[..]);
        for mut row in connection.fetch(tags).await? {
            if let Ok(index) = ids.binary_search(&row.get()?) {
                nodes[index].tags.push(row.get()?);
            }
        }
        // Here, because each database has its own idea of alphabetical order.
        nodes.iter_mut().for_each(|node| node.tags.sort_unstable());
        Ok(nodes)
    }
}

fn node(mut row: Row) -> Result<Node, Error> {
    let (enrolled_at, now): (SystemTime, SystemTime) = (row.get()?, row.get()?);
    Ok(Node {
        contested: row.get::<u64>()? >= CONTESTED_AFTER && now < enrolled_at + RAPID,
        id: row.get()?,
        host_identifier: row.get()?,
        hostname: row.get()?,
        platform: row.get()?,
        details: row.get()?,
        last_seen: row.get()?,
        enrollments: row.get()?,
        removed: row.optional::<i64>()?.is_some(),
        tags: Vec::new(),
        enrolled_at,
    })
}
