//! What a `SELECT` depends on in PostgreSQL, beyond its own text.
//!
//! It is read from the plan, in which views and the policies of row-level security are written out.

use std::collections::BTreeSet;

use serde_json::Value as Json;
use sqlx::{AssertSqlSafe, Executor, PgConnection, Row};

use super::literal;
use crate::{
    Error, ErrorKind,
    error::Explained,
    scan::{
        dialect::{blame, unless_refused},
        select::{Select, invalid},
    },
};

const WAYS_ROUND: &str = "Give the store a pool whose role sees every tenant's rows, and make the \
    tenant a part of the node's id. Or give each tenant a store, on a pool whose `after_connect` \
    always chooses that tenant";

pub(crate) struct Survey {
    /// An expression for the subscriptions that fill any of its tables, or `NULL`.
    subscriptions: String,
    /// The application's own settings that it reads, such as `app.tenant`.
    settings: BTreeSet<String>,
    /// Their values at start-up.
    values: String,
}

impl Survey {
    pub(super) async fn of(
        connection: &mut PgConnection,
        select: &Select<'_>,
    ) -> Result<Self, Error> {
        let plan = plan(connection, select).await?;
        let mut tables = Vec::new();
        find_tables(&serde_json::from_str(&plan).map_err(Error::database)?, &mut tables);
        if tables.is_empty() && has_row_security(connection).await.map_err(Error::database)? {
            let fault = "row-level security lets the pool's role see none of the SELECT's rows";
            return Err(invalid(format!("{fault}. {WAYS_ROUND}")));
        }

        let sources = with_functions(connection, plan).await.map_err(Error::database)?;
        let settings = settings_in(&sources);
        let mut survey =
            Self { subscriptions: subscriptions(&tables), settings, values: String::new() };
        let ask = format!("SELECT {}", survey.values());
        let row = connection.fetch_one(AssertSqlSafe(ask)).await.map_err(Error::database)?;
        survey.values = row.try_get(0).map_err(Error::database)?;
        if !survey.settings.is_empty() && survey.values.trim().is_empty() {
            return Err(invalid(format!(
                "the SELECT or its row-level security reads the settings {:?}, which the store's \
                own connections lack: they do not run `before_acquire`. {WAYS_ROUND}",
                survey.settings
            )));
        }
        Ok(survey)
    }

    /// An expression for the values of its settings.
    pub(super) fn values(&self) -> String {
        let value = |name: &String| format!(", ' ', current_setting({}, true)", literal(name));
        format!("concat(''{})", self.settings.iter().map(value).collect::<String>())
    }

    pub(super) async fn check(&self, connection: &mut PgConnection) -> Result<(), Error> {
        let ask = format!("SELECT {}, {}", self.values(), self.subscriptions);
        let row = connection.fetch_one(AssertSqlSafe(ask)).await.map_err(Error::database)?;
        if row.try_get::<&str, _>(0).map_err(Error::database)? != self.values {
            return Err(Error::database(format!(
                "a new connection has other values for the settings {:?} than the store's first \
                had, so it would see other rows. {WAYS_ROUND}",
                self.settings
            )));
        }

        let subscriptions: Option<String> = row.try_get(1).map_err(Error::database)?;
        let Some(subscriptions) = subscriptions else { return Ok(()) };
        // Older servers withhold this. One that is disabled is left from a move to this server.
        let ask =
            format!("SELECT FROM pg_subscription WHERE subenabled AND oid IN ({subscriptions})");
        let enabled = unless_refused(connection.fetch_optional(AssertSqlSafe(ask)).await);
        match enabled.map_err(Error::database)? {
            Some(None) => Ok(()),
            _ => Err(Error::database(
                "the SELECT reads a table that is a logical replica, so it may lack the newest \
                work. Connect to the publisher. If work is never written there, use `ScanWork`",
            )),
        }
    }
}

