//! Carves, as agents and the API see them.

mod evidence;
mod faults;
mod limits;
mod turns;

use dispatch_tests::{ScratchDatabase, eventually};
use futures_util::future::join_all;
use reqwest::{Method, Response};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::column;
use crate::harness::{Server, Upload, send};

dispatch_tests::on_both_databases_and_pgbouncer!(
    an_archive_comes_back_whole_whichever_instance_takes_each_part,
    retention_deletes_a_carve_and_frees_its_room,
);

mod states {
    use super::*;

    dispatch_tests::on_both_databases!(each_node_ends_in_a_state_that_says_what_happened);

    async fn each_node_ends_in_a_state_that_says_what_happened(database: ScratchDatabase) {
        let server = serve(&database, &[]).await;
        let mut agents = Vec::new();
        for number in 0..8 {
            agents.push(server.enroll(&format!("node-{number}")).await);
        }
        let id = server.carve_all().await;
        agents[0].answer(&server, &id, json!([])).await;
        agents[1].answer(&server, &id, json!([{"carve_guid": "", "status": "DISABLED"}])).await;
        let error = json!({"statuses": {&id: 1}, "messages": {&id: "no such table\0"}});
        agents[2].write(&server, error).await;
        agents[3].answer(&server, &id, json!([{"carve_guid": 7}])).await;
        let zstd = b"\x28\xb5\x2f\xfd\x00\x48\x4d\x00\x00\x10\x00\x00\x01\x00\xfb\x2b\x80\x05";
        for (agent, bytes) in [(&agents[4], vec![0; 1_024]), (&agents[5], zstd.to_vec())] {
            agent.schedule(&server, &id, "g").await;
            Upload { guid: "g".into(), bytes, block_size: 8_192 }.send(&server, agent).await;
        }
        send(server.api(Method::DELETE, &server.node_path("node-6").await)).await;
        assert_eq!(counts(&server, &id).await, json!(["running", 1, 0, 0, 1, 6]));
        send(server.api(Method::POST, &format!("/queries/{id}/cancel"))).await;

        let nodes = server.list(&format!("/carves/{id}/nodes?limit=3")).await;
        assert_eq!(
            (&nodes[0]["state"], &nodes[0]["error"]),
            (&json!("no_such_file"), &json!(null))
        );
        let causes = [
            "carver is off",
            "no such table",
            "names no",
            "empty",
            "empty",
            "removed",
            "cancelled",
        ];
        assert_eq!(nodes.len(), 8);
        for (node, cause) in nodes[1..].iter().zip(causes) {
            assert_eq!(node["state"], "failed");
            assert!(node["error"].as_str().unwrap().contains(cause), "{node}");
            assert_eq!(archive(&server, &id, &node["node_id"]).await.status(), 404);
        }
        assert_eq!(counts(&server, &id).await, json!(["cancelled", 0, 0, 0, 1, 7]));
    }
}

async fn serve(database: &ScratchDatabase, flags: &[&str]) -> Server {
    Server::start(&[&["--plain-http", "--database", database.url()], flags].concat()).await
}

/// A carve's status, and its counts of waiting, uploading, done, no such file and failed.
async fn counts(server: &Server, id: &str) -> Value {
    let carve = server.get(&format!("/carves/{id}")).await;
    let fields = ["status", "waiting", "uploading", "done", "no_such_file", "failed"];
    fields.map(|field| carve[field].clone()).into_iter().collect()
}

async fn nodes(server: &Server, id: &str) -> Vec<Value> {
    server.list(&format!("/carves/{id}/nodes")).await
}

async fn archive(server: &Server, id: &str, node: &Value) -> Response {
    server.api(Method::GET, &format!("/carves/{id}/nodes/{node}/archive")).send().await.unwrap()
}

/// The archive of a carve's first node.
async fn first_archive(server: &Server, id: &str) -> Vec<u8> {
    let reply = archive(server, id, &nodes(server, id).await[0]["node_id"]).await;
    reply.error_for_status().unwrap().bytes().await.unwrap().into()
}

async fn rows(database: &ScratchDatabase, table: &str) -> i64 {
    database.number(&format!("SELECT count(*) FROM dispatch_{table}")).await
}

