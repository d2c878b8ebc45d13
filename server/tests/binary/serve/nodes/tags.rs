//! `/api/v1/tags`.

use dispatch_tests::{ScratchDatabase, on_both_databases};
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::{Server, send};

on_both_databases!(tags_change_together_or_not_at_all);

async fn change(server: &Server, request: Value) -> (u16, Value) {
    send(server.api(Method::POST, "/tags").json(&request)).await
}

/// By pages of one.
async fn counts(server: &Server) -> Value {
    let tags = server.list("/tags?limit=1").await;
    tags.iter().map(|tag| json!([tag["tag"], tag["nodes"]])).collect()
}

async fn tags_change_together_or_not_at_all(database: ScratchDatabase) {
    let server = Server::start(&["--plain-http", "--database", database.url()]).await;
    for host in ["a", "b", "c", "gone"] {
        server.enroll(host).await;
    }
    server.tag("a", "old").await;
    let (_, reply) = change(&server, json!({"add": [" Old", "it's 5%", "OLD"], "all": true})).await;
    let added = json!([{"tag": "it's 5%", "nodes": 4}, {"tag": "old", "nodes": 3}]);
    assert_eq!((&reply["count"], &reply["added"]), (&json!(4), &added));
    assert_eq!(send(server.api(Method::DELETE, "/nodes/4")).await.0, 204);
    let before = json!([["it's 5%", 3], ["old", 3]]);
    assert_eq!(counts(&server).await, before);

    let many: Vec<_> = (0..33).map(|number| number.to_string()).collect();
    for (request, status, cause) in [
        (json!({"all": true}), 400, "no tag"),
        (json!({"add": ["x"]}), 400, "no target"),
        (json!({"add": ["x"], "all": true, "tags": ["y"]}), 400, "unknown field `tags`"),
        (json!({"add": ["x", "a\0"], "all": true}), 400, "control character"),
        (json!({"add": ["x"], "remove": ["X"], "all": true}), 400, "in both"),
        (json!({"add": many, "all": true}), 400, "more than 32"),
        (json!({"add": ["x"], "host_list": ["a", "gone"]}), 422, "no node has the host \"gone\""),
        (json!({"add": ["x"], "host_list": ["gone"], "skip_unknown_hosts": true}), 422, "gone"),
    ] {
        let (got, reply) = change(&server, request).await;
        assert!(got == status && reply["error"].as_str().unwrap().contains(cause), "{reply}");
    }
    assert_eq!(counts(&server).await, before);

    let request = json!({
        "add": ["new"], "remove": ["old", "odl"],
        "host_list": ["A.example", "b", " Gone"], "skip_unknown_hosts": true,
    });
    let (_, reply) = change(&server, request).await;
    assert_eq!(reply["removed"], json!([{"tag": "odl", "nodes": 0}, {"tag": "old", "nodes": 2}]));
    assert_eq!(reply["warnings"], json!(["none of the nodes had the tag \"odl\""]));
    assert_eq!(reply["unmatched"][0]["value"], "gone");
    let after = json!([["it's 5%", 3], ["new", 2], ["old", 1]]);
    assert_eq!(counts(&server).await, after);

    // The database refuses the second of two tags.
    let refusal = match database.url().starts_with("sqlite") {
        true => {
            "CREATE TRIGGER no_y BEFORE INSERT ON dispatch_tags WHEN NEW.tag = 'y'
            BEGIN SELECT RAISE(ABORT, 'no'); END"
        }
        false => "ALTER TABLE dispatch_tags ADD CHECK (tag <> 'y')",
    };
    database.execute(refusal).await;
    assert_eq!(change(&server, json!({"add": ["x", "y"], "all": true})).await.0, 503);
    assert_eq!(counts(&server).await, after);
}
