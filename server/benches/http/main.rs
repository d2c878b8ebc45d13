//! Benchmarks of the real binary.

mod carve;
mod counts;
mod empty_route;
mod fleet_carve;
mod herds;
mod hunt;
mod live;
mod load;
mod logs;
mod nodes;
mod process;
mod statements;

use std::env;

use dispatch_queries::{Enrollment, NodeRegistry, SqlStore};
use dispatch_tests::{
    measure::{Goal, Ratio, Report, is_wanted},
    servers::{Postgres, Redis},
};
use futures_util::future::try_join_all;
use load::Load;
use process::Server;

const NODES: usize = 10_000;
const EMPTY: &str = "\r\n\r\n";
const IDLE: &str = r#"{"queries":{}}"#;
/// So that every reply is [`IDLE`], however long a run takes.
const NO_DETAILS: &str = "--refresh-details=365d";

#[tokio::main(flavor = "current_thread")]
async fn main() {
    #[allow(deprecated, reason = "ring is the provider that the binary uses")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    match env::args().nth(1).as_deref() {
        Some(empty_route::PLAIN) => return empty_route::serve_plain().await,
        Some(empty_route::TLS) => return empty_route::serve_tls().await,
        _ => {}
    }
    if is_wanted("node-search") {
        nodes::run().await;
    }
    if is_wanted("one-carve") {
        carve::run().await;
    }
    fleet_carve::run().await;
    if is_wanted("logs") {
        logs::run().await;
    }
    herds::run().await;
    if is_wanted("statements") {
        statements::run().await;
    }
    if is_wanted("standing") {
        statements::run_with_standing_queries().await;
    }
    if !["http", "live-agents", "hunt", "counts"].into_iter().any(is_wanted) {
        return;
    }
    let postgres = Postgres::start_durable();
    let report = Report::start(env!("CARGO_TARGET_TMPDIR"));
    if is_wanted("http") {
        idle_reads(&report, &postgres).await;
    }
    if is_wanted("live-agents") {
        live::run(&report, &postgres).await;
    }
    if is_wanted("hunt") {
        hunt::run(&report, &postgres).await;
    }
    if is_wanted("counts") {
        counts::run(&report, &postgres).await;
    }
    report.finish();
}

async fn idle_reads(report: &Report, postgres: &Postgres) {
    let database = postgres.new_database();
    let redis = Redis::start();
    let load = Load::new(&enroll(&database).await);

    let ours = Server::qdispatch(&["--database", &database, NO_DETAILS]).await;
    handshakes(report, &load, ours).await;

    let empty = Server::empty_route(empty_route::PLAIN);
    for (position, work, cache) in [
        (12, "Idle read on an open connection with no TLS, against an empty route", "moka"),
        (13, "The same on Redis", &redis.url()),
    ] {
        const POLLS: usize = 30_000;
        let flags = ["--plain-http", "--database", &database, "--cache", cache, NO_DETAILS];
        let server = Server::qdispatch(&flags).await;
        load.over_open_connections(&server, NODES, IDLE).await;
        let ours = async || load.over_open_connections(&server, POLLS, IDLE).await;
        let baseline = async || load.over_open_connections(&empty, POLLS, EMPTY).await;
        let ratio = Ratio::measure(work, Goal::Rate(None), (15, POLLS), ours, baseline).await;
        report.add(position, &ratio);
    }
}

async fn enroll(database: &str) -> Vec<String> {
    let registry = NodeRegistry::start(SqlStore::connect(database).await.unwrap()).await;
    let enrollments = (0..NODES).map(|node| registry.enroll(Enrollment::new(node.to_string())));
    try_join_all(enrollments).await.unwrap().iter().map(|node| node.key().to_owned()).collect()
}

/// Counts each server's own processor time. The client's side of a handshake costs more than the
/// server's, so by the clock any two servers would seem alike.
async fn handshakes(report: &Report, load: &Load, ours: Server) {
    const POLLS: usize = 4_000;
    let empty = Server::empty_route(empty_route::TLS);
    let cpu_time = async |server: &Server, reply_end| {
        let before = server.cpu_time();
        load.with_a_handshake_each(server, POLLS, reply_end).await;
        server.cpu_time() - before
    };
    load.with_a_handshake_each(&ours, NODES, IDLE).await;
    let (ours, baseline) =
        (async || cpu_time(&ours, IDLE).await, async || cpu_time(&empty, EMPTY).await);
    let work = "Idle read with a new TLS handshake, against an empty route";
    let ratio = Ratio::measure(work, Goal::Rate(Some(0.75)), (11, POLLS), ours, baseline).await;
    report.add(11, &ratio);
}
