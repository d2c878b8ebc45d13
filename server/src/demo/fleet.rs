//! The demo's agents: the simulator's, each on a member of the fleet.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use futures_util::{StreamExt, TryStreamExt, stream};
use secrecy::SecretString;
use serde_json::{Map, Value, json};
use tokio::{sync::Semaphore, task::JoinSet, time::sleep};

use super::{
    members::{self, Member, Temper},
    tables::Tables,
};
use crate::{
    remote::Remote,
    simulate::{Agent, Fault, Host, Server, carver},
};

/// The requests under way at once, besides those of live agents.
const AT_ONCE: usize = 16;
const LIVE_INTERVAL: Duration = Duration::from_secs(1);
const POLLING_INTERVAL: Duration = Duration::from_secs(3);

struct DemoHost {
    member: Member,
    tables: Arc<Tables>,
    details: Map<String, Value>,
}

impl DemoHost {
    async fn new(member: Member, tables: Arc<Tables>) -> Result<Self> {
        let mut details = Map::new();
        for table in ["os_version", "osquery_info", "system_info"] {
            let rows = tables.select(&member, &format!("SELECT * FROM {table}")).await;
            details
                .extend(rows.map_err(|error| anyhow!(error))?.pop().map(|row| (table.into(), row)));
        }
        Ok(Self { member, tables, details })
    }
}

impl Host for DemoHost {
    fn name(&self) -> String {
        self.member.hostname.clone()
    }

    fn enrollment(&self, secret: &str) -> Value {
        json!({
            "enroll_secret": secret,
            "host_identifier": self.member.hostname,
            "platform_type": self.member.platform.name_and_mask().1,
            "host_details": self.details,
        })
    }

    async fn answer(&self, sql: &str) -> Result<Vec<Value>, String> {
        match (self.member.temper, carver::answer(sql)) {
            (Temper::Failing(error), _) => Err(error.to_owned()),
            (_, Some(rows)) => Ok(rows),
            (_, None) => self.tables.select(&self.member, sql).await,
        }
    }
}

pub(super) struct Fleet {
    agents: Vec<(Member, Agent<DemoHost>)>,
    polled: Arc<Server>,
    live: Arc<Server>,
}

impl Fleet {
    pub(super) async fn enroll(remote: &Remote, secret: &SecretString) -> Result<Self> {
        let server = |live| Server::new(remote.clone(), secret.clone(), live).map(Arc::new);
        let polled = server(false)?;
        let live = server(true)?;
        let tables = Arc::new(Tables::new().await?);
        let enroll = async |member: Member| {
            let mut agent = Agent::new(DemoHost::new(member.clone(), Arc::clone(&tables)).await?);
            agent.key(&polled).await.map_err(Fault::in_enrolling)?;
            anyhow::Ok((member, agent))
        };
        let agents =
            stream::iter(members::all()).map(enroll).buffered(AT_ONCE).try_collect().await?;
        Ok(Self { agents, polled, live })
    }

    /// Runs the agents until the tasks are dropped. Laptops poll. Servers are live, as far as there
    /// are `holds` for them.
    pub(super) fn start(self, holds: usize) -> JoinSet<()> {
        let mut tasks = JoinSet::new();
        let turns = Arc::new(Semaphore::new(AT_ONCE));
        // The files of these few go to the agents that poll, and to a browser.
        let mut holds = 0..holds.saturating_sub(AT_ONCE);
        for (member, mut agent) in self.agents {
            let (is_live, interval) = match member.temper {
                Temper::Offline(_) => continue,
                Temper::Slow(interval) => (false, interval),
                _ if member.purpose() != "laptop" && holds.next().is_some() => {
                    (true, LIVE_INTERVAL)
                }
                _ => (false, POLLING_INTERVAL),
            };
            let server = Arc::clone(if is_live { &self.live } else { &self.polled });
            let turns = Arc::clone(&turns);
            tasks.spawn(async move {
                sleep(interval.mul_f64(fastrand::f64())).await;
                loop {
                    let turn = if is_live { None } else { Some(turns.acquire().await) };
                    // Like osqueryd, it keeps its results and tries again. The server logs the cause.
                    _ = agent.take_turn(&server).await;
                    drop(turn);
                    sleep(interval).await;
                }
            });
        }
        tasks
    }
}
