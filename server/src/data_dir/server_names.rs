//! The data folder's list of the public names that the server's certificate is issued for.

use std::{
    fs::{self, File},
    io::{ErrorKind, Write},
    net::IpAddr,
    path::Path,
};

use anyhow::{Context, Result};
use rustls::pki_types::ServerName;
use url::Host;

use crate::files::{self, Readers};

/// A host as a certificate spells it: lower-case ASCII, and an IPv6 address with no brackets.
pub(crate) fn normalise(host: &str) -> Result<String> {
    let name = match (host.parse::<IpAddr>(), Host::parse(host.trim_end_matches('.'))) {
        (Ok(address), _) => Some(address.to_string()),
        (_, Ok(Host::Ipv6(address))) => Some(address.to_string()),
        (_, host) => host.ok().map(|host| host.to_string()),
    };
    name.filter(|name| ServerName::try_from(name.as_str()).is_ok())
        .with_context(|| format!("{host:?} is not a host name or an IP address"))
}

/// The names in the list, which may not exist yet.
pub(crate) fn read(list: &Path) -> Result<Vec<String>> {
    let words = |text: String| {
        text.trim_start_matches('\u{feff}').split_whitespace().map(normalise).collect()
    };
    let names = match fs::read_to_string(list) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        text => text.map_err(Into::into).and_then(words),
    };
    names.with_context(|| format!("cannot read {}", list.display()))
}

/// Adds a normalised name. It appends, so processes that race lose none.
pub(crate) fn add(list: &Path, name: &str) -> Result<()> {
    if read(list)?.iter().any(|listed| listed == name) {
        return Ok(());
    }
    // The server may run as another user, who must read it whatever our umask is.
    files::create(list, Readers::Anyone, b"")?;
    let ends_mid_line =
        fs::read(list).is_ok_and(|text| text.last().is_some_and(|end| *end != b'\n'));
    let line = format!("{}{name}\n", if ends_mid_line { "\n" } else { "" });
    let file = File::options().append(true).open(list);
    file.and_then(|mut file| file.write_all(line.as_bytes()))
        .with_context(|| format!("cannot write {}", list.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_edited_by_hand_keeps_its_names() {
        let folder = tempfile::tempdir().unwrap();
        let list = folder.path().join("server-names");
        fs::write(&list, "\u{feff}Fleet.Example.\r\n\r\n [::2]\r\nbücher.example").unwrap();
        add(&list, "fleet.example").unwrap();
        add(&list, "192.0.2.7").unwrap();
        let names = ["fleet.example", "::2", "xn--bcher-kva.example", "192.0.2.7"];
        assert_eq!(read(&list).unwrap(), names);
    }
}
