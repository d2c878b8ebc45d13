//! Our own certificate, with its chain and its key.

use std::sync::Arc;

use rustls::{
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, UnixTime},
    sign::{CertifiedKey, SigningKey, SingleCertAndKey},
};

use super::{Certificate, pem};

const UNSUPPORTED_KEY: &str = "holds a key that is too small or of another kind than RSA of 2048 \
    to 4096 bits, ECDSA on P-256 or P-384, or Ed25519: make one with `openssl genpkey -algorithm \
    EC -pkeyopt ec_paramgen_curve:P-256`, and a certificate for it";

/// What is wrong, in words that follow the name of the file at fault.
#[derive(Clone, Copy, Debug)]
pub enum IdentityError {
    /// With the certificates.
    Chain(&'static str),
    /// With the key.
    Key(&'static str),
}

/// A key, and its certificates in the order that peers expect.
#[derive(Debug)]
pub struct Identity {
    /// The key's own certificate, and then the issuer of each in turn.
    pub path: Vec<Certificate>,
    /// The other certificates that were given. A peer may find another path through them.
    pub others: Vec<Certificate>,
    key: Arc<dyn SigningKey>,
}

impl Identity {
    /// Reads PEM text. The two may be the same text.
    pub fn from_pem(
        chain: &[u8],
        key: &[u8],
        provider: &CryptoProvider,
    ) -> Result<Self, IdentityError> {
        let chain = pem::certificates(chain).map_err(IdentityError::Chain)?;
        Self::new(&chain, pem::private_key(key).map_err(IdentityError::Key)?, provider)
    }

    /// Takes the certificates in any order, and each once.
    pub fn new(
        chain: &[CertificateDer],
        key: PrivateKeyDer<'static>,
        provider: &CryptoProvider,
    ) -> Result<Self, IdentityError> {
        let mut all: Vec<Certificate> = Vec::new();
        for der in chain {
            let certificate = Certificate::parse(der)
                .map_err(|_| IdentityError::Chain("holds a malformed certificate"))?;
            if !all.contains(&certificate) {
                all.push(certificate);
            }
        }
        let key = provider.key_provider.load_private_key(key);
        let key = key.map_err(|_| IdentityError::Key(UNSUPPORTED_KEY))?;

        // A key in hardware may not tell its public half.
        let public = key.public_key();
        let now = UnixTime::now();
        let own = all.iter().filter(|it| public.as_ref().is_none_or(|key| *key == it.public_key()));
        // A renewal often keeps the key, and may have been added to the old file.
        let own = own.min_by_key(|own| !own.is_current(now)).ok_or(IdentityError::Key(
            "does not belong to the certificate: `openssl pkey -pubout` on the right key prints \
            what `openssl x509 -noout -pubkey` does on the certificate",
        ))?;
        let path = own.path(&all, provider.signature_verification_algorithms.all);
        let path: Vec<_> = path.into_iter().cloned().collect();
        all.retain(|certificate| !path.contains(certificate));
        Ok(Self { path, others: all, key })
    }

    /// Every certificate, as it is sent.
    pub fn chain(&self) -> Vec<CertificateDer<'static>> {
        self.path.iter().chain(&self.others).map(|it| it.der().into_owned()).collect()
    }

    /// What rustls takes. Its own ways to make one refuse a version 1 certificate.
    pub fn resolver(&self) -> Arc<SingleCertAndKey> {
        Arc::new(CertifiedKey::new(self.chain(), Arc::clone(&self.key)).into())
    }
}
