//! Agents that cannot join, as the operator sees them, and files that would not let them.

use std::{fs, sync::Arc};

use dispatch_tests::{eventually, openssl};
use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpStream;

use super::own_certificates::{accepts, beside, serving};
use crate::{
    command::run,
    harness::{Server, client_trusting, send},
};

/// The warnings whose message has these words, once there is one.
async fn warnings(server: &Server, words: &str) -> Vec<Value> {
    let found = || {
        let log = server.log();
        let events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let is_it = |event: &Value| event["message"].as_str().unwrap().contains(words);
        events.filter(|event| event["level"] == "WARN" && is_it(event)).collect::<Vec<_>>()
    };
    eventually(words, async || !found().is_empty()).await;
    found()
}

async fn failed_handshakes(server: &Server, cause: &str) -> f64 {
    server.metric(&format!("dispatch_failed_handshakes_total{{cause=\"{cause}\"}}")).await
}

fn written(server: &Server, file: &str) -> String {
    fs::read_to_string(server.folder().join("agent-files").join(file)).unwrap()
}

#[tokio::test]
#[ignore = "needs openssl: run tests/run"]
async fn agents_that_refuse_the_certificate_are_counted_and_logged() {
    let server = Server::start_in(Arc::new(openssl::certificates()), &[]).await;
    // A balancer's check is no failure.
    drop(TcpStream::connect(server.address()).await.unwrap());
    let plain = client_trusting(b"").build().unwrap().get(format!("http://{}", server.address()));
    assert!(plain.send().await.is_err());
    assert_eq!(warnings(&server, "does not speak TLS").await[0]["cause"], "not_tls");

    let started = std::time::Instant::now();
    for _ in 0..20 {
        assert!(!accepts(&server, "other_root", "fleet.example"));
    }
    eventually("all to count", async || failed_handshakes(&server, "certificate").await == 20.0)
        .await;
    let logged = warnings(&server, "does not trust our certificate's CA").await;
    assert!(logged.len() as u64 <= 1 + started.elapsed().as_secs() / 10);
    assert_eq!([&logged[0]["peer"], &logged[0]["name"]], ["127.0.0.1", "fleet.example"]);
    for (cause, count) in [("not_tls", 1.0), ("abandoned", 0.0), ("incompatible", 0.0)] {
        assert_eq!(failed_handshakes(&server, cause).await, count, "{cause}");
    }
}

#[tokio::test]
async fn a_refused_enrolment_names_the_machine_safely() {
    let server = Server::start(&["--plain-http"]).await;
    let request = json!({
        "enroll_secret": "hunter2",
        "host_identifier": format!("web\n\u{1b}[2J{}", "x".repeat(9_000)),
        "host_details": {"system_info": {"hostname": "web.example"}},
    });
    let enroll = server.request(Method::POST, "/osquery/enroll").json(&request);
    send(enroll.header("x-forwarded-for", "192.0.2.7")).await;
    let event = &warnings(&server, "the enrol secret is wrong").await[0];
    assert_eq!([&event["peer"], &event["forwarded_for"]], ["127.0.0.1", "192.0.2.7"]);
    assert_eq!(event["hostname"], "web.example");
    let identifier = event["host_identifier"].as_str().unwrap();
    assert!(identifier.starts_with(r"web\n\u{1b}[2Jxx") && identifier.len() < 200, "{identifier}");
    assert!(!server.log().contains("hunter2"));

    // What osqueryd sends when it cannot read its file.
    let request = json!({"enroll_secret": "", "host_identifier": "db"});
    server.osquery("enroll", request.to_string()).await;
    assert_eq!(warnings(&server, "sent no enrol secret").await[0]["host_identifier"], "db");
    server.osquery("enroll", "[]").await;
    assert_eq!(warnings(&server, "not a JSON object").await[0]["peer"], "127.0.0.1");

    let astray = server.request(Method::POST, "/enroll").header("user-agent", "osquery/5.23.1");
    send(astray).await;
    assert_eq!(warnings(&server, "an agent called a route").await[0]["path"], "/enroll");
    let tls = client_trusting(b"").build().unwrap().get(format!("https://{}", server.address()));
    assert!(tls.send().await.is_err());
    assert_eq!(warnings(&server, "--plain-http").await[0]["peer"], "127.0.0.1");
}

