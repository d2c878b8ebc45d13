//! The statements of a handle that is held to a [`Scope`](crate::Scope), whose tags each one takes.
//!
//! A scope and a query's targets can each be few or the whole fleet. So what has to meet all that
//! the two share goes through the smaller, and looks each up in the other.

#[cfg(feature = "nodes")]
mod registry;

use super::{
    queries::{Progress, Seq},
    results::Candidate,
};
use crate::{
    Error, NodeId, QueryId, ResultFilter,
    sql::{
        database::Connection,
        statement::{List, Row, Sql},
    },
};

/// A condition: the column `tag` is in the list that a parameter has.
macro_rules! tag_in {
    (postgres, $tags:literal) => {
        concat!("tag = ANY(", $tags, ")")
    };
    (sqlite, $tags:literal) => {
        concat!("tag IN (SELECT value FROM json_each(", $tags, "))")
    };
}

/// A condition: this node is in the scope. It is NULL if not.
macro_rules! in_scope {
    ($dialect:ident, $node:literal, $tags:literal) => {
        concat!(
            "((SELECT true FROM dispatch_tags WHERE node_id = ",
            $node,
            " AND ",
            tag_in!($dialect, $tags),
            " LIMIT 1)
            OR (SELECT true FROM dispatch_last_tags WHERE node_id = ",
            $node,
            " AND ",
            tag_in!($dialect, $tags),
            " LIMIT 1))"
        )
    };
}

/// A table: the scope's nodes, each once for every one of the tags that it has.
macro_rules! members {
    ($dialect:ident, $tags:literal) => {
        concat!(
            "(SELECT node_id FROM dispatch_tags WHERE ",
            tag_in!($dialect, $tags),
            " UNION ALL SELECT node_id FROM dispatch_last_tags WHERE ",
            tag_in!($dialect, $tags),
            ")"
        )
    };
}

/// A table: a query's targets, each with its `state`: 0 for rows, 1 for an error, 2 for no answer.
macro_rules! targets {
    (postgres, $query:literal) => {
        targets!("WHERE batch_id = ANY(ARRAY(", "))", $query)
    };
    (sqlite, $query:literal) => {
        targets!("INDEXED BY dispatch_links_by_batch WHERE batch_id IN (", ")", $query)
    };
    ($among:literal, $end:literal, $query:literal) => {
        concat!(
            "(SELECT node_id, failed AS state FROM dispatch_results WHERE query_seq = ",
            $query,
            " UNION ALL SELECT node_id, 2 FROM dispatch_unanswered WHERE query_seq = ",
            $query,
            " UNION ALL SELECT node_id, 2 FROM dispatch_links ",
            $among,
            "SELECT id FROM dispatch_batches WHERE query_seq = ",
            $query,
            $end,
            ")"
        )
    };
}

/// A value: the `state` that [`targets`] gives `member.node_id`, or NULL if it is not among them.
// Not `=` for a result's node: the primary key could then seem as good as the index that has it.
macro_rules! state_of_member {
    ($query:literal) => {
        concat!(
            "coalesce(
                (SELECT failed FROM dispatch_results WHERE query_seq = ", $query, "
                    AND node_id BETWEEN member.node_id AND member.node_id ORDER BY node_id LIMIT 1),
                (SELECT 2 FROM dispatch_links
                    WHERE node_id = member.node_id AND query_seq = ", $query, "),
                (SELECT 2 FROM dispatch_unanswered
                    WHERE node_id = member.node_id AND query_seq = ", $query, "))"
        )
    };
}

