//! What a statement reads from, and what in it would let the rows of one node hide another's.
//!
//! The statement is the application's `SELECT`, or the definition of a view that it reads.

use std::ops::Range;

use super::{
    select::{QUERY_STARTS, SET_OPERATIONS},
    tokens::{Sql, Syntax, Token, unquoted},
};

/// The keywords that end a `FROM` clause, besides the set operations.
const CLAUSES: &[&str] =
    &["WHERE", "GROUP", "HAVING", "WINDOW", "ORDER", "LIMIT", "OFFSET", "FETCH", "VALUES", "WITH"];

/// The other keywords that may follow a table, and so are not its alias.
#[rustfmt::skip]
const AFTER_A_TABLE: &[&str] = &[
    "JOIN", "INNER", "LEFT", "RIGHT", "FULL", "CROSS", "NATURAL", "STRAIGHT_JOIN", "ON", "USING",
    "USE", "FORCE", "IGNORE", "INDEXED", "NOT", "PARTITION", "TABLESAMPLE",
];

/// One item of a `FROM` clause.
struct Source {
    /// The places of its dotted name, or of its `(` alone.
    name: Range<usize>,
    /// What its columns are qualified with.
    alias: Option<String>,
}

/// What a subquery is used as.
#[derive(PartialEq)]
enum Use {
    Table,
    /// As after `IN`.
    List,
    Value,
    Exists,
}

pub(super) struct Subqueries<'s, 'a> {
    sql: &'s Sql<'a>,
    sources: Vec<Source>,
}

impl<'s, 'a> Subqueries<'s, 'a> {
    pub(super) fn of(sql: &'s Sql<'a>) -> Self {
        let sources = source_starts(sql).into_iter().map(|start| source_at(sql, start)).collect();
        Self { sql, sources }
    }

    /// The tables and views that it names, at any depth: each one's schema, if given, and name.
    pub(super) fn tables(&self) -> impl Iterator<Item = (Option<Token<'a>>, Token<'a>)> {
        self.sources.iter().filter_map(|source| match self.sql.tokens[source.name.clone()] {
            [.., schema, _, name] => Some((Some(schema), name)),
            [name] if name.is_name() => Some((None, name)),
            _ => None,
        })
    }

