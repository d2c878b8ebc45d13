//! The SCRAM logins that sqlx cannot make: with any user name and password, and bound to the
//! server's certificate (RFC 5929), so that the proof is of no use to a server in the middle.

use dispatch_tls::Certificate;
use postgres_protocol::authentication::sasl::{ChannelBinding, ScramSha256};
use rustls::pki_types::{AlgorithmIdentifier, alg_id};
use sha2::{Digest, Sha256, Sha384, Sha512};
use stringprep::tables;

/// What one login proves.
pub(super) struct Scram {
    key: Vec<u8>,
    /// The hash of the server's certificate, if there is TLS and a password.
    end_point: Option<Vec<u8>>,
}

impl Scram {
    pub(super) fn new(password: &str, server: Option<&Certificate>) -> Self {
        let key = if is_prepared(password) { password.into() } else { unprepared(password) };
        Self { key, end_point: server.filter(|_| !password.is_empty()).map(end_point) }
    }

    pub(super) fn unbound(&self) -> ScramSha256 {
        ScramSha256::new(&self.key, ChannelBinding::unsupported())
    }

    pub(super) fn bound(&self) -> Option<ScramSha256> {
        let binding = ChannelBinding::tls_server_end_point(self.end_point.clone()?);
        Some(ScramSha256::new(&self.key, binding))
    }
}

/// sqlx puts the user's name in its first message unescaped, and fails wherever SASLprep does.
pub(super) fn suits_sqlx(user: &str, password: &str) -> bool {
    let is_printable = |text: &str| text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    is_printable(user) && is_printable(password) && !user.contains([',', '='])
}

/// The hash is that of the certificate's signature, and at least SHA-256.
fn end_point(server: &Certificate) -> Vec<u8> {
    let uses = |ids: [AlgorithmIdentifier; 3]| ids.iter().any(|id| server.is_signed_with(id));
    if uses([alg_id::ECDSA_SHA384, alg_id::RSA_PKCS1_SHA384, alg_id::RSA_PSS_SHA384]) {
        Sha384::digest(server.der()).to_vec()
    } else if uses([alg_id::ECDSA_SHA512, alg_id::RSA_PKCS1_SHA512, alg_id::RSA_PSS_SHA512]) {
        Sha512::digest(server.der()).to_vec()
    } else {
        Sha256::digest(server.der()).to_vec()
    }
}

/// Whether PostgreSQL applies SASLprep to this password, and does not take it as it is.
///
/// It judges the characters before they are normalised, and `ScramSha256` after. So the two differ
/// on any that Unicode 3.2 lacks but that normalises to one that it has, as some emoji do.
fn is_prepared(password: &str) -> bool {
    const PROHIBITED: [fn(char) -> bool; 9] = [
        tables::ascii_control_character,
        tables::non_ascii_control_character,
        tables::private_use,
        tables::non_character_code_point,
        tables::inappropriate_for_plain_text,
        tables::inappropriate_for_canonical_representation,
        tables::change_display_properties_or_deprecated,
        tables::tagging_character,
        tables::unassigned_code_point,
    ];
    let spaced = password.replace(tables::non_ascii_space_character, " ");
    let mapped = spaced.replace(tables::commonly_mapped_to_nothing, "");
    let is_prohibited = PROHIBITED.iter().any(|table| mapped.contains(table));
    let is_wholly_right_to_left = mapped.starts_with(tables::bidi_r_or_al)
        && mapped.ends_with(tables::bidi_r_or_al)
        && !mapped.contains(tables::bidi_l);
    let has_one_direction = is_wholly_right_to_left || !mapped.contains(tables::bidi_r_or_al);
    !mapped.is_empty() && !is_prohibited && has_one_direction
}

/// Bytes that make the same key as the password, and that `ScramSha256` leaves as they are.
///
/// HMAC hashes a key that is longer than its block, and pads it with zeros. SASLprep prohibits a zero.
fn unprepared(password: &str) -> Vec<u8> {
    const BLOCK: usize = 64;
    let mut key = match password.len() {
        ..=BLOCK => password.as_bytes().to_vec(),
        _ => Sha256::digest(password).to_vec(),
    };
    key.resize(BLOCK, 0);
    key
}
