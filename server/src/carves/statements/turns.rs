//! The targets whose turn has come. Whoever gives turns first locks `dispatch_server_state`.

use std::time::Duration;

use dispatch_queries::{
    Error, NodeId, QueryId,
    tables::{Connection, Sql},
};

use super::carves::Seq;

/// A turn ends if no upload has begun by then: the node has let two whole minutes pass.
const TIME_TO_BEGIN: Duration = Duration::from_secs(150);
/// Or if no block has come for this long, which is longer than an agent's three tries.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub(crate) struct Running {
    pub(crate) seq: Seq,
    pub(crate) id: QueryId,
    pub(crate) done: u64,
    pub(crate) done_weight: u64,
}

pub(crate) async fn running(db: &mut Connection<'_>) -> Result<Vec<Running>, Error> {
    let sql =
        Sql::same("SELECT seq, id, done, done_weight FROM dispatch_carves WHERE ended_at IS NULL");
    db.all(sql, |row| {
        Ok(Running {
            seq: row.get("seq")?,
            id: row.get("id")?,
            done: row.get("done")?,
            done_weight: row.get("done_weight")?,
        })
    })
    .await
}

pub(crate) struct Turn {
    pub(crate) carve: Seq,
    pub(crate) node: NodeId,
    pub(crate) weight: Option<u64>,
    /// Whether the node is uploading, or is packing since its whole minute has come.
    pub(crate) has_begun: bool,
    /// Whether its upload has ended, though the target does not show that yet.
    pub(crate) is_over: bool,
}

pub(crate) async fn open(db: &mut Connection<'_>) -> Result<Vec<Turn>, Error> {
    let sql = Sql::same(
        "SELECT carve_seq, target.node_id, nullif(CASE WHEN id IS NULL THEN weight
                WHEN failure IS NOT NULL THEN 0
                WHEN size < block_size THEN size ELSE block_size END, 0) AS weight,
            CAST(CASE WHEN id IS NOT NULL OR state = 'scheduled'
                AND offered_at / 60000 < dispatch_now() / 60000 THEN 1 ELSE 0 END AS BIGINT) AS has_begun,
            CAST(CASE WHEN failure IS NOT NULL OR received = size
                OR heard_at < dispatch_now() - $2 THEN 1 ELSE 0 END AS BIGINT) AS is_over
        FROM (SELECT carve_seq, node_id, guid, state, weight, offered_at FROM dispatch_carve_targets
            WHERE offered_at > 0 AND state IN ('asked', 'scheduled')
            ORDER BY offered_at LIMIT 1000000000) target
        LEFT JOIN dispatch_uploads upload
            ON upload.node_id = target.node_id AND upload.guid = target.guid
        WHERE id IS NOT NULL OR offered_at > dispatch_now() - $1",
    );
    db.all(sql.bind(TIME_TO_BEGIN).bind(LONGEST_PAUSE), |row| {
        Ok(Turn {
            carve: row.get("carve_seq")?,
            node: row.get("node_id")?,
            weight: row.optional("weight")?,
            has_begun: row.get("has_begun")?,
            is_over: row.get("is_over")?,
        })
    })
    .await
}

pub(crate) async fn begin(
    db: &mut Connection<'_>,
    carve: Seq,
    nodes: &[NodeId],
    timeout: Duration,
) -> Result<(), Error> {
    let sql = Sql {
        postgres: "UPDATE dispatch_carve_targets SET offered_at = dispatch_now(), patience = $2
            WHERE carve_seq = $1 AND node_id = ANY($3)",
        sqlite: "UPDATE dispatch_carve_targets SET offered_at = dispatch_now(), patience = $2
            WHERE carve_seq = $1 AND node_id IN (SELECT value FROM json_each($3))",
    };
    db.execute(sql.bind(carve).bind(timeout).bind(nodes)).await.map(drop)
}
