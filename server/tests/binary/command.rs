//! Runs any command but `serve`, and keeps what it prints.

use std::{
    fs::{self, File},
    path::Path,
    process::{Child, Command, Stdio},
};

use dispatch_tests::eventually;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::Value;
use tempfile::TempDir;

use crate::harness::qdispatch;

/// The command with these arguments, to run in this folder and keep its temporary files there.
pub(crate) fn command(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = qdispatch();
    command.current_dir(folder).env("TMPDIR", folder).args(arguments).stdin(Stdio::null());
    command
}

pub(crate) fn start(folder: &Path, arguments: &[&str]) -> Running {
    Running::start(&mut command(folder, arguments))
}

pub(crate) async fn run(folder: &Path, arguments: &[&str]) -> Finished {
    start(folder, arguments).finish().await
}

/// A command under way, killed when dropped.
pub(crate) struct Running {
    child: Child,
    output: TempDir,
}

impl Running {
    pub(crate) fn start(command: &mut Command) -> Self {
        let output = TempDir::new().unwrap();
        let [stdout, stderr] =
            ["stdout", "stderr"].map(|name| File::create(output.path().join(name)).unwrap());
        Self { child: command.stdout(stdout).stderr(stderr).spawn().unwrap(), output }
    }

    /// Waits until it has printed this, on either stream.
    pub(crate) async fn prints(&self, text: &str) {
        let has = |stream| self.printed(stream).contains(text);
        eventually(&format!("the command to print {text:?}"), async || {
            has("stdout") || has("stderr")
        })
        .await;
    }

    pub(crate) async fn stop(self, signal: Signal) -> Finished {
        kill(Pid::from_raw(self.child.id().cast_signed()), signal).unwrap();
        self.finish().await
    }

    pub(crate) async fn finish(mut self) -> Finished {
        eventually("the command to end", async || self.child.try_wait().unwrap().is_some()).await;
        let status = self.child.wait().unwrap().code();
        Finished { status, stdout: self.printed("stdout"), stderr: self.printed("stderr") }
    }

    pub(crate) fn printed(&self, stream: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path().join(stream)).unwrap()).into_owned()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

#[derive(Debug)]
pub(crate) struct Finished {
    status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Finished {
    /// Checks the exit status.
    #[track_caller]
    pub(crate) fn exited(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{self:#?}");
        self
    }

    /// Checks that standard error holds this.
    #[track_caller]
    pub(crate) fn said(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in {self:#?}");
        self
    }

    /// Each line of standard output, as JSON.
    pub(crate) fn json(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
    }
}
