//! Who is at the other end of a connection, and whether it is keeping the server waiting.

use std::{
    fmt,
    net::{IpAddr, Ipv6Addr},
    sync::{Arc, OnceLock},
    time::Duration,
};

use dispatch_queries::NodeId;
use parking_lot::{Mutex, MutexGuard};
use tokio::{task::AbortHandle, time::Instant};
use tokio_util::sync::CancellationToken;

use crate::limits;

tokio::task_local! {
    static CURRENT: Arc<Peer>;
}

/// Those among whom the buffer and the connections are shared out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Client {
    /// An API token, by its id.
    Token(i64),
    Node(NodeId),
    /// All who have yet to show a key or a token, at one address.
    Stranger(IpAddr),
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Token(id) => write!(f, "token {id}"),
            Self::Node(node) => write!(f, "node {node}"),
            Self::Stranger(address) => address.fmt(f),
        }
    }
}

impl Client {
    pub(crate) fn node(self) -> Option<NodeId> {
        if let Self::Node(node) = self { Some(node) } else { None }
    }

    pub(super) fn at(address: IpAddr) -> Self {
        Self::Stranger(network_of(address))
    }
}

fn network_of(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        // One machine can use every address of its /64.
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

/// When a transfer last moved by enough to count, which a trickle never does.
#[derive(Clone, Copy, Debug)]
pub(super) struct Progress {
    at: Instant,
    bytes_since: usize,
}

impl Progress {
    pub(super) fn new() -> Self {
        Self { at: Instant::now(), bytes_since: 0 }
    }

    pub(super) fn add(&mut self, bytes: usize) {
        self.bytes_since += bytes;
        if self.bytes_since >= limits::PROGRESS_BYTES {
            *self = Self::new();
        }
    }

    pub(super) fn quiet_for(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.at)
    }
}

/// One connection, as its routes and its listener see it.
#[derive(Debug)]
pub(crate) struct Peer {
    address: IpAddr,
    pub(super) opened: Instant,
    stopping: CancellationToken,
    pub(super) task: OnceLock<AbortHandle>,
    /// What the latest request claims in `X-Forwarded-For`, for the log.
    pub(super) forwarded_for: Mutex<Option<String>>,
    state: Mutex<State>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct State {
    pub(super) client: Client,
    /// Whether the next move is the client's: to shake hands, to send, or to read.
    pub(super) is_awaited: bool,
    pub(super) progress: Progress,
    /// Whether the latest reply was other than JSON, and so may hold any bytes at all.
    pub(super) gets_raw_bytes: bool,
}

impl Peer {
    pub(super) fn new(address: IpAddr, stopping: CancellationToken) -> Arc<Self> {
        let client = Client::at(address);
        let progress = Progress::new();
        let state = Mutex::new(State { client, is_awaited: true, progress, gets_raw_bytes: false });
        Arc::new(Self {
            address,
            opened: progress.at,
            stopping,
            task: OnceLock::new(),
            forwarded_for: Mutex::default(),
            state,
        })
    }

    /// The peer whose request this task is serving.
    pub(crate) fn current() -> Arc<Self> {
        CURRENT.get()
    }

    /// Makes this the [current](Self::current) peer while `serving` runs.
    pub(crate) fn scope<F: Future>(self: Arc<Self>, serving: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, serving)
    }

    /// Says whose the request is, once it has shown a key or a token.
    pub(crate) fn identify(&self, client: Client) {
        self.state().client = client;
    }

    pub(crate) fn address(&self) -> IpAddr {
        self.address.to_canonical()
    }

    /// Its address, without the part that it can choose freely.
    pub(crate) fn network(&self) -> IpAddr {
        network_of(self.address)
    }

    pub(crate) fn client(&self) -> Client {
        self.state().client
    }

    /// Who it is without a key or a token.
    pub(crate) fn stranger(&self) -> Client {
        Client::at(self.address)
    }

    /// Returns once the server has been told to stop.
    pub(crate) async fn server_stopping(&self) {
        self.stopping.cancelled().await;
    }

    /// A proxy sends the requests of many clients over one connection.
    pub(super) fn begin_request(&self) {
        let client = self.stranger();
        let progress = Progress::new();
        *self.state() = State { client, is_awaited: false, progress, gets_raw_bytes: false };
    }

    pub(super) fn begin_reply(&self, gets_raw_bytes: bool) {
        let mut state = self.state();
        *state = State { is_awaited: true, progress: Progress::new(), gets_raw_bytes, ..*state };
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strangers_are_told_apart_by_address_or_ipv6_network() {
        let at = |address: &str| Client::at(address.parse().unwrap());
        assert_eq!(at("2001:db8::1"), at("2001:db8::ffff:2"));
        assert_ne!(at("2001:db8::1"), at("2001:db8:0:1::1"));
        assert_eq!(at("::ffff:192.0.2.1"), at("192.0.2.1"));
        assert_ne!(at("::ffff:192.0.2.1"), at("::ffff:192.0.2.2"));
    }
}
