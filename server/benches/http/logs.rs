//! Agents' logs, as fast as the server takes them, while other agents check in.

use std::{
    cell::Cell,
    fs::File,
    io::{BufRead, BufReader, Write},
    time::{Duration, Instant},
};

use dispatch_tests::measure::verdict;
use flate2::{Compression, Crc, write::DeflateEncoder};
use futures_util::future::join_all;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::sleep;

use crate::process::Server;

const SENDERS: usize = 32;
const TIME: Duration = Duration::from_secs(10);
const TARGET: f64 = 50_000.0;

pub(crate) async fn run() {
    println!(
        "\n| Lines in a request | Lines a second | Most memory | Check-ins' p99 | When idle |"
    );
    println!("|--:|--:|--:|--:|--:|");
    for lines in [1_024, 100] {
        measure(lines).await;
    }
}

async fn measure(lines: usize) {
    let logs = TempDir::new().unwrap();
    let flags = ["--enroll-secret=secret", "--agent-logs", logs.path().to_str().unwrap()];
    let server = Server::qdispatch_on_every_core(&flags).await;
    let client = server.client();
    let post = |route: &str| client.post(format!("https://{}/osquery/{route}", server.address()));
    let enroll = async |name: usize| {
        let request = json!({"enroll_secret": "secret", "host_identifier": name.to_string()});
        let reply: Value =
            post("enroll").json(&request).send().await.unwrap().json().await.unwrap();
        reply["node_key"].as_str().unwrap().to_owned()
    };
    let keys = join_all((0..=SENDERS).map(enroll)).await;
    let bodies = gzip_requests(&keys, lines);

    let check_ins = async |time| {
        let began = Instant::now();
        let mut times = Vec::new();
        while began.elapsed() < time {
            let sent = Instant::now();
            let request = json!({"node_key": keys[SENDERS]});
            let reply = post("read").json(&request).send().await.unwrap();
            assert_eq!(reply.text().await.unwrap(), crate::IDLE);
            times.push(sent.elapsed());
            sleep(Duration::from_millis(10)).await;
        }
        times.sort();
        times[times.len() * 99 / 100]
    };
    let idle = check_ins(TIME / 4).await;

    let began = Instant::now();
    let acknowledged = Cell::new(0);
    let send = async |(key, body): (&String, &Vec<u8>)| {
        while began.elapsed() < TIME {
            let request = post("log").header("authorization", format!("NodeKey {key}"));
            let request = request.header("content-encoding", "gzip").body(body.clone());
            assert_eq!(request.send().await.unwrap().text().await.unwrap(), "{}");
            acknowledged.update(|count| count + lines);
        }
    };
    let senders = join_all(keys.iter().zip(&bodies).take(SENDERS).map(send));
    let (_, busy) = tokio::join!(senders, check_ins(TIME));
    let rate = acknowledged.get() as f64 / began.elapsed().as_secs_f64();

    let written = BufReader::new(File::open(logs.path().join("result.jsonl")).unwrap());
    assert_eq!(written.lines().count(), acknowledged.get());
    let peak = server.peak_resident_bytes() >> 20;
    let verdict = verdict(rate >= TARGET);
    println!(
        "| {lines} | {rate:.0} (at least {TARGET}: {verdict}) | {peak} MiB | {busy:.1?} | \
        {idle:.1?} |"
    );
}

/// Each line is a scheduled query's row, of about 400 bytes.
pub(crate) fn gzip_requests(keys: &[String], lines: usize) -> Vec<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(1);
    let line = |counter| {
        json!({
            "name": "pack_incident_processes", "action": "added", "counter": counter, "epoch": 0,
            "hostIdentifier": "4c4c4544-0042-3510-8052-b4c04f564433", "numerics": false,
            "calendarTime": "Mon Jan  5 09:00:00 2026 UTC", "unixTime": 1_767_603_600,
            "columns": {
                "pid": random.u16(..).to_string(), "name": "worker", "path": "/usr/bin/worker",
                "sha256": format!("{:032x}{:032x}", random.u128(..), random.u128(..)),
            },
        })
    };
    let data: Vec<_> = (0..lines).map(line).collect();
    let start = format!(r#"{{"data":{},"log_type":"result","node_key":""#, json!(data));
    // The lines are compressed once. After a flush, each agent's own ending can follow them.
    let mut deflated = DeflateEncoder::new(Vec::new(), Compression::default());
    deflated.write_all(start.as_bytes()).unwrap();
    let deflated = deflated.flush_finish().unwrap();
    let mut start_sum = Crc::new();
    start_sum.update(start.as_bytes());
    let request = |key| {
        const HEADER: &[u8] = b"\x1f\x8b\x08\0\0\0\0\0\0\xff";
        let end = format!(r#"{key}"}}"#);
        let mut sum = Crc::new();
        sum.combine(&start_sum);
        sum.update(end.as_bytes());
        let mut gzip = DeflateEncoder::new([HEADER, &deflated].concat(), Compression::none());
        gzip.write_all(end.as_bytes()).unwrap();
        let trailer = [sum.sum(), sum.amount()].map(u32::to_le_bytes).concat();
        [gzip.finish().unwrap(), trailer].concat()
    };
    keys.iter().map(request).collect()
}
