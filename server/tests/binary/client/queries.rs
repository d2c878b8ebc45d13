//! Creating, listing, showing and cancelling.

use std::fs::{self, File};

use serde_json::{Value, json};

use super::beside;
use crate::{
    command::{Running, command, run},
    harness::Server,
};

#[tokio::test]
async fn a_query_goes_to_its_targets_and_is_listed_shown_and_cancelled() {
    let server = Server::start(&[]).await;
    let [a, b, c] = [server.enroll("a").await, server.enroll("b").await, server.enroll("c").await];
    server.tag("a", "web").await;
    server.tag("b", "db").await;
    let first = server.ask_all().await;

    let flags = ["--tag", "web", "--tag", "db", "--platform", "linux", "--expires-in", "1h"];
    let created =
        run(server.folder(), &[&["query", "run", "SELECT 2\nFROM t"], &flags[..]].concat()).await;
    let id = created.exited(0).said("waiting for 2 nodes").stdout.trim().to_owned();
    assert!(b.offered(&server).await.contains(&id) && !c.offered(&server).await.contains(&id));
    a.answer(&server, &id, json!([{"n": "2"}])).await;

    let ids = async |flags: &str| -> Value {
        let listed = beside(&server, &format!("query list --format jsonl{flags}")).await;
        listed.exited(0).json().iter().map(|query| query["id"].clone()).collect()
    };
    assert_eq!(ids("").await, json!([id, first]));
    assert_eq!(ids(" --limit 1").await, json!([id]));
    let table = beside(&server, "query list").await.exited(0).stdout;
    assert!(table.lines().nth(2).unwrap().ends_with(r"SELECT 2\nFROM t"), "{table}");

    let shown = beside(&server, &format!("query show {id}")).await.exited(0).stdout;
    let words = shown.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.contains("status running expected 2 succeeded 1 failed 0"), "{shown}");
    assert!(
        words.ends_with("FROM t Not answered: node_id node_host ------- --------- 2 b.example")
    );

    beside(&server, &format!("query cancel {id}")).await.exited(0).said("cancelled: 1 of 2 nodes");
    assert_eq!(b.offered(&server).await, [first]);
    let results = beside(&server, &format!("query results {id} --wait --format jsonl")).await;
    assert_eq!(
        results.exited(3).said("no more will answer").json()[0]["rows"],
        json!([{"n": "2"}])
    );
}

#[tokio::test]
async fn sql_comes_from_a_file_or_standard_input_however_it_was_saved() {
    let server = Server::start(&[]).await;
    server.enroll("a").await;
    let file = server.folder().join("saved.sql");
    fs::write(&file, "\u{feff}-- café\r\nSELECT 1;\r\n").unwrap();
    for source in ["--file=saved.sql", "--file=-", "-"] {
        let mut create =
            command(server.folder(), &["query", "run", source, "--all", "--format=jsonl"]);
        let created = Running::start(create.stdin(File::open(&file).unwrap())).finish().await;
        assert_eq!(created.exited(0).json()[0]["query"], "-- café\nSELECT 1;");
    }
}

#[tokio::test]
async fn bad_input_is_named_and_creates_nothing() {
    let server = Server::start(&[]).await;
    server.enroll("a").await;
    for (arguments, status, cause) in [
        ("run SQL", 2, "--all|--host"),
        ("run --all", 2, "--file"),
        ("run SQL --file x --all", 2, "cannot be used with"),
        ("run SQL --all --tag web", 2, "cannot be used with"),
        ("run SQL --all --timeout 0s", 2, "from 1ms to 365d"),
        ("run SQL --all --expires-in 2years", 2, "from 1s to 365d"),
        ("run SQL --all --format xml", 2, "table, jsonl, csv"),
        ("run SQL --tag nothing", 1, "nothing"),
        ("run SQL --host=", 1, "host"),
        ("run - --all", 1, "the SQL is empty"),
        ("run --file missing.sql --all", 1, "cannot read missing.sql"),
        ("list --limit 0", 2, "--limit"),
        ("show ../nodes", 2, "must be a UUID"),
        ("results 00000000-0000-0000-0000-000000000000 --wait", 1, "there is no query"),
        ("cancel 00000000-0000-0000-0000-000000000000", 1, "there is no query"),
    ] {
        let failed =
            beside(&server, &format!("query {arguments}")).await.exited(status).said(cause);
        assert_eq!(failed.stdout, "");
    }
    assert_eq!(server.list("/queries").await.len(), 0);
}