async fn an_archive_comes_back_whole_whichever_instance_takes_each_part(database: ScratchDatabase) {
    let (one, other) = tokio::join!(serve(&database, &[]), serve(&database, &[]));
    let agent = one.enroll("a").await;
    assert!(agent.offered(&one).await.is_empty());
    let id = one.carve_all().await;
    assert_eq!(agent.offered(&one).await, [&*id]);
    assert_eq!(counts(&other, &id).await, json!(["running", 1, 0, 0, 0, 0]));

    // The start comes twice, and before the answer.
    let upload = Upload::new("g", 1_100_001, 400_000);
    let session = upload.start(&other, &agent).await.unwrap();
    assert_eq!(upload.start(&one, &agent).await.unwrap(), session);
    let [first, second, last] = [0, 1, 2].map(|number| upload.block(&session, number));
    one.send_block(&last).await.unwrap();
    agent.schedule(&one, &id, "g").await;
    for taken in join_all([&one, &other, &one].map(|server| server.send_block(&first))).await {
        taken.unwrap();
    }
    let node = nodes(&other, &id).await.remove(0);
    let progress = json!([node["hostname"], node["state"], node["received"], node["size"]]);
    assert_eq!(progress, json!(["a.example", "uploading", 700_001, 1_100_001]));
    assert_eq!(counts(&one, &id).await, json!(["running", 0, 1, 0, 0, 0]));
    assert_eq!(archive(&one, &id, &node["node_id"]).await.status(), 404);

    other.send_block(&second).await.unwrap();
    let reply = archive(&one, &id, &node["node_id"]).await;
    assert_eq!(reply.headers()["content-type"], "application/x-tar");
    assert_eq!(reply.content_length(), Some(1_100_001));
    assert!(reply.bytes().await.unwrap() == upload.bytes);
    // An archive that a release without hashes stored gets one too.
    for _ in 0..2 {
        let sha256 = hex::encode(Sha256::digest(&upload.bytes));
        eventually("the hash", async || nodes(&one, &id).await[0]["sha256"] == sha256).await;
        database.execute("UPDATE dispatch_uploads SET sha256 = NULL").await;
    }
    assert_eq!(counts(&other, &id).await, json!(["completed", 0, 0, 1, 0, 0]));

    // A late copy of a block is taken, and changes nothing.
    one.send_block(&Upload::new("h", 400_000, 400_000).block(&session, 0)).await.unwrap();
    assert!(first_archive(&other, &id).await == upload.bytes);
    let newer = other.carve_all().await;
    assert_eq!(column(&one.list("/carves?limit=1").await, "id"), [newer, id]);
    assert!(!(one.log() + &other.log()).contains(&session));
}

async fn retention_deletes_a_carve_and_frees_its_room(database: ScratchDatabase) {
    let server = serve(&database, &["--retention", "1s", "--carve-storage-mib", "1"]).await;
    let agent = server.enroll("a").await;
    let (id, unanswered) = (server.carve_all().await, server.carve_all().await);
    // Nobody reads the carve, and the node has another that it does not answer.
    Upload::new("g", 900_000, 300_000).send(&server, &agent).await;
    agent.schedule(&server, &id, "g").await;
    eventually("the upload to go", async || rows(&database, "uploads").await == 0).await;
    for (table, left) in [("upload_pieces", 0), ("carve_targets", 1), ("carves", 1)] {
        assert_eq!(rows(&database, table).await, left, "{table}");
    }
    assert_eq!(send(server.api(Method::GET, &format!("/carves/{id}"))).await.0, 404);
    agent.schedule(&server, &unanswered, "h").await;
    Upload::new("h", 900_000, 300_000).start(&server, &agent).await.unwrap();
    assert!(!server.log().contains("cannot clear away"));
}

/// The answer is stored but unread when the upload starts, and clearing away comes first.
#[tokio::test]
async fn an_upload_is_kept_though_nobody_watches_its_carve() {
    let database = ScratchDatabase::sqlite();
    let server = serve(&database, &[]).await;
    let (agent, _asleep) = (server.enroll("a").await, server.enroll("b").await);
    let (id, upload) = (server.carve_all().await, Upload::new("g", 2_000, 1_000));
    agent.schedule(&server, &id, "g").await;
    upload.send(&server, &agent).await;
    let clearing = serve(&database, &["--retention", "1s"]).await;
    let kept =
        async || database.number("SELECT count(*) FROM dispatch_uploads WHERE kept = 1").await;
    eventually("a round of clearing away", async || kept().await == 1).await;
    assert!(first_archive(&server, &id).await == upload.bytes);
    assert_eq!(clearing.metric("dispatch_carve_bytes").await, 2_000.0);
    let blocks = r#"dispatch_agent_requests_total{route="carve_block",outcome="ok"}"#;
    assert_eq!(server.metric(blocks).await, 2.0);
}

#[tokio::test]
async fn only_an_upload_that_the_nodes_own_answer_names_is_kept() {
    let database = ScratchDatabase::sqlite();
    let server = serve(&database, &[]).await;
    let (agent, other) = (server.enroll("a").await, server.enroll("b").await);
    let [wanted, again] = ["wanted", "again"].map(|guid| Upload::new(guid, 2_000, 2_000));
    assert!(wanted.start(&server, &agent).await.is_err());
    let (id, outsider) = (server.carve_all().await, server.enroll("c").await);
    assert!(wanted.start(&server, &outsider).await.is_err());
    let keyless = server.osquery("carve/start", wanted.announcement().to_string()).await;
    assert_eq!(keyless, super::node_invalid());

    // The query ran twice, and another node uploads under this one's guid.
    again.send(&server, &agent).await;
    Upload { guid: "wanted".into(), ..Upload::new("forged", 2_000, 2_000) }
        .send(&server, &other)
        .await;
    agent.schedule(&server, &id, "wanted").await;
    agent.schedule(&server, &id, "again").await;
    assert!(Upload::new("third", 10, 10).start(&server, &agent).await.is_err());
    assert_eq!(counts(&server, &id).await, json!(["running", 2, 0, 0, 0, 0]));
    assert!(server.send_block(&wanted.block("guessed", 0)).await.is_err());
    wanted.send(&server, &agent).await;

    // A node that does not answer cannot go on starting uploads.
    for (guid, is_taken) in [("2", true), ("3", true), ("4", true), ("5", false)] {
        assert_eq!(Upload::new(guid, 10, 10).start(&server, &other).await.is_ok(), is_taken);
    }
    let _clearing = serve(&database, &["--retention", "1s"]).await;
    eventually("the second run to go", async || rows(&database, "uploads").await == 5).await;
    assert_eq!(rows(&database, "upload_pieces").await, 2);
    assert!(first_archive(&server, &id).await == wanted.bytes);
}
