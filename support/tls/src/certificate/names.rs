//! The hosts that a certificate is for, and what to call it.

use std::net::IpAddr;

use super::{Certificate, Extensions};
use crate::Rules;

/// The name of a subject or an issuer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Name {
    pub(super) der: Vec<u8>,
    /// The first of its common names.
    pub(super) common: Option<Vec<u8>>,
}

impl Name {
    fn label(&self) -> String {
        match &self.common {
            Some(name) => String::from_utf8_lossy(name).into(),
            None => "(no common name)".into(),
        }
    }
}

impl Certificate {
    /// An alternative name must match, or the common name if there is no alternative name of the
    /// host's kind. Only libpq looks for an address anywhere but among the addresses. `strictly`
    /// allows only an alternative name of the host's kind.
    pub(crate) fn is_for(&self, host: &str, rules: Rules, strictly: bool) -> bool {
        let Extensions { dns_names, ip_addresses, .. } = &self.extensions;
        let matches = |name: &Vec<u8>| name_matches(name, host, rules);
        let by_dns_name = dns_names.iter().any(matches);
        let by_common_name = !strictly && self.subject.common.as_ref().is_some_and(matches);
        let octets = match host.parse() {
            Ok(IpAddr::V4(address)) => address.octets().to_vec(),
            Ok(IpAddr::V6(address)) => address.octets().to_vec(),
            Err(_) => return by_dns_name || (dns_names.is_empty() && by_common_name),
        };
        if ip_addresses.contains(&octets) {
            return true;
        }
        let by_name = by_dns_name || (ip_addresses.is_empty() && by_common_name);
        rules == Rules::Libpq && !strictly && by_name
    }

    /// Whether it names a host in the way that every client reads.
    pub fn has_alternative_names(&self) -> bool {
        !self.extensions.dns_names.is_empty() || !self.extensions.ip_addresses.is_empty()
    }

    /// The names that a host can match, each with its kind, as `openssl` writes them.
    pub fn names(&self) -> Vec<String> {
        let Extensions { dns_names, ip_addresses, .. } = &self.extensions;
        let mut names = Vec::new();
        for name in dns_names {
            names.push(format!("DNS:{}", String::from_utf8_lossy(name)));
        }
        for address in ip_addresses.iter().filter_map(|octets| address(octets)) {
            names.push(format!("IP:{address}"));
        }
        if dns_names.is_empty() && self.subject.common.is_some() {
            names.push(format!("CN={}", self.subject.label()));
        }
        names
    }

    /// Those names of an older certificate that this one is not for.
    pub fn lost_names(&self, old: &Self) -> Vec<String> {
        let is_kept = |name: &String| {
            let host = name.split_once([':', '=']).map_or("", |(_kind, host)| host);
            self.names().contains(name) || self.is_for(host, Rules::OpenSsl, false)
        };
        old.names().into_iter().filter(|name| !is_kept(name)).collect()
    }

    /// What to call it in a message.
    pub fn subject_name(&self) -> String {
        self.subject.label()
    }

    /// What to call its issuer in a message.
    pub fn issuer_name(&self) -> String {
        self.issuer.label()
    }
}

fn address(octets: &[u8]) -> Option<IpAddr> {
    match <[u8; 4]>::try_from(octets) {
        Ok(v4) => Some(v4.into()),
        Err(_) => <[u8; 16]>::try_from(octets).ok().map(IpAddr::from),
    }
}

/// A leading `*.` stands for exactly one label. Only libpq takes one before a single label.
fn name_matches(name: &[u8], host: &str, rules: Rules) -> bool {
    match (name.strip_prefix(b"*."), host.split_once('.')) {
        (Some(parent), Some((label, rest))) => {
            let is_narrow = rest.contains('.') || (rules == Rules::Libpq && !rest.is_empty());
            !label.is_empty() && is_narrow && parent.eq_ignore_ascii_case(rest.as_bytes())
        }
        _ => name.eq_ignore_ascii_case(host.as_bytes()),
    }
}
