//! Reading a query's results in bulk, to count what is in them.

use std::time::SystemTime;

use super::queries::{Progress, Seq};
use crate::{
    Error, NodeId,
    sql::{database::Connection, statement::Sql},
};

/// As much of a result as a count needs.
pub(crate) struct NodeRows {
    pub(crate) ordinal: i64,
    pub(crate) node: NodeId,
    pub(crate) answered_at: SystemTime,
    /// The JSON of its rows, or `None` for a failure.
    pub(crate) json: Option<String>,
}

impl Connection<'_> {
    /// The bytes in a run of results, which ends with the latest that `query` knows of.
    pub(crate) async fn bytes_in_run(
        &mut self,
        query: &Progress,
        after: i64,
        length: i64,
    ) -> Result<u64, Error> {
        let sql = Sql::same(
            "SELECT CAST(coalesce(sum(bytes), 0) AS BIGINT) AS bytes FROM dispatch_results
            WHERE query_seq = $1 AND ordinal > $2 AND ordinal <= $3",
        );
        let up_to = query.answered.min(after + length);
        self.one(sql.bind(query.seq).bind(after).bind(up_to), |row| row.get("bytes")).await
    }

    /// In order.
    pub(crate) async fn rows_between(
        &mut self,
        query: Seq,
        after: i64,
        up_to: i64,
    ) -> Result<Vec<NodeRows>, Error> {
        let sql = Sql::same(
            "SELECT ordinal, node_id, answered_at, CASE WHEN failed = 0 THEN body END AS body
            FROM dispatch_results WHERE query_seq = $1 AND ordinal > $2 AND ordinal <= $3
            ORDER BY ordinal",
        );
        self.all(sql.bind(query).bind(after).bind(up_to), |row| {
            Ok(NodeRows {
                ordinal: row.get("ordinal")?,
                node: row.get("node_id")?,
                answered_at: row.get("answered_at")?,
                json: row.optional("body")?,
            })
        })
        .await
    }
}
