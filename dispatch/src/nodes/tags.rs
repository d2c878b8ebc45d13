//! Tagging nodes, and counting their tags.

use std::collections::{BTreeMap, BTreeSet};

use super::node::no_such_node;
use crate::{
    Error, ErrorKind, NodeId, NodeRegistry,
    names::{fold, storable},
    sql::database::Purpose,
    validate,
};

const MAX_TAG_BYTES: usize = 128;

/// A tag as it is stored: trimmed, and in lower case.
///
/// ```
/// assert_eq!(dispatch_queries::normalize_tag(" Web ")?, "web");
/// assert!(dispatch_queries::normalize_tag("two\nlines").is_err());
/// # Ok::<(), dispatch_queries::Error>(())
/// ```
///
/// # Errors
///
/// [`InvalidInput`](ErrorKind::InvalidInput) if it is blank, is over 128 bytes or has a control
/// character.
pub fn normalize_tag(tag: &str) -> Result<String, Error> {
    if tag.trim().contains(char::is_control) {
        return Err(Error::new(ErrorKind::InvalidInput, "the tag has a control character"));
    }
    let tag = fold(tag);
    validate::text(ErrorKind::InvalidInput, "the tag", &tag, MAX_TAG_BYTES)?;
    Ok(tag)
}

pub(super) fn normalize_tags(tags: &[impl AsRef<str>]) -> Result<BTreeSet<String>, Error> {
    tags.iter().map(|tag| normalize_tag(tag.as_ref())).collect()
}

/// What [`NodeRegistry::retag`] changed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Retagged {
    added: BTreeMap<String, u64>,
    removed: BTreeMap<String, u64>,
}

impl Retagged {
    /// Each tag that was to be added, with how many of the nodes lacked it.
    pub fn added(&self) -> &BTreeMap<String, u64> {
        &self.added
    }

    /// Each tag that was to be removed, with how many of the nodes had it.
    pub fn removed(&self) -> &BTreeMap<String, u64> {
        &self.removed
    }
}

enum Change {
    Give,
    Take,
}

impl NodeRegistry {
    /// Gives a node a tag, if it lacks it. Tags are trimmed and put in lower case.
    ///
    /// # Errors
    ///
    /// Those of [`normalize_tag`], [`NotFound`](ErrorKind::NotFound), or a database failure.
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

    /// Adds some tags to many nodes and removes others, in one commit. A node that is not enrolled
    /// is passed over. Enrolments wait until it ends.
    ///
    /// # Errors
    ///
    /// Those of [`normalize_tag`], [`InvalidInput`](ErrorKind::InvalidInput) for a tag that is in
    /// both lists, or a database failure. It is safe to call again.
    pub async fn retag(
        &self,
        nodes: &[NodeId],
        add: &[&str],
        remove: &[&str],
    ) -> Result<Retagged, Error> {
        let add = normalize_tags(add)?;
        let remove = normalize_tags(remove)?;
        if let Some(tag) = add.intersection(&remove).next() {
            let cause = format!("the tag {tag:?} is both to be added and to be removed");
            return Err(Error::new(ErrorKind::InvalidInput, cause));
        }

        let mut transaction = self.0.store.db.begin().await?;
        transaction.lock_key_state().await?;
        let members = transaction.members_among(self.scope(), nodes.iter().copied()).await?;
        let nodes: Vec<_> = nodes.iter().copied().filter(|&node| members.has(node)).collect();
        let mut retagged = Retagged::default();
        for tag in add {
            let changed = transaction.give_tag(&nodes, &tag).await?;
            retagged.added.insert(tag, changed as u64);
        }
        for tag in remove {
            let changed = transaction.take_tag(&nodes, &tag).await?;
            retagged.removed.insert(tag, changed as u64);
        }
        transaction.commit().await?;
        Ok(retagged)
    }

    /// The first `limit` of the tags that come after `after`, each with how many nodes have it.
    ///
    /// They are in the database's alphabetical order. Start with `""`, and go on from the last.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub async fn tag_counts(&self, after: &str, limit: usize) -> Result<Vec<(String, u64)>, Error> {
        let mut connection = self.0.store.db.connection(Purpose::Read).await?;
        let after = storable(after);
        match self.scope().tag_list() {
            Some(tags) => connection.tag_counts_in_scope(tags, &after, limit).await,
            None => connection.tag_counts(&after, limit).await,
        }
    }

    async fn change_tag(&self, change: Change, node: NodeId, tag: &str) -> Result<(), Error> {
        let tag = normalize_tag(tag)?;
        let mut transaction = self.0.store.db.begin().await?;
        transaction.lock_key_state().await?;
        let key = transaction.keys_of(&[node]).await?.pop();
        let members = transaction.members_among(self.scope(), [node]).await?;
        if key.is_none_or(|key| key.hash.is_none()) || !members.has(node) {
            transaction.commit().await?;
            return Err(no_such_node(node));
        }
        match change {
            Change::Give => transaction.give_tag(&[node], &tag).await?,
            Change::Take => transaction.take_tag(&[node], &tag).await?,
        };
        transaction.commit().await
    }
}
