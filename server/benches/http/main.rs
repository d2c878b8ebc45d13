//! Idle check-ins over HTTP against the real binary. The server and the load get a thread each.

mod load;
mod process;

use std::{env, time::Duration};

use dispatch_queries::{Enrollment, NodeRegistry, SqlStore};
use dispatch_tests::{
    measure::{Goal, Ratio, Report, is_wanted},
    servers::{Postgres, Redis},
};
use futures_util::future::try_join_all;
use load::Load;
use process::Server;

const NODES: usize = 10_000;
const IDLE: &str = r#"{"queries":{}}"#;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    if env::args().any(|argument| argument == process::EMPTY_ROUTE) {
        return process::serve_empty_route().await;
    }
    if !is_wanted("http") {
        return;
    }
    let (postgres, redis) = (Postgres::start_durable(), Redis::start());
    let database = postgres.new_database();
    let load = Load::new(&enroll(&database).await);
    let report = Report::start(env!("CARGO_TARGET_TMPDIR"));

    let empty = Server::empty_route();
    for (position, work, cache, target) in [
        (11, "Idle read over HTTP, against an empty axum route", "moka", Some(0.7)),
        (12, "The same on Redis", &redis.url(), None),
    ] {
        const POLLS: usize = 30_000;
        let flags = ["--plain-http", "--database", &database, "--cache", cache];
        let server = Server::qdispatch(&flags).await;
        load.over_open_connections(&server, NODES, IDLE).await;
        let ours = async || load.over_open_connections(&server, POLLS, IDLE).await;
        let baseline = async || load.over_open_connections(&empty, POLLS, "\r\n\r\n").await;
        let ratio = Ratio::measure(work, Goal::Rate(target), (31, POLLS), ours, baseline).await;
        report.add(position, &ratio);
    }
    report.finish();
    handshakes(&load, Server::qdispatch(&["--database", &database]).await).await;
}

async fn enroll(database: &str) -> Vec<String> {
    let registry = NodeRegistry::start(SqlStore::connect(database).await.unwrap()).await;
    let enrollments = (0..NODES).map(|node| registry.enroll(Enrollment::new(node.to_string())));
    try_join_all(enrollments).await.unwrap().iter().map(|node| node.key().to_owned()).collect()
}

/// Measures the server's own processor time, since the client's side of a handshake costs more.
async fn handshakes(load: &Load, server: Server) {
    const POLLS: u32 = 10_000;
    load.with_a_handshake_each(&server, NODES, IDLE).await;
    let before = server.cpu_time();
    let time = load.with_a_handshake_each(&server, POLLS as usize, IDLE).await;
    let cpu = (server.cpu_time() - before) / POLLS;
    println!(
        "\nWith a TLS handshake for each poll: {:.0} polls a second, at {cpu:.0?} of the server's \
        processor each.\nSo one core carries {:.0} nodes that poll every 60 s.",
        f64::from(POLLS) / time.as_secs_f64(),
        Duration::from_secs(60).div_duration_f64(cpu),
    );
}
