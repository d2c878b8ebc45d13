//! More large requests at once than the buffer holds: they take turns, and none fails.

use futures_util::future::join_all;
use reqwest::Method;
use serde_json::json;

use super::{
    agent_logs::{body, gzip, gzipped, known, numbered, request, stored},
    progress,
    raw::Raw,
};
use crate::harness::{Agent, Server, send};

#[tokio::test]
async fn every_kind_of_body_is_taken_at_the_first_try() {
    let flags = ["--plain-http", "--agent-logs", "logs", "--max-buffer-mib", "8"];
    let server = Server::start(&flags).await;
    let names: Vec<_> = (0..24).map(|number| number.to_string()).collect();
    let agents = join_all(names.iter().map(|name| server.enroll(name))).await;
    let id = server.ask_all().await;

    let lines = numbered(4, 100_000);
    let cell = "x".repeat(400_000);
    let requests = agents.iter().enumerate().flat_map(|(number, agent)| {
        let write = agent.signed(json!({"queries": {&id: [{"cell": cell}]}}));
        let write = server.request(Method::POST, "/osquery/write").body(write);
        let plain = body(agent, "result", &lines);
        let log = if number < 8 { gzipped(&server, gzip(&plain)) } else { request(&server, plain) };
        // Older agents send no header, and so are one client.
        let [write, log] =
            [write, log].map(|it| if number % 2 == 0 { known(it, agent) } else { it });
        let padded = format!(r#"{{"all": true{}}}"#, " ".repeat(200_000));
        [write, log, server.api(Method::POST, "/targets").body(padded)]
    });
    for (status, reply) in join_all(requests.collect::<Vec<_>>().into_iter().map(send)).await {
        assert_eq!(status, 200, "{reply}");
    }
    assert_eq!(progress(&server, &id).await, json!(["completed", 24, 24, 0]));
    assert_eq!(stored(&server, "result.jsonl").len(), 24 * 4);
    assert_eq!(server.metric("dispatch_evicted_transfers_total").await, 0.0);
    assert_eq!(server.health().await["load"], json!(null));
}

#[tokio::test]
async fn whoever_is_turned_away_is_named_once_with_the_cause() {
    let server = Server::start(&["--plain-http"]).await;
    let agent = server.enroll("a").await;
    for _ in 0..3 {
        Agent { key: "1.wrong".into() }.read(&server).await;
        send(known(request(&server, body(&agent, "result", "{}")), &agent)).await;
        let mut malformed = Raw::connect(&server).await;
        malformed.send(&(agent.head("write", 20_000) + "[")).await;
        malformed.reply().await;
        let mut large = Raw::connect(&server).await;
        let token = server.api_token();
        let head = format!("authorization: Bearer {token}\r\ncontent-length: 5000000\r\n\r\n");
        large.send(&format!("POST /api/v1/queries HTTP/1.1\r\n{head}")).await;
        large.reply().await;
    }

    let log = server.log();
    for (cause, who) in [
        ("the node key is unknown", r#""route":"read","peer":"127.0.0.1""#),
        ("this server was started without --agent-logs", r#""route":"log","peer":"127.0.0.1""#),
        ("the body is not a JSON object", r#""node":"1""#),
        ("the body is over the limit", r#""token_name":"#),
    ] {
        let message = format!("request: {cause}");
        let lines: Vec<_> = log.lines().filter(|line| line.contains(&message)).collect();
        assert!(matches!(lines.len(), 1 | 2) && lines[0].contains(who), "{cause}: {lines:?}");
    }
}
