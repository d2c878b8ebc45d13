//! `dispatch_links.overrun`: the mark on a link, and recalls.
//!
//! A recall is a link, so that check-ins and repair find it at no cost. It belongs to no query,
//! which may have been deleted: its `query_seq` is negative, and that of its batch is [`RECALLS`].

use std::time::Duration;

use super::queries::Seq;
use crate::{
    Error, NodeId, QueryId,
    sql::{
        database::Connection,
        statement::{Argument, List, Sql},
    },
};

/// The `query_seq` of every batch of recalls. Queries are numbered from 1.
pub(crate) const RECALLS: Seq = 0;

/// A batch of recalls that have all run out, or been forgotten.
pub(crate) struct SpentBatch {
    pub(crate) id: i64,
    /// The node that they are for, unless none is left.
    pub(crate) node: Option<NodeId>,
}

/// The `query_seq` of a query's recall. It comes from the id, so a node has one for each query.
pub(crate) fn recall_seq(id: QueryId) -> Seq {
    let id = u128::from(id);
    let folded = (id >> 64) as i64 ^ id as i64;
    folded | i64::MIN
}

impl Connection<'_> {
    /// Marks the node's links to these queries, and returns the ids of those that it has. The
    /// caller has locked the queries.
    pub(crate) async fn mark_links(
        &mut self,
        node: NodeId,
        queries: Vec<Seq>,
    ) -> Result<Vec<QueryId>, Error> {
        let sql = Sql {
            postgres: "UPDATE dispatch_links
                SET overrun = (SELECT id FROM dispatch_queries WHERE seq = query_seq)
                WHERE node_id = $1 AND query_seq = ANY($2) RETURNING overrun",
            sqlite: "UPDATE dispatch_links INDEXED BY sqlite_autoindex_dispatch_links_1
                SET overrun = (SELECT id FROM dispatch_queries WHERE seq = query_seq)
                WHERE node_id = $1 AND query_seq IN (SELECT value FROM json_each($2))
                RETURNING overrun",
        };
        self.all(sql.bind(node).bind(List::Ints(queries)), |row| row.get("overrun")).await
    }

    /// The caller has locked the queries.
    pub(crate) async fn unmark_links(
        &mut self,
        node: NodeId,
        queries: Vec<Seq>,
    ) -> Result<(), Error> {
        let sql = Sql {
            postgres: "UPDATE dispatch_links SET overrun = NULL
                WHERE node_id = $1 AND query_seq = ANY($2)",
            sqlite: "UPDATE dispatch_links INDEXED BY sqlite_autoindex_dispatch_links_1
                SET overrun = NULL
                WHERE node_id = $1 AND query_seq IN (SELECT value FROM json_each($2))",
        };
        self.execute(sql.bind(node).bind(List::Ints(queries))).await.map(drop)
    }

    /// One that the node already has moves to this batch. No two may share a [`recall_seq`].
    pub(crate) async fn insert_recalls(
        &mut self,
        node: NodeId,
        batch: i64,
        lifetime: Duration,
        queries: &[QueryId],
    ) -> Result<(), Error> {
        let sql = Sql {
            postgres:
                "INSERT INTO dispatch_links (node_id, batch_id, expires_at, query_seq, overrun)
                SELECT $1, $2, dispatch_now() + $3, * FROM unnest($4, $5)
                ON CONFLICT (node_id, query_seq) DO UPDATE
                SET batch_id = excluded.batch_id, expires_at = excluded.expires_at",
            sqlite: "INSERT OR REPLACE
                INTO dispatch_links (node_id, batch_id, expires_at, query_seq, overrun)
                SELECT $1, $2, dispatch_now() + $3, value ->> 0, value ->> 1 FROM json_each($4)",
        };
        let rows = Argument::rows(vec![
            List::ints(queries, |&id| recall_seq(id)),
            List::texts(queries, QueryId::to_string),
        ]);
        self.execute(sql.bind(node).bind(batch).bind(lifetime).bind(rows)).await.map(drop)
    }

    pub(crate) async fn delete_recalls(
        &mut self,
        node: NodeId,
        queries: &[QueryId],
    ) -> Result<(), Error> {
        let sql = Sql {
            postgres: "DELETE FROM dispatch_links WHERE node_id = $1 AND query_seq = ANY($2)",
            sqlite: "DELETE FROM dispatch_links INDEXED BY sqlite_autoindex_dispatch_links_1
                WHERE node_id = $1 AND query_seq IN (SELECT value FROM json_each($2))",
        };
        let recalls = List::ints(queries, |&id| recall_seq(id));
        self.execute(sql.bind(node).bind(recalls)).await.map(drop)
    }

    /// The recalls of a batch share their node and their end, so the first speaks for all.
    pub(crate) async fn spent_recall_batches(&mut self) -> Result<Vec<SpentBatch>, Error> {
        let sql = Sql {
            postgres: "SELECT id, node_id FROM dispatch_batches batch
                LEFT JOIN LATERAL (SELECT node_id, expires_at FROM dispatch_links
                    WHERE batch_id BETWEEN batch.id AND batch.id
                    ORDER BY batch_id, node_id LIMIT 1) first ON true
                WHERE query_seq = $1 AND coalesce(expires_at, 0) <= dispatch_now()",
            sqlite: "SELECT DISTINCT id, node_id
                FROM dispatch_batches batch INDEXED BY dispatch_batches_by_query
                LEFT JOIN dispatch_links INDEXED BY dispatch_links_by_batch ON batch_id = id
                WHERE batch.query_seq = $1 AND coalesce(expires_at, 0) <= dispatch_now()",
        };
        self.all(sql.bind(RECALLS), |row| {
            Ok(SpentBatch { id: row.get("id")?, node: row.optional("node_id")? })
        })
        .await
    }

    pub(crate) async fn delete_spent_batch(&mut self, batch: &SpentBatch) -> Result<(), Error> {
        if let Some(node) = batch.node {
            let recalls =
                Sql::same("DELETE FROM dispatch_links WHERE node_id = $1 AND batch_id = $2");
            self.execute(recalls.bind(node).bind(batch.id)).await?;
        }
        let sql = Sql::same("DELETE FROM dispatch_batches WHERE id = $1");
        self.execute(sql.bind(batch.id)).await.map(drop)
    }
}
