//! Every command, flag, route, JSON field and metric of the last release is still there, unless
//! the newest section of `CHANGELOG.md` names it.
//!
//! `tests/packages` builds that release's binary, names it in `DISPATCH_TEST_RELEASED`, and runs
//! these tests.

use std::{collections::BTreeSet, process::Command};

use serde_json::{Value, json};

use crate::harness::{Server, qdispatch, released_qdispatch};

#[test]
#[ignore = "needs the last release: run tests/packages"]
fn every_command_and_flag_is_kept() {
    assert_kept(&options(released_qdispatch, &[]), &options(qdispatch, &[]));
}

#[tokio::test]
#[ignore = "needs the last release: run tests/packages"]
async fn every_route_field_and_metric_is_kept() {
    let (old, new) = tokio::join!(Server::start_released(&[]), Server::start(&[]));
    let (old_api, new_api) = (old.get("/openapi.json").await, new.get("/openapi.json").await);
    assert_kept(&routes(&old_api), &routes(&new_api));
    assert_kept(&fields(&old.health().await), &fields(&new.health().await));

    let (old_replies, new_replies) = (replies(&old).await, replies(&new).await);
    assert_kept(&fields(&old_replies), &fields(&new_replies));
    assert_kept(&series(&old).await, &series(&new).await);
}

#[track_caller]
fn assert_kept(old: &BTreeSet<String>, new: &BTreeSet<String>) {
    assert!(!old.is_empty());
    let changelog = include_str!("../../../CHANGELOG.md");
    let newest = changelog.split("\n## ").nth(1).expect("a section");
    let is_named = |item: &&String| newest.contains(&format!("`{}`", item.trim()));
    let gone: Vec<_> = old.difference(new).filter(|item| !is_named(item)).collect();
    assert!(gone.is_empty(), "these have gone, and CHANGELOG.md does not say so: {gone:#?}");
}

/// The commands, flags and variables that `--help` lists, from this command down.
fn options(program: fn() -> Command, command: &[&str]) -> BTreeSet<String> {
    let help = program().args(command).arg("--help").output().unwrap();
    assert!(help.status.success(), "{command:?}");
    let help = String::from_utf8(help.stdout).unwrap();

    let flags = help.lines().flat_map(|line| {
        let words = line.split_whitespace().take_while(|word| word.starts_with('-'));
        words.filter_map(|word| word.split([',', '[', '=']).next())
    });
    let variables = help.split("[env: ").skip(1).filter_map(|rest| rest.split(['=', ']']).next());
    let mut found: BTreeSet<_> =
        flags.chain(variables).map(|name| format!("{} {name}", command.join(" "))).collect();

    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let listed = listed.take_while(|line| !line.is_empty());
    for name in listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next()) {
        if !matches!(name, "" | "help") {
            found.extend(options(program, &[command, &[name]].concat()));
        }
    }
    found
}

/// Each operation of an OpenAPI document, and each of its parameters.
fn routes(document: &Value) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for (path, operations) in document["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            let parameters = operation["parameters"].as_array().into_iter().flatten();
            found.extend(parameters.map(|it| format!("{method} {path} {}", it["name"])));
            found.insert(format!("{method} {path}"));
        }
    }
    found
}

/// Runs a query with every field of the request, and returns one reply of each kind.
async fn replies(server: &Server) -> Value {
    let (agent, _silent) = (server.enroll("a").await, server.enroll("b").await);
    for host in ["a", "b"] {
        server.tag(host, "web").await;
    }
    let request = json!({
        "query": "SELECT 1", "host_list": ["a", "b"], "tag_list": ["web"],
        "platform_list": ["linux"], "expires_in": 3_600, "created_by": "ops",
    });
    let id = server.create(request).await;
    let (_, read) = agent.read(server).await;
    assert_eq!(read["queries"], json!({&id: "SELECT 1"}));
    agent.answer(server, &id, json!([{"n": "1"}])).await;
    json!({
        "queries": server.get("/queries").await,
        "query": server.get(&format!("/queries/{id}")).await,
        "results": server.get(&format!("/queries/{id}/results")).await,
        "pending": server.get(&format!("/queries/{id}/pending")).await,
        "nodes": server.get("/nodes").await,
        "node": server.get(&server.node_path("a").await).await,
    })
}

/// The path and the type of every value in it.
fn fields(value: &Value) -> BTreeSet<String> {
    let under = |name: &str, value| {
        fields(value).into_iter().map(|path| format!("/{name}{path}")).collect::<Vec<_>>()
    };
    match value {
        Value::Object(object) => object.iter().flat_map(|(name, it)| under(name, it)).collect(),
        Value::Array(items) => items.iter().flat_map(|item| under("*", item)).collect(),
        Value::String(_) => [": string".into()].into(),
        Value::Number(_) => [": number".into()].into(),
        Value::Bool(_) => [": boolean".into()].into(),
        Value::Null => [": null".into()].into(),
    }
}

/// Each metric's type, and each series with its labels.
async fn series(server: &Server) -> BTreeSet<String> {
    let text = server.metrics().await;
    let types = text.lines().filter(|line| line.starts_with("# TYPE"));
    let samples = text.lines().filter(|line| !line.starts_with('#'));
    types.chain(samples.filter_map(|line| Some(line.rsplit_once(' ')?.0))).map(Into::into).collect()
}
