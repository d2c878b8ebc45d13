//! The queries by which an agent's details are read again. They are in no table, and no query that
//! is created can have one of their ids.

use dispatch_queries::QueryId;

/// Each query's id, and the table that it reads whole.
pub(crate) fn queries() -> [(QueryId, &'static str); 3] {
    const IDS: u128 = 0xde7a_1150_0000_8000_8000_0000_0000_0000;
    let id = |number| QueryId::from(IDS + number);
    [(id(1), "system_info"), (id(2), "os_version"), (id(3), "osquery_info")]
}

pub(crate) fn is_query(id: &str) -> bool {
    id.parse().is_ok_and(|id: QueryId| queries().iter().any(|&(own, _)| own == id))
}
