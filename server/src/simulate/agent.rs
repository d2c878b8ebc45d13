//! One simulated agent. Like osqueryd, it goes by a reply's body and ignores the HTTP status.

use std::{
    collections::BTreeMap,
    mem,
    sync::{Mutex, MutexGuard},
    time::{Duration, Instant},
};

use anyhow::anyhow;
use reqwest::{Client, header::AUTHORIZATION};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    carver,
    host::Host,
    latency::Latencies,
    rhythm::{HOLD, Rhythm, SHORTEST_INTERVAL},
    schedule::{Offers, Schedule},
};
use crate::{output::text::printable, remote::Remote};

/// The server, and what all the agents have counted of their dealings with it.
#[derive(Debug)]
pub(crate) struct Server {
    pub(super) remote: Remote,
    /// Whether agents ask it to hold their reads.
    pub(super) live: bool,
    offers: Offers,
    http: Client,
    secret: SecretString,
    tally: Mutex<Tally>,
}

#[derive(Debug, Default)]
pub(super) struct Tally {
    pub(super) enrollments: u64,
    /// One for each check-in that was answered, with its handshake.
    pub(super) latencies: Latencies,
    pub(super) queries: u64,
    pub(super) results: u64,
    pub(super) failures: u64,
    pub(super) last_failure: String,
    /// The longest that a turn waited, past its time, for this process to take it.
    pub(super) worst_delay: Duration,
}

#[derive(Debug)]
pub(crate) enum Fault {
    /// The server refused the enrol secret, so there is no point in going on.
    Refused,
    Passing(String),
}

