//! `dispatch_tokens`.

use std::time::{Duration, SystemTime};

use dispatch_queries::{
    Error,
    tables::{Argument, Connection, Row, Sql},
};

use super::role;
use crate::{secret::accepted::Digest, wire::access::Role};

pub(crate) struct Stored {
    pub(crate) seq: i64,
    pub(crate) name: String,
    pub(crate) role: Role,
    pub(crate) created_by: String,
    pub(crate) created_at: SystemTime,
    pub(crate) expires_at: Option<SystemTime>,
    /// Until it expires, by the database's clock when it was read.
    pub(crate) time_left: Duration,
}

fn stored(row: &Row) -> Result<Stored, Error> {
    let now = row.get("read_at")?;
    let expires_at: Option<SystemTime> = row.optional("expires_at")?;
    Ok(Stored {
        seq: row.get("seq")?,
        name: row.get("name")?,
        role: role(row)?,
        created_by: row.get("created_by")?,
        created_at: row.get("created_at")?,
        expires_at,
        time_left: expires_at
            .map_or(Duration::MAX, |end| end.duration_since(now).unwrap_or_default()),
    })
}

/// `None` if the name is taken.
pub(crate) async fn insert(
    db: &mut Connection<'_>,
    name: &str,
    role: Role,
    hash: Digest,
    created_by: &str,
    lifetime: Option<Duration>,
) -> Result<Option<Stored>, Error> {
    let sql = Sql::same(
        "INSERT INTO dispatch_tokens (name, role, token_hash, created_by, created_at, expires_at)
        VALUES ($1, $2, $3, $4, dispatch_now(), dispatch_now() + nullif($5, 0))
        ON CONFLICT (name) DO NOTHING
        RETURNING seq, name, role, created_by, created_at, expires_at, created_at AS read_at",
    );
    let insert = sql.bind(name).bind(&*role.to_string()).bind(Argument::blob(hash.into()));
    db.optional(insert.bind(created_by).bind(lifetime.unwrap_or_default()), stored).await
}

pub(crate) async fn find(db: &mut Connection<'_>, hash: Digest) -> Result<Option<Stored>, Error> {
    let sql = Sql::same(
        "SELECT seq, name, role, created_by, created_at, expires_at, dispatch_now() AS read_at
        FROM dispatch_tokens WHERE token_hash = $1",
    );
    db.optional(sql.bind(Argument::blob(hash.into())), stored).await
}

/// Oldest first.
pub(crate) async fn after(
    db: &mut Connection<'_>,
    after: i64,
    limit: usize,
) -> Result<Vec<Stored>, Error> {
    let sql = Sql::same(
        "SELECT seq, name, role, created_by, created_at, expires_at, dispatch_now() AS read_at
        FROM dispatch_tokens WHERE seq > $1 ORDER BY seq LIMIT $2",
    );
    db.all(sql.bind(after).bind(limit), stored).await
}

/// Returns whether there was such a token.
pub(crate) async fn delete(db: &mut Connection<'_>, name: &str) -> Result<bool, Error> {
    Ok(db.execute(Sql::same("DELETE FROM dispatch_tokens WHERE name = $1").bind(name)).await? == 1)
}
