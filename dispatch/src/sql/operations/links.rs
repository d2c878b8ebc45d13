//! `dispatch_links`, which holds the work that is still open, and `dispatch_batches`.

use super::{
    queries::{QueryKey, Seq},
    unanswered::Unanswered,
};
use crate::{
    Error, NodeId, QueryId, QueryTarget, Revision, TargetState,
    sql::{
        database::Connection,
        statement::{Argument, List, Row, Sql},
    },
};

/// A query that waits for a node.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Link {
    pub(crate) node: NodeId,
    pub(crate) query: Seq,
}

/// A link as a check-in reads it.
pub(crate) struct OpenLink {
    pub(crate) node: NodeId,
    pub(crate) query: Seq,
    /// See [`super::overruns`].
    pub(crate) overrun: Option<QueryId>,
    pub(crate) unanswered: Unanswered,
}

impl OpenLink {
    /// The query that it names, if it is a recall.
    pub(crate) fn recalled(&self) -> Option<QueryId> {
        self.overrun.filter(|_| self.query < 0)
    }
}

/// The links of one create or add. They carry its id, because its revision is not known until last.
#[derive(Clone, Copy)]
pub(crate) struct Batch {
    pub(crate) id: i64,
    pub(crate) query: QueryKey,
}

impl Connection<'_> {
    pub(crate) async fn link_nodes(
        &mut self,
        Batch { id, query }: Batch,
        nodes: &[NodeId],
    ) -> Result<(), Error> {
        let sql = Sql {
            postgres: "INSERT INTO dispatch_links (node_id, query_seq, batch_id, expires_at)
                SELECT unnest($4), $1, $2, $3",
            sqlite: "INSERT INTO dispatch_links (node_id, query_seq, batch_id, expires_at)
                SELECT value, $1, $2, $3 FROM json_each($4)",
        };
        self.execute(sql.bind(query.seq).bind(id).bind(query.expires_at).bind(nodes))
            .await
            .map(drop)
    }

    /// Links the nodes that have neither a link nor a result, and returns how many those were.
    pub(crate) async fn link_new_nodes(
        &mut self,
        Batch { id, query }: Batch,
        nodes: &[NodeId],
    ) -> Result<usize, Error> {
        let sql = Sql {
            postgres: "INSERT INTO dispatch_links (node_id, query_seq, batch_id, expires_at)
                SELECT given, $1, $2, $3 FROM unnest($4) given
                WHERE given IS DISTINCT FROM (SELECT node_id FROM dispatch_results
                    WHERE query_seq = $1 AND node_id >= given ORDER BY node_id LIMIT 1)
                ON CONFLICT DO NOTHING",
            sqlite: "INSERT INTO dispatch_links (node_id, query_seq, batch_id, expires_at)
                SELECT value, $1, $2, $3 FROM json_each($4)
                WHERE NOT EXISTS
                    (SELECT 1 FROM dispatch_results WHERE query_seq = $1 AND node_id = value)
                ON CONFLICT DO NOTHING",
        };
        self.execute(sql.bind(query.seq).bind(id).bind(query.expires_at).bind(nodes)).await
    }

    pub(crate) async fn insert_batch(
        &mut self,
        id: i64,
        query: Seq,
        revision: Revision,
    ) -> Result<(), Error> {
        let sql =
            Sql::same("INSERT INTO dispatch_batches (id, query_seq, revision) VALUES ($1, $2, $3)");
        self.execute(sql.bind(id).bind(query).bind(revision.get())).await.map(drop)
    }

    pub(crate) async fn delete_batches(&mut self, query: Seq) -> Result<(), Error> {
        let sql = Sql::same("DELETE FROM dispatch_batches WHERE query_seq = $1");
        self.execute(sql.bind(query)).await.map(drop)
    }

    /// The links of these nodes that have not run out, in any order.
    pub(crate) async fn open_links(&mut self, nodes: &[NodeId]) -> Result<Vec<OpenLink>, Error> {
        let sql = Sql {
            postgres: "SELECT node_id, query_seq, overrun, offers, lone_offers, last_offer_size,
                    last_offered_at - first_offered_at AS span,
                    dispatch_now() - last_offered_at AS since_last
                FROM dispatch_links
                WHERE node_id = ANY($1) AND expires_at > dispatch_now()",
            sqlite: "SELECT node_id, query_seq, overrun, offers, lone_offers, last_offer_size,
                    last_offered_at - first_offered_at AS span,
                    dispatch_now() - last_offered_at AS since_last
                FROM dispatch_links INDEXED BY sqlite_autoindex_dispatch_links_1
                WHERE node_id IN (SELECT value FROM json_each($1))
                    AND expires_at > (SELECT now FROM dispatch_clock)",
        };
        let select = sql.bind(nodes).idle_read(
            "node_id bigint, query_seq bigint, overrun text, offers bigint, lone_offers bigint,
            last_offer_size bigint, span bigint, since_last bigint",
        );
        self.all(select, |row| {
            let Link { node, query } = link(row)?;
            let unanswered = Unanswered::read(row)?;
            Ok(OpenLink { node, query, overrun: row.optional("overrun")?, unanswered })
        })
        .await
    }

    /// The same as [`Self::open_links`], with each query's id, and without recalls.
    pub(crate) async fn queries_waiting_for(
        &mut self,
        nodes: &[NodeId],
    ) -> Result<Vec<(NodeId, QueryId)>, Error> {
        let sql = Sql {
            postgres:
                "SELECT node_id, (SELECT id FROM dispatch_queries WHERE seq = query_seq) AS id
                FROM dispatch_links
                WHERE node_id = ANY($1) AND query_seq > 0 AND expires_at > dispatch_now()",
            sqlite: "SELECT node_id, (SELECT id FROM dispatch_queries WHERE seq = query_seq) AS id
                FROM dispatch_links INDEXED BY sqlite_autoindex_dispatch_links_1
                WHERE node_id IN (SELECT value FROM json_each($1)) AND query_seq > 0
                    AND expires_at > (SELECT now FROM dispatch_clock)",
        };
        self.all(sql.bind(nodes), |row| Ok((row.get("node_id")?, row.get("id")?))).await
    }

    /// A page of the nodes that have any open link. It hops from each to the next, so a node with
    /// many links costs no more than one.
    ///
    /// On PostgreSQL a hop costs many times what the next link in a run does. So it first reads a
    /// page of links in one run, which is the whole page if each node has one link.
    pub(crate) async fn waiting_nodes(
        &mut self,
        from: NodeId,
        limit: usize,
    ) -> Result<Vec<NodeId>, Error> {
        let sql = Sql {
            postgres: "WITH RECURSIVE run AS (
                    SELECT DISTINCT node_id FROM (SELECT node_id FROM dispatch_links
                        WHERE node_id >= $1 AND expires_at > dispatch_now()
                        ORDER BY node_id LIMIT $2) first_links),
                waiting(node_id, nth) AS (
                    SELECT max(node_id), count(*) FROM run
                    UNION ALL
                    SELECT (SELECT link.node_id FROM dispatch_links link
                        WHERE link.node_id > waiting.node_id AND link.expires_at > dispatch_now()
                        ORDER BY link.node_id LIMIT 1), nth + 1
                    FROM waiting WHERE node_id IS NOT NULL AND nth < $2)
                SELECT node_id FROM run
                UNION SELECT node_id FROM waiting WHERE node_id IS NOT NULL ORDER BY node_id",
            sqlite: "WITH RECURSIVE waiting(node_id, nth) AS (
                    SELECT (SELECT node_id FROM dispatch_links
                        WHERE node_id >= $1 AND expires_at > (SELECT now FROM dispatch_clock)
                        ORDER BY node_id LIMIT 1), 1
                    UNION ALL
                    SELECT (SELECT link.node_id FROM dispatch_links link
                        WHERE link.node_id > waiting.node_id
                            AND link.expires_at > (SELECT now FROM dispatch_clock)
                        ORDER BY link.node_id LIMIT 1), nth + 1
                    FROM waiting WHERE node_id IS NOT NULL AND nth < $2)
                SELECT node_id FROM waiting WHERE node_id IS NOT NULL ORDER BY node_id",
        };
        self.all(sql.bind(from).bind(limit).idle_read("node_id bigint"), node).await
    }

    /// A page of the nodes that have a link from a revision after `since`. On SQLite a node may
    /// be repeated.
    ///
    /// With `batch_id = batch.id`, the primary key would give the order too, and PostgreSQL takes
    /// it when its statistics know only one batch. The range leaves just the index by batch.
    pub(crate) async fn nodes_linked_since(
        &mut self,
        since: Revision,
        from: NodeId,
        limit: usize,
    ) -> Result<Vec<NodeId>, Error> {
        let sql = Sql {
            postgres: "SELECT DISTINCT link.node_id FROM dispatch_batches batch
                CROSS JOIN LATERAL (SELECT node_id FROM dispatch_links
                    WHERE (batch_id, node_id) >= (batch.id, $2) AND batch_id <= batch.id
                    ORDER BY batch_id, node_id LIMIT $3) link
                WHERE batch.revision > $1 ORDER BY link.node_id LIMIT $3",
            sqlite: "SELECT node_id FROM dispatch_links INDEXED BY dispatch_links_by_batch
                WHERE batch_id IN (SELECT id FROM dispatch_batches WHERE revision > $1)
                    AND node_id >= $2
                ORDER BY node_id LIMIT $3",
        };
        self.all(sql.bind(since.get()).bind(from).bind(limit), node).await
    }

    /// A page of the nodes that still have a link to a query, found as in
    /// [`Self::nodes_linked_since`].
    pub(crate) async fn nodes_linked_to(
        &mut self,
        query: Seq,
        from: NodeId,
        limit: usize,
    ) -> Result<Vec<NodeId>, Error> {
        let sql = Sql {
            postgres: "SELECT link.node_id FROM dispatch_batches batch
                CROSS JOIN LATERAL (SELECT node_id FROM dispatch_links
                    WHERE (batch_id, node_id) >= (batch.id, $2) AND batch_id <= batch.id
                    ORDER BY batch_id, node_id LIMIT $3) link
                WHERE batch.query_seq = $1 ORDER BY link.node_id LIMIT $3",
            sqlite: "SELECT node_id FROM dispatch_links INDEXED BY dispatch_links_by_batch
                WHERE batch_id IN (SELECT id FROM dispatch_batches
                        INDEXED BY dispatch_batches_by_query WHERE query_seq = $1)
                    AND node_id >= $2
                ORDER BY node_id LIMIT $3",
        };
        self.all(sql.bind(query).bind(from).bind(limit), node).await
    }

    /// In any order. A target moves between three tables, so they are read in one statement.
    pub(crate) async fn query_targets(&mut self, id: QueryId) -> Result<Vec<QueryTarget>, Error> {
        let sql = Sql {
            postgres:
                "WITH asked AS (SELECT seq FROM dispatch_queries WHERE id = $1 AND purging = 0)
                SELECT node_id, failed,
                    (SELECT removed_at FROM dispatch_nodes WHERE id = node_id) AS removed_at
                FROM (SELECT node_id, failed FROM dispatch_results
                        WHERE query_seq = (SELECT seq FROM asked)
                    UNION ALL SELECT node_id, NULL FROM dispatch_unanswered
                        WHERE query_seq = (SELECT seq FROM asked)
                    UNION ALL SELECT node_id, NULL FROM dispatch_links WHERE batch_id = ANY(ARRAY(
                        SELECT id FROM dispatch_batches WHERE query_seq = (SELECT seq FROM asked)))
                ) targets",
            sqlite: "WITH asked AS (SELECT seq FROM dispatch_queries WHERE id = $1 AND purging = 0)
                SELECT node_id, failed,
                    (SELECT removed_at FROM dispatch_nodes WHERE id = node_id) AS removed_at
                FROM (SELECT node_id, failed FROM dispatch_results
                        WHERE query_seq = (SELECT seq FROM asked)
                    UNION ALL SELECT node_id, NULL FROM dispatch_unanswered
                        WHERE query_seq = (SELECT seq FROM asked)
                    UNION ALL SELECT node_id, NULL
                        FROM dispatch_links INDEXED BY dispatch_links_by_batch WHERE batch_id IN (
                        SELECT id FROM dispatch_batches WHERE query_seq = (SELECT seq FROM asked))
                ) targets",
        };
        self.all(sql.bind(id), |row| {
            let state = match row.optional("failed")? {
                None => TargetState::Unanswered,
                Some(false) => TargetState::Succeeded,
                Some(true) => TargetState::Failed,
            };
            let is_removed = row.optional::<i64>("removed_at")?.is_some();
            Ok(QueryTarget { node: node(row)?, state, is_removed })
        })
        .await
    }

    pub(crate) async fn delete_links(&mut self, query: Seq, nodes: &[NodeId]) -> Result<(), Error> {
        let sql = Sql {
            postgres: "DELETE FROM dispatch_links WHERE node_id = ANY($2) AND query_seq = $1",
            sqlite: "DELETE FROM dispatch_links INDEXED BY sqlite_autoindex_dispatch_links_1
                WHERE node_id IN (SELECT value FROM json_each($2)) AND query_seq = $1",
        };
        self.execute(sql.bind(query).bind(nodes)).await.map(drop)
    }

    /// Deletes these links, and returns those that were there. The caller has locked their queries.
    pub(crate) async fn take_links(&mut self, links: &[Link]) -> Result<Vec<Link>, Error> {
        let sql = Sql {
            postgres: "DELETE FROM dispatch_links WHERE ctid = ANY(ARRAY(
                    SELECT (SELECT ctid FROM dispatch_links
                        WHERE node_id = given.node_id AND query_seq = given.query_seq)
                    FROM unnest($1, $2) AS given(node_id, query_seq)))
                RETURNING node_id, query_seq",
            sqlite: "DELETE FROM dispatch_links INDEXED BY sqlite_autoindex_dispatch_links_1
                WHERE (node_id, query_seq) IN (SELECT CAST(value ->> 0 AS INTEGER),
                    CAST(value ->> 1 AS INTEGER) FROM json_each($1))
                RETURNING node_id, query_seq",
        };
        let rows = Argument::rows(vec![
            List::ints(links, |link| link.node.get()),
            List::ints(links, |link| link.query),
        ]);
        self.all(sql.bind(rows), link).await
    }
}

fn link(row: &Row) -> Result<Link, Error> {
    Ok(Link { node: row.get("node_id")?, query: row.get("query_seq")? })
}

fn node(row: &Row) -> Result<NodeId, Error> {
    row.get("node_id")
}
