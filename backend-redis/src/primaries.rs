//! The connections to a deployment's primaries, from when they open until any of them fails.

use std::{fmt, slice, sync::Arc};

use dispatch_cache_core::CacheError;
use futures_util::future::try_join_all;
use redis::{Pipeline, Value};

#[cfg(feature = "cluster")]
use crate::cluster::Cluster;
use crate::{
    address::Address,
    connection::{Connection, Dialler},
    key::Prefix,
    location::Deployment,
    probe::{Probe, takes_scripts_across_slots},
    request::Request,
    tracking::Tracker,
};

/// Finds the primaries of one deployment, as often as it is asked to.
pub(crate) struct Connector {
    deployment: Deployment,
    dialler: Dialler,
    prefix: Prefix,
    /// Only a near cache has one.
    tracker: Option<Tracker>,
}

impl Connector {
    pub(crate) fn new(
        deployment: Deployment,
        dialler: Dialler,
        prefix: Prefix,
        tracker: Option<Tracker>,
    ) -> Self {
        Self { deployment, dialler, prefix, tracker }
    }

    /// Finds the primaries afresh, and connects to each.
    pub(crate) async fn open(&mut self) -> Result<Primaries, CacheError> {
        let dialler = &self.dialler;
        let route = match &mut self.deployment {
            Deployment::Single(address) => {
                let primary = dialler.dial(address).await?;
                self.route_to(primary).await?
            }
            #[cfg(feature = "sentinel")]
            Deployment::Sentinel(sentinels) => {
                let primary = sentinels.connect(dialler, &self.prefix).await?;
                self.route_to(primary).await?
            }
            #[cfg(feature = "cluster")]
            Deployment::Cluster(seeds) => Route::Cluster(
                Cluster::connect(seeds, dialler, self.tracker.as_ref()).await?.into(),
            ),
        };
        let primaries = Primaries { route, prefix: self.prefix.clone() };
        primaries.probe(Probe::admission).await?;
        Ok(primaries)
    }

    async fn route_to(&self, mut primary: Connection) -> Result<Route, CacheError> {
        let scripts_span_slots = takes_scripts_across_slots(&primary, &self.prefix).await?;
        match &self.tracker {
            Some(tracker) if scripts_span_slots => {
                primary = tracker.upgrade(&self.dialler, primary, false).await?;
            }
            // One shard's reply would not show that another's pushes have arrived.
            Some(tracker) => tracker.do_without("several shards are behind one address"),
            None => {}
        }
        Ok(Route::One { primary: primary.into(), scripts_span_slots })
    }
}

impl fmt::Display for Connector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}, {:?}", self.deployment, self.prefix)
    }
}

pub(crate) struct Primaries {
    route: Route,
    prefix: Prefix,
}

/// How a command reaches the primary that has its keys.
enum Route {
    One {
        primary: Arc<Connection>,
        scripts_span_slots: bool,
    },
    #[cfg(feature = "cluster")]
    Cluster(Box<Cluster>),
}

impl Primaries {
    /// Returns a reply for each request, in order, if the command has those.
    pub(crate) async fn send<R: Request>(
        &self,
        requests: &[R],
    ) -> Result<Vec<R::Reply>, CacheError> {
        match &self.route {
            Route::One { primary, scripts_span_slots: false } if R::IS_SCRIPT => {
                self.send_key_by_key(primary, requests).await
            }
            Route::One { primary, .. } => {
                let reply = primary.send(&R::command(&self.prefix, requests, primary)).await?;
                Ok(primary.parts_of(reply)?.iter().map(|part| R::reply(part, primary)).collect())
            }
            // Boxed so that a call to a single server does not carry its state.
            #[cfg(feature = "cluster")]
            Route::Cluster(cluster) => Box::pin(cluster.send(&self.prefix, requests)).await,
        }
    }

    /// One command for each request, in one pipeline.
    async fn send_key_by_key<R: Request>(
        &self,
        primary: &Connection,
        requests: &[R],
    ) -> Result<Vec<R::Reply>, CacheError> {
        let mut commands = Pipeline::with_capacity(requests.len());
        for request in requests {
            commands.add_command(R::command(&self.prefix, slice::from_ref(request), primary));
        }
        let mut replies = Vec::with_capacity(requests.len());
        for reply in primary.send_all(&commands).await? {
            replies.push(R::reply(&primary.parts_of(reply)?.pop().unwrap_or(Value::Nil), primary));
        }
        Ok(replies)
    }

    pub(crate) fn any_address(&self) -> Address {
        match &self.route {
            Route::One { primary, .. } => primary.address().clone(),
            #[cfg(feature = "cluster")]
            Route::Cluster(cluster) => cluster.connections()[0].address().clone(),
        }
    }

    pub(crate) async fn heartbeat(&self) -> Result<(), CacheError> {
        self.probe(Probe::heartbeat).await
    }

    async fn probe(&self, probe: fn(&Prefix, bool) -> Probe) -> Result<(), CacheError> {
        let (connections, in_cluster) = match &self.route {
            Route::One { primary, .. } => (vec![Arc::clone(primary)], false),
            #[cfg(feature = "cluster")]
            Route::Cluster(cluster) => (cluster.connections(), true),
        };
        let probe = probe(&self.prefix, in_cluster);
        try_join_all(connections.iter().map(|connection| probe.run(connection))).await.map(drop)
    }
}
