//! `dispatch_carves`. Whoever moves a carve's targets to a final state first locks its row here.

use std::time::{Duration, SystemTime};

use dispatch_queries::{
    Cursor, Error, NewQuery, QueryId,
    tables::{Connection, Row, Sql},
};

use crate::carves::Wanted;

/// A carve's number. Its targets refer to it by this, and later carves have greater ones.
pub(crate) type Seq = i64;

pub(crate) struct Carve {
    pub(crate) seq: Seq,
    pub(crate) id: QueryId,
    pub(crate) path: String,
    pub(crate) is_glob: bool,
    pub(crate) name: Option<String>,
    /// As its query records it.
    pub(crate) target: Option<String>,
    pub(crate) created_by: Option<String>,
    pub(crate) created_at: SystemTime,
    pub(crate) expires_at: SystemTime,
    pub(crate) has_ended: bool,
    pub(crate) is_cancelled: bool,
    pub(crate) expected: u64,
    pub(crate) uploading: u64,
    pub(crate) finished: Finished,
    pub(in crate::carves) read: Bookmark,
}

/// How many targets are in each final state.
#[derive(Default)]
pub(crate) struct Finished {
    pub(crate) done: u64,
    pub(crate) no_such_file: u64,
    pub(crate) failed: u64,
    /// Those of the done that left something out.
    pub(crate) incomplete: u64,
    /// The sum of the weights of the done.
    pub(in crate::carves) done_weight: u64,
}

/// How far the results of a carve's query have been read.
#[derive(Clone, Copy)]
pub(in crate::carves) struct Bookmark {
    pub(in crate::carves) answers: u64,
    pub(in crate::carves) cursor: Option<Cursor>,
}

/// Selects what [`carve`] reads. The limit keeps the order, and the order picks the index.
macro_rules! select_carves {
    ($rest:literal) => {
        Sql::same(concat!(
            "SELECT seq, id, path, is_glob, created_by, created_at, expires_at, ended_at, answers_read,
                read_to, expected, done, no_such_file, failed, incomplete, done_weight, is_cancelled,
                name, target, (
                    SELECT count((SELECT 1 FROM dispatch_uploads
                        WHERE node_id = scheduled.node_id AND guid = scheduled.guid))
                    FROM (SELECT node_id, guid FROM dispatch_carve_targets
                        WHERE carve_seq = seq AND state = 'scheduled'
                        ORDER BY deadline LIMIT 1000000000) scheduled) AS uploading
            FROM dispatch_carves ",
            $rest
        ))
    };
}

fn carve(row: &Row) -> Result<Carve, Error> {
    let cursor = row.optional::<String>("read_to")?.map(|cursor| cursor.parse()).transpose()?;
    Ok(Carve {
        seq: row.get("seq")?,
        id: row.get("id")?,
        path: row.get("path")?,
        is_glob: row.get("is_glob")?,
        name: row.optional("name")?,
        target: row.optional("target")?,
        created_by: row.optional("created_by")?,
        created_at: row.get("created_at")?,
        expires_at: row.get("expires_at")?,
        has_ended: row.optional::<i64>("ended_at")?.is_some(),
        is_cancelled: row.get("is_cancelled")?,
        expected: row.get("expected")?,
        uploading: row.get("uploading")?,
        finished: Finished {
            done: row.get("done")?,
            no_such_file: row.get("no_such_file")?,
            failed: row.get("failed")?,
            incomplete: row.get("incomplete")?,
            done_weight: row.get("done_weight")?,
        },
        read: Bookmark { answers: row.get("answers_read")?, cursor },
    })
}

pub(crate) async fn insert(
    db: &mut Connection<'_>,
    id: QueryId,
    wanted: &Wanted,
    query: &NewQuery,
    targets: usize,
) -> Result<Carve, Error> {
    let sql = Sql::same(
        "INSERT INTO dispatch_carves
            (id, path, is_glob, created_by, expected, created_at, expires_at, name, target)
        VALUES ($1, $2, $3, $4, $5, dispatch_now(), dispatch_now() + $6, $7, $8)
        RETURNING seq, id, path, is_glob, created_by, created_at, expires_at, ended_at, answers_read,
            read_to, expected, done, no_such_file, failed, incomplete, done_weight, is_cancelled,
            name, target, CAST(0 AS BIGINT) AS uploading"
    );
    let insert = sql.bind(id).bind(&*wanted.path).bind(i64::from(wanted.is_glob));
    let insert = insert.bind(query.creator()).bind(targets).bind(query.lifetime());
    db.one(insert.bind(query.name()).bind(query.target()), carve).await
}

pub(crate) async fn find(db: &mut Connection<'_>, id: QueryId) -> Result<Option<Carve>, Error> {
    let sql = select_carves!("WHERE id = $1 AND coalesce(ended_at, 1) > 0");
    db.optional(sql.bind(id), carve).await
}

/// Newest first.
pub(crate) async fn before(
    db: &mut Connection<'_>,
    before: Seq,
    limit: usize,
) -> Result<Vec<Carve>, Error> {
    let sql =
        select_carves!("WHERE seq < $1 AND coalesce(ended_at, 1) > 0 ORDER BY seq DESC LIMIT $2");
    db.all(sql.bind(before).bind(limit), carve).await
}

pub(crate) async fn running(db: &mut Connection<'_>) -> Result<Vec<Carve>, Error> {
    db.all(select_carves!("WHERE ended_at IS NULL"), carve).await
}

