mod checks;
mod overrides;

use serde_json::{Value, json};

use super::*;

fn parse(files: &[(&str, &str)]) -> Result<Layers> {
    Layers::parse(&Snapshot::of(files), &[])
}

fn config(files: &[(&str, &str)], tags: &[&str]) -> Value {
    let layers = parse(files).unwrap();
    serde_json::from_slice(&layers.merged(|tag| tags.contains(&tag)).unwrap()).unwrap()
}

fn fault(files: &[(&str, &str)]) -> String {
    parse(files).unwrap_err().to_string()
}

fn laid_over(base: &Value, over: &Value) -> Value {
    config(&[(DEFAULT, &base.to_string()), ("tags/a.json", &over.to_string())], &["a"])
}

#[test]
fn comments_and_continued_lines_are_read_however_the_file_was_saved() {
    let file =
        "# one\n{\n  // two \\\n  still two\n  \"a\": \"x \\\n  y // z # \\\\\",\n\t#\n\"b\": 1}";
    for saved in [
        file.into(),
        format!("\u{feff}{}\r\n\r\n", file.replace('\n', "\r\n")).into(),
        file.replace('\n', "\r").into(),
        crate::text_file::utf16(file),
        [b"// S\xf8ren\n", file.as_bytes()].concat(),
    ] {
        let layers = Layers::parse(&Snapshot::of(&[(DEFAULT, saved)]), &[]).unwrap();
        assert_eq!(layers.default.config, json!({"a": "x   y // z # \\", "b": 1}));
    }
    let damaged = Snapshot::of(&[(DEFAULT, b"{\n\"a\": \"S\xf8ren\"}")]);
    let fault = Layers::parse(&damaged, &[]).unwrap_err().to_string();
    assert!(fault.starts_with("default.json, line 2: it is not UTF-8"), "{fault}");
}

