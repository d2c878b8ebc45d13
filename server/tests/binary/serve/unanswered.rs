//! A query that a node is given and never answers, as when it kills osqueryd's worker.

use dispatch_tests::{ScratchDatabase, eventually};
use serde_json::json;

use super::{outcome, progress};
use crate::harness::Server;

dispatch_tests::on_both_databases!(it_is_offered_alone_and_then_failed);

async fn it_is_offered_alone_and_then_failed(database: ScratchDatabase) {
    let flags = ["--database", database.url(), "--cache", "none"];
    let servers = [Server::start(&flags).await, Server::start(&flags).await];
    let agent = servers[0].enroll("a").await;
    let innocent = servers[0].ask_all().await;
    let culprit = servers[0].ask_all().await;

    // The first offer is counted as any is. The later ones' time is skipped.
    assert_eq!(agent.offered(&servers[0]).await, [&*innocent, &*culprit]);
    let counted = "SELECT count(*) FROM dispatch_links WHERE offers = 1";
    eventually("the offer to be counted", async || database.number(counted).await == 2).await;
    database.execute("UPDATE dispatch_links SET offers = 2").await;
    assert_eq!(agent.offered(&servers[1]).await, [&*innocent]);
    agent.answer(&servers[1], &innocent, json!([])).await;

    let later = "UPDATE dispatch_links SET offers = 4, lone_offers = 2, first_offered_at = 0";
    database.execute(later).await;
    let new = servers[0].ask_all().await;
    let offer = json!({&culprit: "SELECT 1 WHERE 0", &new: "SELECT 1"});
    assert_eq!(agent.read(&servers[0]).await.1["queries"], offer);
    agent.answer(&servers[0], &culprit, json!([])).await;
    assert_eq!(agent.offered(&servers[1]).await, [&*new]);
    assert_eq!(progress(&servers[1], &culprit).await, json!(["completed", 1, 0, 1]));
    let cause = outcome(&servers[1], &culprit).await.to_string();
    assert!(cause.contains("4 times") && cause.contains("watchdog"), "{cause}");
}

#[tokio::test]
async fn a_write_that_the_server_refuses_does_not_count_against_its_query() {
    let database = ScratchDatabase::sqlite();
    let server = Server::start(&["--database", database.url()]).await;
    let agent = server.enroll("a").await;
    let id = server.ask_all().await;
    database
        .execute(
            "UPDATE dispatch_links
                SET offers = 4, lone_offers = 4, last_offer_size = 1,
                    first_offered_at = 0, last_offered_at = 60000;
            CREATE TRIGGER refuse BEFORE INSERT ON dispatch_results
                BEGIN SELECT RAISE(ABORT, 'not now'); END",
        )
        .await;

    let write = agent.signed(json!({"queries": {&id: []}}));
    assert_eq!(server.osquery("write", write).await.0, 503);
    let counted = "SELECT count(offers) FROM dispatch_links";
    eventually("the node to be excused", async || database.number(counted).await == 0).await;
    assert_eq!(agent.read(&server).await.1["queries"], json!({&id: "SELECT 1"}));
}
