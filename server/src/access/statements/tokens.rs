//! `dispatch_tokens`.

use std::time::{Duration, SystemTime};

use dispatch_queries::{
    Error, Scope,
    tables::{Argument, Connection, List, Row, Sql},
};

use super::role;
use crate::{
    access::{Caller, NewToken, TokenId},
    secret::accepted::Digest,
    wire::access::Role,
};

pub(crate) struct Stored {
    pub(crate) seq: i64,
    pub(crate) name: String,
    pub(crate) role: Role,
    pub(crate) scope: Scope,
    pub(crate) created_by: String,
    /// The names of the token that made it, of that one's maker, and so on.
    pub(crate) makers: Vec<String>,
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
        scope: row.get("scope")?,
        created_by: row.get("created_by")?,
        makers: row.get::<String>("makers")?.split_whitespace().map(str::to_owned).collect(),
        created_at: row.get("created_at")?,
        expires_at,
        time_left: expires_at
            .map_or(Duration::MAX, |end| end.duration_since(now).unwrap_or_default()),
    })
}

/// Selects what [`stored`] reads.
macro_rules! select {
    ($rest:literal) => {
        concat!(
            "SELECT seq, name, role, scope, created_by, makers, created_at, expires_at,
                dispatch_now() AS read_at
            FROM dispatch_tokens ",
            $rest
        )
    };
}

/// It expires no later than its maker. `None` if the name is taken.
pub(crate) async fn insert(
    db: &mut Connection<'_>,
    token: &NewToken,
    hash: Digest,
    maker: &Caller,
    makers: &[String],
) -> Result<Option<Stored>, Error> {
    let sql = Sql::same(
        "INSERT INTO dispatch_tokens
            (name, role, token_hash, created_by, makers, scope, created_at, expires_at)
        VALUES ($1, $2, $3, $4, $5, $8, dispatch_now(), CASE
            WHEN $6 > 0 AND ($7 = 0 OR dispatch_now() + $6 < $7) THEN dispatch_now() + $6
            ELSE nullif($7, 0) END)
        ON CONFLICT (name) DO NOTHING
        RETURNING seq, name, role, scope, created_by, makers, created_at, expires_at,
            created_at AS read_at",
    );
    let insert = sql
        .bind(token.name.as_str())
        .bind(&*token.role.to_string())
        .bind(Argument::blob(hash.into()))
        .bind(&*maker.name)
        .bind(&*makers.join(" "))
        .bind(token.lifetime.unwrap_or_default())
        .bind(maker.expires_at.unwrap_or(SystemTime::UNIX_EPOCH))
        .bind(&token.scope);
    db.optional(insert, stored).await
}

pub(crate) async fn find(db: &mut Connection<'_>, hash: Digest) -> Result<Option<Stored>, Error> {
    let sql = Sql::same(select!("WHERE token_hash = $1"));
    db.optional(sql.bind(Argument::blob(hash.into())), stored).await
}

/// Keeps a token from being revoked until the transaction ends, if it has not been.
pub(crate) async fn hold(db: &mut Connection<'_>, id: TokenId) -> Result<Option<Stored>, Error> {
    let sql =
        Sql { postgres: select!("WHERE seq = $1 FOR SHARE"), sqlite: select!("WHERE seq = $1") };
    db.optional(sql.bind(id.0), stored).await
}

/// Oldest first.
pub(crate) async fn all(db: &mut Connection<'_>) -> Result<Vec<Stored>, Error> {
    db.all(Sql::same(select!("ORDER BY seq")), stored).await
}

pub(crate) async fn delete(db: &mut Connection<'_>, tokens: &[Stored]) -> Result<(), Error> {
    let sql = Sql {
        postgres: "DELETE FROM dispatch_tokens WHERE seq = ANY($1)",
        sqlite: "DELETE FROM dispatch_tokens WHERE seq IN (SELECT value FROM json_each($1))",
    };
    db.execute(sql.bind(List::ints(tokens, |token| token.seq))).await.map(drop)
}
