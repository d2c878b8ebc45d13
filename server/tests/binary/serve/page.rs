//! What a browser gets: the page's files, the API's headers, and the figures for the charts.

use dispatch_tests::eventually;
use reqwest::{Method, Response};
use serde_json::{Value, json};

use super::raw::Raw;
use crate::harness::{Server, send};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

fn header<'a>(reply: &'a Response, name: &str) -> &'a str {
    reply.headers().get(name).map_or("", |value| value.to_str().unwrap())
}

#[tokio::test]
async fn the_api_role_serves_the_page_with_no_token_and_the_agents_role_does_not() {
    let (server, agents_only) = tokio::join!(
        Server::start(&["--plain-http", "--role", "api", "--api-token", "token"]),
        Server::start(&["--plain-http", "--role", "agents", "--enroll-secret", "secret"]),
    );
    let fetch = async |method, path: &str, held: &str| {
        server.request(method, path).header("if-none-match", held).send().await.unwrap()
    };
    let document = fetch(Method::GET, "/", "*").await;
    assert_eq!(header(&document, "content-type"), "text/html; charset=utf-8");
    assert_eq!(header(&document, "cache-control"), "no-store");
    assert_eq!(header(&document, "content-security-policy"), POLICY);
    let html = document.text().await.unwrap();
    assert_eq!(send(agents_only.request(Method::GET, "/")).await.0, 404);

    for (name, media_type) in [
        ("app.js", "text/javascript"),
        ("app.css", "text/css"),
        ("icon.svg", "image/svg+xml"),
        ("LICENSES.txt", "text/plain"),
    ] {
        let path = format!("/page/{name}");
        let built = std::fs::read(format!("{}{path}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let reply = fetch(Method::GET, &path, "\"older\"").await;
        assert!(header(&reply, "content-type").starts_with(media_type), "{name}");
        for (name, value) in [
            ("content-security-policy", POLICY),
            ("x-content-type-options", "nosniff"),
            ("referrer-policy", "no-referrer"),
            ("cache-control", "no-cache"),
        ] {
            assert_eq!(header(&reply, name), value, "{path}");
        }
        let tag = header(&reply, "etag").to_owned();
        assert!(reply.bytes().await.unwrap() == built, "{name}");
        if name.starts_with("app.") {
            assert!(html.contains(&format!("page/{name}?v={}", tag.trim_matches('"'))), "{html}");
        }

        for held in [tag.clone(), format!("\"older\", W/{tag}")] {
            let reply = fetch(Method::GET, &path, &held).await;
            assert_eq!((reply.status().as_u16(), header(&reply, "etag")), (304, &*tag));
        }
        let head = fetch(Method::HEAD, &path, "").await;
        assert_eq!(header(&head, "content-length"), built.len().to_string());
        assert_eq!(send(agents_only.request(Method::GET, &path)).await.0, 404);
    }
    assert_eq!(send(server.request(Method::GET, "/page/index.html")).await.0, 404);
    assert_eq!(send(server.request(Method::POST, "/demo/sign-in")).await.0, 404);
    assert_eq!(send(server.request(Method::POST, "/")).await.0, 405);

    // A browser keeps its connection, so replies with no body must leave it fit for the next.
    let mut raw = Raw::connect(&server).await;
    raw.send(
        "HEAD /page/app.js HTTP/1.1\r\n\r\n\
        GET /page/app.js HTTP/1.1\r\nif-none-match: *\r\n\r\n\
        HEAD /favicon.ico HTTP/1.1\r\n\r\n\
        GET / HTTP/1.1\r\nconnection: close\r\n\r\n",
    )
    .await;
    let replies = raw.until_closed().await;
    let replies: Vec<_> = replies.splitn(5, "\r\n\r\n").collect();
    let statuses: Vec<_> = replies[..4].iter().map(|head| &head[9..12]).collect();
    assert_eq!((statuses, replies[4]), (vec!["200", "304", "404", "200"], &*html));

    for request in [
        server.api(Method::GET, "/nodes"),
        server.api(Method::GET, "/nodes/1"),
        server.request(Method::GET, "/api/v1/nodes"),
    ] {
        let reply = request.header("origin", "https://other.example").send().await.unwrap();
        assert_eq!(header(&reply, "cache-control"), "no-store");
        assert_eq!(header(&reply, "x-content-type-options"), "nosniff");
        assert!(header(&reply, "content-security-policy").ends_with("; sandbox"));
        assert_eq!(header(&reply, "access-control-allow-origin"), "");
        assert_eq!(header(&reply, "set-cookie"), "");
    }
}

#[tokio::test]
async fn the_figures_are_those_of_the_metrics() {
    let server = Server::start(&["--plain-http", "--max-staleness", "1m"]).await;
    let agent = server.enroll("a").await;
    eventually("a hit", async || {
        agent.offered(&server).await;
        server.get("/stats").await["check_ins"]["hit"] != 0
    })
    .await;
    let mut held = Raw::connect(&server).await;
    held.send(&agent.request("read?wait=14", json!({}))).await;
    eventually("the figures to match the metrics", async || {
        let stats = server.get("/stats").await;
        let mut all_match = stats["held_reads"] == 1;
        for (pointer, series) in [
            ("/check_ins/hit", r#"dispatch_check_ins_total{outcome="hit"}"#),
            ("/check_ins/miss", r#"dispatch_check_ins_total{outcome="miss"}"#),
            ("/check_ins/fallback", r#"dispatch_check_ins_total{outcome="fallback"}"#),
            ("/check_ins/bypass", r#"dispatch_check_ins_total{outcome="bypass"}"#),
            ("/database_statements", "dispatch_database_statements_total"),
            ("/repair_lag_seconds", r#"dispatch_repair_lag_seconds{pass="catch_up"}"#),
        ] {
            all_match &= *stats.pointer(pointer).unwrap() == server.metric(series).await;
        }
        all_match
    })
    .await;
    let first = server.get("/stats").await;
    assert_eq!((&first["cache"], &first["max_staleness_seconds"]), (&json!("moka"), &json!(60.0)));
    assert_eq!(first["health"], server.health().await);

    let other = Server::start(&["--plain-http", "--cache", "none"]).await.get("/stats").await;
    assert_eq!((&other["cache"], &other["repair_lag_seconds"]), (&json!("none"), &Value::Null));
    assert_ne!(other["instance"], first["instance"]);
    assert_eq!(server.get("/stats").await["instance"], first["instance"]);
}
