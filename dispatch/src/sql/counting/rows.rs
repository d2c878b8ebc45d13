//! Picking a few cells from each row of a result, and keeping nothing else.

use std::{borrow::Cow, collections::BTreeSet, fmt};

use serde::{
    Deserializer,
    de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use crate::Error;

/// `None` where a row lacks the column.
pub(super) type Cell<'a> = Option<Cow<'a, str>>;

/// Hands over the cells that each row has in these columns.
pub(super) fn each<'a>(
    json: &'a str,
    columns: &[String],
    mut take: impl FnMut(&[Cell<'a>]),
) -> Result<(), Error> {
    let mut cells = vec![None; columns.len()];
    walk(json, |event| match event {
        Event::Cell { name, value } => {
            let name = text(name);
            if let Some(place) = columns.iter().position(|column| *column == name) {
                cells[place].get_or_insert_with(|| text(value));
            }
        }
        Event::EndOfRow => {
            take(&cells);
            cells.fill(None);
        }
    })
}

/// Enough of a result's columns to show what a mistyped name should have been.
pub(super) fn some_columns(json: &str) -> Result<Vec<String>, Error> {
    let mut names = BTreeSet::new();
    walk(json, |event| {
        if let Event::Cell { name, .. } = event
            && names.len() < 100
        {
            let name = text(name);
            names.insert(name[..name.floor_char_boundary(256)].to_owned());
        }
    })?;
    Ok(names.into_iter().collect())
}

/// A string's text, nothing for null, and the JSON of anything else. That includes a string with
/// half a surrogate pair, which one node could otherwise use to fail the count of all.
fn text(value: &RawValue) -> Cow<'_, str> {
    let json = value.get();
    if json == "null" {
        return Cow::Borrowed("");
    }
    match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(plain) if !plain.contains('\\') => Cow::Borrowed(plain),
        Some(_) => serde_json::from_str(json).map_or(Cow::Borrowed(json), Cow::Owned),
        None => Cow::Borrowed(json),
    }
}

enum Event<'a> {
    Cell { name: &'a RawValue, value: &'a RawValue },
    EndOfRow,
}

fn walk<'a>(json: &'a str, mut on: impl FnMut(Event<'a>)) -> Result<(), Error> {
    let walked = serde_json::Deserializer::from_str(json).deserialize_seq(Walker(&mut on));
    walked.map(drop).map_err(|error| Error::database(sqlx::Error::Decode(Box::new(error))))
}

/// Visits the array of rows, and then each row.
struct Walker<'f, F>(&'f mut F);

impl<'de, F: FnMut(Event<'de>)> Visitor<'de> for Walker<'_, F> {
    type Value = IgnoredAny;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array of objects")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut rows: A) -> Result<IgnoredAny, A::Error> {
        while rows.next_element_seed(Walker(&mut *self.0))?.is_some() {
            (self.0)(Event::EndOfRow);
        }
        Ok(IgnoredAny)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut row: A) -> Result<IgnoredAny, A::Error> {
        while let Some((name, value)) = row.next_entry()? {
            (self.0)(Event::Cell { name, value });
        }
        Ok(IgnoredAny)
    }
}

impl<'de, F: FnMut(Event<'de>)> DeserializeSeed<'de> for Walker<'_, F> {
    type Value = IgnoredAny;

    fn deserialize<D: Deserializer<'de>>(self, row: D) -> Result<IgnoredAny, D::Error> {
        row.deserialize_map(self)
    }
}
