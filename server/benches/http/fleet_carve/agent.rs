//! Stand-ins that carve as osqueryd does. Every other one is of before 5.22.0, and retries nothing.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use parking_lot::Mutex;
use reqwest::{Client, header::USER_AGENT};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep};

use crate::{load::without_resumption, process::Server};

const INTERVAL: Duration = Duration::from_secs(10);
const ACCELERATED: Duration = Duration::from_secs(5);

/// What the agents share. All have the same archive.
pub(super) struct Fleet {
    client: Client,
    url: String,
    file_bytes: usize,
    archive_bytes: usize,
    block_bytes: usize,
    /// In base64.
    blocks: Vec<String>,
    pub(super) sha256: String,
    pub(super) tally: Mutex<Tally>,
}

#[derive(Default)]
pub(super) struct Tally {
    pub(super) failed_tries: u64,
    /// Of check-ins and results.
    pub(super) failed_others: u64,
    pub(super) slowest_other: Duration,
}

impl Fleet {
    pub(super) fn new(server: &Server, file_bytes: usize, block_bytes: usize) -> Self {
        // As long as a tar of the file.
        let mut archive = vec![0; file_bytes.next_multiple_of(512) + 2_560];
        fastrand::Rng::with_seed(1).fill(&mut archive);
        let client =
            Client::builder().no_proxy().tls_backend_preconfigured(without_resumption(server));
        let client = client.pool_max_idle_per_host(0).timeout(Duration::from_secs(16));
        Self {
            client: client.build().unwrap(),
            url: format!("https://{}/osquery", server.address()),
            file_bytes,
            archive_bytes: archive.len(),
            block_bytes,
            blocks: archive
                .chunks(block_bytes)
                .map(|block| BASE64_STANDARD.encode(block))
                .collect(),
            sha256: hex::encode(Sha256::digest(&archive)),
            tally: Mutex::default(),
        }
    }
}

#[derive(Clone)]
pub(super) struct Agent {
    fleet: Arc<Fleet>,
    number: usize,
    key: String,
}

impl Agent {
    pub(super) async fn enroll(fleet: &Arc<Fleet>, number: usize) -> Self {
        let mut agent = Self { fleet: Arc::clone(fleet), number, key: String::new() };
        let enrolment = json!({"enroll_secret": "secret", "host_identifier": number.to_string()});
        let reply = agent.post("enroll", enrolment.to_string()).await.unwrap();
        agent.key = reply["node_key"].as_str().unwrap().to_owned();
        agent
    }

    fn is_old(&self) -> bool {
        self.number % 2 == 1
    }

    /// Any JSON counts as a reply, whatever the status.
    async fn post(&self, route: &str, body: String) -> Option<Value> {
        let mut request = self.fleet.client.post(format!("{}/{route}", self.fleet.url)).body(body);
        if self.is_old() {
            request = request.header(USER_AGENT, "osquery/5.12.1");
        } else {
            request = request.header(USER_AGENT, "osquery/5.23.1");
            request = request.header("authorization", format!("NodeKey {}", self.key));
        }
        request.send().await.ok()?.json().await.ok()
    }

    /// A check-in or a result.
    async fn timed(&self, route: &str, body: Value) -> Option<Value> {
        let began = Instant::now();
        let reply = self.post(route, body.to_string()).await;
        let reply = reply.filter(|reply| reply.get("error").is_none());
        let mut tally = self.fleet.tally.lock();
        tally.slowest_other = tally.slowest_other.max(began.elapsed());
        tally.failed_others += u64::from(reply.is_none());
        reply
    }

    pub(super) async fn run(self) {
        sleep(INTERVAL.mul_f64(fastrand::Rng::with_seed(self.number as u64).f64())).await;
        let mut hurry_until = Instant::now();
        let mut unsent = Map::new();
        loop {
            let reply = self.timed("read", json!({"node_key": self.key})).await.unwrap_or_default();
            if let Some(seconds) = reply["accelerate"].as_u64() {
                hurry_until = Instant::now() + Duration::from_secs(seconds);
            }
            for (id, sql) in reply["queries"].as_object().into_iter().flatten() {
                unsent.insert(id.clone(), self.rows(sql.as_str().unwrap()));
            }
            let write = json!({"queries": unsent, "node_key": self.key});
            if !unsent.is_empty() && self.timed("write", write).await.is_some() {
                unsent.clear();
            }
            sleep(if Instant::now() < hurry_until { ACCELERATED } else { INTERVAL }).await;
        }
    }

    fn rows(&self, sql: &str) -> Value {
        if !sql.contains("FROM carves") {
            return json!([{"1": "1"}]);
        }
        let guid = uuid::Uuid::new_v4().to_string();
        tokio::spawn(self.clone().upload(guid.clone()));
        let bytes = self.fleet.file_bytes.to_string();
        json!([{"carve_guid": guid, "status": "SCHEDULED", "path": "/a", "number": bytes}])
    }

    async fn upload(self, guid: String) {
        let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap();
        sleep(Duration::from_secs((now.as_secs() / 60 + 1) * 60) - now).await;
        let Fleet { archive_bytes, block_bytes, blocks, .. } = &*self.fleet;
        let start = json!({
            "block_count": blocks.len(), "block_size": block_bytes, "carve_size": archive_bytes,
            "carve_id": guid, "node_key": self.key,
        });
        let reply = self.with_tries("carve/start", || start.to_string()).await.unwrap_or_default();
        let Some(session) = reply["session_id"].as_str() else { return };
        for (number, data) in blocks.iter().enumerate() {
            let block =
                || format!(r#"{{"block_id":{number},"session_id":"{session}","data":"{data}"}}"#);
            if self.with_tries("carve/block", block).await.is_none() && !self.is_old() {
                return;
            }
        }
    }

    async fn with_tries(&self, route: &str, body: impl Fn() -> String) -> Option<Value> {
        let pauses: &[u64] = if self.is_old() { &[0] } else { &[0, 1, 4] };
        for &pause in pauses {
            sleep(Duration::from_secs(pause)).await;
            if let Some(reply) = self.post(route, body()).await {
                return Some(reply);
            }
            self.fleet.tally.lock().failed_tries += 1;
        }
        None
    }
}
