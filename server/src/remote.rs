//! Finding a running server, and what is needed to trust it and be let in.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use dispatch_tls::{Certificate, Flaw, Rules, TrustStore, Verifier};
use reqwest::{Client, ClientBuilder, redirect};
use rustls::ClientConfig;
use secrecy::SecretString;
use url::{Host, Url};

use crate::{
    data_dir::{DataDir, serving::Serving},
    pki::{crypto, pem_files},
    secret,
};

const GIVE_CA: &str = " (give its CA with --ca)";

/// A running server.
#[derive(Clone, Debug)]
pub(crate) struct Remote {
    url: Url,
    /// With neither this nor `certificate`, the system's authorities are trusted.
    ca: Option<PathBuf>,
    /// The `--tls-cert` of the folder's server, which seldom names the address that we call.
    certificate: Option<Certificate>,
    /// Whether the data folder's secrets are this server's. They are sent to no other.
    owns_folder: bool,
}

impl Remote {
    /// The server at `url`, or else the one that last started in the data folder.
    pub(crate) fn find(url: Option<&str>, ca: Option<&Path>, folder: &DataDir) -> Result<Self> {
        let recorded = || {
            let file = folder.url();
            let text = fs::read_to_string(&file).with_context(|| {
                let advice = "run `qdispatch serve` here, or give --data-dir or --url";
                format!("no server found ({advice}): cannot read {}", file.display())
            })?;
            parse(&text).with_context(|| format!("cannot use {}", file.display()))
        };
        let (url, owns_folder) = match url {
            None => (recorded()?, true),
            Some(url) => {
                let url = parse(url).context("cannot use --url")?;
                let same = recorded().is_ok_and(|recorded| is_same_server(&url, &recorded));
                (url, same)
            }
        };
        let own_ca = Some(folder.ca()).filter(|file| owns_folder && file.exists());
        let mut certificate = None;
        // Only the server's user can read it, and others may get by with the folder's CA.
        if owns_folder
            && ca.is_none()
            && let Ok(Some(serving)) = Serving::read(folder)
            && let Some(chain) = serving.own_chain()?
        {
            certificate = Some(Certificate::parse(&chain[0])?);
        }
        Ok(Self { url, ca: ca.map(Path::to_owned).or(own_ca), certificate, owns_folder })
    }

    /// The first secret of `flag` or its `-file` form, or else of the data folder's `own` file.
    pub(crate) fn secret(
        &self,
        flag: &str,
        value: &Option<SecretString>,
        file: &Option<PathBuf>,
        own: &Path,
    ) -> Result<SecretString> {
        let mut secrets = secret::several(flag, value.as_slice(), file.as_slice())?;
        if secrets.is_empty() {
            let needed = format!("{} needs {flag} or {flag}-file", self.url);
            if !self.owns_folder {
                bail!(needed);
            }
            secrets = secret::read(own).context(needed)?;
        }
        Ok(secrets.swap_remove(0))
    }

    pub(crate) fn url(&self) -> &Url {
        &self.url
    }

