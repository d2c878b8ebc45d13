//! The settings that our statements run under, and how they are put in place.

use crate::Purpose;

/// What a connection leads to.
#[derive(Clone, Copy)]
pub(super) struct Route {
    /// A pooler may give each transaction to another session, which other clients use too. So
    /// nothing is left in a session: no setting, and no prepared statement.
    pub(super) is_pooled: bool,
    /// The server can notice, in the middle of a statement, that its client has gone.
    pub(super) watches_clients: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Scope {
    Session,
    Transaction,
}

/// Every statement is written to walk an index, and these hold the planner to it.
const PLANNER: [(&str, &str); 6] = [
    ("enable_seqscan", "off"),
    ("enable_bitmapscan", "off"),
    ("enable_hashjoin", "off"),
    ("enable_mergejoin", "off"),
    ("plan_cache_mode", "force_generic_plan"),
    ("jit", "off"),
];

/// One statement that applies the settings, and selects whether the server is a `standby`.
pub(super) fn apply(route: Route, purpose: Purpose, scope: Scope) -> String {
    // A client that gave up, or died, must not hold a lock or wait for one for good. One that is in
    // another store's way is ended sooner, by `stalls`.
    let mut settings = vec![("idle_in_transaction_session_timeout", "10s")];
    if route.watches_clients {
        settings.push(("client_connection_check_interval", "100ms"));
    }
    // The engine's reads hold no lock that matters, and wait for as long as its settings say.
    if !(route.watches_clients && matches!(purpose, Purpose::CheckIn | Purpose::Repair)) {
        settings.push(("lock_timeout", "10s"));
    }

    let is_local = matches!(scope, Scope::Transaction);
    let set = |(name, value)| format!("set_config('{name}', '{value}', {is_local})");
    let calls: Vec<_> = settings.into_iter().chain(PLANNER).map(set).collect();
    format!("SELECT pg_is_in_recovery()::int::bigint AS standby, {}", calls.join(", "))
}
