//! Laying one config over another.

use std::collections::HashSet;

use serde_json::{Map, Value};

/// Objects merge key by key, lists are joined, `null` removes a key, and other values replace.
pub(super) fn merge(base: &mut Value, over: &Value) {
    merge_at(&mut Vec::new(), base, over);
}

fn merge_at<'a>(path: &mut Vec<&'a str>, base: &mut Value, over: &'a Value) {
    if stands_alone(path, over) {
        *base = Value::Null;
    }
    // Even over nothing, an object is merged and not copied, so that its nulls are left out.
    if over.is_object() && !base.is_object() {
        *base = Map::new().into();
    }
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            for (key, value) in over {
                if value.is_null() {
                    base.shift_remove(key);
                } else {
                    path.push(key);
                    merge_at(path, base.entry(key).or_insert(Value::Null), value);
                    path.pop();
                }
            }
        }
        (Value::Array(base), Value::Array(over)) => {
            let known: HashSet<_> = base.iter().collect();
            let new: Vec<_> = over.iter().filter(|item| !known.contains(item)).cloned().collect();
            base.extend(new);
        }
        (base, _) => *base = over.clone(),
    }
}

/// Whether a value would be wrong if it took on parts of the one that it replaces.
fn stands_alone(path: &[&str], value: &Value) -> bool {
    match path {
        // New SQL is a new query. Without any, the value adjusts the query that is there.
        ["schedule" | "auto_table_construction", _] | ["packs", _, "queries", _] => {
            value["query"].is_string()
        }
        // One flag's value, and lists in which the position matters.
        ["options" | "feature_vectors", _] | ["auto_table_construction", _, "columns"] => true,
        _ => false,
    }
}
