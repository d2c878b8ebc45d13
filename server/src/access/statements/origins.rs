//! `dispatch_query_origins`.

use dispatch_queries::{
    Error, QueryId, Scope,
    tables::{Connection, List, Sql},
};
use serde_json::json;

use crate::wire::Doubts;

/// Who made a query, and what they were warned of.
pub(crate) struct Origin {
    pub(crate) token_name: String,
    /// That token's.
    pub(crate) scope: Scope,
    pub(crate) doubts: Option<Doubts>,
}

pub(crate) async fn insert(
    db: &mut Connection<'_>,
    id: QueryId,
    origin: &Origin,
) -> Result<(), Error> {
    let sql = Sql::same(
        "INSERT INTO dispatch_query_origins (query_id, token_name, scope, doubts)
        VALUES ($1, $2, $3, $4)",
    );
    let doubts = origin.doubts.as_ref().map(|doubts| json!(doubts).to_string());
    let insert = sql.bind(id).bind(&*origin.token_name).bind(&origin.scope);
    db.execute(insert.bind(doubts.as_deref())).await.map(drop)
}

pub(crate) async fn of(
    db: &mut Connection<'_>,
    ids: &[QueryId],
) -> Result<Vec<(QueryId, Origin)>, Error> {
    let sql = Sql {
        postgres: "SELECT query_id, token_name, scope, doubts FROM dispatch_query_origins
            WHERE query_id = ANY($1)",
        sqlite: "SELECT query_id, token_name, scope, doubts FROM dispatch_query_origins
            WHERE query_id IN (SELECT value FROM json_each($1))",
    };
    db.all(sql.bind(List::texts(ids, QueryId::to_string)), |row| {
        let doubts = row.optional::<String>("doubts")?.map(|json| serde_json::from_str(&json));
        let doubts = doubts.transpose().map_err(Error::database)?;
        let origin =
            Origin { token_name: row.get("token_name")?, scope: row.get("scope")?, doubts };
        Ok((row.get("query_id")?, origin))
    })
    .await
}

/// Ids sort by when they were made.
pub(crate) async fn oldest(db: &mut Connection<'_>, limit: usize) -> Result<Vec<QueryId>, Error> {
    let sql = Sql::same("SELECT query_id FROM dispatch_query_origins ORDER BY query_id LIMIT $1");
    db.all(sql.bind(limit), |row| row.get("query_id")).await
}

pub(crate) async fn delete(db: &mut Connection<'_>, ids: &[QueryId]) -> Result<(), Error> {
    let sql = Sql {
        postgres: "DELETE FROM dispatch_query_origins WHERE query_id = ANY($1)",
        sqlite: "DELETE FROM dispatch_query_origins
            WHERE query_id IN (SELECT value FROM json_each($1))",
    };
    db.execute(sql.bind(List::texts(ids, QueryId::to_string))).await.map(drop)
}
