//! Enrol secrets that carry tags.

use std::{fs, sync::Arc};

use dispatch_tests::{ScratchDatabase, eventually, on_both_databases};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    command::run,
    harness::{Agent, Server},
};

on_both_databases!(a_node_has_its_secrets_tags_from_the_start);

const ODD: &str = "plain enroll-tags: web, tags=db # x";
const SECRETS: &str = "\u{feff}# Enroll-Tags: Web, prod\r\n# for the shop\r\nof-web\r\n\r\n";

async fn enroll(server: &Server, host: &str, secret: &str) -> (u16, Value) {
    let request = json!({"enroll_secret": secret, "host_identifier": host});
    server.osquery("enroll", request.to_string()).await
}

async fn tags(server: &Server, host: &str) -> Value {
    server.get(&server.node_path(host).await).await["tags"].take()
}

async fn a_node_has_its_secrets_tags_from_the_start(database: ScratchDatabase) {
    let folder = Arc::new(TempDir::new().unwrap());
    let write = |file, text: &str| fs::write(folder.path().join(file), text).unwrap();
    fs::create_dir_all(folder.path().join("config/tags")).unwrap();
    write("config/default.json", "{}");
    write("config/tags/web.json", r#"{"options": {"web": true}}"#);
    write("secrets", &format!("{SECRETS}{ODD}\r\n"));
    let flags = ["--enroll-secret-file=secrets", "--agent-config=config", "--max-staleness=2s"];
    let flags = [&flags[..], &["--database", database.url()]].concat();
    let server = Server::start_in(Arc::clone(&folder), &flags).await;

    // The key is learnt well before the tags in memory are next read. No poll misses the tag.
    let (_, reply) = enroll(&server, "a", "of-web").await;
    let agent = Agent { key: reply["node_key"].as_str().unwrap().into() };
    eventually("the key to be in memory", async || {
        let before = server.metric("dispatch_key_lookups_total").await;
        let (_, config) = server.osquery("config", agent.signed(json!({}))).await;
        assert_eq!(config["options"]["web"], true, "{config}");
        server.metric("dispatch_key_lookups_total").await == before
    })
    .await;
    assert_eq!(tags(&server, "a").await, json!(["prod", "web"]));
    enroll(&server, "b", ODD).await;
    assert_eq!(tags(&server, "b").await, json!([]));
    // An agent may have been given the server's own file.
    enroll(&server, "c", SECRETS).await;
    assert_eq!(tags(&server, "c").await, json!(["prod", "web"]));

    run(server.folder(), &["agent-files", server.address()]).await.exited(0);
    let written = fs::read_to_string(server.folder().join("agent-files/enroll-secret"));
    assert_eq!(written.unwrap(), "of-web");

    // A server is re-imaged, and has only the secret with no tags.
    write("config/tags/db.json", r#"{"options": {"password": "hunter2"}}"#);
    eventually("the new file", async || server.log().contains(r#"[\"db\", \"web\"]"#)).await;
    for host in ["a", "c"] {
        server.tag(host, "db").await;
        server.tag(host, "rack-7").await;
    }
    let (_, reply) = enroll(&server, "c", ODD).await;
    let (_, config) = server.osquery("config", reply.to_string()).await;
    assert_eq!((config.get("options"), tags(&server, "c").await), (None, json!(["rack-7"])));
    let entries = server.list("/audit?action=change_enroll_secret").await;
    let [entry] = &entries[..] else { panic!("{entries:?}") };
    assert_eq!(entry["request"]["remove"], json!(["db", "prod", "web"]), "{entry}");
    assert_eq!((&entry["request"]["node_id"], &entry["outcome"]), (&json!(3), &json!("done")));

    let hang_up = async |words: &str| {
        server.signal(Signal::SIGHUP);
        eventually(words, async || server.log().contains(words)).await;
    };
    write("secrets", "#enrol_tags:new\nof-web\n");
    hang_up("secrets in use after SIGHUP").await;
    write("secrets", "of-web\n# enroll-tags: below\n");
    hang_up("no secret follows the tags on line 2 of secrets").await;
    enroll(&server, "a", "of-web").await;
    assert_eq!(tags(&server, "a").await, json!(["db", "new", "rack-7"]));

    // No tag goes without its entry.
    write("secrets", "of-web\n#enrol_tags:new\nsecond\n");
    server.signal(Signal::SIGHUP);
    eventually("the second secret", async || {
        enroll(&server, "b", "second").await.1["node_key"].is_string()
    })
    .await;
    database.execute("ALTER TABLE dispatch_audit RENAME TO hidden").await;
    assert_eq!(enroll(&server, "a", "of-web").await.0, 503);
    assert_eq!(tags(&server, "a").await, json!(["db", "new", "rack-7"]));

    // There is no node without its tags, even for a moment.
    database.execute("ALTER TABLE dispatch_tags RENAME TO elsewhere").await;
    assert_eq!(enroll(&server, "d", "second").await.0, 503);
    assert_eq!(database.number("SELECT count(*) FROM dispatch_nodes").await, 3);
}
