//! Holds the `SELECT`, and every view that it reads at any depth, to the same rules.

use super::{
    dialect::{Dialect, Reader, TableName},
    select::{Select, invalid},
    subqueries::Subqueries,
    tokens::{Sql, Syntax, Token, unquoted},
};
use crate::Error;

pub(super) async fn check<DB: Dialect>(
    reader: &mut Reader<DB>,
    select: &Select<'_>,
) -> Result<(), Error> {
    // MySQL and MariaDB keep the order of a view or a subquery only at the top of a statement.
    let loses_inner_order = DB::SYNTAX == Syntax::MySql && select.sql.clause("ORDER BY").is_none();
    let mut unseen = check_one("the SELECT", &select.sql, loses_inner_order)?;
    let mut seen = Vec::new();
    while let Some(table) = unseen.pop() {
        if seen.contains(&table) {
            continue;
        }
        if let Some(definition) = DB::view(reader, &table).await.map_err(Error::database)? {
            let view = format!("the view {:?}", table.name);
            if definition.is_empty() {
                return Err(invalid(format!(
                    "{view} cannot be checked for a LIMIT or an ORDER BY. \
                    Grant SHOW VIEW on it, or write its query in the SELECT"
                )));
            }
            unseen.extend(check_one(&view, &Sql::new(&definition, DB::SYNTAX), loses_inner_order)?);
        }
        seen.push(table);
    }
    Ok(())
}

/// Returns the tables and views that it reads.
fn check_one(what: &str, sql: &Sql<'_>, loses_order: bool) -> Result<Vec<TableName>, Error> {
    let subqueries = Subqueries::of(sql);
    if let Some(cut) = subqueries.cut_across_nodes() {
        return Err(invalid(format!(
            "{what} has {cut} over all nodes, so the rows of some would hide or change those of \
            others. Remove it, and use `limit_per_node`. A subquery may have one if it names a \
            column of the outer row, as in `WHERE other.node = job.node`, or gives one value of \
            another table, as in `WHERE version < (SELECT version FROM releases … LIMIT 1)`"
        )));
    }
    // MariaDB also takes a direction after `GROUP BY`.
    let has_order = ["ORDER BY", "ASC", "DESC"].iter().any(|words| sql.clause(words).is_some());
    if loses_order && (has_order || subqueries.has_ordered_table()) {
        return Err(invalid(format!(
            "{what} has an ORDER BY that the database would drop. \
            End the SELECT itself with that ORDER BY"
        )));
    }
    let name_of = |token: Token<'_>| match unquoted(token.text) {
        bare if sql.syntax == Syntax::Postgres && bare == token.text => bare.to_ascii_lowercase(),
        name => name,
    };
    let table = |(schema, name): (Option<Token<'_>>, Token<'_>)| TableName {
        schema: schema.map(name_of),
        name: name_of(name),
    };
    Ok(subqueries.tables().map(table).collect())
}
