//! What every route is served with: connections, TLS, request bodies and replies.

pub(crate) mod body;
pub(crate) mod browser;
pub(crate) mod buffer;
pub(crate) mod connections;
pub(crate) mod json;
pub(crate) mod lane;
pub(crate) mod parking;
pub(crate) mod peer;
mod places;
pub(crate) mod reply;
mod sending;
mod socket;
pub(crate) mod tls;
pub(crate) mod turned_away;
