//! `/osquery/carve/start` and `/osquery/carve/block`: a node's upload of an archive.
//!
//! Here osqueryd takes any JSON for an answer, even one with an `error`, and tries again only after
//! a reply that is not JSON. So a failure that may pass is told in plain text.

mod body;

use std::{borrow::Cow, sync::Arc};

use axum::{
    body::Body,
    extract::State,
    http::{HeaderMap, StatusCode, header::USER_AGENT},
    response::Response,
};
use serde::Deserialize;
use serde_json::{json, value::RawValue};
use tokio::time::Instant;
use utoipa::ToSchema;

use self::body::{BlockBody, SplitBlock};
use super::{
    denial::{Denial, within},
    splitter::Splitter,
    state::Agents,
};
use crate::{
    carves::{Announcement, BLOCK_BYTES, Block, Rejected},
    http::{
        body::Kind,
        json,
        peer::{Client, Peer},
        reply::{self, Refusal, json_text},
    },
    limits,
    wire::Failure,
};

#[derive(Deserialize, ToSchema)]
struct UploadStart<'a> {
    #[serde(borrow)]
    #[schema(value_type = String)]
    node_key: Option<&'a RawValue>,
    /// The `carve_guid` in the node's answer.
    #[schema(value_type = String)]
    carve_id: Option<&'a RawValue>,
    #[schema(value_type = u64)]
    carve_size: Option<&'a RawValue>,
    #[schema(value_type = u64)]
    block_size: Option<&'a RawValue>,
    #[schema(value_type = u64)]
    block_count: Option<&'a RawValue>,
}

#[derive(Deserialize, ToSchema)]
struct UploadBlock<'a> {
    #[serde(borrow)]
    #[schema(value_type = String)]
    session_id: Option<&'a RawValue>,
    /// From 0.
    #[schema(value_type = u64)]
    block_id: Option<&'a RawValue>,
    /// In base64.
    #[schema(value_type = String)]
    data: Option<&'a RawValue>,
}

/// Starts the upload of an archive that a carve asked for.
#[utoipa::path(post, path = "/osquery/carve/start", tag = "agents", security(()),
    request_body = UploadStart,
    responses(
        (status = 200, description = "`session_id`, or `node_invalid`", body = Object),
        (status = 409, description = "It is not wanted, or past a limit", body = Failure),
        (status = 503, description = "A passing failure, in plain text", body = String),
    ),
)]
pub(super) async fn start(
    State(agents): State<Arc<Agents>>,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let outcome = reply::unless_it_panics(start_upload(&agents, &headers, body)).await;
    agents.carve_starts.reply(outcome.map_err(|denial| match denial {
        Denial::Error(refusal) if refusal.clients_fault().is_none() => {
            refusal.in_plain_text().into()
        }
        denial => denial,
    }))
}

/// Stores a block of an upload, once, and replies when it is committed.
#[utoipa::path(post, path = "/osquery/carve/block", tag = "agents", security(()),
    request_body = UploadBlock,
    responses(
        (status = 200, description = "An empty object", body = Object),
        (status = 400, description = "It is malformed, in plain text", body = String),
        (status = 409, description = "It fits no upload, in plain text", body = String),
        (status = 413, description = "It is too large, in plain text", body = String),
        (status = 503, description = "A passing failure, in plain text", body = String),
    ),
)]
pub(super) async fn block(
    State(agents): State<Arc<Agents>>,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let outcome = reply::unless_it_panics(store_block(&agents, &headers, body)).await;
    // A lasting failure too, which ends the upload. Else the agent would send all the rest.
    agents.carve_blocks.reply(outcome.map_err(|denial| match denial {
        Denial::Error(refusal) => refusal.in_plain_text().into(),
        denial => denial,
    }))
}

async fn start_upload(
    agents: &Agents,
    headers: &HeaderMap,
    body: Body,
) -> Result<Response, Denial> {
    let body = agents.bodies.receive(body).whole(limits::READ_BYTES).await?;
    let body = String::from_utf8_lossy(json::object(&body)?);
    let start: UploadStart = json::fields(&body)?;
    let key = text("node_key", start.node_key).map_err(|_| Denial::NodeInvalid)?;

    // It may be held, to spread out a herd.
    within(limits::REQUEST_TIME, async {
        let node = agents.node(Some(&key)).await?;
        let announced = Announcement {
            guid: text("carve_id", start.carve_id)?.into_owned(),
            size: number("carve_size", start.carve_size)?,
            block_size: number("block_size", start.block_size)?,
            block_count: number("block_count", start.block_count)?,
            old_agent: old_agent(headers).map(str::to_owned),
        };
        let session = agents.carves.start_upload(node, &key, announced).await?;
        Ok(json_text(json!({ "session_id": session }).to_string()))
    })
    .await
}

async fn store_block(agents: &Agents, headers: &HeaderMap, body: Body) -> Result<Response, Denial> {
    let began = Instant::now();
    let mut receiving = agents.receive(headers, body).await.queued(Kind::Block, BLOCK_BYTES);
    let mut splitter = Splitter::new(BlockBody::default());
    while let Some(part) = receiving.next().await? {
        splitter.feed(&part)?;
        receiving.hold(splitter.held())?;
    }
    let SplitBlock { envelope, pieces } = splitter.finish()?;
    let envelope = String::from_utf8_lossy(&envelope);
    let UploadBlock { session_id, block_id, data } = json::fields(&envelope)?;
    text("data", data)?;
    let block = Block::new(&text("session_id", session_id)?, number("block_id", block_id)?, pieces);
    // It has cost much to receive, and an old agent would not send it again.
    let time_left = limits::REQUEST_TIME.saturating_sub(began.elapsed()).max(limits::AGENT_TIME);
    within(time_left, async { Ok(agents.carves.store_block(block, receiving).await?) }).await?;
    Ok(json_text("{}"))
}

/// The version in `User-Agent`, if it is of an osquery that never sends a block twice.
fn old_agent(headers: &HeaderMap) -> Option<&str> {
    let agent = headers.get(USER_AGENT)?.to_str().ok()?.strip_prefix("osquery/")?;
    let version = agent.split(|it: char| !it.is_ascii_digit() && it != '.').next()?;
    let mut numbers = version.split('.').map(str::parse::<u32>);
    let (major, minor) = (numbers.next()?.ok()?, numbers.next()?.ok()?);
    ((major, minor) < (5, 22) && version.len() <= 32).then_some(version)
}

fn text<'a>(name: &str, field: Option<&'a RawValue>) -> Result<Cow<'a, str>, Refusal> {
    let text = field.and_then(|field| json::string(field.get().as_bytes()));
    text.ok_or_else(|| Refusal::bad_request(format!("{name} must be a string")))
}

fn number(name: &str, field: Option<&RawValue>) -> Result<u64, Refusal> {
    let number = field.and_then(|field| json::scalar(field.get().as_bytes()).parse::<i64>().ok());
    let number = number.and_then(|number| number.try_into().ok());
    number.ok_or_else(|| Refusal::bad_request(format!("{name} must be a whole number")))
}

impl From<Rejected> for Denial {
    fn from(rejected: Rejected) -> Self {
        match rejected {
            Rejected::Unwanted { node, cause } => {
                // For the log. An old agent's block shows no key.
                if let Some(node) = node {
                    Peer::current().identify(Client::Node(node));
                }
                Refusal::new(StatusCode::CONFLICT, cause).into()
            }
            Rejected::Database(error) => error.into(),
        }
    }
}
