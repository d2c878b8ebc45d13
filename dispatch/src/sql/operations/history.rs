//! `dispatch_node_history`: the names that nodes had, and the times in which they were contested.

#[cfg(feature = "nodes")]
use std::time::SystemTime;

use crate::{
    Error,
    sql::{database::Connection, statement::Sql},
};
#[cfg(feature = "nodes")]
use crate::{
    NodeId,
    sql::statement::{Argument, List, millis},
};

#[cfg(feature = "nodes")]
pub(crate) struct Episode {
    pub(crate) node: NodeId,
    pub(crate) began_at: SystemTime,
    pub(crate) ended_at: SystemTime,
    /// The name that it had up to `ended_at`, or `None` for a contest.
    pub(crate) hostname: Option<String>,
}

#[cfg(feature = "nodes")]
impl Connection<'_> {
    /// Takes at most one name and one contest for a node. A contest that began at the same time as
    /// a stored one prolongs it. With no query, there is no result to keep anything for.
    pub(crate) async fn insert_episodes(&mut self, episodes: &[Episode]) -> Result<(), Error> {
        if episodes.is_empty() {
            return Ok(());
        }
        let sql = Sql {
            postgres: "INSERT INTO dispatch_node_history AS stored
                    (node_id, began_at, ended_at, contested, hostname)
                SELECT * FROM unnest($1, $2, $3, $4, $5)
                WHERE (SELECT min(created_at) FROM dispatch_queries) IS NOT NULL
                ON CONFLICT (node_id, began_at, contested)
                DO UPDATE SET ended_at = greatest(stored.ended_at, excluded.ended_at)",
            sqlite: "INSERT INTO dispatch_node_history
                    (node_id, began_at, ended_at, contested, hostname)
                SELECT value ->> 0, value ->> 1, value ->> 2, value ->> 3, value ->> 4
                FROM json_each($1)
                WHERE (SELECT min(created_at) FROM dispatch_queries) IS NOT NULL
                ON CONFLICT (node_id, began_at, contested)
                DO UPDATE SET ended_at = max(ended_at, excluded.ended_at)",
        };
        let rows = Argument::rows(vec![
            List::ints(episodes, |episode| episode.node.get()),
            List::ints(episodes, |episode| millis(episode.began_at)),
            List::ints(episodes, |episode| millis(episode.ended_at)),
            List::ints(episodes, |episode| episode.hostname.is_none().into()),
            List::texts(episodes, |episode| episode.hostname.clone().unwrap_or_default()),
        ]);
        self.execute(sql.bind(rows)).await.map(drop)
    }

    /// Those of these nodes that had not ended by this time, in any order.
    pub(crate) async fn episodes_since(
        &mut self,
        nodes: &[NodeId],
        time: SystemTime,
    ) -> Result<Vec<Episode>, Error> {
        // The sum bars the index by `ended_at`.
        let sql = Sql {
            postgres: "SELECT node_id, began_at, ended_at, contested, hostname
                FROM dispatch_node_history WHERE node_id = ANY($1) AND ended_at + 0 >= $2",
            sqlite: "SELECT node_id, began_at, ended_at, contested, hostname
                FROM dispatch_node_history
                WHERE node_id IN (SELECT value FROM json_each($1)) AND ended_at + 0 >= $2",
        };
        self.all(sql.bind(nodes).bind(time), |row| {
            Ok(Episode {
                node: row.get("node_id")?,
                began_at: row.get("began_at")?,
                ended_at: row.get("ended_at")?,
                hostname: if row.get("contested")? { None } else { Some(row.get("hostname")?) },
            })
        })
        .await
    }
}

impl Connection<'_> {
    /// Of those that ended before the oldest query began. Returns how many it deleted.
    pub(crate) async fn delete_some_episodes(&mut self, limit: usize) -> Result<usize, Error> {
        let sql = Sql {
            postgres: "DELETE FROM dispatch_node_history WHERE ctid = ANY(ARRAY(
                SELECT ctid FROM dispatch_node_history WHERE ended_at
                    < (SELECT coalesce(min(created_at), dispatch_now()) FROM dispatch_queries)
                LIMIT $1))",
            sqlite: "DELETE FROM dispatch_node_history WHERE rowid IN (
                SELECT rowid FROM dispatch_node_history WHERE ended_at
                    < coalesce((SELECT min(created_at) FROM dispatch_queries), dispatch_now())
                LIMIT $1)",
        };
        self.execute(sql.bind(limit)).await
    }
}
