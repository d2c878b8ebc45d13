//! Which nodes have the tags that have a file.
//!
//! Tagging leaves no revision to follow. So one statement sums a hash of each tag's nodes, and the
//! nodes are read only when a sum has changed. That sees any writer, and a restore too.

use std::collections::HashMap;

use dispatch_queries::{
    Error, NodeId,
    extension::{List, Sql, Tables},
};

/// Selects from `tagged`: the rows of the tags in `$1`, each with a `hash` of its node.
///
/// The hash squares twice, by two primes, so that sets with equal sums of ids or of their powers
/// still differ. No step can overflow 63 bits.
macro_rules! from_tagged {
    ($select:literal) => {
        Sql {
            postgres: from_tagged!($select, "WHERE tag = ANY($1)"),
            sqlite: from_tagged!(
                $select,
                "INDEXED BY sqlite_autoindex_dispatch_tags_1
                WHERE tag IN (SELECT value FROM json_each($1))"
            ),
        }
    };
    ($select:literal, $rows:literal) => {
        concat!(
            "WITH spread AS (SELECT tag, node_id, node_id % 2147483647 * 1103515245 % 2147483647 AS x
                FROM dispatch_tags ",
            $rows,
            "), squared AS (SELECT tag, node_id, x * x % 2147483629 AS y FROM spread),
            tagged AS (SELECT tag, node_id, y * y % 2147483647 AS hash FROM squared) ",
            $select
        )
    };
}

/// A tag that no node has is left out.
#[derive(Debug, Default)]
pub(super) struct Tagged {
    /// In ascending order.
    nodes: HashMap<String, Vec<NodeId>>,
    sums: HashMap<String, i64>,
}

impl Tagged {
    pub(super) fn has(&self, tag: &str, node: NodeId) -> bool {
        self.nodes.get(tag).is_some_and(|nodes| nodes.binary_search(&node).is_ok())
    }

    /// What the database holds for these tags, or `None` if that is still this. With it comes the
    /// keys' revision: each enrolment up to that one has its tags there.
    pub(super) async fn changed(
        &self,
        tables: &Tables,
        tags: &[String],
    ) -> Result<(Option<Self>, i64), Error> {
        let mut connection = tables.read().await?;
        // No tag is blank.
        let sums = from_tagged!(
            "SELECT tag, CAST(sum(hash) + count(*) AS BIGINT) AS total FROM tagged GROUP BY tag
            UNION ALL SELECT '', revision FROM dispatch_key_state WHERE id = 1"
        );
        let sums = sums.bind(List::Texts(tags.to_vec())).idle_read("tag TEXT, total BIGINT");
        let sums = connection.all(sums, |row| Ok((row.get("tag")?, row.get("total")?))).await?;
        let mut sums = HashMap::<String, i64>::from_iter(sums);
        let key_revision = sums.remove("").unwrap_or(0);
        if sums == self.sums {
            return Ok((None, key_revision));
        }

        // Every tag in one statement, so that a node that moves between two is never in neither.
        // The sums come from these rows, which may already differ from those just summed.
        let rows = from_tagged!("SELECT tag, node_id, hash FROM tagged");
        let rows = connection.all(rows.bind(List::Texts(tags.to_vec())), |row| {
            Ok((row.get::<String>("tag")?, row.get("node_id")?, row.get::<i64>("hash")?))
        });
        let mut new = Self::default();
        for (tag, node, hash) in rows.await? {
            *new.sums.entry(tag.clone()).or_default() += hash + 1;
            new.nodes.entry(tag).or_default().push(node);
        }
        new.nodes.values_mut().for_each(|nodes| nodes.sort_unstable());
        Ok((Some(new), key_revision))
    }
}
