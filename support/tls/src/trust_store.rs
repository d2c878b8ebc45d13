//! Whether a certificate leads to one that is trusted, and is for the host.
//!
//! webpki checks the chain. It trusts whatever it is given as a root, so the roots are checked here.

use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, UnixTime};
use webpki::{
    CertRevocationList, EndEntityCert, ExpirationPolicy, KeyUsage, OwnedCertRevocationList,
    RevocationOptionsBuilder, anchor_from_trusted_cert,
};

use super::{Algorithms, Certificate, Flaw};

const NOT_SIMPLE: &str = "it is version 1 or an authority's, so a trusted root must have signed it \
    directly, with no revocation list or name constraint: trust that root, or issue a version 3 \
    certificate with CA:FALSE";

/// Whose verdict to reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rules {
    /// OpenSSL's, as osqueryd uses it. A chain must end at a self-signed root.
    OpenSsl,
    /// The same, but any trusted certificate may end a chain, as with curl.
    PartialChain,
    /// OpenSSL's for the chain, and libpq's own for the name.
    Libpq,
}

/// The certificates that may vouch for a server.
#[derive(Debug)]
pub struct TrustStore {
    rules: Rules,
    certificates: Vec<Certificate>,
    revocations: Vec<CertRevocationList<'static>>,
    known: Option<Certificate>,
}

impl TrustStore {
    /// Trusts these, and no other.
    pub fn new(certificates: &[CertificateDer], rules: Rules) -> Self {
        let certificates = Certificate::parse_all(certificates);
        Self { rules, certificates, revocations: Vec::new(), known: None }
    }

    /// Refuses what these lists revoke. Every link of a chain then needs a list.
    pub fn revoking(self, lists: &[CertificateRevocationListDer]) -> Result<Self, webpki::Error> {
        let lists = lists.iter().map(|der| OwnedCertRevocationList::from_der(der).map(Into::into));
        Ok(Self { revocations: lists.collect::<Result<_, _>>()?, ..self })
    }

    /// Also takes this very certificate, under any name: the caller knows it for the server's own.
    pub fn knowing(self, server: Certificate) -> Self {
        Self { known: Some(server), ..self }
    }

