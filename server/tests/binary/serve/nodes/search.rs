//! The filters of the list of nodes.

use dispatch_tests::{ScratchDatabase, on_both_databases};
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::{Server, send};

on_both_databases!(a_node_must_pass_every_filter);

const DAY: u64 = 86_400;

/// The ids, by pages of one.
async fn found(server: &Server, filter: &str) -> Vec<i64> {
    let nodes = server.list(&format!("/nodes?limit=1&{filter}")).await;
    nodes.iter().map(|node| node["id"].as_i64().unwrap()).collect()
}

async fn enroll(server: &Server, identifier: &str, hostname: &str, mask: u8) {
    let details = json!({"system_info": {"hostname": hostname}});
    let request =
        json!({"host_identifier": identifier, "platform_type": mask, "host_details": details});
    server.enroll_with(request).await;
}

async fn a_node_must_pass_every_filter(database: ScratchDatabase) {
    let server = Server::start(&["--plain-http", "--database", database.url()]).await;
    enroll(&server, "a", "Web-1.example", 9).await;
    enroll(&server, "b", "web_2.example", 21).await;
    enroll(&server, "C-100%", "ÉCOLE's", 2).await;
    enroll(&server, "d", "db-1.example", 9).await;
    for (host, tag) in [("a", "prod"), ("b", "prod"), ("b", "test"), ("d", "test")] {
        server.tag(host, tag).await;
    }
    // Node 1 is no further behind than one that checks in can be.
    let age = "UPDATE dispatch_nodes SET last_seen = last_seen
        - CASE id WHEN 1 THEN 450000 WHEN 2 THEN 2 * 86400000 WHEN 4 THEN 9 * 86400000 ELSE 0 END";
    database.execute(age).await;

    for (filter, expected) in [
        ("search=+WEB+", vec![1, 2]),
        ("search=-1", vec![1, 3, 4]),
        ("search=_", vec![2]),
        ("search=%25", vec![3]),
        ("search=école'", vec![3]),
        ("search=%00", vec![]),
        ("tag=Prod", vec![1, 2]),
        ("tag=prod&tag=test", vec![1, 2, 4]),
        ("platform=macOS&platform=windows", vec![2, 3]),
        ("platform=posix&tag=test&search=db", vec![4]),
        ("host=b&tag=test", vec![2]),
        ("seen_within=60", vec![1, 3]),
        ("unseen_for=60", vec![2, 4]),
        (&format!("unseen_for={DAY}&seen_within={}", 3 * DAY), vec![2]),
        ("unseen_for=60&platform=linux", vec![4]),
    ] {
        assert_eq!(found(&server, filter).await, expected, "{filter}");
    }

    let page = server.get("/nodes?tag=prod&tag=tset&platform=linux&platform=ubuntu").await;
    let unmatched = json!([
        {"field": "platform_list", "value": "ubuntu", "nearest": "linux"},
        {"field": "tag_list", "value": "tset", "nearest": "test"},
    ]);
    assert_eq!((&page["unmatched"], &page["items"][0]["id"]), (&unmatched, &Value::from(1)));
    for (filter, cause) in [
        ("search=+", "search is blank"),
        ("tag=", "tag is blank"),
        ("search=a&search=b", "duplicate field `search`"),
        ("seen_within=1h", "seen_within must be a whole number"),
        ("seen_within=5&unseen_for=5", "longer than unseen_for"),
        ("tag=prod&after=x", "not a cursor"),
        (&"&tag=a".repeat(33), "more than 32 times"),
    ] {
        let (status, reply) = send(server.api(Method::GET, &format!("/nodes?{filter}"))).await;
        assert!(status == 400 && reply["error"].as_str().unwrap().contains(cause), "{reply}");
    }

    // The very next search knows of each change.
    enroll(&server, "a", "mail-1", 9).await;
    assert_eq!(send(server.api(Method::DELETE, "/nodes/2")).await.0, 204);
    assert_eq!(server.get("/nodes?search=web&limit=1").await, json!({"items": [], "next": null}));
    assert_eq!(found(&server, "search=mail").await, [1]);

    // As after a restore.
    let restore = "UPDATE dispatch_key_state SET digest = 7;
        UPDATE dispatch_nodes SET hostname = 'Ada', folded_hostname = 'ada' WHERE id = 4";
    database.execute(restore).await;
    assert_eq!(found(&server, "search=ada").await, [4]);

    // More than one read of the names takes, and than one walk of the times.
    let crowd = "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 10500)
        INSERT INTO dispatch_nodes (key_hash, key_revision, enrolled_at, last_seen, host_identifier,
            hostname, folded_identifier, folded_hostname, platform, details)
        SELECT key_hash, 100 + n, 1, CASE n WHEN 7000 THEN last_seen ELSE 1 END, 'n' || n || '.', '',
            'n' || n || '.', '', CASE n % 4 WHEN 0 THEN '' ELSE 'x' END, '{}'
        FROM numbers, dispatch_nodes WHERE id = 1 ORDER BY n";
    database.execute(crowd).await;
    let nodes = server.list("/nodes?limit=4&search=000.&unseen_for=60").await;
    let thousands = [1, 2, 3, 4, 5, 6, 8, 9, 10].map(|number| format!("n{number}000."));
    assert_eq!(crate::serve::column(&nodes, "host_identifier"), thousands);

    // Few enough are in the range for one walk to follow another.
    let wake = "UPDATE dispatch_nodes SET last_seen = (SELECT max(last_seen) FROM dispatch_nodes)
        WHERE platform = 'x' AND host_identifier NOT IN ('n401.', 'n10401.')";
    database.execute(wake).await;
    assert_eq!(found(&server, "platform=x&unseen_for=60").await, [405, 10_405]);
    assert_eq!(server.list("/nodes?platform=x&unseen_for=60").await.len(), 2);
}

#[tokio::test]
async fn platforms_count_the_nodes_that_are_enrolled_now() {
    let server = Server::start(&["--plain-http"]).await;
    assert_eq!(server.get("/platforms").await, json!({"items": [], "next": null}));
    for (name, mask) in [("a", 9), ("b", 21), ("c", 9), ("gone", 2)] {
        enroll(&server, name, name, mask).await;
    }
    assert_eq!(send(server.api(Method::DELETE, "/nodes/4")).await.0, 204);
    let counts = json!([{"platform": "darwin", "nodes": 1}, {"platform": "linux", "nodes": 2}]);
    assert_eq!(server.get("/platforms").await["items"], counts);
}

#[tokio::test]
async fn a_short_word_is_not_found_by_chance_in_a_uuid() {
    let server = Server::start(&["--plain-http"]).await;
    enroll(&server, "4c4c4544-00db-1a10-8052-b4c04f564433", "web-1", 9).await;
    enroll(&server, "b", "db-1", 9).await;
    assert_eq!(found(&server, "search=db-1").await, [2]);
    assert_eq!(found(&server, "search=4c4c45").await, [1]);
}
