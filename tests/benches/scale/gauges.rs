//! What each phase costs this process, PostgreSQL and Redis.

use std::{process, time::Duration};

use dispatch_tests::{
    measure::{Meters, machine},
    servers::Redis,
};
use redis::InfoDict;
use sqlx::PgPool;
use tokio::time::Instant;

use crate::fleet::Fleet;

pub(crate) struct Gauges<'a> {
    pub(crate) meters: Meters,
    pub(crate) database: PgPool,
    pub(crate) redis: Option<&'a Redis>,
}

impl Gauges<'_> {
    pub(crate) fn print_head() {
        println!(
            "| Phase | Seconds | Check-ins | Hits | Bypasses | Cache errors | Failed | p50 | p99 \
            | Processor | Statements | Nodes listed | Links read |"
        );
        println!("|---{}|", "|--:".repeat(12));
    }

    /// Prints what happens while `phase` runs.
    pub(crate) async fn measure(&self, name: &str, fleet: &Fleet, phase: impl Future<Output = ()>) {
        let links_before = self.links_read().await;
        let cpu_before = machine::cpu_time(process::id());
        let (_, _, began) = (self.meters.take(), fleet.take_tally(), Instant::now());
        phase.await;

        let (counts, mut tally, time) = (self.meters.take(), fleet.take_tally(), began.elapsed());
        let cpu = machine::cpu_time(process::id()) - cpu_before;
        let check_ins = counts.total("dispatch_check_ins_total");
        let mut percentile = |percent| {
            let rank = tally.latencies.len() * percent / 100;
            Duration::from_micros((*tally.latencies.select_nth_unstable(rank).1).into())
        };
        let cells = [
            name.to_owned(),
            format!("{:.0}", time.as_secs_f64()),
            check_ins.to_string(),
            format!("{:.2}%", 100.0 * counts.check_ins("hit") as f64 / check_ins as f64),
            counts.check_ins("bypass").to_string(),
            counts.total("dispatch_cache_errors_total").to_string(),
            tally.failed_polls.to_string(),
            format!("{:.1?}", percentile(50)),
            format!("{:.1?}", percentile(99)),
            format!("{cpu:.1?}"),
            counts.total("dispatch_database_statements_total").to_string(),
            counts.total("dispatch_repair_nodes_total").to_string(),
            (self.links_read().await - links_before).to_string(),
        ];
        println!("| {} |", cells.join(" | "));
    }

    /// The memory of whichever process holds the markers.
    pub(crate) fn cache_bytes(&self) -> u64 {
        let redis =
            |redis: &Redis| redis.run::<InfoDict>("INFO memory").get("used_memory").unwrap();
        self.redis.map_or_else(machine::resident_bytes, redis)
    }

    /// PostgreSQL's own count of the index entries and rows that it has read in the links table.
    async fn links_read(&self) -> i64 {
        let select = "SELECT (sum(idx_tup_read) + max(seq_tup_read))::bigint
            FROM pg_stat_user_indexes JOIN pg_stat_user_tables tables USING (relid)
            WHERE tables.relname = 'dispatch_links'";
        sqlx::query_scalar(select).fetch_one(&self.database).await.unwrap()
    }
}