impl Fault {
    pub(crate) fn in_enrolling(self) -> anyhow::Error {
        match self {
            Self::Refused => anyhow!("cannot enrol: the server refused the enrol secret"),
            Self::Passing(cause) => anyhow!("cannot enrol: {cause}"),
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Reply {
    node_key: Option<String>,
    node_invalid: bool,
    queries: BTreeMap<String, String>,
    /// osqueryd ignores one that is not an integer.
    accelerate: Value,
    #[serde(flatten)]
    pub(super) rest: Map<String, Value>,
}

impl Server {
    pub(crate) fn new(remote: Remote, secret: SecretString, live: bool) -> anyhow::Result<Self> {
        // osqueryd waits 16 s, and opens a connection for each request.
        let http = remote.client()?.timeout(Duration::from_secs(16)).pool_max_idle_per_host(0);
        Ok(Self {
            http: http.build()?,
            remote,
            live,
            offers: Offers::default(),
            secret,
            tally: Mutex::default(),
        })
    }

    pub(super) async fn learn_what_it_offers(&mut self) {
        self.offers = Offers::of(&self.remote, &self.http).await;
    }

    pub(super) fn usual_interval(&self) -> Duration {
        if self.live { SHORTEST_INTERVAL } else { Duration::from_secs(5) }
    }

    pub(super) fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().expect("no panic under the lock")
    }

    pub(super) async fn post(
        &self,
        route: &str,
        key: Option<&str>,
        body: &Value,
    ) -> Result<Reply, Fault> {
        let passing = |cause: String| Fault::Passing(printable(&cause));
        let unanswered = |error| passing(self.remote.unanswered(error));
        let url = self.remote.route(["osquery"].into_iter().chain(route.split('/')));
        let mut request = self.http.post(url).json(body);
        if let Some(key) = key {
            request = request.header(AUTHORIZATION, format!("NodeKey {key}"));
        }
        if self.live && route == "read" {
            request = request.query(&[("wait", HOLD.as_secs())]);
        }
        let response = request.send().await.map_err(unanswered)?;
        let status = response.status();
        let body = response.bytes().await.map_err(unanswered)?;
        let reply =
            if body.is_empty() { Ok(Reply::default()) } else { serde_json::from_slice(&body) };
        let reply =
            reply.map_err(|_| passing(format!("a reply of {status} was not osquery's JSON")))?;
        match reply.rest.get("error").filter(|_| !reply.node_invalid) {
            Some(Value::String(error)) => Err(passing(format!("the server said: {error}"))),
            Some(error) => Err(passing(format!("the server said: {error}"))),
            None => Ok(reply),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Agent<H> {
    host: H,
    pub(super) rhythm: Rhythm,
    schedule: Schedule,
    key: Option<String>,
    /// Results that the server has not acknowledged, by query.
    unsent: BTreeMap<String, Result<Vec<Value>, String>>,
}

impl<H: Host> Agent<H> {
    pub(crate) fn new(host: H) -> Self {
        let mut schedule = Schedule::new(host.name());
        schedule.status(0, "the agent has started".to_owned());
        Self { host, rhythm: Rhythm::default(), schedule, key: None, unsent: BTreeMap::new() }
    }

    /// Reads, runs what came, writes, and uploads what was carved.
    pub(crate) async fn take_turn(&mut self, server: &Server) -> Result<(), Fault> {
        self.key(server).await?;
        let began = Instant::now();
        let Reply { queries: offered, accelerate, .. } =
            self.call(server, "read", json!({})).await?;
        if let Ok(seconds) = i32::deserialize(accelerate) {
            self.rhythm.accelerate(seconds.try_into().unwrap_or(0));
        }
        server.tally().latencies.record(began.elapsed());
        server.tally().queries += offered.len() as u64;
        for (id, sql) in offered {
            self.unsent.insert(id, self.host.answer(&sql).await);
        }

        if !self.unsent.is_empty() {
            self.call(server, "write", self.results()).await?;
            let sent = mem::take(&mut self.unsent);
            server.tally().results += sent.len() as u64;
            let guids: Vec<_> =
                sent.values().flatten().filter_map(|rows| carver::guid(rows)).collect();
            for guid in guids {
                carver::upload(server, &self.host.name(), self.key(server).await?, guid).await?;
            }
        }
        self.keep_schedule(server).await
    }

    /// Fetches the config, runs the queries in it that are due, and sends the logs.
    async fn keep_schedule(&mut self, server: &Server) -> Result<(), Fault> {
        if server.offers.config && self.schedule.wants_config() {
            let config = self.call(server, "config", json!({})).await?.rest;
            self.schedule.configure(config);
        }
        if !server.offers.logs {
            return Ok(());
        }
        self.schedule.run_due(&self.host).await;
        for log in 0..self.schedule.unsent.len() {
            let (log_type, lines) = &self.schedule.unsent[log];
            if !lines.is_empty() {
                self.call(server, "log", json!({"data": lines, "log_type": log_type})).await?;
                self.schedule.unsent[log].1.clear();
            }
        }
        Ok(())
    }

    fn results(&self) -> Value {
        let mut body = json!({"queries": {}, "statuses": {}, "messages": {}});
        for (id, result) in &self.unsent {
            body["queries"][id] = result.clone().unwrap_or_default().into();
            body["statuses"][id] = u8::from(result.is_err()).into();
            body["messages"][id] = result.clone().err().unwrap_or_default().into();
        }
        body
    }

    /// Sends the body under the node's key. If that is invalid, enrols and sends it again.
    async fn call(
        &mut self,
        server: &Server,
        route: &str,
        mut body: Value,
    ) -> Result<Reply, Fault> {
        for _ in 0..2 {
            let key = self.key(server).await?;
            body["node_key"] = key.into();
            let reply = server.post(route, Some(key), &body).await?;
            if !reply.node_invalid {
                return Ok(reply);
            }
            self.key = None;
        }
        Err(Fault::Passing("the server refused a key that it had just given".to_owned()))
    }

    /// The node's key, for which it enrols if it has none.
    pub(crate) async fn key(&mut self, server: &Server) -> Result<&str, Fault> {
        let key = match self.key.take() {
            Some(key) => key,
            None => {
                let enrollment = self.host.enrollment(server.secret.expose_secret());
                let reply = server.post("enroll", None, &enrollment).await?;
                if reply.node_invalid {
                    return Err(Fault::Refused);
                }
                let keyless = || Fault::Passing("the reply to an enrolment had no key".to_owned());
                let key = reply.node_key.ok_or_else(keyless)?;
                server.tally().enrollments += 1;
                key
            }
        };
        Ok(self.key.insert(key))
    }
}
