//! A query's record, a node's history, counts and standing queries, through the API.

use dispatch_tests::{ScratchDatabase, eventually, on_both_databases};
use reqwest::Method;
use serde_json::{Value, json};

use super::{column, progress};
use crate::harness::{Server, send};

on_both_databases! {
    a_hunt_stands_is_counted_and_is_run_again_across_instances,
}

async fn instance(database: &ScratchDatabase) -> Server {
    Server::start(&["--plain-http", "--max-staleness", "500ms", "--database", database.url()]).await
}

async fn post(server: &Server, path: &str, body: Value) -> (u16, Value) {
    send(server.api(Method::POST, path).json(&body)).await
}

async fn a_hunt_stands_is_counted_and_is_run_again_across_instances(database: ScratchDatabase) {
    let [here, there] = [instance(&database).await, instance(&database).await];
    let mut request = json!({"query": "SELECT v FROM t", "name": "Hunt", "tag_list": [" Web"]});
    assert_eq!(post(&here, "/queries", request.clone()).await.0, 422);
    request["standing"] = true.into();
    let id = here.create(request).await;
    assert_eq!(progress(&there, &id).await, json!(["running", 0, 0, 0]));

    let agents = [there.enroll("a").await, there.enroll("b").await, there.enroll("c").await];
    for (agent, name) in agents.iter().zip(["a", "b", "c"]) {
        assert!(agent.offered(&here).await.is_empty());
        there.tag(name, "web").await;
    }
    for agent in &agents {
        eventually("the query", async || agent.offered(&here).await == [id.clone()]).await;
    }
    agents[0].answer(&here, &id, json!([{"v": "1"}, {"v": "1"}, {"v": "a&b"}])).await;
    agents[1].answer(&there, &id, json!([{"v": "1"}])).await;
    agents[2].write(&here, json!({"statuses": {&id: 1}, "messages": {&id: "no table"}})).await;
    assert_eq!(progress(&there, &id).await, json!(["running", 3, 2, 1]));

    let counts = there.get(&format!("/queries/{id}/counts?by=v&order=rare&limit=1")).await;
    let not_covered =
        json!({"unanswered": 0, "failed": 1, "no_rows": 0, "no_column": 0, "truncated": 0});
    assert_eq!(
        counts,
        json!({"columns": ["v"], "distinct": 2, "expected": 3, "counted": 2, "contested": 0,
            "items": [{"values": ["a&b"], "nodes": 1, "rows": 1, "node_ids": [1]}],
            "not_covered": not_covered, "rows_not_counted": 0, "columns_seen": []})
    );
    let holders = there.list(&format!("/queries/{id}/counts/nodes?by=v&value=1&limit=1")).await;
    assert_eq!(column(&holders, "hostname"), ["a.example", "b.example"]);
    assert_eq!(column(&holders, "rows"), [2, 1]);
    for wrong in ["", "?by=", "?by=v&by=v", "?by=v&ordre=rare", "?by=v&order=x", "/nodes?by=v"] {
        let path = format!("/queries/{id}/counts{wrong}");
        assert_eq!(send(here.api(Method::GET, &path)).await.0, 400, "{wrong}");
    }

    let (_, again) = post(&here, &format!("/queries/{id}/rerun"), json!({"on": ["failed"]})).await;
    let record = |query: &Value| {
        json!(
            ["name", "target", "standing", "rerun_of", "rerun_on", "answered"].map(|it| &query[it])
        )
    };
    let target = json!({"tag_list": [" Web"]});
    assert_eq!(record(&again), json!(["Hunt", target, false, id, ["failed"], 0]));
    let found = there.list("/queries?search=hUNT").await;
    assert_eq!(record(&found[0]), record(&again));
    assert_eq!(record(&found[1]), json!(["Hunt", target, true, null, null, 3]));
    assert_eq!(found[1]["reruns"], json!([again["id"]]));
    assert_eq!(there.list(&format!("/queries?rerun_of={id}")).await, found[..1]);

    let history = there.list("/nodes/3/queries?limit=1").await;
    assert_eq!(column(&history, "outcome"), ["pending", "failed"]);
    assert_eq!(history[1]["error"], "no table");
    assert_eq!(there.list("/nodes/1/queries").await[0]["row_count"], 3);
    post(&here, &format!("/queries/{}/cancel", again["id"].as_str().unwrap()), json!({})).await;
    send(here.api(Method::DELETE, "/nodes/3")).await;
    assert_eq!(there.list("/nodes/3/queries").await[0]["outcome"], "unanswered");
    assert_eq!(send(here.api(Method::GET, "/nodes/4/queries")).await.0, 404);

    keys_are_apart(&here, &there).await;
}

async fn keys_are_apart(here: &Server, there: &Server) {
    let create = async |server: &Server, token: &str, sql: &str| {
        let request = server.api_as(token, Method::POST, "/queries").header("Idempotency-Key", "k");
        let (status, query) = send(request.json(&json!({"query": sql, "all": true}))).await;
        assert_eq!(status, 201, "{query}");
        query["id"].clone()
    };
    let [ann, bob] = [here.new_token("ann", "run").await, here.new_token("bob", "run").await];
    let first = create(here, &ann, "SELECT 1").await;
    assert_ne!(create(here, &bob, "SELECT 1").await, first);
    assert_ne!(create(here, &here.api_token(), "SELECT 2").await, first);
    assert_eq!(create(there, &ann, "SELECT 1").await, first);
    send(here.api(Method::DELETE, "/tokens/ann")).await;
    assert_ne!(create(here, &here.new_token("ann", "run").await, "SELECT 1").await, first);
}

#[tokio::test]
async fn no_search_count_or_history_shows_a_carve_to_a_lower_role() {
    let server = Server::start(&["--plain-http"]).await;
    let agent = server.enroll("a").await;
    let token = server.new_token("reader", "read").await;
    let get = async |path: &str| send(server.api_as(&token, Method::GET, path)).await;
    let carve = async || {
        let (_, carve) = post(&server, "/carves", json!({"path": "/secret", "all": true})).await;
        carve["id"].as_str().unwrap().to_owned()
    };
    let id = carve().await;
    agent.write(&server, json!({"statuses": {&id: 1}, "messages": {&id: "no /secret"}})).await;
    let (_, history) = get("/nodes/1/queries").await;
    assert_eq!(history["items"][0]["outcome"], "failed");
    assert!(!history.to_string().contains("secret"), "{history}");
    for route in ["counts?by=path", "counts/nodes?by=path&value=x"] {
        assert_eq!(get(&format!("/queries/{id}/{route}")).await.0, 403);
    }

    let decoy = json!({"query": "SELECT '/secret'", "all": true});
    let older = server.create(decoy.clone()).await;
    carve().await;
    let newer = server.create(decoy).await;
    carve().await;
    let (_, first) = get("/queries?search=secret&limit=1").await;
    let next = first["next"].as_str().unwrap();
    let (_, second) = get(&format!("/queries?search=secret&limit=1&after={next}")).await;
    let ids = [&first, &second].map(|page| column(page["items"].as_array().unwrap(), "id"));
    assert_eq!(json!([ids, second["next"]]), json!([[[newer], [older]], null]));
    assert_eq!(server.list("/queries?search=secret").await.len(), 5);
}
