//! Keeps the `SELECT`'s order once it is a subquery.
//!
//! PostgreSQL and SQLite keep it by themselves. MySQL and MariaDB drop a subquery's `ORDER BY`, so
//! there it moves to the statement outside, and the `SELECT` is made to return what it needs.

use super::{
    select::{Select, invalid},
    tokens::{Syntax, Token, unquoted, unwrapped},
};
use crate::Error;

pub(super) struct Ordered {
    pub(super) select: String,
    /// An `ORDER BY` for the statement around it, or nothing.
    pub(super) outside: String,
}

impl Ordered {
    /// `columns` are those that the `SELECT` returns.
    pub(super) fn new(select: &Select<'_>, columns: &[&str]) -> Result<Self, Error> {
        let sql = &select.sql;
        let Some(order) = sql.clause("ORDER BY").filter(|_| sql.syntax == Syntax::MySql) else {
            return Ok(Self { select: select.text().to_owned(), outside: String::new() });
        };
        let (body, order_by) = sql.tokens.split_at(order);
        let from = sql.clause("FROM").filter(|&from| from < order && !select.is_compound());
        let Some(from) = from else {
            // The order can name nothing but the columns that are returned.
            let outside = sql.text_of(order_by).to_owned();
            return Ok(Self { select: sql.text_of(body).to_owned(), outside });
        };

        let (list, rest) = body.split_at(from);
        let mut added = String::new();
        let mut terms = Vec::new();
        for term in order_by[2..].split(is_comma) {
            let is_directed = term.last().is_some_and(|last| last.is_any(&["ASC", "DESC"]));
            let (value, direction) = term.split_at(term.len() - usize::from(is_directed));
            let value = plain(value);
            let mut text = sql.text_of(value).to_owned();
            if !is_returned(value, columns) {
                if changes_what_is_distinct(list, value) {
                    return Err(invalid(format!(
                        "the SELECT is DISTINCT, and is ordered by {text}, which it does not \
                        return. Return that under a name, and order by the name"
                    )));
                }
                let name = format!("dispatch_order_{}", terms.len());
                added += &format!(", {text} AS {name}");
                text = name;
            }
            terms.push(format!("{text} {}", sql.text_of(direction)));
        }
        Ok(Self {
            select: format!("{}{added} {}", sql.text_of(list), sql.text_of(rest)),
            outside: format!("ORDER BY {}", terms.join(", ")),
        })
    }
}

fn is_comma(token: &Token<'_>) -> bool {
    token.depth == 0 && token.is(",")
}

/// Without the parentheses and plus signs that the server's parser drops.
fn plain<'t, 'a>(mut value: &'t [Token<'a>]) -> &'t [Token<'a>] {
    loop {
        match unwrapped(value) {
            [plus, rest @ ..] if plus.is("+") => value = rest,
            plain => return plain,
        }
    }
}

/// Whether it is the name or the number of one of the columns.
fn is_returned(value: &[Token<'_>], columns: &[&str]) -> bool {
    let [only] = value else { return false };
    only.text.parse::<usize>().is_ok() || columns.iter().any(|column| only.names(column))
}

/// Whether adding `value` to the list could keep apart rows that `DISTINCT` would have merged.
fn changes_what_is_distinct(list: &[Token<'_>], value: &[Token<'_>]) -> bool {
    let is_distinct =
        |token: &Token<'_>| token.depth == 0 && token.is_any(&["DISTINCT", "DISTINCTROW"]);
    let Some(distinct) = list.iter().position(is_distinct) else { return false };
    let are_same = |one: &[Token<'_>], other: &[Token<'_>]| {
        let is_same = |(one, other): (&Token<'_>, &Token<'_>)| {
            one.text == other.text || other.is_name() && one.names(&unquoted(other.text))
        };
        one.len() == other.len() && one.iter().zip(other).all(is_same)
    };
    let returns_value = |item: &[Token<'_>]| match (item, value) {
        ([star], [_, dot, _]) if star.is("*") => dot.is("."),
        ([table @ .., star], [its_table @ .., _]) if star.is("*") => are_same(table, its_table),
        ([expression @ .., alias, _], _) if alias.is("AS") => are_same(expression, value),
        _ => are_same(item, value),
    };
    !list[distinct + 1..].split(is_comma).any(returns_value)
}
