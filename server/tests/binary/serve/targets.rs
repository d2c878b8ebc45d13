//! Finer targets and checking them, running a query again, and narrowed results.

use dispatch_tests::{ScratchDatabase, on_both_databases};
use reqwest::Method;
use serde_json::{Value, json};

use super::column;
use crate::harness::{Agent, Server, send};

on_both_databases! {
    a_check_says_what_a_query_would_do,
    a_query_runs_again_on_all_or_some_of_its_targets,
    results_are_narrowed_to_rows_or_to_failures,
}

/// Nodes 1, 2 and so on, whose identifiers are `n1`, `n2` and so on.
async fn fleet(database: &ScratchDatabase, size: usize) -> (Server, Vec<Agent>) {
    let server = Server::start(&["--plain-http", "--database", database.url()]).await;
    let mut agents = Vec::new();
    for number in 1..=size {
        agents.push(server.enroll(&format!("n{number}")).await);
    }
    (server, agents)
}

async fn post(server: &Server, path: &str, body: &Value) -> (u16, Value) {
    send(server.api(Method::POST, path).json(body)).await
}

/// The ids of the nodes that have yet to answer a query.
async fn awaited(server: &Server, query: &Value) -> Value {
    let path = format!("/queries/{}/pending", query["id"].as_str().expect("a query"));
    column(&server.list(&path).await, "node_id").into()
}

async fn fail(server: &Server, agent: &Agent, id: &str) {
    agent.write(server, json!({"statuses": {id: 1}, "messages": {id: "no {table}\0"}})).await;
}

