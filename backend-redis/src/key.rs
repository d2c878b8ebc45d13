use std::{fmt, io::Write, sync::Arc};

use dispatch_cache_core::{CacheError, NodeId};
use redis::{RedisWrite, ToRedisArgs};

use crate::error::misconfigured;

const LONGEST_PREFIX: usize = 256;
/// The colon, and `i64::MIN` in decimal.
const LONGEST_SUFFIX: usize = 21;

/// What every key of one cache starts with.
#[derive(Clone, Debug)]
pub(crate) struct Prefix(Arc<str>);

impl Prefix {
    pub(crate) fn new(text: &str) -> Result<Self, CacheError> {
        if text.trim().is_empty() {
            return Err(misconfigured("the key prefix is blank"));
        }
        if text.len() > LONGEST_PREFIX {
            return Err(misconfigured(format!("the key prefix is over {LONGEST_PREFIX} bytes")));
        }
        Ok(Self(text.into()))
    }

    pub(crate) fn key(&self, node: NodeId) -> Key<'_> {
        Key { prefix: &self.0, node }
    }

    /// The node that a key belongs to, if any.
    pub(crate) fn node_of(&self, key: &[u8]) -> Option<NodeId> {
        let id = key.strip_prefix(self.0.as_bytes())?.strip_prefix(b":")?;
        str::from_utf8(id).ok()?.parse().ok()
    }

    /// All of a key that comes before the node's id.
    pub(crate) fn stem(&self) -> String {
        format!("{}:", self.0)
    }

    /// Two keys that belong to no node and are never stored. They are in different slots, unless
    /// the prefix has a hash tag.
    pub(crate) fn unused_keys(&self) -> [String; 2] {
        ["probe-a", "probe-b"].map(|name| format!("{}:{name}", self.0))
    }

    /// Channels, unlike keys, are shared by all of a server's databases.
    pub(crate) fn wake_channel(&self, database: u32) -> String {
        format!("{}:wake:{database}", self.0)
    }

    pub(crate) fn longest_key(&self) -> usize {
        self.0.len() + LONGEST_SUFFIX
    }
}

/// One node's key, which is written straight into a command.
pub(crate) struct Key<'a> {
    prefix: &'a str,
    node: NodeId,
}

impl fmt::Display for Key<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.prefix, self.node)
    }
}

impl ToRedisArgs for Key<'_> {
    fn write_redis_args<W: RedisWrite + ?Sized>(&self, out: &mut W) {
        // As `Display` has it, without the cost of formatting on every hit.
        let mut key = out.writer_for_next_arg();
        let mut digits = itoa::Buffer::new();
        for part in [self.prefix, ":", digits.format(self.node.get())] {
            key.write_all(part.as_bytes()).expect("a command is in memory");
        }
    }
}
