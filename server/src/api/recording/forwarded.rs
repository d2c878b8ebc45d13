//! `X-Forwarded-For`, as proxies write it.

use std::net::IpAddr;

use axum::http::HeaderMap;

/// A client can send any number of its own, but only before those that proxies add.
const MOST_KEPT: usize = 8;

/// The header's addresses, with the nearest proxy's last. One is not enough: behind two proxies,
/// or a balancer that adds its own, the last is not the client's.
pub(super) fn addresses(headers: &HeaderMap) -> Option<String> {
    let mut addresses = Vec::new();
    for line in headers.get_all("x-forwarded-for") {
        let line = String::from_utf8_lossy(line.as_bytes());
        addresses.extend(line.split([',', ';', ' ', '\t']).filter_map(address));
    }
    let kept = &addresses[addresses.len().saturating_sub(MOST_KEPT)..];
    let kept: Vec<_> = kept.iter().map(IpAddr::to_string).collect();
    (!kept.is_empty()).then(|| kept.join(", "))
}

/// Without its quotes, brackets, zone or port.
fn address(text: &str) -> Option<IpAddr> {
    let text = text.trim_start_matches("for=").trim_matches('"').trim_start_matches('[');
    let host = text.split([']', '%']).next()?;
    let without_port = || host.rsplit_once(':')?.0.parse().ok();
    host.parse().ok().or_else(without_port).map(|address: IpAddr| address.to_canonical())
}

#[cfg(test)]
mod tests {
    use axum::http::HeaderValue;

    use super::*;

    #[test]
    fn the_clients_address_is_kept_in_every_form() {
        let forged = format!("{}203.0.113.7", "192.0.2.1,".repeat(100));
        let last_of_forged = format!("{}203.0.113.7", "192.0.2.1, ".repeat(MOST_KEPT - 1));
        for (lines, expected) in [
            ("203.0.113.7:50412", "203.0.113.7"),
            ("203.0.113.7,198.51.100.20", "203.0.113.7, 198.51.100.20"),
            ("203.0.113.7:1 , 198.51.100.20:2,", "203.0.113.7, 198.51.100.20"),
            ("203.0.113.7\n198.51.100.20", "203.0.113.7, 198.51.100.20"),
            ("é, unknown, 203.0.113.7, unix:", "203.0.113.7"),
            ("::ffff:203.0.113.7", "203.0.113.7"),
            (
                "[2001:db8::1]:443, [2001:db8::2], 2001:db8::3",
                "2001:db8::1, 2001:db8::2, 2001:db8::3",
            ),
            ("2001:db8::1:50412", "2001:db8::1"),
            ("fe80::1%eth0, \"[fe80::2%25eth0]:80\"", "fe80::1, fe80::2"),
            ("for=203.0.113.7;proto=https", "203.0.113.7"),
            (&forged, &last_of_forged),
            ("unknown", ""),
        ] {
            let mut headers = HeaderMap::new();
            for line in lines.lines() {
                headers
                    .append("x-forwarded-for", HeaderValue::from_bytes(line.as_bytes()).unwrap());
            }
            assert_eq!(addresses(&headers).unwrap_or_default(), expected, "{lines}");
        }
    }
}
