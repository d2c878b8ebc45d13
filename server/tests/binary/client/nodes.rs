use serde_json::{Value, json};

use super::beside;
use crate::{command::run, harness::Server};

async fn field(server: &Server, name: &str) -> Value {
    let nodes = beside(server, "node list --format jsonl").await.exited(0).json();
    nodes.iter().map(|node| node[name].clone()).collect()
}

#[tokio::test]
async fn nodes_are_listed_tagged_and_removed_by_id_or_host() {
    let server = Server::start(&[]).await;
    for identifier in ["web", "db", "mail"] {
        server.enroll(identifier).await;
    }
    beside(&server, "node tag web Front prod a/b?é").await.exited(0);
    beside(&server, "node tag db.example prod").await.exited(0);
    beside(&server, "node untag 1 front").await.exited(0);
    assert_eq!(field(&server, "tags").await, json!([["a/b?é", "prod"], ["prod"], []]));

    let csv = beside(&server, "node list --host db --format CSV").await.exited(0).stdout;
    let expected = "id,hostname,host_identifier,platform,tags,last_seen,contested\n\
        2,db.example,db,linux,prod,";
    assert!(csv.starts_with(expected) && csv.lines().count() == 2, "{csv}");

    beside(&server, "node remove mail 3 1").await.exited(0).said("Removed node 3.");
    assert_eq!(field(&server, "id").await, json!([2]));
}

#[tokio::test]
async fn a_doubtful_name_or_tag_changes_nothing() {
    let server = Server::start(&[]).await;
    for (identifier, hostname) in [("a", "twin"), ("b", "twin"), ("c", "1")] {
        let details = json!({"system_info": {"hostname": hostname}});
        server.enroll_with(json!({"host_identifier": identifier, "host_details": details})).await;
    }
    beside(&server, "node remove a twin").await.exited(1).said("give an id: 1, 2");
    beside(&server, "node remove a nobody").await.exited(1).said("no node has the host name");
    beside(&server, "node remove a 99").await.exited(1).said("there is no node 99");
    run(server.folder(), &["node", "remove", ""]).await.exited(1);
    // In a URL, each of these would turn taking off a tag into another request.
    for tag in ["..", ".\t.", " "] {
        run(server.folder(), &["node", "untag", "a", tag]).await.exited(2).said("a tag cannot");
    }
    // A number is an id, even if a node has taken it as its name.
    beside(&server, "node tag 1 chosen").await.exited(0);
    assert_eq!(field(&server, "tags").await, json!([["chosen"], [], []]));
}
