//! The application's `SELECT`: what is refused in it, and the forms in which it is embedded.

use super::tokens::{Sql, Syntax, Token, is_executable_comment, is_same_name, unquoted};
use crate::{Error, ErrorKind};

pub(super) const SET_OPERATIONS: &[&str] = &["UNION", "INTERSECT", "EXCEPT"];

/// The words that a query can begin with.
pub(super) const QUERY_STARTS: &[&str] = &["SELECT", "WITH", "TABLE", "("];

pub(crate) struct Select<'a> {
    /// Never empty.
    pub(super) sql: Sql<'a>,
}

pub(super) fn invalid(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidQuery, cause.into())
}

impl<'a> Select<'a> {
    pub(super) fn parse(text: &'a str, syntax: Syntax) -> Result<Self, Error> {
        let select = Self { sql: Sql::new(text, syntax) };
        let tokens = &select.sql.tokens;
        let first = tokens.first().ok_or_else(|| invalid("the SELECT is empty"))?;
        if !first.is_any(QUERY_STARTS) {
            let first = first.text;
            return Err(invalid(format!("a SELECT is needed, and this begins with {first}")));
        }
        match (0..tokens.len()).find_map(|at| select.fault(at)) {
            Some(fault) => Err(invalid(format!("the SELECT has {fault}"))),
            None => Ok(select),
        }
    }

    /// What is wrong with the token at this place, if anything is.
    fn fault(&self, at: usize) -> Option<String> {
        const LOCKS: &[&str] =
            &["FOR UPDATE", "FOR NO KEY", "FOR SHARE", "FOR KEY", "LOCK IN SHARE"];
        let text = self.sql.tokens[at].text;
        let is_parameter = match (self.sql.syntax, text.as_bytes()) {
            (Syntax::Postgres, [b'$', b'0'..=b'9', ..]) => true,
            (Syntax::MySql, [b'@', b'@', ..]) => false,
            (Syntax::MySql, [b'?' | b'@', ..]) => true,
            (Syntax::Sqlite, [b'?' | b'@' | b':' | b'$', ..]) => true,
            _ => false,
        };
        if text == ";" {
            Some("a second statement after it".to_owned())
        } else if is_parameter {
            Some(format!(
                "the parameter {text}. It must return the pending rows of all nodes by itself: \
                leave the node out of it, and take the time from the database's clock"
            ))
        } else if is_executable_comment(text, self.sql.syntax) {
            Some(format!(
                "the comment {text}, which some servers run as SQL and others do not. \
                Write that SQL outside a comment, or remove it"
            ))
        } else {
            let lock = self.sql.says_any(at, LOCKS)?;
            Some(format!("{lock}, but it only looks for work. Claim a row after the check-in"))
        }
    }

    /// Ready to go between parentheses.
    pub(super) fn text(&self) -> &'a str {
        self.sql.text_of(&self.sql.tokens)
    }

    /// The same text however it was laid out or commented.
    pub(super) fn normal(&self) -> String {
        let words: Vec<_> = self.sql.tokens.iter().map(|token| token.text).collect();
        words.join(" ")
    }

    /// Without an `ORDER BY` that only orders, for which a scan would sort every row.
    pub(super) fn unordered(&self) -> &'a str {
        match (self.sql.clause("ORDER BY"), self.sql.clause("DISTINCT ON")) {
            (Some(order), None) => self.sql.text_of(&self.sql.tokens[..order]),
            _ => self.text(),
        }
    }

    pub(super) fn is_compound(&self) -> bool {
        SET_OPERATIONS.iter().any(|operation| self.sql.clause(operation).is_some())
    }

    /// Refuses groups and windows that are not told to keep to one node. The database would
    /// compute them for all nodes, at every check-in. `spellings` are the ways to write the column.
    pub(super) fn check_kept_apart_by(&self, spellings: &[String]) -> Result<(), Error> {
        let is_column = |token: &Token<'_>| {
            spellings.iter().any(|spelling| token.names(spelling) || token.is(spelling))
        };
        for (clause, terms) in self.groupings() {
            if !terms.iter().any(is_column) {
                return Err(invalid(format!(
                    "the SELECT has a {clause} without the node column {:?}, so each check-in \
                    would read the rows of all nodes. Add the column to it",
                    spellings[0],
                )));
            }
        }
        Ok(())
    }

    /// The clauses through which a condition reaches the tables only if they name its column.
    fn groupings(&self) -> Vec<(&'static str, &[Token<'a>])> {
        let sql = &self.sql;
        let mut groupings = Vec::new();
        // Its parts may each have another name for the column.
        if self.is_compound() {
            return groupings;
        }
        let until = |from: usize, ends: &[&str]| {
            let depth = sql.tokens[from].depth;
            let is_end = |token: &Token<'_>| {
                token.depth < depth || token.depth == depth && token.is_any(ends)
            };
            let rest = &sql.tokens[from..];
            &rest[..rest.iter().position(is_end).unwrap_or(rest.len())]
        };
        // PostgreSQL passes a condition through any `GROUP BY`.
        if let Some(group) = sql.clause("GROUP BY").filter(|_| sql.syntax != Syntax::Postgres) {
            groupings.push(("GROUP BY", until(group, &["HAVING", "WINDOW", "ORDER"])));
        }
        if let Some(distinct) = sql.clause("DISTINCT ON (") {
            groupings.push(("DISTINCT ON", &sql.tokens[sql.inside(distinct + 2)]));
        }
        for at in 0..sql.tokens.len() {
            if sql.tokens[at].depth == 1 && sql.follows(at, &["("]) && sql.says(at, "PARTITION BY")
            {
                groupings.push(("PARTITION BY", until(at, &["ORDER"])));
            }
        }
        groupings
    }
}

