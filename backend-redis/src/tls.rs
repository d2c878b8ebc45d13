//! The client's own TLS cannot say why a server refused our certificate, so we make the stream.

use std::{io, sync::Arc};

use dispatch_cache_core::{CacheError, CacheErrorKind};
use dispatch_tls::{Certificate, IdentityError, Rules, TrustStore, Verifier, pem};
use rustls::{
    ClientConfig, RootCertStore, client::Resumption, crypto::CryptoProvider, pki_types::ServerName,
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::error::misconfigured;

/// What the builder was given, unchecked.
#[derive(Clone, Default)]
pub(crate) struct Settings {
    pub(crate) ca_pem: Option<Vec<u8>>,
    pub(crate) identity: Option<Identity>,
    pub(crate) server_name: Option<String>,
}

/// A client certificate and its key.
#[derive(Clone)]
pub(crate) struct Identity {
    pub(crate) certificate_pem: Vec<u8>,
    pub(crate) key_pem: Vec<u8>,
}

impl Settings {
    /// Fails if there is any setting, since plain TCP would ignore it.
    pub(crate) fn refuse_any(&self) -> Result<(), CacheError> {
        let setting = match self {
            Self { ca_pem: Some(_), .. } => "a CA",
            Self { identity: Some(_), .. } => "a client certificate",
            Self { server_name: Some(_), .. } => "a server name",
            _ => return Ok(()),
        };
        Err(misconfigured(format!("{setting} needs a URL that starts with rediss")))
    }
}

#[derive(Clone)]
pub(crate) struct Tls {
    connector: TlsConnector,
    server_name: Option<ServerName<'static>>,
}

impl Tls {
    pub(crate) fn new(settings: &Settings) -> Result<Self, CacheError> {
        let provider = provider()?;
        let config = ClientConfig::builder_with_provider(Arc::clone(&provider))
            .with_safe_default_protocol_versions()
            .map_err(|cause| CacheError::new(CacheErrorKind::Config, cause))?;
        let config = match &settings.ca_pem {
            Some(pem) => {
                let algorithms = provider.signature_verification_algorithms;
                let verifier = Verifier::new(trust_in(pem)?, algorithms);
                config.dangerous().with_custom_certificate_verifier(Arc::new(verifier))
            }
            // Public authorities are held to the web's stricter rules.
            None => config.with_root_certificates(system_roots()),
        };
        let mut config = match &settings.identity {
            Some(identity) => {
                config.with_client_cert_resolver(identity.load(&provider)?.resolver())
            }
            None => config.with_no_client_auth(),
        };
        // Servers can share a name, and one cannot resume what another began.
        config.resumption = Resumption::disabled();

        let server_name = settings.server_name.as_ref().map(|name| {
            ServerName::try_from(name.trim().to_owned()).map_err(|_| {
                misconfigured("the server name must be a host name or an IP address, with no port")
            })
        });
        Ok(Self { connector: Arc::new(config).into(), server_name: server_name.transpose()? })
    }

    pub(crate) async fn secure(
        &self,
        host: &str,
        socket: TcpStream,
    ) -> io::Result<TlsStream<TcpStream>> {
        let name = match &self.server_name {
            Some(name) => name.clone(),
            None => ServerName::try_from(host.to_owned()).map_err(io::Error::other)?,
        };
        self.connector.connect(name, socket).await
    }
}

impl Identity {
    fn load(&self, provider: &CryptoProvider) -> Result<dispatch_tls::Identity, CacheError> {
        dispatch_tls::Identity::from_pem(&self.certificate_pem, &self.key_pem, provider).map_err(
            |error| {
                let (part, problem) = match error {
                    IdentityError::Chain(problem) => ("certificate", problem),
                    IdentityError::Key(problem) => ("key", problem),
                };
                misconfigured(format!("the client {part} is not usable: it {problem}"))
            },
        )
    }
}

/// The process's provider of cryptography. With the feature `tls`, that becomes ring if it has none.
fn provider() -> Result<Arc<CryptoProvider>, CacheError> {
    #[cfg(feature = "tls")]
    #[allow(deprecated, reason = "ring lacks post-quantum algorithms, but needs no cmake")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let advice =
        "call rustls's `CryptoProvider::install_default` first, or turn on the feature `tls`";
    CryptoProvider::get_default()
        .cloned()
        .ok_or_else(|| CacheError::new(CacheErrorKind::Config, advice))
}

fn system_roots() -> RootCertStore {
    let found = rustls_native_certs::load_native_certs();
    for error in found.errors {
        tracing::warn!(%error, "cannot read some of the system's certificate authorities");
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.certs);
    roots
}

fn trust_in(pem: &[u8]) -> Result<TrustStore, CacheError> {
    let refusal = |problem: &str| {
        misconfigured(format!("the CA is not one or more certificates in PEM form: it {problem}"))
    };
    let certificates = pem::certificates(pem).map_err(refusal)?;
    if certificates.iter().any(|der| Certificate::parse(der).is_err()) {
        return Err(refusal("holds a malformed certificate"));
    }
    Ok(TrustStore::new(&certificates, Rules::PartialChain))
}
