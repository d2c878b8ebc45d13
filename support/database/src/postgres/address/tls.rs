//! The `ssl*` parameters, the files that they name, and the handshake that they ask for.

use std::{fs, io, ops::RangeInclusive, path::PathBuf, sync::Arc};

use dispatch_tls::{Flaw, Identity, IdentityError, Rules, TrustStore, Verifier, pem};
use rustls::{
    ClientConfig, SupportedProtocolVersion,
    crypto::CryptoProvider,
    pki_types::ServerName,
    version::{TLS12, TLS13},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::parameters::{Environment, Parameters};

/// The message that asks a server for TLS: its length, and the code 1234.5679.
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];

const NOT_OFFERED: &str = "the server does not support TLS";

/// `sslmode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// What a URL asks of TLS.
pub(super) struct Tls {
    pub(super) mode: Mode,
    /// `None` for the system's.
    roots: Option<PemFile>,
    revocations: PemFile,
    /// The client's certificate and key.
    identity: Option<(PemFile, PemFile)>,
    versions: Vec<&'static SupportedProtocolVersion>,
    sends_name: bool,
    /// sqlx reads a client's certificate from the environment, whatever we have made of it.
    misleads_sqlx: bool,
}

/// What one connection does, given the files as they are now.
pub(super) struct Connector {
    /// There is nothing to check, nothing to present and nothing to tune.
    pub(super) only_encrypts: bool,
    trust: Option<TrustStore>,
    checks_name: bool,
    identity: Option<Identity>,
    versions: Vec<&'static SupportedProtocolVersion>,
    sends_name: bool,
}

impl Tls {
    pub(super) fn new(parameters: &Parameters, environment: &Environment) -> Result<Self, String> {
        let file = |parameter, default| PemFile::new(parameter, default, parameters, environment);
        let system = parameters.get("sslrootcert") == Some("system");
        let mode = match parameters.get_even_if_empty("sslmode").map(str::to_lowercase).as_deref() {
            None if system => Mode::VerifyFull,
            Some("disable") => Mode::Disable,
            Some("allow") => Mode::Allow,
            Some("prefer") | None => Mode::Prefer,
            Some("require") => Mode::Require,
            Some("verify-ca") => Mode::VerifyCa,
            Some("verify-full") => Mode::VerifyFull,
            Some(_) => {
                return Err(format!(
                    "{} must be disable, allow, prefer, require, verify-ca or verify-full",
                    parameters.label("sslmode")
                ));
            }
        };
        if system && mode != Mode::VerifyFull {
            return Err("sslrootcert=system needs sslmode=verify-full, since anyone can get a \
                certificate from a public authority"
                .into());
        }

        let presents = parameters.get("sslcertmode") != Some("disable");
        let tls = Self {
            mode,
            roots: (!system).then(|| file("sslrootcert", "root.crt")),
            revocations: file("sslcrl", "root.crl"),
            identity: presents
                .then(|| (file("sslcert", "postgresql.crt"), file("sslkey", "postgresql.key"))),
            versions: versions(parameters)?,
            sends_name: parameters.get("sslsni").is_none_or(|value| value.starts_with('1')),
            misleads_sqlx: ["PGSSLCERT", "PGSSLKEY"]
                .into_iter()
                .any(|name| (environment.variable)(name).is_some()),
        };
        tls.warn_of_missing_certificate();
        Ok(tls)
    }

    /// Pointing PGSSLCERT at no file is the usual way to keep libpq out of a home folder.
    fn warn_of_missing_certificate(&self) {
        let Some((file, _)) = self.identity.as_ref().filter(|_| self.mode != Mode::Disable) else {
            return;
        };
        if file.is_named && !file.is_explicit && matches!(file.read(), Ok(None)) {
            tracing::warn!("PGSSLCERT is ignored while its file does not exist");
        }
    }

    /// libpq goes on without a file that is missing, and so checks nothing after a typing error.
    pub(super) fn check_named_files(&self) -> Result<(), String> {
        let checks = self.roots.iter().chain([&self.revocations]).filter(|file| file.is_named);
        let identity = self.identity.iter().flat_map(|(certificate, key)| [certificate, key]);
        for file in checks.clone().chain(identity.filter(|file| file.is_explicit)) {
            if file.read()?.is_none() {
                return Err(format!("{} does not exist", file.label()));
            }
        }
        if checks.count() > 0 {
            self.trust()?;
        }
        Ok(())
    }

