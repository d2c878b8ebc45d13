//! Stays connected to the primaries, and fails calls at once while it is not.
//!
//! The client's own `ConnectionManager` makes callers wait while the server is down, and does not
//! reconnect after a timeout, a demotion or a rejected password.

use std::{
    fmt,
    sync::{Arc, OnceLock},
    time::Duration,
};

use dispatch_cache_core::CacheError;
use tokio::{sync::watch, time::sleep};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    address::Address,
    error::{blames_settings, needs_reconnect},
    primaries::{Connector, Primaries},
    request::Request,
};

/// Callers give up long before a command times out, so they cannot be relied on to notice a
/// frozen server. Nor do reads fail on a primary that has become a replica.
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
const SHORTEST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct Supervisor {
    state: watch::Receiver<State>,
    description: String,
    _task: AbortOnDropHandle<()>,
}

/// The open connections, or why there are none.
type State = Result<Arc<Connected>, CacheError>;

/// Made anew at each reconnection, so that a late failure of old connections cannot end new ones.
struct Connected {
    primaries: Primaries,
    first_failure: OnceLock<CacheError>,
    /// Cancelled once `first_failure` is set.
    in_use: CancellationToken,
}

impl Supervisor {
    /// Waits for the first attempt, and fails only if that shows the settings to be wrong.
    pub(crate) async fn start(mut connector: Connector) -> Result<Self, CacheError> {
        let description = connector.to_string();
        let first = Connected::open(&mut connector).await;
        match &first {
            Err(error) if blames_settings(error) => return Err(error.clone()),
            Err(error) => tracing::warn!(%error, "starting without Redis, and trying again"),
            Ok(_) => {}
        }
        let (publisher, state) = watch::channel(first);
        let _task = AbortOnDropHandle::new(tokio::spawn(supervise(connector, publisher)));
        Ok(Self { state, description, _task })
    }

    pub(crate) fn whereabouts(&self) -> Whereabouts {
        Whereabouts(self.state.clone())
    }

    /// Why there is no connection, if there is none.
    pub(crate) fn error(&self) -> Option<CacheError> {
        self.state.borrow().as_ref().err().cloned()
    }

    pub(crate) async fn send<R: Request>(
        &self,
        requests: &[R],
    ) -> Result<Vec<R::Reply>, CacheError> {
        let connected = self.state.borrow().clone()?;
        connected.primaries.send(requests).await.inspect_err(|error| {
            if needs_reconnect(error) {
                connected.fail(error.clone());
            }
        })
    }
}

/// Tells the wake channel, which has connections of its own, where the cache is connected.
#[derive(Clone)]
pub(crate) struct Whereabouts(watch::Receiver<State>);

#[derive(Clone)]
pub(crate) struct Primary {
    pub(crate) address: Address,
    /// Cancelled when the cache reconnects, perhaps elsewhere.
    pub(crate) in_use: CancellationToken,
}

impl Whereabouts {
    /// Waits out an outage. `None` once the supervisor has been dropped.
    pub(crate) async fn primary(&mut self) -> Option<Primary> {
        let is_up = |state: &State| state.as_ref().is_ok_and(|up| !up.in_use.is_cancelled());
        let state = self.0.wait_for(is_up).await.ok()?;
        let Connected { primaries, in_use, .. } = &**state.as_ref().ok()?;
        Some(Primary { address: primaries.any_address(), in_use: in_use.clone() })
    }
}

impl fmt::Debug for Supervisor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.description)
    }
}

impl Connected {
    async fn open(connector: &mut Connector) -> State {
        let primaries = connector.open().await?;
        let (first_failure, in_use) = Default::default();
        Ok(Arc::new(Self { primaries, first_failure, in_use }))
    }

    fn fail(&self, error: CacheError) {
        self.first_failure.get_or_init(|| error);
        self.in_use.cancel();
    }

    /// Sends heartbeats until one fails or a call does, and returns that failure.
    async fn watch(&self, mut on_heartbeat: impl FnMut()) -> CacheError {
        loop {
            if let Some(error) = self.first_failure.get() {
                return error.clone();
            }
            let heartbeat = async {
                sleep(HEARTBEAT_INTERVAL).await;
                match self.primaries.heartbeat().await {
                    Ok(()) => on_heartbeat(),
                    Err(error) => self.fail(error),
                }
            };
            self.in_use.run_until_cancelled(heartbeat).await;
        }
    }
}

async fn supervise(mut connector: Connector, publisher: watch::Sender<State>) {
    let mut pause = SHORTEST_PAUSE;
    loop {
        let state = publisher.borrow().clone();
        if let Ok(connected) = state {
            let error = connected.watch(|| pause = SHORTEST_PAUSE).await;
            // The engine logs an outage, once, when its calls start to fail.
            tracing::debug!(%error, "reconnecting to Redis");
            _ = publisher.send(Err(error));
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
        _ = publisher.send(Connected::open(&mut connector).await);
    }
}
