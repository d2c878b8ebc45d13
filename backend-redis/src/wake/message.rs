//! What is published: node ids with spaces between them, or `*` for any node.
//!
//! Instances of different versions share a channel, so whatever else arrives is taken for `*`.

use dispatch_cache_core::{NodeId, Wake};

/// Keeps a message near 100 KB at most. Redis drops a listener that is a few megabytes behind.
const MOST_NODES: usize = 5_000;

pub(super) enum Message {
    Nodes(Vec<NodeId>),
    Any,
}

impl Default for Message {
    fn default() -> Self {
        Self::Nodes(Vec::new())
    }
}

impl Message {
    pub(super) fn add(&mut self, more: &[NodeId]) {
        match self {
            Self::Nodes(nodes) if nodes.len() + more.len() <= MOST_NODES => nodes.extend(more),
            _ => *self = Self::Any,
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        match other {
            Self::Nodes(nodes) => self.add(&nodes),
            Self::Any => *self = Self::Any,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        matches!(self, Self::Nodes(nodes) if nodes.is_empty())
    }

    pub(super) fn text(&self) -> String {
        match self {
            Self::Nodes(nodes) => nodes.iter().map(NodeId::to_string).collect::<Vec<_>>().join(" "),
            Self::Any => "*".to_owned(),
        }
    }
}

pub(super) fn read(payload: &[u8]) -> Wake {
    let text = String::from_utf8_lossy(payload);
    text.split(' ').map(str::parse).collect::<Result<_, _>>().map_or(Wake::Any, Wake::Nodes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_nodes_are_named_and_anything_else_means_any() {
        let nodes = [i64::MIN, 0, 7].map(NodeId::new);
        let mut message = Message::default();
        message.add(&nodes[..1]);
        message.merge(Message::Nodes(nodes[1..].to_vec()));
        assert_eq!(message.text(), "-9223372036854775808 0 7");
        assert_eq!(read(message.text().as_bytes()), Wake::Nodes(nodes.to_vec()));

        message.add(&[nodes[0]; MOST_NODES - 2]);
        message.add(&nodes);
        assert_eq!(message.text(), "*");
        for payload in [&b"*"[..], b"", b"7 v2", b"\xff"] {
            assert_eq!(read(payload), Wake::Any);
        }
    }
}
