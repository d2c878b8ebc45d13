//! SIGTERM and SIGKILL.

use std::{cell::RefCell, collections::BTreeSet};

use dispatch_tests::eventually;
use futures_util::future::join_all;
use nix::sys::signal::Signal;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::{column, outcome, progress, raw::Raw, results};
use crate::harness::{Agent, Server, on_both_databases};

#[tokio::test]
async fn sigterm_finishes_requests_in_flight_and_saves_last_seen() {
    let mut server = Server::start(&["--plain-http", "--idle-timeout", "1h"]).await;
    let agent = server.enroll("a").await;
    let id = server.ask_all().await;
    let write = agent.signed(json!({"queries": {&id: [{"n": "1"}]}}));
    let idle = Raw::connect(&server).await;
    let mut in_flight = Raw::begin_write(&server, write.len()).await;

    server.signal(Signal::SIGTERM);
    assert_eq!(idle.until_closed().await, "");
    in_flight.send(&write).await;
    assert_eq!(in_flight.reply().await, (200, json!({})));
    assert!(server.exit_status().await.success());
    assert!(!server.log().contains("gave up"));

    let server = server.restart().await;
    assert_eq!(outcome(&server, &id).await, json!([{"n": "1"}]));
    let node = server.get(&server.node_path("a").await).await;
    assert!(node["last_seen"].as_str() > node["enrolled_at"].as_str(), "{node}");
}

on_both_databases!(sigkill_during_a_fan_out_loses_nothing_acknowledged);

const NODES: usize = 24;

/// What the server has acknowledged.
#[derive(Default)]
struct Acknowledged {
    queries: Vec<String>,
    /// Query ids, each with the number of the node that answered.
    results: BTreeSet<(String, usize)>,
}

async fn sigkill_during_a_fan_out_loses_nothing_acknowledged(mut server: Server) {
    let names: Vec<_> = (0..NODES).map(|number| number.to_string()).collect();
    let agents = join_all(names.iter().map(|name| server.enroll(name))).await;
    let acknowledged = RefCell::<Acknowledged>::default();

    for kill_after in [10, 60, 150] {
        let kill = async {
            let is_due = async || acknowledged.borrow().results.len() >= kill_after;
            eventually("results to be acknowledged", is_due).await;
            server.signal(Signal::SIGKILL);
        };
        let answers = agents.iter().enumerate().map(|node| answer(&server, node, &acknowledged));
        tokio::join!(kill, create(&server, &acknowledged), join_all(answers));
        server = server.restart().await;
    }

    let acknowledged = acknowledged.into_inner();
    let queries = column(&server.list("/queries").await, "id");
    assert!(acknowledged.queries.iter().all(|id| queries.contains(&json!(id))));
    let mut stored = BTreeSet::new();
    for id in queries.iter().map(|id| id.as_str().unwrap()) {
        let (results, counts) = (results(&server, id).await, progress(&server, id).await);
        assert_eq!((&counts[1], &counts[2]), (&json!(NODES), &json!(results.len())));
        for result in results {
            assert_eq!(result["rows"], json!([{"node": result["host_identifier"]}]));
            let node: usize = result["host_identifier"].as_str().unwrap().parse().unwrap();
            assert!(stored.insert((id.to_owned(), node)));
        }
    }
    assert!(stored.is_superset(&acknowledged.results));
    // No query is half created: each node has either answered it or is offered it.
    for (node, agent) in agents.iter().enumerate() {
        for id in agent.offered(&server).await {
            assert!(stored.insert((id, node)));
        }
    }
    assert_eq!(stored.len(), queries.len() * NODES);
}

/// The reply, or `None` once the server is dead.
async fn attempt(request: RequestBuilder, body: Value) -> Option<Value> {
    request.json(&body).send().await.ok()?.json().await.ok()
}

async fn create(server: &Server, acknowledged: &RefCell<Acknowledged>) -> Option<()> {
    for _ in 0..100 {
        let request = json!({"query": "SELECT 1", "all": true});
        let query = attempt(server.api(Method::POST, "/queries"), request).await?;
        acknowledged.borrow_mut().queries.extend(query["id"].as_str().map(Into::into));
    }
    None
}

async fn answer(
    server: &Server,
    (node, agent): (usize, &Agent),
    acknowledged: &RefCell<Acknowledged>,
) -> Option<()> {
    let post = |route| server.request(Method::POST, route);
    for _ in 0..1_000 {
        let reply = attempt(post("/osquery/read"), json!({"node_key": agent.key})).await?;
        for id in reply["queries"].as_object().into_iter().flat_map(|queries| queries.keys()) {
            let rows = json!([{"node": node.to_string()}]);
            let write = json!({"queries": {id: rows}, "node_key": agent.key});
            if attempt(post("/osquery/write"), write).await? == json!({}) {
                acknowledged.borrow_mut().results.insert((id.clone(), node));
            }
        }
    }
    None
}
