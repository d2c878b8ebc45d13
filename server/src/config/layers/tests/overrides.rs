//! What a tag's file changes takes effect, whatever the files are called.

use super::*;

const PACKS: [(&str, &str); 2] = [
    ("packs/win.conf", r#"{"platform": "windows", "queries": {"w": {"query": "W"}}}"#),
    ("packs/db.conf", r#"{"queries": {"d": {"query": "D", "interval": 60}}}"#),
];

/// What a node with every tag gets, which must be the same with the files in the other order.
fn outcome(default: &Value, tags: &[&Value]) -> Result<Value, String> {
    let [forwards, backwards] = [["a", "b", "c"], ["c", "b", "a"]].map(|names| {
        let names = names.map(|name| format!("tags/{name}.json"));
        let texts: Vec<_> = tags.iter().map(ToString::to_string).collect();
        let default = default.to_string();
        let mut files = vec![(DEFAULT, &*default), PACKS[0], PACKS[1]];
        files.extend(names.iter().zip(&texts).map(|(name, text)| (&**name, &**text)));
        let layers = parse(&files).map_err(|fault| fault.to_string())?;
        let json = layers.merged(|_| true).map_err(|withheld| withheld.to_string())?;
        Ok(serde_json::from_slice::<Value>(&json).unwrap())
    });
    assert_eq!(forwards.as_ref().ok(), backwards.as_ref().ok());
    forwards
}

#[test]
fn a_removal_or_an_adjustment_beats_the_file_that_adds_the_query() {
    let in_schedule = |query| json!({"schedule": {"d": query}});
    let in_pack = |query| json!({"packs": {"p": {"queries": {"d": query}}}});
    let from_file = json!({"packs": {"p": "packs/db.conf"}});
    let query = json!({"query": "D", "interval": 60});
    for (adds, at, pointer) in [
        (in_schedule(query.clone()), &in_schedule as &dyn Fn(Value) -> Value, "/schedule/d"),
        (in_pack(query), &in_pack, "/packs/p/queries/d"),
        (from_file, &in_pack, "/packs/p/queries/d"),
    ] {
        let slows = at(json!({"interval": 3600}));
        let slowed = outcome(&json!({}), &[&adds, &slows]).unwrap();
        assert_eq!(slowed.pointer(pointer), Some(&json!({"query": "D", "interval": 3600})));
        let repeats = at(json!({"query": "D", "interval": "3600"}));
        let slowed = outcome(&json!({}), &[&adds, &repeats]).unwrap();
        assert_eq!(slowed.pointer(pointer), repeats.pointer(pointer));
        let hurries = at(json!({"interval": 10}));
        let hurried = outcome(&json!({}), &[&adds, &hurries]).unwrap();
        assert_eq!(hurried.pointer(pointer).unwrap()["interval"], 10);
        for slows in [&slows, &at(json!({"query": "D", "interval": 3600}))] {
            let slowed = outcome(&adds, &[&hurries, slows]).unwrap();
            assert_eq!(slowed.pointer(pointer).unwrap()["interval"], 3600);
        }
        let removed = outcome(&json!({}), &[&adds, &slows, &at(Value::Null)]).unwrap();
        assert_eq!(removed.pointer(pointer), None);
    }
}

#[test]
fn a_pack_is_removed_or_narrowed_whichever_file_adds_it() {
    let adds = json!({"packs": {"p": {"shard": 100, "queries": {"q": {"query": "Q"}}}}});
    let with = |pack| outcome(&json!({}), &[&adds, &json!({"packs": {"p": pack}})]).unwrap();
    assert_eq!(with(json!({"shard": 10}))["packs"]["p"]["shard"], 10);
    assert_eq!(with(Value::Null), json!({"packs": {}}));
}

#[test]
fn a_node_with_nothing_to_adjust_gets_no_half_of_a_query() {
    let files = [
        (DEFAULT, "{}"),
        ("tags/web.json", r#"{"schedule": {"q": {"query": "Q"}}}"#),
        ("tags/fragile.json", r#"{"schedule": {"q": {"interval": 9}}}"#),
    ];
    assert_eq!(config(&files, &["fragile"]), json!({"schedule": {}}));
}

#[test]
fn another_pack_under_the_same_name_replaces_the_first() {
    let default = json!({"packs": {"baseline": "packs/win.conf"}});
    let with = |pack: &Value| {
        let config = outcome(&default, &[&json!({"packs": {"baseline": pack}})]);
        config.unwrap()["packs"]["baseline"].take()
    };
    assert_eq!(with(&json!("packs/db.conf")).to_string(), PACKS[1].1.replace(' ', ""));
    let linux = json!({"platform": "linux", "queries": {"l": {"query": "L"}}});
    assert_eq!(with(&linux), linux);
    let one_more = with(&json!({"queries": {"x": {"query": "X"}}}));
    assert_eq!(one_more["queries"], json!({"w": {"query": "W"}, "x": {"query": "X"}}));
}

#[test]
fn two_files_that_disagree_are_both_named() {
    let default = json!({"schedule": {"q": {"query": "Q"}}});
    let query = |query| json!({"schedule": {"q": query}});
    let pack = |file| json!({"packs": {"p": file}});
    let option = |value| json!({"options": {"events_max": value}});
    for (one, other, place) in [
        (query(json!({"shard": 1})), query(json!({"shard": 2})), "schedule.q.shard"),
        (query(json!({"query": "A"})), query(json!({"query": "B"})), "schedule.q"),
        (pack("packs/win.conf"), pack("packs/db.conf"), "packs.p"),
        (option(json!(1)), option(json!(2)), "options.events_max"),
    ] {
        let expected = format!("tags/a.json and tags/b.json disagree about {place}");
        assert_eq!(outcome(&default, &[&one, &other]), Err(expected));
    }

    let every = |seconds| query(json!({"query": "A", "interval": seconds}));
    let settled = outcome(&default, &[&every(1), &every(2), &query(json!({"interval": 3}))]);
    assert_eq!(settled, Ok(every(3)));
}

#[test]
fn notes_and_spelling_are_no_conflict_and_a_real_one_is_a_warning() {
    let file = |note: &str, shard: Value| {
        let query = json!({"query": "Q", "shard": shard, "description": note});
        json!({"description": note, "schedule": {"q": query}}).to_string()
    };
    let warnings = |other: &str| {
        let one = file("one", json!(60));
        let files = [(DEFAULT, "{}"), ("tags/a.json", &one), ("tags/b.json", other)];
        parse(&files).unwrap().warnings().concat()
    };
    assert_eq!(warnings(&file("other", json!("60"))), "");
    assert!(warnings(&file("one", json!(61))).starts_with("tags/a.json and tags/b.json disagree"));
}

#[test]
fn an_override_that_could_never_take_effect_is_refused() {
    let default = json!({"packs": {"p": "packs/db.conf"}});
    for (tag, cause) in [
        (json!({"schedule": {"d": null}}), "to remove (there is packs.p.queries.d)"),
        (json!({"packs": {"pp": null}}), "packs.pp is null"),
        (json!({"packs": {"pp": {"shard": 10}}}), "packs.pp adjusts a pack that no file has"),
        (json!({"file_paths": {"etc": null}}), "file_paths.etc is null"),
    ] {
        let fault = outcome(&default, &[&tag]).unwrap_err();
        assert!(fault.starts_with("tags/a.json: ") && fault.contains(cause), "{fault}");
    }
}
