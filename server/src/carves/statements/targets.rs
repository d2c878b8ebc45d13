//! `dispatch_carve_targets`: how each carve stands on each of its nodes.

use std::time::{Duration, SystemTime};

use dispatch_queries::{
    Error, NodeId, QueryId,
    tables::{Argument, Connection, List, Sql},
};

use super::{
    carves::{Finished, Seq},
    uploads::{self, Upload},
};
use crate::{
    carves::{Target, left_out::Omissions},
    wire::carves::CarveState,
};

/// The states that a target can leave.
#[derive(Clone, Copy)]
pub(crate) enum Open {
    Asked,
    Scheduled,
}

/// The states that a target can enter.
pub(crate) enum Next {
    Scheduled { guid: String, answered_at: SystemTime, weight: u64 },
    Done { guid: String, weight: u64 },
    NoSuchFile,
    Failed(String),
}

pub(crate) struct Change {
    pub(crate) node: NodeId,
    pub(crate) next: Next,
    pub(crate) omissions: Omissions,
}

impl Change {
    pub(crate) fn failed(node: NodeId, cause: impl Into<String>) -> Self {
        Self { node, next: Next::Failed(cause.into()), omissions: Omissions::default() }
    }
}

pub(crate) async fn insert(
    db: &mut Connection<'_>,
    carve: Seq,
    nodes: &[NodeId],
) -> Result<(), Error> {
    let sql = Sql {
        postgres: "INSERT INTO dispatch_carve_targets (carve_seq, node_id) SELECT $1, unnest($2)",
        sqlite: "INSERT INTO dispatch_carve_targets (carve_seq, node_id)
            SELECT $1, value FROM json_each($2)",
    };
    db.execute(sql.bind(carve).bind(nodes)).await.map(drop)
}

/// Moves on those of these targets that are still in the state `from`, and counts them. One that is
/// scheduled gets the timeout of the instance that gave it its turn, or else `timeout`.
pub(crate) async fn advance(
    db: &mut Connection<'_>,
    carve: Seq,
    from: Open,
    changes: &[Change],
    timeout: Duration,
) -> Result<Finished, Error> {
    // It inserts nothing. An UPDATE would need a join, whose order the planner could choose.
    macro_rules! upsert {
        ($given:literal) => {
            concat!(
                "INSERT INTO dispatch_carve_targets AS target
                    (carve_seq, node_id, state, guid, deadline, cause, weight, left_out)
                SELECT $1, given.* FROM ",
                $given,
                " WHERE $2 = (SELECT state FROM dispatch_carve_targets
                    WHERE carve_seq = $1 AND node_id = given.node)
                ON CONFLICT (carve_seq, node_id) DO UPDATE SET state = excluded.state,
                    guid = excluded.guid, cause = excluded.cause, weight = excluded.weight,
                    left_out = excluded.left_out,
                    deadline = excluded.deadline + coalesce(nullif(target.patience, 0), $3)
                RETURNING state, weight, CAST(length(left_out) AS BIGINT) AS left_out"
            )
        };
    }
    let sql = Sql {
        postgres: upsert!(
            "unnest($4, $5, $6, $7, $8, $9, $10)
                AS given(node, state, guid, deadline, cause, weight, left_out)"
        ),
        sqlite: upsert!(
            "(SELECT value ->> 0 AS node, value ->> 1, value ->> 2, value ->> 3, value ->> 4,
                value ->> 5, value ->> 6 FROM json_each($4)) given"
        ),
    };
    let rows = Argument::rows(vec![
        List::ints(changes, |change| change.node.get()),
        List::texts(changes, |change| change.next.columns().state.to_owned()),
        List::texts(changes, |change| change.next.columns().guid.to_owned()),
        List::ints(changes, |change| change.next.columns().answered_at),
        List::texts(changes, |change| change.next.columns().cause.to_owned()),
        List::ints(changes, |change| change.next.columns().weight.cast_signed()),
        List::texts(changes, |change| change.omissions.to_text()),
    ]);
    let from = match from {
        Open::Asked => "asked",
        Open::Scheduled => "scheduled",
    };
    let upsert = sql.bind(carve).bind(from).bind(timeout).bind(rows);
    let moved: Vec<(String, u64, u64)> = db
        .all(upsert, |row| Ok((row.get("state")?, row.get("weight")?, row.get("left_out")?)))
        .await?;
    let mut finished = Finished::default();
    for (state, weight, left_out) in moved {
        match &*state {
            "done" => {
                finished.done += 1;
                finished.done_weight += weight;
                finished.incomplete += u64::from(left_out > 0);
            }
            "no_such_file" => finished.no_such_file += 1,
            "failed" => finished.failed += 1,
            _ => {}
        }
    }
    Ok(finished)
}