/// A condition on a row of `dispatch_queries`: it was made within the scope, or has a target there.
macro_rules! is_visible {
    (postgres, $tags:literal) => {
        is_visible!(postgres, $tags, concat!("CAST(scope AS jsonb) <@ to_jsonb(", $tags, ")"))
    };
    (sqlite, $tags:literal) => {
        is_visible!(
            sqlite,
            $tags,
            concat!(
                "scope IS NOT NULL AND NOT EXISTS (SELECT 1 FROM json_each(scope)
                WHERE value NOT IN (SELECT value FROM json_each(",
                $tags,
                ")))"
            )
        )
    };
    ($dialect:ident, $tags:literal, $is_own:expr) => {
        concat!(
            "CASE WHEN ",
            $is_own,
            " THEN true
            WHEN expected <= (SELECT count(*) FROM ",
            members!($dialect, $tags),
            " member)
                THEN (SELECT true FROM ",
            targets!($dialect, "seq"),
            " target
                    WHERE ",
            in_scope!($dialect, "target.node_id", $tags),
            " LIMIT 1)
            ELSE (SELECT true FROM ",
            members!($dialect, $tags),
            " member
                WHERE ",
            state_of_member!("seq"),
            " IS NOT NULL LIMIT 1) END"
        )
    };
}

pub(super) use {in_scope, is_visible, members, state_of_member, tag_in, targets};

/// One statement for both databases, from a macro that takes the dialect.
macro_rules! both {
    ($text:ident) => {
        Sql { postgres: $text!(postgres), sqlite: $text!(sqlite) }
    };
}

/// How a query stands on some of its targets.
#[derive(Default)]
pub(crate) struct Share {
    pub(crate) succeeded: u64,
    pub(crate) failed: u64,
    pub(crate) unanswered: u64,
}

/// Which of the two to go through.
pub(crate) enum Fewer {
    Targets,
    Members,
}

impl Connection<'_> {
    /// In any order, and once for each of the tags that it has.
    pub(crate) async fn scope_members(&mut self, tags: &[String]) -> Result<Vec<NodeId>, Error> {
        macro_rules! text {
            ($dialect:ident) => {
                concat!("SELECT node_id FROM ", members!($dialect, "$1"), " member")
            };
        }
        self.all(both!(text).bind(list(tags)), node).await
    }

    /// How many [`Self::scope_members`] would return.
    pub(crate) async fn scope_size(&mut self, tags: &[String]) -> Result<u64, Error> {
        macro_rules! text {
            ($dialect:ident) => {
                concat!("SELECT count(*) AS nodes FROM ", members!($dialect, "$1"), " member")
            };
        }
        self.one(both!(text).bind(list(tags)), |row| row.get("nodes")).await
    }

    pub(crate) async fn visible_query(
        &mut self,
        tags: &[String],
        id: QueryId,
    ) -> Result<bool, Error> {
        macro_rules! text {
            ($dialect:ident) => {
                concat!(
                    "SELECT seq FROM dispatch_queries WHERE id = $2 AND ",
                    is_visible!($dialect, "$1")
                )
            };
        }
        Ok(self.optional(both!(text).bind(list(tags)).bind(id), |_| Ok(())).await?.is_some())
    }

    /// The newest 20.
    pub(crate) async fn visible_reruns(
        &mut self,
        tags: &[String],
        of: QueryId,
    ) -> Result<Vec<QueryId>, Error> {
        macro_rules! text {
            ($dialect:ident) => {
                concat!(
                    "SELECT id FROM dispatch_queries
                    WHERE rerun_of BETWEEN $2 AND $2 AND purging = 0 AND ",
                    is_visible!($dialect, "$1"),
                    " ORDER BY rerun_of DESC, seq DESC LIMIT 20"
                )
            };
        }
        self.all(both!(text).bind(list(tags)).bind(of), |row| row.get("id")).await
    }

    /// One statement, since a target moves between three tables.
    pub(crate) async fn share_of(
        &mut self,
        tags: &[String],
        query: Seq,
        fewer: Fewer,
    ) -> Result<Share, Error> {
        macro_rules! by_target {
            ($dialect:ident) => {
                concat!(
                    "SELECT state, count(*) AS nodes FROM ",
                    targets!($dialect, "$2"),
                    " target
                    WHERE ",
                    in_scope!($dialect, "target.node_id", "$1"),
                    " GROUP BY state"
                )
            };
        }
        macro_rules! by_member {
            ($dialect:ident) => {
                concat!(
                    "SELECT ",
                    state_of_member!("$2"),
                    " AS state, count(*) AS nodes
                    FROM (SELECT DISTINCT node_id FROM ",
                    members!($dialect, "$1"),
                    " repeated) member
                    GROUP BY 1"
                )
            };
        }
        let sql = match fewer {
            Fewer::Targets => both!(by_target),
            Fewer::Members => both!(by_member),
        };
        let count = |row: &Row| Ok((row.optional::<i64>("state")?, row.get("nodes")?));
        let mut share = Share::default();
        for (state, nodes) in self.all(sql.bind(list(tags)).bind(query), count).await? {
            match state {
                Some(0) => share.succeeded = nodes,
                Some(1) => share.failed = nodes,
                Some(_) => share.unanswered = nodes,
                None => {}
            }
        }
        Ok(share)
    }

    /// As [`Self::result_candidates`]. With no filter, every result is one.
    pub(crate) async fn candidates_in_scope(
        &mut self,
        tags: &[String],
        query: &Progress,
        filter: Option<ResultFilter>,
        after: i64,
        limit: usize,
    ) -> Result<Vec<Candidate>, Error> {
        macro_rules! text {
            ($dialect:ident) => {
                concat!(
                    "SELECT ordinal, bytes FROM dispatch_results result
                    WHERE query_seq = $2 AND ordinal > $3 AND ordinal <= $4
                        AND ($5 = 1 OR failed = $6
                            AND (failed = 1 OR bytes > 256 OR (bytes > 2 AND body LIKE '%{%')))
                        AND ", in_scope!($dialect, "result.node_id", "$1"), "
                    ORDER BY ordinal LIMIT $7"
                )
            };
        }
        let select = both!(text).bind(list(tags)).bind(query.seq).bind(after).bind(query.answered);
        let select = select.bind(filter.is_none()).bind(filter == Some(ResultFilter::Failed));
        self.all(select.bind(limit), |row| {
            Ok(Candidate { ordinal: row.get("ordinal")?, bytes: row.get("bytes")? })
        })
        .await
    }

    /// A page of the targets that have no result. A node may be repeated.
    pub(crate) async fn unanswered_in_scope(
        &mut self,
        tags: &[String],
        query: Seq,
        from: NodeId,
        limit: usize,
    ) -> Result<Vec<NodeId>, Error> {
        let linked = Sql {
            postgres: concat!(
                "SELECT page.node_id FROM dispatch_batches batch
                CROSS JOIN LATERAL (SELECT node_id FROM dispatch_links link
                    WHERE (batch_id, node_id) >= (batch.id, $3) AND batch_id <= batch.id
                        AND ",
                in_scope!(postgres, "link.node_id", "$1"),
                "
                    ORDER BY batch_id, node_id LIMIT $4) page
                WHERE batch.query_seq = $2 ORDER BY page.node_id LIMIT $4"
            ),
            sqlite: concat!(
                "SELECT node_id FROM dispatch_links link INDEXED BY dispatch_links_by_batch
                WHERE batch_id IN (SELECT id FROM dispatch_batches
                        INDEXED BY dispatch_batches_by_query WHERE query_seq = $2)
                    AND node_id >= $3 AND ",
                in_scope!(sqlite, "link.node_id", "$1"),
                "
                ORDER BY node_id LIMIT $4"
            ),
        };
        macro_rules! settled {
            ($dialect:ident) => {
                concat!(
                    "SELECT node_id FROM dispatch_unanswered target
                    WHERE query_seq = $2 AND node_id >= $3
                        AND ",
                    in_scope!($dialect, "target.node_id", "$1"),
                    "
                    ORDER BY node_id LIMIT $4"
                )
            };
        }
        let mut nodes = Vec::new();
        // Links first: one that is being settled meanwhile is then seen twice, rather than never.
        for sql in [linked, both!(settled)] {
            let select = sql.bind(list(tags)).bind(query).bind(from).bind(limit);
            nodes.extend(self.all(select, node).await?);
        }
        Ok(nodes)
    }

    /// Those of these nodes that are in the scope, in any order.
    pub(crate) async fn in_scope_among(
        &mut self,
        tags: &[String],
        nodes: &[NodeId],
    ) -> Result<Vec<NodeId>, Error> {
        let sql = Sql {
            postgres: concat!(
                "SELECT given AS node_id FROM unnest($2) given WHERE ",
                in_scope!(postgres, "given", "$1")
            ),
            sqlite: concat!(
                "SELECT given.value AS node_id FROM json_each($2) given WHERE ",
                in_scope!(sqlite, "given.value", "$1")
            ),
        };
        self.all(sql.bind(list(tags)).bind(nodes), node).await
    }
}

fn list(tags: &[String]) -> List {
    List::Texts(tags.to_vec())
}

fn node(row: &Row) -> Result<NodeId, Error> {
    row.get("node_id")
}
