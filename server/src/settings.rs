//! The flags that several commands take, and what they open.

pub(crate) mod backend;
pub(crate) mod database;
pub(crate) mod duration;
