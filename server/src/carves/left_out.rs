//! The matches of a carve that a node did not send.

use serde::{Deserialize, Serialize};

use crate::wire::carves::LeftOut;

/// Of the names and causes that are kept for one node.
const MOST_BYTES: usize = 16 << 10;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Omissions {
    /// The first of them.
    pub(crate) named: Vec<LeftOut>,
    pub(crate) count: u64,
}

impl Omissions {
    pub(super) fn add(&mut self, path: &str, cause: &str) {
        self.count = self.count.saturating_add(1);
        let taken: usize = self.named.iter().map(|it| it.path.len() + it.cause.len()).sum();
        if taken + path.len() + cause.len() <= MOST_BYTES {
            self.named.push(LeftOut { path: path.to_owned(), cause: cause.to_owned() });
        }
    }

    /// As it is stored, which is as nothing if there are none.
    pub(super) fn to_text(&self) -> String {
        match self.count {
            0 => String::new(),
            _ => serde_json::to_string(self).expect("omissions are plain data"),
        }
    }

    pub(super) fn from_text(text: &str) -> serde_json::Result<Self> {
        if text.is_empty() { Ok(Self::default()) } else { serde_json::from_str(text) }
    }
}
