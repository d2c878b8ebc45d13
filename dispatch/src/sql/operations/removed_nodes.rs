//! The removed nodes in `dispatch_nodes`. The store sees to it that no query waits for one,
//! whether or not this program has the registry.

use std::time::Duration;

use super::queries::Seq;
use crate::{
    Error, NodeId,
    sql::{
        database::Connection,
        statement::{List, Row, Sql},
    },
};

impl Connection<'_> {
    /// Until the transaction ends, no node is removed. Take it before any other lock.
    pub(crate) async fn hold_off_removals(&mut self) -> Result<(), Error> {
        let sql = Sql {
            postgres: "SELECT pg_advisory_xact_lock_shared('dispatch_nodes'::regclass::oid::int, 0)",
            sqlite: Sql::NOTHING,
        };
        self.all(sql, |_| Ok(())).await.map(drop)
    }

    /// Until the transaction ends, no node is linked to a query. Take it before any other lock.
    #[cfg(feature = "nodes")]
    pub(crate) async fn hold_off_linking(&mut self) -> Result<(), Error> {
        let sql = Sql {
            postgres: "SELECT pg_advisory_xact_lock('dispatch_nodes'::regclass::oid::int, 0)",
            sqlite: Sql::NOTHING,
        };
        self.all(sql, |_| Ok(())).await.map(drop)
    }

    pub(crate) async fn removed_among(&mut self, nodes: &[NodeId]) -> Result<Vec<NodeId>, Error> {
        let sql = Sql {
            postgres: "SELECT id FROM dispatch_nodes WHERE id = ANY($1) AND removed_at IS NOT NULL",
            sqlite: "SELECT node.id FROM json_each($1) given
                CROSS JOIN dispatch_nodes node INDEXED BY dispatch_nodes_removed
                WHERE node.id = given.value AND removed_at IS NOT NULL",
        };
        self.all(sql.bind(nodes), id).await
    }

    /// The nodes that were removed at least this long ago.
    pub(crate) async fn removed_before(&mut self, age: Duration) -> Result<Vec<NodeId>, Error> {
        let sql = Sql {
            postgres: "SELECT id FROM dispatch_nodes WHERE removed_at <= dispatch_now() - $1",
            sqlite: "SELECT id FROM dispatch_nodes INDEXED BY dispatch_nodes_removed
                WHERE removed_at <= (SELECT now FROM dispatch_clock) - $1",
        };
        self.all(sql.bind(age), id).await
    }

    /// Those of these nodes that have no link, and that none of these queries was for.
    pub(crate) async fn untargeted_among(
        &mut self,
        nodes: &[NodeId],
        queries: &[Seq],
    ) -> Result<Vec<NodeId>, Error> {
        let sql = Sql {
            postgres: "SELECT id FROM unnest($1) id
                WHERE (SELECT true FROM dispatch_links WHERE node_id = id LIMIT 1) IS NULL
                AND NOT EXISTS (SELECT FROM unnest($2) seq
                    WHERE id = (SELECT node_id FROM dispatch_results
                        WHERE query_seq = seq AND node_id >= id ORDER BY node_id LIMIT 1)
                    OR (SELECT true FROM dispatch_unanswered WHERE query_seq = seq AND node_id = id))",
            sqlite: "SELECT node.value AS id FROM json_each($1) node
                WHERE NOT EXISTS (SELECT 1 FROM dispatch_links WHERE node_id = node.value)
                AND NOT EXISTS (SELECT 1 FROM json_each($2) query
                    WHERE (SELECT true FROM dispatch_results
                        WHERE query_seq = query.value AND node_id = node.value)
                    OR (SELECT true FROM dispatch_unanswered
                        WHERE query_seq = query.value AND node_id = node.value))",
        };
        self.all(sql.bind(nodes).bind(List::Ints(queries.to_vec())), id).await
    }

    pub(crate) async fn delete_nodes(&mut self, nodes: &[NodeId]) -> Result<(), Error> {
        let last_tags = Sql {
            postgres: "DELETE FROM dispatch_last_tags WHERE node_id = ANY($1)",
            sqlite: "DELETE FROM dispatch_last_tags
                WHERE node_id IN (SELECT value FROM json_each($1))",
        };
        self.execute(last_tags.bind(nodes)).await?;
        let sql = Sql {
            postgres: "DELETE FROM dispatch_nodes WHERE id = ANY($1)",
            sqlite: "DELETE FROM dispatch_nodes WHERE id IN (SELECT value FROM json_each($1))",
        };
        self.execute(sql.bind(nodes)).await.map(drop)
    }
}

fn id(row: &Row) -> Result<NodeId, Error> {
    row.get("id")
}
