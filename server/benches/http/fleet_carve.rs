//! One carve from a whole fleet, with the server's default flags, while queries go on.
//!
//! `FLEET_CARVE_SHRINK=N` divides the fleets by N.

mod agent;

use std::{env, sync::Arc, time::Duration};

use dispatch_tests::{
    measure::{is_wanted, verdict},
    servers::Postgres,
};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::{
    runtime::Runtime,
    time::{Instant, sleep},
};

use self::agent::{Agent, Fleet};
use crate::process::Server;

const TARGET: Duration = Duration::from_secs(600);

struct Case {
    name: &'static str,
    nodes: usize,
    file_bytes: usize,
    block_bytes: usize,
}

/// With the blocks of `agent-files`, and of Fleet's agents.
const CASES: [Case; 2] = [
    Case { name: "small", nodes: 5_000, file_bytes: 300_000, block_bytes: 256 << 10 },
    Case { name: "large", nodes: 400, file_bytes: 4_000_000, block_bytes: 8_000_000 },
];

pub(crate) async fn run() {
    let shrink = env::var("FLEET_CARVE_SHRINK").map_or(1, |factor| factor.parse().unwrap());
    for database in ["sqlite", "postgres"] {
        for case in &CASES {
            let name = format!("fleet-carve-{database}-{}", case.name);
            if !is_wanted(&name) {
                continue;
            }
            let postgres = (database == "postgres").then(Postgres::start_durable);
            let url = postgres.as_ref().map(|it| format!("--database={}", it.new_database()));
            let mut flags = vec!["--enroll-secret=secret", "--api-token=token"];
            flags.extend(url.as_deref());
            let server = Server::qdispatch_on_every_core(&flags).await;
            println!("\n{name}:");
            measure(&server, &Case { nodes: case.nodes / shrink, ..*case }).await;
        }
    }
}

async fn measure(server: &Server, case: &Case) {
    let fleet = Arc::new(Fleet::new(server, case.file_bytes, case.block_bytes));
    let enrolments = stream::iter(0..case.nodes).map(|number| Agent::enroll(&fleet, number));
    let agents: Vec<_> = enrolments.buffered(32).collect().await;
    // On threads of their own, so that a late reply is the server's doing.
    let runtime = Runtime::new().unwrap();
    agents.into_iter().for_each(|agent| drop(runtime.spawn(agent.run())));

    let client = server.client();
    let url = |path: &str| format!("https://{}/api/v1/{path}", server.address());
    let call = async |request: reqwest::RequestBuilder| -> Value {
        let reply = request.bearer_auth("token").send().await.unwrap();
        reply.error_for_status().unwrap().json().await.unwrap()
    };
    let began = Instant::now();
    let carve = call(client.post(url("carves")).json(&json!({"path": "/a", "all": true}))).await;
    let path = format!("carves/{}", carve["id"].as_str().unwrap());
    let hosts: Vec<_> = (0..case.nodes).step_by(50).map(|number| number.to_string()).collect();
    let mut next_report = Duration::ZERO;
    while began.elapsed() < 2 * TARGET {
        let carve = call(client.get(url(&path))).await;
        if carve["status"] != "running" {
            break;
        } else if began.elapsed() >= next_report {
            let [uploading, done, failed] = ["uploading", "done", "failed"].map(|it| &carve[it]);
            let tries = fleet.tally.lock().failed_tries;
            println!(
                "  {next_report:?}: {uploading} uploading, {done} done, {failed} failed, {tries} \
                failed tries"
            );
            next_report += Duration::from_secs(30);
        }
        let query = json!({"query": "SELECT 1", "host_list": hosts});
        call(client.post(url("queries")).json(&query)).await;
        sleep(Duration::from_secs(2)).await;
    }
    let time = began.elapsed();
    runtime.shutdown_background();

    let mut whole = 0;
    let mut after = Some(String::new());
    while let Some(cursor) = after {
        let page = call(client.get(url(&format!("{path}/nodes?limit=1000&after={cursor}")))).await;
        let nodes = page["items"].as_array().unwrap().iter();
        whole += nodes.filter(|node| node["sha256"] == fleet.sha256).count();
        after = page["next"].as_str().map(Into::into);
    }
    let Case { nodes, file_bytes, .. } = *case;
    let tally = fleet.tally.lock();
    println!(
        "{whole} of {nodes} files of {file_bytes} bytes in {:.0} s, to be under {} s: {}\n\
        Tries of an upload's requests that failed: {}. Check-ins and results that failed: {}, and \
        the slowest took {:.2} s. The server held at most {} MiB.",
        time.as_secs_f64(),
        TARGET.as_secs(),
        verdict(whole == nodes && time < TARGET),
        tally.failed_tries,
        tally.failed_others,
        tally.slowest_other.as_secs_f64(),
        server.peak_resident_bytes() >> 20,
    );
}
