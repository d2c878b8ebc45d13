//! What the tables hold from 0.3 on. It has nodes, tokens and queries of its own, after the others.

use dispatch_tests::eventually;
use reqwest::Method;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{archive, column, states, text};
use crate::harness::{Server, Upload, send};

pub(super) async fn fill(server: &Server) {
    let till = server.enroll("till").await;
    server.enroll("vault").await;
    server.tag("till", "shops").await;
    let admin = server.api_token();
    let team = json!({"name": "shops", "role": "admin", "tag_list": ["shops"]});
    let team = post(server, &admin, "/tokens", team).await;
    let team = text(&team["token"]);
    post(server, team, "/tokens", json!({"name": "clerk", "role": "read"})).await;

    let carve =
        json!({"name": "evidence", "path": "/d/*", "glob": true, "host_list": ["id:6", "vault"]});
    let carve = post(server, &admin, "/carves", carve).await;
    let carve = text(&carve["id"]);
    let rows = json!([{"carve_guid": "hashed", "path": "/d/a,/d/locked"}, {"status": "NAME", "path": "/d/b,c"}]);
    assert_eq!(till.offered(server).await, [carve]);
    till.answer(server, carve, rows).await;
    tar().send(server, &till).await;
    eventually("the archive's hash", async || {
        server.list(&format!("/carves/{carve}/nodes")).await[0]["sha256"].is_string()
    })
    .await;
    post(server, &admin, &format!("/carves/{carve}/cancel"), json!({})).await;

    let hunt = create_hunt(server, team).await;
    let hunt = text(&hunt["id"]);
    till.answer(server, hunt, json!([{"port": "31337"}])).await;
    server.get(&format!("/queries/{hunt}/results")).await;
    post(server, team, &format!("/queries/{hunt}/rerun"), json!({})).await;

    // A later test needs the token, of which the tables keep only a hash.
    let standing =
        json!({"query": "SELECT 2", "created_by": team, "tag_list": ["shops"], "standing": true});
    post(server, &admin, "/queries", standing).await;
}

pub(super) async fn assert_whole(server: &Server, queries: &[Value], trail: &[Value]) {
    let [standing, rerun, hunt, carve] = queries else { panic!("{queries:?}") };
    assert_eq!((&standing["standing"], &standing["status"]), (&json!(true), &json!("running")));
    assert_eq!((&rerun["rerun_of"], &rerun["name"]), (&hunt["id"], &json!("hunt")));
    assert_eq!((&hunt["target"], &hunt["token_name"]), (&json!({"all": true}), &json!("shops")));

    let actions = [
        "create_query",
        "rerun_query",
        "list_results",
        "create_query",
        "cancel_carve",
        "create_carve",
        "create_token",
        "create_token",
        "tag_node",
    ];
    assert_eq!(column(trail, "action"), actions);
    assert_eq!(trail[2]["about"]["sql"], "SELECT port FROM listening_ports");
    assert_eq!(trail[4]["about"]["file"], "/d/*");
    assert_eq!(trail[5]["node_names"], json!({"6": "till.example"}));

    assert_team_is_whole(server, text(&standing["created_by"]), hunt).await;
    assert_carve_is_whole(server, text(&carve["id"])).await;
}

async fn assert_team_is_whole(server: &Server, team: &str, hunt: &Value) {
    let list = async |path, field| {
        let (_, page) = send(server.api_as(team, Method::GET, path)).await;
        column(page["items"].as_array().unwrap(), field)
    };
    assert_eq!(list("/nodes", "host_identifier").await, ["till"]);
    assert_eq!(list("/audit", "action").await, ["rerun_query", "create_query", "create_token"]);
    let made = server.list("/tokens?made_by=shops").await;
    assert_eq!(column(&made, "name"), ["clerk"]);
    assert_eq!(made[0]["tag_list"], json!(["shops"]));

    let again = create_hunt(server, team).await;
    assert_eq!((&again["id"], &again["replayed"]), (&hunt["id"], &json!(true)));
}

async fn assert_carve_is_whole(server: &Server, id: &str) {
    let carve = server.get(&format!("/carves/{id}")).await;
    let shown = ["name", "status", "incomplete", "target"].map(|field| &carve[field]);
    assert_eq!(json!(shown), json!(["evidence", "cancelled", 1, {"host_list": ["id:6", "vault"]}]));
    assert_eq!(states(server, id).await, ["done", "failed"]);

    let till = server.list(&format!("/carves/{id}/nodes")).await.remove(0);
    let bytes = tar().bytes;
    assert_eq!(till["sha256"], hex::encode(Sha256::digest(&bytes)));
    assert_eq!(column(till["left_out"].as_array().unwrap(), "path"), ["/d/b,c", "/d/locked"]);
    assert_eq!(archive(server, id, 6).await, bytes);
}

/// An archive whose one member is the empty file `/d/a`.
fn tar() -> Upload {
    let mut bytes = vec![0; 1_024];
    for (offset, field) in [(0, "/osquery_carve_hashed/d/a"), (124, "0"), (257, "ustar")] {
        bytes[offset..][..field.len()].copy_from_slice(field.as_bytes());
    }
    Upload { guid: "hashed".into(), bytes, block_size: 1_024 }
}

/// Its key is one that another token has used too.
async fn create_hunt(server: &Server, team: &str) -> Value {
    let hunt = json!({"name": "hunt", "query": "SELECT port FROM listening_ports", "all": true});
    let request = server.api_as(team, Method::POST, "/queries").header("Idempotency-Key", "once");
    let (status, query) = send(request.json(&hunt)).await;
    assert_eq!(status, 201, "{query}");
    query
}

async fn post(server: &Server, token: &str, path: &str, body: Value) -> Value {
    let (status, reply) = send(server.api_as(token, Method::POST, path).json(&body)).await;
    assert!(status < 300, "{path}: {reply}");
    reply
}
