//! Certificates as people have them. OpenSSL is the judge, as it is in an agent.

use std::{fs, sync::Arc};

use dispatch_tests::{eventually, openssl};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, IsCa, KeyPair, KeyUsagePurpose, date_time_ymd,
};
use tempfile::TempDir;

use crate::{
    command::{Finished, run},
    harness::Server,
};

const SECONDS_LEFT: &str = "dispatch_certificate_seconds_left";
const DAY: f64 = 86_400.0;

pub(super) async fn serving(chain: &str, key: &str) -> Server {
    let flags = ["--tls-cert", chain, "--tls-key", key];
    Server::start_in(Arc::new(openssl::certificates()), &flags).await
}

pub(super) async fn beside(server: &Server, command: &str) -> Finished {
    run(server.folder(), &command.split(' ').collect::<Vec<_>>()).await
}

pub(super) fn accepts(server: &Server, ca: &str, name: &str) -> bool {
    openssl::accepts(server.address(), &server.folder().join(ca), name)
}

async fn list_trusting(server: &Server, ca: &str) -> Finished {
    let url = server.url().replace("127.0.0.1", "localhost");
    beside(server, &format!("node list --url {url} --ca {ca}")).await
}

#[tokio::test]
#[ignore = "needs openssl: run tests/run"]
async fn what_agents_accept_works_for_the_server_and_every_command() {
    for (chain, key, ca) in [
        ("own_ca", "rsa_key", "own_ca"),
        ("chain", "key", "root"),
        ("reversed", "key", "root"),
        ("jumbled_with_key", "jumbled_with_key", "root"),
        ("renewed", "key", "root"),
        ("common_name", "key", "root"),
    ] {
        println!("the server presents {chain}");
        let server = serving(chain, key).await;
        list_trusting(&server, ca).await.exited(0);
        list_trusting(&server, "other_root").await.exited(1).said("give its CA with --ca");
        beside(&server, "node list").await.exited(0);
        beside(&server, &format!("agent-files localhost --ca {ca}")).await.exited(0);
        assert!(accepts(&server, "agent-files/ca.pem", "localhost"));

        let log = server.log();
        assert_eq!(log.contains("issue a version 3 certificate"), chain == "common_name");
        assert!(
            !log.contains("expires on") && !log.contains("ERROR") && !log.contains("has a gap")
        );
    }
}

#[tokio::test]
#[ignore = "needs openssl: run tests/run"]
async fn what_agents_refuse_is_refused_by_every_command_with_its_cause() {
    for (chain, cause, in_log) in [
        ("deep", "the CA \"middle\" is unknown", "to agents that trust this CA"),
        ("gap", "if it is an intermediate, add it", "has a gap"),
        ("elsewhere", "not valid for name \"localhost\"", "DNS:*.fleet.example"),
        ("expired", "expired on 2020-02-29", "expired on 2020-02-29"),
        ("lapsed_chain", "its CA \"middle\" expired", "expired on 2020-02-29"),
        ("early", "not valid until 2090-01-01", "not valid until 2090-01-01"),
    ] {
        println!("the server presents {chain}");
        let server = serving(chain, "key").await;
        assert!(server.log().contains(in_log));
        assert!(!accepts(&server, "root", "localhost"));
        list_trusting(&server, "root").await.exited(1).said(cause);
        beside(&server, "agent-files localhost --ca root").await.exited(1).said(cause);
        assert!(!server.folder().join("agent-files").exists());
    }
}

#[tokio::test]
#[ignore = "needs openssl: run tests/run"]
async fn what_cannot_be_served_stops_the_server_with_its_cause_and_fix() {
    let folder = openssl::certificates();
    for (chain, key, cause) in [
        ("chain", "other_key", "other_key does not belong to the certificate"),
        ("usual", "encrypted_key", "is encrypted: make an unencrypted copy"),
        ("own_ca", "old_encrypted_key", "is encrypted: make an unencrypted copy"),
        ("usual", "der_key", "openssl pkey -inform der"),
        ("der", "key", "openssl x509 -inform der"),
        ("key", "usual", "key holds a private key, and no PEM certificate"),
        ("request", "key", "have a CA sign it"),
        ("small", "small_key", "RSA of 2048 to 4096 bits"),
        ("p521", "p521_key", "ECDSA on P-256 or P-384"),
        ("for_clients", "key", "extendedKeyUsage=serverAuth"),
        ("sha1", "key", "signed with SHA-1"),
        ("nameless", "key", "names no host"),
    ] {
        let serve = ["serve", "--listen", "127.0.0.1:0", "--tls-cert", chain, "--tls-key", key];
        run(folder.path(), &serve).await.exited(1).said(cause);
    }
}