    /// Reads the files. That is done for each connection, so they can be renewed while we run.
    pub(super) fn load(&self) -> sqlx::Result<Connector> {
        let trust = self.trust().map_err(failure)?;
        let identity = self.identity()?;
        let is_tuned = self.versions.len() < 2 || !self.sends_name || self.identity.is_none();
        Ok(Connector {
            only_encrypts: trust.is_none()
                && identity.is_none()
                && !is_tuned
                && !self.misleads_sqlx,
            trust,
            checks_name: self.mode == Mode::VerifyFull,
            identity,
            versions: self.versions.clone(),
            sends_name: self.sends_name,
        })
    }

    /// In every mode, the server is checked if there is a file of roots.
    fn trust(&self) -> Result<Option<TrustStore>, String> {
        let system = || Some(rustls_native_certs::load_native_certs().certs);
        let roots = match &self.roots {
            None => system(),
            Some(file) => match file.items(pem::certificates)? {
                None if self.mode == Mode::VerifyFull && !file.is_named => system(),
                None if self.mode >= Mode::VerifyCa || file.is_named => {
                    return Err("the file of root certificates does not exist: check \
                        the path in `sslrootcert`, or use sslrootcert=system with sslmode=verify-full"
                        .into());
                }
                roots => roots,
            },
        };
        let revocations = self.revocations.items(pem::revocation_lists)?;
        if self.revocations.is_named && (roots.is_none() || revocations.is_none()) {
            return Err("`sslcrl` needs its own file and that of `sslrootcert` to exist".into());
        }
        let Some(roots) = roots else { return Ok(None) };
        let trust =
            TrustStore::new(&roots, Rules::Libpq).revoking(&revocations.unwrap_or_default());
        trust
            .map(Some)
            .map_err(|error| format!("`sslcrl` must hold version 2 revocation lists ({error})"))
    }

    fn identity(&self) -> sqlx::Result<Option<Identity>> {
        let Some((certificate, key)) = &self.identity else { return Ok(None) };
        let Some(chain) = certificate.read().map_err(failure)? else { return Ok(None) };
        let Some(key_pem) = key.read().map_err(failure)? else {
            return Err(failure("`sslcert` needs `sslkey` to name the file of its key".into()));
        };
        Identity::from_pem(&chain, &key_pem, &*provider()?).map(Some).map_err(|error| {
            failure(match error {
                IdentityError::Chain(problem) => format!("{} {problem}", certificate.label()),
                IdentityError::Key(problem) => format!("{} {problem}", key.label()),
            })
        })
    }
}

/// The application's choice of cryptography.
///
/// Lacking one is not a [`sqlx::Error::Tls`], after which `sslmode=prefer` would go on in the clear.
fn provider() -> sqlx::Result<Arc<CryptoProvider>> {
    CryptoProvider::get_default().cloned().or_else(compiled_in_provider).ok_or_else(|| {
        let advice = "TLS needs a provider of cryptography: turn on the feature `tls-ring` of \
            dispatch-queries, or install one with rustls's `CryptoProvider::install_default`";
        sqlx::Error::Configuration(advice.into())
    })
}

#[cfg(feature = "tls-ring")]
fn compiled_in_provider() -> Option<Arc<CryptoProvider>> {
    #[allow(deprecated, reason = "ring lacks post-quantum algorithms, but needs no cmake")]
    Some(Arc::new(rustls::crypto::ring::default_provider()))
}

/// rustls shows the provider that its features name only to a builder, which panics without one.
#[cfg(not(feature = "tls-ring"))]
fn compiled_in_provider() -> Option<Arc<CryptoProvider>> {
    if cfg!(panic = "abort") {
        return None;
    }
    #[allow(deprecated, reason = "nothing else asks the features")]
    let builder = std::panic::catch_unwind(ClientConfig::builder).ok()?;
    Some(Arc::clone(builder.crypto_provider()))
}

fn versions(parameters: &Parameters) -> Result<Vec<&'static SupportedProtocolVersion>, String> {
    const NAMES: [&str; 4] = ["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"];
    let minor = |parameter, default| {
        let Some(value) = parameters.get(parameter) else { return Ok(default) };
        let minor = NAMES.iter().position(|name| name.eq_ignore_ascii_case(value));
        minor.ok_or_else(|| format!("{} must be TLSv1.2 or TLSv1.3", parameters.label(parameter)))
    };
    let range: RangeInclusive<usize> =
        minor("ssl_min_protocol_version", 2)?..=minor("ssl_max_protocol_version", 3)?;
    let allowed = [(2, &TLS12), (3, &TLS13)].into_iter().filter(|(minor, _)| range.contains(minor));
    match allowed.map(|(_, version)| version).collect::<Vec<_>>() {
        versions if versions.is_empty() => Err(format!(
            "{} must be at least TLSv1.2, and at least `ssl_min_protocol_version`",
            parameters.label("ssl_max_protocol_version")
        )),
        versions => Ok(versions),
    }
}

