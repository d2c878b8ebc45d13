//! Tagging nodes.

use super::{fold, node::no_such_node};
use crate::{Error, ErrorKind, NodeId, NodeRegistry, validate};

const MAX_TAG_BYTES: usize = 128;

enum Change {
    Give,
    Take,
}

/// A tag as it is stored.
pub(super) fn checked(tag: &str) -> Result<String, Error> {
    if tag.trim().contains(char::is_control) {
        return Err(Error::new(ErrorKind::InvalidInput, "the tag has a control character"));
    }
    let tag = fold(tag);
    validate::text(ErrorKind::InvalidInput, "the tag", &tag, MAX_TAG_BYTES).map(|()| tag)
}

impl NodeRegistry {
    /// Gives a node a tag, if it lacks it. Tags are trimmed and put in lower case.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](ErrorKind::InvalidInput) for a tag that is blank, is over 128 bytes or
    /// has a control character; [`NotFound`](ErrorKind::NotFound); or a database failure.
    pub async fn tag(&self, node: NodeId, tag: &str) -> Result<(), Error> {
        self.change_tag(Change::Give, node, tag).await
    }

    /// Takes a tag from a node, if it has it.
    ///
    /// # Errors
    ///
    /// Those of [`tag`](Self::tag).
    pub async fn untag(&self, node: NodeId, tag: &str) -> Result<(), Error> {
        self.change_tag(Change::Take, node, tag).await
    }

    async fn change_tag(&self, change: Change, node: NodeId, tag: &str) -> Result<(), Error> {
        let tag = checked(tag)?;
        let mut transaction = self.0.store.db.begin().await?;
        // The lock keeps a tag from landing on a node that is being removed.
        let enrolled = transaction.lock_enrolled_node(node).await?;
        match change {
            _ if !enrolled => {}
            Change::Give => transaction.insert_tag(node, &tag).await?,
            Change::Take => transaction.delete_tag(node, &tag).await?,
        }
        transaction.commit().await?;
        enrolled.then_some(()).ok_or_else(|| no_such_node(node))
    }
}
