use std::{fs, path::Path, sync::LazyLock};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use redis::{Client, RedisResult, TlsCertificates};

/// How a Redis server is reached, by its clients and by its peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// Plain TCP.
    Plain,
    /// TLS only, with a certificate for `127.0.0.1` from the authority in [`ca_pem`].
    Tls,
}

struct Pems {
    ca: String,
    certificate: String,
    key: String,
}

static PEMS: LazyLock<Pems> = LazyLock::new(|| generate().expect("test certificates"));

/// The private certificate authority that this process's servers use.
pub fn ca_pem() -> &'static str {
    &PEMS.ca
}

fn generate() -> Result<Pems, rcgen::Error> {
    let mut ca = CertificateParams::default();
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    ca.distinguished_name.push(DnType::CommonName, "dispatch-cache test CA");
    let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?;
    let key = KeyPair::generate()?;
    let certificate = CertificateParams::new(["127.0.0.1".to_owned()])?.signed_by(&key, &ca)?;
    Ok(Pems { ca: ca.pem(), certificate: certificate.pem(), key: key.serialize_pem() })
}

impl Transport {
    pub(super) fn scheme(self) -> &'static str {
        match self {
            Self::Plain => "redis",
            Self::Tls => "rediss",
        }
    }

    /// Writes the files that a server in `folder` needs, and returns its settings.
    pub(super) fn prepare(self, folder: &Path, port: u16) -> String {
        if self == Self::Plain {
            return format!("port {port}");
        }
        for (name, pem) in [("ca", &PEMS.ca), ("cert", &PEMS.certificate), ("key", &PEMS.key)] {
            fs::write(folder.join(name), pem).expect("a PEM file");
        }
        format!(
            "port 0
            tls-port {port}
            tls-ca-cert-file ca
            tls-cert-file cert
            tls-key-file key
            tls-auth-clients no
            tls-replication yes
            tls-cluster yes"
        )
    }

    pub(super) fn client(self, url: &str) -> RedisResult<Client> {
        match self {
            Self::Plain => Client::open(url),
            Self::Tls => {
                let trust = TlsCertificates { client_tls: None, root_cert: Some(ca_pem().into()) };
                Client::build_with_tls(url, trust)
            }
        }
    }
}
