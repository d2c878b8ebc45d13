//! Running a query again, as a new one for all or some of the same nodes.

use axum::{Extension, Json, body::Body, http::StatusCode};
use dispatch_queries::{Error, ErrorKind, QueryId, QueryState, QueryTarget, TargetState};

use super::{
    creating::{self, Draft, Reply},
    describe::Choice,
    idempotency::KeyHeader,
    queries::{new_query, permit, with_record},
    refusals::InPath,
    state::Api,
    targets::expect_nodes,
};
use crate::{
    access::Caller,
    http::{json, reply::Refusal},
    limits, osquery_sql,
    output::counted,
    wire::{CreatedQuery, Doubts, Failure, RerunQuery, TargetProblem, access::tag_list},
};

/// Creates a query with the SQL of an earlier one, for those of its targets that are not removed.
#[utoipa::path(post, path = "/api/v1/queries/{id}/rerun", tag = "queries",
    params(("id" = String, Path, format = "uuid"), KeyHeader),
    request_body = RerunQuery,
    responses(
        (status = 201, description = "The new query", body = CreatedQuery),
        (status = 409, description = "The count is not `expect_nodes`", body = Failure),
        (status = 422, description = "No node is left, it is a carve, or the key is taken", body = Failure),
    ),
)]
pub(super) async fn rerun_query(
    api: Api,
    Extension(caller): Extension<Caller>,
    InPath(id): InPath<String>,
    key: KeyHeader,
    body: Body,
) -> Result<Reply, Refusal> {
    let id: QueryId = id.parse()?;
    let mut receiving = api.bodies.receive(body);
    let body = receiving.whole(limits::API_BYTES).await?;
    let mut request = RerunQuery::default();
    if !body.trim_ascii().is_empty() {
        let parsed = Json::from_bytes(json::object(&body)?);
        Json(request) = parsed.map_err(|why| Refusal::bad_request(why.body_text()))?;
    }
    if request.on.as_ref().is_some_and(Vec::is_empty) {
        return Err(Refusal::bad_request("\"on\" is empty: leave it out to ask every target"));
    }
    // A retry is the same request, whatever the count has become.
    let key = key.naming(&(id.to_string(), RerunQuery { expect_nodes: None, ..request.clone() }));
    creating::create(&api, &caller, key, draft(&api, &caller, id, &request)).await
}

async fn draft(
    api: &Api,
    caller: &Caller,
    id: QueryId,
    request: &RerunQuery,
) -> Result<Draft, Refusal> {
    let first = api.store.status(id).await?;
    permit(caller, first.sql())?;
    // Its nodes would pack their files, and then have no carve to upload them to.
    if osquery_sql::way_to_carve(first.sql()).is_some() && api.carves.get(id).await.is_ok() {
        let cause = format!("query {id} belongs to a carve: create another carve instead");
        return Err(Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, cause));
    }
    let lifetime = first.expires_at().duration_since(first.created_at()).unwrap_or_default();
    let expires_in = request.expires_in.unwrap_or(lifetime.as_secs().max(1));
    let query = new_query(first.sql().to_owned(), Some(expires_in), request.created_by.as_deref())?;
    let choice = Choice { on: request.on.clone(), ..Choice::stored_with(&first) };
    let query = with_record(query.rerun_of(id), request.name.as_deref().or(first.name()), &choice)?;

    let is_wanted = |target: &QueryTarget| match &request.on {
        Some(wanted) => problem(target).is_some_and(|problem| wanted.contains(&problem)),
        None => true,
    };
    let wanted = api.store.targets(id).await?.into_iter().filter(is_wanted);
    let (removed, targets): (Vec<_>, Vec<_>) = wanted.partition(|target| target.is_removed());
    let left_out = (!removed.is_empty()).then(|| {
        format!("{} cannot be asked again", counted(removed.len() as u64, "removed node"))
    });
    if targets.is_empty() {
        let kinds = request.on.iter().flatten().map(TargetProblem::to_string).collect::<Vec<_>>();
        let none = || match &kinds[..] {
            [] => format!("query {id} has no target"),
            kinds => format!("query {id} has no {} target", kinds.join(" or ")),
        };
        return Err(Error::new(ErrorKind::NoTargets, left_out.unwrap_or_else(none)).into());
    }
    expect_nodes(request.expect_nodes, targets.len())?;

    // It has no node that the first query lacked, so it misses whatever that one did.
    let origin = api.access.trail.origins(&api.scope, &[id]).await?.remove(&id);
    let narrower = origin.as_ref().filter(|it| !it.scope.includes(&api.scope));
    let team = narrower.and_then(|it| tag_list(&it.scope));
    let earlier = origin.and_then(|it| it.doubts);
    let Doubts { unmatched, unseen, .. } = earlier.unwrap_or_default();
    let mut doubts = Doubts { unmatched, unseen, warnings: left_out.into_iter().collect() };
    if let Some(tags) = team {
        let tags = tags.join(" or ");
        doubts.warnings.push(format!("query {id} was only for its maker's team: tag {tags}"));
    }
    if unseen > 0 {
        let nodes = counted(unseen, "node");
        doubts.warnings.push(format!("query {id} left out {nodes} that had not been seen"));
    }
    let waiting = targets.iter().filter(|it| it.state() == TargetState::Unanswered).count();
    if first.state() == QueryState::Running && waiting > 0 {
        doubts.warnings.push(format!(
            "query {id} was still running when this was sent, so {} will run both unless it is \
            cancelled",
            counted(waiting as u64, "node")
        ));
    }
    Ok(Draft {
        query,
        nodes: targets.iter().map(QueryTarget::node).collect(),
        doubts,
        standing: None,
    })
}

fn problem(target: &QueryTarget) -> Option<TargetProblem> {
    match target.state() {
        TargetState::Unanswered => Some(TargetProblem::Unanswered),
        TargetState::Failed => Some(TargetProblem::Failed),
        _ => None,
    }
}
