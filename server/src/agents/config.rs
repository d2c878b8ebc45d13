//! `/osquery/config`. An agent replaces its schedule with any reply that has no `error`.

use std::sync::Arc;

use axum::{body::Body, extract::State, response::Response};
use serde::Deserialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::{
    denial::{Denial, in_time},
    state::Agents,
};
use crate::{
    config::Withheld,
    http::{
        json,
        reply::{Refusal, json_text},
    },
    limits,
    telemetry::throttled_warning,
    wire::Failure,
};

#[derive(Deserialize, ToSchema)]
struct ConfigPoll<'a> {
    #[serde(borrow)]
    #[schema(value_type = String)]
    node_key: Option<&'a RawValue>,
}

/// Gives a node its config.
#[utoipa::path(post, path = "/osquery/config", tag = "agents", security(()),
    request_body = ConfigPoll,
    responses(
        (status = 200, description = "The config, or `node_invalid`", body = Object),
        (status = 404, description = "The server has no `--agent-config`", body = Failure),
    ),
)]
pub(super) async fn config(State(agents): State<Arc<Agents>>, body: Body) -> Response {
    agents.configs.reply(poll(&agents, body).await)
}

async fn poll(agents: &Agents, body: Body) -> Result<Response, Denial> {
    let config =
        agents.services.config.as_ref().ok_or_else(|| Refusal::turned_off("--agent-config"))?;
    let body = agents.bodies.receive(body).whole(limits::READ_BYTES).await?;
    let body = String::from_utf8_lossy(json::object(&body)?);
    let ConfigPoll { node_key } = json::fields(&body)?;
    let key = node_key.and_then(|key| json::string(key.get().as_bytes()));

    let node = in_time(agents.node(key.as_deref())).await?;
    let nodes = &agents.services.nodes;
    let json = match config.of_node(node, &key.unwrap_or_default()) {
        Some(json) => json,
        None => {
            let found = in_time(async { Ok(nodes.find(&[node]).await?) }).await?;
            let found = found.iter().find(|node| !node.is_removed()).ok_or(Denial::NodeInvalid)?;
            config.of_tags(found.tags())
        }
    };
    config.note_poll(node, &json);
    json.map(json_text).map_err(|withheld| {
        throttled_warning!(%node, error = %withheld, "cannot give a node its config");
        // The names of the files are for operators.
        Refusal::unavailable(match withheld {
            Withheld::TagsOverdue => "the database is unavailable; try again",
            Withheld::Conflict(_) => "the files of this node's tags disagree",
            Withheld::TooLarge(_) => "this node's config is over the limit that agents have",
        })
        .into()
    })
}
