//! Keeps the `SELECT`'s order once it is a subquery.
//!
//! PostgreSQL and SQLite keep it by themselves. MySQL and MariaDB drop a subquery's `ORDER BY`, so
//! there it moves to the statement outside, and the `SELECT` is made to return what it needs.

use super::{
    select::{Select, invalid},
    tokens::{Syntax, Token, unquoted, unwrapped},
};
use crate::Error;

/// Words that cannot tell apart two values which `DISTINCT` takes as equal. `HEX` or `RAND` can.
#[rustfmt::skip]
const BLIND_WORDS: &[&str] = &[
    "AND", "BETWEEN", "CASE", "COALESCE", "ELSE", "END", "FALSE", "FIELD", "IF", "IFNULL", "IN",
    "IS", "ISNULL", "NOT", "NULL", "OR", "THEN", "TRUE", "WHEN",
];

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
        let distinct = Distinct::of(list, rest);
        let mut added = String::new();
        let mut terms = Vec::new();
        for term in order_by[2..].split(is_comma) {
            let is_directed = term.last().is_some_and(|last| last.is_any(&["ASC", "DESC"]));
            let (value, direction) = term.split_at(term.len() - usize::from(is_directed));
            let value = plain(value);
            let mut text = sql.text_of(value).to_owned();
            if !is_returned(value, columns) {
                if distinct.as_ref().is_some_and(|distinct| !distinct.determines(value)) {
                    return Err(invalid(format!(
                        "the SELECT is DISTINCT, and is ordered by {text}, which it does not \
                        return. Return that under a name, and order by the name"
                    )));
                }
                let name = format!("dispatch_order_{}", terms.len());
                // A subquery needs back the parentheses that it lost above.
                added += &format!(", ({text}) AS {name}");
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

/// The list of a `SELECT DISTINCT`. A column that is added to it must keep no more rows apart.
struct Distinct<'t, 'a> {
    items: Vec<&'t [Token<'a>]>,
    /// From the `FROM` on.
    rest: &'t [Token<'a>],
}

impl<'t, 'a> Distinct<'t, 'a> {
    fn of(list: &'t [Token<'a>], rest: &'t [Token<'a>]) -> Option<Self> {
        let is_distinct =
            |token: &Token<'_>| token.depth == 0 && token.is_any(&["DISTINCT", "DISTINCTROW"]);
        let distinct = list.iter().position(is_distinct)?;
        Some(Self { items: list[distinct + 1..].split(is_comma).collect(), rest })
    }

    /// Whether rows that are equal in what it returns are equal in `value` too.
    fn determines(&self, value: &[Token<'_>]) -> bool {
        let is_harmless = |piece: &[Token<'_>]| match piece {
            [string] if string.text.starts_with('\'') => true,
            [sign] if !sign.is_name() && !sign.text.contains(char::is_alphabetic) => true,
            [word] if word.is_any(BLIND_WORDS) => true,
            column => self.returns(column),
        };
        let is_call = |pair: &[Token<'_>]| {
            pair[0].is_name() && pair[1].is("(") && !pair[0].is_any(BLIND_WORDS)
        };
        let mut pieces = value.chunk_by(|one, next| one.is(".") || next.is("."));
        self.returns(value) || !value.windows(2).any(is_call) && pieces.all(is_harmless)
    }

    fn returns(&self, value: &[Token<'_>]) -> bool {
        self.items.iter().any(|&item| match (item, value) {
            ([star], [_, dot, name]) if star.is("*") => dot.is(".") && !self.may_merge(name),
            ([table @ .., star], [its_table @ .., _]) if star.is("*") => {
                !table.is_empty() && are_same(table, its_table)
            }
            ([expression @ .., word, _], _) if word.is("AS") => self.is_same(expression, value),
            ([operator, _], _) if operator.is("BINARY") => are_same(item, value),
            ([expression @ .., alias], _) if alias.is_name() && are_same(expression, value) => true,
            _ => self.is_same(item, value),
        })
    }

    fn is_same(&self, expression: &[Token<'_>], value: &[Token<'_>]) -> bool {
        match (plain(expression), value) {
            ([_, dot, name], [bare]) | ([bare], [_, dot, name]) if dot.is(".") => {
                bare.names(&unquoted(name.text)) && !self.may_merge(name)
            }
            (expression, _) => are_same(expression, value),
        }
    }

    /// Whether a join may make one column of two of this name. Then `id` may not be `other.id`.
    fn may_merge(&self, name: &Token<'_>) -> bool {
        let name = unquoted(name.text);
        let lists_it = |after_using: &[Token<'_>]| {
            after_using.iter().take_while(|token| !token.is(")")).any(|token| token.names(&name))
        };
        self.rest.iter().any(|token| token.is("NATURAL"))
            || self.rest.split(|token| token.is("USING")).skip(1).any(lists_it)
    }
}

fn are_same(one: &[Token<'_>], other: &[Token<'_>]) -> bool {
    let is_same = |(one, other): (&Token<'_>, &Token<'_>)| {
        one.text == other.text || other.is_name() && one.names(&unquoted(other.text))
    };
    one.len() == other.len() && one.iter().zip(other).all(is_same)
}
