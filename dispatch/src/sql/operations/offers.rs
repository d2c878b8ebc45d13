//! The columns of `dispatch_links` that count unanswered offers.

use std::time::Duration;

use super::{links::Link, queries::Seq};
use crate::{
    Error, NodeId,
    sql::{
        database::Connection,
        statement::{Argument, List, Row, Sql},
    },
};

/// The offers of one query that one node has left unanswered.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Unanswered {
    pub(crate) offers: u64,
    /// Those that held no other query.
    pub(crate) lone_offers: u64,
    /// How many queries the last one held.
    pub(crate) last_size: u64,
    /// From the first to the last.
    pub(crate) span: Duration,
    pub(crate) since_last: Duration,
}

impl Unanswered {
    pub(super) fn read(row: &Row) -> Result<Self, Error> {
        let Some(offers) = row.optional("offers")? else { return Ok(Self::default()) };
        // The clock may have gone back.
        let time = |millis: i64| Duration::from_millis(millis.try_into().unwrap_or(0));
        Ok(Self {
            offers,
            lone_offers: row.get("lone_offers")?,
            last_size: row.get("last_offer_size")?,
            span: time(row.get("span")?),
            since_last: time(row.get("since_last")?),
        })
    }
}

impl Connection<'_> {
    /// Counts one more offer, of `size` queries, on each link that still has the count given with
    /// it. The caller has locked their queries.
    pub(crate) async fn count_offers(
        &mut self,
        links: &[(Link, u64)],
        size: usize,
    ) -> Result<(), Error> {
        let sql = Sql {
            postgres: "UPDATE dispatch_links SET offers = coalesce(offers, 0) + 1,
                    lone_offers = coalesce(lone_offers, 0) + ($1 = 1)::int, last_offer_size = $1,
                    first_offered_at = coalesce(first_offered_at, dispatch_now()),
                    last_offered_at = dispatch_now()
                WHERE ctid = ANY(ARRAY(
                    SELECT (SELECT ctid FROM dispatch_links
                        WHERE node_id = given.node_id AND query_seq = given.query_seq
                            AND coalesce(offers, 0) = given.earlier)
                    FROM unnest($2, $3, $4) AS given(node_id, query_seq, earlier)))",
            sqlite: "UPDATE dispatch_links INDEXED BY sqlite_autoindex_dispatch_links_1
                SET offers = coalesce(offers, 0) + 1,
                    lone_offers = coalesce(lone_offers, 0) + ($1 = 1), last_offer_size = $1,
                    first_offered_at = coalesce(first_offered_at, dispatch_now()),
                    last_offered_at = dispatch_now()
                WHERE (node_id, query_seq) IN (SELECT node_id, query_seq
                    FROM json_each($2) CROSS JOIN dispatch_links
                        INDEXED BY sqlite_autoindex_dispatch_links_1
                    WHERE node_id = value ->> 0 AND query_seq = value ->> 1
                        AND coalesce(offers, 0) = value ->> 2)",
        };
        let rows = Argument::rows(vec![
            List::ints(links, |(link, _)| link.node.get()),
            List::ints(links, |(link, _)| link.query),
            List::ints(links, |(_, earlier)| earlier.cast_signed()),
        ]);
        self.execute(sql.bind(size).bind(rows)).await.map(drop)
    }

    /// The caller has locked the queries.
    pub(crate) async fn clear_offers(
        &mut self,
        nodes: &[NodeId],
        queries: Vec<Seq>,
    ) -> Result<(), Error> {
        let sql = Sql {
            postgres: "UPDATE dispatch_links SET offers = NULL, lone_offers = NULL,
                    last_offer_size = NULL, first_offered_at = NULL, last_offered_at = NULL
                WHERE node_id = ANY($1) AND query_seq + 0 = ANY($2) AND offers IS NOT NULL",
            sqlite: "UPDATE dispatch_links INDEXED BY sqlite_autoindex_dispatch_links_1
                SET offers = NULL, lone_offers = NULL,
                    last_offer_size = NULL, first_offered_at = NULL, last_offered_at = NULL
                WHERE node_id IN (SELECT value FROM json_each($1))
                    AND +query_seq IN (SELECT value FROM json_each($2)) AND offers IS NOT NULL",
        };
        self.execute(sql.bind(nodes).bind(List::Ints(queries))).await.map(drop)
    }
}
