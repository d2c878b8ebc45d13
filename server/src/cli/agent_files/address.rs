//! Where agents reach the server.

use anyhow::{Context, Result, bail, ensure};
use url::{Host, Url};

use crate::data_dir::server_names;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Address {
    pub(super) name: String,
    pub(super) port: u16,
}

impl Address {
    pub(super) fn parse(text: &str) -> Result<Self> {
        const FORM: &str = "it must be HOST:PORT, such as fleet.example.com:8443";
        const IPV6: &str = "osqueryd cannot use an IPv6 address, which it cuts at the first \
            colon: give a host name that resolves to it";
        let text = text.trim();
        ensure!(text.parse::<std::net::Ipv6Addr>().is_err(), IPV6);
        let scheme = if text.contains("://") { "" } else { "https://" };
        let url = Url::parse(&format!("{scheme}{text}")).context(FORM)?;
        ensure!(url.scheme() == "https", "agents connect with HTTPS only");
        ensure!(url.as_str() == format!("{}/", url.origin().ascii_serialization()), FORM);
        let port = url.port().unwrap_or(443);
        ensure!(port != 0, "agents cannot connect to port 0");
        match url.host().context(FORM)? {
            Host::Ipv6(_) => bail!(IPV6),
            Host::Ipv4(address) if address.is_unspecified() => {
                bail!("0.0.0.0 is only for listening: give a name or address that agents can reach")
            }
            host => Ok(Self { name: server_names::normalise(&host.to_string())?, port }),
        }
    }

    pub(super) fn is_loopback(&self) -> bool {
        let address = self.name.parse::<std::net::Ipv4Addr>();
        self.name == "localhost" || address.is_ok_and(|address| address.is_loopback())
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.name, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_may_be_typed_in_several_ways() {
        for (text, written) in [
            (" Fleet.Example:8443 ", "fleet.example:8443"),
            ("HTTPS://fleet.example./", "fleet.example:443"),
            ("192.0.2.7", "192.0.2.7:443"),
        ] {
            assert_eq!(Address::parse(text).unwrap().to_string(), written);
        }
    }

    #[test]
    fn what_agents_could_not_use_is_refused() {
        for text in ["", "http://a", "a/osquery", "user@a", "a:99999", "a b", "*.example", "a?b"] {
            assert!(Address::parse(text).is_err(), "{text}");
        }
        for (text, cause) in
            [("[::1]:8443", "IPv6"), ("::1", "IPv6"), ("0.0.0.0:1", "listening"), ("a:0", "port 0")]
        {
            assert!(Address::parse(text).unwrap_err().to_string().contains(cause), "{text}");
        }
    }
}
