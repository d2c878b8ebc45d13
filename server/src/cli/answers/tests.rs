use serde_json::{Value, value::RawValue};

use super::*;

/// The result of a node called `h<id>`: JSON rows, or an error.
fn result(node_id: i64, answer: Result<&str, &str>) -> QueryResult {
    QueryResult {
        cursor: node_id.to_string(),
        node_id,
        host_identifier: format!("h{node_id}"),
        hostname: String::new(),
        answered_at: "2026-01-01T00:00:00Z".to_owned(),
        rows: answer.ok().map(|rows| RawValue::from_string(rows.to_owned()).unwrap()),
        error: answer.err().map(str::to_owned),
        contested: false,
    }
}

fn printed(format: Format, results: Vec<QueryResult>) -> Result<String> {
    let mut out = Vec::new();
    let mut answers = Answers::new(format, &mut out);
    answers.add(results)?;
    answers.finish()?;
    Ok(String::from_utf8(out)?)
}

fn mixed() -> Vec<QueryResult> {
    vec![
        result(3, Ok(r#"[{"b": "x,y", "c": "3"}]"#)),
        result(1, Ok(r#"[{"z": "1", "b": "2"}, {"z": "11", "b": ""}]"#)),
        result(4, Err("no such table: t")),
        result(2, Ok("[]")),
    ]
}

#[test]
fn a_table_has_a_part_for_each_set_of_columns() {
    let expected = "\
node_id  node_host  z   b
-------  ---------  --  -
1        h1         1   2
1        h1         11

node_id  node_host  b    c
-------  ---------  ---  -
3        h3         x,y  3

node_id  node_host  outcome
-------  ---------  -----------------------
2        h2         no rows
4        h4         error: no such table: t
";
    assert_eq!(printed(Format::Table, mixed()).unwrap(), expected);
}

#[test]
fn csv_has_every_column_and_a_line_for_every_node() {
    let expected = "\
node_id,node_host,node_rows,node_error,z,b,c
1,h1,2,,1,2,
1,h1,2,,11,,
2,h2,0,,,,
3,h3,1,,,\"x,y\",3
4,h4,,no such table: t,,,
";
    assert_eq!(printed(Format::Csv, mixed()).unwrap(), expected);
}

#[test]
fn json_has_one_line_for_each_node_in_order_of_arrival() {
    let mut results = mixed();
    results.push(result(5, Ok("[\n  {\"n\": 1.10}\r\n]")));
    let text = printed(Format::Jsonl, results).unwrap();
    let node = |line| serde_json::from_str::<Value>(line).unwrap()["node_id"].as_i64().unwrap();
    assert_eq!(text.lines().map(node).collect::<Vec<_>>(), [3, 1, 4, 2, 5]);
    assert!(text.contains(r#""rows":[  {"n": 1.10}]"#), "{text}");
}

#[test]
fn no_results_print_only_the_header_of_csv() {
    let printed =
        [Format::Table, Format::Jsonl, Format::Csv].map(|to| printed(to, vec![]).unwrap());
    assert_eq!(printed, ["", "", "node_id,node_host,node_rows,node_error\n"]);
}

#[test]
fn values_that_osquery_would_not_send_are_all_shown() {
    let deep = format!("{}{}", "[".repeat(200), "]".repeat(200));
    let rows = format!(r#"[{{"a":1e999,"a":null,"\ud800":"\udc00","d":{deep}}}, {{}}]"#);
    let expected = format!(
        "node_id,node_host,node_rows,node_error,a,a_2,\"\"\"\\ud800\"\"\",d\n\
        1,h1,2,,1e999,,\"\"\"\\udc00\"\"\",{deep}\n\
        1,h1,2,,,,,\n"
    );
    assert_eq!(printed(Format::Csv, vec![result(1, Ok(&rows))]).unwrap(), expected);
}

#[test]
fn a_column_cannot_pass_for_one_of_ours_or_for_another() {
    let rows = r#"[{"node_id": "7", "node_id_2": "8", "=a": "1", "'=a": "2"}]"#;
    let text = printed(Format::Csv, vec![result(1, Ok(rows))]).unwrap();
    let header = "node_id,node_host,node_rows,node_error,node_id_2,node_id_2_2,'=a,''=a";
    assert_eq!(text, format!("{header}\n1,h1,1,,7,8,1,2\n"));
}

#[test]
fn csv_refuses_more_columns_than_osquery_can_return() {
    let with_columns = |count| {
        let cells: Vec<_> = (0..count).map(|column| format!(r#"{{"c{column}": ""}}"#)).collect();
        vec![result(9, Ok(&format!("[{}]", cells.join(","))))]
    };
    let error = printed(Format::Csv, with_columns(MOST_CSV_COLUMNS + 1)).unwrap_err();
    assert!(error.to_string().starts_with("with node 9, the results have over 2000 columns"));
    let table = printed(Format::Table, with_columns(MOST_CSV_COLUMNS + 1)).unwrap();
    assert_eq!(table.matches("h9").count(), MOST_CSV_COLUMNS + 1);
}

#[test]
fn a_table_refuses_too_many_rows_between_all_nodes() {
    let rows = format!("[{}{{}}]", "{},".repeat(MOST_TABLE_ROWS - 1));
    let results = vec![result(1, Ok("[{}]")), result(2, Ok(&rows))];
    let error = printed(Format::Table, results).unwrap_err();
    assert!(error.to_string().starts_with("the results have over 1000000 rows"));
}

#[test]
fn an_overlong_host_name_is_cut_between_characters() {
    let named = QueryResult { hostname: "é".repeat(500), ..result(1, Ok("[]")) };
    let text = printed(Format::Csv, vec![named]).unwrap();
    assert!(text.ends_with(&format!("\n1,{},0,\n", "é".repeat(127))), "{text}");
}
