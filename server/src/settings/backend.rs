//! The `--cache` flags, and the backend that they name.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, anyhow, bail, ensure};
use clap::builder::BoolishValueParser;
use dispatch_cache_moka::MokaCache;
use dispatch_cache_null::NullCache;
use dispatch_cache_redis::{Credentials, RedisCache, RedisCacheBuilder};
use dispatch_queries::DispatchCache;
use secrecy::{ExposeSecret, SecretString};
use tokio::task::spawn_blocking;

use crate::secret;

/// A file does not say when its token expires. With this, it is read every 5 s.
const CREDENTIALS_TIME_LEFT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, clap::Args)]
pub(crate) struct CacheArgs {
    /// `moka`, `none`, or a URL: redis://HOST, redis+sentinel://HOSTS/SERVICE or
    /// redis+cluster://HOSTS, with rediss for TLS [default: moka]
    #[arg(long, env = "QDISPATCH_CACHE", hide_env_values = true, value_name = "BACKEND")]
    cache: Option<SecretString>,

    /// A file that holds the value of --cache
    #[arg(long, env = "QDISPATCH_CACHE_FILE", value_name = "FILE")]
    cache_file: Option<PathBuf>,

    /// A file with Redis's password or token, after an optional line with the user name.
    /// It is read again every 5 s, so another program can keep it fresh
    #[arg(long, env = "QDISPATCH_CACHE_CREDENTIALS_FILE", value_name = "FILE")]
    cache_credentials_file: Option<PathBuf>,

    /// The CA to trust for a rediss URL, as PEM [default: the system's]
    #[arg(long, env = "QDISPATCH_CACHE_CA", value_name = "FILE")]
    cache_ca: Option<PathBuf>,

    /// The client certificate to show to Redis, as PEM
    #[arg(long, env = "QDISPATCH_CACHE_CERT", value_name = "FILE", requires = "cache_key")]
    cache_cert: Option<PathBuf>,

    /// The key of --cache-cert, as PEM
    #[arg(long, env = "QDISPATCH_CACHE_KEY", value_name = "FILE", requires = "cache_cert")]
    cache_key: Option<PathBuf>,

    /// The name that Redis's certificates must have [default: each server's host or address]
    #[arg(long, env = "QDISPATCH_CACHE_SERVER_NAME", value_name = "NAME")]
    cache_server_name: Option<String>,

    /// Keep a copy of Redis's markers in this process, so that a hit needs no round trip.
    /// Give it to every instance, or to none
    #[arg(long, env = "QDISPATCH_NEAR_CACHE", value_parser = BoolishValueParser::new())]
    pub(crate) near_cache: bool,
}

#[derive(Clone, Debug)]
pub(crate) enum Backend {
    Moka,
    None,
    Redis(Box<RedisCacheBuilder>),
}

impl CacheArgs {
    pub(crate) fn backend(&self) -> Result<Backend> {
        let value = secret::one("--cache", &self.cache, &self.cache_file)?;
        let value = value.unwrap_or_else(|| "moka".into());
        let name = value.expose_secret().to_ascii_lowercase();
        let is_redis = name.starts_with("redis") && name.contains("://");
        for (flag, is_given) in [
            ("--cache-ca", self.cache_ca.is_some()),
            ("--cache-cert", self.cache_cert.is_some()),
            ("--cache-server-name", self.cache_server_name.is_some()),
        ] {
            ensure!(
                name.starts_with("rediss") || !is_given,
                "{flag} needs a rediss URL in --cache"
            );
        }
        ensure!(
            is_redis || self.cache_credentials_file.is_none(),
            "--cache-credentials-file needs a Redis URL in --cache"
        );
        ensure!(is_redis || !self.near_cache, "--near-cache needs a Redis URL in --cache");
        Ok(match name.as_str() {
            "moka" => Backend::Moka,
            "none" => Backend::None,
            _ if is_redis => Backend::Redis(self.redis(value.expose_secret())?.into()),
            _ => bail!("--cache must be moka, none, or a URL such as redis://HOST:PORT"),
        })
    }

    fn redis(&self, url: &str) -> Result<RedisCacheBuilder> {
        let read = crate::pki::pem_files::contents;
        let mut builder = RedisCache::builder(url).near_cache(self.near_cache);
        if let Some(ca) = &self.cache_ca {
            builder = builder.ca_pem(read(ca)?);
        }
        if let (Some(certificate), Some(key)) = (&self.cache_cert, &self.cache_key) {
            builder = builder.client_certificate(read(certificate)?, read(key)?);
        }
        if let Some(name) = &self.cache_server_name {
            builder = builder.server_name(name);
        }
        if let Some(file) = self.cache_credentials_file.clone() {
            // Later this is only an outage, which would let a mistyped path go unnoticed.
            secret::read(&file).and_then(|_| credentials_in(&file)).map(drop)?;
            builder = builder.credentials(move || {
                let file = file.clone();
                let reading = spawn_blocking(move || credentials_in(&file));
                async { Ok(reading.await?.map_err(|error| format!("{error:#}"))?) }
            });
        }
        Ok(builder)
    }
}

fn credentials_in(file: &Path) -> Result<Credentials> {
    let credentials = match &secret::read_again(file)?[..] {
        [password] => Credentials::new(password.expose_secret()),
        [user, password] => {
            Credentials::new(password.expose_secret()).username(user.expose_secret())
        }
        _ => bail!(
            "{} must have a password, or a user name and a password, one to a line",
            file.display()
        ),
    };
    Ok(credentials.expires_in(CREDENTIALS_TIME_LEFT))
}

impl Backend {
    /// Its name, with no secret.
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Moka => "moka",
            Self::None => "none",
            Self::Redis(_) => "redis",
        }
    }

    /// Opens the backend. Only Redis uses `prefix`.
    pub(crate) async fn open(&self, prefix: &str) -> Result<Arc<dyn DispatchCache>> {
        Ok(match self {
            Self::Moka => Arc::new(MokaCache::new()),
            Self::None => Arc::new(NullCache),
            Self::Redis(builder) => {
                let cache = builder.clone().prefix(prefix).connect().await;
                // Its message is whole, and its sources would only repeat it.
                let cache = cache.map_err(|error| anyhow!("cannot use --cache: {error}"))?;
                Arc::new(cache)
            }
        })
    }
}