/// Notes the guid in a target's answer, unless that has been read.
pub(crate) async fn schedule(
    db: &mut Connection<'_>,
    carve: Seq,
    node: NodeId,
    guid: &str,
    timeout: Duration,
) -> Result<(), Error> {
    let sql = Sql::same(
        "UPDATE dispatch_carve_targets SET state = 'scheduled', guid = $3, deadline = dispatch_now() + $4
        WHERE carve_seq = $1 AND node_id = $2 AND state = 'asked'"
    );
    db.execute(sql.bind(carve).bind(node).bind(guid).bind(timeout)).await.map(drop)
}

#[derive(Default)]
struct Columns<'a> {
    state: &'a str,
    guid: &'a str,
    answered_at: i64,
    weight: u64,
    cause: &'a str,
}

impl Next {
    fn columns(&self) -> Columns<'_> {
        let blank = Columns::default();
        match self {
            &Self::Scheduled { ref guid, answered_at, weight } => {
                let since = answered_at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
                let answered_at = since.as_millis() as i64;
                Columns { state: "scheduled", guid, answered_at, weight, ..blank }
            }
            &Self::Done { ref guid, weight } => Columns { state: "done", guid, weight, ..blank },
            Self::NoSuchFile => Columns { state: "no_such_file", ..blank },
            Self::Failed(cause) => Columns { state: "failed", cause, ..blank },
        }
    }
}

/// Which of a carve's targets to read.
pub(crate) enum Which<'a> {
    /// So many, after this node.
    After(Option<i64>, usize),
    Among(&'a [NodeId]),
}

/// In order of node.
pub(crate) async fn read(
    db: &mut Connection<'_>,
    carve: Seq,
    which: &Which<'_>,
) -> Result<Vec<Target>, Error> {
    macro_rules! select {
        ($rest:literal) => {
            concat!(
                "SELECT target.node_id, state, cause, left_out, size, received, sha256
                FROM dispatch_carve_targets target
                LEFT JOIN dispatch_uploads upload
                    ON upload.node_id = target.node_id AND upload.guid = target.guid
                WHERE carve_seq = $1 AND target.node_id ",
                $rest
            )
        };
    }
    let select = match *which {
        Which::After(node, limit) => {
            let sql = Sql::same(select!("> $2 ORDER BY target.node_id LIMIT $3"));
            sql.bind(carve).bind(node.unwrap_or(i64::MIN)).bind(limit)
        }
        Which::Among(nodes) => {
            let sql = Sql {
                postgres: select!("= ANY($2) ORDER BY target.node_id"),
                sqlite: select!("IN (SELECT value FROM json_each($2)) ORDER BY target.node_id"),
            };
            sql.bind(carve).bind(nodes)
        }
    };
    db.all(select, |row| {
        let bytes = row.optional("size")?.zip(row.optional("received")?);
        let state = match &*row.get::<String>("state")? {
            "done" => CarveState::Done,
            "no_such_file" => CarveState::NoSuchFile,
            "failed" => CarveState::Failed,
            _ if bytes.is_some() => CarveState::Uploading,
            _ => CarveState::Waiting,
        };
        let cause = (state == CarveState::Failed).then_some(row.get("cause")?);
        let sha256 = row.optional("sha256")?.filter(|_| state == CarveState::Done);
        let omissions = Omissions::from_text(&row.get::<String>("left_out")?);
        let omissions = omissions.map_err(Error::database)?;
        Ok(Target { node: row.get("node_id")?, state, cause, bytes, sha256, omissions })
    })
    .await
}

/// The nodes that have not answered, in order.
pub(crate) async fn asked(
    db: &mut Connection<'_>,
    carve: Seq,
    after: i64,
    limit: usize,
) -> Result<Vec<NodeId>, Error> {
    let sql = Sql::same(
        "SELECT node_id FROM dispatch_carve_targets
        WHERE carve_seq = $1 AND node_id > $2 AND state = 'asked' ORDER BY node_id LIMIT $3",
    );
    db.all(sql.bind(carve).bind(after).bind(limit), |row| row.get("node_id")).await
}

