//! The server's own tables, which have their own migrations beside the library's.

use dispatch_queries::tables::{Migration, Schema, Sql};

macro_rules! migration {
    ($name:literal) => {
        Migration::new(
            $name,
            Sql {
                postgres: include_str!(concat!("../migrations/postgres/", $name, ".sql")),
                sqlite: include_str!(concat!("../migrations/sqlite/", $name, ".sql")),
            },
        )
    };
}

/// A released migration never changes, and each raises `newest_migration`.
pub(crate) const SCHEMA: Schema = Schema::new(
    "dispatch_server_",
    &[
        migration!("0001_carves"),
        migration!("0002_access"),
        migration!("0003_idempotency_keys"),
        migration!("0004_nodes"),
        migration!("0005_own_tables"),
        migration!("0006_makers_and_series"),
        migration!("0007_carve_evidence"),
        migration!("0008_keys_by_token"),
        migration!("0009_teams"),
        migration!("0010_audit_subjects"),
    ],
);