    /// Returns the trusted certificate that vouches for `server`. `sent` is the rest of its chain.
    pub fn check<'a>(
        &'a self,
        server: &'a Certificate,
        sent: &'a [Certificate],
        host: Option<&str>,
        now: UnixTime,
        algorithms: Algorithms,
    ) -> Result<&'a Certificate, Flaw> {
        if let Some(words) = server.out_of_date(now) {
            return Err(Flaw::OutOfDate(words));
        }
        if self.known.as_ref() == Some(server) {
            return Ok(server);
        }
        if !server.may_serve() || server.extensions.has_unknown_critical {
            return Err(Flaw::NotForServers);
        }
        let (anchor, is_constrained) = self.anchor(server, sent, now, algorithms)?;
        // webpki holds only alternative names to an authority's limits.
        match host.filter(|host| !server.is_for(host, self.rules, is_constrained)) {
            Some(host) => Err(Flaw::Misnamed { host: host.into(), names: server.names() }),
            None => Ok(anchor),
        }
    }

    /// Also says whether an authority that may be in the chain limits the names under it.
    fn anchor<'a>(
        &'a self,
        server: &'a Certificate,
        sent: &'a [Certificate],
        now: UnixTime,
        algorithms: Algorithms,
    ) -> Result<(&'a Certificate, bool), Flaw> {
        let may_end = |it: &Certificate| it.is_root() || self.rules == Rules::PartialChain;
        if may_end(server) && self.certificates.contains(server) && self.revocations.is_empty() {
            return Ok((server, false));
        }
        let broken = || self.break_in_chain(server, sent, now, algorithms);
        if server.is_root() && self.rules == Rules::OpenSsl {
            return Err(broken().unwrap_or(Flaw::Untrusted(String::new())));
        }

        let all = sent.iter().chain(&self.certificates);
        let between: Vec<_> =
            all.filter(|it| !it.is_root() && it.may_issue() && it.is_current(now)).collect();
        let anchors = self.certificates.iter().filter(|it| {
            may_end(it)
                && it.is_current(now)
                && (it.may_issue() || self.rules == Rules::PartialChain)
        });
        let mut cause = "no trusted certificate has signed its chain".to_owned();
        for anchor in anchors {
            match self.check_chain(server, &between, anchor, now, algorithms) {
                Ok(()) => {
                    let mut issuers = between.iter().chain([&anchor]);
                    return Ok((anchor, issuers.any(|it| it.extensions.constrains_names)));
                }
                Err(webpki::Error::UnknownIssuer) => {}
                Err(webpki::Error::UnsupportedCertVersion | webpki::Error::CaUsedAsEndEntity) => {
                    // One signature is all that we check without webpki.
                    let is_simple =
                        self.revocations.is_empty() && !anchor.extensions.constrains_names;
                    if is_simple && anchor.may_issue() && server.is_signed_by(anchor, algorithms) {
                        return Ok((anchor, false));
                    }
                    cause = NOT_SIMPLE.into();
                }
                Err(webpki::Error::CertRevoked) => return Err(Flaw::Revoked),
                // The error's fields may hold names.
                Err(error) => {
                    let reason = format!("{error:?}");
                    cause = reason.split(['(', ' ']).next().unwrap_or_default().into();
                }
            }
        }
        Err(broken().unwrap_or(Flaw::Untrusted(cause)))
    }

    fn check_chain(
        &self,
        server: &Certificate,
        between: &[&Certificate],
        root: &Certificate,
        now: UnixTime,
        algorithms: Algorithms,
    ) -> Result<(), webpki::Error> {
        let server_der = server.der();
        let root_der = root.der();
        let server = EndEntityCert::try_from(&server_der)?;
        let anchors = [anchor_from_trusted_cert(&root_der)?];
        let between: Vec<_> = between.iter().map(|issuer| issuer.der()).collect();
        // By default every link needs a list, as with libpq.
        let lists: Vec<_> = self.revocations.iter().collect();
        let revocations = RevocationOptionsBuilder::new(&lists)
            .ok()
            .map(|options| options.with_expiration_policy(ExpirationPolicy::Enforce).build());
        let usage = KeyUsage::server_auth();
        let path = server.verify_for_usage(
            algorithms,
            &anchors,
            &between,
            now,
            usage,
            revocations,
            None,
        )?;
        match root.extensions.path_limit {
            Some(limit) if path.intermediate_certificates().count() > limit as usize => {
                Err(webpki::Error::PathLenConstraintViolated)
            }
            _ => Ok(()),
        }
    }

    /// Explains a refusal, and decides nothing: webpki would only say that the issuer is unknown.
    fn break_in_chain(
        &self,
        server: &Certificate,
        sent: &[Certificate],
        now: UnixTime,
        algorithms: Algorithms,
    ) -> Option<Flaw> {
        let untrusted = |cause| Some(Flaw::Untrusted(cause));
        let path = server.path(sent.iter().chain(&self.certificates), algorithms);
        for (issued, issuer) in path.iter().zip(&path[1..]) {
            let name = issuer.subject_name();
            if let Some(words) = issuer.out_of_date(now) {
                return untrusted(format!("its CA {name:?} {words}"));
            } else if !issuer.may_issue() {
                return Some(Flaw::of_issuer(issuer));
            } else if !issued.is_signed_by(issuer, algorithms) {
                let whose = issued.subject_name();
                let version = issued.version;
                return Some(Flaw::Unverified(format!(
                    "the signature on {whose:?} (version {version}) is by another CA of the name \
                    {name:?}, or uses SHA-1, P-521, RSA-PSS or RSA below 2048 bits"
                )));
            }
        }
        let top = path.last()?;
        let is_trusted = |it: &&Certificate| self.certificates.contains(it);
        let issuer = top.issuer_name();
        match top.is_root() {
            _ if self.rules == Rules::PartialChain && path.iter().any(is_trusted) => None,
            true if is_trusted(top) => None,
            true => untrusted(format!("the self-signed {issuer:?} is not trusted (UnknownIssuer)")),
            false => untrusted(format!(
                "the CA {issuer:?} is unknown (UnknownIssuer): if it is a root, trust it, and if \
                it is an intermediate, add it to the server's chain"
            )),
        }
    }
}
