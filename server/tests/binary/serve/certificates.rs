//! The server's certificate, and the files that make agents trust it.

use std::{fs, path::Path, sync::Arc};

use reqwest::tls::Version;
use serde_json::json;
use tempfile::TempDir;

use super::starting::mode;
use crate::harness::{Server, client_trusting, qdispatch, send};

/// Whether a client that trusts `ca` and knows the server as `name` can connect.
async fn is_trusted(server: &Server, ca: &[u8], name: &str) -> bool {
    let client = client_trusting(ca).resolve(name, server.address().parse().unwrap());
    let url = server.url().replace("127.0.0.1", name) + "/healthz";
    client.build().unwrap().get(url).send().await.is_ok()
}

/// Runs a command in `folder`, and returns its error message if it fails.
fn run(folder: &Path, arguments: &str) -> Result<(), String> {
    let output = qdispatch().current_dir(folder).args(arguments.split(' ')).output().unwrap();
    output.status.success().then_some(()).ok_or_else(|| String::from_utf8(output.stderr).unwrap())
}

#[tokio::test]
async fn agent_files_work_at_once_and_after_a_restart() {
    let server = Server::start(&[]).await;
    let ca = fs::read(server.data_dir().join("ca.pem")).unwrap();
    assert!(!is_trusted(&server, &ca, "fleet.example").await);

    run(server.folder(), "agent-files Fleet.Example:8443").unwrap();
    let out = server.folder().join("agent-files");
    let read = |name| fs::read_to_string(out.join(name)).unwrap();
    assert_eq!(fs::read_dir(&out).unwrap().count(), 3);
    assert_eq!(mode(&out.join("enroll-secret")), 0o600);
    assert_eq!(read("ca.pem").as_bytes(), ca);
    assert_eq!(
        read("osquery.flags").lines().collect::<Vec<_>>(),
        [
            "--tls_hostname=fleet.example:8443",
            "--tls_server_certs=/etc/osquery/ca.pem",
            "--enroll_secret_path=/etc/osquery/enroll-secret",
            "--enroll_tls_endpoint=/osquery/enroll",
            "--host_identifier=uuid",
            "--disable_distributed=false",
            "--distributed_plugin=tls",
            "--distributed_tls_read_endpoint=/osquery/read",
            "--distributed_tls_write_endpoint=/osquery/write",
        ]
    );
    assert!(is_trusted(&server, &ca, "fleet.example").await);
    let old_agent = client_trusting(&ca).tls_version_max(Version::TLS_1_2).build().unwrap();
    let request = json!({"enroll_secret": read("enroll-secret"), "host_identifier": "a"});
    let enroll = old_agent.post(format!("{}/osquery/enroll", server.url())).json(&request);
    assert!(send(enroll).await.1["node_key"].is_string());

    run(server.folder(), r"agent-files renamed.example --install-dir C:\osquery\").unwrap();
    assert!(read("osquery.flags").contains(r"--tls_server_certs=C:\osquery\ca.pem"));
    let server = server.restart().await;
    for name in ["fleet.example", "renamed.example", "localhost"] {
        assert!(is_trusted(&server, &ca, name).await, "{name}");
    }
}

#[tokio::test]
async fn your_own_certificate_is_reloaded_when_its_files_change() {
    let folder = Arc::new(TempDir::new().unwrap());
    let install = |file, pem: &str| fs::write(folder.path().join(file), pem).unwrap();
    let [old, new] = ["old.example", "renewed.example"].map(|name| {
        let issued = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
        (issued.cert.pem(), issued.signing_key.serialize_pem())
    });
    install("cert.pem", &format!("\u{feff}{}", old.0.replace('\n', "\r\n")));
    install("key.pem", &old.1);
    let flags = ["--tls-cert", "cert.pem", "--tls-key", "key.pem"];
    let server = Server::start_in(Arc::clone(&folder), &flags).await;
    assert!(!server.data_dir().join("ca.pem").exists());

    // Half way through a renewal, the two files do not match.
    install("cert.pem", &new.0);
    assert!(is_trusted(&server, old.0.as_bytes(), "old.example").await);
    install("key.pem", &format!("{}\n", new.1));
    assert!(is_trusted(&server, new.0.as_bytes(), "renewed.example").await);

    run(folder.path(), "agent-files renewed.example --ca cert.pem").unwrap();
    assert_eq!(fs::read_to_string(folder.path().join("agent-files/ca.pem")).unwrap(), new.0);
    let refusal = run(folder.path(), "agent-files renewed.example --ca key.pem").unwrap_err();
    assert!(refusal.contains("private key"), "{refusal}");
}

#[tokio::test]
async fn a_ca_that_agents_may_hold_is_never_replaced() {
    let (server, other) = (Server::start(&[]).await, Server::start(&[]).await);
    let key = server.data_dir().join("ca-key.pem");
    let serve = || run(server.folder(), "serve --listen 127.0.0.1:0").unwrap_err();

    fs::copy(other.data_dir().join("ca-key.pem"), &key).unwrap();
    assert!(serve().contains("do not belong together"));
    fs::remove_file(&key).unwrap();
    assert!(serve().contains("cannot read qdispatch-data/ca-key.pem"));

    let refusal = run(server.folder(), "agent-files a.example --data-dir typo").unwrap_err();
    assert!(refusal.contains("there is no typo/ca.pem"), "{refusal}");
    let refusal = run(server.folder(), "agent-files a.example --out qdispatch-data").unwrap_err();
    assert!(refusal.contains("--out is the data folder"), "{refusal}");
}
