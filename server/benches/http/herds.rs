//! Fleets that come all at once, to a server with its default flags.
//!
//! `HERD_PERCENT=10` runs them at a tenth of their size.

use std::{
    cell::Cell,
    env,
    io::{BufRead, BufReader, Read},
    thread,
    time::{Duration, Instant},
};

use dispatch_tests::measure::{is_wanted, verdict};
use futures_util::{StreamExt, future::join_all, stream};
use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::sleep;

use crate::{logs::gzip_requests, process::Server};

/// What osqueryd gives a request.
const PATIENCE: Duration = Duration::from_secs(16);
const LOG_PERIOD: Duration = Duration::from_secs(4);
const LONGEST: Duration = Duration::from_secs(600);
const LINE_BYTES: usize = 400;
const TOKEN: &str = "a-token-for-benchmarks";

pub(crate) async fn run() {
    if is_wanted("herd-backlog") {
        backlogs().await;
    }
    if is_wanted("herd-shipper") {
        slow_shipper().await;
    }
    if is_wanted("herd-held") {
        held_reads().await;
    }
}

fn scaled(count: usize) -> usize {
    let percent = env::var("HERD_PERCENT").map_or(100, |text| text.parse().expect("a number"));
    (count * percent / 100).max(1)
}

struct Fleet {
    server: Server,
    /// It makes a new connection for each request.
    client: Client,
    keys: Vec<String>,
    failures: Cell<usize>,
}

impl Fleet {
    async fn enroll(agents: usize, flags: &[&str]) -> Self {
        let flags = [&["--enroll-secret=secret", "--api-token", TOKEN], flags].concat();
        let server = Server::qdispatch_on_every_core(&flags).await;
        let kept_alive = server.client();
        let enroll = async |name: usize| {
            let request = json!({"enroll_secret": "secret", "host_identifier": name.to_string()});
            let url = format!("https://{}/osquery/enroll", server.address());
            let reply = kept_alive.post(url).json(&request).send().await.unwrap();
            reply.json::<Value>().await.unwrap()["node_key"].as_str().unwrap().to_owned()
        };
        let keys = stream::iter(0..agents).map(enroll).buffered(32).collect().await;
        let client = server.client_builder().pool_max_idle_per_host(0).timeout(PATIENCE);
        Self { server, client: client.build().unwrap(), keys, failures: Cell::new(0) }
    }

    fn post(&self, route: &str, key: &str) -> RequestBuilder {
        let url = format!("https://{}/osquery/{route}", self.server.address());
        self.client.post(url).header("authorization", format!("NodeKey {key}"))
    }

    /// The time until each agent has had so many bytes of lines acknowledged.
    async fn send_logs(&self, bytes: usize) -> Duration {
        let bodies = gzip_requests(&self.keys, bytes / LINE_BYTES);
        let began = Instant::now();
        let agent = async |(key, body): (&String, &Vec<u8>)| {
            for tries in 1.. {
                let request = self.post("log", key).header("content-encoding", "gzip");
                let reply = async { request.body(body.clone()).send().await?.text().await };
                if reply.await.is_ok_and(|reply| reply == "{}") {
                    return;
                }
                self.failures.update(|failures| failures + 1);
                assert!(began.elapsed() < LONGEST, "an agent never got through");
                // osqueryd backs off in this way.
                sleep(LOG_PERIOD * tries * tries).await;
            }
        };
        join_all(self.keys.iter().zip(&bodies).map(agent)).await;
        began.elapsed()
    }
}

async fn backlogs() {
    const BYTES: usize = 10_000_000;
    println!(
        "\n| Agents with 10 MB each | Time | Tries that failed | CPU for each | Most memory |"
    );
    println!("|--:|--:|--:|--:|--:|");
    let mut costs = Vec::new();
    for agents in [30, 300].map(scaled) {
        let logs = TempDir::new().unwrap();
        let fleet = Fleet::enroll(agents, &["--agent-logs", logs.path().to_str().unwrap()]).await;
        let before = fleet.server.cpu_time();
        let time = fleet.send_logs(BYTES).await;
        let cost = (fleet.server.cpu_time() - before) / agents as u32;
        let peak = fleet.server.peak_resident_bytes() >> 20;
        println!("| {agents} | {time:.1?} | {} | {cost:.0?} | {peak} MiB |", fleet.failures.get());
        let written = std::fs::File::open(logs.path().join("result.jsonl")).unwrap();
        assert_eq!(BufReader::new(written).split(b'\n').count(), agents * (BYTES / LINE_BYTES));
        costs.push(cost);
    }
    let ratio = costs[1].div_duration_f64(costs[0]);
    println!("\nEach costs {ratio:.2} times as much (at most 1.5: {})", verdict(ratio <= 1.5));
}

