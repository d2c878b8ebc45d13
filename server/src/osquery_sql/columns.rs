//! Finding result columns that share a name. osquery makes each row a map, so the last one silently
//! takes the place of the others.

use std::{collections::HashMap, mem};

use super::{Token, tokens};

/// What may follow the columns of a `SELECT`, or its `FROM` clause.
const CLAUSES: &[&str] =
    &["where", "group", "having", "order", "limit", "union", "intersect", "except"];
/// What follows one of these is part of an expression, and no alias.
const OPERATORS: &[&str] = &[
    "and", "or", "not", "is", "in", "like", "glob", "regexp", "match", "between", "escape",
    "collate", "over", "from",
];
/// These end an expression, and name nothing.
const ENDINGS: &[&str] = &["end", "null", "notnull", "isnull"];

/// A name that the SQL gives to two different result columns.
pub(super) fn repeated_name(sql: &str) -> Option<String> {
    let tokens: Vec<_> = tokens(sql).collect();
    let select = Select::find(&tokens)?;
    let mut seen = HashMap::new();
    for (name, expression) in select.columns.into_iter().filter_map(named) {
        if seen.insert(name.clone(), expression).is_some_and(|earlier| earlier != expression) {
            return Some(name);
        }
    }
    None
}

/// A warning for SQL whose `*` may bring a name that another table's column has too. Only the node
/// knows the names, so the warning also gives a way to keep them all, whatever they are.
pub(crate) fn doubt(sql: &str) -> Option<String> {
    let tokens: Vec<_> = tokens(sql).collect();
    let select = Select::find(&tokens)?;
    let (cause, remedy) = if select.starred_tables() > 1 {
        ("* takes the columns of several tables".to_owned(), "list the columns that you need")
    } else {
        let name = select.column_beside_star()?;
        (format!("* may bring another column called {name:?}"), "give yours another name with AS")
    };
    Some(format!(
        "{cause}, and of those that share a name osquery keeps only the last: {remedy}, or put the \
        query inside SELECT * FROM (…), which keeps them all"
    ))
}

/// The `SELECT` that names the result's columns. SQLite tells a subquery's apart by itself.
struct Select<'a> {
    columns: Vec<&'a [Token<'a>]>,
    /// How many tables are joined to the first, other than by `NATURAL`, which merges such columns.
    joins: usize,
}

impl<'a> Select<'a> {
    fn find(tokens: &'a [Token<'a>]) -> Option<Self> {
        tokens.split(|token| *token == Token::Mark(';')).find_map(|statement| {
            if !statement.first()?.is_any(&["select", "with"]) {
                return None;
            }
            let (at, verb) = outside_parentheses(statement).find(|(_, token)| {
                token.is_any(&["select", "values", "into", "update", "delete"])
            })?;
            verb.is_any(&["select"]).then(|| Self::read(&statement[at + 1..]))
        })
    }

    fn read(tokens: &'a [Token<'a>]) -> Self {
        let tokens = match tokens {
            [first, rest @ ..] if first.is_any(&["distinct", "all"]) => rest,
            _ => tokens,
        };
        let end = outside_parentheses(tokens).find(|(_, token)| token.is_any(CLAUSES));
        let tokens = &tokens[..end.map_or(tokens.len(), |(at, _)| at)];
        let from = outside_parentheses(tokens).find(|&(at, token)| {
            // `IS DISTINCT FROM` is an operator.
            token.is_any(&["from"]) && at > 0 && !tokens[at - 1].is_any(&["distinct"])
        });
        let (list, tables) = tokens.split_at(from.map_or(tokens.len(), |(at, _)| at));

        let mut columns = Vec::new();
        let mut start = 0;
        for (at, _) in outside_parentheses(list).filter(|(_, it)| **it == Token::Mark(',')) {
            columns.push(&list[start..at]);
            start = at + 1;
        }
        columns.push(&list[start..]);

        let mut joins = 0;
        let mut is_natural = false;
        for (_, token) in outside_parentheses(tables) {
            is_natural |= token.is_any(&["natural"]);
            if *token == Token::Mark(',') || token.is_any(&["join"]) {
                joins += usize::from(!mem::take(&mut is_natural));
            }
        }
        Self { columns, joins }
    }

    fn starred_tables(&self) -> usize {
        let tables = self.columns.iter().map(|column| match column {
            [Token::Mark('*')] => 1 + self.joins,
            [.., Token::Mark('.'), Token::Mark('*')] => 1,
            _ => 0,
        });
        tables.sum()
    }

    /// The `name` of `p.*, u.name`. SQLite refuses a bare name that both tables have, and an alias
    /// is the author's own choice.
    fn column_beside_star(&self) -> Option<&'a str> {
        let starred = self.columns.iter().find_map(|column| match column {
            [.., table, Token::Mark('.'), Token::Mark('*')] => identifier(table),
            _ => None,
        })?;
        self.columns.iter().find_map(|column| match path(column)? {
            [.., table, _, name] if !identifier(table)?.eq_ignore_ascii_case(starred) => {
                identifier(name)
            }
            _ => None,
        })
    }
}

