//! Three hits among the results of 100,000 nodes: one narrowed request, against reading them all.

use std::time::Instant;

use dispatch_queries::{NewQuery, NodeId, Outcome, QueryId, QueryStore, SqlStore};
use dispatch_tests::{
    ScratchDatabase,
    measure::{Goal, Ratio, Report},
    servers::Postgres,
};
use futures_util::future::try_join_all;
use serde_json::Value;

use crate::process::Server;

const NODES: i64 = 100_000;
const HITS: [i64; 3] = [17, 50_000, 99_999];

pub(crate) async fn run(report: &Report, postgres: &Postgres) {
    for (position, work, database) in [
        (
            40,
            "Three hits among 100,000 results, narrowed against all",
            ScratchDatabase::on(postgres),
        ),
        (41, "The same on SQLite", ScratchDatabase::sqlite()),
    ] {
        let id = answered_query(database.store().await).await;
        let flags = ["--plain-http", "--api-token=token", "--database", database.url()];
        let server = Server::qdispatch(&flags).await;
        let client = server.client();
        let url = format!("http://{}/api/v1/queries/{id}/results?limit=1000", server.address());
        let time = async |narrowing: &str, expected_requests: usize| {
            let began = Instant::now();
            let mut hits = Vec::new();
            let mut requests = 0;
            let mut after = Some(String::new());
            while let Some(cursor) = after {
                let request = client.get(format!("{url}{narrowing}&after={cursor}"));
                let reply = request.bearer_auth("token").send().await.unwrap();
                let page: Value = reply.error_for_status().unwrap().json().await.unwrap();
                let results = page["items"].as_array().unwrap().iter();
                let found = results.filter(|result| result["rows"][0].is_object());
                hits.extend(found.map(|hit| hit["node_id"].as_i64().unwrap()));
                after = page["next"].as_str().map(Into::into);
                requests += 1;
            }
            hits.sort_unstable();
            assert_eq!((&hits[..], requests), (&HITS[..], expected_requests));
            began.elapsed()
        };
        let (ours, baseline) = (async || time("&only=rows", 1).await, async || time("", 100).await);
        report.add(position, &Ratio::measure(work, Goal::Time(None), (5, 1), ours, baseline).await);
    }
}

/// Its nodes never enrolled, which only spares the baseline the reading of their names.
async fn answered_query(store: SqlStore) -> QueryId {
    let nodes: Vec<_> = (1..=NODES).map(NodeId::new).collect();
    let id = store.create(&NewQuery::new("SELECT path FROM processes"), &nodes).await.unwrap();
    for nodes in nodes.chunks(5_000) {
        let report = |&node: &NodeId| {
            let rows = if HITS.contains(&node.get()) { r#"[{"path": "/tmp/x"}]"# } else { "[]" };
            store.report(node, id, Outcome::from_rows(rows).unwrap())
        };
        try_join_all(nodes.iter().map(report)).await.unwrap();
    }
    store.close().await;
    id
}
