//! What the API's routes work with.

use std::sync::Arc;

use serde_json::Value;
use tokio::sync::Semaphore;

use super::rules::Rules;
use crate::{access::Access, carves::Carves, http::body::Bodies, services::Services};

pub(super) struct Api {
    pub(super) services: Services,
    pub(super) carves: Carves,
    pub(super) access: Access,
    pub(super) rules: Rules,
    pub(super) bodies: Arc<Bodies>,
    /// Turns to make a page, whose size is not known, and so cannot be charged, until it is made.
    pub(super) reads: Semaphore,
    pub(super) document: Value,
}
