//! The near cache: a copy of the server's markers in the process. It is public for this project's
//! own tests, which put it in front of a simulated server, and not covered by semantic versioning.
//!
//! The server pushes word of each change down the connection that we read from, in order with its
//! replies. So once a command has been answered, every change from before it was *sent* has been
//! heard. A copy is believed for `VALID_FOR` from such a sending, and a writer waits longer than that
//! after its delete. Whoever begins a read after the writer has returned has then heard the delete.

mod markers;
#[cfg(test)]
mod tests;
mod validity;

use std::{sync::Arc, time::Duration};

use dispatch_cache_core::{CacheError, Lease, NodeId};
use tokio::time::sleep;

pub use self::{
    markers::{Feed, Markers},
    validity::Validity,
};
use self::{
    markers::{Found, Marker},
    validity::{Tick, VALID_FOR},
};

/// A tenth more than [`VALID_FOR`], since the clocks of two machines need not run at one rate.
const WRITERS_WAIT: Duration = VALID_FOR.saturating_add(Duration::from_millis(1));

/// What a near cache stands in front of.
pub trait Server: Send + Sync + 'static {
    fn read(&self, node: NodeId) -> impl Future<Output = Result<Reading, CacheError>> + Send;

    /// Sends the cheapest command that only the node's primary would answer. Returns the validity in
    /// the connection that did, if it has a [`Feed`].
    fn ping(&self, node: NodeId) -> impl Future<Output = Option<Arc<Validity>>> + Send;

    /// Takes a lease, and says whether it replaced a marker.
    fn lease(
        &self,
        node: NodeId,
        ttl: Duration,
    ) -> impl Future<Output = Result<(Lease, bool), CacheError>> + Send;

    fn delete(&self, nodes: &[NodeId]) -> impl Future<Output = Result<(), CacheError>> + Send;
}

/// What a server has for one node.
#[derive(Debug)]
pub enum Reading {
    Miss,
    /// A marker, read on a connection that will not hear of its end.
    Untracked,
    /// A marker, read on the connection that has this validity.
    Tracked {
        time_left: Duration,
        validity: Arc<Validity>,
    },
}

#[derive(Debug)]
pub struct NearCache<S> {
    server: Arc<S>,
    markers: Arc<Markers>,
}

impl<S: Server> NearCache<S> {
    /// Each of the server's connections must have its [`Feed`] from these `markers`.
    pub fn new(server: Arc<S>, markers: Arc<Markers>) -> Self {
        Self { server, markers }
    }

    #[inline]
    pub async fn has_marker(&self, node: NodeId) -> Result<bool, CacheError> {
        let began = self.markers.now();
        let doubted = match self.markers.find(node, began) {
            Found::Believed => return Ok(true),
            Found::Fading(validity) => {
                self.renew(&validity, node, began);
                return Ok(true);
            }
            Found::Doubted(validity) => Some(validity),
            Found::Nothing => None,
        };
        // Boxed so that a hit does not carry the state of a round trip.
        Box::pin(self.ask_server(node, began, doubted)).await
    }

    pub async fn lease(&self, node: NodeId, ttl: Duration) -> Result<Lease, CacheError> {
        let (lease, replaced_marker) = self.server.lease(node, ttl).await?;
        if replaced_marker {
            outlast_copies().await;
        }
        Ok(lease)
    }

    /// Waits even if the server had nothing to delete: word of an earlier delete may be on its way.
    pub async fn invalidate(&self, nodes: &[NodeId]) -> Result<(), CacheError> {
        if !nodes.is_empty() {
            self.server.delete(nodes).await?;
            outlast_copies().await;
        }
        Ok(())
    }

    async fn ask_server(
        &self,
        node: NodeId,
        began: Tick,
        doubted: Option<Arc<Validity>>,
    ) -> Result<bool, CacheError> {
        if let Some(validity) = doubted {
            // Callers share a renewal. If each read the server, every lapse would flood it.
            self.renew(&validity, node, began);
            validity.latest_renewal().await;
            if let Found::Believed | Found::Fading(_) = self.markers.find(node, began) {
                return Ok(true);
            }
        }
        self.read_and_copy(node).await
    }

    async fn read_and_copy(&self, node: NodeId) -> Result<bool, CacheError> {
        let stamp = self.markers.stamp(node);
        let sent = self.markers.now();
        let reading = self.server.read(node).await?;
        let is_marked = !matches!(reading, Reading::Miss);
        let marker = match reading {
            Reading::Tracked { time_left, validity } => {
                validity.answered(sent);
                Some(Marker { expires: sent.after(time_left), validity })
            }
            Reading::Miss | Reading::Untracked => None,
        };
        self.markers.record(node, marker, stamp);
        Ok(is_marked)
    }

    /// Starts a renewal, unless one has just started. It has a task of its own, so it goes on
    /// whatever becomes of this caller.
    fn renew(&self, validity: &Arc<Validity>, node: NodeId, now: Tick) {
        let Some(renewal) = validity.start_renewal(now) else { return };
        let Self { server, markers } = self.clone();
        tokio::spawn(async move {
            let sent = markers.now();
            // That is another connection's validity if the node has moved.
            if let Some(validity) = server.ping(node).await {
                validity.answered(sent);
            }
            drop(renewal);
        });
    }
}

/// Returns when nobody believes a copy of markers that the server has just confirmed gone.
async fn outlast_copies() {
    sleep(WRITERS_WAIT).await;
}

impl<S> Clone for NearCache<S> {
    fn clone(&self) -> Self {
        Self { server: Arc::clone(&self.server), markers: Arc::clone(&self.markers) }
    }
}
