//! The parts that routes share.

mod at_risk;
pub(crate) mod health;

use std::{sync::Arc, time::Duration};

pub(crate) use at_risk::AtRisk;
use dispatch_queries::{DispatchCache, NodeRegistry, Queries, SqlStore, StandingQueries};

use crate::{config::AgentConfig, logs::AgentLogs};

#[derive(Clone, Debug)]
pub(crate) struct Services {
    pub(crate) queries: Queries<Arc<dyn DispatchCache>, SqlStore>,
    pub(crate) serves_agents: bool,
    pub(crate) cache_name: &'static str,
    pub(crate) max_staleness: Duration,
    pub(crate) refresh_details: Duration,
    pub(crate) nodes: NodeRegistry,
    pub(crate) standing: StandingQueries<Arc<dyn DispatchCache>>,
    /// Present with `--remove-unseen`.
    pub(crate) at_risk: Option<Arc<AtRisk>>,
    pub(crate) config: Option<Arc<AgentConfig>>,
    pub(crate) logs: Option<Arc<AgentLogs>>,
}
