//! What a carve may not do.

use dispatch_tests::ScratchDatabase;
use reqwest::Method;
use serde_json::json;

use super::{first_archive, nodes, rows, serve};
use crate::harness::{Upload, send};

#[tokio::test]
async fn an_upload_past_a_limit_is_refused_at_its_start_and_its_node_shows_why() {
    let flags = ["--max-carve-mib", "8", "--carve-storage-mib", "10", "--max-buffer-mib", "8"];
    let database = ScratchDatabase::sqlite();
    let server = serve(&database, &flags).await;
    let agent = server.enroll("a").await;
    const MIB: u64 = 1 << 20;
    for (size, block_size, block_count, cause) in [
        (8 * MIB + 1, MIB, 9, Some("--max-carve-mib")),
        (i64::MAX as u64, 1, 1, Some("--max-carve-mib")),
        (8 * MIB, 4 * MIB, 2, Some("--carver_block_size is")),
        (8 * MIB, 1, 8 * MIB, Some("raise --carver_block_size")),
        (10, 3, 3, Some("do not make")),
        (10, 0, 1, Some("do not make")),
        (0, 10, 0, Some("empty")),
        (8 * MIB, MIB, 8, None),
        (2 * MIB + 1, MIB, 3, Some("--carve-storage-mib leaves 2097152")),
        (2 * MIB, 100 * MIB, 1, None),
    ] {
        let id = server.carve_all().await;
        agent.schedule(&server, &id, &id).await;
        let start = json!({
            "carve_id": id, "carve_size": size, "block_size": block_size, "block_count": block_count,
        });
        let (_, reply) = server.osquery("carve/start", agent.signed(start)).await;
        let node = nodes(&server, &id).await.remove(0);
        assert_eq!(reply["session_id"].is_string(), cause.is_none(), "{reply}");
        assert_eq!(node["state"], if cause.is_some() { "failed" } else { "uploading" });
        assert!(node["error"].to_string().contains(cause.unwrap_or("null")), "{node}");
    }
}

#[tokio::test]
async fn a_block_that_does_not_fit_its_upload_is_never_acknowledged() {
    let database = ScratchDatabase::sqlite();
    let server = serve(&database, &["--max-buffer-mib", "8"]).await;
    let (agent, upload) = (server.enroll("a").await, Upload::new("g", 6, 3));
    let id = server.carve_all().await;
    agent.schedule(&server, &id, "g").await;
    let session = upload.start(&server, &agent).await.unwrap();
    for (field, value, cause) in [
        ("block_id", json!(2), "no block 2"),
        ("block_id", json!(i64::MAX), "no block"),
        ("block_id", json!(-1), "whole number"),
        ("data", json!("AAAAAA=="), "has 4 bytes"),
        ("data", json!(""), "has 0 bytes"),
        ("data", json!("!!!!"), "base64"),
        ("data", json!("A".repeat(6 << 20)), "--max-buffer-mib"),
        ("session_id", json!(null), "session_id"),
    ] {
        let mut block = upload.block(&session, 0);
        block[field] = value;
        let refusal = server.send_block(&block).await.unwrap_err();
        assert!(refusal.contains(cause), "{refusal}");
    }
    assert!(server.send_block(&json!([])).await.is_err());
    assert_eq!(rows(&database, "upload_pieces").await, 0);
    upload.send(&server, &agent).await;
    assert_eq!(first_archive(&server, &id).await, upload.bytes);
}

#[tokio::test]
async fn a_carve_that_cannot_be_made_is_refused_with_its_cause() {
    let database = ScratchDatabase::sqlite();
    let server = serve(&database, &[]).await;
    server.enroll("a").await;
    let create = async |request| send(server.api(Method::POST, "/carves").json(&request)).await;
    for (request, status) in [
        (json!({"path": "/a"}), 400),
        (json!({"path": "/a,/b", "all": true}), 400),
        (json!({"path": "/a", "all": true, "query": "SELECT 1"}), 400),
        (json!({"path": "/a", "all": true, "expires_in": 0}), 400),
        (json!({"path": "/a", "tag_list": ["web"]}), 422),
    ] {
        assert_eq!(create(request).await.0, status);
    }
    assert_eq!(send(server.api(Method::GET, "/carves?limit=0")).await.0, 400);
    assert_eq!(rows(&database, "queries").await, 0);

    let fill = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 999)
        INSERT INTO dispatch_carves (id, path, is_glob, created_at, expires_at, expected)
        SELECT i, '/a', 0, 0, 0, 1 FROM n";
    database.execute(fill).await;
    let (_, last) = create(json!({"path": "/*", "all": true})).await;
    assert!(last["warnings"][0].as_str().unwrap().contains("only in a glob"));
    let (_, refusal) = create(json!({"path": "/a", "all": true})).await;
    assert!(refusal["error"].as_str().unwrap().contains("1000 carves are running"));
}
