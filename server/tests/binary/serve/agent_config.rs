//! `--agent-config`.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use dispatch_tests::{
    eventually,
    servers::{PgBouncer, PoolMode, Postgres},
};
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::node_invalid;
use crate::{
    command::run,
    harness::{Agent, POSTGRES, Server, execute, send},
};

const STATEMENTS: &str = "dispatch_database_statements_total";

struct Folder(TempDir);

impl Folder {
    /// With `default.json` and a file for each tag, each of which schedules a query of its name.
    fn new(tags: &[&str]) -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.write("default.json", &scheduling("default"));
        tags.iter().for_each(|tag| folder.write(&format!("tags/{tag}.json"), &scheduling(tag)));
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn flags(&self) -> [&str; 2] {
        ["--agent-config", self.0.path().to_str().unwrap()]
    }

    /// A server that is quick to see changes.
    async fn serve(&self, flags: &[&str]) -> Server {
        Server::start(&[&self.flags(), &["--max-staleness", "100ms"][..], flags].concat()).await
    }

    /// The same, with a node `a` that has these tags from its first poll. Any that it was given
    /// later would take a while to settle.
    async fn serve_node(&self, tags: &str, flags: &[&str]) -> (Server, Agent) {
        const TAGGING: &str = "a-secret-that-gives-tags";
        self.write("_secrets", &format!("# enroll-tags: {tags}\n{TAGGING}\n"));
        let file = self.path("_secrets");
        let plain = ["--enroll-secret", "a-secret-that-gives-none"];
        let tagging = ["--enroll-secret-file", file.to_str().unwrap()];
        let server = self.serve(&[&plain, &tagging, flags].concat()).await;
        let request = json!({"host_identifier": "a", "enroll_secret": TAGGING});
        let (_, reply) = server.osquery("enroll", request.to_string()).await;
        (server, Agent { key: reply["node_key"].as_str().unwrap().to_owned() })
    }
}

fn scheduling(name: &str) -> String {
    json!({"schedule": {name: {"query": "SELECT 1", "interval": 60}}}).to_string()
}

async fn poll(server: &Server, agent: &Agent) -> (u16, Value) {
    server.osquery("config", agent.signed(json!({}))).await
}

async fn schedule(server: &Server, agent: &Agent) -> Vec<String> {
    let (_, config) = poll(server, agent).await;
    config["schedule"].as_object().unwrap_or_else(|| panic!("{config}")).keys().cloned().collect()
}

async fn comes_to(server: &Server, agent: &Agent, names: &[&str]) {
    eventually(&format!("{names:?}"), async || schedule(server, agent).await == names).await;
}

