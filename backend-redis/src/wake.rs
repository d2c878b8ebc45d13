//! The wake channel, over pub/sub.
//!
//! It publishes on one connection and listens on another, each opened when first needed. Neither
//! is the cache's own, since a proxy may hang up on a command that it does not know. Any primary
//! will do, because a Cluster passes each message on to all its servers.

mod attempts;
mod message;

use std::{
    convert::Infallible,
    pin::pin,
    sync::{Arc, Once},
    time::Duration,
};

use attempts::Attempts;
use dispatch_cache_core::{CacheError, NodeId, Wake};
use futures_util::StreamExt;
use message::Message;
use parking_lot::{Mutex, MutexGuard};
use redis::Value;
use tokio::{sync::Notify, time::timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    address::Address,
    connection::Dialler,
    error::unavailable,
    key::Prefix,
    supervisor::{Supervisor, Whereabouts},
};

/// After this much silence a connection is pinged, which finds a dead one and keeps others open.
const SILENCE: Duration = Duration::from_secs(5);

type Hear<'a> = &'a (dyn Fn(Wake) + Send + Sync);

pub(crate) struct Wakes {
    channel: Arc<Channel>,
    _publisher: AbortOnDropHandle<()>,
}

struct Channel {
    name: String,
    dialler: Dialler,
    whereabouts: Whereabouts,
    /// All that is yet to be published. It stays small however long an outage lasts.
    unsent: Mutex<Message>,
    has_unsent: Notify,
    warning: Once,
}

impl Wakes {
    pub(crate) fn new(supervisor: &Supervisor, dialler: Dialler, prefix: &Prefix) -> Self {
        let channel = Arc::new(Channel {
            name: prefix.wake_channel(dialler.database()),
            dialler,
            whereabouts: supervisor.whereabouts(),
            unsent: Mutex::default(),
            has_unsent: Notify::new(),
            warning: Once::new(),
        });
        let publisher = tokio::spawn(Arc::clone(&channel).publish());
        Self { channel, _publisher: AbortOnDropHandle::new(publisher) }
    }

    pub(crate) fn send(&self, nodes: &[NodeId]) {
        self.channel.unsent().add(nodes);
        self.channel.has_unsent.notify_one();
    }

    pub(crate) async fn listen(&self, hear: Hear<'_>) {
        let channel = &self.channel;
        let mut attempts = Attempts::new(&channel.whereabouts, &channel.warning);
        while let Some(primary) = attempts.next().await {
            let listening = channel.listen_on(&primary.address, &mut attempts, hear);
            if let Some(Err(error)) = primary.in_use.run_until_cancelled(listening).await {
                attempts.failed(&primary, &error).await;
            }
        }
    }
}

impl Channel {
    async fn publish(self: Arc<Self>) {
        self.has_unsent.notified().await;
        let mut attempts = Attempts::new(&self.whereabouts, &self.warning);
        while let Some(primary) = attempts.next().await {
            let publishing = self.publish_on(&primary.address, &mut attempts);
            if let Some(Err(error)) = primary.in_use.run_until_cancelled(publishing).await {
                attempts.failed(&primary, &error).await;
            }
        }
    }

    async fn publish_on(
        &self,
        server: &Address,
        attempts: &mut Attempts<'_>,
    ) -> Result<Infallible, CacheError> {
        let connection = self.dialler.dial(server).await?;
        loop {
            let message = std::mem::take(&mut *self.unsent());
            if message.is_empty() {
                if timeout(SILENCE, self.has_unsent.notified()).await.is_err() {
                    // A refusal is a sign of life too.
                    let _: Value = connection.send(&redis::cmd("PING")).await?;
                }
                continue;
            }
            let mut publish = redis::cmd("PUBLISH");
            publish.arg(&self.name).arg(message.text());
            // A connection that the server has closed fails only now, and the next may work.
            connection.ask::<()>(&publish).await.inspect_err(|_| self.unsent().merge(message))?;
            attempts.succeeded();
        }
    }

    async fn listen_on(
        &self,
        server: &Address,
        attempts: &mut Attempts<'_>,
        hear: Hear<'_>,
    ) -> Result<Infallible, CacheError> {
        let (mut commands, messages) = self.dialler.dial_to_subscribe(server).await?.split();
        self.dialler.in_time(server, commands.subscribe(&self.name)).await?;
        hear(Wake::Any);
        let mut messages = pin!(messages);
        loop {
            match timeout(SILENCE, messages.next()).await {
                Ok(Some(message)) => hear(message::read(message.get_payload_bytes())),
                Ok(None) => return Err(unavailable(format!("{server}: the subscription ended"))),
                Err(_) => _ = self.dialler.in_time(server, commands.ping::<Value>()).await?,
            }
            // Not on subscribing, or a server that then hangs up would be redialled without pause.
            attempts.succeeded();
        }
    }

    fn unsent(&self) -> MutexGuard<'_, Message> {
        self.unsent.lock()
    }
}
