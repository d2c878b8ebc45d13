//! What the agents' routes work with.

use std::sync::Arc;

use axum::{
    body::{Body, HttpBody},
    http::{HeaderMap, header::AUTHORIZATION},
};
use dispatch_queries::NodeId;
use metrics::Counter;

use super::{
    denial::{Denial, in_time},
    holds::Holds,
    meters::{LineMeters, ResultMeters, RouteMeters},
    older_agents::OlderAgents,
    rota::Rota,
    senders::Senders,
};
use crate::{
    carves::Carves,
    http::{
        body::{Bodies, Receiving},
        lane::Lane,
        peer::{Client, Peer},
    },
    limits,
    limits::MIB,
    secret::accepted::Accepted,
    services::Services,
    telemetry,
};

pub(crate) struct Agents {
    pub(super) services: Services,
    pub(super) carves: Carves,
    pub(super) enroll_secrets: Accepted,
    pub(super) bodies: Arc<Bodies>,
    pub(super) holds: Holds,
    pub(super) rota: Rota,
    pub(super) senders: Senders,
    pub(super) older_agents: OlderAgents,
    pub(super) overruns: Counter,
    pub(super) enrolls: RouteMeters,
    pub(super) reads: RouteMeters,
    pub(super) writes: RouteMeters,
    pub(super) results: ResultMeters,
    pub(super) configs: RouteMeters,
    pub(super) logs: RouteMeters,
    pub(super) lines: LineMeters,
    /// By the type of log.
    pub(super) log_lanes: [Arc<Lane>; 2],
    pub(super) carve_starts: RouteMeters,
    pub(super) carve_blocks: RouteMeters,
}

impl Agents {
    pub(crate) fn new(
        services: Services,
        carves: Carves,
        enroll_secrets: Accepted,
        bodies: Arc<Bodies>,
        max_held_reads: usize,
    ) -> Self {
        Self {
            rota: Rota::new(services.refresh_details),
            services,
            carves,
            enroll_secrets,
            bodies,
            holds: Holds::new(max_held_reads),
            senders: Senders::default(),
            older_agents: OlderAgents::new(),
            overruns: telemetry::overruns(),
            enrolls: RouteMeters::new("enroll"),
            reads: RouteMeters::new("read"),
            writes: RouteMeters::new("write"),
            results: ResultMeters::new(),
            configs: RouteMeters::new("config"),
            logs: RouteMeters::new("log"),
            lines: LineMeters::new(),
            log_lanes: [log_lane(), log_lane()],
            carve_starts: RouteMeters::new("carve_start"),
            carve_blocks: RouteMeters::new("carve_block"),
        }
    }

    /// Starts on a body. A large one is charged to the node whose key is in the header, if any.
    pub(super) async fn receive(&self, headers: &HeaderMap, body: Body) -> Receiving<'_> {
        let is_small =
            body.size_hint().exact().is_some_and(|n| n <= limits::UNMETERED_BYTES as u64);
        if !is_small {
            // It is the key in the body that decides the reply.
            _ = in_time(self.node(key_in(headers))).await;
        }
        self.bodies.receive(body)
    }

    /// The node that holds this key. The request counts as that node's from here on.
    pub(super) async fn node(&self, key: Option<&str>) -> Result<NodeId, Denial> {
        let key = key.ok_or(Denial::NodeInvalid)?;
        let node = self.services.nodes.authenticate(key).await?.ok_or(Denial::NodeInvalid)?;
        if let Some(at_risk) = &self.services.at_risk
            && !at_risk.spare(&self.services.nodes, node).await
        {
            return Err(Denial::NodeInvalid);
        }
        Peer::current().identify(Client::Node(node));
        Ok(node)
    }
}

/// The key in `Authorization: NodeKey KEY`, which older agents do not send.
pub(super) fn key_in(headers: &HeaderMap) -> Option<&str> {
    let (scheme, key) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("NodeKey").then_some(key.trim())
}

/// Turns at one log. It starts narrow, since a shipper may be slow.
fn log_lane() -> Arc<Lane> {
    Lane::new(MIB, MIB / 4..=256 * MIB)
}
