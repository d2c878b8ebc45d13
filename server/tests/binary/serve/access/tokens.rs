//! A token's life, and what it costs the database.

use std::fs;

use dispatch_tests::{ScratchDatabase, eventually, servers::Postgres};
use futures_util::future::join_all;
use reqwest::Method;
use serde_json::{Value, json};

use super::{assert_has, whoami};
use crate::{
    harness::{Server, send},
    serve::column,
};

dispatch_tests::on_both_databases!(
    a_token_works_on_every_instance_until_it_is_revoked_or_expires,
    no_token_outlives_its_maker,
);

async fn a_token_works_on_every_instance_until_it_is_revoked_or_expires(database: ScratchDatabase) {
    let flags = |staleness| ["--database", database.url(), "--max-staleness", staleness];
    let (slow, quick) = (Server::start(&flags("30m")).await, Server::start(&flags("1s")).await);
    let create = async |request| send(slow.api(Method::POST, "/tokens").json(&request)).await;

    let (status, created) = create(json!({"name": " Zoe@Example.com\r\n", "role": "run"})).await;
    let zoe = json!({"name": "zoe@example.com", "role": "run", "expires_at": null});
    assert_eq!(status, 201);
    assert_has(&created, zoe.clone());
    let token = created["token"].as_str().unwrap();
    for server in [&slow, &quick] {
        assert_eq!(whoami(server, token).await, (200, zoe.clone()));
    }
    assert_eq!(create(json!({"name": "ZOE@example.com", "role": "admin"})).await.0, 409);

    // An answer that is remembered for long ends with its token all the same.
    let (_, brief) = create(json!({"name": "brief", "role": "read", "expires_in": 2})).await;
    let ended = (401, json!({"error": "the API token has expired"}));
    let brief = brief["token"].as_str().unwrap();
    eventually("it to expire", async || whoami(&slow, brief).await == ended).await;
    assert_eq!(whoami(&quick, brief).await, ended);
    eventually("the list to say so", async || {
        column(&slow.list("/tokens?limit=1").await, "expired") == [false, true]
    })
    .await;

    let revoke = async || send(slow.api(Method::DELETE, "/tokens/Zoe@example.com")).await.0;
    assert_eq!([revoke().await, revoke().await], [204, 404]);
    assert_eq!(whoami(&slow, token).await.0, 401);
    eventually("it to end elsewhere", async || whoami(&quick, token).await.0 == 401).await;
    let successor = slow.new_token("zoe@example.com", "read").await;
    assert_eq!(whoami(&quick, &successor).await.1["role"], "read");
    assert_eq!(whoami(&quick, token).await.0, 401);
}

async fn no_token_outlives_its_maker(database: ScratchDatabase) {
    let server = Server::start(&["--database", database.url(), "--max-staleness", "30m"]).await;
    let make = async |maker: &Value, name: &str, expires_in: Option<u64>| {
        let request = json!({"name": name, "role": "admin", "expires_in": expires_in});
        let maker = maker["token"].as_str().unwrap();
        send(server.api_as(maker, Method::POST, "/tokens").json(&request)).await.1
    };
    let revoke = async |path| send(server.api(Method::DELETE, path)).await.0;
    let names = async |path| column(&server.list(path).await, "name");

    let own = json!({"token": server.api_token()});
    let earlier = make(&own, "zoe", None).await;
    make(&earlier, "of-the-earlier-zoe", None).await;
    assert_eq!(revoke("/tokens/zoe").await, 204);

    let zoe = make(&own, "zoe", Some(86_400)).await;
    let child = make(&zoe, "child", None).await;
    let grandchild = make(&child, "grandchild", Some(999_999)).await;
    let brief = make(&zoe, "brief", Some(3_600)).await;
    assert_eq!([&child["expires_at"], &grandchild["expires_at"]], [&zoe["expires_at"]; 2]);
    assert!(brief["expires_at"].as_str().unwrap() < zoe["expires_at"].as_str().unwrap());

    // Revoking the one between hides nothing.
    assert_eq!(revoke("/tokens/child").await, 204);
    assert_eq!(names("/tokens?made_by=Zoe&limit=1").await, ["grandchild", "brief"]);
    assert_eq!(revoke("/tokens/zoe?cascade=true").await, 204);
    assert_eq!(whoami(&server, grandchild["token"].as_str().unwrap()).await.0, 401);
    assert_eq!(names("/tokens").await, ["of-the-earlier-zoe"]);
    assert_eq!(revoke("/tokens/zoe?cascade=true").await, 204);
    assert_eq!(revoke("/tokens/zoe?cascade=true").await, 404);

    // As if another instance had revoked it, which this one has yet to learn.
    let stale = make(&own, "stale", None).await;
    assert_eq!(whoami(&server, stale["token"].as_str().unwrap()).await.0, 200);
    database.execute("DELETE FROM dispatch_tokens").await;
    assert_eq!(make(&stale, "heir", None).await["error"], "the API token has been revoked");
}

