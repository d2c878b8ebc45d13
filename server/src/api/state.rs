//! What the API's routes work with.

use std::sync::Arc;

use serde_json::Value;
use tokio::sync::Semaphore;

use crate::{
    carves::Carves,
    http::body::Bodies,
    shared::{accepted::Accepted, services::Services},
};

pub(super) struct Api {
    pub(super) services: Services,
    pub(super) carves: Carves,
    pub(super) tokens: Accepted,
    pub(super) bodies: Arc<Bodies>,
    /// Turns to make a page, whose size is not known, and so cannot be charged, until it is made.
    pub(super) reads: Semaphore,
    pub(super) document: Value,
}
