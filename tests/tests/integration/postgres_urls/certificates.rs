//! The kinds of certificate that PostgreSQL servers have, sound and unsound.

use std::collections::BTreeMap;

use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, CertifiedIssuer, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, KeyIdMethod, KeyPair, NameConstraints,
    PKCS_ECDSA_P384_SHA384, RevokedCertParams, SigningKey, date_time_ymd,
};

type Authority = CertifiedIssuer<'static, KeyPair>;

const REVOKED: u64 = 13;

/// PEM files by name. The key of every server's and client's certificate is `key`.
pub(super) fn files() -> BTreeMap<&'static str, String> {
    let key = KeyPair::generate().unwrap();
    let root = self_signed(authority("root"));
    let lapsed_root = self_signed(expired(authority("lapsed")));
    let mut shallow = authority("shallow");
    shallow.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    let shallow = self_signed(shallow);
    let mut narrow = authority("narrow");
    let permitted_subtrees = vec![GeneralSubtree::DnsName("example.org".into())];
    narrow.name_constraints =
        Some(NameConstraints { permitted_subtrees, excluded_subtrees: vec![] });
    let narrow = self_signed(narrow);
    let mut no_authority = authority("no authority");
    no_authority.is_ca = IsCa::ExplicitNoCa;
    let no_authority = self_signed(no_authority);
    let under = |root: &Authority| {
        let key = KeyPair::generate_for(&PKCS_ECDSA_P384_SHA384).unwrap();
        CertifiedIssuer::signed_by(authority("middle"), key, root).unwrap()
    };
    let (middle, too_deep) = (under(&root), under(&shallow));

    let sign =
        |params: CertificateParams, by: &Authority| params.signed_by(&key, by).unwrap().pem();
    let usual = || named("server", &["db.test", "127.0.0.1"]);
    let mut for_clients = usual();
    for_clients.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    let mut revoked = usual();
    revoked.serial_number = Some(REVOKED.into());
    BTreeMap::from([
        ("key", key.serialize_pem()),
        ("other_key", KeyPair::generate().unwrap().serialize_pem()),
        ("root", root.pem()),
        ("root_from_windows", format!("\u{feff}{}", root.pem().replace('\n', "\r\n"))),
        ("client_last", middle.pem() + &sign(named("by_certificate", &[]), &middle)),
        // The same name, and another key.
        ("other_root", self_signed(authority("root")).pem()),
        ("odd_roots", [&lapsed_root, &shallow, &narrow, &no_authority].map(|it| it.pem()).concat()),
        ("middle", middle.pem()),
        ("middle_and_root", middle.pem() + &root.pem()),
        ("crl", revocation_list(&root)),
        ("usual", sign(usual(), &root)),
        ("wildcard", sign(named("db.test", &["*.db.test"]), &root)),
        ("common_name", sign(named("db.test", &[]), &root)),
        ("version_1", version_1(named("db.test", &[]), &key, &root)),
        ("expired_version_1", version_1(expired(named("db.test", &[])), &key, &root)),
        ("own_authority", authority("db.test").self_signed(&key).unwrap().pem()),
        ("chain", sign(usual(), &middle) + &middle.pem()),
        ("bare_chain", sign(usual(), &middle)),
        ("expired", sign(expired(usual()), &root)),
        ("for_clients", sign(for_clients, &root)),
        ("revoked", sign(revoked, &root)),
        ("under_lapsed_root", sign(usual(), &lapsed_root)),
        ("too_deep", sign(usual(), &too_deep) + &too_deep.pem()),
        ("outside_constraint", sign(named("db.test", &[]), &narrow)),
        ("under_no_authority", sign(usual(), &no_authority)),
        ("client", version_1(named("by_certificate", &[]), &key, &root)),
    ])
}

fn named(common_name: &str, alternatives: &[&str]) -> CertificateParams {
    let alternatives: Vec<_> = alternatives.iter().map(|&name| name.to_owned()).collect();
    let mut params = CertificateParams::new(alternatives).unwrap();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}

fn authority(name: &str) -> CertificateParams {
    let mut params = named(name, &[]);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

fn expired(mut params: CertificateParams) -> CertificateParams {
    params.not_after = date_time_ymd(2020, 2, 29);
    params
}

fn self_signed(params: CertificateParams) -> Authority {
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

fn revocation_list(root: &Authority) -> String {
    let past = date_time_ymd(2020, 1, 1);
    let list = CertificateRevocationListParams {
        this_update: past,
        next_update: date_time_ymd(2999, 1, 1),
        crl_number: 1.into(),
        issuing_distribution_point: None,
        revoked_certs: vec![RevokedCertParams {
            serial_number: REVOKED.into(),
            revocation_time: past,
            reason_code: None,
            invalidity_date: None,
        }],
        key_identifier_method: KeyIdMethod::Sha256,
    };
    list.signed_by(root).unwrap().pem().unwrap()
}

/// rcgen makes only version 3. This takes out the version and the extensions, and signs again.
fn version_1(params: CertificateParams, key: &KeyPair, root: &Authority) -> String {
    let fields = |der: &[u8]| {
        yasna::parse_der(der, |reader| reader.collect_sequence_of(|field| field.read_der()))
            .unwrap()
    };
    let sequence = |fields: &[Vec<u8>]| {
        yasna::construct_der(|writer| {
            writer
                .write_sequence(|all| fields.iter().for_each(|field| all.next().write_der(field)));
        })
    };
    let outer = fields(params.signed_by(key, root).unwrap().der());
    let signed = sequence(&fields(&outer[0])[1..7]);
    let signature = root.key().sign(&signed).unwrap();
    let signature =
        yasna::construct_der(|it| it.write_bitvec_bytes(&signature, signature.len() * 8));
    pem::encode(&pem::Pem::new("CERTIFICATE", sequence(&[signed, outer[1].clone(), signature])))
}
