//! Each piece of work beside its baseline, on real Redis and PostgreSQL.
//!
//! `cargo bench -- hits` runs only the parts whose names hold that word.

mod baseline;
mod bench;
mod busy;
mod cold_start;
mod fan_out;
mod history;
mod hits;
mod invalidation;
mod long_history;
mod million;
mod near;
mod pools;
mod scanning;
mod waiting;

use bench::Bench;
use dispatch_tests::measure::is_wanted;

#[tokio::main]
async fn main() {
    if std::env::args().any(|argument| argument == near::MEMORY_ONLY) {
        return println!("{}", near::bytes_for_each_node().await);
    }
    if std::env::args().any(|argument| argument == busy::MEMORY_ONLY) {
        return println!("{:?}", busy::bytes_for_each_node().await);
    }
    let bench = Bench::start();
    let waiters_costs =
        if is_wanted("many-waiters") { Some(waiting::many(&bench).await) } else { None };
    if is_wanted("wake-latency") {
        waiting::latency(&bench).await;
    }
    if is_wanted("redis-hits") {
        hits::on_redis(&bench).await;
    }
    if is_wanted("near-hits") {
        near::hits(&bench).await;
    }
    if is_wanted("near-commands") {
        near::commands(&bench).await;
    }
    if is_wanted("near-memory") {
        near::memory();
    }
    if is_wanted("near-creates") {
        near::creates(&bench).await;
    }
    if is_wanted("moka-hits") {
        hits::on_moka(&bench).await;
    }
    if is_wanted("invalidation") {
        invalidation::run(&bench).await;
    }
    if is_wanted("million") {
        million::run(&bench).await;
    }
    if is_wanted("busy-memory") {
        busy::memory();
    }
    if is_wanted("busy-hits") {
        busy::hits_beside_a_million(&bench).await;
    }
    if is_wanted("busy-commands") {
        busy::repair_commands(&bench).await;
    }
    if is_wanted("busy-overdue") {
        busy::overdue(&bench).await;
    }
    if is_wanted("busy-redis-dead") {
        busy::redis_dead(&bench).await;
    }
    if is_wanted("cold-start") {
        cold_start::run(&bench).await;
    }
    if is_wanted("fan-out") {
        fan_out::whole_query(&bench).await;
    }
    if is_wanted("distant-fan-out") {
        fan_out::distant_database(&bench).await;
    }
    if is_wanted("one-result") {
        fan_out::one_result(&bench).await;
    }
    if is_wanted("answered-links") {
        history::run(&bench).await;
    }
    let pools_costs = if is_wanted("pools") { Some(pools::run(&bench).await) } else { None };
    if is_wanted("scanning") {
        scanning::run(&bench).await;
    }
    if is_wanted("long-history") {
        long_history::run().await;
    }
    for table in [waiters_costs, pools_costs].into_iter().flatten() {
        println!("{table}");
    }
    bench.report.finish();
}
