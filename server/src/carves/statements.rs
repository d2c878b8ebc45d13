//! Every statement on the carves' tables, by table. They follow the rules that the library's own
//! do, in its `sql::operations`.

pub(super) mod carves;
pub(super) mod pieces;
pub(super) mod targets;
pub(super) mod turns;
pub(super) mod uploads;
