//! The part of the third migration that SQL cannot do: mending the rows that version 0.1 left.
//!
//! Each step may be repeated, so a crash only means that the next start does it again, and many
//! instances may do it at once.

use super::{
    database::{Database, Purpose},
    report::fail_queries_of_removed,
};
use crate::{
    Error,
    names::{PLACEHOLDERS, better_name, fold},
};

const NODES_AT_A_TIME: usize = 100;

pub(super) async fn mend(db: &Database) -> Result<(), Error> {
    rename_placeholders(db).await?;
    finish_removals(db).await?;
    let mut transaction = db.begin().await?;
    transaction.mark_mended().await?;
    transaction.commit().await
}

/// It stored `localhost` and the like, even when the node's details had a better name.
async fn rename_placeholders(db: &Database) -> Result<(), Error> {
    let mut connection = db.connection(Purpose::Read).await?;
    let nodes = connection.nodes_with_placeholders(&PLACEHOLDERS).await?;
    drop(connection);

    for nodes in nodes.chunks(NODES_AT_A_TIME) {
        let mut transaction = db.begin().await?;
        transaction.lock_key_state().await?;
        for stored in transaction.hostnames_and_details(nodes).await? {
            if let Some(name) = better_name(&stored.hostname, &stored.details) {
                transaction.rename_node(stored.node, &name, &fold(&name)).await?;
            }
        }
        transaction.commit().await?;
    }
    Ok(())
}

/// It could leave a query waiting for a node that had been removed.
async fn finish_removals(db: &Database) -> Result<(), Error> {
    let removed = db.connection(Purpose::Read).await?.removed_but_awaited().await?;
    for nodes in removed.chunks(NODES_AT_A_TIME) {
        let mut transaction = db.begin().await?;
        fail_queries_of_removed(&mut transaction, nodes).await?;
        transaction.commit().await?;
    }
    Ok(())
}
