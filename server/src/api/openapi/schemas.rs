//! What the types' schemas cannot say through a derive.

use serde_json::{Map, Value, json};

use crate::{http::json::members, wire::Field};

/// Takes the document's schemas, by name.
pub(super) fn complete(schemas: &mut Value) {
    add_target_rules(&mut schemas["Targets"]);
    let derived = schemas.clone();
    for (_, schema) in members(schemas) {
        if schema.get("allOf").is_some() {
            *schema = Value::Object(flattened(schema, &derived));
        }
    }
    let has = |list: &str| json!({"required": [list], "properties": {list: {"minItems": 1}}});
    schemas["ChangeTags"]["anyOf"] = json!([has("add"), has("remove")]);
}

/// No value is blank, and there is either `all` or a list. Only `not_tags` can go with `all`.
fn add_target_rules(targets: &mut Value) {
    let mut no_list = json!({"all": {"const": true}});
    let mut some_list = Vec::new();
    for (kind, field) in Field::ALL.map(|field| (field, field.to_string())) {
        let value = &mut targets["properties"][&field]["items"];
        *value = json!({"type": "string", "minLength": 1, "pattern": r"[^\s\x85]"});
        if kind != Field::NotTags {
            no_list[&field] = json!({"type": "null"});
        }
        some_list.push(json!({"required": [field], "properties": {&field: {"type": "array"}}}));
    }
    // Each request that has targets refuses unknown fields, which a derive omits beside a flatten.
    targets["additionalProperties"] = false.into();
    targets["oneOf"] = json!([
        {"required": ["all"], "properties": no_list},
        {"properties": {"all": {"const": false}}, "anyOf": some_list},
    ]);
}

/// One object with the fields of all its parts.
///
/// A flattened struct is derived as an `allOf`. In that, a part that refuses unknown fields would
/// refuse those of the other parts.
fn flattened(schema: &Value, schemas: &Value) -> Map<String, Value> {
    if let Some(name) = schema["$ref"].as_str().and_then(|path| path.rsplit('/').next()) {
        return flattened(&schemas[name], schemas);
    }
    let mut whole = schema.as_object().cloned().unwrap_or_default();
    let Some(Value::Array(parts)) = whole.shift_remove("allOf") else { return whole };
    for (keyword, value) in parts.iter().flat_map(|part| flattened(part, schemas)) {
        match (whole.get_mut(&keyword), value) {
            (Some(Value::Object(fields)), Value::Object(more)) => fields.extend(more),
            (Some(Value::Array(names)), Value::Array(more)) => names.extend(more),
            (Some(Value::String(text)), Value::String(more)) if keyword == "description" => {
                *text = format!("{text}\n\n{more}");
            }
            (_, value) => _ = whole.insert(keyword, value),
        }
    }
    whole
}
