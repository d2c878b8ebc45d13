//! The certificate that the server presents, kept current without a restart.

mod authority;
mod expiry;
pub(super) mod handshake;
mod own;

use std::{
    fs,
    net::IpAddr,
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Result, bail, ensure};
use authority::Authority;
use clap::builder::BoolishValueParser;
use dispatch_tls::{Certificate, Identity};
use expiry::{Expiry, unix_time};
use parking_lot::Mutex;
use rustls::{NamedGroup, ServerConfig, server::NoServerSessionStorage};
use tokio_rustls::TlsAcceptor;

use crate::{
    data_dir::{
        DataDir, server_names,
        serving::{self, Presented, Record},
    },
    pki::{crypto, pem_files},
    settings::duration::DAY,
};

const RENEW_EVERY: Duration = DAY;

#[derive(Debug, Default, clap::Args)]
pub(crate) struct TlsArgs {
    /// Your own certificate chain, as PEM [default: one from the generated CA]
    #[arg(long, env = "QDISPATCH_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The private key of --tls-cert, as PEM
    #[arg(long, env = "QDISPATCH_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// Serves without TLS, for use behind a proxy that adds it
    #[arg(long, env = "QDISPATCH_PLAIN_HTTP", value_parser = BoolishValueParser::new())]
    pub(crate) plain_http: bool,
}

/// Clones share the certificate.
#[derive(Clone)]
pub(crate) struct Tls(Arc<Mutex<State>>);

struct State {
    source: Source,
    stamps: Stamps,
    loaded_at: SystemTime,
    identity: Identity,
    acceptor: TlsAcceptor,
    /// Why the source could not be used when it was last tried.
    failure: Option<String>,
    expiry: Expiry,
    record: Record,
}

enum Source {
    Files { chain: PathBuf, key: PathBuf },
    Issued { authority: Box<Authority>, names: PathBuf, listening_on: IpAddr },
}

/// The time and size of each file of a source.
type Stamps = [Option<(SystemTime, u64)>; 2];

impl Tls {
    /// `None` for `--plain-http`.
    pub(crate) fn load(
        args: &TlsArgs,
        folder: &DataDir,
        listening_on: IpAddr,
        record: &Record,
    ) -> Result<Option<Self>> {
        if args.plain_http {
            ensure!(args.tls_cert.is_none(), "--plain-http cannot be used with --tls-cert");
            return Ok(None);
        }
        let source = match args.tls_cert.clone().zip(args.tls_key.clone()) {
            Some((chain, key)) => Source::Files { chain, key },
            None => Source::Issued {
                authority: Box::new(Authority::open(folder)?),
                names: folder.server_names(),
                listening_on,
            },
        };
        let stamps = source.stamps();
        let now = SystemTime::now();
        let identity = source.load(now)?;
        let mut state = State {
            acceptor: acceptor(&identity)?,
            source,
            stamps,
            loaded_at: now,
            identity,
            failure: None,
            expiry: Expiry::default(),
            record: record.clone(),
        };
        state.announce(None, now);
        handshake::start_meters();
        Ok(Some(Self(Arc::new(Mutex::new(state)))))
    }

    /// The acceptor for a new connection. Looking at the files costs far less than a handshake,
    /// and means that a name works the moment that `agent-files` has added it.
    pub(super) fn acceptor(&self, now: SystemTime) -> TlsAcceptor {
        let mut state = self.0.lock();
        if state.is_stale(now) {
            state.reload(now);
        }
        state.acceptor.clone()
    }

    /// What must be done every so often, whether or not anyone connects.
    pub(crate) fn tend(&self, now: SystemTime) {
        let mut state = self.0.lock();
        // A file can become usable without changing: its mode is mended, or its time begins.
        if state.is_stale(now) || state.failure.is_some() {
            state.reload(now);
        }
        state.expiry.watch(now);
    }

    /// Reads the files again, even if they look the same.
    pub(crate) fn reload(&self, now: SystemTime) {
        let mut state = self.0.lock();
        state.failure = None;
        state.reload(now);
    }
}

impl State {
    fn is_stale(&self, now: SystemTime) -> bool {
        let is_recent = now.duration_since(self.loaded_at).is_ok_and(|age| age < RENEW_EVERY);
        self.source.stamps() != self.stamps || !is_recent
    }

    fn reload(&mut self, now: SystemTime) {
        self.stamps = self.source.stamps();
        self.loaded_at = now;
        let failure = self.replace(now).err().map(|error| format!("{error:#}"));
        if failure != self.failure
            && let Some(error) = &failure
        {
            tracing::warn!(error, "keeping the old certificate");
        }
        self.failure = failure;
    }

    fn replace(&mut self, now: SystemTime) -> Result<()> {
        let identity = self.source.load(now)?;
        let is_old_current = self.identity.path[0].out_of_date(unix_time(now)).is_none();
        if is_old_current && let Some(words) = identity.path[0].out_of_date(unix_time(now)) {
            bail!("the new certificate {words}");
        }
        if identity.chain() != self.identity.chain() {
            self.acceptor = acceptor(&identity)?;
            let before = std::mem::replace(&mut self.identity, identity);
            self.announce(Some(&before), now);
        }
        Ok(())
    }

