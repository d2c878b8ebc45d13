//! What the server adds to the library's registry: search, tags in bulk, and sparing nodes that wake.

mod at_risk;
mod directory;
pub(crate) mod search;
pub(crate) mod tags;

pub(crate) use at_risk::AtRisk;
pub(crate) use directory::Directory;
