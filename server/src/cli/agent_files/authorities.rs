//! `ca.pem`: what agents must trust in order to accept the certificate that is in use.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use dispatch_tls::{Certificate, Flaw, Rules, TrustStore};
use rustls::pki_types::{CertificateDer, UnixTime};

use super::{UNCHECKED, generated, warn};
use crate::{
    data_dir::{
        DataDir,
        serving::{Presented, Serving},
    },
    pki::{crypto, pem_files},
};

pub(super) struct Authorities {
    pub(super) certificates: Vec<CertificateDer<'static>>,
    /// Whether they include the generated CA, whose certificate then needs the agents' name for us.
    pub(super) include_generated: bool,
}

/// `given` is `--ca`, and `host` what agents will call the server.
pub(super) fn choose(
    given: Option<&Path>,
    host: &str,
    folder: &DataDir,
    serving: Option<&Serving>,
) -> Result<Authorities> {
    let file = given.map_or_else(|| folder.ca(), Path::to_owned);
    let cannot_use = || format!("cannot use {} as the agents' CA", file.display());
    let given = given.map(pem_files::certificates).transpose()?;
    if let Some(given) = &given {
        ensure_a_current_root(given).with_context(cannot_use)?;
    }
    if let Some(chain) = serving.map(Serving::own_chain).transpose()?.flatten() {
        let certificates = match given {
            Some(given) => for_own_chain(&chain, Some(given), host)
                .with_context(|| format!("with --ca {}", file.display()))?,
            None => for_own_chain(&chain, None, host)?,
        };
        return Ok(Authorities { certificates, include_generated: false });
    }
    let presented = serving.map(|serving| &serving.certificate);
    let (certificates, include_generated) = match given {
        Some(given) => {
            let own = pem_files::certificates(&folder.ca()).unwrap_or_default();
            let include_generated = given.iter().any(|it| own.contains(it));
            (given, include_generated)
        }
        None if presented == Some(&Presented::Nothing) => bail!(
            "the server runs with --plain-http, and agents need TLS: give the address of the \
            proxy that adds it, and the CA of that proxy's certificate with --ca"
        ),
        None => (pem_files::certificates(&generated(folder.ca(), "--ca")?)?, true),
    };
    if presented == Some(&Presented::Generated) && !include_generated {
        warn(
            "--ca did not issue the server's certificate, so agents must reach it through a \
            proxy with a certificate from that CA",
        );
    }
    ensure_a_current_root(&certificates).with_context(cannot_use)?;
    Ok(Authorities { certificates, include_generated })
}

/// Without `--ca`, the root is in the chain itself, or is a public one.
fn for_own_chain(
    chain: &[CertificateDer<'static>],
    given: Option<Vec<CertificateDer<'static>>>,
    host: &str,
) -> Result<Vec<CertificateDer<'static>>> {
    let server = Certificate::parse(&chain[0])?;
    let sent = Certificate::parse_all(&chain[1..]);
    let algorithms = crypto::provider().signature_verification_algorithms.all;
    let root_among = |trusted: &[CertificateDer]| {
        let trust = TrustStore::new(trusted, Rules::OpenSsl);
        let root = trust.check(&server, &sent, Some(host), UnixTime::now(), algorithms);
        root.map(|root| root.der().into_owned())
    };
    let chosen = match given {
        Some(given) => root_among(&given).map(|_| given),
        None => {
            let public = rustls_native_certs::load_native_certs().certs;
            root_among(&[chain, &public].concat()).map(|root| vec![root])
        }
    };
    chosen.map_err(|flaw| {
        let fix = match flaw {
            Flaw::Unverified(_) => {
                return anyhow!(
                    "cannot confirm the server's certificate, which {flaw}. Agents do take P-521 and \
                    RSA-PSS: if `openssl verify` accepts the chain, give its root with --ca and add \
                    --unchecked"
                );
            }
            Flaw::Untrusted(_) => "; give its root with --ca",
            Flaw::Misnamed { .. } => "; use one of those, or add this one to its subjectAltName",
            _ => "",
        };
        anyhow!("agents would refuse the server's certificate, which {flaw}{fix} {UNCHECKED}")
    })
}

/// All that can be checked without the server's certificate.
fn ensure_a_current_root(certificates: &[CertificateDer]) -> Result<()> {
    let certificates = Certificate::parse_all(certificates);
    let kind = if certificates.iter().all(Certificate::may_issue) {
        "an intermediate CA"
    } else {
        "a server's own certificate"
    };
    let mut problem = format!(
        "it holds {kind}, and no self-signed root: add the root, or give its root with --ca. The \
        generated certificate's is ca.pem in the data folder"
    );
    for root in certificates.iter().filter(|it| it.is_root()) {
        let Some(words) = root.out_of_date(UnixTime::now()) else { return Ok(()) };
        problem = format!("{:?} {words}", root.subject_name());
    }
    bail!(problem)
}