    /// Tells the log, the metrics and the other commands of a new certificate.
    fn announce(&mut self, before: Option<&Identity>, now: SystemTime) {
        let presented = match &self.source {
            Source::Files { chain, .. } => {
                own::describe(&self.identity, before);
                let pem = pem_files::text(&self.identity.chain());
                Presented::Own { file: serving::located(chain), pem }
            }
            Source::Issued { .. } => Presented::Generated,
        };
        self.record.update(|serving| serving.certificate = presented);
        self.expiry = Expiry::of(self.source.watched(&self.identity));
        self.expiry.watch(now);
    }
}

impl Source {
    fn stamps(&self) -> Stamps {
        let stamp = |file| {
            let metadata = fs::metadata(file).ok()?;
            Some((metadata.modified().ok()?, metadata.len()))
        };
        match self {
            Self::Files { chain, key } => [stamp(chain), stamp(key)],
            Self::Issued { names, .. } => [stamp(names), None],
        }
    }

    fn load(&self, now: SystemTime) -> Result<Identity> {
        match self {
            Self::Files { chain, key } => own::load(chain, key),
            Self::Issued { authority, names, listening_on } => {
                let mut names = server_names::read(names)?;
                names.extend(["localhost", "127.0.0.1", "::1"].map(String::from));
                if !listening_on.is_unspecified() && !names.contains(&listening_on.to_string()) {
                    names.push(listening_on.to_string());
                }
                tracing::info!(names = names.join(" "), "issuing a certificate");
                authority.issue(names, now)
            }
        }
    }

    /// The certificates that agents check: those that are sent, and the generated CA.
    fn watched(&self, identity: &Identity) -> Vec<Certificate> {
        match self {
            Self::Files { .. } => identity.path.clone(),
            Self::Issued { authority, .. } => authority.path_of(&identity.path[0]),
        }
    }
}

fn acceptor(identity: &Identity) -> Result<TlsAcceptor> {
    let mut crypto = crypto::provider();
    // rustls would choose it whenever it is offered. It is far slower than X25519, and an
    // OpenSSL client needs a second round trip to send a share for it.
    crypto.kx_groups.retain(|group| group.name() != NamedGroup::secp384r1);
    let mut config = ServerConfig::builder_with_provider(crypto.into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(identity.resolver());
    // Agents never resume a session, so remembering one would only slow each handshake.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config).into())
}

#[cfg(test)]
mod tests {
    use std::{net::Ipv4Addr, path::Path};

    use clap::{Args as _, Command, FromArgMatches};
    use rustls::{ClientConfig, HandshakeKind, RootCertStore};
    use tokio_rustls::TlsConnector;

    use super::*;

    fn generated_in(folder: &Path) -> Tls {
        let flags = ["serve", "--data-dir", folder.to_str().unwrap()];
        let matches = DataDir::augment_args(Command::new("serve")).get_matches_from(flags);
        let folder = DataDir::from_arg_matches(&matches).unwrap();
        Tls::load(&TlsArgs::default(), &folder, Ipv4Addr::LOCALHOST.into(), &Record::default())
            .unwrap()
            .unwrap()
    }

    #[tokio::test]
    async fn a_client_that_also_offers_p384_gets_x25519_in_one_round_trip() {
        let folder = tempfile::tempdir().unwrap();
        let acceptor = generated_in(folder.path()).acceptor(SystemTime::now());
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            pem_files::certificates(&folder.path().join("ca.pem")).unwrap(),
        );
        let client = ClientConfig::builder_with_provider(crypto::provider().into());
        let client = client.with_safe_default_protocol_versions().unwrap();
        let client = Arc::new(client.with_root_certificates(roots).with_no_client_auth());

        let (near, far) = tokio::io::duplex(1 << 16);
        let connect = TlsConnector::from(client).connect("localhost".try_into().unwrap(), near);
        let (_, accepted) = tokio::try_join!(connect, acceptor.accept(far)).unwrap();
        let session = accepted.get_ref().1;
        assert_eq!(session.negotiated_key_exchange_group().unwrap().name(), NamedGroup::X25519);
        assert_eq!(session.handshake_kind(), Some(HandshakeKind::Full));
    }

    #[test]
    fn the_certificate_is_issued_again_each_day() {
        let folder = tempfile::tempdir().unwrap();
        let tls = generated_in(folder.path());
        let now = SystemTime::now();
        let config_at = |time| Arc::clone(tls.acceptor(time).config());
        let first = config_at(now);
        assert!(Arc::ptr_eq(&first, &config_at(now + RENEW_EVERY / 2)));
        // Long after the first has expired. Issuing checks the new one against the CA at that time.
        assert!(!Arc::ptr_eq(&first, &config_at(now + RENEW_EVERY * 3_000)));
    }
}
