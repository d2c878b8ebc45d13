//! What a hostile node sends stays text, and a reader may leave early.

use std::io;

use serde_json::json;

use super::beside;
use crate::{command::command, harness::Server};

/// A formula, a colour, a window title, a one-byte CSI, a reversal and a forged line.
const HOSTILE: &str = "=1+1\x1b[31m\x1b]0;x\x07\u{9b}2J\u{202e}\r\n=2";
const SHOWN: &str = r"=1+1\u{1b}[31m\u{1b}]0;x\u{7}\u{9b}2J\u{202e}\r\n=2";

#[tokio::test]
async fn hostile_names_rows_and_errors_stay_text() {
    let server = Server::start(&[]).await;
    let mut agents = Vec::new();
    for number in 1..=3 {
        let details = json!({"system_info": {"hostname": HOSTILE}});
        let identifier = format!("{HOSTILE}{number}");
        agents.push(
            server
                .enroll_with(json!({"host_identifier": identifier, "host_details": details}))
                .await,
        );
    }
    let sql = format!("SELECT '{HOSTILE}'");
    let id = server.create(json!({"query": sql, "all": true, "created_by": HOSTILE})).await;
    agents[0].answer(&server, &id, json!([{HOSTILE: HOSTILE}])).await;
    agents[1].write(&server, json!({"statuses": {&id: 1}, "messages": {&id: HOSTILE}})).await;

    let (results, show) = (format!("query results {id}"), format!("query show {id}"));
    for (arguments, status) in [(&*results, 3), (&show, 0), ("query list", 0), ("node list", 0)] {
        for format in ["table", "jsonl", "csv"] {
            let finished =
                beside(&server, &format!("{arguments} --format {format}")).await.exited(status);
            let mut printed = format!("{}{}", finished.stdout, finished.stderr);
            if format == "csv" {
                printed = printed.replace("\r\n", "\n");
            }
            assert!(printed.chars().all(|c| matches!(c, ' '..='~' | '\n')), "{finished:?}");
            assert!(finished.stdout.contains("=1+1"), "{finished:?}");
            if format == "csv" {
                assert!(!printed.split([',', '\n']).any(|cell| cell.starts_with('=')), "{printed}");
            }
        }
    }

    let csv = beside(&server, &format!("{results} --format csv")).await;
    let csv = csv.said(&format!("No answer from node 3: {SHOWN}\n")).stdout;
    let csv = csv.replace(&format!("\"'{}\"", SHOWN.replace(r"\r\n", "\r\n'")), "X");
    assert_eq!(csv, "node_id,node_host,node_rows,node_error,X\n1,X,1,,X\n2,X,,X,\n");
    let exact = beside(&server, &format!("{results} --format jsonl")).await.json();
    assert_eq!(
        (&exact[0]["rows"], &exact[1]["error"]),
        (&json!([{HOSTILE: HOSTILE}]), &HOSTILE.into())
    );
}

#[tokio::test]
async fn a_closed_pipe_is_no_error() {
    let server = Server::start(&[]).await;
    let agent = server.enroll("a").await;
    let id = server.ask_all().await;
    // More than any buffer holds, so that writes fail as well as flushes.
    agent.answer(&server, &id, vec![json!({"n": "x".repeat(100)}); 1_000].into()).await;

    for arguments in [
        &["query", "results", &id][..],
        &["query", "results", &id, "--format", "csv"],
        &["query", "results", &id, "--format", "jsonl", "--wait"],
        &["query", "run", "SQL", "--all"],
        &["query", "show", &id],
        &["node", "list"],
        &["completions", "bash"],
        &["simulate", "--nodes", "1"],
    ] {
        let (_, closed) = io::pipe().unwrap();
        let mut command = command(server.folder(), arguments);
        command.stdout(closed.try_clone().unwrap()).stderr(closed);
        assert_eq!(command.status().unwrap().code(), Some(0), "{arguments:?}");
    }
}
