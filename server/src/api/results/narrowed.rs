//! Picking results in the database, so that a few among many make one page.
//!
//! A query's results have the ordinals 1, 2 and so on, in the order of their commits. Those are
//! also their cursors.

use std::time::SystemTime;

use dispatch_queries::{
    Error, ErrorKind, NodeId, Outcome, QueryId,
    extension::{Connection, List, Sql, Tables, registry},
};

use crate::{limits, wire::Only};

pub(super) struct Page {
    pub(super) results: Vec<Stored>,
    /// The ordinal up to which every result is on the page, or was passed over.
    pub(super) read_to: i64,
    pub(super) has_more: bool,
    /// The nodes that may be contested, of all whose results were looked at.
    pub(super) maybe_contested: Vec<NodeId>,
}

pub(super) struct Stored {
    pub(super) ordinal: i64,
    pub(super) node: NodeId,
    pub(super) answered_at: SystemTime,
    pub(super) outcome: Outcome,
}

pub(super) async fn page(
    tables: &Tables,
    id: QueryId,
    only: Only,
    after: i64,
    limit: usize,
) -> Result<Page, Error> {
    let mut db = tables.read().await?;
    let missing = || Error::new(ErrorKind::NotFound, format!("there is no query {id}"));
    let (query, answered) = progress(&mut db, id).await?.ok_or_else(missing)?;
    let candidates = candidates(&mut db, query, only, (after, answered), limit + 1).await?;

    let (mut ordinals, mut bytes) = (Vec::new(), 0);
    for &(ordinal, size) in candidates.iter().take(limit) {
        if bytes >= limits::PAGE_BYTES {
            break;
        }
        ordinals.push(ordinal);
        bytes += size;
    }
    let last = ordinals.last().copied().filter(|_| ordinals.len() < candidates.len());
    let mut results = fetch(&mut db, query, ordinals).await?;
    results.retain(|result| result.outcome.rows().is_none_or(|rows| rows.contains('{')));
    let read_to = last.unwrap_or(answered.max(after));
    let maybe_contested = maybe_contested(&mut db, query, (after, read_to)).await?;
    // Retention may have begun to delete the results, and what is left must not pass for all.
    progress(&mut db, id).await?.ok_or_else(missing)?;
    Ok(Page { results, read_to, has_more: last.is_some(), maybe_contested })
}

/// A query's number, and how many results it has.
async fn progress(db: &mut Connection<'_>, id: QueryId) -> Result<Option<(i64, i64)>, Error> {
    let sql = Sql::same(
        "SELECT seq, succeeded + failed AS answered FROM dispatch_queries
        WHERE id = $1 AND purging = 0",
    );
    db.optional(sql.bind(id), |row| Ok((row.get("seq")?, row.get("answered")?))).await
}

/// The ordinals and sizes of the results that may be wanted.
///
/// Rows are kept as they came, so "no rows" may have spaces in it. A short body is checked for a
/// row here, and a long one only once it is fetched.
async fn candidates(
    db: &mut Connection<'_>,
    query: i64,
    only: Only,
    (after, up_to): (i64, i64),
    limit: usize,
) -> Result<Vec<(i64, usize)>, Error> {
    let sql = Sql::same(
        "SELECT ordinal, bytes FROM dispatch_results
        WHERE query_seq = $1 AND ordinal > $2 AND ordinal <= $3 AND failed = $4
            AND (failed = 1 OR bytes > 256 OR (bytes > 2 AND body LIKE '%{%'))
        ORDER BY ordinal LIMIT $5",
    );
    let select = sql.bind(query).bind(after).bind(up_to).bind(i64::from(only == Only::Failed));
    db.all(select.bind(limit), |row| Ok((row.get("ordinal")?, row.get::<u64>("bytes")? as usize)))
        .await
}

async fn maybe_contested(
    db: &mut Connection<'_>,
    query: i64,
    (after, up_to): (i64, i64),
) -> Result<Vec<NodeId>, Error> {
    let sql = Sql::same(
        "SELECT node_id FROM dispatch_results
        WHERE query_seq = $1 AND ordinal > $2 AND ordinal <= $3
            AND node_id IN (SELECT id FROM dispatch_nodes WHERE rapid_enrollments >= $4)",
    );
    let select = sql.bind(query).bind(after).bind(up_to).bind(registry::CONTESTED_AFTER as i64);
    db.all(select, |row| row.get("node_id")).await
}

async fn fetch(
    db: &mut Connection<'_>,
    query: i64,
    ordinals: Vec<i64>,
) -> Result<Vec<Stored>, Error> {
    let sql = Sql {
        postgres: "SELECT ordinal, node_id, answered_at, failed, body FROM dispatch_results
            WHERE query_seq = $1 AND ordinal = ANY($2) ORDER BY ordinal",
        sqlite: "SELECT ordinal, node_id, answered_at, failed, body
            FROM dispatch_results INDEXED BY sqlite_autoindex_dispatch_results_1
            WHERE query_seq = $1 AND ordinal IN (SELECT value FROM json_each($2)) ORDER BY ordinal",
    };
    db.all(sql.bind(query).bind(List::Ints(ordinals)), |row| {
        let body: String = row.get("body")?;
        let outcome = if row.get("failed")? {
            Outcome::from_error(serde_json::from_str::<String>(&body).map_err(Error::database)?)
        } else {
            Outcome::from_rows(body)?
        };
        let (ordinal, node) = (row.get("ordinal")?, row.get("node_id")?);
        Ok(Stored { ordinal, node, answered_at: row.get("answered_at")?, outcome })
    })
    .await
}
