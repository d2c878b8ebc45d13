//! Keeps a session open, and fails calls at once while there is none.
//!
//! The client's own `ConnectionManager` makes callers wait while the server is down, and does not
//! reconnect after a timeout, a demotion or a rejected password.

use std::{fmt, sync::Arc, time::Duration};

use dispatch_cache_core::CacheError;
use redis::Value;
use tokio::{
    sync::{mpsc, watch},
    task::JoinHandle,
    time::sleep,
};

use crate::{
    error::{blames_settings, ends_session},
    request::Request,
    session::{Connector, Session},
};

/// Callers give up long before a command times out, so they cannot be relied on to notice a
/// frozen server. Nor do reads fail on a primary that has become a replica.
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
const SHORTEST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct Supervisor {
    /// The open session, or why there is none.
    state: watch::Receiver<Result<Arc<Supervised>, CacheError>>,
    task: JoinHandle<()>,
    description: String,
}

struct Supervised {
    session: Session,
    /// Each session has its own, so that a late failure of an old one cannot end a new one.
    failures: mpsc::Sender<CacheError>,
}

/// The task's side of an attempt to open a session.
type Attempt = Result<(Arc<Supervised>, mpsc::Receiver<CacheError>), CacheError>;

impl Supervisor {
    /// Waits for the first attempt, and fails only if that shows the settings to be wrong.
    pub(crate) async fn start(mut connector: Connector) -> Result<Self, CacheError> {
        let description = connector.to_string();
        let first = attempt(&mut connector).await;
        match &first {
            Err(error) if blames_settings(error) => return Err(error.clone()),
            Err(error) => tracing::warn!(%error, "starting without Redis, and trying again"),
            Ok(_) => {}
        }
        let (publisher, state) = watch::channel(state_after(&first));
        let task = tokio::spawn(supervise(connector, first, publisher));
        Ok(Self { state, task, description })
    }

    pub(crate) async fn send<R: Request>(&self, requests: &[R]) -> Result<Vec<Value>, CacheError> {
        let current = self.state.borrow().clone()?;
        current.session.send(requests).await.inspect_err(|error| {
            if ends_session(error) {
                // If this fails, another caller has already said so.
                _ = current.failures.try_send(error.clone());
            }
        })
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl fmt::Debug for Supervisor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.description)
    }
}

async fn supervise(
    mut connector: Connector,
    mut latest: Attempt,
    publisher: watch::Sender<Result<Arc<Supervised>, CacheError>>,
) {
    let mut pause = SHORTEST_PAUSE;
    loop {
        if let Ok((current, mut failures)) = latest {
            let error = loop {
                let heartbeat = async {
                    sleep(HEARTBEAT_INTERVAL).await;
                    current.session.heartbeat().await
                };
                tokio::select! {
                    Some(error) = failures.recv() => break error,
                    outcome = heartbeat => match outcome {
                        Ok(()) => pause = SHORTEST_PAUSE,
                        Err(error) => break error,
                    },
                }
            };
            // The engine logs an outage, once, when its calls start to fail.
            tracing::debug!(%error, "reconnecting to Redis");
            _ = publisher.send(Err(error));
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
        latest = attempt(&mut connector).await;
        _ = publisher.send(state_after(&latest));
    }
}

async fn attempt(connector: &mut Connector) -> Attempt {
    let session = connector.open().await?;
    let (failures, receiver) = mpsc::channel(1);
    Ok((Arc::new(Supervised { session, failures }), receiver))
}

fn state_after(attempt: &Attempt) -> Result<Arc<Supervised>, CacheError> {
    attempt.as_ref().map(|(current, _)| Arc::clone(current)).map_err(CacheError::clone)
}
