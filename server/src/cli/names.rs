//! How every command reads a tag or a host that it is given.

use anyhow::{Result, ensure};
use dispatch_queries::normalize_tag;

use super::api::Api;
use crate::wire::TagCount;

/// Less what a copy from a page or a spreadsheet leaves around it, unseen.
pub(super) fn trimmed(text: &str) -> &str {
    text.trim_matches(|it: char| {
        it.is_whitespace()
            || matches!(it, '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}')
            || matches!(it, '\u{2060}' | '\u{feff}')
    })
}

pub(super) fn host(text: &str) -> Result<String> {
    Ok(trimmed(text).to_owned())
}

/// A tag as it is stored. Pass it to [`refuse_lists`] too.
pub(super) fn tag(text: &str) -> Result<String> {
    let tag = trimmed(text);
    // In a URL's path, these would turn into another route.
    ensure!(!matches!(tag, "" | "." | ".."), "a tag cannot be blank, `.` or `..`");
    ensure!(!tag.contains(char::is_control), "a tag cannot hold a control character");
    Ok(normalize_tag(tag)?)
}

/// `a,b` is far more likely to mean two tags than one, unless some node has that very tag.
pub(super) async fn refuse_lists(api: &Api, tags: &[String]) -> Result<()> {
    let mut lists: Vec<_> = tags.iter().filter(|tag| tag.contains(',')).collect();
    if !lists.is_empty() {
        let accept = |known: TagCount| {
            lists.retain(|list| **list != known.tag);
            Ok(())
        };
        api.each(&["tags"], None, usize::MAX, accept).await?;
    }
    ensure!(
        lists.is_empty(),
        "{:?} would be one tag: give each as an argument or a flag of its own",
        lists[0]
    );
    Ok(())
}
