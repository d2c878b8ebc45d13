//! `dispatch_audit`.

use std::{net::IpAddr, time::Duration};

use dispatch_queries::{
    Error, QueryId, Scope,
    tables::{Argument, Connection, List, Row, Sql, Statement},
};
use serde_json::{Value, value::RawValue};

use super::role;
use crate::{
    access::{Begun, Caller},
    secret::accepted::Digest,
    wire::{
        NodeNames,
        access::{AuditEntry, AuditOutcome, AuditSubject, tag_list},
        timestamp,
    },
};

/// Later entries have greater ones.
pub(crate) type EntryId = i64;

/// What is known of a request before it is acted on.
#[derive(Clone)]
pub(crate) struct Attempt<'a> {
    pub(crate) address: IpAddr,
    pub(crate) forwarded_for: Option<String>,
    pub(crate) action: &'a str,
    pub(crate) method: String,
    pub(crate) path: String,
    /// A JSON object.
    pub(crate) request: Option<String>,
}

/// Which entries to list.
pub(crate) struct Filter<'a> {
    pub(crate) token_name: Option<&'a str>,
    pub(crate) action: Option<&'a str>,
    /// Only those of tokens that reach no further than this.
    pub(crate) scope: &'a Scope,
}

pub(crate) async fn insert(
    db: &mut Connection<'_>,
    caller: &Caller,
    attempt: &Attempt<'_>,
) -> Result<EntryId, Error> {
    let sql = Sql::same(
        "INSERT INTO dispatch_audit
            (made_at, token_name, role, action, address, forwarded_for, method, path, request,
                bytes, scope)
        VALUES (dispatch_now(), $1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
        RETURNING seq",
    );
    db.one(with_attempt(sql, caller, attempt), |row| row.get("seq")).await
}

/// For an entry that is committed with its change.
pub(crate) fn insert_done(caller: &Caller, attempt: &Attempt<'_>) -> Statement {
    let sql = Sql::same(
        "INSERT INTO dispatch_audit (status, made_at, token_name, role, action, address,
            forwarded_for, method, path, request, bytes, scope)
        VALUES (200, dispatch_now(), $1, $2, $3, $4, $5, $6, $7, $8, $9, $10)",
    );
    with_attempt(sql, caller, attempt)
}

fn with_attempt(sql: Sql, caller: &Caller, attempt: &Attempt<'_>) -> Statement {
    let path = &*attempt.path;
    let request = attempt.request.as_deref();
    sql.bind(&*caller.name)
        .bind(&*caller.role.to_string())
        .bind(attempt.action)
        .bind(&*attempt.address.to_string())
        .bind(attempt.forwarded_for.as_deref())
        .bind(&*attempt.method)
        .bind(path)
        .bind(request)
        .bind(path.len() + request.map_or(0, str::len))
        .bind(&caller.scope)
}

pub(crate) async fn set_query(
    db: &mut Connection<'_>,
    entry: &Begun,
    id: QueryId,
    text: &str,
    nodes: usize,
) -> Result<(), Error> {
    let sql = Sql::same(
        "UPDATE dispatch_audit
        SET query_id = $2, nodes = $3, sql_text = $4, request = $5, bytes = length(path) + $6
        WHERE seq = $1",
    );
    let request = entry.request.as_deref();
    let update = sql.bind(entry.id).bind(id).bind(nodes).bind(text).bind(request);
    db.execute(update.bind(text.len() + request.map_or(0, str::len))).await.map(drop)
}

/// Puts an entry in a series, and gives it this in place of the body that it had.
pub(crate) async fn set_series(
    db: &mut Connection<'_>,
    entry: EntryId,
    series: Digest,
    request: Option<&str>,
) -> Result<(), Error> {
    let sql = Sql::same(
        "UPDATE dispatch_audit SET series = $2, request = $3, bytes = length(path) + $4
        WHERE seq = $1 AND query_id IS NULL",
    );
    let update = sql.bind(entry).bind(Argument::blob(series.into())).bind(request);
    db.execute(update.bind(request.map_or(0, str::len))).await.map(drop)
}

/// The entries of a series that were made within this time, in any order.
pub(crate) async fn of_series(
    db: &mut Connection<'_>,
    series: Digest,
    within: Duration,
) -> Result<Vec<EntryId>, Error> {
    let sql = Sql::same(
        "SELECT seq FROM dispatch_audit WHERE series = $1 AND abs(dispatch_now() - made_at) < $2",
    );
    db.all(sql.bind(Argument::blob(series.into())).bind(within), |row| row.get("seq")).await
}

pub(crate) async fn count_repeat(db: &mut Connection<'_>, entry: EntryId) -> Result<(), Error> {
    let sql = Sql::same(
        "UPDATE dispatch_audit SET repeats = repeats + 1, repeated_at = dispatch_now()
        WHERE seq = $1",
    );
    db.execute(sql.bind(entry)).await.map(drop)
}

/// Deletes the entry of a request that failed, unless it made a query first.
pub(crate) async fn withdraw(db: &mut Connection<'_>, entry: EntryId) -> Result<(), Error> {
    let sql = Sql::same("DELETE FROM dispatch_audit WHERE seq = $1 AND query_id IS NULL");
    db.execute(sql.bind(entry)).await.map(drop)
}

pub(crate) async fn set_reply(
    db: &mut Connection<'_>,
    entry: EntryId,
    status: u16,
    error: Option<&str>,
) -> Result<(), Error> {
    let sql = Sql::same("UPDATE dispatch_audit SET status = $2, error = $3 WHERE seq = $1");
    db.execute(sql.bind(entry).bind(i64::from(status)).bind(error)).await.map(drop)
}

