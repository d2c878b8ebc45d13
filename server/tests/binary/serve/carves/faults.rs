//! Carves when a node or the database lets them down.

use dispatch_tests::{ScratchDatabase, eventually};
use reqwest::Method;
use serde_json::json;

use super::{archive, counts, first_archive, nodes, rows, serve};
use crate::harness::{Upload, send};

dispatch_tests::on_both_databases!(
    what_could_not_be_stored_is_retried_and_leaves_no_part_behind,
    no_node_is_waited_for_for_ever,
);

async fn what_could_not_be_stored_is_retried_and_leaves_no_part_behind(database: ScratchDatabase) {
    let server = serve(&database, &[]).await;
    let agent = server.enroll("a").await;
    let rename = async |from: &str, to: &str| {
        database.execute(&format!("ALTER TABLE {from} RENAME TO {to}")).await;
    };

    // The last write of a create fails.
    rename("dispatch_batches", "hidden").await;
    let request = json!({"path": "/a", "all": true});
    assert_eq!(send(server.api(Method::POST, "/carves").json(&request)).await.0, 503);
    rename("hidden", "dispatch_batches").await;
    assert_eq!((rows(&database, "carves").await, rows(&database, "queries").await), (0, 0));

    let (id, upload) = (server.carve_all().await, Upload::new("g", 800_000, 800_000));
    agent.schedule(&server, &id, "g").await;
    rename("dispatch_uploads", "hidden").await;
    let start = server.request(Method::POST, "/osquery/carve/start");
    let reply = start.body(agent.signed(upload.announcement())).send().await.unwrap();
    assert!(reply.text().await.unwrap().starts_with("error: the database"));
    rename("hidden", "dispatch_uploads").await;

    let block = upload.block(&upload.start(&server, &agent).await.unwrap(), 0);
    rename("dispatch_upload_pieces", "hidden").await;
    assert!(server.send_block(&block).await.unwrap_err().contains("database"));
    rename("hidden", "dispatch_upload_pieces").await;
    server.send_block(&block).await.unwrap();
    assert!(first_archive(&server, &id).await == upload.bytes);

    // A download that loses its end does not look whole.
    database.execute("DELETE FROM dispatch_upload_pieces WHERE start > 700000").await;
    let reply = archive(&server, &id, &nodes(&server, &id).await[0]["node_id"]).await;
    assert_eq!(reply.status(), 200);
    assert!(reply.bytes().await.is_err());
}

async fn no_node_is_waited_for_for_ever(database: ScratchDatabase) {
    let server = serve(&database, &[]).await;
    let (agent, idle) = (server.enroll("a").await, server.enroll("idle").await);
    let (first, second) = (server.carve_all().await, server.carve_all().await);
    for (carve, guid) in [(&first, "g"), (&second, "h")] {
        agent.schedule(&server, carve, guid).await;
        idle.schedule(&server, carve, guid).await;
        assert_eq!(counts(&server, carve).await, json!(["running", 2, 0, 0, 0, 0]));
    }
    let upload = Upload::new("g", 3_000, 1_000);
    let session = upload.start(&server, &agent).await.unwrap();
    server.send_block(&upload.block(&session, 0)).await.unwrap();
    let pass_time = async |table: &str| {
        database.execute(&format!("UPDATE {table} SET deadline = deadline - 600001")).await;
    };

    // A node that is busy with one upload may keep the next waiting.
    pass_time("dispatch_carve_targets").await;
    assert_eq!(counts(&server, &first).await, json!(["running", 0, 1, 0, 0, 1]));
    assert_eq!(counts(&server, &second).await, json!(["running", 1, 0, 0, 0, 1]));
    pass_time("dispatch_uploads").await;
    assert!(server.send_block(&upload.block(&session, 1)).await.is_err());
    let cause = async |carve| nodes(&server, carve).await[0]["error"].to_string();
    assert!(cause(&first).await.contains("stalled after 1000 of 3000 bytes"));
    assert!(cause(&second).await.contains("began no upload"));

    // Nor can blocks that trickle in keep a carve going.
    let endless = server.carve_all().await;
    agent.schedule(&server, &endless, "i").await;
    Upload::new("i", 10, 1).start(&server, &agent).await.unwrap();
    database.execute("UPDATE dispatch_carves SET expires_at = 1").await;
    assert!(cause(&endless).await.contains("stalled"));
}

#[tokio::test]
async fn the_timeout_and_the_expiry_end_a_carve_by_the_clock() {
    let database = ScratchDatabase::sqlite();
    let server = serve(&database, &["--carve-timeout", "1s"]).await;
    let agent = server.enroll("a").await;
    let scheduled = server.carve_all().await;
    agent.schedule(&server, &scheduled, "g").await;
    let request = json!({"path": "/a", "all": true, "expires_in": 1});
    let (_, unanswered) = send(server.api(Method::POST, "/carves").json(&request)).await;
    for (id, cause) in [(&*scheduled, "no upload"), (unanswered["id"].as_str().unwrap(), "expired")]
    {
        eventually(cause, async || {
            nodes(&server, id).await[0]["error"].to_string().contains(cause)
        })
        .await;
    }
}
