//! What the real agent makes of a carve's SQL.

use std::{
    fs::{self, Permissions},
    io,
    ops::Range,
    os::unix::{
        fs::{PermissionsExt, symlink},
        net::UnixListener,
    },
    path::Path,
    process::Command,
    time::Duration,
};

use dispatch_tests::eventually;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{ask, join, join_under};
use crate::{
    command::run,
    harness::{Server, send},
};

/// Creates a carve, and returns its id once the node has answered.
async fn carve(server: &Server, path: &str, is_glob: bool) -> String {
    let request = json!({"path": path, "glob": is_glob, "all": true});
    let (_, carve) = send(server.api(Method::POST, "/carves").json(&request)).await;
    let id = carve["id"].as_str().unwrap().to_owned();
    let results = format!("/queries/{id}/results");
    eventually("the agent to answer", async || !server.list(&results).await.is_empty()).await;
    id
}

async fn node(server: &Server, id: &str) -> Value {
    server.list(&format!("/carves/{id}/nodes")).await.remove(0)
}

/// Returns once the agent's clock shows one of these seconds.
async fn until_second(server: &Server, wanted: Range<u8>) {
    eventually("the agent's clock", async || {
        sleep(Duration::from_millis(200)).await;
        let seconds = ask(server, "SELECT seconds FROM time").await["seconds"].take();
        wanted.contains(&seconds.as_str().unwrap().parse().unwrap())
    })
    .await;
}

fn relative(paths: impl Iterator<Item = impl AsRef<str>>, folder: &str) -> Vec<String> {
    let mut paths: Vec<_> =
        paths.map(|path| path.as_ref().split_once(folder).unwrap().1.to_owned()).collect();
    paths.sort();
    paths
}

fn left_out(node: &Value, folder: &str) -> Vec<String> {
    let named = node["left_out"].as_array().unwrap().iter();
    relative(named.map(|it| it["path"].as_str().unwrap()), folder)
}

fn write(folder: &Path, name: &str) {
    let file = folder.join(name);
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file, name).unwrap();
}

#[tokio::test]
#[ignore = "needs osqueryd: set DISPATCH_TEST_OSQUERYD"]
async fn a_glob_fetches_every_match_or_names_it() {
    let server = Server::start(&["--max-carve-mib", "1"]).await;
    // Without these rights, even root is held to a file's mode.
    let wrapper = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"];
    let is_root = Command::new("id").arg("-u").output().unwrap().stdout == b"0\n";
    let wrapper = if is_root { &wrapper[..] } else { &[] };
    let options = ["--live", "--carver"];
    let _agent = join_under(wrapper, &server, &options, &["--carver_compression"]).await;

    let home = server.folder().join("home");
    let fetched = ["/.hidden", "/.ssh/.deep/key", "/[it's] {é}%/a\\b", "/plain"];
    let unfetched = ["/a,b", "/locked", "/shut/a", "/space ", "/unlisted/a"];
    fetched.iter().chain(&unfetched).for_each(|name| write(&home, &name[1..]));
    fs::create_dir(home.join("[empty]")).unwrap();
    symlink("..", home.join("up")).unwrap();
    let _socket = UnixListener::bind(home.join("socket")).unwrap();
    let set_mode = |name, mode| fs::set_permissions(home.join(name), Permissions::from_mode(mode));
    for (name, mode) in [("locked", 0), ("shut", 0), ("unlisted", 0o100)] {
        set_mode(name, mode).unwrap();
    }
    fs::write(server.folder().join("large"), vec![0; (1 << 20) + 1]).unwrap();

    let home = home.to_str().unwrap();
    for (path, is_glob, state, cause) in [
        (format!("{home}/shut/below/a"), false, "failed", "may not look"),
        (format!("{home}/unlisted/*"), true, "failed", "may not look"),
        (format!("{home}/up/large"), false, "failed", "--max-carve-mib"),
        ("/proc/version".to_owned(), false, "failed", "reports no size"),
        (format!("{home}/socket"), false, "no_such_file", "not a plain file"),
        (format!("{home}/.*/large"), true, "no_such_file", ""),
        (format!("{home}/none/**"), true, "no_such_file", ""),
    ] {
        let node = node(&server, &carve(&server, &path, is_glob).await).await;
        assert!(node["state"] == state && node.to_string().contains(cause), "{path}: {node}");
    }
    assert_eq!(ask(&server, "SELECT count(*) AS n FROM carves").await["n"], "0");

    let all = carve(&server, &format!("{home}/**"), true).await;
    let keys = carve(&server, &format!("{home}/*/*/key"), true).await;
    let unpacked = async |id: &str| {
        // The next whole minute may be further off than one wait may last.
        for seconds in [0..30, 30..60] {
            let half = until_second(&server, seconds);
            let is_done =
                eventually("the upload", async || node(&server, id).await["state"] == "done");
            tokio::select! { () = half => {}, () = is_done => break }
        }
        let get = run(server.folder(), &["carve", "get", id, "--wait"]).await.exited(4);
        let archive = fs::read(server.folder().join(get.stdout.trim())).unwrap();
        let tar = server.folder().join("unpacked.tar");
        let mut decoder = ruzstd::decoding::StreamingDecoder::new(&archive[..]).unwrap();
        io::copy(&mut decoder, &mut fs::File::create(&tar).unwrap()).unwrap();
        let names = Command::new("tar").args(["--quoting-style=literal", "-tf"]).arg(tar).output();
        relative(String::from_utf8(names.unwrap().stdout).unwrap().lines(), home)
    };
    assert_eq!(unpacked(&all).await, fetched);
    let named = ["/a,b", "/locked", "/shut", "/socket", "/space ", "/unlisted", "/up"];
    assert_eq!(left_out(&node(&server, &all).await, home), named);
    assert_eq!(unpacked(&keys).await, ["/.ssh/.deep/key"]);
    assert_eq!(left_out(&node(&server, &keys).await, home), ["/shut", "/unlisted"]);
    for name in ["shut", "unlisted"] {
        set_mode(name, 0o700).unwrap();
    }
}

#[tokio::test]
#[ignore = "needs osqueryd: set DISPATCH_TEST_OSQUERYD"]
async fn a_cancel_between_its_answer_and_its_upload_stops_the_upload() {
    let server = Server::start(&[]).await;
    let _agent = join(&server, &["--live", "--carver"], &[]).await;
    write(server.folder(), "evidence");
    until_second(&server, 1..45).await;
    let id = carve(&server, server.folder().join("evidence").to_str().unwrap(), false).await;
    run(server.folder(), &["carve", "cancel", &id]).await.exited(0).said("is cancelled");

    until_second(&server, 30..60).await;
    eventually("the agent to be turned away", async || server.log().contains("cancelled")).await;
    let status = async || ask(&server, "SELECT status FROM carves").await["status"].take();
    eventually("the agent to give up", async || status().await == "DATA POST FAILED").await;
    let blocks = r#"dispatch_agent_requests_total{route="carve_block",outcome="ok"}"#;
    assert_eq!(server.metric(blocks).await, 0.0);
    assert!(node(&server, &id).await["error"].to_string().contains("cancelled"));
}