/// A scheduled target that has nothing more to wait for.
pub(crate) struct Due {
    pub(crate) node: NodeId,
    pub(crate) guid: String,
    pub(crate) upload: Option<Upload>,
}

/// An agent makes one upload at a time, so a target may wait for as long as another goes on.
/// A whole upload waits for its seal. Nothing waits once the carve has been expired for `overtime`.
pub(crate) async fn due(
    db: &mut Connection<'_>,
    carve: Seq,
    overtime: Duration,
    limit: usize,
) -> Result<Vec<Due>, Error> {
    let sql = Sql::same(
        "SELECT target.node_id, target.guid, id, size, block_size, received, failure, old_agent
        FROM dispatch_carve_targets target
        LEFT JOIN dispatch_uploads upload
            ON upload.node_id = target.node_id AND upload.guid = target.guid
        WHERE carve_seq = $1 AND state = 'scheduled' AND CASE
            WHEN (SELECT expires_at FROM dispatch_carves WHERE seq = $1) + $2 < dispatch_now() THEN TRUE
            WHEN failure IS NOT NULL OR sha256 IS NOT NULL THEN TRUE
            WHEN received = size THEN FALSE
            WHEN (SELECT is_cancelled FROM dispatch_carves WHERE seq = $1) = 1 THEN TRUE
            WHEN id IS NOT NULL THEN upload.deadline < dispatch_now()
            ELSE target.deadline < dispatch_now() AND (SELECT coalesce(max(other.deadline), 0)
                FROM dispatch_uploads other WHERE other.node_id = target.node_id) < dispatch_now()
        END
        ORDER BY target.deadline LIMIT $3"
    );
    db.all(sql.bind(carve).bind(overtime).bind(limit), |row| {
        let upload = row.optional::<i64>("id")?.map(|_| uploads::upload(row)).transpose()?;
        Ok(Due { node: row.get("node_id")?, guid: row.get("guid")?, upload })
    })
    .await
}

/// A carve that waits for a node.
pub(crate) struct Waiting {
    pub(crate) seq: Seq,
    pub(crate) id: QueryId,
    /// Known once the node's answer has been read.
    pub(crate) guid: Option<String>,
}

pub(crate) async fn open_for(db: &mut Connection<'_>, node: NodeId) -> Result<Vec<Waiting>, Error> {
    let sql = Sql::same(
        "SELECT carve_seq, (SELECT id FROM dispatch_carves WHERE seq = carve_seq) AS id,
            nullif(guid, '') AS named
        FROM dispatch_carve_targets WHERE node_id = $1 AND state IN ('asked', 'scheduled')
        ORDER BY guid",
    );
    db.all(sql.bind(node), |row| {
        Ok(Waiting { seq: row.get("carve_seq")?, id: row.get("id")?, guid: row.optional("named")? })
    })
    .await
}

/// The upload of a target that is done.
pub(crate) async fn archive(
    db: &mut Connection<'_>,
    carve: Seq,
    node: NodeId,
) -> Result<Option<Upload>, Error> {
    let sql = Sql::same(
        "SELECT id, node_id, size, block_size, received, failure, old_agent FROM dispatch_uploads
        WHERE node_id = $2 AND guid = (SELECT guid FROM dispatch_carve_targets
            WHERE carve_seq = $1 AND node_id = $2 AND state = 'done')",
    );
    db.optional(sql.bind(carve).bind(node), uploads::upload).await
}

/// Deletes a carve's first targets, and returns the upload of each, if it has one.
pub(crate) async fn delete_some(
    db: &mut Connection<'_>,
    carve: Seq,
    limit: usize,
) -> Result<Vec<Option<uploads::Id>>, Error> {
    let sql = Sql::same(
        "DELETE FROM dispatch_carve_targets
        WHERE carve_seq = $1 AND node_id <= (SELECT max(node_id) FROM (
            SELECT node_id FROM dispatch_carve_targets
            WHERE carve_seq = $1 ORDER BY node_id LIMIT $2) first_few)
        RETURNING (SELECT id FROM dispatch_uploads upload
            WHERE upload.node_id = dispatch_carve_targets.node_id
                AND upload.guid = dispatch_carve_targets.guid) AS upload",
    );
    db.all(sql.bind(carve).bind(limit), |row| row.optional("upload")).await
}
