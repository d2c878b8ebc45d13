//! Sending a create under an `Idempotency-Key`, so that sending it again makes no second query or carve.

use std::time::Duration;

use anyhow::Result;
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::sleep;
use uuid::Uuid;

use super::api::Api;
use crate::output::{self, warn};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// Each pause is twice the last, which makes 16 s in all.
const RETRIES: u32 = 6;

/// Posts `request` under the user's key, or else under a new one.
pub(super) async fn create<T: DeserializeOwned>(
    api: &Api,
    path: &[&str],
    request: &impl Serialize,
    own_key: Option<&str>,
) -> Result<T> {
    let key = own_key.map_or_else(|| Uuid::new_v4().to_string(), str::to_owned);
    let mut error = match api.create(path, request, &key).await {
        Ok(created) => return Ok(created),
        Err(error) if !error.may_have_acted => return Err(error.into()),
        Err(error) => error,
    };
    warn(format_args!("{error}; trying again, with --idempotency-key {key}"));
    for retry in 0..RETRIES {
        sleep(FIRST_PAUSE * (1 << retry)).await;
        error = match api.create(path, request, &key).await {
            Ok(created) => return Ok(created),
            Err(error) => error,
        };
        if !error.is_passing {
            break;
        }
    }
    output::note(format_args!(
        "It may have been created all the same. To get it, or else create it, repeat the \
        command with --idempotency-key {key}"
    ));
    Err(error.into())
}