async fn plan(connection: &mut PgConnection, select: &Select<'_>) -> Result<String, Error> {
    const UNDEFINED_OBJECT: &str = "42704";
    // Partitions that are pruned by a setting would take its name out of the plan with them.
    let explain = format!(
        "BEGIN; SET LOCAL enable_partition_pruning = off; \
        EXPLAIN (VERBOSE, FORMAT JSON) SELECT * FROM ({}) AS dispatch_pending; COMMIT",
        select.text()
    );
    let rows = connection.fetch_all(AssertSqlSafe(explain)).await.map_err(|error| {
        let code = error.as_database_error().and_then(|error| error.code());
        if code.as_deref() != Some(UNDEFINED_OBJECT) {
            return blame(error);
        }
        let advice = format!(
            "the SELECT or its row-level security reads a setting which the store's own \
            connections lack: they do not run `before_acquire`. {WAYS_ROUND}"
        );
        Error::new(ErrorKind::InvalidQuery, Explained::new(advice, error))
    })?;
    let row = rows.first().ok_or_else(|| Error::database(sqlx::Error::RowNotFound))?;
    row.try_get_unchecked(0).map_err(Error::database)
}

/// Adds each table as SQL for its schema and its name.
fn find_tables(plan: &Json, tables: &mut Vec<String>) {
    if let (Some(schema), Some(name)) = (plan["Schema"].as_str(), plan["Relation Name"].as_str()) {
        tables.push(format!("({}, {})", literal(schema), literal(name)));
    }
    match plan {
        Json::Array(parts) => parts.iter().for_each(|part| find_tables(part, tables)),
        Json::Object(parts) => parts.values().for_each(|part| find_tables(part, tables)),
        _ => {}
    }
}

async fn has_row_security(connection: &mut PgConnection) -> sqlx::Result<bool> {
    let ask = "SELECT FROM pg_class WHERE relrowsecurity AND row_security_active(oid) LIMIT 1";
    Ok(connection.fetch_optional(ask).await?.is_some())
}

fn subscriptions(tables: &[String]) -> String {
    if tables.is_empty() {
        return "NULL::text".to_owned();
    }
    format!(
        "(SELECT string_agg(srsubid::text, ', ') \
        FROM pg_subscription_rel, pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
        WHERE (nspname::text, relname::text) IN (VALUES {}) \
        AND (srrelid = c.oid OR srrelid IN (SELECT relid FROM pg_partition_ancestors(c.oid))))",
        tables.join(", ")
    )
}

/// Adds the definitions of the application's functions that `sql` calls, at any depth.
async fn with_functions(connection: &mut PgConnection, mut sql: String) -> sqlx::Result<String> {
    let mut added = BTreeSet::new();
    loop {
        let ask = format!(
            "SELECT pg_get_functiondef(f.oid) FROM pg_proc f JOIN pg_language l ON l.oid = prolang \
            WHERE prokind = 'f' AND lanname IN ('sql', 'plpgsql') \
            AND pronamespace <> 'pg_catalog'::regnamespace \
            AND strpos((SELECT {}), lower(proname::text) || '(') > 0",
            literal(&sql.to_lowercase().replace(['"', '\\', ' '], ""))
        );
        let known = added.len();
        for row in connection.fetch_all(AssertSqlSafe(ask)).await? {
            let definition: String = row.try_get(0)?;
            if added.insert(definition.clone()) {
                sql += &definition;
            }
        }
        if added.len() == known {
            return Ok(sql);
        }
    }
}

/// The settings that `sql` reads. Only an application's own have a dot in their names.
fn settings_in(sql: &str) -> BTreeSet<String> {
    let name_in = |call: &str| {
        let arguments = call.trim_start().strip_prefix('(')?.trim_start();
        let (name, _) = arguments.strip_prefix('\'')?.split_once('\'')?;
        name.contains('.').then(|| name.to_owned())
    };
    sql.to_lowercase().split("current_setting").skip(1).filter_map(name_in).collect()
}
