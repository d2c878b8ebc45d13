//! The words that stand beside ids, and the guard on a count of nodes.

use dispatch_tests::ScratchDatabase;
use reqwest::Method;
use serde_json::{Value, json};

use super::{assert_has, last_entry};
use crate::harness::{Server, send};

dispatch_tests::on_both_databases!(a_count_is_held_to_and_ids_are_named);

async fn a_count_is_held_to_and_ids_are_named(database: ScratchDatabase) {
    let server = Server::start(&["--plain-http", "--database", database.url()]).await;
    for name in ["vault", "till"] {
        server.enroll(name).await;
    }
    server.tag("till", "shops").await;
    let post = async |path: &str, mut body: Value, count: u64| {
        body["expect_nodes"] = count.into();
        send(server.api(Method::POST, path).header("idempotency-key", path).json(&body)).await
    };
    let first = server.create(json!({"query": "SELECT 'first'", "host_list": ["ID:1"]})).await;
    let query = json!({"query": "SELECT 1", "host_list": ["id:1"]});
    for (path, body) in [
        ("/queries", query.clone()),
        (&format!("/queries/{first}/rerun"), json!({})),
        ("/tags", json!({"add": ["safe"], "host_list": ["id:1"]})),
        ("/carves", json!({"path": "/etc/shadow", "host_list": ["id:1"]})),
    ] {
        let (status, reply) = post(path, body.clone(), 2).await;
        assert_eq!((status, &reply["nodes"]), (409, &json!(1)), "{path}: {reply}");
        let (status, reply) = post(path, body, 1).await;
        assert!(status < 300, "{path}: {reply}");
    }
    assert_eq!(post("/queries", query, 2).await.1["replayed"], true);
    assert_eq!(server.list("/queries").await.len(), 4);

    let names = json!({"1": "vault.example"});
    assert_eq!(server.get(&format!("/queries/{first}")).await["node_names"], names);
    let carve = server.list("/carves").await.remove(0);
    let target = json!({"host_list": ["id:1"]});
    assert_has(&carve, json!({"target": target, "token_name": "server:1", "node_names": names}));
    let carve = format!("/carves/{}", carve["id"].as_str().unwrap());
    assert_eq!(send(server.api(Method::DELETE, &carve)).await.0, 204);
    assert_eq!(last_entry(&server).await["about"]["file"], "/etc/shadow");
    server.get(&format!("/queries/{first}/results")).await;
    assert_eq!(last_entry(&server).await["about"], json!({"sql": "SELECT 'first'", "file": null}));
    assert_eq!(send(server.api(Method::DELETE, "/nodes/1")).await.0, 204);
    assert_eq!(last_entry(&server).await["node_names"], names);
    assert_eq!(server.get("/nodes/1?include_removed=true").await["removed"], true);

    // A team learns nothing by putting another's ids in its requests.
    let team = json!({"name": "shops", "role": "admin", "tag_list": ["shops"]});
    let (_, team) = send(server.api(Method::POST, "/tokens").json(&team)).await;
    let get = |path: &str| send(server.api_as(team["token"].as_str().unwrap(), Method::GET, path));
    assert_eq!(get(&format!("{carve}/nodes/1/archive")).await.0, 404);
    assert_eq!(get("/nodes/1?include_removed=true").await.0, 404);
    let entry = get("/audit").await.1["items"][0].take();
    assert_eq!(entry["action"], "get_archive");
    assert_eq!([entry.get("about"), entry.get("node_names")], [None, None]);
}
