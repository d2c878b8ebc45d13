//! Creating a query, and adding nodes to one.

use uuid::Uuid;

use super::{
    database::{Connection, Database},
    listing::no_such_query,
    statement::{Table, sql},
};
use crate::{Error, ErrorKind, NewQuery, NodeId, QueryId, validate};

/// Links in one statement. It bounds the size of a message, and not of the transaction.
const LINKS_AT_A_TIME: usize = 50_000;

const INSERT_LINKS: &str = "INSERT INTO dispatch_links (node_id, query_seq, batch_id, expires_at)
    SELECT node_id, $1, $2, $3 FROM $4";

pub(super) async fn query(
    db: &Database,
    query: &NewQuery,
    nodes: &[NodeId],
) -> Result<QueryId, Error> {
    query.validate()?;
    let (id, nodes) = (QueryId::unique(), validate::targets(nodes)?);
    let mut transaction = db.begin().await?;
    let insert = sql!(
        "INSERT INTO dispatch_queries
            (id, created_at, expires_at, ends_at, expected, created_by, sql_text)
        VALUES ($1, {now}, {now} + $2, {now} + $2, $3, $4, $5) RETURNING seq, expires_at",
        id,
        query.lifetime(),
        nodes.len(),
        query.creator(),
        query.sql(),
    );
    let mut row = transaction.one(insert).await?;
    let batch = Batch::new(row.get()?, row.get()?);
    batch.link(&mut transaction, INSERT_LINKS, &nodes).await?;
    batch.commit(transaction).await?;
    Ok(id)
}

pub(super) async fn add_nodes(
    db: &Database,
    id: QueryId,
    nodes: &[NodeId],
) -> Result<usize, Error> {
    let nodes = validate::targets(nodes)?;
    let mut transaction = db.begin().await?;
    let lock = sql!(
        "SELECT seq, expires_at, cancelled, {now} FROM dispatch_queries WHERE id = $1 {lock}",
        id
    );
    let mut row = transaction.first(lock).await?.ok_or_else(|| no_such_query(id))?;
    let batch = Batch::new(row.get()?, row.get()?);
    let (cancelled, now): (bool, i64) = (row.get()?, row.get()?);
    if cancelled || batch.expires_at <= now {
        let how = if cancelled { "was cancelled" } else { "has expired" };
        return Err(Error::new(ErrorKind::QueryEnded, format!("{id} {how}")));
    }

    let insert_new = format!(
        "{INSERT_LINKS} WHERE (SELECT ordinal FROM dispatch_results result
            WHERE result.query_seq = $1 AND result.node_id = given.node_id) IS NULL
        ON CONFLICT DO NOTHING"
    );
    let added = batch.link(&mut transaction, &insert_new, &nodes).await?;
    if added == 0 {
        return transaction.commit().await.map(|()| 0);
    }
    let reopen = sql!(
        "UPDATE dispatch_queries SET expected = expected + $2, ends_at = expires_at, settled = 0
        WHERE seq = $1",
        batch.query_seq,
        added,
    );
    transaction.execute(reopen).await?;
    batch.commit(transaction).await?;
    Ok(added)
}

/// The links of one create or add. They carry its id, because its revision is not known until last.
struct Batch {
    id: i64,
    query_seq: i64,
    expires_at: i64,
}

impl Batch {
    fn new(query_seq: i64, expires_at: i64) -> Self {
        Self { id: Uuid::new_v4().as_u64_pair().1.cast_signed(), query_seq, expires_at }
    }

    async fn link(
        &self,
        transaction: &mut Connection<'_>,
        insert: &str,
        nodes: &[NodeId],
    ) -> Result<usize, Error> {
        let mut linked = 0;
        for nodes in nodes.chunks(LINKS_AT_A_TIME).map(Table::of_nodes) {
            let insert = sql!(insert.to_owned(), self.query_seq, self.id, self.expires_at, nodes);
            linked += transaction.execute(insert).await? as usize;
        }
        Ok(linked)
    }

    async fn commit(self, mut transaction: Connection<'_>) -> Result<(), Error> {
        // The row stays locked until the commit, so revisions become visible in order. Following
        // the clock keeps a restored database from reusing revisions that engines have seen.
        let next = sql!(
            "UPDATE dispatch_state
            SET revision = CASE WHEN revision < {now} * 1000 THEN {now} * 1000 ELSE revision + 1 END
            WHERE id = 1 RETURNING revision"
        );
        let revision: i64 = transaction.one(next).await?.get()?;
        let insert = "INSERT INTO dispatch_batches (id, query_seq, revision) VALUES ($1, $2, $3)";
        transaction.execute(sql!(insert, self.id, self.query_seq, revision)).await?;
        transaction.commit().await
    }
}
