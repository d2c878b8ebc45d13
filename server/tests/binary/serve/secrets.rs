//! Files of tokens and enrol secrets, as people keep them.

use std::{fs, sync::Arc};

use dispatch_tests::eventually;
use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::json;
use tempfile::TempDir;

use crate::{
    command::run,
    harness::{Server, send},
};

const LONG: &str = "long-enough-not-to-guess";

async fn start_with(tokens: &str, secrets: &str) -> Server {
    let folder = Arc::new(TempDir::new().unwrap());
    fs::write(folder.path().join("tokens"), tokens).unwrap();
    fs::write(folder.path().join("secrets"), secrets).unwrap();
    let flags = ["--api-token-file", "tokens", "--enroll-secret-file", "secrets"];
    Server::start_in(folder, &flags).await
}

async fn opens(server: &Server, token: &str) -> bool {
    send(server.request(Method::GET, "/api/v1/nodes").bearer_auth(token)).await.0 == 200
}

async fn enrols(server: &Server, secret: &str) -> bool {
    let request = json!({"enroll_secret": secret, "host_identifier": "a"});
    server.osquery("enroll", request.to_string()).await.1["node_key"].is_string()
}

/// Sends SIGHUP, and waits until the log says this once more.
async fn hang_up(server: &Server, words: &str) {
    let before = server.log().matches(words).count();
    server.signal(Signal::SIGHUP);
    eventually(words, async || server.log().matches(words).count() > before).await;
}

#[tokio::test]
async fn a_comment_opens_nothing_and_doubtful_lines_are_named() {
    let tokens = format!("# ops team\n#\n#hunter2\n{LONG}\nhunter3\n");
    let server = start_with(&tokens, "# laptops\nthe-secret-of-the-laptops\n").await;
    for comment in ["# ops team", "#", "#hunter2", "hunter2", ""] {
        assert!(!opens(&server, comment).await, "{comment}");
    }
    assert!(opens(&server, LONG).await && opens(&server, "hunter3").await);
    assert!(!enrols(&server, "# laptops").await);

    let log = server.log();
    assert!(log.contains("line 3 of tokens is a comment"));
    assert!(log.contains("line 5 of tokens is short enough to guess"));
    assert_eq!(log.matches(" of tokens").count(), 2);
    assert!(!log.contains("hunter") && !log.contains(" of secrets"));

    let client = run(server.folder(), &["node", "list", "--api-token-file", "tokens"]).await;
    client.exited(0).said("warning: line 3 of tokens is a comment");

    fs::write(server.folder().join("tokens"), "#hunter2\n").unwrap();
    let serve = ["serve", "--listen", "127.0.0.1:0", "--api-token-file", "tokens"];
    run(server.folder(), &serve).await.exited(1).said("tokens holds no secret: line 1");
}

#[tokio::test]
async fn an_agent_may_send_the_servers_own_file() {
    for file in ["\u{feff}first\r\n", "\u{feff}# laptops\r\nfirst\r\nsecond\r\n"] {
        let server = start_with(LONG, file).await;
        // osqueryd trims white space, and nothing else.
        assert!(enrols(&server, file.trim_ascii()).await, "{file:?}");
        assert!(!enrols(&server, "a guess\nfirst").await);
    }
}

#[tokio::test]
async fn sighup_reads_the_files_again_and_a_bad_one_changes_nothing() {
    const DONE: &str = "secrets in use after SIGHUP";
    let server = start_with("old token", "old secret").await;
    let write = |file, text| fs::write(server.folder().join(file), text).unwrap();
    write("tokens", "new token");
    write("secrets", "new secret");
    hang_up(&server, DONE).await;
    assert!(opens(&server, "new token").await && !opens(&server, "old token").await);
    assert!(enrols(&server, "new secret").await && !enrols(&server, "old secret").await);

    write("tokens", "newest token");
    write("secrets", "# all gone\n");
    hang_up(&server, DONE).await;
    assert!(server.log().contains("keeping the old enrol secrets"));
    assert!(opens(&server, "newest token").await && enrols(&server, "new secret").await);

    write("tokens", "new secret");
    hang_up(&server, "an API token is also an enrol secret").await;
    fs::remove_file(server.folder().join("tokens")).unwrap();
    hang_up(&server, "keeping the old API tokens").await;
    assert!(opens(&server, "newest token").await && !opens(&server, "new secret").await);
}
