//! Who may use the API, and the audit trail of what they did. `api::rules` says what each may do.

mod statements;
mod tokens;
mod trail;

use std::{
    net::Ipv4Addr,
    time::{Duration, SystemTime},
};

use dispatch_queries::{Error, NewQuery, QueryId, SqlStore, tables::Connection};
use serde_json::Value;
use statements::{audit, origins};
pub(crate) use statements::{
    audit::{Attempt, EntryId, Filter},
    origins::Origin,
};
pub(crate) use tokens::{TokenName, Tokens, Verdict};
pub(crate) use trail::Trail;

use crate::{
    secret::accepted::Accepted,
    wire::{Doubts, access::Role},
};

pub(crate) struct Access {
    pub(crate) tokens: Tokens,
    pub(crate) trail: Trail,
}

impl Access {
    /// `own_tokens` are those of the server's flags and files.
    pub(crate) fn new(store: &SqlStore, own_tokens: Accepted, max_staleness: Duration) -> Self {
        Self { tokens: Tokens::new(store, own_tokens, max_staleness), trail: Trail::new(store) }
    }

    pub(crate) fn signature(
        &self,
        caller: &Caller,
        query: &NewQuery,
        doubts: &Doubts,
    ) -> Signature {
        let origin = Origin { token_name: caller.name.clone(), doubts: doubts.worth_keeping() };
        Signature { entry: caller.entry, origin, sql: self.tokens.hide_in(query.sql()) }
    }
}

/// The action of the entries that `--remove-unseen` leaves, which no route has.
pub(crate) const REMOVE_UNSEEN: &str = "remove_unseen_nodes";

/// Adds the entry of a removal that no request asked for, in the transaction that makes it.
pub(crate) async fn record_unseen_removal(
    transaction: &mut Connection<'_>,
    nodes: &Value,
) -> Result<(), Error> {
    let name = "server:remove-unseen".to_owned();
    let caller = Caller { name, role: Role::Admin, expires_at: None, entry: None };
    let attempt = Attempt {
        address: Ipv4Addr::UNSPECIFIED.into(),
        forwarded_for: None,
        action: REMOVE_UNSEEN,
        method: "DELETE".into(),
        path: "/api/v1/nodes".into(),
        request: Some(nodes.to_string()),
    };
    let entry = audit::insert(transaction, &caller, &attempt).await?;
    audit::set_reply(transaction, entry, 204, None).await
}

/// The token that a request came with.
#[derive(Clone, Debug)]
pub(crate) struct Caller {
    pub(crate) name: String,
    pub(crate) role: Role,
    pub(crate) expires_at: Option<SystemTime>,
    /// The request's entry, if its route is audited.
    pub(crate) entry: Option<EntryId>,
}

/// What ties a new query to its token, and to its request's entry.
pub(crate) struct Signature {
    entry: Option<EntryId>,
    origin: Origin,
    /// With no token in it.
    sql: String,
}

impl Signature {
    /// Call it in the transaction that creates the query.
    pub(crate) async fn store(
        &self,
        transaction: &mut Connection<'_>,
        id: QueryId,
        nodes: usize,
    ) -> Result<(), Error> {
        origins::insert(transaction, id, &self.origin).await?;
        let Some(entry) = self.entry else { return Ok(()) };
        audit::set_query(transaction, entry, id, &self.sql, nodes).await
    }
}
