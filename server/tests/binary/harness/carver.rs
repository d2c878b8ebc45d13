//! An agent's side of a carve.

use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::Method;
use serde_json::{Value, json};

use super::{Agent, Server, send};

/// An archive that a node has, under its guid.
pub(crate) struct Upload {
    pub(crate) guid: String,
    pub(crate) bytes: Vec<u8>,
    pub(crate) block_size: usize,
}

impl Upload {
    /// Of bytes that follow from the guid.
    pub(crate) fn new(guid: &str, size: usize, block_size: usize) -> Self {
        let mut bytes = vec![0; size];
        let seed = guid.bytes().fold(0_u64, |seed, byte| seed.rotate_left(7) ^ u64::from(byte));
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        Self { guid: guid.to_owned(), bytes, block_size }
    }

    pub(crate) fn announcement(&self) -> Value {
        json!({
            "block_count": self.bytes.len().div_ceil(self.block_size),
            "block_size": self.block_size,
            "carve_size": self.bytes.len(),
            "carve_id": self.guid,
            "request_id": "random",
        })
    }

    /// Returns the session id, or the reply that has none.
    pub(crate) async fn start(&self, server: &Server, agent: &Agent) -> Result<String, Value> {
        let (_, reply) = server.osquery("carve/start", agent.signed(self.announcement())).await;
        reply["session_id"].as_str().map(str::to_owned).ok_or(reply)
    }

    pub(crate) fn block(&self, session: &str, number: usize) -> Value {
        let bytes = self.bytes.chunks(self.block_size).nth(number).unwrap();
        json!({"block_id": number, "session_id": session, "data": BASE64_STANDARD.encode(bytes)})
    }

    /// Starts it and sends every block, all of which must be taken.
    pub(crate) async fn send(&self, server: &Server, agent: &Agent) {
        let session = self.start(server, agent).await.unwrap();
        for number in 0..self.bytes.len().div_ceil(self.block_size) {
            server.send_block(&self.block(&session, number)).await.unwrap();
        }
    }
}

impl Agent {
    /// Answers a carve's query as osqueryd does when it has found the file.
    pub(crate) async fn schedule(&self, server: &Server, carve: &str, guid: &str) {
        self.answer(server, carve, json!([{"carve_guid": guid, "status": "SCHEDULED"}])).await;
    }
}

impl Server {
    /// Creates a carve for every node, and returns its id.
    pub(crate) async fn carve_all(&self) -> String {
        let request = json!({"path": "/etc/hosts", "all": true});
        let (status, carve) = send(self.api(Method::POST, "/carves").json(&request)).await;
        assert_eq!(status, 201, "{carve}");
        carve["id"].as_str().unwrap().to_owned()
    }

    /// Judges the reply as osqueryd does: any JSON, or nothing, is a success.
    pub(crate) async fn send_block(&self, block: &Value) -> Result<(), String> {
        let request = self.request(Method::POST, "/osquery/carve/block").body(block.to_string());
        let reply = request.send().await.unwrap();
        let (status, text) = (reply.status(), reply.text().await.unwrap());
        let is_taken = text.is_empty() || serde_json::from_str::<Value>(&text).is_ok();
        assert_eq!(is_taken, status.is_success(), "{status} {text}");
        if is_taken { Ok(()) } else { Err(text) }
    }
}
