//! The library's queries and nodes, as the API gives them.

use std::collections::HashMap;

use dispatch_queries::{Error, NodeId, QueryState, QueryStatus};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{node_names, state::Api};
use crate::{
    access::{Caller, Origin},
    osquery_sql,
    wire::{
        Node, NodeNames, PendingNode, Query, Status, TargetProblem, Targets,
        access::{Role, tag_list},
        timestamp,
    },
};

pub(super) fn node(node: &dispatch_queries::Node) -> Result<Node, Error> {
    Ok(Node {
        id: node.id().get(),
        host_identifier: node.host_identifier().to_owned(),
        hostname: node.hostname().to_owned(),
        platform: node.platform().to_owned(),
        tags: node.tags().to_vec(),
        last_seen: timestamp(node.last_seen()),
        enrolled_at: timestamp(node.enrolled_at()),
        enrollments: node.enrollments(),
        contested: node.is_contested(),
        removed: node.is_removed(),
        details_read_at: timestamp(node.details_read_at()),
        details: RawValue::from_string(node.details().to_owned()).map_err(Error::database)?,
    })
}

/// The nodes with their names, in order.
pub(super) async fn named_nodes(api: &Api, ids: &[NodeId]) -> Result<Vec<PendingNode>, Error> {
    let nodes = api.nodes.find(ids).await?;
    let nodes: HashMap<_, _> = nodes.iter().map(|node| (node.id(), node)).collect();
    Ok(ids.iter().map(|id| named(*id, nodes.get(id).copied())).collect())
}

/// A program on the same tables may target ids that never enrolled, and those have no name.
pub(super) fn named(id: NodeId, node: Option<&dispatch_queries::Node>) -> PendingNode {
    PendingNode {
        node_id: id.get(),
        host_identifier: node.map_or("", |node| node.host_identifier()).to_owned(),
        hostname: node.map_or("", |node| node.hostname()).to_owned(),
        last_seen: node.map(|node| timestamp(node.last_seen())),
    }
}

/// How a query's nodes were chosen, in the form that is stored with it.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Choice {
    #[serde(flatten)]
    pub(super) targets: Targets,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) on: Option<Vec<TargetProblem>>,
}

impl Choice {
    pub(super) fn of_targets(targets: &Targets) -> Self {
        Self { targets: targets.clone(), on: None }
    }

    /// Another program on the same tables may have stored nothing, or terms of its own.
    pub(super) fn stored_with(query: &QueryStatus) -> Self {
        query.target().and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    pub(super) fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a target is plain data")
    }
}

/// Queries with their origins, as the caller may see them.
pub(super) async fn queries(
    api: &Api,
    caller: &Caller,
    statuses: &[&QueryStatus],
) -> Result<Vec<Query>, Error> {
    let ids: Vec<_> = statuses.iter().map(|status| status.id()).collect();
    let mut origins = api.access.trail.origins(&api.scope, &ids).await?;
    let queries = statuses.iter().map(|status| query(status, origins.remove(&status.id())));
    let mut queries: Vec<_> = queries.map(|query| shown_to(caller, query)).collect();
    node_names::fill_in(api, &mut queries).await?;
    Ok(queries)
}

/// A query, with who made it and what they were warned of.
pub(super) async fn query_with_origin(api: &Api, status: &QueryStatus) -> Result<Query, Error> {
    let mut origins = api.access.trail.origins(&api.scope, &[status.id()]).await?;
    Ok(query(status, origins.remove(&status.id())))
}

pub(super) fn query(query: &QueryStatus, origin: Option<Origin>) -> Query {
    let team = origin.as_ref().and_then(|origin| tag_list(&origin.scope));
    let (token_name, doubts) = origin.map(|it| (it.token_name, it.doubts)).unzip();
    let Choice { targets, on } = Choice::stored_with(query);
    let has_target = targets.all || targets.lists().next().is_some();
    Query {
        id: query.id().to_string(),
        query: query.sql().to_owned(),
        name: query.name().map(str::to_owned),
        target: has_target.then_some(targets),
        node_names: NodeNames::new(),
        team,
        standing: query.is_standing(),
        rerun_of: query.rerun_of().map(|id| id.to_string()),
        rerun_on: on,
        reruns: query.reruns().iter().map(ToString::to_string).collect(),
        status: match query.state() {
            QueryState::Completed => Status::Completed,
            QueryState::Expired => Status::Expired,
            QueryState::Cancelled => Status::Cancelled,
            _ => Status::Running,
        },
        created_by: query.created_by().map(str::to_owned),
        token_name,
        created_at: timestamp(query.created_at()),
        expires_at: timestamp(query.expires_at()),
        expected: query.expected(),
        answered: query.answered(),
        succeeded: query.succeeded(),
        failed: query.failed(),
        doubts: doubts.flatten(),
    }
}

/// Only `admin` sees which files a query could carve.
pub(super) fn may_read(caller: &Caller, sql: &str) -> bool {
    caller.role == Role::Admin || osquery_sql::way_to_carve(sql).is_none()
}

pub(super) fn shown_to(caller: &Caller, query: Query) -> Query {
    if may_read(caller, &query.query) {
        return query;
    }
    // People name a carve after its file.
    let sql = "-- A carve, which only admin may see".to_owned();
    Query { query: sql, name: None, doubts: None, ..query }
}
