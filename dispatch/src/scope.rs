//! The part of a fleet that one team may see and reach.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    Error, ErrorKind,
    names::fold,
    tables::{Argument, FromColumn, Row},
    validate,
};

/// Every node, or only those that have one of some tags.
///
/// [`SqlStore::within`](crate::SqlStore::within) and `NodeRegistry::within` give handles that are
/// held to one. A node is in it while it has such a tag, and stays if it is removed with one.
///
/// ```
/// use dispatch_queries::Scope;
///
/// let shops = Scope::tags(["tills", "kiosks"])?;
/// assert!(shops.includes(&Scope::tags(["Tills"])?));
/// assert!(!shops.includes(&Scope::all()));
/// # Ok::<(), dispatch_queries::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Scope(Option<Arc<[String]>>);

impl Scope {
    const MAX_TAGS: usize = 1_000;

    /// Every node.
    pub const fn all() -> Self {
        Self(None)
    }

    /// The nodes that have one of these tags. Letter case and spaces around a tag do not matter.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](ErrorKind::InvalidInput) for a blank tag, over 1,000, or none: an empty list
    /// must not come to mean every node.
    pub fn tags(tags: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, Error> {
        let tags: BTreeSet<_> = tags.into_iter().map(|tag| fold(tag.as_ref())).collect();
        let kind = ErrorKind::InvalidInput;
        validate::range(kind, "the number of tags", tags.len(), 1..=Self::MAX_TAGS)?;
        if tags.contains("") {
            return Err(Error::new(kind, "the list of tags has a blank value"));
        }
        Ok(Self(Some(tags.into_iter().collect())))
    }

    /// Its tags, sorted. `None` if it is every node.
    pub fn tag_list(&self) -> Option<&[String]> {
        self.0.as_deref()
    }

    /// Whether it is every node.
    pub fn is_all(&self) -> bool {
        self.0.is_none()
    }

    /// Whether each node of the other must be in this one, however the nodes are tagged.
    pub fn includes(&self, other: &Self) -> bool {
        match (self.tag_list(), other.tag_list()) {
            (None, _) => true,
            (Some(_), None) => false,
            (Some(own), Some(others)) => others.iter().all(|tag| own.binary_search(tag).is_ok()),
        }
    }
}

/// A JSON array of its tags, or NULL for every node.
impl From<&Scope> for Argument {
    fn from(scope: &Scope) -> Self {
        let json = scope.tag_list().map(|tags| serde_json::Value::from(tags).to_string());
        json.as_deref().into()
    }
}

/// NULL is a value here: every node.
impl FromColumn for Scope {
    fn from_column(row: &Row, column: &str) -> Result<Option<Self>, Error> {
        let Some(json) = row.optional::<String>(column)? else { return Ok(Some(Self::all())) };
        let tags: Vec<String> = serde_json::from_str(&json).map_err(Error::database)?;
        Self::tags(tags).map(Some).map_err(Error::database)
    }
}
