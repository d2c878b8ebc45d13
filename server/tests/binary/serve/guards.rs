//! The stated limits, and what a client past one is told.

use futures_util::{StreamExt, stream};
use reqwest::Method;
use serde_json::json;

use super::{node_invalid, raw::Raw};
use crate::harness::{Agent, Server, send};

#[tokio::test]
async fn no_refusal_has_an_empty_body() {
    let server = Server::start(&["--plain-http"]).await;
    let deep = "[".repeat(10_000);
    for route in ["enroll", "read", "write"] {
        for body in ["", "null", r#"["key"]"#, r#"{"node_key": "#, &format!(r#"{{"a": {deep}"#)] {
            assert_eq!(server.osquery(route, body).await.0, 400, "{route} {body}");
        }
        for body in ["{}", r#"{"node_key": null}"#, r#"{"node_key": 7}"#, r#"{"node_key": ""}"#] {
            assert_eq!(server.osquery(route, body).await, node_invalid(), "{route} {body}");
        }
        assert_eq!(send(server.request(Method::GET, &format!("/osquery/{route}"))).await.0, 405);
    }
    assert_eq!(server.osquery("log", "{}").await.0, 404);
    assert_eq!(send(server.api(Method::PUT, "/queries")).await.0, 405);

    let post = "POST /osquery/write HTTP/1.1\r\n";
    for (request, expected) in [
        (format!("{post}content-length: many\r\n\r\n"), 400),
        (format!("{post}cookie: {}\r\n\r\n", "x".repeat(100_000)), 431),
        (format!("{post}transfer-encoding: chunked\r\n\r\nnot a size\r\n"), 400),
    ] {
        let mut raw = Raw::connect(&server).await;
        raw.send(&request).await;
        let (status, reply) = raw.reply().await;
        assert!(status == expected && reply["error"].is_string(), "{status} {reply}");
    }
}

#[tokio::test]
async fn a_body_may_reach_its_limit_and_not_pass_it() {
    let server = Server::start(&["--plain-http"]).await;
    let padded = |bytes: usize| format!("{{{}}}", " ".repeat(bytes - 2));
    for (path, limit, within) in [
        ("/osquery/read", 16 << 10, 200),
        ("/osquery/enroll", 64 << 10, 200),
        ("/api/v1/queries", 4 << 20, 400),
    ] {
        let post = |bytes| server.request(Method::POST, path).body(padded(bytes));
        assert_eq!(send(post(limit).bearer_auth(server.api_token())).await.0, within);
    }

    let token = format!("authorization: Bearer {}\r\n", server.api_token());
    let chunk = |bytes| format!("transfer-encoding: chunked\r\n\r\n{bytes:x}\r\n{}", padded(bytes));
    // A declared length is refused before any of the body is sent.
    for request in [
        "/osquery/read HTTP/1.1\r\ncontent-length: 16385\r\n\r\n".to_owned(),
        format!("/api/v1/queries HTTP/1.1\r\n{token}content-length: 4194305\r\n\r\n"),
        format!("/osquery/enroll HTTP/1.1\r\n{}", chunk((64 << 10) + 1)),
    ] {
        let mut raw = Raw::connect(&server).await;
        raw.send(&format!("POST {request}")).await;
        let (status, reply) = raw.reply().await;
        assert!(status == 413 && reply["error"].as_str().unwrap().contains("limit"), "{reply}");
    }
}

#[tokio::test]
async fn a_client_that_stalls_is_cut_off() {
    let tls = Server::start(&["--idle-timeout", "100ms"]).await;
    assert_eq!(Raw::connect(&tls).await.until_closed().await, "");

    let plain = Server::start(&["--plain-http", "--idle-timeout", "2s"]).await;
    let stall_after = async |sent: &str| {
        let mut raw = Raw::connect(&plain).await;
        raw.send(sent).await;
        raw.until_closed().await
    };
    let (in_head, in_body, idle) = tokio::join!(
        stall_after("POST /osquery/write HT"),
        stall_after("POST /osquery/write HTTP/1.1\r\ncontent-length: 9\r\n\r\n{"),
        stall_after("GET /healthz HTTP/1.1\r\n\r\n"),
    );
    assert_eq!(in_head, "");
    assert!(in_body.ends_with(r#"{"error":"the body took too long to arrive"}"#), "{in_body}");
    assert!(idle.starts_with("HTTP/1.1 200"), "{idle}");
}

#[tokio::test]
async fn a_flood_of_unknown_keys_is_not_remembered_or_logged() {
    let server = Server::start(&["--plain-http"]).await;
    let agent = server.enroll("a").await;
    let flood = async |count| {
        let unknown = |number: usize| match number % 4 {
            // Shaped like a real key, so that it is looked up.
            0 => format!("{}{number:08}", &agent.key[..agent.key.len() - 8]),
            _ => format!("{number:015000}"),
        };
        let read = async |number| {
            assert_eq!(Agent { key: unknown(number) }.read(&server).await, node_invalid());
        };
        stream::iter(0..count).map(read).buffer_unordered(16).count().await
    };

    flood(200).await;
    let (memory, log) = (server.resident_kib(), server.log().lines().count());
    // These keys come to 17 MB.
    flood(1_500).await;
    assert!(server.resident_kib() < memory + 8_000);
    assert!(server.log().lines().count() < log + 100);
    assert!(server.metric("dispatch_key_lookups_total").await > 0.0);
    assert!(agent.offered(&server).await.is_empty());
}

#[tokio::test]
async fn secrets_stay_out_of_the_log_and_out_of_replies() {
    let server = Server::start(&[]).await;
    let agent = server.enroll("a").await;
    let secrets = [server.enroll_secret(), server.api_token(), agent.key.clone()];
    agent.answer(&server, &server.ask_all().await, json!([])).await;

    let mut shown = String::new();
    for secret in &secrets {
        for path in ["/osquery/enroll", "/osquery/read", "/osquery/write", "/elsewhere"] {
            for body in [json!(secret), json!({"enroll_secret": [secret], "node_key": [secret]})] {
                let request = server.request(Method::POST, &format!("{path}?secret={secret}"));
                shown += &send(request.json(&body)).await.1.to_string();
            }
        }
        let request = server.request(Method::GET, "/api/v1/nodes").bearer_auth(secret);
        shown += &send(request).await.1.to_string();
    }
    shown += &(server.log() + &server.stdout());
    assert!(shown.contains("refused an enrolment") && shown.contains("refused an API request"));
    assert!(!secrets.iter().any(|secret| shown.contains(secret)), "{shown}");
}
