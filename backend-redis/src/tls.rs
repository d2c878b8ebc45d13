use dispatch_cache_core::CacheError;
use redis::{Client, ConnectionInfo, RedisResult, TlsCertificates};
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};

use crate::error::misconfigured;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The authorities that a server's certificate may come from.
#[derive(Clone)]
pub(crate) struct Trust(TlsCertificates);

impl Trust {
    /// Trusts those in `ca_pem`, or else the system's.
    pub(crate) fn new(ca_pem: Option<&[u8]>) -> Result<Self, CacheError> {
        // rustls panics if it has to choose between providers. An error means that one is chosen.
        #[allow(deprecated, reason = "ring lacks post-quantum algorithms, but needs no cmake")]
        let _ = rustls::crypto::ring::default_provider().install_default();

        let ca_pem = ca_pem.map(|pem| pem.strip_prefix(BYTE_ORDER_MARK).unwrap_or(pem));
        if ca_pem.is_some_and(|pem| !holds_certificates(pem)) {
            return Err(misconfigured("the CA is not one or more certificates in PEM form"));
        }
        Ok(Self(TlsCertificates { client_tls: None, root_cert: ca_pem.map(Vec::from) }))
    }

    pub(crate) fn client(&self, server: ConnectionInfo) -> RedisResult<Client> {
        Client::build_with_tls(server, self.0.clone())
    }
}

fn holds_certificates(pem: &[u8]) -> bool {
    let mut roots = RootCertStore::empty();
    CertificateDer::pem_slice_iter(pem).all(|item| item.is_ok_and(|root| roots.add(root).is_ok()))
        && !roots.is_empty()
}
