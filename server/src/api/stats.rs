//! `/api/v1/stats`.

use axum::Json;
use serde::Serialize;
use utoipa::ToSchema;

use super::state::Api;
use crate::{services::health::Health, telemetry::totals::TOTALS};

pub(super) const PATH: &str = "/api/v1/stats";

/// One instance's totals since it started. A rate is the difference between two readings. They
/// tell of the whole fleet, so for a team's token they are null.
#[derive(Serialize, ToSchema)]
pub(super) struct Stats {
    /// Changes at each start. Compare only readings that have the same.
    instance: String,
    uptime_seconds: f64,
    /// False with `--role api`, where no node checks in.
    serves_agents: bool,
    /// `moka`, `redis` or `none`.
    cache: &'static str,
    check_ins: CheckIns,
    /// Every SQL statement that it has sent, for agents, operators and its own upkeep.
    database_statements: Option<u64>,
    /// The time since the last finished catch-up began, as repair last measured it. Null with no
    /// cache, which needs no repair.
    repair_lag_seconds: Option<f64>,
    /// The bound on that lag, past which check-ins bypass the cache.
    max_staleness_seconds: f64,
    /// The reads that are now waiting for their node to have work.
    held_reads: Option<u64>,
    health: Health,
}

#[derive(Serialize, ToSchema)]
struct CheckIns {
    /// Answered by the cache.
    hit: Option<u64>,
    /// Answered by the busy list alone, as the cache failed or the database's queue was full.
    fallback: Option<u64>,
    /// Answered by the database, as the node was on the busy list or had no marker.
    miss: Option<u64>,
    /// Answered by the database, as repair was overdue.
    bypass: Option<u64>,
}

/// Gives this instance's totals and health, without calling the cache or the database.
#[utoipa::path(get, path = PATH, tag = "health",
    responses((status = 200, description = "The totals", body = Stats)),
)]
pub(super) async fn get_stats(api: Api) -> Json<Stats> {
    let total = |count| api.scope.is_all().then_some(count);
    Json(Stats {
        instance: TOTALS.instance.to_string(),
        uptime_seconds: TOTALS.started.elapsed().as_secs_f64(),
        serves_agents: api.serves_agents(),
        cache: api.cache_name(),
        check_ins: CheckIns {
            hit: total(TOTALS.hits.as_counter()),
            fallback: total(TOTALS.fallbacks.as_counter()),
            miss: total(TOTALS.misses.as_counter()),
            bypass: total(TOTALS.bypasses.as_counter()),
        },
        database_statements: total(TOTALS.statements.as_counter()),
        repair_lag_seconds: (api.cache_name() != "none").then(|| TOTALS.repair_lag.as_gauge()),
        max_staleness_seconds: api.max_staleness().as_secs_f64(),
        held_reads: total(TOTALS.held_reads.as_gauge() as u64),
        health: api.health(),
    })
}
