//! What the API takes, gives and refuses.

use reqwest::Method;
use serde_json::{Value, json};

use super::{column, results};
use crate::harness::{Server, send};

#[tokio::test]
async fn a_bad_request_names_its_cause_and_creates_nothing() {
    let server = Server::start(&[]).await;
    server.enroll("a").await;
    for (body, expected, cause) in [
        (r#"{"query": "q"}"#, 400, "no target"),
        (r#"{"query": "q", "all": false, "tag_list": null}"#, 400, "no target"),
        (r#"{"query": "q", "tag_list": []}"#, 400, "tag_list is empty"),
        (r#"{"query": "q", "tag_list": [""]}"#, 400, "blank"),
        (r#"{"query": "q", "tag_list": "web"}"#, 400, "tag_list"),
        (r#"{"query": "q", "all": true, "tags": ["web"]}"#, 400, "unknown field `tags`"),
        (r#"{"query": "q", "all": true, "host_list": ["a"]}"#, 400, "cannot be given with"),
        (r#"{"query": "q", "tag_list": ["web"]}"#, 422, r#"no node has the tag "web""#),
        (r#"{"query": "q", "host_list": ["a", "b"]}"#, 422, r#"no node has the host "b""#),
        (r#"{"query": "q", "platform_list": ["plan9"]}"#, 422, "plan9"),
        (r#"{"query": " ", "all": true}"#, 400, "the SQL is empty"),
        (r#"{"query": "a\u0000", "all": true}"#, 400, "NUL"),
        (r#"{"query": "q", "all": true, "expires_in": 0}"#, 400, "expires_in"),
        (r#"{"query": "q", "all": true, "expires_in": 18446744073709551615}"#, 400, "expires_in"),
        (r#"{"query": "q", "all": true} {}"#, 400, "trailing"),
        (r#"{"all": true}"#, 400, "missing field `query`"),
        (r#"["q", true, null, null, null, null, null]"#, 400, "not a JSON object"),
        ("", 400, "not a JSON object"),
    ] {
        let (status, reply) = send(server.api(Method::POST, "/queries").body(body)).await;
        assert_eq!(status, expected, "{body}: {reply}");
        assert!(reply["error"].as_str().unwrap().contains(cause), "{body}: {reply}");
    }
    assert!(server.list("/queries").await.is_empty());

    for (path, expected, cause) in [
        ("/queries/7", 400, "UUID"),
        ("/queries/01234567-89ab-cdef-0123-456789abcdef/results", 404, "no query"),
        ("/queries?limit=1001", 400, "limit"),
        ("/queries?after=x", 400, "cursor"),
        ("/nodes?hots=a", 400, "unknown field `hots`"),
        ("/nodes/99999999999999999999", 400, "99999999999999999999"),
        ("/nodes/9223372036854775807", 404, "no node"),
        ("/nodes/%FF", 400, "UTF-8"),
        ("/node", 404, "no such route"),
    ] {
        let (status, reply) = send(server.api(Method::GET, path)).await;
        assert_eq!(status, expected, "{path}: {reply}");
        assert!(reply["error"].as_str().unwrap().contains(cause), "{path}: {reply}");
    }
}

#[tokio::test]
async fn a_request_saved_on_windows_is_understood() {
    let server = Server::start(&[]).await;
    server.enroll("a").await;
    let body = "\u{feff}{\r\n\"query\": \"q\", \"all\": true, \"created_by\": \"on-call\"\r\n}\r\n";
    let (status, query) = send(server.api(Method::POST, "/queries").body(body)).await;
    assert_eq!((status, &query["created_by"]), (201, &json!("on-call")));

    let time = |field: &str| humantime::parse_rfc3339(query[field].as_str().unwrap()).unwrap();
    let lifetime = time("expires_at").duration_since(time("created_at")).unwrap();
    assert_eq!(lifetime.as_secs(), 24 * 60 * 60);
}

#[tokio::test]
async fn a_cursor_follows_a_running_query() {
    let server = Server::start(&[]).await;
    let [a, b] = [server.enroll("a").await, server.enroll("b").await];
    let id = server.ask_all().await;
    b.answer(&server, &id, json!([])).await;
    let cursor = results(&server, &id).await[0]["cursor"].as_str().unwrap().to_owned();
    a.answer(&server, &id, json!([])).await;

    let page = server.get(&format!("/queries/{id}/results?after={cursor}")).await;
    assert_eq!(column(page["items"].as_array().unwrap(), "host_identifier"), ["a"]);
    assert_eq!(page["next"], Value::Null);
}

#[tokio::test]
async fn every_documented_route_exists_and_only_a_token_opens_the_api() {
    let flags = ["--role", "agents", "--enroll-secret", "secret"];
    let (server, agents_only) = (Server::start(&[]).await, Server::start(&flags).await);
    let not_tokens = [server.enroll("a").await.key, server.enroll_secret(), String::new()];
    let document = server.get("/openapi.json").await;

    let mut api_routes = 0;
    for (template, operations) in document["paths"].as_object().unwrap() {
        let path = template.replace("{id}", "0").replace("{tag}", "web");
        for method in operations.as_object().unwrap().keys() {
            let method: Method = method.to_uppercase().parse().unwrap();
            let request = |server: &Server| server.request(method.clone(), &path);
            let reply = request(&server).bearer_auth(server.api_token()).send().await.unwrap();
            let (status, reply) = (reply.status().as_u16(), reply.text().await.unwrap());
            assert!(![401, 405].contains(&status) && !reply.contains("no such route"));
            if path.starts_with("/api/") {
                api_routes += 1;
                assert_eq!(send(request(&server)).await.0, 401, "{path}");
                for not_token in &not_tokens {
                    assert_eq!(
                        send(request(&server).bearer_auth(not_token)).await.0,
                        401,
                        "{path}"
                    );
                }
                assert_eq!(send(request(&agents_only)).await.0, 404, "{path}");
            }
        }
    }
    assert_eq!(api_routes, 34);

    let text = document.to_string();
    for reference in text.split(r##""$ref":"#"##).skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(document.pointer(pointer).is_some(), "nothing is at {pointer}");
    }
}
