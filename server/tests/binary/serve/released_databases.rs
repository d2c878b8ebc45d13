//! A database that a release wrote must open, whole, in every later server.
//!
//! `tests/fixtures` has those of the library, and `tests/fixtures/server` those with the server's
//! tables too. To keep a new release's, run this module with `DISPATCH_TEST_NEW_FIXTURE` set to
//! the path of its two files, less their extensions.

mod since_0_3;

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use dispatch_tests::{ScratchDatabase, eventually, on_both_databases};
use reqwest::Method;
use serde_json::{Value, json};

use super::{column, outcome, progress};
use crate::harness::{Agent, Server, Upload, send};

const YEAR_2200: i64 = 7_258_118_400_000;

on_both_databases!(
    the_librarys_database_of_each_release_is_served,
    the_servers_database_of_each_release_opens_whole,
    a_database_of_this_version_opens_whole,
);

async fn the_librarys_database_of_each_release_is_served(like: ScratchDatabase) {
    for fixture in files_in("../tests/fixtures", like.backup_extension()) {
        let database = ScratchDatabase::from_backup(&fixture);
        let server = serve(&database).await;
        let queries = server.list("/queries").await;
        let (later, queries) = queries.split_at(queries.len() - 4);
        let mut tags = vec![json!(["web"]), json!([])];
        if is_before_0_3(release_of(&fixture)) {
            assert!(later.is_empty(), "{later:?}");
        } else {
            assert_eq!(column(later, "status"), ["running", "running", "completed"]);
            let results = server.list(&format!("/queries/{}/results", text(&later[2]["id"]))).await;
            assert_eq!(results[0]["hostname"], "till-old");
            tags.extend([json!(["shops"]), json!([])]);
        }
        assert_eq!(column(queries, "status"), ["running", "expired", "cancelled", "completed"]);
        let results = server.list(&format!("/queries/{}/results", text(&queries[3]["id"]))).await;
        assert_eq!(column(&results, "host_identifier"), ["id-removed", "id-mac"]);
        assert_eq!(results[0]["rows"], json!([{"z": "🦀", "a": "\0"}]));
        assert_eq!(results[1]["error"], "no\0table");
        assert_eq!(column(&server.list("/nodes").await, "tags"), tags);

        let (running, agent) = (text(&queries[0]["id"]), text(&queries[0]["created_by"]));
        let agent = Agent { key: agent.into() };
        assert_eq!(agent.offered(&server).await, [running]);
        agent.answer(&server, running, json!([])).await;
        assert_eq!(progress(&server, running).await, json!(["running", 2, 1, 0]));

        server.new_token("zoe", "read").await;
        let (carve, upload) = (server.carve_all().await, Upload::new("new", 10, 10));
        agent.schedule(&server, &carve, &upload.guid).await;
        upload.send(&server, &agent).await;
        assert_eq!(archive(&server, &carve, 1).await, upload.bytes);
    }
}

async fn the_servers_database_of_each_release_opens_whole(like: ScratchDatabase) {
    for fixture in files_in("../tests/fixtures/server", like.backup_extension()) {
        assert_whole(&ScratchDatabase::from_backup(&fixture), release_of(&fixture)).await;
    }
}

async fn a_database_of_this_version_opens_whole(database: ScratchDatabase) {
    fill(&database).await;
    for migration in files_in("migrations/sqlite", "sql") {
        for definition in fs::read_to_string(migration).unwrap().split("CREATE TABLE ").skip(1) {
            let table = definition.split(' ').next().unwrap();
            let rows = database.number(&format!("SELECT count(*) FROM {table}")).await;
            assert!(rows > 0, "`fill` must put a row in {table}");
        }
    }
    if let Ok(path) = env::var("DISPATCH_TEST_NEW_FIXTURE") {
        database.back_up(&format!("{path}.{}", database.backup_extension())).await;
    }
    assert_whole(&database, env!("CARGO_PKG_VERSION")).await;
}

/// Puts a row in each of the server's tables, and a carve's node in every state.
async fn fill(database: &ScratchDatabase) {
    let server = serve(database).await;
    let mut agents = Vec::new();
    for host in ["done", "no-such-file", "failed", "uploading", "waiting"] {
        agents.push(server.enroll(host).await);
    }
    let token = server.new_token("zoe", "run").await;
    let revoked = server.new_token("revoked", "admin").await;
    assert_eq!(send(server.api(Method::DELETE, "/tokens/revoked")).await.0, 204);
    let brief = json!({"name": "expired", "role": "read", "expires_in": 1});
    let (_, expired) = send(server.api(Method::POST, "/tokens").json(&brief)).await;
    eventually("the token to expire", async || {
        column(&server.list("/tokens").await, "expired").contains(&json!(true))
    })
    .await;

    let query = create_once(&server, &token).await;
    agents[0].answer(&server, text(&query["id"]), json!([{"z": "🦀"}])).await;

    let carve = server.carve_all().await;
    agents[0].schedule(&server, &carve, "whole").await;
    upload("whole").send(&server, &agents[0]).await;
    agents[1].answer(&server, &carve, json!([])).await;
    let error = json!({"statuses": {&carve: 1}, "messages": {&carve: "no such table"}});
    agents[2].write(&server, error).await;
    agents[3].schedule(&server, &carve, "half").await;
    let session = upload("half").start(&server, &agents[3]).await.unwrap();
    server.send_block(&upload("half").block(&session, 0)).await.unwrap();
    assert_eq!(states(&server, &carve).await.len(), agents.len());

    // A later test needs these, of which the tables keep only hashes.
    let secrets = json!({
        "token": token, "revoked": revoked, "expired": expired["token"],
        "session": session, "key": agents[4].key,
    });
    server.create(json!({"query": secrets.to_string(), "host_list": ["done"]})).await;
    since_0_3::fill(&server).await;
    eventually("the trail to be filled in", async || {
        column(&server.list("/audit").await, "outcome").iter().all(|outcome| outcome == "done")
    })
    .await;
    drop(server);

    let last_until_2200 = format!(
        "UPDATE dispatch_links SET expires_at = {YEAR_2200};
        UPDATE dispatch_queries SET (expires_at, ends_at) = ({YEAR_2200}, {YEAR_2200})
        WHERE succeeded + failed < expected AND cancelled = 0;
        UPDATE dispatch_carves SET expires_at = {YEAR_2200};
        UPDATE dispatch_carve_targets SET deadline = {YEAR_2200} WHERE state = 'scheduled';
        UPDATE dispatch_uploads SET deadline = {YEAR_2200};
        UPDATE dispatch_idempotency_keys SET created_at = {YEAR_2200}"
    );
    database.execute(&last_until_2200).await;
    database.execute("INSERT INTO dispatch_heard_hours VALUES (490000)").await;
}

