//! The first run, and the ways to give settings.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, sync::Arc};

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;
use tempfile::TempDir;

use crate::harness::{Server, qdispatch, send};

pub(super) fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

#[tokio::test]
async fn the_first_run_makes_private_files_that_later_runs_keep() {
    let server = Server::start(&[]).await;
    let folder = server.data_dir();
    assert!(server.stdout().contains("qdispatch agent-files"));
    assert_eq!(mode(&folder), 0o700);
    for secret in ["ca-key.pem", "enroll-secret", "api-token", "qdispatch.db", "qdispatch.db-wal"] {
        assert_eq!(mode(&folder.join(secret)), 0o600, "{secret}");
    }
    let read = |name| fs::read_to_string(folder.join(name)).unwrap();
    let generated = ["ca.pem", "enroll-secret", "api-token"].map(read);
    let agent = server.enroll("a").await;

    let server = server.restart().await;
    assert_eq!(["ca.pem", "enroll-secret", "api-token"].map(read), generated);
    assert_eq!(read("url").trim(), server.url());
    assert_eq!(server.stdout(), "");
    assert!(agent.offered(&server).await.is_empty());
}

#[tokio::test]
async fn first_runs_that_race_agree_on_the_ca_and_the_secrets() {
    let folder = Arc::new(TempDir::new().unwrap());
    let servers = join_all((0..6).map(|_| Server::start_in(Arc::clone(&folder), &[]))).await;
    for (number, server) in servers.iter().enumerate() {
        server.enroll(&number.to_string()).await;
        assert_eq!(server.list("/nodes").await.len(), number + 1);
    }
}

#[tokio::test]
async fn every_one_of_several_secrets_works() {
    let folder = Arc::new(TempDir::new().unwrap());
    fs::write(folder.path().join("tokens"), "\u{feff}second\r\n third \r\n").unwrap();
    let tokens = ["--api-token", "first", "--api-token-file", "tokens"];
    let secrets = ["--enroll-secret", "-old", "--enroll-secret", "new, with a comma"];
    let server = Server::start_in(folder, &[tokens, secrets].concat()).await;

    for (token, expected) in [("first", 200), ("second", 200), ("third", 200), ("firs", 401)] {
        let request = server.request(Method::GET, "/api/v1/nodes");
        let request = request.header("authorization", format!("bearer {token}"));
        assert_eq!(send(request).await.0, expected, "{token}");
    }
    for secret in ["-old", "new, with a comma\n"] {
        let request = json!({"enroll_secret": secret, "host_identifier": "a"});
        assert!(server.osquery("enroll", request.to_string()).await.1["node_key"].is_string());
    }
    assert!(!server.data_dir().join("api-token").exists());
}

#[tokio::test]
async fn the_data_folder_may_have_any_name() {
    let name = "a b+%41?mode=memory#é";
    let server = Server::start(&["--plain-http", "--data-dir", name]).await;
    assert!(server.folder().join(name).join("qdispatch.db").exists());
}

#[tokio::test]
async fn with_every_setting_given_no_data_folder_is_needed() {
    let flags = "--data-dir /dev/null/none --database sqlite::memory: --plain-http \
        --enroll-secret secret --api-token token";
    let server = Server::start(&flags.split(' ').collect::<Vec<_>>()).await;
    server.enroll("a").await;
    assert_eq!(server.list("/nodes").await.len(), 1);
}

#[test]
fn a_bad_setting_stops_the_server_with_its_cause_and_no_secret() {
    let folder = TempDir::new().unwrap();
    for (flags, cause) in [
        ("--role agents", "--role agents needs --enroll-secret"),
        ("--role api", "--role api needs --api-token"),
        ("--api-token hunter2 --enroll-secret hunter2", "is also an enrol secret"),
        ("--api-token=", "--api-token is empty"),
        ("--api-token-file missing", "cannot read missing"),
        ("--database mysql://u:hunter2@127.0.0.1/d", "sqlite:// or postgres://"),
        ("--database postgres://u:hunter2@127.0.0.1:port/d", "invalid database URL"),
        ("--cache memcached://u:hunter2@127.0.0.1", "--cache must be"),
        ("--cache redis://u:hunter2@127.0.0.1:port", "cannot use --cache"),
        ("--cache-ca ca.pem", "needs a rediss URL"),
        ("--cache-cert a --cache-key b", "--cache-cert needs a rediss URL"),
        ("--cache-cert a", "--cache-key"),
        ("--cache-key b", "--cache-cert"),
        ("--cache-server-name a", "--cache-server-name needs a rediss URL"),
        ("--near-cache", "--near-cache needs a Redis URL"),
        ("--cache-credentials-file a", "needs a Redis URL"),
        ("--tls-cert missing", "--tls-key"),
        ("--plain-http --tls-cert a --tls-key b", "cannot be used with"),
        ("--max-staleness 5", "unit"),
        ("--retention 0s", "or forever"),
    ] {
        let mut command = qdispatch();
        command.current_dir(&folder).args(["serve", "--listen", "127.0.0.1:0"]);
        let output = command.args(flags.split(' ')).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && message.contains(cause), "{flags}: {message}");
        assert!(!message.contains("hunter2"), "{message}");
    }
}

#[test]
fn help_shows_no_secret_from_the_environment() {
    let names = ["DATABASE", "CACHE", "ENROLL_SECRET", "API_TOKEN"];
    for (command, shown) in
        [("serve", "ENROLL_SECRET"), ("agent-files", "ENROLL_SECRET"), ("migrate", "DATABASE")]
    {
        let variables = names.map(|name| (format!("QDISPATCH_{name}"), "hunter2"));
        let output = qdispatch().args([command, "--help"]).envs(variables).output().unwrap();
        let help = String::from_utf8(output.stdout).unwrap();
        assert!(
            help.contains(&format!("QDISPATCH_{shown}")) && !help.contains("hunter2"),
            "{help}"
        );
    }
}