/// The ids and sizes of entries, newest first.
pub(crate) async fn sizes_before(
    db: &mut Connection<'_>,
    before: EntryId,
    filter: &Filter<'_>,
    limit: usize,
) -> Result<Vec<(EntryId, u64)>, Error> {
    macro_rules! select {
        ($is_within_scope:literal) => {
            concat!(
                "SELECT seq, bytes FROM dispatch_audit WHERE seq < $1
                    AND token_name = coalesce($2, token_name) AND action = coalesce($3, action)
                    AND ($4 IS NULL OR ",
                $is_within_scope,
                ") ORDER BY seq DESC LIMIT $5"
            )
        };
    }
    let sql = Sql {
        postgres: select!("CAST(scope AS jsonb) <@ CAST($4 AS jsonb)"),
        sqlite: select!(
            "scope IS NOT NULL AND NOT EXISTS (SELECT 1 FROM json_each(scope)
                WHERE value NOT IN (SELECT value FROM json_each($4)))"
        ),
    };
    let select = sql.bind(before).bind(filter.token_name).bind(filter.action);
    let select = select.bind(filter.scope).bind(limit);
    db.all(select, |row| Ok((row.get("seq")?, row.get("bytes")?))).await
}

/// Newest first.
pub(crate) async fn entries(
    db: &mut Connection<'_>,
    ids: Vec<EntryId>,
) -> Result<Vec<AuditEntry>, Error> {
    macro_rules! select {
        ($condition:literal) => {
            concat!(
                "SELECT seq, made_at, token_name, role, action, address, forwarded_for, method,
                    status, error, query_id, nodes, sql_text, path, request, repeats, repeated_at,
                    scope
                FROM dispatch_audit WHERE ",
                $condition,
                " ORDER BY seq DESC"
            )
        };
    }
    let sql = Sql {
        postgres: select!("seq = ANY($1)"),
        sqlite: select!("seq IN (SELECT value FROM json_each($1))"),
    };
    db.all(sql.bind(List::Ints(ids)), entry).await
}

/// From the entries that made these queries, which outlast a carve that is deleted.
pub(crate) async fn subjects(
    db: &mut Connection<'_>,
    ids: &[QueryId],
) -> Result<Vec<(QueryId, AuditSubject)>, Error> {
    macro_rules! select {
        ($condition:literal) => {
            concat!(
                "SELECT query_id, substr(sql_text, 1, 1000) AS sql_text,
                    CASE action WHEN 'create_carve' THEN request END AS request
                FROM dispatch_audit WHERE ",
                $condition
            )
        };
    }
    let sql = Sql {
        postgres: select!("query_id = ANY($1)"),
        sqlite: select!("query_id IN (SELECT value FROM json_each($1))"),
    };
    db.all(sql.bind(List::texts(ids, QueryId::to_string)), |row| {
        let request = row.optional::<String>("request")?;
        let request = request.and_then(|json| serde_json::from_str::<Value>(&json).ok());
        let file = request.and_then(|request| request["path"].as_str().map(str::to_owned));
        Ok((row.get("query_id")?, AuditSubject { sql: row.get("sql_text")?, file }))
    })
    .await
}

fn entry(row: &Row) -> Result<AuditEntry, Error> {
    let status = row.optional::<i64>("status")?.and_then(|status| u16::try_from(status).ok());
    let query_id: Option<String> = row.optional("query_id")?;
    let request = row.optional("request")?.map(RawValue::from_string);
    Ok(AuditEntry {
        id: row.get("seq")?,
        at: timestamp(row.get("made_at")?),
        token_name: row.get("token_name")?,
        role: role(row)?,
        tag_list: tag_list(&row.get("scope")?),
        address: row.get("address")?,
        forwarded_for: row.optional("forwarded_for")?,
        action: row.get("action")?,
        method: row.get("method")?,
        path: row.get("path")?,
        request: request.transpose().map_err(Error::database)?,
        outcome: match status {
            _ if query_id.is_some() => AuditOutcome::Done,
            Some(200..300) => AuditOutcome::Done,
            Some(403) => AuditOutcome::Refused,
            Some(400..500) => AuditOutcome::Failed,
            _ => AuditOutcome::Unknown,
        },
        status,
        error: row.optional("error")?,
        query_id,
        sql: row.optional("sql_text")?,
        nodes: row.optional("nodes")?,
        about: None,
        node_names: NodeNames::new(),
        repeats: row.get("repeats")?,
        repeated_at: row.optional("repeated_at")?.map(timestamp),
    })
}

/// The ids and sizes of entries that are at least this old, oldest first.
pub(crate) async fn sizes_of_old(
    db: &mut Connection<'_>,
    age: Duration,
    limit: usize,
) -> Result<Vec<(EntryId, u64)>, Error> {
    let sql = Sql::same(
        "SELECT seq, bytes FROM dispatch_audit WHERE made_at <= dispatch_now() - $1
        ORDER BY made_at LIMIT $2",
    );
    db.all(sql.bind(age).bind(limit), |row| Ok((row.get("seq")?, row.get("bytes")?))).await
}

pub(crate) async fn delete(db: &mut Connection<'_>, ids: Vec<EntryId>) -> Result<usize, Error> {
    let sql = Sql {
        postgres: "DELETE FROM dispatch_audit WHERE seq = ANY($1)",
        sqlite: "DELETE FROM dispatch_audit WHERE seq IN (SELECT value FROM json_each($1))",
    };
    db.execute(sql.bind(List::Ints(ids))).await
}
