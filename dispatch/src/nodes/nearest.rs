//! Guessing what was meant by a value that matched nothing.

use strsim::osa_distance;

use crate::names::first_label;

/// A comparison costs the product of the lengths, and nodes choose their own names.
const COMPARED_BYTES: usize = 64;

/// For how many values to look among this many names, so that a long list ends quickly.
pub(super) fn affordable(names: usize) -> usize {
    (1_000_000 / names.max(1)).clamp(3, 100)
}

/// The first of the names that are fewest edits from `value`. A domain only breaks ties, so
/// `web-1` is nearer to `web-1.example.com` than to `web-2`.
pub(super) fn nearest<'a>(value: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let edits = |part: fn(&str) -> &str, name| osa_distance(part(head(value)), part(head(name)));
    let names: Vec<_> = names.map(|name| (edits(first_label, name), name)).collect();
    let fewest = names.iter().map(|&(edits, _)| edits).min()?;
    let tied = names.into_iter().filter_map(|(edits, name)| (edits == fewest).then_some(name));
    tied.min_by_key(|name| edits(|whole| whole, name))
}

fn head(text: &str) -> &str {
    &text[..text.floor_char_boundary(COMPARED_BYTES)]
}
