//! `dispatch_query_tokens`.

use dispatch_queries::{
    Error, QueryId,
    extension::{Connection, List, Sql},
};

pub(crate) async fn insert(db: &mut Connection<'_>, id: QueryId, name: &str) -> Result<(), Error> {
    let sql = Sql::same("INSERT INTO dispatch_query_tokens (query_id, token_name) VALUES ($1, $2)");
    db.execute(sql.bind(id).bind(name)).await.map(drop)
}

pub(crate) async fn of(
    db: &mut Connection<'_>,
    ids: &[QueryId],
) -> Result<Vec<(QueryId, String)>, Error> {
    let sql = Sql {
        postgres: "SELECT query_id, token_name FROM dispatch_query_tokens WHERE query_id = ANY($1)",
        sqlite: "SELECT query_id, token_name FROM dispatch_query_tokens
            WHERE query_id IN (SELECT value FROM json_each($1))",
    };
    let select = sql.bind(List::texts(ids, QueryId::to_string));
    db.all(select, |row| Ok((row.get("query_id")?, row.get("token_name")?))).await
}

/// Those of the oldest rows whose queries have been deleted. Ids sort by when they were made.
pub(crate) async fn orphans(db: &mut Connection<'_>, among: usize) -> Result<Vec<QueryId>, Error> {
    let sql = Sql::same(
        "SELECT query_id
        FROM (SELECT query_id FROM dispatch_query_tokens ORDER BY query_id LIMIT $1) oldest
        WHERE (SELECT seq FROM dispatch_queries WHERE id = oldest.query_id) IS NULL",
    );
    db.all(sql.bind(among), |row| row.get("query_id")).await
}

pub(crate) async fn delete(db: &mut Connection<'_>, ids: &[QueryId]) -> Result<(), Error> {
    let sql = Sql {
        postgres: "DELETE FROM dispatch_query_tokens WHERE query_id = ANY($1)",
        sqlite: "DELETE FROM dispatch_query_tokens
            WHERE query_id IN (SELECT value FROM json_each($1))",
    };
    db.execute(sql.bind(List::texts(ids, QueryId::to_string))).await.map(drop)
}
