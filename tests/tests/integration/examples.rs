//! Runs each example, and the tests inside it, and holds the docs to what they quote from them.

use dispatch_tests::{ScratchDatabase, servers::Redis};

#[path = "../../examples/device_commands.rs"]
mod device_commands;
#[path = "../../examples/long_history.rs"]
mod long_history;
#[path = "../../examples/mocked_unit_test.rs"]
mod mocked_unit_test;
#[path = "../../examples/moka_one_node.rs"]
mod moka_one_node;
#[path = "../../examples/new_backend.rs"]
mod new_backend;
#[path = "../../examples/osctrl_tables.rs"]
mod osctrl_tables;
#[path = "../../examples/own_client.rs"]
mod own_client;
#[path = "../../examples/own_tables.rs"]
mod own_tables;
#[expect(dead_code, reason = "`main` only passes the command line to `run`")]
#[path = "../../examples/redis_two_instances.rs"]
mod redis_two_instances;
#[expect(dead_code, reason = "`main` only passes the command line to `run`")]
#[path = "../../examples/tenants.rs"]
mod tenants;
#[path = "../../examples/worker_pool.rs"]
mod worker_pool;

#[test]
fn device_commands_runs() {
    device_commands::main().unwrap();
}

#[test]
fn long_history_runs() {
    long_history::main().unwrap();
}

#[tokio::test]
async fn tenants_runs() {
    tenants::run(None).await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn tenants_runs_under_row_level_security() {
    tenants::run(Some(ScratchDatabase::postgres().url())).await.unwrap();
}

#[test]
fn mocked_unit_test_runs() {
    mocked_unit_test::main().unwrap();
}

#[test]
fn moka_one_node_runs() {
    moka_one_node::main().unwrap();
}

#[test]
fn new_backend_runs() {
    new_backend::main().unwrap();
}

#[test]
fn osctrl_tables_runs() {
    osctrl_tables::main().unwrap();
}

#[test]
fn own_client_runs() {
    own_client::main().unwrap();
}

#[test]
fn own_tables_runs() {
    own_tables::main().unwrap();
}

#[test]
fn worker_pool_runs() {
    worker_pool::main().unwrap();
}

#[tokio::test]
#[ignore = "needs Redis and PostgreSQL: run tests/run"]
async fn redis_two_instances_runs() {
    let redis = Redis::start();
    for database in [ScratchDatabase::sqlite(), ScratchDatabase::postgres()] {
        redis_two_instances::run(&redis.url(), database.url()).await.unwrap();
    }
}

#[test]
fn the_rust_in_the_guide_is_an_excerpt_of_the_examples() {
    let unindented = |text: &str| text.lines().map(str::trim).collect::<Vec<_>>().join("\n");
    let guide = include_str!("../../../docs/own-tables.md");
    let examples = concat!(
        include_str!("../../examples/device_commands.rs"),
        include_str!("../../examples/long_history.rs"),
        include_str!("../../examples/own_client.rs"),
        include_str!("../../examples/own_tables.rs"),
        include_str!("../../examples/tenants.rs"),
        include_str!("../../examples/worker_pool.rs"),
    );
    let blocks = Vec::from_iter(guide.split("```").filter_map(|block| block.strip_prefix("rust")));
    assert!(!blocks.is_empty());
    for block in blocks {
        let quoted = unindented(examples).contains(&unindented(block.trim()));
        assert!(quoted, "no example has this code:{block}");
    }
}
