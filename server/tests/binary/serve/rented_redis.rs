//! The flags for a managed Redis: a token that changes, a client certificate and a name to verify.

use std::{fs, path::Path, sync::Arc};

use dispatch_tests::{
    eventually,
    servers::{Cluster, Redis, Transport::StrictTls, ca_pem, client_pems},
};
use tempfile::TempDir;

use crate::harness::{Server, qdispatch};

/// Writes a file as a careful sidecar does.
fn replace(folder: &Path, name: &str, text: &str) {
    fs::write(folder.join("new"), text).unwrap();
    fs::rename(folder.join("new"), folder.join(name)).unwrap();
}

fn refusal(folder: &Path, flags: &[&str]) -> String {
    let mut command = qdispatch();
    command.current_dir(folder).args(["serve", "--listen", "127.0.0.1:0"]);
    let output = command.args(flags).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && !message.contains("hunter"), "{message}");
    message
}

async fn until_a_marker_is_stored(server: &Server, primaries: &[Redis]) {
    primaries.iter().for_each(|primary| primary.run("FLUSHALL"));
    let agent = server.enroll("a").await;
    let has_a_marker = |primary: &Redis| {
        let keys: Vec<String> = primary.run("KEYS *");
        keys.iter().any(|key| primary.run::<Vec<u8>>(&format!("GET {key}")) == b"1")
    };
    eventually("a marker", async || {
        assert!(agent.offered(server).await.is_empty());
        primaries.iter().any(has_a_marker)
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn the_credentials_file_is_read_again_while_connected_and_at_each_connection() {
    let servers = [Redis::start_with("requirepass hunter1\nuser next on >hunter2 ~* +@all")];
    let [redis] = &servers;
    let folder = Arc::new(TempDir::new().unwrap());
    let flags = ["--cache", &redis.url(), "--cache-credentials-file", "token"];
    assert!(refusal(folder.path(), &flags).contains("cannot read token"));
    for (text, cause) in [
        ("\n", "token is empty"),
        ("a\nb\nhunter1", "one to a line"),
        ("hunter0", "rejected the user name or password\n"),
    ] {
        replace(folder.path(), "token", text);
        let message = refusal(folder.path(), &flags);
        assert!(message.contains(cause), "{message}");
    }

    replace(folder.path(), "token", "hunter1\n");
    let server = Server::start_in(Arc::clone(&folder), &flags).await;
    until_a_marker_is_stored(&server, &servers).await;
    let id_of = |user: &str| {
        let clients: String = redis.run("CLIENT LIST");
        let client = clients.lines().find(|client| client.contains(&format!(" user={user} ")))?;
        client.split(' ').next().map(str::to_owned)
    };
    let connection = id_of("default").unwrap();

    replace(folder.path(), "token", "\u{feff}next\r\n hunter2 \r\n");
    eventually("the new user to log in", async || id_of("next").is_some()).await;
    assert_eq!(id_of("next"), Some(connection));

    replace(folder.path(), "token", "next\nhunter3");
    redis.run::<()>("ACL SETUSER next resetpass >hunter3");
    redis.run::<()>("CLIENT KILL USER next");
    until_a_marker_is_stored(&server, &servers).await;
    assert!(!server.log().contains("hunter"), "{}", server.log());
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn a_cluster_gets_a_client_certificate_and_is_verified_by_name() {
    let cluster = Cluster::start_on(StrictTls, "");
    let folder = Arc::new(TempDir::new().unwrap());
    let (certificate, key) = client_pems();
    for (name, pem) in [("ca", ca_pem()), ("cert", certificate), ("key", key)] {
        replace(folder.path(), name, pem);
    }
    let trust = ["--cache", &cluster.url(), "--cache-ca", "ca"];
    let name = ["--cache-server-name", "localhost"];
    let identity = ["--cache-cert", "cert", "--cache-key", "key"];

    let message = refusal(folder.path(), &[&trust[..], &name].concat());
    assert!(message.contains("needs a client certificate"), "{message}");
    let message = refusal(folder.path(), &[trust, identity].concat());
    assert!(message.contains("set the server name"), "{message}");

    let server = Server::start_in(folder, &[&trust[..], &name, &identity].concat()).await;
    until_a_marker_is_stored(&server, cluster.primaries()).await;
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn the_near_cache_is_off_until_its_flag_is_given() {
    for (flag, listeners) in [(None, 0), (Some("--near-cache"), 1)] {
        let (servers, folder) = ([Redis::start()], Arc::new(TempDir::new().unwrap()));
        let url = servers[0].url();
        let flags: Vec<_> = ["--cache", &url].into_iter().chain(flag).collect();
        let server = Server::start_in(folder, &flags).await;
        until_a_marker_is_stored(&server, &servers).await;
        assert_eq!(servers[0].statistic("tracking_clients:"), listeners);
    }
}
