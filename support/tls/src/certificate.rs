//! The fields of an X.509 certificate (RFC 5280) that OpenSSL looks at and webpki does not give us.

use std::{fmt, net::IpAddr};

use rustls::pki_types::{
    AlgorithmIdentifier, CertificateDer, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer,
    UnixTime,
};
use webpki::RawPublicKeyEntity;
use yasna::{ASN1Error, ASN1ErrorKind, ASN1Result, BERReader, Tag, parse_ber, tags::TAG_UTCTIME};

use super::{Algorithms, Flaw, Rules};

const COMMON_NAME: &[u64] = &[2, 5, 4, 3];
const KEY_ID: &[u64] = &[2, 5, 29, 14];
const KEY_USAGE: &[u64] = &[2, 5, 29, 15];
const ALTERNATIVE_NAMES: &[u64] = &[2, 5, 29, 17];
const BASIC_CONSTRAINTS: &[u64] = &[2, 5, 29, 19];
const NAME_CONSTRAINTS: &[u64] = &[2, 5, 29, 30];
const ISSUER_KEY_ID: &[u64] = &[2, 5, 29, 35];
const EXTENDED_KEY_USAGE: &[u64] = &[2, 5, 29, 37];
const SERVER_AUTHENTICATION: &[u64] = &[1, 3, 6, 1, 5, 5, 7, 3, 1];

/// RSA with MD5, RSA with SHA-1, and ECDSA with SHA-1.
const WEAK_SIGNATURES: [&[u64]; 3] =
    [&[1, 2, 840, 113_549, 1, 1, 4], &[1, 2, 840, 113_549, 1, 1, 5], &[1, 2, 840, 10_045, 4, 1]];
/// No real chain is longer, and a peer's must not keep us busy.
const LONGEST_PATH: usize = 8;

/// Bits of the key usage: digital signature, key encipherment and key agreement.
const USED_IN_HANDSHAKES: u8 = 0b1010_1000;
const SIGNS_CERTIFICATES: u8 = 0b0000_0100;

/// A certificate that has been read, and not yet judged.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Certificate {
    der: Vec<u8>,
    signed_part: Vec<u8>,
    signature_algorithm: Vec<u8>,
    signature: Vec<u8>,
    /// Only version 3 has extensions, such as alternative names.
    pub version: u8,
    issuer: Vec<u8>,
    subject: Vec<u8>,
    not_before: Moment,
    /// The last second of its time.
    pub not_after: Moment,
    key_id: Option<Vec<u8>>,
    issuer_key_id: Option<Vec<u8>>,
    public_key: Vec<u8>,
    dns_names: Vec<Vec<u8>>,
    ip_addresses: Vec<Vec<u8>>,
    key_usage: Option<u8>,
    is_not_for_servers: bool,
    is_authority: bool,
    /// How many authorities may stand between this one and a server.
    pub(super) path_limit: Option<u64>,
    pub(super) constrains_names: bool,
    pub(super) has_unknown_critical_extension: bool,
}

impl Certificate {
    /// Reads DER.
    pub fn parse(der: &[u8]) -> Result<Self, Flaw> {
        Self::read(der).map_err(|_| Flaw::Malformed)
    }

    /// Leaves out any that cannot be read, which vouch for nothing.
    pub fn parse_all(certificates: &[CertificateDer]) -> Vec<Self> {
        certificates.iter().filter_map(|der| Self::parse(der).ok()).collect()
    }

    fn read(der: &[u8]) -> ASN1Result<Self> {
        let mut this = Self { der: der.to_vec(), ..Self::default() };
        let signed_part = parse_ber(der, |reader| {
            reader.read_sequence(|fields| {
                let signed_part = fields.next().read_der()?;
                this.signature_algorithm = fields.next().read_tagged_der()?.value().to_vec();
                this.signature = fields.next().read_bitvec_bytes()?.0;
                Ok(signed_part)
            })
        })?;
        parse_ber(&signed_part, |reader| this.read_signed_part(reader))?;
        Ok(Self { signed_part, ..this })
    }

    fn read_signed_part(&mut self, reader: BERReader) -> ASN1Result<()> {
        reader.read_sequence(|fields| {
            let version = fields
                .read_optional(|field| field.read_tagged(Tag::context(0), |v| v.read_u8()))?;
            self.version = version.unwrap_or(0).saturating_add(1);
            let _serial = fields.next().read_der()?;
            let _algorithm = fields.next().read_der()?;
            self.issuer = fields.next().read_der()?;
            (self.not_before, self.not_after) =
                fields.next().read_sequence(|ends| Ok((time(ends.next())?, time(ends.next())?)))?;
            self.subject = fields.next().read_der()?;
            self.public_key = fields.next().read_der()?;
            fields.read_optional(|field| {
                field.read_tagged(Tag::context(3), |extensions| {
                    extensions.read_sequence_of(|extension| self.read_extension(extension))
                })
            })?;
            Ok(())
        })
    }

