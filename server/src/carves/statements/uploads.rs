//! `dispatch_uploads`, and the room that they take. Whoever adds or deletes one first locks the
//! row of `dispatch_server_state`.

use std::time::Duration;

use dispatch_queries::{
    Error, NodeId,
    tables::{Argument, Connection, List, Row, Sql},
};

use super::carves::Seq;
use crate::carves::members::Members;

pub(crate) type Id = i64;
pub(crate) type SessionHash = [u8; 32];

pub(crate) struct Upload {
    pub(crate) id: Id,
    pub(crate) node: NodeId,
    pub(crate) size: u64,
    pub(crate) block_size: u64,
    pub(crate) received: u64,
    pub(crate) failure: Option<String>,
    /// The agent's version, if it is one that never sends a block twice.
    pub(crate) old_agent: Option<String>,
}

impl Upload {
    pub(crate) fn is_whole(&self) -> bool {
        self.failure.is_none() && self.received == self.size
    }
}

pub(super) fn upload(row: &Row) -> Result<Upload, Error> {
    Ok(Upload {
        id: row.get("id")?,
        node: row.get("node_id")?,
        size: row.get("size")?,
        block_size: row.get("block_size")?,
        received: row.get("received")?,
        failure: row.optional("failure")?,
        old_agent: row.optional("old_agent")?,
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
    pub(crate) old_agent: Option<&'a str>,
}

pub(crate) async fn insert(
    db: &mut Connection<'_>,
    new: NewUpload<'_>,
    timeout: Duration,
) -> Result<(), Error> {
    let sql = Sql::same(
        "INSERT INTO dispatch_uploads
            (node_id, guid, session_hash, size, block_size, failure, reserved, up_to_carve,
                deadline, old_agent, heard_at)
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8, dispatch_now() + $9, $10, dispatch_now())",
    );
    let reserved = if new.failure.is_none() { new.size } else { 0 };
    let insert = sql.bind(new.node).bind(new.guid).bind(Argument::blob(new.session.into()));
    let insert = insert.bind(new.size).bind(new.block_size).bind(new.failure);
    let insert = insert.bind(reserved).bind(new.up_to_carve.unwrap_or(0));
    db.execute(insert.bind(timeout).bind(new.old_agent)).await.map(drop)
}

pub(crate) async fn by_guid(
    db: &mut Connection<'_>,
    node: NodeId,
    guid: &str,
) -> Result<Option<(Upload, SessionHash)>, Error> {
    let sql = Sql::same(
        "SELECT id, node_id, size, block_size, received, failure, old_agent, session_hash
        FROM dispatch_uploads WHERE node_id = $1 AND guid = $2",
    );
    db.optional(sql.bind(node).bind(guid), |row| Ok((upload(row)?, row.get("session_hash")?))).await
}

/// Counts the targets that have `upload`, or whose answer may still name it.
macro_rules! claims {
    () => {
        "(SELECT count(*) FROM dispatch_carve_targets target WHERE target.node_id = upload.node_id
            AND (target.guid = upload.guid OR state = 'asked' AND carve_seq <= up_to_carve))"
    };
}

/// The upload, and whether any carve may want it.
pub(crate) async fn by_session(
    db: &mut Connection<'_>,
    session: SessionHash,
) -> Result<Option<(Upload, bool)>, Error> {
    let sql = Sql::same(concat!(
        "SELECT id, node_id, size, block_size, received, failure, old_agent, ",
        claims!(),
        " AS claims FROM dispatch_uploads upload WHERE session_hash = $1",
    ));
    let select = sql.bind(Argument::blob(session.into()));
    db.optional(select, |row| Ok((upload(row)?, row.get::<u64>("claims")? > 0))).await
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

/// Locks an upload, if it still takes blocks.
pub(crate) async fn lock_if_open(db: &mut Connection<'_>, id: Id) -> Result<Option<Upload>, Error> {
    macro_rules! select {
        ($lock:literal) => {
            concat!(
                "SELECT id, node_id, size, block_size, received, failure, old_agent
                FROM dispatch_uploads
                WHERE id = $1 AND failure IS NULL AND deadline >= dispatch_now()",
                $lock
            )
        };
    }
    let sql = Sql { postgres: select!(" FOR UPDATE"), sqlite: select!("") };
    db.optional(sql.bind(id), upload).await
}

/// Stores what a new block has made of an upload that is locked.
pub(crate) async fn count_block(
    db: &mut Connection<'_>,
    upload: &Upload,
    timeout: Duration,
) -> Result<(), Error> {
    let sql = Sql::same(
        "UPDATE dispatch_uploads
        SET received = $2, failure = $3, heard_at = dispatch_now(), deadline = dispatch_now() + $4
        WHERE id = $1",
    );
    let update = sql.bind(upload.id).bind(upload.received).bind(upload.failure.as_deref());
    db.execute(update.bind(timeout)).await.map(drop)
}

/// The whole uploads that have no SHA-256 yet, in order.
pub(crate) async fn unsealed(
    db: &mut Connection<'_>,
    after: Id,
    limit: usize,
) -> Result<Vec<Upload>, Error> {
    let sql = Sql::same(
        "SELECT id, node_id, size, block_size, received, failure, old_agent FROM dispatch_uploads
        WHERE sha256 IS NULL AND failure IS NULL AND id > $1 AND received = size
        ORDER BY id LIMIT $2",
    );
    db.all(sql.bind(after).bind(limit), upload).await
}

pub(crate) async fn seal(
    db: &mut Connection<'_>,
    id: Id,
    sha256: [u8; 32],
    members: Option<Members>,
) -> Result<(), Error> {
    let sql = Sql::same(
        "UPDATE dispatch_uploads SET sha256 = $2, members = CASE WHEN $3 = 1 THEN $4 END
        WHERE id = $1",
    );
    let update = sql.bind(id).bind(Argument::blob(sha256.into())).bind(members.is_some());
    let members = members.map(|members| members.0).unwrap_or_default();
    db.execute(update.bind(Argument::blob(members))).await.map(drop)
}

/// Returns `None` if the upload is no tar.
pub(crate) async fn members(db: &mut Connection<'_>, id: Id) -> Result<Option<Members>, Error> {
    let sql = Sql::same("SELECT members FROM dispatch_uploads WHERE id = $1");
    let members = db.optional(sql.bind(id), |row| row.optional("members")).await?;
    Ok(members.flatten().map(Members))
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
    let sql = Sql::same(concat!(
        "SELECT id FROM dispatch_uploads upload WHERE kept = 0 AND id > $1 AND ",
        claims!(),
        " = 0 ORDER BY id LIMIT $2",
    ));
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
