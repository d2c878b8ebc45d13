//! `Idempotency-Key`: a client's name for one create, which makes it safe to send again. Each token
//! has keys of its own.

use std::time::Duration;

use axum::{extract::FromRequestParts, http::request::Parts};
use dispatch_queries::{
    Error, QueryId,
    tables::{Argument, Connection, Sql, Statement},
};
use serde::Serialize;
use utoipa::IntoParams;

use crate::{
    access::{Caller, TokenId},
    http::reply::Refusal,
    secret::accepted::{Digest, digest},
    settings::duration::DAY,
    wire::{Doubts, IDEMPOTENCY_KEY, idempotency_key},
};

const KEPT_FOR: Duration = DAY;
/// Each new key clears away so many old ones, so an idle server sends no statement for them.
const CLEARED_AT_A_TIME: usize = 100;

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
pub(super) struct KeyHeader {
    /// A name for this request in printable ASCII, such as a UUID. For a day, the same request
    /// with the same key and token gets the first one's query back, and another request is refused.
    #[param(rename = "Idempotency-Key", min_length = 1, max_length = 255)]
    key: Option<String>,
    #[param(ignore, value_type = i64)]
    token: TokenId,
}

impl<S: Sync> FromRequestParts<S> for KeyHeader {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let key = match parts.headers.get_all(IDEMPOTENCY_KEY).iter().collect::<Vec<_>>()[..] {
            [] => None,
            [key] => Some(idempotency_key(&String::from_utf8_lossy(key.as_bytes()))),
            _ => Some(Err("there can be only one Idempotency-Key")),
        };
        let caller: &Caller = parts.extensions.get().expect("the guard has named the caller");
        let key = key.transpose().map_err(Refusal::bad_request)?;
        Ok(Self { key, token: caller.id })
    }
}

impl KeyHeader {
    /// `request` is all that decides what is created. It is compared as parsed, so the spacing
    /// and the order of a body's fields do not matter.
    pub(super) fn naming(self, request: &impl Serialize) -> Option<Key> {
        let key = self.key?;
        let request = serde_json::to_string(request).expect("a request is plain data");
        Some(Key { hash: digest(&key), token: self.token, request: digest(&request) })
    }
}

/// A key, and the request that it came with.
pub(super) struct Key {
    hash: Digest,
    token: TokenId,
    request: Digest,
}

/// What became of the first request with a key.
pub(super) struct FirstUse {
    request: Digest,
    pub(super) query: QueryId,
    pub(super) doubts: Doubts,
}

impl Key {
    pub(super) fn repeats(&self, first: &FirstUse) -> bool {
        self.request == first.request
    }

    pub(super) async fn first_use(
        &self,
        db: &mut Connection<'_>,
    ) -> Result<Option<FirstUse>, Error> {
        let sql = Sql::same(
            "SELECT request_hash, query_id, doubts FROM dispatch_idempotency_keys
            WHERE key_hash = $1 AND dispatch_now() - created_at < $2 AND token_id = $3",
        );
        db.optional(self.bound_to(sql), |row| {
            let doubts = serde_json::from_str(&row.get::<String>("doubts")?);
            Ok(FirstUse {
                request: row.get("request_hash")?,
                query: row.get("query_id")?,
                doubts: doubts.map_err(Error::database)?,
            })
        })
        .await
    }

    /// [Claims](Self::claim) the key, or else returns what the request that has it made.
    pub(super) async fn claim_or_first_use(
        &self,
        transaction: &mut Connection<'_>,
        query: QueryId,
        doubts: &Doubts,
    ) -> Result<Option<FirstUse>, Refusal> {
        if self.claim(transaction, query, doubts).await? {
            return Ok(None);
        }
        let ran_out = || Refusal::unavailable("the Idempotency-Key has just run out: try again");
        self.first_use(transaction).await?.map(Some).ok_or_else(ran_out)
    }

    /// Takes the key for the query that this transaction will create. If another transaction has
    /// taken it, this waits for that one to end, and returns `false` if it commits.
    async fn claim(
        &self,
        transaction: &mut Connection<'_>,
        query: QueryId,
        doubts: &Doubts,
    ) -> Result<bool, Error> {
        let sql = Sql::same(
            "INSERT INTO dispatch_idempotency_keys AS kept
                (key_hash, token_id, request_hash, query_id, doubts, created_at)
            VALUES ($1, $3, $4, $5, $6, dispatch_now())
            ON CONFLICT (key_hash, token_id) DO UPDATE
            SET request_hash = $4, query_id = $5, doubts = $6, created_at = excluded.created_at
            WHERE excluded.created_at - kept.created_at >= $2",
        );
        let doubts = serde_json::to_string(doubts).expect("doubts are plain data");
        let claim = self.bound_to(sql).bind(Argument::blob(self.request.into()));
        let is_ours = transaction.execute(claim.bind(query).bind(&*doubts)).await? == 1;
        clear_old(transaction).await.map(|()| is_ours)
    }

    fn bound_to(&self, sql: Sql) -> Statement {
        sql.bind(Argument::blob(self.hash.into())).bind(KEPT_FOR).bind(self.token.0)
    }
}

/// It waits for no other transaction, so two cannot deadlock.
async fn clear_old(transaction: &mut Connection<'_>) -> Result<(), Error> {
    let sql = Sql {
        postgres: "DELETE FROM dispatch_idempotency_keys WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM dispatch_idempotency_keys WHERE created_at <= dispatch_now() - $1
            ORDER BY created_at LIMIT $2 FOR UPDATE SKIP LOCKED))",
        sqlite: "DELETE FROM dispatch_idempotency_keys WHERE rowid IN (
            SELECT rowid FROM dispatch_idempotency_keys
            WHERE created_at <= dispatch_now() - $1 ORDER BY created_at LIMIT $2)",
    };
    transaction.execute(sql.bind(KEPT_FOR).bind(CLEARED_AT_A_TIME)).await.map(drop)
}
