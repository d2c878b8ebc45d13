//! Refusing SQL that osquery is sure to answer wrongly.

use dispatch_queries::{Error, ErrorKind};

use super::{Token, check_pasted, columns, tokens};

/// osquery answers SQL that has no statement with no rows, as if nothing was found. It runs every
/// statement that there is, but gives all their rows the columns of the first. Of columns that
/// share a name it keeps one.
pub(crate) fn check(sql: &str) -> Result<(), Error> {
    check_pasted(sql).map_err(|cause| Error::new(ErrorKind::InvalidQuery, cause))?;
    let statements = statements(sql);
    let cause = match statements.iter().filter(|statement| statement.returns_rows).count() {
        _ if statements.is_empty() => {
            "the SQL has no statement: a -- comment runs to the end of its line".to_owned()
        }
        0 | 1 => match columns::repeated_name(sql) {
            Some(name) => format!(
                "two result columns are called {name:?}, and osquery would keep only the last: \
                give one another name with AS, or leave it out"
            ),
            None => return Ok(()),
        },
        several => format!(
            "the SQL has {several} statements that return rows, and osquery would give them all the \
            first one's columns: send each as a query of its own, or join them with UNION ALL"
        ),
    };
    Err(Error::new(ErrorKind::InvalidQuery, cause))
}

#[derive(Default)]
struct Statement {
    verb: Option<Verb>,
    returns_rows: bool,
    /// How many parentheses are open.
    depth: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    /// The true verb is yet to come.
    With,
    Pragma,
    Change,
    Other,
}

fn statements(sql: &str) -> Vec<Statement> {
    let mut statements = Vec::new();
    let mut open = None;
    for token in tokens(sql) {
        match token {
            Token::Mark(';') => statements.extend(open.take()),
            // osquery trims it from the start of a statement, though SQLite would not.
            Token::Mark('\x0b') => {}
            token => open.get_or_insert_with(Statement::default).read(&token),
        }
    }
    statements.extend(open);
    statements
}

impl Statement {
    fn read(&mut self, token: &Token) {
        match *token {
            Token::Mark('(') => self.depth += 1,
            Token::Mark(')') => self.depth = self.depth.saturating_sub(1),
            Token::Word(word) if self.depth == 0 => self.read_word(word),
            Token::Quoted(name) | Token::Text(name) if self.verb == Some(Verb::Pragma) => {
                self.read_word(name)
            }
            _ => {}
        }
    }

    fn read_word(&mut self, word: &str) {
        let is = |keywords: &[&str]| keywords.iter().any(|it| word.eq_ignore_ascii_case(it));
        match self.verb {
            None | Some(Verb::With) if is(&["select", "values"]) => self.begin(Verb::Other, true),
            // After `WITH`, `REPLACE` could be a table's name. `INTO` cannot.
            None | Some(Verb::With) if is(&["into", "update", "delete"]) => {
                self.begin(Verb::Change, false);
            }
            None if is(&["insert", "replace"]) => self.begin(Verb::Change, false),
            None if is(&["with"]) => self.begin(Verb::With, false),
            None if is(&["pragma"]) => self.begin(Verb::Pragma, false),
            None => self.begin(Verb::Other, is(&["explain"])),
            Some(Verb::Change) => self.returns_rows |= is(&["returning"]),
            Some(Verb::Pragma) => self.returns_rows |= is(PRAGMAS_WITH_ROWS),
            Some(Verb::With | Verb::Other) => {}
        }
    }

    fn begin(&mut self, verb: Verb, returns_rows: bool) {
        self.verb = Some(verb);
        self.returns_rows = returns_rows;
    }
}

/// Of the few that osquery allows.
const PRAGMAS_WITH_ROWS: &[&str] =
    &["table_info", "table_xinfo", "function_list", "collation_list", "journal_mode"];

#[cfg(test)]
mod tests {
    use sqlx::{AssertSqlSafe, Connection, SqliteConnection};

    use super::{check, statements};

    #[test]
    fn only_a_semicolon_in_code_parts_statements() {
        for (sql, expected) in [
            ("SELECT 1", 1),
            ("\u{feff};; SELECT 1 ;\r\n; -- done; really", 1),
            ("-- a; b\nSELECT 1; /* c; d */", 1),
            ("SELECT 'a;''b;', \"c;\", `d;`, [e;f], 'é;' /*/;*/ - 1 / 2", 1),
            ("SELECT 'never closed; SELECT 2", 1),
            ("SELECT 1;SELECT 2", 2),
            ("SELECT '\\'; SELECT '--'; -- it's\nSELECT '/*'", 3),
            ("-- all one line SELECT 1", 0),
            ("-- old line ends\rSELECT 1", 0),
            ("/* SELECT 1", 0),
            (";\x0b;", 0),
        ] {
            assert_eq!(statements(sql).len(), expected, "{sql:?}");
            assert_eq!(check(sql).is_ok(), expected == 1, "{sql:?}");
        }
    }

    /// SQLite itself says which of these return rows.
    #[tokio::test]
    async fn a_statement_may_stand_beside_a_select_only_if_it_returns_no_rows() {
        let mut sqlite = SqliteConnection::connect("sqlite::memory:").await.unwrap();
        for sql in [
            "CREATE TEMP TABLE t AS SELECT 1 AS n",
            "CREATE VIEW v AS WITH a AS (SELECT 1) SELECT * FROM a",
            "BEGIN",
            "INSERT INTO t SELECT 2",
            "insert into t values (3) returning n",
            "REPLACE INTO t VALUES ('returning')",
            "WITH a(n) AS (VALUES (4)) INSERT INTO t SELECT n FROM a",
            "WITH a(n) AS (VALUES (5)) REPLACE INTO t SELECT n FROM a RETURNING n",
            "WITH a AS (SELECT 1) UPDATE t SET n = (SELECT 6)",
            "WITH RECURSIVE replace AS MATERIALIZED (SELECT 1), b AS (SELECT 2) SELECT * FROM b",
            "/* a */ sElEcT(1)",
            "VALUES (1)",
            "EXPLAIN QUERY PLAN SELECT 1",
            "EXPLAIN DELETE FROM t",
            "PRAGMA case_sensitive_like = 1",
            "PRAGMA temp.\"table_info\"(t)",
            "PRAGMA function_list",
            "DELETE FROM t RETURNING *",
            "COMMIT",
            "DROP TABLE t",
        ] {
            let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut sqlite).await.unwrap();
            assert!(check(sql).is_ok(), "{sql}");
            for both in [format!("{sql}; SELECT 1"), format!("SELECT 1;\n{sql};")] {
                assert_eq!(check(&both).is_ok(), rows.is_empty(), "{both}");
            }
        }
    }
}
