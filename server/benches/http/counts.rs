//! Counting 100,000 results by a column: one request, against reading them all and counting here.
//!
//! `DISPATCH_BENCH_RESULTS` sets another number of results, up to 100,000.

use std::{collections::HashMap, env, time::Instant};

use dispatch_queries::{NewQuery, NodeId, Outcome, QueryId, QueryStore, SqlStore};
use dispatch_tests::{
    ScratchDatabase,
    measure::{Goal, Ratio, Report},
    servers::Postgres,
};
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use crate::process::Server;

const VERSIONS: i64 = 50;

pub(crate) async fn run(report: &Report, postgres: &Postgres) {
    let nodes = env::var("DISPATCH_BENCH_RESULTS").map_or(100_000, |it| it.parse().unwrap());
    for (position, name, database) in [
        (42, "PostgreSQL", ScratchDatabase::on(postgres)),
        (44, "SQLite", ScratchDatabase::sqlite()),
    ] {
        let id = answered_query(database.store().await, nodes).await;
        let flags = ["--plain-http", "--api-token=token", "--database", database.url()];
        let server = Server::qdispatch(&flags).await;
        let client = server.client();
        let get = async |route: String| -> Value {
            let request =
                client.get(format!("http://{}/api/v1/queries/{id}/{route}", server.address()));
            let reply = request.bearer_auth("token").send().await.unwrap();
            reply.error_for_status().unwrap().json().await.unwrap()
        };

        for (position, column, distinct) in
            [(position, "version", VERSIONS.min(nodes)), (position + 1, "serial", nodes)]
        {
            let ours = async || {
                let began = Instant::now();
                let counts = get(format!("counts?by={column}")).await;
                assert_eq!(
                    json!([counts["distinct"], counts["counted"]]),
                    json!([distinct, nodes])
                );
                began.elapsed()
            };
            let baseline = async || {
                let began = Instant::now();
                let mut counts = HashMap::<String, u64>::new();
                let mut after = Some(String::new());
                while let Some(cursor) = after {
                    let page = get(format!("results?limit=1000&after={cursor}")).await;
                    for result in page["items"].as_array().unwrap() {
                        *counts.entry(result["rows"][0][column].to_string()).or_default() += 1;
                    }
                    after = page["next"].as_str().map(Into::into);
                }
                assert_eq!(counts.len() as i64, distinct);
                began.elapsed()
            };
            let work = format!(
                "Counting {nodes} results with {distinct} values on {name}, against reading them"
            );
            report.add(
                position,
                &Ratio::measure(&work, Goal::Time(None), (5, 1), ours, baseline).await,
            );
        }
    }
}

/// Its nodes never enrolled, which only spares the baseline the reading of their names.
async fn answered_query(store: SqlStore, nodes: i64) -> QueryId {
    let nodes: Vec<_> = (1..=nodes).map(NodeId::new).collect();
    let id = store.create(&NewQuery::new("SELECT * FROM os_version"), &nodes).await.unwrap();
    for nodes in nodes.chunks(5_000) {
        let report = |&node: &NodeId| {
            let version = format!("22.04.{} LTS (Jammy Jellyfish)", node.get() % VERSIONS);
            let row = json!({"arch": "x86_64", "name": "Ubuntu", "platform": "ubuntu",
                "serial": format!("C02{:09}", node.get()), "version": version});
            store.report(node, id, Outcome::from_rows(json!([row]).to_string()).unwrap())
        };
        try_join_all(nodes.iter().map(report)).await.unwrap();
    }
    store.close().await;
    id
}