    fn read_extension(&mut self, reader: BERReader) -> ASN1Result<()> {
        let (id, is_critical, value) = reader.read_sequence(|fields| {
            let id = fields.next().read_oid()?;
            let is_critical = fields.read_optional(|field| field.read_bool())?;
            Ok((id, is_critical == Some(true), fields.next().read_bytes()?))
        })?;
        match id.components().as_slice() {
            KEY_ID => self.key_id = Some(parse_ber(&value, |id| id.read_bytes())?),
            ISSUER_KEY_ID => {
                let fields =
                    parse_ber(&value, |list| list.collect_sequence_of(|it| it.read_tagged_der()))?;
                let id = fields.iter().find(|field| field.tag() == Tag::context(0));
                self.issuer_key_id = id.map(|id| id.value().to_vec());
            }
            KEY_USAGE => {
                let (bits, _) = parse_ber(&value, |bits| bits.read_bitvec_bytes())?;
                self.key_usage = Some(bits.first().copied().unwrap_or(0));
            }
            ALTERNATIVE_NAMES => {
                let names =
                    parse_ber(&value, |list| list.collect_sequence_of(|n| n.read_tagged_der()))?;
                let of_kind = |kind| {
                    let names = names.iter().filter(|name| name.tag() == Tag::context(kind));
                    names.map(|name| name.value().to_vec()).collect()
                };
                (self.dns_names, self.ip_addresses) = (of_kind(2), of_kind(7));
            }
            BASIC_CONSTRAINTS => parse_ber(&value, |reader| {
                reader.read_sequence(|fields| {
                    self.is_authority = fields.read_optional(|f| f.read_bool())? == Some(true);
                    self.path_limit = fields.read_optional(|field| field.read_u64())?;
                    Ok(())
                })
            })?,
            NAME_CONSTRAINTS => self.constrains_names = true,
            EXTENDED_KEY_USAGE => {
                let uses = parse_ber(&value, |list| list.collect_sequence_of(|id| id.read_oid()))?;
                self.is_not_for_servers =
                    uses.iter().all(|id| id.components() != SERVER_AUTHENTICATION);
            }
            _ => self.has_unknown_critical_extension |= is_critical,
        }
        Ok(())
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
        let ids = self.key_id.as_ref().zip(self.issuer_key_id.as_ref());
        self.issuer == self.subject && ids.is_none_or(|(own, issuers)| own == issuers)
    }

    /// Whether both name one issuer and, as far as they tell, one key of that issuer's.
    pub fn shares_issuer_with(&self, other: &Self) -> bool {
        let issuers_key = |it: &Self| {
            it.issuer_key_id.clone().or_else(|| it.key_id.clone().filter(|_| it.is_root()))
        };
        let ids = issuers_key(self).zip(issuers_key(other));
        self.issuer == other.issuer && ids.is_none_or(|(own, others)| own == others)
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
            let rank = |it: &&Self| (top.is_signed_by(it, algorithms), it.not_after.seconds);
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
        if now > self.not_after.seconds {
            Some(format!("expired on {}: renew it", self.not_after))
        } else if now < self.not_before.seconds {
            Some(format!("is not valid until {}: check the clocks", self.not_before))
        } else {
            None
        }
    }

    /// Whether it may be a server's own.
    pub fn may_serve(&self) -> bool {
        !self.is_not_for_servers && self.may(USED_IN_HANDSHAKES)
    }

    /// Whether it may vouch for a server's.
    pub fn may_issue(&self) -> bool {
        let is_authority = self.is_authority || self.version == 1 && self.is_root();
        let is_understood = !self.has_unknown_critical_extension;
        is_authority && is_understood && !self.is_not_for_servers && self.may(SIGNS_CERTIFICATES)
    }

    fn may(&self, uses: u8) -> bool {
        self.key_usage.is_none_or(|allowed| allowed & uses != 0)
    }