    /// The first clause that counts or cuts off the rows of all nodes together.
    pub(super) fn cut_across_nodes(&self) -> Option<&'static str> {
        (0..self.sql.tokens.len()).find_map(|at| {
            let cut = self.limit_at(at).or_else(|| self.whole_window_at(at))?;
            self.spans_nodes(self.query_around(at)).then_some(cut)
        })
    }

    /// Whether a subquery that is used as a table has an `ORDER BY`.
    pub(super) fn has_ordered_table(&self) -> bool {
        let orders = (0..self.sql.tokens.len()).filter(|&at| self.sql.says(at, "ORDER BY"));
        orders.filter_map(|order| self.sql.opening(order)).any(|opening| {
            self.is_query(opening)
                && self.use_of(opening) == Use::Table
                && !self.is_correlated(opening)
        })
    }

    fn limit_at(&self, at: usize) -> Option<&'static str> {
        let sql = self.sql;
        // Outside PostgreSQL, OFFSET may name a column, and needs a LIMIT unless it counts ROWS.
        let is_offset = sql.syntax == Syntax::Postgres || sql.has(at + 2, &["ROW", "ROWS"]);
        if sql.says(at, "OFFSET") && is_offset {
            return Some("OFFSET");
        }
        if sql.says(at, "ROWNUM (") {
            return Some("ROWNUM()");
        }
        sql.says_any(at, &["LIMIT", "FETCH FIRST", "FETCH NEXT"])
    }

    fn whole_window_at(&self, at: usize) -> Option<&'static str> {
        let sql = self.sql;
        let is_window = sql.has(at, &["("]) && sql.follows(at, &["OVER", "AS"]);
        let is_whole = sql.has(at + 1, &[")", "ORDER", "ROWS", "RANGE", "GROUPS"]);
        (is_window && is_whole).then_some("a window without PARTITION BY")
    }

    fn is_query(&self, opening: usize) -> bool {
        self.sql.has(opening + 1, QUERY_STARTS)
    }

    /// The `(` of the nearest subquery that is around this place.
    fn query_around(&self, at: usize) -> Option<usize> {
        let mut opening = self.sql.opening(at)?;
        while !self.is_query(opening) {
            opening = self.sql.opening(opening)?;
        }
        Some(opening)
    }

    /// Whether a limit in this subquery, or in the statement itself, is shared by all nodes.
    fn spans_nodes(&self, subquery: Option<usize>) -> bool {
        let Some(opening) = subquery else { return true };
        if self.is_correlated(opening) {
            return false;
        }
        match self.use_of(opening) {
            Use::Table | Use::List => true,
            // The newest row of a table of settings is harmless. The oldest of all jobs is not.
            Use::Value => self.reads_an_outer_table(opening),
            Use::Exists => false,
        }
    }

    fn use_of(&self, opening: usize) -> Use {
        let sql = self.sql;
        let is_source = self.sources.iter().any(|source| source.name.start == opening);
        let is_operand = sql.has(sql.inside(opening).end + 1, SET_OPERATIONS)
            || sql.follows(opening, SET_OPERATIONS)
            || sql.follows(opening, &["ALL", "DISTINCT"])
                && sql.follows(opening - 1, SET_OPERATIONS);
        // After the last two comes the body of a `WITH`, and after `)` the query that uses it.
        if opening == 0
            || is_source
            || is_operand
            || sql.follows(opening, &[")", "AS", "MATERIALIZED"])
        {
            Use::Table
        } else if sql.follows(opening, &["("]) {
            self.use_of(opening - 1)
        } else if sql.follows(opening, &["IN", "ANY", "SOME", "ALL", "ARRAY"]) {
            Use::List
        } else if sql.follows(opening, &["EXISTS"]) {
            Use::Exists
        } else {
            Use::Value
        }
    }

    /// Whether it has a column such as `job.id`, where `job` is not one of its own tables.
    fn is_correlated(&self, opening: usize) -> bool {
        let sql = self.sql;
        let inside = sql.inside(opening);
        let own = || self.sources.iter().filter(|source| inside.contains(&source.name.start));
        let qualifies_a_column = |&at: &usize| {
            sql.tokens[at].is_name()
                && sql.has(at + 1, &["."])
                // Otherwise it is the schema of a table, a function, a type or a collation.
                && !own().any(|source| source.name.contains(&at))
                && !sql.has(at + 3, &[".", "("])
                && !sql.follows(at, &[":", "AS", "COLLATE"])
        };
        let is_own = |at: usize| {
            own().filter_map(|source| source.alias.as_ref()).any(|name| sql.tokens[at].names(name))
        };
        inside.clone().filter(qualifies_a_column).any(|at| !is_own(at))
    }

    fn reads_an_outer_table(&self, opening: usize) -> bool {
        let start_of = |at: usize| self.sql.tokens.get(at).map_or(usize::MAX, |token| token.start);
        let span = start_of(opening)..start_of(self.sql.inside(opening).end);
        let names = self.tables().map(|(_, name)| name);
        let (inner, outer): (Vec<_>, Vec<_>) = names.partition(|name| span.contains(&name.start));
        inner.iter().any(|name| outer.iter().any(|other| other.names(&unquoted(name.text))))
    }
}

/// Where each item of each `FROM` clause begins.
fn source_starts(sql: &Sql<'_>) -> Vec<usize> {
    #[derive(Clone, Copy, PartialEq)]
    enum Clause {
        Select,
        From,
        Other,
    }

    let mut starts = Vec::new();
    // The clause that each depth of parentheses has come to.
    let mut clauses = Vec::new();
    let mut is_due = false;
    for (at, token) in sql.tokens.iter().enumerate() {
        // A join may be in parentheses.
        clauses.resize(token.depth + 1, if is_due { Clause::From } else { Clause::Other });
        let clause = &mut clauses[token.depth];
        let was_due = std::mem::take(&mut is_due);
        let says = |words| token.is_any(words) && !sql.follows(at, &["."]);
        if says(&["SELECT"]) {
            *clause = Clause::Select;
        } else if says(&["TABLE"])
            || says(&["FROM"]) && *clause == Clause::Select && !sql.follows(at, &["DISTINCT"])
        {
            *clause = Clause::From;
            is_due = true;
        } else if *clause != Clause::From {
            continue;
        } else if says(CLAUSES) || says(SET_OPERATIONS) {
            // An index hint may be `FOR ORDER BY`, and a function `WITH ORDINALITY`.
            if !sql.follows(at, &["FOR"]) && !sql.has(at + 1, &["ORDINALITY"]) {
                *clause = Clause::Other;
            }
        } else if says(&[",", "JOIN", "STRAIGHT_JOIN"]) || was_due && says(&["LATERAL", "ONLY"]) {
            is_due = true;
        } else if was_due {
            starts.push(at);
            is_due = token.is("(");
        }
    }
    starts
}

