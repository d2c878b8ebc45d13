//! The node registry's keys: what checking one costs, and how soon an ended one stops working.

use std::time::Duration;

use dispatch_queries::{Enrolled, Enrollment, ErrorKind, NodeRegistry, SqlStore};
use dispatch_tests::{ScratchDatabase, eventually, on_both_databases_and_pgbouncer};
use futures_util::future::try_join_all;
use tokio::time::sleep;

on_both_databases_and_pgbouncer! {
    a_good_key_costs_no_statement,
    only_the_exact_key_is_accepted,
    a_key_ends_at_once_here_and_within_the_bound_elsewhere,
    ending_one_key_leaves_the_others_in_memory,
    a_restored_database_decides_which_keys_work,
    an_outage_is_an_error_and_never_a_verdict,
    last_seen_is_written_in_batches,
}

const BOUND: Duration = Duration::from_millis(200);
/// Long enough that the registry reads the keys once, when it starts.
const NEVER: Duration = Duration::from_secs(3600);

async fn start(database: &ScratchDatabase, max_staleness: Duration) -> (NodeRegistry, SqlStore) {
    let store = database.store().await;
    let builder = NodeRegistry::builder(store.clone()).last_seen_every(NEVER);
    (builder.max_staleness(max_staleness).start().await.unwrap(), store)
}

/// Enrols nodes through another instance.
async fn enroll(database: &ScratchDatabase, nodes: usize) -> Vec<Enrolled> {
    let (registry, _) = start(database, NEVER).await;
    let enroll = |number: usize| registry.enroll(Enrollment::new(number.to_string()));
    try_join_all((0..nodes).map(enroll)).await.unwrap()
}

async fn accepts(registry: &NodeRegistry, enrolled: &Enrolled) -> bool {
    registry.authenticate(enrolled.key()).await.unwrap() == Some(enrolled.node())
}

/// Waits until the registry accepts a key without a statement.
async fn until_remembered(registry: &NodeRegistry, store: &SqlStore, enrolled: &Enrolled) {
    eventually("the key to be accepted from memory", async || {
        let before = store.statements();
        accepts(registry, enrolled).await && store.statements() == before
    })
    .await;
}

async fn a_good_key_costs_no_statement(database: ScratchDatabase) {
    // More than the follower reads at a time.
    let fleet = enroll(&database, 5_001).await;
    let (registry, store) = start(&database, NEVER).await;
    let before = store.statements();
    for enrolled in &fleet {
        assert!(accepts(&registry, enrolled).await);
    }
    assert_eq!(store.statements(), before);
}

async fn only_the_exact_key_is_accepted(database: ScratchDatabase) {
    let fleet = enroll(&database, 2).await;
    let (registry, store) = start(&database, NEVER).await;
    let (_, secret) = fleet[0].key().split_once('.').unwrap();
    let before = store.statements();
    for malformed in ["", ".", "1", secret, &format!("x.{secret}"), &fleet[0].key()[..33]] {
        assert_eq!(registry.authenticate(malformed).await.unwrap(), None);
    }
    assert_eq!(store.statements(), before);

    let other_nodes = (2..2_000).map(|node| format!("{node}.{secret}"));
    let wrong: Vec<_> = other_nodes.chain([format!("1.{}", "0".repeat(32))]).collect();
    let verdicts = try_join_all(wrong.iter().map(|key| registry.authenticate(key))).await.unwrap();
    assert!(verdicts.iter().all(Option::is_none));
    assert!(store.statements() - before < 100, "a flood of unknown keys shares statements");
}

async fn a_key_ends_at_once_here_and_within_the_bound_elsewhere(database: ScratchDatabase) {
    let fleet = enroll(&database, 2).await;
    let ((here, _), (elsewhere, _)) =
        (start(&database, NEVER).await, start(&database, BOUND).await);
    let again = here.enroll(Enrollment::new("0")).await.unwrap();
    here.remove(fleet[1].node()).await.unwrap();

    assert!(accepts(&here, &again).await && accepts(&elsewhere, &again).await);
    assert!(!accepts(&here, &fleet[0]).await && !accepts(&here, &fleet[1]).await);
    sleep(BOUND).await;
    assert!(!accepts(&elsewhere, &fleet[0]).await && !accepts(&elsewhere, &fleet[1]).await);
}