    /// The URL of a route. Each segment is percent-encoded.
    pub(crate) fn route<'a>(&self, segments: impl IntoIterator<Item = &'a str>) -> Url {
        let mut url = self.url.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(segments);
        url
    }

    /// Why a request got no reply.
    pub(crate) fn unanswered(&self, error: reqwest::Error) -> String {
        let (cause, advice) = match Flaw::behind(&error) {
            Some(flaw) => {
                let advice = match flaw {
                    Flaw::Untrusted(_) | Flaw::Unverified(_) => GIVE_CA,
                    Flaw::Misnamed { .. } => " (put one of those in --url)",
                    _ => "",
                };
                (format!("its certificate {flaw}"), advice)
            }
            None => {
                let cause = anyhow::Error::new(error).root_cause().to_string();
                let advice = self.advice(&cause);
                (cause, advice)
            }
        };
        format!("no reply from {}: {cause}{advice}", self.url)
    }

    /// The libraries below reqwest give their causes only as text.
    fn advice(&self, cause: &str) -> &'static str {
        let is_one_of = |causes: &[&str]| causes.iter().any(|it| cause.contains(it));
        if self.url.scheme() == "http" && is_one_of(&["invalid HTTP", "connection closed", "reset"])
        {
            " (if that port has TLS, use https:// in --url)"
        } else if is_one_of(&["InvalidContentType"]) {
            " (that port does not speak TLS: if the server has --plain-http, use http:// in --url)"
        } else if is_one_of(&["UnknownIssuer", "CaUsedAsEndEntity", "UnsupportedCertVersion"]) {
            // The system's authorities vouch for none of these.
            GIVE_CA
        } else {
            ""
        }
    }

    /// An HTTP client that trusts this server, and takes its secrets nowhere else.
    pub(crate) fn client(&self) -> Result<ClientBuilder> {
        let mut builder = Client::builder()
            .user_agent(concat!("qdispatch/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(Duration::from_secs(10))
            .redirect(redirect::Policy::none());
        if is_loopback(&self.url) {
            builder = builder.no_proxy();
        }
        if self.url.scheme() == "http" {
            // Loading the system's authorities fails where it has none.
            return Ok(builder.tls_certs_only([]));
        }
        if self.ca.is_none() && self.certificate.is_none() {
            return Ok(builder);
        }
        let authorities = self.ca.as_deref().map(pem_files::certificates).transpose();
        let authorities = authorities.context("cannot use the CA")?.unwrap_or_default();
        let mut trust = TrustStore::new(&authorities, Rules::PartialChain);
        if let Some(certificate) = &self.certificate {
            trust = trust.knowing(certificate.clone());
        }
        let crypto = crypto::provider();
        let verifier = Verifier::new(trust, crypto.signature_verification_algorithms);
        let tls = ClientConfig::builder_with_provider(crypto.into())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        Ok(builder.tls_backend_preconfigured(tls))
    }
}

/// Its errors do not quote the text, which could hold a password.
fn parse(text: &str) -> Result<Url> {
    const EXPECTED: &str = "expected a URL such as https://HOST:8443";
    let url = Url::parse(text.trim_start_matches('\u{feff}')).context(EXPECTED)?;
    ensure!(matches!(url.scheme(), "http" | "https"), EXPECTED);
    // After a `/` or `#` in a password, the URL parses as if it had none.
    let plain = !text.contains('@') && url.query().is_none();
    ensure!(plain, "the URL must have no user name, password or query string (write @ as %40)");
    Ok(url)
}

fn is_same_server(one: &Url, other: &Url) -> bool {
    let same_host = one.host() == other.host() || (is_loopback(one) && is_loopback(other));
    same_host && one.scheme() == other.scheme() && one.port() == other.port()
}

fn is_loopback(url: &Url) -> bool {
    url.host().is_some_and(|host| match host {
        Host::Domain(name) => name == "localhost",
        Host::Ipv4(address) => address.is_loopback(),
        Host::Ipv6(address) => address.is_loopback(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_recorded_server_owns_the_folder() {
        let recorded = parse("\u{feff}https://127.0.0.1:8443\r\n").unwrap();
        let owns = |url| is_same_server(&parse(url).unwrap(), &recorded);
        assert!(["https://127.0.0.1:8443/", " HTTPS://LocalHost:8443 "].into_iter().all(owns));
        let others = ["https://127.0.0.1:1", "http://127.0.0.1:8443", "https://x.example:8443"];
        assert!(!others.into_iter().any(owns));
    }

    #[test]
    fn a_route_keeps_the_path_of_a_proxy_and_encodes_its_segments() {
        for base in ["https://x.example/fleet", "https://x.example/fleet/"] {
            let remote = Remote {
                url: parse(base).unwrap(),
                ca: None,
                certificate: None,
                owns_folder: false,
            };
            let route = remote.route(["tags", "a/b ?#%2e"]);
            assert_eq!(route.as_str(), "https://x.example/fleet/tags/a%2Fb%20%3F%23%252e");
        }
    }
}
