//! Has a primary push word of every change to our keys, for the near cache.
//!
//! This is Redis's client tracking, in its `BCAST` mode. The other mode has the server remember
//! who read each key, up to a million, and Redis 6.2 can put its pushes in the middle of a reply.
//! `NOLOOP` is left off: a delete whose caller has gone reaches our own copy only as a push.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use dispatch_cache_core::CacheError;
use redis::{
    PushInfo, PushKind, RedisError, Value,
    aio::{AsyncPushSender, SendError},
};

use crate::{
    connection::{Connection, Dialler},
    key::Prefix,
    near::{Feed, Markers},
    probe::Probe,
};

#[derive(Clone)]
pub(crate) struct Tracker {
    markers: Arc<Markers>,
    prefix: Prefix,
    has_warned: Arc<AtomicBool>,
}

impl Tracker {
    pub(crate) fn new(markers: &Arc<Markers>, prefix: &Prefix) -> Self {
        Self { markers: Arc::clone(markers), prefix: prefix.clone(), has_warned: Arc::default() }
    }

    /// Trades a connection for one that gets pushes, or keeps it if the server gives none.
    ///
    /// Only a server that is fit for plain use is asked, so an outage or a wrong password is never
    /// taken for a lack of tracking.
    pub(crate) async fn upgrade(
        &self,
        dialler: &Dialler,
        plain: Connection,
        in_cluster: bool,
    ) -> Result<Connection, CacheError> {
        Probe::admission(&self.prefix, in_cluster).run(&plain).await?;
        let feed = Feed::new(&self.markers);
        let validity = feed.validity();
        let listener = Listener { feed, prefix: self.prefix.clone() };
        let lack = match dialler.dial_for_pushes(plain.address(), listener).await? {
            Some(connection) => match self.turn_on(&connection).await? {
                None => return Ok(connection.tracked(validity)),
                Some(refusal) => refusal.cause().to_string(),
            },
            None => format!("{}: the server does not speak RESP3", plain.address()),
        };
        self.do_without(&lack);
        Ok(plain)
    }

    /// Drops every marker that was read on this connection.
    #[cfg(feature = "cluster")]
    pub(crate) fn forget_read_on(&self, connection: &Connection) {
        if let Some(validity) = connection.validity() {
            self.markers.forget_all_under(validity);
        }
    }

    pub(crate) fn do_without(&self, reason: &str) {
        if !self.has_warned.swap(true, Relaxed) {
            tracing::warn!(reason, "no near cache for this server, so each hit will read Redis");
        }
    }

    /// Returns the refusal, if the server or the user lacks a command that the near cache needs.
    async fn turn_on(&self, connection: &Connection) -> Result<Option<CacheError>, CacheError> {
        let mut commands = redis::pipe();
        commands.cmd("CLIENT").arg(("TRACKING", "ON", "BCAST", "PREFIX", self.prefix.stem()));
        commands.cmd("PTTL").arg(&self.prefix.unused_keys()[0]);
        for reply in connection.send_all(&commands).await? {
            let Value::ServerError(refusal) = reply else { continue };
            let refusal = RedisError::from(refusal);
            // A Cluster server checks permissions before it says that the key is not its own.
            if matches!(refusal.code(), Some("MOVED" | "ASK")) {
                continue;
            }
            let is_passing =
                matches!(refusal.code(), Some("BUSY" | "LOADING" | "CLUSTERDOWN" | "MASTERDOWN"));
            let error = connection.error(refusal);
            return if is_passing { Err(error) } else { Ok(Some(error)) };
        }
        Ok(None)
    }
}

/// The client calls this as it reads the socket, before it hands over the next reply. It drops it
/// when the connection ends.
struct Listener {
    feed: Feed,
    prefix: Prefix,
}

impl AsyncPushSender for Listener {
    fn send(&self, push: PushInfo) -> Result<(), SendError> {
        match (push.kind, &push.data[..]) {
            (PushKind::Invalidate, [Value::Array(keys)]) => {
                for key in keys {
                    if let Value::BulkString(key) = key
                        && let Some(node) = self.prefix.node_of(key)
                    {
                        self.feed.changed(node);
                    }
                }
            }
            // A flush has a null in place of the keys.
            (PushKind::Invalidate, _) => self.feed.flushed(),
            _ => {}
        }
        Ok(())
    }
}
