//! The reads that are derived from the application's `SELECT`, which is why they cannot disagree.

use super::{
    column::{Collation, NodeColumn, Value},
    order::Ordered,
    select::Select,
    tokens::{Syntax, quoted},
};

/// The name under which the `SELECT` is embedded.
const PENDING: &str = "dispatch_pending";

/// The most rows that [`Statements::probe`] returns.
pub(super) const PROBED: usize = 1_024;

pub(crate) struct Statement {
    /// Begins with `SELECT`.
    pub(super) text: String,
    #[cfg_attr(not(any(feature = "postgres", feature = "sqlite")), expect(dead_code))]
    pub(super) values: Vec<Value>,
    /// Whether it returns the application's columns, which may be of any type.
    #[cfg_attr(not(any(feature = "postgres", feature = "mysql")), expect(dead_code))]
    pub(super) returns_work: bool,
    /// Whether each row ends with these columns:
    ///
    /// 1. For each node column, its value and its collation key. The value is `NULL` in the one row
    ///    that stands for none, and the key unless the column has a [`Collation`].
    /// 2. One that is `NULL` unless the server is a standby or a replica.
    pub(super) has_ending: bool,
}

/// For each node column, the values under which it may hold one node's id. None is empty.
pub(super) type NodeValues = Vec<Vec<Value>>;

/// A `SELECT` of a node column that returns no row, for asking about its type and collation.
pub(super) fn no_nodes(select: &Select<'_>, node_column: &str) -> String {
    let node = quoted(node_column, select.sql.syntax);
    format!("SELECT {node} FROM ({}) AS {PENDING} WHERE 1 = 0", select.unordered())
}

/// One row of these expressions, in which each column of the `SELECT` is `NULL`.
pub(super) fn specimen(select: &Select<'_>, expressions: &[String]) -> Statement {
    let no_rows = format!("SELECT * FROM ({}) AS {PENDING} LIMIT 0", select.unordered());
    let text = format!("SELECT {} FROM {}", expressions.join(", "), at_least_one_row(&no_rows));
    Statement { text, values: Vec::new(), returns_work: true, has_ending: false }
}

fn at_least_one_row(select: &str) -> String {
    // Left unnamed, its column would have the name of one that the `SELECT` left unnamed.
    format!("(SELECT 1 AS dispatch_one) AS dispatch_one LEFT JOIN ({select}) AS {PENDING} ON TRUE")
}

/// One row, with two columns for each text: what its node column would hold, and its key there.
pub(super) fn look_up(syntax: Syntax, mut texts: Vec<(&Collation, &str)>) -> Statement {
    pad(&mut texts);
    let mut parameters = Parameters::new(syntax);
    let mut columns = Vec::new();
    for (nth, (collation, text)) in texts.into_iter().enumerate() {
        let text = Value::Text(text.to_owned());
        let held = collation.held.apply(&parameters.add(&text));
        let key = collation.key.apply(&parameters.add(&text));
        columns.push(format!("{held} AS held_{nth}, {key} AS key_{nth}"));
    }
    let text = format!("SELECT {}", columns.join(", "));
    Statement { text, values: parameters.values, returns_work: false, has_ending: false }
}

pub(super) struct Statements {
    pub(super) columns: Vec<NodeColumn>,
    syntax: Syntax,
    ordered: Ordered,
    unordered: String,
    is_standby: Option<&'static str>,
}

impl Statements {
    pub(super) fn new(
        select: &Select<'_>,
        ordered: Ordered,
        columns: Vec<NodeColumn>,
        is_standby: Option<&'static str>,
    ) -> Self {
        let unordered = select.unordered().to_owned();
        Self { columns, syntax: select.sql.syntax, ordered, unordered, is_standby }
    }

    /// The rows of these nodes, of which there is at least one, in the `SELECT`'s order.
    pub(super) fn check_in(&self, nodes: &[&NodeValues], limit: Option<usize>) -> Statement {
        let Ordered { select, outside } = &self.ordered;
        let mut parameters = Parameters::new(self.syntax);
        let is_asked_for = self.is_one_of(nodes, &mut parameters);
        let cut = match limit {
            Some(limit) => format!("{outside} LIMIT {}", i64::try_from(limit).unwrap_or(i64::MAX)),
            // Otherwise MySQL moves the condition to the join around it, and from there it cannot
            // reach into a window or a group.
            None if self.syntax == Syntax::MySql => format!("LIMIT {}", u64::MAX),
            None => String::new(),
        };
        let rows = format!("SELECT * FROM ({select}) AS {PENDING} WHERE {is_asked_for} {cut}");
        let text = format!("SELECT {PENDING}.*, {} {outside}", self.ending_from(&rows));
        Statement { text, values: parameters.values, returns_work: true, has_ending: true }
    }

    /// The node of each of these nodes' rows, up to [`PROBED`] rows in any order.
    pub(super) fn probe(&self, nodes: &[&NodeValues]) -> Statement {
        let mut parameters = Parameters::new(self.syntax);
        let is_asked_for = self.is_one_of(nodes, &mut parameters);
        let rest = format!("WHERE {is_asked_for} LIMIT {PROBED}");
        Statement { values: parameters.values, ..self.nodes_of(&self.unordered, "ALL", &rest) }
    }

