//! Keeping the secrets and the certificate current while the server runs.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

use super::credentials::Credentials;
use crate::{data_dir::serving::Record, http::tls::Tls};

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Reads both again at each SIGHUP, and watches the certificate, until the handle is dropped.
pub(super) fn start(
    credentials: Credentials,
    tls: Option<Tls>,
    record: Record,
) -> Result<AbortOnDropHandle<()>> {
    let mut hangups = signal(SignalKind::hangup())?;
    Ok(AbortOnDropHandle::new(tokio::spawn(async move {
        loop {
            match timeout(LOOK_EVERY, hangups.recv()).await {
                Ok(Some(())) => {
                    tls.iter().for_each(|tls| tls.reload(SystemTime::now()));
                    credentials.reload(&record);
                }
                // The runtime is shutting down.
                Ok(None) => return,
                Err(_) => tls.iter().for_each(|tls| tls.tend(SystemTime::now())),
            }
        }
    })))
}
