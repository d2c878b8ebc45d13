//! What the registry understands of a node's details: one row from each of three osquery tables.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use crate::{
    id::hash,
    names::{MAX_NAME_BYTES, fold, is_placeholder, is_placeholder_number},
};

pub(crate) const TABLES: [&str; 3] = ["system_info", "os_version", "osquery_info"];

/// An enrolment has these columns, and `SELECT *` leaves them out.
const HIDDEN: [&str; 2] = ["pid_with_namespace", "mount_namespace_id"];

/// Four bytes for each of [`TABLES`], which are zero for a table that is missing.
pub(crate) type Digest = [u8; 12];

/// An object's members, unparsed.
pub(crate) type Members<'a> = BTreeMap<String, &'a RawValue>;

/// The columns that have a value, by table.
pub(crate) struct Details(BTreeMap<&'static str, BTreeMap<String, String>>);

/// What is stored beside the details, so that nothing else has to parse them.
pub(crate) struct Summary {
    /// Each name is in folded form. It is blank if it would not help to find the node.
    pub(crate) computer_name: String,
    pub(crate) serial: String,
    pub(crate) uuid: String,
    pub(crate) digest: Digest,
}

impl Details {
    /// Passes over whatever is not in osquery's form.
    pub(crate) fn parse(json: &str) -> Self {
        let tables = members(json);
        let rows =
            TABLES.into_iter().filter_map(|table| Some((table, columns(tables.get(table)?))));
        Self(rows.collect())
    }

    /// Blank if it is missing.
    pub(crate) fn get(&self, table: &str, column: &str) -> &str {
        self.0.get(table).and_then(|row| row.get(column)).map_or("", String::as_str)
    }

    pub(crate) fn digest(&self) -> Digest {
        let mut digest = Digest::default();
        for (table, part) in TABLES.into_iter().zip(digest.as_chunks_mut::<4>().0) {
            if let Some(row) = self.0.get(table) {
                let json = serde_json::to_vec(row).expect("strings are JSON");
                *part = (hash(b'd', &json) as u32).max(1).to_be_bytes();
            }
        }
        digest
    }

    pub(crate) fn summary(&self, identifier: &str, hostname: &str) -> Summary {
        let known = [fold(identifier), fold(hostname)];
        let name = |column, is_placeholder: fn(&str) -> bool| {
            let name = fold(self.get("system_info", column));
            let is_useless =
                name.len() > MAX_NAME_BYTES || is_placeholder(&name) || known.contains(&name);
            if is_useless { String::new() } else { name }
        };
        Summary {
            computer_name: name("computer_name", is_placeholder),
            serial: name("hardware_serial", is_placeholder_number),
            uuid: name("uuid", is_placeholder_number),
            digest: self.digest(),
        }
    }
}

/// None, if this is not an object.
pub(crate) fn members(json: &str) -> Members<'_> {
    serde_json::from_str(json).unwrap_or_default()
}

/// osquery leaves out of an enrolment what a query gives as blank, and may or may not quote a
/// number. Neither is a change.
fn columns(row: &RawValue) -> BTreeMap<String, String> {
    let mut columns = BTreeMap::new();
    for (column, value) in members(row.get()) {
        let text = match serde_json::from_str::<Option<String>>(value.get()) {
            Ok(text) => text.unwrap_or_default(),
            Err(_) => value.get().to_owned(),
        };
        if !text.is_empty() && !HIDDEN.contains(&&*column) {
            columns.insert(column, text);
        }
    }
    columns
}
