//! The two servers, each a process with one worker thread unless it says otherwise.

use std::{
    env, fs,
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Child, ChildStdout, Command, Stdio},
    thread,
    time::Duration,
};

use dispatch_tests::{eventually, measure::machine};
use reqwest::{Certificate, Client, ClientBuilder};
use tempfile::TempDir;

pub(crate) struct Server {
    child: Running,
    address: String,
    folder: TempDir,
}

impl Server {
    pub(crate) async fn qdispatch(flags: &[&str]) -> Self {
        Self::with_threads(1, flags).await
    }

    /// As it runs by default. Each thread may keep some of the memory that it has freed.
    pub(crate) async fn qdispatch_on_every_core(flags: &[&str]) -> Self {
        Self::with_threads(thread::available_parallelism().unwrap().get(), flags).await
    }

    /// Metrics are on, as they would be in production.
    async fn with_threads(threads: usize, flags: &[&str]) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_qdispatch"));
        command.args(["serve", "--listen=127.0.0.1:0", "--metrics-listen=127.0.0.1:0"]);
        command.args(["--data-dir=.", "--log-level=warn"]).args(flags);
        let has_shipper = flags.contains(&"--agent-logs=-");
        command.stdout(if has_shipper { Stdio::piped() } else { Stdio::null() });
        let mut server = Self::spawn(command, threads);
        let url = server.folder.path().join("url");
        eventually("the server to listen", async || url.exists()).await;
        server.address = fs::read_to_string(url).unwrap().split_once("//").unwrap().1.to_owned();
        server
    }

    /// `flag` is one of those in [`crate::empty_route`].
    pub(crate) fn empty_route(flag: &str) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.arg(flag).stdout(Stdio::piped());
        let mut server = Self::spawn(command, 1);
        BufReader::new(server.child.0.stdout.take().unwrap())
            .read_line(&mut server.address)
            .unwrap();
        server
    }

    fn spawn(mut command: Command, threads: usize) -> Self {
        let folder = TempDir::new().unwrap();
        command.current_dir(&folder).env_clear().env("TOKIO_WORKER_THREADS", threads.to_string());
        Self { child: Running(command.spawn().unwrap()), address: String::new(), folder }
    }

    /// Runs simulated agents against this server, on one worker thread of their own.
    pub(crate) fn simulate(&self, flags: &[&str]) -> Running {
        let mut command = Command::new(env!("CARGO_BIN_EXE_qdispatch"));
        command.args(["simulate", "--data-dir=."]).args(flags).arg("--url").stderr(Stdio::null());
        command.current_dir(&self.folder).env_clear().env("TOKIO_WORKER_THREADS", "1");
        Running(command.spawn().unwrap())
    }

    pub(crate) fn address(&self) -> &str {
        self.address.trim()
    }

    /// Trusts this server's CA, if it has one.
    pub(crate) fn client(&self) -> Client {
        self.client_builder().build().unwrap()
    }

    pub(crate) fn client_builder(&self) -> ClientBuilder {
        let ca = fs::read(self.ca()).map(|pem| Certificate::from_pem(&pem).unwrap());
        Client::builder().no_proxy().tls_certs_only(ca)
    }

    /// For a server with `--agent-logs=-`.
    pub(crate) fn take_stdout(&mut self) -> ChildStdout {
        self.child.0.stdout.take().unwrap()
    }

    pub(crate) fn ca(&self) -> PathBuf {
        self.folder.path().join("ca.pem")
    }

    pub(crate) fn peak_resident_bytes(&self) -> u64 {
        machine::peak_resident_bytes(self.child.0.id())
    }

    pub(crate) fn cpu_time(&self) -> Duration {
        machine::cpu_time(self.child.0.id())
    }
}

/// A process that ends when this is dropped.
pub(crate) struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
