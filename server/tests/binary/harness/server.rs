use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::Arc,
};

use dispatch_tests::eventually;
use nix::{
    sys::signal::{Signal, kill},
    sys::wait::{WaitPidFlag, WaitStatus, waitpid},
    unistd::Pid,
};
use reqwest::{Client, Method, RequestBuilder};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Agent, client_trusting, qdispatch, released_qdispatch, send};

/// A running `qdispatch serve`, killed when dropped.
pub(crate) struct Server {
    process: Process,
    /// Its working folder, which holds the default data folder.
    folder: Arc<TempDir>,
    flags: Vec<String>,
    url: String,
    metrics_url: String,
    client: Client,
}

struct Process {
    child: Child,
    output: TempDir,
}

impl Server {
    /// Starts a server in a new folder, and waits until it listens.
    pub(crate) async fn start(flags: &[&str]) -> Self {
        Self::start_in(Arc::new(TempDir::new().unwrap()), flags).await
    }

    /// Starts a server in a working folder that another may have used, or be using.
    pub(crate) async fn start_in(folder: Arc<TempDir>, flags: &[&str]) -> Self {
        Self::start_as(qdispatch(), folder, flags).await
    }

    /// Starts the last release's server in a new folder.
    pub(crate) async fn start_released(flags: &[&str]) -> Self {
        Self::start_as(released_qdispatch(), Arc::new(TempDir::new().unwrap()), flags).await
    }

    /// Starts a server through a command that ends by running its arguments in its own place.
    #[cfg(target_os = "linux")]
    pub(crate) async fn start_under(mut wrapper: Command, flags: &[&str]) -> Self {
        let inner = qdispatch();
        wrapper.arg(inner.get_program());
        inner.get_envs().for_each(|(removed, _)| _ = wrapper.env_remove(removed));
        Self::start_as(wrapper, Arc::new(TempDir::new().unwrap()), flags).await
    }

    /// A path that reaches this one through the server's own mounts.
    #[cfg(target_os = "linux")]
    pub(crate) fn as_it_sees(&self, path: &Path) -> PathBuf {
        format!("/proc/{}/root{}", self.process.child.id(), path.display()).into()
    }

    async fn start_as(mut command: Command, folder: Arc<TempDir>, flags: &[&str]) -> Self {
        let output = TempDir::new().unwrap();
        let has_port = flags.iter().any(|flag| flag.starts_with("--listen="));
        let child = command
            .current_dir(folder.path())
            .args(["serve", "--metrics-listen", "127.0.0.1:0"])
            .args((!has_port).then_some("--listen=127.0.0.1:0"))
            .args(["--log-format", "json", "--log-level", "debug"])
            .args(flags)
            .stdin(Stdio::null())
            .stdout(File::create(output.path().join("stdout")).unwrap())
            .stderr(File::create(output.path().join("stderr")).unwrap())
            .spawn()
            .unwrap();
        let mut process = Process { child, output };
        eventually("the server to listen", async || {
            assert!(process.child.try_wait().unwrap().is_none(), "{}", process.read("stderr"));
            process.event("listening").is_some()
        })
        .await;

        let field = |event, name| process.event(event).unwrap()[name].as_str().unwrap().to_owned();
        let url = field("listening", "url");
        let metrics_url = format!("http://{}/metrics", field("serving metrics", "address"));
        let ca = fs::read(folder.path().join("qdispatch-data/ca.pem")).unwrap_or_default();
        let client = client_trusting(&ca).build().unwrap();
        let flags = flags.iter().map(|&flag| flag.to_owned()).collect();
        Self { process, folder, flags, url, metrics_url, client }
    }

    /// Kills the server if it is running, and starts it with the same flags on another port.
    pub(crate) async fn restart(self) -> Self {
        drop(self.process);
        let flags: Vec<_> = self.flags.iter().map(String::as_str).collect();
        Self::start_in(self.folder, &flags).await
    }

    /// The same on the port that it had, for clients that cannot be told of another.
    pub(crate) async fn restart_on_its_port(mut self) -> Self {
        self.flags.retain(|flag| !flag.starts_with("--listen="));
        self.flags.push(format!("--listen={}", self.address()));
        self.restart().await
    }

    pub(crate) fn url(&self) -> &str {
        &self.url
    }

    /// The `host:port` that it listens on.
    pub(crate) fn address(&self) -> &str {
        self.url.split_once("://").unwrap().1
    }

    /// Its working folder. A command that runs there finds the data folder by itself.
    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn data_dir(&self) -> PathBuf {
        self.folder().join("qdispatch-data")
    }

    pub(crate) fn enroll_secret(&self) -> String {
        self.secret("enroll-secret")
    }

    pub(crate) fn api_token(&self) -> String {
        self.secret("api-token")
    }

    /// The first that was given as a flag, or else the generated one.
    fn secret(&self, name: &str) -> String {
        let given = self.flags.iter().skip_while(|flag| **flag != format!("--{name}")).nth(1);
        let generated = || fs::read_to_string(self.data_dir().join(name)).unwrap().trim().into();
        given.cloned().unwrap_or_else(generated)
    }

    pub(crate) fn stdout(&self) -> String {
        self.process.read("stdout")
    }

