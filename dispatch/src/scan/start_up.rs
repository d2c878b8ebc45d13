//! What is checked and learnt before a store is made, so that a slip is an error there and then.

use std::{
    any::type_name,
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use sqlx::{Column, FromRow, Pool, TypeInfo};

use super::{
    column::NodeColumn,
    connections::{fetch, open},
    dialect::{Dialect, Reader},
    keys::Scope,
    select::{Select, find_column, invalid},
    statements::{self, Statements, quoted},
};
use crate::{Error, ErrorKind, error::Explained, id::Kind, task::within};

const LIMIT: Duration = Duration::from_secs(30);

pub(super) struct Found {
    pub(super) column: NodeColumn,
    pub(super) statements: Statements,
    pub(super) scope: Scope,
    /// The index that makes scans fast.
    pub(super) index: String,
}

pub(super) async fn inspect<DB: Dialect, R: for<'r> FromRow<'r, DB::Row>>(
    pool: &Pool<DB>,
    select: &str,
    node_column: &str,
    kind: Kind,
) -> Result<Found, Error> {
    let select = Select::parse(select, DB::SYNTAX)?;
    within(LIMIT, async {
        let reader = &mut open(pool).await?;
        let columns = DB::columns(reader, select.text()).await.map_err(refusal)?;
        let found = derive_reads(reader, pool, &select, &columns, node_column, kind).await?;
        // This reads no row, but shows a missing grant or a standby.
        fetch(reader, &found.statements.scan(None, 0), LIMIT).await?;
        let check_in = found.statements.check_in(found.column.values(&kind.any_id()));
        DB::columns(reader, &check_in.text).await.map_err(refusal)?;
        check_row_type::<DB, R>(reader, &select, &columns).await?;
        Ok(found)
    })
    .await
}

async fn derive_reads<DB: Dialect>(
    reader: &mut Reader<DB>,
    pool: &Pool<DB>,
    select: &Select<'_>,
    columns: &[DB::Column],
    node_column: &str,
    kind: Kind,
) -> Result<Found, Error> {
    let names: Vec<_> = columns.iter().map(Column::name).collect();
    let node = &columns[find_column(node_column, &names)?];
    let name = node.name();

    let no_nodes = statements::no_nodes(select, name, DB::SYNTAX);
    let found = DB::node_type(reader, node, &no_nodes, kind).await.map_err(refusal)?;
    let overlooks = found.overlooks;
    let column = found.storage.map(|storage| NodeColumn { kind, storage, overlooks });
    let column = column.filter(NodeColumn::fits).ok_or_else(|| {
        invalid(format!(
            "the node column {name:?} is of type {}, but the store's node ids are {}. \
            Give it another type of id, or cast the column in the SELECT",
            found.name,
            kind.plural(),
        ))
    })?;

    let database = DB::database_name(reader, pool).await.map_err(Error::database)?;
    Ok(Found {
        column,
        statements: Statements::new(DB::SYNTAX, select, &names, name, found.sql, DB::IS_STANDBY),
        scope: Scope::new(&select.normal(), name, &database),
        index: index_on(node),
    })
}

fn index_on(node: &impl Column) -> String {
    match node.origin().table_column() {
        Some(origin) => {
            format!("CREATE INDEX pending_by_node ON {} ({})", origin.table, origin.name)
        }
        None => format!("one on whatever the column {:?} is made from", node.name()),
    }
}

/// Decodes a made-up row, since a real one may not come until the first work is due.
async fn check_row_type<DB: Dialect, R: for<'r> FromRow<'r, DB::Row>>(
    reader: &mut Reader<DB>,
    select: &Select<'_>,
    columns: &[DB::Column],
) -> Result<(), Error> {
    let expression = |column: &DB::Column| {
        let name = quoted(column.name(), DB::SYNTAX);
        let value = DB::specimen(&name, column.type_info().name());
        format!("{} AS {name}", value.as_ref().unwrap_or(&name))
    };
    let expressions: Vec<_> = columns.iter().map(expression).collect();
    let rows = fetch(reader, &statements::specimen(select, &expressions), LIMIT).await?;
    // A sound type may refuse these values, or panic at them. Only a misfit of columns counts.
    let decoded = rows.first().map(|row| catch_unwind(AssertUnwindSafe(|| R::from_row(row).err())));
    match decoded {
        Some(Ok(Some(cause))) if is_misfit(&cause) => {
            let (row, names): (_, Vec<_>) =
                (type_name::<R>(), columns.iter().map(Column::name).collect());
            let misfit = format!("the row type {row} does not fit the SELECT's columns {names:?}");
            Err(Error::new(ErrorKind::InvalidQuery, Explained::new(misfit, cause)))
        }
        _ => Ok(()),
    }
}

fn is_misfit(error: &sqlx::Error) -> bool {
    match error {
        sqlx::Error::ColumnNotFound(_) | sqlx::Error::ColumnIndexOutOfBounds { .. } => true,
        sqlx::Error::ColumnDecode { source, .. } => source.to_string().contains("mismatched types"),
        _ => false,
    }
}

/// Blames the `SELECT` if the database does, and the database otherwise.
fn refusal(error: sqlx::Error) -> Error {
    let code = error.as_database_error().and_then(|error| error.code()).unwrap_or_default();
    // SQLite's one code for bad SQL, and the SQLSTATE classes of the others.
    let is_the_selects = code == "1"
        || code.len() == 5 && ["0A", "21", "22", "23", "42"].iter().any(|c| code.starts_with(c));
    Error::new(if is_the_selects { ErrorKind::InvalidQuery } else { ErrorKind::Database }, error)
}