async fn fault_names(server: &Server, place: &str) {
    let names = |health: Value| health["config_fault"].as_str().is_some_and(|f| f.contains(place));
    eventually(place, async || names(server.health().await)).await;
    let health = server.health().await;
    assert_eq!((&health["status"], &health["config"]), (&json!("degraded"), &json!("broken")));
    let gauge = async || server.metric(r#"dispatch_unhealthy{part="config"}"#).await == 1.0;
    eventually("the metric to show it", gauge).await;
}

async fn tags_given_on_one_instance_reach_another(database: &str, direct: &str) {
    const ODD: &str = "it's \\ $1 $read$ é";
    let folder = Folder::new(&["web", "db", ODD]);
    let server = folder.serve(&["--database", database]).await;
    let other = Server::start(&["--database", database]).await;
    let mut agents = Vec::new();
    for name in 1..=7 {
        agents.push(server.enroll(&format!("n{name}")).await);
    }
    let change = async |verb, nodes: &[&str], tag| {
        for node in nodes {
            run(other.folder(), &["node", verb, node, tag]).await.exited(0);
        }
    };
    change("tag", &["1"], "WEB").await;
    change("tag", &["1"], ODD).await;
    comes_to(&server, &agents[0], &["default", ODD, "web"]).await;
    assert_eq!(schedule(&server, &agents[1]).await, ["default"]);
    change("untag", &["1"], "web").await;
    comes_to(&server, &agents[0], &["default", ODD]).await;

    // A file for a tag that a node already has.
    other.tag("n2", "later").await;
    folder.write("tags/later.json", &scheduling("later"));
    comes_to(&server, &agents[1], &["default", "later"]).await;

    // In one commit, to a set whose count, sum and sum of squares are the same.
    for node in ["n1", "n5", "n6"] {
        other.tag(node, "db").await;
    }
    comes_to(&server, &agents[5], &["default", "db"]).await;
    let swap =
        "UPDATE dispatch_tags SET node_id = CASE node_id WHEN 1 THEN 2 WHEN 5 THEN 3 ELSE 7 END
        WHERE tag = 'db'";
    if database.starts_with("postgres") {
        execute(direct, swap).await;
    } else {
        let pool = sqlx::SqlitePool::connect(database).await.unwrap();
        sqlx::raw_sql(swap).execute(&pool).await.unwrap();
    }
    comes_to(&server, &agents[6], &["default", "db"]).await;
    assert_eq!(schedule(&server, &agents[5]).await, ["default"]);
}

#[tokio::test]
async fn tags_are_followed_on_sqlite() {
    let folder = TempDir::new().unwrap();
    let database = format!("sqlite://{}/db", folder.path().display());
    tags_given_on_one_instance_reach_another(&database, &database).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn tags_are_followed_on_postgres() {
    let database = POSTGRES.new_database();
    tags_given_on_one_instance_reach_another(&database, &database).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and PgBouncer: run tests/run"]
async fn tags_are_followed_behind_a_pooler() {
    let pooler = PgBouncer::start(POSTGRES.port(), PoolMode::Transaction);
    let database = POSTGRES.new_database();
    tags_given_on_one_instance_reach_another(&pooler.url(&database), &database).await;
}

#[tokio::test]
async fn a_poll_costs_no_statement_and_the_command_prints_its_reply() {
    let folder = Folder::new(&["web"]);
    let seldom = ["--max-staleness", "1h", "--heal-within", "2h", "--cache", "none"];
    let server = Server::start(&[&folder.flags()[..], &seldom].concat()).await;
    let agent = server.enroll("a").await;
    server.tag("a", "web").await;
    // Tags that would be paths.
    for tag in ["..%2Fdefault", "..%2F..%2Fsecret", "web%2F..%2Fweb"] {
        server.tag("a", tag).await;
    }
    let server = server.restart().await;

    let before = server.metric(STATEMENTS).await;
    for _ in 0..20 {
        assert_eq!(schedule(&server, &agent).await, ["default", "web"]);
    }
    assert_eq!(server.metric(STATEMENTS).await, before);

    let printed = run(server.folder(), &["node", "config", "a.example"]).await.exited(0).stdout;
    assert_eq!(serde_json::from_str::<Value>(&printed).unwrap(), poll(&server, &agent).await.1);
    assert_eq!(poll(&server, &Agent { key: "1.wrong".into() }).await, node_invalid());
}

#[tokio::test]
async fn a_broken_file_keeps_the_last_good_config_and_stops_a_start() {
    let folder = Folder::new(&["web"]);
    for scratch in ["tags/.web.json.swp", "tags/.#web.json", "tags/web.json~", "tags/README.md"] {
        folder.write(scratch, "not JSON");
    }
    let (server, agent) = folder.serve_node("web", &[]).await;
    comes_to(&server, &agent, &["default", "web"]).await;

    let place = "tags/web.json, line 3";
    folder.write("tags/web.json", "// Half saved\n{\"schedule\": {\n\"web\": ");
    folder.write("default.json", &scheduling("new"));
    fault_names(&server, place).await;
    assert!(server.log().contains(place));
    assert_eq!(schedule(&server, &agent).await, ["default", "web"]);
    let serve = ["serve", "--listen", "127.0.0.1:0"];
    run(server.folder(), &[&serve[..], &folder.flags()].concat()).await.exited(1).said(place);

    folder.write("tags/web.json", &scheduling("mended"));
    comes_to(&server, &agent, &["new", "mended"]).await;
    assert_eq!(server.health().await["config"], "ok");

    fs::remove_dir_all(folder.path("")).unwrap();
    fault_names(&server, "default.json: No such file").await;
    assert_eq!(schedule(&server, &agent).await, ["new", "mended"]);
    run(server.folder(), &[&serve[..], &folder.flags()].concat()).await.exited(1).said("No such");

    folder.write("default.json", &scheduling("alone"));
    comes_to(&server, &agent, &["alone"]).await;
}

#[tokio::test]
async fn the_command_judges_a_folder_with_no_server() {
    let folder = Folder::new(&["web"]);
    let check = async |flags: &[&str]| {
        run(folder.0.path(), &[&["config", "check", "."], flags].concat()).await
    };
    folder.write("renovate.json", r#"{"schedule": ["weekly"]}"#);
    folder.write(".github/ci.yml", "query: x");
    folder.write("_old/osquery.conf", &scheduling("old"));
    folder.write("tags/web.json.bak", "not JSON");
    folder.write("shared/db.json", &scheduling("db"));
    symlink("../shared/db.json", folder.path("tags/db.json")).unwrap();
    check(&["--strict"]).await.exited(0).said("with 0 warnings");

    let strays = ["osquery.conf", "Tags/a.json", "tags/a.conf", "tags/a", "tags/a.json.json"];
    for stray in strays.into_iter().chain(["tags/eu/a.json", "hosts/a.json"]) {
        folder.write(stray, &scheduling("lost"));
        check(&[]).await.exited(1).said(&format!("{stray}: only "));
        fs::remove_file(folder.path(stray)).unwrap();
    }

    let fleets = json!({"options": {"logger_tls_endpoint": "/api/osquery/log"}});
    folder.write("tags/moved.json", &fleets.to_string());
    check(&[]).await.exited(1).said("tags/moved.json, line 1: this server does not answer");
    folder.write("packs/vendor/unused.conf", "{}");
    check(&["--agent-paths=fleet"]).await.exited(0).said("unused.conf: no config names it");
    check(&["--agent-paths=fleet", "--strict"]).await.exited(1);
}

#[tokio::test]
async fn a_node_whose_tags_disagree_is_a_fault_for_as_long_as_it_has_both() {
    let folder = Folder::new(&[]);
    for (tag, shard) in [("prod", 10), ("dev", 20)] {
        let file = json!({"schedule": {"default": {"shard": shard}}});
        folder.write(&format!("tags/{tag}.json"), &file.to_string());
    }
    let (server, agent) = folder.serve_node("prod, dev", &[]).await;
    eventually("a refusal", async || poll(&server, &agent).await.0 == 503).await;
    let cause = "tags/dev.json and tags/prod.json disagree about schedule.default.shard";
    fault_names(&server, cause).await;
    run(server.folder(), &["node", "config", "a"]).await.exited(1).said(cause);

    // Mending the node that was refused last must not hide the first.
    let other = server.enroll("b").await;
    server.tag("b", "prod").await;
    server.tag("b", "dev").await;
    // A newer node's first polls read the database, and say nothing of the tags in memory.
    let server = server.restart().await;
    assert_eq!(poll(&server, &agent).await.0, 503);
    assert_eq!(poll(&server, &other).await.0, 503);
    run(server.folder(), &["node", "untag", "b", "dev"]).await.exited(0);
    eventually("a config", async || poll(&server, &other).await.0 == 200).await;
    let health = server.health().await;
    assert_eq!(health["config_fault"], format!("node 1 gets no config: {cause}"));

    run(server.folder(), &["node", "untag", "a", "dev"]).await.exited(0);
    eventually("health to recover", async || server.health().await["config"] == "ok").await;
    assert_eq!(poll(&server, &agent).await.1["schedule"]["default"]["shard"], 10);
}

#[tokio::test]
async fn a_swap_of_links_as_kubernetes_makes_it_is_one_change() {
    let (old, new, mount) = (Folder::new(&["web"]), Folder::new(&[]), TempDir::new().unwrap());
    // The query moves from one file to the other.
    new.write("default.json", &scheduling("web"));
    new.write("tags/web.json", &scheduling("new"));
    let link = |target: &Path, name| symlink(target, mount.path().join(name)).unwrap();
    link(old.0.path(), "..data");
    link("..data/default.json".as_ref(), "default.json");
    link("..data/tags".as_ref(), "tags");
    let mount = Folder(mount);
    let (server, agent) = mount.serve_node("web", &[]).await;
    comes_to(&server, &agent, &["default", "web"]).await;

    symlink(new.0.path(), mount.path("..data_tmp")).unwrap();
    fs::rename(mount.path("..data_tmp"), mount.path("..data")).unwrap();
    drop(old);
    eventually("the new config", async || {
        let names = schedule(&server, &agent).await;
        assert!(names == ["default", "web"] || names == ["web", "new"], "{names:?}");
        names[1] == "new"
    })
    .await;
}

#[tokio::test]
async fn no_folder_and_too_large_a_config_are_errors() {
    let server = Server::start(&[]).await;
    let (status, reply) = poll(&server, &server.enroll("a").await).await;
    assert_eq!(
        (status, &reply["error"]),
        (404, &json!("this server was started without --agent-config"))
    );
    run(server.folder(), &["node", "config", "a"]).await.exited(1).said("without --agent-config");

    let folder = Folder::new(&["web"]);
    let (server, tagged) = folder.serve_node("web", &[]).await;
    let other = server.enroll("b").await;
    comes_to(&server, &tagged, &["default", "web"]).await;
    folder.write("tags/web.json", &scheduling(&"x".repeat(1 << 20)));
    fault_names(&server, "default.json + tags/web.json: the config is 1048").await;
    assert_eq!(poll(&server, &tagged).await.0, 503);
    assert_eq!(send(server.api(Method::GET, "/nodes/1/config")).await.0, 422);
    assert_eq!(schedule(&server, &other).await, ["default"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn an_outage_is_an_error_and_never_a_config_without_tags() {
    let (postgres, folder) = (Postgres::start(), Folder::new(&["web"]));
    let (server, agent) = folder.serve_node("web", &["--database", &postgres.new_database()]).await;
    comes_to(&server, &agent, &["default", "web"]).await;
    let whole = poll(&server, &agent).await;

    let comes_to_status = async |status| {
        eventually("the reply to change", async || {
            let reply = poll(&server, &agent).await;
            assert!(reply == whole || reply.0 == 503, "{reply:?}");
            reply.0 == status
        })
        .await;
    };
    postgres.kill();
    comes_to_status(503).await;
    postgres.restart();
    comes_to_status(200).await;
}
