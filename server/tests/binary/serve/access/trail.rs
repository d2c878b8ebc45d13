//! What the audit trail holds, and that no change is made without it.

use dispatch_tests::{ScratchDatabase, eventually};
use reqwest::Method;
use serde_json::json;
use sqlx::{Connection, PgConnection};

use super::{assert_has, last_entry};
use crate::{
    harness::{POSTGRES, Server, Upload, send},
    serve::column,
};

dispatch_tests::on_both_databases!(
    the_trail_says_who_did_what,
    a_download_has_one_entry_on_any_number_of_instances,
    no_change_is_made_without_an_entry,
    entries_and_queries_each_have_their_own_retention,
);

async fn the_trail_says_who_did_what(database: ScratchDatabase) {
    let server = Server::start(&["--database", database.url()]).await;
    let agent = server.enroll("a").await;
    let (zoe, reader) = (server.new_token("zoe", "run").await, server.new_token("r", "read").await);
    let create = |token| server.api_as(token, Method::POST, "/queries");

    let request = json!({"query": "SELECT '%é\n'", "host_list": ["a"], "created_by": "mallory"});
    let forwarded = create(&zoe).header("x-forwarded-for", "lies, 192.0.2.7");
    let (_, query) = send(forwarded.json(&request)).await;
    let path = format!("/queries/{}", query["id"].as_str().unwrap());
    for query in [&query, &server.get(&path).await, &server.list("/queries").await[0]] {
        assert_has(query, json!({"created_by": "mallory", "token_name": "zoe"}));
    }
    let expected = json!({
        "token_name": "zoe", "role": "run", "address": "127.0.0.1", "forwarded_for": "192.0.2.7",
        "action": "create_query", "path": "/api/v1/queries", "request": request,
        "outcome": "done", "status": 201, "error": null,
        "query_id": query["id"], "sql": request["query"], "nodes": 1,
    });
    assert_has(&last_entry(&server).await, expected);

    assert_eq!(send(create(&reader).json(&request)).await.0, 403);
    let refused = json!({"token_name": "r", "outcome": "refused", "request": request, "sql": null});
    assert_has(&last_entry(&server).await, refused);

    // No body keeps a request out of the trail, or makes the trail unreadable.
    let deep = format!(r#"{{"query": {}{}}}"#, "[".repeat(126), "]".repeat(126));
    let large = json!({"query": "x".repeat(100_000)}).to_string();
    for body in [r#"{"query": "\u0000", "\u0000": 1}"#, r#"{"query": "\ud800"}"#, &deep, &large] {
        for (token, outcome) in [(&reader, "refused"), (&zoe, "failed")] {
            send(create(token).body(body.to_owned())).await;
            assert_has(&last_entry(&server).await, json!({"outcome": outcome}));
        }
    }

    let carve = server.carve_all().await;
    assert_has(&last_entry(&server).await, json!({"action": "create_carve", "query_id": carve}));
    agent.schedule(&server, &carve, "g").await;
    let upload = Upload::new("g", 10, 10);
    upload.send(&server, &agent).await;
    let path = format!("/carves/{carve}/nodes/1/archive");
    let archive = server.api(Method::GET, &path).send().await.unwrap().bytes().await.unwrap();
    assert_eq!(archive, upload.bytes);
    let fetched = json!({"path": format!("/api/v1{path}"), "outcome": "done"});
    assert_has(&last_entry(&server).await, fetched);

    let all = server.list("/audit").await;
    assert_eq!((all.len(), &server.list("/audit?limit=3").await), (14, &all));
    assert_eq!(server.list("/audit?token_name=Zoe&limit=2").await.len(), 5);
    let made = column(&server.list("/audit?action=create_token").await, "request");
    assert_eq!(column(&made, "name"), ["r", "zoe"]);
    for filter in ["action=create", "token_name=%00", "token=zoe"] {
        assert_eq!(send(server.api(Method::GET, &format!("/audit?{filter}"))).await.0, 400);
    }
    for method in [Method::POST, Method::PUT, Method::PATCH, Method::DELETE] {
        assert_eq!(send(server.api(method, "/audit")).await.0, 405);
    }

    database.execute("UPDATE dispatch_audit SET bytes = 3000000").await;
    assert_eq!(server.get("/audit").await["items"].as_array().unwrap()[..], all[..3]);
    assert_eq!(server.list("/audit").await, all);
}

async fn a_download_has_one_entry_on_any_number_of_instances(database: ScratchDatabase) {
    let config = tempfile::tempdir().unwrap();
    std::fs::write(config.path().join("default.json"), "{}").unwrap();
    let flags = ["--database", database.url(), "--agent-config", config.path().to_str().unwrap()];
    let (one, two) = tokio::join!(Server::start(&flags), Server::start(&flags));
    let agents = [one.enroll("a").await, one.enroll("b").await];
    let (id, other) = (one.ask_all().await, one.ask_all().await);
    for agent in &agents {
        agent.answer(&one, &id, json!([{"n": "1"}])).await;
    }
    let (zoe, max) = (one.new_token("zoe", "admin").await, one.new_token("max", "read").await);

    let results = format!("/queries/{id}/results");
    let respelled = format!("/queries/{}/results?only=rows", id.to_uppercase());
    let of_other = format!("/queries/{other}/results");
    let missing = "/queries/00000000-0000-0000-0000-000000000000/results";
    for (token, path, status) in [
        (&zoe, &*format!("{results}?limit=1"), 200),
        (&zoe, &format!("{results}?limit=1&after=1"), 200),
        (&zoe, &respelled, 200),
        (&zoe, &of_other, 200),
        (&max, &results, 200),
        (&max, missing, 404),
        (&zoe, "/nodes/1/config", 200),
        (&zoe, "/nodes/01/config", 200),
        (&zoe, "/nodes/2/config", 200),
    ] {
        for server in [&one, &two] {
            assert_eq!(send(server.api_as(token, Method::GET, path)).await.0, status, "{path}");
        }
    }
    let readers =
        async |action| column(&one.list(&format!("/audit?action={action}")).await, "token_name");
    assert_eq!(readers("list_results").await, ["max", "zoe", "zoe"]);
    assert_eq!(readers("get_config").await, ["zoe", "zoe"]);
    assert_has(
        &last_entry(&one).await,
        json!({"outcome": "done", "path": "/api/v1/nodes/2/config"}),
    );

    database.execute("UPDATE dispatch_audit SET made_at = made_at - 3600000").await;
    send(two.api_as(&max, Method::GET, &results)).await;
    assert_eq!(readers("list_results").await.len(), 4);

    database.execute("ALTER TABLE dispatch_audit RENAME TO hidden").await;
    assert_eq!(send(one.api(Method::GET, "/nodes/1/config")).await.0, 503);
    assert_eq!(send(one.api(Method::GET, &results)).await.0, 200);
    assert_eq!(send(one.api(Method::DELETE, "/tokens/zoe")).await.0, 204);
    eventually("the log to stand in", async || {
        one.log().matches("audit, with no entry stored").count() == 2
    })
    .await;
}

async fn no_change_is_made_without_an_entry(database: ScratchDatabase) {
    let server = Server::start(&["--database", database.url()]).await;
    server.enroll("a").await;
    server.tag("a", "old").await;
    assert!(server.log().contains("/api/v1/nodes/1/tags/old"));
    let reader = server.new_token("a", "read").await;
    assert_eq!(column(&server.list("/audit").await, "action"), ["create_token", "tag_node"]);

    database.execute("ALTER TABLE dispatch_audit RENAME TO hidden").await;
    assert_eq!(send(server.api(Method::PUT, "/nodes/1/tags/new")).await.0, 503);
    assert_eq!(send(server.api_as(&reader, Method::PUT, "/nodes/1/tags/new")).await.0, 403);
    assert_eq!(server.get("/nodes/1").await["tags"], json!(["old"]));
}

async fn entries_and_queries_each_have_their_own_retention(database: ScratchDatabase) {
    let with = async |flags: &[&str]| {
        Server::start(&[&["--database", database.url()], flags].concat()).await
    };
    let server = with(&["--retention", "1s"]).await;
    server.enroll("a").await;
    let (kept, cancelled) = (server.ask_all().await, server.ask_all().await);
    send(server.api(Method::POST, &format!("/queries/{cancelled}/cancel"))).await;
    eventually("the query to go", async || server.list("/queries").await.len() == 1).await;
    assert_eq!(server.list("/audit").await.len(), 3);

    let server = with(&["--audit-retention", "1s"]).await;
    eventually("the entries to go", async || server.list("/audit").await.is_empty()).await;
    let makers = "SELECT count(*) FROM dispatch_query_origins";
    eventually("its maker to go", async || database.number(makers).await == 1).await;
    assert_eq!(server.get(&format!("/queries/{kept}")).await["token_name"], "server:1");
}

/// The server is killed after the query has committed, while the outcome waits for a lock.
#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn a_crash_leaves_no_query_without_its_entry() {
    let url = POSTGRES.new_database();
    let server = Server::start(&["--database", &url]).await;
    server.enroll("a").await;
    let mut other = PgConnection::connect(&url).await.unwrap();
    let stall = "CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NEW; END';
        CREATE TRIGGER stall BEFORE UPDATE OF status ON dispatch_audit
        FOR EACH ROW EXECUTE FUNCTION stall();
        SELECT pg_advisory_lock(7)";
    sqlx::raw_sql(stall).execute(&mut other).await.unwrap();

    let request = json!({"query": "SELECT 1", "all": true});
    tokio::spawn(server.api(Method::POST, "/queries").json(&request).send());
    eventually("the query", async || server.list("/queries").await.len() == 1).await;
    let server = server.restart().await;
    let query = &server.list("/queries").await[0];
    assert_eq!(query["token_name"], "server:1");
    let entry =
        json!({"status": null, "outcome": "done", "query_id": query["id"], "request": request});
    assert_has(&last_entry(&server).await, entry);
}

#[tokio::test]
async fn a_token_in_sql_or_in_an_escaped_path_stays_out_of_the_trail_and_the_log() {
    let server = Server::start(&[]).await;
    server.enroll("a").await;
    let token = server.new_token("zoe", "read").await;
    server.create(json!({"query": format!("SELECT '{token}'"), "all": true})).await;
    assert_eq!(last_entry(&server).await["sql"], "SELECT '(a token)'");

    let path = format!("/nodes/1/tags/Bearer%20{token}");
    assert_eq!(send(server.api_as(&token, Method::PUT, &path)).await.0, 403);
    assert_eq!(last_entry(&server).await["path"], "/api/v1/nodes/1/tags/Bearer (a token)");
    eventually("the outcome in the log", async || {
        server.log().lines().any(|line| line.contains("audit outcome") && line.contains(":403"))
    })
    .await;
    assert!(!server.log().contains(&token));
}
