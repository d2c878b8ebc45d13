//! Storing results: many to a commit, in the same few statements however many there are.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use dispatch_merge::{Merger, RoundTrip};

use super::{
    database::{Connection, Database, merging, overloaded},
    operations::{
        links::Link,
        queries::{Locked, OpenQuery, Tally},
        results::{Body, NewResult},
    },
};
use crate::{Error, NodeId, Outcome, QueryId, Reported};

pub(super) struct Report {
    node: NodeId,
    query: QueryId,
    body: Body,
}

impl Report {
    pub(super) fn new(node: NodeId, query: QueryId, outcome: Outcome) -> Self {
        Self { node, query, body: Body::of(outcome) }
    }
}

/// Results go through two queues, so that a query which another transaction has locked holds up no
/// result of any other.
#[derive(Clone)]
pub(super) struct Reports {
    prompt: Merger<StoreUnlocked>,
    patient: Merger<StoreResults>,
}

impl Reports {
    pub(super) fn new(db: &Arc<Database>, merge_limit: usize) -> Self {
        // Results for one query take turns at its row, so a second lane would only wait.
        let limits = merging(1, merge_limit);
        Self {
            prompt: Merger::new(StoreUnlocked(Arc::clone(db)), limits),
            patient: Merger::new(StoreResults(Arc::clone(db)), limits),
        }
    }

    pub(super) async fn call(&self, report: Report) -> Result<Reported, Error> {
        match self.prompt.call(report).await? {
            Attempt::Done(reported) => Ok(reported),
            Attempt::Busy(report) => self.patient.call(report).await,
        }
    }
}

enum Attempt {
    Done(Reported),
    Busy(Report),
}

/// Stores the results whose queries it can lock at once, and hands the others back.
struct StoreUnlocked(Arc<Database>);

impl RoundTrip for StoreUnlocked {
    type Request = Report;
    type Reply = Attempt;
    type Error = Error;

    async fn run(&self, reports: Vec<Report>) -> Result<Vec<Attempt>, Error> {
        let mut transaction = self.0.begin().await?;
        let Locked { open, busy } = transaction.try_lock_open_queries(&queries(&reports)).await?;
        let mut attempts = Vec::new();
        let mut unlocked = Vec::new();
        for report in reports {
            if busy.contains(&report.query) {
                attempts.push(Some(Attempt::Busy(report)));
            } else {
                attempts.push(None);
                unlocked.push(report);
            }
        }
        let reported = store_locked(&mut transaction, open, unlocked).await?;
        transaction.commit().await?;
        let mut done = reported.into_iter().map(Attempt::Done);
        Ok(attempts.into_iter().filter_map(|busy| busy.or_else(|| done.next())).collect())
    }

    fn overloaded(&self) -> Error {
        overloaded()
    }

    fn weight(report: &Report) -> usize {
        StoreResults::weight(report)
    }
}

/// Stores results, and waits for the locks of their queries.
struct StoreResults(Arc<Database>);

impl RoundTrip for StoreResults {
    type Request = Report;
    type Reply = Reported;
    type Error = Error;

    async fn run(&self, reports: Vec<Report>) -> Result<Vec<Reported>, Error> {
        let mut transaction = self.0.begin().await?;
        let reported = store(&mut transaction, reports).await?;
        transaction.commit().await.map(|()| reported)
    }

    fn overloaded(&self) -> Error {
        overloaded()
    }

    /// At the default limit, a commit takes no more results once it holds 8 MB.
    fn weight(report: &Report) -> usize {
        1 + report.body.json.len() / 8_192
    }
}

/// Records a failure for each query that waits for one of these nodes.
pub(crate) async fn fail_queries_of_removed(
    transaction: &mut Connection<'_>,
    nodes: &[NodeId],
) -> Result<(), Error> {
    if nodes.is_empty() {
        return Ok(());
    }
    let waiting = transaction.queries_waiting_for(nodes).await?;
    if waiting.is_empty() {
        return Ok(());
    }
    let fail =
        |(node, query)| Report::new(node, query, Outcome::from_error("the node was removed"));
    store(transaction, waiting.into_iter().map(fail).collect()).await.map(drop)
}

/// Returns what became of each report, in order.
async fn store(
    transaction: &mut Connection<'_>,
    reports: Vec<Report>,
) -> Result<Vec<Reported>, Error> {
    let open = transaction.lock_open_queries(&queries(&reports)).await?;
    store_locked(transaction, open, reports).await
}

fn queries(reports: &[Report]) -> Vec<QueryId> {
    let mut ids: Vec<_> = reports.iter().map(|report| report.query).collect();
    ids.sort_unstable();
    ids.dedup();
    ids
}

async fn store_locked(
    transaction: &mut Connection<'_>,
    open: Vec<OpenQuery>,
    reports: Vec<Report>,
) -> Result<Vec<Reported>, Error> {
    let mut reported = vec![Reported::NotPending; reports.len()];
    let open: HashMap<_, _> = open.into_iter().map(|query| (query.id, query)).collect();
    if open.is_empty() {
        return Ok(reported);
    }

    // Deleting the link is what entitles a result to be stored, and it can happen only once.
    let link =
        |report: &Report| Some(Link { node: report.node, query: open.get(&report.query)?.seq });
    let links: Vec<_> = reports.iter().filter_map(link).collect();
    let mut taken: HashSet<_> = transaction.take_links(&links).await?.into_iter().collect();
    if taken.is_empty() {
        return Ok(reported);
    }

    let mut results = Vec::new();
    let mut tallies = BTreeMap::new();
    for (report, reported) in reports.into_iter().zip(&mut reported) {
        let Some(link) = link(&report).filter(|link| taken.remove(link)) else { continue };
        let seq = link.query;
        let tally = tallies.entry(seq).or_insert(Tally { seq, succeeded: 0, failed: 0 });
        if report.body.failed {
            tally.failed += 1;
        } else {
            tally.succeeded += 1;
        }
        let ordinal = open[&report.query].answered + tally.succeeded + tally.failed;
        results.push(NewResult { link, ordinal, body: report.body });
        *reported = Reported::Stored;
    }
    transaction.insert_results(results).await?;
    // Counting as results come keeps the cost of one independent of the number of targets.
    transaction.count_results(&tallies.into_values().collect::<Vec<_>>()).await?;
    Ok(reported)
}
