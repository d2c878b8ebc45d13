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
    beside(&server, "node remove a twin").await.exited(1).said("give an id: id:1 (");
    beside(&server, "node remove a nobody").await.exited(1).said("no node has the host name");
    beside(&server, "node remove a 99").await.exited(1).said("there is no node 99");
    run(server.folder(), &["node", "remove", ""]).await.exited(1);
    // In a URL, each of these would turn taking off a tag into another request.
    for tag in ["..", ".\t.", " "] {
        run(server.folder(), &["node", "untag", "a", tag]).await.exited(2).said("a tag cannot");
    }
    let with_a_list =
        ["node tag a", "node untag a", "tag add --all", "tag remove --all", "node list --tag"];
    for command in with_a_list.into_iter().chain(["query run SQL --all --not-tags"]) {
        beside(&server, &format!("{command} x,y")).await.exited(1).said("would be one tag");
    }
    server.tag("a", "x,y").await;
    beside(&server, "tag remove X,Y --host \u{200b}a").await.exited(0).said("off 1 node");
    // A number is an id, even if a node has taken it as its name.
    beside(&server, "node tag 1 chosen").await.exited(0);
    assert_eq!(field(&server, "tags").await, json!([["chosen"], [], []]));
}

#[tokio::test]
async fn nodes_are_filtered_and_tagged_by_target() {
    let server = Server::start(&["--plain-http"]).await;
    for identifier in ["web-1", "web-2", "db-1"] {
        server.enroll(identifier).await;
    }
    beside(&server, "tag add Web --host web-1").await.exited(0).said("Gave the tag web to 1 node.");
    beside(&server, "tag add web prod --all").await.exited(0).said("web to 2 of 3 nodes");
    beside(&server, "tag remove web --host db-1").await.exited(0).said("Took the tag web off");
    beside(&server, "tag add x --tag web --tag wbe").await.exited(5).said("nearest is \"web\"");
    beside(&server, "tag add y").await.exited(2);
    let tags = beside(&server, "tag list --format csv").await.exited(0).stdout;
    assert_eq!(tags, "tag,nodes\nprod,3\nweb,2\nx,2\n");

    let list = "node list --search=-1 --tag web --tag wbe --platform linux --seen-within 1h --format jsonl";
    let listed = beside(&server, list).await.exited(0).said("no node has the tag \"wbe\"").json();
    assert_eq!((listed.len(), &listed[0]["id"]), (1, &json!(1)));
    beside(&server, "node list --unseen-for 30d").await.exited(0).said("No node matches.");
}

#[tokio::test]
async fn a_file_of_hosts_is_read_as_it_was_saved_or_refused_with_the_cause() {
    let server = Server::start(&["--plain-http"]).await;
    let mut agents = Vec::new();
    for identifier in ["a", "b", "c"] {
        agents.push(server.enroll(identifier).await);
    }
    let tag_from = async |file: &[u8], more: &str| {
        std::fs::write(server.folder().join("hosts"), file).unwrap();
        beside(&server, &format!("tag add {more} --hosts-file hosts")).await
    };
    for (file, more) in [
        ("\u{feff}# ours, today\r\n\r\n A.example \r\n\"b\"\r\na\r\n", "t0"),
        ("Host name\ra\rb", "t1"),
        ("sep=;\nOur fleet;;\n;;\nName;HostName;Note\nc;a;\"1,5;\nc\"\nc;b;\n", "t2"),
        ("c\ta\nc\tb\n", "t3 --column 2"),
        ("Ticket,Hostname\n#5120,a\n", "t4 --host b"),
        ("a\nb\nnobody\n", "t5 --skip-unknown-hosts"),
    ] {
        tag_from(file.as_bytes(), more).await.exited(0);
    }
    for (file, cause) in [
        (&b"c\nnobody\n"[..], "no node has the host \"nobody\""),
        (b"host,note\nc,\"open\na,x\n", "from hosts: line 2 opens a quote"),
    ] {
        tag_from(file, "refused").await.exited(1).said(cause);
    }
    let all = ["t0", "t1", "t2", "t3", "t4", "t5"];
    assert_eq!(field(&server, "tags").await, json!([all, all, []]));

    let own = beside(&server, "node list --format csv").await.exited(0).stdout;
    tag_from(own.as_bytes(), "own").await.exited(0).said("to 3 nodes.");

    // The hosts of results are the nodes that gave them, whatever the query's columns are called.
    let id = server.create(json!({"query": "SELECT 1", "host_list": ["a"]})).await;
    agents[0].answer(&server, &id, json!([{"host": "b", "hostname": "c"}])).await;
    let results = beside(&server, &format!("query results {id} --format csv")).await.exited(0);
    tag_from(results.stdout.as_bytes(), "found").await.exited(0).said("to 1 node.");
    for filter in ["--tag found", "--hosts-file hosts", "--host a --host a.example"] {
        let listed = beside(&server, &format!("node list {filter} --format jsonl")).await.json();
        assert_eq!((listed.len(), &listed[0]["id"]), (1, &json!(1)), "{filter}");
    }
    for command in ["query run SQL", "carve run /etc/motd"] {
        let sent = beside(&server, &format!("{command} --hosts-file hosts --host b")).await;
        sent.exited(0).said("2 nodes");
    }
    let details = json!({"system_info": {"hostname": "a.example"}});
    server.enroll_with(json!({"host_identifier": "namesake", "host_details": details})).await;
    tag_from(results.stdout.as_bytes(), "exact").await.exited(0).said("to 1 node.");
    let foreign = tag_from(b"node_id,node_host\n2,c\n", "foreign").await;
    foreign.exited(1).said("from another server");
    assert_eq!(field(&server, "tags").await[3], json!([]));
    beside(&server, "query run - --hosts-file -").await.exited(1).said("- is given twice");
    beside(&server, "query run SELECT\u{a0}1 --all").await.exited(1).said("line 1, column 7");
}
