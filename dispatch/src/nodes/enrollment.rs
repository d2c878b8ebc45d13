use std::fmt;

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
}

impl Enrollment {
    const MAX_DETAILS_BYTES: usize = 256 << 10;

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
    pub fn details(mut self, json: impl Into<String>) -> Self {
        self.details = json.into();
        self
    }

    /// Tags to give the node, besides any that it has. They are part of the enrolment's commit, so
    /// nothing sees the node without them. Each must pass [`normalize_tag`](crate::normalize_tag).
    pub fn tags(mut self, tags: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.tags.extend(tags.into_iter().map(Into::into));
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
