//! Starting the engine, the node registry and the agents' config and logs, and stopping them.

use std::sync::Arc;

use anyhow::Result;
use dispatch_queries::{NodeRegistry, Queries, StandingQueries};
use tokio::time::timeout;

use super::args::Args;
use crate::{
    config::{AgentConfig, Tags},
    limits,
    logs::AgentLogs,
    services::Services,
    settings::{backend::Backend, database::OldTables},
};

pub(super) async fn start(args: &Args, backend: &Backend) -> Result<Services> {
    let old_tables = if args.no_migrate { OldTables::Refuse } else { OldTables::Migrate };
    let store = args.database.open(&args.data_dir, old_tables).await?;

    // Under the backend's default prefix, so that one Redis ACL pattern fits both.
    let own_prefix = format!("osctrl:tls:query-dispatch:{}", store.deployment_id());
    let cache = backend.open(args.cache_prefix.as_ref().unwrap_or(&own_prefix).trim()).await?;
    let engine = Queries::builder(cache, store.clone())
        .max_staleness(args.max_staleness)
        .heal_within(args.heal_within);
    let queries = match backend {
        Backend::None => engine.without_repair()?,
        Backend::Moka | Backend::Redis { .. } => engine.start().await?,
    };
    let nodes = NodeRegistry::builder(store)
        .max_staleness(args.max_staleness)
        .details_every(args.agents.refresh_details)
        .preload_names(args.role.has_api())
        .start()
        .await?;
    let tags = if args.role.has_agents() { Tags::Follow } else { Tags::Ignore };
    let config = match &args.agents.agent_config {
        Some(folder) => {
            let paths = &args.agents.agent_paths;
            Some(AgentConfig::start(folder, paths, &nodes, tags, args.max_staleness).await?)
        }
        None => None,
    };
    let logs = args.agents.agent_logs.as_ref().filter(|_| args.role.has_agents());
    let logs = logs.map(AgentLogs::open).transpose()?;
    let at_risk = args.remove_unseen.map(|_| Arc::default());
    Ok(Services {
        standing: StandingQueries::start(queries.clone(), nodes.clone()),
        queries,
        serves_agents: args.role.has_agents(),
        cache_name: backend.name(),
        max_staleness: args.max_staleness,
        refresh_details: args.agents.refresh_details,
        nodes,
        at_risk,
        config: config.map(Arc::new),
        logs: logs.map(Arc::new),
    })
}

/// Saves when nodes were last seen, and closes the database. Only those times can be lost.
pub(super) async fn stop(services: Services) {
    let close = async {
        if let Some(logs) = &services.logs {
            logs.settle().await;
        }
        services.queries.shutdown().await;
        if let Err(error) = services.nodes.flush().await {
            tracing::warn!(%error, "cannot save when nodes were last seen");
        }
        let store = services.queries.store().clone();
        // Ends the registry's background work, which would take a closed database for an outage.
        drop(services);
        store.close().await;
    };
    if timeout(limits::CLOSE_TIME, close).await.is_err() {
        tracing::warn!("gave up waiting for the database");
    }
}
