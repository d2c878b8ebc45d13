//! Those of the node registry.

use super::{in_scope, list, node, tag_in};
use crate::{
    Error, NodeId,
    sql::{database::Connection, statement::Sql},
};

impl Connection<'_> {
    /// A page of the enrolled nodes, in order.
    pub(crate) async fn enrolled_in_scope(
        &mut self,
        tags: &[String],
        after: i64,
        limit: usize,
    ) -> Result<Vec<NodeId>, Error> {
        // A pair and a range, so that only the primary key gives the order.
        let sql = Sql {
            postgres: "SELECT DISTINCT node_id FROM unnest($1) given
                CROSS JOIN LATERAL (SELECT node_id FROM dispatch_tags
                    WHERE (tag, node_id) > (given, $2) AND tag <= given
                    ORDER BY tag, node_id LIMIT $3) page
                ORDER BY node_id LIMIT $3",
            sqlite: "SELECT DISTINCT node_id
                FROM dispatch_tags INDEXED BY sqlite_autoindex_dispatch_tags_1
                WHERE tag IN (SELECT value FROM json_each($1)) AND node_id > $2
                ORDER BY node_id LIMIT $3",
        };
        self.all(sql.bind(list(tags)).bind(after).bind(limit), node).await
    }

    /// As [`Self::tag_counts`].
    pub(crate) async fn tag_counts_in_scope(
        &mut self,
        tags: &[String],
        after: &str,
        limit: usize,
    ) -> Result<Vec<(String, u64)>, Error> {
        let sql = Sql {
            postgres: "SELECT tag, count(*) AS nodes
                FROM (SELECT DISTINCT node_id AS id FROM dispatch_tags WHERE tag = ANY($1)) member
                CROSS JOIN LATERAL (SELECT tag FROM dispatch_tags
                    WHERE node_id BETWEEN id AND id ORDER BY node_id OFFSET 0) held
                WHERE tag > $2 GROUP BY tag ORDER BY tag LIMIT $3",
            sqlite: "SELECT tag, count(*) AS nodes
                FROM dispatch_tags INDEXED BY dispatch_tags_by_node
                WHERE node_id IN (SELECT node_id FROM dispatch_tags
                    WHERE tag IN (SELECT value FROM json_each($1))) AND tag > $2
                GROUP BY tag ORDER BY tag LIMIT $3",
        };
        let select = sql.bind(list(tags)).bind(after).bind(limit);
        self.all(select, |row| Ok((row.get("tag")?, row.get("nodes")?))).await
    }

    pub(crate) async fn has_holder_outside(
        &mut self,
        tags: &[String],
        tag: &str,
    ) -> Result<bool, Error> {
        macro_rules! text {
            ($dialect:ident) => {
                concat!(
                    "SELECT node_id FROM dispatch_tags holder WHERE tag = $2 AND ",
                    in_scope!($dialect, "holder.node_id", "$1"),
                    " IS NULL LIMIT 1"
                )
            };
        }
        let sql = Sql { postgres: text!(postgres), sqlite: text!(sqlite) };
        Ok(self.optional(sql.bind(list(tags)).bind(tag), node).await?.is_some())
    }

    /// For a node that is being removed.
    pub(crate) async fn keep_last_tags(&mut self, node: NodeId) -> Result<(), Error> {
        let sql = Sql::same(
            "INSERT INTO dispatch_last_tags (tag, node_id)
            SELECT tag, node_id FROM dispatch_tags WHERE node_id = $1",
        );
        self.execute(sql.bind(node)).await.map(drop)
    }
}
