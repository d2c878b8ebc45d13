//! Cuts a URL into named values, where libpq cuts it.
//!
//! That is not where a web URL is cut: there may be several hosts, and `#` and `+` are plain text.

use percent_encoding::percent_decode_str;

use super::failure::invalid;
use crate::Error;

/// The values in a URL, decoded and in order, under the names of libpq's parameters.
pub(super) struct Parts {
    pub(super) pairs: Vec<(String, String)>,
    /// How many of the pairs came before the `?`.
    pub(super) before_query: usize,
    /// There is an `@` after the credentials. If that is where they were meant to end, then what
    /// we took for a host, a database or a parameter is a piece of the password.
    pub(super) has_stray_at: bool,
}

pub(super) fn split(url: &str) -> Result<Parts, Error> {
    let is_ours = |scheme: &str| matches!(&*scheme.to_lowercase(), "postgres" | "postgresql");
    let Some((_, rest)) = url.trim().split_once("://").filter(|(scheme, _)| is_ours(scheme)) else {
        return Err(invalid("it must start with postgres://", false));
    };
    let (credentials, rest) = split_credentials(rest);
    let has_stray_at = rest.contains('@');
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (hosts, database) = rest.split_once('/').unwrap_or((rest, ""));
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));

    let parts = || {
        let (hosts, ports) = split_hosts(hosts)?;
        let fixed = [
            ("user", user),
            ("password", password),
            ("host", &hosts),
            ("port", &ports),
            ("dbname", database),
        ];
        let mut pairs = Vec::new();
        for (name, value) in fixed.into_iter().filter(|(_, value)| !value.is_empty()) {
            pairs.push((name.to_owned(), decode(value)?));
        }
        let before_query = pairs.len();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair
                .split_once('=')
                .ok_or("a parameter has no `=`: write an `&` in a value as %26")?;
            let name = decode(name)?;
            let value = match plus_is_space(&name, value) {
                true => decode(&value.replace('+', " "))?,
                false => decode(value)?,
            };
            pairs.push((name, value));
        }
        Ok(Parts { pairs, before_query, has_stray_at })
    };
    parts().map_err(|problem| invalid(problem, has_stray_at))
}

/// libpq ends the credentials at the first `@`, unless a `/` comes before it. We differ in two
/// cases, where it would look for a host that cannot exist and sqlx finds the one that was meant.
fn split_credentials(text: &str) -> (&str, &str) {
    let Some(first) = text.find(['@', '/']).filter(|&at| text[at..].starts_with('@')) else {
        return ("", text);
    };
    // host?user=me@example
    let query = text[..first].split_once('?').map_or("", |(_, query)| query);
    let names_login = |pair: &str| pair.starts_with("user=") || pair.starts_with("password=");
    if query.split('&').any(names_login) {
        return ("", text);
    }
    // user:p@ss@host
    let hosts_end = text[first..].find(['/', '?']).map_or(text.len(), |end| first + end);
    text[..hosts_end].rfind('@').map_or(("", text), |last| (&text[..last], &text[last + 1..]))
}

/// Turns `a:1,[::1],b:2` into `a,::1,b` and `1,,2`.
fn split_hosts(text: &str) -> Result<(String, String), &'static str> {
    const IPV6: &str = "an IPv6 address must look like [::1] or [::1]:5432";
    let mut hosts = Vec::new();
    let mut ports = Vec::new();
    for item in text.split(',') {
        let (host, port) = match item.strip_prefix('[').map(|rest| rest.split_once(']')) {
            None => item.split_once(':').unwrap_or((item, "")),
            Some(None | Some(("", _))) => return Err(IPV6),
            Some(Some((host, ""))) => (host, ""),
            Some(Some((host, rest))) => (host, rest.strip_prefix(':').ok_or(IPV6)?),
        };
        hosts.push(host);
        ports.push(port);
    }
    Ok((hosts.join(","), ports.join(",")))
}

/// sqlx reads `+` as a space. We do so only where libpq's reading could not work.
fn plus_is_space(name: &str, value: &str) -> bool {
    let is_sqlx_name = name.starts_with("options[") || name.starts_with("ssl-");
    is_sqlx_name || name == "options" && (value.contains("-c+") || value.contains("+--"))
}

/// A `%` that starts no escape stands for itself.
fn decode(text: &str) -> Result<String, &'static str> {
    match percent_decode_str(text).decode_utf8() {
        Ok(text) if !text.contains('\0') => Ok(text.into_owned()),
        _ => Err("a percent escape gives a NUL, or text that is not UTF-8: write a `%` as %25"),
    }
}
