//! A carve of 1 GiB, in and out, and the most memory that the server held meanwhile.

use std::time::Instant;

use base64::{Engine, prelude::BASE64_STANDARD};
use dispatch_tests::servers::Postgres;
use serde_json::{Value, json};

use crate::process::Server;

const SIZE: usize = 1 << 30;
/// The largest that Fleet's agents send.
const BLOCK: usize = 8_000_000;
const TARGET_MIB: u64 = 100;

pub(crate) async fn run() {
    let postgres = Postgres::start_durable();
    let database = postgres.new_database();
    println!("\nA carve of 1 GiB in blocks of {BLOCK} bytes, to stay under {TARGET_MIB} MiB:");
    for (name, flags) in [("SQLite", &[][..]), ("PostgreSQL", &["--database", &database])] {
        let secrets = ["--plain-http", "--enroll-secret=secret", "--api-token=token"];
        let server = Server::qdispatch_on_every_core(&[&secrets, flags].concat()).await;
        let (seconds_in, seconds_out) = in_and_out(&server).await;
        let peak = server.peak_resident_bytes() >> 20;
        let verdict = if peak < TARGET_MIB { "met" } else { "MISSED" };
        println!(
            "{name}: in {seconds_in:.1} s, out {seconds_out:.1} s, at most {peak} MiB: {verdict}"
        );
    }
}

fn block(number: usize) -> Vec<u8> {
    let mut bytes = vec![0; BLOCK.min(SIZE - number * BLOCK)];
    fastrand::Rng::with_seed(number as u64).fill(&mut bytes);
    bytes
}

/// Returns the seconds that each way took. Panics unless every byte comes back.
async fn in_and_out(server: &Server) -> (f64, f64) {
    let client = server.client();
    let url = |path: &str| format!("http://{}{path}", server.address());
    let post = async |path: &str, body: Value| {
        let reply = client.post(url(path)).bearer_auth("token").json(&body).send().await.unwrap();
        reply.error_for_status().unwrap().json::<Value>().await.unwrap()
    };
    let enrollment = json!({"enroll_secret": "secret", "host_identifier": "a"});
    let key = post("/osquery/enroll", enrollment).await["node_key"].take();
    let carve = post("/api/v1/carves", json!({"path": "/large", "all": true})).await;
    let id = carve["id"].as_str().unwrap();
    let blocks = SIZE.div_ceil(BLOCK);
    post("/osquery/write", json!({"queries": {id: [{"carve_guid": "g"}]}, "node_key": key})).await;
    let start = json!({
        "carve_id": "g", "carve_size": SIZE, "block_size": BLOCK, "block_count": blocks,
        "node_key": key,
    });
    let session = post("/osquery/carve/start", start).await["session_id"].take();

    let began = Instant::now();
    for number in 0..blocks {
        let data = BASE64_STANDARD.encode(block(number));
        post(
            "/osquery/carve/block",
            json!({"block_id": number, "session_id": session, "data": data}),
        )
        .await;
    }
    let seconds_in = began.elapsed().as_secs_f64();
    let began = Instant::now();
    let archive = client.get(url(&format!("/api/v1/carves/{id}/nodes/1/archive")));
    let mut archive = archive.bearer_auth("token").send().await.unwrap();
    let mut received = Vec::new();
    for sent in (0..blocks).map(block) {
        while received.len() < sent.len() {
            received.extend(archive.chunk().await.unwrap().expect("the rest of the archive"));
        }
        assert!(received.starts_with(&sent), "the bytes differ");
        received.drain(..sent.len());
    }
    assert!(received.is_empty() && archive.chunk().await.unwrap().is_none());
    (seconds_in, began.elapsed().as_secs_f64())
}
