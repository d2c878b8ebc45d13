//! A create with an `Idempotency-Key` makes one query, wherever and however often it is sent.

use dispatch_tests::{ScratchDatabase, on_both_databases};
use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::{Server, send};

on_both_databases! {
    two_instances_make_one_query_and_both_deliver_it,
    a_key_stands_for_one_request_for_a_day,
}

/// Its cache is its own, and repair is too far off to make up for a missing invalidation.
async fn instance(database: &ScratchDatabase) -> Server {
    let slow_repair = ["--max-staleness", "1h", "--heal-within", "2h"];
    Server::start(&[&["--plain-http", "--database", database.url()], &slow_repair[..]].concat())
        .await
}

async fn post(server: &Server, path: &str, key: &str, body: &Value) -> (u16, Value) {
    send(server.api(Method::POST, path).header("Idempotency-Key", key).json(body)).await
}

async fn two_instances_make_one_query_and_both_deliver_it(database: ScratchDatabase) {
    let servers = [instance(&database).await, instance(&database).await];
    let (agent, request) = (servers[0].enroll("a").await, json!({"query": "q", "all": true}));

    // To the second, it is as if the first had died between its commit and its invalidation.
    assert!(agent.offered(&servers[1]).await.is_empty());
    let (_, first) = post(&servers[0], "/queries", "k", &request).await;
    assert!(agent.offered(&servers[1]).await.is_empty());
    let (status, again) = post(&servers[1], "/queries", "k", &request).await;
    assert_eq!((status, &again["id"], &again["replayed"]), (201, &first["id"], &json!(true)));
    assert_eq!(json!(agent.offered(&servers[1]).await), json!([first["id"]]));

    for key in ["r1", "r2", "r3"] {
        let racing = (0..8).map(|turn| post(&servers[turn % 2], "/queries", key, &request));
        let replies = join_all(racing).await;
        let is_the_one =
            |(status, query): &(u16, Value)| *status == 201 && query["id"] == replies[0].1["id"];
        assert!(replies.iter().all(is_the_one), "{replies:?}");
        assert_eq!(replies.iter().filter(|(_, query)| query["replayed"].is_null()).count(), 1);
    }
    let carve = json!({"path": "/a", "host_list": ["a"], "name": "INC-7"});
    let racing = (0..8).map(|turn| post(&servers[turn % 2], "/carves", "carve", &carve));
    let replies = join_all(racing).await;
    let [made] = &servers[0].list("/carves").await[..] else { panic!("{replies:?}") };
    assert!(replies.iter().all(|(status, reply)| *status == 201 && reply["id"] == made["id"]));
    assert_eq!(replies.iter().filter(|(_, reply)| reply["replayed"].is_null()).count(), 1);
    assert_eq!((&made["name"], &made["target"]), (&carve["name"], &json!({"host_list": ["a"]})));
    assert_eq!(post(&servers[0], "/carves", "k", &carve).await.0, 422);
    let path = format!("/carves/{}", made["id"].as_str().unwrap());
    send(servers[0].api(Method::DELETE, &path)).await;
    assert_eq!(post(&servers[1], "/carves", "carve", &carve).await.0, 422);

    let rivals = [json!({"query": "x", "all": true}), json!({"query": "y", "all": true})];
    let racing = [0, 1].map(|turn| post(&servers[turn], "/queries", "rivals", &rivals[turn]));
    let mut statuses: Vec<_> = join_all(racing).await.iter().map(|reply| reply.0).collect();
    statuses.sort_unstable();
    assert_eq!((statuses, servers[0].list("/queries").await.len()), (vec![201, 422], 6));
}

async fn a_key_stands_for_one_request_for_a_day(database: ScratchDatabase) {
    let server = instance(&database).await;
    server.enroll("a").await;
    server.tag("a", "web").await;
    let request = json!({"query": "q", "tag_list": ["web", "wbe"]});

    // A create that fails at its last step leaves the key free.
    database.execute("ALTER TABLE dispatch_batches RENAME TO away").await;
    assert_eq!(post(&server, "/queries", "k", &request).await.0, 503);
    database.execute("ALTER TABLE away RENAME TO dispatch_batches").await;
    let (_, mut first) = post(&server, "/queries", "k", &request).await;
    assert_eq!(
        (&first["replayed"], &first["unmatched"][0]["value"]),
        (&json!(null), &json!("wbe"))
    );

    // Neither a crash nor a target that now matches nothing changes the reply.
    send(server.api(Method::DELETE, "/nodes/1/tags/web")).await;
    let server = server.restart().await;
    let reordered = json!({"tag_list": ["web", "wbe"], "query": "q"});
    first["replayed"] = true.into();
    assert_eq!(post(&server, "/queries", r#""k""#, &reordered).await, (201, first.clone()));

    let id = first["id"].as_str().unwrap();
    let (rerun, other) = (format!("/queries/{id}/rerun"), json!({"query": "q", "all": true}));
    for (path, body) in [("/queries", &other), (&rerun, &json!({}))] {
        let (status, refusal) = post(&server, path, "k", body).await;
        assert!(status == 422 && refusal.to_string().contains(id), "{refusal}");
    }
    let (_, second) = post(&server, &rerun, "again", &json!({})).await;
    assert_eq!(post(&server, &rerun, "again", &json!({})).await.1["id"], second["id"]);

    for key in ["", "\"\"", "a\tb", &"k".repeat(256)] {
        assert_eq!(post(&server, "/queries", key, &other).await.0, 400, "{key:?}");
    }
    let create = || server.api(Method::POST, "/queries");
    let twice = create().header("Idempotency-Key", "a").header("Idempotency-Key", "b");
    assert_eq!(send(twice.json(&other)).await.0, 400);
    assert_eq!(server.list("/queries").await.len(), 2);

    database.execute("UPDATE dispatch_queries SET purging = 1").await;
    let (status, refusal) = post(&server, "/queries", "k", &request).await;
    assert!(status == 422 && refusal.to_string().contains("has been deleted"), "{refusal}");

    database
        .execute("UPDATE dispatch_idempotency_keys SET created_at = created_at - 86400000")
        .await;
    assert_eq!(post(&server, "/queries", "k", &other).await.0, 201);
    assert_eq!(database.number("SELECT count(*) FROM dispatch_idempotency_keys").await, 1);

    // A create whose key cannot be kept is refused.
    database.execute("DROP TABLE dispatch_idempotency_keys").await;
    assert_eq!(post(&server, "/queries", "k", &other).await.0, 503);
    assert_eq!(server.list("/queries").await.len(), 1);
}