#[tokio::test]
async fn a_bad_token_is_not_made_and_no_secret_is_kept() {
    const SECOND: &str = "the-second-of-the-servers-own";
    let server =
        Server::start(&["--api-token", "the-first-of-its-own", "--api-token", SECOND]).await;
    assert_has(&whoami(&server, SECOND).await.1, json!({"name": "server:2", "role": "admin"}));
    let token = server.new_token("a", "read").await;
    for (request, cause) in [
        (json!({"name": " ", "role": "read"}), "name"),
        (json!({"name": "a".repeat(65), "role": "read"}), "up to 64"),
        (json!({"name": "zo\u{435}", "role": "read"}), "a-z"),
        (json!({"name": "..", "role": "read"}), "starts with"),
        (json!({"name": "server:1", "role": "read"}), "flags"),
        (json!({"name": token, "role": "read"}), "that is a token"),
        (json!({"name": SECOND, "role": "read"}), "that is a token"),
        (json!({"name": "b"}), "missing field `role`"),
        (json!({"name": "b", "role": token}), "expected one of `read`"),
        (json!({"name": "b", "role": "read", "expires_in": 0}), "expires_in"),
        (json!({"name": "b", "role": "read", "expires_in": u64::MAX}), "expires_in"),
        (json!({"name": "b", "role": "read", "token": "hunter2"}), "unknown field"),
    ] {
        let (status, reply) = send(server.api(Method::POST, "/tokens").json(&request)).await;
        assert!(status == 400 && reply.to_string().contains(cause), "{request}: {reply}");
    }
    for secret in [&token, SECOND] {
        assert_eq!(send(server.api(Method::DELETE, &format!("/tokens/{secret}"))).await.0, 400);
    }
    assert_eq!(column(&server.list("/tokens").await, "name"), ["a"]);

    let mut kept = server.log();
    for file in ["qdispatch.db", "qdispatch.db-wal"] {
        kept += &String::from_utf8_lossy(&fs::read(server.data_dir().join(file)).unwrap());
    }
    assert!(kept.contains(r#"{"name":"(a token)","role":"read"}"#));
    for secret in [&token[3..35], SECOND, "hunter2"] {
        assert!(!kept.contains(secret), "{secret}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn wrong_tokens_cost_no_statement_and_an_outage_spares_the_servers_own() {
    let postgres = Postgres::start_with(&["log_statement=all"], &[]);
    let url = postgres.new_database();
    let server =
        Server::start(&["--database", &url, "--max-staleness", "30m", "--plain-http"]).await;
    let [good, revoked, unused] = [
        server.new_token("good", "read").await,
        server.new_token("revoked", "read").await,
        server.new_token("unused", "read").await,
    ];
    assert_eq!(send(server.api(Method::DELETE, "/tokens/revoked")).await.0, 204);

    postgres.take_log();
    let forged = (0..40).map(|number| (format!("qd_{number:080x}"), 401));
    let real = (0..40).flat_map(|_| [(good.clone(), 200), (revoked.clone(), 401)]);
    let tries: Vec<_> = forged.chain(real).collect();
    let replies = join_all(tries.iter().map(|(token, _)| whoami(&server, token))).await;
    assert!(tries.iter().zip(replies).all(|((_, expected), (status, _))| status == *expected));
    let log = postgres.take_log();
    assert_eq!(log.matches("FROM dispatch_tokens").count(), 2, "{log}");
    assert!(!log.contains("INTO dispatch_audit"));

    postgres.kill();
    assert_eq!(whoami(&server, &server.api_token()).await.0, 200);
    assert_eq!(whoami(&server, &unused).await.0, 503);
    let (status, refusal) = send(server.api(Method::DELETE, "/nodes/1")).await;
    assert!(status == 503 && refusal.to_string().contains("nothing was done"), "{refusal}");
    postgres.restart();
    eventually("the token to work", async || whoami(&server, &unused).await.0 == 200).await;
}
