//! Reads a URL. No error quotes it, since a mistake can put a password in any part.

#[cfg(test)]
mod tests;

use std::fmt;

use dispatch_cache_core::CacheError;
use percent_encoding::percent_decode_str;
use url::{Host, Url};

use crate::{address::Address, error::misconfigured, login::Login};

const SERVER_PORT: u16 = 6379;

pub(crate) struct Location {
    pub(crate) deployment: Deployment,
    pub(crate) tls: bool,
    pub(crate) login: Login,
}

#[derive(Debug)]
pub(crate) enum Deployment {
    Single(Address),
    #[cfg(feature = "sentinel")]
    Sentinel(crate::sentinel::Sentinels),
    #[cfg(feature = "cluster")]
    Cluster(crate::cluster::Seeds),
}

/// What follows the credentials. The `url` crate cannot split it, as it may have several hosts.
struct Parts<'a> {
    hosts: &'a str,
    path: &'a str,
    query: &'a str,
}

impl Location {
    pub(crate) fn parse(url: &str) -> Result<Self, CacheError> {
        let url = url.trim_start_matches('\u{feff}').trim();
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        let (transport, kind) = scheme.split_at(scheme.find('+').unwrap_or(scheme.len()));
        let read_deployment = match (transport, kind) {
            ("redis" | "rediss", "") => single,
            ("redis" | "rediss", "+sentinel") => sentinel,
            ("redis" | "rediss", "+cluster") => cluster,
            _ => {
                return Err(bad_url(
                    "it must start with redis://, redis+sentinel:// or redis+cluster://, \
                     or with rediss in place of redis for TLS",
                ));
            }
        };

        let (credentials, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        if credentials.contains(['/', '?', '#']) || rest.contains('#') {
            return Err(bad_url("write /, ?, # and @ in a password as %2F, %3F, %23 and %40"));
        }
        let (username, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let path = path.trim_end_matches('/');

        let (deployment, database) = read_deployment(&Parts { hosts, path, query })?;
        let username = decode(username)?;
        let password = decode(password)?;
        let login = Login { username, password, callback: None, database };
        Ok(Self { deployment, tls: transport == "rediss", login })
    }
}

fn single(parts: &Parts<'_>) -> Result<(Deployment, u32), CacheError> {
    if parts.hosts.contains(',') {
        return Err(bad_url("several hosts need redis+sentinel:// or redis+cluster://"));
    }
    parts.refuse_options()?;
    Ok((Deployment::Single(address(parts.hosts, SERVER_PORT)?), database(parts.path)?))
}

#[cfg(feature = "sentinel")]
fn sentinel(parts: &Parts<'_>) -> Result<(Deployment, u32), CacheError> {
    const SENTINEL_PORT: u16 = 26379;

    let addresses = parts.addresses(SENTINEL_PORT)?;
    let (service, number) = parts.path.split_once('/').unwrap_or((parts.path, ""));
    let service = decode(service)?.ok_or_else(|| bad_url("/<service> must follow the hosts"))?;
    let mut login = Login::default();
    for option in parts.query.split('&').filter(|option| !option.is_empty()) {
        match option.split_once('=') {
            Some(("sentinel_username", value)) => login.username = decode(value)?,
            Some(("sentinel_password", value)) => login.password = decode(value)?,
            _ => {
                return Err(bad_url(
                    "its only options are sentinel_username and sentinel_password",
                ));
            }
        }
    }
    let sentinels = crate::sentinel::Sentinels { addresses, service, login };
    Ok((Deployment::Sentinel(sentinels), database(number)?))
}

#[cfg(not(feature = "sentinel"))]
fn sentinel(_: &Parts<'_>) -> Result<(Deployment, u32), CacheError> {
    Err(crate::error::needs_feature("sentinel"))
}

#[cfg(feature = "cluster")]
fn cluster(parts: &Parts<'_>) -> Result<(Deployment, u32), CacheError> {
    parts.refuse_options()?;
    if database(parts.path)? != 0 {
        return Err(bad_url("a Cluster has only database 0"));
    }
    Ok((Deployment::Cluster(crate::cluster::Seeds::new(parts.addresses(SERVER_PORT)?)), 0))
}

#[cfg(not(feature = "cluster"))]
fn cluster(_: &Parts<'_>) -> Result<(Deployment, u32), CacheError> {
    Err(crate::error::needs_feature("cluster"))
}

impl Parts<'_> {
    #[cfg(any(feature = "cluster", feature = "sentinel"))]
    fn addresses(&self, default_port: u16) -> Result<Vec<Address>, CacheError> {
        self.hosts.split(',').map(|host| address(host, default_port)).collect()
    }

    fn refuse_options(&self) -> Result<(), CacheError> {
        if self.query.is_empty() { Ok(()) } else { Err(bad_url("it takes no ?options")) }
    }
}

fn address(text: &str, default_port: u16) -> Result<Address, CacheError> {
    let url = Url::parse(&format!("redis://{}", text.trim())).map_err(bad_url)?;
    let host = match url.host().ok_or_else(|| bad_url("empty host"))? {
        Host::Ipv6(address) => address.to_string(),
        host => host.to_string(),
    };
    match url.port().unwrap_or(default_port) {
        0 => Err(bad_url("invalid port number")),
        port => Ok(Address { host, port }),
    }
}

fn database(number: &str) -> Result<u32, CacheError> {
    match number {
        "" => Ok(0),
        number => number.parse().map_err(|_| bad_url("the database must be a number, as in /0")),
    }
}

/// `None` if the text is empty.
fn decode(text: &str) -> Result<Option<String>, CacheError> {
    let text = percent_decode_str(text).decode_utf8();
    let text = text.map_err(|_| bad_url("a %-escape is not UTF-8; write % itself as %25"))?;
    Ok(Some(text.into_owned()).filter(|text| !text.is_empty()))
}

fn bad_url(reason: impl fmt::Display) -> CacheError {
    misconfigured(format!("bad Redis URL: {reason}"))
}