    pub(crate) fn log(&self) -> String {
        self.process.read("stderr")
    }

    pub(crate) fn resident_kib(&self) -> u64 {
        let id = self.process.child.id().to_string();
        let output = Command::new("ps").args(["-o", "rss=", "-p", &id]).output().unwrap();
        String::from_utf8(output.stdout).unwrap().trim().parse().unwrap()
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn peak_resident_mib(&self) -> u64 {
        dispatch_tests::measure::machine::peak_resident_bytes(self.process.child.id()) >> 20
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.process.child.id().cast_signed()), signal).unwrap();
    }

    /// Returns once every thread has stopped, which on a busy machine is well after the signal.
    pub(crate) fn freeze(&self) {
        self.signal(Signal::SIGSTOP);
        let id = Pid::from_raw(self.process.child.id().cast_signed());
        let stopped = waitpid(id, Some(WaitPidFlag::WUNTRACED)).unwrap();
        assert_eq!(stopped, WaitStatus::Stopped(id, Signal::SIGSTOP));
    }

    pub(crate) async fn exit_status(&mut self) -> ExitStatus {
        let child = &mut self.process.child;
        eventually("the server to exit", async || child.try_wait().unwrap().is_some()).await;
        child.wait().unwrap()
    }

    /// Every series, as Prometheus is sent them.
    pub(crate) async fn metrics(&self) -> String {
        self.client.get(&self.metrics_url).send().await.unwrap().text().await.unwrap()
    }

    /// The value of a series, written as Prometheus writes it.
    pub(crate) async fn metric(&self, series: &str) -> f64 {
        let text = self.metrics().await;
        let value = text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {series} in:\n{text}")).parse().unwrap()
    }

    /// The body of `/healthz`, whose status is always 200.
    pub(crate) async fn health(&self) -> Value {
        let (status, health) = send(self.request(Method::GET, "/healthz")).await;
        assert_eq!(status, 200);
        health
    }

    /// A request with no token.
    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url))
    }

    /// A request with the token, for a path under `/api/v1`.
    pub(crate) fn api(&self, method: Method, path: &str) -> RequestBuilder {
        self.request(method, &format!("/api/v1{path}")).bearer_auth(self.api_token())
    }

    /// The JSON at a path under `/api/v1`.
    pub(crate) async fn get(&self, path: &str) -> Value {
        let (status, body) = send(self.api(Method::GET, path)).await;
        assert_eq!(status, 200, "{body}");
        body
    }

    /// Every item of a list under `/api/v1`.
    pub(crate) async fn list(&self, path: &str) -> Vec<Value> {
        let (mut items, mut after) = (Vec::new(), Some(String::new()));
        while let Some(cursor) = after {
            let (_, page) = send(self.api(Method::GET, path).query(&[("after", cursor)])).await;
            items.extend_from_slice(page["items"].as_array().unwrap_or_else(|| panic!("{page}")));
            after = page["next"].as_str().map(Into::into);
        }
        items
    }

    /// Creates a query, and returns its id.
    pub(crate) async fn create(&self, request: Value) -> String {
        let (status, query) = send(self.api(Method::POST, "/queries").json(&request)).await;
        assert_eq!(status, 201, "{query}");
        query["id"].as_str().unwrap().to_owned()
    }

    /// Creates a query for every node, and returns its id.
    pub(crate) async fn ask_all(&self) -> String {
        self.create(json!({"query": "SELECT 1", "all": true})).await
    }

    /// Posts to `/osquery/<route>`, with no Content-Type.
    pub(crate) async fn osquery(&self, route: &str, body: impl Into<Vec<u8>>) -> (u16, Value) {
        send(self.request(Method::POST, &format!("/osquery/{route}")).body(body.into())).await
    }

    /// Enrols a Linux node, whose host name is `<identifier>.example`.
    pub(crate) async fn enroll(&self, identifier: &str) -> Agent {
        self.enroll_with(json!({
            "host_identifier": identifier,
            "platform_type": "9",
            "host_details": {"system_info": {"hostname": format!("{identifier}.example")}},
        }))
        .await
    }

    /// Enrols a node with this request, to which the secret is added.
    pub(crate) async fn enroll_with(&self, mut request: Value) -> Agent {
        request["enroll_secret"] = self.enroll_secret().into();
        let (_, reply) = self.osquery("enroll", request.to_string()).await;
        Agent { key: reply["node_key"].as_str().unwrap_or_else(|| panic!("{reply}")).to_owned() }
    }

    /// The path under `/api/v1` of the node with this identifier.
    pub(crate) async fn node_path(&self, identifier: &str) -> String {
        format!("/nodes/{}", self.list(&format!("/nodes?host={identifier}")).await[0]["id"])
    }

    pub(crate) async fn tag(&self, identifier: &str, tag: &str) {
        let path = format!("{}/tags/{tag}", self.node_path(identifier).await);
        assert_eq!(send(self.api(Method::PUT, &path)).await.0, 204);
    }
}

impl Process {
    fn read(&self, stream: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path().join(stream)).unwrap()).into_owned()
    }

    fn event(&self, message: &str) -> Option<Value> {
        let log = self.read("stderr");
        let mut events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        events.find(|event| event["message"] == message)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("the server's log:\n{}", self.read("stderr"));
        }
    }
}
