//! Reading DER into a [`Certificate`].

use x509_parser::{
    asn1_rs::{Any, FromDer, Oid, Tag},
    certificate::X509Certificate,
    extensions::{GeneralName, ParsedExtension, X509Extension},
    oid_registry::{
        OID_PKCS1_MD5WITHRSAENC, OID_PKCS1_SHA1WITHRSA, OID_X509_EXT_AUTHORITY_KEY_IDENTIFIER,
        OID_X509_EXT_BASIC_CONSTRAINTS, OID_X509_EXT_EXTENDED_KEY_USAGE, OID_X509_EXT_KEY_USAGE,
        OID_X509_EXT_NAME_CONSTRAINTS, OID_X509_EXT_SUBJECT_ALT_NAME,
        OID_X509_EXT_SUBJECT_KEY_IDENTIFIER,
    },
    x509::X509Name,
};

use super::{Certificate, Extensions, Moment, Name};

const ECDSA_WITH_SHA1: Oid = x509_parser::asn1_rs::oid!(1.2.840.10045.4.1);
const WEAK_ALGORITHMS: [Oid; 3] = [OID_PKCS1_MD5WITHRSAENC, OID_PKCS1_SHA1WITHRSA, ECDSA_WITH_SHA1];

/// A certificate is malformed if one of these is, critical or not.
const JUDGED_EXTENSIONS: [Oid; 6] = [
    OID_X509_EXT_AUTHORITY_KEY_IDENTIFIER,
    OID_X509_EXT_BASIC_CONSTRAINTS,
    OID_X509_EXT_EXTENDED_KEY_USAGE,
    OID_X509_EXT_KEY_USAGE,
    OID_X509_EXT_SUBJECT_ALT_NAME,
    OID_X509_EXT_SUBJECT_KEY_IDENTIFIER,
];
const DNS_NAME: Tag = Tag(2);

/// `None` if it is malformed.
pub(super) fn certificate(der: &[u8]) -> Option<Certificate> {
    let ([], parsed) = X509Certificate::from_der(der).ok()? else { return None };
    let mut extensions = Extensions::default();
    for extension in parsed.extensions() {
        add_extension(&mut extensions, extension)?;
    }
    Some(Certificate {
        der: der.to_vec(),
        signed_part: parsed.tbs_certificate.as_ref().to_vec(),
        signature_algorithm: signature_algorithm(der)?.to_vec(),
        has_weak_algorithm: WEAK_ALGORITHMS.contains(&parsed.signature_algorithm.algorithm),
        signature: parsed.signature_value.data.to_vec(),
        version: parsed.version().0.saturating_add(1),
        issuer: name(parsed.issuer()),
        subject: name(parsed.subject()),
        not_before: Moment(parsed.validity().not_before),
        not_after: Moment(parsed.validity().not_after),
        public_key: parsed.public_key().raw.to_vec(),
        extensions,
    })
}

/// The parser does not keep these bytes, which are those of the certificate's second field.
fn signature_algorithm(der: &[u8]) -> Option<&[u8]> {
    let (_, certificate) = Any::from_der(der).ok()?;
    let (after_signed_part, _) = Any::from_der(certificate.data).ok()?;
    let (_, algorithm) = Any::from_der(after_signed_part).ok()?;
    Some(algorithm.data)
}

fn name(name: &X509Name) -> Name {
    let common = name.iter_common_name().next();
    Name { der: name.as_raw().to_vec(), common: common.map(|it| it.as_slice().to_vec()) }
}

/// `None` if it is malformed.
fn add_extension(all: &mut Extensions, extension: &X509Extension) -> Option<()> {
    match extension.parsed_extension() {
        ParsedExtension::SubjectKeyIdentifier(id) => all.key_id = Some(id.0.to_vec()),
        ParsedExtension::AuthorityKeyIdentifier(issuer) => {
            all.issuer_key_id = issuer.key_identifier.as_ref().map(|id| id.0.to_vec());
        }
        ParsedExtension::KeyUsage(usage) => all.key_usage = Some(*usage),
        ParsedExtension::ExtendedKeyUsage(usage) => all.is_not_for_servers = !usage.server_auth,
        ParsedExtension::BasicConstraints(constraints) => {
            all.is_authority = constraints.ca;
            all.path_limit = constraints.path_len_constraint;
        }
        ParsedExtension::SubjectAlternativeName(names) => {
            for name in &names.general_names {
                match *name {
                    GeneralName::DNSName(name) => all.dns_names.push(name.into()),
                    // It matches no host, but still rules out the common name.
                    GeneralName::Invalid(DNS_NAME, name) => all.dns_names.push(name.into()),
                    GeneralName::IPAddress(octets) => all.ip_addresses.push(octets.into()),
                    _ => {}
                }
            }
        }
        _ if JUDGED_EXTENSIONS.contains(&extension.oid) => return None,
        // webpki applies them.
        _ if extension.oid == OID_X509_EXT_NAME_CONSTRAINTS => all.constrains_names = true,
        _ => all.has_unknown_critical |= extension.critical,
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, CustomExtension, DnType, KeyPair, date_time_ymd};

    use super::*;
    use crate::Rules;

    const ALTERNATIVE_NAMES: &[u64] = &[2, 5, 29, 17];

    /// A certificate whose common name is `db.test`.
    fn der_with(change: impl FnOnce(&mut CertificateParams)) -> Vec<u8> {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "db.test");
        change(&mut params);
        params.self_signed(&KeyPair::generate().unwrap()).unwrap().der().to_vec()
    }

    fn with_extension(id: &[u64], content: &[u8], is_critical: bool) -> Option<Certificate> {
        let mut extension = CustomExtension::from_oid_content(id, content.to_vec());
        extension.set_criticality(is_critical);
        certificate(&der_with(|params| params.custom_extensions.push(extension)))
    }

    #[test]
    fn both_forms_of_time_are_read() {
        let der = der_with(|params| {
            params.not_before = date_time_ymd(1999, 12, 31);
            params.not_after = date_time_ymd(2052, 2, 29);
        });
        let read = certificate(&der).unwrap();
        assert_eq!(read.not_before.seconds(), 946_598_400);
        assert_eq!(read.not_after.to_string(), "2052-02-29 00:00 UTC");
    }

    #[test]
    fn too_few_or_too_many_bytes_are_malformed() {
        let der = der_with(|_| {});
        assert!(certificate(&der).is_some());
        assert!((0..der.len()).all(|length| certificate(&der[..length]).is_none()));
        assert!(certificate(&[&der[..], &[0]].concat()).is_none());
    }

    #[test]
    fn names_that_cannot_be_read_do_not_let_the_common_name_count() {
        let is_for_db = |read: Certificate| read.is_for("db.test", Rules::OpenSsl, false);
        assert!(is_for_db(certificate(&der_with(|_| {})).unwrap()));
        let not_text = [0x30, 3, 0x82, 1, 0xff];
        assert!(!is_for_db(with_extension(ALTERNATIVE_NAMES, &not_text, false).unwrap()));
        assert!(with_extension(ALTERNATIVE_NAMES, &not_text[..4], false).is_none());
    }

    #[test]
    fn an_extension_that_we_do_not_judge_matters_only_if_it_is_critical() {
        let inhibit_any_policy = &[2, 5, 29, 54];
        for content in [&[2, 1, 0][..], b"malformed"] {
            for is_critical in [false, true] {
                let read = with_extension(inhibit_any_policy, content, is_critical).unwrap();
                assert_eq!(read.extensions.has_unknown_critical, is_critical);
            }
        }
    }
}
