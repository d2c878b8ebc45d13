//! `dispatch_uploads`, and the room that they take. Whoever adds or deletes one first locks the
//! row of `dispatch_server_state`.

use std::time::Duration;

use dispatch_queries::{
    Error, NodeId,
    tables::{Argument, Connection, List, Row, Sql},
};

use super::carves::Seq;

pub(crate) type Id = i64;
pub(crate) type SessionHash = [u8; 32];

pub(crate) struct Upload {
    pub(crate) id: Id,
    pub(crate) size: u64,
    pub(crate) block_size: u64,
    pub(crate) received: u64,
    pub(crate) failure: Option<String>,
}

pub(super) fn upload(row: &Row) -> Result<Upload, Error> {
    Ok(Upload {
        id: row.get("id")?,
        size: row.get("size")?,
        block_size: row.get("block_size")?,
        received: row.get("received")?,
        failure: row.optional("failure")?,
    })
}

/// Locks the count of the bytes that all uploads take, adds to it, and returns the sum.
pub(crate) async fn reserve(db: &mut Connection<'_>, bytes: i64) -> Result<u64, Error> {
    let sql = Sql::same(
        "UPDATE dispatch_server_state SET reserved_bytes = reserved_bytes + $1 WHERE id = 1
        RETURNING reserved_bytes",
    );
    db.one(sql.bind(bytes), |row| row.get("reserved_bytes")).await
}

pub(crate) struct NewUpload<'a> {
    pub(crate) node: NodeId,
    pub(crate) guid: &'a str,
    /// The newest carve whose answer may still name it, unless one has.
    pub(crate) up_to_carve: Option<Seq>,
    pub(crate) session: SessionHash,
    pub(crate) size: u64,
    pub(crate) block_size: u64,
    pub(crate) failure: Option<&'a str>,
}

pub(crate) async fn insert(
    db: &mut Connection<'_>,
    new: NewUpload<'_>,
    timeout: Duration,
) -> Result<(), Error> {
    let sql = Sql::same(
        "INSERT INTO dispatch_uploads
            (node_id, guid, session_hash, size, block_size, failure, reserved, up_to_carve,
                deadline)
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8, dispatch_now() + $9)",
    );
    let reserved = if new.failure.is_none() { new.size } else { 0 };
    let insert = sql.bind(new.node).bind(new.guid).bind(Argument::blob(new.session.into()));
    let insert = insert.bind(new.size).bind(new.block_size).bind(new.failure);
    db.execute(insert.bind(reserved).bind(new.up_to_carve.unwrap_or(0)).bind(timeout))
        .await
        .map(drop)
}

pub(crate) async fn by_guid(
    db: &mut Connection<'_>,
    node: NodeId,
    guid: &str,
) -> Result<Option<(Upload, SessionHash)>, Error> {
    let sql = Sql::same(
        "SELECT id, size, block_size, received, failure, session_hash FROM dispatch_uploads
        WHERE node_id = $1 AND guid = $2",
    );
    db.optional(sql.bind(node).bind(guid), |row| Ok((upload(row)?, row.get("session_hash")?))).await
}

pub(crate) async fn by_session(
    db: &mut Connection<'_>,
    session: SessionHash,
) -> Result<Option<Upload>, Error> {
    let sql = Sql::same(
        "SELECT id, size, block_size, received, failure FROM dispatch_uploads
        WHERE session_hash = $1",
    );
    db.optional(sql.bind(Argument::blob(session.into())), upload).await
}

/// How many of a node's uploads still wait for an answer to name them.
pub(crate) async fn count_unnamed(db: &mut Connection<'_>, node: NodeId) -> Result<u64, Error> {
    let sql = Sql::same(
        "SELECT count(*) AS unnamed FROM dispatch_uploads upload
        WHERE node_id = $1 AND up_to_carve > 0 AND (SELECT count(*) FROM dispatch_carve_targets
            WHERE node_id = $1 AND guid = upload.guid) = 0",
    );
    db.one(sql.bind(node), |row| row.get("unnamed")).await
}

/// Counts a new block, and returns whether the upload still takes any.
pub(crate) async fn count_block(
    db: &mut Connection<'_>,
    id: Id,
    bytes: u64,
    failure: Option<&str>,
    timeout: Duration,
) -> Result<bool, Error> {
    let sql = Sql::same(
        "UPDATE dispatch_uploads SET received = received + $2, failure = $3, deadline = dispatch_now() + $4
        WHERE id = $1 AND failure IS NULL AND deadline >= dispatch_now()"
    );
    Ok(db.execute(sql.bind(id).bind(bytes).bind(failure).bind(timeout)).await? == 1)
}

pub(crate) async fn set_kept(db: &mut Connection<'_>, ids: Vec<Id>, is: bool) -> Result<(), Error> {
    if ids.is_empty() {
        return Ok(());
    }
    let sql = Sql {
        postgres: "UPDATE dispatch_uploads SET kept = $2, up_to_carve = 0 WHERE id = ANY($1)",
        sqlite: "UPDATE dispatch_uploads SET kept = $2, up_to_carve = 0
            WHERE id IN (SELECT value FROM json_each($1))",
    };
    db.execute(sql.bind(List::Ints(ids)).bind(i64::from(is))).await.map(drop)
}

/// The uploads that no target has, and that no answer still to come can name. In order.
pub(crate) async fn unwanted(
    db: &mut Connection<'_>,
    after: Id,
    limit: usize,
) -> Result<Vec<Id>, Error> {
    let sql = Sql::same(
        "SELECT id FROM dispatch_uploads upload
        WHERE kept = 0 AND id > $1 AND (SELECT count(*) FROM dispatch_carve_targets target
            WHERE target.node_id = upload.node_id
                AND (target.guid = upload.guid OR state = 'asked' AND carve_seq <= up_to_carve)) = 0
        ORDER BY id LIMIT $2",
    );
    db.all(sql.bind(after).bind(limit), |row| row.get("id")).await
}

/// Shuts out further blocks, and returns the upload's block size if it is still there.
pub(crate) async fn close(db: &mut Connection<'_>, id: Id) -> Result<Option<u64>, Error> {
    let sql = Sql::same(
        "UPDATE dispatch_uploads SET failure = 'no carve is waiting for this upload' WHERE id = $1
        RETURNING block_size",
    );
    db.optional(sql.bind(id), |row| row.get("block_size")).await
}

/// Returns the bytes that were reserved for it.
pub(crate) async fn delete(db: &mut Connection<'_>, id: Id) -> Result<i64, Error> {
    let sql = Sql::same("DELETE FROM dispatch_uploads WHERE id = $1 RETURNING reserved");
    Ok(db.optional(sql.bind(id), |row| row.get("reserved")).await?.unwrap_or(0))
}
