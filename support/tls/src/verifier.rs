//! Judging a server during a handshake.

use rustls::{
    DigitallySignedStruct, Error, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key},
    pki_types::{CertificateDer, ServerName, UnixTime},
};

use super::{Certificate, Flaw, TrustStore};

/// Checks a server's certificate, and that the server holds its key.
#[derive(Debug)]
pub struct Verifier {
    /// `None` takes any certificate.
    trust: Option<TrustStore>,
    name: Name,
    algorithms: WebPkiSupportedAlgorithms,
}

/// The name that the certificate must be for.
#[derive(Debug)]
enum Name {
    Called,
    Fixed(String),
    Any,
}

impl Verifier {
    /// Checks the chain, and the name that each connection calls.
    pub fn new(trust: TrustStore, algorithms: WebPkiSupportedAlgorithms) -> Self {
        Self { trust: Some(trust), name: Name::Called, algorithms }
    }

    /// Checks what libpq's `sslmode` asks for: the chain if there is `trust`, and then `host`.
    pub fn for_sslmode(
        trust: Option<TrustStore>,
        host: Option<String>,
        algorithms: WebPkiSupportedAlgorithms,
    ) -> Self {
        Self { trust, name: host.map_or(Name::Any, Name::Fixed), algorithms }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        server: &CertificateDer<'_>,
        sent: &[CertificateDer<'_>],
        called: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(trust) = &self.trust {
            let called = called.to_str();
            let host = match &self.name {
                Name::Called => Some(called.trim_end_matches('.')),
                Name::Fixed(host) => Some(host.as_str()),
                Name::Any => None,
            };
            let server = Certificate::parse(server)?;
            let sent = Certificate::parse_all(sent);
            trust.check(&server, &sent, host, now, self.algorithms.all)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let server = Certificate::parse(server)?;
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = schemes.flat_map(|(_, algorithms)| *algorithms);
        match algorithms.any(|algorithm| server.signed(*algorithm, message, signed.signature())) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(Flaw::WrongKey.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let server = Certificate::parse(server)?;
        verify_tls13_signature_with_raw_key(message, &server.public_key(), signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
