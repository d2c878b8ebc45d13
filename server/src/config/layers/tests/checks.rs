//! What an agent would pass over is refused, and what it reads is not.

use super::*;

fn refuses(cases: &[(Value, &str)]) {
    for (file, cause) in cases {
        let fault = fault(&[(DEFAULT, &file.to_string())]);
        assert!(fault.starts_with(DEFAULT) && fault.contains(cause), "{file}: {fault}");
    }
}

fn query_with(key: &str, value: impl Into<Value>) -> Value {
    json!({"schedule": {"q": {"query": "SELECT 1", key: value.into()}}})
}

fn option(key: &str, value: impl Into<Value>) -> Value {
    json!({"options": {key: value.into()}})
}

#[test]
fn a_key_at_the_wrong_level_or_misspelt_is_refused() {
    let query = json!({"query": "SELECT 1"});
    refuses(&[
        (json!({"config": {"options": {}}, "overrides": {}}), "a wrapper"),
        (json!({"tls_plugin": {"decorators": {}}}), "a wrapper"),
        (json!({"/etc/osquery/osquery.conf": {"options": {}}}), "the key around this"),
        (json!({"uptime": query}), "(at uptime.query)"),
        (json!({"packs": {"p": {"uptime": query}}}), "(at packs.p.uptime.query)"),
        (json!({"distributed_interval": 5}), "belongs in `options`"),
        (json!({"discovery": ["SELECT 1"]}), "only in a pack"),
        (json!({"load": ["SELECT 1"]}), "only in `decorators`"),
        (json!({"packs": {"p": {"interval": 5}}}), "in each scheduled query"),
        (json!({"file_paths": {"file_accesses": ["etc"]}}), "at the top"),
        (option("decorators", json!({})), "at the top"),
        (query_with("discovery", json!(["SELECT 1"])), "only in a pack"),
        (json!({"filePaths": {}}), "spelt `file_paths`"),
        (json!({"decorators": {"on_load": []}}), "it reads load, always, interval"),
        (query_with("platforms", "linux"), "spelt `platform`"),
        (query_with("min_osquery_version", "5.0.0"), "spelt `version`"),
        (query_with("disabled", true), "no such switch"),
    ]);
}

#[test]
fn a_value_that_an_agent_would_misread_is_refused() {
    refuses(&[
        (query_with("platform", "macos"), "macOS is `darwin`"),
        (query_with("platform", "linux,Windows"), "lower case"),
        (query_with("platform", "rhel"), "for every distribution"),
        (query_with("platform", json!(["linux"])), "expected one value"),
        (query_with("version", 5.1), "`version` must be"),
        (query_with("version", ">=5.1"), "`version` must be"),
        (query_with("shard", 0.1), "`shard` must be"),
        (query_with("snapshot", "yes"), "true or false"),
        (query_with("query", "SELECT\u{a0}1"), "no-break space"),
        (json!({"file_paths": {"etc": "/etc/%%"}}), "expected a list"),
        (json!({"file_paths": ["/etc/%%"]}), "expected an object"),
        (json!({"decorators": {"load": "SELECT 1"}}), "expected a list"),
        (json!({"decorators": {"load": [{"query": "SELECT 1"}]}}), "expected one value"),
        (json!({"decorators": {"interval": {"90": []}}}), "a multiple of 60"),
        (json!({"packs": {"p": {"discovery": "SELECT 1"}}}), "expected a list"),
        (json!({"packs": {"p": {"yara": {"signatures": {"a": "a.yar"}}}}}), "expected a list"),
    ]);
}

