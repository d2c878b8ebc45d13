//! `--remove-unseen`. A server makes a round as it starts, so each test writes a past and starts one.

use std::time::SystemTime;

use dispatch_tests::{ScratchDatabase, eventually, on_both_databases};
use serde_json::json;
use sqlx::{Connection, PgConnection};

use crate::{
    harness::{Agent, Server},
    serve::{column, node_invalid, outcome},
};

on_both_databases!(only_hours_in_which_nodes_were_heard_count);

const HOUR: u128 = 3_600_000;
const HOURS: &str = "SELECT count(*) FROM dispatch_heard_hours";

fn now() -> u128 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis()
}

async fn start(database: &ScratchDatabase) -> Server {
    Server::start(&["--plain-http", "--remove-unseen=1d", "--database", database.url()]).await
}

async fn set_last_seen(database: &ScratchDatabase, host: &str, time: u128) {
    let columns = format!("enrolled_at = 0, last_seen = {time}");
    database
        .execute(&format!("UPDATE dispatch_nodes SET {columns} WHERE host_identifier = '{host}'"))
        .await;
}

/// Nodes were heard for 30 hours, and then none for ten days. Returns the agents, and a query that
/// waits for `dead`.
async fn after_an_outage(database: &ScratchDatabase) -> (Vec<Agent>, String) {
    let server = Server::start(&["--plain-http", "--database", database.url()]).await;
    let (last, mut agents) = (now() / HOUR - 240, Vec::new());
    for (host, hour) in
        [("dead", last - 26), ("waking", last - 24), ("asleep", last - 25), ("up", last)]
    {
        agents.push(server.enroll(host).await);
        set_last_seen(database, host, hour * HOUR).await;
    }
    let hours: Vec<_> = (last - 29..=last).map(|hour| format!("({hour})")).collect();
    database.execute(&format!("INSERT INTO dispatch_heard_hours VALUES {}", hours.join(","))).await;
    (agents, server.create(json!({"query": "SELECT 1", "host_list": ["dead"]})).await)
}

async fn enrolled(server: &Server) -> Vec<serde_json::Value> {
    column(&server.list("/nodes").await, "host_identifier")
}

async fn only_hours_in_which_nodes_were_heard_count(database: ScratchDatabase) {
    let (agents, query) = after_an_outage(&database).await;

    // No check-in has been stored yet, so nothing is removed, and this hour does not count.
    let server = start(&database).await;
    let began = now();
    assert!(agents[1].offered(&server).await.is_empty());
    let waking = "SELECT last_seen FROM dispatch_nodes WHERE host_identifier = 'waking'";
    assert!(database.number(waking).await as u128 + 1 >= began, "it was not written at once");
    assert_eq!(enrolled(&server).await, ["dead", "waking", "asleep", "up"]);
    assert_eq!(database.number(HOURS).await, 30);

    let server = server.restart().await;
    eventually("the round to end", async || database.number(HOURS).await == 31).await;
    assert_eq!(enrolled(&server).await, ["waking", "asleep", "up"]);
    assert_eq!(agents[0].read(&server).await, node_invalid());
    assert_eq!(outcome(&server, &query).await, "the node was removed");
    let [entry] = &server.list("/audit?action=remove_unseen_nodes").await[..] else { panic!() };
    assert_eq!(entry["outcome"], "done");
    assert_eq!(column(entry["request"]["nodes"].as_array().unwrap(), "hostname"), ["dead.example"]);
    assert!(!server.log().contains("changed outside any revision"));
}

/// Another instance stores the node's check-in after the round has chosen it.
#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn a_node_that_wakes_during_its_removal_stays() {
    let database = ScratchDatabase::postgres();
    after_an_outage(&database).await;
    set_last_seen(&database, "up", now()).await;
    let mut other = PgConnection::connect(database.url()).await.unwrap();
    let mut sighting = other.begin().await.unwrap();
    let wake =
        "UPDATE dispatch_nodes SET last_seen = dispatch_now() WHERE host_identifier = 'dead'";
    sqlx::raw_sql(wake).execute(&mut *sighting).await.unwrap();

    let server = start(&database).await;
    let waiting = "SELECT count(*) FROM pg_stat_activity
        WHERE datname = current_database() AND wait_event_type = 'Lock'";
    eventually("the removal to wait", async || database.number(waiting).await > 0).await;
    sighting.commit().await.unwrap();
    eventually("the round to end", async || database.number(HOURS).await == 31).await;
    assert_eq!(enrolled(&server).await.len(), 4);
    assert!(server.list("/audit?action=remove_unseen_nodes").await.is_empty());
}
