//! What this project's server needs of the registry. It is not part of the public API.

use super::{key, key::KeyHash, membership, names, nearest::nearest, platform, tags};
use crate::{
    Enrollment, Error, NodeId, NodeRegistry,
    sql::{database::Connection, statement::Statement},
};

/// Besides those that start with `localhost`, the folded host names that a node may be stored
/// under while it is shown under a better one.
pub const PLACEHOLDERS: &[&str] = &names::PLACEHOLDERS;

/// A node with fewer `rapid_enrollments` is not contested.
pub const CONTESTED_AFTER: u64 = super::node::CONTESTED_AFTER;

/// The form in which hosts, tags and platforms are compared.
pub fn fold(text: &str) -> String {
    super::fold(text)
}

/// The name in `details`, if `hostname` is a placeholder and that is not.
pub fn better_name(hostname: &str, details: &str) -> Option<String> {
    names::better_name(hostname, details)
}

/// Whether a folded value stands for this platform.
pub fn means_platform(value: &str) -> impl Fn(&str) -> bool {
    let others = platform::also_means(value);
    move |platform| platform == value || others.contains(&platform)
}

/// Which of these platforms was most likely meant by a folded value.
pub fn nearest_platform<'a>(value: &str, all: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    nearest(platform::family(value), all)
}

/// A tag as it is stored, or why it cannot be one.
pub fn tag(text: &str) -> Result<String, Error> {
    tags::checked(text)
}

/// Has an enrolment also give these tags, in its own commit. Each comes from [`tag`].
pub fn with_tags(enrollment: Enrollment, tags: Vec<String>) -> Enrollment {
    Enrollment { tags, ..enrollment }
}

/// The `key_revision` that a key was made at, if the registry has it in memory.
pub fn revision_of(registry: &NodeRegistry, key: &str) -> Option<i64> {
    let (node, hash) = key::parse(key)?;
    registry.0.keyring.revision_of(node, &hash)
}

/// A number that changes soon after any enrolment or removal, and costs no statement.
pub fn changes_seen(registry: &NodeRegistry) -> u64 {
    registry.0.keyring.changes_seen()
}

/// A key hash's part in `dispatch_key_state.digest`.
pub fn digest(key_hash: [u8; 32]) -> i64 {
    KeyHash(key_hash).digest()
}

/// Until the transaction ends, no node enrols or is removed.
pub async fn hold_membership(transaction: &mut Connection<'_>) -> Result<(), Error> {
    transaction.lock_key_state().await.map(drop)
}

/// Takes a removal's locks, removes the enrolled nodes whose `id` a statement then selects, and
/// returns them. The caller commits, and each registry ends their keys within `max_staleness`.
pub async fn remove_chosen(
    transaction: &mut Connection<'_>,
    choice: Statement,
) -> Result<Vec<NodeId>, Error> {
    membership::remove_chosen(transaction, choice).await
}
