//! A create begins and stalls, and a later one tries to overtake it. If the first then showed up
//! behind a revision that a catch-up had passed, no catch-up would ever invalidate its target.
//!
//! SQLite has one writer at a time, so only PostgreSQL can do this.

use std::slice;

use dispatch_cache_moka::MokaCache;
use dispatch_cache_null::NullCache;
use dispatch_histories::{checker::History, instance::Instance};
use dispatch_queries::NodeId;
use dispatch_tests::{ScratchDatabase, eventually};
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tokio::task::JoinHandle;

use crate::workload::{Workload, without_sweeps};

/// A reader whose markers only its catch-up deletes, and a create that is stalled.
struct Stalled {
    reader: Instance,
    writer: Instance,
    workload: Workload,
    gate: PgConnection,
    target: NodeId,
    first: JoinHandle<()>,
}

impl Stalled {
    /// Stalls a create just after it has inserted into `table`.
    async fn after_insert_into(table: &str) -> Self {
        let (url, history) =
            (ScratchDatabase::postgres().url().to_owned(), History::new(without_sweeps()));
        let reader = Instance::on_database(&history, "moka", MokaCache::new(), &url).await;
        let writer = Instance::on_database(&history, "none", NullCache, &url).await;
        let workload = Workload::start(&history, slice::from_ref(&reader)).await;
        let target = workload.warm_node().await;

        let mut gate = PgConnection::connect(&url).await.unwrap();
        let close_gate = format!(
            "CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0 AS $$
            BEGIN
                PERFORM pg_advisory_xact_lock(1) FROM dispatch_links WHERE node_id = {target};
                RETURN NULL;
            END $$;
            CREATE TRIGGER stall AFTER INSERT ON {table} EXECUTE FUNCTION stall();
            SELECT pg_advisory_lock(1)"
        );
        sqlx::raw_sql(AssertSqlSafe(close_gate)).execute(&mut gate).await.unwrap();
        let first = spawn_create(&writer, target);
        let mut stalled = Self { reader, writer, workload, gate, target, first };
        eventually("the first create to stall", async || stalled.waits_for("advisory").await).await;
        stalled
    }

    async fn waits_for(&mut self, kind_of_lock: &str) -> bool {
        let waits = "SELECT count(*) > 0 FROM pg_stat_activity
            WHERE datname = current_database() AND wait_event = $1";
        sqlx::query_scalar(waits).bind(kind_of_lock).fetch_one(&mut self.gate).await.unwrap()
    }

    async fn release_and_judge(mut self) {
        assert!(!self.first.is_finished());
        self.gate.close().await.unwrap();
        self.first.await.unwrap();
        self.workload.poll(self.target);
        self.workload.finish().await;
    }
}

fn spawn_create(writer: &Instance, node: NodeId) -> JoinHandle<()> {
    let writer = writer.clone();
    tokio::spawn(async move { _ = writer.create(&[node]).await.unwrap() })
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn a_create_that_is_overtaken_is_still_caught_up() {
    let stalled = Stalled::after_insert_into("dispatch_links").await;
    // By the time of the second delivery, a catch-up has moved past the first.
    for _ in 0..2 {
        let node = stalled.workload.warm_node().await;
        stalled.writer.create(&[node]).await.unwrap();
        let delivered = async || !stalled.reader.serve(node).await.unwrap().queries.is_empty();
        eventually("a later create to be caught up", delivered).await;
    }
    stalled.release_and_judge().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn a_create_that_has_its_revision_cannot_be_overtaken() {
    let mut stalled = Stalled::after_insert_into("dispatch_batches").await;
    let node = stalled.workload.warm_node().await;
    let second = spawn_create(&stalled.writer, node);
    eventually("a later create to wait or end", async || {
        stalled.waits_for("transactionid").await || second.is_finished()
    })
    .await;
    assert!(!second.is_finished(), "a later revision became visible first");

    stalled.workload.poll(node);
    stalled.release_and_judge().await;
    second.await.unwrap();
}
