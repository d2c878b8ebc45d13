//! The routes under `/api/v1/carves`.

use axum::{
    Extension, Json,
    body::Body,
    http::{
        StatusCode,
        header::{CONTENT_DISPOSITION, CONTENT_LENGTH, CONTENT_TYPE},
    },
    response::{IntoResponse, Response},
};
use dispatch_queries::{Error, ErrorKind, NodeId, QueryId, tables::Tables};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::timeout;

use super::{
    creating,
    describe::{self, Choice},
    idempotency::{FirstUse, Key, KeyHeader},
    node_names,
    paging::Paging,
    queries::{new_query, with_record},
    refusals::{InPath, Parameters},
    state::Api,
    targets,
};
use crate::{
    access::{Caller, Origin},
    carves::{self, Archive, Wanted},
    http::reply::Refusal,
    limits,
    telemetry::throttled_warning,
    wire::{
        Failure, List, NodeNames,
        access::tag_list,
        carves::{Carve, CarveNode, CarveStatus, CreateCarve, CreatedCarve, Packing},
        timestamp,
    },
};

/// Asks the nodes that match now for a file, or for the files that match a glob.
#[utoipa::path(post, path = "/api/v1/carves", tag = "carves", params(KeyHeader),
    request_body = CreateCarve,
    responses(
        (status = 201, description = "The new carve", body = CreatedCarve),
        (status = 409, description = "The count is not `expect_nodes`", body = Failure),
        (status = 422, description = "No node matches, a host is unknown or shared, or the key is taken",
            body = Failure,
        ),
    ),
)]
pub(super) async fn create_carve(
    api: Api,
    Extension(caller): Extension<Caller>,
    key: KeyHeader,
    body: Body,
) -> Result<(StatusCode, Json<CreatedCarve>), Refusal> {
    let mut receiving = api.bodies.receive(body);
    let mut request: CreateCarve = targets::request(&receiving.whole(limits::API_BYTES).await?)?;
    let wanted = Wanted::new(&request.path, request.glob)?;
    let created_by = request.created_by.as_deref();
    let query = new_query(api.carves.sql(&wanted), request.expires_in, created_by)?;
    let query = with_record(query, request.name.as_deref(), &Choice::of_targets(&request.targets))?;

    // A retry is the same request, whatever the count has become.
    let expected = request.expect_nodes.take();
    let key = key.naming(&("carve", &request));
    let tables = Tables::of(&api.store);
    if let Some(key) = &key {
        let first = key.first_use(&mut tables.read().await?).await?;
        if let Some(first) = first {
            return replay(&api, key, first).await;
        }
    }

    let (nodes, mut doubts) =
        targets::resolve_for_action(&api, &request.targets, request.allow_shared_names).await?;
    targets::expect_nodes(expected, nodes.len())?;
    doubts.warnings.extend(wanted.warning().map(str::to_owned));
    let signature = api.access.signature(&caller, &query, &doubts);
    let id = QueryId::unique();
    let mut transaction = tables.begin().await?;
    if let Some(key) = &key
        && let Some(first) = key.claim_or_first_use(&mut transaction, id, &doubts).await?
    {
        transaction.commit().await?;
        return replay(&api, key, first).await;
    }
    let carve = api.carves.create(transaction, id, &wanted, query, &nodes, &signature).await?;
    let carve = Carve { token_name: Some(caller.name.clone()), ..described(carve, None) };
    let path = &carve.path;
    let nodes = carve.expected;
    tracing::info!(carve = %carve.id, ?path, nodes, created_by, "created a carve");
    Ok((StatusCode::CREATED, Json(CreatedCarve { carve, doubts, replayed: false })))
}

async fn replay(
    api: &Api,
    key: &Key,
    first: FirstUse,
) -> Result<(StatusCode, Json<CreatedCarve>), Refusal> {
    let id = first.query;
    let (status, Json(query)) = creating::replay(api, key, first).await?;
    let carve = api.carves.get(id).await.map_err(|error| match error.kind() {
        ErrorKind::NotFound => Refusal::new(
            StatusCode::UNPROCESSABLE_ENTITY,
            format!("this Idempotency-Key created carve {id}, which has been deleted"),
        ),
        _ => error.into(),
    })?;
    let carve = Carve { token_name: query.query.token_name, ..described(carve, None) };
    Ok((status, Json(CreatedCarve { carve, doubts: query.doubts, replayed: true })))
}

