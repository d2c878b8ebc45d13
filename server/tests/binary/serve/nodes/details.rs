//! `--refresh-details`: renames and clones, seen from another instance.

use std::sync::Arc;

use dispatch_tests::{ScratchDatabase, eventually, on_both_databases};
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    command::run,
    harness::{Agent, Server, send},
};

on_both_databases!(a_rename_is_followed_and_a_clone_is_found_out);

fn machine(hostname: &str, pid: &str) -> Value {
    json!({
        "system_info": {"hostname": hostname},
        "os_version": {"name": "Debian"},
        "osquery_info": {"version": "5.23.1", "pid": pid},
    })
}

/// Reads, and answers as this machine. Returns whether it was asked anything.
async fn take_turn(server: &Server, agent: &Agent, route: &str, machine: &Value) -> bool {
    let (_, reply) = server.osquery(route, agent.signed(json!({}))).await;
    let queries = reply["queries"].as_object().unwrap();
    let mut write = json!({});
    for (id, sql) in queries {
        let row = machine.get(sql.as_str().unwrap().trim_start_matches("SELECT * FROM "));
        write["queries"][id] = row.into_iter().cloned().collect();
        write["statuses"][id] = 0.into();
    }
    agent.write(server, write).await;
    !queries.is_empty()
}

async fn a_rename_is_followed_and_a_clone_is_found_out(database: ScratchDatabase) {
    let folder = Arc::new(TempDir::new().unwrap());
    let flags = ["--plain-http", "--refresh-details=1s", "--database", database.url()];
    let server = Server::start_in(Arc::clone(&folder), &flags).await;
    let other = Server::start_in(folder, &flags).await;
    let enrollment = json!({"host_identifier": "a", "host_details": machine("old", "1")});
    let agent = server.enroll_with(enrollment).await;
    let first = server.ask_all().await;
    agent.answer(&server, &first, json!([])).await;

    // One held read is enough: it ends when the node's turn comes.
    let renamed = machine("new", "1");
    assert!(take_turn(&server, &agent, "read?wait=14", &renamed).await);
    eventually("the new name", async || other.list("/nodes?host=NEW").await.len() == 1).await;
    let node = other.get("/nodes/1").await;
    assert!(node["details_read_at"].as_str() > node["enrolled_at"].as_str(), "{node}");
    assert_eq!(node["contested"], false);
    assert_eq!(other.list(&format!("/queries/{first}/results")).await[0]["hostname"], "old");
    assert_eq!(other.list("/queries").await.len(), 1);

    // They poll in step, and the original always comes first.
    eventually("the clone to show", async || {
        take_turn(&server, &agent, "read", &renamed).await;
        take_turn(&server, &agent, "read", &machine("new", "2")).await;
        other.get("/nodes/1").await["contested"] == true
    })
    .await;
    let second = server.ask_all().await;
    agent.answer(&server, &second, json!([])).await;
    let results = run(other.folder(), &["query", "results", &second, "--format=jsonl"]).await;
    assert_eq!(
        results.exited(0).said("one machine answered for several").json()[0]["contested"],
        true
    );
    assert_eq!(other.get(&format!("/queries/{second}/results?only=rows")).await["contested"], 1);
}

#[tokio::test]
async fn a_name_that_several_nodes_have_is_never_acted_on_in_silence() {
    let server = Server::start(&["--plain-http"]).await;
    for (identifier, hostname, serial) in
        [("a", "laptop.local", "4419283"), ("b", "Laptop.local", "None"), ("c", "till", "C02X")]
    {
        let system = json!({"hostname": hostname, "hardware_serial": serial});
        let request =
            json!({"host_identifier": identifier, "host_details": {"system_info": system}});
        server.enroll_with(request).await;
    }
    let command = async |line: &str| run(server.folder(), &Vec::from_iter(line.split(' '))).await;
    let both = r#"id:1 ("laptop.local", identifier "a"), id:2 ("Laptop.local", identifier "b")"#;
    for line in [
        "tag add x --host laptop.local --host till",
        "tag remove x --host laptop.local --host nobody --skip-unknown-hosts",
        "carve run /etc/hosts --host LAPTOP.local",
        "node tag laptop.local x",
    ] {
        command(line).await.exited(1).said(both);
    }
    let request = json!({"add": ["x"], "host_list": ["laptop.local"]});
    assert_eq!(send(server.api(Method::POST, "/tags").json(&request)).await.0, 422);
    assert_eq!((server.list("/tags").await, server.list("/queries").await), (vec![], vec![]));

    command("query run SELECT(1) --host laptop.local").await.exited(0).said(both);
    command("tag add all --host laptop.local --allow-shared-names").await.exited(0).said(both);
    command("tag add one --host id:2 --host c02x").await.exited(0);
    command("node tag 4419283 serial").await.exited(0);
    command("node untag ID:2 all").await.exited(0);
    let tags: Value = server.list("/nodes").await.iter().map(|node| node["tags"].clone()).collect();
    assert_eq!(tags, json!([["all", "serial"], ["one"], ["one"]]));

    let carve = command("carve run /etc/hosts --all").await.exited(0).stdout;
    let get =
        async |node: &str| command(&format!("carve get {} --node {node}", carve.trim())).await;
    get("c02x").await.exited(3).said("Of 1 node");
    get("laptop.local").await.exited(3).said(both);
    get("none").await.exited(1).said("the carve is for no node none");
}
