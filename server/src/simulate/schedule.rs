//! A simulated agent's config and logs, on a server that has them.

use std::time::{Duration, Instant, SystemTime};

use reqwest::Client;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value, json};

use super::host::Host;
use crate::remote::Remote;

/// An agent fetches its config at its first turn, and then at every so many.
const TURNS_FOR_CONFIG: u32 = 6;
/// The most lines that osqueryd sends at once. Here it is also the most that are kept.
const MOST_LINES: usize = 1_024;

/// What a server offers besides queries.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Offers {
    pub(super) config: bool,
    pub(super) logs: bool,
}

impl Offers {
    /// Its health has a field for each. One that does not say offers neither.
    pub(super) async fn of(remote: &Remote, http: &Client) -> Self {
        #[derive(Deserialize)]
        struct Health {
            config: Option<IgnoredAny>,
            logs: Option<IgnoredAny>,
        }
        let health = async { http.get(remote.route(["healthz"])).send().await?.json().await };
        health.await.map_or(Self::default(), |Health { config, logs }| Self {
            config: config.is_some(),
            logs: logs.is_some(),
        })
    }
}

#[derive(Debug)]
struct Query {
    name: String,
    sql: String,
    interval: Duration,
    due: Instant,
}

#[derive(Debug)]
pub(super) struct Schedule {
    host_name: String,
    turns_to_config: u32,
    config: Map<String, Value>,
    queries: Vec<Query>,
    /// Each type of log, and its lines that the server has not acknowledged.
    pub(super) unsent: [(&'static str, Vec<Value>); 2],
}

impl Schedule {
    const RESULT: usize = 0;
    const STATUS: usize = 1;

    pub(super) fn new(host_name: String) -> Self {
        let unsent = [("result", Vec::new()), ("status", Vec::new())];
        Self { host_name, turns_to_config: 0, config: Map::new(), queries: Vec::new(), unsent }
    }

    /// Counts a turn, and says whether to fetch the config in it.
    pub(super) fn wants_config(&mut self) -> bool {
        self.turns_to_config = self.turns_to_config.checked_sub(1).unwrap_or(TURNS_FOR_CONFIG - 1);
        self.turns_to_config == TURNS_FOR_CONFIG - 1
    }

    /// Replaces the queries with those of the config's `schedule` and `packs`.
    pub(super) fn configure(&mut self, config: Map<String, Value>) {
        if config == self.config {
            return;
        }
        let main = members(config.get("schedule")).map(|(name, query)| (name.clone(), query));
        let packed = members(config.get("packs")).flat_map(|(pack, content)| {
            let named = move |(name, query)| (format!("pack_{pack}_{name}"), query);
            members(content.get("queries")).map(named)
        });
        let scheduled = |(name, query): (String, &Value)| {
            let interval = &query["interval"];
            let seconds = interval.as_u64().or_else(|| interval.as_str()?.parse().ok());
            // osqueryd's default, and its longest.
            let interval = Duration::from_secs(seconds.unwrap_or(3_600).min(604_800));
            Some(Query {
                name,
                sql: query["query"].as_str()?.into(),
                interval,
                due: Instant::now(),
            })
        };
        self.queries = main.chain(packed).filter_map(scheduled).collect();
        self.config = config;
        self.status(0, format!("queries in the schedule: {}", self.queries.len()));
    }

    /// Runs the queries that are due. Each result is logged whole, as a snapshot.
    pub(super) async fn run_due(&mut self, host: &impl Host) {
        let now = Instant::now();
        let due = self.queries.iter_mut().filter(|query| query.due <= now).map(|query| {
            query.due = now + query.interval;
            (query.name.clone(), query.sql.clone())
        });
        for (name, sql) in due.collect::<Vec<_>>() {
            match host.answer(&sql).await {
                Ok(rows) => {
                    let line = json!({"name": name, "action": "snapshot", "snapshot": rows});
                    self.log(Self::RESULT, line);
                }
                Err(error) => self.status(2, format!("the scheduled query {name} failed: {error}")),
            }
        }
    }

    pub(super) fn status(&mut self, severity: u8, message: String) {
        self.log(Self::STATUS, json!({"severity": severity, "message": message}));
    }

    fn log(&mut self, log_type: usize, mut line: Value) {
        line["hostIdentifier"] = self.host_name.clone().into();
        line["unixTime"] = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().into();
        let (_, lines) = &mut self.unsent[log_type];
        if lines.len() < MOST_LINES {
            lines.push(line);
        }
    }
}

fn members(object: Option<&Value>) -> impl Iterator<Item = (&String, &Value)> {
    object.and_then(Value::as_object).into_iter().flatten()
}
