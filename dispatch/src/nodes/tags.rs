//! Tagging nodes.

use super::{fold, node::no_such_node};
use crate::{Error, ErrorKind, NodeId, NodeRegistry, sql::statement::sql, validate};

const MAX_TAG_BYTES: usize = 128;

impl NodeRegistry {
    /// Gives a node a tag, if it lacks it. Tags are trimmed and put in lower case.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](ErrorKind::InvalidInput) for a tag that is blank, is over 128 bytes or
    /// has a control character; [`NotFound`](ErrorKind::NotFound); or a database failure.
    pub async fn tag(&self, node: NodeId, tag: &str) -> Result<(), Error> {
        let insert =
            "INSERT INTO dispatch_tags (node_id, tag) VALUES ($1, $2) ON CONFLICT DO NOTHING";
        self.change_tag(insert, node, tag).await
    }

    /// Takes a tag from a node, if it has it.
    ///
    /// # Errors
    ///
    /// Those of [`tag`](Self::tag).
    pub async fn untag(&self, node: NodeId, tag: &str) -> Result<(), Error> {
        self.change_tag("DELETE FROM dispatch_tags WHERE node_id = $1 AND tag = $2", node, tag)
            .await
    }

    async fn change_tag(&self, change: &'static str, node: NodeId, tag: &str) -> Result<(), Error> {
        if tag.trim().contains(char::is_control) {
            return Err(Error::new(ErrorKind::InvalidInput, "the tag has a control character"));
        }
        let tag = fold(tag);
        validate::text(ErrorKind::InvalidInput, "the tag", &tag, MAX_TAG_BYTES)?;

        let mut transaction = self.0.store.db.begin().await?;
        // The lock keeps a tag from landing on a node that is being removed.
        let lock = "SELECT id FROM dispatch_nodes WHERE id = $1 AND removed_at IS NULL {lock}";
        let enrolled = transaction.first(sql!(lock, node)).await?.is_some();
        if enrolled {
            transaction.execute(sql!(change, node, tag.as_str())).await?;
        }
        transaction.commit().await?;
        enrolled.then_some(()).ok_or_else(|| no_such_node(node))
    }
}
