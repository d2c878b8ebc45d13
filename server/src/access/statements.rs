//! Every statement on the tables of tokens and of the audit trail, by table.

pub(super) mod audit;
pub(super) mod origins;
pub(super) mod tokens;

use clap::ValueEnum;
use dispatch_queries::{Error, ErrorKind, tables::Row};

use crate::wire::access::Role;

fn role(row: &Row) -> Result<Role, Error> {
    let name: String = row.get("role")?;
    let unknown = |_| Error::new(ErrorKind::IncompatibleSchema, format!("{name:?} is no role"));
    Role::from_str(&name, false).map_err(unknown)
}