    /// Every node that has rows. Pages would each run the `SELECT` again.
    pub(super) fn sweep(&self) -> Statement {
        self.nodes_of(&self.unordered, "DISTINCT", "")
    }

    /// The node of each row of another `SELECT`. `DISTINCT` would merge them by that one's collation.
    pub(super) fn nodes_in(&self, other: &Select<'_>) -> Statement {
        self.nodes_of(other.unordered(), "ALL", "")
    }

    /// As [`Self::nodes_in`], but reads no row.
    pub(super) fn no_nodes_in(&self, select: &Select<'_>) -> Statement {
        self.nodes_of(select.unordered(), "ALL", "LIMIT 0")
    }

    fn nodes_of(&self, select: &str, quantifier: &str, rest: &str) -> Statement {
        let names: Vec<_> = self.columns.iter().map(|column| self.name_of(column)).collect();
        let names = names.join(", ");
        let nodes = format!("SELECT {quantifier} {names} FROM ({select}) AS {PENDING} {rest}");
        let text = format!("SELECT {}", self.ending_from(&nodes));
        Statement { text, values: Vec::new(), returns_work: false, has_ending: true }
    }

    fn is_one_of(&self, nodes: &[&NodeValues], parameters: &mut Parameters) -> String {
        let mut nodes = nodes.to_vec();
        if let [column] = &self.columns[..] {
            let mut values: Vec<_> = nodes.iter().flat_map(|node| &node[0]).collect();
            pad(&mut values);
            return self.is_in(column, values, parameters);
        }
        // Not every database finds `(a, b) IN (…)` by an index.
        pad(&mut nodes);
        let mut alternatives = Vec::new();
        for node in nodes {
            let parts = self.columns.iter().zip(node);
            let parts = parts.map(|(column, values)| self.is_in(column, values, parameters));
            alternatives.push(format!("({})", parts.collect::<Vec<_>>().join(" AND ")));
        }
        alternatives.join(" OR ")
    }

    fn is_in<'v>(
        &self,
        column: &NodeColumn,
        values: impl IntoIterator<Item = &'v Value>,
        parameters: &mut Parameters,
    ) -> String {
        let comparable = |value| column.sql.parameter.apply(&parameters.add(value));
        let list: Vec<_> = values.into_iter().map(comparable).collect();
        format!("{} IN ({})", self.name_of(column), list.join(", "))
    }

    /// The server says what it is in the very statement that reads, even one that finds nothing:
    /// behind a pooler, the next statement may go to another.
    fn ending_from(&self, select: &str) -> String {
        let mut ending = String::new();
        for (nth, column) in self.columns.iter().enumerate() {
            let name = self.name_of(column);
            let value = column.sql.value.apply(&name);
            let collation = column.sql.collation.as_ref();
            let key = collation.map_or("NULL".to_owned(), |collation| collation.key.apply(&name));
            ending += &format!("{value} AS dispatch_node_{nth}, {key} AS dispatch_key_{nth}, ");
        }
        match self.is_standby {
            Some(test) => format!(
                "{ending}CASE WHEN {test} THEN 'yes' END AS dispatch_standby FROM {}",
                at_least_one_row(select)
            ),
            None => format!("{ending}NULL AS dispatch_standby FROM ({select}) AS {PENDING}"),
        }
    }

    fn name_of(&self, column: &NodeColumn) -> String {
        format!("{PENDING}.{}", quoted(&column.name, self.syntax))
    }
}

/// The values of one statement.
struct Parameters {
    syntax: Syntax,
    values: Vec<Value>,
}

impl Parameters {
    fn new(syntax: Syntax) -> Self {
        Self { syntax, values: Vec::new() }
    }

    /// Returns the SQL that stands for the value.
    fn add(&mut self, value: &Value) -> String {
        if self.syntax == Syntax::MySql {
            return mysql_literal(value);
        }
        self.values.push(value.clone());
        match self.syntax {
            Syntax::Postgres => format!("${}", self.values.len()),
            _ => "?".to_owned(),
        }
    }
}

/// A literal takes the column's collation and keeps all 64 bits, and both servers pass it into
/// windows and groups. A parameter does not. In hexadecimal, no text can be taken for SQL.
pub(super) fn mysql_literal(value: &Value) -> String {
    match value {
        Value::Integer(integer) => integer.to_string(),
        Value::Real(real) => format!("{real:e}"),
        Value::Text(text) => format!("_utf8mb4 x'{}'", hex::encode(text)),
        Value::Bytes(bytes) => format!("x'{}'", hex::encode(bytes)),
    }
}

/// Repeats an item until they are a power of two, so that few statements need to be prepared.
fn pad<T: Clone>(items: &mut Vec<T>) {
    if let Some(last) = items.last().cloned() {
        items.resize(items.len().next_power_of_two(), last);
    }
}
