//! What became of links: `dispatch_results`, and `dispatch_unanswered`.

use super::{
    links::Link,
    queries::{Progress, Seq},
};
use crate::{
    Error, NodeId, Outcome, QueryId,
    outcome::Answer,
    sql::{
        database::Connection,
        page::Cursor,
        statement::{Argument, List, Row, Sql},
        status::QueryResult,
    },
};

/// An outcome as it is stored.
pub(crate) struct Body {
    pub(crate) failed: bool,
    /// The array of rows, or the message as a JSON string: PostgreSQL's text cannot hold a NUL.
    pub(crate) json: String,
}

impl Body {
    pub(crate) fn of(outcome: Outcome) -> Self {
        match outcome.0 {
            Answer::Rows(json) => Self { failed: false, json },
            Answer::Error(message) => {
                Self { failed: true, json: serde_json::Value::from(message).to_string() }
            }
        }
    }

    pub(super) fn into_outcome(self) -> Result<Outcome, Error> {
        let malformed = |error| Error::database(sqlx::Error::Decode(Box::new(error)));
        Ok(Outcome(if self.failed {
            Answer::Error(serde_json::from_str(&self.json).map_err(malformed)?)
        } else {
            Answer::Rows(self.json)
        }))
    }
}

pub(crate) struct NewResult {
    pub(crate) link: Link,
    /// 1 for a query's first result, and so on.
    pub(crate) ordinal: i64,
    pub(crate) body: Body,
}

/// A result that may pass a filter.
pub(crate) struct Candidate {
    pub(crate) ordinal: i64,
    pub(crate) bytes: u64,
}

