//! Finding the server, trusting it and being let in.

use std::fs;

use tempfile::TempDir;

use super::beside;
use crate::{
    command::{Running, command, run},
    harness::Server,
    scripted::Scripted,
};

#[tokio::test]
async fn by_folder_by_flags_or_by_environment() {
    let server = Server::start(&[]).await;
    server.enroll("web").await;
    let (elsewhere, data) = (TempDir::new().unwrap(), server.data_dir());
    let (here, url, token) = (elsewhere.path(), server.url(), server.api_token());
    // As PowerShell saves them.
    let ca = fs::read_to_string(data.join("ca.pem")).unwrap().replace('\n', "\r\n");
    for (file, text) in [("ca", format!("\u{feff}{ca}")), ("token", format!("\u{feff}{token}\r\n"))]
    {
        let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        fs::write(here.join(file), utf16).unwrap();
    }

    let mut by_environment = command(here, &["node", "list"]);
    by_environment.envs([
        ("QDISPATCH_URL", url),
        ("QDISPATCH_API_TOKEN", &token),
        ("QDISPATCH_CA", "ca"),
    ]);
    for finished in [
        beside(&server, "node list").await,
        beside(&server, &format!("node list --url {}", url.replace("127.0.0.1", "localhost")))
            .await,
        run(here, &["node", "list", "--data-dir", data.to_str().unwrap()]).await,
        run(here, &["node", "--url", url, "list", "--api-token-file", "token", "--ca", "ca"]).await,
        Running::start(&mut by_environment).finish().await,
    ] {
        assert!(finished.exited(0).stdout.contains("web.example"));
    }

    for (flags, cause) in [
        (&[][..], "no server found"),
        (&["--url", url, "--ca", "ca"], "needs --api-token or --api-token-file"),
        (&["--url", url, "--ca", "ca", "--api-token", "hunter2"], "token"),
        (&["--url", url, "--api-token", "hunter2"], "give its CA with --ca"),
        (&["--url", url, "--api-token", "hunter2", "--ca", "token"], "no PEM certificate"),
        (&["--url", url, "--api-token-file", "missing"], "cannot read missing"),
        (&["--url", &url.replace("https", "http"), "--api-token", "hunter2"], "use https://"),
        (&["--url", "localhost:8443"], "expected a URL such as https://"),
        (&["--url", "https://me:hunter2@127.0.0.1"], "no user name, password"),
    ] {
        let failed = run(here, &[&["node", "list"], flags].concat()).await.exited(1).said(cause);
        assert!(failed.stdout.is_empty() && !failed.stderr.contains("hunter2"), "{failed:?}");
    }

    let help = Running::start(by_environment.arg("--help")).finish().await.exited(0).stdout;
    assert!(help.contains("QDISPATCH_API_TOKEN") && !help.contains(&token));
}

#[tokio::test]
async fn the_folders_secrets_go_to_no_other_server() {
    let (server, other) = (Server::start(&[]).await, Scripted::start(&[(200, "<html>")]).await);
    let url = &other.url;
    beside(&server, &format!("query list --url {url}")).await.exited(1).said("needs --api-token");
    beside(&server, &format!("simulate --url {url}")).await.exited(1).said("needs --enroll-secret");
    assert_eq!(other.requests(), []);

    let mistaken = beside(&server, &format!("query list --url {url} --api-token t")).await;
    mistaken.exited(1).said("is not a qdispatch API");
}

#[tokio::test]
async fn completions_know_the_commands_and_flags() {
    let folder = TempDir::new().unwrap();
    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        let script = run(folder.path(), &["completions", shell]).await.exited(0).stdout;
        assert!(
            ["untag", "expires-in", "speed"].iter().all(|word| script.contains(word)),
            "{shell}"
        );
    }
}
