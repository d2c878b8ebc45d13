//! Servers that ask for a client certificate, and announce addresses that their own lacks.

use dispatch_cache_redis::RedisCacheBuilder;
use dispatch_tests::{
    openssl,
    servers::{Redis, Transport::StrictTls, ca_pem, client_pems},
};

use super::{
    assert_refused, assert_works, documented_acl, logged_in, patient,
    topology::{Topology, on_topologies},
};

fn by_name(url: &str) -> RedisCacheBuilder {
    patient(url).ca_pem(ca_pem()).server_name("localhost")
}

fn with_certificate(builder: RedisCacheBuilder) -> RedisCacheBuilder {
    let (certificate, key) = client_pems();
    builder.client_certificate(certificate, key)
}

/// A certificate from no authority, and its key.
fn stranger() -> (String, String) {
    let made = rcgen::generate_simple_self_signed(["stranger".to_owned()]).unwrap();
    (made.cert.pem(), made.signing_key.serialize_pem())
}

async fn a_client_certificate_is_sent_and_its_lack_is_named(topology: Topology) {
    let servers = topology.start(StrictTls, documented_acl("dispatch"));
    let (certificate, key) = stranger();
    // The server's verdict races the client's first command, and must be heard either way. That
    // is the same for every connection, so only the cheapest topology repeats it.
    let rounds = if matches!(topology, Topology::Single) { 10 } else { 1 };
    for url in [servers.url(), logged_in(&servers.url(), "dispatch:PASSWORD")] {
        for _ in 0..rounds {
            assert_refused(by_name(&url), "needs a client certificate").await;
            let unknown = by_name(&url).client_certificate(&*certificate, &*key);
            assert_refused(unknown, "rejected the client certificate").await;
        }
        assert_works(&with_certificate(by_name(&url)).connect().await.unwrap()).await;
    }
}
on_topologies!(a_client_certificate_is_sent_and_its_lack_is_named: single, sentinel, cluster);

async fn a_name_is_verified_in_place_of_the_address(topology: Topology) {
    let servers = topology.start(StrictTls, "");
    // A URL can have the name, but Sentinel and Cluster go on to announce addresses.
    let url = match topology {
        Topology::Single => servers.url(),
        _ => servers.url().replace("127.0.0.1", "localhost"),
    };
    let builder = with_certificate(patient(&url).ca_pem(ca_pem()));
    assert_refused(builder.clone(), "set the server name").await;
    assert_refused(builder.clone().server_name("other.test"), "not valid for name").await;
    let named = builder.server_name(" LocalHost\n");
    assert_refused(named.clone().ca_pem(stranger().0), "invalid peer certificate").await;
    assert_works(&named.connect().await.unwrap()).await;
}
on_topologies!(a_name_is_verified_in_place_of_the_address: single, sentinel, cluster);

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn a_client_certificate_works_however_it_was_saved_and_on_tls_1_2() {
    let redis = Redis::start_on(StrictTls, "tls-protocols TLSv1.2");
    assert_refused(by_name(&redis.url()), "need a client certificate").await;

    let (certificate, key) = client_pems();
    let on_windows = |pem: &str| format!("\u{feff}{}", pem.replace('\n', "\r\n"));
    let both = format!("{key}{certificate}");
    for (certificate, key) in [(on_windows(certificate), on_windows(key)), (both.clone(), both)] {
        let builder = by_name(&redis.url()).client_certificate(certificate, key);
        assert_works(&builder.connect().await.unwrap()).await;
    }
}

#[tokio::test]
#[ignore = "needs Redis: run tests/run"]
async fn certificates_from_openssl_work_or_are_refused_with_their_cause() {
    let (redis, folder) = (Redis::start_on(StrictTls, ""), openssl::certificates());
    let path = |name: &str| folder.path().join(name);
    let read = |name| std::fs::read(path(name)).unwrap();
    // The rig's own client could not follow these changes, so one connection makes them all.
    let mut admin = redis.connect().unwrap();
    let mut set = |settings: &[(&str, &str)]| {
        let mut command = redis::cmd("CONFIG");
        command.arg("SET");
        for (setting, file) in settings {
            command.arg(setting).arg(path(file).to_str());
        }
        command.exec(&mut admin).unwrap();
    };
    set(&[("tls-ca-cert-file", "root")]);

    for (chain, key, ca, refusal) in [
        ("own_ca", "rsa_key", "own_ca", None),
        ("own_ca", "rsa_key", "root", Some("the self-signed \"localhost\" is not trusted")),
        ("common_name", "key", "root", None),
        ("chain", "key", "root", None),
        ("deep", "key", "root", Some("if it is an intermediate, add it")),
        ("lapsed_chain", "key", "root", Some("its CA \"middle\" expired on 2020-02-29")),
        ("early", "key", "root", Some("not valid until")),
        ("elsewhere", "key", "root", Some("set the server name")),
        ("for_clients", "key", "root", Some("use by a server")),
    ] {
        println!("Redis presents {chain}");
        set(&[("tls-cert-file", chain), ("tls-key-file", key)]);
        let builder = by_name(&redis.url()).client_certificate(read("reversed"), read("key"));
        match refusal {
            None => assert_works(&builder.ca_pem(read(ca)).connect().await.unwrap()).await,
            Some(cause) => assert_refused(builder.ca_pem(read(ca)), cause).await,
        }
    }

    // Providers often hand out only the intermediate that issues their servers' certificates.
    set(&[("tls-cert-file", "deep")]);
    let builder = by_name(&redis.url()).client_certificate(read("common_name"), read("key"));
    assert_works(&builder.ca_pem(read("middle")).connect().await.unwrap()).await;
}

#[tokio::test]
async fn a_bad_certificate_key_or_name_is_refused_before_connecting() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let at = listener.local_addr().unwrap();
    let (plain, secure) = (patient(&format!("redis://{at}")), by_name(&format!("rediss://{at}")));
    assert_refused(with_certificate(plain.clone()), "a client certificate needs a URL").await;
    assert_refused(plain.server_name("localhost"), "a server name needs a URL").await;
    for name in ["", "localhost:6379", "rediss://:s3cret@localhost"] {
        assert_refused(secure.clone().server_name(name), "must be a host name").await;
    }

    let (certificate, key) = client_pems();
    let garbled = |label| format!("-----BEGIN {label}-----\ns3cret00\n-----END {label}-----\n");
    for (certificate, key, reason) in [
        (key, certificate, "client certificate is not"),
        (&garbled("CERTIFICATE"), key, "client certificate is not"),
        (certificate, &garbled("PRIVATE KEY"), "client key is not"),
        (certificate, &garbled("ENCRYPTED PRIVATE KEY"), "unencrypted"),
        (certificate, &stranger().1, "does not belong"),
    ] {
        assert_refused(secure.clone().client_certificate(certificate, key), reason).await;
    }
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}
