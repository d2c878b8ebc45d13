//! Enrolling, removing and targeting nodes.

mod details;
mod search;
mod secret_tags;
mod tags;
mod unseen;

use dispatch_tests::{ScratchDatabase, eventually};
use reqwest::Method;
use serde_json::json;
use sqlx::{Connection, PgConnection};

use super::{column, node_invalid, outcome, progress, raw::Raw, results};
use crate::harness::{Server, on_both_databases, send};

on_both_databases!(
    enrolling_again_keeps_the_id_tags_and_pending_work,
    clones_stay_one_node_and_show_as_contested,
    a_removed_node_keeps_its_results,
    a_node_must_match_every_list,
);

async fn enrolling_again_keeps_the_id_tags_and_pending_work(server: Server) {
    let old = server.enroll("a").await;
    let path = server.node_path("a").await;
    server.tag("a", "web").await;
    let id = server.ask_all().await;

    let new = server.enroll("a").await;
    assert_eq!(old.read(&server).await, node_invalid());
    let write = old.signed(json!({"queries": {&id: []}}));
    assert_eq!(server.osquery("write", write).await, node_invalid());
    assert_eq!(new.offered(&server).await, [&*id]);
    assert_eq!(server.node_path("a").await, path);
    let node = server.get(&path).await;
    assert_eq!((&node["tags"], &node["contested"]), (&json!(["web"]), &json!(false)));
}

async fn clones_stay_one_node_and_show_as_contested(server: Server) {
    let mut clones = [server.enroll("cloned").await, server.enroll("cloned").await];
    let id = server.ask_all().await;
    // Each finds that the other has ended its key, and enrols again.
    for turn in (0..2).cycle().take(10) {
        assert_eq!(clones[turn].read(&server).await, node_invalid());
        clones[turn] = server.enroll("cloned").await;
        clones[turn].answer(&server, &id, json!([])).await;
    }

    let nodes = server.list("/nodes").await;
    assert_eq!(column(&nodes, "enrollments"), [12]);
    assert_eq!(column(&nodes, "contested"), [true]);
    assert_eq!(progress(&server, &id).await, json!(["completed", 1, 1, 0]));
}

async fn a_removed_node_keeps_its_results(server: Server) {
    let agent = server.enroll("a").await;
    let (answered, unanswered) = (server.ask_all().await, server.ask_all().await);
    agent.answer(&server, &answered, json!([{"n": "1"}])).await;

    let path = server.node_path("a").await;
    assert_eq!(send(server.api(Method::DELETE, &path)).await.0, 204);
    assert_eq!(agent.read(&server).await, node_invalid());
    assert_eq!(send(server.api(Method::GET, &path)).await.0, 404);
    assert_eq!(column(&results(&server, &answered).await, "hostname"), ["a.example"]);
    assert_eq!(outcome(&server, &unanswered).await, "the node was removed");
}

async fn a_node_must_match_every_list(server: Server) {
    for (host, mask) in [("a", json!("9")), ("b", json!("21")), ("c", json!(2)), ("d", json!("37"))]
    {
        server.enroll_with(json!({"host_identifier": host, "platform_type": mask})).await;
    }
    let platforms = column(&server.list("/nodes?limit=3").await, "platform");
    assert_eq!(platforms, ["linux", "darwin", "windows", "freebsd"]);
    for (host, tag) in [("a", "web"), ("b", "Web"), ("c", "a%2Fb"), ("d", "web")] {
        server.tag(host, tag).await;
    }
    let untag = format!("{}/tags/web", server.node_path("d").await);
    assert_eq!(send(server.api(Method::DELETE, &untag)).await.0, 204);

    for (mut request, expected) in [
        (json!({"all": true}), vec!["a", "b", "c", "d"]),
        (json!({"tag_list": ["web", "a/b"]}), vec!["a", "b", "c"]),
        (json!({"tag_list": ["web"], "platform_list": ["darwin", "windows"]}), vec!["b"]),
        (json!({"all": false, "host_list": [" D "]}), vec!["d"]),
    ] {
        request["query"] = "SELECT 1".into();
        let id = server.create(request).await;
        let pending = server.list(&format!("/queries/{id}/pending?limit=2")).await;
        assert_eq!(column(&pending, "host_identifier"), expected);
    }
}

#[tokio::test]
async fn a_refused_enrolment_has_no_key_and_adds_no_node() {
    let server = Server::start(&[]).await;
    for secret in [json!("wrong"), json!(""), json!(null), json!(1), server.api_token().into()] {
        let request = json!({"enroll_secret": secret, "host_identifier": "a"});
        assert_eq!(server.osquery("enroll", request.to_string()).await, node_invalid());
    }
    let deep = (0..32).fold(json!({}), |inner, _| json!({"a": inner}));
    for (mut request, cause) in [
        (json!({"host_identifier": " "}), "host_identifier is empty"),
        (json!({"host_identifier": "a", "host_details": deep}), "nested more than 32 deep"),
    ] {
        request["enroll_secret"] = server.enroll_secret().into();
        let (status, reply) = server.osquery("enroll", request.to_string()).await;
        assert!(status == 400 && reply["error"].as_str().unwrap().contains(cause), "{reply}");
    }
    assert!(server.list("/nodes").await.is_empty());
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn a_removal_finishes_after_its_client_hangs_up() {
    let database = ScratchDatabase::postgres();
    let server = Server::start(&["--plain-http", "--database", database.url()]).await;
    let agent = server.enroll("a").await;
    let (id, path) = (server.ask_all().await, server.node_path("a").await);
    // The removal gets as far as failing the node's query, and waits there.
    let mut other = PgConnection::connect(database.url()).await.unwrap();
    let mut lock = other.begin().await.unwrap();
    sqlx::raw_sql("SELECT FROM dispatch_queries FOR UPDATE").execute(&mut *lock).await.unwrap();

    let (mut client, token) = (Raw::connect(&server).await, server.api_token());
    client
        .send(&format!("DELETE /api/v1{path} HTTP/1.1\r\nauthorization: Bearer {token}\r\n\r\n"))
        .await;
    let waiting = "SELECT count(*) FROM pg_stat_activity
        WHERE datname = current_database() AND wait_event_type = 'Lock'";
    eventually("the removal to wait", async || database.number(waiting).await > 0).await;
    drop(client);
    let open = r#"dispatch_open_connections{listener="main"}"#;
    eventually("the server to drop the request", async || server.metric(open).await == 0.0).await;
    lock.rollback().await.unwrap();

    let completed = async || progress(&server, &id).await == json!(["completed", 1, 0, 1]);
    eventually("the removal to finish", completed).await;
    assert_eq!(outcome(&server, &id).await, "the node was removed");
    assert_eq!(agent.read(&server).await, node_invalid());
}

#[tokio::test]
async fn retention_deletes_a_removed_node() {
    let database = ScratchDatabase::sqlite();
    let server = Server::start(&["--database", database.url(), "--retention", "1s"]).await;
    server.enroll("removed").await;
    let kept = server.enroll("kept").await;
    assert_eq!(send(server.api(Method::DELETE, &server.node_path("removed").await)).await.0, 204);
    let left = "SELECT count(*) FROM dispatch_nodes WHERE host_identifier = 'removed'";
    eventually("retention", async || database.number(left).await == 0).await;
    assert!(kept.offered(&server).await.is_empty());
}