/// The places among `columns` of those that the application means by `names`.
pub(super) fn find_columns(names: &str, columns: &[&str]) -> Result<Vec<usize>, Error> {
    for (at, column) in columns.iter().enumerate() {
        if columns[..at].iter().any(|earlier| earlier.eq_ignore_ascii_case(column)) {
            let fault = format!("the SELECT returns two columns named {column:?}");
            return Err(invalid(format!("{fault}. Leave one out, or rename it with AS")));
        }
    }
    // One name may have a comma in it.
    if let Ok(only) = find_column(names, columns)
        && (!names.contains(',') || columns[only].contains(','))
    {
        return Ok(vec![only]);
    }
    names.split(',').map(|name| find_column(name, columns)).collect()
}

fn find_column(name: &str, columns: &[&str]) -> Result<usize, Error> {
    let bare = name.trim();
    let without_table = bare.rsplit_once('.').map_or(bare, |(_, column)| column);
    let place = |name: String| columns.iter().position(|column| is_same_name(column, &name));
    let spellings = [name.to_owned(), unquoted(bare), unquoted(without_table)];
    spellings.into_iter().find_map(place).ok_or_else(|| {
        invalid(format!("the SELECT does not return the node column {bare:?}, only {columns:?}"))
    })
}

#[cfg(test)]
mod tests {
    use super::{Syntax::*, *};
    use crate::scan::{order::Ordered, subqueries::Subqueries};

    #[test]
    fn strings_names_and_comments_are_not_taken_for_clauses() {
        for (syntax, sql) in [
            (
                Postgres,
                r"SELECT '; LIMIT $1\', E'it\'s; ', $a$ ; $$ $a$, t.limit, doc ? 'k' FROM t",
            ),
            (Postgres, r#"SELECT 1 AS limit, "limit", a$1 /*! /* */ LIMIT 1; */ FROM t"#),
            (Postgres, "SELECT (SELECT 1 FROM u LIMIT 1), x[1:2]::text, 'é' é FROM t"),
            (MySql, "SELECT 'it\\'s ?', \"?\", `limit`, @@port, 1--1 # LIMIT ?\n, offset FROM t"),
            (Sqlite, "SELECT [limit ?], 'it''s :x', `;` -- LIMIT ?\r\n FROM t"),
        ] {
            let typed = format!("\u{feff} -- all\n( {sql} -- why\n) ; ; -- end");
            let select = Select::parse(&typed, syntax).unwrap();
            assert_eq!(select.text(), sql);
            assert_eq!(Subqueries::of(&select.sql).cut_across_nodes(), None);
        }
    }

    #[test]
    fn no_text_makes_it_panic() {
        let pieces = "SELECT|FROM|ORDER BY|DESC|(|(|)|)|,|;|'|\"|`|[|$|$a$|\\|E|--|/*|/*!|*/|@|é| |\n\
            |LIMIT|OVER|AS|.|JOIN|DISTINCT|GROUP BY|PARTITION BY|UNION|DISTINCT ON";
        let pieces: Vec<_> = pieces.split('|').collect();
        let mut random = fastrand::Rng::with_seed(0);
        let mut taken = 0;
        for _ in 0..20_000 {
            let mut sql = "SELECT ".to_owned();
            for _ in 0..random.usize(..8) {
                sql += pieces[random.usize(..pieces.len())];
                sql += if random.bool() { " " } else { "" };
            }
            if let Ok(select) = Select::parse(&sql, [MySql, Postgres, Sqlite][random.usize(..3)]) {
                assert!(sql.starts_with(select.unordered()));
                _ = Ordered::new(&select, &["E"]);
                _ = select.check_kept_apart_by(&["E".to_owned()]);
                let subqueries = Subqueries::of(&select.sql);
                _ = (subqueries.cut_across_nodes(), subqueries.has_ordered_table());
                taken += 1;
            }
        }
        assert!(taken > 1_000);
    }

    #[test]
    fn a_scan_keeps_only_an_order_that_chooses_rows() {
        let unordered = |sql| Select::parse(sql, Postgres).unwrap().unordered();
        assert_eq!(unordered("SELECT a FROM t -- why\norder by a"), "SELECT a FROM t");
        let choosing = "SELECT DISTINCT ON (a) b FROM t ORDER BY a, c";
        assert_eq!(unordered(choosing), choosing);
    }

    #[test]
    fn node_columns_are_found_as_they_are_typed() {
        let columns = ["id", "tenant", "device", "a, b"];
        assert_eq!(find_columns("j.device, j.\"Tenant\"", &columns).unwrap(), [2, 1]);
        assert_eq!(find_columns("a, b", &columns).unwrap(), [3]);
    }
}
