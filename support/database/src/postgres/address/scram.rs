//! A SCRAM login that is bound to the server's certificate (RFC 5929), which sqlx lacks.
//!
//! The proof covers the certificate that we saw, so it is of no use to a server in the middle.

use dispatch_tls::Certificate;
use postgres_protocol::authentication::sasl::{ChannelBinding, ScramSha256};
use rustls::pki_types::{AlgorithmIdentifier, alg_id};
use sha2::{Digest, Sha256, Sha384, Sha512};

pub(super) fn bound_to(server: &Certificate, password: &str) -> ScramSha256 {
    let uses = |ids: [AlgorithmIdentifier; 3]| ids.iter().any(|id| server.is_signed_with(id));
    // The hash is that of the certificate's signature, and at least SHA-256.
    let hash = if uses([alg_id::ECDSA_SHA384, alg_id::RSA_PKCS1_SHA384, alg_id::RSA_PSS_SHA384]) {
        Sha384::digest(server.der()).to_vec()
    } else if uses([alg_id::ECDSA_SHA512, alg_id::RSA_PKCS1_SHA512, alg_id::RSA_PSS_SHA512]) {
        Sha512::digest(server.der()).to_vec()
    } else {
        Sha256::digest(server.der()).to_vec()
    };
    let binding = ChannelBinding::tls_server_end_point(hash);
    ScramSha256::new(password.as_bytes(), binding)
}