#[test]
fn a_fault_is_named_with_the_line_that_an_editor_shows() {
    let deep = format!("{{\"a\":\n{}1{}}}", "[".repeat(31), "]".repeat(31));
    for (file, expected) in [
        ("", "line 1: EOF"),
        ("// nothing\n", "line 1: EOF"),
        ("{\n\"a\": {\n", "line 2: EOF"),
        ("# a \\\nb\n{\"a\": \"x\\\ny\\\nz\"\n\"b\": 1}", "line 6: expected `,`"),
        ("{\"a\": \"x\\\ny\\q\\\nz\"}", "line 2: invalid escape"),
        ("{\"a\": \"x\n\"}", "line 1: control character"),
        ("{\n\"a\": 1 // why\n}", "line 2: expected `,`"),
        ("{}\n{}", "line 2: trailing characters"),
        ("[]", "line 1: expected an object"),
        ("null", "line 1: expected an object"),
        ("{\n\"schedule\": [{}]}", "line 2: expected an object"),
        ("{\"schedule\": {\n\"q\": \"SELECT 1\"}}", "line 2: expected an object"),
        ("{\"packs\": {\"p\": {\n\"queries\": 1}}}", "line 2: expected an object"),
        ("{\"a\": 1,\n\"a\": {\n}}", "line 2: this name is given twice"),
        ("{\n\"error\": {}}", "line 2: an agent would take"),
        ("{\"node_invalid\": false}", "line 1: an agent would take"),
        ("{\"queries\": {}}", "line 1: only a pack"),
        ("{\"Schedule\": {}}", "line 1: osquery would not know"),
        ("{\"packs\": {\"p\": {\"schedule\": {}}}}", "line 1: osquery would ignore"),
        (r#"{"schedul": {}}"#, "line 1: osquery would not know"),
        (r#"{"schedule": {"q": {"Interval": 5}}}"#, "line 1: osquery would not know"),
        (r#"{"schedule": {"q": {"query": " "}}}"#, "line 1: expected a string of SQL"),
        (&deep, "line 2: agents refuse more than 32 levels"),
    ] {
        let fault = fault(&[(DEFAULT, file)]);
        assert!(fault.starts_with(&format!("default.json, {expected}")), "{file:?}: {fault}");
    }
    assert!(fault(&[(DEFAULT, "{\0}\0")]).contains("not UTF-8"));
    config(&[(DEFAULT, &deep.replacen('[', "", 1).replacen(']', "", 1))], &[]);
}

#[test]
fn an_interval_is_one_that_an_agent_reads_as_it_was_meant() {
    let with =
        |interval| format!(r#"{{"schedule": {{"q": {{"query": "1", "interval": {interval}}}}}}}"#);
    for good in ["1", "604800", r#""3600""#] {
        assert!(config(&[(DEFAULT, &with(good))], &[])["schedule"]["q"].is_object());
    }
    for bad in [r#""1h""#, "50.0", "0", "-5", "604801", "true"] {
        assert!(fault(&[(DEFAULT, &with(bad))]).contains("line 1: `interval` must be"), "{bad}");
    }
}

#[test]
fn a_fault_in_a_file_of_one_line_names_its_key() {
    assert!(fault(&[(DEFAULT, r#"{"tls": {"packs": {}}}"#)]).ends_with("(at tls.packs)"));
}

#[test]
fn a_query_needs_sql_from_one_of_the_files() {
    let default = (DEFAULT, r#"{"file_paths": {"packs": ["/srv/packs/%"]}}"#);
    let defines = ("tags/a.json", r#"{"schedule": {"up": {"query": "SELECT 1", "interval": 9}}}"#);
    let adjusts = ("tags/b.json", r#"{"schedule": {"up": {"interval": 5}}}"#);
    assert_eq!(config(&[default, defines, adjusts], &["a", "b"])["schedule"]["up"]["interval"], 5);
    assert!(fault(&[default, adjusts]).starts_with("tags/b.json: schedule.up has no `query`"));

    let lacks_sql = (DEFAULT, r#"{"packs": {"p": {"queries": {"up": {"interval": 5}}}}}"#);
    assert!(fault(&[lacks_sql, defines]).starts_with("default.json: packs.p.queries.up has no"));
}

#[test]
fn a_tags_file_may_be_in_any_letter_case() {
    let files = [
        (DEFAULT, r#"{"all": ["default"]}"#),
        ("tags/Web.JSON", r#"{"all": ["web"]}"#),
        ("tags/db.json", r#"{"all": ["db"]}"#),
    ];
    assert_eq!(config(&files, &["web", "db", "other"]), json!({"all": ["default", "db", "web"]}));
    assert_eq!(config(&files, &["other"]), json!({"all": ["default"]}));
    assert!(fault(&[files[0], files[1], ("tags/web.json", "{}")]).contains("the same tag"));
}

#[test]
fn each_of_osquerys_keys_merges_as_its_meaning_asks() {
    let old = json!({"query": "old", "interval": 60, "platform": "darwin"});
    let queries = json!({"kept": old, "faster": old, "rewritten": old, "dropped": old});
    let changes =
        json!({"faster": {"interval": 5}, "rewritten": {"query": "new"}, "dropped": null});
    let changed = json!({
        "kept": old,
        "faster": {"query": "old", "interval": 5, "platform": "darwin"},
        "rewritten": {"query": "new"},
    });
    let base = json!({
        "options": {"a": 1, "b": 1, "custom_list": [1]},
        "schedule": queries,
        "packs": {"p": {"queries": queries}, "off": {}},
        "decorators": {"load": ["a", "b"], "always": null},
        "file_paths": {"etc": ["/etc/%%"]},
        "feature_vectors": {"v": [0.0, 0.5]},
        "auto_table_construction": {"t": {"query": "q", "path": "/db", "columns": ["a", "b"]}},
    });
    let over = json!({
        "options": {"b": 2, "custom_list": [2]},
        "schedule": changes,
        "packs": {"p": {"queries": changes}, "off": null},
        "decorators": {"load": ["b", "c"]},
        "file_paths": {"etc": ["/opt/etc/%%"], "web": ["/srv/%%"]},
        "feature_vectors": {"v": [0.0, 0.0]},
        "auto_table_construction": {"t": {"columns": ["b", "a"]}},
    });
    let merged = json!({
        "options": {"a": 1, "b": 2, "custom_list": [2]},
        "schedule": changed,
        "packs": {"p": {"queries": changed}},
        "decorators": {"load": ["a", "b", "c"]},
        "file_paths": {"etc": ["/etc/%%", "/opt/etc/%%"], "web": ["/srv/%%"]},
        "feature_vectors": {"v": [0.0, 0.0]},
        "auto_table_construction": {"t": {"query": "q", "path": "/db", "columns": ["b", "a"]}},
    });
    assert_eq!(laid_over(&base, &over), merged);
}

#[test]
fn a_packs_path_names_a_file_in_the_folder_and_nothing_else() {
    let packs = |entries: &str| format!("{{\"packs\": {{\n{entries}}}}}");
    let [a, b] = [("packs/a.conf", "# A\n{\"n\": 1}"), ("packs/b.conf", "{\"n\": 2}")];
    let notes = ("packs/README.md", "\nNot JSON");
    let read = |entries| config(&[(DEFAULT, &packs(entries)), a, b, notes], &[])["packs"].take();
    assert_eq!(read(r#""x": "./packs/a.conf""#), json!({"x": {"n": 1}}));
    assert_eq!(read(r#""*": "packs/*.conf""#), json!({"a": {"n": 1}, "b": {"n": 2}}));
    assert_eq!(read(r#""b": null, "*": "packs/%.conf""#), json!({"a": {"n": 1}}));

    for entry in [
        r#""x": "/opt/osquery/packs/a.conf""#,
        r#""x": "packs/../default.json""#,
        r#""x": "default.json""#,
        r#""x": "packs/*""#,
        r#""*": "packs/*.json""#,
    ] {
        let fault = fault(&[(DEFAULT, &packs(entry)), a]);
        assert!(fault.starts_with("default.json, line 2: this names no file"), "{fault}");
    }
    let fault = fault(&[(DEFAULT, &packs(r#""*": "packs/*""#)), a, notes]);
    assert_eq!(fault, "packs/README.md, line 2: expected value");
}

#[test]
fn only_the_nodes_whose_config_is_too_large_go_without() {
    let half = |key: &str| json!({key: "x".repeat(limits::CONFIG_BYTES / 2)}).to_string();
    let files = [(DEFAULT, "{}"), ("tags/a.json", &half("a")), ("tags/b.json", &half("b"))];
    let layers = parse(&files).unwrap();
    layers.check_sizes().unwrap();
    let cause = layers.merged(|_| true).unwrap_err().to_string();
    assert!(
        cause.starts_with("default.json + tags/a.json + tags/b.json: the config is"),
        "{cause}"
    );
    assert!(layers.merged(|tag| tag == "a").is_ok());
}
