//! Sending a create, and sending it again only where that cannot make a second query.
//!
//! An older server ignores `Idempotency-Key`, and one may sit beside newer ones behind a balancer,
//! so no question asked beforehand could tell who will act. Instead the request has `require_key`,
//! a field that such a server refuses. Whoever acts on it has then kept the key.

use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::json;
use tokio::time::sleep;
use uuid::Uuid;

use super::{
    api::{Api, ApiError},
    targets::warn,
};
use crate::{output, wire::CreatedQuery};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// Each pause is twice the last, which makes 16 s in all.
const RETRIES: u32 = 6;

/// Posts `request` under the user's key, or else under a new one.
pub(super) async fn create(
    api: &Api,
    path: &[&str],
    request: &impl Serialize,
    own_key: Option<&str>,
) -> Result<CreatedQuery> {
    let key = own_key.map_or_else(|| Uuid::new_v4().to_string(), str::to_owned);
    let mut keyed = json!(request);
    keyed["require_key"] = true.into();
    let send = async || api.create(path, &keyed, Some(&key)).await;

    let mut error = match send().await {
        Ok(created) => return Ok(created),
        Err(error) if keeps_no_keys(&error) && own_key.is_some() => {
            return Err(error).context("this server cannot keep an --idempotency-key");
        }
        Err(error) if keeps_no_keys(&error) => return create_once(api, path, request).await,
        Err(error) if !error.may_have_acted => return Err(error.into()),
        Err(error) => error,
    };
    warn(format_args!("{error}; trying again, with --idempotency-key {key}"));
    for retry in 0..RETRIES {
        sleep(FIRST_PAUSE * (1 << retry)).await;
        match send().await {
            Ok(created) => return Ok(created),
            // Another instance may have taken the first try, so the key cannot be dropped now.
            Err(refusal) if keeps_no_keys(&refusal) => {}
            Err(later) => error = later,
        }
        if !error.is_passing {
            break;
        }
    }
    output::note(format_args!(
        "The query may have been created all the same. To get it, or else create it, repeat the \
        command with --idempotency-key {key}"
    ));
    Err(error.into())
}

fn keeps_no_keys(error: &ApiError) -> bool {
    !error.is_passing && error.to_string().contains("require_key")
}

/// Never retried: the nodes could then run the SQL twice.
async fn create_once(api: &Api, path: &[&str], request: &impl Serialize) -> Result<CreatedQuery> {
    let created = api.create(path, request, None).await;
    if created.as_ref().is_err_and(|error| error.may_have_acted) {
        output::note("The query may have been created all the same: see `qdispatch query list`.");
    }
    Ok(created?)
}