#[tokio::test]
#[ignore = "needs openssl: run tests/run"]
async fn the_files_follow_a_move_to_your_own_certificate_and_back() {
    let folder = Arc::new(openssl::certificates());
    let start = async |flags: &[&str]| Server::start_in(Arc::clone(&folder), flags).await;
    drop(start(&[]).await);
    for flags in [
        &["--tls-cert", "own_ca", "--tls-key", "rsa_key"][..],
        &["--tls-cert", "reversed", "--tls-key", "key"],
        &[],
    ] {
        let server = start(flags).await;
        beside(&server, "agent-files localhost").await.exited(0).said("listens on port");
        assert!(accepts(&server, "agent-files/ca.pem", "localhost"), "{flags:?}");
        assert_eq!(written(&server, "ca.pem").matches("BEGIN").count(), 1);
        beside(&server, "node list").await.exited(0);
    }

    let server = start(&["--tls-cert", "chain", "--tls-key", "key"]).await;
    for ca in ["", " --ca middle", " --ca other_root", " --ca qdispatch-data/ca.pem"] {
        let refused = beside(&server, &format!("agent-files localhost{ca}")).await;
        refused.exited(1).said("give its root with --ca");
    }
    let own = beside(&server, "agent-files localhost --ca chain").await.exited(1);
    own.said("cannot use chain as the agents' CA").said("a server's own certificate");
    beside(&server, "agent-files proxy.example --ca other_root --unchecked").await.exited(0);

    // The root may be a public one.
    let mut public = crate::command::command(server.folder(), &["agent-files", "localhost"]);
    let public = crate::command::Running::start(public.env("SSL_CERT_FILE", "root"));
    public.finish().await.exited(0);
    assert!(accepts(&server, "agent-files/ca.pem", "localhost"));
}

#[tokio::test]
#[ignore = "needs openssl: run tests/run"]
async fn a_name_is_taken_only_if_agents_find_it_in_the_certificate() {
    let server = serving("elsewhere", "key").await;
    for (name, works) in [
        ("a.fleet.example", true),
        ("a.b.fleet.example", false),
        ("fleet.example", false),
        ("localhost", false),
        ("127.0.0.1", false),
    ] {
        assert_eq!(accepts(&server, "root", name), works, "{name}");
        beside(&server, &format!("agent-files {name} --ca root")).await.exited((!works).into());
    }
    beside(&server, "agent-files [::1]:8443").await.exited(2).said("IPv6");
}

#[tokio::test]
#[ignore = "needs openssl: run tests/run"]
async fn behind_a_proxy_the_files_need_its_root() {
    let folder = Arc::new(openssl::certificates());
    drop(Server::start_in(Arc::clone(&folder), &[]).await);
    let server = Server::start_in(folder, &["--plain-http"]).await;
    beside(&server, "agent-files a.example").await.exited(1).said("--plain-http");
    beside(&server, "agent-files a.example --ca middle").await.exited(1).said("add the root");
    beside(&server, "agent-files a.example --ca jumbled_with_key").await.exited(0);
    assert!(!written(&server, "ca.pem").contains("PRIVATE KEY"));
}

#[tokio::test]
async fn agents_get_a_clean_copy_of_a_secret_that_the_server_takes() {
    let folder = Arc::new(TempDir::new().unwrap());
    let start = async |flags: &[&str]| Server::start_in(Arc::clone(&folder), flags).await;
    drop(start(&[]).await);
    let server = start(&["--enroll-secret", "by flag"]).await;
    beside(&server, "agent-files localhost").await.exited(1).said("would refuse this enrol secret");
    drop(server);

    fs::write(folder.path().join("secrets"), "\u{feff}# laptops\r\nfirst\r\nsecond\r\n").unwrap();
    let server = start(&["--enroll-secret-file", "secrets"]).await;
    beside(&server, "agent-files localhost").await.exited(0);
    assert_eq!(written(&server, "enroll-secret"), "first");

    fs::write(folder.path().join("secrets"), "newer\nfirst\n").unwrap();
    beside(&server, "agent-files localhost").await.exited(1).said("SIGHUP");
    server.signal(Signal::SIGHUP);
    eventually("the reload", async || server.log().contains("after SIGHUP")).await;
    // An instance with only the API does not speak for this one.
    let _api = start(&["--role", "api", "--api-token", "token"]).await;
    beside(&server, "agent-files localhost").await.exited(0);
    assert_eq!(written(&server, "enroll-secret"), "newer");
}

#[tokio::test]
async fn the_flags_are_those_of_what_is_served_and_asked_for() {
    let server = Server::start(&[]).await;
    beside(&server, "agent-files localhost --logs").await.exited(1).said("without --agent-logs");
    beside(&server, "agent-files localhost --live --carver").await.exited(0);
    let flags = written(&server, "osquery.flags");
    for line in [
        "--distributed_tls_read_endpoint=/osquery/read?wait=12\n",
        "--distributed_interval=1\n",
        "--disable_carver=false\n--carver_start_endpoint=/osquery/carve/start\n",
        "--carver_continue_endpoint=/osquery/carve/block\n--carver_block_size=262144\n",
    ] {
        assert!(flags.contains(line), "{flags}");
    }
    assert!(!flags.contains("config") && !flags.contains("logger"), "{flags}");

    let (away, ca) = (TempDir::new().unwrap(), server.data_dir().join("ca.pem"));
    let given = ["agent-files", "a.example", "--ca", ca.to_str().unwrap(), "--enroll-secret", "s"];
    run(away.path(), &[&given[..], &["--config", "--logs"]].concat()).await.exited(0);
    let flags = fs::read_to_string(away.path().join("agent-files/osquery.flags")).unwrap();
    for line in ["--config_tls_endpoint=/osquery/config\n", "--logger_tls_endpoint=/osquery/log\n"]
    {
        assert!(flags.contains(line) && !flags.contains("carve"), "{flags}");
    }
}