impl Connector {
    pub(super) async fn handshake(
        self,
        mut socket: TcpStream,
        host: &str,
    ) -> sqlx::Result<TlsStream<TcpStream>> {
        socket.write_all(&SSL_REQUEST).await?;
        // Exactly one byte, so that nothing sent in the clear can pass for encrypted.
        match socket.read_u8().await? {
            b'S' => {}
            b'N' => return Err(failure(NOT_OFFERED.into())),
            // An error's text could be anyone's. It usually means that the server cannot fork.
            _ => return Err(io::Error::other("the server did not answer the TLS request").into()),
        }

        let provider = provider()?;
        let verifier = Verifier::for_sslmode(
            self.trust,
            self.checks_name.then(|| host.to_owned()),
            provider.signature_verification_algorithms,
        );
        let config = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&self.versions)
            .map_err(|error| sqlx::Error::Tls(error.into()))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match self.identity {
            Some(identity) => config.with_client_cert_resolver(identity.resolver()),
            None => config.with_no_client_auth(),
        };
        config.enable_sni = self.sends_name;
        let peer = socket.peer_addr()?.ip();
        let name = ServerName::try_from(host.to_owned()).unwrap_or_else(|_| peer.into());
        let stream = TlsConnector::from(Arc::new(config)).connect(name, socket).await;
        stream.map_err(|error| classify(error.into()))
    }
}

/// rustls reports through I/O errors. This tells its verdicts from the network's failures.
pub(super) fn classify(error: sqlx::Error) -> sqlx::Error {
    let sqlx::Error::Io(cause) = &error else { return error };
    if let Some(flaw) = Flaw::behind(cause) {
        return failure(format!("the server's certificate {}", explain(flaw)));
    }
    match cause.get_ref().and_then(|cause| cause.downcast_ref::<rustls::Error>()) {
        Some(verdict) => sqlx::Error::Tls(verdict.clone().into()),
        None => error,
    }
}

/// Whether the server offered TLS, and it did not work.
pub(super) fn has_failed(error: &sqlx::Error) -> bool {
    matches!(error, sqlx::Error::Tls(cause) if cause.to_string() != NOT_OFFERED)
}

/// It does not name the host, which comes from the URL.
fn explain(flaw: &Flaw) -> String {
    match flaw {
        Flaw::Misnamed { names, .. } => {
            format!("is not for this host's name, since its names are {names:?}")
        }
        Flaw::Untrusted(_) | Flaw::Unverified(_) => {
            format!("{flaw}; `sslrootcert` names the roots to trust")
        }
        Flaw::Revoked => format!("{flaw} in `sslcrl`"),
        _ => flaw.to_string(),
    }
}

fn failure(problem: String) -> sqlx::Error {
    sqlx::Error::Tls(problem.into())
}

/// A file that a parameter names, or its default under `~/.postgresql`.
struct PemFile {
    parameter: &'static str,
    is_named: bool,
    /// It is named, and not by the environment.
    is_explicit: bool,
    source: Option<Source>,
}

enum Source {
    Path(PathBuf),
    /// sqlx lets the environment variable hold the file's text.
    Text(String),
}

impl PemFile {
    fn new(
        parameter: &'static str,
        default: &str,
        parameters: &Parameters,
        environment: &Environment,
    ) -> Self {
        let value = parameters.get(parameter);
        let source = match value {
            Some(text) if text.trim_start_matches('\u{feff}').trim().starts_with("-----BEGIN") => {
                Some(Source::Text(text.into()))
            }
            Some(path) => Some(Source::Path(path.into())),
            None => {
                environment.user_file(&format!(".postgresql/{default}"), default).map(Source::Path)
            }
        };
        let is_explicit = parameters.is_explicit(parameter);
        Self { parameter, is_named: value.is_some(), is_explicit, source }
    }

    /// `None` if there is no such file.
    fn read(&self) -> Result<Option<Vec<u8>>, String> {
        match &self.source {
            Some(Source::Text(text)) => Ok(Some(text.trim().into())),
            Some(Source::Path(path)) if path.exists() => fs::read(path)
                .map(Some)
                .map_err(|error| format!("cannot read {}: {error}", self.label())),
            _ => Ok(None),
        }
    }

    fn items<T>(&self, parse: fn(&[u8]) -> Result<T, &'static str>) -> Result<Option<T>, String> {
        let items = self.read()?.map(|pem| parse(&pem)).transpose();
        items.map_err(|problem| format!("{} {problem}", self.label()))
    }

    /// A path from the URL is not shown, as no value is.
    fn label(&self) -> String {
        match &self.source {
            Some(Source::Path(path)) if !self.is_named => path.display().to_string(),
            _ => format!("the file of `{}`", self.parameter),
        }
    }
}
