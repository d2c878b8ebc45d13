//! Who may use each route, and what the audit trail records of it. A route that is not in
//! [`RULES`] is closed to every role.

use std::{collections::HashMap, sync::Arc};

use Audit::{Always, IfPossible, Once, Refusals};
use axum::http::Method;
use serde_json::Value;

use crate::{
    http::json::members,
    wire::access::Role::{self, Admin, Read, Run},
};

/// Each route under `/api/v1`, and the lowest role that may use it.
const RULES: &[(&str, Role, Audit)] = &[
    ("GET /openapi.json", Read, Refusals),
    ("GET /whoami", Read, Refusals),
    ("GET /stats", Read, Refusals),
    // Queries. SQL that could carve needs `admin`, which `queries::permit` sees to.
    ("POST /queries", Run, Always),
    ("GET /queries", Read, Refusals),
    ("GET /queries/{id}", Read, Refusals),
    ("GET /queries/{id}/results", Read, Once),
    ("GET /queries/{id}/pending", Read, Refusals),
    ("GET /queries/{id}/counts", Read, Once),
    ("GET /queries/{id}/counts/nodes", Read, Once),
    ("POST /queries/{id}/cancel", Run, Always),
    ("POST /queries/{id}/rerun", Run, Always),
    ("POST /targets", Read, Refusals),
    // Nodes. A config may hold passwords and keys.
    ("GET /nodes", Read, Refusals),
    ("GET /nodes/{id}/queries", Read, Refusals),
    ("GET /nodes/{id}", Read, Refusals),
    ("GET /nodes/{id}/config", Admin, Once),
    ("DELETE /nodes/{id}", Admin, Always),
    ("PUT /nodes/{id}/tags/{tag}", Admin, Always),
    ("DELETE /nodes/{id}/tags/{tag}", Admin, Always),
    ("GET /platforms", Read, Refusals),
    ("GET /tags", Read, Refusals),
    ("POST /tags", Admin, Always),
    // Carves.
    ("POST /carves", Admin, Always),
    ("GET /carves", Admin, Refusals),
    ("GET /carves/{id}", Admin, Refusals),
    ("POST /carves/{id}/cancel", Admin, Always),
    ("DELETE /carves/{id}", Admin, Always),
    ("GET /carves/{id}/nodes", Admin, Refusals),
    ("GET /carves/{id}/nodes/{node_id}/archive", Admin, Always),
    // Access.
    ("POST /tokens", Admin, Always),
    ("GET /tokens", Admin, Refusals),
    ("DELETE /tokens/{name}", Admin, IfPossible),
    ("GET /audit", Admin, Refusals),
];

/// Which of a route's requests get an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Audit {
    /// Every one, before its handler runs.
    Always,
    /// The same, but the handler runs even if no entry can be stored.
    IfPossible,
    /// The first that succeeds, of a token's pages and polls of one thing; and the refusals.
    Once,
    /// Those whose role is too low.
    Refusals,
}

impl Audit {
    pub(super) fn is_recorded_first(self) -> bool {
        matches!(self, Always | IfPossible)
    }
}

pub(super) struct Rule {
    pub(super) role: Role,
    pub(super) audit: Audit,
    /// What its entries call it.
    pub(super) action: String,
    /// The fields of its body, if it takes one.
    pub(super) fields: Option<Vec<String>>,
}

/// By method and path.
pub(super) struct Rules(HashMap<String, Arc<Rule>>);

impl Rules {
    /// Joins the table to the OpenAPI document, which then states each route's rule.
    pub(super) fn stated_in(document: &mut Value) -> Self {
        let mut rules = HashMap::new();
        let components = document["components"].clone();
        for (path, operations) in members(&mut document["paths"]) {
            for (method, operation) in members(operations) {
                let route = route(method, path);
                let Some(&(_, role, audit)) = RULES.iter().find(|rule| rule.0 == route) else {
                    continue;
                };
                operation["x-role"] = role.to_string().into();
                operation["x-audited"] = (audit != Refusals).into();
                if role > Read || audit == Once {
                    let mut refusal = operation["responses"]["401"].clone();
                    refusal["description"] = "The token's role or team does not allow it".into();
                    operation["responses"]["403"] = refusal;
                }
                let action = operation["operationId"].as_str().unwrap_or(&route).to_owned();
                let fields = operation.get("requestBody").map(|body| fields(body, &components));
                rules.insert(route, Arc::new(Rule { role, audit, action, fields }));
            }
        }
        Self(rules)
    }

    /// `path` is the router's pattern.
    pub(super) fn of(&self, method: &Method, path: &str) -> Option<Arc<Rule>> {
        // The router gives HEAD to the handler of GET.
        let method = if method == Method::HEAD { "GET" } else { method.as_str() };
        self.0.get(&route(method, path)).cloned()
    }

    pub(super) fn actions(&self) -> impl Iterator<Item = &str> {
        self.0.values().map(|rule| &*rule.action)
    }
}

fn route(method: &str, path: &str) -> String {
    format!("{} {}", method.to_uppercase(), path.strip_prefix("/api/v1").unwrap_or(path))
}

fn fields(body: &Value, components: &Value) -> Vec<String> {
    let mut schema = &body["content"]["application/json"]["schema"];
    // A body that may be left out is one of null and its type.
    if let Some(choices) = schema["oneOf"].as_array() {
        schema = choices.iter().find(|choice| choice.get("$ref").is_some()).unwrap_or(schema);
    }
    if let Some(name) = schema["$ref"].as_str().and_then(|path| path.rsplit('/').next()) {
        schema = &components["schemas"][name];
    }
    let fields = schema["properties"].as_object().expect("a body's schema lists its fields");
    fields.keys().cloned().collect()
}
