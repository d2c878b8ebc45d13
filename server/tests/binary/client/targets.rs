//! Dry runs, finer targets, hunts, running again, and creates that are sent more than once.

use dispatch_tests::{ScratchDatabase, eventually};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::beside;
use crate::{
    command::{Finished, run, start},
    harness::Server,
    scripted::Scripted,
};

#[tokio::test]
async fn a_dry_run_sends_nothing_and_ends_as_the_real_one_would() {
    let database = ScratchDatabase::sqlite();
    let server = Server::start(&["--database", database.url()]).await;
    for (node, tags) in [("a", &["web", "prod"][..]), ("b", &["web"]), ("c", &[])] {
        server.enroll(node).await;
        for tag in tags {
            server.tag(node, tag).await;
        }
    }
    database.execute("UPDATE dispatch_nodes SET last_seen = 1 WHERE id = 3").await;

    let mut created = 0;
    for (flags, status, count, said) in [
        ("--all-tags web --all-tags prod", 0, "1 node", ""),
        ("--all --not-tags prod", 0, "2 nodes", ""),
        ("--not-tag prod --not-tag web", 0, "1 node", ""),
        ("--tag web --not-tags prdo", 5, "2 nodes", r#""prod"), so it leaves none out"#),
        ("--all --seen-within 1h", 0, "2 nodes", "--seen-within left out 1 node."),
        ("--host c --seen-within 1h", 1, "", "only 1 node not seen"),
        ("--host a --host d", 1, "", r#"no node has the host "d""#),
        ("--all --all-tags web", 2, "", "cannot be used with"),
        ("--seen-within 1h", 2, "", "--all|--host"),
    ] {
        let dry = beside(&server, &format!("query run SQL {flags} --dry-run")).await;
        dry.exited(status).said(count).said(said);
        assert_eq!(server.list("/queries").await.len(), created);
        beside(&server, &format!("query run SQL {flags}"))
            .await
            .exited(status)
            .said(count)
            .said(said);
        created += usize::from(matches!(status, 0 | 5));
    }

    let table = beside(&server, "query run SQL --tag prod --dry-run --wait").await.exited(0).stdout;
    assert!(table.contains("a.example") && !table.contains("b.example"), "{table}");
    let json = beside(&server, "query run SQL --all --dry-run --format jsonl").await;
    assert_eq!(json.exited(0).json()[0]["count"], 3);
}

#[tokio::test]
async fn a_hunt_prints_its_hits_and_still_counts_every_node() {
    let server = Server::start(&[]).await;
    let [a, b, c] = [server.enroll("a").await, server.enroll("b").await, server.enroll("c").await];
    let nodes = |finished: Finished| -> Value {
        finished.json().iter().map(|result| result["node_id"].clone()).collect()
    };
    let hunt = "query run SQL --all --only rows --format jsonl --idempotency-key k --wait";
    let waiting = start(server.folder(), &hunt.split(' ').collect::<Vec<_>>());
    eventually("the query", async || !a.offered(&server).await.is_empty()).await;
    let id = a.offered(&server).await.remove(0);
    a.answer(&server, &id, json!([{"n": "1"}])).await;
    waiting.prints("a.example").await;
    b.write(&server, json!({"statuses": {&id: 1}, "messages": {&id: "no such table"}})).await;

    let failed = beside(&server, &format!("query results {id} --only failed --format jsonl")).await;
    let counts = "2 of 3 nodes answered, 1 with an error.\nNo answer from node 3";
    assert_eq!(nodes(failed.exited(3).said(counts)), json!([2]));
    let again = beside(&server, &format!("query rerun {id} --on failed,unanswered")).await;
    let again = again.exited(0).said("waiting for 2 nodes").said("1 node will run both").stdout;
    assert_eq!(b.offered(&server).await, [again.trim()]);

    c.answer(&server, &id, json!([])).await;
    let counts = "Showing 1 node with rows.\n3 of 3 nodes answered, 1 with an error.";
    assert_eq!(nodes(waiting.finish().await.exited(4).said(counts)), json!([1]));
    let repeated = beside(&server, hunt).await.exited(4).said(&format!("{id} had already been"));
    assert_eq!(nodes(repeated), json!([1]));

    for (arguments, status, said) in [
        (&*format!("rerun {id} --on unanswered"), 1, "has no unanswered target"),
        ("run OTHER --all --idempotency-key k", 1, "came with another request"),
        ("run SQL --all --idempotency-key é", 2, "printable ASCII"),
        ("run SQL --all --only rows", 2, "--wait"),
    ] {
        beside(&server, &format!("query {arguments}")).await.exited(status).said(said);
    }
    assert_eq!(server.list("/queries").await.len(), 2);
}

#[tokio::test]
async fn a_create_that_may_have_acted_is_sent_again_under_the_same_key() {
    let query = json!({"id": "00000000-0000-0000-0000-000000000001", "query": "SQL",
        "status": "running", "created_at": "", "expires_at": "", "expected": 1, "succeeded": 0,
        "standing": false, "reruns": [], "answered": 0,
        "failed": 0});
    let created = (201, &*query.to_string());
    let down = (503, r#"{"error": "it is down"}"#);
    let proxy = (502, "Bad Gateway");
    let revoked = (401, r#"{"error": "wrong token"}"#);

    for (replies, status, said) in [
        (&[down, proxy, created][..], 0, "it is down; trying again"),
        (&[down, revoked], 1, "repeat the command with --idempotency-key"),
        (&[created], 0, "waiting for 1 node"),
        (&[revoked], 1, "wrong token"),
    ] {
        let server = Scripted::start(replies).await;
        let arguments = ["query", "run", "SQL", "--all", "--url", &server.url, "--api-token", "t"];
        run(TempDir::new().unwrap().path(), &arguments).await.exited(status).said(said);
        let keys = server.headers("idempotency-key");
        assert_eq!(keys.len(), replies.len(), "{replies:?}");
        assert!(keys.iter().all(|key| key.len() == 36 && *key == keys[0]), "{keys:?}");
    }
}
