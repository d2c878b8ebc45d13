//! What the cache asks of Redis. Each is one command for any number of nodes.
//!
//! Scripts go whole, with `EVAL`. They are short, and so no server ever has to have loaded them.

use std::{sync::Arc, time::Duration};

use dispatch_cache_core::{Lease, NodeId};
use redis::{Cmd, Value};

use crate::{
    connection::Connection,
    key::Prefix,
    near::{Reading, Validity},
};

// Each marker's milliseconds left.
const READ_SCRIPT: &str = "\
local found = redis.call('MGET', unpack(KEYS))
for i, key in ipairs(KEYS) do
  found[i] = found[i] == '1' and redis.call('PTTL', key)
end
return found";

const LEASE_SCRIPT: &str = "\
local replaced = redis.call('MGET', unpack(KEYS))
for i, key in ipairs(KEYS) do
  redis.call('SET', key, ARGV[2 * i - 1], 'PX', ARGV[2 * i])
  replaced[i] = replaced[i] == '1' and '1'
end
return replaced";

// Unlike GET, MGET does not fail on a key that someone has made a list or a hash.
const FILL_SCRIPT: &str = "\
local done = {}
for i, key in ipairs(KEYS) do
  done[i] = redis.call('MGET', key)[1] == ARGV[2 * i - 1] and '1'
  if done[i] then redis.call('SET', key, '1', 'PX', ARGV[2 * i]) end
end
return done";

/// What `PTTL` says of a key that never expires.
const NO_TTL: i64 = -1;

/// Whether one node's part of a reply is a marker, or a script's word for yes.
fn is_yes(reply: &Value) -> bool {
    matches!(reply, Value::BulkString(text) if text == b"1")
}

pub(crate) trait Request: Sized + Send + Sync + 'static {
    type Reply: Send + 'static;

    /// Whether it is a script even on a connection that is not tracked.
    const IS_SCRIPT: bool = false;

    fn node(&self) -> NodeId;

    fn command(prefix: &Prefix, requests: &[Self], to: &Connection) -> Cmd;

    /// What one node's part of the command's reply means.
    fn reply(part: &Value, from: &Connection) -> Self::Reply;
}

/// Asks whether a node has a marker.
pub(crate) struct Read(pub(crate) NodeId);

/// Asks a node's primary for any answer, and gives the validity of the connection that it came on.
pub(crate) struct Ping(pub(crate) NodeId);

/// Deletes a node's entry.
pub(crate) struct Delete(pub(crate) NodeId);

/// Replaces a node's entry with a lease, and says whether it was a marker.
pub(crate) struct TakeLease(pub(crate) Write);

/// Replaces a node's lease with a marker.
pub(crate) struct Fill(pub(crate) Write);

pub(crate) struct Write {
    node: NodeId,
    lease: Lease,
    ttl_millis: u64,
}

impl Write {
    /// Redis refuses an expiry time that overflows, which would fail the writes merged with it.
    const LONGEST_TTL: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

    /// `None` if the TTL is shorter than Redis can count, so that the entry is born expired.
    pub(crate) fn new(node: NodeId, lease: Lease, ttl: Duration) -> Option<Self> {
        // Redis keeps a key until the end of the millisecond in which it expires.
        let ttl_millis = (ttl.min(Self::LONGEST_TTL).as_millis() as u64).saturating_sub(1);
        (ttl_millis > 0).then_some(Self { node, lease, ttl_millis })
    }
}

impl Request for Read {
    type Reply = Reading;

    fn node(&self) -> NodeId {
        self.0
    }

    fn command(prefix: &Prefix, requests: &[Self], to: &Connection) -> Cmd {
        match to.validity() {
            Some(_) => script(READ_SCRIPT, prefix, requests),
            None => on_keys("MGET", prefix, requests),
        }
    }

    fn reply(part: &Value, from: &Connection) -> Reading {
        match (part, from.validity()) {
            (Value::Int(millis), Some(validity)) => {
                let time_left = match *millis {
                    NO_TTL => Duration::MAX,
                    // The server rounds up.
                    millis => Duration::from_millis((millis.max(1) - 1).cast_unsigned()),
                };
                Reading::Tracked { time_left, validity: Arc::clone(validity) }
            }
            _ if is_yes(part) => Reading::Untracked,
            _ => Reading::Miss,
        }
    }
}

impl Request for Ping {
    type Reply = Option<Arc<Validity>>;

    fn node(&self) -> NodeId {
        self.0
    }

    // Unlike `PING`, this is redirected by a Cluster server that is no longer the node's primary.
    fn command(prefix: &Prefix, requests: &[Self], _: &Connection) -> Cmd {
        on_keys("MGET", prefix, requests)
    }

    fn reply(_: &Value, from: &Connection) -> Self::Reply {
        from.validity().cloned()
    }
}

impl Request for Delete {
    type Reply = ();

    fn node(&self) -> NodeId {
        self.0
    }

    fn command(prefix: &Prefix, requests: &[Self], _: &Connection) -> Cmd {
        on_keys("DEL", prefix, requests)
    }

    fn reply(_: &Value, _: &Connection) {}
}

impl Request for TakeLease {
    type Reply = bool;

    const IS_SCRIPT: bool = true;

    fn node(&self) -> NodeId {
        self.0.node
    }

    fn command(prefix: &Prefix, requests: &[Self], _: &Connection) -> Cmd {
        writing_script(LEASE_SCRIPT, prefix, requests, |request| &request.0)
    }

    fn reply(part: &Value, _: &Connection) -> bool {
        is_yes(part)
    }
}

impl Request for Fill {
    type Reply = bool;

    const IS_SCRIPT: bool = true;

    fn node(&self) -> NodeId {
        self.0.node
    }

    fn command(prefix: &Prefix, requests: &[Self], _: &Connection) -> Cmd {
        writing_script(FILL_SCRIPT, prefix, requests, |request| &request.0)
    }

    fn reply(part: &Value, _: &Connection) -> bool {
        is_yes(part)
    }
}

fn on_keys(name: &str, prefix: &Prefix, requests: &[impl Request]) -> Cmd {
    let count = requests.len();
    let mut command = Cmd::with_capacity(1 + count, name.len() + count * prefix.longest_key());
    command.arg(name);
    add_keys(&mut command, prefix, requests);
    command
}

fn script(text: &str, prefix: &Prefix, requests: &[impl Request]) -> Cmd {
    let mut command = redis::cmd("EVAL");
    command.arg(text).arg(requests.len());
    add_keys(&mut command, prefix, requests);
    command
}

fn writing_script<R: Request>(
    text: &str,
    prefix: &Prefix,
    requests: &[R],
    write: fn(&R) -> &Write,
) -> Cmd {
    let mut command = script(text, prefix, requests);
    for write in requests.iter().map(write) {
        command.arg(format!("lease:{:032x}", u128::from(write.lease))).arg(write.ttl_millis);
    }
    command
}

fn add_keys(command: &mut Cmd, prefix: &Prefix, requests: &[impl Request]) {
    for request in requests {
        command.arg(prefix.key(request.node()));
    }
}
