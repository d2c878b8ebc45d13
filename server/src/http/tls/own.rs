//! The operator's own certificate, judged as agents will judge it.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use dispatch_tls::{Certificate, Flaw, Identity, IdentityError, Rules, TrustStore};
use rustls::pki_types::UnixTime;

use crate::pki::{crypto, pem_files};

const HOW_TO_NAME: &str = "issue a version 3 certificate, with `-addext \
    subjectAltName=DNS:HOST` for `openssl req`, and `-copy_extensions copy` for `openssl x509 -req`";

/// Refuses what no agent could accept.
pub(super) fn load(chain_file: &Path, key_file: &Path) -> Result<Identity> {
    let chain = pem_files::certificates(chain_file)?;
    let key = pem_files::private_key(key_file)?;
    let name = chain_file.display();
    let identity =
        Identity::new(&chain, key, &crypto::provider()).map_err(|error| match error {
            IdentityError::Chain(problem) => anyhow!("{name} {problem}"),
            IdentityError::Key(problem) => anyhow!("{} {problem}", key_file.display()),
        })?;
    let server = &identity.path[0];
    ensure!(server.may_serve(), "the certificate in {name} {}", Flaw::NotForServers);
    ensure!(!server.names().is_empty(), "the certificate in {name} names no host: {HOW_TO_NAME}");
    ensure!(
        !server.is_weakly_signed(),
        "the certificate in {name} is signed with SHA-1 or MD5, which agents refuse: issue it \
        again with `-sha256`"
    );
    Ok(identity)
}

/// Logs what agents need in order to accept it, and what only some of them will accept.
pub(super) fn describe(identity: &Identity, before: Option<&Identity>) {
    let server = &identity.path[0];
    let issuers = &identity.path[1..];
    let ca = needed_ca(identity);
    let names = server.names();
    let expires = &server.not_after;
    tracing::info!(?names, %expires, ?ca, "serving --tls-cert, to agents that trust this CA");

    if !server.has_alternative_names() {
        let what = if server.version < 3 { "is version 1, and has" } else { "has" };
        tracing::warn!(
            "the certificate {what} no subjectAltName, so agents accept it only under its common \
            name, and many other clients not at all: {HOW_TO_NAME}"
        );
    }
    for issuer in issuers.iter().filter(|it| it.is_weakly_signed()) {
        tracing::warn!(
            certificate = ?issuer.subject_name(),
            "agents may refuse a CA in --tls-cert: it needs a SHA-256 signature"
        );
    }
    if let Some(flaw) = flaw_within(identity) {
        tracing::warn!(cause = ?format!("it {flaw}"), "agents may refuse the chain in --tls-cert");
    }
    let is_whole = identity.path.last().is_some_and(|top| top.is_root());
    let is_stray = |other: &&Certificate| {
        other.may_issue() && issuers.iter().all(|used| used.subject_name() != other.subject_name())
    };
    if !is_whole && let Some(stray) = identity.others.iter().find(is_stray) {
        tracing::warn!(
            missing = ?ca,
            unused = ?stray.subject_name(),
            "the chain in --tls-cert has a gap: add the intermediate that is missing"
        );
    }
    if let Some(before) = before {
        compare(before, identity);
    }
}

/// What is wrong with the chain even for one who trusts its top. Dates have their own warnings.
fn flaw_within(identity: &Identity) -> Option<Flaw> {
    let [server, between @ .., top] = &identity.path[..] else { return None };
    let now = UnixTime::now();
    if identity.path.iter().any(|it| it.out_of_date(now).is_some()) {
        return None;
    }
    if !top.may_issue() {
        return Some(Flaw::of_issuer(top));
    }
    let algorithms = crypto::provider().signature_verification_algorithms.all;
    TrustStore::new(&[top.der()], Rules::PartialChain)
        .check(server, between, None, now, algorithms)
        .err()
}

/// Warns if agents that accepted the old certificate may refuse the new one.
fn compare(old: &Identity, new: &Identity) {
    let lost = new.path[0].lost_names(&old.path[0]);
    if !lost.is_empty() {
        tracing::warn!(?lost, "the new certificate lacks names, so agents that use them refuse it");
    }
    let tops = old.path.last().zip(new.path.last());
    // OpenSSL takes a self-signed server only if it trusts that very certificate.
    if new.path[0].is_root() && new.path[0] != old.path[0] {
        tracing::warn!(
            "the new certificate is its own CA, so agents refuse it until it is in their \
            --tls_server_certs"
        );
    } else if tops.is_some_and(|(old, new)| !old.shares_issuer_with(new)) {
        tracing::warn!(
            ca = ?needed_ca(new),
            old_ca = ?needed_ca(old),
            "the new chain ends at another CA: if that is an intermediate, add it to --tls-cert, \
            and if it is a root, agents must trust it"
        );
    }
}

fn needed_ca(identity: &Identity) -> String {
    identity.path.last().map(|top| top.issuer_name()).unwrap_or_default()
}
