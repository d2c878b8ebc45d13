//! `dispatch_query_records`, and finding queries by what they say and whom they asked.

use std::time::SystemTime;

use super::{
    queries::Seq,
    results::Body,
    scoped::{in_scope, is_visible, members, state_of_member, tag_in, targets},
};
use crate::{
    Error, NodeId, Outcome,
    sql::{
        database::Connection,
        statement::{List, Row, Sql},
    },
};

/// The parts of a query that may be long.
#[derive(Default, PartialEq)]
pub(crate) struct Record<'a> {
    pub(crate) target: Option<&'a str>,
    pub(crate) standing_target: Option<&'a str>,
    pub(crate) folded_text: Option<&'a str>,
}

/// What a listed query must pass. Each part that is empty passes all.
pub(crate) struct Conditions<'a> {
    pub(crate) rerun_of: Option<&'a str>,
    pub(crate) folded_part: Option<&'a str>,
    /// Of a scope.
    pub(crate) tags: &'a [String],
}

/// A query that is about to be listed.
pub(crate) struct Listed {
    pub(crate) seq: Seq,
    /// What it will add to the page.
    pub(crate) bytes: u64,
}

/// A node's result, for one query of its history.
pub(crate) struct NodeAnswer {
    pub(crate) query: Seq,
    pub(crate) answered_at: SystemTime,
    pub(crate) outcome: Outcome,
}

impl Connection<'_> {
    pub(crate) async fn insert_record(
        &mut self,
        query: Seq,
        record: Record<'_>,
    ) -> Result<(), Error> {
        let sql = Sql::same(
            "INSERT INTO dispatch_query_records (query_seq, target, standing_target, folded_text)
            VALUES ($1, $2, $3, $4)",
        );
        let insert = sql.bind(query).bind(record.target).bind(record.standing_target);
        self.execute(insert.bind(record.folded_text)).await.map(drop)
    }

    pub(crate) async fn delete_record(&mut self, query: Seq) -> Result<(), Error> {
        let sql = Sql::same("DELETE FROM dispatch_query_records WHERE query_seq = $1");
        self.execute(sql.bind(query)).await.map(drop)
    }

    /// The newest queries that pass. It reads every query that it passes over.
    pub(crate) async fn queries_passing(
        &mut self,
        conditions: Conditions<'_>,
        before: Seq,
        limit: usize,
    ) -> Result<Vec<Listed>, Error> {
        let sql = Sql {
            postgres: concat!(
                r#"SELECT seq, octet_length(sql_text)::bigint + coalesce((SELECT
                    octet_length(target) FROM dispatch_query_records WHERE query_seq = seq), 0) AS bytes
                FROM dispatch_queries WHERE seq < $1 AND purging = 0
                    AND ($3 IS NULL OR rerun_of = $3)
                    AND ($4 IS NULL OR strpos(coalesce(
                        (SELECT folded_text FROM dispatch_query_records WHERE query_seq = seq),
                        lower((coalesce(name, '') || chr(10) || sql_text) COLLATE "C")), $4) > 0)
                    AND (cardinality($5) = 0 OR "#,
                is_visible!(postgres, "$5"),
                ")
                ORDER BY seq DESC LIMIT $2"
            ),
            sqlite: concat!(
                "SELECT seq, octet_length(sql_text) + coalesce((SELECT
                    octet_length(target) FROM dispatch_query_records WHERE query_seq = seq), 0)
                    AS bytes
                FROM dispatch_queries WHERE seq < $1 AND purging = 0
                    AND ($3 IS NULL OR rerun_of = $3)
                    AND ($4 IS NULL OR instr(coalesce(
                        (SELECT folded_text FROM dispatch_query_records WHERE query_seq = seq),
                        lower(coalesce(name, '') || char(10) || sql_text)), $4) > 0)
                    AND (json_array_length($5) = 0 OR ",
                is_visible!(sqlite, "$5"),
                ")
                ORDER BY seq DESC LIMIT $2"
            ),
        };
        let Conditions { rerun_of, folded_part, tags } = conditions;
        let select = sql.bind(before).bind(limit).bind(rerun_of).bind(folded_part);
        self.all(select.bind(List::Texts(tags.to_vec())), listed).await
    }

    /// The newest queries that were for a node. It tries each query in turn: an index of results by
    /// node would have every result dirty a page of its own.
    pub(crate) async fn queries_asked_of(
        &mut self,
        node: NodeId,
        before: Seq,
        limit: usize,
    ) -> Result<Vec<Listed>, Error> {
        // Not `=` for a result's node: the primary key could then seem as good as the index.
        let sql = Sql {
            postgres: "SELECT seq, octet_length(sql_text)::bigint
                    + coalesce((SELECT octet_length(target) FROM dispatch_query_records
                        WHERE query_seq = seq), 0)
                    + coalesce((SELECT bytes FROM dispatch_results WHERE query_seq = seq
                        AND node_id BETWEEN $3 AND $3 ORDER BY node_id LIMIT 1), 0) AS bytes
                FROM dispatch_queries WHERE seq < $1 AND purging = 0
                    AND ((SELECT true FROM dispatch_results WHERE query_seq = seq
                            AND node_id BETWEEN $3 AND $3 ORDER BY node_id LIMIT 1)
                        OR (SELECT true FROM dispatch_links WHERE node_id = $3 AND query_seq = seq)
                        OR (SELECT true FROM dispatch_unanswered
                            WHERE query_seq = seq AND node_id = $3))
                ORDER BY seq DESC LIMIT $2",
            sqlite: "SELECT seq, octet_length(sql_text)
                    + coalesce((SELECT octet_length(target) FROM dispatch_query_records
                        WHERE query_seq = seq), 0)
                    + coalesce((SELECT bytes FROM dispatch_results
                        WHERE query_seq = seq AND node_id = $3), 0) AS bytes
                FROM dispatch_queries WHERE seq < $1 AND purging = 0
                    AND ((SELECT true FROM dispatch_results WHERE query_seq = seq AND node_id = $3)
                        OR (SELECT true FROM dispatch_links WHERE node_id = $3 AND query_seq = seq)
                        OR (SELECT true FROM dispatch_unanswered
                            WHERE query_seq = seq AND node_id = $3))
                ORDER BY seq DESC LIMIT $2",
        };
        self.all(sql.bind(before).bind(limit).bind(node), listed).await
    }

    /// In any order.
    pub(crate) async fn answers_of(
        &mut self,
        node: NodeId,
        queries: Vec<Seq>,
    ) -> Result<Vec<NodeAnswer>, Error> {
        let sql = Sql {
            postgres: "SELECT query_seq, answered_at, failed, body FROM unnest($2) seq
                CROSS JOIN LATERAL (SELECT query_seq, answered_at, failed, body
                    FROM dispatch_results WHERE query_seq = seq AND node_id BETWEEN $1 AND $1
                    ORDER BY node_id LIMIT 1) result",
            sqlite: "SELECT query_seq, answered_at, failed, body
                FROM json_each($2) given CROSS JOIN dispatch_results
                WHERE query_seq = given.value AND node_id = $1",
        };
        self.all(sql.bind(node).bind(List::Ints(queries)), |row| {
            let body = Body { failed: row.get("failed")?, json: row.get("body")? };
            Ok(NodeAnswer {
                query: row.get("query_seq")?,
                answered_at: row.get("answered_at")?,
                outcome: body.into_outcome()?,
            })
        })
        .await
    }
}

fn listed(row: &Row) -> Result<Listed, Error> {
    Ok(Listed { seq: row.get("seq")?, bytes: row.get("bytes")? })
}
