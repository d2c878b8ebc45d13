//! `dispatch_nodes.last_seen`, and the `details_read_at` that is written with it.

use std::time::{Duration, SystemTime};

use crate::{
    Error, NodeId,
    sql::{
        database::Connection,
        statement::{Argument, List, Row, Sql},
    },
};

pub(crate) struct Sighting {
    pub(crate) node: NodeId,
    /// An age rather than a time, because every stored time is on the database's clock.
    pub(crate) ago: Duration,
    /// The same for when its details were last found unchanged, if they have been.
    pub(crate) read_ago: Option<Duration>,
}

/// Further than any clock is wrong, in either direction.
const FAR: i64 = 1 << 50;

/// How long ago a node was last seen, in milliseconds. Both bounds are included.
#[derive(Clone, Copy)]
pub(crate) struct Ages {
    oldest: i64,
    newest: i64,
}

impl Ages {
    pub(crate) fn new(oldest: Option<Duration>, newest: Option<Duration>) -> Self {
        let millis = |age: Duration| age.as_millis().min(FAR as u128) as i64;
        Self { oldest: oldest.map_or(FAR, millis), newest: newest.map_or(-FAR, millis) }
    }
}

impl Connection<'_> {
    /// Those of these nodes whose stored time is more than this long ago, in any order.
    pub(crate) async fn last_seen_before(
        &mut self,
        nodes: &[NodeId],
        age: Duration,
    ) -> Result<Vec<NodeId>, Error> {
        let sql = Sql {
            postgres: "SELECT id FROM dispatch_nodes
                WHERE id = ANY($1) AND dispatch_now() - last_seen > $2",
            sqlite: "SELECT node.id FROM json_each($1) given CROSS JOIN dispatch_nodes node
                WHERE node.id = given.value AND (SELECT now FROM dispatch_clock) - last_seen > $2",
        };
        self.all(sql.bind(nodes).bind(age), |row| row.get("id")).await
    }

    /// Writes each time that is more than `least_advance` later than the stored one, or that
    /// corrects one from a clock that ran over a minute ahead. The same goes for a reading that is
    /// over a second later than the stored one.
    ///
    /// It skips rows that another is writing, since that sets the same column, so instances cannot
    /// deadlock. `sightings` is in order of node, for `width_bucket` to search.
    pub(crate) async fn write_last_seen(
        &mut self,
        sightings: &[Sighting],
        least_advance: Duration,
    ) -> Result<(), Error> {
        // `coalesce` bars the index by `last_seen`, so that the primary key finds the rows.
        let sql = Sql {
            postgres: "UPDATE dispatch_nodes SET
                    last_seen = greatest(dispatch_now() - $3[width_bucket(id, $2)],
                        CASE WHEN last_seen <= dispatch_now() + 60000 THEN last_seen END),
                    details_read_at = greatest(dispatch_now() - $4[width_bucket(id, $2)], 0,
                        CASE WHEN details_read_at <= dispatch_now() + 60000
                            THEN details_read_at END)
                WHERE ctid = ANY(ARRAY(SELECT ctid FROM dispatch_nodes WHERE id = ANY($2)
                    AND (coalesce(last_seen, 0)
                            NOT BETWEEN dispatch_now() - $3[width_bucket(id, $2)] - $1
                            AND dispatch_now() + 60000
                        OR details_read_at < dispatch_now() - $4[width_bucket(id, $2)] - 1000)
                    FOR UPDATE SKIP LOCKED))",
            sqlite: "UPDATE dispatch_nodes SET
                    last_seen = max(now - ago, iif(last_seen <= now + 60000, last_seen, 0)),
                    details_read_at
                        = max(now - read_ago, iif(details_read_at <= now + 60000, details_read_at, 0))
                FROM (SELECT (SELECT now FROM dispatch_clock) AS now, value ->> 0 AS node_id,
                    value ->> 1 AS ago, value ->> 2 AS read_ago FROM json_each($2))
                WHERE id = node_id AND (last_seen NOT BETWEEN now - ago - $1 AND now + 60000
                    OR details_read_at < now - read_ago - 1000)",
        };
        let rows = Argument::rows(vec![
            List::ints(sightings, |sighting| sighting.node.get()),
            List::ints(sightings, |sighting| sighting.ago.as_millis() as i64),
            List::ints(sightings, |it| it.read_ago.map_or(FAR, |ago| ago.as_millis() as i64)),
        ]);
        self.execute(sql.bind(least_advance).bind(rows)).await.map(drop)
    }

    /// The first nodes from this one on that were last seen so long ago, removed ones included.
    pub(crate) async fn walk_by_age(
        &mut self,
        ages: Ages,
        from: NodeId,
        limit: usize,
    ) -> Result<Vec<NodeId>, Error> {
        let sql = Sql {
            postgres: "SELECT id FROM dispatch_nodes
                WHERE last_seen BETWEEN (SELECT dispatch_now() - $1) AND (SELECT dispatch_now() - $2)
                AND id >= $3 ORDER BY id, last_seen LIMIT $4",
            sqlite: "SELECT id FROM dispatch_nodes INDEXED BY dispatch_nodes_by_last_seen
                WHERE last_seen BETWEEN (SELECT now - $1 FROM dispatch_clock)
                    AND (SELECT now - $2 FROM dispatch_clock)
                AND id >= $3 ORDER BY id LIMIT $4",
        };
        self.all(sql.bind(ages.oldest).bind(ages.newest).bind(from).bind(limit), id).await
    }

    /// The first of these nodes that were last seen so long ago.
    pub(crate) async fn look_up_by_age(
        &mut self,
        ages: Ages,
        nodes: &[NodeId],
        limit: usize,
    ) -> Result<Vec<NodeId>, Error> {
        let sql = Sql {
            postgres: "SELECT id FROM dispatch_nodes
                WHERE last_seen BETWEEN (SELECT dispatch_now() - $1) AND (SELECT dispatch_now() - $2)
                AND id = ANY($3) ORDER BY id, last_seen LIMIT $4",
            sqlite: "SELECT id FROM dispatch_nodes INDEXED BY dispatch_nodes_by_last_seen
                WHERE last_seen BETWEEN (SELECT now - $1 FROM dispatch_clock)
                    AND (SELECT now - $2 FROM dispatch_clock)
                AND id IN (SELECT value FROM json_each($3)) ORDER BY id LIMIT $4",
        };
        self.all(sql.bind(ages.oldest).bind(ages.newest).bind(nodes).bind(limit), id).await
    }

    /// The enrolled nodes that were last seen before this time, in order, each with when.
    pub(crate) async fn unseen_since(
        &mut self,
        time: SystemTime,
    ) -> Result<Vec<(NodeId, SystemTime)>, Error> {
        // With only one bound, PostgreSQL expects a third of the rows, and reads them all.
        let sql = Sql {
            postgres: "SELECT id, last_seen FROM dispatch_nodes
                WHERE last_seen BETWEEN 0 AND $1 - 1 AND key_hash IS NOT NULL
                ORDER BY id, last_seen",
            sqlite:
                "SELECT id, last_seen FROM dispatch_nodes INDEXED BY dispatch_nodes_by_last_seen
                WHERE last_seen BETWEEN 0 AND $1 - 1 AND key_hash IS NOT NULL ORDER BY id",
        };
        self.all(sql.bind(time), |row| Ok((id(row)?, row.get("last_seen")?))).await
    }

    /// Locks and returns those of these nodes that were last seen before this time.
    pub(crate) async fn lock_unseen(
        &mut self,
        nodes: &[NodeId],
        time: SystemTime,
    ) -> Result<Vec<NodeId>, Error> {
        let sql = Sql {
            postgres: "SELECT id FROM dispatch_nodes WHERE id = ANY($1) AND last_seen < $2
                FOR UPDATE",
            sqlite: "SELECT id FROM dispatch_nodes
                WHERE id IN (SELECT value FROM json_each($1)) AND last_seen < $2",
        };
        self.all(sql.bind(nodes).bind(time), id).await
    }

    /// Whether a node's use of its key has been stored within this time. Times that are over a
    /// minute ahead come from a clock that has since gone back.
    pub(crate) async fn has_sighting_within(&mut self, age: Duration) -> Result<bool, Error> {
        let sql = Sql {
            postgres: "SELECT id FROM dispatch_nodes WHERE last_seen
                    BETWEEN (SELECT dispatch_now() - $1) AND (SELECT dispatch_now() + 60000)
                AND last_seen > enrolled_at LIMIT 1",
            sqlite: "SELECT id FROM dispatch_nodes INDEXED BY dispatch_nodes_by_last_seen
                WHERE last_seen BETWEEN dispatch_now() - $1 AND dispatch_now() + 60000
                AND last_seen > enrolled_at LIMIT 1",
        };
        Ok(self.optional(sql.bind(age), id).await?.is_some())
    }

    /// Returns whether the node is enrolled.
    pub(crate) async fn write_seen_now(&mut self, node: NodeId) -> Result<bool, Error> {
        let sql = Sql::same(
            "UPDATE dispatch_nodes SET last_seen = dispatch_now()
            WHERE id = $1 AND key_hash IS NOT NULL",
        );
        Ok(self.execute(sql.bind(node)).await? > 0)
    }

    /// Returns whether the node is enrolled.
    pub(crate) async fn write_history(
        &mut self,
        node: NodeId,
        enrolled_at: SystemTime,
        last_seen: SystemTime,
    ) -> Result<bool, Error> {
        let sql = Sql::same(
            "UPDATE dispatch_nodes SET enrolled_at = $2, last_seen = $3
            WHERE id = $1 AND key_hash IS NOT NULL",
        );
        Ok(self.execute(sql.bind(node).bind(enrolled_at).bind(last_seen)).await? > 0)
    }
}

fn id(row: &Row) -> Result<NodeId, Error> {
    row.get("id")
}
