//! What an entry keeps of a request's body.

use serde_json::{Map, Value};

use crate::{
    access::Tokens,
    http::json::{self, Nesting, members},
    limits,
};

/// The JSON that is kept of each field, if the request has changed nothing.
const FIELD_BYTES: usize = 1_000;

/// The body, written afresh so that any reader can parse it. `None` for one that no handler takes.
pub(super) fn known_fields(tokens: &Tokens, known: &[String], body: &[u8]) -> Option<Value> {
    let body = str::from_utf8(json::object(body).ok()?).ok()?;
    if Nesting::deepest(body) > limits::NESTING {
        return None;
    }
    let mut fields: Map<String, Value> = serde_json::from_str(body).ok()?;
    fields.retain(|name, _| known.contains(name));
    fields.values_mut().for_each(|value| hide_tokens(tokens, value));
    Some(Value::Object(fields))
}

fn hide_tokens(tokens: &Tokens, value: &mut Value) {
    match value {
        Value::String(text) => *text = tokens.hide_in(text),
        Value::Array(values) => values.iter_mut().for_each(|value| hide_tokens(tokens, value)),
        Value::Object(fields) => fields.values_mut().for_each(|value| hide_tokens(tokens, value)),
        _ => {}
    }
}

/// With each long field cut down to its start, and a note of how much is missing.
pub(super) fn shortened(mut fields: Value) -> Value {
    for (_, value) in members(&mut fields).filter(|(_, value)| size(value) > FIELD_BYTES) {
        *value = match value.take() {
            Value::String(text) => start_of_text(&text).into(),
            Value::Array(items) => start_of_list(items).into(),
            _ => "…".into(),
        };
    }
    fields
}

fn start_of_text(text: &str) -> String {
    let mut start = &text[..text.floor_char_boundary(FIELD_BYTES - 2)];
    // An escape takes up to six bytes.
    while size(&start.into()) > FIELD_BYTES {
        start = &start[..start.floor_char_boundary(start.len() * 3 / 4)];
    }
    format!("{start}… and {} more bytes", text.len() - start.len())
}

fn start_of_list(mut items: Vec<Value>) -> Vec<Value> {
    let mut bytes = 0;
    let fits = |item: &&Value| {
        bytes += size(item) + 1;
        bytes < FIELD_BYTES
    };
    let kept = items.iter().take_while(fits).count();
    let note = format!("… and {} more", items.len() - kept);
    items.truncate(kept);
    items.push(note.into());
    items
}

fn size(value: &Value) -> usize {
    value.to_string().len()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn no_kind_of_field_stays_long() {
        let long = "é\u{1}".repeat(5_000);
        let hosts = vec!["web-1"; 2_500];
        for field in [json!(long), json!([long]), json!(hosts), json!({&long: 1})] {
            let cut = shortened(json!({"all": true, "field": field}));
            assert_eq!(cut["all"], true);
            assert!(
                size(&cut["field"]) < FIELD_BYTES + 50 && cut.to_string().contains('…'),
                "{cut}"
            );
        }
    }
}
