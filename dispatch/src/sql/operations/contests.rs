//! Which of a query's results came from contested nodes.

use std::time::Duration;

use crate::{
    Error, NodeId, QueryId,
    sql::{database::Connection, statement::Sql},
};

/// A query's results with an ordinal above `after`, and at most `up_to`.
#[derive(Clone, Copy)]
pub(crate) struct ResultRange {
    pub(crate) query: QueryId,
    pub(crate) after: i64,
    pub(crate) up_to: i64,
}

impl Connection<'_> {
    /// The first `limit` of a list that has every node that was contested since the query's
    /// creation, some more than once. It has others too, since rows that were read and left out
    /// would not count towards the limit.
    pub(crate) async fn possibly_contested(
        &mut self,
        query: QueryId,
        rapid: Duration,
        limit: u64,
    ) -> Result<Vec<NodeId>, Error> {
        // Each `> 0` admits a partial index.
        let sql = Sql::same(
            "SELECT node_id FROM dispatch_node_history
            WHERE ended_at >= (SELECT created_at FROM dispatch_queries WHERE id = $1)
            UNION ALL SELECT id FROM dispatch_nodes
            WHERE contested_until > 0 AND contested_until > (SELECT dispatch_now())
            UNION ALL SELECT id FROM dispatch_nodes
            WHERE rapid_enrollments > 0 AND enrolled_at > (SELECT dispatch_now() - $2)
            LIMIT $3",
        );
        self.all(sql.bind(query).bind(rapid).bind(limit), |row| row.get("node_id")).await
    }

    pub(crate) async fn answerers(&mut self, range: ResultRange) -> Result<Vec<NodeId>, Error> {
        let sql = Sql::same(
            "SELECT node_id FROM dispatch_results
            WHERE query_seq = (SELECT seq FROM dispatch_queries WHERE id = $1)
                AND ordinal > $2 AND ordinal <= $3
            ORDER BY ordinal",
        );
        let select = sql.bind(range.query).bind(range.after).bind(range.up_to);
        self.all(select, |row| row.get("node_id")).await
    }

    /// Those of these nodes that have a result in the range, and were contested when they gave it,
    /// or are now: by their key, or by enrolling rapidly at least `times` in a row, most recently
    /// within `rapid`.
    pub(crate) async fn contested_answerers(
        &mut self,
        nodes: &[NodeId],
        range: ResultRange,
        times: u64,
        rapid: Duration,
    ) -> Result<Vec<NodeId>, Error> {
        // The sum bars the history's index by `ended_at`. The last lines leave only the index of
        // results by node.
        let sql = Sql {
            postgres: "SELECT given AS node_id FROM unnest($1) given
                WHERE (SELECT ordinal > $3 AND ordinal <= $4
                        AND ((SELECT contested_until > dispatch_now()
                                    OR (rapid_enrollments >= $5 AND enrolled_at > dispatch_now() - $6)
                                FROM dispatch_nodes WHERE id = given)
                            OR (SELECT true FROM dispatch_node_history
                                WHERE node_id = given AND began_at <= answered_at
                                    AND ended_at + 0 >= answered_at AND contested = 1 LIMIT 1))
                    FROM dispatch_results
                    WHERE query_seq = (SELECT seq FROM dispatch_queries WHERE id = $2)
                        AND node_id BETWEEN given AND given
                    ORDER BY node_id)",
            sqlite: "SELECT given.value AS node_id FROM json_each($1) given
                CROSS JOIN dispatch_results result
                WHERE query_seq = (SELECT seq FROM dispatch_queries WHERE id = $2)
                    AND result.node_id = given.value AND ordinal + 0 > $3 AND ordinal + 0 <= $4
                    AND ((SELECT contested_until > dispatch_now()
                                OR (rapid_enrollments >= $5 AND enrolled_at > dispatch_now() - $6)
                            FROM dispatch_nodes WHERE id = result.node_id)
                        OR (SELECT true FROM dispatch_node_history
                            WHERE node_id = result.node_id AND began_at <= answered_at
                                AND ended_at + 0 >= answered_at AND contested = 1 LIMIT 1))",
        };
        let select = sql.bind(nodes).bind(range.query).bind(range.after).bind(range.up_to);
        self.all(select.bind(times).bind(rapid), |row| row.get("node_id")).await
    }
}
