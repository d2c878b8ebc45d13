//! `/api/v1/audit`.

mod subjects;

use axum::Json;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{paging::Paging, refusals::Parameters, rules::Rules, state::Api};
use crate::{
    access::{CHANGE_SECRET, Filter, REMOVE_UNSEEN},
    http::reply::Refusal,
    wire::{List, access::AuditEntry},
};

// Serde cannot both flatten `Paging` in and refuse a misspelt filter.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AuditFilter {
    token_name: Option<String>,
    action: Option<String>,
    after: Option<String>,
    limit: Option<usize>,
}

/// Lists the audit trail, newest first. A page ends early after 8 MiB. A team sees the entries of
/// tokens that reach no further than it does.
#[utoipa::path(get, path = "/api/v1/audit", tag = "access",
    params(
        ("token_name" = Option<String>, Query, description = "Only the entries of this token"),
        ("action" = Option<String>, Query, description = "Only those with this `operationId`"),
        Paging,
    ),
    responses((status = 200, description = "A page of entries", body = List<AuditEntry>)),
)]
pub(super) async fn list_audit(
    api: Api,
    Parameters(AuditFilter { token_name, action, after, limit }): Parameters<AuditFilter>,
) -> Result<Json<List<AuditEntry>>, Refusal> {
    let range = Paging { after, limit }.by_number()?;
    let [token_name, action] =
        [token_name, action].map(|text| text.map(|text| text.trim().to_ascii_lowercase()));
    let filter =
        Filter { token_name: token_name.as_deref(), action: action.as_deref(), scope: &api.scope };
    if filter.token_name.is_some_and(|name| name.is_empty() || name.contains(char::is_control)) {
        return Err(Refusal::bad_request("token_name is blank, or holds a control character"));
    }
    // A misspelt action would read as proof that nobody did it.
    let actions = actions(api.rules());
    if filter.action.is_some_and(|action| !actions.contains(&action)) {
        return Err(Refusal::bad_request(format!("action must be one of {}", actions.join(", "))));
    }
    let (mut items, next) = api.access.trail.page(range.after, &filter, range.limit).await?;
    subjects::fill_in(&api, &mut items).await?;
    Ok(Json(List { items, next: next.map(|id| id.to_string()), unmatched: Vec::new() }))
}

/// Gives the `action` parameter its values, which only the finished document can tell.
pub(super) fn list_actions_in(document: &mut Value, rules: &Rules) {
    let parameters = document["paths"]["/api/v1/audit"]["get"]["parameters"].as_array_mut();
    for parameter in parameters.into_iter().flatten().filter(|it| it["name"] == "action") {
        parameter["schema"] = json!({"type": "string", "enum": actions(rules)});
    }
}

fn actions(rules: &Rules) -> Vec<&str> {
    let mut actions: Vec<_> = rules.actions().chain([REMOVE_UNSEEN, CHANGE_SECRET]).collect();
    actions.sort_unstable();
    actions
}
