//! The API's JSON, for the server and the command line. The doc comments go into the OpenAPI
//! document.

pub(crate) mod access;
pub(crate) mod carves;
pub(crate) mod counts;
pub(crate) mod details;
mod nodes;
pub(crate) mod paths;
mod queries;
mod tags;
mod targets;

use std::{collections::BTreeMap, time::SystemTime};

pub(crate) use nodes::{Node, NodeOutcome, NodeQuery, PlatformCount};
pub(crate) use queries::{
    CreateQuery, CreatedQuery, Only, PendingNode, Query, QueryResult, RerunQuery, ResultPage,
    Status, TargetProblem,
};
use serde::{Deserialize, Serialize};
pub(crate) use tags::{ChangeTags, ChangedTags, TagChange, TagCount};
pub(crate) use targets::{
    CheckTargets, CheckedTargets, Doubts, Field, Targets, Unmatched, exactly,
};
use utoipa::ToSchema;

pub(crate) type NodeNames = BTreeMap<String, String>;

/// One page of a list.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct List<T> {
    pub(crate) items: Vec<T>,
    /// The `after` for the following page, or null on the last.
    pub(crate) next: Option<String>,
    /// Present if the list was asked for with a value that no node has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) unmatched: Vec<Unmatched>,
}

/// The body of every reply that is not a success.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Failure {
    /// The cause.
    pub(crate) error: String,
    /// Present if the cause is values of a target that no node has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) unmatched: Vec<Unmatched>,
    /// The true count, if the cause is that it is not `expect_nodes`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) nodes: Option<u64>,
}

pub(crate) const IDEMPOTENCY_KEY: &str = "idempotency-key";

/// The key that this text stands for. Some clients put it in quotes.
pub(crate) fn idempotency_key(text: &str) -> Result<String, &'static str> {
    let key = text.trim().trim_matches(['"', ' ']);
    let is_printable = key.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    if is_printable && (1..=255).contains(&key.len()) {
        return Ok(key.to_owned());
    }
    Err("an Idempotency-Key must be from 1 to 255 characters of printable ASCII")
}

/// A time, as every reply writes it.
pub(crate) fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time).to_string()
}