async fn a_check_says_what_a_query_would_do(database: ScratchDatabase) {
    let (server, agents) = fleet(&database, 12).await;
    for (node, tag) in [("n1", "web"), ("n1", "prod"), ("n2", "web"), ("n3", "prod")] {
        server.tag(node, tag).await;
    }
    database.execute("UPDATE dispatch_nodes SET last_seen = 1 WHERE id IN (1, 2)").await;
    // Its stored time is as old as the second's, but it is awake.
    agents[0].offered(&server).await;

    let (_, all) = post(&server, "/targets", &json!({"all": true, "not_tags": ["x"]})).await;
    assert_eq!((&all["count"], all["nodes"].as_array().unwrap().len()), (&json!(12), 10));
    assert_eq!(server.list("/queries").await.len(), 0);

    let unseen = r#"left out 1 node not seen for 1h: \"n2.example\""#;
    let typo = r#"{"field":"not_tags","value":"prdo","nearest":"prod"}"#;
    for (mut target, nodes, status, said) in [
        (json!({"all_tags": ["web", " PROD"]}), json!([1]), 201, r#""warnings":[]"#),
        (json!({"tag_list": ["web"], "not_tags": ["prod"]}), json!([2]), 201, r#""unseen":0"#),
        (json!({"tag_list": ["web"], "not_tags": ["prdo"]}), json!([1, 2]), 201, typo),
        (json!({"tag_list": ["web"], "seen_within": 3600}), json!([1]), 201, unseen),
        (json!({"host_list": ["n2", "n3"], "seen_within": 60}), json!([3]), 201, r#""unseen":1"#),
        (json!({"host_list": ["n3", "n4"], "not_tags": ["prod"]}), json!([4]), 201, "named host"),
        (json!({"host_list": ["n2"], "seen_within": 60}), json!([]), 422, "only 1 node not seen"),
        (json!({"all_tags": ["web", "prdo"]}), json!([]), 422, r#""field":"all_tags""#),
        (json!({"host_list": ["n1", "m2"]}), json!([1]), 422, "no node has the host"),
        (json!({"host_list": ["n2"], "not_tags": ["web", "x"]}), json!([]), 422, "lists at once"),
    ] {
        let (checked_status, checked) = post(&server, "/targets", &target).await;
        let shown = column(checked["nodes"].as_array().unwrap(), "id");
        assert_eq!((checked_status, checked["count"].clone()), (200, shown.len().into()));
        assert_eq!(Value::from(shown), nodes, "{target}");
        assert_eq!(checked["refused"].is_string(), status == 422, "{checked}");

        target["query"] = "SELECT 1".into();
        let (created_status, created) = post(&server, "/queries", &target).await;
        assert_eq!(created_status, status, "{created}");
        for reply in [&checked, &created] {
            assert!(reply.to_string().contains(said), "no {said} in {reply}");
        }
        if status == 201 {
            assert_eq!(awaited(&server, &created).await, nodes);
        }
    }

    for (target, cause) in [
        (json!({}), "no target"),
        (json!({"seen_within": 60}), "no target"),
        (json!({"not_tags": []}), "not_tags is empty"),
        (json!({"all": true, "all_tags": ["web"]}), "cannot be given with all_tags"),
        (json!({"all": true, "not_tag": ["web"]}), "unknown field `not_tag`"),
        (json!({"all": true, "seen_within": "1h"}), "seen_within"),
        (json!({"all": true, "seen_within": u64::MAX}), "365 days"),
    ] {
        let (status, refusal) = post(&server, "/targets", &target).await;
        assert!(status == 400 && refusal.to_string().contains(cause), "{target}: {refusal}");
    }
}

async fn a_query_runs_again_on_all_or_some_of_its_targets(database: ScratchDatabase) {
    let (server, agents) = fleet(&database, 5).await;
    let id = server.create(json!({"query": "SELECT 7", "all": true, "expires_in": 600})).await;
    let path = format!("/queries/{id}/rerun");
    let again = async |body: Value| post(&server, &path, &body).await;
    let (status, refusal) = again(json!({"on": ["failed"]})).await;
    assert!(status == 422 && refusal.to_string().contains("has no failed target"), "{refusal}");

    agents[0].answer(&server, &id, json!([])).await;
    fail(&server, &agents[1], &id).await;
    send(server.api(Method::DELETE, "/nodes/5")).await;
    server.enroll("later").await;
    for is_running in [true, false] {
        for (on, nodes, has_removed) in [
            (json!(null), json!([1, 2, 3, 4]), true),
            (json!(["failed"]), json!([2]), true),
            (json!(["unanswered"]), json!([3, 4]), false),
            (json!(["unanswered", "failed"]), json!([2, 3, 4]), true),
        ] {
            let (status, query) = again(json!({"on": on})).await;
            assert_eq!((status, &query["query"]), (201, &json!("SELECT 7")), "{query}");
            assert_eq!(awaited(&server, &query).await, nodes, "{on}");
            let warned = |text| query["warnings"].to_string().contains(text);
            assert_eq!(warned("1 removed node"), has_removed, "{query}");
            assert_eq!(warned("2 nodes will run both"), is_running && nodes != json!([2]));
        }
        send(server.api(Method::POST, &format!("/queries/{id}/cancel"))).await;
    }

    assert!(agents[0].offered(&server).await.len() == 2);
    let (_, query) = send(server.api(Method::POST, &path)).await;
    assert!(agents[0].offered(&server).await.iter().any(|id| query["id"] == **id));
    let time = |field: &str| humantime::parse_rfc3339(query[field].as_str().unwrap()).unwrap();
    assert_eq!(time("expires_at").duration_since(time("created_at")).unwrap().as_secs(), 600);

    for body in [
        json!({"on": []}),
        json!({"on": ["rows"]}),
        json!({"query": "SELECT 8"}),
        json!({"expires_in": 0}),
        json!([]),
    ] {
        assert_eq!(again(body.clone()).await.0, 400, "{body}");
    }
}

async fn results_are_narrowed_to_rows_or_to_failures(database: ScratchDatabase) {
    let (server, agents) = fleet(&database, 9).await;
    let id = server.ask_all().await;
    let large = format!(r#"[{{"n": "{}"}}]"#, "x".repeat(8 << 20));
    let padded = format!("[{}]", " ".repeat(300));
    let answer = async |node: usize, rows: &str| {
        let write = agents[node - 1].signed(json!({"queries": {&id: "ROWS"}}));
        assert_eq!(server.osquery("write", write.replace(r#""ROWS""#, rows)).await.0, 200);
    };
    for (node, rows) in (1..).zip(["[]", "[ ]", r#"[{"n": "1"}]"#, &padded, "[{}]", "[]"]) {
        answer(node, rows).await;
    }
    fail(&server, &agents[6], &id).await;

    let path = format!("/queries/{id}/results");
    let page = async |parameters: &str| {
        let page = server.get(&format!("{path}?{parameters}")).await;
        json!([column(page["items"].as_array().unwrap(), "node_id"), page["next"], page["read_to"]])
    };
    assert_eq!(page("only=rows").await, json!([[3, 5], null, "7"]));
    assert_eq!(page("only=rows&limit=1").await, json!([[3], "3", "3"]));
    assert_eq!(page("only=rows&after=7").await, json!([[], null, "7"]));
    // A narrowed result is the same as in the whole list, cursor included.
    let all = server.list(&path).await;
    assert_eq!(server.list(&format!("{path}?only=failed")).await, all[6..]);
    let one_by_one = server.list(&format!("{path}?only=rows&limit=1")).await;
    assert_eq!(one_by_one, [2, 4].map(|place| all[place].clone()));

    answer(8, &large).await;
    answer(9, "[{}]").await;
    assert_eq!(page("only=rows&after=7").await, json!([[8], "8", "8"]));
    assert_eq!(page("only=rows&after=8").await, json!([[9], null, "9"]));

    let unknown = "/queries/00000000-0000-0000-0000-000000000000/results?only=rows";
    assert_eq!(send(server.api(Method::GET, unknown)).await.0, 404);
    for bad in ["only=row", "only=", "onyl=rows", "only=rows&limit=0", "only=rows&after=x"] {
        assert_eq!(send(server.api(Method::GET, &format!("{path}?{bad}"))).await.0, 400, "{bad}");
    }
}
