use async_trait::async_trait;

use crate::NodeId;

/// Tells the engines of other instances that nodes may have work, so that their waiters wake.
///
/// A backend that several instances share can implement this, and return it from
/// [`DispatchCache::wake_channel`](crate::DispatchCache::wake_channel). An application gives any
/// other to the engine with `QueriesBuilder::wake_through`.
///
/// # Contract
///
/// No promise rests on a channel: each engine finds work in the database within `max_staleness`
/// anyway. So a channel may lose, repeat and reorder wakes, and may echo them to their sender.
/// It never fails a call, and logs its own faults.
#[async_trait]
pub trait WakeChannel: Send + Sync + 'static {
    /// Sends a wake for these nodes to every listener, in the background. It must not block.
    ///
    /// The engine calls this after it has invalidated them. The slice can hold a million nodes,
    /// and [`Wake::Any`] may be delivered in place of a long one.
    fn send(&self, nodes: &[NodeId]);

    /// Calls `hear` with each wake, until this is dropped. It reconnects by itself.
    ///
    /// Deliver [`Wake::Any`] each time that listening begins, to stand for what was sent before.
    async fn listen(&self, hear: &(dyn Fn(Wake) + Send + Sync));
}

/// What a [`WakeChannel`] delivers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wake {
    /// These nodes may have work. Each of their waiters reads the database.
    Nodes(Vec<NodeId>),
    /// Any node may have work. The engine asks the database which, in one scan for all waiters.
    Any,
}
