//! A carve reaches only as many nodes at a time as can upload together.

use dispatch_tests::{ScratchDatabase, eventually};
use futures_util::future::join_all;
use serde_json::json;

use super::{nodes, serve};
use crate::harness::Upload;

dispatch_tests::on_both_databases!(nodes_take_turns_over_all_instances);

async fn nodes_take_turns_over_all_instances(database: ScratchDatabase) {
    // There is room for two nodes whose weight is not known, or nineteen light ones.
    let flags = ["--max-carve-uploads", "19"];
    let patient = [&flags[..], &["--carve-timeout", "2h"]].concat();
    let (one, other) = tokio::join!(serve(&database, &patient), serve(&database, &flags));
    let agents = join_all((0..22).map(async |name| one.enroll(&format!("{name}")).await)).await;
    let id = one.carve_all().await;
    let query = one.ask_all().await;
    let has_turn = async |index: usize| agents[index].offered(&one).await.contains(&id);
    assert!(has_turn(0).await && has_turn(1).await && !has_turn(2).await);
    eventually("the other instance to offer only the query", async || {
        let offered = agents[2].offered(&other).await;
        assert!(!offered.contains(&id));
        offered == [&*query]
    })
    .await;
    agents[2].answer(&one, &query, json!([])).await;
    // Nor does a query wait that is too long to be loaded together with the carve.
    let sql = format!("SELECT '{}'", "x".repeat(300_000));
    let long = one.create(json!({"query": sql, "host_list": ["2"]})).await;
    assert_eq!(agents[2].offered(&one).await, [&*long]);
    agents[2].answer(&one, &long, json!([])).await;
    assert_eq!(agents[2].read(&one).await.1, json!({"queries": {}}));
    // A reply may be lost, so a turn is given again.
    assert!(has_turn(0).await);

    // A node that has no file gives its turn up, and a small file makes room for more.
    agents[0].answer(&one, &id, json!([])).await;
    agents[1].answer(&one, &id, json!([{"carve_guid": "g", "number": "2000"}])).await;
    assert_eq!(nodes(&other, &id).await.len(), 22);
    let far_off =
        "SELECT count(*) FROM dispatch_carve_targets WHERE deadline - offered_at > 3600000
        AND state = 'scheduled'";
    assert_eq!(database.number(far_off).await, 1, "the timeout is that of the agents' instance");
    eventually("a third turn", async || has_turn(2).await).await;
    let turns = join_all((3..22).map(has_turn)).await;
    assert_eq!(turns.iter().filter(|&&has| has).count(), 17);
    let waiting = 3 + turns.iter().position(|has| !has).unwrap();

    // Another carve gets past the full window, but not to a node that is uploading.
    let upload = Upload::new("g", 2_000, 1_000);
    let session = upload.start(&other, &agents[1]).await.unwrap();
    let second = one.carve_all().await;
    assert!(!agents[1].offered(&one).await.contains(&second));
    assert!(agents[0].offered(&one).await.contains(&second));
    agents[0].answer(&one, &second, json!([])).await;
    for number in 0..2 {
        other.send_block(&upload.block(&session, number)).await.unwrap();
    }
    eventually("the finished upload's turn", async || has_turn(waiting).await).await;
    agents[waiting].answer(&one, &second, json!([])).await;
    eventually("its next carve", async || agents[1].offered(&one).await.contains(&second)).await;

    // Nodes that take their turns and do nothing lose them.
    database.execute("UPDATE dispatch_carve_targets SET offered_at = 1 WHERE offered_at > 0").await;
    let last = 3 + turns.iter().rposition(|has| !has).unwrap();
    eventually("the last turn", async || has_turn(last).await).await;
}
