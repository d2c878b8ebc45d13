//! The columns of `dispatch_links` that count unanswered offers.

use super::{links::Link, queries::Seq};
use crate::{
    Error, NodeId,
    sql::{
        database::Connection,
        statement::{Argument, List, Sql},
    },
};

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