#[test]
fn a_name_that_an_agent_drops_or_that_leads_nowhere_is_refused() {
    let query = json!({"query": "SELECT 1"});
    let etc = json!({"etc": ["/etc/%%"]});
    refuses(&[
        (json!({"schedule": {"login_counter": query}}), "ends in `counter`"),
        (json!({"packs": {"p": {"queries": {"cache.dns": query}}}}), "starts with `cache.`"),
        (json!({"schedule": {"q": query}, "packs": {"main": {}}}), "would replace the schedule"),
        (json!({"auto_table_construction": {"t": query}}), "needs `path` and `columns`"),
        (json!({"file_paths": etc, "file_accesses": ["ect"]}), "names \"ect\""),
        (json!({"file_paths": etc, "yara": {"file_paths": {"etc": ["a"]}}}), "no `signatures`"),
        (json!({"file_paths": etc, "packs": {"p": {"exclude_paths": etc}}}), "is ignored"),
    ]);
}

#[test]
fn an_option_that_is_ignored_or_cuts_agents_off_is_refused() {
    let read = |path| option("distributed_tls_read_endpoint", path);
    refuses(&[
        (option("config_refresh", 60), "flags file"),
        (option("logger_plugin", "tls"), "flags file"),
        (option("disable_carver", false), "flags file"),
        (option("--disable_events", false), "spelt `disable_events`"),
        (option("distributed_intervall", 5), "spelt `distributed_interval`"),
        (option("distributed_interval", "10s"), "whole number"),
        (option("disable_events", "off"), "true or false"),
        (option("distributed_plugin", "kolide_grpc"), "cut off"),
        (option("tls_node_api", true), "cut off"),
        (read("/api/v1/osquery/distributed/read"), "cut off"),
        (read("/osquery/write"), "cut off"),
        (json!({"packs": {"p": read("/prod/read")}}), "cut off"),
    ]);
    let silenced = option("disable_distributed", true).to_string();
    assert!(parse(&[(DEFAULT, &silenced)]).unwrap().warnings()[0].contains("take no query"));
    for (path, servers) in [
        ("/osquery/read?wait=12", &[][..]),
        ("/prod/read", &[OtherServer::Osctrl]),
        ("/api/v1/osquery/distributed/read", &[OtherServer::Fleet]),
    ] {
        Layers::parse(&Snapshot::of(&[(DEFAULT, read(path).to_string())]), servers).unwrap();
    }
}

#[test]
fn a_fault_has_its_own_line_and_says_how_to_mend_bad_json() {
    for (file, expected) in [
        ("{\"schedule\": {\"q\": {\n\"platform\": \"osx\"\n\n}}}", "line 2: osquery would not"),
        (r#"{"a": "C:\Users"}"#, "each backslash"),
        ("{\n/* a */}", "no /* comments */"),
        ("{\"a\": 1 // why\n}", "a line of its own"),
        ("{“a”: 1}", "straight double quotes"),
        ("{\u{a0}}", "no-break"),
        ("apiVersion: v1", "YAML"),
    ] {
        let fault = fault(&[(DEFAULT, file)]);
        assert!(fault.contains(expected), "{file}: {fault}");
    }
}

#[test]
fn what_published_configs_have_is_taken() {
    let query = |platform| {
        json!({"query": "SELECT 1", "interval": "60", "platform": platform, "version": "1.4.5",
            "removed": false, "description": "d", "value": "v"})
    };
    let file = |platform| {
        json!({
            "platform": "linux",
            "options": {"utc": "true", "events_max": "500", "of_a_later_agent": 1, "custom_a": {},
                "config_plugin": "filesystem", "disable_distributed": false},
            "schedule": {"a": query("windows,darwin"), "b": query(""), "c": query(platform)},
            "packs": {"p": {"description": "d", "shard": "10", "queries": {"a": query("ubuntu")}}},
            "file_paths": {"_comment": "c", "etc": ["/etc/%%"]},
            "file_accesses": ["etc"],
            "decorators": {"interval": {"3600": ["SELECT 1"]}},
            "of_an_extension": {"a": [1]},
        })
    };
    let files = [(DEFAULT, &*file("gentoo").to_string())];
    assert_eq!(config(&files, &[]), file("linux"));
    let ignored =
        ["options.config_plugin", "options.of_a_later_agent", "of_an_extension", "platform"];
    let warnings = ignored.map(|key| format!("default.json: osquery ignores {key}"));
    assert_eq!(parse(&files).unwrap().warnings(), warnings);
}
