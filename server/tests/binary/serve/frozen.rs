//! An instance that stops in the middle of its transactions.

use dispatch_tests::{ScratchDatabase, eventually};
use nix::sys::signal::Signal;
use serde_json::json;
use sqlx::{Connection, PgConnection};

use super::outcome;
use crate::harness::Server;

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn a_frozen_instance_shuts_no_other_out() {
    let database = ScratchDatabase::postgres();
    let frozen_url = format!("{}?application_name=frozen", database.url());
    let frozen = Server::start(&["--database", &frozen_url]).await;
    let other = Server::start(&["--database", database.url()]).await;
    let agent = frozen.enroll("a").await;
    let shared = frozen.ask_all().await;
    let unrelated = frozen.ask_all().await;

    // Each write is held at a table that it reaches with its locks taken. The second create queues
    // for the first one's lock, and would take it next.
    let mut gate = PgConnection::connect(database.url()).await.unwrap();
    let close = "BEGIN; LOCK dispatch_results, dispatch_batches, dispatch_nodes IN SHARE MODE";
    sqlx::raw_sql(close).execute(&mut gate).await.unwrap();
    let writes = async {
        tokio::join!(
            agent.answer(&frozen, &shared, json!([{"from": "frozen"}])),
            frozen.enroll("b"),
            frozen.ask_all(),
            frozen.ask_all(),
        )
    };
    let waiting = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
        AND application_name = 'frozen' AND wait_event_type = 'Lock'";
    let freeze = async {
        eventually("the writes to wait", async || database.number(waiting).await >= 4).await;
        frozen.freeze();
    };
    tokio::select! {
        _ = writes => panic!("the writes were not held"),
        () = freeze => drop(gate),
    }

    tokio::join!(
        agent.answer(&other, &shared, json!([{"from": "other"}])),
        agent.answer(&other, &unrelated, json!([])),
        other.enroll("c"),
        other.ask_all(),
    );
    assert_eq!(outcome(&other, &shared).await, json!([{"from": "other"}]));
    eventually("a warning", async || other.log().contains("an instance that had stalled")).await;

    frozen.signal(Signal::SIGCONT);
    frozen.ask_all().await;
    assert_eq!(outcome(&frozen, &shared).await, json!([{"from": "other"}]));
}