#[tokio::test]
#[ignore = "needs openssl: run tests/run"]
async fn a_renewal_is_watched_with_no_client_and_a_worse_one_is_not_taken() {
    let folder = Arc::new(openssl::certificates());
    let install = |name| {
        fs::copy(folder.path().join(name), folder.path().join("next")).unwrap();
        fs::rename(folder.path().join("next"), folder.path().join("live")).unwrap();
    };
    install("chain");
    let flags = ["--tls-cert", "live", "--tls-key", "key"];
    let server = Server::start_in(Arc::clone(&folder), &flags).await;
    let logs = async |words| eventually(words, async || server.log().contains(words)).await;
    assert_eq!((server.metric(SECONDS_LEFT).await / DAY).round(), 365.0);

    install("soon");
    logs("renew it, or agents will stop connecting").await;
    assert_eq!((server.metric(SECONDS_LEFT).await / DAY).round(), 20.0);

    install("expired");
    assert!(accepts(&server, "root", "localhost"));
    logs("the new certificate expired on").await;

    // The usual slip: the server's certificate alone, in place of the whole chain.
    install("deep");
    beside(&server, "agent-files localhost --ca root").await.exited(1).said("\"middle\"");
    logs("the new chain ends at another CA").await;
}

#[tokio::test]
#[ignore = "needs openssl: run tests/run"]
async fn a_renewal_that_keeps_the_cas_name_and_shuts_agents_out_is_warned_of() {
    let folder = Arc::new(openssl::certificates());
    for (key, ca, old, new, warning) in [
        ("rsa_key", "own_ca", "own_ca", "own_ca_again", "is its own CA, so agents refuse it"),
        ("key", "root", "usual", "under_twin", "ends at another CA"),
        ("key", "root", "usual", "elsewhere", "lacks names"),
    ] {
        let path = |name| folder.path().join(name);
        fs::copy(path(old), path("live")).unwrap();
        let flags = ["--tls-cert", "live", "--tls-key", key];
        let server = Server::start_in(Arc::clone(&folder), &flags).await;
        assert!(accepts(&server, ca, "localhost"));

        fs::rename(path(new), path("live")).unwrap();
        eventually(warning, async || server.log().contains(warning)).await;
        assert!(!accepts(&server, ca, "localhost"));
    }
}

#[tokio::test]
#[ignore = "needs openssl: run tests/run"]
async fn a_chain_is_judged_as_a_whole_and_no_verdict_is_guessed() {
    let server = serving("outside_its_cas_names", "key").await;
    assert!(!accepts(&server, "root", "localhost"));
    assert!(server.log().contains("NameConstraintViolation"), "{}", server.log());

    let server = serving("both_middles", "key").await;
    assert!(accepts(&server, "root", "localhost"));
    assert!(!server.log().contains("--tls-cert has a gap") && !server.log().contains("may refuse"));

    let server = serving("under_p521", "key").await;
    assert!(accepts(&server, "p521", "localhost"));
    beside(&server, "agent-files localhost --ca p521").await.exited(1).said("Agents do take P-521");
    beside(&server, "agent-files localhost --ca p521 --unchecked").await.exited(0);
}

#[tokio::test]
async fn an_expired_generated_ca_is_named() {
    let (folder, key) = (Arc::new(TempDir::new().unwrap()), KeyPair::generate().unwrap());
    let mut ca = CertificateParams::default();
    ca.distinguished_name.push(DnType::CommonName, "qdispatch CA");
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    ca.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    ca.not_after = date_time_ymd(2020, 2, 29);
    let data = folder.path().join("qdispatch-data");
    fs::create_dir(&data).unwrap();
    fs::write(data.join("ca.pem"), ca.self_signed(&key).unwrap().pem()).unwrap();
    fs::write(data.join("ca-key.pem"), key.serialize_pem()).unwrap();

    let server = Server::start_in(folder, &[]).await;
    assert!(server.log().contains(r#"\"qdispatch CA\" expired on 2020-02-29"#));
    assert!(server.metric(SECONDS_LEFT).await < 0.0);
    beside(&server, "agent-files localhost").await.exited(1).said("expired on 2020-02-29");
}
