//! `/osquery/carve/start` and `/osquery/carve/block`: a node's upload of an archive.
//!
//! Here osqueryd takes any JSON for an answer, even one with an `error`, and tries again only after
//! a reply that is not JSON. So a failure that may pass is told in plain text.

use std::{borrow::Cow, panic::AssertUnwindSafe, sync::Arc};

use axum::{body::Body, extract::State, http::StatusCode, response::Response};
use serde::Deserialize;
use serde_json::{json, value::RawValue};
use utoipa::ToSchema;

use super::{
    denial::{Denial, in_time},
    state::Agents,
};
use crate::{
    carves::{Announcement, Block, LARGEST_BLOCK_BODY, Rejected},
    http::{
        json,
        reply::{self, Refusal, json_text},
    },
    shared::{limits, telemetry::throttled_warning},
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
        (status = 503, description = "A passing failure, in plain text", body = String),
    ),
)]
pub(super) async fn start(State(agents): State<Arc<Agents>>, body: Body) -> Response {
    let outcome = reply::unless_it_panics(AssertUnwindSafe(start_upload(&agents, body))).await;
    agents.carve_starts.reply(outcome.map_err(|denial| match denial {
        Denial::Error(refusal) if refusal.is_passing() => refusal.in_plain_text().into(),
        denial => denial,
    }))
}

/// Stores a block of an upload, once, and replies when it is committed.
#[utoipa::path(post, path = "/osquery/carve/block", tag = "agents", security(()),
    request_body = UploadBlock,
    responses(
        (status = 200, description = "An empty object", body = Object),
        (status = "4XX", description = "A lasting failure, in plain text", body = String),
        (status = 503, description = "A passing failure, in plain text", body = String),
    ),
)]
pub(super) async fn block(State(agents): State<Arc<Agents>>, body: Body) -> Response {
    let outcome = reply::unless_it_panics(AssertUnwindSafe(store_block(&agents, body))).await;
    // A lasting failure too, which ends the upload. Else the agent would send all the rest.
    agents.carve_blocks.reply(outcome.map_err(|denial| match denial {
        Denial::Error(refusal) => refusal.in_plain_text().into(),
        denial => denial,
    }))
}

async fn start_upload(agents: &Agents, body: Body) -> Result<Response, Denial> {
    let body = agents.bodies.receive(body).whole(limits::READ_BYTES).await?;
    let body = String::from_utf8_lossy(json::object(&body)?);
    let start: UploadStart = json::fields(&body)?;
    let key = text("node_key", start.node_key).map_err(|_| Denial::NodeInvalid)?;

    in_time(async {
        let node = agents.node(Some(&key)).await?;
        let announced = Announcement {
            guid: &text("carve_id", start.carve_id)?,
            size: number("carve_size", start.carve_size)?,
            block_size: number("block_size", start.block_size)?,
            block_count: number("block_count", start.block_count)?,
        };
        let session = agents.carves.start_upload(node, &key, announced).await?;
        Ok(json_text(json!({ "session_id": session }).to_string()))
    })
    .await
}

async fn store_block(agents: &Agents, body: Body) -> Result<Response, Denial> {
    // It stays until the end, since the block holds most of the memory that the body did.
    let mut receiving = agents.bodies.receive(body);
    let block = parse_block(&receiving.whole(LARGEST_BLOCK_BODY).await?)?;
    in_time(async { Ok(agents.carves.store_block(block).await?) }).await?;
    Ok(json_text("{}"))
}

fn parse_block(body: &[u8]) -> Result<Block, Refusal> {
    let body = str::from_utf8(json::object(body)?).map_err(|_| Refusal::not_an_object())?;
    let UploadBlock { session_id, block_id, data } = json::fields(body)?;
    let (session, number) = (text("session_id", session_id)?, number("block_id", block_id)?);
    Block::decode(&session, number, &text("data", data)?)
        .ok_or_else(|| Refusal::bad_request("data is not base64"))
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
            Rejected::Unwanted(cause) => {
                throttled_warning!(cause, "refused part of a carve's upload");
                Refusal::new(StatusCode::CONFLICT, cause).into()
            }
            Rejected::Database(error) => error.into(),
        }
    }
}