async fn assert_whole(database: &ScratchDatabase, release: &str) {
    let server = serve(database).await;
    let queries = server.list("/queries").await;
    let [later_queries @ .., secrets, carve, query] = &queries[..] else { panic!("{queries:?}") };
    let secrets: Value = serde_json::from_str(text(&secrets["query"])).unwrap();
    let (carve, token) = (text(&carve["id"]), text(&secrets["token"]));

    let trail = server.list("/audit").await;
    let actions = [
        "create_query",
        "create_carve",
        "create_query",
        "create_token",
        "revoke_token",
        "create_token",
        "create_token",
    ];
    let (later_trail, trail) = trail.split_at(trail.len() - actions.len());
    if is_before_0_3(release) {
        assert_eq!((later_queries.len(), later_trail.len()), (0, 0));
    } else {
        since_0_3::assert_whole(&server, later_queries, later_trail).await;
    }
    assert_eq!(column(trail, "action"), actions);
    let made =
        ["token_name", "role", "outcome", "query_id", "sql", "nodes"].map(|it| &trail[2][it]);
    assert_eq!(json!(made), json!(["zoe", "run", "done", query["id"], "SELECT '🦀'", 1]));

    let whoami =
        async |name| send(server.api_as(text(&secrets[name]), Method::GET, "/whoami")).await;
    assert_eq!(whoami("token").await.1["role"], "run");
    assert_eq!(whoami("revoked").await.0, 401);
    assert_eq!(whoami("expired").await, (401, json!({"error": "the API token has expired"})));

    assert_eq!(query["token_name"], "zoe");
    assert_eq!(outcome(&server, text(&query["id"])).await, json!([{"z": "🦀"}]));
    let again = create_once(&server, token).await;
    assert_eq!((&again["id"], &again["replayed"]), (&query["id"], &json!(true)));

    let left = ["done", "no_such_file", "failed", "uploading", "waiting"];
    assert_eq!(states(&server, carve).await, left);
    server.send_block(&upload("half").block(text(&secrets["session"]), 1)).await.unwrap();
    let waiting = Agent { key: text(&secrets["key"]).into() };
    assert_eq!(waiting.offered(&server).await, [carve]);
    waiting.schedule(&server, carve, "late").await;
    upload("late").send(&server, &waiting).await;
    for (node, guid) in [(1, "whole"), (4, "half"), (5, "late")] {
        assert_eq!(archive(&server, carve, node).await, upload(guid).bytes);
    }
    assert_eq!(server.get(&format!("/carves/{carve}")).await["status"], "completed");
    assert_eq!(database.number("SELECT hour FROM dispatch_heard_hours").await, 490_000);
}

fn release_of(fixture: &Path) -> &str {
    fixture.file_stem().unwrap().to_str().unwrap()
}

fn is_before_0_3(release: &str) -> bool {
    matches!(release, "0.1.0" | "0.2.0")
}

async fn serve(database: &ScratchDatabase) -> Server {
    Server::start(&["--plain-http", "--database", database.url()]).await
}

/// The files with this extension in a folder, given from this package's. There is at least one.
fn files_in(folder: &str, extension: &str) -> Vec<PathBuf> {
    let files = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap();
    let mut files: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|it| it == extension));
    assert!(!files.is_empty(), "{folder} has no .{extension} file");
    files
}

async fn create_once(server: &Server, token: &str) -> Value {
    let request = server.api_as(token, Method::POST, "/queries").header("Idempotency-Key", "once");
    let (status, query) =
        send(request.json(&json!({"query": "SELECT '🦀'", "host_list": ["done"]}))).await;
    assert_eq!(status, 201, "{query}");
    query
}

/// Two blocks, of bytes that no library's version can change.
fn upload(guid: &str) -> Upload {
    Upload { guid: guid.into(), bytes: guid.bytes().chain(0..=255).collect(), block_size: 200 }
}

async fn states(server: &Server, carve: &str) -> Vec<Value> {
    column(&server.list(&format!("/carves/{carve}/nodes")).await, "state")
}

async fn archive(server: &Server, carve: &str, node: i64) -> Vec<u8> {
    let request = server.api(Method::GET, &format!("/carves/{carve}/nodes/{node}/archive"));
    request.send().await.unwrap().error_for_status().unwrap().bytes().await.unwrap().into()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string"))
}
