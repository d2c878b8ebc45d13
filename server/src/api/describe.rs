//! The library's queries and nodes, as the API gives them.

use std::collections::HashMap;

use dispatch_queries::{Error, NodeId, QueryState, QueryStatus};
use serde_json::value::RawValue;

use super::state::Api;
use crate::{
    access::{Caller, Origin},
    osquery_sql,
    wire::{Node, PendingNode, Query, Status, access::Role, timestamp},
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
        details_read_at: timestamp(node.details_read_at()),
        details: RawValue::from_string(node.details().to_owned()).map_err(Error::database)?,
    })
}

/// The nodes with their names, in order.
pub(super) async fn named_nodes(api: &Api, ids: &[NodeId]) -> Result<Vec<PendingNode>, Error> {
    let nodes = api.services.nodes.find(ids).await?;
    let nodes: HashMap<_, _> = nodes.iter().map(|node| (node.id(), node)).collect();
    Ok(ids.iter().map(|id| named(*id, nodes.get(id).copied())).collect())
}

/// A program on the same tables may target ids that never enrolled, and those have no name.
pub(super) fn named(id: NodeId, node: Option<&dispatch_queries::Node>) -> PendingNode {
    PendingNode {
        node_id: id.get(),
        host_identifier: node.map_or("", |node| node.host_identifier()).to_owned(),
        hostname: node.map_or("", |node| node.hostname()).to_owned(),
    }
}

/// A query, with who made it and what they were warned of.
pub(super) async fn query_with_origin(api: &Api, status: &QueryStatus) -> Result<Query, Error> {
    let mut origins = api.access.trail.origins(&[status.id()]).await?;
    Ok(query(status, origins.remove(&status.id())))
}

pub(super) fn query(query: &QueryStatus, origin: Option<Origin>) -> Query {
    let (token_name, doubts) = origin.map(|it| (it.token_name, it.doubts)).unzip();
    Query {
        id: query.id().to_string(),
        query: query.sql().to_owned(),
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
        succeeded: query.succeeded(),
        failed: query.failed(),
        doubts: doubts.flatten(),
    }
}

/// Only `admin` sees which files a query could carve.
pub(super) fn shown_to(caller: &Caller, query: Query) -> Query {
    if caller.role == Role::Admin || osquery_sql::way_to_carve(&query.query).is_none() {
        return query;
    }
    Query { query: "-- A carve, which only admin may see".to_owned(), doubts: None, ..query }
}
