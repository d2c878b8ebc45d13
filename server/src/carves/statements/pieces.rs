//! `dispatch_upload_pieces`: the bytes of uploads.

use dispatch_queries::{
    Error,
    tables::{Argument, Connection, Sql},
};

use super::uploads::Id;

/// The most in one row. A statement copies its value several times, so a large block is cut up.
/// It is a multiple of 3, so that each piece is base64 of its own.
pub(crate) const LARGEST: usize = 384 << 10;

/// Returns whether the piece is new.
pub(crate) async fn insert(
    db: &mut Connection<'_>,
    upload: Id,
    start: u64,
    bytes: Vec<u8>,
) -> Result<bool, Error> {
    let sql = Sql::same(
        "INSERT INTO dispatch_upload_pieces (upload_id, start, bytes) VALUES ($1, $2, $3)
        ON CONFLICT DO NOTHING",
    );
    Ok(db.execute(sql.bind(upload).bind(start).bind(Argument::blob(bytes))).await? == 1)
}

/// How many of an upload's pieces make up about this many bytes.
pub(crate) fn holding(bytes: usize, block_size: u64) -> usize {
    (bytes / block_size.clamp(1, LARGEST as u64) as usize).clamp(1, 2_000)
}

/// The first pieces from `start` on, each with its own start.
pub(crate) async fn from(
    db: &mut Connection<'_>,
    upload: Id,
    start: u64,
    limit: usize,
) -> Result<Vec<(u64, Vec<u8>)>, Error> {
    let sql = Sql::same(
        "SELECT start, bytes FROM dispatch_upload_pieces WHERE upload_id = $1 AND start >= $2
        ORDER BY start LIMIT $3",
    );
    let select = sql.bind(upload).bind(start).bind(limit);
    db.all(select, |row| Ok((row.get("start")?, row.get("bytes")?))).await
}

/// Returns how many it deleted.
pub(crate) async fn delete_some(
    db: &mut Connection<'_>,
    upload: Id,
    limit: usize,
) -> Result<usize, Error> {
    let sql = Sql::same(
        "DELETE FROM dispatch_upload_pieces
        WHERE upload_id = $1 AND start <= (SELECT max(start) FROM (
            SELECT start FROM dispatch_upload_pieces
            WHERE upload_id = $1 ORDER BY start LIMIT $2) first_few)",
    );
    db.execute(sql.bind(upload).bind(limit)).await
}