fn source_at(sql: &Sql<'_>, start: usize) -> Source {
    let mut name = start..start + 1;
    while sql.has(name.end, &["."]) && name.end + 2 <= sql.tokens.len() {
        name.end += 2;
    }
    let mut next = name.end;
    // Past a subquery, or a function's arguments.
    if let Some(opening) = [start, name.end].into_iter().find(|&at| sql.has(at, &["("])) {
        next = sql.inside(opening).end + 1;
    }
    if sql.has(next, &["WITH"]) {
        next += 2;
    }
    next += usize::from(sql.has(next, &["AS"]));
    let is_keyword = [CLAUSES, SET_OPERATIONS, AFTER_A_TABLE].iter().any(|all| sql.has(next, all));
    let alias = sql.tokens.get(next).filter(|alias| alias.is_name() && !is_keyword);
    let alias = alias.or(sql.tokens.get(name.end - 1)).filter(|alias| alias.is_name());
    Source { alias: alias.map(|alias| unquoted(alias.text)), name }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cuts(text: &str) -> bool {
        Subqueries::of(&Sql::new(text, Syntax::Postgres)).cut_across_nodes().is_some()
    }

    #[test]
    fn a_limit_that_all_nodes_share_is_found() {
        for text in [
            "SELECT * FROM (SELECT j.id FROM app.jobs j WHERE j.at < app.now() LIMIT 9) t",
            "SELECT * FROM a, (SELECT jobs.id FROM b, app.jobs WHERE b.x > 1.5 OFFSET 9) t",
            "WITH t AS MATERIALIZED (SELECT t.* FROM (SELECT 1) AS t LIMIT 9) SELECT * FROM t",
            "(SELECT * FROM a LIMIT 9) UNION SELECT * FROM b",
            "SELECT * FROM a UNION ALL (SELECT * FROM b FETCH FIRST 9 ROWS ONLY)",
            "SELECT * FROM a WHERE id = ANY (ARRAY(SELECT k.id::app.id FROM (a k JOIN b) LIMIT 9))",
            "SELECT * FROM jobs WHERE id = (SELECT id FROM jobs ORDER BY id LIMIT 1)",
            "SELECT * FROM a WHERE EXISTS (SELECT FROM (SELECT id FROM a LIMIT 9) t WHERE t.id = a.id)",
            "SELECT * FROM (SELECT *, (row_number() OVER (ORDER BY id)) n FROM a) t WHERE n < 9",
            "SELECT count(*) OVER w FROM a WINDOW w AS ()",
        ] {
            assert!(cuts(text), "{text}");
        }
    }

    #[test]
    fn a_limit_for_each_row_or_on_another_table_is_not() {
        for text in [
            "SELECT * FROM jobs WHERE id IN (SELECT id FROM jobs k WHERE k.n = jobs.n LIMIT 2)",
            "SELECT * FROM n, LATERAL (SELECT * FROM jobs k WHERE k.n = n.id ORDER BY id LIMIT 2) t",
            "SELECT * FROM jobs WHERE NOT (SELECT paused FROM settings ORDER BY at DESC LIMIT 1)",
            "SELECT * FROM jobs WHERE EXISTS (SELECT FROM jobs LIMIT 1)",
            "SELECT rank() OVER (PARTITION BY n ORDER BY id) FROM jobs",
        ] {
            assert!(!cuts(text), "{text}");
        }
    }

    #[test]
    fn tables_are_told_from_columns() {
        let text = "SELECT a, extract(day FROM b), c IS DISTINCT FROM d FROM (s.one JOIN two t ON \
            f(e, g)), ONLY three WHERE h IN (i, (SELECT j, k FROM four)) ORDER BY l, m";
        let sql = Sql::new(text, Syntax::Postgres);
        let names: Vec<_> = Subqueries::of(&sql).tables().map(|(_, name)| name.text).collect();
        assert_eq!(names, ["one", "two", "three", "four"]);
    }
}