/// Lists carves, newest first.
#[utoipa::path(get, path = "/api/v1/carves", tag = "carves", params(Paging),
    responses((status = 200, description = "A page of carves", body = List<Carve>)),
)]
pub(super) async fn list_carves(
    api: Api,
    Parameters(paging): Parameters<Paging>,
) -> Result<Json<List<Carve>>, Refusal> {
    let range = paging.by_number()?;
    let mut carves = api.carves.list(range.after, range.to_fetch()).await?;
    let next = range.cut(&mut carves, |carve| carve.seq);
    Ok(Json(List { items: with_records(&api, carves).await?, next, unmatched: Vec::new() }))
}

/// Gives a carve and its progress.
#[utoipa::path(get, path = "/api/v1/carves/{id}", tag = "carves",
    params(("id" = String, Path, format = "uuid")),
    responses((status = 200, description = "The carve", body = Carve)),
)]
pub(super) async fn get_carve(
    api: Api,
    InPath(id): InPath<String>,
) -> Result<Json<Carve>, Refusal> {
    let id = carve_id(&id)?;
    let carve = api.carves.get(id).await?;
    Ok(Json(with_records(&api, vec![carve]).await?.remove(0)))
}

/// Stops a carve and its uploads, and keeps the archives that are whole. One that has ended stays
/// as it is.
#[utoipa::path(post, path = "/api/v1/carves/{id}/cancel", tag = "carves",
    params(("id" = String, Path, format = "uuid")),
    responses((status = 200, description = "The carve", body = Carve)),
)]
pub(super) async fn cancel_carve(
    api: Api,
    InPath(id): InPath<String>,
) -> Result<Json<Carve>, Refusal> {
    let id = carve_id(&id)?;
    let carve = api.carves.cancel(id).await?;
    tracing::info!(carve = %id, "asked to cancel a carve");
    Ok(Json(with_records(&api, vec![carve]).await?.remove(0)))
}

/// Stops a carve, and deletes it with its archives. Its query stays.
#[utoipa::path(delete, path = "/api/v1/carves/{id}", tag = "carves",
    params(("id" = String, Path, format = "uuid")),
    responses((status = 204, description = "The archives are gone, and their room is free")),
)]
pub(super) async fn delete_carve(
    api: Api,
    InPath(id): InPath<String>,
) -> Result<StatusCode, Refusal> {
    let id = carve_id(&id)?;
    api.carves.delete(id).await?;
    tracing::info!(carve = %id, "deleted a carve");
    Ok(StatusCode::NO_CONTENT)
}

/// Lists how a carve stands on each of its nodes, by id.
#[utoipa::path(get, path = "/api/v1/carves/{id}/nodes", tag = "carves",
    params(("id" = String, Path, format = "uuid"), Paging),
    responses((status = 200, description = "A page of nodes", body = List<CarveNode>)),
)]
pub(super) async fn list_carve_nodes(
    api: Api,
    InPath(id): InPath<String>,
    Parameters(paging): Parameters<Paging>,
) -> Result<Json<List<CarveNode>>, Refusal> {
    let range = paging.by_number()?;
    let id = carve_id(&id)?;
    let mut targets = api.carves.targets(id, range.after, range.to_fetch()).await?;
    let next = range.cut(&mut targets, |target| target.node.get());
    let made_at = api.carves.get(id).await?.created_at;
    let moments: Vec<_> = targets.iter().map(|target| (target.node, made_at)).collect();
    let nodes = api.nodes.find_as_of(&moments).await?;
    let names =
        moments.iter().zip(&nodes).map(|(&(id, _), node)| describe::named(id, node.as_ref()));
    let items = targets.into_iter().zip(names).map(|(target, node)| CarveNode {
        node_id: node.node_id,
        host_identifier: node.host_identifier,
        hostname: node.hostname,
        last_seen: node.last_seen,
        state: target.state,
        size: target.bytes.map(|(size, _)| size),
        received: target.bytes.map(|(_, received)| received),
        error: target.cause,
        sha256: target.sha256.map(hex::encode),
        left_out: target.omissions.named,
        left_out_count: target.omissions.count,
    });
    Ok(Json(List { items: items.collect(), next, unmatched: Vec::new() }))
}

