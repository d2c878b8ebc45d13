//! The part of the migrations that SQL cannot do: mending the rows that earlier versions left.
//!
//! Each step may be repeated, so a crash only means that the next start does it again, and many
//! instances may do it at once.

use super::{
    database::{Database, Purpose},
    operations::mending::{Described, Summarized},
    report::fail_queries_of_removed,
};
use crate::{Error, details::Details, names::better_name};

const NODES_AT_A_TIME: usize = 200;

pub(super) async fn mend(db: &Database) -> Result<(), Error> {
    summarize_details(db).await?;
    finish_removals(db).await?;
    let mut transaction = db.begin().await?;
    transaction.mark_mended().await?;
    transaction.commit().await
}

/// They took no names from a node's details, and 0.1 stored `localhost` even when those had a
/// better one.
async fn summarize_details(db: &Database) -> Result<(), Error> {
    let mut after = 0;
    loop {
        let mut transaction = db.begin().await?;
        transaction.lock_key_state().await?;
        let nodes = transaction.nodes_without_summary(after, NODES_AT_A_TIME).await?;
        let Some(last) = nodes.last() else { return transaction.commit().await };
        after = last.node.get();
        let nodes: Vec<_> = nodes.into_iter().map(summarized).collect();
        transaction.write_summaries(&nodes).await?;
        transaction.commit().await?;
    }
}

fn summarized(stored: Described) -> Summarized {
    let hostname = better_name(&stored.hostname, &stored.details).unwrap_or(stored.hostname);
    let summary = Details::parse(&stored.details).summary(&stored.host_identifier, &hostname);
    Summarized { node: stored.node, hostname, summary }
}

/// 0.1 could leave a query waiting for a node that had been removed.
async fn finish_removals(db: &Database) -> Result<(), Error> {
    let removed = db.connection(Purpose::Read).await?.removed_but_awaited().await?;
    for nodes in removed.chunks(NODES_AT_A_TIME) {
        let mut transaction = db.begin().await?;
        fail_queries_of_removed(&mut transaction, nodes).await?;
        transaction.commit().await?;
    }
    Ok(())
}
