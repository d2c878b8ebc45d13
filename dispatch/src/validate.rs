//! Checks on arguments that several parts of the crate share.

use std::{fmt::Debug, ops::RangeInclusive, time::Duration};

use crate::{Error, ErrorKind, NodeId};

const DURATIONS: RangeInclusive<Duration> =
    Duration::from_millis(1)..=Duration::from_secs(365 * 24 * 60 * 60);

pub(crate) fn duration(kind: ErrorKind, name: &str, value: Duration) -> Result<(), Error> {
    if DURATIONS.contains(&value) {
        return Ok(());
    }
    Err(Error::new(kind, format!("{name} must be from 1 ms to 365 days, not {value:?}")))
}

pub(crate) fn range<T: PartialOrd + Debug>(
    kind: ErrorKind,
    name: &str,
    value: T,
    allowed: RangeInclusive<T>,
) -> Result<(), Error> {
    if allowed.contains(&value) {
        return Ok(());
    }
    let (min, max) = allowed.into_inner();
    Err(Error::new(kind, format!("{name} must be from {min:?} to {max:?}, not {value:?}")))
}

/// Text that must be stored exactly as it is given.
pub(crate) fn text(kind: ErrorKind, name: &str, text: &str, max_bytes: usize) -> Result<(), Error> {
    let fault = if text.trim().is_empty() {
        "is empty".to_owned()
    } else if text.len() > max_bytes {
        format!("is {} bytes long, and the limit is {max_bytes}", text.len())
    } else if text.contains('\0') {
        "contains a NUL character".to_owned()
    } else {
        return Ok(());
    };
    Err(Error::new(kind, format!("{name} {fault}")))
}

/// The nodes of a create or an add, in order and without duplicates.
pub(crate) fn targets(nodes: &[NodeId]) -> Result<Vec<NodeId>, Error> {
    if nodes.is_empty() {
        return Err(Error::new(ErrorKind::NoTargets, "the list of nodes is empty"));
    }
    let mut nodes = nodes.to_vec();
    nodes.sort_unstable();
    nodes.dedup();
    Ok(nodes)
}
