//! What is checked and learnt before a store is made, so that a slip is an error there and then.

use std::{
    any::type_name,
    mem::discriminant,
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use sqlx::{Column, Connection, FromRow, Pool, TypeInfo};
use tokio_util::task::AbortOnDropHandle;

use super::{
    column::NodeColumn,
    connections::{borrow, fetch, open},
    dialect::{Dialect, Reader, blame, is_bad_sql},
    keys::Scope,
    order::Ordered,
    select::{Select, find_columns, invalid},
    statements::{self, Statement, Statements},
    tokens::quoted,
    views,
};
use crate::{Error, ErrorKind, error::Explained, id::Kind, task::within};

const LIMIT: Duration = Duration::from_secs(30);

pub(super) struct Found<DB: Dialect> {
    pub(super) statements: Statements,
    pub(super) survey: DB::Survey,
    pub(super) scope: Scope,
    /// The index that makes scans fast.
    pub(super) index: String,
}

/// Inspects the `SELECT` of pending rows. Its node columns hold parts of these kinds.
pub(super) async fn inspect<DB: Dialect, R: for<'r> FromRow<'r, DB::Row>>(
    pool: &Pool<DB>,
    select: &str,
    node_columns: &str,
    kinds: &[Kind],
) -> Result<Found<DB>, Error> {
    let select = Select::parse(select, DB::SYNTAX)?;
    within(LIMIT, async {
        let mut reader = open_in_the_background(pool).await?;
        let (columns, survey) = admit(&mut reader, &select).await?;
        let names: Vec<_> = columns.iter().map(Column::name).collect();
        let places = find_columns(node_columns, &names)?;
        if places.len() != kinds.len() {
            return Err(invalid(format!(
                "the store's node ids have {} part(s), and {node_columns:?} names {} column(s). \
                Name one for each part, with commas between",
                kinds.len(),
                places.len(),
            )));
        }

        let mut nodes = Vec::new();
        for (&place, &kind) in places.iter().zip(kinds) {
            select.check_kept_apart_by(&spellings(&columns[place], place))?;
            nodes.push(node_column(&mut reader, &select, &columns[place], kind).await?);
        }
        let node_names: Vec<_> = places.iter().map(|&place| names[place]).collect();
        let ordered = Ordered::new(&select, &names)?;
        let statements = Statements::new(&select, ordered, nodes, DB::IS_STANDBY);
        check_check_in(&mut reader, &statements).await?;
        // This shows a missing grant or a standby.
        fetch(&mut reader, &statements.no_nodes_in(&select), LIMIT).await?;
        check_row_type::<DB, R>(&mut reader, &select, &columns).await?;

        let database = database_name(&mut reader, pool, &survey).await?;
        _ = reader.connection.close().await;
        let scope = Scope::new(&select.normal(), &node_names.join("\0"), &database);
        let index = index_on(places.iter().map(|&place| &columns[place]));
        Ok(Found { statements, survey, scope, index })
    })
    .await
}

/// Inspects the `SELECT` of nodes that were given work lately, and returns the scan of it.
pub(super) async fn inspect_recent<DB: Dialect>(
    pool: &Pool<DB>,
    statements: &Statements,
    select: &str,
) -> Result<Statement, Error> {
    let select = Select::parse(select, DB::SYNTAX)?;
    within(LIMIT, async {
        let mut reader = open_in_the_background(pool).await?;
        let (columns, _) = admit(&mut reader, &select).await?;
        let names: Vec<_> = columns.iter().map(Column::name).collect();
        for pending in &statements.columns {
            let column = &columns[find_columns(&pending.name, &names)?[0]];
            let recent = node_column(&mut reader, &select, column, pending.kind).await?;
            if discriminant(&recent.storage) != discriminant(&pending.storage) {
                return Err(invalid(format!(
                    "the node column {:?} is of another type in the SELECT of recent nodes than \
                    in that of pending rows. Cast it",
                    pending.name
                )));
            }
        }
        fetch(&mut reader, &statements.no_nodes_in(&select), LIMIT).await?;
        _ = reader.connection.close().await;
        Ok(statements.nodes_in(&select))
    })
    .await
}

/// As the store's later connections are opened: where the pool's hooks find none of the caller's
/// task-locals, such as its tenant.
async fn open_in_the_background<DB: Dialect>(pool: &Pool<DB>) -> Result<Reader<DB>, Error> {
    let pool = pool.clone();
    let opening = AbortOnDropHandle::new(tokio::spawn(async move { open(&pool).await }));
    opening.await.map_err(Error::database)?
}

/// The checks that any `SELECT` must pass.
async fn admit<DB: Dialect>(
    reader: &mut Reader<DB>,
    select: &Select<'_>,
) -> Result<(Vec<DB::Column>, DB::Survey), Error> {
    views::check(reader, select).await?;
    let columns = DB::columns(reader, select.text()).await.map_err(blame)?;
    let survey = DB::survey(reader, select).await?;
    DB::check(reader, &survey).await?;
    Ok((columns, survey))
}

/// The ways in which the `SELECT` may refer to a column that it returns at this place.
fn spellings(column: &impl Column, place: usize) -> Vec<String> {
    let mut spellings = vec![column.name().to_owned(), (place + 1).to_string()];
    spellings.extend(column.origin().table_column().map(|origin| origin.name.to_string()));
    spellings
}

async fn node_column<DB: Dialect>(
    reader: &mut Reader<DB>,
    select: &Select<'_>,
    column: &DB::Column,
    kind: Kind,
) -> Result<NodeColumn, Error> {
    let name = column.name();
    let no_nodes = statements::no_nodes(select, name);
    let found = DB::node_type(reader, column, &no_nodes, kind).await.map_err(blame)?;
    let column = found.storage.map(|storage| NodeColumn {
        name: name.to_owned(),
        kind,
        storage,
        overlooks: found.overlooks,
        sql: found.sql,
    });
    column.filter(NodeColumn::fits).ok_or_else(|| {
        invalid(format!(
            "the node column {name:?} is of type {}, but the store's node ids are {} there. \
            Give it another type of id, or cast the column in the SELECT",
            found.name,
            kind.plural(),
        ))
    })
}

async fn check_check_in<DB: Dialect>(
    reader: &mut Reader<DB>,
    statements: &Statements,
) -> Result<(), Error> {
    let any_value = |column: &NodeColumn| column.values(&column.kind.any_id());
    let any_node = statements.columns.iter().map(any_value).collect();
    let check_in = statements.check_in(&[&any_node], Some(1));
    match DB::columns(reader, &check_in.text).await {
        Ok(_) => Ok(()),
        Err(cause) if is_bad_sql(&cause) => {
            let advice = "the SELECT runs, but not as a subquery. If its ORDER BY computes with \
                an alias, return the result under a name, and order by that name";
            Err(Error::new(ErrorKind::InvalidQuery, Explained::new(advice.to_owned(), cause)))
        }
        Err(cause) => Err(Error::database(cause)),
    }
}

/// Names the rows that the store sees, and refuses a pool whose borrowers see others.
async fn database_name<DB: Dialect>(
    reader: &mut Reader<DB>,
    pool: &Pool<DB>,
    survey: &DB::Survey,
) -> Result<String, Error> {
    let server = DB::server(reader, pool).await.map_err(Error::database)?;
    let session = DB::session(&mut reader.connection, survey).await.map_err(Error::database)?;
    let Some(own) = session else { return Ok(server) };

    let mut borrowed = borrow(pool).await.map_err(Error::database)?;
    let theirs = DB::session(&mut borrowed, survey).await.map_err(Error::database)?;
    _ = borrowed.close().await;
    if theirs.as_ref() != Some(&own) {
        return Err(invalid(
            "the pool's hooks choose a schema, a role or a setting for each borrower, but the \
            store reads in the background, for all of them. Give it a pool whose connections are \
            all alike. If that sees every tenant's rows, make the tenant a part of the node's id",
        ));
    }
    Ok(format!("{server} {own}"))
}

fn index_on<'c, C: Column>(nodes: impl Iterator<Item = &'c C>) -> String {
    let mut table = None;
    let mut names = Vec::new();
    for node in nodes {
        let origin = node.origin();
        let Some(origin) = origin.table_column() else {
            return format!("one on whatever the column {:?} is made from", node.name());
        };
        if *table.get_or_insert_with(|| origin.table.clone()) == origin.table {
            names.push(origin.name.to_string());
        }
    }
    format!("CREATE INDEX pending_by_node ON {} ({})", table.unwrap_or_default(), names.join(", "))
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
    let Some(row) = rows.first() else { return Ok(()) };
    // A sound type may refuse these values, or panic at them. Only a misfit of columns counts.
    match catch_unwind(AssertUnwindSafe(|| R::from_row(row).err())) {
        Ok(Some(cause)) if is_misfit(&cause) => {
            let row = type_name::<R>();
            let names: Vec<_> = columns.iter().map(Column::name).collect();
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
