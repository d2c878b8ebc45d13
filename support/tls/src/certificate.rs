//! What OpenSSL looks at in an X.509 certificate (RFC 5280), and webpki does not give us.

mod names;
mod read;

use std::fmt;

use rustls::pki_types::{
    AlgorithmIdentifier, CertificateDer, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer,
    UnixTime,
};
use webpki::RawPublicKeyEntity;
use x509_parser::{extensions::KeyUsage, time::ASN1Time};

use self::names::Name;
use super::{Algorithms, Flaw};

/// No real chain is longer, and a peer's must not keep us busy.
const LONGEST_PATH: usize = 8;

/// A certificate that has been read, and not yet judged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    der: Vec<u8>,
    signed_part: Vec<u8>,
    /// The contents of its identifier, as rustls compares them.
    signature_algorithm: Vec<u8>,
    /// Whether that is MD5 or SHA-1.
    has_weak_algorithm: bool,
    signature: Vec<u8>,
    /// Only version 3 has extensions, such as alternative names.
    pub version: u32,
    issuer: Name,
    subject: Name,
    not_before: Moment,
    /// The last second of its time.
    pub not_after: Moment,
    public_key: Vec<u8>,
    pub(super) extensions: Extensions,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Extensions {
    key_id: Option<Vec<u8>>,
    issuer_key_id: Option<Vec<u8>>,
    dns_names: Vec<Vec<u8>>,
    ip_addresses: Vec<Vec<u8>>,
    key_usage: Option<KeyUsage>,
    is_not_for_servers: bool,
    is_authority: bool,
    /// How many authorities may stand between this one and a server.
    pub(super) path_limit: Option<u32>,
    pub(super) constrains_names: bool,
    pub(super) has_unknown_critical: bool,
}

impl Certificate {
    /// Reads DER.
    pub fn parse(der: &[u8]) -> Result<Self, Flaw> {
        read::certificate(der).ok_or(Flaw::Malformed)
    }

    /// Leaves out any that cannot be read, which vouch for nothing.
    pub fn parse_all(certificates: &[CertificateDer]) -> Vec<Self> {
        certificates.iter().filter_map(|der| Self::parse(der).ok()).collect()
    }

    /// As it is sent.
    pub fn der(&self) -> CertificateDer<'_> {
        self.der.as_slice().into()
    }

    pub(super) fn public_key(&self) -> SubjectPublicKeyInfoDer<'_> {
        self.public_key.as_slice().into()
    }

    /// Whether it claims to be its own issuer.
    pub fn is_root(&self) -> bool {
        let Extensions { key_id, issuer_key_id, .. } = &self.extensions;
        self.issuer == self.subject && may_be_one_key(key_id.as_deref(), issuer_key_id.as_deref())
    }

    /// Whether both name one issuer and, as far as they tell, one key of that issuer's.
    pub fn shares_issuer_with(&self, other: &Self) -> bool {
        self.issuer == other.issuer && may_be_one_key(self.issuer_key_id(), other.issuer_key_id())
    }

    fn issuer_key_id(&self) -> Option<&[u8]> {
        match &self.extensions.issuer_key_id {
            None if self.is_root() => self.extensions.key_id.as_deref(),
            id => id.as_deref(),
        }
    }

    /// This certificate, and then the likeliest issuer of each in turn, as far as there is one.
    /// It proves nothing.
    pub fn path<'a>(
        &'a self,
        candidates: impl IntoIterator<Item = &'a Self> + Clone,
        algorithms: Algorithms,
    ) -> Vec<&'a Self> {
        let mut path = vec![self];
        let mut top = self;
        while !top.is_root() && path.len() < LONGEST_PATH {
            let issuers = candidates.clone().into_iter();
            let issuers = issuers.filter(|it| it.subject == top.issuer && !path.contains(it));
            let rank = |it: &&Self| (top.is_signed_by(it, algorithms), it.not_after.seconds());
            let Some(issuer) = issuers.max_by_key(rank) else { break };
            path.push(issuer);
            top = issuer;
        }
        path
    }

    pub(super) fn is_current(&self, now: UnixTime) -> bool {
        self.out_of_date(now).is_none()
    }

    /// If it is outside its time, words that say so and follow its name.
    pub fn out_of_date(&self, now: UnixTime) -> Option<String> {
        let now = i64::try_from(now.as_secs()).unwrap_or(i64::MAX);
        if now > self.not_after.seconds() {
            Some(format!("expired on {}: renew it", self.not_after))
        } else if now < self.not_before.seconds() {
            Some(format!("is not valid until {}: check the clocks", self.not_before))
        } else {
            None
        }
    }

    /// Whether it may be a server's own.
    pub fn may_serve(&self) -> bool {
        let suits_handshakes = |usage: KeyUsage| {
            usage.digital_signature() || usage.key_encipherment() || usage.key_agreement()
        };
        let extensions = &self.extensions;
        !extensions.is_not_for_servers && extensions.key_usage.is_none_or(suits_handshakes)
    }

    /// Whether it may vouch for a server's.
    pub fn may_issue(&self) -> bool {
        let extensions = &self.extensions;
        let is_old_root = self.version == 1 && self.is_root();
        (extensions.is_authority || is_old_root)
            && !extensions.has_unknown_critical
            && !extensions.is_not_for_servers
            && extensions.key_usage.is_none_or(|usage| usage.key_cert_sign())
    }

    /// Whether OpenSSL 3 refuses its signature as too weak. That of a root is never looked at.
    pub fn is_weakly_signed(&self) -> bool {
        self.has_weak_algorithm && !self.is_root()
    }

    /// Whether its issuer signed it by this algorithm.
    pub fn is_signed_with(&self, algorithm: &AlgorithmIdentifier) -> bool {
        **algorithm == *self.signature_algorithm
    }

    pub(super) fn is_signed_by(&self, issuer: &Self, algorithms: Algorithms) -> bool {
        let mut named = algorithms.iter().filter(|it| self.is_signed_with(&it.signature_alg_id()));
        self.issuer == issuer.subject
            && named.any(|algorithm| issuer.signed(*algorithm, &self.signed_part, &self.signature))
    }

    /// Whether this certificate's key made the signature.
    pub(super) fn signed(
        &self,
        algorithm: &dyn SignatureVerificationAlgorithm,
        message: &[u8],
        signature: &[u8],
    ) -> bool {
        RawPublicKeyEntity::try_from(&self.public_key())
            .is_ok_and(|key| key.verify_signature(algorithm, message, signature).is_ok())
    }
}

/// A key's id may be missing, and then rules nothing out.
fn may_be_one_key(one: Option<&[u8]>, other: Option<&[u8]>) -> bool {
    one.is_none() || other.is_none() || one == other
}

/// An end of a certificate's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment(ASN1Time);

impl Moment {
    /// Since 1970.
    pub fn seconds(self) -> i64 {
        self.0.timestamp()
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = self.0.to_datetime();
        write!(f, "{} {:02}:{:02} UTC", time.date(), time.hour(), time.minute())
    }
}
