//! The server's health, as `/healthz` and the API give it.

use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    services::Services,
    telemetry::{overload, retries::RETRIES, totals::TOTALS},
};

/// How the latest calls to the cache, the database and the agents' files went.
#[derive(Serialize, ToSchema)]
pub(crate) struct Health {
    /// `ok`, or `degraded` if any of the others is not.
    status: &'static str,
    /// `ok` or `failing`.
    cache: &'static str,
    /// `ok` or `failing`. After a write has failed, only a write that works makes it `ok`. After an
    /// agent's request has, only its retry does, or 20 s with no such failure.
    database: &'static str,
    /// `ok`, or `overdue` while every check-in reads the database.
    repair: &'static str,
    /// `ok`, or `wrong` if repair's scan was lately found to leave out a node that has work.
    markers: &'static str,
    /// With `--agent-config`: `ok`, or `broken` while the folder does not reach every agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    config: Option<&'static str>,
    /// Why it is broken, with the file and line if one is at fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    config_fault: Option<String>,
    /// With `--agent-logs`: `ok`, or `failing` if the latest write to a log failed or is stuck.
    #[serde(skip_serializing_if = "Option::is_none")]
    logs: Option<&'static str>,
    /// `full` if anyone was turned away for lack of room in the last 30 s. The log says who.
    #[serde(skip_serializing_if = "Option::is_none")]
    load: Option<&'static str>,
    /// The limit that was reached.
    #[serde(skip_serializing_if = "Option::is_none")]
    load_fault: Option<&'static str>,
    /// The lines of the server's own log that standard error has not taken, if there are any.
    #[serde(skip_serializing_if = "Option::is_none")]
    dropped_log_lines: Option<u64>,
}

impl Health {
    pub(crate) fn of(services: &Services) -> Self {
        let health = services.queries.health();
        // The store sees every write, and the engine only some: no enrolment, for one.
        let database = health.database_failing()
            || services.queries.store().writes_failing()
            || RETRIES.are_due();
        let config_fault = services.config.as_ref().and_then(|config| config.fault());
        let load_fault = overload::lately();
        let word = |is_bad, bad| if is_bad { bad } else { "ok" };
        let mut this = Self {
            status: "ok",
            cache: word(health.cache_failing(), "failing"),
            database: word(database, "failing"),
            repair: word(health.repair_overdue(), "overdue"),
            markers: word(health.markers_wrong(), "wrong"),
            config: services.config.as_ref().map(|_| word(config_fault.is_some(), "broken")),
            config_fault,
            logs: services.logs.as_ref().map(|logs| word(logs.failing(), "failing")),
            load: load_fault.map(|_| "full"),
            load_fault,
            dropped_log_lines: Some(TOTALS.dropped_log_lines.as_counter())
                .filter(|&lines| lines > 0),
        };
        if this.parts().any(|(_, is_well)| !is_well) {
            this.status = "degraded";
        }
        this
    }

    /// Each part that this server has, and whether it is well.
    pub(crate) fn parts(&self) -> impl Iterator<Item = (&'static str, bool)> {
        let words = [
            ("cache", Some(self.cache)),
            ("database", Some(self.database)),
            ("repair", Some(self.repair)),
            ("markers", Some(self.markers)),
            ("config", self.config),
            ("logs", self.logs),
            ("load", Some(self.load.unwrap_or("ok"))),
        ];
        words.into_iter().filter_map(|(part, word)| Some((part, word? == "ok")))
    }
}
