//! Real agents that are renamed and cloned. Each has a host name of its own, in a UTS namespace.

use std::{
    env,
    path::Path,
    process::{Command, Stdio},
};

use dispatch_tests::eventually;
use nix::sys::signal::Signal;
use serde_json::json;

use super::{PROGRAM, ask};
use crate::{
    command::{Running, run},
    harness::Server,
};

/// Starts an agent on this database. It takes the name in the file `<database>.name`, and any that
/// is written there later.
fn start(folder: &Path, database: &str, hostname: &str) -> Running {
    const SCRIPT: &str = r#"name=$1; shift; hostname -F "$name"
        (while kill -0 $$; do hostname -F "$name"; sleep 0.1; done) >/dev/null 2>&1 &
        exec "$@""#;
    rename(folder, database, hostname);
    let program = env::var_os(PROGRAM).unwrap_or_else(|| panic!("set {PROGRAM} to an osqueryd"));
    let mut command = Command::new("unshare");
    command.current_dir(folder).env("TMPDIR", folder).stdin(Stdio::null());
    command.args(["--map-root-user", "--uts", "sh", "-c", SCRIPT, "sh"]);
    command.arg(format!("{database}.name")).arg(program);
    command.args(["--flagfile=osquery.flags", "--config_path=empty.conf", "--logger_path=."]);
    let path = folder.join(database).display().to_string();
    command.args([format!("--pidfile={path}.pid"), format!("--database_path={path}")]);
    Running::start(command.args(["--disable_watchdog", "--disable_extensions"]))
}

fn rename(folder: &Path, database: &str, hostname: &str) {
    std::fs::write(folder.join(format!("{database}.name")), hostname).unwrap();
}

#[tokio::test]
#[ignore = "needs osqueryd: set DISPATCH_TEST_OSQUERYD"]
async fn a_rename_is_followed_and_a_copy_of_its_database_contests_it() {
    let server = Server::start(&["--refresh-details=1s"]).await;
    let folder = server.folder().join("agent");
    let path = folder.to_str().unwrap();
    let address = server.address().replace("127.0.0.1", "localhost");
    let write = ["agent-files", &address, "--out", path, "--install-dir", path, "--live"];
    run(server.folder(), &write).await.exited(0);
    std::fs::write(folder.join("empty.conf"), "{}").unwrap();
    let is_called = async |name: &str| server.list(&format!("/nodes?host={name}")).await.len() == 1;
    let node = async || server.get("/nodes/1").await;

    let original = start(&folder, "original", "before.test");
    eventually("the agent to enrol", async || is_called("before.test").await).await;
    ask(&server, "SELECT 1").await;
    rename(&folder, "original", "after.test");
    eventually("the new name", async || is_called("after.test").await).await;
    let query = server.list("/queries").await.remove(0);
    let results = server.list(&format!("/queries/{}/results", query["id"].as_str().unwrap())).await;
    assert_eq!(results[0]["hostname"], "before.test");

    let pid = async || node().await["details"]["osquery_info"]["pid"].take();
    let first_pid = pid().await;
    original.stop(Signal::SIGKILL).await;
    let mut copy = Command::new("cp");
    assert!(copy.current_dir(&folder).args(["-r", "original", "copy"]).status().unwrap().success());
    let _original = start(&folder, "original", "after.test");
    eventually("the restart to show", async || pid().await != first_pid).await;
    assert_eq!(node().await["contested"], false);

    // Even its name is the same.
    let _copy = start(&folder, "copy", "after.test");
    eventually("the clone to show", async || node().await["contested"] == true).await;
    assert_eq!(
        (node().await["enrollments"].take(), server.list("/nodes").await.len()),
        (json!(1), 1)
    );
}
