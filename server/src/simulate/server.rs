//! The server, as simulated agents reach it.

use std::{collections::BTreeMap, time::Duration};

use anyhow::anyhow;
use parking_lot::{Mutex, MutexGuard};
use reqwest::{Client, header::AUTHORIZATION};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{
    latency::Latencies,
    rhythm::{HOLD, SHORTEST_INTERVAL},
    schedule::Offers,
};
use crate::{output::text::printable, remote::Remote};

/// The server, and what all the agents have counted of their dealings with it.
#[derive(Debug)]
pub(crate) struct Server {
    pub(super) remote: Remote,
    /// Whether agents ask it to hold their reads.
    pub(super) live: bool,
    pub(super) offers: Offers,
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
    pub(super) node_key: Option<String>,
    pub(super) node_invalid: bool,
    pub(super) queries: BTreeMap<String, String>,
    /// osqueryd ignores one that is not an integer.
    pub(super) accelerate: Value,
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

    pub(super) fn enroll_secret(&self) -> &str {
        self.secret.expose_secret()
    }

    pub(super) fn usual_interval(&self) -> Duration {
        if self.live { SHORTEST_INTERVAL } else { Duration::from_secs(5) }
    }

    pub(super) fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock()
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
