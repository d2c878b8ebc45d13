//! What the API's routes work with.

use std::sync::Arc;

use serde_json::Value;

use super::{rules::Rules, turns::Turns};
use crate::{access::Access, carves::Carves, http::body::Bodies, services::Services};

pub(super) struct Api {
    pub(super) services: Services,
    pub(super) carves: Carves,
    pub(super) access: Access,
    pub(super) rules: Rules,
    pub(super) bodies: Arc<Bodies>,
    pub(super) turns: Turns,
    pub(super) document: Value,
}
