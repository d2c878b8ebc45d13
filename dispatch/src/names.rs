//! How the names that nodes send are stored and compared.

use std::collections::HashMap;

use serde_json::value::RawValue;

pub(crate) const MAX_NAME_BYTES: usize = 1 << 10;

/// The host names that any machine may have, besides `localhost` in any domain.
const PLACEHOLDERS: [&str; 4] = ["", "(none)", "ip6-localhost", "ip6-loopback"];

/// What firmware has for a serial number or a UUID when its maker set none, by letters and digits.
const PLACEHOLDER_NUMBERS: [&str; 24] = [
    "default",
    "defaultstring",
    "empty",
    "invalid",
    "none",
    "notapplicable",
    "notavailable",
    "notdefined",
    "notpresent",
    "notset",
    "notsettable",
    "notspecified",
    "null",
    "oemserial",
    "tobefilledbyoem",
    "undefined",
    "unknown",
    "sys1234567890",
    "00020003000400050006000700080009",
    "03000200040005000006000700080009",
    "030201000504070608090a0b0c0d0e0f",
    "10000000000080000040000000000000",
    "123456781234567890abcddeefaabbcc",
    "4c4c454400002010802080c04f202020",
];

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

/// Whether many machines have this serial number or UUID, which is in folded form.
pub(crate) fn is_placeholder_number(number: &str) -> bool {
    let plain: Vec<_> = number.chars().filter(|letter| letter.is_alphanumeric()).collect();
    // As in `0000`, `xxxx` and `fefe…`. That takes in the blank one, `-1` and `n/a`.
    let repeats = plain.iter().skip(2).zip(&plain).all(|(later, earlier)| later == earlier);
    let plain = String::from_iter(plain);
    let counts_up =
        ["0123456789abcdef", "1234567890123456789"].iter().any(|it| it.starts_with(&plain));
    let is_label = plain.contains("serialnumber") || plain == "oem";
    repeats || counts_up || is_label || PLACEHOLDER_NUMBERS.contains(&&*plain)
}

/// A host name without its domain.
pub(crate) fn first_label(name: &str) -> &str {
    name.split_once('.').map_or(name, |(label, _)| label)
}

fn member<'a>(object: &'a str, name: &str) -> Option<&'a str> {
    serde_json::from_str::<HashMap<String, &RawValue>>(object).ok()?.remove(name).map(RawValue::get)
}