async fn slow_shipper() {
    const BYTES: usize = 100_000;
    const RATE: f64 = 2e6;
    let agents = scaled(800);
    let mut fleet = Fleet::enroll(agents, &["--agent-logs=-"]).await;
    let mut pipe = fleet.server.take_stdout();
    let shipper = thread::spawn(move || {
        let mut text = Vec::new();
        let mut buffer = [0; 32 << 10];
        let mut due = Instant::now();
        while let read @ 1.. = pipe.read(&mut buffer).unwrap() {
            text.extend_from_slice(&buffer[..read]);
            // It makes up for a sleep that was too long, but not for a pipe that was empty.
            due = due.max(Instant::now() - Duration::from_millis(20));
            due += Duration::from_secs_f64(read as f64 / RATE);
            thread::sleep(due.saturating_duration_since(Instant::now()));
        }
        String::from_utf8(text).unwrap()
    });
    let time = fleet.send_logs(BYTES).await;
    let failures = fleet.failures.get();
    drop(fleet);

    let text = shipper.join().unwrap();
    let lines = text.lines().filter(|line| serde_json::from_str::<Value>(line).is_ok()).count();
    let twice = lines.checked_sub(agents * (BYTES / LINE_BYTES)).expect("every line");
    let least = Duration::from_secs_f64(text.len() as f64 / RATE);
    println!(
        "\n| Agents with 100 KB each | Time | The shipper's own | Tries that failed | Lines written twice |"
    );
    println!("|--:|--:|--:|--:|--:|");
    println!("| {agents} | {time:.1?} | {least:.1?} | {failures} | {twice} |");
}

async fn held_reads() {
    const ROUNDS: u32 = 3;
    /// A hold, and the pause after it.
    const ROUND: Duration = Duration::from_secs(13);
    let agents = scaled(15_000);
    let files = rlimit::increase_nofile_limit(agents as u64 + 2_000).unwrap();
    assert!(files >= agents as u64 + 1_500, "the limit on open files is only {files}");
    let fleet = Fleet::enroll(agents, &[]).await;
    let before = fleet.server.peak_resident_bytes();

    let agent = async |(number, key): (usize, &String)| {
        sleep(ROUND.mul_f64(number as f64 / agents as f64)).await;
        for _ in 0..ROUNDS {
            let request = fleet.post("read?wait=12", key).json(&json!({"node_key": key}));
            let reply = async { request.send().await?.text().await };
            // One that is not held is told to `accelerate`. A few are asked for their details.
            let is_held =
                |reply: String| reply.contains("queries") && !reply.contains("accelerate");
            if !reply.await.is_ok_and(is_held) {
                fleet.failures.update(|failures| failures + 1);
            }
            sleep(Duration::from_secs(1)).await;
        }
    };
    let watch = async {
        let mut most = 0;
        for _ in 0..(ROUND * ROUNDS).as_secs() {
            sleep(Duration::from_secs(1)).await;
            let url = format!("https://{}/api/v1/stats", fleet.server.address());
            let stats = fleet.client.get(url).bearer_auth(TOKEN).send().await.unwrap();
            most = most.max(stats.json::<Value>().await.unwrap()["held_reads"].as_u64().unwrap());
        }
        most
    };
    let (_, held) = tokio::join!(join_all(fleet.keys.iter().enumerate().map(agent)), watch);

    let each = (fleet.server.peak_resident_bytes() - before) as f64 / held as f64 / 1_024.0;
    let failures = fleet.failures.get();
    let verdict = verdict(each <= 20.0 && failures == 0);
    println!("\n| Live agents | Most held at once | Reads not held | Memory for each held |");
    println!("|--:|--:|--:|--:|");
    println!("| {agents} | {held} | {failures} | {each:.1} KiB (at most 20: {verdict}) |");
}
