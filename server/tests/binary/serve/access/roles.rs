//! What each role may do.

use reqwest::Method;
use serde_json::json;

use super::{assert_has, last_entry};
use crate::harness::{Server, send};

const ROLES: [&str; 3] = ["read", "run", "admin"];

/// The lowest role for a route, and whether each attempt is audited, as the manual puts it.
fn policy(method: &Method, path: &str) -> (&'static str, bool) {
    let is_change = method != Method::GET && path != "/targets";
    let is_secret = ["/carves", "/tokens", "/audit", "/config"].iter().any(|it| path.contains(it));
    let role = match is_change {
        false if !is_secret => "read",
        true if path.starts_with("/queries") => "run",
        _ => "admin",
    };
    (role, is_change || path.ends_with("/archive"))
}

#[tokio::test]
async fn every_route_has_a_rule_and_holds_every_role_to_it() {
    let server = Server::start(&["--plain-http"]).await;
    let mut tokens = Vec::new();
    for role in ROLES {
        tokens.push(server.new_token(role, role).await);
    }
    let (document, mut walked) = (server.get("/openapi.json").await, 0);
    for (template, operations) in document["paths"].as_object().unwrap() {
        let Some(template) = template.strip_prefix("/api/v1") else { continue };
        let parts = template.split('/').map(|part| if part.starts_with('{') { "0" } else { part });
        let path = parts.collect::<Vec<_>>().join("/");
        for (method, operation) in operations.as_object().unwrap() {
            let method: Method = method.to_uppercase().parse().unwrap();
            let (route, (needed, is_audited)) =
                (format!("{method} {template}"), policy(&method, template));
            assert_eq!(operation["x-role"], needed, "the rule for {route} in api/rules.rs");
            // These get an entry only if they succeed, which none here does.
            let shows_data = ["/results", "/counts", "/counts/nodes", "/config"]
                .iter()
                .any(|end| template.ends_with(end));
            assert_eq!(operation["x-audited"], is_audited || shows_data, "{route}");
            let can_refuse = needed != "read" || shows_data;
            assert_eq!(operation["responses"]["403"].is_object(), can_refuse, "{route}");

            // The router serves HEAD wherever it does GET.
            let methods = [Some(method.clone()), (method == Method::GET).then_some(Method::HEAD)];
            for method in methods.into_iter().flatten() {
                let mut is_allowed = false;
                for (role, token) in ROLES.into_iter().zip(&tokens) {
                    is_allowed |= role == needed;
                    let before = last_entry(&server).await;
                    let reply = server.api_as(token, method.clone(), &path).send().await.unwrap();
                    let (status, entry) = (reply.status().as_u16(), last_entry(&server).await);
                    assert!(status != 401 && status < 500, "{route} as {role}: {status}");
                    assert_eq!(status != 403, is_allowed, "{route} as {role}");
                    assert_eq!(entry != before, is_audited || !is_allowed, "{route} as {role}");
                    if entry != before {
                        let (action, method) = (&operation["operationId"], method.as_str());
                        assert_has(
                            &entry,
                            json!({"token_name": role, "role": role, "status": status}),
                        );
                        assert_has(&entry, json!({"action": action, "method": method}));
                    }
                }
            }
            walked += 1;
        }
    }
    assert!(walked >= 23, "{walked}");
}

#[tokio::test]
async fn only_admin_carves_or_changes_an_agent_by_way_of_sql() {
    let server = Server::start(&["--plain-http"]).await;
    let (agent, run) = (server.enroll("a").await, server.new_token("ci", "run").await);
    let post = |path: &str| server.api_as(&run, Method::POST, path);
    for sql in [
        "SELECT * FROM carves WHERE carve = 1 AND path = '/etc/shadow'",
        "select Carve/**/(path) from file where path = '/etc/shadow'",
        "SELECT * FROM temp.'CARVES' NATURAL JOIN (SELECT 1)",
        "SELECT 1; CREATE VIEW v(a, b, c, d, e, f, g, h) AS SELECT * FROM[carves]",
        "SELECT $a('), * FROM \u{feff}`carves` --'",
        "create temp view processes AS SELECT 1 AS pid",
        "SELECT $a(');DROP TABLE users --'",
        "PRAGMA 'Case_Sensitive_Like' = 1",
    ] {
        let request = json!({"query": sql, "all": true});
        let (status, refusal) = send(post("/queries").json(&request)).await;
        assert_eq!(status, 403, "{sql}");
        let entry = json!({"outcome": "refused", "request": request, "error": refusal["error"]});
        assert_has(&last_entry(&server).await, entry);
    }
    assert!(agent.offered(&server).await.is_empty());

    let by_hand = server.create(json!({"query": "SELECT * FROM carves", "all": true})).await;
    for (id, for_admin) in [(by_hand, 201), (server.carve_all().await, 422)] {
        assert_eq!(send(post(&format!("/queries/{id}/cancel"))).await.0, 403);
        let rerun = format!("/queries/{id}/rerun");
        assert_eq!(send(post(&rerun)).await.0, 403);
        assert_eq!(send(server.api(Method::POST, &rerun)).await.0, for_admin);
    }
    assert_eq!(agent.offered(&server).await.len(), 3);

    let harmless =
        json!({"query": "SELECT * FROM file WHERE path IN ('/carves', 'drop')", "all": true});
    let (_, created) = send(post("/queries").json(&harmless)).await;
    let (_, again) =
        send(post(&format!("/queries/{}/rerun", created["id"].as_str().unwrap()))).await;
    assert_eq!(again["token_name"], "ci");
    assert_has(
        &last_entry(&server).await,
        json!({"action": "rerun_query", "query_id": again["id"]}),
    );
    let cancel = format!("/queries/{}/cancel", server.ask_all().await);
    assert_has(
        &send(post(&cancel)).await.1,
        json!({"status": "cancelled", "token_name": "server:1"}),
    );
}

#[tokio::test]
async fn only_admin_sees_a_carves_path() {
    let server = Server::start(&["--plain-http"]).await;
    let agent = server.enroll("a").await;
    let request = json!({"path": "/etc/hosts", "name": "Fetch /etc/hosts", "all": true});
    let (_, carve) = send(server.api(Method::POST, "/carves").json(&request)).await;
    let carve = carve["id"].as_str().unwrap().to_owned();
    let error = json!({"statuses": {&carve: 1}, "messages": {&carve: "cannot read /etc/hosts"}});
    agent.write(&server, error).await;
    let run = server.new_token("ci", "run").await;

    let document = server.get("/openapi.json").await;
    let mut shown_to_admin = 0;
    for (template, operations) in document["paths"].as_object().unwrap() {
        let Some(template) = template.strip_prefix("/api/v1") else { continue };
        let id = if template.starts_with("/nodes") { "1" } else { &carve };
        let path = template.replace("{id}", id);
        if path.contains('{') || path == "/openapi.json" {
            continue;
        }
        for method in operations.as_object().unwrap().keys() {
            let method: Method = method.to_uppercase().parse().unwrap();
            let (_, reply) = send(server.api_as(&run, method.clone(), &path)).await;
            assert!(!reply.to_string().contains("/etc/hosts"), "{method} {template}: {reply}");
            if method == Method::GET {
                let (_, reply) = send(server.api(method, &path)).await;
                shown_to_admin += usize::from(reply.to_string().contains("/etc/hosts"));
            }
        }
    }
    assert!(shown_to_admin >= 6, "{shown_to_admin}");
}
