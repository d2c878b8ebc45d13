//! Carves stop when they are told to, say what they lack, and leave nothing behind.

use std::{fs, path::Path, process::Command};

use dispatch_tests::{ScratchDatabase, eventually};
use reqwest::{Method, header::USER_AGENT};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{counts, first_archive, nodes, rows, serve};
use crate::harness::{Agent, Server, Upload, send};

dispatch_tests::on_both_databases!(uploads_stop_with_a_cancel_a_removal_or_a_delete);

async fn uploads_stop_with_a_cancel_a_removal_or_a_delete(database: ScratchDatabase) {
    let server = serve(&database, &["--carve-storage-mib", "1"]).await;
    let agents = [server.enroll("a").await, server.enroll("b").await, server.enroll("c").await];
    let [whole, halfway, promised] = &agents;
    let change = async |method, path: String| send(server.api(method, &path)).await;
    let has_cause = |node: &Value, cause| node["error"].as_str().unwrap().contains(cause);

    for way in ["queries", "carves", "delete", "remove"] {
        // Every node has answered, so the carve's query is complete.
        let id = server.carve_all().await;
        let upload = Upload::new(way, 400_000, 200_000);
        for agent in &agents {
            agent.schedule(&server, &id, way).await;
        }
        upload.send(&server, whole).await;
        let session = upload.start(&server, halfway).await.unwrap();
        server.send_block(&upload.block(&session, 0)).await.unwrap();

        let delete = || change(Method::DELETE, format!("/carves/{id}"));
        match way {
            "delete" => assert_eq!(delete().await.0, 204),
            "remove" => {
                for name in ["b", "c"] {
                    assert_eq!(change(Method::DELETE, server.node_path(name).await).await.0, 204);
                }
            }
            _ => assert_eq!(change(Method::POST, format!("/{way}/{id}/cancel")).await.0, 200),
        }
        assert!(server.send_block(&upload.block(&session, 1)).await.is_err(), "{way}");
        assert!(upload.start(&server, promised).await.is_err(), "{way}");
        if way != "delete" {
            let (status, cause) =
                if way == "remove" { ("completed", "removed") } else { ("cancelled", "cancelled") };
            assert_eq!(counts(&server, &id).await, json!([status, 0, 0, 1, 0, 2]));
            let nodes = nodes(&server, &id).await;
            assert!(has_cause(&nodes[1], cause) && has_cause(&nodes[2], cause), "{nodes:?}");
            assert_eq!(nodes[0]["sha256"], hex::encode(Sha256::digest(&upload.bytes)));
            assert!(first_archive(&server, &id).await == upload.bytes);
            // The next round needs the room.
            assert_eq!(delete().await.0, 204);
        }
        assert_eq!(delete().await.0, 404);
        for table in ["carves", "carve_targets", "uploads", "upload_pieces"] {
            assert_eq!(rows(&database, table).await, 0, "{table} after {way}");
        }
    }
    assert!(server.log().contains("it has been cancelled or has ended"));
}

/// Whether the database's file, or one beside it, has this text.
fn holds(database: &ScratchDatabase, text: &str) -> bool {
    let file = Path::new(database.url().split_once("://").unwrap().1);
    let files = [file.to_owned(), format!("{}-wal", file.display()).into()];
    files
        .iter()
        .any(|file| memchr::memmem::find(&fs::read(file).unwrap(), text.as_bytes()).is_some())
}

#[tokio::test]
async fn sqlite_keeps_no_byte_of_an_archive_that_is_deleted_or_past_its_retention() {
    let database = ScratchDatabase::sqlite();
    let server = serve(&database, &[]).await;
    let agent = server.enroll("a").await;
    // Their blocks are mixed, so that they share pages.
    let mut carves = Vec::new();
    for (secret, block_size) in
        [("first secret", 700), ("second secret", 5_000), ("third secret", 900)]
    {
        let bytes = secret.bytes().cycle().take(30 * block_size).collect();
        let upload = Upload { guid: block_size.to_string(), bytes, block_size };
        let id = server.carve_all().await;
        agent.schedule(&server, &id, &upload.guid).await;
        carves.push((id, secret, upload.start(&server, &agent).await.unwrap(), upload));
    }
    for number in 0..30 {
        for (_, _, session, upload) in &carves {
            server.send_block(&upload.block(session, number)).await.unwrap();
        }
    }
    for (id, secret, ..) in &carves[..2] {
        assert!(holds(&database, secret));
        assert_eq!(send(server.api(Method::DELETE, &format!("/carves/{id}"))).await.0, 204);
        assert!(!holds(&database, secret), "{secret}");
    }
    let (id, secret, _, upload) = &carves[2];
    assert!(first_archive(&server, id).await == upload.bytes);
    let _clearing = serve(&database, &["--retention", "1s"]).await;
    eventually("retention to erase the last", async || !holds(&database, secret)).await;
}

