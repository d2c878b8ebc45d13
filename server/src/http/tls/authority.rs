//! The generated CA. Agents pin it, so the server's own certificate is free to change.

use std::{
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Result, anyhow};
use dispatch_tls::{Certificate, Identity};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, date_time_ymd,
};
use rustls::{
    RootCertStore,
    client::{WebPkiServerVerifier, danger::ServerCertVerifier},
};

use super::expiry::unix_time;
use crate::{
    data_dir::DataDir,
    files::{self, Readers},
    pki::{
        crypto,
        pem_files::{certificates, private_key},
    },
    settings::duration::DAY,
};

const CA_DAYS: u32 = 30 * 365;
const SERVER_DAYS: u32 = 90;

pub(super) struct Authority {
    issuer: Issuer<'static, KeyPair>,
    /// Checks a certificate as an agent that holds `ca.pem` would.
    verifier: Arc<WebPkiServerVerifier>,
    /// What `ca.pem` holds, which is two CAs while one replaces the other.
    certificates: Vec<Certificate>,
}

impl Authority {
    /// Opens the folder's CA, or makes one. Processes that race all sign with the key that won.
    pub(super) fn open(folder: &DataDir) -> Result<Self> {
        let ca_file = folder.ca();
        let key_file = folder.path().join("ca-key.pem");
        // Beside a certificate that agents already hold, a new key would be of no use.
        if !ca_file.exists() {
            files::create(&key_file, Readers::Owner, new_key()?.serialize_pem().as_bytes())?;
        }
        let key = KeyPair::try_from(&private_key(&key_file)?)
            .with_context(|| format!("cannot use the key in {}", key_file.display()))?;

        let mut ca = params("qdispatch CA", Vec::new(), SystemTime::now(), CA_DAYS)?;
        ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        ca.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        files::create(&ca_file, Readers::Anyone, ca.self_signed(&key)?.pem().as_bytes())?;

        let held = certificates(&ca_file)?;
        let mut roots = RootCertStore::empty();
        let certificates = Certificate::parse_all(&held);
        roots.add_parsable_certificates(held);
        let verifier =
            WebPkiServerVerifier::builder_with_provider(roots.into(), crypto::provider().into())
                .build()
                .with_context(|| format!("cannot use {}", ca_file.display()))?;
        Ok(Self { issuer: Issuer::new(ca, key), verifier, certificates })
    }

    /// A certificate from [`Self::issue`], and then the CA's.
    pub(super) fn path_of(&self, server: &Certificate) -> Vec<Certificate> {
        let algorithms = crypto::provider().signature_verification_algorithms.all;
        server.path(&self.certificates, algorithms).into_iter().cloned().collect()
    }

    /// A certificate for names that include `localhost`, with a new key that is never stored.
    pub(super) fn issue(&self, names: Vec<String>, now: SystemTime) -> Result<Identity> {
        let mut server = params("qdispatch", names, now, SERVER_DAYS)?;
        server.is_ca = IsCa::ExplicitNoCa;
        server.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        server.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        let certificate = server.signed_by(&key, &self.issuer)?.into();

        self.verifier
            .verify_server_cert(&certificate, &[], &"localhost".try_into()?, &[], unix_time(now))
            .context("ca.pem and ca-key.pem in the data folder do not belong together")?;
        Identity::new(&[certificate], key.into(), &crypto::provider())
            .map_err(|error| anyhow!("cannot use the certificate that was issued: {error:?}"))
    }
}

/// Agents make a handshake for each poll, and P-256 signs many times faster than RSA.
fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?)
}

fn params(
    common_name: &str,
    names: Vec<String>,
    now: SystemTime,
    days: u32,
) -> Result<CertificateParams> {
    let now = date_time_ymd(1970, 1, 1) + now.duration_since(UNIX_EPOCH)?;
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name.push(DnType::CommonName, common_name);
    // Backdated for agents whose clocks are behind.
    params.not_before = now - DAY * 30;
    params.not_after = now + DAY * days;
    Ok(params)
}
