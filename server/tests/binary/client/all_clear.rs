//! "Every node answered, and nothing was found" is said only when it is true.

use dispatch_tests::eventually;
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::beside;
use crate::{
    command::{run, start},
    harness::{Agent, Server, send},
    scripted::Scripted,
};

/// A Linux node tagged `web`, and a Mac tagged `database` that calls itself `localhost`.
async fn fleet() -> (Server, [Agent; 2]) {
    let server = Server::start(&[]).await;
    let details = json!({"system_info": {"hostname": "localhost", "computer_name": "anns-mac"}});
    let mac = json!({"host_identifier": "b", "platform_type": "21", "host_details": details});
    let agents = [server.enroll("a").await, server.enroll_with(mac).await];
    server.tag("a", "web").await;
    server.tag("b", "database").await;
    (server, agents)
}

async fn create(server: &Server, request: Value) -> (u16, Value) {
    send(server.api(Method::POST, "/queries").json(&request)).await
}

#[tokio::test]
async fn the_api_names_each_value_that_matched_nothing() {
    let (server, _) = fleet().await;
    let unmatched =
        |field, value, nearest| json!({"field": field, "value": value, "nearest": nearest});
    let typo = unmatched("tag_list", "databse", "database");
    for (mut request, status, expected) in [
        (json!({"platform_list": ["linux", "macos"]}), 201, json!([])),
        (json!({"tag_list": ["web", "databse"]}), 201, json!([typo])),
        (json!({"tag_list": ["databse"]}), 422, json!([typo])),
        (
            json!({"host_list": ["a", "ans-mac"], "platform_list": ["linux", "darwn"]}),
            422,
            json!([
                unmatched("host_list", "ans-mac", "anns-mac"),
                unmatched("platform_list", "darwn", "darwin"),
            ]),
        ),
    ] {
        request["query"] = "SELECT 1".into();
        let (got, reply) = create(&server, request).await;
        assert_eq!((got, &reply["unmatched"]), (status, &expected), "{reply}");
    }
    let counts = server.list("/queries").await.into_iter().map(|query| query["expected"].clone());
    assert_eq!(counts.collect::<Vec<_>>(), [1, 2]);
}

