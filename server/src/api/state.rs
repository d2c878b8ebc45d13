//! What the API's routes work with.

use std::{sync::Arc, time::Duration};

use axum::{extract::FromRequestParts, http::request::Parts};
use dispatch_queries::{
    Created, Error, NewQuery, NodeId, NodeRegistry, QueryId, Scope, SqlStore, Target,
    tables::Transaction,
};
use serde_json::Value;

use super::{rules::Rules, turns::Turns};
use crate::{
    access::Access,
    carves::{Carves, ScopedCarves},
    config::AgentConfig,
    http::{body::Bodies, reply::Refusal},
    services::{Services, health::Health},
};

/// What all requests share. Only the guard has it.
pub(super) struct Shared {
    pub(super) services: Services,
    pub(super) carves: Carves,
    pub(super) access: Arc<Access>,
    pub(super) rules: Rules,
    pub(super) bodies: Arc<Bodies>,
    pub(super) turns: Turns,
    pub(super) document: Value,
}

/// The server as one request's token has it. A handler can get nothing wider.
#[derive(Clone)]
pub(super) struct Api {
    pub(super) scope: Scope,
    pub(super) store: SqlStore,
    pub(super) nodes: NodeRegistry,
    pub(super) carves: ScopedCarves,
    pub(super) access: Arc<Access>,
    pub(super) bodies: Arc<Bodies>,
    shared: Arc<Shared>,
}

impl Api {
    pub(super) fn within(shared: &Arc<Shared>, scope: &Scope) -> Self {
        Self {
            scope: scope.clone(),
            store: shared.services.queries.store().within(scope),
            nodes: shared.services.nodes.within(scope),
            carves: shared.carves.within(scope),
            access: Arc::clone(&shared.access),
            bodies: Arc::clone(&shared.bodies),
            shared: Arc::clone(shared),
        }
    }

    /// Creates a query. With a `standing` target, it also goes to the nodes that come to match.
    pub(super) async fn create_and_commit(
        &self,
        transaction: Transaction<'_>,
        id: QueryId,
        query: &NewQuery,
        nodes: &[NodeId],
        standing: Option<&Target>,
    ) -> Result<Created, Error> {
        let services = &self.shared.services;
        let query = query.clone().within(&self.scope);
        match standing {
            Some(target) => {
                services.standing.create_and_commit(transaction, id, &query, target, nodes).await
            }
            None => services.queries.create_and_commit(transaction, id, &query, nodes).await,
        }
    }

    pub(super) async fn invalidate(&self, nodes: &[NodeId]) {
        self.shared.services.queries.invalidate(nodes).await;
    }

    pub(super) fn config(&self) -> Option<&AgentConfig> {
        self.shared.services.config.as_deref()
    }

    /// What `/healthz` tells anyone.
    pub(super) fn health(&self) -> Health {
        Health::of(&self.shared.services)
    }

    pub(super) fn serves_agents(&self) -> bool {
        self.shared.services.serves_agents
    }

    pub(super) fn cache_name(&self) -> &'static str {
        self.shared.services.cache_name
    }

    pub(super) fn max_staleness(&self) -> Duration {
        self.shared.services.max_staleness
    }

    pub(super) fn rules(&self) -> &Rules {
        &self.shared.rules
    }

    pub(super) fn document(&self) -> &Value {
        &self.shared.document
    }
}

impl FromRequestParts<()> for Api {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &()) -> Result<Self, Refusal> {
        Ok(parts.extensions.remove().expect("the guard stands before every route"))
    }
}
