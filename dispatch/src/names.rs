//! How the names that nodes send are stored and compared.

use std::collections::HashMap;

use serde_json::value::RawValue;

pub(crate) const MAX_NAME_BYTES: usize = 1 << 10;

/// The host names that any machine may have, besides `localhost` in any domain.
pub(crate) const PLACEHOLDERS: [&str; 4] = ["", "(none)", "ip6-localhost", "ip6-loopback"];

/// Text from a node, in a form that every database can store.
pub(crate) fn storable(text: &str) -> String {
    text.replace('\0', "\u{FFFD}")
}

/// The form in which hosts, tags and platforms are compared.
pub(crate) fn fold(text: &str) -> String {
    storable(text.trim()).to_lowercase()
}

/// The name in osquery's `host_details`, if `hostname` is a placeholder and that is not.
pub(crate) fn better_name(hostname: &str, details: &str) -> Option<String> {
    if !is_placeholder(hostname) {
        return None;
    }
    let system = member(details, "system_info")?;
    let name = |field| serde_json::from_str::<String>(member(system, field)?).ok();
    let names = ["computer_name", "local_hostname"].into_iter().filter_map(name);
    names
        .map(|name| storable(name.trim()))
        .find(|name| !is_placeholder(name) && name.len() <= MAX_NAME_BYTES)
}

pub(crate) fn is_placeholder(hostname: &str) -> bool {
    let name = fold(hostname);
    PLACEHOLDERS.contains(&&*name)
        || matches!(first_label(&name), "localhost" | "localhost4" | "localhost6")
}

/// A host name without its domain.
pub(crate) fn first_label(name: &str) -> &str {
    name.split_once('.').map_or(name, |(label, _)| label)
}

fn member<'a>(object: &'a str, name: &str) -> Option<&'a str> {
    serde_json::from_str::<HashMap<String, &RawValue>>(object).ok()?.remove(name).map(RawValue::get)
}