pub(crate) async fn count_running(db: &mut Connection<'_>) -> Result<u64, Error> {
    let sql = Sql::same("SELECT count(*) AS running FROM dispatch_carves WHERE ended_at IS NULL");
    db.one(sql, |row| row.get("running")).await
}

/// Locks a carve, notes how far its answers are read, and returns whether it is still running.
/// A slower instance may move the bookmark back, which is harmless: an answer counts only once.
pub(in crate::carves) async fn lock(
    db: &mut Connection<'_>,
    seq: Seq,
    read: Bookmark,
) -> Result<bool, Error> {
    let sql = Sql::same(
        "UPDATE dispatch_carves SET answers_read = $2, read_to = $3
        WHERE seq = $1 AND coalesce(ended_at, -1) < 0",
    );
    let cursor = read.cursor.map(|cursor| cursor.to_string());
    Ok(db.execute(sql.bind(seq).bind(read.answers).bind(cursor.as_deref())).await? == 1)
}

/// Locks a carve, whatever its state.
pub(crate) async fn lock_row(db: &mut Connection<'_>, seq: Seq) -> Result<(), Error> {
    let sql = Sql {
        postgres: "SELECT seq FROM dispatch_carves WHERE seq = $1 FOR UPDATE",
        sqlite: "SELECT seq FROM dispatch_carves WHERE seq = $1",
    };
    db.all(sql.bind(seq), |_| Ok(())).await.map(drop)
}

/// Marks a carve as cancelled, if it is still running.
pub(crate) async fn cancel(db: &mut Connection<'_>, seq: Seq) -> Result<(), Error> {
    let sql = Sql::same(
        "UPDATE dispatch_carves SET is_cancelled = 1 WHERE seq = $1 AND coalesce(ended_at, -1) < 0",
    );
    db.execute(sql.bind(seq)).await.map(drop)
}

/// Adds to a carve's counts, and ends it if they now cover every target.
pub(crate) async fn count(db: &mut Connection<'_>, seq: Seq, more: Finished) -> Result<(), Error> {
    let sql = Sql::same(
        "UPDATE dispatch_carves
        SET done = done + $2, no_such_file = no_such_file + $3, failed = failed + $4,
            incomplete = incomplete + $5, done_weight = done_weight + $6,
            ended_at = CASE WHEN done + no_such_file + failed + $2 + $3 + $4 = expected
                THEN dispatch_now() END
        WHERE seq = $1",
    );
    let update = sql.bind(seq).bind(more.done).bind(more.no_such_file).bind(more.failed);
    db.execute(update.bind(more.incomplete).bind(more.done_weight)).await.map(drop)
}

/// What a round of clearing away has to do.
pub(crate) struct Chores {
    pub(crate) running: bool,
    pub(crate) old: bool,
    pub(crate) loose_uploads: bool,
    pub(crate) unsealed_uploads: bool,
    /// The bytes that all uploads take.
    pub(crate) reserved: u64,
}

/// All that an idle server asks of these tables.
pub(crate) async fn chores(db: &mut Connection<'_>, age: Duration) -> Result<Chores, Error> {
    let sql = Sql::same(
        "SELECT (SELECT seq FROM dispatch_carves WHERE ended_at IS NULL LIMIT 1) AS running,
            (SELECT seq FROM dispatch_carves WHERE ended_at = 0 LIMIT 1) AS half_deleted,
            (SELECT seq FROM dispatch_carves WHERE ended_at <= dispatch_now() - $1 LIMIT 1) AS old,
            (SELECT id FROM dispatch_uploads WHERE kept = 0 LIMIT 1) AS loose,
            (SELECT id FROM dispatch_uploads WHERE sha256 IS NULL AND failure IS NULL LIMIT 1)
                AS unsealed,
            (SELECT reserved_bytes FROM dispatch_server_state WHERE id = 1) AS reserved",
    );
    let columns = "running bigint, half_deleted bigint, old bigint, loose bigint, \
        unsealed bigint, reserved bigint";
    db.one(sql.bind(age).idle_read(columns), |row| {
        let has = |column| Ok::<_, Error>(row.optional::<i64>(column)?.is_some());
        let old = has("half_deleted")? || has("old")?;
        Ok(Chores {
            running: has("running")?,
            old,
            loose_uploads: has("loose")?,
            unsealed_uploads: has("unsealed")?,
            reserved: row.get("reserved")?,
        })
    })
    .await
}

/// The oldest carve that ended at least this long ago, or is hidden.
pub(crate) async fn oldest(db: &mut Connection<'_>, age: Duration) -> Result<Option<Seq>, Error> {
    let sql = Sql::same(
        "SELECT seq FROM (SELECT seq, ended_at FROM dispatch_carves
            WHERE ended_at >= 0 ORDER BY ended_at LIMIT 1) oldest
        WHERE ended_at = 0 OR dispatch_now() - ended_at >= $1",
    );
    db.optional(sql.bind(age), |row| row.get("seq")).await
}

/// Locks and hides a carve that is to be deleted, and returns whether it is still there.
pub(crate) async fn hide(db: &mut Connection<'_>, seq: Seq) -> Result<bool, Error> {
    let sql = Sql::same("UPDATE dispatch_carves SET ended_at = 0 WHERE seq = $1");
    Ok(db.execute(sql.bind(seq)).await? == 1)
}

pub(crate) async fn delete(db: &mut Connection<'_>, seq: Seq) -> Result<(), Error> {
    db.execute(Sql::same("DELETE FROM dispatch_carves WHERE seq = $1").bind(seq)).await.map(drop)
}
