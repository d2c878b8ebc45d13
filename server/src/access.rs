//! Who may use the API, and the audit trail of what they did. `api::rules` says what each may do.

mod statements;
mod tokens;
mod trail;

use std::{
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
    time::{Duration, SystemTime},
};

use dispatch_queries::{
    Error, NewQuery, QueryId, Scope, SecretChange, SqlStore,
    tables::{Connection, Statement},
};
use serde_json::Value;
use statements::{audit, origins};
pub(crate) use statements::{
    audit::{Attempt, EntryId, Filter},
    origins::Origin,
};
pub(crate) use tokens::{Made, NewToken, TokenName, Tokens, Verdict};
pub(crate) use trail::{Failed, Room, Trail};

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
        let origin = Origin {
            token_name: caller.name.clone(),
            scope: caller.scope.clone(),
            doubts: doubts.worth_keeping(),
        };
        Signature { entry: caller.entry.clone(), origin, sql: self.tokens.hide_in(query.sql()) }
    }
}

/// The action of the entries that `--remove-unseen` leaves, which no route has.
pub(crate) const REMOVE_UNSEEN: &str = "remove_unseen_nodes";

/// Adds the entry of a removal that no request asked for, in the transaction that makes it.
pub(crate) async fn record_unseen_removal(
    transaction: &mut Connection<'_>,
    nodes: &Value,
) -> Result<(), Error> {
    let caller = Caller::server("server:remove-unseen");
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

/// The action of the entries that a node leaves when another enrol secret changes its tags.
pub(crate) const CHANGE_SECRET: &str = "change_enroll_secret";

/// Makes such an entry, for the enrolment's commit. `claims` is an object, which names the machine.
pub(crate) fn secret_change_recorder(
    address: IpAddr,
    claims: Value,
) -> impl Fn(&SecretChange) -> Statement {
    move |change| {
        let mut request = claims.clone();
        request["node_id"] = change.node().get().into();
        request["add"] = change.added().into();
        request["remove"] = change.removed().into();
        let attempt = Attempt {
            address,
            forwarded_for: None,
            action: CHANGE_SECRET,
            method: "POST".into(),
            path: "/osquery/enroll".into(),
            request: Some(request.to_string()),
        };
        audit::insert_done(&Caller::server("server:enroll"), &attempt)
    }
}

/// Tells tokens apart, even one that has taken a revoked one's name. The server's own are negative.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TokenId(pub(crate) i64);

impl TokenId {
    fn is_servers_own(self) -> bool {
        self.0 < 0
    }
}

/// The token that a request came with.
#[derive(Clone, Debug)]
pub(crate) struct Caller {
    pub(crate) id: TokenId,
    pub(crate) name: String,
    pub(crate) role: Role,
    /// The nodes that it sees and reaches.
    pub(crate) scope: Scope,
    pub(crate) expires_at: Option<SystemTime>,
    /// The request's entry, if its route is audited.
    pub(crate) entry: Option<Begun>,
}

impl Caller {
    /// The server, acting by itself under this name.
    pub(crate) fn server(name: impl Into<String>) -> Self {
        Self {
            id: TokenId(0),
            name: name.into(),
            role: Role::Admin,
            scope: Scope::all(),
            expires_at: None,
            entry: None,
        }
    }
}

/// An entry that has no outcome yet.
#[derive(Clone, Debug)]
pub(crate) struct Begun {
    pub(crate) id: EntryId,
    /// The whole body, of which the entry may have only the start.
    pub(crate) request: Option<Arc<str>>,
}

/// What ties a new query to its token, and to its request's entry.
pub(crate) struct Signature {
    entry: Option<Begun>,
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
        let Some(entry) = &self.entry else { return Ok(()) };
        audit::set_query(transaction, entry, id, &self.sql, nodes).await
    }
}