fn outside_parentheses<'a>(
    tokens: &'a [Token<'a>],
) -> impl Iterator<Item = (usize, &'a Token<'a>)> {
    let mut depth = 0_usize;
    tokens.iter().enumerate().filter(move |(_, token)| {
        match token {
            Token::Mark('(') => depth += 1,
            Token::Mark(')') => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth == 0
    })
}

/// A column's name and its expression. One with neither an alias nor a table's column is named by
/// its own text, which only its equal shares.
fn named<'a>(column: &'a [Token<'a>]) -> Option<(String, &'a [Token<'a>])> {
    match column {
        [expression @ .., word, Token::Word(alias) | Token::Quoted(alias) | Token::Text(alias)]
            if word.is_any(&["as"]) =>
        {
            Some(((*alias).to_owned(), expression))
        }
        [.., before, last] if ends_expression(before) && identifier(last).is_some() => {
            Some((identifier(last)?.to_owned(), &column[..column.len() - 1]))
        }
        _ => {
            let path = path(column)?;
            // It is spelt as its table has it, which in osquery is in lower case.
            let name = identifier(path.last()?)?.to_ascii_lowercase();
            Some((name, path))
        }
    }
}

/// The tokens of `name`, `table.name` or `schema.table.name`, if the column is no more than that.
fn path<'a>(mut column: &'a [Token<'a>]) -> Option<&'a [Token<'a>]> {
    while let [Token::Mark('('), inner @ .., Token::Mark(')')] = column {
        column = inner;
    }
    let is_path = column.iter().enumerate().all(|(at, token)| match at % 2 {
        0 => identifier(token).is_some(),
        _ => *token == Token::Mark('.'),
    });
    is_path.then_some(column)
}

fn ends_expression(token: &Token) -> bool {
    match token {
        Token::Mark(mark) => *mark == ')',
        _ => !token.is_any(OPERATORS),
    }
}

fn identifier<'a>(token: &Token<'a>) -> Option<&'a str> {
    match *token {
        Token::Word(word) if word.starts_with(|it: char| it.is_ascii_digit()) => None,
        Token::Word(name) | Token::Quoted(name) if !token.is_any(ENDINGS) => Some(name),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use sqlx::{AssertSqlSafe, Column, Connection, Row, SqliteConnection};

    use super::{doubt, repeated_name};

    /// SQLite itself says what each column is called.
    #[tokio::test]
    async fn two_columns_are_refused_only_if_they_differ_and_have_one_name() {
        let mut sqlite = SqliteConnection::connect("sqlite::memory:").await.unwrap();
        let tables = "CREATE TABLE p AS SELECT 'a' name, 1 pid; CREATE TABLE u AS SELECT 'b' name";
        sqlx::raw_sql(tables).execute(&mut sqlite).await.unwrap();
        let columns = [
            "p.name",
            "u.NAME",
            "(main.u.\"name\")",
            "pid",
            "pid AS name",
            "pid AS Name",
            "2 AS 'name'",
            "max(1, 2) name",
            "'x' [pid]",
            "CASE WHEN 1 THEN pid END name",
            "CASE WHEN 1 THEN pid END",
            "CASE WHEN 2 THEN pid END",
            "'name'",
            "'it''name'",
            "1.5",
            "2.5",
            "-pid",
            "NOT pid",
            "1 + p.name",
            "1 IS DISTINCT FROM pid",
            "p.name LIKE u.name",
            "p.name COLLATE nocase",
            "u.name COLLATE nocase",
            "pid NOTNULL",
            "1 NOTNULL",
            "CAST(pid AS name)",
            "(SELECT name FROM u)",
            "(1) + (pid)",
        ];
        for (first, second) in columns.iter().flat_map(|a| columns.map(|b| (*a, b))) {
            let sql = format!(
                "WITH w AS (SELECT 1 a, 2 a) SELECT DISTINCT {first}, {second} FROM p, u \
                UNION SELECT 1 b, 2 b"
            );
            let row = sqlx::raw_sql(AssertSqlSafe(&*sql)).fetch_one(&mut sqlite).await.unwrap();
            let name = row.column(0).name();
            let is_lost = first != second && name == row.column(1).name();
            assert_eq!(repeated_name(&sql).as_deref(), is_lost.then_some(name), "{sql}");
        }
    }

    #[tokio::test]
    async fn a_star_that_hides_a_column_is_doubted_and_the_remedy_keeps_it() {
        let mut sqlite = SqliteConnection::connect("sqlite::memory:").await.unwrap();
        let tables = "CREATE TABLE p AS SELECT 'a' name, 1 uid;
            CREATE TABLE u AS SELECT 'b' name, 1 uid, 'c' shell";
        sqlx::raw_sql(tables).execute(&mut sqlite).await.unwrap();
        // The values that are left when a row is made a map.
        let mut kept = async |sql: &str| {
            let row = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_one(&mut sqlite).await.unwrap();
            let cells = row
                .columns()
                .iter()
                .map(|column| (column.name(), row.get_unchecked::<String, _>(column.ordinal())));
            cells.collect::<BTreeMap<_, _>>().into_values().collect::<BTreeSet<_>>()
        };
        for columns in [
            "*",
            "p.*, u.*",
            "p.*, u.name",
            "u.name, [p].*",
            "p.*, (main.U.\"name\")",
            "p.*, P.name",
            "p.*, shell",
            "p.*, u.name AS user",
            "p.*, upper(u.name), 1.5",
        ] {
            let sql = format!("SELECT {columns} FROM p JOIN u USING (uid)");
            let all = kept(&format!("SELECT * FROM ({sql})")).await;
            assert_eq!(doubt(&sql).is_some(), kept(&sql).await != all, "{sql}");
        }
    }

    #[test]
    fn only_the_columns_that_are_sent_count() {
        for (sql, is_refused, is_doubted) in [
            ("CREATE VIEW v AS SELECT *, a.n, b.n FROM a, b; SELECT 1", false, false),
            ("WITH w AS (SELECT 1) INSERT INTO t SELECT a.n, b.n FROM a, b", false, false),
            ("DROP VIEW v; SELECT a.n, b.n FROM a, b;", true, false),
            ("SELECT * FROM (SELECT *, a.n, b.n FROM a, b) ORDER BY 1, 2", false, false),
            ("SELECT * FROM a, b", false, true),
            ("SELECT * FROM a NATURAL LEFT JOIN b", false, false),
            ("SELECT * FROM a NATURAL JOIN b JOIN c USING (n)", false, true),
            ("SELECT a.*, b.* FROM a JOIN b", false, true),
            ("SELECT a.*, count(*), 2 * 3 FROM a JOIN b", false, false),
            ("SELECT , FROM ))", false, false),
        ] {
            assert_eq!(repeated_name(sql).is_some(), is_refused, "{sql}");
            assert_eq!(doubt(sql).is_some(), is_doubted, "{sql}");
        }
    }
}
