//! Storing results, many to a commit.

use std::{
    collections::{HashMap, HashSet},
    mem,
    sync::Arc,
};

use dispatch_cache_core::merge::RoundTrip;

use super::{
    database::{Connection, Database, TIMEOUT, overloaded},
    statement::{Column, Table, sql},
};
use crate::{Error, NodeId, Outcome, QueryId, Reported, outcome::Answer, task::within};

pub(super) struct Report {
    node: NodeId,
    query: QueryId,
    failed: bool,
    body: String,
    reported: Reported,
}

impl Report {
    pub(super) fn new(node: NodeId, query: QueryId, outcome: Outcome) -> Self {
        let (failed, body) = match outcome.0 {
            Answer::Rows(json) => (false, json),
            // As JSON, because PostgreSQL's text cannot hold a NUL.
            Answer::Error(message) => (true, serde_json::Value::from(message).to_string()),
        };
        Self { node, query, failed, body, reported: Reported::NotPending }
    }
}

/// The inverse of [`Report::new`].
pub(super) fn stored_outcome(failed: bool, body: String) -> Result<Outcome, Error> {
    Ok(Outcome(if failed {
        Answer::Error(serde_json::from_str(&body).map_err(Error::database)?)
    } else {
        Answer::Rows(body)
    }))
}

pub(super) struct StoreResults(pub(super) Arc<Database>);

impl RoundTrip for StoreResults {
    type Request = Report;
    type Reply = Reported;
    type Error = Error;

    async fn run(&self, mut reports: Vec<Report>) -> Result<Vec<Reported>, Error> {
        within(TIMEOUT, store(&self.0, &mut reports)).await?;
        Ok(reports.iter().map(|report| report.reported).collect())
    }

    fn overloaded(&self) -> Error {
        overloaded()
    }

    /// At the default limit, a commit takes no more results once it holds 8 MB.
    fn weight(report: &Report) -> usize {
        1 + report.body.len() / 8_192
    }
}

async fn store(db: &Database, reports: &mut [Report]) -> Result<(), Error> {
    let mut by_query = HashMap::<QueryId, Vec<&mut Report>>::new();
    for report in reports {
        by_query.entry(report.query).or_default().push(report);
    }
    let mut transaction = db.begin().await?;
    // Whoever changes a query's links holds its row. Taking them in order rules out deadlock.
    let lock = sql!(
        "SELECT id, seq, succeeded + failed FROM dispatch_queries
        WHERE id IN $1 AND cancelled = 0 AND expires_at > {now} ORDER BY seq {lock}",
        by_query.keys().map(QueryId::to_string).collect::<Vec<_>>(),
    );
    for mut row in transaction.fetch(lock).await? {
        let reports = by_query.remove(&row.get()?).unwrap_or_default();
        store_for_query(&mut transaction, row.get()?, row.get()?, reports).await?;
    }
    transaction.commit().await
}

async fn store_for_query(
    transaction: &mut Connection<'_>,
    seq: i64,
    answered: i64,
    mut reports: Vec<&mut Report>,
) -> Result<(), Error> {
    // Deleting the link is what entitles a result to be stored, and it can happen only once.
    let claim = sql!(
        "DELETE FROM dispatch_links WHERE node_id IN $1 AND query_seq = $2 RETURNING node_id",
        reports.iter().map(|report| report.node.get()).collect::<Vec<_>>(),
        seq,
    );
    let mut claimed: HashSet<NodeId> = transaction.column(claim).await?.into_iter().collect();
    reports.retain(|report| claimed.remove(&report.node));
    if reports.is_empty() {
        return Ok(());
    }

    let ints = |of: fn(&Report) -> i64| Column::Ints(reports.iter().map(|r| of(r)).collect());
    let mut results = Table(vec![
        ("ordinal", Column::Ints((answered + 1..).take(reports.len()).collect())),
        ("node_id", ints(|report| report.node.get())),
        ("failed", ints(|report| report.failed.into())),
        ("bytes", ints(|report| report.body.len() as i64)),
    ]);
    let bodies = reports.iter_mut().map(|report| mem::take(&mut report.body));
    results.0.push(("body", Column::Texts(bodies.collect())));
    let insert = sql!(
        "INSERT INTO dispatch_results (query_seq, ordinal, node_id, answered_at, failed, bytes, body)
        SELECT $1, ordinal, node_id, {now}, failed, bytes, body FROM $2",
        seq,
        results,
    );
    transaction.execute(insert).await?;

    // Counting as results come keeps the cost of one independent of the number of targets.
    let failed = reports.iter().filter(|report| report.failed).count();
    let count = sql!(
        "UPDATE dispatch_queries SET succeeded = succeeded + $2, failed = failed + $3,
            ends_at = CASE WHEN expected = $4 THEN {now} ELSE ends_at END,
            settled = CASE WHEN expected = $4 THEN 1 ELSE 0 END
        WHERE seq = $1",
        seq,
        reports.len() - failed,
        failed,
        answered + reports.len() as i64,
    );
    transaction.execute(count).await?;
    reports.into_iter().for_each(|report| report.reported = Reported::Stored);
    Ok(())
}