    /// Whether OpenSSL 3 refuses its signature as too weak. That of a root is never looked at.
    pub fn is_weakly_signed(&self) -> bool {
        let parts = &self.signature_algorithm;
        // The identifier is a tag, a length and that many bytes. Parameters may follow.
        let id = parts.get(1).and_then(|&length| parts.get(..2 + usize::from(length)));
        let id = id.and_then(|id| parse_ber(id, |id| id.read_oid()).ok());
        !self.is_root() && id.is_some_and(|id| WEAK_SIGNATURES.contains(&&id.components()[..]))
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

    /// An alternative name must match, or the common name if there is no alternative name of the
    /// host's kind. Only libpq looks for an address anywhere but among the addresses. `strictly`
    /// allows only an alternative name of the host's kind.
    pub(super) fn is_for(&self, host: &str, rules: Rules, strictly: bool) -> bool {
        let matches = |name: &Vec<u8>| name_matches(name, host, rules);
        let by_dns_name = || self.dns_names.iter().any(matches);
        let by_common_name = || common_name(&self.subject).as_ref().is_some_and(matches);
        let octets = match host.parse() {
            Ok(IpAddr::V4(ip)) => ip.octets().to_vec(),
            Ok(IpAddr::V6(ip)) => ip.octets().to_vec(),
            Err(_) => {
                return by_dns_name() || !strictly && self.dns_names.is_empty() && by_common_name();
            }
        };
        let loosely = rules == Rules::Libpq && !strictly;
        self.ip_addresses.contains(&octets)
            || loosely && (by_dns_name() || self.ip_addresses.is_empty() && by_common_name())
    }

    /// Whether it names a host in the way that every client reads.
    pub fn has_alternative_names(&self) -> bool {
        !self.dns_names.is_empty() || !self.ip_addresses.is_empty()
    }

    /// The names that a host can match, each with its kind, as `openssl` writes them.
    pub fn names(&self) -> Vec<String> {
        let text = |kind, name: &Vec<u8>| format!("{kind}{}", String::from_utf8_lossy(name));
        let addresses = self.ip_addresses.iter().filter_map(|octets| {
            let v4 = <[u8; 4]>::try_from(&octets[..]).map(IpAddr::from);
            v4.or_else(|_| <[u8; 16]>::try_from(&octets[..]).map(IpAddr::from)).ok()
        });
        let common = common_name(&self.subject).filter(|_| self.dns_names.is_empty());
        let names = self.dns_names.iter().map(|name| text("DNS:", name));
        let names = names.chain(addresses.map(|address| format!("IP:{address}")));
        names.chain(common.map(|name| text("CN=", &name))).collect()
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
        label(&self.subject)
    }

    /// What to call its issuer in a message.
    pub fn issuer_name(&self) -> String {
        label(&self.issuer)
    }
}

fn label(name: &[u8]) -> String {
    common_name(name).map_or("(no common name)".into(), |it| String::from_utf8_lossy(&it).into())
}

fn common_name(name: &[u8]) -> Option<Vec<u8>> {
    let attribute = |reader: BERReader| {
        reader.read_sequence(|pair| Ok((pair.next().read_oid()?, pair.next().read_tagged_der()?)))
    };
    let sets =
        parse_ber(name, |name| name.collect_sequence_of(|set| set.collect_set_of(attribute)));
    let mut attributes = sets.ok()?.into_iter().flatten();
    let (_, name) = attributes.find(|(id, _)| id.components() == COMMON_NAME)?;
    Some(name.value().to_vec())
}

/// An end of a certificate's time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Moment {
    /// Since 1970.
    pub seconds: i64,
    text: String,
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Reads `YYYYMMDDHHMMSSZ`, or the older form without the century.
fn time(reader: BERReader) -> ASN1Result<Moment> {
    let time = reader.read_tagged_der()?;
    let digits = time.value().strip_suffix(b"Z").filter(|it| it.iter().all(u8::is_ascii_digit));
    let number = |pair: &[u8]| pair.iter().fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0'));
    let pairs: Vec<_> = digits.unwrap_or_default().chunks(2).map(number).collect();
    let (year, rest) = match (time.tag(), pairs.as_slice()) {
        (TAG_UTCTIME, [year @ 50..=99, rest @ ..]) => (1900 + year, rest),
        (TAG_UTCTIME, [year, rest @ ..]) => (2000 + year, rest),
        (_, [century, year, rest @ ..]) => (century * 100 + year, rest),
        (_, rest) => (0, rest),
    };
    let &[month @ 1..=12, day, hour, minute, second] = rest else {
        return Err(ASN1Error::new(ASN1ErrorKind::Invalid));
    };
    let text = format!("{year}-{month:02}-{day:02} {hour:02}:{minute:02} UTC");
    // Counting from March puts the leap day last. 719,468 days pass from March of year 0 to 1970.
    let (year, month) = if month < 3 { (year - 1, month + 9) } else { (year, month - 3) };
    let leap_days = year / 4 - year / 100 + year / 400;
    let days = year * 365 + leap_days + (month * 153 + 2) / 5 + day - 1 - 719_468;
    Ok(Moment { seconds: ((days * 24 + hour) * 60 + minute) * 60 + second, text })
}

/// A leading `*.` stands for exactly one label. Only libpq takes one before a single label.
fn name_matches(name: &[u8], host: &str, rules: Rules) -> bool {
    match (name.strip_prefix(b"*."), host.split_once('.')) {
        (Some(parent), Some((label, rest))) => {
            let is_narrow = rest.contains('.') || rules == Rules::Libpq && !rest.is_empty();
            !label.is_empty() && is_narrow && parent.eq_ignore_ascii_case(rest.as_bytes())
        }
        _ => name.eq_ignore_ascii_case(host.as_bytes()),
    }
}