/// Gives the bytes that a node sent, once it is done. A failure midway closes the connection short
/// of `Content-Length`.
#[utoipa::path(get, path = "/api/v1/carves/{id}/nodes/{node_id}/archive", tag = "carves",
    params(("id" = String, Path, format = "uuid"), ("node_id" = i64, Path)),
    responses((status = 200, description = "A tar archive, which the agent may have compressed",
        content(("application/x-tar"), ("application/zstd")),
    )),
)]
pub(super) async fn get_archive(
    api: Api,
    InPath((id, node)): InPath<(String, i64)>,
) -> Result<Response, Refusal> {
    let id = carve_id(&id)?;
    let mut archive = api.carves.archive(id, NodeId::new(node)).await?;
    let first = archive.next().await?.unwrap_or_default();
    let packing = Packing::of(&first);
    let name = format!("carve-{id}-{node}.{}", packing.extension());
    let headers = [
        (CONTENT_TYPE, packing.media_type().to_owned()),
        (CONTENT_LENGTH, archive.size().to_string()),
        (CONTENT_DISPOSITION, format!("attachment; filename=\"{name}\"")),
    ];
    tracing::info!(carve = %id, node, bytes = archive.size(), "sending an archive");
    let rest = stream::try_unfold(archive, next_part)
        .inspect_err(|error| throttled_warning!(%error, "cannot send the rest of an archive"));
    Ok((headers, Body::from_stream(stream::iter([Ok(first)]).chain(rest))).into_response())
}

/// The guard's time limit ends with the reply's head, so each later part has one of its own.
async fn next_part(mut archive: Archive) -> Result<Option<(Vec<u8>, Archive)>, Error> {
    let late = |_| Error::new(ErrorKind::Timeout, "it gave no more of the archive");
    let part = timeout(limits::API_READ_TIME, archive.next()).await.map_err(late)??;
    Ok(part.map(|part| (part, archive)))
}

fn carve_id(text: &str) -> Result<QueryId, Refusal> {
    text.parse().map_err(|_| Refusal::bad_request("a carve's id must be a UUID"))
}

/// Carves with who made them, and the names of their targets' nodes.
async fn with_records(api: &Api, carves: Vec<carves::Carve>) -> Result<Vec<Carve>, Error> {
    let ids: Vec<_> = carves.iter().map(|carve| carve.id).collect();
    let mut origins = api.access.trail.origins(&api.scope, &ids).await?;
    let items =
        carves.into_iter().zip(ids).map(|(carve, id)| described(carve, origins.remove(&id)));
    let mut items: Vec<_> = items.collect();
    node_names::fill_in(api, &mut items).await?;
    Ok(items)
}

fn described(carve: carves::Carve, origin: Option<Origin>) -> Carve {
    let carves::Finished { done, no_such_file, failed, incomplete, .. } = carve.finished;
    let status = match (carve.has_ended, carve.is_cancelled) {
        (false, _) => CarveStatus::Running,
        (true, false) => CarveStatus::Completed,
        (true, true) => CarveStatus::Cancelled,
    };
    Carve {
        id: carve.id.to_string(),
        path: carve.path,
        glob: carve.is_glob,
        name: carve.name,
        target: carve.target.and_then(|json| serde_json::from_str(&json).ok()),
        status,
        node_names: NodeNames::new(),
        team: origin.as_ref().and_then(|origin| tag_list(&origin.scope)),
        token_name: origin.as_ref().map(|origin| origin.token_name.clone()),
        created_by: carve.created_by,
        created_at: timestamp(carve.created_at),
        expires_at: timestamp(carve.expires_at),
        expected: carve.expected,
        waiting: carve.expected - carve.uploading - done - no_such_file - failed,
        uploading: carve.uploading,
        done,
        no_such_file,
        failed,
        incomplete,
        doubts: origin.and_then(|origin| origin.doubts),
    }
}
