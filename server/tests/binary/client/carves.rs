//! `qdispatch carve`.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use dispatch_tests::{ScratchDatabase, eventually};
use serde_json::json;

use crate::{
    command::{run, start},
    harness::{Server, Upload},
};

fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[tokio::test]
async fn a_simulated_fleet_is_carved_by_tag_and_its_archives_are_saved() {
    let server = Server::start(&[]).await;
    let here = server.folder();
    let _fleet = start(here, &["simulate", "--url", "--nodes", "3", "--interval", "200ms"]);
    eventually("three nodes", async || server.list("/nodes").await.len() == 3).await;
    server.tag("simulated-1", "web").await;
    server.tag("simulated-3", "web").await;

    let carved = run(here, &["carve", "run", "/etc/hosts", "--tag", "web", "--wait"]).await;
    assert_eq!(carved.exited(0).said("Of 2 nodes: 2 done.").stdout.matches(" done ").count(), 2);
    let missing = run(here, &["carve", "run", "/missing/*", "--glob", "--all", "--wait"]).await;
    missing.exited(4).said("Of 3 nodes: 3 no such file.");
    let carves = run(here, &["carve", "list", "--format", "jsonl"]).await.exited(0).json();
    assert_eq!((&carves[0]["glob"], &carves[1]["path"]), (&json!(true), &json!("/etc/hosts")));

    let id = carves[1]["id"].as_str().unwrap();
    let one = run(here, &["carve", "get", id, "--node", "Simulated-3"]).await.exited(0).stdout;
    let unpacked = Command::new("tar").arg("-xOf").arg(here.join(one.trim())).output().unwrap();
    let text = String::from_utf8(unpacked.stdout).unwrap();
    assert!(unpacked.status.success() && text.contains("simulated-3"), "{text}");
    let rest = run(here, &["carve", "get", id]).await.exited(0).said("left as it is").stdout;
    assert!(rest.lines().count() == 1 && rest.ends_with("-simulated-1.tar\n"), "{rest}");
    run(here, &["carve", "get", id, "--node", "simulated-2"]).await.exited(1).said("no node");
}

#[tokio::test]
async fn an_archive_is_saved_whole_under_a_safe_name_or_not_at_all() {
    let database = ScratchDatabase::sqlite();
    let server = Server::start(&["--database", database.url()]).await;
    let (here, out) = (server.folder(), server.folder().join("out"));
    let agent = server.enroll("../../\u{1b}[2J/x").await;
    server.enroll("asleep").await;
    let create = ["carve", "run", "/a", "--all", "--idempotency-key", "k"];
    let id = run(here, &create).await.exited(0).stdout.trim().to_owned();
    assert_eq!(run(here, &create).await.exited(0).said("already been created").stdout.trim(), id);
    let mut upload = Upload::new("g", 800_000, 800_000);
    upload.bytes[..4].copy_from_slice(b"\x28\xb5\x2f\xfd");
    agent.schedule(&server, &id, "g").await;
    upload.send(&server, &agent).await;
    let shown = run(here, &["carve", "show", &id]).await.exited(0).said("1 done, 1 waiting");
    assert!(!shown.stdout.contains('\u{1b}'));
    run(here, &["carve", "show", &id, "--timeout", "10ms"]).await.exited(3);

    let get = ["carve", "get", &id, "--out", "out"];
    run(here, &get).await.exited(3);
    let name = format!("carve-{id}-1-.._..___2J_x.example.tar.zst");
    assert_eq!(names_in(&out), [&*name]);
    let file = out.join(name);
    assert!(fs::read(&file).unwrap() == upload.bytes);
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);

    let mine = vec![0; upload.bytes.len()];
    fs::write(&file, &mine).unwrap();
    run(here, &get).await.exited(1).said("is not this archive");
    assert!(fs::read(&file).unwrap() == mine);
    fs::remove_file(file).unwrap();
    let damage =
        "UPDATE dispatch_upload_pieces SET bytes = zeroblob(length(bytes)) WHERE start > 0";
    database.execute(damage).await;
    run(here, &get).await.exited(1).said("has changed since it came");
    database.execute("DELETE FROM dispatch_upload_pieces WHERE start > 700000").await;
    run(here, &get).await.exited(1).said("broke off");
    assert!(names_in(&out).is_empty());

    run(here, &["carve", "cancel", &id]).await.exited(0).said("is cancelled, with 1 whole archive");
    let shown = run(here, &["carve", "show", &id, "--wait"]).await;
    shown.exited(4).said("asleep.example failed: the carve was cancelled");
    run(here, &["carve", "delete", &id]).await.exited(0);
    run(here, &["carve", "delete", &id]).await.exited(1).said("there is no carve");
}