#[tokio::test]
async fn a_query_that_missed_part_of_its_target_does_not_exit_0() {
    let (server, [a, _]) = fleet().await;
    let typo = r#"no node has the tag "databse" (the nearest is "database")"#;
    let flags = ["query", "run", "SELECT 1", "--tag", "web", "--tag", "databse", "--wait"];
    let waiting = start(server.folder(), &flags);
    eventually("the query", async || !a.offered(&server).await.is_empty()).await;
    a.answer(&server, &a.offered(&server).await[0], json!([])).await;
    waiting.finish().await.exited(5).said(typo).said("1 of 1 node answered.\n1 value matched no");

    let hosts: String = (0..12).map(|number| format!(" --host h{number:02}")).collect();
    for (flags, status, said) in [
        (" --tag web --tag databse", 5, typo),
        (" --tag web --tag databse --allow-unmatched", 0, typo),
        (" --tag web --tag databse --timeout 1ms", 3, "1 value matched no node"),
        (" --tag databse", 1, typo),
        (" --allow-unmatched", 2, "--all|--host"),
        (" --platform linux --platform macos", 0, "waiting for 2 nodes"),
        (" --platform linux --platform windows", 0, r#"no node has the platform "windows""#),
        (" --platform linux --platform darwn", 5, r#"(the nearest is "darwin")"#),
        (" --host a --host anns-mac --tag web", 0, r#"leave out 1 named host: "anns-mac""#),
        (" --host 2", 1, r#"no node has the host "2" (the nearest is "anns-mac")"#),
        (&hosts, 1, r#"no node has the host "h11""#),
    ] {
        let finished = beside(&server, &format!("query run SQL{flags}")).await;
        let id = finished.exited(status).said(said).stdout;
        assert_eq!(id.trim().len() == 36, matches!(status, 0 | 5), "{flags}: {id}");
    }

    let near = r#"(the nearest is "anns-mac")"#;
    beside(&server, "node list --host ans-mac").await.exited(0).said(near);
    beside(&server, "node remove ans-mac").await.exited(1).said(near);
    beside(&server, "node untag a wbe")
        .await
        .exited(0)
        .said(r#"no tag "wbe"; its tags are ["web"]"#);
}

#[tokio::test]
async fn sql_may_start_with_a_comment_but_a_mistyped_flag_is_no_sql() {
    let (server, _) = fleet().await;
    let ask = async |arguments: &[&str]| {
        run(server.folder(), &[&["query", "run", "--format=jsonl"], arguments].concat()).await
    };
    for sql in ["-- a; b\nSELECT 1;", "--all\r\nSELECT ';'", "--by=me\nSELECT 1", "----\nSELECT 1"]
    {
        for arguments in [[sql, "--all"], ["--all", sql], [&format!("\u{feff}{sql}"), "--all"]] {
            let created = ask(&arguments).await.exited(0);
            assert_eq!(created.json()[0]["query"], sql);
            assert!(!created.stderr.contains("warning"), "{created:?}");
        }
    }
    let (before, sql) = (server.list("/queries").await.len(), "-- a\nSELECT 1");
    for arguments in
        [["--wiat", "--all", sql], [sql, "--all", "--wiat"], ["--all", "--wiat", "--wait"]]
    {
        ask(&arguments).await.exited(2).said("unexpected argument '--wiat'");
    }
    assert_eq!(server.list("/queries").await.len(), before);

    for (sql, cause) in
        [("SELECT 1; SELECT 2", "has 2 statements"), (" -- SELECT 1", "no statement")]
    {
        ask(&[sql, "--all"]).await.exited(1).said(cause);
        ask(&[sql, "--all", "--dry-run"]).await.exited(1).said(cause);
        assert_eq!(create(&server, json!({"query": sql, "all": true})).await.0, 400);
    }
    assert_eq!(server.list("/queries").await.len(), before);
    ask(&["CREATE TEMP TABLE t AS SELECT 1; SELECT * FROM t; DROP TABLE t", "--all"])
        .await
        .exited(0);
}

#[tokio::test]
async fn no_rows_with_a_complaint_is_a_failure_whatever_the_status() {
    let (server, [a, _]) = fleet().await;
    for (rows, status, message, exit) in [
        (json!([]), json!(0), "interrupted", 4),
        (json!(""), json!(null), "no such table", 4),
        (json!([]), json!(0), "OK", 0),
        (json!([{"n": "1"}]), json!(0), "a remark", 0),
    ] {
        let id = server.create(json!({"query": "SELECT 1", "host_list": ["a"]})).await;
        let write =
            json!({"queries": {&id: rows}, "statuses": {&id: status}, "messages": {&id: message}});
        a.write(&server, write).await;
        for format in ["table", "csv", "jsonl"] {
            let results = beside(&server, &format!("query results {id} --format {format}")).await;
            assert_eq!(results.exited(exit).stdout.contains(message), exit == 4, "{message}");
        }
    }
}

#[tokio::test]
async fn one_answer_for_several_clones_comes_with_a_warning() {
    let server = Server::start(&[]).await;
    for _ in 0..3 {
        server.enroll("cloned").await;
    }
    let (clone, id) = (server.enroll("cloned").await, server.ask_all().await);
    clone.answer(&server, &id, json!([])).await;
    let results = beside(&server, &format!("query results {id} --format jsonl")).await.exited(0);
    assert_eq!(results.said("one machine answered for several").json()[0]["contested"], true);
    let hunt = beside(&server, &format!("query results {id} --only rows")).await.exited(0);
    hunt.said("Showing 0 nodes").said("one machine answered for several");

    let id = server.ask_all().await;
    clone.answer(&server, &id, json!([{"v": "x"}])).await;
    let count = format!("query results {id} --count-by v --format jsonl");
    beside(&server, &count).await.exited(0).said("one machine answered for several");
    let holders = beside(&server, &format!("{count} --value x")).await.exited(0);
    assert_eq!(holders.said("one machine answered for several").json()[0]["contested"], true);
}

#[tokio::test]
async fn whoever_reads_the_results_later_is_warned_too() {
    let (server, [a, _]) = fleet().await;
    let typo = r#"no node has the tag "databse" (the nearest is "database")"#;
    let run = async |command: &str, status| {
        beside(&server, command).await.exited(status).said(typo).stdout.trim().to_owned()
    };
    let first = run("query run SQL --tag web --tag databse", 5).await;
    a.answer(&server, &first, json!([])).await;
    run(&format!("query results {first} --only rows"), 0).await;
    let again = run(&format!("query rerun {first}"), 0).await;
    run(&format!("query show {again}"), 0).await;
    let carve = run("carve run /etc/hosts --tag web --tag databse", 5).await;
    run(&format!("carve show {carve}"), 0).await;

    let tags: Vec<_> = (0..22).map(|number| format!("t{number}")).chain(["web".into()]).collect();
    create(&server, json!({"query": "SELECT 1", "tag_list": tags})).await;
    server.ask_all().await;
    let queries = server.list("/queries").await;
    assert_eq!(queries[0].get("doubts"), None);
    assert_eq!(queries[1]["doubts"]["unmatched"].as_array().unwrap().len(), 20);
    assert_eq!(
        queries[1]["doubts"]["warnings"][0],
        "2 more of the target's values matched no node"
    );
}

#[tokio::test]
async fn a_slip_in_an_argument_is_named_before_anything_is_sent() {
    let (server, _) = fleet().await;
    beside(&server, "query run qdispatch-data/url --all").await.exited(1).said("with --file");
    beside(&server, "tag add pci,prod --all").await.exited(1).said("would be one tag");
    assert!(server.list("/queries").await.is_empty());
    assert_eq!(server.list("/tags").await.len(), 2);
}

#[tokio::test]
async fn a_wait_for_results_may_start_in_an_outage() {
    const ID: &str = "00000000-0000-0000-0000-000000000001";
    let query = json!({"id": ID, "query": "SQL", "status": "completed", "created_at": "",
        "expires_at": "", "expected": 1, "answered": 1, "succeeded": 1, "failed": 0,
        "standing": false, "reruns": []});
    let page = json!({"items": [{"cursor": "1", "node_id": 1, "host_identifier": "h",
        "hostname": "", "answered_at": "", "rows": []}]});
    let (query, page, down) = (query.to_string(), page.to_string(), r#"{"error": "it is down"}"#);
    let results = async |replies: &[(u16, &str)], wait| {
        let server = Scripted::start(replies).await;
        let arguments = ["query", "results", ID, wait, "--url", &server.url, "--api-token", "t"];
        run(TempDir::new().unwrap().path(), &arguments).await
    };

    let recovery = [(503, down), (200, &query), (200, &query), (200, &page)];
    results(&recovery, "--timeout=1m").await.exited(0).said("it is down; trying again");
    results(&recovery, "--format=csv").await.exited(1);
    results(&[(503, down)], "--timeout=200ms").await.exited(1).said("error: it is down");
    let relapse = [(200, &*query), (503, down)];
    results(&relapse, "--timeout=200ms").await.exited(1).said("after the results of 0 of 1 node");
}