async fn ending_one_key_leaves_the_others_in_memory(database: ScratchDatabase) {
    let fleet = enroll(&database, 2).await;
    let (registry, store) = start(&database, BOUND).await;
    // A registry that read every key again would lose this one, whose revision it cannot see.
    until_remembered(&registry, &store, &fleet[1]).await;
    database.execute("UPDATE dispatch_nodes SET key_revision = 0 WHERE id = 2").await;

    let again = enroll(&database, 1).await.remove(0);
    until_remembered(&registry, &store, &again).await;
    assert!(!accepts(&registry, &fleet[0]).await);
    until_remembered(&registry, &store, &fleet[1]).await;
}

async fn a_restored_database_decides_which_keys_work(database: ScratchDatabase) {
    let before = enroll(&database, 1).await.remove(0);
    let back_up = "CREATE TABLE nodes AS SELECT * FROM dispatch_nodes;
        CREATE TABLE state AS SELECT * FROM dispatch_key_state";
    database.execute(back_up).await;
    let lost = enroll(&database, 1).await.remove(0);
    let (registry, store) = start(&database, BOUND).await;
    until_remembered(&registry, &store, &lost).await;

    let restore = "BEGIN;
        UPDATE dispatch_nodes SET (key_hash, key_revision) = (SELECT key_hash, key_revision FROM nodes);
        UPDATE dispatch_key_state SET (revision, digest) = (SELECT revision, digest FROM state);
        COMMIT";
    database.execute(restore).await;
    sleep(BOUND).await;
    assert!(!accepts(&registry, &lost).await);
    until_remembered(&registry, &store, &before).await;

    database.execute("UPDATE dispatch_key_state SET digest = 1").await;
    sleep(BOUND).await;
    until_remembered(&registry, &store, &before).await;
}

async fn an_outage_is_an_error_and_never_a_verdict(database: ScratchDatabase) {
    let enrolled = enroll(&database, 1).await.remove(0);
    let (registry, store) = start(&database, BOUND).await;
    database.execute("ALTER TABLE dispatch_nodes RENAME TO away").await;
    sleep(BOUND).await;
    let error = registry.authenticate(enrolled.key()).await.unwrap_err();
    assert_eq!((error.kind(), error.is_transient()), (ErrorKind::Database, false));

    database.execute("ALTER TABLE away RENAME TO dispatch_nodes").await;
    until_remembered(&registry, &store, &enrolled).await;
}

async fn last_seen_is_written_in_batches(database: ScratchDatabase) {
    let fleet = enroll(&database, 50).await;
    let seen = || database.number("SELECT count(*) FROM dispatch_nodes WHERE last_seen > 0");
    database.execute("UPDATE dispatch_nodes SET last_seen = 0").await;
    let (registry, store) = start(&database, NEVER).await;
    for enrolled in &fleet[1..] {
        assert!(accepts(&registry, enrolled).await);
    }
    assert_eq!(seen().await, 0);

    database.execute("ALTER TABLE dispatch_nodes RENAME TO away").await;
    registry.flush().await.unwrap_err();
    database.execute("ALTER TABLE away RENAME TO dispatch_nodes").await;
    let before = store.statements();
    registry.flush().await.unwrap();
    registry.flush().await.unwrap();
    // Behind a pooler, each transaction also brings its settings.
    let one_write = 3 + u64::from(database.has_pooler());
    assert_eq!((seen().await, store.statements() - before), (49, one_write));

    let frequent = NodeRegistry::builder(store).last_seen_every(BOUND).start().await.unwrap();
    assert!(accepts(&frequent, &fleet[0]).await);
    eventually("the next batch", async || seen().await == 50).await;
}
