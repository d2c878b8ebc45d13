//! Flags that can hold a secret, each with its `-file` form.
//!
//! Declare the flag as a [`SecretString`] with `hide_env_values`, and parse it afterwards: clap
//! prints any value that it refuses.
//!
//! In a file, a line that starts with `#` is a comment. So it is in a value of several lines, which
//! is a file's text. A value of one line is the secret itself, whatever it starts with.
//!
//! An enrol secret's tags are in a comment above it, so that they can be no part of any secret, and
//! so that agents can read the same file.

pub(crate) mod accepted;

use std::{
    fs, mem,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use dispatch_queries::normalize_tag;
use secrecy::{ExposeSecret, SecretString};
use tracing::level_filters::LevelFilter;

use crate::{limits, output, text_file::Text};

const TAGS_LABELS: [&str; 4] = ["enrolltags", "enroltags", "enrolltag", "enroltag"];

/// A secret, and how to point at it without showing it.
pub(crate) struct Located {
    pub(crate) secret: SecretString,
    /// As in `line 3 of tokens`.
    pub(crate) place: String,
    /// Those of the `# enroll-tags:` lines between it and the secret before, as they are stored.
    pub(crate) tags: Vec<String>,
}

/// The value of `flag` or of its `-file` form, if either was given.
pub(crate) fn one(
    flag: &str,
    value: &Option<SecretString>,
    file: &Option<PathBuf>,
) -> Result<Option<SecretString>> {
    let mut values = several(flag, value.as_slice(), file.as_slice())?;
    ensure!(values.len() <= 1, "{flag} and {flag}-file take one value between them, on one line");
    Ok(values.pop())
}

/// Every value of `flag` and of its `-file` form. Each line of either is a value.
pub(crate) fn several(
    flag: &str,
    values: &[SecretString],
    files: &[PathBuf],
) -> Result<Vec<SecretString>> {
    located(flag, values, files).map(bare)
}

/// Like [`several`], with the place of each.
pub(crate) fn located(
    flag: &str,
    values: &[SecretString],
    files: &[PathBuf],
) -> Result<Vec<Located>> {
    let mut secrets = Vec::new();
    for value in values {
        secrets.extend(in_value(flag, value.expose_secret(), warn)?);
    }
    for file in files {
        let is_url = file.to_string_lossy().contains("://") && !file.exists();
        ensure!(!is_url, "{flag}-file takes a file: give a URL to {flag}");
        secrets.extend(in_file(file, warn)?);
    }
    Ok(secrets)
}

/// The secrets in a file, one to a line. There is at least one.
pub(crate) fn read(file: &Path) -> Result<Vec<SecretString>> {
    in_file(file, warn).map(bare)
}

/// Like [`read`], without repeating its warnings.
pub(crate) fn read_again(file: &Path) -> Result<Vec<SecretString>> {
    in_file(file, drop).map(bare)
}

/// The secret that a client means by this text. osqueryd sends the whole of its file, with any
/// byte order mark, comments and further secrets. Only the first counts, so one try is one guess.
pub(crate) fn meant_by(text: &str) -> Option<&str> {
    let is_one_line = lines(text).nth(1).is_none();
    lines(text).map(|(_, line)| line).find(|line| is_one_line || !line.starts_with('#'))
}

/// Whether this could be a URL with credentials, or the end of one that a space cut in two.
pub(crate) fn may_hold_credentials(text: &str) -> bool {
    text.contains('@') || text.contains("password=")
}

fn in_file(file: &Path, warn: impl FnMut(String)) -> Result<Vec<Located>> {
    let name = file.display().to_string();
    let cannot_read = || format!("cannot read {name}");
    let text = Text::decode(&fs::read(file).with_context(cannot_read)?);
    let matters = |line: &str| {
        !line.trim_start().starts_with('#') || after_label(line, &TAGS_LABELS).is_some()
    };
    in_text(&name, text.checked(matters).with_context(cannot_read)?, warn)
}

fn in_value(flag: &str, value: &str, mut warn: impl FnMut(String)) -> Result<Vec<Located>> {
    let [(_, line)] = lines(value).collect::<Vec<_>>()[..] else {
        return in_text(flag, value, warn);
    };
    if line.starts_with('#') {
        warn(format!("{flag} starts with #, and is taken as a secret: in a file it is a comment"));
    }
    Ok(vec![Located { secret: line.into(), place: flag.into(), tags: Vec::new() }])
}

fn in_text(name: &str, text: &str, mut warn: impl FnMut(String)) -> Result<Vec<Located>> {
    let mut secrets = Vec::new();
    let mut tags = Vec::new();
    let mut tags_line = 0;
    for (number, line) in lines(text) {
        let place = format!("line {number} of {name}");
        if !line.starts_with('#') {
            if line.contains(" #") || line.contains("\t#") {
                warn(format!("all of {place} is the secret: a comment needs a line of its own"));
            } else if ["// ", "-- ", "; "].iter().any(|mark| line.starts_with(mark)) {
                warn(format!("{place} is a secret: only # starts a comment"));
            }
            secrets.push(Located { secret: line.into(), place, tags: mem::take(&mut tags) });
        } else if let Some(list) = after_label(line, &TAGS_LABELS) {
            tags.extend(tags_in(list).with_context(|| format!("cannot use the tags on {place}"))?);
            tags_line = number;
            if list.split(',').any(|tag| tag.trim().contains([' ', ';'])) {
                warn(format!("a tag on {place} has a space or a semicolon: only commas part tags"));
            }
        } else if after_label(line, &["tags", "tag"]).is_some() || lacks_its_colon(line) {
            warn(format!("{place} is only a comment: `# enroll-tags:` gives an enrol secret tags"));
        } else if line.trim_start_matches('#').starts_with(|next: char| !next.is_whitespace()) {
            warn(format!(
                "{place} is a comment, not a secret: if that is right, put a space after its #"
            ));
        }
    }
    ensure!(
        tags.is_empty(),
        "no secret follows the tags on line {tags_line} of {name}: put them above it"
    );
    match lines(text).next() {
        None => bail!("{name} is empty"),
        Some((number, _)) if secrets.is_empty() => bail!(
            "{name} holds no secret: line {number} starts with #, so it is a comment \
            (give a secret that starts with # by flag or variable)"
        ),
        Some(_) => Ok(secrets),
    }
}

/// What follows the colon in a comment, if the letters before it spell one of `labels`.
fn after_label<'a>(comment: &'a str, labels: &[&str]) -> Option<&'a str> {
    let (label, rest) = comment.split_once(':')?;
    labels.contains(&&*letters(label)).then_some(rest)
}

