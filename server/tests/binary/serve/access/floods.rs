//! A token that keeps on asking fills no disk, shuts nobody out, and can be revoked.

use dispatch_tests::{ScratchDatabase, eventually};
use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;

use super::{last_entry, whoami};
use crate::{
    harness::{Server, send},
    serve::raw::Raw,
};

dispatch_tests::on_both_databases!(refusals_take_bounded_room);

async fn refusals_take_bounded_room(database: ScratchDatabase) {
    let server = Server::start(&["--plain-http", "--database", database.url()]).await;
    let hosts: Vec<_> = (0..500).map(|number| format!("host-{number}")).collect();
    let carve = format!("SELECT * FROM carves -- {}", "x".repeat(10_000));
    for (role, path, mut request, status) in [
        ("read", "/queries", json!({"query": "SELECT 1", "host_list": hosts}), 403),
        ("run", "/queries", json!({"query": carve, "all": true}), 403),
        ("admin", "/tags", json!({"add": ["a"], "host_list": hosts}), 422),
    ] {
        let token = server.new_token(role, role).await;
        let tries = (1..=30).map(|number| {
            request["seen_within"] = number.into();
            let path = format!("{path}?{}", "x".repeat(5_000));
            send(server.api_as(&token, Method::POST, &path).json(&request))
        });
        assert!(join_all(tries).await.iter().all(|reply| reply.0 == status), "{role}");

        let entries = server.list(&format!("/audit?token_name={role}")).await;
        let repeats: u64 = entries.iter().map(|entry| entry["repeats"].as_u64().unwrap()).sum();
        assert_eq!((entries.len(), repeats), (25, 5), "{role}");
        for entry in entries {
            assert!(entry["status"] == status && entry.to_string().len() < 4_000, "{entry}");
        }
    }

    // What does change something is kept whole.
    server.enroll("host-1").await;
    let query = json!({"query": "SELECT 1", "host_list": vec!["host-1"; 500]});
    let tags = json!({"add": ["a"], "host_list": hosts, "skip_unknown_hosts": true});
    for (path, request) in [("/queries", query), ("/tags", tags)] {
        assert!(send(server.api(Method::POST, path).json(&request)).await.0 < 300);
        assert_eq!(last_entry(&server).await["request"], request);
    }
}

#[tokio::test]
async fn a_tokens_backlog_holds_up_no_other() {
    let flags = ["--plain-http", "--max-connections", "16", "--idle-timeout", "1h"];
    let server = Server::start(&flags).await;
    let agent = server.enroll("a").await;
    let greedy = server.new_token("greedy", "run").await;
    let unfinished = format!(
        "POST /api/v1/queries HTTP/1.1\r\nauthorization: Bearer {greedy}\r\n\
        connection: close\r\ncontent-length: 100\r\n\r\n{{"
    );
    let mut held = Vec::new();
    for _ in 0..8 {
        let mut raw = Raw::connect(&server).await;
        raw.offer(&unfinished).await;
        held.push(raw);
    }
    eventually("its share to fill", async || whoami(&server, &greedy).await.0 == 503).await;

    let id = server.ask_all().await;
    assert_eq!(agent.offered(&server).await, [id]);
    assert_eq!(send(server.api(Method::DELETE, "/tokens/greedy")).await.0, 204);

    // Two had begun, and those that were waiting end with the token. The rest were turned away.
    let replies = held.into_iter().map(async |mut raw| {
        raw.offer(&" ".repeat(99)).await;
        raw.reply().await.0
    });
    let mut statuses = join_all(replies).await;
    statuses.sort_unstable();
    assert_eq!(statuses[..4], [400, 400, 401, 401]);
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn a_token_can_be_revoked_on_a_full_disk() {
    use std::{fs::File, io::Write, process::Command};

    use crate::harness::Upload;

    let mut unshare = Command::new("unshare");
    let mount = r#"mkdir disk && mount -t tmpfs -o size=16m tmpfs disk && exec "$@""#;
    unshare.args(["--map-root-user", "--mount", "sh", "-c", mount, "sh"]);
    let server = Server::start_under(unshare, &["--database", "sqlite://disk/fleet.db"]).await;
    let agent = server.enroll("a").await;
    let tokens = [server.new_token("a", "run").await, server.new_token("b", "run").await];
    let last = server.new_token("c", "run").await;
    let carve = server.carve_all().await;
    agent.schedule(&server, &carve, "g").await;
    Upload::new("g", 400_000, 200_000).send(&server, &agent).await;
    let empty = server.carve_all().await;
    // This empties SQLite's log, so that no write finds room in it.
    assert_eq!(send(server.api(Method::DELETE, &format!("/carves/{empty}"))).await.0, 204);

    let other = server.as_it_sees(&server.folder().join("disk/other"));
    let mut other = File::create(other).unwrap();
    let create = json!({"query": format!("SELECT '{}'", "x".repeat(100_000)), "all": true});
    for (name, token) in ["a", "b"].into_iter().zip(&tokens) {
        while other.write_all(&[1; 4_096]).is_ok() {}
        eventually("writes to fail", async || {
            send(server.api_as(token, Method::POST, "/queries").json(&create)).await.0 == 503
        })
        .await;
        assert_eq!(send(server.api(Method::DELETE, &format!("/tokens/{name}"))).await.0, 204);
        assert_eq!(whoami(&server, token).await.0, 401);
    }
    assert!(!server.list("/audit?action=revoke_token").await.is_empty());

    // Whatever fills the disk takes all that each of these gives up, and the next still works.
    for path in [&format!("/carves/{carve}"), "/tokens/c"] {
        while other.write_all(&[1; 4_096]).is_ok() {}
        assert_eq!(send(server.api(Method::DELETE, path)).await.0, 204, "{path}");
    }
    assert_eq!(whoami(&server, &last).await.0, 401);
}
