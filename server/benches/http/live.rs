//! From a create for one node to its stored answer, in a fleet of simulated agents over TLS.

use std::time::{Duration, Instant};

use dispatch_queries::{QueryId, SqlStore};
use dispatch_tests::{
    measure::{Goal, Ratio, Report},
    servers::Postgres,
};
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::process::Server;

const AGENTS: u32 = 5_000;
const SAMPLES: u32 = 201;
const BETWEEN_SAMPLES: Duration = Duration::from_millis(100);
/// For every agent to have started and enrolled, which takes up to 13 s.
const WARM_UP: Duration = Duration::from_secs(20);
const TOKEN: &str = "a-token-for-benchmarks";

pub(crate) async fn run(report: &Report, postgres: &Postgres) {
    // Polls each 10 s make about as many requests. Their median is 5 s, so 0.02 of it is 0.1 s.
    let ours = async || median(postgres, "--live").await;
    let baseline = async || median(postgres, "--interval=10s").await;
    let work = "Create to stored answer, 5,000 live agents against 10 s polls";
    report.add(33, &Ratio::measure(work, Goal::Time(Some(0.02)), (1, 1), ours, baseline).await);
}

async fn median(postgres: &Postgres, habit: &str) -> Duration {
    let database = postgres.new_database();
    let server = Server::qdispatch(&["--database", &database, "--api-token", TOKEN]).await;
    let _fleet = server.simulate(&[habit, &format!("--nodes={AGENTS}")]);
    let store = SqlStore::connect(&database).await.unwrap();
    let api = server.client();
    sleep(WARM_UP).await;

    let mut hosts: Vec<_> = (1..=AGENTS).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut hosts);
    let sample = async |(turn, host)| {
        sleep(BETWEEN_SAMPLES * turn).await;
        let query =
            json!({"query": "SELECT * FROM uptime", "host_list": [format!("simulated-{host}")]});
        let request = api.post(format!("https://{}/api/v1/queries", server.address()));
        let began = Instant::now();
        let created = request.bearer_auth(TOKEN).json(&query).send().await.unwrap();
        let created: Value = created.error_for_status().unwrap().json().await.unwrap();
        until_answered(&store, created["id"].as_str().unwrap().parse().unwrap(), began).await
    };
    let mut delays = join_all((0..SAMPLES).zip(hosts).map(sample)).await;
    delays.sort();
    delays[delays.len() / 2]
}

/// Looks less often as time passes, so it is late by 2% at most, or by a millisecond or two.
async fn until_answered(store: &SqlStore, query: QueryId, began: Instant) -> Duration {
    while store.status(query).await.unwrap().succeeded() == 0 {
        assert!(began.elapsed() < Duration::from_secs(60), "a node never answered");
        sleep(began.elapsed() / 50).await;
    }
    began.elapsed()
}