impl Connection<'_> {
    pub(crate) async fn insert_results(&mut self, results: Vec<NewResult>) -> Result<(), Error> {
        let sql = Sql {
            postgres: "INSERT INTO dispatch_results
                    (answered_at, query_seq, ordinal, node_id, failed, bytes, body)
                SELECT dispatch_now(), * FROM unnest($1, $2, $3, $4, $5, $6)",
            sqlite: "INSERT INTO dispatch_results
                    (answered_at, query_seq, ordinal, node_id, failed, bytes, body)
                SELECT (SELECT now FROM dispatch_clock), value ->> 0, value ->> 1, value ->> 2,
                    value ->> 3, value ->> 4, value ->> 5
                FROM json_each($1)",
        };
        let rows = Argument::rows(vec![
            List::ints(&results, |result| result.link.query),
            List::ints(&results, |result| result.ordinal),
            List::ints(&results, |result| result.link.node.get()),
            List::ints(&results, |result| result.body.failed.into()),
            List::ints(&results, |result| result.body.json.len() as i64),
            List::Texts(results.into_iter().map(|result| result.body.json).collect()),
        ]);
        self.execute(sql.bind(rows)).await.map(drop)
    }

    /// The bytes in each of the results that [`Self::results`] would return.
    pub(crate) async fn result_sizes(
        &mut self,
        query: Seq,
        after: i64,
        limit: usize,
    ) -> Result<Vec<u64>, Error> {
        let sql = Sql::same(
            "SELECT bytes FROM dispatch_results WHERE query_seq = $1 AND ordinal > $2
            ORDER BY ordinal LIMIT $3",
        );
        self.all(sql.bind(query).bind(after).bind(limit), |row| row.get("bytes")).await
    }

    pub(crate) async fn results(
        &mut self,
        query: Seq,
        after: i64,
        limit: usize,
    ) -> Result<Vec<QueryResult>, Error> {
        let sql = Sql::same(
            "SELECT ordinal, node_id, answered_at, failed, body FROM dispatch_results
            WHERE query_seq = $1 AND ordinal > $2 ORDER BY ordinal LIMIT $3",
        );
        self.all(sql.bind(query).bind(after).bind(limit), result).await
    }

    /// The first results after an ordinal that are failures, or else that may have rows.
    ///
    /// Rows are kept as they came, so "no rows" may have spaces in it. A short body is checked for
    /// a row here. The caller checks a long one, once it is fetched.
    pub(crate) async fn result_candidates(
        &mut self,
        query: &Progress,
        is_failure: bool,
        after: i64,
        limit: usize,
    ) -> Result<Vec<Candidate>, Error> {
        let sql = Sql::same(
            "SELECT ordinal, bytes FROM dispatch_results
            WHERE query_seq = $1 AND ordinal > $2 AND ordinal <= $3 AND failed = $4
                AND (failed = 1 OR bytes > 256 OR (bytes > 2 AND body LIKE '%{%'))
            ORDER BY ordinal LIMIT $5",
        );
        let select = sql.bind(query.seq).bind(after).bind(query.answered);
        self.all(select.bind(is_failure).bind(limit), |row| {
            Ok(Candidate { ordinal: row.get("ordinal")?, bytes: row.get("bytes")? })
        })
        .await
    }

    /// In order.
    pub(crate) async fn results_at(
        &mut self,
        query: Seq,
        ordinals: Vec<i64>,
    ) -> Result<Vec<QueryResult>, Error> {
        let sql = Sql {
            postgres: "SELECT ordinal, node_id, answered_at, failed, body FROM dispatch_results
                WHERE query_seq = $1 AND ordinal = ANY($2) ORDER BY ordinal",
            sqlite: "SELECT ordinal, node_id, answered_at, failed, body
                FROM dispatch_results INDEXED BY sqlite_autoindex_dispatch_results_1
                WHERE query_seq = $1 AND ordinal IN (SELECT value FROM json_each($2))
                ORDER BY ordinal",
        };
        self.all(sql.bind(query).bind(List::Ints(ordinals)), result).await
    }

    pub(crate) async fn result_of(
        &mut self,
        query: QueryId,
        node: NodeId,
    ) -> Result<Option<QueryResult>, Error> {
        // Not `=` for the node: the primary key could then seem as good as the index that has it.
        let sql = Sql::same(
            "SELECT ordinal, node_id, answered_at, failed, body FROM dispatch_results
            WHERE query_seq = (SELECT seq FROM dispatch_queries WHERE id = $1)
                AND node_id BETWEEN $2 AND $2
            ORDER BY node_id",
        );
        self.optional(sql.bind(query).bind(node), result).await
    }

    /// Returns how many it deleted.
    pub(crate) async fn delete_some_results(
        &mut self,
        query: Seq,
        limit: usize,
    ) -> Result<usize, Error> {
        let sql = Sql {
            postgres: "DELETE FROM dispatch_results WHERE ctid = ANY(ARRAY(
                SELECT ctid FROM dispatch_results WHERE query_seq = $1 LIMIT $2))",
            sqlite: "DELETE FROM dispatch_results WHERE rowid IN (
                SELECT rowid FROM dispatch_results WHERE query_seq = $1 ORDER BY ordinal LIMIT $2)",
        };
        self.execute(sql.bind(query).bind(limit)).await
    }

    pub(crate) async fn insert_unanswered(
        &mut self,
        query: Seq,
        nodes: &[NodeId],
    ) -> Result<(), Error> {
        let sql = Sql {
            postgres: "INSERT INTO dispatch_unanswered (query_seq, node_id)
                SELECT $1, unnest($2) ON CONFLICT DO NOTHING",
            sqlite: "INSERT OR IGNORE INTO dispatch_unanswered (query_seq, node_id)
                SELECT $1, value FROM json_each($2)",
        };
        self.execute(sql.bind(query).bind(nodes)).await.map(drop)
    }

    pub(crate) async fn unanswered_nodes(
        &mut self,
        query: Seq,
        from: NodeId,
        limit: usize,
    ) -> Result<Vec<NodeId>, Error> {
        let sql = Sql::same(
            "SELECT node_id FROM dispatch_unanswered WHERE query_seq = $1 AND node_id >= $2
            ORDER BY node_id LIMIT $3",
        );
        self.all(sql.bind(query).bind(from).bind(limit), |row| row.get("node_id")).await
    }

    /// Returns how many it deleted.
    pub(crate) async fn delete_some_unanswered(
        &mut self,
        query: Seq,
        limit: usize,
    ) -> Result<usize, Error> {
        let sql = Sql {
            postgres: "DELETE FROM dispatch_unanswered WHERE ctid = ANY(ARRAY(
                SELECT ctid FROM dispatch_unanswered WHERE query_seq = $1 LIMIT $2))",
            sqlite: "DELETE FROM dispatch_unanswered WHERE query_seq = $1 AND node_id IN (
                SELECT node_id FROM dispatch_unanswered WHERE query_seq = $1 LIMIT $2)",
        };
        self.execute(sql.bind(query).bind(limit)).await
    }
}

fn result(row: &Row) -> Result<QueryResult, Error> {
    let body = Body { failed: row.get("failed")?, json: row.get("body")? };
    Ok(QueryResult {
        cursor: Cursor(row.get("ordinal")?),
        node: row.get("node_id")?,
        answered_at: row.get("answered_at")?,
        outcome: body.into_outcome()?,
    })
}