#[tokio::test]
async fn a_node_names_what_it_left_out_and_why_it_failed() {
    let server = Server::start(&["--plain-http"]).await;
    let agent = server.enroll("a").await;
    let glob = async |agent: &Agent, rows: Value| {
        let request = json!({"path": "/d/**", "glob": true, "all": true});
        let (_, carve) = send(server.api(Method::POST, "/carves").json(&request)).await;
        let id = carve["id"].as_str().unwrap().to_owned();
        agent.answer(&server, &id, rows).await;
        id
    };

    // The agent promises three files, and can read two.
    let long = format!("d/{}", "é".repeat(100));
    let copies = server.folder().join("osquery_carve_g");
    fs::create_dir_all(copies.join("d")).unwrap();
    for name in ["d/.a", &long] {
        fs::write(copies.join(name), "text").unwrap();
    }
    let mut tar = Command::new("tar");
    let tar =
        tar.args(["--format=pax", "-cPf", "-"]).args([copies.join("d/.a"), copies.join(&long)]);
    let upload =
        Upload { guid: "g".into(), bytes: tar.output().unwrap().stdout, block_size: 4_000 };
    let rows = json!([
        {"carve_guid": "g", "path": format!("/d/.a,/d/locked,/{long}")},
        {"status": "NAME", "path": "/d/a,b"},
        {"status": "LEFT_OUT", "number": "2"},
    ]);
    let id = glob(&agent, rows).await;
    upload.send(&server, &agent).await;
    let node = nodes(&server, &id).await.remove(0);
    let left_out = super::column(node["left_out"].as_array().unwrap(), "path");
    assert_eq!(left_out, ["/d/a,b", "/d/locked"]);
    assert_eq!((&node["state"], &node["left_out_count"]), (&json!("done"), &json!(3)));
    assert_eq!(server.get(&format!("/carves/{id}")).await["incomplete"], 1);
    let get = crate::command::run(server.folder(), &["carve", "get", &id]).await;
    get.exited(4).said("a.example left out /d/locked: the agent could not read");

    // An agent whose disk fills up while it packs sends what it has, as if that were all.
    fs::write(copies.join("d/large"), [b'x'; 20_000]).unwrap();
    let mut tar = Command::new("tar");
    let tar = tar.args(["--format=pax", "-cPf", "-"]).arg(copies.join("d/large"));
    let tar = tar.output().unwrap().stdout;
    // One stored block of zstd, which is the last.
    let block = (tar.len() << 3 | 1).to_le_bytes();
    let zstd = [b"\x28\xb5\x2f\xfd\x00\x48", &block[..3], &tar].concat();
    let cases = [(&tar[..], 0), (&tar[..10_000], 1), (&zstd[..], 0), (&zstd[..10_000], 1)];
    for (number, (bytes, left_out)) in cases.into_iter().enumerate() {
        for (path, is_glob) in [("/d/large", false), ("/d/l*", true)] {
            let request = json!({"path": path, "glob": is_glob, "all": true});
            let (_, carve) = send(server.api(Method::POST, "/carves").json(&request)).await;
            let id = carve["id"].as_str().unwrap();
            let guid = format!("{number}-{is_glob}");
            agent.answer(&server, id, json!([{"carve_guid": guid, "path": "/d/large"}])).await;
            Upload { guid, bytes: bytes.into(), block_size: 30_000 }.send(&server, &agent).await;
            let node = nodes(&server, id).await.remove(0);
            assert!(node["state"] == "done" && node["left_out_count"] == left_out, "{node}");
        }
    }

    let id = glob(&agent, json!([{"carve_guid": "h", "path": "/d/only"}])).await;
    Upload { guid: "h".into(), bytes: vec![0; 1_024], block_size: 4_000 }
        .send(&server, &agent)
        .await;
    let node = nodes(&server, &id).await.remove(0);
    assert!(node["state"] == "failed" && node["left_out"][0]["path"] == "/d/only", "{node}");

    for (status, cause) in
        [("TOO_LARGE", "--max-carve-mib"), ("TOO_OLD", "5.21.0"), ("CLOSED", "may not look")]
    {
        let id = glob(&agent, json!([{"status": status, "number": "9"}])).await;
        let get = crate::command::run(server.folder(), &["carve", "get", &id]).await;
        get.exited(4).said("a.example failed: ").said(cause);
    }

    // Only an old agent goes on past a block that has failed.
    for (version, state) in [("5.21.0", "failed"), ("5.22.0", "uploading")] {
        let id = glob(&agent, json!([{"carve_guid": version}])).await;
        let upload = Upload::new(version, 3_000, 1_000);
        let start = server.request(Method::POST, "/osquery/carve/start");
        let start = start.header(USER_AGENT, format!("osquery/{version}"));
        let (_, reply) = send(start.body(agent.signed(upload.announcement()))).await;
        for number in [0, 2] {
            let block = upload.block(reply["session_id"].as_str().unwrap(), number);
            server.send_block(&block).await.unwrap();
        }
        let node = nodes(&server, &id).await.remove(0);
        assert_eq!(node["state"], state);
        assert_eq!(node["error"].to_string().contains("skipped a block"), state == "failed");
    }

    for sql in ["SELECT * FROM carves WHERE carve = 1 AND path = '/a'", "SELECT CARVE('/a')"] {
        let create = server.api(Method::POST, "/queries").json(&json!({"query": sql, "all": true}));
        let (status, refusal) = send(create).await;
        assert!(status == 400 && refusal["error"].to_string().contains("carve run"), "{refusal}");
    }
}
