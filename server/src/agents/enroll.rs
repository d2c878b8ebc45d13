//! `/osquery/enroll`: a secret in exchange for a node key.

use std::{borrow::Cow, collections::HashMap, sync::Arc};

use axum::{body::Body, extract::State, http::HeaderMap, response::Response};
use dispatch_queries::{Enrollment, ErrorKind};
use serde::Deserialize;
use serde_json::{json, value::RawValue};
use utoipa::ToSchema;

use super::{
    denial::{Denial, in_time},
    newcomer::{Fault, Newcomer},
    state::Agents,
};
use crate::{
    access,
    http::{
        json::{self, Nesting},
        peer::Peer,
        reply::{Refusal, json_text},
    },
    limits,
};

/// The bits of `platform_type` that tell systems apart, under osquery's names for them.
const PLATFORMS: [(u32, &str); 4] =
    [(0x02, "windows"), (0x08, "linux"), (0x10, "darwin"), (0x20, "freebsd")];

#[derive(Deserialize, ToSchema)]
struct Enroll<'a> {
    #[serde(borrow)]
    #[schema(value_type = String)]
    enroll_secret: Option<&'a RawValue>,
    #[schema(value_type = String)]
    host_identifier: Option<&'a RawValue>,
    /// osquery's bit mask, in decimal.
    #[schema(value_type = Option<String>)]
    platform_type: Option<&'a RawValue>,
    #[schema(value_type = Option<Object>)]
    host_details: Option<&'a RawValue>,
}

/// Enrols a node. One that enrols again keeps its id and pending queries.
///
/// It gets the tags that its enrol secret carries, in place of its last secret's. If that was
/// another group's, it also loses each tag that has a config.
#[utoipa::path(post, path = "/osquery/enroll", tag = "agents", security(()),
    request_body = Enroll,
    responses(
        (status = 200, description = "`node_key`, or `node_invalid` if refused", body = Object),
    ),
)]
pub(super) async fn enroll(
    State(agents): State<Arc<Agents>>,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let mut newcomer = Newcomer::new(&headers);
    let outcome = admit(&agents, body, &mut newcomer).await;
    if let Err(Denial::Error(refusal)) = &outcome {
        match refusal.clients_fault() {
            Some(cause) => newcomer.refused(Fault::BadRequest(cause)),
            None => newcomer.refused(Fault::Ours(refusal.cause())),
        }
    }
    agents.enrolls.reply_unlogged(outcome)
}

async fn admit(agents: &Agents, body: Body, newcomer: &mut Newcomer) -> Result<Response, Denial> {
    let mut receiving = agents.bodies.receive(body);
    let body = receiving.whole(limits::ENROLL_BYTES).await?;
    let body = String::from_utf8_lossy(json::object(&body)?);
    let request: Enroll = json::fields(&body)?;
    newcomer
        .claims(text(request.host_identifier).as_deref(), request.claimed_hostname().as_deref());
    let secret = text(request.enroll_secret).unwrap_or_default();
    let Some(grant) = agents.enroll_secrets.grant_of(&secret) else {
        newcomer.refused(if secret.is_empty() { Fault::NoSecret } else { Fault::WrongSecret });
        return Err(Denial::NodeInvalid);
    };

    let enrollment = request
        .enrollment()?
        .tags(grant.tags)
        .secret_id(grant.id.into())
        .tags_of_other_secrets(grant.others)
        .guarded_tags(agents.services.config.iter().flat_map(|config| config.tags()));
    let record = access::secret_change_recorder(Peer::current().address(), newcomer.claims_json());
    let enrolled = in_time(async {
        let enrolled = agents.services.nodes.enroll_and_record(enrollment, record).await;
        enrolled.map_err(|error| match error.kind() {
            ErrorKind::InvalidInput => Refusal::bad_request(error.to_string()).into(),
            _ => error.into(),
        })
    })
    .await?;
    tracing::debug!(node = %enrolled.node(), "enrolled a node");
    Ok(json_text(json!({ "node_key": enrolled.key() }).to_string()))
}

impl Enroll<'_> {
    fn claimed_hostname(&self) -> Option<Cow<'_, str>> {
        let info = member(self.host_details?.get(), "system_info")?;
        text(member(info.get(), "hostname"))
    }

    fn enrollment(&self) -> Result<Enrollment, Refusal> {
        let details = self.host_details.map(RawValue::get).filter(|json| json.starts_with('{'));
        let details = details.unwrap_or("{}");
        if Nesting::deepest(details) > limits::NESTING {
            let cause = format!("host_details is nested more than {} deep", limits::NESTING);
            return Err(Refusal::bad_request(cause));
        }
        let mask = self.platform_type.map(|mask| json::scalar(mask.get().as_bytes()));
        let mask = mask.and_then(|mask| mask.trim().parse::<u32>().ok()).unwrap_or(0);
        let platform = PLATFORMS.iter().find(|(bit, _)| mask & bit != 0);

        Ok(Enrollment::new(text(self.host_identifier).unwrap_or_default())
            .hostname(self.claimed_hostname().unwrap_or_default())
            .platform(platform.map_or("", |(_, name)| *name))
            .details(details))
    }
}

fn member<'a>(object: &'a str, name: &str) -> Option<&'a RawValue> {
    serde_json::from_str::<HashMap<String, &RawValue>>(object).ok()?.remove(name)
}

fn text(value: Option<&RawValue>) -> Option<Cow<'_, str>> {
    json::string(value?.get().as_bytes())
}
