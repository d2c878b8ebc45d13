//! Every statement on the carves' tables, by table. They follow the rules that the library's own
//! do, in its `sql::operations`.

/// SQL that differs between the databases only in how it reads their clock.
macro_rules! with_clock {
    ($first:literal $(NOW $rest:literal)+) => {
        dispatch_queries::extension::Sql {
            postgres: concat!($first $(, "dispatch_now()", $rest)+),
            sqlite: concat!($first $(, "(SELECT now FROM dispatch_clock)", $rest)+),
        }
    };
}

pub(super) mod carves;
pub(super) mod pieces;
pub(super) mod targets;
pub(super) mod uploads;