fn lacks_its_colon(comment: &str) -> bool {
    TAGS_LABELS.iter().any(|label| letters(comment).starts_with(label))
}

fn letters(comment: &str) -> String {
    comment.replace(['#', ' ', '\t', '-', '_'], "").to_lowercase()
}

fn tags_in(list: &str) -> Result<Vec<String>> {
    let tags = list.split(',').filter(|tag| !tag.trim().is_empty()).map(normalize_tag);
    let tags = tags.collect::<Result<Vec<_>, _>>()?;
    ensure!(
        (1..=limits::TAGS_AT_ONCE).contains(&tags.len()),
        "there must be from 1 to {}",
        limits::TAGS_AT_ONCE
    );
    Ok(tags)
}

/// The lines that are not blank, trimmed, with their numbers.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let numbered = (1..).zip(text.lines().flat_map(|line| line.split('\r')));
    // Joining files leaves a byte order mark where each began.
    let parts = numbered.flat_map(|(n, line)| line.split('\u{feff}').map(move |it| (n, it.trim())));
    parts.filter(|(_, line)| !line.is_empty())
}

fn bare(secrets: Vec<Located>) -> Vec<SecretString> {
    secrets.into_iter().map(|located| located.secret).collect()
}

/// Only the server has a log.
fn warn(warning: String) {
    if LevelFilter::current() == LevelFilter::OFF {
        output::note(format_args!("warning: {warning}"));
    } else {
        tracing::warn!("{warning}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The secrets in a value, and the warnings about it.
    fn parse(value: &str) -> (Vec<String>, Vec<String>) {
        let mut warnings = Vec::new();
        let secrets = bare(in_value("it", value, |warning| warnings.push(warning)).unwrap());
        (secrets.iter().map(|secret| secret.expose_secret().into()).collect(), warnings)
    }

    #[test]
    fn a_file_gives_the_same_secrets_however_it_was_saved() {
        for text in [
            "a b\nc#",
            "a b\r\nc#\r\n",
            "\u{feff}a b\n\n c# \n",
            "a b\rc#\r",
            "\u{feff}# ops team\r\na b\n#\n  ## others\n####\n\u{feff}#\tc\nc#",
        ] {
            assert_eq!(parse(text), (vec!["a b".into(), "c#".into()], vec![]), "{text:?}");
            assert_eq!(meant_by(text), Some("a b"));
        }
    }

    #[test]
    fn a_secret_or_a_tag_that_did_not_decode_is_an_error() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let first = |saved: &[u8]| {
            fs::write(&file, saved).unwrap();
            let secrets = read(file.path()).map_err(|error| output::causes(&error))?;
            Ok::<_, String>(secrets[0].expose_secret().to_owned())
        };
        assert_eq!(first(&crate::text_file::utf16("hunter2\r\n")).unwrap(), "hunter2");
        assert_eq!(first(b"# S\xf8ren\nhunter2").unwrap(), "hunter2");
        for saved in [&b"\nhunter\xf8"[..], b"\n# enroll-tags: k\xf8ge\nhunter2", b"\nh\0u\0"] {
            assert!(first(saved).unwrap_err().contains("line 2 is not UTF-8"), "{saved:?}");
        }
    }

    #[test]
    fn a_doubtful_line_is_named_by_its_number_and_not_shown() {
        let (secrets, warnings) = parse("# fine\r\n\r\n#hunter2\r\nhunter3 # alice\r\n");
        assert_eq!(secrets, ["hunter3 # alice"]);
        assert!(warnings[0].starts_with("line 3 of it is a comment"), "{warnings:?}");
        assert!(warnings[1].starts_with("all of line 4 of it is the secret"), "{warnings:?}");
        assert!(!warnings.concat().contains("hunter"));

        let (_, warnings) = parse("// ops team\n# enroll-tags laptops\nhunter2");
        assert_eq!(warnings[0], "line 1 of it is a secret: only # starts a comment");
        assert!(warnings[1].starts_with("line 2 of it is only a comment"), "{warnings:?}");
    }

    #[test]
    fn only_a_value_of_one_line_can_start_with_a_hash() {
        let (secrets, warnings) = parse("#hunter2\n");
        assert_eq!((secrets, warnings.len()), (vec!["#hunter2".into()], 1));
        assert_eq!(meant_by("\u{feff}#hunter2"), Some("#hunter2"));
        let error = in_text("tokens", "\n#hunter2\n", drop).err().unwrap().to_string();
        assert!(error.starts_with("tokens holds no secret: line 2 starts with #"), "{error}");
    }

    #[test]
    fn a_blank_value_is_an_error_and_not_a_secret() {
        let error = one("--api-token", &Some(" \n".into()), &None).unwrap_err();
        assert_eq!(error.to_string(), "--api-token is empty");
    }
}
