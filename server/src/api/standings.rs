//! Every target of a query, and how it stands.

use dispatch_queries::{
    Error, NodeId, QueryId,
    extension::{Sql, Tables},
};

use super::state::Api;
use crate::wire::TargetProblem;

pub(super) struct Standing {
    pub(super) node: NodeId,
    /// `None` if it answered with rows.
    pub(super) problem: Option<TargetProblem>,
    pub(super) is_removed: bool,
}

/// In order of node. A target moves between three tables, so they are read in one statement.
pub(super) async fn of(api: &Api, query: QueryId) -> Result<Vec<Standing>, Error> {
    macro_rules! with_links {
        ($links:literal) => {
            concat!(
                "WITH asked AS (SELECT seq FROM dispatch_queries WHERE id = $1 AND purging = 0)
                SELECT node_id, failed,
                    (SELECT removed_at FROM dispatch_nodes WHERE id = node_id) AS removed_at
                FROM (SELECT node_id, failed FROM dispatch_results
                        WHERE query_seq = (SELECT seq FROM asked)
                    UNION ALL SELECT node_id, NULL FROM dispatch_unanswered
                        WHERE query_seq = (SELECT seq FROM asked)
                    UNION ALL SELECT node_id, NULL FROM ",
                $links,
                ") targets"
            )
        };
    }
    let sql = Sql {
        postgres: with_links!(
            "dispatch_links WHERE batch_id = ANY(ARRAY(
                SELECT id FROM dispatch_batches WHERE query_seq = (SELECT seq FROM asked)))"
        ),
        sqlite: with_links!(
            "dispatch_links INDEXED BY dispatch_links_by_batch WHERE batch_id IN (
                SELECT id FROM dispatch_batches WHERE query_seq = (SELECT seq FROM asked))"
        ),
    };
    let tables = Tables::of(api.services.queries.store());
    let mut connection = tables.read().await?;
    let standings = connection.all(sql.bind(query), |row| {
        let problem = match row.optional("failed")? {
            None => Some(TargetProblem::Unanswered),
            Some(true) => Some(TargetProblem::Failed),
            Some(false) => None,
        };
        let is_removed = row.optional::<i64>("removed_at")?.is_some();
        Ok(Standing { node: row.get("node_id")?, problem, is_removed })
    });
    let mut standings = standings.await?;
    standings.sort_unstable_by_key(|standing| standing.node);
    Ok(standings)
}
