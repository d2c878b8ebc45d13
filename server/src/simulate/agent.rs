//! One simulated agent. Like osqueryd, it goes by a reply's body and ignores the HTTP status.

use std::{collections::BTreeMap, mem, time::Instant};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    carver,
    host::Host,
    rhythm::Rhythm,
    schedule::Schedule,
    server::{Fault, Reply, Server},
};
use crate::wire::details;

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
        server.tally().queries += operators_queries(offered.keys());
        for (id, sql) in offered {
            self.unsent.insert(id, self.host.answer(&sql).await);
        }

        if !self.unsent.is_empty() {
            self.call(server, "write", self.results()).await?;
            let sent = mem::take(&mut self.unsent);
            server.tally().results += operators_queries(sent.keys());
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
                let enrollment = self.host.enrollment(server.enroll_secret());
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

/// How many of these an operator asked.
fn operators_queries<'a>(ids: impl Iterator<Item = &'a String>) -> u64 {
    ids.filter(|id| !details::is_query(id)).count() as u64
}
