use std::{collections::BTreeSet, fmt};

use crate::{
    Error, ErrorKind, NodeId,
    names::{MAX_NAME_BYTES, fold, storable},
    outcome::AnyObject,
    validate,
};

/// What a node says of itself when it enrols.
///
/// Each name may have up to 1,024 bytes. A NUL in one is stored as U+FFFD.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Enrollment {
    pub(super) host_identifier: String,
    pub(super) hostname: String,
    pub(super) platform: String,
    pub(super) details: String,
    pub(super) tags: Vec<String>,
    pub(super) secret_id: i64,
    pub(super) others: BTreeSet<String>,
    pub(super) guarded: BTreeSet<String>,
}

impl Enrollment {
    pub(super) const MAX_DETAILS_BYTES: usize = 256 << 10;

    /// The identifier is what makes a later enrolment the same node. It must not be blank.
    ///
    /// A UUID is the same in any letter case. Any other identifier must match exactly.
    pub fn new(host_identifier: impl AsRef<str>) -> Self {
        Self {
            host_identifier: storable(host_identifier.as_ref()),
            hostname: String::new(),
            platform: String::new(),
            details: "{}".to_owned(),
            tags: Vec::new(),
            secret_id: 0,
            others: BTreeSet::new(),
            guarded: BTreeSet::new(),
        }
    }

    /// The host's name, which need not be unique.
    ///
    /// If it is blank, `localhost` or the like, and the [details](Self::details) are osquery's,
    /// their `system_info.computer_name` takes its place.
    pub fn hostname(mut self, hostname: impl AsRef<str>) -> Self {
        self.hostname = storable(hostname.as_ref());
        self
    }

    /// The kind of system, such as `linux`. It is stored trimmed and in lower case.
    pub fn platform(mut self, platform: impl AsRef<str>) -> Self {
        self.platform = fold(platform.as_ref());
        self
    }

    /// Anything else, as the text of a JSON object of up to 256 KiB. It is kept exactly.
    ///
    /// If it has osquery's `system_info`, the node is also [found](crate::Target::hosts) by its
    /// `computer_name`, `hardware_serial` and `uuid`.
    pub fn details(mut self, json: impl Into<String>) -> Self {
        self.details = json.into();
        self
    }

    /// The tags of the secret that the node enrols with. They take the place of those from its last
    /// enrolment, in the same commit. Each must pass [`normalize_tag`](crate::normalize_tag).
    pub fn tags(mut self, tags: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.tags.extend(tags.into_iter().map(Into::into));
        self
    }

    /// Tags that open something, such as a config. The node loses these too, however it got them,
    /// unless it enrols with the [same secret](Self::secret_id) as last time, or with one that
    /// gives the same [`tags`](Self::tags). Two that give none are not alike.
    pub fn guarded_tags(mut self, tags: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.guarded.extend(tags.into_iter().map(|tag| fold(tag.as_ref())));
        self
    }

    /// The tags that your other secrets give. They are [guarded](Self::guarded_tags) too, and tell
    /// which secret a node had if 0.2 or earlier enrolled it.
    pub fn tags_of_other_secrets(
        mut self,
        tags: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Self {
        self.others.extend(tags.into_iter().map(|tag| fold(tag.as_ref())));
        self
    }

    /// A number that tells the secret from your others, even if their tags are changed or are
    /// none. It is stored. Without it, secrets are told apart by their tags alone.
    pub fn secret_id(mut self, id: u32) -> Self {
        self.secret_id = i64::from(id) + 1;
        self
    }

    pub(super) fn validate(&self) -> Result<(), Error> {
        let kind = ErrorKind::InvalidInput;
        validate::text(kind, "host_identifier", &self.host_identifier, MAX_NAME_BYTES)?;
        validate::range(kind, "the bytes in hostname", self.hostname.len(), 0..=MAX_NAME_BYTES)?;
        validate::range(kind, "the bytes in platform", self.platform.len(), 0..=MAX_NAME_BYTES)?;
        validate::text(kind, "the details' JSON", &self.details, Self::MAX_DETAILS_BYTES)?;
        let malformed = |_| Error::new(kind, "the details are not a JSON object");
        serde_json::from_str::<AnyObject>(&self.details).map(drop).map_err(malformed)
    }
}

/// A committed enrolment. `Debug` leaves the key out.
#[derive(Clone)]
pub struct Enrolled {
    pub(super) node: NodeId,
    pub(super) key: String,
}

impl Enrolled {
    /// The node's id, which it keeps when it enrols again.
    pub fn node(&self) -> NodeId {
        self.node
    }

    /// The secret to hand to the node. Only its hash is stored.
    pub fn key(&self) -> &str {
        &self.key
    }
}

impl fmt::Debug for Enrolled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Enrolled").field("node", &self.node).finish_non_exhaustive()
    }
}
