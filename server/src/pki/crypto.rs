//! The cryptography behind every TLS connection, in and out.

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds without cmake")]
pub(crate) fn provider() -> rustls::crypto::CryptoProvider {
    let mut provider = rustls::crypto::ring::default_provider();
    // A client sends a key share for the first group only, and our server does not take P-384.
    provider.kx_groups.sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
    provider
}
